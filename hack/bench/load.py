"""A load generator and a model backend on loopback, both cheap enough to stay out of the result."""

import asyncio
import json
from time import perf_counter

import httptools

from maas_operator.sandbox.process import LOOPBACK

TOKEN_SECONDS = 0.005
_DEADLINE_SECONDS = 120
_USAGE = {"prompt_tokens": 50, "completion_tokens": 20, "total_tokens": 70}
_HEAD = {"id": "chatcmpl-0123456789abcdef", "created": 1_700_000_000, "model": "org/small"}


def _compact(document):
    return json.dumps(document, separators=(",", ":")).encode()


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def _event(**fields):
    return _chunk(b"data: %b\n\n" % _compact(_HEAD | {"object": "chat.completion.chunk"} | fields))


def _delta(finish=None, **delta):
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


_CHOICE = {"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
_COMPLETION = _compact(_HEAD | {"object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE})
_OK = b"HTTP/1.1 200 OK\r\ncontent-type: "
_REPLY = _OK + b"application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(_COMPLETION), _COMPLETION)
_STREAM_START = _OK + b"text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_TOKEN = _delta(content=" token")
_STREAM_END = _delta("stop") + _event(choices=[], usage=_USAGE) + _chunk(b"data: [DONE]\n\n")


def chat_request(path, model, size=300, tokens=0, headers=None):
    """One HTTP request with a body of `size` bytes. With `tokens`, its reply is a stream."""
    fields = {"model": model, "max_tokens": 4096} | ({"stream": True} if tokens else {})

    def body(text):
        return _compact(fields | {"messages": [{"role": "user", "content": text}]})

    room = size - len(body(""))
    data = body(("The quick brown fox jumps over the lazy dog. " * (room // 45 + 1))[:room])
    usual = {
        "host": "maas.example.test",
        "user-agent": "OpenAI/Python",
        "accept": "application/json",
        "accept-encoding": "gzip, deflate",
        "authorization": "Bearer sk-oai-benchmark",
        "content-type": "application/json",
        "content-length": len(data),
    } | ({"x-tokens": tokens} if tokens else {})
    lines = "".join(f"{name}: {value}\r\n" for name, value in (usual | (headers or {})).items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + data


class _Backend(asyncio.Protocol):
    def __init__(self, streams):
        self._streams = streams
        self._parser = httptools.HttpRequestParser(self)
        self.tokens = 0

    def connection_made(self, transport):
        self.write = transport.write

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        self._streams.discard(self)

    def on_header(self, name, value):
        if name == b"x-tokens":
            self.tokens = int(value)

    def on_message_complete(self):
        self.write(_STREAM_START if self.tokens else _REPLY)
        if self.tokens:
            self._streams.add(self)


class Model:
    """As a batching model server does, it gives every open stream one token at each step."""

    def __init__(self):
        self.streams = set()
        self.paused = False

    async def start(self, port):
        """It serves until the loop is closed."""
        loop = asyncio.get_running_loop()
        await loop.create_server(lambda: _Backend(self.streams), LOOPBACK, port, backlog=2048)
        self._steps = asyncio.create_task(self._generate())

    async def _generate(self):
        while True:
            await asyncio.sleep(TOKEN_SECONDS)
            for stream in [] if self.paused else list(self.streams):
                stream.tokens -= 1
                if stream.tokens:
                    stream.write(_TOKEN)
                else:
                    self.streams.discard(stream)
                    stream.write(_STREAM_END + _chunk(b""))


class _Caller(asyncio.Protocol):
    def __init__(self, request, count):
        self._request, self._left = request, count
        self._parser = httptools.HttpResponseParser(self)
        self.latencies = []
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self._transport = transport
        self._send()

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        if not self.done.done():
            self.done.set_exception(RuntimeError("Envoy closed the connection"))

    def on_message_complete(self):
        self.latencies.append(perf_counter() - self._sent)
        self._left -= 1
        if (status := self._parser.get_status_code()) != 200:
            self.done.set_exception(RuntimeError(f"a call got {status}"))
        elif self._left:
            self._send()
        else:
            self.done.set_result(self.latencies)

    def _send(self):
        self._sent = perf_counter()
        self._transport.write(self._request)


async def drive(port, request, connections, each):
    """Each connection makes `each` calls in a row, all of which must give 200. Their seconds."""

    async def call():
        loop = asyncio.get_running_loop()
        transport, caller = await loop.create_connection(
            lambda: _Caller(request, each), LOOPBACK, port
        )
        try:
            return await caller.done
        finally:
            transport.close()

    async with asyncio.timeout(_DEADLINE_SECONDS):
        results = await asyncio.gather(*(call() for _ in range(connections)))
    return [seconds for latencies in results for seconds in latencies]

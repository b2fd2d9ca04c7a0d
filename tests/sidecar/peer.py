"""Envoy's side of ext_proc, played by grpcio's client, for each body mode."""

import asyncio
import json
from dataclasses import dataclass, field
from queue import SimpleQueue

import grpc

from maas_operator.dataplane.extproc import wire_pb2 as wire

PROCESS = "/envoy.service.ext_proc.v3.ExternalProcessor/Process"
MODES = {
    "full-duplex": wire.FULL_DUPLEX_STREAMED,
    "buffered": wire.BUFFERED,
    "streamed": wire.STREAMED,
}


@dataclass
class Message:
    """What leaves the filter. With a `status`, the sidecar answered the client itself."""

    headers: dict
    body: bytes = b""
    status: int = 0
    rerouted: bool = False
    chunks: list = field(default_factory=list)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]["message"]

    def edit(self, mutation):
        for name in mutation.remove_headers:
            self.headers.pop(name, None)
        for option in mutation.set_headers:
            self.headers[option.header.key] = option.header.raw_value.decode()


class _AnsweredError(Exception):
    pass


def open_channel(port):
    unlimited = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    return grpc.insecure_channel(f"127.0.0.1:{port}", unlimited)


def header_map(headers):
    pairs = headers.items() if isinstance(headers, dict) else headers
    encoded = [(key, value if isinstance(value, bytes) else value.encode()) for key, value in pairs]
    return {"headers": [{"key": key, "raw_value": value} for key, value in encoded]}


class Peer:
    """One HTTP request. It applies replies as Envoy does, and checks their order."""

    def __init__(self, channel, mode="full-duplex"):
        self.mode = MODES[mode]
        # The blocking client, because the asyncio one loses an answer that overtakes a write.
        self._outbox = SimpleQueue()
        self.call = channel.stream_stream(
            PROCESS, wire.ProcessingRequest.SerializeToString, wire.ProcessingResponse.FromString
        )(iter(self._outbox.get, None), timeout=60)
        self.call.add_callback(lambda: self._outbox.put(None))
        self.config = wire.ProtocolConfiguration(
            request_body_mode=self.mode,
            response_body_mode=self.mode,
            send_body_without_waiting_for_header_response=self.mode == wire.STREAMED,
        )

    def send(self, **part):
        config, self.config = self.config, None
        self._outbox.put(wire.ProcessingRequest(protocol_config=config, **part))

    async def read(self):
        return await asyncio.to_thread(next, self.call, None)

    async def receive(self, part):
        reply = await self.read()
        if reply.HasField("immediate_response"):
            immediate = reply.immediate_response
            answer = Message({}, immediate.body, immediate.status.code)
            answer.edit(immediate.headers)
            raise _AnsweredError(answer)
        assert reply.WhichOneof("response") == part
        return getattr(reply, part)

    async def request(self, path, *chunks, headers=None, trailers=False):
        usual = {":method": "POST" if chunks else "GET", ":path": path}
        if chunks:
            usual["content-type"] = "application/json"
        return await self._pass("request", usual | (headers or {}), chunks, trailers)

    async def respond(self, *chunks, headers=None, trailers=False):
        usual = {":status": "200", "content-type": "application/json"}
        return await self._pass("response", usual | (headers or {}), chunks, trailers)

    async def close(self):
        self._outbox.put(None)
        assert await self.read() is None
        assert self.call.code() == grpc.StatusCode.OK

    async def _pass(self, side, headers, chunks, trailers):
        message = Message(dict(headers))
        try:
            await self._exchange(side, message, chunks, trailers)
        except _AnsweredError as answered:
            return answered.args[0]
        message.body = b"".join(message.chunks)
        if self.mode != wire.BUFFERED:
            message.headers.pop("content-length", None)
        elif "content-length" in message.headers and chunks:
            assert int(message.headers["content-length"]) == len(message.body)
        return message

    async def _exchange(self, side, message, chunks, trailers):
        bare = not chunks and not trailers
        head = {"headers": header_map(message.headers), "end_of_stream": bare}
        self.send(**{f"{side}_headers": head})
        if self.mode == wire.BUFFERED:
            chunks = [b"".join(chunks)] if chunks else []
            await self._apply(f"{side}_headers", message)
        for number, chunk in enumerate(chunks, 1):
            last = number == len(chunks) and not trailers
            self.send(**{f"{side}_body": {"body": chunk, "end_of_stream": last}})
        if trailers:
            self.send(**{f"{side}_trailers": {}})
        if self.mode != wire.BUFFERED:
            await self._apply(f"{side}_headers", message)
        if self.mode == wire.FULL_DUPLEX_STREAMED and not bare:
            return await self._collect(side, message, trailers)
        for chunk in chunks:
            reply = await self._apply(f"{side}_body", message, self.mode == wire.BUFFERED)
            mutation = reply.body_mutation
            message.chunks.append(mutation.body if mutation.HasField("body") else chunk)
        if trailers:
            await self.receive(f"{side}_trailers")
        return None

    async def _apply(self, part, message, edits_count=True):
        reply = (await self.receive(part)).response
        if edits_count:
            message.edit(reply.header_mutation)
            message.rerouted |= reply.clear_route_cache
        return reply

    async def _collect(self, side, message, trailers):
        while True:
            reply = await self.read()
            if trailers and reply.HasField(f"{side}_trailers"):
                return
            assert reply.WhichOneof("response") == f"{side}_body"
            piece = getattr(reply, f"{side}_body").response.body_mutation.streamed_response
            assert len(piece.body) <= 64_000
            message.chunks.append(piece.body)
            if piece.end_of_stream:
                assert not trailers
                return

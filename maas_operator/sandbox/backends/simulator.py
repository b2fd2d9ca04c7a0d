"""The server that every simulated model runs on, and what it lets a test read and do.

GET    /simulator/tally          calls answered, streams open and tokens served
GET    /simulator/requests       the last requests, oldest first
DELETE /simulator                forgets both
POST   /simulator/gates/<name>   lets every call that stalls at this gate go on
"""

import asyncio
import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiohttp import web

from maas_operator.sandbox.backends.answer import Answer, Event, Json, answer
from maas_operator.sandbox.backends.script import Script

_MAX_BODY = 128 << 20
_MAX_RECORDED_BODY = 64 << 10
_RECORDED_REQUESTS = 2000
_EMPTY_TALLY = {"calls": 0, "input": 0, "output": 0, "total": 0}


class Endpoint(NamedTuple):
    required: str
    """The field that holds the prompt."""
    whole: Callable[[Json, Answer], Json]
    events: Callable[[Json, Answer], Iterator[Event]] | None
    error: Callable[[int, str], Json]


class RejectedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Simulator:
    """`endpoints` go by the end of the path. `check` raises RejectedError to refuse a call."""

    def __init__(
        self, endpoints: Mapping[str, Endpoint], check: Callable[[web.Request, Json], None]
    ) -> None:
        self._endpoints = endpoints
        self._check = check
        self._tally = dict(_EMPTY_TALLY)
        self._open = 0
        self._requests: deque[Json] = deque(maxlen=_RECORDED_REQUESTS)
        self._gates: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def application(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_BODY)
        app.router.add_route("*", "/simulator{rest:(/.*)?}", self._control)
        app.router.add_route("*", "/{path:.*}", self._serve)
        app.on_shutdown.append(self._open_gates)
        return app

    async def _open_gates(self, _: web.Application) -> None:
        for gate in self._gates.values():
            gate.set()

    async def _control(self, request: web.Request) -> web.Response:
        if "x-forwarded-proto" in request.headers:  # The record holds providers' keys.
            raise web.HTTPNotFound
        match request.method, request.match_info["rest"].split("/")[1:]:
            case "GET", ["tally"]:
                return _json(self._tally | {"open": self._open})
            case "GET", ["requests"]:
                return _json(list(self._requests))
            case "DELETE", []:
                self._tally = dict(_EMPTY_TALLY)
                self._requests.clear()
            case "POST", ["gates", name]:
                self._gates[name].set()
            case _:
                raise web.HTTPNotFound
        return _json({})

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        self._record(request, body)
        path = request.path.rstrip("/")
        if request.method == "GET" and path.endswith("/v1/models"):
            model = {"id": "simulated", "object": "model", "created": 0, "owned_by": "sandbox"}
            return _json({"object": "list", "data": [model]})
        endpoint = next((one for end, one in self._endpoints.items() if path.endswith(end)), None)
        if endpoint is None or request.method != "POST":
            error = next(iter(self._endpoints.values())).error
            return _json(error(404, f"There is no {request.method} {path}."), 404)
        try:
            call, reply = self._understand(request, body, endpoint)
        except RejectedError as rejected:
            return _json(endpoint.error(rejected.status, str(rejected)), rejected.status)
        if reply.script.reset and request.transport:
            request.transport.abort()
            return web.Response()
        self._count(calls=1, input=reply.input_tokens, total=reply.input_tokens)
        self._open += 1
        response = web.StreamResponse()
        try:
            with suppress(ConnectionError):  # The client may hang up.
                if call.get("stream") and endpoint.events:
                    events = endpoint.events(call, reply)
                    await self._stream(request, response, events, reply.script, endpoint)
                else:
                    await self._send(request, response, endpoint.whole(call, reply), reply)
        finally:
            self._open -= 1
        return response

    def _understand(
        self, request: web.Request, body: bytes, endpoint: Endpoint
    ) -> tuple[Json, Answer]:
        try:
            script = Script.of(request.headers)
            call = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=Json)
            self._check(request, call)
            if not call.get(endpoint.required):
                raise RejectedError(400, f"{endpoint.required}: Field required")
            if script.status:
                raise RejectedError(script.status, "A simulated error.")
            return call, answer(call, script, generates=endpoint.events is not None)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise RejectedError(400, f"The request is malformed: {error!r}") from None

    async def _send(
        self, request: web.Request, response: web.StreamResponse, document: Json, reply: Answer
    ) -> None:
        if reply.script.gate:
            await self._gates[reply.script.gate].wait()
        await asyncio.sleep(reply.script.delay)
        data = msgspec.json.encode(document)
        response.content_type = "application/json"
        if reply.script.plain_text:
            data, response.content_type = "".join(reply.pieces).encode(), "text/plain"
        response.content_length = len(data)
        self._count(output=len(reply.pieces), total=len(reply.pieces))
        await response.prepare(request)
        await _write(response, data, reply.script)

    async def _stream(
        self,
        request: web.Request,
        response: web.StreamResponse,
        events: Iterator[Event],
        script: Script,
        endpoint: Endpoint,
    ) -> None:
        response.content_type, response.charset = "text/event-stream", "utf-8"
        await response.prepare(request)
        sent = 0
        for data, tokens in events:
            if tokens and script.gate and sent == script.gate_after:
                await self._gates[script.gate].wait()
            if tokens and sent == script.fail_after:
                await _write(response, _event(endpoint.error(529, "Overloaded")), script)
                return
            if tokens and sent and script.delay:
                await asyncio.sleep(script.delay)
            await _write(response, _event(data), script)
            sent += tokens
            self._count(output=tokens, total=tokens)

    def _count(self, **amounts: int) -> None:
        for name, amount in amounts.items():
            self._tally[name] += amount

    def _record(self, request: web.Request, body: bytes) -> None:
        headers = request.headers
        self._requests.append(
            {
                "method": request.method,
                "path": request.raw_path,
                "headers": {name.lower(): ",".join(headers.getall(name)) for name in headers},
                "size": len(body),
                "sha256": hashlib.sha256(body).hexdigest(),
                "body": body.decode(errors="replace") if len(body) <= _MAX_RECORDED_BODY else None,
            }
        )


def _json(document: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(document)
    return web.Response(body=body, status=status, content_type="application/json")


def _event(data: Json | str) -> bytes:
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return b"%bdata: %b\n\n" % (name.encode(), msgspec.json.encode(data))


async def _write(response: web.StreamResponse, data: bytes, script: Script) -> None:
    if cut := script.cut % len(data):
        await response.write(data[:cut])
        await asyncio.sleep(0.001)  # Or the two halves would travel together.
        data = data[cut:]
    await response.write(data)

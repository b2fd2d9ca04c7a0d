"""What every request passes first: the gateway guard, the body limit, its id and its metrics."""

import re
import time
import uuid

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from maas_operator.api.app import NOT_FOUND, PROBES
from maas_operator.api.routes import direct
from maas_operator.api.service import Service
from maas_operator.dataplane.keys import GATEWAY_MARK

MAX_BODY = 2**20
UNMATCHED = "unmatched"

# Any one of these shows that a gateway passed the request on. A client can add them, which only
# shuts it out, but cannot remove what the gateway sets. The last two cover routes not ours.
_GATEWAY_HEADERS = frozenset([GATEWAY_MARK.encode(), b"x-forwarded-for", b"x-maas-username"])
_REQUEST_ID = re.compile(rb"[A-Za-z0-9._-]{1,128}")
_JSON = b"content-type", b"application/json"
_NO_STORE = b"cache-control", b"no-store"
_MINT = "POST", "/v1/api-keys"
_encode = msgspec.json.Encoder().encode


class Front:
    """Paths are matched as they come, never normalised, so a route has one spelling."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._synced = service.synced
        self._metrics = service.metrics
        self._direct = direct.routes(service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        method = scope["method"]
        in_flight = self._metrics.in_flight(method)
        in_flight.inc()
        route, status = UNMATCHED, 500
        try:
            route, status = await self._answer(scope, receive, send)
        finally:
            in_flight.dec()
            self._metrics.answered(method, route, status, time.perf_counter() - started)
        if (method, route) == _MINT:
            result = "success" if status < 400 else "rejected" if status < 500 else "failure"
            self._metrics.mints[result].inc()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> tuple[str, int]:
        method, path, headers = scope["method"], scope["path"], dict(scope["headers"])
        request_id = headers.get(b"x-request-id", b"")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = str(uuid.uuid4()).encode()
        stamp = [(b"x-request-id", request_id), _NO_STORE]

        body = await _read(receive)
        if body is None:
            too_large = {"error": f"the body is larger than {MAX_BODY} bytes"}
            return UNMATCHED, await _reply(send, stamp, 413, too_large)
        if path.startswith("/internal") and not _GATEWAY_HEADERS.isdisjoint(headers):
            return await _pass_on(NOT_FOUND, scope, body, send, stamp)
        if method == "OPTIONS":
            return UNMATCHED, await _reply(send, stamp, 204, None)
        if not self._synced.is_set() and path not in PROBES:
            return UNMATCHED, await _reply(send, stamp, 503, {"error": "starting; try again"})
        if method == "POST" and (route := self._direct.get(path)):
            return path, await _reply(send, stamp, *await route(body))
        return await _pass_on(self._app, scope, body, send, stamp)


_Headers = list[tuple[bytes, bytes]]


async def _read(receive: Receive) -> bytes | None:
    """None if the body is too large."""
    body = b""
    while len(body) <= MAX_BODY:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body"):
            break
    return body if len(body) <= MAX_BODY else None


async def _reply(send: Send, headers: _Headers, status: int, content: object) -> int:
    body = b"" if content is None else _encode(content)
    if body:
        headers += _JSON, (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status


async def _pass_on(
    app: ASGIApp, scope: Scope, body: bytes, send: Send, stamp: _Headers
) -> tuple[str, int]:
    status = 500

    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    async def send_stamped(message: Message) -> None:
        nonlocal status
        if "status" in message:
            status = message["status"]
            message = {**message, "headers": [*message["headers"], *stamp]}
        await send(message)

    # Every body is JSON, also from a `curl -d` that says otherwise.
    scope["headers"] = [_JSON, *(header for header in scope["headers"] if header[0] != _JSON[0])]
    await app(scope, replay, send_stamped)
    route = scope.get("route")
    return route.path if route and scope["method"] in route.methods else UNMATCHED, status

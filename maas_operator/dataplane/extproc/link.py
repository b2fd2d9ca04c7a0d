"""One exchange's tie to Envoy: what both of its directions need from the gRPC call."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from time import perf_counter

from maas_operator.dataplane.dialects.errors import error_body
from maas_operator.dataplane.extproc import replies
from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.grpc import Call
from maas_operator.dataplane.extproc.stage import Stage, report
from maas_operator.dataplane.pipeline.body import NO_BODY
from maas_operator.dataplane.pipeline.exchange import ERROR_BODY_HEADER, Exchange, Headers
from maas_operator.dataplane.pipeline.metrics import REFUSALS
from maas_operator.dataplane.pipeline.plugin import Pending
from maas_operator.dataplane.pipeline.refused import Refused

SLOW_UPLOAD_SECONDS = 10

_INTERNAL = 500, "internal_error", "The gateway failed. Its log has this request's x-request-id."


class Link:
    __slots__ = ("_call", "_stage", "_waiting", "exchange", "pipeline", "send")

    def __init__(self, stage: Stage, call: Call, exchange: Exchange) -> None:
        self.exchange = exchange
        self.pipeline = stage.pipeline
        self.send = call.send
        self._stage = stage
        self._call = call
        self._waiting = False

    def after(self, pending: Pending, step: Callable[[], None]) -> None:
        """Take `step` once the hooks are done. Envoy's next messages wait meanwhile."""
        if pending is None:
            step()
            return
        self._waiting = True
        self._call.pause()
        self._stage.spawn(self._wait(pending, step))

    def hold(self, size: int) -> None:
        """Count bytes that stay in memory, or refuse them."""
        if size:
            self._stage.buffers.take(self, size)

    def expect(self, size: int) -> None:
        self._stage.buffers.check(size)

    def release(self) -> None:
        self._stage.buffers.release(self)
        self.exchange.body = NO_BODY

    def give_way(self) -> None:
        exchange = self.exchange
        uploading = not (self._waiting or exchange.status)
        if uploading and perf_counter() - exchange.started > SLOW_UPLOAD_SECONDS:
            message = "The body arrived too slowly while the gateway was busy. Send it again."
            self._call.resume(partial(self.fail, Refused(408, "slow_upload", message)))

    def fail(self, error: Exception) -> None:
        """Answer the client. A gRPC error instead would let a fail-open stage pass the request."""
        exchange = self.exchange
        if not isinstance(error, Refused):
            report(error, exchange)
            error = Refused(*_INTERNAL)
        if exchange.closed:
            return
        # Once a response has begun, Envoy sends ours straight to the client.
        uses_header = exchange.sends_errors_in_header and not exchange.status
        exchange.status, exchange.refusal = error.status, error.code
        REFUSALS.counts[(error.code,)] += 1
        body = error_body(exchange.api, error.status, error.message, error.code, error.param)
        headers = {"content-type": "application/json", **error.headers}
        if uses_header:
            headers[ERROR_BODY_HEADER], body = body.decode(), b""
        self.send_immediate_response(error.status, headers, body, error.code)

    def send_immediate_response(
        self, status: int, headers: Mapping[str, str], body: bytes, details: str
    ) -> None:
        self.send(replies.immediate(status, tuple(headers.items()), body, details))
        self._call.finish()

    def close(self) -> None:
        self.exchange.closed = True
        if not self._waiting:
            self.release()
            self._stage.close(self.exchange)

    async def _wait(self, pending: Awaitable[None], step: Callable[[], None]) -> None:
        try:
            await pending
        except Exception as error:
            self.fail(error)
        self._waiting = False
        if self.exchange.closed:
            self.close()
        self._call.resume(partial(self._attempt, step))

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            if not self.exchange.closed:
                step()
        except Exception as error:
            self.fail(error)


def read_headers(message: wire.HttpHeaders) -> Headers:
    sent = message.headers.headers
    values = {header.key: header.raw_value.decode("utf-8", "surrogateescape") for header in sent}
    if len(values) < len(sent):
        repeated: dict[str, list[bytes]] = {}
        for header in sent:
            repeated.setdefault(header.key, []).append(header.raw_value)
        values = {
            name: b",".join(parts).decode("utf-8", "surrogateescape")
            for name, parts in repeated.items()
        }
    return Headers(values)


def take_edits(headers: Headers) -> replies.Edits:
    if not headers.edits:
        return ()
    edits = tuple(headers.edits.items())
    headers.edits.clear()
    return edits


def misconfigured(problem: str) -> Refused:
    message = f"The gateway's ext_proc filter is misconfigured: {problem}."
    return Refused(500, "processing_mode", f"{message} Use FULL_DUPLEX_STREAMED with trailers.")

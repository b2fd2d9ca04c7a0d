"""A request's way through ext_proc.

Plugins need the whole body before the headers may leave, and each mode gets there differently:

- FULL_DUPLEX_STREAMED: the reply to the headers waits for the body, which we then send back.
- BUFFERED: the headers are answered at once, and the reply to the body edits both.
- STREAMED: Envoy ignores header edits in the reply to a chunk. So the reply to the headers
  waits, if Envoy sends the body without it; if not, it asks for BUFFERED.
"""

from maas_operator.dataplane.extproc import replies
from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.link import Link, misconfigured, take_edits
from maas_operator.dataplane.extproc.wire_pb2 import BUFFERED, FULL_DUPLEX_STREAMED, STREAMED
from maas_operator.dataplane.pipeline.body import Body
from maas_operator.dataplane.pipeline.metrics import SUCCESS
from maas_operator.dataplane.pipeline.pipeline import run
from maas_operator.dataplane.pipeline.refused import Refused

# Smaller chunks are merged: apart, they would take many times the memory that we count.
_SMALL_PART = 4096


class RequestFlow:
    __slots__ = (
        "_by_trailers",
        "_chunks",
        "_ended",
        "_link",
        "_mode",
        "_parts",
        "forwarded",
        "headers_answered",
    )  # fmt: skip

    def __init__(self, link: Link, mode: int) -> None:
        self._link = link
        self._mode = mode
        self._parts: list[bytes] = []
        self._chunks = 0
        self._ended = self._by_trailers = False
        self.headers_answered = self.forwarded = False

    def on_headers(self, end: bool, config: wire.ProtocolConfiguration) -> None:
        link = self._link
        pending = run(link.pipeline.on_headers, link.exchange)
        if end:
            link.after(pending, self._end)
        else:
            link.after(pending, lambda: self._await_body(config))

    def on_body(self, message: wire.HttpBody) -> None:
        if self._ended:
            return  # Some versions of Envoy repeat the last chunk.
        data = message.body
        self._link.hold(len(data))
        self._chunks += 1
        if self._parts and len(self._parts[-1]) < _SMALL_PART:
            self._parts[-1] += data
        else:
            self._parts.append(data)
        if message.end_of_stream or self._mode == BUFFERED:
            self._end()
        elif self.headers_answered:
            # Envoy would not buffer, and wants an answer before it reads on.
            self._link.send(replies.replace("request_body", b""))

    def on_trailers(self) -> None:
        if self._ended:
            self._link.send(replies.trailers("request_trailers"))
        elif self.headers_answered:
            message = "This gateway cannot process a request that ends in trailers. Omit them."
            raise Refused(400, "unsupported_trailers", message)
        else:
            self._by_trailers = True
            self._end()

    def _await_body(self, config: wire.ProtocolConfiguration) -> None:
        link, mode = self._link, self._mode
        headers = link.exchange.headers
        if "upgrade" in headers.values:
            # Its body would end only with the connection, and we could count nothing in it.
            raise Refused(400, "unsupported_upgrade", "This route takes no WebSocket. Use HTTP.")
        length = headers.values.get("content-length", "")
        if length.isdecimal():
            link.expect(int(length[:20]))
        if mode == FULL_DUPLEX_STREAMED:
            return
        if mode == BUFFERED:
            link.send(replies.edit("request_headers", take_edits(headers)))
        elif mode != STREAMED:
            raise misconfigured("it does not send whole request bodies")
        elif config.send_body_without_waiting_for_header_response:
            return
        else:
            link.send(replies.ask_for_buffering(take_edits(headers), config.response_body_mode))
        self.headers_answered = True

    def _end(self) -> None:
        self._ended = True
        link = self._link
        exchange = link.exchange
        values = exchange.headers.values
        exchange.body = Body(
            b"".join(self._parts),
            values.get("content-type", ""),
            values.get("content-encoding", ""),
        )
        self._parts.clear()
        link.after(run(link.pipeline.on_request, exchange), self._forward)

    def _forward(self) -> None:
        link = self._link
        send, headers, body = link.send, link.exchange.headers, link.exchange.body
        data, changed, chunks = body.data, body.changed, self._chunks
        del body  # A changed one holds the old bytes too.
        link.release()
        if changed and not chunks:
            raise Refused(400, "missing_body", "The request has no body. Send a JSON object.")
        if self._mode == FULL_DUPLEX_STREAMED or not chunks:
            send(replies.edit("request_headers", take_edits(headers)))
            if chunks:
                replies.stream(send, "request_body", data, not self._by_trailers)
        else:
            self._answer_chunks(data, changed, chunks)
        if self._by_trailers:
            send(replies.trailers("request_trailers"))
        self.forwarded = True
        SUCCESS.counts[()] += 1

    def _answer_chunks(self, data: bytes, changed: bool, chunks: int) -> None:
        """One reply for each chunk, in the modes where Envoy keeps its own copy."""
        send, headers = self._link.send, self._link.exchange.headers
        if not self.headers_answered:
            send(replies.edit("request_headers", take_edits(headers)))
            earlier = (
                replies.replace("request_body", b"") if changed else replies.edit("request_body")
            )
            send(earlier * (chunks - 1))
        elif changed and "content-length" in headers.values:
            headers.set("content-length", str(len(data)))
        if changed or (self.headers_answered and chunks > 1):
            send(replies.replace("request_body", data, take_edits(headers)))
        else:
            send(replies.edit("request_body", take_edits(headers)))

"""A response's way through ext_proc: chunk by chunk, unless a plugin holds it."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

from maas_operator.dataplane.extproc import replies
from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.link import Link, misconfigured, read_headers, take_edits
from maas_operator.dataplane.extproc.wire_pb2 import BUFFERED, FULL_DUPLEX_STREAMED, STREAMED
from maas_operator.dataplane.pipeline.exchange import Response
from maas_operator.dataplane.pipeline.metrics import FIRST_CHUNK
from maas_operator.dataplane.pipeline.pipeline import run

_BODY = "response_body"
_FRAMING_HEADERS = (":status", "connection", "content-length", "keep-alive", "transfer-encoding")


class ResponseFlow:
    __slots__ = (
        "_concluded", "_ended", "_headers_answered", "_held", "_link", "_mode", "_response",
        "_started",
    )  # fmt: skip

    def __init__(self, link: Link, mode: int, message: wire.HttpHeaders, ours: bool) -> None:
        """Plugins see the response only if it is `ours`: the answer to a request they passed."""
        self._link = link
        self._mode = mode
        self._held: list[bytes] = []
        self._started = self._headers_answered = False
        self._concluded = not ours
        self._ended = message.end_of_stream
        exchange = link.exchange
        self._response = exchange.response = Response(read_headers(message))
        exchange.status = self._response.status
        if ours:
            run(link.pipeline.on_response, exchange)

    def on_headers(self) -> None:
        response, mode = self._response, self._mode
        if not self._ended and mode not in (FULL_DUPLEX_STREAMED, BUFFERED, STREAMED):
            if response.filters:
                raise misconfigured("it does not send whole response bodies")
            self._ended = True
        if self._ended:
            # No body can be added to a response that has none.
            self._finish_filters()
            self._conclude(self._answer_headers)
        elif not response.hold or mode != FULL_DUPLEX_STREAMED:
            self._answer_headers()

    def on_body(self, message: wire.HttpBody) -> None:
        if self._ended:
            return
        if not self._started:
            self._note_first_chunk()
        link, response = self._link, self._response
        data = sent = message.body
        for body_filter in response.filters:
            data = body_filter.feed(data)
        if response.hold:
            link.hold(len(sent))
            self._held.append(data)
            data = b""
        last = message.end_of_stream
        if last or self._mode == BUFFERED:
            self._ended = True
            self._conclude(partial(self._answer, sent, self._with_rest(data), last))
        elif (reply := link.exchange.reply) and reply.over and not self._concluded:
            self._conclude(partial(self._answer, sent, data, False))
        else:
            self._answer(sent, data, False)

    def on_trailers(self) -> None:
        rest = b"" if self._ended else self._with_rest(b"")
        self._ended = True
        if rest and self._mode != FULL_DUPLEX_STREAMED:
            raise misconfigured("its mode cannot rewrite a response that ends in trailers")
        self._conclude(partial(self._answer_trailers, rest))

    def _note_first_chunk(self) -> None:
        self._started = True
        exchange = self._link.exchange
        if exchange.model:
            FIRST_CHUNK.series[(str(exchange.model.key),)].observe(
                perf_counter() - exchange.started
            )

    def _finish_filters(self) -> bytes:
        rest = b""
        for body_filter in self._response.filters:
            rest = (body_filter.feed(rest) if rest else b"") + body_filter.finish()
        return rest

    def _with_rest(self, data: bytes) -> bytes:
        """`data` between what was held before it and what the filters still have."""
        if not self._held and not self._response.filters:
            return data
        whole = b"".join((*self._held, data, self._finish_filters()))
        self._held.clear()
        return whole

    def _conclude(self, step: Callable[[], None]) -> None:
        if self._concluded:
            step()
            return
        self._concluded = True
        link = self._link
        link.after(run(link.pipeline.on_response_end, link.exchange), step)

    def _answer_headers(self) -> None:
        self._headers_answered = True
        self._link.send(replies.edit("response_headers", take_edits(self._response.headers)))

    def _answer(self, sent: bytes, data: bytes, last: bool) -> None:
        """Reply to the chunk `sent`, of which the filters made `data`."""
        send = self._link.send
        if last and self._response.bypasses_filters:
            self._send_directly(data)
            return
        self._response.is_body_complete = last
        if self._mode == FULL_DUPLEX_STREAMED:
            if data or last:
                if not self._headers_answered:
                    self._answer_headers()
                replies.stream(send, _BODY, data, last)
            return
        headers = self._response.headers
        if data == sent:
            send(replies.edit(_BODY, take_edits(headers)))
            return
        if "content-length" in headers.values:
            headers.set("content-length", str(len(data)))
        send(replies.replace(_BODY, data, take_edits(headers)))

    def _send_directly(self, body: bytes) -> None:
        values = self._response.headers.values
        headers = {name: value for name, value in values.items() if name not in _FRAMING_HEADERS}
        self._link.send_immediate_response(
            self._link.exchange.status, headers, body, "via_upstream"
        )

    def _answer_trailers(self, rest: bytes) -> None:
        if not self._headers_answered:
            self._answer_headers()
        if rest:
            replies.stream(self._link.send, _BODY, rest, False)
        self._link.send(replies.trailers("response_trailers"))

"""Responses that are server-sent events. Each event goes on as soon as it is whole."""

from contextlib import suppress

from maas_operator.dataplane.dialects import kuadrant, wire
from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.chat_reply import ChatChunks
from maas_operator.dataplane.dialects.errors import error_body, translate_error
from maas_operator.dataplane.dialects.messages_reply import MessageEvents
from maas_operator.dataplane.dialects.reply import Reply
from maas_operator.dataplane.dialects.sse import DONE, MAX_EVENT_BYTES, EventDecoder, data_of

_RESPONSE_ENDS = frozenset({"response.completed", "response.failed", "response.incomplete"})
_LAST_EVENTS = _RESPONSE_ENDS | {"message_stop"}
_TOO_LONG = f"The model sent an event of over {MAX_EVENT_BYTES >> 20} MiB."


class PassedStream(Reply):
    """Goes on byte for byte."""

    def __init__(self, client: Api | None, status: int, prompt_tokens: int) -> None:
        super().__init__(client, status, prompt_tokens)
        self._decoder = EventDecoder()

    def feed(self, chunk: bytes) -> bytes:
        for event in self._decoder.feed(chunk):
            self._read(data_of(event))
        return chunk

    def finish(self) -> bytes:
        for event in self._decoder.finish():
            self._read(data_of(event))
        return b""

    def _read(self, data: bytes) -> wire.Payload | None:
        if data == DONE:
            self.over = True
        elif payload := wire.decode(data):
            self._meter.count(payload)
            if payload.type in _LAST_EVENTS:
                self.over = True
            return payload
        elif data:
            self._meter.count_output(1)  # Its size says little: most of an event is envelope.
            self._meter.report(wire.salvage_usage(data))
        return None


class TrailedStream(PassedStream):
    """Goes on byte for byte, and gains a trailer if Kuadrant would find no total."""

    rewrites = True
    _last_totals: tuple[int | None, int | None] = (None, None)  # Of the last two events.

    def finish(self) -> bytes:
        unended = self._decoder.finish()
        for event in unended:
            self._read(data_of(event))
        # Parsers differ on whether half an event is one.
        return b"\n\n" + kuadrant.trailer(self._client, self.usage) if unended else self._ending()

    def _ending(self) -> bytes:
        if self._last_totals[0] == self.usage.total:
            return b""
        if self._last_totals[1] == self.usage.total:
            return kuadrant.last_event(self._client)
        return kuadrant.trailer(self._client, self.usage)

    def _read(self, data: bytes) -> wire.Payload | None:
        payload = super()._read(data)
        if data:
            total = kuadrant.read_total(data) if payload and payload.usage else None
            self._last_totals = self._last_totals[1], total
        return payload


class ShapedStream(TrailedStream):
    """Messages or Responses, with the total added to the event that reports the usage."""

    def feed(self, chunk: bytes) -> bytes:
        if self._decoder.overflowed:
            return b""
        shaped = b"".join(map(self._shape, self._decoder.feed(chunk)))
        if self._decoder.overflowed:
            return shaped + _error_event(self._client, error_body(self._client, 502, _TOO_LONG))
        return shaped

    def finish(self) -> bytes:
        if self._decoder.overflowed:
            return kuadrant.trailer(self._client, self.usage)
        if unended := self._decoder.finish():
            return self._shape(unended[0]) + kuadrant.trailer(self._client, self.usage)
        return self._ending()

    def _shape(self, event: bytes) -> bytes:
        payload = self._read(data_of(event))
        if payload and (payload.type == "message_delta" or payload.type in _RESPONSE_ENDS):
            with suppress(ValueError):  # A key that is not UTF-8. The trailer will make up for it.
                event = kuadrant.event_with_total(self._client, event, self.usage)
                self._last_totals = self._last_totals[0], kuadrant.read_total(data_of(event))
        return event + b"\n\n"


class TranslatedStream(PassedStream):
    """Ends with the usage in the second-to-last event, also after an error."""

    rewrites = True

    def __init__(self, client: Api | None, status: int, prompt_tokens: int) -> None:
        super().__init__(client, status, prompt_tokens)
        self._translator = ChatChunks() if client is Api.CHAT else MessageEvents()
        self._ended = self._failed = False

    def feed(self, chunk: bytes) -> bytes:
        translated = b"".join(map(self._translate, self._decoder.feed(chunk)))
        return translated + self._fail(_TOO_LONG) if self._decoder.overflowed else translated

    def finish(self) -> bytes:
        translated = b"".join(map(self._translate, self._decoder.finish())) + self._end()
        return translated + (kuadrant.trailer(self._client, self.usage) if self._failed else b"")

    def _translate(self, event: bytes) -> bytes:
        if self._ended and not self._failed:
            return b""  # The client has been told the usage, so it stands.
        data = data_of(event)
        payload = self._read(data)
        if self._ended:
            return b""
        if self.over:
            return self._end()
        if payload is None:
            # A comment keeps an idle connection open.
            return self._fail("The model sent an unreadable event.") if data else b": ping\n\n"
        if payload.error:
            return self._end_with(translate_error(self._client, 502, data))
        try:
            return self._translator.translate(payload)
        except (ValueError, RecursionError) as error:
            return self._fail(str(error))

    def _end(self) -> bytes:
        translator = self._translator
        # Some servers end a stream properly but never give a reason for stopping.
        if self._ended or not (translator.complete or (self.over and translator.started)):
            return self._fail("The model's stream ended before its reply did.")
        self._ended = True
        return translator.end(self.usage)

    def _fail(self, message: str) -> bytes:
        return b"" if self._ended else self._end_with(error_body(self._client, 502, message))

    def _end_with(self, error: bytes) -> bytes:
        self._ended = self._failed = True
        return _error_event(self._client, error)


def _error_event(client: Api | None, error: bytes) -> bytes:
    return b"%bdata: %b\n\n" % (b"event: error\n" if client is Api.MESSAGES else b"", error)

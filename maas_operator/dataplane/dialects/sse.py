"""Server-sent events: chunks cut anywhere go in, whole events come out."""

from typing import Any

import msgspec

# The last event of a Responses stream repeats the whole reply, generated images included.
MAX_EVENT_BYTES = 8 << 20
DONE = b"[DONE]"
DONE_EVENT = b"data: [DONE]\n\n"


class EventDecoder:
    """Yields each event's lines, joined by LF, without the blank line that ends it.

    An event longer than `limit` is left out and sets `overflowed`.
    """

    __slots__ = ("_after_cr", "_limit", "_skipping", "_tail", "overflowed")

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._tail = bytearray()
        self._after_cr = False
        self._skipping = False
        self.overflowed = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or 13 in chunk:
            chunk = self._with_plain_newlines(chunk)
        if self._tail.endswith(b"\n"):  # The blank line may straddle two chunks.
            self._tail.pop()
            chunk = b"\n" + chunk
        events = chunk.split(b"\n\n")
        rest = events.pop()
        size = len(self._tail) + len(chunk)
        if events and self._skipping:
            self._skipping = False
            self._tail.clear()
            del events[0]
        elif events and self._tail:
            events[0] = bytes(self._tail) + events[0]
            self._tail.clear()
        self._tail += rest
        return self._within_limit(events) if size > self._limit else events

    def finish(self) -> list[bytes]:
        """The last event, if the stream ended without its blank line."""
        return self.feed(b"\n\n") if self._tail else []

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _within_limit(self, events: list[bytes]) -> list[bytes]:
        kept = [event for event in events if len(event) <= self._limit]
        if len(self._tail) > self._limit + 1:  # One more for the first half of a blank line.
            del self._tail[:-1]
            self._skipping = True
        self.overflowed |= self._skipping or len(kept) < len(events)
        return kept


def data_of(event: bytes) -> bytes:
    """The event's payload; empty for a comment."""
    if event.startswith(b"data: ") and 10 not in event:
        return event[6:]
    lines = event.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join([line[5:].removeprefix(b" ") for line in lines if line[:5] == b"data:"])


def data_event(payload: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(payload)


def named_event(payload: dict[str, Any]) -> bytes:
    """An event named after its payload's `type`, as Messages and Responses send them."""
    return b"event: %b\ndata: %b\n\n" % (payload["type"].encode(), msgspec.json.encode(payload))

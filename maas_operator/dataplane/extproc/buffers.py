"""Limits on the bodies that are held in memory."""

from collections.abc import Callable
from typing import Protocol

from maas_operator.dataplane.pipeline.refused import Refused

SMALL_BODY = 64 << 10


class Holder(Protocol):
    def give_way(self) -> None:
        """Release the body if it is an upload that drags on."""


class Buffers:
    """Anyone can start an upload, so neither large nor stalled ones may lock others out."""

    def __init__(self, per_body: int, total: int) -> None:
        self.per_body = per_body
        self.total = total
        self.used = 0
        self.unsent: Callable[[], int] = lambda: 0
        """The bytes that we have answered with, and that Envoy has yet to take."""
        self._for_large = max(per_body, total * 7 // 8)
        self._held: dict[Holder, int] = {}

    def check(self, size: int) -> None:
        if size > self.per_body:
            message = f"The body is larger than {self.per_body} bytes. Send a smaller one."
            raise Refused(413, "request_too_large", message)

    def take(self, holder: Holder, more: int) -> None:
        size = self._held.get(holder, 0) + more
        self.check(size)
        room = self.total if size <= SMALL_BODY else self._for_large - self.unsent()
        if self.used + more > room:
            self._make_room(holder, room - more)
        self._held[holder] = size
        self.used += more

    def release(self, holder: Holder) -> None:
        self.used -= self._held.pop(holder, 0)

    def _make_room(self, newcomer: Holder, at_most: int) -> None:
        for holder in list(self._held):  # The oldest first.
            if holder is not newcomer:
                holder.give_way()
            if self.used <= at_most:
                return
        raise Refused(
            413,
            "gateway_busy",
            "The gateway is holding too many large bodies. Try again in a moment.",
            # The official SDKs retry a 413 only when told to.
            {"retry-after": "1", "x-should-retry": "true"},
        )

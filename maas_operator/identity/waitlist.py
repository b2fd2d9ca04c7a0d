"""Keys that wait to be looked up, so that one round trip can answer many callers."""

import asyncio
from collections.abc import Mapping
from itertools import islice
from typing import Generic, TypeVar

from maas_operator.dataplane.keys import MAX_SYNC_KEYS
from maas_operator.identity.verdicts import UnavailableError

T = TypeVar("T")

MAX_WAITING = 10 * MAX_SYNC_KEYS


class Batch(dict[str, list[asyncio.Future[T | None]]]):
    """Digests, each with those who wait for it."""

    def answer(self, found: Mapping[str, T]) -> None:
        for digest, waiters in self.items():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(found.get(digest))

    def fail(self, cause: str) -> None:
        for waiters in self.values():
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(UnavailableError(cause))


class Waitlist(Generic[T]):
    """Nobody joins a batch once it is taken, so no answer is older than its question."""

    def __init__(self) -> None:
        self._waiting: Batch[T] = Batch()
        self.occupied = asyncio.Event()

    def join(self, digest: str) -> asyncio.Future[T | None]:
        if len(self._waiting) >= MAX_WAITING:
            raise UnavailableError("too many keys are waiting to be checked")
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(digest, []).append(waiter)
        self.occupied.set()
        return waiter

    def take(self) -> Batch[T]:
        """Those who came first."""
        if len(self._waiting) <= MAX_SYNC_KEYS:
            batch, self._waiting = self._waiting, Batch()
            self.occupied.clear()
            return batch
        first = list(islice(self._waiting, MAX_SYNC_KEYS))
        return Batch((digest, self._waiting.pop(digest)) for digest in first)

"""Valid keys in memory, served only while the key service vouches that none has changed.

Nothing is pushed, so nothing can be lost: one loop keeps asking what changed, and adds the keys
that callers wait for to the same question. Questions never overlap, so a slow answer cannot
bring back a key that a later one has removed.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog

from maas_operator.dataplane.keys import MAX_SYNC_KEYS, KeyOwner, SyncReply, SyncRequest
from maas_operator.identity.verdicts import UnavailableError
from maas_operator.identity.waitlist import Waitlist

log = structlog.get_logger()

CACHE_SIZE = 50_000
POLL_SECONDS = 0.25
TRUST_SECONDS = 1.9
"""Counted from when a question was sent, so this bounds how long a revoked key works."""
RETRY_SECONDS = 0.05
REPORT_SECONDS = 60
"""A key in use is named again this often, which keeps its `lastUsedAt` true."""


@dataclass(slots=True)
class _Entry:
    owner: KeyOwner
    report_at: float


class KeyCache:
    """Holds only valid keys, so unknown ones take no room and push nothing out."""

    def __init__(
        self, ask: Callable[[SyncRequest], Awaitable[SyncReply]], size: int = CACHE_SIZE
    ) -> None:
        self._ask = ask
        self._size = size
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._waitlist: Waitlist[KeyOwner] = Waitlist()
        self._used: set[str] = set()
        self._cursor: int | None = None
        self._trusted_until = -math.inf

    def __len__(self) -> int:
        return len(self._entries)

    def known(self, digest: str) -> KeyOwner | None:
        entry = self._entries.get(digest)
        now = time.monotonic()
        if entry is None or now >= self._trusted_until:
            return None
        if entry.owner.expires_at is not None and time.time() >= entry.owner.expires_at:
            del self._entries[digest]
            return None
        self._entries.move_to_end(digest)
        if now >= entry.report_at:
            entry.report_at = now + REPORT_SECONDS
            self._used.add(digest)
        return entry.owner

    async def owner(self, digest: str) -> KeyOwner | None:
        return await self._waitlist.join(digest)

    async def run(self) -> None:
        reported = ""
        while True:
            batch = self._waitlist.take()
            room = min(MAX_SYNC_KEYS - len(batch), len(self._used))
            digests = [*batch, *(self._used.pop() for _ in range(room))]
            try:
                batch.answer(await self._sync_with_retry(digests))
                reported = ""
            except UnavailableError as error:
                # Those who came meanwhile would only wait for the same failure.
                batch.fail(str(error))
                self._waitlist.take().fail(str(error))
                if str(error) != reported:
                    log.error("cannot reach the key service", cause=(reported := str(error)))
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._waitlist.occupied.wait()

    async def _sync_with_retry(self, digests: list[str]) -> dict[str, KeyOwner]:
        try:
            return await self._sync(digests)
        except UnavailableError:
            await asyncio.sleep(RETRY_SECONDS)  # A replica may have left; another will answer.
            return await self._sync(digests)

    async def _sync(self, digests: list[str]) -> dict[str, KeyOwner]:
        asked_at = time.monotonic()
        reply = await self._ask(SyncRequest(self._cursor, digests))
        if reply.changed is None:
            self._entries.clear()
        for digest in (*(reply.changed or ()), *digests):
            self._entries.pop(digest, None)
        for digest, owner in reply.owners.items():
            self._entries[digest] = _Entry(owner, asked_at + REPORT_SECONDS)
        while len(self._entries) > self._size:
            self._entries.popitem(last=False)
        self._cursor = reply.cursor
        self._trusted_until = asked_at + TRUST_SECONDS
        return reply.owners

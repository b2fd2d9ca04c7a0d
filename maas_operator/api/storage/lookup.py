"""Whose key is this? Every answer is read from the database after the question was asked."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from maas_operator.api.storage.database import Database, DatabaseDownError
from maas_operator.api.storage.store import STATUS
from maas_operator.dataplane.keys import KeyOwner, SyncReply, SyncRequest
from maas_operator.identity.waitlist import Waitlist

USE_WRITE_SECONDS = 0.5

_SELECT = f"""
    SELECT key_hash, id, name, username, array_remove(user_groups, NULL), subscription,
        date_part('epoch', expires_at), {STATUS} = 'active',
        (last_used_at > now() - $3::integer * interval '1 second') IS NOT true
    FROM api_keys WHERE tenant = $1 AND key_hash = {{}}
"""
# PostgreSQL keeps its plan for one value, but plans anew for each array.
_ONE_KEY = _SELECT.format("$2")
_MANY_KEYS = _SELECT.format("ANY($2)")

_CHANGES = """
    SELECT stamp, key_hashes FROM maas_key_changes
    WHERE revision >= coalesce(
        (SELECT max(revision) FROM maas_key_changes WHERE stamp = $1),
        (SELECT max(revision) FROM maas_key_changes)
    )
    ORDER BY revision
"""

# Skipping locked rows keeps bookkeeping from ever deadlocking with a bulk revocation.
_RECORD_USE = """
    UPDATE api_keys SET last_used_at = now()
    WHERE id IN (SELECT id FROM api_keys WHERE id = ANY($1) FOR UPDATE SKIP LOCKED)
"""


class StoredKey(NamedTuple):
    id: str
    name: str
    owner: KeyOwner
    flaw: str
    """Why the key is not valid, if it is not."""


class KeyLookup:
    def __init__(self, database: Database, tenant: str, debounce_seconds: int) -> None:
        self._database = database
        self._tenant = tenant
        self._debounce_seconds = debounce_seconds
        self._waitlist: Waitlist[StoredKey] = Waitlist()
        self._used: set[str] = set()

    def find(self, digest: str) -> asyncio.Future[StoredKey | None]:
        """Keys asked for while a query is out share the next one."""
        return self._waitlist.join(digest)

    def known(self, digest: str) -> None:
        """Nothing is cached here: a revocation holds at once, on every replica."""

    async def owner(self, digest: str) -> KeyOwner | None:
        key = await self.find(digest)
        return key.owner if key and not key.flaw else None

    async def sync(self, request: SyncRequest) -> SyncReply:
        # Changes first: a key revoked between the two reads is then in the next reply.
        rows = await self._database.fetch(_CHANGES, request.cursor)
        if not rows:
            raise DatabaseDownError("the table maas_key_changes was emptied")
        lists = [row["key_hashes"] for row in rows[1:]]
        complete = rows[0]["stamp"] == request.cursor and None not in lists
        found = await self._read(request.digests) if request.digests else {}
        return SyncReply(
            cursor=rows[-1]["stamp"],
            changed=[digest for some in lists for digest in some] if complete else None,
            owners={digest: key.owner for digest, key in found.items() if not key.flaw},
        )

    async def answer_waiting(self) -> None:
        while await self._waitlist.occupied.wait():
            batch = self._waitlist.take()
            try:
                batch.answer(await self._read(batch))
            except DatabaseDownError as error:
                batch.fail(str(error))

    async def record_uses(self) -> None:
        while True:
            await asyncio.sleep(USE_WRITE_SECONDS)
            await self.flush_uses()

    async def flush_uses(self) -> None:
        used, self._used = self._used, set()
        if used:
            with suppress(DatabaseDownError):  # The key's next use tries again.
                await self._database.fetch(_RECORD_USE, list(used))

    async def _read(self, digests: Collection[str]) -> dict[str, StoredKey]:
        query, wanted = (_ONE_KEY, *digests) if len(digests) == 1 else (_MANY_KEYS, list(digests))
        rows = await self._database.fetch(query, self._tenant, wanted, self._debounce_seconds)
        found = {}
        for digest, key_id, name, user, groups, subscription, expires_at, active, is_due in rows:
            flaw = _flaw(active, subscription)
            owner = KeyOwner(user, tuple(groups), subscription, expires_at)
            found[digest] = StoredKey(key_id, name, owner, flaw)
            if is_due and not flaw:
                self._used.add(key_id)
        return found


def _flaw(active: bool, subscription: str) -> str:
    if not active:
        return "key revoked or expired"
    return "" if subscription.strip() else "key has no subscription bound"

"""Runs stand-ins. Each object is looked at again only when something that it read has changed."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from http import HTTPStatus

import structlog

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tracking import Reader
from maas_operator.kube.client import ApiError, Client
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AnyKind, kind_of
from maas_operator.sandbox.errors import skipping_malformed
from maas_operator.sandbox.standins.mirror import mirror, store
from maas_operator.sandbox.standins.writes import BatchController, StandIn, Write, paused

USER_AGENT = "sandbox-stand-ins"
_WRITERS = 8
_RETRY_SECONDS = 1
_MIN_BATCH_INTERVAL_SECONDS = 0.05
_BATCH_IDLE_RATIO = 3
"""A batch controller idles this many times as long as its last batch took."""
_OVERSIZE_MESSAGES = ("too large", "larger than max")

log = structlog.get_logger()


async def run_stand_ins(
    client: Client,
    catalog: Catalog,
    stand_ins: Sequence[StandIn | BatchController],
    on_listed: Callable[[], object],
    also_read: Iterable[AnyKind] = (),
) -> None:
    runners = [
        _Runner(client, catalog, controller)
        if isinstance(controller, StandIn)
        else _BatchRunner(client, catalog, controller)
        for controller in stand_ins
    ]
    kinds = {kind for runner in runners for kind in runner.kinds}.union(also_read)
    listings = {kind: asyncio.Event() for kind in kinds}
    async with asyncio.TaskGroup() as tasks:
        for kind, listed in listings.items():
            tasks.create_task(mirror(client, catalog, kind, listed))
        for listed in listings.values():
            await listed.wait()
        on_listed()
        for runner in runners:
            tasks.create_task(runner.run(tasks))


class _Runner:
    def __init__(self, client: Client, catalog: Catalog, stand_in: StandIn) -> None:
        self.kinds = (stand_in.kind, *stand_in.reads)
        self._client = client
        self._catalog = catalog
        self._stand_in = stand_in
        self._followed: set[Key] = set()
        self._writers = asyncio.Semaphore(_WRITERS)

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        changed = asyncio.Event()
        reader = Reader(changed.set)
        while True:
            changed.clear()
            keys = self._catalog.tracker.run(reader, self._catalog.keys, self._stand_in.kind)
            for key in keys:
                if key not in self._followed:
                    self._followed.add(key)
                    tasks.create_task(self._follow(key))
            await changed.wait()

    async def _follow(self, key: Key) -> None:
        changed = asyncio.Event()
        reader = Reader(changed.set)
        while self._catalog.version(self._stand_in.kind, key):
            async with self._writers:
                changed.clear()
                write = self._catalog.tracker.run(reader, self._decide, key)
                done = write is None or await _perform_write(self._client, self._catalog, write)
            if not done:
                await asyncio.sleep(_RETRY_SECONDS)
            elif self._catalog.version(self._stand_in.kind, key):
                await changed.wait()
        self._catalog.tracker.release(reader)
        self._followed.remove(key)

    def _decide(self, key: Key) -> Write | None:
        raw = self._catalog.live(self._stand_in.kind, key)
        if raw is None or paused(raw) or "deletionTimestamp" in raw["metadata"]:
            return None
        with skipping_malformed(f"{self._stand_in.kind} {key}"):
            return self._stand_in.decide(self._catalog, raw)
        return None


class _BatchRunner:
    def __init__(self, client: Client, catalog: Catalog, controller: BatchController) -> None:
        self.kinds = controller.reads
        self._client = client
        self._catalog = catalog
        self._controller = controller

    async def run(self, _: asyncio.TaskGroup) -> None:
        changed = asyncio.Event()
        reader = Reader(changed.set)
        while True:
            changed.clear()
            started_at = time.monotonic()
            writes = self._catalog.tracker.run(reader, self._controller.plan_writes)
            results = [await _perform_write(self._client, self._catalog, write) for write in writes]
            self._controller.on_writes_attempted()
            idle_seconds = min(_BATCH_IDLE_RATIO * (time.monotonic() - started_at), _RETRY_SECONDS)
            if all(results):
                await asyncio.sleep(max(idle_seconds, _MIN_BATCH_INTERVAL_SECONDS))
                await changed.wait()
            else:
                await asyncio.sleep(_RETRY_SECONDS)


async def _perform_write(client: Client, catalog: Catalog, write: Write) -> bool:
    """Return False if `write` failed and must be retried."""
    kind, key = kind_of(write.target), Key.of(write.target)
    try:
        if write.verb == "delete":
            await client.delete(kind, key)
        elif write.verb == "apply":
            store(catalog, await client.apply(write.target, USER_AGENT))
        elif write.verb == "create":
            store(catalog, await client.create(write.target))
        elif write.verb == "replace":
            store(catalog, await client.replace(write.target))
        else:
            # With the version, a late write cannot undo a pause or describe an older spec.
            version = {"resourceVersion": write.target["metadata"]["resourceVersion"]}
            change = write.change or {}
            change = change | {"metadata": change.get("metadata", {}) | version}
            await client.patch(kind, key, change, "status" if write.verb == "status" else "")
    except ApiError as error:
        is_stale = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
        if is_stale and write.verb not in ("apply", "create"):
            return True  # The watch event for the conflicting change triggers the next attempt.
        log.warning("write failed", kind=kind.name, key=str(key), error=str(error))
        return any(message in str(error).lower() for message in _OVERSIZE_MESSAGES)
    return True

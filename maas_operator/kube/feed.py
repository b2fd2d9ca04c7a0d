"""Fills a catalog from the cluster and keeps it current."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from maas_operator.dataplane.catalog import Catalog
from maas_operator.kube.client import Client
from maas_operator.kube.mirror import Mirror
from maas_operator.kube.watcher import Watch, Watcher
from maas_operator.resources.base import Object
from maas_operator.resources.kinds import AnyKind, kind_of

__all__ = ["Feed", "Watch"]


class Feed:
    """Kopf takes over signal handlers, so a process with a feed uses `shutdown.requested`."""

    def __init__(
        self, client: Client, catalog: Catalog, watches: Iterable[Watch | AnyKind]
    ) -> None:
        self.catalog = catalog
        self.mirror = Mirror(catalog)
        # Each Kopf starts with a burst of discovery requests, and a connection costs 256 KiB.
        discovering = asyncio.Semaphore(4)
        self.watchers = [
            Watcher(
                client,
                self.mirror,
                watch if isinstance(watch, Watch) else Watch(watch),
                discovering,
            )
            for watch in watches
        ]
        self.synced = asyncio.Event()
        """Set once every kind's first listing is in the catalog."""

    async def run(self) -> None:
        """Until cancelled."""
        async with asyncio.TaskGroup() as group:
            for watcher in self.watchers:
                group.create_task(watcher.run())
            for watcher in self.watchers:
                await watcher.synced.wait()
            self.synced.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Feed"]:
        """Runs for the length of the block, which may start before `synced` is set."""
        async with asyncio.TaskGroup() as group:
            task = group.create_task(self.run())
            try:
                yield self
            finally:
                task.cancel()

    def covers(self, raw: Object) -> bool:
        """Whether we would hear of this object's changes."""
        kind = kind_of(raw)
        return any(one.watch.kind is kind and one.watch.covers(raw) for one in self.watchers)

    def unsynced(self) -> list[AnyKind]:
        return [watcher.watch.kind for watcher in self.watchers if not watcher.synced.is_set()]

    def silent_for(self, seconds: float) -> list[AnyKind]:
        return [watcher.watch.kind for watcher in self.watchers if watcher.age > seconds]

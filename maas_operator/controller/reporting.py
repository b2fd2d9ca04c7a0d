"""Writes the reporters' statuses, Events and finalizers."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from maas_operator.controller.reports import Reporter, events_between, stamp
from maas_operator.controller.work import Job, WorkQueue
from maas_operator.controller.writer import Writer, now
from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind

# Bad news that may mend itself waits this long after the last generated object was written.
# Most objects then get one status write, and an edit causes no blip in a status that gates traffic.
_SETTLE_SECONDS = 2.5
_LONGEST_SETTLE_SECONDS = 15


class _Update(NamedTuple):
    live: Object
    finalizers: list[str] | None = None
    status: Object | None = None
    settling: bool = False


class Reporting:
    def __init__(
        self,
        catalog: Catalog,
        writer: Writer,
        reporters: Sequence[Reporter],
        longest_retry: float,
        last_generated: Callable[[], float],
    ) -> None:
        self._catalog, self._writer, self._last_generated = catalog, writer, last_generated
        self._reporters = {reporter.kind: reporter for reporter in reporters}
        self._queue = WorkQueue[Reporter]("statuses", catalog.tracker, longest_retry)
        self._settling_since: dict[Job[Reporter], float] = {}

    def notice(self, kind: AnyKind, key: Key) -> None:
        if kind in self._reporters:
            self._queue.introduce(self._reporters[kind], key)

    async def run(self, writers: int) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(writers):
                    group.create_task(self._work())
        finally:
            self._queue.close()

    async def _work(self) -> None:
        while True:
            await self._queue.perform(await self._queue.due.get(), self._step)
            # Thousands of jobs with nothing to write must not starve the Lease.
            await asyncio.sleep(0)

    async def _step(self, job: Job[Reporter]) -> None:
        update = self._catalog.tracker.run(job.reader, _update, self._catalog, job)
        since = self._settling_since.pop(job, time.monotonic())
        if update is None:
            self._queue.retire(job)
        elif update.finalizers is not None:
            await self._writer.set_finalizers(update.live, update.finalizers)
        elif update.status is None:
            return
        elif update.settling and (patience := self._patience(since)) > 0:
            self._settling_since[job] = since
            self._queue.wake_later(job, patience)
        else:
            await self._writer.set_status(update.live, update.status)
            for event in events_between(update.live.get("status", {}), update.status):
                await self._writer.post(update.live, event)

    def _patience(self, since: float) -> float:
        quiet = max(since, self._last_generated()) + _SETTLE_SECONDS
        return min(quiet, since + _LONGEST_SETTLE_SECONDS) - time.monotonic()


def _update(catalog: Catalog, job: Job[Reporter]) -> _Update | None:
    reporter, key = job.reconciler, job.key
    live = catalog.live(reporter.kind, key)
    if live is None:
        return None
    metadata, previous = live["metadata"], live.get("status", {})
    finalizers = metadata.get("finalizers", [])
    if "deletionTimestamp" in metadata:
        if reporter.finalizer in finalizers and not reporter.holds(catalog, key):
            return _Update(live, [name for name in finalizers if name != reporter.finalizer])
        if not (reporter.reports_deletion and reporter.finalizer in finalizers):
            return _Update(live)
    report = reporter.report(catalog, key, previous)
    if report is None:
        return _Update(live)
    if reporter.finalizer not in ("", *finalizers) and not catalog.flaw(reporter.kind, key):
        return _Update(live, [*finalizers, reporter.finalizer])
    status = stamp(report.status, previous, metadata["generation"], now())
    return _Update(live, status=None if status == previous else status, settling=report.settling)

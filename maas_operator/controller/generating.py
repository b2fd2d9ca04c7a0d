"""Carries out the generators' plans."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from maas_operator.controller.errands import Errands
from maas_operator.controller.revocation import KeyServiceError
from maas_operator.controller.work import Job, WorkQueue
from maas_operator.controller.writer import ForeignObjectError, Writer
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Ref
from maas_operator.kube.client import ApiError
from maas_operator.platform.marks import is_hands_off
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AnyKind

# The API server is the limit, and Kuadrant recomputes a whole Gateway for each write. So writes
# go out in rounds, each followed by an equal rest, in which a burst merges. A lone edit is prompt.
_LONGEST_ROUND_SECONDS = 1


class _Write(NamedTuple):
    ref: Ref
    send: Callable[[], Awaitable[None]]
    deletes: bool = False


class Generating:
    def __init__(
        self,
        catalog: Catalog,
        writer: Writer,
        generators: Sequence[Generator],
        writers: int,
        longest_retry: float,
    ) -> None:
        self._catalog, self._writer, self._generators = catalog, writer, generators
        self._queue = WorkQueue[Generator]("objects", catalog.tracker, longest_retry)
        self._slots = asyncio.Semaphore(writers)
        self._failed: dict[Job[Generator], list[Ref]] = {}
        self.last_write = 0.0

    def notice(self, kind: AnyKind, key: Key) -> None:
        for generator in self._generators:
            if kind in generator.subjects and (resource := self._catalog.get(kind, key)):
                for subject in generator.subjects[kind](resource):
                    self._queue.introduce(generator, subject)

    async def run(self) -> None:
        for generator in self._generators:
            for subject in generator.always:
                self._queue.introduce(generator, subject)
        due = self._queue.due
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    jobs = [await due.get(), *(due.get_nowait() for _ in range(due.qsize()))]
                    started = time.monotonic()
                    tasks = [group.create_task(self._perform(job)) for job in jobs]
                    await asyncio.wait(tasks, timeout=_LONGEST_ROUND_SECONDS)
                    if self.last_write > started:
                        await asyncio.sleep(min(time.monotonic() - started, _LONGEST_ROUND_SECONDS))
        finally:
            self._queue.close()
            for job in list(self._failed):
                self._record(job, {})

    async def _perform(self, job: Job[Generator]) -> None:
        async with self._slots:
            await self._queue.perform(job, self._step)

    async def _step(self, job: Job[Generator]) -> None:
        writes = self._catalog.tracker.run(job.reader, self._due_writes, job)
        if writes is None:
            self._queue.retire(job)
        failures: dict[Ref, Exception] = {}
        for write in writes or ():
            # What is to go may be all that guards a route until its successor stands.
            if write.deletes and failures:
                break
            try:
                await write.send()
                self.last_write = time.monotonic()
            except (ApiError, ForeignObjectError) as error:
                if isinstance(error, ApiError) and error.transient:
                    raise
                failures[write.ref] = error
        self._record(job, failures)
        if failures:
            raise next(iter(failures.values()))

    def _due_writes(self, job: Job[Generator]) -> list[_Write] | None:
        catalog, writer = self._catalog, self._writer
        plan = job.reconciler.plan(catalog, job.key)
        if plan is None:
            return None
        writes = [
            _Write(ref, partial(writer.create, raw))
            for raw in plan.initial
            if catalog.serves((ref := Ref.of(raw)).kind) and catalog.live(*ref) is None
        ]
        writes += [
            _Write(ref, partial(writer.ensure, plan, live, raw))
            for raw in plan.wanted
            if catalog.serves((ref := Ref.of(raw)).kind)
            and writer.is_due(live := catalog.live(*ref), raw)
        ]
        if isinstance(plan, Errands):
            writes += [_Write(errand.ref, partial(errand.run, writer)) for errand in plan.errands]
        return writes + [
            _Write(ref, partial(writer.delete, live), deletes=True)
            for ref in plan.unwanted
            if (live := catalog.live(*ref))
            and not is_hands_off(live)
            and "deletionTimestamp" not in live["metadata"]
        ]

    def _record(self, job: Job[Generator], failures: dict[Ref, Exception]) -> None:
        for ref in {*self._failed.pop(job, ()), *failures}:
            self._catalog.set_write_failure(ref.kind, ref.key, _explain(ref, failures.get(ref)))
        if failures:
            self._failed[job] = list(failures)


def _explain(ref: Ref, error: Exception | None) -> str:
    if isinstance(error, KeyServiceError):
        return (
            f"The keys are not revoked: {error}. Check the key service; the operator keeps trying."
        )
    if isinstance(error, ApiError):
        return f"The API server refused {ref}: {error}. Mend that; the operator keeps trying."
    return str(error or "")

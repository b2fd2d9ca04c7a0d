"""A queue of subjects to reconcile. Each is queued at most once, and never runs twice at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, Protocol, TypeVar

import structlog

from maas_operator.controller import metrics
from maas_operator.controller.writer import ForeignObjectError, StaleError
from maas_operator.dataplane.tracking import Reader, Tracker
from maas_operator.kube.client import ApiError
from maas_operator.resources.base import Key

log = structlog.get_logger()

_FIRST_RETRY_SECONDS = 0.25
_OVERLOAD_PAUSE_SECONDS = 1


class Named(Hashable, Protocol):
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


class Job(Generic[N]):
    """One reconciler's work on one subject."""

    __slots__ = ("failures", "key", "queued", "reader", "reconciler", "running", "timer")

    def __init__(self, reconciler: N, key: Key, wake: Callable[["Job[N]"], None]) -> None:
        self.reconciler, self.key = reconciler, key
        self.reader = Reader(partial(wake, self))
        self.queued = self.running = False
        self.failures = 0
        self.timer: asyncio.TimerHandle | None = None


class WorkQueue(Generic[N]):
    def __init__(self, name: str, tracker: Tracker, longest_retry: float) -> None:
        self._tracker, self._longest_retry = tracker, longest_retry
        self._jobs: dict[tuple[N, Key], Job[N]] = {}
        self.due: asyncio.Queue[Job[N]] = asyncio.Queue()
        metrics.QUEUE_DEPTH.labels(name).set_function(self.due.qsize)

    def introduce(self, reconciler: N, key: Key) -> None:
        """From its first run on, a job is woken by changes to what it read."""
        if (reconciler, key) not in self._jobs:
            job = self._jobs[reconciler, key] = Job(reconciler, key, self.wake)
            self.wake(job)

    def wake(self, job: Job[N]) -> None:
        if not job.queued:
            job.queued = True
            if not job.running:
                self.due.put_nowait(job)

    def wake_later(self, job: Job[N], seconds: float) -> None:
        job.timer = asyncio.get_running_loop().call_later(seconds, self.wake, job)

    def retire(self, job: Job[N]) -> None:
        self._tracker.release(job.reader)
        del self._jobs[job.reconciler, job.key]

    def close(self) -> None:
        for job in list(self._jobs.values()):
            self.retire(job)
            if job.timer:
                job.timer.cancel()
        while not self.due.empty():
            self.due.get_nowait()

    async def perform(self, job: Job[N], step: Callable[[Job[N]], Awaitable[None]]) -> None:
        """Whatever goes wrong delays this job alone."""
        name, started = job.reconciler.name, time.monotonic()
        job.queued, job.running = False, True
        if job.timer:
            job.timer.cancel()
        try:
            await step(job)
            job.failures = 0
        except StaleError:
            job.queued = True
        except Exception as error:
            metrics.ERRORS.labels(name).inc()
            await self._back_off(job, error)
        finally:
            job.running = False
        metrics.note_reconcile(name, time.monotonic() - started)
        if job.queued:
            self.due.put_nowait(job)

    async def _back_off(self, job: Job[N], error: Exception) -> None:
        about = {"reconciler": job.reconciler.name, "object": str(job.key), "cause": str(error)}
        if isinstance(error, ApiError) and error.transient:
            log.warning("the API server is unavailable; retrying", **about)
            # Holding the worker slows every write, which is what the server needs.
            await asyncio.sleep(max(error.retry_after, _OVERLOAD_PAUSE_SECONDS))
            job.queued = True
            return
        foreseen = isinstance(error, ApiError | ForeignObjectError)
        log.error("could not reconcile; retrying", exc_info=not foreseen, **about)
        self.wake_later(job, min(_FIRST_RETRY_SECONDS * 2**job.failures, self._longest_retry))
        job.failures = min(job.failures + 1, 20)

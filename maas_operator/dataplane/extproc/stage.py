"""What all of one sidecar's sessions share."""

import asyncio
import traceback
from collections.abc import Awaitable, Coroutine
from typing import Any

import structlog

from maas_operator.dataplane.extproc.buffers import Buffers
from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.pipeline import Pipeline

log = structlog.get_logger()


class Stage:
    def __init__(self, pipeline: Pipeline, buffers: Buffers) -> None:
        self.pipeline = pipeline
        self.buffers = buffers
        self.tasks: set[asyncio.Task[None]] = set()
        """Hooks under way. Shutdown waits for them, since one may be charging a call."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def close(self, exchange: Exchange) -> None:
        """Tell every plugin, whatever another does."""
        for hook in self.pipeline.on_close:
            try:
                pending = hook(exchange)
            except Exception as error:
                report(error, exchange)
            else:
                if pending is not None:
                    self.spawn(_complete(pending, exchange))


async def _complete(pending: Awaitable[None], exchange: Exchange) -> None:
    try:
        await pending
    except Exception as error:
        report(error, exchange)


def report(error: Exception, exchange: Exchange) -> None:
    """Log a fault of ours without its message, which may quote a prompt or a key."""
    log.error(
        "processing failed",
        error=type(error).__name__,
        stack="".join(traceback.format_tb(error.__traceback__)),
        **{"x-request-id": exchange.headers.values.get("x-request-id", "")},
    )

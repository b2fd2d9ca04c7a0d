"""Runs one hook on every plugin that has it."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

from maas_operator.dataplane.pipeline.exchange import Exchange
from maas_operator.dataplane.pipeline.metrics import PLUGIN_DURATION, Series
from maas_operator.dataplane.pipeline.plugin import Pending, Plugin

Hook = Callable[[Exchange], Pending]


class Named(NamedTuple):
    type: str
    name: str
    plugin: Plugin


class Pipeline:
    """`observers` come first and are not timed: they are the server's own, such as its log."""

    def __init__(
        self, request: Sequence[Named], response: Sequence[Named], observers: Sequence[Plugin] = ()
    ) -> None:
        self.on_headers = _timed(request, "on_headers", "request")
        self.on_request = _timed(request, "on_request", "request")
        self.on_response = _timed(response, "on_response", "response")
        self.on_response_end = _timed(response, "on_response_end", "response")
        self.on_headers[:0] = [(hook, Series(())) for hook in _hooks(observers, "on_headers")]
        everyone = dict.fromkeys(named.plugin for named in (*request, *response))
        self.on_close = _hooks([*everyone, *observers], "on_close")


def run(steps: Iterable[tuple[Hook, Series]], exchange: Exchange) -> Pending:
    """Synchronous up to the first hook that has to wait; the awaitable then runs the rest."""
    if not steps:
        return None
    rest = iter(steps)
    started = perf_counter()
    for hook, duration in rest:
        pending = hook(exchange)
        if pending is not None:
            return _resume(pending, duration, started, rest, exchange)
        now = perf_counter()
        duration.observe(now - started)
        started = now
    return None


async def _resume(
    pending: Awaitable[None],
    duration: Series,
    started: float,
    steps: Iterator[tuple[Hook, Series]],
    exchange: Exchange,
) -> None:
    await pending
    duration.observe(perf_counter() - started)
    if not exchange.closed and (rest := run(steps, exchange)) is not None:
        await rest


def _hooks(plugins: Sequence[Plugin], name: str) -> list[Hook]:
    unused = getattr(Plugin, name)
    return [getattr(one, name) for one in plugins if getattr(type(one), name) is not unused]


def _timed(plugins: Sequence[Named], name: str, point: str) -> list[tuple[Hook, Series]]:
    return [
        (hook, PLUGIN_DURATION.series[point, named.type, named.name])
        for named in plugins
        for hook in _hooks([named.plugin], name)
    ]

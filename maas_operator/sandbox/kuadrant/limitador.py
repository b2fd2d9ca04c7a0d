"""A fake Limitador with in-memory counters and the real one's HTTP API."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated

import msgspec
from aiohttp import web

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tracking import Reader
from maas_operator.kube.http import serving
from maas_operator.resources.kinds import LIMITADOR
from maas_operator.sandbox.kuadrant.expressions import FAILED, evaluate, evaluate_predicates
from maas_operator.sandbox.kuadrant.objects import LIMITADOR_KEY
from maas_operator.sandbox.process import LOOPBACK, free_port


@dataclass(frozen=True)
class _LimitIdentity:
    """The fields of a limit whose change resets its counters."""

    namespace: str
    seconds: int
    conditions: tuple[str, ...]
    variables: tuple[str, ...]


@dataclass(frozen=True)
class _Limit(_LimitIdentity):
    max_value: int
    name: str | None = None

    @property
    def identity(self) -> _LimitIdentity:
        return _LimitIdentity(self.namespace, self.seconds, self.conditions, self.variables)


@dataclass
class _Counter:
    value: int
    expires_at: float


class _UsageRequest(msgspec.Struct):
    namespace: str
    values: dict[str, str]
    delta: Annotated[int, msgspec.Meta(ge=0)]


class Limitador:
    def __init__(self, catalog: Catalog) -> None:
        self.port = free_port()
        self.is_running = False
        self._catalog = catalog
        self._limits: dict[_LimitIdentity, _Limit] = {}
        self._counters: dict[_LimitIdentity, dict[tuple[str, ...], _Counter]] = {}
        self._config_version = 0
        self._server = AsyncExitStack()

    async def run(self) -> None:
        """Serve the limits in the Limitador object until cancelled."""
        changed = asyncio.Event()
        reader = Reader(changed.set)
        await self.start()
        try:
            while True:
                changed.clear()
                self._catalog.tracker.run(reader, self._load_limits)
                await changed.wait()
        finally:
            await self.stop()

    async def start(self) -> None:
        application = web.Application()
        application.router.add_get("/status", self._handle_status)
        application.router.add_get("/limits/{namespace}", self._handle_limits)
        application.router.add_get("/counters/{namespace}", self._handle_counters)
        application.router.add_post("/check", self._handle_check)
        application.router.add_post("/report", self._handle_report)
        await self._server.enter_async_context(serving(application, (LOOPBACK, self.port)))
        self.is_running = True

    async def stop(self) -> None:
        """Close the port and lose all counters, as Limitador's default storage does."""
        self.is_running = False
        await self._server.aclose()
        self._counters.clear()

    def is_rate_limited(self, namespace: str, values: dict[str, str], delta: int) -> bool:
        return any(
            self._get_counter(limit, variables).value + delta > limit.max_value
            for limit, variables in self._match_limits(namespace, values)
        )

    def update_counters(self, namespace: str, values: dict[str, str], delta: int) -> None:
        for limit, variables in self._match_limits(namespace, values):
            counter = self._get_counter(limit, variables)
            counter.value += delta
            self._counters.setdefault(limit.identity, {})[variables] = counter

    def _load_limits(self) -> None:
        spec = (self._catalog.live(LIMITADOR, LIMITADOR_KEY) or {}).get("spec", {})
        limits = msgspec.convert(spec.get("limits", []), list[_Limit])
        self._limits = {limit.identity: limit for limit in limits}
        self._config_version += 1
        for identity in self._counters.keys() - self._limits.keys():
            del self._counters[identity]

    def _list_limits(self, namespace: str) -> list[_Limit]:
        return [limit for limit in self._limits.values() if limit.namespace == namespace]

    def _match_limits(
        self, namespace: str, values: dict[str, str]
    ) -> Iterator[tuple[_Limit, tuple[str, ...]]]:
        context = {"descriptors": [values]}
        for limit in self._list_limits(namespace):
            if evaluate_predicates(limit.conditions, context) is True:
                variables = tuple(evaluate(variable, context) for variable in limit.variables)
                if FAILED not in variables:
                    yield limit, variables

    def _get_counter(self, limit: _Limit, variables: tuple[str, ...]) -> _Counter:
        """Return the counter of the current window, or a new one that is not stored yet."""
        now = time.monotonic()
        counter = self._counters.get(limit.identity, {}).get(variables)
        return counter if counter and counter.expires_at > now else _Counter(0, now + limit.seconds)

    async def _handle_status(self, _: web.Request) -> web.Response:
        return web.json_response({"config_version": self._config_version, "config_err_since": 0})

    async def _handle_limits(self, request: web.Request) -> web.Response:
        limits = self._list_limits(request.match_info["namespace"])
        return web.json_response(msgspec.to_builtins(limits))

    async def _handle_counters(self, request: web.Request) -> web.Response:
        now = time.monotonic()
        counters = [
            {
                "limit": msgspec.to_builtins(limit),
                "set_variables": dict(zip(limit.variables, variables, strict=True)),
                "remaining": max(limit.max_value - counter.value, 0),
                "expires_in_seconds": int(counter.expires_at - now),
            }
            for limit in self._list_limits(request.match_info["namespace"])
            for variables, counter in self._counters.get(limit.identity, {}).items()
            if counter.expires_at > now
        ]
        return web.json_response(counters)

    async def _handle_check(self, request: web.Request) -> web.Response:
        usage = await _parse_usage_request(request)
        if self.is_rate_limited(usage.namespace, usage.values, usage.delta):
            raise web.HTTPTooManyRequests(text="Too many requests")
        return web.json_response(None)

    async def _handle_report(self, request: web.Request) -> web.Response:
        usage = await _parse_usage_request(request)
        self.update_counters(usage.namespace, usage.values, usage.delta)
        return web.json_response(None)


async def _parse_usage_request(request: web.Request) -> _UsageRequest:
    if request.content_type != "application/json":
        raise web.HTTPBadRequest(text="Content type error")
    try:
        return msgspec.json.decode(await request.read(), type=_UsageRequest)
    except msgspec.DecodeError as error:
        raise web.HTTPBadRequest(text=f"Json deserialize error: {error}") from error

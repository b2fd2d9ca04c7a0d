"""A client for Limitador's HTTP API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from urllib.parse import quote

import aiohttp
import structlog

from maas_operator.dataplane.policies.limits import LimitadorCounter

log = structlog.get_logger()

_PROBE_INTERVAL_SECONDS = 1
_FAILURE_THRESHOLD = 2
_REPORT_ATTEMPTS = 30
_TIMEOUT = aiohttp.ClientTimeout(total=2)


class LimitadorClient:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url.removesuffix("/")
        self._failure_count = _FAILURE_THRESHOLD - 1
        self.loaded_limits: set[str] = set()
        """The identifiers of the limits that Limitador was seen to have."""
        self.probed_counter = LimitadorCounter("maas-operator/probe", "probe", "")
        """Set it to a real counter, so that the probe also reaches Limitador's storage."""

    @property
    def is_available(self) -> bool:
        return self._failure_count < _FAILURE_THRESHOLD

    async def probe_forever(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
            await self.probe()

    async def probe(self) -> None:
        try:
            status = await self._post("check", self.probed_counter, 1)
            cause = "" if status in (HTTPStatus.OK, HTTPStatus.TOO_MANY_REQUESTS) else f"{status}"
        except (aiohttp.ClientError, OSError) as error:
            cause = repr(error)
        self._failure_count = self._failure_count + 1 if cause else 0
        if cause:
            self.loaded_limits.clear()
        if self._failure_count == _FAILURE_THRESHOLD:
            log.error("Limitador is unavailable; model calls get 503", url=self._url, cause=cause)

    async def has_limit(self, counter: LimitadorCounter) -> bool:
        """Limitador reads new limits from a mounted ConfigMap, which can lag by a minute."""
        url = f"{self._url}/limits/{quote(counter.namespace, safe='')}"
        try:
            async with self._session.get(url, raise_for_status=True) as response:
                is_loaded = counter.limit_identifier in await response.text()
        except (aiohttp.ClientError, OSError):
            return False
        if is_loaded:
            self.loaded_limits.add(counter.limit_identifier)
        return is_loaded

    async def report_tokens(self, counter: LimitadorCounter, token_count: int) -> None:
        """Add `token_count` to `counter`. Only a report that cannot have counted is retried."""
        for _ in range(_REPORT_ATTEMPTS):
            try:
                if await self._post("report", counter, token_count) == HTTPStatus.OK:
                    return
            except aiohttp.ClientConnectorError:
                pass
            except (aiohttp.ClientError, OSError):
                break
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
        log.error("Limitador did not confirm a charge", route=counter.namespace, tokens=token_count)

    async def _post(self, endpoint: str, counter: LimitadorCounter, delta: int) -> int:
        body = {"namespace": counter.namespace, "values": counter.values, "delta": delta}
        async with self._session.post(f"{self._url}/{endpoint}", json=body) as response:
            await response.read()
            return response.status


@asynccontextmanager
async def connect_limitador(url: str) -> AsyncIterator[LimitadorClient]:
    # Limitador closes a connection after 5 idle seconds, and a report on it could not be retried.
    connector = aiohttp.TCPConnector(keepalive_timeout=3)
    async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session:
        client = LimitadorClient(session, url)
        await client.probe()
        probe_task = asyncio.create_task(client.probe_forever())
        try:
            yield client
        finally:
            probe_task.cancel()
            await asyncio.wait([probe_task])

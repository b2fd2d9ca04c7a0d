"""Leader election on a Lease, by the rules of client-go, so that Go replicas can take part."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from http import HTTPStatus

import structlog

from maas_operator.kube.client import ApiError, Client
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import LEASE

log = structlog.get_logger()

DURATION_SECONDS = 8
# The rest of the duration is for writes that are already on their way.
_TRUSTED_SECONDS = 6
RENEW_SECONDS = 1.5
_POLL_SECONDS = 0.25
_REQUEST_SECONDS = 3


class Elector:
    def __init__(self, client: Client, key: Key, identity: str) -> None:
        self._client, self._key, self._identity = client, key, identity
        self._lease: Object | None = None
        self._unchanged_since = 0.0
        self._trusted_until = 0.0
        self._trouble = False
        # Our last write succeeded, so a renewal needs no read: a rival's write would conflict.
        self._current = False

    def leads(self) -> bool:
        return time.monotonic() < self._trusted_until

    async def run(self, lead: Callable[[], Coroutine[None, None, None]]) -> None:
        """Runs `lead` whenever this replica holds the Lease. Cancelling hands the Lease over."""
        try:
            while True:
                while not await self._claim():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
                log.info("became the leader", identity=self._identity)
                async with asyncio.TaskGroup() as group:
                    leading = group.create_task(lead())
                    await self._hold()
                    leading.cancel()
                log.warning("lost the Lease; standing by", identity=self._identity)
        finally:
            await self._release()

    async def _hold(self) -> None:
        renewed = True
        with contextlib.suppress(TimeoutError):
            while self.leads():
                async with asyncio.timeout(self._trusted_until - time.monotonic()):
                    await asyncio.sleep(RENEW_SECONDS if renewed else _POLL_SECONDS)
                    renewed = self.leads() and await self._claim()
                if not renewed and not self._is_ours():
                    break
        self._trusted_until = 0

    def _is_ours(self) -> bool:
        return bool(self._lease and self._lease["spec"].get("holderIdentity") == self._identity)

    async def _claim(self) -> bool:
        started = time.monotonic()
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                if not self._current:
                    self._see(await self._client.get(LEASE, self._key))
                if not self._is_free():
                    return False
                self._current = False
                write = self._client.replace if self._lease else self._client.create
                self._see(await write(self._claimed()))
        except (ApiError, TimeoutError) as error:
            await self._note(error)
            return False
        self._trusted_until, self._trouble = started + _TRUSTED_SECONDS, False
        self._current = True
        return True

    async def _note(self, error: ApiError | TimeoutError) -> None:
        if isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT:
            return
        if not self._trouble:
            log.warning("cannot reach the Lease", lease=str(self._key), cause=repr(error))
        self._trouble = True
        await asyncio.sleep(max(getattr(error, "retry_after", 0), _POLL_SECONDS))

    def _see(self, lease: Object | None) -> None:
        # Clocks differ between nodes, so a Lease ages by how long we have seen it unchanged.
        if (lease and lease["spec"]) != (self._lease and self._lease["spec"]):
            self._unchanged_since = time.monotonic()
            if lease is None and self._is_ours():
                self._unchanged_since = 0
        self._lease = lease

    def _is_free(self) -> bool:
        # The holder of a Lease that was deleted under it goes on writing for a while.
        spec: Object = self._lease["spec"] if self._lease else {"holderIdentity": "unknown"}
        unchanged_for = time.monotonic() - self._unchanged_since
        return (
            spec.get("holderIdentity") in (None, "", self._identity)
            or not self._unchanged_since
            or unchanged_for > spec.get("leaseDurationSeconds", DURATION_SECONDS)
        )

    def _claimed(self) -> Object:
        lease = self._lease or LEASE.new(self._key, spec={"leaseTransitions": -1})
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease["spec"] | {"renewTime": moment, "leaseDurationSeconds": DURATION_SECONDS}
        if not self._is_ours():
            transitions = spec.get("leaseTransitions", 0) + 1
            spec |= {"acquireTime": moment, "leaseTransitions": transitions}
        return lease | {"spec": spec | {"holderIdentity": self._identity}}

    async def _release(self) -> None:
        self._trusted_until = 0
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                self._see(await self._client.get(LEASE, self._key))
                if self._lease and self._is_ours():
                    spec = self._lease["spec"] | {"holderIdentity": "", "leaseDurationSeconds": 1}
                    await self._client.replace(self._lease | {"spec": spec})

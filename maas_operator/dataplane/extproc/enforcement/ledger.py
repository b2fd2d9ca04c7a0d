"""The counters in Valkey, shared by every replica.

One batch is in flight at a time and whatever comes meanwhile joins the next, so the busier the
sidecar, the fewer round trips a call costs.
"""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import NamedTuple, TypeAlias

import msgspec
import structlog

from maas_operator.dataplane.enforcement.budgets import Verdict, Window
from maas_operator.dataplane.extproc.enforcement.script import Script, ScriptError

log = structlog.get_logger()

LEASE_SECONDS = 10.0
"""How long a reservation outlives its replica."""
PATIENCE_SECONDS = 30.0
"""How long into an outage a call's end, and this replica's, wait for their charges to be stored."""
_TICKS_PER_LEASE = 10
_TICKS_PER_RENEWAL = 3

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Verdict]).decode


class Hold(NamedTuple):
    """One call's reservation."""

    account: str
    id: str
    windows: tuple[Window, ...]


_Settlement: TypeAlias = tuple[int, str, str, tuple[Window, ...], int]


class Ledger:
    def __init__(self, script: Script, lease_seconds: float) -> None:
        self._script = script
        self._lease_seconds = lease_seconds
        self._replica = secrets.token_hex(6)
        self._serials = itertools.count(1)
        self._running: set[Hold] = set()
        self._work = asyncio.Event()
        self._lost_at: float | None = None
        # The next batch
        self._settlements: list[_Settlement] = []
        self._settlers: list[asyncio.Future[None]] = []
        self._renew = False
        self._reservations: list[Hold] = []
        self._reservers: list[asyncio.Future[Verdict | None]] = []

    def hold(self, account: str, windows: tuple[Window, ...], tokens: int) -> Hold:
        return Hold(account, f"{self._replica}{next(self._serials)}:{tokens}", windows)

    def reserve(self, hold: Hold) -> asyncio.Future[Verdict | None]:
        """None if Valkey cannot say. An admitted hold is kept alive until it is settled."""
        verdict: asyncio.Future[Verdict | None] = asyncio.get_running_loop().create_future()
        self._reservations.append(hold)
        self._reservers.append(verdict)
        self._work.set()
        return verdict

    def settle(self, hold: Hold, tokens: int) -> asyncio.Future[None]:
        """Done once the charge is stored: until then, it would die with this process.

        In a long outage it is done sooner, and the charge is left for a retry.
        """
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._running.discard(hold)
        self._settlements.append((next(self._serials), *hold, tokens))
        self._settlers.append(stored)
        self._work.set()
        return stored

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            await self._send()

    async def keep_alive(self) -> None:
        """Renews the holds of long calls, and retries charges when no call comes to do so."""
        for tick in itertools.count(1):
            await asyncio.sleep(self._lease_seconds / _TICKS_PER_LEASE)
            self._renew |= bool(self._running) and tick % _TICKS_PER_RENEWAL == 0
            if self._renew or self._settlements:
                self._work.set()

    async def flush(self) -> None:
        """The last tries, for charges that are waiting for Valkey to come back."""
        while self._settlements:
            await self._send()
            if not self._awaits_valkey():
                break
            await asyncio.sleep(self._lease_seconds / _TICKS_PER_LEASE)
        if self._settlements:
            log.error("charges were lost", calls=len(self._settlements))

    def _awaits_valkey(self) -> bool:
        return self._lost_at is not None and time.monotonic() - self._lost_at < PATIENCE_SECONDS

    async def _send(self) -> None:
        settlements = self._settlements.copy()  # They stay queued until Valkey confirms them.
        settlers, self._settlers = self._settlers, []
        reservations, self._reservations = self._reservations, []
        reservers, self._reservers = self._reservers, []
        renewals = list(self._running) if self._renew else []
        self._renew = False

        lease_ms = int(self._lease_seconds * 1000)
        verdicts = await self._apply((self._replica, lease_ms, settlements, renewals, reservations))
        if verdicts is not None:
            del self._settlements[: len(settlements)]
        elif self._awaits_valkey():
            self._settlers, settlers = settlers + self._settlers, []
        for settler in settlers:
            if not settler.done():
                settler.set_result(None)
        for hold, reserver, verdict in itertools.zip_longest(
            reservations, reservers, verdicts or ()
        ):
            if not reserver.done():
                reserver.set_result(verdict)
                if verdict and verdict.admitted:
                    self._running.add(hold)

    async def _apply(self, batch: object) -> list[Verdict] | None:
        try:
            verdicts = _decode(await self._script.run(_encode(batch)))
        except ScriptError as error:
            if self._lost_at is None:
                log.error("Valkey is unavailable; calls get 503", cause=str(error))
                self._lost_at = time.monotonic()
            return None
        if self._lost_at is not None:
            log.info("Valkey is back")
        self._lost_at = None
        return verdicts


@asynccontextmanager
async def open_ledger(url: str, lease_seconds: float = LEASE_SECONDS) -> AsyncIterator[Ledger]:
    """Raises ValueError for a bad URL. Valkey itself may come up later."""
    script = Script(url, files(__package__).joinpath("ledger.lua").read_bytes())
    ledger = Ledger(script, lease_seconds)
    tasks = [asyncio.create_task(ledger.run()), asyncio.create_task(ledger.keep_alive())]
    try:
        yield ledger
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await ledger.flush()
        await script.close()

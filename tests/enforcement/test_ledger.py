"""The ledger against a real Valkey. Two ledgers are two replicas."""

import asyncio
import os
import secrets
import signal

import pytest
from valkey import Valkey as Client

from maas_operator.dataplane.enforcement.budgets import Window
from maas_operator.dataplane.extproc.enforcement import ledger as ledger_module
from maas_operator.dataplane.extproc.enforcement import script
from maas_operator.dataplane.extproc.enforcement.ledger import open_ledger
from maas_operator.kube import certificates
from maas_operator.sandbox.databases import Valkey
from maas_operator.sandbox.process import LOOPBACK, free_port
from tests.support.waiting import wait_until_async

HOUR = (Window(3600, 100),)


class Account:
    def __init__(self, ledger, windows=HOUR, name=None):
        self.ledger, self.windows, self.name = ledger, windows, name or secrets.token_hex(4)

    async def reserve(self, tokens):
        hold = self.ledger.hold(self.name, self.windows, tokens)
        return hold, await self.ledger.reserve(hold)

    async def spend(self, tokens):
        hold, verdict = await self.reserve(0)
        if verdict and verdict.admitted:
            await self.ledger.settle(hold, tokens)
        return verdict

    async def state(self):
        verdict = await self.spend(0)
        return verdict and (verdict.balances[0].spent, verdict.balances[0].held)

    async def reaches(self, spent, held):
        async def reached():
            return await self.state() == (spent, held)

        await wait_until_async(reached)


@pytest.fixture
async def ledger(valkey):
    async with open_ledger(valkey.url) as ledger:
        yield ledger


@pytest.fixture
def own_valkey(tmp_path):
    with Valkey(tmp_path) as server:
        yield server


async def test_a_call_is_admitted_while_a_single_token_is_left(ledger):
    account = Account(ledger)
    await account.spend(99)
    hold, verdict = await account.reserve(10**9)
    assert (verdict.admitted, verdict.tightest.remaining) == (True, 1)
    assert not (await account.spend(0)).admitted
    await ledger.settle(hold, 1)
    assert await account.state() == (100, 0)
    assert not (await account.spend(0)).admitted


async def test_replicas_racing_for_one_budget_admit_only_what_fits(valkey, ledger):
    async with open_ledger(valkey.url) as other:
        first = Account(ledger)
        both = [first, Account(other, name=first.name)]
        answers = await asyncio.gather(*(account.reserve(10) for account in both * 200))
    assert sum(verdict.admitted for _, verdict in answers) == 10


async def test_a_window_starts_at_its_first_charge_and_later_ones_do_not_extend_it(ledger):
    account = Account(ledger, (Window(1, 10**9), Window(3600, 10**9)))
    await account.spend(1)

    async def has_started_over():
        short, long = (await account.spend(1)).balances
        return short.spent < long.spent

    await wait_until_async(has_started_over)


async def test_a_hold_lasts_as_long_as_its_replica_and_no_longer(valkey, ledger):
    account = Account(ledger)
    await account.reserve(1)  # Keeps the set of holds itself from expiring.
    async with open_ledger(valkey.url, lease_seconds=0.5) as other:
        theirs = Account(other, name=account.name)
        hold, _ = await theirs.reserve(50)
        with Client.from_url(valkey.url) as client:
            key = f"maas:held:{account.name}"
            first_lapse = client.zscore(key, hold.id)
            await wait_until_async(lambda: client.zscore(key, hold.id) > first_lapse + 1000)
    await account.reaches(0, 1)


async def test_every_key_expires(valkey, ledger):
    account = Account(ledger)
    await account.spend(5)
    await account.reserve(5)
    with Client.from_url(valkey.url) as client:
        lifetimes = [client.pttl(key) for key in client.scan_iter("maas:*")]
    assert len(lifetimes) >= 3
    assert -1 not in lifetimes


async def test_an_outage_refuses_calls_and_delays_charges(own_valkey):
    async with open_ledger(own_valkey.url) as ledger:
        account = Account(ledger)
        hold, _ = await account.reserve(10)
        await asyncio.to_thread(own_valkey.stop)
        stored = ledger.settle(hold, 42)
        assert await account.spend(1) is None
        assert not stored.done(), "a call that ended now would be free if its replica died"
        await asyncio.to_thread(own_valkey.start)
        await stored
        assert await account.state() == (42, 0)

        await asyncio.to_thread(own_valkey.restart)
        assert await account.state() == (42, 0), "an unnoticed restart costs no call"


async def test_a_replica_that_stops_in_an_outage_waits_to_store_its_charges(own_valkey):
    async def come_back():
        await asyncio.sleep(0.3)  # After the replica's first try.
        await asyncio.to_thread(own_valkey.start)

    async with open_ledger(own_valkey.url) as ledger:
        account = Account(ledger)
        hold, _ = await account.reserve(10)
        await asyncio.to_thread(own_valkey.stop)
        ledger.settle(hold, 42)
        returning = asyncio.create_task(come_back())
    await returning
    with Client.from_url(own_valkey.url) as client:
        assert client.get(f"maas:spent:{account.name}:3600") == b"42"


async def test_a_long_outage_holds_up_neither_a_call_nor_a_shutdown(own_valkey, monkeypatch):
    monkeypatch.setattr(ledger_module, "PATIENCE_SECONDS", 0.1)
    async with asyncio.timeout(60), open_ledger(own_valkey.url, lease_seconds=1) as ledger:
        hold, verdict = await Account(ledger).reserve(10)
        assert verdict.admitted
        await asyncio.to_thread(own_valkey.stop)
        await ledger.settle(hold, 42)


async def test_a_charge_whose_answer_was_lost_is_made_once(own_valkey, monkeypatch):
    async with open_ledger(own_valkey.url) as ledger:
        account = Account(ledger)
        hold, _ = await account.reserve(10)
        with monkeypatch.context() as patch:
            patch.setattr(script, "TIMEOUT_SECONDS", 0.1)
            patch.setattr(ledger_module, "PATIENCE_SECONDS", 0)
            os.kill(own_valkey.pid, signal.SIGSTOP)
            try:
                await ledger.settle(hold, 42)  # It waits in the socket, and runs on waking.
            finally:
                os.kill(own_valkey.pid, signal.SIGCONT)
        with Client.from_url(own_valkey.url) as client:
            await wait_until_async(lambda: client.get(f"maas:spent:{account.name}:3600"))
        assert await account.state() == (42, 0)


async def test_a_valkey_that_cannot_store_admits_nobody(own_valkey):
    async with open_ledger(own_valkey.url) as ledger:
        with Client.from_url(own_valkey.url) as client:
            client.config_set("maxmemory", 1)
            assert await Account(ledger).spend(1) is None
            client.config_set("maxmemory", 0)
        assert (await Account(ledger).spend(1)).admitted


@pytest.mark.parametrize(
    ("certified", "password", "works"),
    [(LOOPBACK, "right", True), (LOOPBACK, "wrong", False), ("other.test", "right", False)],
)
async def test_tls_and_a_password(own_valkey, tmp_path, certified, password, works):
    authority, port = certificates.make_authority("Valkey"), free_port()
    authority.write(tmp_path / "ca")
    certificates.issue(authority, [certified]).write(tmp_path / "tls")
    with Client.from_url(own_valkey.url) as client:
        client.config_set(
            *("tls-cert-file", str(tmp_path / "tls" / certificates.CERTIFICATE_FILE)),
            *("tls-key-file", str(tmp_path / "tls" / certificates.KEY_FILE)),
            *("tls-auth-clients", "no", "tls-port", port, "requirepass", "right"),
        )
    ca_file = tmp_path / "ca" / certificates.CERTIFICATE_FILE
    url = f"rediss://:{password}@{LOOPBACK}:{port}/1?ssl_ca_certs={ca_file}"
    async with open_ledger(url) as ledger:
        assert (await Account(ledger).spend(1) is not None) == works


@pytest.mark.parametrize("url", ["", "http://:hunter2@127.0.0.1", "redis://:hunter2@127.0.0.1:x"])
async def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(ValueError, match="VALKEY_URL") as raised:
        async with open_ledger(url):
            pass
    assert "hunter2" not in str(raised.value)

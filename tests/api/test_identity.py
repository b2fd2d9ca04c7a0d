"""The sidecar's authenticator, with the real key service behind it."""

import asyncio
import os
import signal
import time

import aiohttp
import pytest

from maas_operator.dataplane import keys
from maas_operator.dataplane.access import Caller
from maas_operator.expiring import ExpiringCache
from maas_operator.identity import key_cache, oidc, remote, waitlist
from maas_operator.identity.key_cache import KeyCache
from maas_operator.identity.verdicts import (
    OTHER_CLIENT,
    REJECTED,
    UNAUTHENTICATED,
    UNAVAILABLE,
    UnavailableError,
)
from maas_operator.kube.client import connect
from maas_operator.kube.reviews import Permission, Reviews
from maas_operator.resources.tenant import Oidc
from tests.support import key_service as ks
from tests.support import rbac
from tests.support.key_service import bearer
from tests.support.waiting import wait_until_async


@pytest.fixture
async def client(cluster):
    async with connect("identity-test", str(rbac.create_sidecar_kubeconfig(cluster))) as connected:
        yield connected


@pytest.fixture
async def auth(client, service):
    async with remote.authenticator(client, service.url, service.ca_file) as authenticator:
        yield authenticator


@pytest.fixture
async def cache(service):
    async with aiohttp.ClientSession() as session:
        cache = KeyCache(remote.KeyService(session, service.url, service.ca_file).sync, size=3)
        following = asyncio.create_task(cache.run())
        yield cache
        following.cancel()


class TestKeys:
    async def test_a_known_key_takes_no_call(self, auth, service, user):
        name, token = user("gold")
        key = service.mint(token)["key"]
        caller = Caller(name, ("system:authenticated", "gold"), "gold")
        assert auth.known(bearer(key), None) is None
        assert await auth.identify(bearer(key), None) == caller
        for headers in (
            bearer(key) | {"x-maas-subscription": "free", "x-api-key": "sk-oai-a_b"},
            bearer(token) | {"x-api-key": key},
        ):
            await wait_until_async(lambda headers=headers: auth.known(headers, None) == caller)

    @pytest.mark.parametrize(
        ("headers", "refusal"),
        [
            ({}, UNAUTHENTICATED),
            ({"authorization": "Basic dTpw"}, UNAUTHENTICATED),
            ({"x-api-key": "a-providers-key"}, UNAUTHENTICATED),
            (bearer("nonsense"), UNAUTHENTICATED),
            (bearer("é.\udcff.."), UNAUTHENTICATED),
            (bearer("sk-oai-malformed"), REJECTED),
            (bearer("sk-oai-un_known"), REJECTED),
        ],
    )
    async def test_refusals(self, auth, headers, refusal):
        assert await auth.identify(headers, None) == refusal

    async def test_a_revocation_reaches_two_replicas(self, auth, client, service, user):
        _, token = user()
        minted, other = service.mint(token), service.mint(token)
        async with remote.authenticator(client, service.url, service.ca_file) as second:
            for replica in (auth, second):
                for one in (minted, other):
                    assert isinstance(await replica.identify(bearer(one["key"]), None), Caller)
            service.http.delete(f"/v1/api-keys/{minted['id']}", headers=bearer(token))
            await asyncio.sleep(2)  # The promise itself: it holds however slow the machine is.
            for replica in (auth, second):
                assert await replica.identify(bearer(minted["key"]), None) == REJECTED
                await wait_until_async(lambda r=replica: r.known(bearer(other["key"]), None))

    async def test_a_mute_service_vouches_for_nothing(self, auth, service, user):
        headers = bearer(service.mint(user()[1])["key"])
        caller = await auth.identify(headers, None)
        os.kill(service.pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(2)
            assert auth.known(headers, None) is None
            assert await auth.identify(headers, None) == UNAVAILABLE
        finally:
            os.kill(service.pid, signal.SIGCONT)
        await wait_until_async(lambda: auth.known(headers, None) == caller)

    async def test_a_cached_key_lapses_on_time(self, auth, service, user):
        headers = bearer(service.mint(user()[1], expiresIn=1)["key"])
        deadline = time.time() + 1
        await auth.identify(headers, None)
        await asyncio.sleep(deadline - time.time() + 0.01)
        assert await auth.identify(headers, None) == REJECTED

    async def test_a_flood_of_unknown_keys_takes_no_room(self, cache, service, user):
        digest = keys.digest(service.mint(user()[1])["key"])
        owner = await cache.owner(digest)
        flood = [cache.owner(f"{n:064x}") for n in range(waitlist.MAX_WAITING + 500)]
        answers = await asyncio.gather(*flood, return_exceptions=True)
        assert answers[0] is None
        assert {type(answer) for answer in answers} == {type(None), UnavailableError}
        assert len(cache) == 1
        await wait_until_async(lambda: cache.known(digest) == owner)

    async def test_the_least_recently_used_key_makes_room(self, cache, service, user):
        digests = [keys.digest(service.mint(user()[1])["key"]) for _ in range(4)]
        for digest in digests:
            await cache.owner(digest)
            await wait_until_async(lambda: cache.known(digests[0]))
        assert len(cache) == 3
        assert cache.known(digests[1]) is None

    async def test_a_cached_keys_use_is_recorded(self, cache, service, user, sql, monkeypatch):
        monkeypatch.setattr(key_cache, "REPORT_SECONDS", 0)
        minted = service.mint(user()[1])
        digest = keys.digest(minted["key"])
        await cache.owner(digest)
        forget = (
            "UPDATE api_keys SET last_used_at = NULL WHERE id = $1 AND last_used_at IS NOT NULL"
        )

        async def recorded():
            cache.known(digest)
            return await asyncio.to_thread(sql, f"{forget} RETURNING id", minted["id"])

        for _ in range(2):
            await wait_until_async(recorded)

    async def test_the_service_must_prove_itself(self, client, service, issuer, user, tmp_path):
        headers = bearer(service.mint(user()[1])["key"])
        ca_file = tmp_path / "ca.crt"
        ca_file.write_bytes(issuer.ca_file.read_bytes())
        async with remote.authenticator(client, service.url, ca_file) as auth:
            assert await auth.identify(headers, None) == UNAVAILABLE
            ca_file.write_bytes(service.ca_file.read_bytes())
            assert isinstance(await auth.identify(headers, None), Caller)
        with pytest.raises(ValueError, match="https://"):
            await remote.authenticator(client, "http://127.0.0.1", None).__aenter__()


class TestKubernetesTokens:
    async def test_a_token_is_reviewed_once(self, auth, cluster):
        headers = bearer(cluster.token_for("team", "app")) | {"x-maas-subscription": "gold"}
        caller = await auth.identify(headers, None)
        assert (caller.username, caller.subscription) == ("system:serviceaccount:team:app", "gold")
        assert auth.known(headers, None) == caller

    async def test_without_a_review_nobody_passes(self, cluster, service):
        powerless = cluster.kubeconfig_for("team", "powerless")
        async with (
            connect("identity-test", str(powerless)) as client,
            remote.authenticator(client, service.url, service.ca_file) as auth,
        ):
            assert await auth.identify(bearer(cluster.token), None) == UNAVAILABLE

    async def test_access_to_a_path(self, client, cluster):
        reviews = Reviews(client)
        scraper = await reviews.user(cluster.token_for("team", "scraper"))
        rule = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
        ks.grant_role(cluster, "team", "scraper", [rule])
        await wait_until_async(lambda: reviews.allows(scraper, Permission("get", path="/metrics")))
        assert not await reviews.allows(scraper, Permission("get", path="/logs"))

    def test_the_cache_is_bounded_in_size_and_time(self):
        cache = ExpiringCache(2)
        for key, seconds in (("pushed out", 600), ("stale", 0), ("kept", 600)):
            cache.put(key, True, seconds)
        assert [cache.get(key) for key in ("pushed out", "stale", "kept")] == [None, None, True]


class TestOidcTokens:
    @pytest.fixture
    def settings(self, issuer, monkeypatch):
        monkeypatch.setenv("TRUSTED_CA_FILE", str(issuer.ca_file))
        yield Oidc.model_validate(issuer.settings)
        issuer.up = True

    async def test_signing_keys_are_fetched_once(self, auth, issuer, settings):
        before = issuer.key_fetches
        tokens = [bearer(issuer.token(f"u{n}", ["g"])) for n in range(20)]
        callers = await asyncio.gather(*(auth.identify(token, settings) for token in tokens))
        assert callers[7] == Caller("u7", ("system:authenticated", "g"))
        assert issuer.key_fetches == before + 1

    async def test_a_verdict_does_not_outlive_the_settings(self, auth, issuer, settings):
        headers = bearer(issuer.token("u"))
        assert isinstance(await auth.identify(headers, settings), Caller)
        another_client = settings.model_copy(update={"client_id": "another"})
        assert await auth.identify(headers, another_client) == OTHER_CLIENT
        assert await auth.identify(headers, None) == UNAUTHENTICATED

    async def test_rotation_and_outage(self, auth, issuer, settings, monkeypatch):
        monkeypatch.setattr(oidc, "FETCH_PAUSE_SECONDS", 0)

        async def verdict(token):
            caller = await auth.identify(bearer(token), settings)
            return caller.username if isinstance(caller, Caller) else caller

        old = [issuer.token(f"old{n}") for n in range(3)]
        assert await verdict(old[0]) == "old0"
        issuer.up = False
        issuer.rotate()
        assert await verdict(issuer.token("new")) == UNAVAILABLE
        assert await verdict(old[1]) == "old1"
        issuer.up = True
        assert await verdict(issuer.token("new")) == "new"
        assert await verdict(old[2]) == UNAUTHENTICATED

    async def test_an_issuer_must_prove_itself(self, auth, issuer):
        untrusted = Oidc.model_validate(issuer.settings)
        assert await auth.identify(bearer(issuer.token("u")), untrusted) == UNAVAILABLE

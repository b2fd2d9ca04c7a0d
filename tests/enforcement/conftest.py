"""Real Envoy, two sidecar replicas, Valkey, the key service, PostgreSQL and an API server."""

import itertools
from contextlib import ExitStack

import aiohttp
import pytest

from maas_operator.sandbox import envoy, simulators
from maas_operator.sandbox.databases import Valkey
from maas_operator.sandbox.process import LOOPBACK, free_port
from tests.enforcement.site import Site, User, enforcing_sidecar
from tests.sidecar import world
from tests.support import key_service, objects, rbac, sidecars
from tests.support.simulators import backends

EVERYONE = ["system:authenticated"]
SUBSCRIPTIONS = {
    "plenty": [(10**9, "1h")],
    "hundred": [(100, "1h")],
    "two-windows": [(1000, "24h"), (100, "1h")],
}
_accounts = itertools.count()


def manifests():
    granted = ("small", "gpt", "claude")
    yield world.secret("anthropic", **{"api-key": simulators.PROVIDER_KEYS[simulators.ANTHROPIC]})
    yield objects.grant("everyone", *granted, groups=EVERYONE)
    for name, rates in SUBSCRIPTIONS.items():
        models = [*granted, "premium", "mixed"]
        yield key_service.subscription(name, models, groups=EVERYONE, rates=rates)


def bootstrap(ports, replicas, model, anthropic):
    routing = sidecars.routing("/unpublished")
    for route in routing["route_config"]["virtual_hosts"][0]["routes"]:
        if route["request_headers_to_add"][0]["header"]["value"] == "anthropic":
            route["route"]["cluster"] = "anthropic"
        route["route"]["upgrade_configs"] = [{"upgrade_type": "websocket"}]  # As under Istio.
    return envoy.static_bootstrap(
        [
            envoy.listener(sidecar.name, port, routing, [sidecars.ext_proc(sidecar.name)])
            for port, sidecar in zip(ports, replicas, strict=True)
        ],
        [
            envoy.upstream("backend", [model.port]),
            envoy.upstream("anthropic", [anthropic.port]),
            *(sidecars.processor_cluster(sidecar.name, sidecar) for sidecar in replicas),
        ],
    )


@pytest.fixture(scope="module")
def site(cluster, postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("enforcement")
    world.install(cluster)
    key_service.install(cluster, list(manifests()))
    for name in ("small", "premium", "mixed"):
        cluster.patch("MaaSModelRef", f"llm/{name}", {"status": {"phase": "Ready"}}, "status")
    with ExitStack() as running:
        served = running.enter_context(backends(directory))
        model, anthropic = served[simulators.MODEL], served[simulators.ANTHROPIC]
        valkey = running.enter_context(Valkey(directory))
        database = postgres.create_database(directory.name)
        keys = running.enter_context(key_service.KeyService(directory, cluster, database))
        replicas = [
            enforcing_sidecar(
                name, directory, rbac.create_sidecar_kubeconfig(cluster), keys, valkey
            )
            for name in ("first", "second")
        ]
        for sidecar in replicas:
            running.callback(sidecar.spawn().kill)
        for sidecar in replicas:
            sidecar.wait_ready()
        ports = [free_port() for _ in replicas]
        running.enter_context(envoy.Envoy(directory, bootstrap(ports, replicas, model, anthropic)))
        urls = [f"http://{LOOPBACK}:{port}" for port in ports]
        yield Site(cluster, keys, valkey, model, anthropic, replicas, urls)


@pytest.fixture
async def user(site):
    """Makes a new user with a key, or with `like` another key of the same user."""
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60)) as session:

        async def make(subscription="plenty", like=None):
            account = like.account if like else f"user-{next(_accounts)}"
            token = site.cluster.token_for("users", account)
            minted = site.keys.mint(token, subscription=subscription)
            return User(site, session, account, token, subscription, minted["key"], minted["id"])

        yield make

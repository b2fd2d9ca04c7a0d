"""The sidecar's CPU for a fully enforced request, beside an unenforced one and LiteLLM's.

python -m hack.bench.enforcement [--runs N] [--small] [--litellm PATH]

Our stages run behind real Envoy, over TLS, with logs and metrics on.
"""

import argparse
import asyncio
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import aiohttp
import psutil
import uvloop

from hack.bench.api import key, store_keys
from hack.bench.isolation import keep_to_loopback
from hack.bench.litellm_proxy import LiteLLM
from hack.bench.load import Model, chat_request, drive
from hack.bench.report import Row, alternate, cpu_seconds, peak_megabytes, print_table
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AUTH_POLICY
from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.envoy import Envoy, listener, static_bootstrap, upstream
from maas_operator.sandbox.process import LOOPBACK, free_port
from tests.enforcement.site import enforcing_sidecar
from tests.sidecar import world
from tests.support import key_service, objects, rbac, sidecars
from tests.support.clusters import control_plane
from tests.support.proxy import FaultyProxy

CALLS_A_KEY = 10
MODEL, MODEL_PATH = "org/small", f"/llm/small{world.CHAT}"
STAFF = ["staff", "system:serviceaccounts:staff"]
GRANT = objects.grant("staff", "small", groups=STAFF)


class Size(NamedTuple):
    subscriptions: int
    keys: int
    keys_in_use: int


class Load(NamedTuple):
    name: str
    body: int
    callers: int
    calls: int
    tokens: int = 0


SIZES = (Size(20, 1000, 200), Size(2000, 100_000, 10_000))
WARM_UP = Load("warm-up", 300, 64, 0)
LOADS = (
    Load("300 B, 16 callers", 300, 16, 4800),
    Load("300 B, 1 caller", 300, 1, 1500),
    Load("32 KB, 16 callers", 32_000, 16, 2400),
    Load("stream of 20 tokens, 64 callers", 300, 64, 1280, tokens=20),
)


def manifests(size):
    """Every subscription is on the model that is called, and open to every caller."""
    names = ["staff", *(f"other-{number}" for number in range(1, size.subscriptions))]
    rates = [(10**9, "1m"), (10**9, "24h")]
    return [
        GRANT,
        *(key_service.subscription(one, ["small"], groups=STAFF, rates=rates) for one in names),
    ]


async def call(port, load, numbers, calls_a_key, path=MODEL_PATH):
    """Each caller takes the next key, and calls with it so many times."""

    async def caller():
        for number in numbers:
            headers = key_service.bearer(key(number))
            request = chat_request(path, MODEL, load.body, load.tokens, headers)
            await drive(port, request, 1, calls_a_key)

    await asyncio.gather(*(caller() for _ in range(load.callers)))


def family_seconds(servers):
    parents = [psutil.Process(server.pid) for server in servers]
    family = [one for parent in parents for one in (parent, *parent.children(recursive=True))]
    return sum(sum(one.cpu_times()[:4]) for one in family)  # With the children that have ended.


class Rig(ExitStack):
    """The enforcing sidecar reaches the API server through a proxy that can mute its watches."""

    def start(self, runner, directory, backend, size):
        enter, self.run = self.enter_context, runner.run
        cluster = self.cluster = enter(control_plane(directory))
        world.install(cluster)
        key_service.install(cluster, manifests(size))
        self.postgres, self.valkey = enter(Postgres(directory)), enter(Valkey(directory))
        database = self.postgres.url
        self.keys = enter(key_service.KeyService(directory, cluster, database))
        self.run(store_keys(database, size.keys))
        self.proxy = enter(FaultyProxy(cluster))
        direct_kubeconfig = rbac.create_sidecar_kubeconfig(cluster)
        kubeconfig = self.proxy.kubeconfig_for(*rbac.SIDECAR_ACCOUNT)
        self.enforced = enter(
            enforcing_sidecar("enforced", directory, kubeconfig, self.keys, self.valkey, "--v=3")
        )
        flags = sidecars.stage_flags("post")
        self.plain = enter(sidecars.Sidecar("plain", directory, direct_kubeconfig, *flags))
        self.ports = {self.enforced: free_port(), self.plain: free_port()}
        listeners = [
            listener(one.name, port, sidecars.routing(), [sidecars.ext_proc(one.name)])
            for one, port in self.ports.items()
        ]
        clusters = [sidecars.processor_cluster(one.name, one) for one in self.ports]
        clusters.append(upstream("backend", [backend]))
        self.envoy = enter(Envoy(directory, static_bootstrap(listeners, clusters)))

    def cost(self, sidecar, load, rotation):
        """Microseconds a request: the sidecar's, and Valkey's."""
        pids = sidecar.pid, self.valkey.pid
        before = [cpu_seconds(pid) for pid in pids]
        numbers = islice(rotation, load.calls // CALLS_A_KEY)
        self.run(call(self.ports[sidecar], load, numbers, CALLS_A_KEY))
        used = (cpu_seconds(pid) - then for pid, then in zip(pids, before, strict=True))
        return [seconds / load.calls * 1e6 for seconds in used]

    def rates(self, port, path, load, rotation, *groups):
        """For each group of servers, the requests that one core-second of theirs serves."""
        before = [family_seconds(group) for group in groups]
        numbers = islice(rotation, load.calls // CALLS_A_KEY)
        self.run(call(port, load, numbers, CALLS_A_KEY, path))
        self.run(asyncio.sleep(0.5))  # Both sides log and count after they have answered.
        used = (family_seconds(group) - then for group, then in zip(groups, before, strict=True))
        return [load.calls / seconds for seconds in used]

    async def seconds_until(self, status, api_key):
        url = f"http://{LOOPBACK}:{self.ports[self.enforced]}/llm/small/v1/models"
        started = perf_counter()
        async with asyncio.timeout(60), aiohttp.ClientSession() as session:
            while True:
                async with session.get(url, headers=key_service.bearer(api_key)) as response:
                    if response.status == status:
                        return perf_counter() - started
                await asyncio.sleep(0.01)

    def revocation(self):
        token = self.cluster.token_for("staff", "member")
        minted = self.keys.mint(token, subscription="staff")
        self.run(self.seconds_until(200, minted["key"]))
        self.keys.http.delete(f"/v1/api-keys/{minted['id']}", headers=key_service.bearer(token))
        return self.run(self.seconds_until(403, minted["key"]))

    def unnoticed_deletion(self):
        grant = self.cluster.apply(GRANT)
        self.run(self.seconds_until(200, key(0)))
        self.proxy.mute()
        self.cluster.delete(AUTH_POLICY, Key.of(grant))
        return self.run(self.seconds_until(403, key(0)))


def measure(rig, size, runs):
    in_use = range(size.keys_in_use)
    rig.run(call(rig.ports[rig.enforced], WARM_UP, iter(in_use), 1))
    rotation = cycle(in_use)
    scale = f"{size.subscriptions:,} subscriptions, {size.keys_in_use:,} of {size.keys:,} keys"
    for load in LOADS:
        contenders = (partial(rig.cost, one, load, rotation) for one in (rig.enforced, rig.plain))
        ours, floor = alternate(runs, *contenders)
        sidecar, ledger = zip(*ours, strict=True)
        work = f"CPU per enforced request, {load.name}; {scale}"
        yield Row(work, "µs", sidecar, [run[0] for run in floor], "unenforced", at_most=3)
        if load is LOADS[0]:
            yield Row(f"Valkey's {work}", "µs", ledger)
    yield Row(f"Memory when enforcing; {scale}", "MB", [peak_megabytes(rig.enforced.pid)])
    for work, delay in (
        ("A revoked key stops", rig.revocation),
        ("A grant deleted while the watch is mute stops", rig.unnoticed_deletion),
    ):
        yield Row(f"{work}; {scale}", "s", [delay() for _ in range(runs)], at_most=2)


def beside_litellm(rig, peer, size, runs):
    rig.run(asyncio.to_thread(peer.prove_enforcement))  # The backend needs the loop.
    in_use = range(size.keys_in_use)
    port = rig.ports[rig.enforced]
    rig.run(call(port, WARM_UP, iter(in_use), 1))
    rig.run(call(peer.port, WARM_UP, iter(in_use), 1, world.CHAT))
    whole = rig.envoy, rig.enforced, rig.valkey, rig.keys, rig.postgres
    for load in LOADS:
        # LiteLLM gets fewer of the same calls, though enough for every caller.
        fewer = load._replace(calls=max(load.calls // 10, load.callers * CALLS_A_KEY))
        ours, theirs = alternate(
            runs,
            partial(rig.rates, port, MODEL_PATH, load, cycle(in_use), whole, [rig.enforced]),
            partial(rig.rates, peer.port, world.CHAT, fewer, cycle(in_use), [peer]),
        )
        (together, alone), (other,) = zip(*ours, strict=True), zip(*theirs, strict=True)
        work = f"Fully enforced requests per core, {load.name}"
        counted = "Envoy, sidecar, Valkey, key service and PostgreSQL"
        yield Row(f"{work}; {counted}", "/s", together, other, "LiteLLM", at_least=10)
        yield Row(f"{work}; the sidecar alone", "/s", alone, other, "LiteLLM")


def rows(runs=5, sizes=SIZES, litellm=None):
    """With `litellm`, the caller keeps to loopback."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        backend, model = free_port(), Model()
        runner.run(model.start(backend))
        for size in sizes:
            with TemporaryDirectory() as place, Rig() as rig:
                rig.start(runner, Path(place), backend, size)
                if litellm and size is sizes[0]:
                    keys = map(key, range(size.keys))
                    with LiteLLM(litellm, Path(place), backend, MODEL, keys) as peer:
                        yield from beside_litellm(rig, peer, size, runs)
                yield from measure(rig, size, runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="only the small installation")
    parser.add_argument("--litellm", type=Path, help="the executable of LiteLLM's proxy")
    arguments = parser.parse_args()
    if arguments.litellm:
        keep_to_loopback()
    print_table(rows(arguments.runs, SIZES[:1] if arguments.small else SIZES, arguments.litellm))


if __name__ == "__main__":
    main()

"""Whether memory stays flat under edits and traffic that never repeat a name or a key.

python -m hack.bench.soak [--minutes N]

One cluster holds 200 models, 2,000 subscriptions and 2,000 auth policies. The operator keeps their
policies, and an enforcing sidecar, which reads them too, carries 1,000 slow streams.
"""

import argparse
import asyncio
import time
from collections import Counter, deque
from contextlib import ExitStack
from itertools import count
from random import Random

import aiohttp
import psutil
import uvloop

from hack.bench import convergence
from hack.bench.api import key, store_keys
from hack.bench.operator import cluster_with
from hack.bench.report import Row, peak_megabytes, print_table
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import kind_of
from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.envoy import Envoy, listener, static_bootstrap, upstream
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.process import LOOPBACK, free_port
from maas_operator.sandbox.simulators import MODEL
from tests.enforcement.site import enforcing_sidecar
from tests.support import key_service, objects, rbac, sidecars
from tests.support.key_service import bearer
from tests.support.simulators import backends
from tests.support.waiting import wait_until

MODELS, EACH, STREAMS, KEYS = 200, 10, 1000, 2000
CALLED = [f"m{number}" for number in range(5)]
STAFF = ["staff", "system:serviceaccounts:staff"]
TOKEN_SECONDS, STEP_SECONDS, SAMPLE_SECONDS = 4, 1, 2
STEPS_KEPT = 20
FLAT = 1.03


class Rig(ExitStack):
    def start(self):
        enter = self.enter_context
        cluster = self.cluster = enter(cluster_with(MODELS))
        directory = cluster.directory
        manifests = [
            *convergence.governed_models(MODELS, EACH, EACH),
            objects.grant("staff", *CALLED, groups=STAFF),
            objects.subscription("staff", *CALLED, groups=STAFF, rates=[(10**9, "1m")]),
        ]
        cluster.apply_all(manifests)
        operator = enter(Operator(cluster, "--leader-elect"))
        self.database, valkey = enter(Postgres(directory)).url, enter(Valkey(directory))
        for kind in convergence.REPORTERS:
            wait_until(lambda kind=kind: all(map(_is_ready, cluster.items(kind))), 900)
        self.keys = enter(key_service.KeyService(directory, cluster, self.database))
        sidecar = enforcing_sidecar(
            "sidecar", directory, rbac.create_sidecar_kubeconfig(cluster), self.keys, valkey
        )
        self.model, port = enter(backends(directory))[MODEL], free_port()
        entry = listener("soak", port, sidecars.routing("/"), [sidecars.ext_proc("sidecar")])
        backend = upstream("backend", [self.model.port])
        clusters = [sidecars.processor_cluster("sidecar", sidecar), backend]
        self.watched = {"Operator": operator, "Sidecar": enter(sidecar), "Key service": self.keys}
        enter(Envoy(directory, static_bootstrap([entry], clusters)))
        self.url = f"http://{LOOPBACK}:{port}"


def _is_ready(raw):
    return raw.get("status", {}).get("phase") in ("Active", "Ready")


class Soak:
    def __init__(self, rig, session):
        self._rig, self._session = rig, session
        self._random = Random(0)
        self.done = Counter()
        self.open_streams = []
        self.megabytes = {name: [] for name in rig.watched}

    async def run(self, seconds):
        async with asyncio.TaskGroup() as group:
            work = [self._edit(), self._use_keys(), *map(self._stream, range(STREAMS))]
            tasks = [group.create_task(one) for one in work]
            await self._sample(seconds)
            for task in tasks:
                task.cancel()

    async def _sample(self, seconds):
        started = time.monotonic()
        while (moment := time.monotonic() - started) < seconds:
            tally = await asyncio.to_thread(self._rig.model.tally)
            self.open_streams.append((moment, tally["open"]))
            for name, child in self._rig.watched.items():
                child.check()
                resident = psutil.Process(child.pid).memory_info().rss
                self.megabytes[name].append((moment, resident / 1e6))
            await asyncio.sleep(SAMPLE_SECONDS)

    def _post(self, model, credential, tokens=0):
        """With `tokens`, a slow stream."""
        script = {"x-simulate-output-tokens": str(tokens), "x-simulate-delay": str(TOKEN_SECONDS)}
        body = {"model": model, "messages": [{"role": "user", "content": "Hello " * 300}]}
        return self._session.post(
            f"{self._rig.url}/llm/{model}/v1/chat/completions",
            json=body | {"stream": bool(tokens)},
            headers=bearer(credential) | (script if tokens else {}),
        )

    async def _stream(self, number):
        """One stream after another. A third are abandoned on the way."""
        random = self._random
        await asyncio.sleep(30 * number / STREAMS)
        while True:
            tokens, abandons = random.randint(5, 25), random.random() < 1 / 3
            model, credential = random.choice(CALLED), key(random.randrange(KEYS))
            async with self._post(model, credential, tokens) as response:
                if response.status != 200:
                    self.done["refused streams"] += 1
                    await asyncio.sleep(TOKEN_SECONDS)
                    continue
                if abandons:
                    for _ in range(tokens // 2):
                        await response.content.readany()
                    response.close()
                else:
                    await response.read()
            self.done["abandoned streams" if abandons else "finished streams"] += 1

    async def _edit(self):
        """Each step adds a subscription and a grant, every fifth for a new model."""
        cluster, added = self._rig.cluster, deque()
        for step in count():
            name = f"passing-{step}"
            model = name if step % 5 == 0 else f"m{self._random.randrange(MODELS)}"
            manifests = [
                *([objects.service(name), objects.model_ref(name)] if model == name else []),
                objects.subscription(name, model, groups=[name], priority=-1 - step),
                objects.grant(name, model, groups=[name]),
            ]
            await asyncio.to_thread(cluster.apply_all, manifests)
            added.append(manifests)
            old = added.popleft() if len(added) > STEPS_KEPT else []
            for manifest in old:
                await asyncio.to_thread(cluster.delete, kind_of(manifest), Key.of(manifest))
            self.done["edits"] += len(manifests) + len(old)
            await asyncio.sleep(STEP_SECONDS)

    async def _use_keys(self):
        """Each step, a new user mints a key, calls with it, and revokes it."""
        cluster, keys = self._rig.cluster, self._rig.keys
        for step in count():
            token = await asyncio.to_thread(cluster.token_for, "staff", f"user-{step}")
            minted = await asyncio.to_thread(keys.mint, token)
            for model, credential in (
                (CALLED[0], minted["key"]),
                (CALLED[0], token),
                (CALLED[0], key(KEYS + step)),
                (f"passing-{step}", minted["key"]),
            ):
                async with self._post(model, credential) as response:
                    await response.read()
            path = f"/v1/api-keys/{minted['id']}"
            revoked = await asyncio.to_thread(keys.http.delete, path, headers=bearer(token))
            revoked.raise_for_status()
            self.done["keys minted and revoked"] += 1
            await asyncio.sleep(STEP_SECONDS)


async def soaked(rig, minutes):
    await store_keys(rig.database, KEYS)
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_read=120)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        soak = Soak(rig, session)
        await soak.run(minutes * 60)
        return soak


def in_minute(samples, minute):
    return [value for moment, value in samples if moment // 60 + 1 == minute]


def rows(minutes=20):
    early = min(5, minutes)
    with Rig() as rig:
        rig.start()
        soak = uvloop.run(soaked(rig, minutes))
        peaks = {name: peak_megabytes(child.pid) for name, child in rig.watched.items()}
    for name, limit in (("Operator", 200), ("Sidecar", 128), ("Key service", None)):
        late, before = (in_minute(soak.megabytes[name], one) for one in (minutes, early))
        work = f"{name}'s memory in minute {minutes} of a soak"
        yield Row(work, "MB", late, before, f"minute {early}", at_most=FLAT)
        yield Row(f"{name}'s peak memory in the soak", "MB", [peaks[name]], at_most=limit)
    yield Row("Open in the soak's last minute", "streams", in_minute(soak.open_streams, minutes))
    for what, number in sorted(soak.done.items()):
        yield Row(f"In the soak: {what}", "", [number])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    print_table(rows(parser.parse_args().minutes))


if __name__ == "__main__":
    main()

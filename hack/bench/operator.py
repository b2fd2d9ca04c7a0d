"""The operator beside a bare client that makes only the necessary writes, and beside Go's."""

import argparse
import asyncio
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

import uvloop

from hack.bench import convergence
from hack.bench.isolation import keep_to_loopback
from hack.bench.report import Row, alternate, peak_megabytes, print_table
from maas_operator.controller.process import USER_AGENT
from maas_operator.kube.certificates import issue
from maas_operator.kube.client import connect
from maas_operator.resources import kinds
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port
from maas_operator.sandbox.standins.launch import stand_ins
from tests.support import clusters, objects
from tests.support.audit import Audit
from tests.support.scene import prepare
from tests.support.waiting import wait_until

EDITS = 15
PAUSE_BETWEEN_EDITS = 0.3
YOUNG_CRD_SECONDS = 2
"""While a CRD is younger, the API server holds each creation back for as long."""


class Ours:
    name, user_agent = "ours", USER_AGENT

    def __init__(self):
        self.statuses = {}

    def process(self, cluster, name="operator"):
        return Operator(cluster, "--leader-elect", name=name)

    async def note_statuses(self, client):
        """So that the floor writes statuses of the same size."""
        for kind in convergence.REPORTERS:
            self.statuses[kind] = (await client.list(kind))[0]["status"]


class Go:
    def __init__(self, binary):
        self._binary = binary
        self.name, self.user_agent = f"Go {binary.name}", binary.name

    def process(self, cluster):
        directory, probes = cluster.directory, f"{LOOPBACK}:{free_port()}"
        issue(None, [LOOPBACK]).write(directory / "k8s-webhook-server/serving-certs")
        flags = ["--metrics-bind-address=0", f"--health-probe-bind-address={probes}"]
        return Child(
            "go-controller",
            [self._binary, *flags],
            directory,
            ready=lambda: answers(f"http://{probes}/readyz"),
            env={"KUBECONFIG": str(cluster.kubeconfig), "TMPDIR": str(directory)},
        )


@contextmanager
def cluster_with(models):
    """A new cluster with that many Ready LLMInferenceServices, and the simulated neighbours."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as running:
        cluster = running.enter_context(clusters.control_plane(Path(directory)))
        settled_at = time.monotonic() + YOUNG_CRD_SECONDS
        prepare(cluster)
        # These loads exceed the configuration size that the real Kuadrant can store in etcd.
        controller_names = ("kserve", "gateway", "compact-kuadrant", "deployments")
        running.enter_context(stand_ins(cluster, *controller_names))
        tenant = objects.Key(objects.HOME, "default-tenant")
        cluster.apply(kinds.TENANT.new(tenant, spec={"gatewayRef": objects.GATEWAY._asdict()}))
        cluster.apply_all(objects.service(f"m{number}") for number in range(models))
        wait_until(lambda: all("url" in s["status"] for s in cluster.items(kinds.LLM_SERVICE)))
        time.sleep(max(0, settled_at - time.monotonic()))
        yield cluster


async def timed(client, manifests, work, patience):
    """Seconds until all are ready; the patience itself, a lower bound, if that runs out."""
    started = time.perf_counter()
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await asyncio.gather(convergence.all_ready(client, manifests), work)
    return min(time.perf_counter() - started, patience)


def writes_of(contender, audit):
    return sum(call.resource != "leases" for call in audit.writes(contender.user_agent))


async def burst(contender, ours, count, patience):
    """`contender` is None for the floor."""
    base, subscriptions = convergence.governed_models(1, 1, 1), convergence.burst(count)
    policies = convergence.necessary_policies(base + subscriptions, [kinds.KUADRANT_LIMIT])
    with cluster_with(1) as cluster, ExitStack() as running:
        async with connect("bench", str(cluster.kubeconfig)) as client:
            cluster.apply_all(base)
            if contender:
                running.enter_context(contender.process(cluster))
                await asyncio.wait_for(convergence.all_ready(client, base[:2]), patience)
            audit = Audit(cluster)

            async def work():
                await convergence.in_parallel(client.create, subscriptions)
                if contender is None:
                    await convergence.write_as_bare_client(
                        client, policies, subscriptions, ours.statuses
                    )

            result = {"seconds": await timed(client, subscriptions, work(), patience)}
            if contender is ours:
                await convergence.all_ready(client, base)
                await ours.note_statuses(client)
            return result | {"writes": contender and writes_of(contender, audit)}


async def at_scale(contender, ours, size, patience):
    """From the start of the process, with every object already there."""
    manifests = convergence.governed_models(*size)
    both = [kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT]
    with cluster_with(size[0]) as cluster, ExitStack() as running:
        async with connect("bench", str(cluster.kubeconfig)) as client:
            await convergence.in_parallel(client.create, manifests)
            if contender is None:
                policies = convergence.necessary_policies(manifests, both)
                work = convergence.write_as_bare_client(client, policies, manifests, ours.statuses)
                return {"seconds": await timed(client, manifests, work, patience)}
            process, audit = contender.process(cluster), Audit(cluster)
            running.callback(process.kill)
            seconds = await timed(client, manifests, asyncio.to_thread(process.spawn), patience)
            process.check()
            result = {"seconds": seconds, "writes": writes_of(contender, audit)}
            if seconds < patience:
                result["edit"] = await edits(client, contender, cluster, size[0], patience)
            result["memory"] = peak_megabytes(process.pid)
            if contender is ours:
                result |= await failovers(client, process, ours.process(cluster, "standby"))
            return result


async def edits(client, contender, cluster, models, patience):
    """The median, once the controller has stopped writing."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        audit = Audit(cluster)
        await asyncio.sleep(2.5)
        if not writes_of(contender, audit):
            break
    samples = []
    for number in range(EDITS):
        samples.append(await convergence.edit_seconds(client, number % models, 1000 + number))
        await asyncio.sleep(PAUSE_BETWEEN_EDITS)
    return median(samples) * 1000


async def failovers(client, leader, standby):
    with standby:
        stop = await convergence.edit_seconds(client, 0, 2001, before=leader.stop)
        leader.start()
        return {"stop": stop, "kill": await convergence.edit_seconds(client, 0, 2002, standby.kill)}


def compare(work, scenario, go_controllers, ours, runs, patience):
    peers = [Go(binary) for binary in go_controllers]
    contenders = [partial(lambda c: uvloop.run(scenario(c, ours)), c) for c in (ours, None, *peers)]
    own, floor, *theirs = alternate(runs, *contenders)

    def of(results, figure):
        return [result[figure] for result in results if figure in result]

    yield Row(work, "s", of(own, "seconds"), of(floor, "seconds"), "floor", at_most=1.5)
    for peer, results in zip(peers, theirs, strict=True):
        # Such a run's time and memory are lower bounds, and its writes say nothing.
        cut_off = of(results, "seconds").count(patience)
        name = peer.name + (f", cut off in {cut_off} of {runs} runs" if cut_off else "")
        for label, unit, figure, target in (
            (work, "s", "seconds", 0.1),
            ("The same, API writes", "writes", "writes", 0.5),
            ("One edit until its policy is written", "ms", "edit", 0.5),
            ("Peak memory", "MB", "memory", None),
        ):
            if of(results, figure) and not (cut_off and figure == "writes"):
                yield Row(label, unit, of(own, figure), of(results, figure), name, target)
    for label, unit, figure, target in (
        ("One edit until its policy is written", "ms", "edit", None),
        ("Operator's peak memory", "MB", "memory", 200),
        ("A standby writes after a clean stop", "s", "stop", 1),
        ("A standby writes after a kill", "s", "kill", 10),
    ):
        if of(own, figure):
            yield Row(label, unit, of(own, figure), at_most=target)


def rows(go_controllers, runs, subscriptions, sizes, each, grants, patience):
    ours = Ours()
    yield from compare(
        f"{subscriptions} subscriptions to Active",
        partial(burst, count=subscriptions, patience=patience),
        *(go_controllers, ours, runs, patience),
    )
    for models in sizes:
        yield from compare(
            f"{models} models, {models * each:,} subscriptions, {models * grants:,} auth policies",
            partial(at_scale, size=(models, each, grants), patience=patience),
            *(go_controllers, ours, runs, patience),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--go-controller", type=Path, action="append", default=[], dest="go_controllers"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--subscriptions", type=int, default=300)
    parser.add_argument("--models", type=int, nargs="*", default=[20, 200], dest="sizes")
    parser.add_argument("--each", type=int, default=10, help="subscriptions a model")
    parser.add_argument("--grants", type=int, default=10, help="auth policies a model")
    parser.add_argument("--patience", type=int, default=300, help="seconds before a run is cut off")
    arguments = parser.parse_args()
    if arguments.go_controllers:
        keep_to_loopback()
    print_table(rows(**vars(arguments)))


if __name__ == "__main__":
    main()

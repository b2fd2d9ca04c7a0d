"""The sidecar behind real Envoy, over TLS, with logs and metrics on.

python -m hack.bench.sidecar [--go-processor PATH] [--runs N]

The Go processor has only two of the plugins, so beside it runs our default configuration, which
has the same two. It is measured twice: with no flags, and with those that MaaS gives it.
"""

import argparse
import asyncio
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from typing import NamedTuple

import uvloop

from hack.bench.isolation import keep_to_loopback
from hack.bench.load import Model, chat_request, drive
from hack.bench.report import Row, alternate, cpu_seconds, peak_megabytes, print_table
from maas_operator.sandbox.envoy import Envoy, listener, static_bootstrap, upstream
from maas_operator.sandbox.process import free_port
from tests.sidecar import world
from tests.support import rbac, sidecars
from tests.support.clusters import control_plane
from tests.support.waiting import wait_until_async

SMALL = f"/llm/small{world.CHAT}"
# A body's size, and how many calls give each connection a steady figure.
SIZES = {"300 B": (300, 400), "32 KB": (32_000, 150), "1 MB": (1_000_000, 12)}
CONNECTIONS = 16
STREAMS, TOKENS = 64, 300
OPEN_STREAMS = 1000
GO = {"go": "Go, defaults", "go-v3": "Go, as MaaS deploys it"}


class Cost(NamedTuple):
    """Microseconds of CPU."""

    sidecar: float
    envoy: float


class Rig:
    """One Envoy, with a listener for each processor and one, `alone`, for none."""

    def __init__(self, runner, envoy, ports, processors, runs):
        self.run, self.envoy, self.ports, self.processors = runner.run, envoy, ports, processors
        self._runs = runs

    def compare(self, measure, names, *args):
        contenders = [partial(measure, name, *args) for name in names]
        return dict(zip(names, alternate(self._runs, *contenders), strict=True))

    def cost(self, name, request, connections, each, units=1):
        def used():
            processor = self.processors.get(name)
            return cpu_seconds(processor.pid) if processor else 0, cpu_seconds(self.envoy.pid)

        self.run(drive(self.ports[name], request, connections, 1 if units > 1 else 3))
        before = used()
        count = len(self.run(drive(self.ports[name], request, connections, each))) * units
        return Cost(*((now - then) / count * 1e6 for now, then in zip(used(), before, strict=True)))

    def percentiles(self, name, request, count):
        """Microseconds, one call at a time."""
        cuts = quantiles(self.run(drive(self.ports[name], request, 1, count)), n=100)
        return {"p50": cuts[49] * 1e6, "p99": cuts[98] * 1e6}


def ours(costs):
    return [cost.sidecar for cost in costs]


def request_rows(rig, peers):
    for label, (size, each) in SIZES.items():
        request = chat_request(SMALL, "org/small", size)
        names = ["alone", "pre", "post", "default", *peers]
        costs = rig.compare(rig.cost, names, request, CONNECTIONS, each)
        work = f"CPU per request, {label}"
        for stage in ("pre", "post"):
            in_front = [cost.envoy for cost in costs[stage]]
            target = 1 if size == 300 else None
            yield Row(f"{work}, {stage}", "µs", ours(costs[stage]), in_front, "its Envoy", target)
        in_front, alone = ([cost.envoy for cost in costs[name]] for name in ("post", "alone"))
        yield Row(f"Envoy's {work}, post", "µs", in_front, alone, "Envoy alone")
        for peer in peers:
            target = 0.5 if size == 300 else 0.25
            yield Row(work, "µs", ours(costs["default"]), ours(costs[peer]), GO[peer], target)


def latency_rows(rig, peers):
    for label, (size, each) in SIZES.items():
        request = chat_request(SMALL, "org/small", size)
        names = ["alone", "both", "default", *peers]
        taken = rig.compare(rig.percentiles, names, request, max(200, each * 5))
        for cut in ("p50", "p99"):
            alone = [run[cut] for run in taken["alone"]]
            added = {
                name: [run[cut] - floor for run, floor in zip(runs, alone, strict=True)]
                for name, runs in taken.items()
            }
            work = f"Added latency, {label}, {cut}"
            yield Row(f"{work}, both stages", "µs", added["both"], alone, "Envoy alone takes")
            for peer in peers:
                yield Row(work, "µs", added["default"], added[peer], GO[peer], 0.6)


def chunk_rows(rig, peers):
    passed = chat_request(SMALL, "org/small", tokens=TOKENS)
    translated = chat_request("/llm/gpt/v1/messages", "gpt", tokens=TOKENS)
    costs = rig.compare(rig.cost, ["alone", "post", "default", *peers], passed, STREAMS, 1, TOKENS)
    alone = [cost.envoy for cost in costs["alone"]]
    yield Row("CPU per chunk, passed and counted", "µs", ours(costs["post"]), alone, "Envoy alone")
    (translating,) = rig.compare(rig.cost, ["post"], translated, STREAMS, 1, TOKENS).values()
    yield Row("CPU per chunk, translated", "µs", ours(translating), alone, "Envoy alone")
    for peer in peers:
        yield Row("CPU per chunk", "µs", ours(costs["default"]), ours(costs[peer]), GO[peer], 0.6)


async def memory_row(rig, model, label):
    """Run first, from small to large: the figure is the process's peak so far."""
    model.paused = True
    request = chat_request("/llm/gpt/v1/messages", "gpt", SIZES[label][0], tokens=20)
    calls = asyncio.ensure_future(drive(rig.ports["post"], request, OPEN_STREAMS, 1))
    await wait_until_async(lambda: len(model.streams) == OPEN_STREAMS or calls.done())
    model.paused = False
    await calls
    peak = peak_megabytes(rig.processors["post"].pid)
    work = f"Peak memory, {OPEN_STREAMS:,} translated streams opened at once, {label} prompts"
    return Row(work, "MB", [peak], at_most=128)


@contextmanager
def rigged(runner, directory, backend, go_processor, runs):
    flags = {stage: sidecars.stage_flags(stage) for stage in ("pre", "post")}
    flags["default"] = ()
    if go_processor:
        flags |= {"go": (), "go-v3": ("--tracing=false", "--v=3")}
    with ExitStack() as running:
        cluster = running.enter_context(control_plane(directory))
        world.install(cluster)
        kubeconfig = rbac.create_sidecar_kubeconfig(cluster)
        processors = {
            name: running.enter_context(
                sidecars.Sidecar(
                    *(
                        name,
                        directory,
                        cluster.kubeconfig if name in GO else kubeconfig,
                        *arguments,
                    ),
                    program=[go_processor] if name in GO else None,
                )
            )
            for name, arguments in flags.items()
        }
        chains = {name: [sidecars.ext_proc(name, responses=name != "pre")] for name in processors}
        chains |= {"alone": [], "both": chains["pre"] + chains["post"]}
        ports = {name: free_port() for name in chains}
        bootstrap = static_bootstrap(
            [listener(name, ports[name], sidecars.routing(), chains[name]) for name in chains],
            [
                upstream("backend", [backend]),
                *(sidecars.processor_cluster(name, one) for name, one in processors.items()),
            ],
        )
        yield Rig(
            runner, running.enter_context(Envoy(directory, bootstrap)), ports, processors, runs
        )


def rows(go_processor=None, runs=5):
    peers, backend, model = list(GO) if go_processor else [], free_port(), Model()
    with (
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
        TemporaryDirectory() as place,
    ):
        runner.run(model.start(backend))
        with rigged(runner, Path(place), backend, go_processor, runs) as rig:
            for label in ("300 B", "32 KB"):
                yield runner.run(memory_row(rig, model, label))
            for part in (request_rows, chunk_rows, latency_rows):
                yield from part(rig, peers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--go-processor", type=Path, help="the Go processor's binary")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.go_processor:
        keep_to_loopback()
    print_table(rows(arguments.go_processor, arguments.runs))


if __name__ == "__main__":
    main()

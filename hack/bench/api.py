"""The key service's CPU per request, its database's included, beside the Go service's.

python -m hack.bench.api [--go-api PATH] [--runs N] [--small]
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

import asyncpg
import httptools
import psutil
import uvloop

from hack.bench.isolation import keep_to_loopback
from hack.bench.report import Row, alternate, cpu_seconds, peak_megabytes, print_table
from maas_operator.dataplane import keys
from maas_operator.resources.kinds import GATEWAY, SERVICE
from maas_operator.sandbox.cluster import Cluster
from maas_operator.sandbox.databases import Postgres
from maas_operator.sandbox.process import LOOPBACK
from tests.support import clusters
from tests.support import key_service as ks

RUN_SECONDS = 1.5
MOST_REQUESTS = 50_000
MODELS_A_TEAM = 10


class Size(NamedTuple):
    models: int
    keys: int


SIZES = (Size(20, 1000), Size(2000, 100_000))


class Work(NamedTuple):
    name: str
    requests: Sequence[bytes]
    proof: bytes
    """What every right answer contains, `times` times."""
    times: int = 1


def go_service(directory: Path, cluster: Cluster, url: str, program: Path) -> ks.KeyService:
    """It needs wide rights and a Service of the Gateway, which it then never calls."""
    gateway = ks.SETTINGS.gateway
    cluster.ensure_namespace(gateway.namespace)
    listener = {"name": "https", "protocol": "HTTP", "port": 443}
    spec = {"gatewayClassName": "bench", "listeners": [listener]}
    uid = cluster.apply(GATEWAY.new(gateway, spec=spec))["metadata"]["uid"]
    owner = {"apiVersion": GATEWAY.api_version, "kind": "Gateway", "name": gateway.name, "uid": uid}
    metadata = {
        "labels": {f"{GATEWAY.group}/gateway-name": gateway.name},
        "ownerReferences": [owner],
    }
    cluster.apply(SERVICE.new(gateway, metadata, spec={"ports": [{"port": 443}]}))
    # The Go service reads kinds that our role does not cover.
    env = {"KUBECONFIG": str(cluster.kubeconfig)} if program else {}
    return ks.KeyService(directory, cluster, url, env=env, program=program, probe="/health")


def catalog(size: Size) -> list[dict]:
    """Each team pays for ten models, and the staff for all."""
    models = [f"llm/model-{number}" for number in range(size.models)]
    found = [manifest for model in models for manifest in ks.model(model)]
    found += [ks.subscription("staff", models, groups=["staff"])]
    for team, start in enumerate(range(0, size.models, MODELS_A_TEAM)):
        name, own = f"team-{team}", models[start : start + MODELS_A_TEAM]
        found += [ks.subscription(name, own, groups=[name])]
        found += [ks.grant(name, own, groups=[name, "staff"])]
    return found


def key(number: int) -> str:
    return f"{keys.PREFIX}{number:016}_{number:043}"


async def store_keys(url: str, count: int) -> None:
    connection = await asyncpg.connect(url)
    await connection.execute(
        """
        INSERT INTO api_keys (id, username, name, key_hash, user_groups, subscription, expires_at)
        SELECT md5(digest)::uuid, 'user-' || n % 500, 'key', digest,
            '{system:authenticated,staff}', 'staff', now() + interval '30 days'
        FROM unnest($1::text[]) WITH ORDINALITY AS made (digest, n)
        """,
        [keys.digest(key(number)) for number in range(count)],
    )
    await connection.execute("VACUUM ANALYZE")
    await connection.close()


def post(path: str, body: dict) -> bytes:
    content = json.dumps(body)
    head = f"content-type: application/json\r\ncontent-length: {len(content)}"
    return f"POST {path} HTTP/1.1\r\nhost: api\r\n{head}\r\n\r\n{content}".encode()


def validation(size: Size) -> Work:
    order = Random(0).sample(range(size.keys), size.keys)
    requests = [post(keys.VALIDATE_PATH, {"key": key(number)}) for number in order]
    return Work(f"Validate a key of {size.keys:,}", requests, b'"valid":true')


def selection(size: Size) -> Work:
    questions = [
        {
            "username": f"user-{number}",
            "groups": ["system:authenticated", f"team-{number // MODELS_A_TEAM}"],
            "requestedModel": f"llm/model-{number}",
        }
        for number in Random(0).sample(range(size.models), size.models)
    ]
    requests = [post(keys.SELECT_PATH, question) for question in questions]
    return Work(f"Select a subscription, {size.models:,} models", requests, b'"phase":"Active"')


def listing(size: Size) -> Work:
    # The Go service believes the identity headers; ours looks the key up.
    request = (
        f"GET /v1/models HTTP/1.1\r\nhost: api\r\nauthorization: Bearer {key(0)}\r\n"
        'x-maas-username: u\r\nx-maas-group: ["staff"]\r\nx-maas-subscription: staff\r\n\r\n'
    )
    return Work(f"List {size.models:,} models", [request.encode()], b'"owned_by"', size.models)


class Reply:
    def __init__(self) -> None:
        self.body = b""
        self.complete = False

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.complete = True


async def cost(
    service: ks.KeyService, postgres: Postgres, work: Work, requests: Iterator[bytes], clients: int
) -> float:
    """Microseconds of CPU per request, over kept-alive TLS connections."""

    def spent() -> float:
        server = psutil.Process(postgres.pid)
        ended = server.cpu_times()
        total = cpu_seconds(service.pid) + sum(ended[:4])
        for backend in server.children():
            try:
                total += cpu_seconds(backend.pid)
            except OSError:  # It has just ended.
                return spent()
        return total

    async def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal answered
        while time.monotonic() < deadline and answered < MOST_REQUESTS:
            writer.write(next(requests))
            parser = httptools.HttpResponseParser(reply := Reply())
            while not reply.complete:
                received = await reader.read(2**20)
                assert received, "the service hung up"
                parser.feed_data(received)
            assert reply.body.count(work.proof) == work.times, reply.body[:300]
            answered += 1
        writer.close()

    connections = [
        await asyncio.open_connection(LOOPBACK, service.port, ssl=service.tls)
        for _ in range(clients)
    ]
    answered, before, deadline = 0, spent(), time.monotonic() + RUN_SECONDS
    await asyncio.gather(*(client(*connection) for connection in connections))
    await asyncio.sleep(0.7)  # Both write lastUsedAt in the background.
    return (spent() - before) / answered * 1e6


def measure(directory: Path, size: Size, go_api: Path | None, runs: int) -> Iterator[Row]:
    with ExitStack() as stack:
        cluster = stack.enter_context(clusters.control_plane(directory / "cluster"))
        ks.install(cluster, catalog(size))
        makers = [ks.KeyService, *([partial(go_service, program=go_api)] if go_api else [])]
        contenders = []
        for number, make in enumerate(makers):
            postgres = stack.enter_context(Postgres(directory / f"postgres-{number}"))
            service = stack.enter_context(make(directory / f"api-{number}", cluster, postgres.url))
            asyncio.run(store_keys(postgres.url, size.keys))
            contenders.append((service, postgres))
        # Older releases list models by calling each one, which is other work.
        lists_alike = go_api and contenders[-1][0].status("/v1/subscriptions") == 200

        for work, clients, compared, target in [
            (validation(size), 16, True, 0.5),
            (validation(size), 1, True, 0.5),
            (selection(size), 16, True, 0.5),
            (listing(size), 1, lists_alike, None),
        ]:

            def run(service, postgres, requests, work=work, clients=clients):
                return uvloop.run(cost(service, postgres, work, requests, clients))

            turns = [partial(run, *one, cycle(work.requests)) for one in contenders]
            warm_up_and_runs = alternate(1 + runs, *(turns if compared else turns[:1]))
            ours, *other = (samples[1:] for samples in warm_up_and_runs)
            name = f"{work.name}, {clients} at a time"
            yield Row(name, "µs", ours, *other, against="Go", at_most=target if other else None)
        ours, *other = ([peak_megabytes(service.pid)] for service, _ in contenders)
        yield Row(f"Key service's memory, {size.models:,} models", "MB", ours, *other, against="Go")


def rows(go_api: Path | None = None, runs: int = 5, sizes: Sequence[Size] = SIZES) -> Iterator[Row]:
    for size in sizes:
        with tempfile.TemporaryDirectory(prefix="maas-bench-") as directory:
            yield from measure(Path(directory), size, go_api, runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--go-api", type=Path, help="the Go key service's binary")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="only the small size")
    options = parser.parse_args()
    if options.go_api:
        keep_to_loopback()
    print_table(rows(options.go_api, options.runs, SIZES[:1] if options.small else SIZES))

"""Loads for the operator benchmark, a watch that says when they are done, and the floor."""

import asyncio
import time
from contextlib import asynccontextmanager

import msgspec

from maas_operator.controller.statuses.auth_policy import AUTH_POLICIES
from maas_operator.controller.statuses.model import MODELS
from maas_operator.controller.statuses.subscription import SUBSCRIPTIONS
from maas_operator.dataplane.policies.model import wanted_policy
from maas_operator.dataplane.settings import Settings
from maas_operator.offline import simulate
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.support import objects

WRITERS = 16
REPORTERS = {reporter.kind: reporter for reporter in (MODELS, SUBSCRIPTIONS, AUTH_POLICIES)}


def governed_models(models, subscriptions, grants):
    """Models, each with that many subscriptions and auth policies. No two priorities are equal."""
    found = [objects.model_ref(f"m{model}") for model in range(models)]
    for number in range(models * subscriptions):
        model, groups = f"m{number % models}", [f"team-{number}"]
        found.append(objects.subscription(f"s{number}", model, groups=groups, priority=number))
        if number < models * grants:
            found.append(objects.grant(f"g{number}", model, groups=groups))
    return found


def burst(count):
    """More subscriptions for the first model."""
    return [
        objects.subscription(f"b{number}", "m0", groups=[f"b-{number}"], priority=-1 - number)
        for number in range(count)
    ]


async def in_parallel(work, items):
    remaining = iter(items)

    async def worker():
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(WRITERS)))


class _Seen(msgspec.Struct, rename="camel"):
    name: str = ""
    phase: str = ""
    generation: int = 0
    metadata: "_Seen | None" = None
    status: "_Seen | None" = None
    object: "_Seen | None" = None


@asynccontextmanager
async def watching(client, kind):
    """Gives the objects of a kind, then each new version, with only a few fields decoded."""
    decode = msgspec.json.Decoder(_Seen).decode

    async def versions():
        # The API server drops a watch that falls behind; the next one starts with every object.
        while True:
            params = {"watch": "true", "resourceVersion": "0"}
            url = client.server + kind.collection()
            async with session.get(url, params=params, timeout=None, read_bufsize=2**21) as stream:
                async for line in stream.content:
                    if (seen := decode(line).object).metadata:
                        yield seen

    async with client.open_session() as session:
        stream = versions()
        try:
            yield stream
        finally:
            await stream.aclose()


async def all_ready(client, manifests):
    async def ready(kind):
        pending = {raw["metadata"]["name"] for raw in manifests if raw["kind"] == kind.name}
        async with watching(client, kind) as versions:
            while pending:
                seen = await anext(versions)
                if seen.status and seen.status.phase in ("Active", "Ready"):
                    pending.discard(seen.metadata.name)

    await asyncio.gather(*map(ready, REPORTERS))


async def edit_seconds(client, number, limit, before=None):
    """From one subscription's edit, or from `before`, until its model's policy is written."""
    key = Key(objects.HOME, f"s{number}")
    subscription = await client.get(kinds.SUBSCRIPTION, key)
    ref = subscription["spec"]["modelRefs"][0]
    ref["tokenRateLimits"][0]["limit"] = limit
    policy = await client.get(kinds.KUADRANT_LIMIT, Key("llm", f"maas-trlp-{ref['name']}"))
    params = {
        "watch": "true",
        "fieldSelector": f"metadata.name={policy['metadata']['name']}",
        "resourceVersion": policy["metadata"]["resourceVersion"],
    }
    url = client.server + kinds.KUADRANT_LIMIT.collection("llm")
    async with client.open_session() as session:
        stream = await session.get(url, params=params, timeout=None, read_bufsize=2**21)
        started = time.perf_counter()
        if before:
            await asyncio.to_thread(before)
        await client.patch(kinds.SUBSCRIPTION, key, {"spec": subscription["spec"]})
        async with stream:
            async for line in stream.content:
                if b'"limit":%d,' % limit in line:
                    return time.perf_counter() - started
    raise TimeoutError("the watch ended before the policy was written")


def necessary_policies(manifests, kinds_of_policy):
    catalog = simulate(manifests, Settings()).catalog
    models = catalog.keys(kinds.MODEL_REF)
    return [wanted_policy(catalog, kind, model) for model in models for kind in kinds_of_policy]


async def write_as_bare_client(client, policies, manifests, statuses):
    """The floor: each policy once, and each object's finalizer and status, known in advance."""

    async def finish(raw):
        kind, key = kinds.kind_of(raw), Key.of(raw)
        await client.patch(kind, key, {"metadata": {"finalizers": [REPORTERS[kind].finalizer]}})
        await client.patch(kind, key, {"status": statuses[kind]}, "status")

    await in_parallel(client.apply, policies)
    await in_parallel(finish, manifests)

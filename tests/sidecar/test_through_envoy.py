"""Both stages as processes, fed by a real API server, behind real Envoy."""

import asyncio
import hashlib
import json
import random
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import aiohttp
import psutil
import pytest
from aiohttp import web

from maas_operator.sandbox.envoy import listener, static_bootstrap, upstream
from maas_operator.sandbox.process import LOOPBACK, accepts, free_port
from tests.sidecar import world
from tests.sidecar.stages import chat
from tests.sidecar.test_protocol import EVENTS, MESSAGE
from tests.sidecar.world import CHAT, KEYS
from tests.support import rbac
from tests.support.sidecars import (
    DUPLEX,
    Sidecar,
    ext_proc,
    processor_cluster,
    routing,
    stage_flags,
)
from tests.support.waiting import wait_until_async

SMALL = f"/llm/small{CHAT}"
JSON = {"content-type": "application/json"}
MODES = {
    "full-duplex": {"mode": DUPLEX},
    "buffered": {"mode": "BUFFERED"},
    "streamed": {"mode": "STREAMED"},
    "streamed-unasked": {"mode": "STREAMED", "send_body_without_waiting_for_header_response": True},
}


@pytest.fixture(scope="module")
def rig(cluster, envoy, tmp_path_factory):
    world.install(cluster)
    directory = tmp_path_factory.mktemp("sidecars")
    stages = {"pre": "pre", "post": "post", "leaving": "post"}
    sidecars = {
        name: Sidecar(name, directory, rbac.create_sidecar_kubeconfig(cluster), *stage_flags(stage))
        for name, stage in stages.items()
    }
    chains = {
        name: [ext_proc("pre", responses=False, **settings), ext_proc("post", **settings)]
        for name, settings in MODES.items()
    } | {"rolling": [ext_proc("leaving")]}
    ports, backend = {name: free_port() for name in chains}, free_port()
    with ExitStack() as running:
        for sidecar in sidecars.values():
            running.callback(sidecar.spawn().kill)
        for sidecar in sidecars.values():
            sidecar.wait_ready()
        envoy(
            static_bootstrap(
                [listener(name, ports[name], routing(), chain) for name, chain in chains.items()],
                [
                    upstream("backend", [backend]),
                    *(processor_cluster(name, one) for name, one in sidecars.items()),
                ],
            )
        )
        yield SimpleNamespace(ports=ports, backend=backend, **sidecars)


class Backend:
    """Echoes the body, unless the test gives it a `reply`; with `events`, one for each `step`."""

    def __init__(self):
        self.seen, self.reply, self.events = [], None, None
        self.step = asyncio.Semaphore(0)

    async def handle(self, request):
        body = await request.read()
        self.seen.append(SimpleNamespace(path=request.path_qs, headers=request.headers, body=body))
        if not self.events or request.method == "GET":
            return web.Response(body=self.reply or body, content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in self.events:
            await response.write(event)
            await self.step.acquire()
        return response


@pytest.fixture
async def backend(rig):
    backend = Backend()
    application = web.Application(client_max_size=64 << 20)
    application.router.add_route("*", "/{path:.*}", backend.handle)
    runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, rig.backend, backlog=1024).start()
    yield backend
    await runner.cleanup()


@pytest.fixture
async def call(rig, backend):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        def request(path, body=None, headers=JSON, via="full-duplex"):
            url = f"http://{LOOPBACK}:{rig.ports[via]}{path}"
            return session.request(
                "GET" if body is None else "POST", url, data=body, headers=headers
            )

        yield request


async def pieces(body, size):
    for start in range(0, len(body), size):
        yield body[start : start + size]


@pytest.mark.parametrize("via", MODES)
class TestInEveryMode:
    @pytest.mark.parametrize("chunked", [False, True])
    async def test_a_body_routes_and_is_rewritten(self, call, backend, via, chunked):
        body = chat("premium", stream=True, padding="x" * 200_000)
        async with call(CHAT, pieces(body, 30_000) if chunked else body, via=via) as response:
            echoed = await response.json()
        assert (backend.seen[0].headers["x-route"], echoed["model"]) == ("premium", "org/premium")
        assert echoed["stream_options"] == {"include_usage": True}

    async def test_a_provider_gets_its_own_key_and_dialect(self, call, backend, via):
        backend.reply = json.dumps(MESSAGE).encode()
        mine = {"authorization": "Bearer mine", "x-maas-username": "mine", "x-api-key": "mine"}
        async with call(CHAT, chat("claude"), JSON | mine, via) as response:
            assert (await response.json())["choices"][0]["message"]["content"] == "héllo"
            assert KEYS["anthropic"] not in str(response.headers)
        (seen,) = backend.seen
        assert (seen.path, seen.headers["x-route"]) == ("/v1/messages", "anthropic")
        assert seen.headers.getall("x-api-key") == [KEYS["anthropic"]]
        assert "mine" not in seen.headers.values()
        assert "authorization" not in seen.headers

    @pytest.mark.parametrize("body", [None, b""])
    async def test_a_request_without_a_body_loses_its_credentials(self, call, backend, via, body):
        async with call("/llm/small/health", body, {"authorization": "mine"}, via) as response:
            assert response.status == 200
        assert "authorization" not in backend.seen[0].headers

    async def test_a_refusal_is_json(self, call, backend, via):
        async with call(SMALL, chat(stream="yes"), via=via) as response:
            assert response.status == 400
            assert "`stream`" in (await response.json())["error"]["message"]
        assert not backend.seen

    async def test_a_path_with_no_route_gets_envoys_own_404(self, call, via):
        async with call(CHAT, chat("nonesuch"), via=via) as response:
            assert response.status == 404


async def test_repeated_routing_headers_reach_no_other_model(call, backend):
    forged = [("X-Gateway-Model-Name", "llm/gpt"), ("x-ipp-selected-provider", "azure")] * 2
    async with call(SMALL, chat("gpt"), [*JSON.items(), *forged]) as response:
        assert response.status == 200
    (seen,) = backend.seen
    assert seen.headers["x-route"] == "small"
    assert seen.headers.getall("x-gateway-model-name") == ["publishers/llm/models/org/small"]
    assert "x-ipp-selected-provider" not in seen.headers


@pytest.mark.parametrize("via", ["full-duplex", "streamed"])
@pytest.mark.parametrize("model", ["small", "claude"])
async def test_each_event_passes_before_the_next_is_written(call, backend, model, via):
    backend.events = [EVENTS[0], *[EVENTS[2]] * 3]
    async with call(CHAT, chat(model, stream=True), via=via) as response:
        await response.content.readuntil(b"\n\n")
        for _ in range(3):
            async with call("/llm/small/health", via=via) as beside:
                assert beside.status == 200
            backend.step.release()
            event = await response.content.readuntil(b"\n\n")
            assert "hé" in event.decode()
            assert (b"chat.completion.chunk" in event) == (model == "claude")


async def test_a_large_prompt_and_a_far_larger_reply_pass_whole(call, backend):
    body = chat("org/small", input="x" * (1 << 20))
    backend.reply = random.Random(1).randbytes(44 << 20)
    async with call("/llm/small/v1/embeddings", body) as response:
        assert (
            hashlib.sha256(await response.read()).digest() == hashlib.sha256(backend.reply).digest()
        )
    assert backend.seen[0].body == body


async def test_a_body_past_the_limit_gets_a_json_413(rig, call, backend):
    async with call(SMALL, pieces(b" " * (33 << 20), 1 << 20)) as response:
        assert response.status == 413
        assert (await response.json())["error"]["type"] == "request_too_large"
    assert not backend.seen
    await wait_until_async(lambda: rig.pre.metric("ipp_buffered_bytes") == 0)


async def test_a_thousand_large_chunked_bodies_arrive_intact(call, backend):
    chance = random.Random(1)
    noise = chance.randbytes(1 << 20).hex()

    async def caller():
        for _ in range(250):
            # Mostly several replies long, and sometimes past Envoy's 1 MiB buffer.
            size = chance.randrange(70_000, 2_000_000 if chance.random() < 0.1 else 400_000)
            body = b'{"model":"org/small","input":"%b"}' % noise[-size:].encode()
            async with call(CHAT, pieces(body, chance.randrange(4_000, 100_000))) as response:
                assert (
                    hashlib.sha256(await response.read()).digest() == hashlib.sha256(body).digest()
                )
            backend.seen.clear()

    await asyncio.gather(*(caller() for _ in range(4)))


async def test_abandoned_streams_leave_nothing_behind(rig, call, backend):
    backend.events = EVENTS

    async def abandon():
        response = await call(CHAT, chat("claude", stream=True, user="x" * 20_000))
        await response.content.readuntil(b"\n\n")
        response.close()

    async def resident_after(rounds):
        for _ in range(rounds):
            await asyncio.gather(*(abandon() for _ in range(100)))
            backend.seen.clear()
        for sidecar in (rig.pre, rig.post):
            await wait_until_async(lambda one=sidecar: one.metric("ipp_open_streams") == 0)
            assert sidecar.metric("ipp_buffered_bytes") == 0
        return psutil.Process(rig.post.pid).memory_info().rss

    warm = await resident_after(5)
    assert await resident_after(20) - warm < 4 << 20


async def test_a_changed_secret_is_used_and_nothing_private_is_logged(cluster, rig, call, backend):
    async def key_sent():
        headers = JSON | {"authorization": "Bearer private", "x-request-id": "trace-me"}
        async with call(f"{CHAT}?key=private", chat("gpt", user="private"), headers):
            return backend.seen[-1].headers["authorization"]

    async def rotated():
        return await key_sent() == "Bearer secret-two"

    assert await key_sent() == f"Bearer {KEYS['openai']}"
    cluster.apply(world.secret("openai", **{"api-key": "secret-two"}))
    await wait_until_async(rotated)
    await wait_until_async(lambda: "trace-me" in rig.post.output())
    line = next(json.loads(one) for one in rig.post.output().splitlines() if "trace-me" in one)
    expected = {"x-request-id": "trace-me", "model": "llm/gpt", "provider": "openai", "status": 200}
    assert line.items() >= expected.items()
    for word in ("secret-", "private"):
        assert word not in rig.pre.output() + rig.post.output()


async def test_sigterm_lets_an_open_stream_finish(rig, call, backend):
    assert "x-request-id" not in rig.leaving.output()
    backend.events = [b"data: one\n\n", b"data: two\n\n"]
    async with call("/llm/small/events", b"{}", via="rolling") as response:
        await response.content.readuntil(b"one\n\n")
        psutil.Process(rig.leaving.pid).send_signal(signal.SIGTERM)
        await wait_until_async(lambda: not accepts(rig.leaving.port))
        backend.step.release()
        backend.step.release()
        assert (await response.read()).startswith(b"data: two\n\n")
    await wait_until_async(lambda: not rig.leaving.running)
    assert rig.leaving.stop() == 0
    assert rig.leaving.output().count("x-request-id") == 1

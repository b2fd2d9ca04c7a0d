"""The sidecar's process: what starts, in which order, and how it stops."""

import asyncio
import gc
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import aiohttp
import structlog
from prometheus_client import Gauge

from maas_operator import shutdown
from maas_operator.dataplane import plugins
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.extproc import allocator, grpc, profiling
from maas_operator.dataplane.extproc.access_log import AccessLog
from maas_operator.dataplane.extproc.buffers import Buffers
from maas_operator.dataplane.extproc.google_tokens import GoogleTokens
from maas_operator.dataplane.extproc.health import Health
from maas_operator.dataplane.extproc.kuadrant.service import create_kuadrant_plugins
from maas_operator.dataplane.extproc.model_listing import ModelListing
from maas_operator.dataplane.extproc.session import PROCESS, Session
from maas_operator.dataplane.extproc.stage import Stage
from maas_operator.dataplane.pipeline.config import Config, ConfigError, build
from maas_operator.dataplane.pipeline.pipeline import Named
from maas_operator.dataplane.pipeline.plugin import Factory, Plugin
from maas_operator.dataplane.settings import Settings
from maas_operator.kube import certificates, http, tls
from maas_operator.kube.client import Client, connect
from maas_operator.kube.feed import Feed, Watch
from maas_operator.kube.reviews import Reviews
from maas_operator.resources.kinds import (
    AI_TENANT,
    AUTH_POLICY,
    CONFIG_MAP,
    SECRET,
    SUBSCRIPTION,
    TENANT,
    TENANT_CONFIG,
    AnyKind,
)
from maas_operator.resources.labels import SIDECAR_LABELS

log = structlog.get_logger()

_POLL_SECONDS = 0.1
_LAST_HOOKS_SECONDS = 10


@dataclass(frozen=True)
class Options:
    config: Config
    namespace: str
    host: str
    grpc_port: int
    health_port: int
    metrics_port: int
    metrics_auth: bool
    pprof: bool
    secure: bool
    cert_dir: Path | None
    tracing: bool
    log_requests: bool
    max_request_bytes: int
    max_buffered_bytes: int
    shutdown_delay: float
    drain_seconds: float
    valkey_url: str
    key_service_url: str
    key_service_ca: Path | None
    gateway_token: str
    is_behind_kuadrant: bool
    limitador_url: str


async def run(settings: Settings, options: Options) -> None:
    stop = shutdown.requested()
    context = _tls_context(options)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect("maas-extproc"))
        listing = await _open_model_listing(stack, options)
        host = plugins.Host(
            Catalog(settings), set(), GoogleTokens().get, listing.list_models if listing else None
        )
        factories = plugins.factories(host)
        if settings.enforcement == "builtin":
            factories |= await stack.enter_async_context(_enforcement(host, client, options))
        final_plugins: list[Named] = []
        if options.is_behind_kuadrant:
            kuadrant_plugins = create_kuadrant_plugins(host, options.limitador_url)
            final_plugins = await stack.enter_async_context(kuadrant_plugins)
        pipeline = build(options.config, factories, _observers(stack, options), final_plugins)
        stage = Stage(pipeline, Buffers(options.max_request_bytes, options.max_buffered_bytes))
        methods = {PROCESS: partial(Session, stage)}
        server = grpc.Server(methods, options.max_buffered_bytes, options.gateway_token)
        stage.buffers.unsent = server.unsent
        _publish_gauges(server, stage.buffers)

        health = Health()
        health_server = grpc.Server(health.methods(), max_message=4096)
        await health_server.listen(options.host, options.health_port)
        stack.callback(health_server.close)
        metrics = http.metrics_application(Reviews(client) if options.metrics_auth else None)
        metrics.add_routes(profiling.routes() if options.pprof else ())
        address = options.host or None, options.metrics_port
        await stack.enter_async_context(http.serving(metrics, address))

        feed = Feed(
            client,
            host.catalog,
            [watch for kind in host.watched for watch in _list_watches(kind, settings, options)],
        )
        async with _unwrapped(feed.running()):
            if not await _synced(feed, stop):
                return
            # What exists by now stays; a full collection would walk it all and stall every stream.
            gc.collect()
            gc.freeze()
            allocator.keep_freed_memory()
            await server.listen(options.host, options.grpc_port, context)
            health.serving = True
            log.info("serving", port=options.grpc_port, gateway=str(settings.gateway))
            await stop.wait()
            health.serving = False
            await _drain(server, stage, options)


@asynccontextmanager
async def _unwrapped(group: AbstractAsyncContextManager[object]) -> AsyncIterator[None]:
    """A task group wraps even one error, such as a port in use, which the command should name."""
    try:
        async with group:
            yield
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _open_model_listing(stack: AsyncExitStack, options: Options) -> ModelListing | None:
    if not options.key_service_url:
        return None
    session = await stack.enter_async_context(aiohttp.ClientSession())
    try:
        return ModelListing(session, options.key_service_url, options.key_service_ca)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _enforcement(
    host: plugins.Host, client: Client, options: Options
) -> AbstractAsyncContextManager[dict[str, Factory]]:
    # Under Kuadrant, its libraries would only cost memory.
    from maas_operator.dataplane.extproc.enforcement.service import enforcement

    return enforcement(
        host,
        client,
        options.config,
        valkey_url=options.valkey_url,
        key_service_url=options.key_service_url,
        key_service_ca=options.key_service_ca,
    )


def _tls_context(options: Options) -> ssl.SSLContext | None:
    if not options.secure:
        return None
    if directory := options.cert_dir:
        pair = directory / certificates.CERTIFICATE_FILE, directory / certificates.KEY_FILE
        return tls.following(*pair, alpn=["h2"])
    return tls.in_memory(certificates.issue(None, ["payload-processing"], days=3650), alpn=["h2"])


def _observers(stack: AsyncExitStack, options: Options) -> list[Plugin]:
    observers: list[Plugin] = []
    if options.tracing and any(
        os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", "TRACES_ENDPOINT")
    ):
        # Without a collector, spans would only cost time and their library memory.
        from maas_operator.dataplane.extproc.tracing import Tracing

        observers.append(tracing := Tracing())
        stack.callback(tracing.provider.shutdown)
    if options.log_requests:
        observers.append(access_log := AccessLog())
        stack.callback(access_log.flush)
    return observers


def _publish_gauges(server: grpc.Server, buffers: Buffers) -> None:
    info = Gauge("ipp_info", "The running build.", ["commit", "build_ref"])
    info.labels(os.environ.get("COMMIT_SHA", ""), version("maas-operator")).set(1)
    Gauge("ipp_open_streams", "Requests under way.").set_function(lambda: server.open_calls)
    Gauge("ipp_buffered_bytes", "Bodies held in memory.").set_function(lambda: buffers.used)


def _watch(kind: AnyKind, settings: Settings, namespace: str) -> Watch:
    if kind in (SUBSCRIPTION, AUTH_POLICY):
        # Reopened every second, so that a mute watch cannot hide a withdrawn grant.
        return Watch(kind, namespace=settings.subscription_namespace, renew_seconds=1)
    if kind in (TENANT, TENANT_CONFIG, AI_TENANT):
        return Watch(kind)  # They say whose a Gateway is, and never live beside the models.
    return Watch(kind, namespace=namespace)


def _list_watches(kind: AnyKind, settings: Settings, options: Options) -> list[Watch]:
    if kind in (SECRET, CONFIG_MAP):
        return [Watch(kind, {label: "true"}, options.namespace) for label in SIDECAR_LABELS]
    return [_watch(kind, settings, options.namespace)]


async def _synced(feed: Feed, stop: asyncio.Event) -> bool:
    waits = [asyncio.create_task(event.wait()) for event in (feed.synced, stop)]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
    return not stop.is_set()


async def _drain(server: grpc.Server, stage: Stage, options: Options) -> None:
    # Envoy goes on sending here until it hears that this pod has left the Service.
    await asyncio.sleep(options.shutdown_delay)
    server.stop_listening()
    log.info("letting open streams finish", streams=server.open_calls)
    with suppress(TimeoutError):
        async with asyncio.timeout(options.drain_seconds):
            # The first pause is for calls that crossed our notice on the wire.
            await asyncio.sleep(_POLL_SECONDS)
            while server.open_calls:  # noqa: ASYNC110 - an event would cost every call
                await asyncio.sleep(_POLL_SECONDS)
    server.close()
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_HOOKS_SECONDS):
            while stage.tasks:  # One that ends may start another, to settle its call.
                await asyncio.wait(stage.tasks)

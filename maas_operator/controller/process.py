"""The operator's process: what runs, in which order, and how it stops."""

import asyncio
import gc
import socket
import ssl
import time
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import structlog
from prometheus_client import REGISTRY

from maas_operator import shutdown
from maas_operator.controller import issuing, metrics, probes, wiring
from maas_operator.controller.admission import server as admission
from maas_operator.controller.generating import Generating
from maas_operator.controller.reporting import Reporting
from maas_operator.controller.writer import Writer
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.settings import Settings
from maas_operator.kube import tls
from maas_operator.kube.certificates import CERTIFICATE_FILE, KEY_FILE, KeyPair, issue
from maas_operator.kube.client import ApiError, Client, connect
from maas_operator.kube.feed import Feed
from maas_operator.kube.http import Address, metrics_application, serving
from maas_operator.kube.lease import Elector
from maas_operator.kube.reviews import TOKEN_REVIEWS, Reviews
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AnyKind

log = structlog.get_logger()

USER_AGENT = "maas-operator"
LEASE_NAME = "maas-controller.models-as-a-service.opendatahub.io"
_TICK_SECONDS = 0.5


@dataclass(frozen=True)
class Options:
    leader_elect: bool
    metrics_address: Address
    metrics_cert_dir: Path | None
    """None for plain HTTP, open to all."""
    probe_address: Address
    webhook_address: Address
    webhook_cert_dir: Path
    writers: int
    longest_retry: float


async def run(settings: Settings, options: Options) -> None:
    stop = shutdown.requested()
    async with connect(USER_AGENT) as client, AsyncExitStack() as servers:
        feed = Feed(client, Catalog(settings), wiring.watches(settings))
        REGISTRY.register(metrics.FeedCollector(feed))
        await servers.enter_async_context(serving(probes.application(feed), options.probe_address))
        await _serve_metrics(client, options, servers)
        # The modules' objects live for ever; the collector need not visit them again.
        gc.freeze()
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(feed.run()),
                group.create_task(_serve_admission(client, feed, options)),
                group.create_task(_operate(client, feed, options)),
            ]
            await stop.wait()
            log.info("stopping")
            for task in reversed(tasks):
                task.cancel()
                await asyncio.wait([task])


async def _serve_metrics(client: Client, options: Options, servers: AsyncExitStack) -> None:
    directory, context = options.metrics_cert_dir, None
    if directory and (directory / CERTIFICATE_FILE).exists():
        context = tls.following(directory / CERTIFICATE_FILE, directory / KEY_FILE)
    elif directory:
        context = tls.in_memory(issue(None, ["localhost"]))
    app = metrics_application(Reviews(client) if context else None)
    await servers.enter_async_context(serving(app, options.metrics_address, context))


async def _serve_admission(client: Client, feed: Feed, options: Options) -> None:
    files = [options.webhook_cert_dir / name for name in (CERTIFICATE_FILE, KEY_FILE)]
    stored = partial(issuing.webhook_pair, feed.catalog)
    if not all(map(Path.exists, files)):
        log.warning("admission waits for its certificate", path=str(files[0]))
    while not (all(map(Path.exists, files)) or stored()):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    # A mounted Secret would reach the pod up to a minute later than the watch does.
    context = (
        tls.following(files[0], files[1]) if all(map(Path.exists, files)) else _following(stored)
    )
    async with serving(admission.application(client, feed), options.webhook_address, context):
        await asyncio.Future()


def _following(stored: Callable[[], KeyPair | None]) -> ssl.SSLContext:
    loaded = lru_cache(maxsize=1)(tls.in_memory)

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        if pair := stored():
            connection.context = loaded(pair)

    listening = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    listening.sni_callback = choose
    return listening


async def _keep_time(catalog: Catalog) -> None:
    while True:
        clock(catalog).advance(time.time())
        await asyncio.sleep(_TICK_SECONDS)


async def _operate(client: Client, feed: Feed, options: Options) -> None:
    catalog = feed.catalog
    catalog.settings = await _with_cluster_audiences(client, catalog.settings)
    await feed.synced.wait()
    log.info("the catalog is complete")
    if options.leader_elect:
        lease = Key(catalog.settings.controller_namespace, LEASE_NAME)
        elector = Elector(client, lease, f"{socket.gethostname()}_{uuid.uuid4()}")
        await elector.run(partial(_lead, client, feed, options, elector.leads))
    else:
        await _lead(client, feed, options, lambda: True)


async def _with_cluster_audiences(client: Client, settings: Settings) -> Settings:
    """Authorino must name the API server's audiences, which a review of our own token lists."""
    while True:
        token = (client.authorization() or "").removeprefix("Bearer ")
        try:
            review = await client.request("POST", TOKEN_REVIEWS, {"spec": {"token": token}})
        except ApiError as error:
            if error.transient:
                await asyncio.sleep(max(error.retry_after, 1))
                continue
            review = {}
        if audiences := review.get("status", {}).get("audiences"):
            return replace(settings, cluster_audiences=tuple(audiences))
        log.warning("cannot read the API server's audiences", assumed=settings.cluster_audiences)
        return settings


async def _lead(
    client: Client, feed: Feed, options: Options, may_write: Callable[[], bool]
) -> None:
    catalog, writer = feed.catalog, Writer(client, feed, may_write)
    generating = Generating(
        catalog, writer, wiring.OPERATOR_GENERATORS, options.writers, options.longest_retry
    )
    reporting = Reporting(
        catalog, writer, wiring.REPORTERS, options.longest_retry, lambda: generating.last_write
    )

    def notice(kind: AnyKind, key: Key) -> None:
        generating.notice(kind, key)
        reporting.notice(kind, key)

    for kind in dict.fromkeys(watcher.watch.kind for watcher in feed.watchers):
        for key in catalog.keys(kind):
            notice(kind, key)
    feed.mirror.listeners.append(notice)
    metrics.LEADER.set(1)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(_keep_time(catalog))
            group.create_task(generating.run())
            group.create_task(reporting.run(options.writers))
    finally:
        metrics.LEADER.set(0)
        feed.mirror.listeners.remove(notice)

"""The key service as a process: it wires the parts, serves, and stops gracefully."""

import asyncio
import gc
import ssl
from contextlib import suppress
from dataclasses import dataclass

import structlog
from opentelemetry.trace import TracerProvider
from prometheus_client import start_http_server
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from maas_operator import shutdown
from maas_operator.api.app import application
from maas_operator.api.database_url import DatabaseUrl
from maas_operator.api.front import Front
from maas_operator.api.metrics import Metrics
from maas_operator.api.server import Server
from maas_operator.api.service import Service
from maas_operator.api.storage.database import Database, DatabaseDownError
from maas_operator.api.storage.lookup import KeyLookup
from maas_operator.api.storage.store import KeyStore
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.governance import ACCESS_KINDS
from maas_operator.dataplane.settings import Settings
from maas_operator.identity.authenticator import Authenticator
from maas_operator.identity.oidc import OidcTokens
from maas_operator.kube.client import Client, connect
from maas_operator.kube.feed import Feed, Watch
from maas_operator.kube.reviews import Reviews
from maas_operator.resources.kinds import AUTH_POLICY, SUBSCRIPTION

log = structlog.get_logger()

TIDY_SECONDS = 60

_LOOPBACK_ORIGINS = r"http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    metrics_port: int
    tls: ssl.SSLContext | None
    max_key_days: int | None
    debounce_seconds: int
    review_cache_size: int
    max_connections: int
    shutdown_delay: int
    allow_loopback_origins: bool
    tracer_provider: TracerProvider | None


async def run(settings: Settings, options: Options) -> None:
    stop = shutdown.requested()
    async with connect(user_agent="maas-api") as client:
        feed = Feed(client, Catalog(settings), _watches(settings))
        service = _assemble(client, feed, options)
        start_http_server(options.metrics_port, options.host or "0.0.0.0", service.metrics.registry)
        server = _server(service, options)
        async with feed.running(), asyncio.TaskGroup() as group:
            chores = [
                group.create_task(chore)
                for chore in (
                    service.database.follow(DatabaseUrl(client, settings.api_namespace).current),
                    service.lookup.answer_waiting(),
                    service.lookup.record_uses(),
                    _tidy(service),
                )
            ]
            serving = group.create_task(server.serve())
            gc.freeze()  # Modules live for good; the collector need not walk them.
            log.info("serving", port=options.port, tls=bool(options.tls))
            await stop.wait()
            server.should_exit = True
            await serving
            for chore in chores:
                chore.cancel()
        await service.lookup.flush_uses()
        await service.database.close()


def _watches(settings: Settings) -> list[Watch]:
    own = settings.subscription_namespace
    return [
        Watch(kind, namespace=own if kind in (SUBSCRIPTION, AUTH_POLICY) else "")
        for kind in ACCESS_KINDS
    ]


def _assemble(client: Client, feed: Feed, options: Options) -> Service:
    settings = feed.catalog.settings
    database = Database(options.max_connections)
    lookup = KeyLookup(database, settings.tenant_name, options.debounce_seconds)
    reviews = Reviews(client, options.review_cache_size)
    return Service(
        client=client,
        catalog=feed.catalog,
        synced=feed.synced,
        database=database,
        store=KeyStore(database, settings.tenant_name),
        lookup=lookup,
        reviews=reviews,
        authenticator=Authenticator(lookup, reviews, OidcTokens(), f"{settings.gateway.name}-sa"),
        metrics=Metrics(settings.tenant_name, reviews),
        fixed_key_days=options.max_key_days,
    )


def _server(service: Service, options: Options) -> Server:
    app: ASGIApp = Front(application(service, options.tracer_provider), service)
    if options.allow_loopback_origins:
        app = CORSMiddleware(
            app, allow_origin_regex=_LOOPBACK_ORIGINS, allow_methods=["*"], allow_headers=["*"]
        )
    return Server(app, options.host, options.port, options.tls, options.shutdown_delay)


async def _tidy(service: Service) -> None:
    while True:
        pause = 1
        with suppress(DatabaseDownError):
            # An older Go replica may still be minting keys during an upgrade.
            adopted = await service.store.adopt_tenantless()
            deleted = await service.store.delete_lapsed_ephemeral()
            if adopted or deleted:
                log.info("tidied keys", adopted=adopted, deleted=deleted)
            pause = TIDY_SECONDS
        await asyncio.sleep(pause)

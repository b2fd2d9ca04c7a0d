"""One kind, watched by a Kopf handler.

Each kind has a Kopf of its own, so that a CRD that comes or goes disturbs no other watch.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, cast

import aiohttp
import kopf
import msgspec
import structlog

from maas_operator import shutdown
from maas_operator.dataplane.catalog import version_of
from maas_operator.kube.client import ApiError, Client
from maas_operator.kube.mirror import Mirror
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind

log = structlog.get_logger()
# Kopf reports every retry of every watch as an error. We report a watch's trouble once.
logging.getLogger("kopf").setLevel(logging.CRITICAL)

_CRD_POLL_SECONDS = 3
_RETRY_SECONDS = 1
_RESTART_AFTER_SECONDS = 45


@dataclass(frozen=True)
class Watch:
    kind: AnyKind
    labels: dict[str, str] = field(default_factory=dict)
    namespace: str = ""
    name: str = ""
    has_label: str = ""
    """A label that must be present, with any value."""
    renew_seconds: int = 10
    """The stream is reopened this often, which bounds how long a mute one can hide a change."""

    def covers(self, raw: Object) -> bool:
        key, labels = Key.of(raw), raw["metadata"].get("labels", {})
        return (
            self.namespace in ("", key.namespace)
            and self.name in ("", key.name)
            and self.labels.items() <= labels.items()
            and self.has_label in ("", *labels)
        )


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: "list[_Page]" = []


class _NoDiffs(kopf.DiffBaseStorage):
    """Spares Kopf a deep copy of each event, for diffs that event handlers never get."""

    def build(self, **_: Any) -> Any:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class Watcher:
    def __init__(
        self, client: Client, mirror: Mirror, watch: Watch, discovering: asyncio.Semaphore
    ) -> None:
        self.watch = watch
        self._discovering = discovering
        self.synced = asyncio.Event()
        """Set once the first listing is in the catalog, or the kind is known to be missing."""
        self._client, self._mirror, self._kind = client, mirror, watch.kind
        self._confirmed = time.monotonic()
        self._trouble = ""
        self._restart = asyncio.Event()
        self._listed: set[Key] = set()
        self._unhandled: set[Key] = set()
        self._listing_complete = False
        self._listed_at = 0

    @property
    def age(self) -> float:
        """Seconds since the API server last answered for this kind."""
        return time.monotonic() - self._confirmed

    async def run(self) -> None:
        while True:
            try:
                if version := await self._client.served_version(self._kind):
                    await self._follow(version)
                else:
                    await self._note_missing()
                    await asyncio.sleep(_CRD_POLL_SECONDS)
            except ApiError as error:
                self._report(str(error))
                await asyncio.sleep(max(error.retry_after, _RETRY_SECONDS))

    async def _note_missing(self) -> None:
        catalog = self._mirror.catalog
        # Discovery lags while the API server starts, and a false "missing" would prune.
        path = f"{self._kind.collection(self.watch.namespace)}?limit=1"
        if catalog.serves(self._kind) and await self._client.find(path):
            return
        for key in catalog.keys(self._kind):
            catalog.remove(self._kind, key)
        catalog.set_served(self._kind, False)
        self._confirmed = time.monotonic()
        self.synced.set()

    async def _follow(self, version: str) -> None:
        """Runs Kopf until it stops, stalls or loses its CRD."""
        registry, kind = kopf.OperatorRegistry(), self._kind
        kopf.on.login(registry=registry)(self._login)
        kopf.on.event(kind.group, version, kind.plural, registry=registry)(self._on_event)
        self._restart.clear()
        tasks = list(
            await kopf.spawn_tasks(
                registry=registry,
                settings=self._kopf_settings(version),
                standalone=True,
                # Kopf would look up the user's name, which an arbitrary UID does not have.
                identity=cast(Any, "unused"),
                clusterwide=not self.watch.namespace,
                namespaces=[self.watch.namespace] if self.watch.namespace else [],
            )
        )
        shutdown.reclaim_signals()
        tasks.append(asyncio.create_task(self._restart.wait()))
        try:
            while True:
                done, _ = await asyncio.wait(
                    tasks, timeout=_RESTART_AFTER_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if done or self.age > _RESTART_AFTER_SECONDS:
                    break
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            self._report(repr(errors[0]))
        await asyncio.sleep(_RETRY_SECONDS)

    def _kopf_settings(self, version: str) -> kopf.OperatorSettings:
        watch, settings = self.watch, kopf.OperatorSettings()
        # Without a version, Kopf applies a selector only to the group's preferred one.
        resource = watch.kind.group, version, watch.kind.plural
        requirements = [f"{name}={value}" for name, value in watch.labels.items()]
        if selector := ",".join(filter(None, [*requirements, watch.has_label])):
            settings.watching.label_selectors[resource] = selector
        if watch.name:
            settings.watching.field_selectors[resource] = f"metadata.name={watch.name}"
        settings.watching.server_timeout = watch.renew_seconds
        settings.watching.client_timeout = watch.renew_seconds * 1.5
        settings.watching.chunk_size = 250
        settings.networking.request_timeout = 30
        settings.networking.error_backoffs = (0.1, 0.2, 0.5, *[1] * _RESTART_AFTER_SECONDS)
        settings.queueing.idle_timeout = 0.1
        settings.queueing.exit_timeout = 0
        settings.scanning.disabled = True
        settings.posting.enabled = False
        settings.process.ultimate_exiting_timeout = None
        settings.persistence.diffbase_storage = _NoDiffs()
        # Kopf strips this finalizer wherever it sees it, so it must be nobody's.
        settings.persistence.finalizer = "maas.opendatahub.io/unused"
        return settings

    async def _login(self, **_: Any) -> kopf.AiohttpSession:
        session = self._client.open_session(self._overhear)
        return kopf.AiohttpSession(server=self._client.server, aiohttp_session=session)

    async def _on_event(self, event: kopf.RawEvent, **_: Any) -> None:
        raw = cast(Object, event["object"])
        key = Key.of(raw)
        if event["type"] == "DELETED":
            self._mirror.record_absence(self.watch.covers, self._kind, key, version_of(raw))
        else:
            self._mirror.record_presence(self.watch.covers, raw)
        if self._unhandled:
            self._unhandled.discard(key)
            self._finish_listing()

    async def _overhear(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Kopf tells neither when a listing is complete nor what vanished while it was away."""
        try:
            if request.url.name != self._kind.plural:
                async with self._discovering:
                    response = await send(request)
                    await response.read()
                return response
            response = await send(request)
        except aiohttp.ClientError as error:
            self._report(f"cannot reach the API server: {error}")
            raise
        if not response.ok:
            self._report(f"the API server answered {response.status} {response.reason}")
            if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                self._restart.set()
            return response
        self._confirmed, self._trouble = time.monotonic(), ""
        if "watch" not in request.url.query:
            page = msgspec.json.decode(await response.read(), type=_Page)
            self._note_page(page, first="continue" not in request.url.query)
        return response

    def _note_page(self, page: _Page, first: bool) -> None:
        version = int(page.metadata.resource_version)
        if first:
            self._listed, self._unhandled = set(), set()
            if version < self._listed_at:
                self._mirror.rewind(self._kind, self._held(), self.watch.covers)
        keys = {Key(item.metadata.namespace, item.metadata.name) for item in page.items}
        self._listed |= keys
        self._unhandled |= keys
        self._listed_at, self._listing_complete = version, not page.metadata.next_page
        self._finish_listing()

    def _finish_listing(self) -> None:
        if self._listing_complete and not self._unhandled:
            for key in self._held() - self._listed:
                self._mirror.record_absence(self.watch.covers, self._kind, key, self._listed_at)
            self._listed = set()
            self._mirror.catalog.set_served(self._kind, True)
            self.synced.set()

    def _held(self) -> set[Key]:
        catalog = self._mirror.catalog
        return self._mirror.get_selected_keys(self.watch.covers, self._kind) | {
            key
            for key in catalog.keys(self._kind)
            if (raw := catalog.live(self._kind, key)) and self.watch.covers(raw)
        }

    def _report(self, trouble: str) -> None:
        if not self._trouble:
            log.warning("cannot watch; retrying", kind=self._kind.crd_name, cause=trouble)
        self._trouble = trouble

"""Every write that the operator makes. Each reply goes straight into the catalog."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any

import structlog

from maas_operator.controller import drift, metrics
from maas_operator.controller.reports import Event
from maas_operator.dataplane.catalog import version_of
from maas_operator.dataplane.generation import Plan, Ref
from maas_operator.kube.client import ApiError, Client
from maas_operator.kube.feed import Feed
from maas_operator.platform.marks import is_hands_off
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import EVENT, kind_of

log = structlog.get_logger()

_MAYBE_STALE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
_REMEMBERED_REPLIES = 1000


class ForeignObjectError(Exception):
    pass


class StaleError(Exception):
    """The object had changed. The catalog has the new version, so planning again will do."""


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Writer:
    def __init__(self, client: Client, feed: Feed, may_write: Callable[[], bool]) -> None:
        self._client, self._feed, self._may_write = client, feed, may_write
        # Where a webhook or an unknown default alters what we write, writing again is no use.
        self._altered: dict[Ref, tuple[Object, Object]] = {}

    def is_due(self, live: Object | None, wanted: Object) -> bool:
        if live is None:
            return True
        return (
            not is_hands_off(live)
            and "deletionTimestamp" not in live["metadata"]
            and drift.differs(live, wanted)
            and self._altered.get(Ref.of(wanted)) != (wanted, drift.content(live))
        )

    async def create(self, raw: Object) -> None:
        await self._send("create", Ref.of(raw), None, partial(self._client.create, raw))

    async def ensure(self, plan: Plan, live: Object | None, wanted: Object) -> None:
        ref, client = Ref.of(wanted), self._client
        if live is None and not ref.kind.whole_spec:
            # A watch that selects by label does not see a user's object of the same name.
            live = await client.get(*ref)
        if live and not plan.adopts(live):
            raise ForeignObjectError(
                f"{ref} exists and was not made by this operator. Delete it, or use another name."
            )
        if not self.is_due(live, wanted):
            return
        if live and not self._feed.covers(live) and (selector := self._selector(wanted)):
            # What is wanted may depend on what is there, so the plan must get to see it.
            await self.amend(live, {"metadata": {"labels": selector}})
            raise StaleError
        if not ref.kind.whole_spec:
            write = partial(client.apply, drift.with_digest(wanted))
        elif live:
            write = partial(client.patch, *ref, drift.spec_patch(live, wanted))
        else:
            write = partial(client.create, wanted)
        reply = await self._send("update" if live else "create", ref, live, write)
        self._altered.pop(ref, None)
        if drift.differs(reply, wanted):
            self._altered[ref] = wanted, drift.content(reply)
            if len(self._altered) > _REMEMBERED_REPLIES:
                del self._altered[next(iter(self._altered))]

    async def amend(self, live: Object, change: Object) -> None:
        """A merge patch, which fails if the object has changed meanwhile."""
        ref, version = Ref.of(live), {"resourceVersion": live["metadata"]["resourceVersion"]}
        patch = change | {"metadata": change.get("metadata", {}) | version}
        await self._send("amend", ref, live, partial(self._client.patch, *ref, patch))

    def authorization(self) -> str | None:
        return self._client.authorization()

    async def delete(self, live: Object) -> None:
        ref = Ref.of(live)
        write = partial(self._client.delete, *ref, live["metadata"]["uid"])
        await self._send("delete", ref, live, write)
        self._feed.mirror.forget(*ref, version_of(live))

    async def set_status(self, live: Object, status: Object) -> None:
        ref = Ref.of(live)
        patch = [drift.expects(live, "uid"), {"op": "add", "path": "/status", "value": status}]
        await self._send("status", ref, live, partial(self._client.patch, *ref, patch, "status"))

    async def set_finalizers(self, live: Object, finalizers: list[str]) -> None:
        # With the version, so that a finalizer that someone else just removed does not come back.
        ref, version = Ref.of(live), live["metadata"]["resourceVersion"]
        patch = {"metadata": {"finalizers": finalizers, "resourceVersion": version}}
        await self._send("finalizer", ref, live, partial(self._client.patch, *ref, patch))

    async def post(self, live: Object, event: Event) -> None:
        ref, moment = Ref.of(live), now()
        subject = {field: live[field] for field in ("apiVersion", "kind")} | ref.key._asdict()
        raw = EVENT.new(
            Key(ref.key.namespace or "default", ""),
            {"generateName": f"{ref.key.name[:200].rstrip('.-')}-"},
            involvedObject=subject | {"uid": live["metadata"]["uid"]},
            source={"component": labels.CONTROLLER},
            firstTimestamp=moment,
            lastTimestamp=moment,
            count=1,
            **event._asdict(),
        )
        try:
            await self._write("create", Ref.of(raw), partial(self._client.create, raw))
        except ApiError as error:
            # The status has the same news, and a terminating namespace takes no Event.
            log.info("could not post an Event", object=str(ref), cause=str(error))

    async def _send(
        self, verb: str, ref: Ref, basis: Object | None, write: Callable[[], Awaitable[Any]]
    ) -> Any:
        try:
            reply = await self._write(verb, ref, write)
        except ApiError as error:
            if error.status in _MAYBE_STALE and await self._has_changed(ref, basis):
                raise StaleError from error
            raise
        level = log.debug if verb in ("status", "finalizer") else log.info
        level("wrote", verb=verb, object=str(ref))
        self._observe(reply)
        return reply

    async def _write(self, verb: str, ref: Ref, write: Callable[[], Awaitable[Any]]) -> Any:
        if not self._may_write():
            # The process stood still past its Lease; the elector is about to cancel this task.
            await asyncio.Future()
        metrics.WRITES.labels(ref.kind.name, verb).inc()
        return await write()

    async def _has_changed(self, ref: Ref, basis: Object | None) -> bool:
        current = await self._client.get(*ref)
        if current is None and basis:
            self._feed.mirror.forget(*ref, version_of(basis))
        self._observe(current)
        return version_of(current) != version_of(basis)

    def _selector(self, raw: Object) -> dict[str, str]:
        """The labels that bring an object into view."""
        watches = (watcher.watch for watcher in self._feed.watchers)
        covering = (one for one in watches if one.kind is kind_of(raw) and one.covers(raw))
        return next((watch.labels for watch in covering), {})

    def _observe(self, raw: Object | None) -> None:
        if raw and self._feed.covers(raw):
            self._feed.mirror.observe(raw)

"""Copies objects into a catalog with bare watches, which cost less CPU than the operator's."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

import aiohttp
import msgspec

from maas_operator.dataplane.catalog import Catalog
from maas_operator.kube.client import ApiError, Client
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind, kind_of

_RETRY_SECONDS = 0.5
_LONGEST_EVENT = 4 << 20


def store(catalog: Catalog, raw: Object) -> None:
    """Keep an object unless a later version is known, as after a write of our own."""
    if catalog.version(kind_of(raw), Key.of(raw)) < int(raw["metadata"]["resourceVersion"]):
        raw["metadata"].pop("managedFields", None)
        catalog.put(raw)


async def mirror(client: Client, catalog: Catalog, kind: AnyKind, listed: asyncio.Event) -> None:
    """Follow one kind for ever, through restarts of the API server and a missing CRD."""
    async with client.open_session() as session:
        while True:
            with suppress(ApiError, aiohttp.ClientError, TimeoutError):
                page = await client.find(kind.collection())
                _replace_all(catalog, kind, page)
                listed.set()
                if page:
                    url = client.server + kind.collection()
                    await _watch(session, url, page["metadata"]["resourceVersion"], catalog, kind)
            await asyncio.sleep(_RETRY_SECONDS)


def _replace_all(catalog: Catalog, kind: AnyKind, page: Object | None) -> None:
    items = page["items"] if page else []
    for key in set(catalog.keys(kind)) - {Key.of(item) for item in items}:
        catalog.remove(kind, key)
    for item in items:
        store(catalog, {"apiVersion": kind.api_version, "kind": kind.name} | item)


async def _watch(
    session: aiohttp.ClientSession, url: str, version: str, catalog: Catalog, kind: AnyKind
) -> None:
    async with session.get(
        url,
        params={"watch": "true", "resourceVersion": version},
        timeout=aiohttp.ClientTimeout(),
        read_bufsize=_LONGEST_EVENT,
    ) as response:
        if response.status != HTTPStatus.OK:
            return
        async for line in response.content:
            event = msgspec.json.decode(line)
            if event["type"] == "ERROR":
                return
            if event["type"] == "DELETED":
                catalog.remove(kind, Key.of(event["object"]))
            else:
                store(catalog, event["object"])

"""Asks the key service which models a request's credential may call.

The stage before Kuadrant uses the result only to choose a route. Kuadrant authorizes that route.
"""

import hashlib
import sys
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path

import aiohttp
import msgspec
import structlog

from maas_operator.client_tls import build_client_context
from maas_operator.expiring import ExpiringCache

log = structlog.get_logger()

_FORWARDED_HEADERS = ("authorization", "x-api-key", "x-maas-subscription")
_TIMEOUT = aiohttp.ClientTimeout(total=2)
_CACHE_SECONDS = 5
_CACHE_SIZE = 1024


class _ListedModel(msgspec.Struct):
    owned_by: str


class _ModelList(msgspec.Struct):
    data: list[_ListedModel]


_get_tls_context = lru_cache(maxsize=1)(build_client_context)


class ModelListing:
    def __init__(self, session: aiohttp.ClientSession, url: str, ca_file: Path | None) -> None:
        if not url.startswith("https://"):
            raise ValueError(f"--key-service-url is {url}. It must start with https://.")
        self._session = session
        self._url = f"{url.removesuffix('/')}/v1/models"
        self._ca_file = ca_file
        self._cache = ExpiringCache[frozenset[str]](_CACHE_SIZE)

    async def list_models(self, headers: Mapping[str, str]) -> frozenset[str]:
        """Return each model's `namespace/name`; none if the key service rejects or fails."""
        forwarded = {name: headers[name] for name in _FORWARDED_HEADERS if name in headers}
        cache_key = hashlib.sha256(ascii(forwarded).encode()).digest()
        models = self._cache.get(cache_key)
        if models is None:
            try:
                models = await self._fetch_models(forwarded)
            except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
                # The error's text may quote a header, so only its type is logged.
                log.warning("GET /v1/models failed", url=self._url, error=type(error).__name__)
                return frozenset()
            self._cache.put(cache_key, models, _CACHE_SECONDS)
        return models

    async def _fetch_models(self, headers: Mapping[str, str]) -> frozenset[str]:
        # The file is read each time, because the CA may have been rotated.
        tls = _get_tls_context(ca_data=self._ca_file.read_text() if self._ca_file else None)
        async with self._session.get(
            self._url, headers=headers, ssl=tls, timeout=_TIMEOUT, allow_redirects=False
        ) as response:
            if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                return frozenset()
            response.raise_for_status()
            listing = msgspec.json.decode(await response.read(), type=_ModelList)
        return frozenset(sys.intern(model.owned_by) for model in listing.data)

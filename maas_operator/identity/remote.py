"""An authenticator for a process that has no database and asks the key service."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import msgspec

from maas_operator.client_tls import build_client_context
from maas_operator.dataplane.keys import SYNC_PATH, SyncReply, SyncRequest
from maas_operator.identity.authenticator import Authenticator
from maas_operator.identity.key_cache import TRUST_SECONDS, KeyCache
from maas_operator.identity.oidc import OidcTokens
from maas_operator.identity.verdicts import UnavailableError
from maas_operator.kube.client import Client
from maas_operator.kube.reviews import Reviews

_TIMEOUT = aiohttp.ClientTimeout(total=TRUST_SECONDS)
_decode = msgspec.json.Decoder(SyncReply).decode


class KeyService:
    def __init__(self, session: aiohttp.ClientSession, url: str, ca_file: Path | None) -> None:
        if not url.startswith("https://"):
            raise ValueError(f"The key service's URL must start with https://, unlike {url}.")
        self._session = session
        self._url = url.removesuffix("/") + SYNC_PATH
        self._ca_file = ca_file
        self._tls: ssl.SSLContext | None = None

    async def sync(self, request: SyncRequest) -> SyncReply:
        try:
            self._tls = self._tls or build_client_context(self._ca_file)
            async with self._session.post(
                self._url,
                data=msgspec.json.encode(request),
                ssl=self._tls,
                timeout=_TIMEOUT,
                allow_redirects=False,
                raise_for_status=True,
            ) as response:
                return _decode(await response.read())
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            if isinstance(error, aiohttp.ClientSSLError):
                self._tls = None  # The CA may have been rotated.
            raise UnavailableError(str(error) or "no answer in time") from error


@asynccontextmanager
async def authenticator(
    client: Client, url: str, ca_file: Path | None
) -> AsyncIterator[Authenticator]:
    """Without `ca_file`, the key service's certificate must pass the system's trust store."""
    async with aiohttp.ClientSession() as session:
        cache = KeyCache(KeyService(session, url, ca_file).sync)
        following = asyncio.create_task(cache.run())
        try:
            yield Authenticator(cache, Reviews(client), OidcTokens())
        finally:
            following.cancel()
            await asyncio.wait([following])

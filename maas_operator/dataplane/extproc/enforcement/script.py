"""Runs one Lua script on one Valkey connection, within a deadline."""

import asyncio
import hashlib
from collections.abc import Mapping
from typing import Any, cast

import libvalkey
from valkey.asyncio import ConnectionPool, SSLConnection
from valkey.exceptions import ConnectionError as ValkeyConnectionError
from valkey.exceptions import NoScriptError, ValkeyError

from maas_operator.client_tls import configure_client_context, read_trusted_certificates

TIMEOUT_SECONDS = 2.0


class ScriptError(Exception):
    """The script may or may not have run."""


class _TlsConnection(SSLConnection):
    """Applies our verification flags and TRUSTED_CA_FILE on top of the URL's `ssl_*` options."""

    _trusted_certificates: str | None = None

    def _connection_arguments(self) -> Mapping[str, Any]:
        if (certificates := read_trusted_certificates()) != self._trusted_certificates:
            self.ssl_context.context = None
            configure_client_context(self.ssl_context.get(), certificates)
            self._trusted_certificates = certificates
        return super()._connection_arguments()


class Script:
    """The script must bear being run twice with one argument."""

    def __init__(self, url: str, source: bytes) -> None:
        try:
            # The client's pool and retries would cost more CPU than the rest of a call.
            pool = ConnectionPool.from_url(url, socket_timeout=None, socket_keepalive=True)
            if pool.connection_class is SSLConnection:  # It would accept any host's certificate.
                pool.connection_kwargs.setdefault("ssl_check_hostname", True)
                pool.connection_class = _TlsConnection
            self._connection = pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError):  # Their messages may quote the password.
            raise ValueError(
                "The Valkey URL must look like redis://[user:password@]host[:port][/db], "
                "or rediss:// for TLS. Correct --valkey-url or VALKEY_URL."
            ) from None
        self._source = source
        self._digest = hashlib.sha1(source, usedforsecurity=False).hexdigest()

    async def run(self, argument: bytes) -> bytes:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                try:
                    return await self._call("EVALSHA", self._digest, argument)
                except (NoScriptError, ValkeyConnectionError):  # Valkey may have restarted.
                    return await self._call("EVAL", self._source, argument)
        except (ValkeyError, OSError, UnicodeError) as error:
            # A late answer must not be taken for the next one, and a failover needs a new peer.
            await self.close()
            raise ScriptError(str(error) or "no answer in time") from error

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _call(self, command: str, script: str | bytes, argument: bytes) -> bytes:
        packed = libvalkey.pack_command((command, script, 0, argument))
        await self._connection.send_packed_command([packed], check_health=False)
        return cast(bytes, await self._connection.read_response())

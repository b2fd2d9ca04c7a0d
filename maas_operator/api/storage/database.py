"""The connection to PostgreSQL, which follows its URL and says when it is down."""

import asyncio
import json
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

import asyncpg
import structlog

from maas_operator.api.storage.schema import migrate
from maas_operator.client_tls import get_shared_client_context

log = structlog.get_logger()

QUERY_SECONDS = 5
CHECK_SECONDS = 1

_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
# Options of libpq and pgx, which asyncpg would pass to the server as unknown settings.
_CLIENT_OPTIONS = (
    "channel_binding",
    "connect_timeout",
    "default_query_exec_mode",
    "description_cache_capacity",
    "keepalives",
    "pool_",
    "statement_cache_capacity",
)
_NON_CONTEXT_PARAMETERS = {"sslmode", "sslnegotiation"}


class DatabaseDownError(Exception):
    """The database gave no answer, so nothing is known."""


class Database:
    def __init__(self, max_connections: int) -> None:
        self._max_connections = max_connections
        self._pool: asyncpg.Pool[asyncpg.Record] | None = None
        self._url = ""

    async def fetch(
        self, query: str, *arguments: object, seconds: float = QUERY_SECONDS
    ) -> list[asyncpg.Record]:
        if self._pool is None:
            raise DatabaseDownError("not connected yet")
        try:
            async with self._pool.acquire(timeout=QUERY_SECONDS) as connection:
                try:
                    return await connection.fetch(query, *arguments, timeout=seconds)
                except TimeoutError:
                    connection.terminate()  # Releasing it would wait for a mute server.
                    raise
        except _FAILURES as error:
            raise DatabaseDownError(_describe(error)) from error

    async def healthy(self) -> bool:
        try:
            await self.fetch("SELECT FROM api_keys, maas_key_changes LIMIT 0")
        except DatabaseDownError:
            return False
        return True

    async def open(self, url: str) -> None:
        """Migrates the database at `url` and moves to it; on failure the old one stays in use."""
        dsn = _for_asyncpg(url)
        try:
            tls_context = _select_tls_context(dsn)
            await migrate(dsn, timeout=QUERY_SECONDS, ssl=tls_context)
            pool = await asyncpg.create_pool(
                dsn,
                min_size=1,
                max_size=self._max_connections,
                timeout=QUERY_SECONDS,
                ssl=tls_context,
                init=_speak_json,
                reset=_keep_session,
            )
        except (*_FAILURES, ValueError) as error:
            raise DatabaseDownError(_describe(error)) from None
        previous, self._pool, self._url = self._pool, pool, url
        await _drain(previous)

    async def close(self) -> None:
        await _drain(self._pool)

    async def follow(self, current_url: Callable[[], Awaitable[str]]) -> None:
        """Stays connected to whatever `current_url` says, through outages and rotations."""
        reported = ""
        while True:
            try:
                url = await current_url()
                if url != self._url or not await self.healthy():
                    await self.open(url)
                    log.info("database connected")
                reported = ""
            except DatabaseDownError as error:
                if str(error) != reported:
                    log.error("cannot connect to the database", cause=(reported := str(error)))
            await asyncio.sleep(CHECK_SECONDS)


def _for_asyncpg(url: str) -> str:
    base, _, query = url.partition("?")
    kept = [option for option in parse_qsl(query) if not option[0].startswith(_CLIENT_OPTIONS)]
    return f"{base}?{urlencode(kept)}"


def _select_tls_context(dsn: str) -> ssl.SSLContext | None:
    """Return our context for `sslmode=verify-full`, or None if asyncpg must build one from `dsn`.

    asyncpg ignores the system's CAs, and ignores the `ssl*` parameters when it is given a context.
    """
    parameters = dict(parse_qsl(dsn.partition("?")[2]))
    tls_parameters = {name for name in parameters if name.startswith("ssl")}
    if parameters.get("sslmode") == "verify-full" and tls_parameters <= _NON_CONTEXT_PARAMETERS:
        return get_shared_client_context("postgresql")
    return None


def _describe(error: Exception) -> str:
    if isinstance(error, asyncpg.ClientConfigurationError):
        return f"invalid connection parameters: {error.args[0]}"
    if isinstance(error, ValueError) and not isinstance(error, ssl.SSLError):
        # The parser's own message may quote the password.
        return "the URL is malformed; write postgresql://user:password@host:port/database"
    cause = error.args[0] if isinstance(error, asyncpg.PostgresError) else error
    return f"{type(error).__name__}: {cause}"


async def _speak_json(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    await connection.set_type_codec(
        "jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog"
    )


async def _keep_session(connection: Any) -> None:
    """No query changes its session, so the pool's reset would be a wasted round trip."""


async def _drain(pool: "asyncpg.Pool[asyncpg.Record] | None") -> None:
    if pool is not None:
        with suppress(*_FAILURES):
            await asyncio.wait_for(pool.close(), QUERY_SECONDS)  # Terminates when cancelled.

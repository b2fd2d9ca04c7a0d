"""Brings any database, new or written by the Go service, to the schema that both can use.

Steps are chosen by looking at the database, not at its version: the Go service has shipped two
different migrations under one number. A database that lacks nothing sees no DDL, so a starting
replica takes no lock that would stall the others.
"""

import asyncio
import zlib
from importlib import resources
from typing import Any

import asyncpg

from maas_operator.dataplane.settings import DEFAULT_TENANT

ADOPT_TENANTLESS = f"UPDATE api_keys SET tenant = '{DEFAULT_TENANT}' WHERE tenant = ''"
"""Keys from before there were tenants belong to the default one."""

GO_VERSION = 6
OLDEST_GO_VERSION = 4

_TABLE = """
    CREATE TABLE api_keys (
        id text PRIMARY KEY,
        username text NOT NULL,
        name text NOT NULL,
        description text,
        key_hash text NOT NULL,
        status text NOT NULL DEFAULT 'active',
        user_groups text[] NOT NULL,
        created_at timestamptz NOT NULL DEFAULT now(),
        expires_at timestamptz,
        last_used_at timestamptz,
        CONSTRAINT api_keys_status_check CHECK (status IN ('active', 'revoked', 'expired'))
    )
"""

# What to look for, in the words of _INVENTORY, and what to run when it is absent.
_STEPS = {
    "column id": _TABLE,
    "column ephemeral": "ALTER TABLE api_keys ADD ephemeral boolean NOT NULL DEFAULT false",
    "column subscription": """
        ALTER TABLE api_keys ADD subscription text NOT NULL DEFAULT '';
        ALTER TABLE api_keys ALTER subscription DROP DEFAULT
    """,
    "column tenant": "ALTER TABLE api_keys ADD tenant text NOT NULL DEFAULT ''",
    f"default tenant '{DEFAULT_TENANT}'::text": (
        f"ALTER TABLE api_keys ALTER tenant SET DEFAULT '{DEFAULT_TENANT}'"
    ),
    "column labels": "ALTER TABLE api_keys ADD labels jsonb",
    "constraint api_keys_labels_is_object": """
        ALTER TABLE api_keys ADD CONSTRAINT api_keys_labels_is_object
        CHECK (labels IS NULL OR jsonb_typeof(labels) = 'object')
    """,
    "trigger maas_keys_updated": resources.files(__package__).joinpath("changes.sql").read_text(),
}

_UNIQUE_INDEX = "idx_api_keys_key_hash_tenant"
_INDEXES = {
    _UNIQUE_INDEX: "(key_hash, tenant)",
    "idx_api_keys_username_created": "(username, created_at DESC)",
    "idx_api_keys_tenant_username_created": "(tenant, username, created_at DESC)",
    "idx_api_keys_last_used": "(last_used_at) WHERE last_used_at IS NOT NULL",
    "idx_api_keys_ephemeral_expired": "(status, expires_at) WHERE ephemeral = true",
    "idx_api_keys_user_groups": "USING gin (user_groups)",
    "idx_api_keys_labels_gin": "USING gin (labels jsonb_path_ops)",
}
_SUPERSEDED_INDEXES = ("idx_api_keys_key_hash", "idx_api_keys_tenant")

_INVENTORY = """
    WITH keys AS (SELECT to_regclass('api_keys') AS id)
    SELECT 'column ' || attname FROM pg_attribute, keys WHERE attrelid = id
    UNION SELECT 'default ' || attname || ' ' || pg_get_expr(adbin, adrelid)
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum), keys
        WHERE adrelid = id
    UNION SELECT 'constraint ' || conname FROM pg_constraint, keys WHERE conrelid = id
    UNION SELECT 'trigger ' || tgname FROM pg_trigger, keys WHERE tgrelid = id
    UNION SELECT 'index ' || relname FROM pg_index JOIN pg_class ON oid = indexrelid, keys
        WHERE indrelid = id AND indisvalid
"""


def lock_id(schema: str, database: str) -> int:
    """The advisory lock of golang-migrate, so that we and the Go service take turns."""
    return zlib.crc32(f"{schema}\0schema_migrations\0{database}".encode()) * 1486364155 % 2**32


async def migrate(url: str, **options: Any) -> None:
    connection = await asyncpg.connect(url, **options)
    try:
        (place,) = await connection.fetch("SELECT current_schema(), current_database()")
        # Waiting inside pg_advisory_lock would deadlock with the holder's concurrent index build.
        while not await connection.fetchval("SELECT pg_try_advisory_lock($1)", lock_id(*place)):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        present = {row[0] for row in await connection.fetch(_INVENTORY)}
        for statement in _statements(present):
            await connection.execute(statement)
        await connection.execute(ADOPT_TENANTLESS)
        await _record_version(connection)
    finally:
        connection.terminate()  # Ending the session releases the lock.


def _statements(present: set[str]) -> list[str]:
    statements = [statement for part, statement in _STEPS.items() if part not in present]
    for name, definition in _INDEXES.items():
        if f"index {name}" not in present:
            kind = "UNIQUE INDEX" if name == _UNIQUE_INDEX else "INDEX"
            # An interrupted build leaves an invalid index under the name.
            statements.append(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
            statements.append(f"CREATE {kind} CONCURRENTLY {name} ON api_keys {definition}")
    superseded = (name for name in _SUPERSEDED_INDEXES if f"index {name}" in present)
    return statements + [f"DROP INDEX CONCURRENTLY {name}" for name in superseded]


async def _record_version(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    """A Go release refuses a version above its own, so a clean one that it wrote stays."""
    async with connection.transaction():
        await connection.execute(
            "CREATE TABLE IF NOT EXISTS schema_migrations"
            " (version bigint NOT NULL PRIMARY KEY, dirty boolean NOT NULL)"
        )
        await connection.execute(
            "DELETE FROM schema_migrations WHERE version < $1 OR (dirty AND version <= $2)",
            OLDEST_GO_VERSION,
            GO_VERSION,
        )
        await connection.execute(
            "INSERT INTO schema_migrations SELECT $1, false"
            " WHERE NOT EXISTS (SELECT FROM schema_migrations)",
            GO_VERSION,
        )

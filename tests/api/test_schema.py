"""Every database that the Go service can leave behind opens whole, and stays open to it."""

import asyncio
from contextlib import asynccontextmanager

import asyncpg
import pytest

from maas_operator.api.storage.database import Database, DatabaseDownError
from maas_operator.api.storage.lookup import KeyLookup
from maas_operator.api.storage.schema import lock_id, migrate
from maas_operator.dataplane import keys
from maas_operator.dataplane.keys import SyncRequest
from tests.support.waiting import wait_until_async

DIGEST = keys.digest("sk-oai-Ab3_xyZ9")

SECOND = f"""
    CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean NOT NULL);
    INSERT INTO schema_migrations VALUES (2, false);
    CREATE TABLE api_keys (
        id text PRIMARY KEY, username text NOT NULL, name text NOT NULL, description text,
        key_hash text NOT NULL,
        status text NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'revoked', 'expired')),
        user_groups text[] NOT NULL, created_at timestamptz NOT NULL DEFAULT now(),
        expires_at timestamptz, last_used_at timestamptz, ephemeral boolean NOT NULL DEFAULT false
    );
    CREATE UNIQUE INDEX idx_api_keys_key_hash ON api_keys (key_hash);
    CREATE INDEX idx_api_keys_username_created ON api_keys (username, created_at DESC);
    CREATE INDEX idx_api_keys_last_used ON api_keys (last_used_at) WHERE last_used_at IS NOT NULL;
    CREATE INDEX idx_api_keys_user_groups ON api_keys USING gin (user_groups);
    CREATE INDEX idx_api_keys_ephemeral_expired ON api_keys (status, expires_at)
        WHERE ephemeral = true;
    INSERT INTO api_keys (id, username, name, key_hash, user_groups)
    VALUES ('1', 'u', 'old', '{DIGEST}', '{{g}}');
"""
SUBSCRIBED = f"""{SECOND}
    ALTER TABLE api_keys ADD subscription text NOT NULL DEFAULT 'free';
    ALTER TABLE api_keys ALTER subscription DROP DEFAULT;
"""
TENANTLESS = f"""{SUBSCRIBED}
    ALTER TABLE api_keys ADD tenant text NOT NULL DEFAULT '';
    CREATE INDEX idx_api_keys_tenant ON api_keys (tenant);
    UPDATE schema_migrations SET version = 4;
"""
LAST_STEPS = """
    DROP INDEX idx_api_keys_key_hash;
    CREATE UNIQUE INDEX idx_api_keys_key_hash_tenant ON api_keys (key_hash, tenant);
    ALTER TABLE api_keys ADD labels jsonb, ADD CONSTRAINT api_keys_labels_is_object
        CHECK (labels IS NULL OR jsonb_typeof(labels) = 'object');
    CREATE INDEX idx_api_keys_labels_gin ON api_keys USING gin (labels jsonb_path_ops);
    UPDATE schema_migrations SET version = 6;
"""
NEWEST = f"""{SUBSCRIBED}
    ALTER TABLE api_keys ADD tenant text NOT NULL DEFAULT 'models-as-a-service';
    CREATE INDEX idx_api_keys_tenant_username_created
        ON api_keys (tenant, username, created_at DESC);
    {LAST_STEPS}
"""
INTERRUPTED = f"""{NEWEST}
    UPDATE schema_migrations SET dirty = true;
    UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'idx_api_keys_labels_gin'::regclass;
"""

SHAPE = """
    SELECT concat_ws(' ', column_name, data_type, is_nullable, column_default)
        FROM information_schema.columns WHERE table_name = 'api_keys'
    UNION SELECT pg_get_indexdef(indexrelid) || indisvalid
        FROM pg_index WHERE indrelid = 'api_keys'::regclass
    UNION SELECT conname || pg_get_constraintdef(oid)
        FROM pg_constraint WHERE conrelid = 'api_keys'::regclass
    ORDER BY 1
"""


@asynccontextmanager
async def connected(url):
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()


@pytest.fixture
async def sql(database_url):
    async with connected(database_url) as connection:
        yield connection


@pytest.fixture
async def database():
    database = Database(2)
    yield database
    await database.close()


@pytest.fixture(scope="module")
def go_shape(postgres):
    async def read():
        async with connected(postgres.create_database("go_shape")) as connection:
            await connection.execute(NEWEST)
            return await connection.fetch(SHAPE)

    return asyncio.run(read())


@pytest.mark.parametrize(
    ("before", "version", "subscription"),
    [
        pytest.param("SELECT", 6, None, id="empty"),
        pytest.param(SECOND, 6, None, id="before subscriptions"),
        pytest.param(TENANTLESS, 4, "free", id="before tenants"),
        pytest.param(TENANTLESS + LAST_STEPS, 6, "free", id="upgraded by the Go service"),
        pytest.param(NEWEST, 6, "free", id="newest"),
        pytest.param(INTERRUPTED, 6, "free", id="interrupted"),
    ],
)
async def test_it_ends_in_the_go_schema(
    database_url, sql, database, go_shape, before, version, subscription
):
    await sql.execute(before)
    await database.open(database_url)
    assert await sql.fetch(SHAPE) == go_shape
    assert list(map(tuple, await sql.fetch("TABLE schema_migrations"))) == [(version, False)]
    reply = await KeyLookup(database, "models-as-a-service", 60).sync(SyncRequest(None, [DIGEST]))
    expected = {DIGEST: keys.KeyOwner("u", ("g",), subscription, None)} if subscription else {}
    assert reply.owners == expected
    assert await sql.fetchval("SELECT count(*) FROM api_keys") == (before != "SELECT")


async def test_replicas_may_start_at_once(database_url, sql, go_shape):
    await asyncio.gather(*(migrate(database_url) for _ in range(4)))
    assert await sql.fetch(SHAPE) == go_shape


async def test_it_waits_for_the_go_services_lock(database_url, sql):
    assert lock_id("public", "maas") == 3787702691
    lock = lock_id("public", await sql.fetchval("SELECT current_database()"))
    await sql.execute("SELECT pg_advisory_lock($1)", lock)
    migration = asyncio.create_task(migrate(database_url))
    waiting = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT pg_try_advisory_lock%'"
    await wait_until_async(lambda: sql.fetch(waiting))
    assert await sql.fetchval("SELECT to_regclass('api_keys')") is None
    await sql.execute("SELECT pg_advisory_unlock($1)", lock)
    await migration


async def test_a_second_start_waits_for_no_open_transaction(database_url, sql):
    await migrate(database_url)
    async with sql.transaction():
        await sql.execute("LOCK api_keys IN ROW EXCLUSIVE MODE")
        await migrate(database_url, command_timeout=30)


async def test_a_url_written_for_the_go_service(database_url, sql, database):
    await sql.execute("CREATE SCHEMA maas")
    await database.open(f"{database_url}&connect_timeout=5&pool_max_conns=3&search_path=maas")
    assert await database.healthy()
    assert await sql.fetchval("SELECT count(*) FROM maas.api_keys") == 0


async def test_a_malformed_url_is_not_quoted(database):
    with pytest.raises(DatabaseDownError, match="malformed") as raised:
        await database.open("postgresql://127.0.0.1:hunter2/maas")
    assert "hunter2" not in str(raised.value)


class TestChangeLog:
    @pytest.fixture
    async def changes(self, database_url, database, sql):
        """Gives the digests that changed since it was last called."""
        await database.open(database_url)
        await sql.execute(
            "INSERT INTO api_keys (id, username, name, key_hash, user_groups, subscription)"
            " SELECT n, 'u', 'n', n, '{}', 'free' FROM generate_series(1, 1500) n"
        )
        lookup = KeyLookup(database, "models-as-a-service", 60)
        cursor = None

        async def read():
            nonlocal cursor
            reply = await lookup.sync(SyncRequest(cursor, []))
            cursor = reply.cursor
            return reply.changed

        assert await read() is None
        return read

    @pytest.mark.parametrize(
        ("statement", "changed"),
        [
            ("UPDATE api_keys SET status = 'revoked' WHERE id = '1'", ["1"]),
            ("UPDATE api_keys SET user_groups = '{g}' WHERE id = '2'", ["2"]),
            ("UPDATE api_keys SET expires_at = now() WHERE id = '3'", ["3"]),
            ("DELETE FROM api_keys WHERE id = '4'", ["4"]),
            ("UPDATE api_keys SET last_used_at = now()", []),
            ("UPDATE api_keys SET status = 'revoked'", None),
            ("TRUNCATE api_keys", None),
            # What a database restored from a backup looks like.
            ("UPDATE maas_key_changes SET stamp = 1", None),
        ],
    )
    async def test_whoever_writes_is_logged(self, changes, sql, statement, changed):
        await sql.execute(statement)
        assert await changes() == changed
        assert await changes() == []

    async def test_a_reader_that_fell_behind_starts_anew(self, changes, sql):
        revoke = "UPDATE api_keys SET status = 'revoked' WHERE id = $1"
        await sql.executemany(revoke, [[str(n)] for n in range(1, 301)])
        assert await sql.fetchval("SELECT count(*) FROM maas_key_changes") == 256
        assert await changes() is None

    async def test_a_slow_commit_is_not_skipped(self, changes, sql, database):
        revoke = "UPDATE api_keys SET status = 'revoked' WHERE id = $1"
        async with sql.transaction():
            await sql.execute(revoke, "1")
            second = asyncio.create_task(database.fetch(revoke, "2", seconds=60))
            await wait_until_async(lambda: sql.fetch("SELECT FROM pg_locks WHERE NOT granted"))
            assert await changes() == []
        await second
        assert await changes() == ["1", "2"]

"""One tenant's keys: minting, finding, revoking and clearing out."""

import uuid
from collections.abc import Sequence
from datetime import datetime

import asyncpg

from maas_operator.api.key_bodies import ApiKey, CreateKey, Filters, KeyPage, SearchKeys
from maas_operator.api.storage.database import Database
from maas_operator.api.storage.schema import ADOPT_TENANTLESS

BULK_SECONDS = 120

STATUS = "CASE WHEN status = 'active' AND expires_at <= now() THEN 'expired' ELSE status END"
"""What a key's status is in effect: nothing rewrites a row when it lapses."""

_KEY = f"""
    id, name, nullif(description, '') AS description, username,
    nullif(subscription, '') AS subscription, tenant, created_at AS creation_date,
    expires_at AS expiration_date, {STATUS} AS status, last_used_at, ephemeral, labels
"""

_CONDITIONS = {
    "username": "username = {}",
    "status": f"{STATUS} = ANY({{}})",
    "subscription": "subscription = {}",
    "labels_contain": "labels @> {}",
    "created_after": "created_at > {}",
    "created_before": "created_at < {}",
    "expires_after": "expires_at > {}",
    "expires_before": "expires_at < {}",
    "last_used_after": "last_used_at > {}",
    "name_contains": "strpos(lower(name), lower({})) > 0",
    "description_contains": "strpos(lower(description), lower({})) > 0",
    "has_expiration": "(expires_at IS NOT NULL) = {}",
    "has_been_used": "(last_used_at IS NOT NULL) = {}",
}


class KeyStore:
    """Tenants share the table, so every statement names this one."""

    def __init__(self, database: Database, tenant: str) -> None:
        self._database = database
        self._tenant = tenant

    async def add(
        self,
        request: CreateKey,
        *,
        digest: str,
        username: str,
        groups: Sequence[str],
        created_at: datetime,
        expires_at: datetime,
    ) -> str:
        """Returns the new key's id."""
        key_id = str(uuid.uuid4())
        await self._database.fetch(
            """
            INSERT INTO api_keys (
                id, tenant, key_hash, username, user_groups, created_at, expires_at,
                name, description, ephemeral, subscription, labels
            ) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
            """,
            *(key_id, self._tenant, digest, username, groups, created_at, expires_at),
            *(request.name, request.description, request.ephemeral, request.subscription),
            request.labels or None,
        )
        return key_id

    async def get(self, key_id: str) -> ApiKey | None:
        query = f"SELECT {_KEY} FROM api_keys WHERE tenant = $1 AND id = $2"
        return _only(await self._database.fetch(query, self._tenant, key_id))

    async def has_digest(self, key_id: str, digest: str) -> bool:
        query = "SELECT FROM api_keys WHERE tenant = $1 AND id = $2 AND key_hash = $3"
        return bool(await self._database.fetch(query, self._tenant, key_id, digest))

    async def revoke(self, key_id: str) -> ApiKey | None:
        """None unless the key was active."""
        query = f"""
            UPDATE api_keys SET status = 'revoked'
            WHERE tenant = $1 AND id = $2 AND {STATUS} = 'active' RETURNING {_KEY}
        """
        return _only(await self._database.fetch(query, self._tenant, key_id))

    async def search(self, request: SearchKeys) -> KeyPage:
        where, arguments = self._where(request.filters)
        sort, page = request.sort, request.pagination
        order = f"{sort.by or 'created_at'} {sort.order or 'desc'}"
        rows = await self._database.fetch(
            f"SELECT {_KEY} FROM api_keys WHERE {where} ORDER BY {order} NULLS LAST, id"
            f" LIMIT ${len(arguments) + 1} OFFSET ${len(arguments) + 2}",
            *arguments,
            page.limit + 1,
            page.offset,
        )
        keys = [ApiKey(**row) for row in rows[: page.limit]]
        return KeyPage(data=keys, has_more=len(rows) > page.limit)

    async def revoke_all(
        self, *, username: str = "", subscription: str = "", dry_run: bool = False
    ) -> int:
        """Counts the active keys that it revokes, or would."""
        scope = {"username": username, "subscription": subscription}
        where, arguments = self._where(
            Filters(status=["active"]).model_copy(update={**scope, "include_ephemeral": True})
        )
        if dry_run:
            return await self._count(f"SELECT FROM api_keys WHERE {where}", *arguments)
        update = f"UPDATE api_keys SET status = 'revoked' WHERE {where} RETURNING 1"
        return await self._count(update, *arguments)

    async def delete_lapsed_ephemeral(self) -> int:
        return await self._count(
            "DELETE FROM api_keys WHERE tenant = $1 AND ephemeral"
            " AND expires_at < now() - interval '30 minutes' RETURNING 1",
            self._tenant,
        )

    async def adopt_tenantless(self) -> int:
        return await self._count(f"{ADOPT_TENANTLESS} RETURNING 1")

    async def _count(self, statement: str, *arguments: object) -> int:
        query = f"WITH affected AS ({statement}) SELECT count(*) FROM affected"
        (row,) = await self._database.fetch(query, *arguments, seconds=BULK_SECONDS)
        return int(row["count"])

    def _where(self, filters: Filters) -> tuple[str, list[object]]:
        conditions = ["tenant = $1"] + ([] if filters.include_ephemeral else ["NOT ephemeral"])
        arguments: list[object] = [self._tenant]
        for field, condition in _CONDITIONS.items():
            value = getattr(filters, field)
            if value or value is False:
                arguments.append(value)
                conditions.append(condition.format(f"${len(arguments)}"))
        return " AND ".join(conditions), arguments


def _only(rows: list[asyncpg.Record]) -> ApiKey | None:
    return ApiKey(**rows[0]) if rows else None

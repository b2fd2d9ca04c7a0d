"""Minting, finding and revoking API keys."""

import hashlib
import time
from datetime import UTC, datetime
from typing import Annotated

import structlog
from fastapi import APIRouter, Path, Request

from maas_operator.api import minting
from maas_operator.api.failures import Family, RequestFailedError
from maas_operator.api.key_bodies import (
    ApiKey,
    BulkRevoke,
    CreatedKey,
    CreateKey,
    KeyLimits,
    KeyPage,
    Revoked,
    SearchKeys,
)
from maas_operator.api.routes.callers import Parts, Verified, is_admin
from maas_operator.api.service import Service
from maas_operator.dataplane import keys
from maas_operator.dataplane.access import Caller
from maas_operator.durations import format_duration
from maas_operator.identity.authenticator import api_key

log = structlog.get_logger()
router = APIRouter(prefix="/v1/api-keys", tags=[Family.KEYS])

KeyId = Annotated[str, Path(alias="id")]

_ONLY_ITSELF = "an API key can revoke only itself; use your token"


@router.post("", status_code=201, response_model_exclude_none=True)
async def create_key(
    body: CreateKey, request: Request, caller: Verified, service: Parts
) -> CreatedKey:
    """Mints a key for the caller, who must sign in with a token."""
    if api_key(request.headers):
        # A leaked key could otherwise outlive its own expiry and revocation.
        raise RequestFailedError(403, "an API key cannot create keys; use your token")
    minting.check_groups(caller)
    created_at = datetime.now(UTC)
    expires_at = created_at + minting.lifetime(body, service.max_key_days)
    subscription = minting.paying_subscription(service.catalog, caller, body.subscription)
    name = body.name or f"ephemeral-{time.time_ns()}"
    key = keys.generate()
    key_id = await service.store.add(
        body.model_copy(update={"name": name, "subscription": subscription}),
        digest=str(keys.digest(key)),
        username=caller.username,
        groups=caller.groups,
        created_at=created_at,
        expires_at=expires_at,
    )
    _audit(service, "create", caller, keyId=key_id)
    return CreatedKey(
        key=key,
        key_prefix=keys.display_prefix(key),
        id=key_id,
        name=name,
        subscription=subscription,
        created_at=created_at,
        expires_at=expires_at,
        ephemeral=body.ephemeral,
        labels=body.labels or None,
    )


@router.get("/config")
async def key_limits(_: Verified, service: Parts) -> KeyLimits:
    """How long a key may live."""
    return KeyLimits(
        max_expiration_days=service.max_key_days,
        ephemeral_max_expiration=format_duration(minting.EPHEMERAL_SECONDS),
    )


@router.post("/search", response_model_exclude_none=True)
async def search_keys(
    body: SearchKeys, request: Request, caller: Verified, service: Parts
) -> KeyPage:
    """The caller's keys; for an admin, anyone's."""
    wanted = body.filters.username
    if wanted != caller.username and not await is_admin(service, request, caller):
        if wanted:
            raise RequestFailedError(403, "non-admin users can only search their own API keys")
        own = body.filters.model_copy(update={"username": caller.username})
        body = body.model_copy(update={"filters": own})
    return await service.store.search(body)


@router.post("/bulk-revoke", response_model_exclude_none=True)
async def revoke_keys(
    body: BulkRevoke, request: Request, caller: Verified, service: Parts
) -> Revoked:
    """Revokes the active keys of a user, of a subscription, or of a user in a subscription."""
    if api_key(request.headers):
        raise RequestFailedError(403, _ONLY_ITSELF)
    only_own = body.username == caller.username and not body.subscription
    if not only_own and not await is_admin(service, request, caller):
        message = "Access denied: admin privileges required for this bulk revoke operation"
        raise RequestFailedError(403, message)
    count = await service.store.revoke_all(
        username=body.username, subscription=body.subscription, dry_run=body.dry_run
    )
    targets = {"user": body.username, "subscription": body.subscription}
    scope = " in ".join(f"{kind} {name}" for kind, name in targets.items() if name)
    if body.dry_run:
        message = f"Dry run: {count} active key(s) would be revoked for {scope}"
        return Revoked(revoked_count=count, message=message, dry_run=True)
    hidden = {f"target{kind.title()}": _redacted(name) for kind, name in targets.items()}
    _audit(service, "bulk-revoke", caller, revokedCount=count, **hidden)
    message = f"Successfully revoked {count} active API key(s) for {scope}"
    return Revoked(revoked_count=count, message=message)


@router.get("/{id}", response_model_exclude_none=True)
async def get_key(key_id: KeyId, request: Request, caller: Verified, service: Parts) -> ApiKey:
    """A key's description, for its owner or an admin."""
    key = None if "\0" in key_id else await service.store.get(key_id)
    if key is None or (
        key.username != caller.username and not await is_admin(service, request, caller)
    ):
        raise _not_found()
    return key


@router.delete("/{id}", response_model_exclude_none=True)
async def revoke_key(key_id: KeyId, request: Request, caller: Verified, service: Parts) -> ApiKey:
    """Revokes an active key, for its owner or an admin. An API key can revoke only itself."""
    await get_key(key_id, request, caller, service)
    digest = keys.digest(api_key(request.headers))
    if digest and not await service.store.has_digest(key_id, digest):
        raise RequestFailedError(403, _ONLY_ITSELF)
    revoked = await service.store.revoke(key_id)
    if revoked is None:
        raise _not_found()
    _audit(service, "revoke", caller, keyId=key_id)
    return revoked


def _not_found() -> RequestFailedError:
    """Also for someone else's key, so that nobody learns which ids exist."""
    return RequestFailedError(404, "API key not found")


def _audit(service: Service, action: str, caller: Caller, **facts: object) -> None:
    tenant = service.catalog.settings.tenant_name
    fields = {"action": action, "actor": _redacted(caller.username), "tenant": tenant, **facts}
    log.info("audit", **{f"audit.{name}": value for name, value in fields.items()})


def _redacted(name: str) -> str:
    """Lets someone who knows a name find its lines."""
    return name and f"sha256:{hashlib.sha256(name.encode()).hexdigest()[:12]}"

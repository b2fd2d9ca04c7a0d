"""Internal routes that change data, for the operator alone."""

import structlog
from fastapi import APIRouter, Depends

from maas_operator.api.failures import Family, RequestFailedError
from maas_operator.api.key_bodies import Deleted, Revoked
from maas_operator.api.routes.callers import Parts, require_operator

log = structlog.get_logger()
router = APIRouter(
    prefix="/internal/v1", tags=[Family.KEYS], dependencies=[Depends(require_operator)]
)


@router.post("/api-keys/cleanup")
async def delete_lapsed_keys(service: Parts) -> Deleted:
    """Deletes ephemeral keys that lapsed over 30 minutes ago, as the service does by itself."""
    count = await service.store.delete_lapsed_ephemeral()
    message = f"Successfully deleted {count} expired ephemeral key(s)"
    return Deleted(deleted_count=count, message=message)


@router.delete("/tenants/{tenant}/api-keys", response_model_exclude_none=True)
async def revoke_tenant_keys(tenant: str, service: Parts) -> Revoked:
    """Revokes every key of a tenant that is being removed."""
    if tenant != service.catalog.settings.tenant_name:
        raise RequestFailedError(400, "tenant mismatch")
    count = await service.store.revoke_all()
    log.info("revoked all keys", tenant=tenant, count=count)
    message = f"Successfully revoked {count} active API key(s) for tenant {tenant}"
    return Revoked(revoked_count=count, message=message)

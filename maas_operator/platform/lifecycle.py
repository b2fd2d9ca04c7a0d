"""How far a tenant, or the whole installation, is on its way out."""

from datetime import datetime

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import Tenancy, declaration
from maas_operator.resources.ai_tenant import AITenant
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import DEPLOYMENT
from maas_operator.resources.labels import CONTROLLER

KEYS_REVOKED = "maas.opendatahub.io/api-keys-revoked"
TEARDOWN_REQUESTED = "maas.opendatahub.io/teardown-requested"


def operator_deployment(settings: Settings) -> Key:
    return Key(settings.controller_namespace, CONTROLLER)


def is_tearing_down(catalog: Catalog) -> bool:
    own = catalog.get(DEPLOYMENT, operator_deployment(catalog.settings))
    return own is not None and own.metadata.annotations.get(TEARDOWN_REQUESTED) == "true"


def keys_are_revoked(ai_tenant: AITenant) -> bool:
    return ai_tenant.metadata.annotations.get(KEYS_REVOKED) == "true"


def is_overdue(catalog: Catalog, ai_tenant: AITenant) -> bool:
    """Whether its deletion has taken so long that it goes on without the revocation."""
    patience = catalog.settings.deletion_timeout
    if not (patience and ai_tenant.terminating):
        return False
    began = datetime.fromisoformat(ai_tenant.metadata.deletion_timestamp)
    return clock(catalog).reached(began.timestamp() + patience)


def is_released(catalog: Catalog, ai_tenant: AITenant) -> bool:
    """Whether what was made for it may go. The key service is needed to revoke the keys."""
    return ai_tenant.terminating and (keys_are_revoked(ai_tenant) or is_overdue(catalog, ai_tenant))


def leaving(catalog: Catalog, tenant: Tenancy) -> AITenant | None:
    """Its AITenant, if that is being deleted. The default tenant lives on without one."""
    if tenant.name == catalog.settings.tenant_name:
        return None
    ai_tenant = declaration(catalog, tenant)
    return ai_tenant if ai_tenant and ai_tenant.terminating else None


def is_dismantled(catalog: Catalog, tenant: Tenancy) -> bool:
    ai_tenant = leaving(catalog, tenant)
    return ai_tenant is not None and is_released(catalog, ai_tenant)

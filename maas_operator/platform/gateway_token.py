"""The token by which a tenant's sidecars recognize their Gateway.

A sidecar puts providers' keys into whatever request it is sent, and not every network plugin
enforces the NetworkPolicy that limits its port to the Gateway's pods.
"""

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tenants import Tenancy
from maas_operator.platform.prerequisites import Blocker, secret_text
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import SECRET

TOKEN_FIELD = "token"


def get_token_key(tenant: Tenancy) -> Key:
    return Key(tenant.gateway.namespace, f"payload-processing-token{tenant.suffix}")


def read_token(catalog: Catalog, tenant: Tenancy) -> str:
    return secret_text(catalog, get_token_key(tenant), TOKEN_FIELD)


def find_token_blocker(catalog: Catalog, tenant: Tenancy) -> Blocker | None:
    if catalog.settings.assume_reconciled or read_token(catalog, tenant):
        return None
    key = get_token_key(tenant)
    if failure := catalog.write_failure(SECRET, key):
        return Blocker("Failed", "PlatformReconcileFailed", failure)
    message = f"Secret {key} is not written yet. See the operator's log."
    return Blocker("Pending", "DeploymentsNotReady", message, settling=True)

"""AITenant: a tenant with a Gateway, a namespace and a platform of its own."""

import re
from typing import Annotated, Literal

from pydantic import Field

from maas_operator.resources.base import Column, CustomResource, Part, Rule
from maas_operator.resources.shapes import (
    AGE,
    DNS_LABEL,
    READY,
    LongName,
    OptionalLabel,
    ShortName,
    Status,
)
from maas_operator.resources.tenant import GatewayRef, Oidc

MAX_TENANT_NAME = 41
"""So that the longest name with a tenant's suffix still fits in 63 characters."""

_NAMES_NAMESPACE = "has({0}.spec) && has({0}.spec.tenantNamespace)"
_NAMESPACE = f"({_NAMES_NAMESPACE} ? {{0}}.spec.tenantNamespace.name : '')"


def fits_as_suffix(name: str) -> bool:
    return len(name) <= MAX_TENANT_NAME and bool(re.fullmatch(DNS_LABEL, name))


class TenantNamespace(Part):
    name: Annotated[ShortName, Field(pattern=DNS_LABEL)]
    """The namespace's name. It cannot change."""
    create: bool = True
    """Create the namespace when it is missing."""


class TenantGateway(Part):
    name: OptionalLabel = ""
    """A Gateway in the operator's gateway namespace. Empty means the AITenant's name."""


class Admin(Part):
    """A subject that manages the tenant."""

    kind: Literal["User", "Group", "ServiceAccount"]
    """The kind of subject."""
    name: LongName
    """The subject's name."""
    namespace: Annotated[str, Field(max_length=63)] = ""
    """A ServiceAccount's namespace."""


class Rbac(Part):
    admins: Annotated[list[Admin], Field(max_length=128)] = []
    """Who may manage the tenant's subscriptions, auth policies and settings."""


class AITenantSpec(Part):
    tenant_namespace: TenantNamespace | None = None
    """Where the tenant's subscriptions and auth policies live; `ai-tenant-<name>` when unset."""
    gateway: TenantGateway | None = None
    """The Gateway to claim. It must exist, and no other tenant may use it."""
    oidc: Oidc | None = None
    """An identity provider whose tokens are accepted."""
    rbac: Rbac | None = None
    """The tenant's administrators."""


class AITenantStatus(Status):
    phase: Literal["Pending", "Active", "Failed", "Terminating"] | None = None
    """Active once the tenant's platform runs."""
    tenant_namespace: str | None = None
    """The namespace in use."""
    gateway_ref: GatewayRef | None = None
    """The Gateway in use."""


class AITenant(CustomResource):
    """Claims a Gateway and sets up a tenant on it. Lives in the operator's AITenant namespace."""

    spec: AITenantSpec = AITenantSpec.model_construct()
    """The tenant's Gateway, namespace and administrators."""
    status: AITenantStatus | None = None
    """How far the tenant is set up."""

    rules = (
        Rule(
            f"({_NAMES_NAMESPACE.format('self')}) || (size(self.metadata.name) <= "
            f"{MAX_TENANT_NAME} && self.metadata.name.matches('{DNS_LABEL}'))",
            lambda tenant: tenant.spec.tenant_namespace or fits_as_suffix(tenant.metadata.name),
            f"the name becomes part of a namespace's: use at most {MAX_TENANT_NAME} lower-case "
            "letters, digits and hyphens, or set spec.tenantNamespace.name",
        ),
        Rule(
            f"{_NAMESPACE.format('self')} == {_NAMESPACE.format('oldSelf')}",
            None,
            "spec.tenantNamespace.name cannot change; create another AITenant",
        ),
    )
    columns = (
        READY,
        Column("Tenant Namespace", ".status.tenantNamespace"),
        Column("Gateway", ".status.gatewayRef.name"),
        AGE,
    )
    short_names = ("ait",)

"""Which tenants exist, and the namespace and Gateway of each."""

import hashlib
from dataclasses import dataclass, field, replace

from maas_operator.dataplane.catalog import Catalog, Problem, derived
from maas_operator.dataplane.settings import DEFAULT_TENANT, Settings
from maas_operator.resources import labels
from maas_operator.resources.ai_tenant import AITenant, TenantGateway, fits_as_suffix
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AI_TENANT, TENANT, TENANT_CONFIG
from maas_operator.resources.tenant import TENANT_CONFIG_NAME, Oidc, Tenant, TenantConfigSpec

NO_GATEWAY = Key("", "")
DEFAULT_KEY_DAYS = 90
CONFIG_KINDS = (TENANT_CONFIG, TENANT)
"""The two spellings of a tenant's settings; the first wins."""
OWNER_NAME = "maas.opendatahub.io/aitenant-name"
TENANT_IMPORTED = "maas.opendatahub.io/tenant-imported"
"""Annotates an AITenant that no longer takes its Gateway or issuer from a Tenant."""


@dataclass(frozen=True)
class Tenancy:
    name: str
    namespace: str
    gateway: Key
    oidc: Oidc | None = None

    @property
    def config(self) -> Key:
        """Where its Tenant and its MaasTenantConfig are."""
        return Key(self.namespace, TENANT_CONFIG_NAME)

    @property
    def suffix(self) -> str:
        """Ends the names of the objects that each tenant has one of."""
        if self.name == DEFAULT_TENANT:
            return ""
        if fits_as_suffix(self.name):
            return f"-{self.name}"
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:8]
        return f"-{self.name[:32].replace('.', '-')}-{digest}"

    def own(self, name: str) -> str:
        """The name of its Deployment or Service of that name."""
        return labels.shorten(name + self.suffix)

    def key_service_url(self, settings: Settings) -> str:
        return f"https://maas-api{self.suffix}.{settings.api_namespace}.svc.cluster.local:8443"


@dataclass
class Tenants:
    by_name: dict[str, Tenancy] = field(default_factory=dict)
    by_namespace: dict[str, Tenancy] = field(default_factory=dict)
    by_gateway: dict[Key, Tenancy] = field(default_factory=dict)
    problems: dict[str, Problem] = field(default_factory=dict)
    """By name: why an AITenant is no tenant, or why the home tenant has no Gateway."""

    def add(self, tenant: Tenancy) -> None:
        self.by_name[tenant.name] = self.by_namespace[tenant.namespace] = tenant
        if tenant.gateway != NO_GATEWAY:
            self.by_gateway[tenant.gateway] = tenant


@derived
def tenants(catalog: Catalog) -> Tenants:
    settings = catalog.settings
    declared = [
        ai_tenant
        for ai_tenant in catalog.all(AI_TENANT)
        if ai_tenant.metadata.namespace == settings.aitenant_namespace
    ]
    own = next((ai for ai in declared if is_home(settings, ai)), None)
    others = [
        merge_tenant_spec(catalog, ai)
        for ai in declared
        if settings.many_tenants and not is_home(settings, ai)
    ]
    # Whoever uses a Gateway keeps it, so that no edit takes over another tenant's models.
    settled = {ai.key for ai in others if _uses_its_gateway(catalog, ai)}
    others.sort(key=lambda ai: (ai.key not in settled, ai.seniority))

    found = Tenants()
    home = _home(catalog, own)
    taken = {claimed_gateway(settings, ai) for ai in others if ai.key in settled}
    if problem := _home_problem(catalog, home, taken):
        found.problems[home.name] = problem
        home = replace(home, gateway=NO_GATEWAY)
    found.add(home)
    for ai_tenant in others:
        tenant = declared_tenancy(settings, ai_tenant)
        problem = _check_import(catalog, ai_tenant) or placement_problem(settings, found, tenant)
        if problem:
            found.problems[tenant.name] = problem
        else:
            found.add(tenant)
    return found


def home_tenant(catalog: Catalog) -> Tenancy:
    return tenants(catalog).by_name[catalog.settings.tenant_name]


@derived
def tenant_settings(catalog: Catalog, tenant: Tenancy) -> TenantConfigSpec:
    """Both spellings of a tenant's settings as one; the MaasTenantConfig wins field by field."""
    sources = [catalog.get(TENANT_CONFIG, tenant.config), catalog.get(TENANT, tenant.config)]
    specs = [source.spec for source in sources if source]
    merged = {
        name: next(filter(None, (getattr(spec, name) for spec in specs)), None)
        for name in TenantConfigSpec.model_fields
    }
    return TenantConfigSpec.model_construct(None, **merged)


def has_config(catalog: Catalog, tenant: Tenancy) -> bool:
    return any(catalog.get(kind, tenant.config) for kind in CONFIG_KINDS)


def config_annotation(catalog: Catalog, tenant: Tenancy, name: str) -> str:
    sources = (catalog.get(kind, tenant.config) for kind in CONFIG_KINDS)
    values = (source.metadata.annotations.get(name) for source in sources if source)
    return next(filter(None, values), "")


def declaration(catalog: Catalog, tenant: Tenancy) -> AITenant | None:
    """The AITenant that stands for a tenant."""
    settings = catalog.settings
    home = tenant.name == settings.tenant_name
    names = sorted({tenant.name, settings.subscription_namespace}) if home else [tenant.name]
    found = (catalog.get(AI_TENANT, Key(settings.aitenant_namespace, name)) for name in names)
    return next(filter(None, found), None)


def tenancy_of(catalog: Catalog, ai_tenant: AITenant) -> Tenancy | None:
    """The tenant that an AITenant stands for."""
    home = is_home(catalog.settings, ai_tenant)
    tenant = home_tenant(catalog) if home else tenants(catalog).by_name.get(ai_tenant.key.name)
    stands_for = tenant and declaration(catalog, tenant)
    return tenant if stands_for and stands_for.key == ai_tenant.key else None


def max_key_days(catalog: Catalog, tenant: Tenancy) -> int:
    api_keys = tenant_settings(catalog, tenant).api_keys
    return (api_keys and api_keys.max_expiration_days) or DEFAULT_KEY_DAYS


def is_home(settings: Settings, ai_tenant: AITenant) -> bool:
    name = ai_tenant.metadata.name
    is_default = settings.tenant_name == DEFAULT_TENANT
    return name == settings.tenant_name or (is_default and name == settings.subscription_namespace)


def claimed_gateway(settings: Settings, ai_tenant: AITenant) -> Key:
    gateway = ai_tenant.spec.gateway
    return Key(settings.gateway.namespace, (gateway and gateway.name) or ai_tenant.metadata.name)


def declared_namespace(ai_tenant: AITenant) -> str:
    chosen = ai_tenant.spec.tenant_namespace
    return chosen.name if chosen else f"ai-tenant-{ai_tenant.metadata.name}"


def declared_tenancy(settings: Settings, ai_tenant: AITenant) -> Tenancy:
    name, namespace = ai_tenant.metadata.name, declared_namespace(ai_tenant)
    return Tenancy(name, namespace, claimed_gateway(settings, ai_tenant), ai_tenant.spec.oidc)


def find_tenant_to_import(catalog: Catalog, ai_tenant: AITenant) -> Tenant | None:
    """Return the Tenant in the namespace of `ai_tenant`, unless it has been imported."""
    if TENANT_IMPORTED in ai_tenant.metadata.annotations or is_home(catalog.settings, ai_tenant):
        return None
    return catalog.get(TENANT, Key(declared_namespace(ai_tenant), TENANT_CONFIG_NAME))


def merge_tenant_spec(catalog: Catalog, ai_tenant: AITenant) -> AITenant:
    """Return `ai_tenant` with an unset Gateway and issuer filled in from the Tenant to import."""
    source, spec = _find_import_source(catalog, ai_tenant), ai_tenant.spec
    if source is None:
        return ai_tenant
    changes: dict[str, object] = {"oidc": spec.oidc or source.spec.external_oidc}
    gateway = _get_imported_gateway(catalog, ai_tenant)
    if gateway and gateway.namespace == catalog.settings.gateway.namespace:
        changes["gateway"] = TenantGateway.model_construct(None, name=gateway.name)
    return ai_tenant.model_copy(update={"spec": spec.model_copy(update=changes)})


def placement_problem(settings: Settings, found: Tenants, tenant: Tenancy) -> Problem | None:
    """Why `tenant` cannot stand beside the others."""
    if _is_platform_namespace(settings, tenant.namespace):
        return Problem(
            "InvalidPlacement",
            f"Namespace {tenant.namespace} belongs to the platform. "
            "Create the AITenant with another spec.tenantNamespace.name.",
        )
    if (other := found.by_namespace.get(tenant.namespace, tenant)).name != tenant.name:
        return Problem(
            "TenantNamespaceFailed",
            f"Namespace {tenant.namespace} belongs to tenant {other.name}. "
            "Create the AITenant with another spec.tenantNamespace.name.",
        )
    if (other := found.by_gateway.get(tenant.gateway, tenant)).name != tenant.name:
        return Problem(
            "GatewayClaimFailed",
            f"Gateway {tenant.gateway} belongs to tenant {other.name}. "
            "Name another Gateway in spec.gateway.name.",
        )
    return None


def admission_problem(catalog: Catalog, ai_tenant: AITenant) -> Problem | None:
    """Why a new or edited AITenant would be no tenant."""
    settings = catalog.settings
    if ai_tenant.metadata.namespace != settings.aitenant_namespace:
        message = f"AITenants count only in namespace {settings.aitenant_namespace}. Move it there."
        return Problem("InvalidPlacement", message)
    if is_home(settings, ai_tenant):
        return placement_problem(settings, tenants(catalog), _home(catalog, ai_tenant))
    if not settings.many_tenants:
        message = "The operator serves one tenant. Run it with --enable-tenant-namespace-discovery."
        return Problem("InvalidPlacement", message)
    tenant = declared_tenancy(settings, merge_tenant_spec(catalog, ai_tenant))
    return _check_import(catalog, ai_tenant) or placement_problem(
        settings, tenants(catalog), tenant
    )


def can_become_tenant_namespace(settings: Settings, namespace: str) -> bool:
    """Return whether a future AITenant could name `namespace` in `spec.tenantNamespace`."""
    return settings.many_tenants and not _is_platform_namespace(settings, namespace)


def namespace_problem(catalog: Catalog, namespace: str) -> str:
    """Why subscriptions and auth policies do not count in a namespace; empty if they do."""
    if namespace in tenants(catalog).by_namespace:
        return ""
    settings = catalog.settings
    message = (
        f"Namespace {namespace} is not enabled for MaaS tenant resources. "
        f"Use {settings.subscription_namespace}"
    )
    if not can_become_tenant_namespace(settings, namespace):
        return f"{message}."
    return (
        f"{message}, or create an AITenant in {settings.aitenant_namespace} with its own Gateway "
        f"and spec.tenantNamespace.name: {namespace}. A namespace label does not create a tenant."
    )


def _is_platform_namespace(settings: Settings, namespace: str) -> bool:
    return namespace in (settings.aitenant_namespace, settings.api_namespace)


def _find_import_source(catalog: Catalog, ai_tenant: AITenant) -> Tenant | None:
    # A tenant's admins can edit an adopted Tenant, and must not choose the Gateway or the issuer.
    source = find_tenant_to_import(catalog, ai_tenant)
    return source if source and OWNER_NAME not in source.metadata.annotations else None


def _get_imported_gateway(catalog: Catalog, ai_tenant: AITenant) -> Key | None:
    """Return the Tenant's `gatewayRef`, unless it is the default or `ai_tenant` names a Gateway."""
    source, default = _find_import_source(catalog, ai_tenant), catalog.settings.gateway
    reference = source.spec.gateway_ref if source else None
    has_gateway = ai_tenant.spec.gateway and ai_tenant.spec.gateway.name
    if has_gateway or reference is None or reference.name in ("", default.name):
        return None
    return Key(reference.namespace or default.namespace, reference.name)


def _check_import(catalog: Catalog, ai_tenant: AITenant) -> Problem | None:
    gateway, expected = _get_imported_gateway(catalog, ai_tenant), catalog.settings.gateway
    if gateway is None or gateway.namespace == expected.namespace:
        return None
    return Problem(
        "LegacyTenantMigrationFailed",
        f"The Tenant in namespace {declared_namespace(ai_tenant)} names Gateway {gateway}, but an "
        f"AITenant's Gateway must be in namespace {expected.namespace}. Set spec.gateway.name.",
    )


def _uses_its_gateway(catalog: Catalog, ai_tenant: AITenant) -> bool:
    status = (catalog.live(AI_TENANT, ai_tenant.key) or {}).get("status", {})
    gateway = claimed_gateway(catalog.settings, ai_tenant)
    return bool(status.get("gatewayRef") == gateway._asdict())


def _home(catalog: Catalog, own: AITenant | None) -> Tenancy:
    """An AITenant's word counts most, then the default Tenant's, then the flags."""
    settings = catalog.settings
    home = Tenancy(settings.tenant_name, settings.subscription_namespace, settings.gateway)
    if settings.tenant_name == DEFAULT_TENANT and (tenant := catalog.get(TENANT, home.config)):
        chosen = tenant.spec.gateway_ref
        gateway = chosen.key if chosen and any(chosen.key) else home.gateway
        home = replace(home, gateway=gateway, oidc=tenant.spec.external_oidc)
    if own and own.spec.gateway and own.spec.gateway.name:
        home = replace(home, gateway=claimed_gateway(settings, own))
    return replace(home, oidc=own.spec.oidc) if own and own.spec.oidc else home


def _home_problem(catalog: Catalog, home: Tenancy, taken: set[Key]) -> Problem | None:
    if flaw := catalog.flaw(TENANT, home.config):
        return Problem("InvalidGateway", f"Tenant {home.config} is invalid: {flaw}.")
    if not all(home.gateway):
        return Problem("InvalidGateway", "Set both name and namespace in spec.gatewayRef.")
    if home.gateway in taken:
        return Problem(
            "InvalidGateway",
            f"Gateway {home.gateway} belongs to another tenant. Name another in spec.gatewayRef.",
        )
    return None

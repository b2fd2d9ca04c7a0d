"""What an AITenant sets up: a namespace, settings and roles."""

import hashlib
from collections.abc import Iterator

from maas_operator.dataplane.catalog import Catalog, Index, Problem
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.tenants import (
    CONFIG_KINDS,
    OWNER_NAME,
    Tenancy,
    admission_problem,
    has_config,
    tenancy_of,
)
from maas_operator.platform import marks, permissions
from maas_operator.platform.lifecycle import is_released
from maas_operator.resources import kinds, labels
from maas_operator.resources.ai_tenant import Admin, AITenant
from maas_operator.resources.base import Key, Object, Resource

OWNER_NAMESPACE = "maas.opendatahub.io/aitenant-namespace"
CREATED = "maas.opendatahub.io/created-by-aitenant"

_LONGEST_NAME = 63
_ROLE_KINDS = (kinds.ROLE_BINDING, kinds.ROLE)


def owner_of(resource: Resource) -> list[Key]:
    notes = resource.metadata.annotations
    return [Key(notes.get(OWNER_NAMESPACE, ""), notes[OWNER_NAME])] if OWNER_NAME in notes else []


_BY_OWNER = {kind: Index(kind, owner_of) for kind in (*_ROLE_KINDS, *CONFIG_KINDS)}


def ownership(owner: Key, tenant: Tenancy) -> Object:
    """Labels and annotations, since an owner reference cannot cross namespaces."""
    return {
        "labels": {
            labels.MANAGED_BY: labels.CONTROLLER,
            labels.PART_OF: "modelsasservice",
            "maas.opendatahub.io/managed-by-aitenant": "true",
            "maas.opendatahub.io/gateway-access": "true",
            "ai-gateway.opendatahub.io/tenant": labels.shorten(owner.name),
            **marks.tenant_labels(tenant),
        },
        "annotations": {OWNER_NAME: owner.name, OWNER_NAMESPACE: owner.namespace},
    }


def setup_problem(catalog: Catalog, ai_tenant: AITenant) -> Problem | None:
    tenant = tenancy_of(catalog, ai_tenant)
    if tenant is None:
        return admission_problem(catalog, ai_tenant) or Problem(
            "InvalidPlacement", "Another AITenant stands for the default tenant. Delete one."
        )
    if catalog.get(kinds.GATEWAY, tenant.gateway) is None:
        message = f"Gateway {tenant.gateway} does not exist. Create it, or set spec.gateway.name."
        return Problem("GatewayCheckFailed", message)
    namespace = catalog.get(kinds.NAMESPACE, Key("", tenant.namespace))
    if namespace is None:
        if (chosen := ai_tenant.spec.tenant_namespace) and not chosen.create:
            fix = "Create it, or set spec.tenantNamespace.create to true."
            return Problem("TenantNamespaceMissing", f"Namespace {chosen.name} is missing. {fix}")
    elif namespace.terminating:
        message = f"Namespace {tenant.namespace} is being deleted. Wait until it is gone."
        return Problem("TenantNamespaceFailed", message)
    elif (owners := owner_of(namespace)) not in ([], [ai_tenant.key]):
        return Problem(
            "TenantNamespaceFailed",
            f"Namespace {tenant.namespace} is marked for AITenant {owners[0]}. Use another, or "
            f"remove its annotation {OWNER_NAME}.",
        )
    return None


def roles(ai_tenant: AITenant, tenant: Tenancy) -> Iterator[Object]:
    admins = ai_tenant.spec.rbac.admins if ai_tenant.spec.rbac else []
    subjects = [_subject(one) for one in admins if one.namespace or one.kind != "ServiceAccount"]
    own_object = permissions.rules_for([kinds.AI_TENANT], "get", names=[ai_tenant.metadata.name])
    for namespace, duty, rules in (
        (tenant.namespace, "tenant-admin", permissions.TENANT_ADMIN_RULES),
        (ai_tenant.metadata.namespace, "object-admin", own_object),
    ):
        key = Key(namespace, _role_name(ai_tenant.metadata.name, duty))
        for raw in permissions.granted(key, rules, subjects):
            owned = raw | {"metadata": raw["metadata"] | ownership(ai_tenant.key, tenant)}
            yield marks.marked(owned, {}, [])


def remains(catalog: Catalog, ai_tenant: AITenant) -> list[Ref]:
    """What goes with it. The default tenant lives on, and so do its settings."""
    found, tenant = _owned(catalog, ai_tenant.key, _ROLE_KINDS), tenancy_of(catalog, ai_tenant)
    if tenant and tenant.name != catalog.settings.tenant_name:
        configs = _owned(catalog, ai_tenant.key, CONFIG_KINDS)
        found += [ref for ref in configs if ref.key == tenant.config]
    return found


def _owned(catalog: Catalog, owner: Key, some: tuple[kinds.AnyKind, ...]) -> list[Ref]:
    return [
        Ref(kind, found.key)
        for kind in some
        for found in catalog.find(_BY_OWNER[kind], owner)
        if found.metadata.annotations.get(labels.MANAGED) != "false"
    ]


def _plan(catalog: Catalog, key: Key) -> Plan | None:
    ai_tenant = catalog.get(kinds.AI_TENANT, key)
    if ai_tenant is None:
        orphans = [] if catalog.flaw(kinds.AI_TENANT, key) else _owned(catalog, key, _ROLE_KINDS)
        return Plan(unwanted=orphans) if orphans else None
    if ai_tenant.terminating:
        return Plan(unwanted=remains(catalog, ai_tenant) if is_released(catalog, ai_tenant) else ())
    tenant = tenancy_of(catalog, ai_tenant)
    if tenant is None:
        return Plan()
    problem, owned = setup_problem(catalog, ai_tenant), ownership(key, tenant)
    # An administrator who is struck off must lose the role, whatever else is wrong.
    if problem and not _owned(catalog, key, _ROLE_KINDS):
        return Plan()
    namespace = {
        "labels": owned["labels"] | {labels.GENERATED_NAMESPACE: "true"},
        "annotations": owned["annotations"] | {CREATED: "true"},
    }
    initial = [kinds.NAMESPACE.new(Key("", tenant.namespace), namespace)]
    if not has_config(catalog, tenant):
        initial.append(kinds.TENANT_CONFIG.new(tenant.config, owned, spec={}))
    wanted = list(roles(ai_tenant, tenant))
    kept = set(map(Ref.of, wanted))
    surplus = [ref for ref in _owned(catalog, key, _ROLE_KINDS) if ref not in kept]
    return Plan(wanted, () if problem else initial, surplus)


def _subject(admin: Admin) -> Object:
    if admin.kind == "ServiceAccount":
        return permissions.account(Key(admin.namespace, admin.name))
    return {"apiGroup": kinds.ROLE.group, "kind": admin.kind, "name": admin.name}


def _role_name(tenant: str, duty: str) -> str:
    """The Go controller's, since users' own bindings refer to them."""
    if len(name := f"aitenant-{tenant}-{duty}") <= _LONGEST_NAME:
        return name
    ending = f"-{duty}-{hashlib.sha256(tenant.encode()).hexdigest()[:8]}"
    return f"aitenant-{tenant}"[: _LONGEST_NAME - len(ending)].rstrip("-.") + ending


AI_TENANTS = Generator(
    "ai-tenants", _plan, {kinds.AI_TENANT: itself, **dict.fromkeys(_ROLE_KINDS, owner_of)}
)

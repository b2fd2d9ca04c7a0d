"""What is broken: the operator's own reports, and what it cannot report about itself."""

from collections.abc import Iterator
from typing import Literal

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.governance import grants_of, subscriptions_of
from maas_operator.dataplane.models import missing_crd, published
from maas_operator.dataplane.policies.gateway import default_denials
from maas_operator.dataplane.policies.targets import POLICY_KINDS, policy_key
from maas_operator.dataplane.tenants import (
    CONFIG_KINDS,
    NO_GATEWAY,
    Tenancy,
    namespace_problem,
    tenants,
)
from maas_operator.insight.answer import Answer, condition, reported, tenant_status
from maas_operator.insight.lookup import in_scope, tenant_of
from maas_operator.insight.snapshot import TENANT_KINDS, Snapshot
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind
from maas_operator.resources.neighbours.conditions import find_condition

KINDS: tuple[AnyKind, ...] = (
    *kinds.our_kinds(),
    *POLICY_KINDS,
    kinds.GATEWAY,
    kinds.HTTP_ROUTE,
    kinds.LLM_SERVICE,
)
"""What a snapshot needs for this."""
UNKNOWN = "unknown"

# Conditions other than Ready: the status that is bad news, and how bad.
Severity = Literal["error", "warning"]
_ALARMS: dict[str, tuple[str, Severity]] = {
    "ConflictingAuthPolicy": ("True", "error"),
    "ModelIdentityUnique": ("False", "warning"),
    "Degraded": ("True", "warning"),
}
_TENANT_NEEDS = {
    "DependenciesAvailable": "Needed CRDs",
    "MaaSPrerequisitesAvailable": "Database Secrets",
    "DeploymentsAvailable": "Key service and sidecar",
}
_SILENT = "The operator has not reported on its newest version. Check that it runs, and its log."


class Finding(Answer):
    severity: Severity
    objects: list[str]
    message: str
    """The cause and the fix."""


class Prerequisite(Answer):
    name: str
    met: bool | None
    detail: str


class TenantRow(Answer):
    name: str
    namespace: str
    gateway: str
    phase: str


class ModelRow(Answer):
    name: str
    tenant: str
    phase: str
    route: str
    grants: int | None
    subscriptions: int | None
    enforcement: str
    endpoint: str


class Health(Answer):
    healthy: bool
    enforcement: str
    problems: list[Finding]
    prerequisites: list[Prerequisite]
    tenants: list[TenantRow]
    models: list[ModelRow]
    unread: list[str]


def examine(snapshot: Snapshot, namespace: str = "") -> Health:
    catalog = snapshot.catalog
    ours = [snapshot.gaps.get(kind) for kind in (kinds.MODEL_REF, *TENANT_KINDS)]
    if all(gap and not gap.read_in for gap in ours):
        raise snapshot.blindness([kinds.MODEL_REF, *TENANT_KINDS])
    keys = [key for key in catalog.keys(kinds.MODEL_REF) if in_scope(catalog, key, namespace)]
    concerned = {tenant_of(catalog, key).namespace for key in keys} | {namespace}
    shown = [
        tenant
        for tenant in tenants(catalog).by_name.values()
        if not namespace or tenant.namespace in concerned
    ]
    prerequisites = [*_installation(snapshot), *(p for t in shown for p in _platform(snapshot, t))]
    findings = [Finding("error", [p.name], p.detail) for p in prerequisites if p.met is False]
    # Of these, the tenant's Ready condition already tells.
    prerequisites += [one for t in shown for one in _reported_prerequisites(catalog, t)]
    in_view = {(kinds.MODEL_REF, key) for key in keys} | {
        (k, t.config) for t in shown for k in CONFIG_KINDS
    }
    findings += [
        finding
        for kind in sorted(kinds.our_kinds(), key=lambda kind: "Tenant" not in kind.name)
        for key in catalog.keys(kind)
        if namespace in ("", key.namespace) or (kind, key) in in_view
        for finding in _findings(snapshot, kind, key)
    ]
    problems = _merged(findings)
    return Health(
        healthy=not any(problem.severity == "error" for problem in problems),
        enforcement=catalog.settings.sidecar_mode,
        problems=problems,
        prerequisites=prerequisites,
        tenants=[_tenant_row(snapshot, tenant) for tenant in shown],
        models=[_model_row(snapshot, key) for key in keys],
        unread=[gap.cause for gap in snapshot.gaps.values()],
    )


def _merged(findings: list[Finding]) -> list[Finding]:
    """One cause is told once, with every object that suffers from it; errors first."""
    by_message: dict[str, Finding] = {}
    for finding in findings:
        if (first := by_message.setdefault(finding.message, finding)) is not finding:
            first.objects += finding.objects
    for finding in by_message.values():
        finding.objects = list(dict.fromkeys(finding.objects))
    return sorted(by_message.values(), key=lambda finding: finding.severity)


def _installation(snapshot: Snapshot) -> Iterator[Prerequisite]:
    yield _operator(snapshot.operator)
    needed: dict[str, tuple[AnyKind, ...]] = {
        "MaaS CRDs": tuple(kinds.our_kinds()),
        "Gateway API": (kinds.GATEWAY, kinds.HTTP_ROUTE),
    }
    if snapshot.settings.sidecar_mode == "kuadrant":
        needed["Kuadrant"] = POLICY_KINDS
    if any(not ref.external for ref in snapshot.catalog.all(kinds.MODEL_REF)):
        needed["KServe"] = (kinds.LLM_SERVICE,)
    for name, some in needed.items():
        missing = next((kind for kind in some if kind in snapshot.unserved), None)
        yield Prerequisite(name, not missing, missing_crd(missing).message if missing else "served")


def _operator(deployment: Object | None) -> Prerequisite:
    if deployment is None:
        return Prerequisite("Operator", None, f"no Deployment {labels.CONTROLLER} could be read")
    available = deployment.get("status", {}).get("availableReplicas", 0)
    detail = f"{available} of {deployment['spec']['replicas']} replicas available"
    if not available:
        detail = (
            f"Deployment {Key.of(deployment)} has {detail}, so statuses are stale and edits are "
            "refused. Check its pods."
        )
    return Prerequisite("Operator", bool(available), detail)


def _platform(snapshot: Snapshot, tenant: Tenancy) -> Iterator[Prerequisite]:
    catalog, gateway = snapshot.catalog, tenant.gateway
    if gateway != NO_GATEWAY:
        name = f"Gateway {gateway}"
        if not snapshot.sees(kinds.GATEWAY, gateway.namespace):
            yield Prerequisite(name, None, "could not be read")
        elif live := catalog.live(kinds.GATEWAY, gateway):
            yield _gateway(name, live)
            yield from _denials(snapshot, gateway)
        else:
            yield Prerequisite(name, False, f"{name} does not exist. Create it, or name another.")


def _reported_prerequisites(catalog: Catalog, tenant: Tenancy) -> Iterator[Prerequisite]:
    for condition_type, name in _TENANT_NEEDS.items():
        if entry := condition(tenant_status(catalog, tenant), condition_type):
            met = {"True": True, "False": False}.get(entry["status"])
            yield Prerequisite(f"{name} ({tenant.name})", met, entry["message"])


def _gateway(name: str, live: Object) -> Prerequisite:
    programmed = condition(live.get("status", {}), "Programmed")
    if programmed.get("status") == "True":
        return Prerequisite(name, True, "programmed")
    cause = programmed.get("message") or "no status yet"
    return Prerequisite(name, False, f"{name} is not programmed ({cause}). Check its controller.")


def _denials(snapshot: Snapshot, gateway: Key) -> Iterator[Prerequisite]:
    catalog = snapshot.catalog
    readable = all(catalog.serves(k) and snapshot.sees(k, gateway.namespace) for k in POLICY_KINDS)
    if catalog.settings.sidecar_mode == "kuadrant" and readable:
        missing = [kind for kind in POLICY_KINDS if not default_denials(catalog, kind, gateway)]
        detail = "in place"
        if missing:
            detail = (
                f"Gateway {gateway} lacks its default {' and '.join(map(str, missing))}, so a "
                "route with no policy of its own is open. See the operator's log."
            )
        yield Prerequisite(f"Default denial ({gateway.name})", not missing, detail)


def _findings(snapshot: Snapshot, kind: AnyKind, key: Key) -> Iterator[Finding]:
    catalog, name = snapshot.catalog, f"{kind} {key}"
    status, resource = reported(catalog, kind, key), catalog.get(kind, key)
    ready = condition(status, "Ready")
    knows_tenants = snapshot.sees(kinds.AI_TENANT, catalog.settings.aitenant_namespace)
    if resource is None:
        yield Finding("error", [name], f"It has no effect: {catalog.flaw(kind, key)}.")
    elif resource.terminating:
        message = "It is being deleted. If that lasts, check that the operator runs."
        yield Finding("warning", [name], message)
    elif (
        kind in TENANT_KINDS
        and knows_tenants
        and (homeless := namespace_problem(catalog, key.namespace))
    ):
        yield Finding("error", [name], homeless)
    elif ready.get("observedGeneration", 0) < resource.metadata.generation:
        yield Finding("error", [name], _SILENT)
    elif ready["status"] != "True":
        idle = ready["reason"] == "ManagementStateIdle"
        yield Finding("warning" if idle else "error", [name], ready["message"])
    for entry in status.get("conditions", []):
        bad, severity = _ALARMS.get(entry["type"], ("", "warning"))
        if entry["status"] == bad:
            yield Finding(severity, [name], entry["message"])


def _tenant_row(snapshot: Snapshot, tenant: Tenancy) -> TenantRow:
    phase = tenant_status(snapshot.catalog, tenant).get("phase", "")
    phase = phase or ("" if snapshot.sees(kinds.TENANT, tenant.namespace) else UNKNOWN)
    return TenantRow(tenant.name, tenant.namespace, str(tenant.gateway), phase)


def _model_row(snapshot: Snapshot, key: Key) -> ModelRow:
    catalog = snapshot.catalog
    tenant, status = tenant_of(catalog, key), reported(catalog, kinds.MODEL_REF, key)
    grants, subscriptions = (
        len(find(catalog, tenant.namespace, key)) if snapshot.sees(kind, tenant.namespace) else None
        for kind, find in ((kinds.AUTH_POLICY, grants_of), (kinds.SUBSCRIPTION, subscriptions_of))
    )
    return ModelRow(
        name=str(key),
        tenant=tenant.name,
        phase=status.get("phase", ""),
        route=status.get("httpRouteName", ""),
        grants=grants,
        subscriptions=subscriptions,
        enforcement=_enforcement(snapshot, key),
        endpoint=status.get("endpoint", ""),
    )


def _enforcement(snapshot: Snapshot, key: Key) -> str:
    catalog = snapshot.catalog
    if catalog.settings.sidecar_mode == "builtin":
        return "builtin"
    if not all(snapshot.sees(kind, key.namespace) for kind in POLICY_KINDS):
        return UNKNOWN
    policies = [catalog.get(kind, policy_key(kind, key)) for kind in POLICY_KINDS]
    if not (auth := policies[0]) or not (limit := policies[1]):
        return "denies all" if published(catalog, key) else ""
    verdicts = (
        find_condition(auth.status.conditions, "Enforced"),
        find_condition(limit.status.conditions, "Accepted"),
    )
    # Kuadrant's conditions can be stale. The operator's phase follows its real configuration.
    is_pending = reported(catalog, kinds.MODEL_REF, key).get("phase") == "Pending"
    if is_pending or not all(verdict and verdict.holds for verdict in verdicts):
        return "not enforced"
    by_hand = any(one.metadata.annotations.get(labels.MANAGED) == "false" for one in (auth, limit))
    return "by hand" if by_hand else "enforced"

"""The status of a Tenant and of a MaasTenantConfig, which is that of their tenant's platform."""

from collections.abc import Iterator
from functools import partial

from maas_operator.controller.reports import Report, Reporter, condition, invalid, not_ready, ready
from maas_operator.dataplane.catalog import Catalog, Problem, derived
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.tenants import CONFIG_KINDS, Tenancy, namespace_problem, tenants
from maas_operator.platform import marks, shared
from maas_operator.platform.attachment import NOT_GUARDED, find_guard_problem
from maas_operator.platform.authorino import find_trust_problem
from maas_operator.platform.filters import (
    filter_key,
    installed_enforcement,
    switch_obstacle,
    workloads_of,
)
from maas_operator.platform.gateway_token import find_token_blocker, read_token
from maas_operator.platform.lifecycle import leaving
from maas_operator.platform.prerequisites import Blocker, blocker, certificate_blocker
from maas_operator.platform.tenant import objects_of
from maas_operator.platform.warnings import prerequisite_warnings
from maas_operator.platform.workloads import is_rolled_out, size_warnings
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind

_OBSERVING_KINDS = (
    *marks.TELEMETRY_KINDS,
    kinds.POD_MONITOR,
    kinds.SERVICE_MONITOR,
    kinds.PERSES_DASHBOARD,
    kinds.PERSES_DATASOURCE,
)
"""Traffic does not depend on these, so one that is refused only degrades the tenant."""

_DEPENDENCIES = "DependenciesAvailable"
_PREREQUISITES = "MaaSPrerequisitesAvailable"
_DEPLOYMENTS = "DeploymentsAvailable"
_DEPENDENCIES_MET = condition(_DEPENDENCIES, True, "DependenciesMet", "Every needed CRD exists.")
_PREREQUISITES_MET = condition(_PREREQUISITES, True, "PrerequisitesMet", "Every Secret exists.")


@derived
def platform_report(catalog: Catalog, tenant: Tenancy) -> Report:
    blocked = blocker(catalog, tenant) or certificate_blocker(catalog, tenant)
    if blocked := blocked or find_token_blocker(catalog, tenant):
        return _blocked(blocked)
    refs = _refs(catalog, tenant)
    refused = {ref: failure for ref in refs if (failure := catalog.write_failure(*ref))}
    minor = [refused.pop(ref) for ref in list(refused) if ref.kind in _OBSERVING_KINDS]
    degraded = _degraded(catalog, tenant, minor)
    if failures := " ".join(refused.values()):
        return _unready(Blocker("Failed", "PlatformReconcileFailed", failures), degraded)
    if problem := find_guard_problem(catalog, tenant.gateway):
        return _unready(Blocker("Pending", NOT_GUARDED, problem.message, True), degraded)
    if awaited := " ".join(_awaited(catalog, tenant)):
        return _unready(Blocker("Pending", "DeploymentsNotReady", awaited, True), degraded)
    if distrust := find_trust_problem(catalog):
        return _blocked(Blocker("Failed", "PrerequisitesNotMet", distrust))
    message = "The platform runs."
    if skipped := sorted({ref.kind.name for ref in refs if not catalog.serves(ref.kind)}):
        message += f" Left out until the cluster has their CRDs: {', '.join(skipped)}."
    running = condition(_DEPLOYMENTS, True, "DeploymentsReady", "Every Deployment has rolled out.")
    warns = degraded["status"] == "True"
    conditions = [ready(message), _DEPENDENCIES_MET, _PREREQUISITES_MET, running, degraded]
    return Report({"phase": "Degraded" if warns else "Active", "conditions": conditions}, warns)


def _blocked(blocked: Blocker) -> Report:
    phase, reason, message, settling = blocked
    details = {
        "DependenciesNotAvailable": [
            condition(_DEPENDENCIES, False, "DependencyMissing", message),
            condition(_PREREQUISITES, None, "DependenciesNotMet", message),
            condition(_DEPLOYMENTS, False, "DependenciesNotMet", message),
            condition("Degraded", False, "DependenciesNotMet", message),
        ],
        "PrerequisitesNotMet": [
            _DEPENDENCIES_MET,
            condition(_PREREQUISITES, False, "PrerequisitesMissing", message),
            condition(_DEPLOYMENTS, False, "PrerequisitesMissing", message),
            condition("Degraded", True, "PrerequisitesMissing", message),
        ],
    }
    conditions = [not_ready(Problem(reason, message)), *details.get(reason, [])]
    return Report({"phase": phase, "conditions": conditions}, settling)


def _unready(trouble: Blocker, degraded: Object) -> Report:
    phase, reason, message, settling = trouble
    conditions = [
        not_ready(Problem(reason, message)),
        _DEPENDENCIES_MET,
        _PREREQUISITES_MET,
        condition(_DEPLOYMENTS, False, reason, message),
        degraded,
    ]
    return Report({"phase": phase, "conditions": conditions}, settling)


def _refs(catalog: Catalog, tenant: Tenancy) -> list[Ref]:
    return [
        Ref(kinds.ENVOY_FILTER, filter_key(tenant)),
        *(Ref(kinds.SECRET, workload.secret) for workload in workloads_of(catalog, tenant)),
        *(Ref.of(raw) for _, raw in objects_of(catalog, tenant)),
        *map(Ref.of, shared.objects(catalog)),
    ]


def _awaited(catalog: Catalog, tenant: Tenancy) -> Iterator[str]:
    mode = catalog.settings.sidecar_mode
    if obstacle := switch_obstacle(catalog, tenant):
        yield f"The switch to {mode} enforcement waits for {obstacle}; nothing changes until then."
    elif installed_enforcement(catalog, tenant) != mode:
        yield (
            f"EnvoyFilter {filter_key(tenant)} is not yet made for {mode} enforcement on Gateway "
            f"{tenant.gateway}. If it has the annotation {labels.MANAGED}, remove that."
        )
    elif not _is_filter_current(catalog, tenant):
        yield (
            f"EnvoyFilter {filter_key(tenant)} lacks the sidecar's token or does not target "
            f"Gateway {tenant.gateway}. If it has the annotation {labels.MANAGED}, remove that."
        )
    for workload in workloads_of(catalog, tenant):
        deployment = catalog.get(kinds.DEPLOYMENT, workload.key)
        by_hand = deployment and deployment.metadata.annotations.get(labels.MANAGED) == "false"
        if not (
            deployment.rolled_out if deployment and by_hand else is_rolled_out(catalog, workload)
        ):
            yield f"Deployment {workload.key} has not rolled out. Check its pods' events and logs."


def _is_filter_current(catalog: Catalog, tenant: Tenancy) -> bool:
    """A filter that is managed by hand may differ in anything else."""
    live = catalog.get(kinds.ENVOY_FILTER, filter_key(tenant))
    return bool(live and live.spec.target_refs and read_token(catalog, tenant) in repr(live.spec))


def _degraded(catalog: Catalog, tenant: Tenancy, failures: list[str]) -> Object:
    found = {
        reason: text
        for reason, warnings in (
            ("PrerequisitesWarning", [*prerequisite_warnings(catalog, tenant), *failures]),
            ("InvalidReplicaAnnotation", size_warnings(catalog, tenant)),
        )
        if (text := " ".join(warnings))
    }
    if not found:
        return condition("Degraded", False, "NoWarnings", "Nothing needs attention.")
    reason = "MultipleWarnings" if len(found) > 1 else next(iter(found))
    return condition("Degraded", True, reason, " ".join(found.values()))


def _report(kind: AnyKind, catalog: Catalog, key: Key, previous: Object) -> Report | None:
    if flaw := catalog.flaw(kind, key):
        return invalid(flaw, "Failed")
    tenant = tenants(catalog).by_namespace.get(key.namespace)
    if tenant is None:
        message = namespace_problem(catalog, key.namespace)
        return _blocked(Blocker("Failed", "InvalidGateway", message, settling=True))
    if leaving(catalog, tenant):
        return None
    report = platform_report(catalog, tenant)
    place = (
        {"infraNamespace": catalog.settings.api_namespace} if kind is kinds.TENANT_CONFIG else {}
    )
    return report._replace(status=report.status | place)


TENANT_REPORTERS = tuple(Reporter(kind, partial(_report, kind)) for kind in CONFIG_KINDS)

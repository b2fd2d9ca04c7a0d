"""An AITenant's status, while it is set up and while it is deleted."""

from maas_operator.controller.reports import (
    Report,
    Reporter,
    condition,
    conditions_of,
    invalid,
    not_ready,
    ready,
)
from maas_operator.controller.statuses.tenant import platform_report
from maas_operator.controller.tenancy import marked_namespaces
from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.tenants import Tenancy, has_config, tenancy_of
from maas_operator.platform import ai_tenant as setup
from maas_operator.platform import tenant as platform
from maas_operator.platform.lifecycle import KEYS_REVOKED, is_overdue, keys_are_revoked, leaving
from maas_operator.platform.route_admission import route_admission
from maas_operator.resources import kinds
from maas_operator.resources.ai_tenant import AITenant
from maas_operator.resources.base import Key, Object

_PENDING = ("TenantNamespaceMissing", "TenantNamespacePending", "TenantConfigNotReady")
_FORCED = "CleanupForced"


def _report(catalog: Catalog, key: Key, previous: Object) -> Report | None:
    ai_tenant = catalog.get(kinds.AI_TENANT, key)
    if ai_tenant is None:
        return invalid(catalog.flaw(kinds.AI_TENANT, key), "Failed")
    tenant = tenancy_of(catalog, ai_tenant)
    status: Object = {}
    if tenant:
        # The Gateway stands here only while it is this tenant's: that is what settles a claim.
        status["tenantNamespace"] = tenant.namespace
        status["gatewayRef"] = tenant.gateway._asdict() if all(tenant.gateway) else None
    if ai_tenant.terminating:
        return Report(
            status | {"phase": "Terminating", "conditions": _deletion(catalog, ai_tenant)}
        )
    problem = setup.setup_problem(catalog, ai_tenant) or (
        tenant and _unfinished(catalog, ai_tenant, tenant)
    )
    if problem:
        phase = "Pending" if problem.reason in _PENDING else "Failed"
        conditions = [not_ready(problem)]
    else:
        phase, conditions = "Active", [ready("The tenant is set up, and its platform runs.")]
    admission = route_admission(catalog)
    if tenant and admission and (clash := admission.clashes.get(tenant.gateway)):
        conditions.append(condition("Degraded", True, "InfraNamespaceLabelFailed", clash))
    settling = phase == "Pending" and previous.get("gatewayRef") == status.get("gatewayRef")
    return Report(status | {"phase": phase, "conditions": conditions}, settling)


def _unfinished(catalog: Catalog, ai_tenant: AITenant, tenant: Tenancy) -> Problem | None:
    namespace = Ref(kinds.NAMESPACE, Key("", tenant.namespace))
    roles = [Ref.of(raw) for raw in setup.roles(ai_tenant, tenant)]
    for reason, refs in (
        ("TenantNamespaceFailed", [namespace]),
        ("TenantConfigReconcileFailed", [Ref(kinds.TENANT_CONFIG, tenant.config)]),
        ("RBACReconcileFailed", roles),
    ):
        if failures := " ".join(filter(None, (catalog.write_failure(*ref) for ref in refs))):
            return Problem(reason, failures)
    if not (catalog.get(*namespace) and has_config(catalog, tenant)):
        message = f"Namespace {tenant.namespace} is being set up. See the operator's log."
        return Problem("TenantNamespacePending", message)
    state = conditions_of(platform_report(catalog, tenant).status)["Ready"]
    return None if state["status"] == "True" else Problem("TenantConfigNotReady", state["message"])


def _deletion(catalog: Catalog, ai_tenant: AITenant) -> list[Object]:
    revoked, left = keys_are_revoked(ai_tenant), _remains(catalog, ai_tenant)
    concerned = [Ref(kinds.AI_TENANT, ai_tenant.key), *left]
    failures = " ".join(filter(None, (catalog.write_failure(*ref) for ref in concerned)))
    if is_overdue(catalog, ai_tenant):
        risk = "objects may be left" if revoked else "its API keys are not revoked"
        problem = Problem(_FORCED, f"The deletion took too long and was forced: {risk}.")
    elif failures:
        skip = "" if revoked else f" To go on without revoking keys, annotate {KEYS_REVOKED}=true."
        problem = Problem("DeletionBlocked", failures + skip)
    else:
        step = "Removing the tenant's platform." if revoked else "Revoking the tenant's API keys."
        problem = Problem("DeletionInProgress", step)
    done = condition("APIKeysRevoked", True, "RevocationJobCompleted", "No key is valid any more.")
    return [not_ready(problem), *([done] if revoked else [])]


def _remains(catalog: Catalog, ai_tenant: AITenant) -> list[Ref]:
    left = [*setup.remains(catalog, ai_tenant), *marked_namespaces(catalog, ai_tenant)]
    if (tenant := tenancy_of(catalog, ai_tenant)) and leaving(catalog, tenant):
        left += platform.remains(catalog, tenant.config)
    return left


def _holds(catalog: Catalog, key: Key) -> bool:
    ai_tenant = catalog.get(kinds.AI_TENANT, key)
    if ai_tenant is None:
        return False
    left = _remains(catalog, ai_tenant)
    if not is_overdue(catalog, ai_tenant):
        return not keys_are_revoked(ai_tenant) or bool(left)
    # Forced: once that is on record, wait only for what the API server lets us remove.
    status = (catalog.live(kinds.AI_TENANT, key) or {}).get("status", {})
    told = conditions_of(status).get("Ready", {}).get("reason") == _FORCED
    return not told or not (
        any(catalog.write_failure(*ref) for ref in left)
        or all((found := catalog.get(*ref)) and found.terminating for ref in left)
    )


AI_TENANTS = Reporter(kinds.AI_TENANT, _report, "aitenant-cleanup", _holds, reports_deletion=True)

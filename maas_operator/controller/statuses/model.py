"""A MaaSModelRef's status. Model owners read it, so it names no subscription or auth policy."""

from maas_operator.controller.reports import (
    Report,
    Reporter,
    condition,
    conditions_of,
    invalid,
    not_ready,
    ready,
)
from maas_operator.controller.statuses.contributors import NO_BUILTIN_FILTER
from maas_operator.controller.statuses.external import model_problem
from maas_operator.dataplane import names
from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.endpoints import endpoint
from maas_operator.dataplane.governance import grants_of, subscriptions_of
from maas_operator.dataplane.groups import is_same_group
from maas_operator.dataplane.models import (
    NO_ROUTE,
    Model,
    missing_backend,
    missing_crd,
    placement,
    route_of,
    route_problem,
)
from maas_operator.dataplane.policies.config_size import explain_not_live
from maas_operator.dataplane.policies.handover import (
    builtin_in_force,
    gateway_wide_policies,
    kuadrant_wanted,
)
from maas_operator.dataplane.policies.live_config import is_policy_live
from maas_operator.dataplane.policies.model import is_being_changed
from maas_operator.dataplane.policies.targets import POLICY_KINDS, policy_key
from maas_operator.dataplane.tenants import home_tenant, tenants
from maas_operator.platform.attachment import find_exposure, find_guard_problem
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import KUADRANT_LIMIT, LLM_SERVICE, MODEL_REF
from maas_operator.resources.model_ref import MaaSModelRef
from maas_operator.resources.neighbours.conditions import find_condition

_LONGEST_REFERENCE = 63


def _report(catalog: Catalog, key: Key, previous: Object) -> Report | None:
    ref, model = catalog.get(MODEL_REF, key), placement(catalog, key)
    if ref is None or model is None:
        return invalid(catalog.flaw(MODEL_REF, key))
    named_tenant = tenants(catalog).by_name.get(ref.spec.tenant_ref or "")
    tenant = model.tenant if isinstance(model, Model) else named_tenant or home_tenant(catalog)
    governance = _governance(catalog, tenant.namespace, key, previous)
    status = _route_fields(catalog, ref, tenant.gateway)
    status["resolvedTenantRef"] = named_tenant and named_tenant.name
    if isinstance(model, Problem):
        phase = "Pending" if model.reason == NO_ROUTE else "Failed"
        trouble = runtime = model.message
        identity = condition("ModelIdentityUnique", None, "AliasNotResolved", model.message)
    else:
        runtime, identity = _runtime_trouble(catalog, ref, model), _identity(catalog, model)
        phase, trouble, status["endpoint"] = _phase(catalog, ref, model, governance, runtime)
        status["resolvedModelAlias"] = names.public_name(catalog, model)
    reason = "ReconcileFailed" if phase == "Failed" else "BackendNotReady"
    status["phase"] = phase
    status["conditions"] = [
        not_ready(Problem(reason, trouble)) if trouble else ready("The model can be called."),
        governance,
        condition("RuntimeReady", False, "RuntimeHealthFailure", runtime)
        if runtime
        else condition("RuntimeReady", True, "RuntimeHealthy", "The backend is ready."),
        identity,
    ]
    return Report(status, settling=phase != "Ready")


def _phase(
    catalog: Catalog, ref: MaaSModelRef, model: Model, governance: Object, runtime: str
) -> tuple[str, str, str]:
    """The phase, what keeps it from Ready, and the endpoint."""
    if problem := find_exposure(catalog, model) or missing_backend(catalog, ref):
        return "Failed", problem.message, ""
    if problem := find_guard_problem(catalog, model.tenant.gateway):
        return "Pending", problem.message, ""
    if governance["status"] != "True":
        return "Pending", governance["message"], ""
    if runtime:
        return "Unhealthy", runtime, ""
    if message := _find_missing_policy(catalog, model):
        return "Pending", message, ""
    url = endpoint(catalog, model)
    return ("Failed", url.message, "") if isinstance(url, Problem) else ("Ready", "", url)


def _find_missing_policy(catalog: Catalog, model: Model) -> str:
    """Return why Kuadrant does not authorize calls to `model` yet, or an empty string."""
    gateway = model.tenant.gateway
    if builtin_in_force(catalog, gateway):
        return ""
    if not kuadrant_wanted(catalog, gateway):
        return NO_BUILTIN_FILTER.format(gateway=gateway)
    # During a takeover, the Go controller's Gateway-wide AuthPolicy stands in for the model's.
    kinds = (KUADRANT_LIMIT,) if gateway_wide_policies(catalog, gateway) else POLICY_KINDS
    for kind in kinds:
        if not catalog.serves(kind):
            return missing_crd(kind).message
        if not is_policy_live(catalog, gateway, kind, key := policy_key(kind, model.key)):
            return explain_not_live(catalog, gateway, f"{kind} {key}")
    return ""


def _route_fields(catalog: Catalog, ref: MaaSModelRef, expected: Key) -> Object:
    route = route_of(catalog, ref)
    if route is None:
        return {}
    gateway = expected if expected in route.gateways else next(iter(route.gateways), Key("", ""))
    return {
        "httpRouteName": route.metadata.name,
        "httpRouteNamespace": route.metadata.namespace,
        "httpRouteGatewayName": gateway.name,
        "httpRouteGatewayNamespace": gateway.namespace,
        "httpRouteHostnames": route.spec.hostnames,
    }


def _governance(catalog: Catalog, namespace: str, key: Key, previous: Object) -> Object:
    found = {
        "MaaSSubscription": subscriptions_of(catalog, namespace, key),
        "MaaSAuthPolicy": grants_of(catalog, namespace, key),
    }
    missing = [kind for kind, objects in found.items() if not objects]
    if not missing:
        message = "A subscription and an auth policy name this model."
        return condition("GovernanceAttached", True, "GovernancePaired", message)
    fix = f"Have the tenant's administrator create {'both' if len(missing) > 1 else 'one'}."
    if len(key.name) > _LONGEST_REFERENCE:
        fix = f"None can name it: use a name of at most {_LONGEST_REFERENCE} characters."
    was = conditions_of(previous).get("GovernanceAttached", {}).get("reason", "NoPairingFound")
    reason = "NoPairingFound" if was == "NoPairingFound" else "GovernanceGap"
    message = f"No {' and no '.join(missing)} names this model. {fix}"
    return condition("GovernanceAttached", False, reason, message)


def _runtime_trouble(catalog: Catalog, ref: MaaSModelRef, model: Model) -> str:
    problem = missing_backend(catalog, ref)
    if model.external:
        problem = problem or model_problem(catalog, model.backend)
    problem = problem or route_problem(catalog, model, silence_is_trouble=model.external)
    service = None if model.external else catalog.get(LLM_SERVICE, model.backend)
    if problem or service is None:
        return problem.message if problem else ""
    state = find_condition(service.status.conditions, "Ready")
    if state and state.holds:
        return ""
    return (
        f"LLMInferenceService {service.key} is not ready ({state or 'no status yet'}). "
        "Check its status and its pods."
    )


def _identity(catalog: Catalog, model: Model) -> Object:
    lost = [
        f"{name!r} means {holder.key}"
        for name in names.claimed_names(catalog, model)
        if (holder := names.model_named(catalog, model.tenant.gateway, name))
        and holder != model
        and not is_same_group(catalog, model, holder)
    ]
    if not lost:
        message = "Each of its names leads to this model."
        return condition("ModelIdentityUnique", True, "UniqueIdentity", message)
    message = (
        f"Another model on this Gateway holds a name: {', '.join(lost)}. "
        f"Call this one {names.public_name(catalog, model)!r}, or rename it."
    )
    return condition("ModelIdentityUnique", False, "ModelNameConflict", message)


def _holds(catalog: Catalog, key: Key) -> bool:
    return any(is_being_changed(catalog, kind, key) for kind in POLICY_KINDS)


MODELS = Reporter(MODEL_REF, _report, "model-cleanup", _holds)

"""A MaaSAuthPolicy's status."""

from collections.abc import Sequence

from maas_operator.controller.reports import Report, Reporter, condition, conditions_of, invalid
from maas_operator.controller.statuses.contributors import (
    Verdict,
    build_not_live_verdict,
    find_model,
    outside_tenants,
    settling,
    still_listed,
    summary,
    unwritten,
    uptake,
    without_kuadrant,
)
from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.generation import Ref, contains
from maas_operator.dataplane.governance import MAX_SUBJECT_BYTES, grantees
from maas_operator.dataplane.models import Model
from maas_operator.dataplane.policies.live_config import is_policy_live
from maas_operator.dataplane.policies.model import (
    contributors,
    live_policy,
    wanted_policy,
)
from maas_operator.dataplane.policies.targets import foreign_auth_policies, policy_key
from maas_operator.dataplane.tenants import namespace_problem
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AUTH_POLICY, HTTP_ROUTE, KUADRANT_AUTH

_ENFORCED = Verdict(True, "AcceptedEnforced", "The grant is enforced.")
_BY_HAND = _ENFORCED._replace(message="The policy is enforced, and managed by hand.")


def _report(catalog: Catalog, key: Key, previous: Object) -> Report | None:
    if namespace_problem(catalog, key.namespace):
        return outside_tenants(catalog, key, previous)
    grant = catalog.get(AUTH_POLICY, key)
    if grant is None:
        return invalid(catalog.flaw(AUTH_POLICY, key))
    seen = conditions_of(previous).get("Ready", {}).get("observedGeneration")
    unchanged = {
        (entry["modelNamespace"], entry["model"])
        for entry in previous.get("authPolicies", [])
        if entry["ready"] and seen == grant.metadata.generation
    }
    models, entries, verdicts = [], [], []
    for model_key in grant.models:
        model = find_model(catalog, key, model_key)
        if isinstance(model, Verdict):
            verdicts.append(model)
            continue
        verdict = _enforcement(catalog, key, model, model_key in unchanged)
        place = {"model": model_key.name, "modelNamespace": model_key.namespace}
        entries.append(verdict.entry(policy_key(KUADRANT_AUTH, model_key), **place))
        verdicts.append(verdict)
        models.append(model)
    phase, ready = summary(verdicts, bool(models), "The grant is enforced on every model.")
    conditions = [ready, _conflicts(catalog, models)]
    status = {"phase": phase, "authPolicies": entries, "conditions": conditions}
    return Report(status, settling(verdicts))


def _enforcement(catalog: Catalog, key: Key, model: Model, unchanged: bool) -> Verdict:
    granted = grantees(catalog, key.namespace, model.key)
    if granted is None or key.name not in granted.sources:
        message = (
            f"With older auth policies, the subjects of {model.key} would exceed "
            f"{MAX_SUBJECT_BYTES // 1024} KiB. Name groups instead of single users."
        )
        return Verdict(False, "InvalidSpec", message, settling=False)
    if verdict := without_kuadrant(catalog, model, _ENFORCED):
        return verdict
    live = live_policy(catalog, KUADRANT_AUTH, model.key)
    progress = uptake(catalog, KUADRANT_AUTH, model.key)
    if live is None or progress is None:
        return unwritten(catalog, KUADRANT_AUTH, model.key)
    not_live = None
    if not is_policy_live(catalog, model.tenant.gateway, KUADRANT_AUTH, Key.of(live)):
        not_live = build_not_live_verdict(catalog, model, f"AuthPolicy {Key.of(live)}")
    if labels.opted_out(live):
        return progress.refusal or progress.unenforced or not_live or _BY_HAND
    if unchanged and key.name in contributors(catalog, KUADRANT_AUTH, model.key):
        return progress.refusal or not_live or _ENFORCED
    return (
        _outdated(catalog, model.key)[0]
        or progress.refusal
        or progress.lag
        or progress.unenforced
        or not_live
        or _ENFORCED
    )


@derived
def _outdated(catalog: Catalog, model: Key) -> tuple[Verdict | None]:
    """In a tuple, so that a "no" is remembered too: the comparison is long."""
    live = live_policy(catalog, KUADRANT_AUTH, model)
    current = contains(live, wanted_policy(catalog, KUADRANT_AUTH, model))
    return (None if current else unwritten(catalog, KUADRANT_AUTH, model),)


def _conflicts(catalog: Catalog, models: Sequence[Model]) -> Object:
    foreign = sorted(
        str(policy.key)
        for model in models
        for policy in foreign_auth_policies(catalog, Ref(HTTP_ROUTE, model.route))
        if policy.key != policy_key(KUADRANT_AUTH, model.key)
    )
    if not foreign:
        message = "No other AuthPolicy targets these models' routes."
        return condition("ConflictingAuthPolicy", False, "NoConflict", message)
    message = (
        f"Kuadrant enforces only the newest AuthPolicy of a route, and {len(foreign)} that this "
        f"operator did not make target these models' routes. Delete: {', '.join(foreign)}."
    )
    return condition("ConflictingAuthPolicy", True, "ConflictDetected", message)


def _holds(catalog: Catalog, key: Key) -> bool:
    grant = catalog.get(AUTH_POLICY, key)
    return still_listed(catalog, KUADRANT_AUTH, key, grant.models if grant else ())


AUTH_POLICIES = Reporter(AUTH_POLICY, _report, "authpolicy-cleanup", _holds)

"""What the statuses of subscriptions and auth policies have in common."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from maas_operator.controller.reports import Report, clip, not_ready, ready
from maas_operator.dataplane.catalog import Catalog, Problem, derived
from maas_operator.dataplane.models import Model, missing_crd, placement
from maas_operator.dataplane.policies.config_size import explain_not_live
from maas_operator.dataplane.policies.handover import builtin_in_force, kuadrant_wanted
from maas_operator.dataplane.policies.model import (
    contributors,
    is_being_changed,
    live_policy,
)
from maas_operator.dataplane.policies.targets import PolicyKind, policy_key
from maas_operator.dataplane.tenants import namespace_problem
from maas_operator.platform.attachment import find_gateway_problem
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import MODEL_REF
from maas_operator.resources.neighbours.conditions import find_condition

NO_BUILTIN_FILTER = (
    "Built-in enforcement is not installed on Gateway {gateway}. See the tenant's status."
)


class Verdict(NamedTuple):
    ready: bool
    reason: str
    message: str
    settling: bool = True
    """False when waiting will not help."""

    def entry(self, key: Key, **fields: str) -> Object:
        state = {"ready": self.ready, "reason": self.reason, "message": clip(self.message)}
        return {"name": key.name, "namespace": key.namespace, **fields, **state}


class Uptake(NamedTuple):
    """How far Kuadrant has got with a policy."""

    refusal: Verdict | None
    """Kuadrant will not enforce it."""
    lag: Verdict | None
    """Kuadrant has not accepted the newest generation yet."""
    unenforced: Verdict | None
    """Kuadrant's components have not caught up."""


def find_model(catalog: Catalog, owner: Key, key: Key) -> Model | Verdict:
    """The model that a contributor names, if it may contribute to it."""
    model = placement(catalog, key)
    if model is None:
        state = "is invalid. Correct" if catalog.flaw(MODEL_REF, key) else "does not exist. Create"
        message = f"MaaSModelRef {key} {state} it, or remove it from spec.modelRefs."
    elif isinstance(model, Problem):
        message = f"Model {key} is not served. {model.message}"
    elif model.tenant.namespace != owner.namespace:
        message = (
            f"Model {key} belongs to another tenant, since its route uses Gateway "
            f"{model.tenant.gateway}. Remove it from spec.modelRefs, or move its route."
        )
    else:
        return model
    return Verdict(False, "NotFound", message)


def without_kuadrant(catalog: Catalog, model: Model, in_force: Verdict) -> Verdict | None:
    """The verdict where it does not hang on Kuadrant's policies."""
    gateway = model.tenant.gateway
    if problem := find_gateway_problem(catalog, gateway):
        return Verdict(False, "NotEnforced", problem.message)
    if builtin_in_force(catalog, gateway):
        return in_force
    if kuadrant_wanted(catalog, gateway):
        return None
    return Verdict(False, "NotEnforced", NO_BUILTIN_FILTER.format(gateway=gateway))


def unwritten(catalog: Catalog, kind: PolicyKind, model: Key) -> Verdict:
    """Why the live policy lacks a contributor's entry."""
    key = policy_key(kind, model)
    if not catalog.serves(kind):
        fix = "Or run the operator with --enforcement builtin."
        return Verdict(False, "NotFound", f"{missing_crd(kind).message} {fix}", settling=False)
    if failure := catalog.write_failure(kind, key):
        return Verdict(False, "NotAccepted", failure, settling=False)
    if live_policy(catalog, kind, model) and not is_being_changed(catalog, kind, model):
        return Verdict(
            False,
            "NotAccepted",
            f'{kind} {key} has the annotation opendatahub.io/managed: "false" and lacks this '
            "entry. Add the entry by hand, or remove the annotation.",
        )
    return Verdict(False, "NotFound", f"{kind} {key} is not written yet. See the operator's log.")


@derived
def uptake(catalog: Catalog, kind: PolicyKind, model: Key) -> Uptake | None:
    policy = catalog.get(kind, policy_key(kind, model))
    if policy is None or policy.terminating:
        return None
    name = f"{kind} {policy.key}"
    accepted = find_condition(policy.status.conditions, "Accepted")
    enforced = find_condition(policy.status.conditions, "Enforced")
    check = "Check that the Kuadrant operator runs."
    refusal = lag = unenforced = None
    if accepted is None:
        refusal = Verdict(False, "ConditionsNotFound", f"Kuadrant has not seen {name}. {check}")
    elif not accepted.holds:
        message = f"Kuadrant does not accept {name} ({accepted}). Mend that cause."
        refusal = Verdict(False, "NotAccepted", message)
    elif not (enforced and enforced.holds):
        message = f"Kuadrant does not enforce {name} ({enforced or 'not yet'})."
        # "Unknown" comes and goes with every edit; the other reasons stay until someone acts.
        if enforced and enforced.reason != "Unknown":
            fix = "Remove the policy that overrides it, or mend Kuadrant."
            refusal = Verdict(False, "NotEnforced", f"{message} {fix}", settling=False)
        else:
            unenforced = Verdict(False, "NotEnforced", f"{message} {check}")
    if policy.status.observed_generation < policy.metadata.generation:
        lag = Verdict(False, "NotAccepted", f"Kuadrant has not taken up the newest {name}. {check}")
    return Uptake(refusal, lag, unenforced)


def build_not_live_verdict(catalog: Catalog, model: Model, subject: str) -> Verdict:
    return Verdict(False, "NotEnforced", explain_not_live(catalog, model.tenant.gateway, subject))


def still_listed(catalog: Catalog, kind: PolicyKind, owner: Key, models: Iterable[Key]) -> bool:
    return any(
        owner.name in contributors(catalog, kind, model)
        and not _contributes_elsewhere(catalog, owner, model)
        and is_being_changed(catalog, kind, model)
        for model in models
    )


def outside_tenants(catalog: Catalog, key: Key, previous: Object) -> Report | None:
    """An object outside every tenant's namespace gets no status, but must not keep a stale one."""
    problem = Problem("ReconcileFailed", namespace_problem(catalog, key.namespace))
    return Report({"phase": "Failed", "conditions": [not_ready(problem)]}) if previous else None


def summary(verdicts: Sequence[Verdict], usable: bool, all_well: str) -> tuple[str, Object]:
    """The phase and the Ready condition."""
    troubles = " ".join(dict.fromkeys(one.message for one in verdicts if not one.ready))
    if not troubles:
        return "Active", ready(all_well)
    if usable:
        return "Degraded", not_ready(Problem("PartialFailure", troubles))
    return "Failed", not_ready(Problem("ReconcileFailed", troubles))


def settling(verdicts: Sequence[Verdict]) -> bool:
    troubles = [verdict for verdict in verdicts if not verdict.ready]
    return bool(troubles) and all(verdict.settling for verdict in troubles)


def _contributes_elsewhere(catalog: Catalog, owner: Key, key: Key) -> bool:
    """Whether the name in the policy is that of another tenant's object."""
    model = placement(catalog, key)
    return isinstance(model, Model) and model.tenant.namespace != owner.namespace

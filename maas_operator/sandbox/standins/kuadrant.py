"""Kuadrant: its policies and its Limitador object get the statuses that it would give them."""

from functools import partial

from maas_operator.dataplane.catalog import Catalog, Index
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GATEWAY, HTTP_ROUTE, LIMITADOR
from maas_operator.resources.neighbours.kuadrant import KuadrantPolicy
from maas_operator.sandbox.kuadrant.objects import LIMITADOR_HOST, LIMITADOR_PORTS
from maas_operator.sandbox.kuadrant.operator import KuadrantOperator
from maas_operator.sandbox.kuadrant.topology import POLICIES_BY_TARGET
from maas_operator.sandbox.standins.writes import (
    BatchController,
    StandIn,
    Write,
    condition,
    set_status,
)

_TARGETS = {"Gateway": GATEWAY, "HTTPRoute": HTTP_ROUTE}
_SIMULATED = "This status is simulated: the sandbox runs a fake Kuadrant."


def kuadrant(operator: KuadrantOperator) -> list[StandIn | BatchController]:
    policy_controllers = [
        StandIn(kind, partial(_decide, operator, index), (GATEWAY, HTTP_ROUTE))
        for kind, index in POLICIES_BY_TARGET.items()
    ]
    return [operator, StandIn(LIMITADOR, _plan_limitador_status), *policy_controllers]


def _plan_limitador_status(_: Catalog, limitador: Object) -> Write | None:
    status = {
        "conditions": [condition("Ready", True, "Ready", _SIMULATED)],
        "service": {"host": LIMITADOR_HOST, "ports": LIMITADOR_PORTS},
    }
    return set_status(limitador, status)


def _decide(
    operator: KuadrantOperator, by_target: Index[KuadrantPolicy], catalog: Catalog, raw: Object
) -> Write | None:
    policy = catalog.get(by_target.kind, Key.of(raw))
    if policy is None or not operator.has_processed(policy):
        return None
    kind, target = policy.target
    if kind in _TARGETS and catalog.get(_TARGETS[kind], target):
        # Of two policies on one target, the newer replaces the older whole.
        newest = max(catalog.find(by_target, policy.target), key=lambda rival: rival.seniority)
        wins = newest.key == policy.key
        reason, cause = (
            ("Enforced", "") if wins else ("Overridden", f"Overridden by {newest.key}. ")
        )
        conditions = [
            condition("Accepted", True, "Accepted", _SIMULATED),
            condition("Enforced", wins, reason, cause + _SIMULATED),
        ]
    else:
        message = f"{kind} {target} was not found. {_SIMULATED}"
        conditions = [condition("Accepted", False, "TargetNotFound", message)]
    generation = policy.metadata.generation
    return set_status(raw, {"observedGeneration": generation, "conditions": conditions})

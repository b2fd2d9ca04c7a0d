"""A Gateway's two default denials. Without them, a route that has no policy yet is open."""

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.policies import cel, handover
from maas_operator.dataplane.policies.auth_rules import requires
from maas_operator.dataplane.policies.limits import default_limits
from maas_operator.dataplane.policies.targets import (
    POLICY_KINDS,
    PolicyKind,
    attached,
    is_ours,
    target_ref,
)
from maas_operator.dataplane.tenants import Tenancy, tenants
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GATEWAY, HTTP_ROUTE, KUADRANT_AUTH, KUADRANT_LIMIT
from maas_operator.resources.neighbours.kuadrant import KuadrantPolicy

_NAMES = {KUADRANT_AUTH: "gateway-default-auth", KUADRANT_LIMIT: "gateway-default-deny"}
_NO_POLICY = "No MaaSAuthPolicy grants access to this route"


@derived
def default_denials(catalog: Catalog, kind: PolicyKind, gateway: Key) -> list[Key]:
    """Ours that stand on a Gateway now."""
    return [
        policy.key
        for policy in attached(catalog, kind, Ref(GATEWAY, gateway))
        if _is_denial(policy) and not policy.terminating
    ]


def _plan(catalog: Catalog, gateway: Key) -> Plan | None:
    standing = [
        Ref(kind, key) for kind in POLICY_KINDS for key in default_denials(catalog, kind, gateway)
    ]
    exists = catalog.get(GATEWAY, gateway) is not None
    if tenant := tenants(catalog).by_gateway.get(gateway):
        return _tenant_plan(catalog, tenant, standing) if exists else Plan()
    # A Gateway that a tenant has left stays closed for as long as it routes to models.
    if standing and not handover.model_routes(catalog, gateway):
        return Plan(unwanted=standing)
    return Plan() if exists or standing else None


def _tenant_plan(catalog: Catalog, tenant: Tenancy, standing: list[Ref]) -> Plan:
    gateway = tenant.gateway
    predecessors = handover.gateway_wide_policies(catalog, gateway)
    superseded = [Ref(KUADRANT_AUTH, policy.key) for policy in predecessors]
    if not handover.kuadrant_wanted(catalog, gateway):
        # These go last: while they stand, the built-in filter keeps Kuadrant's out of the way.
        ours = [*standing, *superseded]
        done = ours and handover.builtin_has_taken_over(catalog, gateway)
        return Plan(unwanted=ours if done and not _has_model_policies(catalog, gateway) else ())
    # Of two policies on a Gateway the newer wins whole, so ours would shut out every route that
    # still relies on the Gateway-wide one.
    if predecessors and (
        any(policy.metadata.annotations.get(labels.MANAGED) == "false" for policy in predecessors)
        or handover.route_obstacle(catalog, tenant, [KUADRANT_AUTH])
    ):
        return Plan([_denial(catalog, KUADRANT_LIMIT, tenant)])
    return Plan([_denial(catalog, kind, tenant) for kind in POLICY_KINDS], unwanted=superseded)


def _has_model_policies(catalog: Catalog, gateway: Key) -> bool:
    return any(
        is_ours(policy)
        for route in handover.model_routes(catalog, gateway)
        for kind in POLICY_KINDS
        for policy in attached(catalog, kind, Ref(HTTP_ROUTE, route.key))
    )


def _denial(catalog: Catalog, kind: PolicyKind, tenant: Tenancy) -> Object:
    if kind is KUADRANT_AUTH:
        rules = {
            "authorization": {"deny-unconfigured-models": requires(*cel.predicates("false"))},
            "response": {
                "unauthorized": {
                    "code": 403,
                    "message": {"value": "unauthorized"},
                    "body": {"value": _NO_POLICY},
                }
            },
        }
        defaults: Object = {"rules": rules}
    else:
        defaults = {"limits": default_limits()}
    return kind.new(
        _free_key(catalog, kind, tenant),
        {"labels": {labels.MANAGED_BY: labels.CONTROLLER, labels.COMPONENT: "default-denial"}},
        spec={
            "targetRef": target_ref(Ref(GATEWAY, tenant.gateway)),
            "defaults": defaults | {"strategy": "atomic"},
        },
    )


def _free_key(catalog: Catalog, kind: PolicyKind, tenant: Tenancy) -> Key:
    """The usual name, unless it still guards the Gateway that the tenant had before."""
    if standing := default_denials(catalog, kind, tenant.gateway):
        return standing[0]
    namespace, gateway_name = tenant.gateway
    usual = Key(namespace, _NAMES[kind] + tenant.suffix)
    holder = catalog.get(kind, usual)
    if holder and holder.target[1] != tenant.gateway:
        return Key(namespace, labels.shorten(f"{_NAMES[kind]}.{gateway_name}", 253))
    return usual


def _is_denial(policy: KuadrantPolicy) -> bool:
    return is_ours(policy) and policy.metadata.name.startswith(tuple(_NAMES.values()))


def _guarded_gateway(policy: KuadrantPolicy) -> list[Key]:
    return [policy.target[1]] if _is_denial(policy) else []


DEFAULT_DENIALS = Generator(
    "default-denials",
    _plan,
    {GATEWAY: itself, KUADRANT_AUTH: _guarded_gateway, KUADRANT_LIMIT: _guarded_gateway},
)

"""Who guards a Gateway right now. A guard leaves only when its successor stands.

The answers follow from objects, never from pods' health, so a restart changes none of them.
"""

from collections.abc import Iterable

from maas_operator.dataplane.catalog import Catalog, Index, derived
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.governance import grantees, subscriptions_of
from maas_operator.dataplane.models import is_model_route, model_on
from maas_operator.dataplane.policies.key_service import route_key
from maas_operator.dataplane.policies.live_config import is_policy_live
from maas_operator.dataplane.policies.targets import POLICY_KINDS, PolicyKind, attached, is_ours
from maas_operator.dataplane.tenants import Tenancy, tenants
from maas_operator.resources import labels
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import (
    DEPLOYMENT,
    ENVOY_FILTER,
    GATEWAY,
    HTTP_ROUTE,
    KUADRANT_AUTH,
)
from maas_operator.resources.neighbours.gateway_api import HTTPRoute
from maas_operator.resources.neighbours.istio import EnvoyFilter
from maas_operator.resources.neighbours.kuadrant import KuadrantPolicy

BUILTIN_FILTER = "envoy.filters.http.ext_proc.maas"
GUARD_FILTER = "envoy.filters.http.rbac.maas-closed"
KUADRANT_FILTER = "envoy.filters.http.wasm"
BUILTIN_STAGE = "payload-enforcement"

PROPAGATION_SECONDS = 5
"""The time that a Gateway's pods get to load a change, of which Istio reports nothing."""

_MODEL_ROUTES = Index(HTTP_ROUTE, lambda route: route.gateways if is_model_route(route) else [])
_BUILTIN_FILTERS = Index(
    ENVOY_FILTER, lambda found: [found.gateway] if BUILTIN_FILTER in found.inserted else []
)


def model_routes(catalog: Catalog, gateway: Key) -> list[HTTPRoute]:
    return catalog.find(_MODEL_ROUTES, gateway)


def builtin_filters(catalog: Catalog, gateway: Key) -> list[EnvoyFilter]:
    return catalog.find(_BUILTIN_FILTERS, gateway)


def gateway_policies(catalog: Catalog, gateway: Key) -> list[KuadrantPolicy]:
    """The AuthPolicies on the Gateway itself that we, or the Go controller, made."""
    return list(filter(is_ours, attached(catalog, KUADRANT_AUTH, Ref(GATEWAY, gateway))))


def gateway_wide_policies(catalog: Catalog, gateway: Key) -> list[KuadrantPolicy]:
    """The newer Go controller's, which decide for all models at once."""
    return [
        policy
        for policy in gateway_policies(catalog, gateway)
        if policy.metadata.labels.get(labels.PART_OF) == "maas-gateway-auth"
    ]


def builtin_in_force(catalog: Catalog, gateway: Key) -> bool:
    """Whether statuses must speak of built-in enforcement rather than of Kuadrant's policies."""
    return not catalog.settings.sidecar_enforcement and bool(builtin_filters(catalog, gateway))


def kuadrant_wanted(catalog: Catalog, gateway: Key) -> bool:
    """Whether to write Kuadrant's policies and keep them current."""
    builtin = builtin_filters(catalog, gateway)
    if catalog.settings.enforcement == "kuadrant":
        # Beside a built-in filter that has not muted Kuadrant's yet, they would refuse everyone.
        return all(KUADRANT_FILTER in found.removed for found in builtin)
    return bool(not builtin and gateway_policies(catalog, gateway))  # Until the filter switches.


@derived
def builtin_has_taken_over(catalog: Catalog, gateway: Key) -> bool:
    """Whether Kuadrant's policies may go."""
    tenant = tenants(catalog).by_gateway.get(gateway)
    if tenant is None or catalog.settings.enforcement != "builtin":
        return False
    sidecar = catalog.get(DEPLOYMENT, Key(gateway.namespace, tenant.own(BUILTIN_STAGE)))
    stands = bool(builtin_filters(catalog, gateway) and sidecar and sidecar.serves)
    return clock(catalog).lasted((BUILTIN_FILTER, gateway), stands, PROPAGATION_SECONDS) and stands


def kuadrant_obstacle(catalog: Catalog, tenant: Tenancy) -> str:
    """What Kuadrant has yet to take up before it can guard a Gateway alone; empty if nothing."""
    for kind in POLICY_KINDS:
        # Not "enforced": a default that every route overrides is reported as overridden.
        defaults = filter(is_ours, attached(catalog, kind, Ref(GATEWAY, tenant.gateway)))
        if not any(policy.reports("Accepted") for policy in defaults):
            return f"Kuadrant to accept the default {kind} of Gateway {tenant.gateway}"
    return route_obstacle(catalog, tenant, POLICY_KINDS)


def route_obstacle(catalog: Catalog, tenant: Tenancy, some: Iterable[PolicyKind]) -> str:
    """The first route whose callers a default denial would shut out; empty if there is none."""
    keys = catalog.get(HTTP_ROUTE, route_key(catalog.settings, tenant))
    for kind in some:
        routes = [keys] if keys and kind is KUADRANT_AUTH else []
        for route in (*routes, *model_routes(catalog, tenant.gateway)):
            accepted = route.verdict(tenant.gateway, "Accepted")
            if (accepted and not accepted.holds) or not (
                route is keys or _is_governed(catalog, kind, route)
            ):
                continue
            policies = attached(catalog, kind, Ref(HTTP_ROUTE, route.key))
            if not any(
                policy.reports("Enforced")
                and is_policy_live(catalog, tenant.gateway, kind, policy.key)
                for policy in policies
            ):
                return f"Kuadrant to enforce the {kind} of HTTPRoute {route.key}"
    return ""


def _is_governed(catalog: Catalog, kind: PolicyKind, route: HTTPRoute) -> bool:
    model = model_on(catalog, route)
    if model is None:
        return False
    if kind is KUADRANT_AUTH:
        return grantees(catalog, model.tenant.namespace, model.key) is not None
    found = subscriptions_of(catalog, model.tenant.namespace, model.key)
    return any(subscription.rates[model.key] for subscription in found)

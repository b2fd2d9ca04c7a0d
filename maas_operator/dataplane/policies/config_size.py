"""Estimates the size of Kuadrant's filter configuration, which must fit in one etcd object.

It holds one action set per listener, hostname and route match, and each set repeats every limit
of its route twice. The constants are the sizes that Kuadrant 1.5 writes, less our names.
"""

from collections.abc import Iterator

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.endpoints import attaches_to_listener
from maas_operator.dataplane.governance import budget_key, subscriptions_of
from maas_operator.dataplane.models import Model, model_on, published, route_of
from maas_operator.dataplane.policies.limits import limit_name
from maas_operator.dataplane.policies.live_config import get_config_key
from maas_operator.dataplane.policies.targets import policy_key
from maas_operator.dataplane.route_rules import list_route_matches, list_routes
from maas_operator.dataplane.tenants import home_tenant, tenants
from maas_operator.resources.base import Key, Resource
from maas_operator.resources.kinds import GATEWAY, HTTP_ROUTE, KUADRANT_LIMIT, MODEL_REF
from maas_operator.resources.model_ref import MaaSModelRef
from maas_operator.resources.subscription import MaaSSubscription

MAX_CONFIG_BYTES = 1536 << 10
"""etcd's default limit on a request."""

_WARNING_BYTES = MAX_CONFIG_BYTES * 9 // 10
_MODEL_SET_BYTES = 1600
_SUBSCRIPTION_BYTES = 1120
_DEFAULT_DENIAL_SET_BYTES = 2300
_KSERVE_MATCH_COUNT = 19
_WAY_OUT = (
    "Run the operator with --enforcement builtin, which has no such limit, or move models to "
    "another tenant's Gateway."
)


@derived
def estimate_config_bytes(catalog: Catalog, gateway: Key) -> int:
    routes = list_routes(catalog, HTTP_ROUTE, gateway)
    return sum(_estimate_route_bytes(catalog, gateway, route.key) for route in routes)


def explain_not_live(catalog: Catalog, gateway: Key, subject: str) -> str:
    """Return the status message for `subject`, which Kuadrant's filter configuration lacks."""
    missing = f"{subject} is not in Kuadrant's filter configuration {get_config_key(gateway)}."
    if estimate_config_bytes(catalog, gateway) < _WARNING_BYTES:
        return f"{missing} Check that the Kuadrant operator runs, and its log."
    return f"{missing} That object would exceed etcd's limit of 1.5 MiB. {_WAY_OUT}"


def list_growth_warnings(before: Catalog, after: Catalog) -> Iterator[str]:
    """Warn of each Gateway whose configuration grows near or past the limit between two states."""
    for gateway in tenants(after).by_gateway:
        size = estimate_config_bytes(after, gateway)
        if size > estimate_config_bytes(before, gateway):
            yield from _list_warnings(after, gateway, size)


def list_admission_warnings(catalog: Catalog, resource: Resource) -> Iterator[str]:
    """Warn if storing `resource` makes a configuration grow near or past the limit."""
    if catalog.settings.enforcement != "kuadrant":
        return
    growth_by_gateway: dict[Key, int] = {}
    for gateway, growth in _estimate_growth(catalog, resource):
        growth_by_gateway[gateway] = growth_by_gateway.get(gateway, 0) + growth
    for gateway, growth in growth_by_gateway.items():
        if growth > 0:
            yield from _list_warnings(
                catalog, gateway, estimate_config_bytes(catalog, gateway) + growth
            )


def _list_warnings(catalog: Catalog, gateway: Key, size: int) -> Iterator[str]:
    if catalog.settings.enforcement == "kuadrant" and size >= _WARNING_BYTES:
        yield (
            f"Kuadrant's configuration for Gateway {gateway} grows to about {size / 2**20:.2f} "
            f"MiB. Past 1.5 MiB, new models and subscriptions do not take effect. {_WAY_OUT}"
        )


def _estimate_growth(catalog: Catalog, resource: Resource) -> Iterator[tuple[Key, int]]:
    if isinstance(resource, MaaSSubscription):
        for model in filter(None, (published(catalog, key) for key in resource.rates)):
            gateway, namespace = model.tenant.gateway, model.tenant.namespace
            listed = {found.key for found in subscriptions_of(catalog, namespace, model.key)}
            if namespace == resource.key.namespace and resource.key not in listed:
                set_count = _count_action_sets(catalog, gateway, model.route)
                yield gateway, set_count * _estimate_limit_bytes(resource.key, model)
    elif isinstance(resource, MaaSModelRef) and catalog.get(MODEL_REF, resource.key) is None:
        route = route_of(catalog, resource)
        route_key = route.key if route else resource.backend
        known = tenants(catalog)
        hosts = (known.by_gateway.get(gateway) for gateway in (route.gateways if route else ()))
        named_tenant = known.by_name.get(resource.spec.tenant_ref or "")
        tenant = next(filter(None, hosts), named_tenant or home_tenant(catalog))
        model = Model(resource.key, tenant, resource.backend, route_key, resource.external)
        set_bytes = _estimate_set_bytes(catalog, model) - (
            _DEFAULT_DENIAL_SET_BYTES if route else 0
        )
        yield tenant.gateway, _count_action_sets(catalog, tenant.gateway, route_key) * set_bytes


@derived
def _estimate_route_bytes(catalog: Catalog, gateway: Key, key: Key) -> int:
    route = catalog.get(HTTP_ROUTE, key)
    model = model_on(catalog, route) if route else None
    set_bytes = _estimate_set_bytes(catalog, model) if model else _DEFAULT_DENIAL_SET_BYTES
    return _count_action_sets(catalog, gateway, key) * set_bytes


def _count_action_sets(catalog: Catalog, gateway_key: Key, route_key: Key) -> int:
    """A route without rules is one that KServe has yet to write."""
    gateway, route = catalog.get(GATEWAY, gateway_key), catalog.get(HTTP_ROUTE, route_key)
    match_count = len(list_route_matches(catalog, HTTP_ROUTE, route_key)) or _KSERVE_MATCH_COUNT
    hostname_count = len(route.spec.hostnames) if route else 0
    listener_count = 0
    if gateway:
        listener_count = sum(
            route is None or attaches_to_listener(route, gateway, listener)
            for listener in gateway.spec.listeners
        )
    return match_count * max(hostname_count, 1) * max(listener_count, 1)


def _estimate_set_bytes(catalog: Catalog, model: Model) -> int:
    subscriptions = subscriptions_of(catalog, model.tenant.namespace, model.key)
    if not subscriptions:
        return _DEFAULT_DENIAL_SET_BYTES
    limit_bytes = sum(_estimate_limit_bytes(found.key, model) for found in subscriptions)
    return _MODEL_SET_BYTES + 2 * _count_scope_characters(model) + limit_bytes


def _estimate_limit_bytes(subscription: Key, model: Model) -> int:
    """Its key appears in its own predicate and in that of the limit for unknown subscriptions."""
    names = len(limit_name(subscription, model)) + 2 * len(budget_key(subscription, model))
    return _SUBSCRIPTION_BYTES + 2 * (names + _count_scope_characters(model))


def _count_scope_characters(model: Model) -> int:
    return len(f"{model.route}{policy_key(KUADRANT_LIMIT, model.key)}")

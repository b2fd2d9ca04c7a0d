"""The parts of an Istio EnvoyFilter.

Istio silently skips a patch whose anchor is missing, so filters are inserted only first or
before the router.
"""

from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GATEWAY

_TYPE_PREFIX = "type.googleapis.com/envoy.extensions.filters."
_CONNECTION_MANAGER = "envoy.filters.network.http_connection_manager"
_ROUTER = "envoy.filters.http.router"


def build_gateway_target(gateway: Key) -> Object:
    """Istio can be configured to ignore a `workloadSelector` on a Gateway's pods, but not this."""
    return {"targetRefs": [{"group": GATEWAY.group, "kind": GATEWAY.name, "name": gateway.name}]}


def build_typed_config(type_name: str, **fields: object) -> Object:
    return {"@type": _TYPE_PREFIX + type_name, **fields}


def build_first_insertion(name: str, config: Object) -> Object:
    patch = {"operation": "INSERT_FIRST", "value": {"name": name, "typed_config": config}}
    return _build_listener_patch("HTTP_FILTER", patch)


def build_last_insertion(name: str, config: Object) -> Object:
    patch = {"operation": "INSERT_BEFORE", "value": {"name": name, "typed_config": config}}
    return _build_listener_patch("HTTP_FILTER", patch, _ROUTER)


def build_removal(name: str) -> Object:
    return _build_listener_patch("HTTP_FILTER", {"operation": "REMOVE"}, name)


def build_connection_manager_merge(**fields: object) -> Object:
    type_name = "network.http_connection_manager.v3.HttpConnectionManager"
    value = {"name": _CONNECTION_MANAGER, "typed_config": build_typed_config(type_name, **fields)}
    return _build_listener_patch("NETWORK_FILTER", {"operation": "MERGE", "value": value})


def build_route_override(route_name: str, configs_by_filter: Object) -> Object:
    """Changing a route's override, unlike a filter, drains no connection."""
    return {
        "applyTo": "HTTP_ROUTE",
        "match": {
            "context": "GATEWAY",
            "routeConfiguration": {"vhost": {"route": {"name": route_name}}},
        },
        "patch": {"operation": "MERGE", "value": {"typed_per_filter_config": configs_by_filter}},
    }


def build_rbac_config(policies: Object | None = None) -> Object:
    """Allow only calls that match one of `policies`; with None, allow all."""
    rules = {} if policies is None else _build_allow_rules(policies)
    return build_typed_config("http.rbac.v3.RBAC", **rules)


def build_rbac_override(policies: Object) -> Object:
    return build_typed_config("http.rbac.v3.RBACPerRoute", rbac=_build_allow_rules(policies))


def _build_allow_rules(policies: Object) -> Object:
    return {"rules": {"action": "ALLOW", "policies": policies}}


def _build_listener_patch(apply_to: str, patch: Object, http_filter: str = "") -> Object:
    anchor = {"subFilter": {"name": http_filter}} if http_filter else {}
    listener = {"filterChain": {"filter": {"name": _CONNECTION_MANAGER, **anchor}}}
    return {
        "applyTo": apply_to,
        "match": {"context": "GATEWAY", "listener": listener},
        "patch": patch,
    }

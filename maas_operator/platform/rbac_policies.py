"""Policies for Envoy's RBAC filter. It takes a CEL condition only as a syntax tree."""

from collections.abc import Iterable

from maas_operator.dataplane.policies.proof import (
    AUTH_STATE,
    SUBSCRIPTION_FIELD,
    SUBSCRIPTION_STATE,
)
from maas_operator.dataplane.route_rules import RouteMatch
from maas_operator.resources.base import Object

_ANY = [{"any": True}]
# Kuadrant looks up hostnames case-sensitively, so another spelling would skip the route's policy.
_LOWER_CASE_HOST = {
    "header": {"name": ":authority", "string_match": {"safe_regex": {"regex": "[^A-Z]*"}}}
}


def build_proof_policy() -> Object:
    """Match a call for which Kuadrant selected a subscription."""
    states = {AUTH_STATE: {"contains": SUBSCRIPTION_FIELD}, SUBSCRIPTION_STATE: {"contains": "@"}}
    principals = [
        {"filter_state": {"key": key, "string_match": matcher}} for key, matcher in states.items()
    ]
    return {"permissions": _ANY, "principals": principals}


def build_upstream_policy(host: str) -> Object:
    """Match a call that Envoy will send to the Service `host`, whatever its route is named."""
    ends_with = _build_call("endsWith", _build_string(f"||{host}"))
    ends_with["call_expr"]["target"] = _select_xds_attribute("cluster_name")
    return {"permissions": _ANY, "principals": _ANY, "condition": ends_with}


def build_no_route_policy() -> Object:
    """Match a call that has no route, so that it gets 404 or the sidecar's explanation."""
    has_cluster = _select_xds_attribute("cluster_name")
    has_cluster["select_expr"]["test_only"] = True
    is_unnamed = _build_call("_==_", _select_xds_attribute("route_name"), _build_string(""))
    condition = _build_call("_&&_", is_unnamed, _build_call("!_", has_cluster))
    return {"permissions": _ANY, "principals": _ANY, "condition": condition}


def build_match_policy(matches: Iterable[RouteMatch]) -> Object:
    permissions = [{"and_rules": {"rules": _build_match_rules(match)}} for match in matches]
    return {"permissions": permissions, "principals": _ANY}


def _build_match_rules(match: RouteMatch) -> list[Object]:
    rules: list[Object] = [_LOWER_CASE_HOST]
    rules += [
        {"header": {"name": name, "string_match": {"exact": value}}}
        for name, value in match.exact_headers
    ]
    if match.path_type == "Exact":
        rules.append({"url_path": {"path": {"exact": match.path}}})
    elif match.path_type == "PathPrefix" and (prefix := match.path.rstrip("/")):
        paths = [{"exact": prefix}, {"prefix": f"{prefix}/"}]
        rules.append({"or_rules": {"rules": [{"url_path": {"path": path}} for path in paths]}})
    return rules


def _select_xds_attribute(field: str) -> Object:
    return {"select_expr": {"operand": {"ident_expr": {"name": "xds"}}, "field": field}}


def _build_string(value: str) -> Object:
    return {"const_expr": {"string_value": value}}


def _build_call(function: str, *arguments: Object) -> Object:
    return {"call_expr": {"function": function, "args": list(arguments)}}

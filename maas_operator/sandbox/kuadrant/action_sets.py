"""Builds the wasm-shim's action sets and Limitador's limits for one HTTPRoute."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.durations import parse_duration
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import HTTP_ROUTE
from maas_operator.sandbox.errors import skipping_malformed
from maas_operator.sandbox.kuadrant.topology import (
    Policy,
    RulePath,
    compute_sha256,
    list_rule_paths,
)

AUTH_SERVICE = "auth-service"
CHECK_SERVICE = "ratelimit-check-service"
REPORT_SERVICE = "ratelimit-report-service"
HITS_ADDEND = "ratelimit.hits_addend"

_HITS_BY_SERVICE = {CHECK_SERVICE: "0", REPORT_SERVICE: 'responseBodyJSON("/usage/total_tokens")'}
_PATH_PREDICATES = {
    "Exact": "request.url_path == '{}'",
    "RegularExpression": "request.url_path.matches('{}')",
    "PathPrefix": "request.url_path.startsWith('{}')",
}


class ActionSet(NamedTuple):
    gateway: Key
    sort_key: tuple[Any, ...]
    encoded: msgspec.Raw


class RouteConfiguration(NamedTuple):
    action_sets: list[ActionSet]
    limits: list[Object]
    """Entries of the Limitador object's `spec.limits`."""
    auth_configs: dict[str, Object]
    """The rules of an AuthPolicy, by the `scope` of the actions that use them."""


@derived
def build_route_configuration(catalog: Catalog, key: Key, is_compact: bool) -> RouteConfiguration:
    """With `is_compact`, a route gets one action set per Gateway, which only names its limits."""
    route, paths = catalog.get(HTTP_ROUTE, key), list_rule_paths(catalog, key)
    if is_compact:
        paths = list({path.gateway: path._replace(rule={}) for path in paths}.values())
    limit_policies = {policy.key: policy for path in paths if (policy := path.limit_policy)}
    build_limit_actions = _build_compact_actions if is_compact else _build_limit_actions
    with skipping_malformed(f"HTTPRoute {key} or one of its policies"):
        limit_actions = {
            policy.key: build_limit_actions(policy, key) for policy in limit_policies.values()
        }
        return RouteConfiguration(
            [
                action_set
                for path in paths
                if route and (actions := _build_actions(path, limit_actions))
                for action_set in _build_action_sets(path, actions, route.seniority)
            ],
            [limit for policy in limit_policies.values() for limit in _build_limits(policy, key)],
            {
                path.auth_scope: path.auth_policy.spec.get("rules", {})
                for path in paths
                if path.auth_policy
            },
        )
    return RouteConfiguration([], [], {})


def format_descriptor(key: str) -> str:
    """Return the expression by which a Limitador limit reads the descriptor entry `key`."""
    return f'descriptors[0]["{key}"]'


def _build_action_sets(
    path: RulePath, actions: list[Object], route_seniority: tuple[str, Key]
) -> Iterator[ActionSet]:
    matches: list[Object] = path.rule.get("matches") or [{}]
    for hostname in path.hostnames:
        for index, match in enumerate(matches, 1):
            path_match = {"type": "PathPrefix", "value": "/"} | match.get("path", {})
            conditions = {
                "hostnames": [hostname],
                "predicates": list(_build_match_predicates(match, path_match)),
            }
            name = compute_sha256(f"{path.identifier}|{index}|{hostname}")
            sort_key = (
                list(_PATH_PREDICATES).index(path_match["type"]),
                -len(path_match["value"]),
                "method" in match,  # The reverse of Gateway API's precedence.
                -len(match.get("headers", [])),
                -len(match.get("queryParams", [])),
                route_seniority,
            )
            action_set = {"name": name, "routeRuleConditions": conditions, "actions": actions}
            encoded = msgspec.json.encode(action_set, order="sorted")
            yield ActionSet(path.gateway, sort_key, msgspec.Raw(encoded))


def _build_match_predicates(match: Object, path_match: Object) -> Iterator[str]:
    """Like Kuadrant, escape nothing and compare every header exactly."""
    if method := match.get("method"):
        yield f"request.method == '{method}'"
    yield _PATH_PREDICATES[path_match["type"]].format(path_match["value"])
    for header in match.get("headers", []):
        yield (
            f"request.headers.exists(h, h.lowerAscii() == '{header['name'].lower()}'"
            f" && request.headers[h] == '{header['value']}')"
        )
    for parameter in match.get("queryParams", []):
        name, query = parameter["name"], "queryMap(request.query)"
        yield f"'{name}' in {query} ? {query}['{name}'] == '{parameter['value']}' : false"


def _build_actions(path: RulePath, limit_actions: dict[Key, list[Object]]) -> list[Object]:
    actions = limit_actions[path.limit_policy.key] if path.limit_policy else []
    if not (policy := path.auth_policy):
        return actions
    auth_action = {"service": AUTH_SERVICE, "scope": path.auth_scope, "sources": [policy.locator]}
    auth_action |= _build_predicates_field(policy.spec)
    reads_identity = b"auth." in msgspec.json.encode(actions)
    return [auth_action, *actions] if reads_identity else [*actions, auth_action]


def _build_limit_actions(policy: Policy, route: Key) -> list[Object]:
    actions = []
    for identifier, _, limit in _iterate_limits(policy):
        entries = {identifier: "1"} | {counter: counter for counter in _list_counters(limit)}
        for service, hits in _HITS_BY_SERVICE.items():
            data = _build_data_field(entries | {HITS_ADDEND: hits})
            conditional_data = data | _build_predicates_field(policy.spec, limit)
            actions.append(_build_limit_action(service, policy, route, conditional_data))
    return actions


def _build_compact_actions(policy: Policy, route: Key) -> list[Object]:
    data = _build_data_field({identifier: "1" for identifier, _, _ in _iterate_limits(policy)})
    return [_build_limit_action(CHECK_SERVICE, policy, route, data)]


def _build_limit_action(service: str, policy: Policy, route: Key, data: Object) -> Object:
    return {
        "service": service,
        "scope": str(route),
        "conditionalData": [data],
        "sources": [policy.locator],
    }


def _build_data_field(entries: dict[str, str]) -> Object:
    return {"data": [{"expression": {"key": key, "value": entries[key]}} for key in entries]}


def _build_predicates_field(*specs: Object) -> Object:
    predicates = [entry["predicate"] for spec in specs for entry in spec.get("when", [])]
    return {"predicates": predicates} if predicates else {}


def _build_limits(policy: Policy, route: Key) -> list[Object]:
    return [
        {
            "name": name,
            "namespace": str(route),
            "max_value": max(rate["limit"], 0),
            "seconds": int(parse_duration(rate["window"])),
            "conditions": [f'{format_descriptor(identifier)} == "1"'],
            "variables": [format_descriptor(counter) for counter in _list_counters(limit)],
        }
        for identifier, name, limit in _iterate_limits(policy)
        for rate in limit.get("rates", [])
    ]


def _iterate_limits(policy: Policy) -> Iterator[tuple[str, str, Object]]:
    """Yield each limit's identifier, name and spec, in the order of the names."""
    for name, limit in sorted(policy.spec.get("limits", {}).items()):
        suffix = compute_sha256(f"{policy.key}/{name}")[:8]
        yield "tokenlimit." + re.sub(r"\W", "_", name) + f"__{suffix}", name, limit


def _list_counters(limit: Object) -> list[str]:
    return [counter["expression"] for counter in limit.get("counters", [])]

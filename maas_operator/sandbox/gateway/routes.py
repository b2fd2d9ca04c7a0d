"""An HTTPRoute as Envoy's routes, each with its rank in Gateway API's order of precedence."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from maas_operator.dataplane.catalog import Catalog, Problem, derived
from maas_operator.durations import parse_duration
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import HTTP_ROUTE
from maas_operator.sandbox.gateway.attachment import (
    backend_problem,
    is_simulated_model,
    resolve_hostnames,
)
from maas_operator.sandbox.gateway.registry import is_in_revision
from maas_operator.sandbox.gateway.spec import (
    Backend,
    HeaderModifier,
    Match,
    PathMatch,
    Rewrite,
    Rule,
    ValueMatch,
    parent_gateway,
    route_spec,
)
from maas_operator.sandbox.gateway.upstreams import (
    SIMULATED_MODEL,
    cluster_name,
    get_host_cluster_name,
)

_NO_BACKEND = "no-such-backend"
_PATH_RANK = {"Exact": 0, "PathPrefix": 1, "RegularExpression": 2}


class Entry(NamedTuple):
    rank: tuple[Any, ...]
    route: Object
    has_pool_backend: bool


@derived
def entries(catalog: Catalog, key: Key) -> dict[Key, list[Entry]]:
    """A route's entries for each Gateway that accepts it."""
    route, raw = catalog.get(HTTP_ROUTE, key), catalog.live(HTTP_ROUTE, key)
    spec = route_spec(catalog, key)
    if route is None or raw is None or isinstance(spec, Problem) or not is_in_revision(raw):
        return {}
    hostnames_by_gateway: dict[Key, set[str]] = {}
    for ref in raw["spec"].get("parentRefs", []):
        gateway, hostnames = parent_gateway(raw, ref), resolve_hostnames(catalog, raw, ref)
        if gateway and not isinstance(hostnames, Problem):
            hostnames_by_gateway.setdefault(gateway, set()).update(hostnames)
    return {
        gateway: [
            Entry(
                (_host_rank(host), _match_rank(match), route.seniority, number),
                # Istio's name for a rule, by which an EnvoyFilter finds it.
                {"name": rule.name or f"{key.namespace}.{key.name}.{number}"}
                | {"match": _match(host, match)}
                | _action(catalog, key.namespace, rule, match.path),
                any(backend.kind == "InferencePool" for backend in rule.backend_refs),
            )
            for number, rule in enumerate(spec.rules)
            for match in rule.matches or [Match()]
            for host in sorted(hosts)
        ]
        for gateway, hosts in hostnames_by_gateway.items()
    }


def _host_rank(host: str) -> tuple[int, int]:
    return 0 if host.startswith("*") else -len(host), -len(host)


def _match_rank(match: Match) -> tuple[int, ...]:
    return (
        _PATH_RANK[match.path.type],
        -len(match.path.value.rstrip("/")),
        not match.method,
        -len(match.headers),
        -len(match.query_params),
    )


def _match(host: str, match: Match) -> Object:
    headers = [_value_match(header) for header in match.headers]
    if match.method:
        headers.append({"name": ":method", "string_match": {"exact": match.method}})
    if host != "*":
        pattern = "(?i)" + re.escape(host).replace(r"\*", ".+") + r"(:\d+)?"
        headers.append({"name": ":authority", "string_match": {"safe_regex": {"regex": pattern}}})
    queries = [_value_match(parameter) for parameter in match.query_params]
    return _path_match(match.path) | {"headers": headers, "query_parameters": queries}


def _path_match(path: PathMatch) -> Object:
    if path.type == "Exact":
        return {"path": path.value}
    if path.type == "RegularExpression":
        return {"safe_regex": {"regex": path.value}}
    prefix = path.value.rstrip("/")
    return {"path_separated_prefix": prefix} if prefix else {"prefix": "/"}


def _value_match(match: ValueMatch) -> Object:
    exact = match.type == "Exact"
    test = {"exact": match.value} if exact else {"safe_regex": {"regex": match.value}}
    return {"name": match.name, "string_match": test}


def _action(catalog: Catalog, namespace: str, rule: Rule, path: PathMatch) -> Object:
    shares = [
        {"name": _cluster(catalog, namespace, backend), "weight": backend.weight}
        for backend in rule.backend_refs
        if backend.weight
    ]
    action: Object = {
        "timeout": f"{parse_duration(rule.timeouts.request):.3f}s",
        "cluster_not_found_response_code": "INTERNAL_SERVER_ERROR",
    }
    if len(shares) > 1:
        action["weighted_clusters"] = {"clusters": shares}
    else:
        action["cluster"] = shares[0]["name"] if shares else _NO_BACKEND
    route: Object = {"route": action}
    for each in rule.filters:
        if each.url_rewrite:
            action |= _rewrite(each.url_rewrite, path)
        if modifier := each.response_header_modifier:
            route |= _header_edits("response", modifier)
        if modifier := each.request_header_modifier:
            route |= _header_edits("request", modifier)
            for header in modifier.set:
                if header.name.lower() == "host":
                    action["host_rewrite_literal"] = header.value
    return route


def _cluster(catalog: Catalog, namespace: str, backend: Backend) -> str:
    if is_simulated_model(backend):
        return SIMULATED_MODEL
    if backend.kind == "Hostname":  # Istio routes it even while it is reported as unresolved.
        return get_host_cluster_name(backend.name, backend.port)
    if backend_problem(catalog, namespace, backend):
        return _NO_BACKEND
    return cluster_name(Key(backend.namespace or namespace, backend.name), backend.port)


def _rewrite(rewrite: Rewrite, path: PathMatch) -> Object:
    action: Object = {"host_rewrite_literal": rewrite.hostname} if rewrite.hostname else {}
    prefix = re.escape(path.value.rstrip("/"))
    if (whole := rewrite.path.replace_full_path) is not None:
        pattern, replacement = "^/.*", whole
    elif (start := rewrite.path.replace_prefix_match) is None:
        return action
    elif start.rstrip("/"):
        pattern, replacement = f"^{prefix}", start.rstrip("/")
    else:
        pattern, replacement = f"^{prefix}/?", "/"
    substitution = replacement.replace("\\", "\\\\")
    return action | {"regex_rewrite": {"pattern": {"regex": pattern}, "substitution": substitution}}


def _header_edits(direction: str, modifier: HeaderModifier) -> Object:
    def additions() -> Iterator[Object]:
        for headers, action in ((modifier.set, "OVERWRITE"), (modifier.add, "APPEND")):
            for header in headers:
                if header.name.lower() != "host":
                    # To Envoy, a percent sign starts a variable.
                    text = {"key": header.name, "value": header.value.replace("%", "%%")}
                    yield {"header": text, "append_action": f"{action}_IF_EXISTS_OR_ADD"}

    return {
        f"{direction}_headers_to_add": list(additions()),
        f"{direction}_headers_to_remove": modifier.remove,
    }

"""A Gateway's HTTPRoutes and GRPCRoutes, and what their rules match."""

from collections.abc import Mapping
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, Index, derived
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GRPC_ROUTE, HTTP_ROUTE, AnyKind, Kind
from maas_operator.resources.neighbours.gateway_api import HTTPRoute

_BY_GATEWAY = {kind: Index(kind, lambda route: route.gateways) for kind in (HTTP_ROUTE, GRPC_ROUTE)}


class RouteMatch(NamedTuple):
    route_name: str
    """The name of the Envoy route that Istio generates. A rule's author can choose it."""
    path_type: str
    path: str
    exact_headers: tuple[tuple[str, str], ...] = ()

    def accepts_path(self, path: str) -> bool:
        """Return whether `path` can match. Regular expressions are not evaluated, so all can."""
        if self.path_type == "PathPrefix":
            return f"{path}/".startswith(f"{self.path.rstrip('/')}/")
        return self.path_type != "Exact" or path == self.path

    def accepts_request(self, path: str, headers: Mapping[str, str]) -> bool:
        return self.accepts_path(path) and all(
            headers.get(name) == value for name, value in self.exact_headers
        )

    def overlaps(self, other: "RouteMatch") -> bool:
        """Return whether one request can satisfy both matches."""
        headers = dict(self.exact_headers)
        return (self.accepts_path(other.path) or other.accepts_path(self.path)) and all(
            headers.get(name, value) == value for name, value in other.exact_headers
        )


def list_routes(catalog: Catalog, kind: Kind[HTTPRoute], gateway: Key) -> list[HTTPRoute]:
    return catalog.find(_BY_GATEWAY[kind], gateway)


@derived
def list_route_matches(catalog: Catalog, kind: AnyKind, route: Key) -> tuple[RouteMatch, ...]:
    rules = (catalog.live(kind, route) or {}).get("spec", {}).get("rules", [])
    return tuple(
        _parse_match(rule.get("name") or f"{route.namespace}.{route.name}.{index}", match)
        for index, rule in enumerate(rules)
        for match in rule.get("matches") or [{}]
    )


def _parse_match(route_name: str, match: Object) -> RouteMatch:
    path = match.get("path", {})
    exact_headers = tuple(
        (header["name"].lower(), header["value"])
        for header in match.get("headers", [])
        if header.get("type", "Exact") == "Exact"
    )
    return RouteMatch(
        route_name, path.get("type", "PathPrefix"), path.get("value", "/"), exact_headers
    )

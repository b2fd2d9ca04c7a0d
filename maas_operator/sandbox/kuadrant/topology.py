"""Resolves the effective Kuadrant policies of each (Gateway, listener, HTTPRoute, rule) path."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, Index, derived
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import (
    GATEWAY,
    HTTP_ROUTE,
    KUADRANT_AUTH,
    KUADRANT_LIMIT,
    Kind,
)
from maas_operator.resources.neighbours.kuadrant import KuadrantPolicy
from maas_operator.sandbox.errors import skipping_malformed
from maas_operator.sandbox.gateway.attachment import get_istio_gateway, matches_hostname
from maas_operator.sandbox.gateway.spec import parent_gateway

POLICIES_BY_TARGET = {
    kind: Index(kind, lambda policy: [] if policy.terminating else [policy.target])
    for kind in (KUADRANT_AUTH, KUADRANT_LIMIT)
}


class Policy(NamedTuple):
    key: Key
    locator: str
    section_name: str
    is_override: bool
    spec: Object
    """The content of `defaults` or `overrides`, or else the whole spec."""


class RulePath(NamedTuple):
    identifier: str
    gateway: Key
    route: Key
    hostnames: list[str]
    rule: Object
    auth_policy: Policy | None
    limit_policy: Policy | None

    @property
    def auth_scope(self) -> str:
        """The name of the path's AuthConfig."""
        return compute_sha256(self.identifier)


def compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@derived
def list_rule_paths(catalog: Catalog, route_key: Key) -> list[RulePath]:
    """Like Kuadrant, follow `parentRefs` and ignore `allowedRoutes` and the route's status."""
    route = catalog.live(HTTP_ROUTE, route_key)
    with skipping_malformed(f"HTTPRoute {route_key} or one of its policies"):
        paths = _iterate_rule_paths(catalog, route) if route else ()
        return list({path.identifier: path for path in paths}.values())
    return []


def _iterate_rule_paths(catalog: Catalog, route: Object) -> Iterator[RulePath]:
    route_key = Key.of(route)
    for gateway, listener in _iterate_listeners(catalog, route):
        gateway_key = Key.of(gateway)
        listener_hostname = listener.get("hostname", "*")
        hostnames = [
            hostname
            for hostname in route["spec"].get("hostnames") or [listener_hostname]
            if matches_hostname(listener_hostname, hostname)
        ]
        for index, rule in enumerate(route["spec"].get("rules", []), 1):
            rule_name = rule.get("name", f"rule-{index}")
            identifier = (
                f"{gateway['spec']['gatewayClassName']}|{gateway_key}"
                f"|{gateway_key}#{listener['name']}|{route_key}|{route_key}#{rule_name}"
            )
            targets = [
                (GATEWAY.name, gateway_key, ""),
                (GATEWAY.name, gateway_key, listener["name"]),
                (HTTP_ROUTE.name, route_key, ""),
                (HTTP_ROUTE.name, route_key, rule_name),
            ]
            policies = (_select_policy(catalog, kind, targets) for kind in POLICIES_BY_TARGET)
            yield RulePath(identifier, gateway_key, route_key, hostnames, rule, *policies)


def _iterate_listeners(catalog: Catalog, route: Object) -> Iterator[tuple[Object, Object]]:
    for ref in route["spec"].get("parentRefs", []):
        if gateway := get_istio_gateway(catalog, parent_gateway(route, ref)):
            for listener in gateway["spec"]["listeners"]:
                if ref.get("sectionName", listener["name"]) == listener["name"]:
                    yield gateway, listener


def _select_policy(
    catalog: Catalog, kind: Kind[KuadrantPolicy], targets: list[tuple[str, Key, str]]
) -> Policy | None:
    """Apply the `atomic` strategy. `targets` is ordered from least to most specific."""
    policies = [
        policy
        for target_kind, target_key, section_name in targets
        for policy in _list_policies(catalog, kind, target_kind, target_key)
        if policy.section_name == section_name
    ]
    overrides = [policy for policy in policies if policy.is_override]
    return next(iter(overrides or reversed(policies)), None)


@derived
def _list_policies(
    catalog: Catalog, kind: Kind[KuadrantPolicy], target_kind: str, target_key: Key
) -> list[Policy]:
    """Return the policies on one target, oldest first."""
    attached = catalog.find(POLICIES_BY_TARGET[kind], (target_kind, target_key))
    return [
        Policy(
            policy.key,
            f"{kind.name.lower()}.{kind.group}:{policy.key}",
            spec["targetRef"].get("sectionName", ""),
            "overrides" in spec,
            spec.get("overrides") or spec.get("defaults") or spec,
        )
        for policy in sorted(attached, key=lambda policy: policy.seniority)
        if (spec := (catalog.live(kind, policy.key) or {}).get("spec"))
    ]

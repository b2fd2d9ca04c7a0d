"""The fake Istio's service registry: the hosts that a proxy sees, and their DestinationRules."""

from collections.abc import Iterator
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import DESTINATION_RULE, SERVICE, SERVICE_ENTRY, AnyKind
from maas_operator.sandbox import envoy
from maas_operator.sandbox.errors import skipping_malformed

ROOT_NAMESPACE = "istio-system"
REVISION = "default"


class Destination(NamedTuple):
    """One port of a Service or of a ServiceEntry's host."""

    host: str
    port: int
    protocol: str
    source: Object
    """The Service or ServiceEntry."""
    port_spec: Object


def is_in_revision(raw: Object) -> bool:
    """Return whether istiod reads `raw`: its `istio.io/rev` label is absent or is `REVISION`."""
    return bool(raw["metadata"].get("labels", {}).get("istio.io/rev", REVISION) == REVISION)


def get_service_host(service: Key) -> str:
    return f"{service.name}.{service.namespace}.svc.cluster.local"


def has_service_entry(catalog: Catalog, namespace: str, host: str) -> bool:
    """Return whether a `Hostname` backend of a route in `namespace` is reported as resolved."""
    return any(
        destination.host == host and destination.source["metadata"]["namespace"] == namespace
        for destination in _list_entry_destinations(catalog)
    )


def list_destinations(catalog: Catalog, namespace: str) -> list[Destination]:
    """Return what a proxy in `namespace` sees. Each host belongs to a single namespace.

    A Service has precedence, then an entry exported to `namespace` by name, then the oldest.
    """
    entries = sorted(
        (
            destination
            for destination in _list_entry_destinations(catalog)
            if _is_exported(destination.source, namespace)
        ),
        key=lambda destination: "*" in _get_exports(destination.source),
    )
    owners: dict[str, tuple[str, str]] = {}
    visible: dict[tuple[str, int], Destination] = {}
    for destination in (*_list_service_destinations(catalog), *entries):
        owner = destination.source["kind"], destination.source["metadata"]["namespace"]
        if owners.setdefault(destination.host, owner) == owner:
            visible.setdefault((destination.host, destination.port), destination)
    return list(visible.values())


def find_destination_rule(
    catalog: Catalog, namespace: str, destination: Destination
) -> Object | None:
    """Return the rule that a proxy in `namespace` applies to `destination`.

    The first namespace with a matching rule decides, even if it matches only by a wildcard:
    the proxy's, then the destination's, then the root namespace.
    """
    service_namespace = destination.source["metadata"]["namespace"]
    for rule_namespace in (namespace, service_namespace, ROOT_NAMESPACE):
        rules = [
            rule
            for rule in _group_rules(catalog).get(rule_namespace, [])
            if _is_exported(rule, namespace) and _matches_host(rule, destination.host)
        ]
        if rules:
            host = max((rule["spec"]["host"] for rule in rules), key=_rank_host)
            return _select_rule([rule for rule in rules if rule["spec"]["host"] == host])
    return None


def _select_rule(rules: list[Object]) -> Object:
    """Choose among one host's rules, given oldest first.

    The oldest with a selector wins; every selector is assumed to match. Otherwise rules with the
    same `exportTo` merge into the oldest `trafficPolicy`, and the newest such set wins.
    """
    candidates = [rule for rule in rules if "workloadSelector" in rule["spec"]]
    if not candidates:
        by_exports: dict[frozenset[str], list[Object]] = {}
        for rule in rules:
            by_exports.setdefault(frozenset(rule["spec"].get("exportTo", [])), []).append(rule)
        candidates = list(by_exports.values())[-1]
    return next((rule for rule in candidates if "trafficPolicy" in rule["spec"]), candidates[0])


def _rank_host(host: str) -> tuple[bool, int]:
    return not host.startswith("*"), len(host)


def _matches_host(rule: Object, host: str) -> bool:
    pattern: str = rule["spec"]["host"]
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern


def _get_exports(raw: Object) -> list[str]:
    spec = raw["spec"]
    is_private = raw["kind"] == DESTINATION_RULE.name and "workloadSelector" in spec
    return ["."] if is_private else spec.get("exportTo") or ["*"]


def _is_exported(raw: Object, namespace: str) -> bool:
    local = ["."] if raw["metadata"]["namespace"] == namespace else []
    return not {"*", namespace, *local}.isdisjoint(_get_exports(raw))


def _list_oldest_first(catalog: Catalog, kind: AnyKind) -> Iterator[Object]:
    for resource in sorted(catalog.all(kind), key=lambda resource: resource.seniority):
        if raw := catalog.live(kind, resource.key):
            yield raw


@derived
def _group_rules(catalog: Catalog) -> dict[str, list[Object]]:
    by_namespace: dict[str, list[Object]] = {}
    for rule in filter(is_in_revision, _list_oldest_first(catalog, DESTINATION_RULE)):
        with skipping_malformed(f"DestinationRule {Key.of(rule)}"):
            if _get_exports(rule) and rule["spec"]["host"].strip():
                by_namespace.setdefault(rule["metadata"]["namespace"], []).append(rule)
    return by_namespace


@derived
def _list_service_destinations(catalog: Catalog) -> list[Destination]:
    return [
        Destination(
            get_service_host(Key.of(service)),
            port["port"],
            port.get("appProtocol", port.get("name", "").partition("-")[0]).lower(),
            service,
            port,
        )
        for service in _list_oldest_first(catalog, SERVICE)
        for port in service["spec"].get("ports", [])
        if port["protocol"] == "TCP"
    ]


@derived
def _list_entry_destinations(catalog: Catalog) -> list[Destination]:
    destinations: list[Destination] = []
    for entry in filter(is_in_revision, _list_oldest_first(catalog, SERVICE_ENTRY)):
        with skipping_malformed(f"ServiceEntry {Key.of(entry)}"):
            hosts = entry["spec"]["hosts"]
            if any(map(envoy.is_address, hosts)):
                raise ValueError("spec.hosts contains an IP address, which istiod rejects")
            destinations += [
                Destination(host, port["number"], port.get("protocol", "").lower(), entry, port)
                for host in hosts
                for port in entry["spec"].get("ports", [])
            ]
    return destinations

"""Services and ServiceEntries as Envoy's clusters, with their DestinationRules' TLS."""

import base64
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import CONFIG_MAP, GATEWAY, SECRET, SERVICE
from maas_operator.sandbox import envoy
from maas_operator.sandbox.errors import skipping_malformed
from maas_operator.sandbox.gateway.attachment import live_objects
from maas_operator.sandbox.gateway.registry import (
    Destination,
    find_destination_rule,
    get_service_host,
    list_destinations,
)
from maas_operator.sandbox.process import LOOPBACK

SIMULATED_MODEL = "simulated-model"
_HTTPS_PORT = 443


@dataclass(frozen=True)
class Network:
    """Where things listen on loopback."""

    model_port: int
    hosts: Mapping[str, int]
    """Host names that resolve to loopback, each with the port that replaces 443."""
    trust: Path
    """The CAs that stand for the system's."""
    endpoints: Callable[[Object, Object], list[int]]
    """The ports of the pods behind one port of a Service."""


def host_of(service: Key) -> str:
    return get_service_host(service)


def cluster_name(service: Key, port: int) -> str:
    """Istio's name, by which an EnvoyFilter finds the cluster."""
    return get_host_cluster_name(host_of(service), port)


def service_ports(catalog: Catalog) -> Iterator[tuple[Object, Object]]:
    for service in live_objects(catalog, SERVICE):
        for port in service["spec"].get("ports", []):
            if port["protocol"] == "TCP":
                yield service, port


def get_host_cluster_name(host: str, port: int) -> str:
    return f"outbound|{port}||{host}"


def upstreams(catalog: Catalog, network: Network) -> list[Object]:
    """Return the clusters of all Gateways."""
    clusters = [envoy.upstream(SIMULATED_MODEL, [network.model_port])]
    for name, (destination, rule) in _plan_clusters(catalog).specs.items():
        with skipping_malformed(f"the endpoints or the DestinationRule of {destination.host}"):
            clusters.append(_build_cluster(catalog, network, name, destination, rule))
    return clusters


def bind_route(catalog: Catalog, namespace: str, route: Object) -> Object:
    """Return the Envoy route `route` with the clusters of a Gateway in `namespace`."""
    names = _plan_clusters(catalog).names

    def resolve_name(name: str) -> str:
        if not name.startswith("outbound|"):
            return name
        return names.get((namespace, name), f"{name}|invisible")

    action = route.get("route", {})
    if "cluster" in action:
        return route | {"route": action | {"cluster": resolve_name(action["cluster"])}}
    if weighted := action.get("weighted_clusters"):
        shares = [share | {"name": resolve_name(share["name"])} for share in weighted["clusters"]]
        return route | {"route": action | {"weighted_clusters": weighted | {"clusters": shares}}}
    return route


class _ClusterPlan(NamedTuple):
    specs: dict[str, tuple[Destination, Object | None]]
    """The destination and the DestinationRule of each Envoy cluster."""
    names: dict[tuple[str, str], str]
    """Envoy's name for a cluster, by the Gateway's namespace and Istio's name."""


@derived
def _plan_clusters(catalog: Catalog) -> _ClusterPlan:
    """One Envoy serves all Gateways, so a cluster that differs by namespace gets a suffix.

    The variant that has a rule keeps Istio's name, which EnvoyFilters refer to.
    """
    variants = [
        (namespace, destination, find_destination_rule(catalog, namespace, destination))
        for namespace in sorted({key.namespace for key in catalog.keys(GATEWAY)})
        for destination in list_destinations(catalog, namespace)
    ]
    plan = _ClusterPlan({}, {})
    aliases: dict[tuple[str, str], str] = {}
    for namespace, destination, rule in sorted(variants, key=lambda variant: variant[2] is None):
        istio_name = name = get_host_cluster_name(destination.host, destination.port)
        # An ExternalName Service has no cluster: it is an alias for its target's.
        if target := destination.source["spec"].get("externalName", "").rstrip("."):
            aliases[namespace, name] = get_host_cluster_name(target, destination.port)
            continue
        if plan.specs.get(name, (destination, rule)) != (destination, rule):
            name = f"{name}|{namespace}"
        plan.specs[name] = destination, rule
        plan.names[namespace, istio_name] = name
    resolved_aliases = {
        (namespace, alias): plan.names[namespace, target]
        for (namespace, alias), target in aliases.items()
        if (namespace, target) in plan.names
    }
    return _ClusterPlan(plan.specs, plan.names | resolved_aliases)


def _build_cluster(
    catalog: Catalog, network: Network, name: str, destination: Destination, rule: Object | None
) -> Object:
    host, port, protocol, source, port_spec = destination
    http2 = protocol in ("http2", "grpc", "kubernetes.io/h2c")
    tls = _tls(catalog, network, rule, host, port) if rule else None
    if tls is not None and http2:
        tls["common_tls_context"]["alpn_protocols"] = ["h2"]
    if source["kind"] == SERVICE.name:
        return envoy.upstream(name, network.endpoints(source, port_spec), http2=http2, tls=tls)
    endpoint = source["spec"].get("endpoints", [{"address": host}])[0]
    address = endpoint["address"]
    port = endpoint.get("ports", {}).get(port_spec["name"], port_spec.get("targetPort", port))
    if address in network.hosts:
        address, port = LOOPBACK, network.hosts[address] if port == _HTTPS_PORT else port
    return envoy.upstream(name, [port], host=address, http2=http2, tls=tls)


def _tls(catalog: Catalog, network: Network, rule: Object, host: str, port: int) -> Object | None:
    policy = rule["spec"].get("trafficPolicy", {})
    for_port = (s for s in policy.get("portLevelSettings", []) if s["port"]["number"] == port)
    tls = next(for_port, policy).get("tls", {})
    if tls.get("mode", "DISABLE") == "DISABLE":
        return None
    sni = tls.get("sni", host)
    if tls.get("insecureSkipVerify"):
        return {"sni": sni, "common_tls_context": {}}
    names = [
        {"san_type": "IP_ADDRESS" if envoy.is_address(name) else "DNS", "matcher": {"exact": name}}
        for name in tls.get("subjectAltNames", [sni])
    ]
    # Until a named CA exists, the system's stand in, and the handshake fails.
    authority = _authority(catalog, rule["metadata"]["namespace"], tls.get("credentialName", ""))
    trusted = {"inline_string": authority} if authority else {"filename": str(network.trust)}
    validation = {"trusted_ca": trusted, "match_typed_subject_alt_names": names}
    return {"sni": sni, "common_tls_context": {"validation_context": validation}}


def _authority(catalog: Catalog, namespace: str, credential: str) -> str:
    if credential.startswith("configmap://"):
        key = Key.parse(credential.removeprefix("configmap://"), namespace)
        config = catalog.get(CONFIG_MAP, key)
        return (config.data.get("cacert") or config.data.get("ca.crt", "")) if config else ""
    for name in (f"{credential}-cacert", credential) if credential else ():
        if secret := catalog.get(SECRET, Key(namespace, name)):
            encoded = secret.data.get("cacert") or secret.data.get("ca.crt", "")
            return base64.b64decode(encoded).decode()
    return ""

"""All of Envoy's configuration, as the files that it watches."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GATEWAY, HTTP_ROUTE
from maas_operator.sandbox import envoy
from maas_operator.sandbox.errors import skipping_malformed
from maas_operator.sandbox.gateway import filters
from maas_operator.sandbox.gateway.attachment import get_istio_gateway
from maas_operator.sandbox.gateway.picker import PICKER_FILTER_NAME, PICKER_ROUTE_OVERRIDE
from maas_operator.sandbox.gateway.registry import is_in_revision
from maas_operator.sandbox.gateway.routes import entries
from maas_operator.sandbox.gateway.upstreams import (
    Network,
    bind_route,
    host_of,
    service_ports,
    upstreams,
)
from maas_operator.sandbox.gateway.workloads import IstioFeatures, Workload, find_workload

_GATEWAY_CONNECTION_MANAGER = {
    "stream_idle_timeout": "0s",
    "upgrade_configs": [{"upgrade_type": "websocket"}],
    "use_remote_address": True,
}
"""What Istio sets on a Gateway's listeners."""


@dataclass
class Configuration:
    clusters: list[Object] = field(default_factory=list)
    listeners: list[Object] = field(default_factory=list)
    route_tables: dict[str, Object] = field(default_factory=dict)
    endpoints: dict[str, Object] = field(default_factory=dict)
    gateways: dict[Key, int] = field(default_factory=dict)
    services: dict[str, int] = field(default_factory=dict)
    """By `host:port`, the port that plays a Service's cluster IP."""
    routes: set[tuple[str, int]] = field(default_factory=set)
    """The UID and generation of each HTTPRoute that was considered."""


def file_source(directory: Path, name: str) -> Object:
    return {"path_config_source": {"path": str(directory / f"{name}.json")}}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def configuration(
    catalog: Catalog,
    network: Network,
    features: IstioFeatures,
    directory: Path,
    port_for: Callable[[str, int], int],
) -> Configuration:
    """`port_for` gives a listener's lasting port, from its name and the port that it wishes for."""
    config = Configuration(clusters=upstreams(catalog, network))
    config.routes = {(r.metadata.uid, r.metadata.generation) for r in catalog.all(HTTP_ROUTE)}
    for key in catalog.keys(GATEWAY):
        with skipping_malformed(f"Gateway {key} or one of its EnvoyFilters"):
            gateway = get_istio_gateway(catalog, key)
            if not (gateway and is_in_revision(gateway)):
                continue
            if workload := find_workload(catalog, gateway, features):
                manager, routes = _build_gateway(catalog, key, workload)
                name = f"{key.namespace}_{key.name}"
                # A table belongs to one chain, so a connection on an old chain gets no new route.
                table = f"{name}_{digest(manager)}"
                hosts = envoy.inline_routes(routes)["route_config"]
                config.route_tables[table] = {"name": table} | hosts
                rds = {"route_config_name": table, "config_source": file_source(directory, table)}
                port = port_for(name, gateway["spec"]["listeners"][0]["port"])
                config.gateways[key] = port
                config.listeners.append(envoy.listener(name, port, manager | {"rds": rds}))
    for service, service_port in service_ports(catalog):
        if service["spec"].get("selector"):
            name = f"{host_of(Key.of(service))}:{service_port['port']}"
            config.services[name] = port_for(name, 0)
            config.clusters.append(envoy.upstream(name, network.endpoints(service, service_port)))
            config.listeners.append(envoy.tcp_listener(name, config.services[name]))
    config.clusters = [_movable(cluster, config, directory) for cluster in config.clusters]
    return config


def _movable(cluster: Object, config: Configuration, directory: Path) -> Object:
    """Endpoints go in a file of their own: replacing a cluster resets its gRPC streams."""
    if "type" in cluster:
        return cluster
    name = f"endpoints_{digest(cluster['name'])}"
    config.endpoints[name] = cluster.pop("load_assignment")
    source = {"eds_config": file_source(directory, name)}
    return cluster | {"type": "EDS", "eds_cluster_config": source}


def _build_gateway(catalog: Catalog, key: Key, workload: Workload) -> tuple[Object, list[Object]]:
    """Return the connection manager's fields and the routes, with all patches applied."""
    route_entries = sorted(
        (e for route in catalog.keys(HTTP_ROUTE) for e in entries(catalog, route).get(key, [])),
        key=lambda entry: entry.rank,
    )
    supports_pools = workload.features.has_inference_extension
    has_picker = (
        supports_pools
        and workload.gateway_name == key.name
        and any(entry.has_pool_backend for entry in route_entries)
    )
    envoy_filters = filters.list_envoy_filters(catalog, workload)
    patches = filters.list_patches(envoy_filters)
    chain = filters.build_http_filters(catalog, workload, patches, has_picker)
    if workload.features.filters_gateway_clusters:
        clusters = (entry.route["route"].get("cluster", "") for entry in route_entries)
        hosts = {name.split("|")[-1] for name in clusters}
        hosts |= filters.list_referenced_hosts(envoy_filters)
        chain = filters.hide_unreferenced_clusters(chain, hosts)
    routes = []
    for entry in route_entries:
        route = bind_route(catalog, key.namespace, entry.route)
        if supports_pools and entry.has_pool_backend:
            route = route | {"typed_per_filter_config": {PICKER_FILTER_NAME: PICKER_ROUTE_OVERRIDE}}
        routes.append(filters.patched_route(route, patches))
    manager = _GATEWAY_CONNECTION_MANAGER | {"http_filters": chain}
    return filters.patch_connection_manager(manager, patches), routes

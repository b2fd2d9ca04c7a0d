"""Real Envoy as a child process, and the parts of its configuration that every use shares."""

import json
import signal
from collections.abc import Iterable
from ipaddress import ip_address
from pathlib import Path

import urllib3

from maas_operator.resources.base import Object
from maas_operator.sandbox import programs
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port

TYPE = "type.googleapis.com/envoy."


def build_http_filter(name: str, config_type: str, /, **config: object) -> Object:
    """`config_type` is relative to `envoy.extensions.filters.http`."""
    type_url = f"{TYPE}extensions.filters.http.{config_type}"
    return {"name": name, "typed_config": {"@type": type_url, **config}}


ROUTER_FILTER = build_http_filter("envoy.filters.http.router", "router.v3.Router")


class Envoy(Child):
    """`bootstrap` is Envoy's configuration; an admin listener is added to it."""

    def __init__(self, directory: Path, bootstrap: Object, name: str = "envoy") -> None:
        admin_port = free_port()
        self.admin_url = f"http://{LOOPBACK}:{admin_port}"
        config_file = directory / f"{name}.json"
        super().__init__(
            name,
            [
                programs.locate(programs.ENVOY),
                *("--config-path", config_file, "--concurrency", "1"),
                *("--log-level", "warning", "--disable-hot-restart"),
                *("--file-flush-interval-msec", "200", "--drain-strategy", "immediate"),
            ],
            directory,
            ready=lambda: answers(f"{self.admin_url}/ready"),
            stop_signal=signal.SIGINT,
        )
        admin = {"admin": {"address": address(LOOPBACK, admin_port)}}
        config_file.write_text(json.dumps(bootstrap | admin, indent=1))

    def stats(self, pattern: str) -> Object:
        """The counters, gauges and texts whose names match a regular expression."""
        reply = urllib3.request(
            "GET", f"{self.admin_url}/stats", fields={"format": "json", "filter": pattern}
        )
        return {stat["name"]: stat["value"] for stat in reply.json()["stats"] if "name" in stat}


def static_bootstrap(listeners: Iterable[Object], clusters: Iterable[Object]) -> Object:
    return {"static_resources": {"listeners": list(listeners), "clusters": list(clusters)}}


def address(host: str, port: int) -> Object:
    return {"socket_address": {"address": host, "port_value": port}}


def inline_routes(routes: Iterable[Object]) -> Object:
    """A listener's `routing`, for routes that never change."""
    host = {"name": "all", "domains": ["*"], "routes": list(routes)}
    return {"route_config": {"virtual_hosts": [host]}}


def listener(name: str, port: int, routing: Object, filters: Iterable[Object] = ()) -> Object:
    """An HTTP listener that runs `filters`, then routes. `routing` joins its connection manager."""
    manager = {
        "@type": TYPE
        + "extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": name,
        "normalize_path": True,  # As Istio does by default.
        "http_filters": [*filters, ROUTER_FILTER],
        **routing,
    }
    return _listener(name, port, "http_connection_manager", manager)


def tcp_listener(cluster: str, port: int) -> Object:
    """A listener that hands every connection to the cluster of the same name."""
    proxy = {
        "@type": TYPE + "extensions.filters.network.tcp_proxy.v3.TcpProxy",
        "stat_prefix": "service",
        "cluster": cluster,
    }
    return _listener(cluster, port, "tcp_proxy", proxy)


def _listener(name: str, port: int, filter_name: str, config: Object) -> Object:
    network_filter = {"name": f"envoy.filters.network.{filter_name}", "typed_config": config}
    return {
        "name": name,
        "address": address(LOOPBACK, port),
        "filter_chains": [{"filters": [network_filter]}],
    }


def upstream(
    name: str,
    ports: Iterable[int],
    *,
    host: str = LOOPBACK,
    http2: bool = False,
    tls: Object | None = None,
) -> Object:
    """A cluster that takes turns among `ports`. `tls` is an UpstreamTlsContext."""
    endpoints = [{"endpoint": {"address": address(host, port)}} for port in ports]
    unlimited = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), 1 << 30)
    cluster: Object = {
        "name": name,
        "connect_timeout": "10s",
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
        "circuit_breakers": {"thresholds": [unlimited]},
    }
    if not is_address(host):
        cluster |= {"type": "STRICT_DNS", "dns_lookup_family": "V4_PREFERRED"}
    if http2:
        options = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
        cluster["typed_extension_protocol_options"] = {
            options: {
                "@type": f"type.googleapis.com/{options}",
                "explicit_http_config": {"http2_protocol_options": {}},
            }
        }
    if tls is not None:
        context = {"@type": TYPE + "extensions.transport_sockets.tls.v3.UpstreamTlsContext"}
        cluster["transport_socket"] = {
            "name": "envoy.transport_sockets.tls",
            "typed_config": context | tls,
        }
    return cluster


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True

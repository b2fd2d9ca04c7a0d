"""Keeps a running Envoy in step with the cluster. No update drops a connection."""

import asyncio
import json
import time
from contextlib import suppress
from pathlib import Path

import structlog
import urllib3

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tracking import Reader
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import (
    CONFIG_MAP,
    DESTINATION_RULE,
    ENVOY_FILTER,
    GATEWAY,
    HTTP_ROUTE,
    POD,
    SECRET,
    SERVICE,
    SERVICE_ENTRY,
    WASM_PLUGIN,
)
from maas_operator.sandbox.envoy import TYPE, Envoy
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.gateway.configuration import (
    Configuration,
    configuration,
    digest,
    file_source,
)
from maas_operator.sandbox.gateway.upstreams import Network
from maas_operator.sandbox.gateway.workloads import IstioFeatures
from maas_operator.sandbox.process import accepts, free_port

_CLUSTER = TYPE + "config.cluster.v3.Cluster"
_ENDPOINTS = TYPE + "config.endpoint.v3.ClusterLoadAssignment"
_LISTENER = TYPE + "config.listener.v3.Listener"
_ROUTE_TABLE = TYPE + "config.route.v3.RouteConfiguration"
_FIRST_UNPRIVILEGED_PORT = 1024
_POLL_SECONDS = 0.02
_LOAD_SECONDS = 30
_WARMING = ("warming_clusters", "total_listeners_warming")

log = structlog.get_logger()


class EnvoyProxy:
    READS = (
        GATEWAY,
        HTTP_ROUTE,
        SERVICE,
        SERVICE_ENTRY,
        DESTINATION_RULE,
        ENVOY_FILTER,
        WASM_PLUGIN,
        POD,
        SECRET,
        CONFIG_MAP,
    )

    def __init__(self, catalog: Catalog, network: Network, directory: Path, services: Path) -> None:
        """`services` is the file from which pods learn where Services are."""
        self.features = IstioFeatures()
        """Change it only with `set_features`."""
        self.extra_clusters: list[Object] = []
        self.extra_services: dict[str, int] = {}
        """The loopback ports of servers that are not pods, by `host:port`."""
        self._catalog = catalog
        self._network = network
        self._directory = directory / "xds"
        self._services = services
        self._ports: dict[str, int] = {}
        self._versions: dict[str, str] = {}
        self._loaded = Configuration()
        self._rejections = 0
        self.settled = False
        """Whether Envoy has loaded all that the catalog holds."""
        self._write("clusters", _CLUSTER, [])
        self._write("listeners", _LISTENER, [])
        runtime = {"re2.max_program_size.error_level": 32768}
        bootstrap = {
            "node": {"id": "sandbox", "cluster": "sandbox"},
            "layered_runtime": {"layers": [{"name": "static", "static_layer": runtime}]},
            "dynamic_resources": {
                "cds_config": file_source(self._directory, "clusters"),
                "lds_config": file_source(self._directory, "listeners"),
            },
        }
        self.envoy = Envoy(directory, bootstrap)

    def port_of(self, gateway: Key) -> int | None:
        self._catalog.tracker.read(self)
        return self._loaded.gateways.get(gateway)

    def get_service_port(self, address: str) -> int | None:
        """Return the loopback port of the Service at `address`, given as `host:port`."""
        return self._loaded.services.get(address)

    def set_features(self, features: IstioFeatures) -> None:
        self.features = features
        self._catalog.tracker.changed((self, "features"))

    def has_loaded(self, route: Object) -> bool:
        if (route["metadata"]["uid"], route["metadata"]["generation"]) in self._loaded.routes:
            return True
        self._catalog.tracker.read((self, "routes"))
        return False

    async def run(self) -> None:
        tracker, changed = self._catalog.tracker, asyncio.Event()

        def on_change() -> None:
            self.settled = False
            changed.set()

        reader = Reader(on_change)
        while True:
            changed.clear()
            config = tracker.run(reader, self._build_configuration)
            await self._load(config)
            before, self._loaded = self._loaded, config
            tracker.changed((self, "routes"))
            if before.gateways != config.gateways:
                tracker.changed(self)
            self.settled = not changed.is_set()
            await changed.wait()
            await asyncio.sleep(_POLL_SECONDS)  # Lets a burst of changes become one update.

    def _build_configuration(self) -> Configuration:
        self._catalog.tracker.read((self, "features"))
        config = configuration(
            self._catalog, self._network, self.features, self._directory, self._port_for
        )
        config.clusters += self.extra_clusters
        config.services |= self.extra_services
        return config

    def _port_for(self, name: str, wish: int) -> int:
        if name not in self._ports:
            usable = wish >= _FIRST_UNPRIVILEGED_PORT and wish not in self._ports.values()
            self._ports[name] = wish if usable and not accepts(wish) else free_port()
        return self._ports[name]

    async def _load(self, config: Configuration) -> None:
        """Clusters first, so that no route ever names one that is not there yet."""
        names = self._write_each(_ENDPOINTS, config.endpoints)
        if self._write("clusters", _CLUSTER, config.clusters):
            names.append("clusters")
        await self._until_loaded(names)
        names = self._write_each(_ROUTE_TABLE, config.route_tables)
        if self._write("listeners", _LISTENER, config.listeners):
            names.append("listeners")
        await self._until_loaded(names)
        replace_file(self._services, json.dumps(config.services).encode())

    def _write_each(self, type_url: str, resources: dict[str, Object]) -> list[str]:
        return [name for name, each in resources.items() if self._write(name, type_url, [each])]

    def _write(self, name: str, type_url: str, resources: list[Object]) -> bool:
        version = f"{name}@{digest(resources)}"
        if self._versions.get(name) == version:
            return False
        self._versions[name] = version
        typed = [{"@type": type_url} | resource for resource in resources]
        document = json.dumps({"version_info": version, "resources": typed})
        replace_file(self._directory / f"{name}.json", document.encode())
        return True

    async def _until_loaded(self, names: list[str]) -> None:
        versions = {self._versions[name] for name in names}
        deadline = time.monotonic() + _LOAD_SECONDS
        while versions:
            stats = await asyncio.to_thread(self._progress)
            rejections = sum(count for name, count in stats.items() if name.endswith("rejected"))
            refused, self._rejections = rejections > self._rejections, rejections
            if refused or time.monotonic() > deadline:
                log.warning("Envoy did not take an update", files=names, see=str(self.envoy.log))
                return
            warming = any(count for name, count in stats.items() if name.endswith(_WARMING))
            if versions <= set(stats.values()) and not warming:
                return
            await asyncio.sleep(_POLL_SECONDS)

    def _progress(self) -> Object:
        with suppress(urllib3.exceptions.HTTPError):
            return self.envoy.stats("version_text$|update_rejected$|warming")
        return {}

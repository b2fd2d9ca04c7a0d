"""Everything around the operator that carries traffic: stand-ins, Envoy, pods and simulators."""

import asyncio
import ssl
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, TypeVar

import certifi

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.kube import certificates
from maas_operator.kube.client import connect
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AnyKind
from maas_operator.sandbox import envoy
from maas_operator.sandbox.cluster import Cluster
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.gateway.picker import PICKER_CLUSTER, EndpointPicker
from maas_operator.sandbox.gateway.proxy import EnvoyProxy
from maas_operator.sandbox.gateway.upstreams import Network
from maas_operator.sandbox.kuadrant.authorino_client import AuthorinoClient
from maas_operator.sandbox.kuadrant.limitador import Limitador
from maas_operator.sandbox.kuadrant.objects import LIMITADOR_HOST, LIMITADOR_PORTS
from maas_operator.sandbox.kuadrant.operator import KuadrantOperator
from maas_operator.sandbox.kuadrant.shim import WasmShim
from maas_operator.sandbox.kuadrant.shim_filters import SHIM_CLUSTER
from maas_operator.sandbox.node.kubelet import Kubelet
from maas_operator.sandbox.node.launcher import SERVICES_VARIABLE
from maas_operator.sandbox.process import free_port
from maas_operator.sandbox.simulators import MODEL, Simulators
from maas_operator.sandbox.standins.deployments import deployments
from maas_operator.sandbox.standins.gateways import gateway_controller
from maas_operator.sandbox.standins.kserve import kserve
from maas_operator.sandbox.standins.kuadrant import kuadrant
from maas_operator.sandbox.standins.runner import USER_AGENT, run_stand_ins

T = TypeVar("T")


class Surroundings:
    """As a context manager: running, on an event loop in a thread of its own."""

    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.authority = certificates.make_authority("maas-operator sandbox")
        """Envoy and the pods trust its certificates beside the system's."""
        system = Path(ssl.get_default_verify_paths().cafile or certifi.where()).read_bytes()
        trust = replace_file(directory / "trust.pem", self.authority.certificate + system)
        services = replace_file(directory / "services.json", b"{}")
        self.env = {SERVICES_VARIABLE: str(services), "SSL_CERT_FILE": str(trust)}
        """What a process needs in order to run as if in the cluster."""
        self.simulators = Simulators(directory / "providers", self.authority)
        self._cluster = cluster
        self._catalog = Catalog(Settings())
        self.kuadrant_operator = KuadrantOperator(self._catalog)
        self.kubelet = Kubelet(self._catalog, cluster, directory / "pods", self.env)
        network = Network(
            self.simulators.ports[MODEL], self.simulators.hosts, trust, self.kubelet.endpoints
        )
        self.proxy = EnvoyProxy(self._catalog, network, directory, services)
        self.picker = EndpointPicker()
        self.limitador = Limitador(self._catalog)
        authorino_client = AuthorinoClient(cluster, trust, self.proxy.get_service_port)
        self._shim = WasmShim(
            self._catalog, self.kuadrant_operator, self.limitador, authorino_client
        )
        self._shim_port = free_port()
        self.proxy.extra_clusters = [
            envoy.upstream(SHIM_CLUSTER, [self._shim_port]),
            envoy.upstream(PICKER_CLUSTER, [self.picker.port], http2=True),
        ]
        limitador_address = f"{LIMITADOR_HOST}:{LIMITADOR_PORTS['http']}"
        self.proxy.extra_services = {limitador_address: self.limitador.port}
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(target=self._run, name="surroundings", daemon=True)
        self._stop: Future[None] = Future()
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        self.proxy.envoy.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.cancel()
        self._thread.join()
        self.proxy.envoy.kill()

    def check(self) -> None:
        self.proxy.envoy.check()
        if self._failure:
            raise SandboxError(f"The stand-ins stopped: {self._failure!r}") from self._failure

    def run_coroutine(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on the fake controllers' event loop, which owns their state."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop.result()).result()

    async def get_loaded_version(self, kind: AnyKind, key: Key) -> int | None:
        """Return the resourceVersion that Envoy serves, 0 if absent, or None during an update."""
        return self._catalog.version(kind, key) if self.proxy.settled else None

    def _run(self) -> None:
        try:
            asyncio.run(self._serve())
        except asyncio.CancelledError:
            pass
        except Exception as error:
            self._failure = error

    async def _serve(self) -> None:
        self._loop.set_result(asyncio.get_running_loop())
        stand_ins = [
            kserve(await_gateway=True),
            *gateway_controller(self._catalog, self.proxy),
            *kuadrant(self.kuadrant_operator),
            deployments(self.kubelet.serving),
        ]
        reads = (*EnvoyProxy.READS, *Kubelet.READS)
        async with (
            self.simulators.serving(),
            self._shim.serve(self._shim_port),
            self.picker.serve(),
            connect(USER_AGENT, str(self._cluster.kubeconfig)) as client,
            asyncio.TaskGroup() as tasks,
        ):

            def start() -> None:
                tasks.create_task(self.proxy.run())
                tasks.create_task(self.kubelet.run())
                tasks.create_task(self.limitador.run())

            tasks.create_task(run_stand_ins(client, self._catalog, stand_ins, start, reads))
            await asyncio.wrap_future(self._stop)

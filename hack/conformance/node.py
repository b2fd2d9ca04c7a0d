"""One Kubernetes node: the sandbox's kubelet, Pod objects with addresses, kube-proxy and DNS."""

import asyncio
import json
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import ExitStack, suppress

from hack.conformance.controllers import ControlLoop, ObjectCache, ObjectWriter, build_object
from hack.conformance.network import (
    POD_NETWORK,
    PROVIDER_NETWORK,
    DnsServer,
    TcpProxySet,
    configure_network,
)
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.kube import certificates
from maas_operator.kube.client import connect
from maas_operator.resources.base import Key
from maas_operator.sandbox import programs
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.gateway.registry import get_service_host
from maas_operator.sandbox.node.kubelet import Kubelet
from maas_operator.sandbox.node.launcher import SERVICES_VARIABLE
from maas_operator.sandbox.process import LOOPBACK, Child, free_port
from maas_operator.sandbox.simulators import Simulators
from maas_operator.sandbox.standins.deployments import deployments
from maas_operator.sandbox.standins.kserve import kserve
from maas_operator.sandbox.standins.runner import USER_AGENT, run_stand_ins

NODE_NAME = "conformance"


class Node(ExitStack):
    """A context manager. Kubernetes' own controller derives EndpointSlices from the Pods."""

    def __init__(self, cluster, directory):
        super().__init__()
        self.cluster = cluster
        self.directory = directory
        self.cache = ObjectCache(cluster)
        self.authority = certificates.make_authority("conformance")
        self.system_ca_file = replace_file(directory / "trust.pem", self.authority.certificate)
        """Replaces the system's CA bundle in every process."""
        self._services_file = replace_file(directory / "services.json", b"{}")
        self.pod_env = {
            SERVICES_VARIABLE: str(self._services_file),
            "SSL_CERT_FILE": str(self.system_ca_file),
        }
        self.simulators = Simulators(directory / "providers", self.authority)
        self._catalog = Catalog(Settings())
        self.kubelet = Kubelet(self._catalog, cluster, directory / "pods", self.pod_env)
        self._pod_addresses = defaultdict(POD_NETWORK.hosts().__next__)
        self._provider_addresses = dict(
            zip(self.simulators.hosts, map(str, PROVIDER_NETWORK.hosts()), strict=False)
        )
        self._service_ports = defaultdict(free_port)
        self._pod_targets = {}
        self._proxies = TcpProxySet()
        self._pod_writer = ObjectWriter(cluster)
        self._loops = []
        self._stopped = Future()

    def __enter__(self):
        with ExitStack() as stack:
            stack.push(super().__exit__)
            configure_network(self.directory)
            self.cluster.apply(build_object("v1", "Node", Key("", NODE_NAME)))
            self.enter_context(self._build_endpoint_controller())
            self._dns = self.enter_context(DnsServer())
            self.callback(self._proxies.close)
            thread = threading.Thread(target=self._run_event_loop, daemon=True)
            thread.start()
            self.callback(thread.join)
            self.callback(self._stopped.cancel)
            self.enter_context(self.create_control_loop(self._reconcile_network))
            stack.pop_all()
        return self

    def create_control_loop(self, reconcile):
        loop = ControlLoop(reconcile, self.directory / "controllers.log")
        self._loops.append(loop)
        return loop

    def raise_on_failure(self):
        for error in (*self.kubelet.crashes, *(loop.error for loop in self._loops)):
            if error:
                raise error

    def get_pod_address(self, key):
        return str(self._pod_addresses[key])

    def forward_pod_ports(self, key, local_ports):
        """`local_ports` maps each port of the Pod to the port of a server on loopback."""
        for port, local_port in local_ports.items():
            self._pod_targets[self.get_pod_address(key), port] = LOOPBACK, local_port

    def build_pod(self, key, labels, ports=(), container_name="main", account="default"):
        """Return a ready Pod. `ports` are its container's."""
        address = self.get_pod_address(key)
        spec = {
            "nodeName": NODE_NAME,
            "serviceAccountName": account,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": container_name, "image": "none", "ports": list(ports)}],
        }
        status = {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        return build_object("v1", "Pod", key, {"labels": labels}, spec=spec, status=status)

    def _build_endpoint_controller(self):
        command = [
            programs.locate(programs.CONTROLLER_MANAGER),
            f"--kubeconfig={self.cluster.kubeconfig}",
            "--controllers=endpointslice",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        return Child("endpointslice-controller", command, self.directory)

    def _run_event_loop(self):
        with suppress(asyncio.CancelledError):
            asyncio.run(self._run_sandbox_controllers())

    async def _run_sandbox_controllers(self):
        controllers = [kserve(await_gateway=True), deployments(self.kubelet.serving)]
        async with (
            self.simulators.serving(),
            connect(USER_AGENT, str(self.cluster.kubeconfig)) as client,
            asyncio.TaskGroup() as tasks,
        ):

            def start_kubelet():
                tasks.create_task(self.kubelet.run())

            tasks.create_task(
                run_stand_ins(client, self._catalog, controllers, start_kubelet, Kubelet.READS)
            )
            await asyncio.wrap_future(self._stopped)

    def _reconcile_network(self):
        pods, targets = [], self._get_provider_targets() | self._pod_targets
        for process in [pod for pod in self.kubelet.pods if pod.serving]:
            plan = process.plan
            key = Key(plan.deployment.namespace, process.name)
            labels, ports = plan.template["metadata"]["labels"], plan.container["ports"]
            pods.append(self.build_pod(key, labels, ports, account=plan.account))
            for container_port, local_port in process.ports.items():
                targets[self.get_pod_address(key), container_port] = LOOPBACK, local_port
        cluster_ips = {
            key: service["spec"]["clusterIP"]
            for key, service in self.cache.get_objects("Service").items()
            if service["spec"].get("clusterIP", "None") != "None"
        }
        local_ports = {}
        for service, port, endpoint in self._list_service_endpoints():
            if service in cluster_ips:
                name = f"{get_service_host(service)}:{port}"
                local_ports[name] = self._service_ports[name]
                targets[cluster_ips[service], port] = endpoint
                targets[LOOPBACK, local_ports[name]] = endpoint
        self._proxies.update(targets)
        self._dns.records = self._provider_addresses | {
            get_service_host(key): address for key, address in cluster_ips.items()
        }
        # The sandbox's pods resolve Services from this file, to ports on loopback.
        replace_file(self._services_file, json.dumps(local_ports).encode())
        self._pod_writer.update(pods)

    def _get_provider_targets(self):
        """Ports 80 and 443 reach a host's simulator; other ServiceEntry ports, loopback."""
        ports = {
            port.get("targetPort", port["number"])
            for entry in self.cache.get_objects("ServiceEntry").values()
            for port in entry["spec"].get("ports", [])
        }
        targets = {}
        for host, address in self._provider_addresses.items():
            local_ports = {port: port for port in ports}
            local_ports |= {80: self.simulators.ports[host], 443: self.simulators.hosts[host]}
            targets |= {(address, port): (LOOPBACK, local) for port, local in local_ports.items()}
        return targets

    def _list_service_endpoints(self):
        """Yield a Service's key, one of its ports, and a ready address behind that port."""
        services = self.cache.get_objects("Service")
        for key, endpoint_slice in self.cache.get_objects("EndpointSlice").items():
            name = endpoint_slice["metadata"]["labels"]["kubernetes.io/service-name"]
            service_key = Key(key.namespace, name)
            service = services.get(service_key)
            if service is None or service["spec"]["type"] != "ClusterIP":
                continue
            ports = {port.get("name", ""): port["port"] for port in service["spec"]["ports"]}
            for endpoint in endpoint_slice.get("endpoints") or []:
                for port in endpoint_slice.get("ports") or []:
                    if endpoint["conditions"]["ready"] and port["name"] in ports:
                        address = endpoint["addresses"][0], port["port"]
                        yield service_key, ports[port["name"]], address

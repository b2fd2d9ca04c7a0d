"""Gateway pods: a fake of Istio's deployment controller, and one Envoy for each Pod."""

import itertools
from collections import defaultdict

import urllib3

from hack.conformance.controllers import ObjectWriter, build_object, build_service
from hack.conformance.istiod import CLUSTER_ID, GATEWAY_CLASS
from hack.conformance.kuadrant import WASM_SERVER_PORT
from maas_operator.resources.base import Key
from maas_operator.sandbox import envoy, manifests
from maas_operator.sandbox.gateway.registry import get_service_host
from maas_operator.sandbox.process import LOOPBACK, free_port

GATEWAY_NAME_LABEL = "gateway.networking.k8s.io/gateway-name"
ISTIO_VERSION = "1.30.3"

_GATEWAY = "Gateway.gateway.networking.k8s.io"
_FIRST_UNPRIVILEGED_PORT = 1024


class GatewayEnvoy(envoy.Envoy):
    def get_versions(self):
        """Return the loaded CDS and LDS versions, as pairs of a statistic's name and value."""
        return set(self.stats(r"\.(cds|lds)\.version_text$").items())

    def assert_not_warming(self):
        counts = self.stats("(warming_clusters|total_listeners_warming)$")
        assert not any(counts.values()), f"{self.name} is warming: {counts}"

    def list_kuadrant_filters(self):
        """Return the names of the active listeners' Wasm filters."""
        url = f"{self.admin_url}/config_dump?resource=dynamic_listeners"
        return [
            http_filter["name"]
            for entry in urllib3.request("GET", url).json()["configs"]
            for chain in entry.get("active_state", {}).get("listener", {}).get("filter_chains", [])
            for http_filter in chain["filters"][-1]["typed_config"]["http_filters"]
            if "wasm" in http_filter["name"]
        ]


class GatewayController:
    """Gives each Gateway of class `sandbox` a Service, a Pod and an Envoy that istiod programs."""

    def __init__(self, node, xds_port, sds_port):
        self._node = node
        self._xds_port = xds_port
        self._sds_port = sds_port
        self._writer = ObjectWriter(node.cluster)
        self._target_ports = defaultdict(free_port)
        self._manual_pods = {}
        self._pod_numbers = itertools.count(1)
        self._envoys = {}

    def get_port(self, gateway, listener_port):
        """Return the port that Envoy binds. All Envoys share one network namespace."""
        if listener_port >= _FIRST_UNPRIVILEGED_PORT:
            return listener_port
        return self._target_ports[gateway, listener_port]

    def get_envoy(self, gateway):
        """Return the Envoy of the Gateway's current Pod, or None before it starts."""
        return self._envoys.get(self._get_pod_key(gateway))

    def list_envoys(self):
        return list(self._envoys.values())

    def deploy_manually(self, gateway, pod_labels):
        pod_key = Key(gateway.namespace, f"{gateway.name}-manual-{next(self._pod_numbers)}")
        self._manual_pods[gateway] = pod_key, pod_labels
        manifest = manifests.gateway(gateway)
        address = {"type": "Hostname", "value": get_service_host(_get_service_key(gateway))}
        manifest["spec"]["addresses"] = [address]
        self._node.cluster.apply(manifest)

    def reconcile(self):
        objects, pods = [], {}
        for key, gateway in self._node.cache.get_objects(_GATEWAY).items():
            is_managed = not gateway["spec"].get("addresses")
            if gateway["spec"]["gatewayClassName"] != GATEWAY_CLASS:
                continue
            if is_managed or key in self._manual_pods:
                account, service, pod = self._build_objects(key, gateway)
                objects += [account, service, pod]
                pods[Key.of(pod)] = pod
        for key in self._envoys.keys() - pods.keys():
            self._envoys.pop(key).kill()
        self._writer.update(objects)
        for key in pods.keys() - self._envoys.keys():
            bootstrap = self._build_bootstrap(pods[key])
            self._envoys[key] = GatewayEnvoy(self._node.directory, bootstrap, f"envoy-{key.name}")
            self._envoys[key].spawn()

    def close(self):
        for process in self.list_envoys():
            process.kill()

    def _get_pod_key(self, gateway):
        if gateway in self._manual_pods:
            return self._manual_pods[gateway][0]
        return _get_service_key(gateway)

    def _build_objects(self, key, gateway):
        service_key = _get_service_key(key)
        if key in self._manual_pods:
            selector = labels = self._manual_pods[key][1]
        else:
            selector = {GATEWAY_NAME_LABEL: key.name}
            labels = gateway["spec"].get("infrastructure", {}).get("labels", {}) | {
                GATEWAY_NAME_LABEL: key.name,
                "gateway.networking.k8s.io/gateway-class-name": GATEWAY_CLASS,
                "gateway.istio.io/managed": "istio.io-gateway-controller",
            }
        protocols = {
            each["port"]: each["protocol"].lower() for each in gateway["spec"]["listeners"]
        }
        ports = [
            {"name": f"{protocol}-{port}", "port": port, "targetPort": self.get_port(key, port)}
            for port, protocol in protocols.items()
        ]
        service = build_service(service_key, selector, ports, type="LoadBalancer")
        service["status"] = {"loadBalancer": {"ingress": [{"ip": LOOPBACK}]}}
        pod = self._node.build_pod(
            self._get_pod_key(key), labels, container_name="istio-proxy", account=service_key.name
        )
        return build_object("v1", "ServiceAccount", service_key), service, pod

    def _build_bootstrap(self, pod):
        """Return the part of pilot-agent's bootstrap that istiod's configuration depends on."""
        namespace, name = Key.of(pod)
        address, account = pod["status"]["podIP"], pod["spec"]["serviceAccountName"]
        token = self._node.cluster.token_for(namespace, account, ["istio-ca"])
        node = {
            "id": f"router~{address}~{name}.{namespace}~{namespace}.svc.cluster.local",
            "cluster": f"{account}.{namespace}",
            "metadata": {
                "NAME": name,
                "NAMESPACE": namespace,
                "SERVICE_ACCOUNT": account,
                "CLUSTER_ID": CLUSTER_ID,
                "LABELS": pod["metadata"]["labels"],
                "ISTIO_VERSION": ISTIO_VERSION,
                "INSTANCE_IPS": address,
            },
        }
        xds_service = {
            "envoy_grpc": {"cluster_name": "xds-grpc"},
            "initial_metadata": [
                {"key": "authorization", "value": f"Bearer {token}"},
                {"key": "clusterid", "value": CLUSTER_ID},
            ],
        }
        validation = {"trusted_ca": {"filename": str(self._node.system_ca_file)}}
        tls = {"common_tls_context": {"validation_context": validation, "alpn_protocols": ["h2"]}}
        clusters = [
            envoy.upstream("xds-grpc", [self._xds_port], http2=True, tls=tls),
            envoy.upstream("sds-grpc", [self._sds_port], http2=True),
            # Takes precedence over the cluster in Kuadrant's EnvoyFilter, which arrives with the
            # listener. Envoy fails the download, without a retry, while that cluster warms.
            envoy.upstream("kuadrant-operator-wasm", [WASM_SERVER_PORT], http2=True),
        ]
        ads_source = {"ads": {}, "initial_fetch_timeout": "0s"}
        runtime = {"re2.max_program_size.error_level": 32768}
        return envoy.static_bootstrap([], clusters) | {
            "node": node,
            "layered_runtime": {"layers": [{"name": "static", "static_layer": runtime}]},
            "dynamic_resources": {
                "ads_config": {"api_type": "DELTA_GRPC", "grpc_services": [xds_service]},
                "cds_config": ads_source,
                "lds_config": ads_source,
            },
        }


def _get_service_key(gateway):
    return Key(gateway.namespace, f"{gateway.name}-{GATEWAY_CLASS}")

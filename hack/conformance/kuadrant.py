"""Real kuadrant-operator, and what the fake operators of Authorino and Limitador share."""

from hack.conformance.controllers import ObjectWriter, build_object, build_service
from maas_operator.resources.base import Key
from maas_operator.sandbox.neighbours import minimal_crd
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port

KUADRANT_NAMESPACE = "kuadrant-system"
WASM_SERVER_PORT = 8082
# kuadrant-operator does not start without these. A CRD directory may hold the real ones.
REQUIRED_CRDS = [
    minimal_crd("gateway.networking.k8s.io", "GRPCRoute", "grpcroutes", "v1"),
    minimal_crd("kuadrant.io", "DNSPolicy", "dnspolicies", "v1"),
    minimal_crd("kuadrant.io", "TLSPolicy", "tlspolicies", "v1"),
    minimal_crd("operator.authorino.kuadrant.io", "Authorino", "authorinos", "v1beta1"),
]

# The defaults, 200 ms and 100 ms, expire on a loaded machine.
_TIMEOUT_ENV = {
    f"{service}_SERVICE_TIMEOUT": "10s"
    for service in ("AUTH", "RATELIMIT", "RATELIMIT_CHECK", "RATELIMIT_REPORT")
}
READY_CONDITION = {
    "type": "Ready",
    "status": "True",
    "reason": "Ready",
    "message": "",
    "lastTransitionTime": "2000-01-01T00:00:00Z",
}


def publish_service(node, key, ports):
    """Create a Service and its Pod. `ports` maps names to a Service port and a Pod port."""
    labels = {"app": key.name}
    service_ports = [
        {"name": name, "port": port, "targetPort": target_port}
        for name, (port, target_port) in ports.items()
    ]
    ObjectWriter(node.cluster).update(
        [
            build_object("v1", "ServiceAccount", Key(key.namespace, "default")),
            build_service(key, labels, service_ports),
            node.build_pod(key, labels),
        ]
    )


def update_status(cluster, kind, live, status):
    if live.get("status") != status:
        cluster.patch(kind, Key.of(live), {"status": status}, "status")


class KuadrantOperator(Child):
    def __init__(self, program, wasm_shim, node):
        self._node = node
        probe_address = f"{LOOPBACK}:{free_port()}"
        super().__init__(
            "kuadrant-operator",
            [program, "--metrics-bind-address=0", f"--health-probe-bind-address={probe_address}"],
            node.directory,
            ready=lambda: answers(f"http://{probe_address}/readyz"),
            env={
                "KUBECONFIG": str(node.cluster.kubeconfig),
                "OPERATOR_NAMESPACE": KUADRANT_NAMESPACE,
                "WITH_EXTENSIONS": "false",
                # Kuadrant 1.4 puts this URL in its WasmPlugin. 1.5 serves the file itself.
                "RELATED_IMAGE_WASMSHIM": wasm_shim.as_uri(),
                "WASM_SERVER_PORT": str(WASM_SERVER_PORT),
                "WASM_SERVER_FILE_PATH": str(wasm_shim),
                **_TIMEOUT_ENV,
            },
            isolated=True,
        )

    def install_objects(self):
        key = Key(KUADRANT_NAMESPACE, "kuadrant")
        self._node.cluster.apply(build_object("kuadrant.io/v1beta1", "Kuadrant", key, spec={}))

"""Real istiod, with its validating webhook and the GatewayClass `sandbox`."""

import base64
import json

from hack.conformance.controllers import build_object
from maas_operator.kube import certificates
from maas_operator.resources.base import Key
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port

ISTIO_NAMESPACE = "istio-system"
GATEWAY_CLASS = "sandbox"
CLUSTER_ID = "Kubernetes"

_ENV = {
    "POD_NAMESPACE": ISTIO_NAMESPACE,
    "POD_NAME": "istiod",
    "REVISION": "default",
    "CLUSTER_ID": CLUSTER_ID,
    "ENABLE_GATEWAY_API_INFERENCE_EXTENSION": "true",
    # A restarted istiod would wait for its previous leases to expire.
    "ENABLE_LEADER_ELECTION": "false",
    # Upstream Envoy has none of Istio's proxy extensions.
    "PILOT_ENABLE_METADATA_EXCHANGE": "false",
    "PILOT_ENABLE_ALPN_FILTER": "false",
    # Its templates are in Istio's chart, not in the binary. `GatewayController` replaces it.
    "PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER": "false",
    "VALIDATION_WEBHOOK_CONFIG_NAME": "",
    "INJECTION_WEBHOOK_CONFIG_NAME": "",
}
_MESH_CONFIG = {"rootNamespace": ISTIO_NAMESPACE, "accessLogFile": "/dev/stdout"}


class Istiod(Child):
    def __init__(self, program, node):
        self._node = node
        self.xds_port, self._webhook_port, http_port = free_port(), free_port(), free_port()
        directory = node.directory / "istiod"
        certificates.issue(node.authority, [LOOPBACK]).write(directory)
        mesh_file = directory / "mesh.json"
        mesh_file.write_text(json.dumps(_MESH_CONFIG))
        self._debug_url = f"http://{LOOPBACK}:{http_port}"
        flags = {
            "kubeconfig": node.cluster.kubeconfig,
            "meshConfig": mesh_file,
            "httpAddr": f"{LOOPBACK}:{http_port}",
            "httpsAddr": f"{LOOPBACK}:{self._webhook_port}",
            "secureGRPCAddr": f"{LOOPBACK}:{self.xds_port}",
            "grpcAddr": "",
            "monitoringAddr": "",
            "ctrlz_port": 0,
            "caCertFile": node.system_ca_file,
            "tlsCertFile": directory / certificates.CERTIFICATE_FILE,
            "tlsKeyFile": directory / certificates.KEY_FILE,
        }
        super().__init__(
            "istiod",
            [program, "discovery", *(f"--{name}={value}" for name, value in flags.items())],
            node.directory,
            ready=lambda: answers(f"{self._debug_url}/ready"),
            env=_ENV,
            isolated=True,
        )

    def install_objects(self):
        cluster = self._node.cluster
        cluster.ensure_namespace(ISTIO_NAMESPACE)
        cluster.apply(
            build_object(
                "gateway.networking.k8s.io/v1",
                "GatewayClass",
                Key("", GATEWAY_CLASS),
                spec={"controllerName": "istio.io/gateway-controller"},
            )
        )
        groups = ["extensions", "networking", "security", "telemetry"]
        rule = {
            "operations": ["CREATE", "UPDATE"],
            "apiGroups": [f"{group}.istio.io" for group in groups],
            "apiVersions": ["*"],
            "resources": ["*"],
        }
        webhook = {
            "name": "validation.istio.io",
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{self._webhook_port}/validate",
                "caBundle": base64.b64encode(self._node.authority.certificate).decode(),
            },
            "rules": [rule],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        cluster.apply(
            build_object(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                Key("", "istio-validator"),
                webhooks=[webhook],
            )
        )

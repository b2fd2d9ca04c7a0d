"""A Helm release with the trial databases on kind, behind real Istio."""

import json
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests, programs
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.simulators import OPENAI, PROVIDER_KEYS
from tests.install.local_release import NAMESPACE
from tests.support import objects

GATEWAY_API_CRDS = (
    "https://github.com/kubernetes-sigs/gateway-api/releases/download/v1.4.0/standard-install.yaml"
)
STARTUP_TIMEOUT_SECONDS = 600

_SIMULATOR = Key("llm", "simulator")
_SIMULATOR_PORT = 8000
_SIMULATOR_SCRIPT = f"""\
from aiohttp import web
from maas_operator.sandbox.backends import model
web.run_app(model.application({PROVIDER_KEYS[OPENAI]!r}), port={_SIMULATOR_PORT})
"""


@contextmanager
def run_kind_release(kind_cluster, helm, image, archive):
    """Yield the gateway's `url`, and the functions `apply` and `create_token`."""
    kind_cluster.kubectl_path = programs.locate(programs.KUBECTL)
    kubectl, kubeconfig = kind_cluster.kubectl, kind_cluster.kubeconfig_path.resolve()

    def apply_manifest(manifest):
        kubectl("apply", "--filename=-", input=json.dumps(_route_to_simulator(manifest)))

    def create_token(namespace, name):
        apply_manifest(kinds.SERVICE_ACCOUNT.new(Key(namespace, name)))
        return kubectl("create", "token", name, f"--namespace={namespace}").strip()

    def wait_for_deployment(namespace, name):
        options = f"--namespace={namespace}", f"--timeout={STARTUP_TIMEOUT_SECONDS}s"
        kubectl("wait", "--for=create", f"deployment/{name}", *options)
        kubectl("rollout", "status", f"deployment/{name}", *options)

    load_image = ["load", "image-archive", f"--name={kind_cluster.name}", archive]
    subprocess.run([kind_cluster.kind_path, *load_image], check=True)
    kubectl("apply", "--server-side", f"--filename={GATEWAY_API_CRDS}")
    install_istio = ["install", "--set=profile=minimal", "--skip-confirmation"]
    subprocess.run(["istioctl", f"--kubeconfig={kubeconfig}", *install_istio], check=True)
    for manifest in build_prerequisites(image):
        apply_manifest(manifest)

    repository, _, tag = image.rpartition(":")
    values = {
        "image": {"repository": repository, "tag": tag},
        "enforcement": "builtin",
        "postgresql": {"enabled": True},
        "valkey": {"enabled": True},
    }
    cluster = SimpleNamespace(kubeconfig=kubeconfig)
    helm.release("install", cluster, NAMESPACE, "--create-namespace", values=values)
    gateway_name = f"{objects.GATEWAY.name}-istio"
    wait_for_deployment(NAMESPACE, "maas-controller")
    wait_for_deployment(NAMESPACE, "maas-api")
    wait_for_deployment(objects.GATEWAY.namespace, "payload-enforcement")
    wait_for_deployment(objects.GATEWAY.namespace, gateway_name)
    wait_for_deployment(*_SIMULATOR)
    namespace_option = f"--namespace={objects.GATEWAY.namespace}"
    with kind_cluster.port_forward(f"service/{gateway_name}", 80, namespace_option) as port:
        url = f"http://{LOOPBACK}:{port}"
        yield SimpleNamespace(url=url, apply=apply_manifest, create_token=create_token)


def build_prerequisites(image):
    """Return the namespaces, the Gateway, and a simulated provider that runs from `image`."""
    gateway = manifests.gateway(objects.GATEWAY)
    gateway["spec"]["gatewayClassName"] = "istio"
    gateway["metadata"]["annotations"] = {"networking.istio.io/service-type": "ClusterIP"}
    labels = {"app": _SIMULATOR.name}
    container = {
        "name": "simulator",
        "image": image,
        "command": ["python", "-c", _SIMULATOR_SCRIPT],
    }
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    deployment_spec = {"selector": {"matchLabels": labels}, "template": template}
    service_spec = {"selector": labels, "ports": [{"name": "http", "port": _SIMULATOR_PORT}]}
    return [
        *(kinds.NAMESPACE.new(Key("", name)) for name in (objects.GATEWAY.namespace, "llm")),
        gateway,
        kinds.DEPLOYMENT.new(_SIMULATOR, spec=deployment_spec),
        kinds.SERVICE.new(_SIMULATOR, spec=service_spec),
    ]


def _route_to_simulator(manifest):
    if manifest["kind"] != kinds.EXTERNAL_PROVIDER.name:
        return manifest
    annotations = {
        f"{kinds.INFERENCE}/port": str(_SIMULATOR_PORT),
        f"{kinds.INFERENCE}/tls": "false",
    }
    endpoint = f"{_SIMULATOR.name}.{_SIMULATOR.namespace}.svc.cluster.local"
    return manifest | {
        "metadata": manifest["metadata"] | {"annotations": annotations},
        "spec": manifest["spec"] | {"endpoint": endpoint},
    }

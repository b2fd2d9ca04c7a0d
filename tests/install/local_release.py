"""A Helm release with built-in enforcement on the sandbox's control plane."""

from contextlib import ExitStack, contextmanager

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.process import LOOPBACK, free_port
from maas_operator.sandbox.surroundings import Surroundings
from tests.install.operator_pod import create_operator_pod
from tests.support import clusters, objects

NAMESPACE = "maas-system"


@contextmanager
def run_release(
    helm,
    directory,
    values,
    database_url,
    valkey_url,
    gateway_port=None,
    prepare_pod=lambda pod: pod,
):
    """Yield the cluster, with the attributes `operator`, `surroundings` and `gateway_url`.

    `prepare_pod` may change the command and environment of each pod before it starts.
    """
    with ExitStack() as stack:
        control_plane = clusters.control_plane(directory, without=[kinds.MAAS, kinds.INFERENCE])
        cluster = stack.enter_context(control_plane)
        values = {"enforcement": "builtin"} | values
        helm.release("install", cluster, NAMESPACE, "--create-namespace", values=values)
        for name, data in (
            ("maas-db-config", {"DB_CONNECTION_URL": database_url}),
            ("maas-valkey-config", {"VALKEY_URL": valkey_url}),
        ):
            cluster.apply(manifests.secret(Key(NAMESPACE, name), data))
        for namespace in objects.GATEWAY.namespace, objects.HOME, "llm":
            cluster.ensure_namespace(namespace)
        gateway_port = gateway_port or free_port()
        cluster.apply(manifests.gateway(objects.GATEWAY, gateway_port))
        cluster.gateway_url = f"http://{LOOPBACK}:{gateway_port}"
        cluster.surroundings = Surroundings(cluster, directory)
        cluster.surroundings.kubelet.prepare_pod = prepare_pod
        stack.enter_context(cluster.surroundings)
        operator = create_operator_pod(cluster, NAMESPACE, cluster.surroundings.env)
        cluster.operator = prepare_pod(operator)
        stack.callback(cluster.operator.kill)
        cluster.operator.start()
        yield cluster

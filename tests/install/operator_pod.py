"""Runs an installed operator Deployment as a child process."""

from maas_operator.controller.admission import configuration
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.resources import kinds
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.node.plan import pod_plan
from maas_operator.sandbox.node.pod import LAUNCHER
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port
from tests.support.waiting import retry_assertions

_PORT_FLAGS = {"metrics": "metrics", "probes": "health-probe", "webhooks": "webhook"}


def create_operator_pod(cluster, namespace, env=None):
    """Use the Deployment's arguments, variables, probe and ServiceAccount, with other ports."""
    deployment = cluster.get(kinds.DEPLOYMENT, f"{namespace}/maas-controller")
    plan = pod_plan(Catalog(Settings()), deployment, cluster.directory)
    ports = {port["name"]: free_port() for port in plan.container["ports"]}
    flags = [f"--{_PORT_FLAGS[name]}-bind-address={LOOPBACK}:{ports[name]}" for name in ports]
    probe = plan.container["readinessProbe"]["httpGet"]
    kubeconfig = cluster.kubeconfig_for(namespace, plan.account)
    labels = {"kubernetes.io/service-name": configuration.SERVICE}
    cluster.apply(
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": "operator", "namespace": namespace, "labels": labels},
            "addressType": "FQDN",
            "endpoints": [{"addresses": [LOOPBACK], "conditions": {"ready": True}}],
            "ports": [{"name": "", "port": ports["webhooks"]}],
        }
    )
    pod = Child(
        "operator",
        [*LAUNCHER, *plan.arguments, *flags],
        cluster.directory,
        ready=lambda: answers(f"http://{LOOPBACK}:{ports[probe['port']]}{probe['path']}"),
        env=(env or {}) | plan.env | {"KUBECONFIG": str(kubeconfig)},
        isolated=True,
    )
    pod.plan = plan
    return pod


def apply_when_admitted(cluster, manifest):
    """Retry until the webhooks serve, and have seen the objects that `manifest` depends on."""

    def apply_manifest():
        try:
            return cluster.apply(manifest)
        except RequestError as error:
            raise AssertionError(error.message) from None

    return retry_assertions(apply_manifest)

"""The operator, installed with Helm and run from its Deployment."""

import os
import re
import subprocess

from hack.conformance.controllers import ObjectWriter
from hack.install.project import ROOT
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import DEPLOYMENT
from maas_operator.resources.labels import CONTROLLER
from maas_operator.sandbox import programs
from maas_operator.sandbox.node.plan import pod_plan
from maas_operator.sandbox.node.pod import LAUNCHER
from maas_operator.sandbox.process import Child, answers
from tests.install.conftest import Helm

DEPLOYMENT_KEY = Key(Settings().controller_namespace, CONTROLLER)

_ADDRESS_FLAGS = {"metrics": "metrics", "probes": "health-probe", "webhooks": "webhook"}


class Release:
    """The chart's roles, arguments and webhooks. One of the Deployment's replicas runs."""

    def __init__(self, node):
        self._node = node
        self._helm = Helm(node.directory / "helm")
        self._pod_writer = ObjectWriter(node.cluster)
        self.operator = None

    def install_chart(self, flags=()):
        """Install or upgrade the release, with `flags` as the chart's `extraArgs`."""
        self._helm.release(
            "upgrade",
            self._node.cluster,
            DEPLOYMENT_KEY.namespace,
            "--install",
            "--create-namespace",
            values={"extraArgs": list(flags)},
        )

    def restart_operator(self):
        self.stop_operator()
        cluster = self._node.cluster
        deployment = cluster.get(DEPLOYMENT, DEPLOYMENT_KEY)
        plan = pod_plan(Catalog(Settings()), deployment, self._node.directory)
        address = self._node.get_pod_address(DEPLOYMENT_KEY)
        address_flags = [
            f"--{flag}-bind-address={address}:{plan.port_number(port_name)}"
            for port_name, flag in _ADDRESS_FLAGS.items()
        ]
        probe = plan.container["readinessProbe"]["httpGet"]
        probe_url = f"http://{address}:{plan.port_number(probe['port'])}{probe['path']}"
        kubeconfig = cluster.kubeconfig_for(DEPLOYMENT_KEY.namespace, plan.account)
        labels, ports = plan.template["metadata"]["labels"], plan.container["ports"]
        self._pod_writer.update(
            [self._node.build_pod(DEPLOYMENT_KEY, labels, ports, account=plan.account)]
        )
        self.operator = Child(
            "operator",
            [*LAUNCHER, *plan.arguments, *address_flags],
            self._node.directory,
            ready=lambda: answers(probe_url),
            env=self._node.pod_env | plan.env | {"KUBECONFIG": str(kubeconfig)},
            isolated=True,
        )
        self.operator.start()

    def stop_operator(self):
        if self.operator:
            self.operator.stop()


def run_authorino_steps(cluster):
    """Run the shell block of docs/install.md that makes Authorino trust the key service's CA."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/install.md").read_text(), re.M | re.S)
    scripts = [block for block in blocks if "patch authorino" in block]
    assert len(scripts) == 1, f"docs/install.md has {len(scripts)} blocks with `patch authorino`"
    env = {
        "PATH": f"{programs.locate(programs.KUBECTL).parent}{os.pathsep}{os.defpath}",
        "HOME": str(cluster.directory),
        "KUBECONFIG": str(cluster.kubeconfig),
    }
    subprocess.run(["sh", "-ec", scripts[0]], env=env, check=True)

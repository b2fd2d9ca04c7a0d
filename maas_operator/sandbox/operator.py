"""The operator as a child process, under its own ServiceAccount."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

from maas_operator.controller import rbac
from maas_operator.controller.admission.configuration import webhook_configuration
from maas_operator.dataplane.settings import Settings
from maas_operator.kube.certificates import issue, make_authority
from maas_operator.resources.labels import CONTROLLER
from maas_operator.sandbox.cluster import Cluster
from maas_operator.sandbox.process import LOOPBACK, MAAS_OPERATOR, Child, answers, free_port

NAMESPACE = Settings().controller_namespace


class Operator(Child):
    def __init__(
        self,
        cluster: Cluster,
        *flags: str,
        name: str = "operator",
        kubeconfig: Path | None = None,
        program: Sequence[str] = MAAS_OPERATOR,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._cluster = cluster
        cluster.ensure_namespace(NAMESPACE)
        cluster.apply_all(rbac.objects(NAMESPACE))
        self.authority = make_authority("sandbox webhooks")
        self.cert_dir = cluster.directory / f"{name}-certs"
        issue(self.authority, [LOOPBACK]).write(self.cert_dir)
        metrics, probes, webhooks = (f"{LOOPBACK}:{free_port()}" for _ in range(3))
        self.metrics_url = f"http://{metrics}/metrics"
        self.probe_url = f"http://{probes}"
        self.webhook_url = f"https://{webhooks}"
        addresses = [
            f"--metrics-bind-address={metrics}",
            f"--health-probe-bind-address={probes}",
            f"--webhook-bind-address={webhooks}",
            f"--webhook-cert-dir={self.cert_dir}",
        ]
        super().__init__(
            name,
            [*program, "run", *addresses, *flags],
            cluster.directory,
            ready=lambda: answers(f"{self.probe_url}/readyz"),
            env={
                "KUBECONFIG": str(kubeconfig or cluster.kubeconfig_for(NAMESPACE, CONTROLLER)),
                "POD_NAMESPACE": NAMESPACE,
                **(env or {}),
            },
            isolated=True,
        )

    def register_webhooks(self) -> None:
        bundle = base64.b64encode(self.authority.certificate).decode()
        self._cluster.apply(
            webhook_configuration(lambda path: {"url": self.webhook_url + path, "caBundle": bundle})
        )

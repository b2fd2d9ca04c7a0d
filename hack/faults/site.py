"""The sandbox with two operator replicas and two sidecars."""

import base64
import json
from contextlib import ExitStack

from urllib3.exceptions import HTTPError

from maas_operator.dataplane.policies.handover import BUILTIN_STAGE
from maas_operator.platform.workloads import KEY_SERVICE
from maas_operator.resources.base import Key
from maas_operator.resources.labels import CONTROLLER
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.node.pod import LAUNCHER
from maas_operator.sandbox.operator import NAMESPACE, Operator
from maas_operator.sandbox.process import answers
from maas_operator.sandbox.sandbox import SETTINGS, Options, Sandbox
from maas_operator.sandbox.simulators import MODEL
from maas_operator.sandbox.waiting import wait_for
from tests.support.simulators import Backend

FLAGS = ["--sidecar-enforcement=builtin", "--monitoring-namespace="]
"""The sidecar enforces, and Kuadrant's policies are written all the same. There is no Perses."""
SIDECARS = Key(SETTINGS.gateway.namespace, BUILTIN_STAGE)
KEY_SERVICES = Key(SETTINGS.api_namespace, KEY_SERVICE)
REPLICAS = {SIDECARS: 2, KEY_SERVICES: 1}


def insist(request, *arguments):
    """Repeats an idempotent request until the API server and its webhooks are there for it."""

    def attempt():
        try:
            return [request(*arguments)]
        except HTTPError:
            return None
        except RequestError as error:
            if error.status in (400, 422):
                raise
            return None

    return wait_for(attempt, f"the API server to take {request.__name__}{arguments}")[0]


class Replica(Operator):
    """With a token of its own, by which the audit log tells it from the other."""

    def __init__(self, sandbox, name):
        token = sandbox.cluster.token_for(NAMESPACE, CONTROLLER)
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        self.credential = f"JTI={claims['jti']}"
        super().__init__(
            *(sandbox.cluster, "--leader-elect", *FLAGS),
            name=name,
            kubeconfig=sandbox.cluster.write_kubeconfig(name, token, NAMESPACE),
            program=LAUNCHER,
            env=sandbox.surroundings.env,
        )


class Site(ExitStack):
    def start(self, directory):
        options = Options(samples=False, sidecars=REPLICAS[SIDECARS])
        sandbox = self.sandbox = self.enter_context(Sandbox(directory, options))
        self.cluster = sandbox.cluster
        self.backend = Backend(sandbox.surroundings.simulators.ports[MODEL])
        sandbox.operator.stop()
        self.operators = [Replica(sandbox, name) for name in ("operator-a", "operator-b")]
        for operator in self.operators:
            self.callback(operator.spawn().kill)
        for operator in self.operators:
            operator.wait_ready()
        self.operators[0].register_webhooks()

    def pods(self, deployment):
        return self.sandbox.pods(deployment.name)

    def await_pods(self, deployment, gone=()):
        """Until all its replicas serve, those that are `gone` have ended, and Envoy knows."""

        def complete():
            pods = self.pods(deployment)
            return (
                len(pods) == REPLICAS[deployment]
                and not any(pod.running or pod in pods for pod in gone)
                and self.sandbox.surroundings.proxy.settled
            )

        wait_for(complete, f"the pods of {deployment}")

    def await_key_service(self):
        wait_for(lambda: answers(f"{self.sandbox.url}/maas-api/ready"), "the key service")

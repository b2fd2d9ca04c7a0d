"""One replica of a Deployment, as a child process on ports of its own."""

from collections.abc import Mapping
from pathlib import Path

from maas_operator.sandbox.node.plan import PORT_FLAGS, PodPlan
from maas_operator.sandbox.process import (
    LOOPBACK,
    PYTHON_MODULE,
    Child,
    accepts,
    answers,
    free_port,
)

LAUNCHER = (*PYTHON_MODULE, "maas_operator.sandbox.node.launcher")


class Pod(Child):
    def __init__(self, plan: PodPlan, name: str, directory: Path, env: Mapping[str, str]) -> None:
        flags = PORT_FLAGS[plan.arguments[0]]
        self.plan = plan
        self.ports = {number: free_port() for number in flags}
        """From each of the container's ports to the one that it has on loopback."""
        self.serving = False
        moved = [flag.format(self.ports[number]) for number, flag in flags.items()]
        command = [*LAUNCHER, *plan.arguments, *moved]
        super().__init__(name, command, directory, env={**env, **plan.env}, isolated=True)

    def probe(self) -> bool:
        """Whether it serves, and passes its readiness probe if that is an HTTP one."""
        if not accepts(next(iter(self.ports.values()))):
            return False
        http = self.plan.container.get("readinessProbe", {}).get("httpGet")
        if http is None:
            return True
        port = self.ports[self.plan.port_number(http["port"])]
        return answers(f"{http['scheme'].lower()}://{LOOPBACK}:{port}{http['path']}")

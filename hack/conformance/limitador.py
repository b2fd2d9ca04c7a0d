"""Real Limitador, with a fake of limitador-operator."""

import json

from hack.conformance.kuadrant import (
    KUADRANT_NAMESPACE,
    READY_CONDITION,
    publish_service,
    update_status,
)
from maas_operator.resources.base import Key
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.gateway.registry import get_service_host
from maas_operator.sandbox.process import Child, answers

LIMITADOR_KEY = Key(KUADRANT_NAMESPACE, "limitador")


class Limitador(Child):
    """Serves the `spec.limits` of the Limitador object, with counters in memory."""

    _SERVICE_KEY = Key(KUADRANT_NAMESPACE, f"limitador-{LIMITADOR_KEY.name}")
    _PORTS = (("http", 8080), ("grpc", 8081))

    def __init__(self, program, node):
        self._node = node
        address = node.get_pod_address(self._SERVICE_KEY)
        self.url = f"http://{address}:8080"
        self._limits_file = node.directory / "limitador/limits.yaml"
        self._write_limits([], generation=0)
        super().__init__(
            "limitador",
            [program, f"--rls-ip={address}", f"--http-ip={address}", self._limits_file, "memory"],
            node.directory,
            ready=lambda: answers(f"{self.url}/status"),
            isolated=True,
        )

    def install_objects(self):
        ports = {name: (port, port) for name, port in self._PORTS}
        publish_service(self._node, self._SERVICE_KEY, ports)

    def reconcile(self):
        live = self._node.cache.get_objects("Limitador").get(LIMITADOR_KEY)
        if live is None:
            return
        self._write_limits(live["spec"].get("limits") or [], live["metadata"]["generation"])
        status = {
            "observedGeneration": live["metadata"]["generation"],
            "conditions": [READY_CONDITION],
            "service": {"host": get_service_host(self._SERVICE_KEY), "ports": dict(self._PORTS)},
        }
        update_status(self._node.cluster, "Limitador", live, status)

    def _write_limits(self, limits, generation):
        """Swap a symlink, as a ConfigMap volume does. Limitador ignores a renamed regular file."""
        target = self._limits_file.with_name(f"generation-{generation}.yaml")
        if self._limits_file.resolve() != target.resolve():
            replace_file(target, json.dumps(limits).encode())
            link = self._limits_file.with_name("next")
            link.symlink_to(target)
            link.replace(self._limits_file)

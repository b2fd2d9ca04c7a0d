"""What KServe creates behind a route: the InferencePool, its picker and the workload Service."""

from hack.conformance.controllers import ObjectWriter, build_object, build_service
from maas_operator.resources.base import Key
from maas_operator.sandbox.gateway.attachment import WORKLOAD_SUFFIX
from maas_operator.sandbox.simulators import MODEL

_MODEL_PORT = 8000
_PICKER_PORT = 9002
_PICKER_NAME = "endpoint-picker"
_POD_NAME = "model-server"
_POD_LABELS = {"app": _POD_NAME}


class ModelServerController:
    """All LLMInferenceServices of a namespace share one Pod, with the simulator and the picker."""

    def __init__(self, node, picker_port):
        self._node = node
        self._picker_port = picker_port
        self._writer = ObjectWriter(node.cluster)

    def reconcile(self):
        services = self._node.cache.get_objects("LLMInferenceService")
        objects = []
        for namespace in {key.namespace for key in services}:
            objects += self._build_shared_objects(namespace)
        for key in services:
            objects += _build_backends(key)
        self._writer.update(objects)

    def _build_shared_objects(self, namespace):
        pod_key = Key(namespace, _POD_NAME)
        ports = {_MODEL_PORT: self._node.simulators.ports[MODEL], _PICKER_PORT: self._picker_port}
        self._node.forward_pod_ports(pod_key, ports)
        picker_ports = [{"name": "grpc", "port": _PICKER_PORT}]
        return [
            self._node.build_pod(pod_key, _POD_LABELS),
            build_service(Key(namespace, _PICKER_NAME), _POD_LABELS, picker_ports),
        ]


def _build_backends(key):
    pool_spec = {
        "selector": {"matchLabels": _POD_LABELS},
        "targetPorts": [{"number": _MODEL_PORT}],
        "endpointPickerRef": {"name": _PICKER_NAME, "port": {"number": _PICKER_PORT}},
    }
    pool_key = Key(key.namespace, f"{key.name}-inference-pool")
    workload_key = Key(key.namespace, key.name + WORKLOAD_SUFFIX)
    return [
        build_object("inference.networking.k8s.io/v1", "InferencePool", pool_key, spec=pool_spec),
        build_service(workload_key, _POD_LABELS, [{"name": "http", "port": _MODEL_PORT}]),
    ]

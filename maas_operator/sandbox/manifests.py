"""The objects that a sandbox, a test or a benchmark starts from."""

from pathlib import Path

import yaml

from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import DEPLOYMENT, GATEWAY, SECRET
from maas_operator.resources.labels import CONTROLLER


def gateway(key: Key, port: int = 80) -> Object:
    """A Gateway with one HTTP listener that admits routes from every namespace."""
    listener = {
        "name": "http",
        "protocol": "HTTP",
        "port": port,
        "allowedRoutes": {"namespaces": {"from": "All"}},
    }
    return GATEWAY.new(key, spec={"gatewayClassName": "sandbox", "listeners": [listener]})


def secret(key: Key, data: dict[str, str]) -> Object:
    return SECRET.new(key, stringData=data)


def operator_record(namespace: str, flags: list[str]) -> Object:
    """The Deployment from which `explain` and `status` learn the flags. It never runs."""
    labels = {"control-plane": CONTROLLER}
    container = {"name": "manager", "image": "maas-operator", "args": ["run", *flags]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return DEPLOYMENT.new(Key(namespace, CONTROLLER), spec=spec)


def samples() -> list[Object]:
    return list(yaml.safe_load_all(Path(__file__).with_name("samples.yaml").read_bytes()))

"""A Deployment's container as a command line, an environment and files on this machine."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import CONFIG_MAP, SECRET
from maas_operator.sandbox.process import LOOPBACK

PORT_FLAGS = {
    "api": {8443: f"--address={LOOPBACK}:{{}}", 9090: "--metrics-port={}"},
    "extproc": {9004: "--grpc-port={}", 9005: "--grpc-health-port={}", 9090: "--metrics-port={}"},
}
"""For each command that the node runs, the flag that moves each port. The first one serves."""

_LOOPBACK_FLAGS = {"extproc": [f"--bind-address={LOOPBACK}"]}


class MissingError(Exception):
    """A Secret or ConfigMap that the pod waits for."""


@dataclass(frozen=True)
class PodPlan:
    """Pods whose plan is no longer equal to their Deployment's are replaced."""

    deployment: Key
    template: Object
    arguments: list[str]
    env: dict[str, str]
    replicas: int = field(compare=False)
    files: dict[Path, bytes] = field(compare=False)

    @property
    def container(self) -> Object:
        return dict(self.template["spec"]["containers"][0])

    @property
    def account(self) -> str:
        return str(self.template["spec"].get("serviceAccountName", "default"))

    def port_number(self, port: int | str) -> int:
        named = {p.get("name"): p["containerPort"] for p in self.container.get("ports", [])}
        return port if isinstance(port, int) else named.get(port, 0)


def is_ours(deployment: Object) -> bool:
    arguments = deployment["spec"]["template"]["spec"]["containers"][0].get("args", [])
    return bool(arguments) and arguments[0] in PORT_FLAGS


def pod_plan(catalog: Catalog, deployment: Object, directory: Path) -> PodPlan:
    """Volumes become folders under `directory`, and paths into them are rewritten."""
    key, template = Key.of(deployment), deployment["spec"]["template"]
    container = template["spec"]["containers"][0]
    root = directory / f"{key.namespace}.{key.name}"
    mounts = {
        mount["mountPath"].rstrip("/"): str(root / mount["name"] / mount.get("subPath", ""))
        for mount in container.get("volumeMounts", [])
    }
    env: dict[str, str] = {}
    for variable in container.get("env", []):
        if "valueFrom" not in variable:
            env[variable["name"]] = _localise(variable.get("value", ""), env, mounts)
        elif (value := _referenced(catalog, key, variable["valueFrom"])) is not None:
            env[variable["name"]] = value
    arguments = [_localise(argument, env, mounts) for argument in container["args"]]
    arguments += _LOOPBACK_FLAGS.get(arguments[0], [])
    files = {
        root / volume["name"] / name: content
        for volume in template["spec"].get("volumes", [])
        for name, content in _volume_files(catalog, key.namespace, volume)
    }
    return PodPlan(key, template, arguments, env, deployment["spec"]["replicas"], files)


def _localise(text: str, env: dict[str, str], mounts: dict[str, str]) -> str:
    if mounts:
        paths = "|".join(map(re.escape, sorted(mounts, key=len, reverse=True)))
        text = re.sub(rf"(?<![^=:])({paths})(?![^/:])", lambda found: mounts[found[1]], text)
    return re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), text)


def _referenced(catalog: Catalog, deployment: Key, source: Object) -> str | None:
    if field_ref := source.get("fieldRef"):
        known = {"metadata.namespace": deployment.namespace, "metadata.name": deployment.name}
        return known.get(field_ref["fieldPath"], LOOPBACK)
    secret = "secretKeyRef" in source
    ref = source.get("secretKeyRef") or source.get("configMapKeyRef")
    if ref is None:
        return None
    content = _data(catalog, deployment.namespace, ref, secret).get(ref["key"])
    if content is None and not ref.get("optional"):
        raise MissingError(f"{ref['name']} has no key {ref['key']}")
    return None if content is None else content.decode()


def _volume_files(catalog: Catalog, namespace: str, volume: Object) -> Iterator[tuple[str, bytes]]:
    for source in volume.get("projected", {}).get("sources", [volume]):
        if ref := source.get("secret") or source.get("configMap"):
            data = _data(catalog, namespace, ref, "secret" in source)
            paths = [(item["key"], item["path"]) for item in ref.get("items", [])]
            for name, path in paths or [(name, name) for name in data]:
                if name in data:
                    yield path, data[name]
                elif not ref.get("optional"):
                    raise MissingError(f"The source of volume {volume['name']} has no key {name}")


def _data(catalog: Catalog, namespace: str, ref: Object, secret: bool) -> dict[str, bytes]:
    key = Key(namespace, ref.get("secretName") or ref["name"])
    found = catalog.get(SECRET, key) if secret else catalog.get(CONFIG_MAP, key)
    if found is None and not ref.get("optional"):
        raise MissingError(f"{SECRET if secret else CONFIG_MAP} {key} does not exist")
    data = found.data if found else {}
    return {name: base64.b64decode(v) if secret else v.encode() for name, v in data.items()}

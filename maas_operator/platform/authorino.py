"""Whether Authorino trusts the key service's certificate, and the commands that make it."""

import json
import shlex
from collections.abc import Iterator
from posixpath import dirname

from maas_operator.dataplane.catalog import Catalog
from maas_operator.platform.trust import BUNDLE
from maas_operator.resources.kinds import AUTHORINO, DEPLOYMENT
from maas_operator.resources.neighbours.kuadrant import Authorino

DEPLOYMENT_NAME = "authorino"
"""The name of Kuadrant's Authorino, and so of its Deployment."""

_MOUNT_PATH = "/etc/ssl/maas"
_SYSTEM_DIRECTORY = "/etc/ssl/certs"


def find_trust_problem(catalog: Catalog) -> str:
    """Return an empty string unless every API key is known to be rejected for lack of trust.

    Other certificate sources have a CA that Authorino may trust by means that we cannot see.
    """
    settings = catalog.settings
    if settings.sidecar_mode != "kuadrant" or settings.certificates != "operator":
        return ""
    commands = [list(_list_missing_commands(catalog, found)) for found in catalog.all(AUTHORINO)]
    if not commands or not all(commands):
        return ""
    fewest_commands = min(commands, key=len)
    return (
        "Authorino does not trust the key service's CA, so it rejects every API key. "
        f"Run: {' && '.join(fewest_commands)}"
    )


def _list_missing_commands(catalog: Catalog, authorino: Authorino) -> Iterator[str]:
    namespace, name = authorino.key
    volumes = authorino.spec.volumes.items
    mount_path = next((item.mount_path for item in volumes if BUNDLE in item.config_maps), None)
    if mount_path is None:
        volume = {"name": BUNDLE, "mountPath": _MOUNT_PATH, "configMaps": [BUNDLE]}
        # A merge patch would replace the volumes that are there.
        patch_type, patch = (
            ("json", [{"op": "add", "path": "/spec/volumes/items/-", "value": volume}])
            if volumes
            else ("merge", {"spec": {"volumes": {"items": [volume]}}})
        )
        arguments = ["patch", "authorino", name, "--type", patch_type, "-p", json.dumps(patch)]
        yield shlex.join(["kubectl", "-n", namespace, *arguments])
    mount_path = (mount_path or _MOUNT_PATH).rstrip("/")
    directories = _get_trusted_directories(catalog, authorino)
    if directories and mount_path not in directories:
        variable = f"SSL_CERT_DIR={':'.join([*directories, mount_path])}"
        yield shlex.join(["kubectl", "-n", namespace, "set", "env", f"deployment/{name}", variable])


def _get_trusted_directories(catalog: Catalog, authorino: Authorino) -> list[str]:
    """Return where Authorino reads CAs from; nothing if its Deployment does not exist."""
    deployment = catalog.live(DEPLOYMENT, authorino.key)
    if deployment is None:
        return []
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    env = {variable["name"]: variable.get("value", "") for variable in container.get("env", [])}
    directories = (env.get("SSL_CERT_DIR") or _SYSTEM_DIRECTORY).split(":")
    directories.append(dirname(env.get("SSL_CERT_FILE", "")))
    return list(dict.fromkeys(path.rstrip("/") for path in directories if path))

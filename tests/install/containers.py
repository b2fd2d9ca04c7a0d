"""Runs the sandbox's pods from a container image, with bubblewrap as the runtime."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import yaml

from maas_operator.sandbox.node.pod import LAUNCHER
from maas_operator.sandbox.process import LOOPBACK

ARBITRARY_UID = 1000680000
"""From the range that OpenShift assigns. The image's /etc/passwd has no entry for it."""

_WHITEOUT_PREFIX = ".wh."
# The target of /var/run, which is an absolute symbolic link.
_SERVICE_ACCOUNT_PATH = "/run/secrets/kubernetes.io/serviceaccount"


def save_image(container_tool, image, archive):
    """Write `image` to `archive` in the format of `docker save`."""
    if Path(container_tool).name == "buildah":
        arguments = ["push", "--quiet", image, f"docker-archive:{archive}:{image}"]
    else:
        arguments = ["save", f"--output={archive}", image]
    subprocess.run([container_tool, *arguments], check=True)


class ImageRuntime:
    """Gives each pod a read-only root, ARBITRARY_UID and in-cluster credentials."""

    def __init__(self, archive, directory, hosts):
        """`hosts` maps host names to the addresses that the containers resolve them to."""
        self._directory = directory
        self._root = directory / "root"
        self._config = _unpack_image(archive, self._root)
        entries = [f"{address} {host}\n" for host, address in hosts.items()]
        (self._root / "etc/hosts").write_text("".join([f"{LOOPBACK} localhost\n", *entries]))

    def build_command(self, arguments, env=None, mounts=None):
        """`mounts` maps host paths to container paths."""
        image_env = dict(variable.split("=", 1) for variable in self._config["Env"])
        command = [
            *("bwrap", "--unshare-user", "--unshare-pid", "--cap-drop", "ALL", "--clearenv"),
            *("--uid", str(ARBITRARY_UID), "--gid", "0"),
            *("--ro-bind", self._root, "/", "--proc", "/proc", "--dev", "/dev"),
            *("--chdir", self._config.get("WorkingDir") or "/"),
        ]
        for host_path, container_path in (mounts or {}).items():
            (self._root / container_path.lstrip("/")).mkdir(parents=True, exist_ok=True)
            command += ["--ro-bind", host_path, container_path]
        for name, value in ({"HOME": "/"} | image_env | (env or {})).items():
            command += ["--setenv", name, value]
        return [*command, *arguments]

    def prepare_pod(self, pod):
        """Replace the pod's host command with its container's, and restore its mount paths."""
        plan = pod.plan
        volumes = pod.log.parent / f"{plan.deployment.namespace}.{plan.deployment.name}"
        mounts = {
            str(volumes / mount["name"]): mount["mountPath"]
            for mount in plan.container.get("volumeMounts", [])
        }

        def restore_paths(text):
            for host_path in sorted(mounts, key=len, reverse=True):
                text = text.replace(host_path, mounts[host_path])
            return text

        entrypoint = plan.container.get("command") or self._config["Entrypoint"]
        arguments = [*entrypoint, *map(restore_paths, pod.command[len(LAUNCHER) :])]
        credentials = self._directory / f"{pod.name}-credentials"
        env = _write_credentials(Path(pod.env["KUBECONFIG"]), credentials)
        env |= {name: restore_paths(value) for name, value in plan.env.items()}
        pod.command = self.build_command(
            arguments, env, mounts | {credentials: _SERVICE_ACCOUNT_PATH}
        )
        return pod


def _write_credentials(kubeconfig, directory):
    """Write the files that a kubelet mounts for a ServiceAccount, and return its variables."""
    config = yaml.safe_load(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    directory.mkdir()
    shutil.copy(cluster["certificate-authority"], directory / "ca.crt")
    (directory / "token").write_text(config["users"][0]["user"]["token"])
    port = cluster["server"].rpartition(":")[2]
    return {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": port}


def _unpack_image(archive, root):
    """Extract the layers to `root`, and return the image's configuration."""
    with tarfile.open(archive) as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        for layer_name in manifest["Layers"]:
            with tarfile.open(fileobj=image.extractfile(layer_name)) as layer:
                layer.extractall(root, filter=_filter_member)
        return json.load(image.extractfile(manifest["Config"]))["config"]


def _filter_member(member, root):
    """Apply whiteouts, and give the file's owner the permissions that ARBITRARY_UID would have.

    The user namespace maps ARBITRARY_UID to the user who extracts the files.
    """
    if member.isdev():
        return None
    mode = (member.mode >> 3 if member.gid == 0 else member.mode) & 0o7
    member = tarfile.tar_filter(member, root)
    path = Path(root, member.name)
    if path.name.startswith(_WHITEOUT_PREFIX):
        deleted_path = path.with_name(path.name.removeprefix(_WHITEOUT_PREFIX))
        subprocess.run(["rm", "-rf", deleted_path], check=True)
        return None
    # Later layers need the write permission. The read-only mount overrides it.
    return member.replace(mode=(mode | 0o2) << 6, uid=None, gid=None, uname=None, gname=None)

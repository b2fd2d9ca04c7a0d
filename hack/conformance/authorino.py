"""Real Authorino, and a fake of authorino-operator."""

import base64
import shutil
from pathlib import Path

from hack.conformance.controllers import ObjectWriter, build_object
from hack.conformance.kuadrant import (
    KUADRANT_NAMESPACE,
    READY_CONDITION,
    publish_service,
    update_status,
)
from maas_operator.resources.base import Key
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port

AUTHORINO_KEY = Key(KUADRANT_NAMESPACE, "authorino")

# What Go's crypto/x509 reads on Linux without SSL_CERT_DIR.
_DEFAULT_CERTIFICATE_DIRECTORIES = "/etc/ssl/certs:/etc/pki/tls/certs"


class AuthorinoServer(Child):
    """Serves ext_authz at `grpc_port`. `ca_file` replaces the system's CA bundle."""

    def __init__(self, program, directory, kubeconfig, ca_file, *extra_flags):
        self.grpc_port, probe_address = free_port(), f"{LOOPBACK}:{free_port()}"
        flags = dict.fromkeys(("ext-auth-http-port", "oidc-http-port", "metrics-addr"), 0) | {
            "ext-auth-grpc-port": self.grpc_port,
            "health-probe-addr": probe_address,
            "kube-client-qps": 500,
            "kube-client-burst": 500,
        }
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        super().__init__(
            "authorino",
            [program, "server", *arguments, *extra_flags],
            directory,
            ready=lambda: answers(f"http://{probe_address}/readyz"),
            env={"KUBECONFIG": str(kubeconfig), "SSL_CERT_FILE": str(ca_file)},
            isolated=True,
        )


class ManagedAuthorino(AuthorinoServer):
    """Trusts the system's CAs, and those that the Authorino object mounts in SSL_CERT_DIR.

    As under authorino-operator, that variable can be set only on the Deployment.
    """

    def __init__(self, program, node):
        self._node = node
        self._root_directory = node.directory / "authorino-root"
        self._pod_config = None
        self._writer = ObjectWriter(node.cluster)
        super().__init__(
            program,
            node.directory,
            node.cluster.kubeconfig,
            node.system_ca_file,
            "--allow-superseding-host-subsets",
        )

    def install_objects(self):
        key = Key(KUADRANT_NAMESPACE, f"{AUTHORINO_KEY.name}-authorino-authorization")
        publish_service(self._node, key, {"grpc": (50051, self.grpc_port)})

    def reconcile(self):
        live = self._node.cache.get_objects("Authorino").get(AUTHORINO_KEY)
        if live is None:
            return
        self._writer.update([_build_authorino_deployment()])
        deployment = self._node.cache.get_objects("Deployment").get(AUTHORINO_KEY)
        if deployment is None:
            return
        volumes = live["spec"].get("volumes", {}).get("items", [])
        variables = deployment["spec"]["template"]["spec"]["containers"][0].get("env", [])
        if (volumes, variables) != self._pod_config:
            # As in a rollout, the old process serves until the new one's volumes exist.
            if (files := self._read_volumes(volumes)) is None:
                return
            self._restart_with(files, {each["name"]: each["value"] for each in variables})
            self._pod_config = volumes, variables
        update_status(self._node.cluster, "Authorino", live, {"conditions": [READY_CONDITION]})

    def _restart_with(self, files, variables):
        shutil.rmtree(self._root_directory, ignore_errors=True)
        for path, content in files.items():
            replace_file(self._root_directory / path.relative_to("/"), content)
        paths = variables.get("SSL_CERT_DIR", _DEFAULT_CERTIFICATE_DIRECTORIES).split(":")
        self.env["SSL_CERT_DIR"] = ":".join(f"{self._root_directory}{path}" for path in paths)
        self.start()

    def _read_volumes(self, volumes):
        """Return the content of each mounted path, or None if a source does not exist."""
        files = {}
        for volume in volumes:
            data = {}
            for kind, field, decode in (
                ("ConfigMap", "configMaps", str.encode),
                ("Secret", "secrets", base64.b64decode),
            ):
                for name in volume.get(field, []):
                    source = self._node.cluster.get(kind, Key(KUADRANT_NAMESPACE, name))
                    if source is None:
                        return None
                    data |= {key: decode(value) for key, value in source["data"].items()}
            for item in volume.get("items") or [{"key": key, "path": key} for key in data]:
                files[Path(volume["mountPath"], item["path"])] = data[item["key"]]
        return files


def _build_authorino_deployment():
    labels = {"authorino-resource": AUTHORINO_KEY.name}
    containers = [{"name": "authorino", "image": "authorino"}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return build_object("apps/v1", "Deployment", AUTHORINO_KEY, {"labels": labels}, spec=spec)

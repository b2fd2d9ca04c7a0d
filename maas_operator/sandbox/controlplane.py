"""A real Kubernetes control plane without nodes: etcd, the API server and a few controllers."""

import json
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from maas_operator.resources.base import Object
from maas_operator.sandbox import programs
from maas_operator.sandbox.cluster import Cluster, RequestError
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port

ISSUER = "https://kubernetes.default.svc"
_CONTROLLER_MANAGER = "system:kube-controller-manager"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", _CONTROLLER_MANAGER]},
        {"level": "Metadata"},
    ],
}
# Go then spends less of the shared CPU on collecting garbage.
_GO_ENV = {"GOGC": "400"}


class ControlPlane(Cluster):
    """As a context manager: a running cluster that serves `crds`."""

    def __init__(self, directory: Path, crds: Iterable[Object] = ()) -> None:
        directory = directory.resolve()
        self.port = free_port()
        server = f"https://{LOOPBACK}:{self.port}"
        super().__init__(directory, server, directory / "apiserver.crt", secrets.token_hex(16))
        self.audit_log = directory / "audit.jsonl"
        self._crds = list(crds)
        etcd_url = f"http://{LOOPBACK}:{free_port()}"
        manager_token = secrets.token_hex(16)
        self.etcd = self._etcd(etcd_url)
        self.apiserver = self._apiserver(etcd_url, manager_token)
        self.controller_manager = self._controller_manager(manager_token)
        self.children = [self.etcd, self.apiserver, self.controller_manager]

    def __enter__(self) -> Self:
        try:
            self.etcd.start()
            self.apiserver.start()
            self.install_crds(self._crds)
            # Started before the CRDs, the garbage collector would take 30 s to notice them.
            self.controller_manager.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Nobody needs the data any more, so there is nothing to shut down gracefully.
        for child in reversed(self.children):
            child.kill()

    def _etcd(self, url: str) -> Child:
        peer_url = f"http://{LOOPBACK}:{free_port()}"
        command: list[str | Path] = [
            programs.locate(programs.ETCD),
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--experimental-watch-progress-notify-interval=1s",
            "--unsafe-no-fsync",
            # A lone member still waits for one election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        return Child(
            "etcd", command, self.directory, ready=lambda: answers(f"{url}/health"), isolated=True
        )

    def _apiserver(self, etcd_url: str, manager_token: str) -> Child:
        signing_key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        key_file = self._write_private("service-accounts.key", signing_key.decode())
        tokens = self._write_private(
            "tokens.csv",
            f"{self.token},admin,admin,system:masters\n"
            f"{manager_token},{_CONTROLLER_MANAGER},manager,system:masters\n",
        )
        audit_policy = self._write_private("audit-policy.json", json.dumps(_AUDIT_POLICY))
        command: list[str | Path] = [
            programs.locate(programs.APISERVER),
            f"--etcd-servers={etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.directory}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={ISSUER}",
            f"--service-account-key-file={key_file}",
            f"--service-account-signing-key-file={key_file}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            # Webhooks then follow a Service's EndpointSlices, which can point at loopback.
            "--enable-aggregator-routing=true",
            "--shutdown-watch-termination-grace-period=1s",
            f"--audit-policy-file={audit_policy}",
            f"--audit-log-path={self.audit_log}",
            "--audit-log-maxsize=500",
            "--audit-log-maxbackup=1",
        ]
        return Child(
            "kube-apiserver",
            command,
            self.directory,
            ready=self._serves,
            env=_GO_ENV,
            isolated=True,
        )

    def _controller_manager(self, token: str) -> Child:
        command: list[str | Path] = [
            programs.locate(programs.CONTROLLER_MANAGER),
            f"--kubeconfig={self.write_kubeconfig('kube-controller-manager', token)}",
            "--controllers=garbagecollector,namespace,serviceaccount,clusterrole-aggregation",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]
        return Child("kube-controller-manager", command, self.directory)

    def _serves(self) -> bool:
        try:
            return bool(self.request("GET", "/readyz") == "ok")
        except (RequestError, urllib3.exceptions.HTTPError):
            return False

    def _write_private(self, name: str, text: str) -> Path:
        return replace_file(self.directory / name, text.encode())

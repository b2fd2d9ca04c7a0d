"""A small synchronous client for an API server, with the rights of a cluster admin."""

import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import urllib3
import yaml

from maas_operator.resources.base import Object
from maas_operator.resources.kinds import AnyKind
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.waiting import wait_for

KindName = str | AnyKind

USER_AGENT = "sandbox-admin"
WRITERS = 8
TOKEN_SECONDS = 365 * 24 * 3600
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class RequestError(SandboxError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"The API server answered {status}: {message}")
        self.status = status
        self.message = message


@dataclass(frozen=True)
class _Resource:
    prefix: str
    plural: str
    namespaced: bool

    def path(self, namespace: str | None, name: str | None = None) -> str:
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{self.prefix}{scope}/{self.plural}" + (f"/{name}" if name else "")


class Cluster:
    """A kind is a constant, or `Name`, `Name.group`, `group/version/Name`; a key `ns/name`."""

    def __init__(self, directory: Path, server: str, ca_file: Path, token: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.server = server
        self.ca_file = ca_file
        self.token = token
        self.kubeconfig = self.write_kubeconfig("admin", token)
        self._pool = urllib3.PoolManager(
            ca_certs=str(ca_file), maxsize=2 * WRITERS, retries=False, timeout=120
        )
        self._resources: dict[str, _Resource] = {}

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        response = self._pool.request(
            method,
            self.server + path,
            body=None if body is None else json.dumps(body, ensure_ascii=False).encode(),
            headers={
                "Authorization": f"Bearer {self.token}",
                "Content-Type": "application/json",
                "User-Agent": USER_AGENT,
                **(headers or {}),
            },
        )
        is_json = response.headers.get("Content-Type", "").startswith("application/json")
        reply: Any = response.json() if is_json else response.data.decode()
        if response.status >= 400:
            raise RequestError(response.status, reply["message"] if is_json else reply)
        return reply

    def path(self, kind: KindName, key: object) -> str:
        namespace, _, name = str(key).rpartition("/")
        return self._resource(kind).path(namespace, name)

    def get(self, kind: KindName, key: object) -> Object | None:
        try:
            found: Object = self.request("GET", self.path(kind, key))
        except RequestError as error:
            if error.status == 404:
                return None
            raise
        return found

    def items(self, kind: KindName, namespace: str | None = None, labels: str = "") -> list[Object]:
        path = self._resource(kind).path(namespace)
        found: list[Object] = self.request("GET", f"{path}?labelSelector={labels}")["items"]
        return found

    def create(self, manifest: Object) -> Object:
        collection = self._path_of(manifest).rpartition("/")[0]
        created: Object = self.request("POST", collection, manifest)
        return created

    def apply(
        self, manifest: Object, *, manager: str = USER_AGENT, dry_run: bool = False
    ) -> Object:
        """Server-side apply, forced. An unknown field is an error."""
        query = f"?fieldManager={manager}&force=true&fieldValidation=Strict"
        applied: Object = self.request(
            "PATCH",
            self._path_of(manifest) + query + ("&dryRun=All" if dry_run else ""),
            manifest,
            {"Content-Type": "application/apply-patch+yaml"},
        )
        return applied

    def apply_all(self, manifests: Iterable[Object]) -> list[Object]:
        """Apply objects that do not depend on each other, several at a time."""
        with ThreadPoolExecutor(WRITERS) as writers:
            return list(writers.map(self.apply, manifests))

    def patch(self, kind: KindName, key: object, change: Object, subresource: str = "") -> Object:
        """JSON merge patch."""
        path = f"{self.path(kind, key)}/{subresource}".rstrip("/")
        patched: Object = self.request(
            "PATCH", path, change, {"Content-Type": "application/merge-patch+json"}
        )
        return patched

    def delete(self, kind: KindName, key: object) -> None:
        """Ask for deletion without waiting for finalizers. An absent object is no error."""
        try:
            self.request("DELETE", self.path(kind, key))
        except RequestError as error:
            if error.status != 404:
                raise

    def ensure_namespace(self, name: str) -> None:
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def install_crds(self, definitions: Iterable[Object]) -> None:
        """Apply CRDs and wait until each is served."""
        for definition in self.apply_all(definitions):
            spec = definition["spec"]
            kind = f"{spec['names']['kind']}.{spec['group']}"
            wait_for(partial(self._discover, kind), f"the CRD of {kind}")

    def token_for(self, namespace: str, name: str, audiences: Iterable[str] = ()) -> str:
        """A token of a ServiceAccount, which is created if it is missing."""
        if self.get("ServiceAccount", f"{namespace}/{name}") is None:
            self.ensure_namespace(namespace)
            metadata = {"namespace": namespace, "name": name}
            self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        reply = self.request(
            "POST",
            self.path("ServiceAccount", f"{namespace}/{name}") + "/token",
            {"spec": {"audiences": list(audiences), "expirationSeconds": TOKEN_SECONDS}},
        )
        return str(reply["status"]["token"])

    def kubeconfig_for(self, namespace: str, name: str) -> Path:
        """A kubeconfig with exactly the rights of a ServiceAccount."""
        token = self.token_for(namespace, name)
        return self.write_kubeconfig(f"{namespace}.{name}", token, namespace)

    def write_kubeconfig(
        self, user: str, token: str, namespace: str = "default", server: str | None = None
    ) -> Path:
        endpoint = {"server": server or self.server, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "sandbox", "user": user, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": endpoint}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        path = self.directory / f"{user}.kubeconfig"
        return replace_file(path, yaml.safe_dump(config).encode())

    def _path_of(self, manifest: Object) -> str:
        metadata = manifest["metadata"]
        resource = self._resource(f"{manifest['apiVersion']}/{manifest['kind']}")
        return resource.path(metadata.get("namespace", "default"), metadata["name"])

    def _resource(self, kind: KindName) -> _Resource:
        if not isinstance(kind, str):
            return _Resource(kind.root(), kind.plural, kind.namespaced)
        if resource := self._discover(kind):
            return resource
        raise RequestError(404, f"it serves no kind {kind}. Install its CRD first.")

    def _discover(self, kind: str) -> _Resource | None:
        if kind not in self._resources:
            resources: dict[str, _Resource] = {}
            for root in ("/api", "/apis"):
                for group in self.request("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                    resources = _resources_of(root, group) | resources
            self._resources = resources
        return self._resources.get(kind)


def _resources_of(root: str, group: Object) -> dict[str, _Resource]:
    """A group's resources under each of their spellings. The preferred version comes first."""
    name = group["metadata"].get("name", "")
    found: dict[str, _Resource] = {}
    for version in group["versions"]:
        api_version = f"{name}/{version['version']}".lstrip("/")
        for entry in version.get("resources", []):
            kind = entry["responseKind"]["kind"]
            namespaced = entry["scope"] == "Namespaced"
            resource = _Resource(f"{root}/{api_version}", entry["resource"], namespaced)
            for spelling in (kind, f"{kind}.{name}", f"{api_version}/{kind}"):
                found.setdefault(spelling, resource)
    return found

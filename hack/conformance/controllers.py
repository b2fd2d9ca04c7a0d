"""The plumbing of the fake controllers: watch caches, a polling loop and an object writer."""

import json
import threading
import traceback
from contextlib import suppress

import urllib3

from maas_operator.resources.base import Key
from maas_operator.sandbox.cluster import RequestError

_POLL_SECONDS = 0.1
_WATCH_SECONDS = 7 * 24 * 3600
_FIELD_MANAGER = "conformance"


def build_object(api_version, kind, key, metadata=None, **fields):
    identity = {"name": key.name} | ({"namespace": key.namespace} if key.namespace else {})
    metadata = identity | (metadata or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def build_service(key, selector, ports, **spec):
    return build_object("v1", "Service", key, spec={"selector": selector, "ports": ports, **spec})


class ObjectCache:
    """Watches each kind from its first use until the API server stops."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._objects_by_kind = {}
        self._lock = threading.Lock()

    def get_objects(self, kind):
        """Return a snapshot that maps each `Key` to its object."""
        with self._lock:
            if kind not in self._objects_by_kind:
                path = self._cluster.path(kind, "")
                listing = self._cluster.request("GET", path)
                self._objects_by_kind[kind] = {Key.of(item): item for item in listing["items"]}
                arguments = [kind, path, listing["metadata"]["resourceVersion"]]
                threading.Thread(target=self._watch_kind, args=arguments, daemon=True).start()
        return self._objects_by_kind[kind].copy()

    def _watch_kind(self, kind, path, resource_version):
        objects = self._objects_by_kind[kind]
        query = {"watch": 1, "resourceVersion": resource_version, "timeoutSeconds": _WATCH_SECONDS}
        pool = urllib3.PoolManager(ca_certs=str(self._cluster.ca_file), retries=False)
        with pool, suppress(urllib3.exceptions.HTTPError):
            for line in pool.request(
                "GET",
                self._cluster.server + path,
                fields=query,
                headers={"Authorization": f"Bearer {self._cluster.token}"},
                preload_content=False,
            ):
                event = json.loads(line)
                if event["type"] == "DELETED":
                    del objects[Key.of(event["object"])]
                else:
                    objects[Key.of(event["object"])] = event["object"]
        # The next `get_objects` lists the kind again.
        with self._lock:
            del self._objects_by_kind[kind]


class ObjectWriter:
    """Applies the objects that changed since the last call, and deletes those that are gone."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._applied = {}

    def update(self, manifests):
        desired = {
            (f"{manifest['apiVersion']}/{manifest['kind']}", Key.of(manifest)): manifest
            for manifest in manifests
        }
        for reference in self._applied.keys() - desired.keys():
            self._cluster.delete(*reference)
            del self._applied[reference]
        for reference, manifest in desired.items():
            if self._applied.get(reference) != manifest:
                self._cluster.apply(manifest, manager=_FIELD_MANAGER)
                if "status" in manifest:
                    self._cluster.patch(*reference, {"status": manifest["status"]}, "status")
                self._applied[reference] = manifest


class ControlLoop:
    """A context manager that calls `reconcile` in a thread. Failures go to `log_file`."""

    def __init__(self, reconcile, log_file):
        self._reconcile = reconcile
        self._log_file = log_file
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self.error = None
        """The last exception, other than an API error, which the next iteration retries."""

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _run_loop(self):
        while not self._stopped.wait(_POLL_SECONDS):
            try:
                self._reconcile()
            except Exception as error:
                with self._log_file.open("a") as log:
                    traceback.print_exc(file=log)
                if not isinstance(error, RequestError):
                    self.error = error

"""The real key service under its own ServiceAccount, and objects for it to read."""

import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx

from maas_operator.dataplane import keys
from maas_operator.dataplane.settings import Settings
from maas_operator.kube import certificates
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import SECRET
from maas_operator.sandbox.cluster import WRITERS
from maas_operator.sandbox.process import LOOPBACK, MAAS_OPERATOR, Child, free_port
from tests.support import objects, rbac

SETTINGS = Settings()
TENANT_NAMESPACE = SETTINGS.subscription_namespace
_RBAC = "rbac.authorization.k8s.io"


def bearer(credential):
    return {"authorization": f"Bearer {credential}"}


def grant_role(cluster, namespace, account, rules):
    """Grant `rules` cluster-wide to a test user. For our own programs, use `rbac`."""
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": f"{namespace}.{account}"}}
    cluster.apply(head | {"kind": "ClusterRole", "rules": rules})
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", **head["metadata"]}
    subject = {"kind": "ServiceAccount", "namespace": namespace, "name": account}
    cluster.apply(head | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]})


class KeyService(Child):
    """Serves TLS at `url`, signed by `ca_file`. `http` is a client for it.

    Each has a namespace of its own for its Secret. It is configured by environment alone, as the
    Go service is, so `program` can be that too.
    """

    def __init__(
        self, directory, cluster, database_url, *, env=(), authority=None, program=None, probe=None
    ):
        self.cluster = cluster
        self.namespace = f"keys-{uuid.uuid4().hex[:8]}"
        self.port, self.metrics_port = free_port(), free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.authority = authority or certificates.make_authority("key service")
        self.authority.write(directory / "ca")
        self.ca_file = directory / "ca" / certificates.CERTIFICATE_FILE
        self.tls_directory = directory / "tls"
        certificates.issue(self.authority, [LOOPBACK]).write(self.tls_directory)
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        self.http = httpx.Client(base_url=self.url, verify=self.tls, timeout=60, trust_env=False)
        kubeconfig = rbac.create_key_service_kubeconfig(cluster, self.namespace)
        self.set_database(database_url)
        super().__init__(
            "key-service",
            [program] if program else [*MAAS_OPERATOR, "api"],
            directory,
            ready=lambda: self.status(probe or "/ready") == 200,
            env={
                "KUBECONFIG": str(kubeconfig),
                "NAMESPACE": self.namespace,
                "ADDRESS": f"{LOOPBACK}:{self.port}",
                "METRICS_PORT": str(self.metrics_port),
                "TLS_CERT": str(self.tls_directory / certificates.CERTIFICATE_FILE),
                "TLS_KEY": str(self.tls_directory / certificates.KEY_FILE),
                **dict(env),
            },
        )

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    def set_database(self, url):
        secret = Key(self.namespace, keys.DATABASE_SECRET)
        self.cluster.apply(SECRET.new(secret, stringData={keys.DATABASE_URL_FIELD: url}))

    def status(self, path):
        try:
            return self.http.get(path).status_code
        except httpx.TransportError:
            return None

    def mint(self, token, **body):
        reply = self.http.post("/v1/api-keys", json={"name": "test"} | body, headers=bearer(token))
        assert reply.status_code == 201, reply.text
        return reply.json()

    def validate(self, key):
        return self.http.post(keys.VALIDATE_PATH, json={"key": key}).json()

    def select(self, username, *groups, model="", subscription="", **more):
        question = {"username": username, "groups": groups, "requestedModel": model}
        body = question | {"requestedSubscription": subscription} | more
        reply = self.http.post(keys.SELECT_PATH, json=body)
        assert reply.status_code == 200
        return reply.json()


def model(text, annotations=None, phase="Ready"):
    """A KServe model with its route, and the status that the operator would give it."""
    key = Key.parse(text)
    ref = objects.model_ref(text)
    ref["metadata"]["annotations"] = annotations or {}
    ref["status"] = {
        "phase": phase,
        "endpoint": f"https://maas.example.com/{key}",
        "httpRouteHostnames": ["maas.example.com"],
        "resolvedModelAlias": f"publishers/{key.namespace}/models/org/{key.name}",
    }
    return [objects.service(text, served=f"org/{key.name}"), objects.route(text), ref]


def grant(name, models, *, users=(), groups=()):
    return objects.grant(name, *models, users=users, groups=groups)


def subscription(name, models, *, groups=(), phase="Active", annotations=None, **spec):
    manifest = objects.subscription(name, *models, groups=groups, **spec)
    manifest["metadata"]["annotations"] = annotations or {}
    return reconciled(manifest, phase) if phase else manifest


def reconciled(manifest, phase="Active"):
    """A subscription with the status that says that all its limits are in force."""
    in_force = [
        {"name": "limit", "namespace": one["namespace"], "model": one["name"], "ready": True}
        for one in manifest["spec"]["modelRefs"]
    ]
    return manifest | {"status": {"phase": phase, "tokenRateLimitStatuses": in_force}}


def install(cluster, manifests):
    """Creates objects, their namespaces and their statuses."""

    def create(one):
        cluster.apply({field: value for field, value in one.items() if field != "status"})
        if "status" in one:
            kind = f"{one['apiVersion']}/{one['kind']}"
            cluster.patch(kind, Key.of(one), {"status": one["status"]}, "status")

    for namespace in {manifest["metadata"]["namespace"] for manifest in manifests}:
        cluster.ensure_namespace(namespace)
    with ThreadPoolExecutor(WRITERS) as writers:
        list(writers.map(create, manifests))

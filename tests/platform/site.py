"""A cluster on which the test decides when Deployments roll out."""

import base64
from contextlib import contextmanager

from maas_operator.dataplane.settings import Settings
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.standins.launch import stand_ins
from tests.support import clusters
from tests.support.objects import GATEWAY, HOME
from tests.support.scene import Scene, prepare
from tests.support.waiting import retry_assertions, wait_until

SETTINGS = Settings()
API = SETTINGS.api_namespace
TENANT = kinds.TENANT.new(Key(HOME, "default-tenant"))
KEY_SERVICE = Key(API, "maas-api")
PRE, POST, ENFORCEMENT = (
    Key(GATEWAY.namespace, f"payload-{stage}")
    for stage in ("pre-processing", "processing", "enforcement")
)


def secret(key, **data):
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in data.items()}
    return kinds.SECRET.new(key, data=encoded)


def database(namespace=API):
    return secret(Key(namespace, "maas-db-config"), DB_CONNECTION_URL="postgresql://u:p@db/keys")


def valkey():
    return secret(Key(API, "maas-valkey-config"), VALKEY_URL="redis://valkey.invalid")


def ai_tenant(name, namespace=SETTINGS.aitenant_namespace, **spec):
    return kinds.AI_TENANT.new(Key(namespace, name), spec=spec)


def gateway(name):
    return manifests.gateway(Key(GATEWAY.namespace, name))


class Site(Scene):
    def roll(self, key, old_pods=0):
        """Its newest pods serve, beside `old_pods` of an older template."""
        deployment = wait_until(lambda: self.cluster.get(kinds.DEPLOYMENT, key))
        new = deployment["spec"]["replicas"]
        status = dict.fromkeys(["replicas", "readyReplicas", "availableReplicas"], new + old_pods)
        status |= {
            "updatedReplicas": new,
            "observedGeneration": deployment["metadata"]["generation"],
        }
        self.cluster.patch(kinds.DEPLOYMENT, key, {"status": status}, "status")

    def crash(self, key):
        status = {"readyReplicas": 0, "availableReplicas": 0}
        self.cluster.patch(kinds.DEPLOYMENT, key, {"status": status}, "status")

    def waits(self, manifest, reason, saying=""):
        def check():
            ready = clusters.condition(self.live(manifest), "Ready")
            assert ready["reason"] == reason, ready
            assert saying in ready["message"]

        retry_assertions(check)
        return self.live(manifest)["status"]

    def annotate(self, manifest, name, value):
        self.edit(manifest, {"metadata": {"annotations": {name: value}}})

    def lacks(self, kind, key):
        wait_until(lambda: self.cluster.get(kind, key) is None)


@contextmanager
def site(directory, *neighbours, without=()):
    with clusters.control_plane(directory, without) as cluster:
        prepare(cluster)
        cluster.ensure_namespace(API)
        with stand_ins(cluster, "kserve", "gateway", *neighbours):
            yield Site(cluster)

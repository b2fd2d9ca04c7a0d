"""Models with their subscriptions and grants on a cluster, and waits on their statuses."""

import json

from maas_operator.controller.process import USER_AGENT
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from tests.support import objects
from tests.support.clusters import condition
from tests.support.waiting import retry_assertions, wait_until

POLICIES = ("authpolicies", "tokenratelimitpolicies")


def prepare(cluster):
    for namespace in ("llm", objects.HOME, objects.GATEWAY.namespace):
        cluster.ensure_namespace(namespace)
    cluster.apply(manifests.gateway(objects.GATEWAY))


def operator_writes(audit, *resources):
    calls = audit.writes(USER_AGENT, *resources)
    return [call for call in calls if call.resource not in ("leases", "tokenreviews")]


def logged(operator, *levels):
    lines = map(json.loads, operator.output().splitlines())
    return [line for line in lines if line["level"] in levels]


class Scene:
    """Most methods take a manifest, of which only the kind and the name matter."""

    def __init__(self, cluster):
        self.cluster = cluster

    def live(self, manifest):
        return self.cluster.get(kinds.kind_of(manifest), Key.of(manifest))

    def edit(self, manifest, change, subresource=""):
        return self.cluster.patch(kinds.kind_of(manifest), Key.of(manifest), change, subresource)

    def remove(self, *some):
        for manifest in some:
            self.cluster.delete(kinds.kind_of(manifest), Key.of(manifest))
        wait_until(lambda: not any(map(self.live, some)))

    def reaches(self, manifest, phase, saying=""):
        """Waits for a phase of the current generation, and gives the status."""

        def check():
            live = self.live(manifest)
            status = live["status"]
            assert status["observedGeneration"] == live["metadata"]["generation"]
            assert status["phase"] == phase, status
            assert saying in condition(live, "Ready")["message"]
            return status

        return retry_assertions(check)

    def shows(self, manifest, condition_type, reason):
        wait_until(lambda: condition(self.live(manifest), condition_type)["reason"] == reason)
        return condition(self.live(manifest), condition_type)

    def publish(self, name):
        """A Ready model, with a subscription and a grant of the same name."""
        trio = objects.model_ref(name), objects.subscription(name, name), objects.grant(name, name)
        self.cluster.apply_all([objects.service(name), *trio])
        for manifest, phase in zip(trio, ("Ready", "Active", "Active"), strict=True):
            self.reaches(manifest, phase)
        return trio

    def auth_policy(self, model):
        return self.cluster.get(kinds.KUADRANT_AUTH, f"llm/maas-auth-{model}")

    def limit_policy(self, model):
        return self.cluster.get(kinds.KUADRANT_LIMIT, f"llm/maas-trlp-{model}")

    def members(self, model):
        rules = self.auth_policy(model)["spec"]["rules"]["authorization"]
        return rules["require-group-membership"]["patternMatching"]["patterns"][0]["predicate"]

    def limits(self, model):
        """Each subscription's first limit, by the subscription's name."""
        return {
            name.removeprefix(f"{objects.HOME}-").removesuffix(f"-{model}-tokens"): first["limit"]
            for name, limit in self.limit_policy(model)["spec"]["limits"].items()
            if (first := limit["rates"][0])["limit"]
        }

    def events(self, manifest):
        key = Key.of(manifest)
        found = self.cluster.items("Event", key.namespace)
        about = [e for e in found if e["involvedObject"].get("name") == key.name]
        return sorted(e["reason"] for e in about if e["involvedObject"]["kind"] == manifest["kind"])

"""What the cluster and Valkey hold once the faults and the edits have stopped."""

import json
import subprocess
from contextlib import suppress

from valkey import Valkey

from hack.faults.edits import WINDOW_SECONDS
from hack.faults.invariants import Verdict
from hack.faults.site import FLAGS
from maas_operator.dataplane.generation import contains
from maas_operator.dataplane.policies.targets import POLICY_KINDS
from maas_operator.platform.gateway_token import TOKEN_FIELD
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import (
    AUTH_POLICY,
    GATEWAY,
    MODEL_REF,
    SECRET,
    SUBSCRIPTION,
    TENANT,
    kind_of,
)
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.process import MAAS_OPERATOR
from maas_operator.sandbox.waiting import wait_for
from tests.support.clusters import serves
from tests.support.objects import HOME

_SETTLE_SECONDS = 60


def counters(site, accounts):
    with Valkey.from_url(site.sandbox.valkey.url) as client:
        names = (
            f"maas:spent:{HOME}:{HOME}/{subscription}@llm/{model}:{user}:{WINDOW_SECONDS}"
            for subscription, model, user in accounts
        )
        return {
            one: int(spent or 0) for one, spent in zip(accounts, client.mget(names), strict=True)
        }


def policy_uids(cluster):
    return {
        f"{kind} {Key.of(policy)}": policy["metadata"]["uid"]
        for kind in POLICY_KINDS
        for policy in cluster.items(kind)
    }


def equals_render(cluster, manifests):
    # An EnvoyFilter holds its Gateway's token, which the operator generates.
    tokens = [
        SECRET.new(Key.of(secret), data=secret["data"])
        for secret in cluster.items(SECRET)
        if TOKEN_FIELD in secret.get("data", {})
    ]
    live_inputs = [*cluster.items(GATEWAY), *cluster.items(TENANT), *tokens]
    rendered = _render([*manifests.values(), *live_inputs])
    rendered = {ref: raw for ref, raw in rendered.items() if serves(cluster, ref[0])}
    for raw in rendered.values():
        # The digest of a sidecar's configuration is salted with the UID of a Secret.
        pod = raw.get("spec", {}).get("template", {})
        pod.get("metadata", {}).pop("annotations", None)

    def differences():
        return [*_in_output(cluster, rendered), *_in_input(cluster, manifests)]

    with suppress(SandboxError):
        wait_for(lambda: not differences(), "the cluster to settle", _SETTLE_SECONDS)
    invariant = "The cluster ends up as `render` of the final input"
    return Verdict(invariant, len(rendered), "objects", differences())


def _render(manifests):
    done = subprocess.run(
        [*MAAS_OPERATOR, "render", *FLAGS, "--output=json", "-"],
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}),
        capture_output=True,
        text=True,
        check=True,
    )
    return {(kind_of(one), Key.of(one)): one for one in json.loads(done.stdout)["items"]}


def _in_output(cluster, rendered):
    for (kind, key), wanted in rendered.items():
        live = cluster.get(kind, key)
        if live is None:
            yield f"{kind} {key} is missing"
        elif not contains(live, wanted) or (kind.whole_spec and live["spec"] != wanted["spec"]):
            yield f"{kind} {key} differs"
    for kind in POLICY_KINDS:
        for key in map(Key.of, cluster.items(kind)):
            if (kind, key) not in rendered:
                yield f"{kind} {key} is left over"


def _in_input(cluster, manifests):
    for kind in (MODEL_REF, SUBSCRIPTION, AUTH_POLICY):
        for live in cluster.items(kind):
            key, status = Key.of(live), live.get("status", {})
            if (kind, key) not in manifests:
                yield f"{kind} {key} was deleted, and is still there"
            elif status.get("observedGeneration") != live["metadata"]["generation"]:
                yield f"the status of {kind} {key} is stale"

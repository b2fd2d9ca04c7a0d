"""Replays every change to a cluster in order, and judges each state as a gateway would see it.

It shares no logic with the operator: the rules are Kuadrant's, Istio's and Kubernetes' own.
"""

import json
from concurrent.futures import ThreadPoolExecutor

from maas_operator.dataplane.policies.handover import GUARD_FILTER, KUADRANT_FILTER
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.platform.filter_chains import apply_filter_patches
from tests.support.clusters import condition, serves

KINDS = (
    kinds.KUADRANT_AUTH,
    kinds.KUADRANT_LIMIT,
    kinds.HTTP_ROUTE,
    kinds.ENVOY_FILTER,
    kinds.DESTINATION_RULE,
    kinds.DEPLOYMENT,
    kinds.SERVICE,
    kinds.SUBSCRIPTION,
)


class Witness:
    """Sees what happens after it was made."""

    def __init__(self, cluster):
        self._cluster = cluster
        served = [kind for kind in KINDS if serves(cluster, kind)]
        self._listings = {kind: cluster.request("GET", kind.collection()) for kind in served}

    def states(self):
        """The same State, after each change."""
        with ThreadPoolExecutor(len(KINDS)) as watchers:
            events = [one for some in watchers.map(self._events, self._listings) for one in some]
        state = State()
        for kind, listing in self._listings.items():
            for raw in listing["items"]:
                state.put(kind, raw, "ADDED")
        yield state
        for _, kind, raw, change in sorted(events, key=lambda event: event[0]):
            state.put(kind, raw, change)
            yield state

    def faults(self, *judges):
        """What any judge held against any state, each once, with the change that began it."""
        found = {}
        for state in self.states():
            for fault in (fault for judge in judges for fault in judge(state)):
                found.setdefault(fault, state.last_change)
        return found

    def _events(self, kind):
        since = self._listings[kind]["metadata"]["resourceVersion"]
        path = f"{kind.collection()}?watch=1&timeoutSeconds=1&resourceVersion={since}"
        headers = {"Authorization": f"Bearer {self._cluster.token}"}
        body = self._cluster._pool.request("GET", self._cluster.server + path, headers=headers).data
        events = [json.loads(line) for line in body.splitlines()]
        assert all(event["type"] != "ERROR" for event in events), "the history is incomplete"
        return [
            (int(e["object"]["metadata"]["resourceVersion"]), kind, e["object"], e["type"])
            for e in events
        ]


class State:
    def __init__(self):
        self.objects = {kind: {} for kind in KINDS}
        self.last_change = ""
        self.first = {}
        self._born = {}
        self._taken_up = set()
        self._pods = {}

    def put(self, kind, raw, change):
        key, uid = Key.of(raw), raw["metadata"]["uid"]
        self.last_change = f"{change} {kind} {key}"
        self.first.setdefault((kind, key), raw)
        self._born.setdefault(uid, int(raw["metadata"]["resourceVersion"]))
        if change == "DELETED":
            del self.objects[kind][key]
            self._pods.pop((kind, key), None)
            return
        self.objects[kind][key] = raw
        if (condition(raw, "Enforced") or {}).get("status") == "True":
            self._taken_up.add(uid)
        if kind is kinds.DEPLOYMENT:
            self._roll(key, raw)

    def _roll(self, key, deployment):
        """Pods of an older template serve until the status says that none is left."""
        status, pods = deployment.get("status", {}), self._pods.get((kinds.DEPLOYMENT, key), [])
        if status.get("observedGeneration") == deployment["metadata"]["generation"]:
            replaced = status.get("updatedReplicas", 0) >= status.get("replicas", 0)
            fresh = [deployment["spec"]["template"]] if status.get("availableReplicas") else []
            self._pods[kinds.DEPLOYMENT, key] = fresh if replaced else [*pods, *fresh]

    def pods(self, deployment):
        return self._pods.get((kinds.DEPLOYMENT, deployment), [])

    def policies(self, kind, target_kind, target):
        return [
            policy
            for key, policy in self.objects[kind].items()
            if (ref := policy["spec"]["targetRef"])["kind"] == target_kind
            and Key(key.namespace, ref["name"]) == target
        ]

    def effective(self, kind, route, gateway):
        """A route's own policy once Kuadrant has taken it up, else the Gateway's; the newest."""
        own = self.policies(kind, "HTTPRoute", route)
        own = [policy for policy in own if policy["metadata"]["uid"] in self._taken_up]
        found = own or self.policies(kind, "Gateway", gateway)
        return max(found, key=lambda policy: self._born[policy["metadata"]["uid"]], default=None)

    def patches(self, gateway):
        specs = [
            found["spec"]
            for key, found in self.objects[kinds.ENVOY_FILTER].items()
            if key.namespace == gateway.namespace and gateway.name in _selected(found["spec"])
            if key.name != f"kuadrant-{gateway.name}"
        ]
        specs.sort(key=lambda spec: spec.get("priority", 0))
        return [patch for spec in specs for patch in spec["configPatches"]]

    def filters(self, gateway):
        """Return the typed configurations of the filters in the chain, by name."""
        return apply_filter_patches(self.patches(gateway), [KUADRANT_FILTER])


def _selected(spec):
    labelled = spec.get("workloadSelector", {}).get("labels", {}).values()
    return [*labelled, *(ref["name"] for ref in spec.get("targetRefs", []))]


def _rules(policy):
    return policy["spec"].get("defaults", policy["spec"])["rules"]


def _is_go(pod):
    return pod["spec"]["containers"][0].get("args", [""])[0] not in ("api", "extproc")


def _is_builtin(state, gateway):
    return "envoy.filters.http.ext_proc.maas" in state.filters(gateway)


def _kuadrant_runs(state, gateway):
    return KUADRANT_FILTER in state.filters(gateway)


def never_open(gateway):
    """Not even a route that has no policy of its own yet."""

    def judge(state):
        closed = GUARD_FILTER in state.filters(gateway)
        kuadrant = _kuadrant_runs(state, gateway) and all(
            state.policies(kind, "Gateway", gateway)
            for kind in (kinds.KUADRANT_AUTH, kinds.KUADRANT_LIMIT)
        )
        if not (closed or kuadrant or _is_builtin(state, gateway)):
            yield f"Gateway {gateway} is open"

    return judge


def always_served(gateway, route, subscription):
    def judge(state):
        status = state.objects[kinds.SUBSCRIPTION][subscription]["status"]
        if status["phase"] != "Active":
            yield f"subscription {subscription} is {status['phase']}"
        if _is_builtin(state, gateway) and GUARD_FILTER in state.filters(gateway):
            yield "the guard rejects what built-in enforcement admits"
        for name, config in state.filters(gateway).items():
            if not name.startswith("envoy.filters.http.ext_proc."):
                continue
            host = config["grpc_service"]["envoy_grpc"]["cluster_name"].rpartition("|")[2]
            yield from _unreachable(state, Key(*reversed(host.split(".")[:2])))
        auth = state.effective(kinds.KUADRANT_AUTH, route, gateway)
        if _is_builtin(state, gateway):
            if auth and _kuadrant_runs(state, gateway):
                yield f"both kinds of enforcement strip the credentials on {route}"
            return
        if auth is None or not _rules(auth).get("authentication"):
            yield f"nobody can authenticate on {route}"
        limits = state.effective(kinds.KUADRANT_LIMIT, route, gateway)
        if limits is None or "limits" not in limits["spec"]:
            yield f"nobody has a budget on {route}"

    return judge


def counters_kept(policy):
    def judge(state):
        before = state.first[kinds.KUADRANT_LIMIT, policy]
        now = state.objects[kinds.KUADRANT_LIMIT].get(policy)
        if now is None or now["metadata"]["uid"] != before["metadata"]["uid"]:
            yield f"{policy} was deleted"
            return
        for name, limit in before["spec"]["limits"].items():
            kept = now["spec"]["limits"].get(name, {})
            if any(kept.get(field) != limit[field] for field in ("rates", "counters")):
                yield f"the counters of {name} start anew"

    return judge


def keys_always_served(gateway, service):
    route = Key(service.namespace, service.name.replace("maas-api", "maas-api-route"))

    def judge(state):
        yield from _unreachable(state, service)
        old_pods = any(map(_is_go, state.pods(service)))
        if _is_builtin(state, gateway):
            if old_pods:
                yield "a Go key service takes its callers' word for who they are"
            return
        auth = state.effective(kinds.KUADRANT_AUTH, route, gateway)
        rules = _rules(auth) if auth else {}
        if not rules.get("authentication"):
            yield f"nobody can authenticate on {route}"
        if old_pods and "X-MaaS-Username" not in json.dumps(rules.get("response")):
            yield "a Go key service gets no identity headers"

    return judge


def _unreachable(state, key):
    service, pods = state.objects[kinds.SERVICE].get(key), state.pods(key)
    selector = service["spec"]["selector"].items() if service else None
    if not (selector and pods and all(selector <= p["metadata"]["labels"].items() for p in pods)):
        yield f"Service {key} misses the pods that serve"
    for rule in state.objects[kinds.DESTINATION_RULE].values():
        verifies = "insecureSkipVerify" not in json.dumps(rule["spec"])
        is_its = rule["spec"]["host"].startswith(f"{key.name}.{key.namespace}.")
        if is_its and verifies and "payload" in key.name and any(map(_is_go, pods)):
            yield f"the Gateway refuses the self-signed certificate of the Go {key.name}"

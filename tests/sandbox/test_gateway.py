"""Real Envoy, programmed from HTTPRoutes. No operator and no sidecar take part."""

import itertools
import threading

import httpx
import pytest

from maas_operator.resources.base import Key
from maas_operator.resources.kinds import (
    DESTINATION_RULE,
    ENVOY_FILTER,
    GATEWAY,
    HTTP_ROUTE,
    SERVICE,
    SERVICE_ENTRY,
)
from maas_operator.sandbox import manifests
from maas_operator.sandbox.envoy import build_http_filter
from maas_operator.sandbox.simulators import MODEL, OPENAI
from maas_operator.sandbox.standins.gateways import URL
from maas_operator.sandbox.surroundings import Surroundings
from tests.support.waiting import retry_assertions, wait_until

NAMESPACE = "edge"
MODEL_BACKEND = {"name": "any-kserve-workload-svc", "port": 8000}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def surroundings(cluster, tmp_path_factory):
    cluster.ensure_namespace(NAMESPACE)
    with Surroundings(cluster, tmp_path_factory.mktemp("surroundings")) as running:
        yield running
        running.check()
        assert not any(running.proxy.envoy.stats("update_rejected$").values())


class Edge:
    """A Gateway of one test's own."""

    def __init__(self, cluster, surroundings, **listener_fields):
        self.cluster, self.surroundings = cluster, surroundings
        self.key = Key(NAMESPACE, f"gateway-{next(_numbers)}")
        gateway = manifests.gateway(self.key)
        gateway["spec"]["listeners"][0] |= listener_fields
        cluster.apply(gateway)
        url = wait_until(lambda: cluster.get(GATEWAY, self.key)["metadata"]["annotations"][URL])
        self.http = httpx.Client(base_url=url, timeout=60)

    def apply_filter(self, name, *patches, labels=None, **spec):
        """Apply an EnvoyFilter. Without `workloadSelector`, it attaches by `targetRefs`."""
        if "workloadSelector" not in spec:
            target = {"group": GATEWAY.group, "kind": GATEWAY.name, "name": self.key.name}
            spec["targetRefs"] = [target]
        key = Key(NAMESPACE, f"{self.key.name}-{name}")
        spec["configPatches"] = list(patches)
        self.cluster.apply(ENVOY_FILTER.new(key, {"labels": labels or {}}, spec=spec))

    def list_executed_filters(self):
        """Return the names of the filters from `build_filter_patch` that a request passes."""
        self.http.get("/v1/models", headers={"connection": "close"})
        return self.last_request()["headers"].get("x-filters", "").split(",")

    def route(self, name, *rules, **spec):
        """Returns the reasons of the route's conditions."""
        key = Key(NAMESPACE, f"{self.key.name}-{name}")
        spec |= {"parentRefs": [{"name": self.key.name}], "rules": list(rules)}
        generation = self.cluster.apply(HTTP_ROUTE.new(key, spec=spec))["metadata"]["generation"]

        def reasons():
            conditions = self.cluster.get(HTTP_ROUTE, key)["status"]["parents"][0]["conditions"]
            assert conditions[0]["observedGeneration"] == generation
            return [each["reason"] for each in conditions]

        return retry_assertions(reasons)

    def winner(self, path, method="GET", **headers):
        return self.http.request(method, path, headers=headers).headers.get("x-rule")

    def last_request(self, simulator=MODEL):
        return httpx.get(self.surroundings.simulators.url(simulator) + "/requests").json()[-1]


@pytest.fixture
def edge(cluster, surroundings):
    gateway = Edge(cluster, surroundings)
    with gateway.http:
        yield gateway


def rule(name, path="/", style="PathPrefix", filters=(), backends=(MODEL_BACKEND,), **match):
    stamp = {"set": [{"name": "x-rule", "value": name}]}
    return {
        "matches": [{"path": {"type": style, "value": path}, **match}],
        "filters": [{"type": "ResponseHeaderModifier", "responseHeaderModifier": stamp}, *filters],
        "backendRefs": list(backends),
    }


def test_routes_win_in_gateway_apis_order(edge):
    tier = [{"name": "tier", "value": "gold"}]
    edge.route(
        "a",
        rule("header only", headers=tier),
        rule("short", "/a"),
        rule("long", "/a/m"),
        rule("query", "/a/m", queryParams=tier),
        rule("header", "/a/m", headers=tier),
        rule("method", "/a/m", method="PUT"),
        rule("exact", "/a/m/x", "Exact"),
    )
    edge.route("b", rule("younger", "/a"))
    edge.route("wildcard", rule("wildcard"), hostnames=["*.example.com"])
    edge.route("host", rule("host"), hostnames=["a.example.com"])

    assert edge.winner("/other") is None
    assert edge.winner("/other", tier="gold") == "header only"
    assert edge.winner("/a/m2", tier="gold") == "short"
    assert edge.winner("/a/m/y") == "long"
    assert edge.winner("/a/m?tier=gold") == "query"
    assert edge.winner("/a/m?tier=gold", tier="gold") == "header"
    assert edge.winner("/a/m", "PUT", tier="gold") == "method"
    assert edge.winner("/a/m/x", "PUT") == "exact"
    assert edge.winner("/a/m/x", host="b.example.com") == "wildcard"
    assert edge.winner("/a/m/x", host="A.example.com:80") == "host"


@pytest.mark.parametrize(
    ("prefix", "change", "asked", "arrives"),
    [
        ("/a", {"replacePrefixMatch": "/"}, "/a/b?c=d", "/b?c=d"),
        ("/a", {"replacePrefixMatch": "/"}, "/a", "/"),
        ("/a-1.x/", {"replacePrefixMatch": "/z/"}, "/a-1.x/b", "/z/b"),
        ("/", {"replacePrefixMatch": "/z"}, "/b", "/z/b"),
        ("/a", {"replaceFullPath": "/z"}, "/a/b?c=d", "/z?c=d"),
    ],
)
def test_a_path_is_rewritten(edge, prefix, change, asked, arrives):
    (field,) = change
    path = change | {"type": field[0].upper() + field[1:]}
    edge.route(
        "a", rule("a", prefix, filters=[{"type": "URLRewrite", "urlRewrite": {"path": path}}])
    )

    edge.http.get(asked)

    assert edge.last_request()["path"] == arrives


def test_request_headers_are_modified_and_stay_text(edge):
    modifier = {
        "set": [{"name": "Host", "value": "inner.test"}, {"name": "set", "value": "%HOSTNAME%"}],
        "add": [{"name": "added", "value": "2"}],
        "remove": ["removed"],
    }
    edits = {"type": "RequestHeaderModifier", "requestHeaderModifier": modifier}
    edge.route("a", rule("a", filters=[edits]))

    edge.http.get("/", headers={"set": "1", "added": "1", "removed": "1"})

    seen = edge.last_request()["headers"]
    found = [seen.get(name) for name in ("host", "set", "added", "removed")]
    assert found == ["inner.test", "%HOSTNAME%", "1,2", None]


def test_a_bad_route_harms_no_other(edge):
    assert edge.route("bad", rule("bad", "(?=x)", "RegularExpression"))[0] == "UnsupportedValue"
    lost = rule("lost", "/lost", backends=[{"name": "absent", "port": 80}])
    assert edge.route("lost", lost) == ["Accepted", "BackendNotFound"]
    assert edge.route("good", rule("good")) == ["Accepted", "ResolvedRefs"]

    assert edge.http.get("/lost").status_code == 500
    assert edge.http.get("/v1/models").status_code == 200


def test_an_external_name_is_reached_over_verified_tls(edge, cluster):
    key = Key(NAMESPACE, "provider")
    external = {"type": "ExternalName", "externalName": OPENAI, "ports": [{"port": 443}]}
    cluster.apply(SERVICE.new(key, spec=external))
    edge.route("a", rule("a", backends=[{"name": key.name, "port": 443}]))
    assert edge.http.get("/v1/models").status_code == 500, "an alias has no cluster of its own"
    ports = [{"number": 443, "name": "https", "protocol": "HTTPS"}]
    entry = {"hosts": [OPENAI], "resolution": "DNS", "ports": ports}
    cluster.apply(SERVICE_ENTRY.new(key, spec=entry))

    for name, status in ((OPENAI, 200), ("other.sandbox.test", 503)):
        tls = {"mode": "SIMPLE", "subjectAltNames": [name]}
        cluster.apply(
            DESTINATION_RULE.new(key, spec={"host": OPENAI, "trafficPolicy": {"tls": tls}})
        )
        wait_until(lambda status=status: edge.http.get("/v1/models").status_code == status)


def build_filter_patch(operation, name=None, anchor=None):
    """Return an HTTP_FILTER patch whose filter appends `name` to the header `x-filters`."""
    patch = {"applyTo": "HTTP_FILTER", "patch": {"operation": operation}}
    if name:
        script = f'function envoy_on_request(h) h:headers():add("x-filters", "{name}") end'
        patch["patch"]["value"] = build_http_filter(
            name, "lua.v3.Lua", default_source_code={"inline_string": script}
        )
    if anchor:
        patch["match"] = {"listener": {"filterChain": {"filter": {"subFilter": {"name": anchor}}}}}
    return patch


def test_gateway_without_filters_serves_and_sets_x_forwarded_for(edge):
    edge.route("a", rule("a"))

    assert edge.http.get("/v1/models").status_code == 200
    assert edge.last_request()["headers"]["x-forwarded-for"]


def test_listener_hostname_matches_case_insensitively(cluster, surroundings):
    edge = Edge(cluster, surroundings, hostname="maas.example.test")
    edge.route("a", rule("a"))

    with edge.http:
        assert edge.winner("/", host="MAAS.example.test") == "a"
        assert edge.winner("/", host="other.example.test") is None


def test_filter_patches_apply_by_priority_and_skip_missing_anchors(edge):
    router = "envoy.filters.http.router"
    edge.route("a", rule("a"))
    edge.apply_filter(
        "high-priority",
        build_filter_patch("INSERT_AFTER", "after", "base"),
        build_filter_patch("INSERT_BEFORE", "skipped", "absent"),
        build_filter_patch("REMOVE", anchor="removed"),
        build_filter_patch("REPLACE", "replacement", "replaced"),
        build_filter_patch("INSERT_FIRST", "first"),
        {"applyTo": "HTTP_FILTER"},
        priority=10,
    )
    other_revision = {"istio.io/rev": "canary"}
    edge.apply_filter("canary", build_filter_patch("INSERT_FIRST", "canary"), labels=other_revision)
    selector = {"labels": {"app": "other"}}
    edge.apply_filter("other", build_filter_patch("INSERT_FIRST", "x"), workloadSelector=selector)
    names = ("base", "removed", "replaced")
    edge.apply_filter("base", *(build_filter_patch("INSERT_BEFORE", n, router) for n in names))

    wait_until(lambda: edge.list_executed_filters() == ["first", "base", "after", "replacement"])


def test_route_patch_matches_the_name_of_a_rule(edge):
    header = {"header": {"key": "x-patched", "value": "true"}}
    patch = {
        "applyTo": "HTTP_ROUTE",
        "match": {"routeConfiguration": {"vhost": {"route": {"name": "chosen-name"}}}},
        "patch": {"operation": "MERGE", "value": {"response_headers_to_add": [header]}},
    }
    edge.apply_filter("a", patch)
    edge.route("a", rule("named", "/named") | {"name": "chosen-name"}, rule("unnamed"))

    wait_until(lambda: "x-patched" in edge.http.get("/named").headers)
    assert "x-patched" not in edge.http.get("/").headers


def test_updates_drop_no_request_and_no_stream(edge, cluster, surroundings):
    edge.route("a", rule("a"))
    statuses, done = [], threading.Event()

    def call():
        while not done.is_set() and len(statuses) < 5000:
            statuses.append(edge.http.get("/v1/models").status_code)

    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "a b c"}]}
    stall = {"x-simulate-gate": "update", "x-simulate-gate-after": "1"}
    caller = threading.Thread(target=call)
    with edge.http.stream("POST", "/v1/chat/completions", json=body, headers=stall) as stream:
        caller.start()
        for number in range(3):
            pods = {"selector": {"app": "none"}, "ports": [{"port": 80}]}
            cluster.apply(SERVICE.new(Key(NAMESPACE, f"new-{number}"), spec=pods))
            edge.route("a", rule(f"version {number}"))
        done.set()
        caller.join()
        httpx.post(surroundings.simulators.url(MODEL) + "/gates/update")

        assert stream.read().endswith(b"data: [DONE]\n\n")
    assert set(statuses) == {200}
    assert edge.winner("/") == "version 2"

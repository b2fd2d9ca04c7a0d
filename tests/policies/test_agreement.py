"""The generated policies, on a real CEL engine, always agree with the access decision."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maas_operator.dataplane import access
from maas_operator.dataplane.access import Caller, Refusal
from maas_operator.dataplane.policies import cel
from maas_operator.dataplane.policies.limits import default_limits
from maas_operator.dataplane.policies.model import wanted_policy
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.identity.verdicts import OTHER_CLIENT
from maas_operator.offline import simulate
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import KUADRANT_AUTH, KUADRANT_LIMIT
from tests.policies import worlds
from tests.policies.kuadrant import FAILED, Authorino, evaluate, matching_limits
from tests.policies.worlds import Visitor
from tests.support import objects

MODEL = Key("llm", "one")
BROKEN_REPLIES = [FAILED, {}, "upstream connect error", {"error": "validation failed"}]


class Gateway:
    """One model's policies, with a key service that answers from the catalog."""

    def __init__(self, catalog, model, tells_access=False, broken=None):
        self.catalog, self.model, self.tenant = catalog, model, home_tenant(catalog)
        self._tells_access, self._broken = tells_access, broken or {}
        self._visitors = {}
        rules = wanted_policy(catalog, KUADRANT_AUTH, model)["spec"]["rules"]
        self._authorino = Authorino(rules, self._identify, self._call)

    def ask(self, visitor):
        return self._authorino.check(self.request(visitor))

    def request(self, visitor):
        is_key = visitor.credential.startswith("key")
        secret = f"sk-oai-{len(self._visitors)}_x" if is_key else f"a.{len(self._visitors)}.c"
        self._visitors[secret] = visitor
        headers = {"host": "gateway"}
        if visitor.fault != "absent":
            in_header = visitor.credential == "key-header"
            authorization = f"{visitor.scheme} {secret}"
            headers |= {"x-api-key": secret} if in_header else {"authorization": authorization}
        if visitor.fault == "identity-header":
            headers["x-maas-group"] = '["a"]'
        # A key's holder may ask for any subscription; only the key's own counts.
        if asked := "paid" if is_key else visitor.caller.subscription:
            headers["x-maas-subscription"] = asked
        return {"method": "POST", "url_path": f"/{self.model}/v1/completions", "headers": headers}

    def _identify(self, rule, headers):
        prefix = rule["credentials"]["authorizationHeader"]["prefix"]
        visitor = self._visitors[headers["authorization"].removeprefix(f"{prefix} ")]
        caller, method = visitor.caller, "oidc" if "jwt" in rule else "kubernetes"
        if visitor.fault == "invalid" or visitor.credential != method:
            return None
        if method == "kubernetes":
            groups = {"groups": list(caller.groups)} if caller.groups else {}
            return {"authenticated": True, "user": {"username": caller.username, **groups}}
        claims = {"iss": worlds.ISSUER} | worlds.build_claims(visitor)
        return {claim: value for claim, value in claims.items() if value is not None}

    def _call(self, url, body):
        operation = url.rpartition("/")[2]
        if operation in self._broken:
            return self._broken[operation]
        return self._validate(body) if operation == "validate" else self._select(body)

    def _validate(self, body):
        visitor = self._visitors[body["key"]]
        if visitor.fault == "invalid":
            return {"valid": False, "tenant": "", "reason": "key not found"}
        username, groups, subscription = visitor.caller
        reply = {"valid": True, "username": username, "keyId": "7", "subscription": subscription}
        return reply | ({"groups": groups} if groups else {})

    def _select(self, body):
        caller = Caller(body["username"], tuple(body["groups"]), body["requestedSubscription"])
        model = Key.parse(body["requestedModel"])
        chosen = access.select(self.catalog, self.tenant, caller, model)
        if isinstance(chosen, Refusal):
            return {"error": chosen.reason, "message": chosen.message, "phase": ""}
        granted = access.is_granted(self.catalog, self.tenant, caller, model)
        told = {"accessAllowed": granted, "resolvedModel": str(model)} if self._tells_access else {}
        return {**chosen.key._asdict(), "phase": "Active", **told}

    def expected(self, visitor):
        is_key = visitor.credential.startswith("key")
        no_issuer = visitor.credential == "oidc" and not self.tenant.oidc
        if visitor.fault == "absent" or no_issuer or (visitor.fault == "invalid" and not is_key):
            return Refusal("Authentication required", "", 401)
        if visitor.fault in ("other-client", "no-client"):
            return OTHER_CLIENT
        if visitor.fault:
            return access.NOT_GRANTED
        return access.decide(self.catalog, self.tenant, visitor.caller, self.model)


def gateways(random, **options):
    catalog = simulate(worlds.manifests(random), Settings()).catalog
    models = list(map(Key.parse, worlds.MODELS))
    return [
        Gateway(catalog, m, **options) for m in models if wanted_policy(catalog, KUADRANT_AUTH, m)
    ]


def simple(*manifests):
    return simulate([objects.model_ref("one"), *manifests], Settings()).catalog


def check_admitted(gateway, visitor, answer, admission):
    name = admission.subscription.metadata.name
    assert answer.status == 200
    assert answer.headers == {"authorization": "", "x-api-key": "", "x-maas-subscription": name}
    assert FAILED not in answer.identity.values()
    assert answer.identity["groups"] == list(visitor.caller.groups)
    limits = wanted_policy(gateway.catalog, KUADRANT_LIMIT, gateway.model)["spec"]["limits"]
    limit = f"{objects.HOME}-{name}-{gateway.model.name}-tokens"
    counted = matching_limits(limits, gateway.request(visitor), answer.identity)
    assert counted == {limit: [visitor.caller.username]}
    assert limits[limit]["rates"] == [rate.model_dump() for rate in admission.rates]


def test_every_verdict_header_and_limit_follows_the_decision():
    outcomes = set()
    for seed in range(60):
        random = Random(seed)
        for gateway in gateways(random, tells_access=seed % 2):
            for visitor in [worlds.visitor(random) for _ in range(30)]:
                answer, expected = gateway.ask(visitor), gateway.expected(visitor)
                if isinstance(expected, Refusal):
                    reason = answer.headers.get("x-ext-auth-reason", "")
                    got = Refusal(reason, answer.body, answer.status)
                    assert got == expected, (seed, visitor)
                    outcomes.add(reason)
                else:
                    check_admitted(gateway, visitor, answer, expected)
                    outcomes.add(visitor.credential)
    assert outcomes == {
        *("key", "key-header", "kubernetes", "oidc"),
        *("Authentication required", "unauthorized", "not_found"),
        *("access_denied", "multiple_subscriptions", "model_not_in_subscription"),
    }


@pytest.mark.parametrize("reply", BROKEN_REPLIES, ids=["none", "empty", "text", "error"])
@pytest.mark.parametrize("operation", ["validate", "select"])
def test_a_failed_metadata_call_admits_nobody_who_needs_it(operation, reply):
    spoiled = 0
    for seed in range(10):
        random = Random(seed)
        for gateway in gateways(random, broken={operation: reply}):
            for visitor in [worlds.visitor(random) for _ in range(20)]:
                expected, answer = gateway.expected(visitor), gateway.ask(visitor)
                if isinstance(expected, Refusal):
                    assert answer.status == expected.status
                elif operation == "select" or visitor.credential.startswith("key"):
                    assert answer.status == 403
                    spoiled += 1
    assert spoiled


@pytest.mark.parametrize("granted", worlds.AWKWARD)
def test_a_group_matches_exactly_itself(granted):
    catalog = simple(
        objects.subscription("free", "one", users=["ann"]),
        objects.grant("g", "one", groups=[granted]),
    )
    gateway = Gateway(catalog, MODEL)
    candidates = [*worlds.GROUPS, granted[:-1], granted + " ", granted.upper() + "!", ""]
    statuses = {
        group: gateway.ask(Visitor("key", Caller("ann", (group,), "free"), "")).status
        for group in candidates
    }
    assert [group for group, status in statuses.items() if status == 200] == [granted]


def test_callers_whose_parts_join_alike_share_no_cache_entry():
    catalog = simple(
        objects.subscription("free", "one", groups=["b"]), objects.grant("g", "one", users=["ann"])
    )
    gateway = Gateway(catalog, MODEL)
    lookalikes = [("a", "b"), ("a,b",), ("ab",), ("a|b",), ("a1:b",)]
    visitors = [Visitor("kubernetes", Caller("ann", groups), "") for groups in lookalikes]
    assert [gateway.ask(visitor).status for visitor in visitors] == [200, 403, 403, 403, 403]


def test_thousands_of_subjects_and_subscriptions_still_compile():
    users = [f"user-{number}@example.com" for number in range(6000)]
    subscriptions = [
        objects.subscription(f"team-{n:040}", "one", groups=["a"]) for n in range(1500)
    ]
    catalog = simple(objects.grant("g", "one", users=users, groups=()), *subscriptions)
    gateway = Gateway(catalog, MODEL)
    known, stranger = (
        gateway.ask(Visitor("key", Caller(user, ("a",), f"team-{1499:040}"), ""))
        for user in (users[-1], "user-6000@example.com")
    )
    assert (known.status, stranger.status) == (200, 403)
    limits = wanted_policy(catalog, KUADRANT_LIMIT, MODEL)["spec"]["limits"]
    first = dict([next(iter(limits.items()))])
    assert not matching_limits(first, {"method": "POST", "url_path": "/"}, known.identity)


@pytest.mark.parametrize(
    ("method", "path", "selected", "limits"),
    [
        ("POST", "/llm/one/v1/embeddings", "free", [100]),
        ("POST", "/llm/one/v1/embeddings", "just-deleted", [0]),
        ("GET", "/llm/one/v1/models", "free", []),
        ("POST", "/llm/one/v1/models", "free", [100]),
        ("GET", "/llm/one/xv1/models", "free", [100]),
    ],
)
def test_only_listing_models_is_free(method, path, selected, limits):
    catalog = simple(objects.subscription("free", "one"))
    written = wanted_policy(catalog, KUADRANT_LIMIT, MODEL)["spec"]["limits"]
    request = {"method": method, "url_path": path, "path": f"{path}?x=/v1/models"}
    identity = {"userid": "ann", "selected_subscription_key": f"{objects.HOME}/{selected}@llm/one"}
    matched = matching_limits(written, request, identity)
    assert [written[name]["rates"][0]["limit"] for name in matched] == limits


@pytest.mark.parametrize(
    ("path", "denied"),
    [("/maas-api", False), ("/v1/api-keys/7", False), ("/maas-api-x/v1", True), ("/a/b", True)],
)
def test_the_default_limit_spares_only_the_key_service(path, denied):
    assert bool(matching_limits(default_limits(), {"url_path": path}, {"userid": "ann"})) == denied


@given(st.text())
def test_any_text_stays_text(text):
    assert evaluate(f"size({cel.string(text)})", {}) == len(text)
    assert evaluate(f"bytes({cel.string(text)})", {}) == text.encode()

"""The key service through HTTP, with a real cluster, database and issuer behind it."""

import http.client
import re
import time
from datetime import datetime, timedelta

import httpx
import jwt
import openai
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from maas_operator.dataplane import keys
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AUTH_POLICY, GATEWAY, TENANT
from maas_operator.sandbox import envoy as config
from maas_operator.sandbox.process import LOOPBACK, free_port
from tests.support import key_service as ks
from tests.support import rbac
from tests.support.key_service import bearer
from tests.support.waiting import wait_until

SMALL, LARGE = "publishers/llm/models/org/small", "publishers/llm/models/org/large"
PURGE = "/internal/v1/tenants/models-as-a-service/api-keys"
CLEANUP = "/internal/v1/api-keys/cleanup"
PUBLIC = [
    ("GET", "/v1/models"),
    ("GET", "/v1/subscriptions"),
    ("GET", "/v1/model/small/subscriptions"),
    ("POST", "/v1/api-keys"),
    ("GET", "/v1/api-keys/config"),
    ("POST", "/v1/api-keys/search"),
    ("POST", "/v1/api-keys/bulk-revoke"),
    ("GET", "/v1/api-keys/some-id"),
    ("DELETE", "/v1/api-keys/some-id"),
    ("GET", "/v1/tenants"),
]


@pytest.fixture(scope="module")
def operator(world):
    rbac.create_operator_kubeconfig(world)
    return world.token_for(*rbac.OPERATOR_ACCOUNT)


@pytest.fixture
def search(call):
    def names(token, **body):
        reply = call("POST", "/v1/api-keys/search", token, body)
        assert reply.status_code == 200, reply.text
        return [key["name"] for key in reply.json()["data"]]

    return names


def life(minted):
    return datetime.fromisoformat(minted["expiresAt"]) - datetime.fromisoformat(minted["createdAt"])


def lapse(sql, minted, ago="1 second"):
    sql(f"UPDATE api_keys SET expires_at = now() - interval '{ago}' WHERE id = $1", minted["id"])


class TestMinting:
    def test_a_key_from_mint_to_revocation(self, service, call, user, sql):
        name, token = user("gold", "ops/emea", "Équipe 1")
        minted = service.mint(token, name=" laptop ", description="mine", labels={"a.io/b": "c"})
        key, path = minted.pop("key"), f"/v1/api-keys/{minted['id']}"
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", minted["createdAt"])
        assert life(minted) == timedelta(days=90)
        shared = {"id": minted["id"], "name": "laptop", "subscription": "gold", "ephemeral": False}
        shared["labels"] = {"a.io/b": "c"}
        times = {"createdAt": minted["createdAt"], "expiresAt": minted["expiresAt"]}
        assert minted == shared | times | {"keyPrefix": key[:19] + "..."}
        assert call("GET", path, token).json() == shared | {
            "description": "mine",
            "username": name,
            "tenant": "models-as-a-service",
            "creationDate": minted["createdAt"],
            "expirationDate": minted["expiresAt"],
            "status": "active",
        }
        assert service.validate(key) == {
            "valid": True,
            "userId": minted["id"],
            "username": name,
            "keyId": minted["id"],
            "keyName": "laptop",
            "groups": ["system:authenticated", "gold", "ops/emea", "Équipe 1"],
            "subscription": "gold",
            "tenant": "models-as-a-service",
        }
        wait_until(lambda: call("GET", path, token).json()["lastUsedAt"])
        assert key.partition("_")[2] not in str(sql("SELECT * FROM api_keys"))

        assert call("DELETE", path, token).json()["status"] == "revoked"
        refusal = {"valid": False, "tenant": "", "reason": "key revoked or expired"}
        assert service.validate(key) == refusal
        assert call("GET", "/v1/models", key).status_code == 403
        assert call("DELETE", path, token).status_code == 404
        assert not re.search(f"{key}|{name}|{token}", service.output())

    @pytest.mark.parametrize(
        ("body", "seconds"),
        [
            ({"expiresIn": 90}, 90),
            ({"expiresIn": "1.5d"}, 129600),
            ({"expiresIn": "2h30m"}, 9000),
            ({"expiresIn": "90d"}, 90 * 86400),
            ({"expiresIn": None, "labels": None}, 90 * 86400),
            ({"EXPIRESIN": "1h"}, 3600),
            ({"ephemeral": True, "name": ""}, 3600),
        ],
    )
    def test_lifetimes(self, service, user, body, seconds):
        assert life(service.mint(user()[1], **body)).total_seconds() == seconds

    @pytest.mark.parametrize(
        ("body", "complaint"),
        [
            ({"name": ""}, "name is required"),
            ({"name": "  "}, "whitespace only"),
            ({"name": "x" * 129}, "128 characters"),
            ({"name": "a\tb"}, "control characters"),
            ({"name": 1}, "name: "),
            ({"description": "a\0b"}, "description: .*NUL"),
            ({"expiresIn": 0}, "^expiration must be positive$"),
            ({"expiresIn": ""}, "^expiration must be positive$"),
            ({"expiresIn": "-1h"}, "^expiration must be positive$"),
            ({"expiresIn": "1d2h"}, "expiresIn: not a duration"),
            ({"expiresIn": True}, "expiresIn: "),
            ({"expiresIn": "91d"}, r"2184h0m0s.*\(90 days\).*expiration exceeds maximum allowed$"),
            ({"expiresIn": 1e300}, "exceeds maximum"),
            ({"expiresIn": "61m", "ephemeral": True}, "1 hour"),
            ({"labels": {"-a": "b"}}, "labels: key '-a'"),
            ({"labels": {"a": ""}}, "1-1024 bytes"),
            ({"labels": {"a": "é" * 513}}, "1-1024 bytes"),
            ({"labels": {f"k{n}": "v" for n in range(51)}}, "at most 50"),
        ],
    )
    def test_a_bad_request_names_its_fault(self, call, user, body, complaint):
        reply = call("POST", "/v1/api-keys", user()[1], {"name": "n"} | body)
        assert reply.status_code == 400
        assert re.search(complaint, reply.json()["error"])

    @pytest.mark.parametrize(
        ("groups", "wanted", "status", "code"),
        [
            ([], "gold", 400, "invalid_subscription"),
            ([], "absent", 400, "invalid_subscription"),
            (["gold"], "failed", 403, "subscription_not_ready"),
            (["gold"], "new", 400, "subscription_not_ready"),
            (['a"b'], "free", 400, None),
        ],
    )
    def test_refused_subscriptions_and_groups(self, call, user, groups, wanted, status, code):
        body = {"name": "n", "subscription": wanted}
        reply = call("POST", "/v1/api-keys", user(*groups)[1], body)
        assert (reply.status_code, reply.json().get("code")) == (status, code)

    def test_a_key_mints_no_key(self, service, call, user):
        _, token = user()
        key = service.mint(token, ephemeral=True)["key"]
        assert call("POST", "/v1/api-keys", key, {"name": "n"}).status_code == 403
        assert call("POST", "/v1/api-keys", token, {"name": "n"}, x_api_key=key).status_code == 403

    def test_the_longest_life_follows_the_tenant(self, world, call, user):
        def limits():
            return call("GET", "/v1/api-keys/config", user()[1]).json()

        assert limits() == {"max_expiration_days": 90, "ephemeral_max_expiration": "1h0m0s"}
        tenant = Key(ks.TENANT_NAMESPACE, "default-tenant")
        for days, shown in ((2**31 - 1, 2**31 - 1), (None, 90)):
            world.patch(TENANT, tenant, {"spec": {"apiKeys": {"maxExpirationDays": days}}})
            wait_until(lambda shown=shown: limits()["max_expiration_days"] == shown)
            assert call("POST", "/v1/api-keys", user()[1], {"name": "n"}).status_code == 201


class TestManaging:
    def test_only_the_owner_and_admins_see_a_key(self, service, call, user, admin):
        path = f"/v1/api-keys/{service.mint(user()[1])['id']}"
        for method in ("GET", "DELETE"):
            refusal = call(method, path, user()[1])
            assert (refusal.status_code, refusal.json()) == (404, {"error": "API key not found"})
            assert call(method, path, admin).status_code == 200

    def test_another_tenants_key_does_not_exist(self, service, call, user, admin, sql, search):
        name, token = user()
        minted = service.mint(token)
        sql("UPDATE api_keys SET tenant = 'other' WHERE id = $1", minted["id"])
        assert service.validate(minted["key"])["reason"] == "key not found"
        assert call("GET", f"/v1/api-keys/{minted['id']}", admin).status_code == 404
        assert search(admin, filters={"username": name}) == []
        revoked = call("POST", "/v1/api-keys/bulk-revoke", admin, {"username": name})
        assert revoked.json()["revokedCount"] == 0

    def test_a_lapsed_key_has_one_answer(self, service, call, user, sql):
        _, token = user()
        minted = service.mint(token)
        lapse(sql, minted)
        path = f"/v1/api-keys/{minted['id']}"
        for _ in range(2):
            assert call("GET", path, token).json()["status"] == "expired"
            assert call("DELETE", path, token).status_code == 404
            assert service.validate(minted["key"])["reason"] == "key revoked or expired"

    def test_every_filter_applies(self, service, call, user, sql, search):
        _, token = user("gold")
        service.mint(token, name="100%", labels={"a": "1", "b": "2"}, expiresIn="1d")
        used = service.mint(token, name="Used", description="For CI", subscription="free")
        lapse(sql, service.mint(token, name="lapsed", labels={"a": "1"}))
        service.mint(token, name="brief", ephemeral=True)
        sql(
            "UPDATE api_keys SET last_used_at = '2020-06-01', created_at = '2020-01-01',"
            " expires_at = NULL WHERE id = $1",
            used["id"],
        )
        soon = (datetime.now().astimezone() + timedelta(hours=2)).isoformat()
        for filters, expected in [
            ({}, ["lapsed", "100%", "Used"]),
            ({"includeEphemeral": True}, ["brief", "lapsed", "100%", "Used"]),
            ({"status": [" expired "]}, ["lapsed"]),
            ({"status": ["revoked"]}, []),
            ({"subscription": "free"}, ["Used"]),
            ({"labelsContain": {"a": "1", "b": "2"}}, ["100%"]),
            ({"nameContains": "%"}, ["100%"]),
            ({"descriptionContains": "ci"}, ["Used"]),
            ({"createdBefore": "2021-01-01T00:00:00Z"}, ["Used"]),
            ({"createdAfter": "2021-01-01T00:00:00Z"}, ["lapsed", "100%"]),
            ({"expiresAfter": soon}, ["100%"]),
            ({"expiresBefore": soon}, ["lapsed"]),
            ({"lastUsedAfter": "2020-05-01T00:00:00Z"}, ["Used"]),
            ({"hasExpiration": False}, ["Used"]),
            ({"hasBeenUsed": False}, ["lapsed", "100%"]),
        ]:
            assert search(token, filters=filters) == expected, filters
        assert search(token, sort={"by": "expires_at", "order": "ASC"})[-1] == "Used"
        assert search(token, sort={"by": "expires_at"}) == ["100%", "lapsed", "Used"]

    def test_pages_of_equal_keys_never_overlap(self, call, user, sql):
        name, token = user()
        sql(
            "INSERT INTO api_keys (id, username, name, key_hash, user_groups, subscription)"
            " SELECT $1 || n, $1, 'same', $1 || n, '{}', 'free' FROM generate_series(1, 250) n",
            name,
        )
        pages = [
            call(
                "POST", "/v1/api-keys/search", token, {"pagination": {"limit": 999, "offset": at}}
            ).json()
            for at in (0, 100, 200)
        ]
        assert [page["has_more"] for page in pages] == [True, True, False]
        assert len({key["id"] for page in pages for key in page["data"]}) == 250

    @pytest.mark.parametrize(
        ("route", "body", "status"),
        [
            ("search", {"filters": {"username": "someone"}}, 403),
            ("search", {"filters": {"status": ["gone"]}}, 400),
            ("search", {"filters": {"createdAfter": "0001-01-01T00:00:00+01:00"}}, 400),
            ("search", {"sort": {"by": "key_hash"}}, 400),
            ("search", {"sort": {"order": "asc; DROP TABLE api_keys"}}, 400),
            ("search", {"pagination": {}}, 400),
            ("search", {"pagination": {"limit": 1, "offset": -1}}, 400),
            ("bulk-revoke", {"username": " "}, 400),
            ("bulk-revoke", {"username": "someone"}, 403),
            ("bulk-revoke", {"subscription": "free"}, 403),
        ],
    )
    def test_refused_searches_and_revocations(self, call, user, route, body, status):
        assert call("POST", f"/v1/api-keys/{route}", user()[1], body).status_code == status

    def test_bulk_revocation(self, service, call, user, admin, sql):
        (name, token), (_, bystander) = user("gold"), user("gold")
        gold, spared = service.mint(token, ephemeral=True), service.mint(bystander)
        free = service.mint(token, subscription="free")
        lapse(sql, service.mint(token))

        def revoke(credential, **body):
            return call("POST", "/v1/api-keys/bulk-revoke", credential, body).json()

        def valid():
            return [service.validate(one["key"])["valid"] for one in (gold, free, spared)]

        assert revoke(token, username=name, dryRun=True) == {
            "revokedCount": 2,
            "message": f"Dry run: 2 active key(s) would be revoked for user {name}",
            "dryRun": True,
        }
        assert revoke(admin, username=name, subscription="gold")["revokedCount"] == 1
        assert valid() == [False, True, True]
        assert revoke(token, username=name)["revokedCount"] == 1
        assert valid() == [False, False, True]
        assert '"audit.action":"bulk-revoke"' in service.output()
        assert name not in service.output()


class TestLists:
    def test_a_model_in_full(self, call, user):
        reply = call("GET", "/v1/models", user()[1])
        (entry,) = reply.json()["data"]
        assert abs(entry.pop("created") - time.time()) < 3600
        assert entry == {
            "id": SMALL,
            "object": "model",
            "owned_by": "llm/small",
            "kind": "LLMInferenceService",
            "ready": True,
            "url": "https://maas.example.com",
            "subscriptions": [{"name": "free"}],
            "modelDetails": {
                "displayName": "Small",
                "description": "A small model",
                "genaiUseCase": "chat",
                "contextWindow": "4096",
                "modelCapabilities": ["tools"],
            },
        }
        assert reply.headers["cache-control"] == "no-store"
        assert datetime.fromisoformat(reply.headers["x-access-checked-at"])

    def test_a_key_lists_the_models_of_its_subscription(self, service, call, user):
        _, token = user("gold")
        key = service.mint(token, subscription="free")["key"]

        def payers(reply):
            listed = reply.json()["data"]
            return [(one["id"], [s["name"] for s in one["subscriptions"]]) for one in listed]

        everything = [(LARGE, ["free", "gold"]), (SMALL, ["free", "gold"])]
        assert payers(call("GET", "/v1/models", token)) == everything
        bound = [(LARGE, ["free"]), (SMALL, ["free"])]
        assert payers(call("GET", "/v1/models", token, x_maas_subscription="free")) == bound
        assert payers(call("GET", "/v1/models", key, x_maas_subscription="gold")) == bound
        assert payers(service.http.get("/v1/models", headers={"x-api-key": key})) == bound
        sdk = openai.OpenAI(
            api_key=key,
            base_url=f"{service.url}/v1",
            http_client=openai.DefaultHttpxClient(verify=service.tls, trust_env=False),
        )
        assert [one.id for one in sdk.models.list()] == [LARGE, SMALL]

    def test_callers_with_disjoint_grants_see_only_their_own(self, world, call, user):
        def seen(token):
            listed = call("GET", "/v1/models", token, x_maas_subscription="teams").json()
            return [one["owned_by"] for one in listed["data"]]

        red, blue = user("red")[1], user("blue")[1]
        models = ["red/chat", "blue/chat", "red/sick"]
        ks.install(
            world,
            [
                *ks.model("red/chat"),
                *ks.model("blue/chat"),
                *ks.model("red/sick", phase="Unhealthy"),
                ks.grant("red", ["red/chat", "red/sick"], groups=["red"]),
                ks.grant("blue", ["blue/chat"], groups=["blue"]),
                ks.subscription("teams", models, groups=["red", "blue"]),
            ],
        )
        wait_until(lambda: (seen(red), seen(blue)) == (["red/chat"], ["blue/chat"]))
        world.delete(AUTH_POLICY, Key(ks.TENANT_NAMESPACE, "red"))
        wait_until(lambda: seen(red) == [])

    def test_a_refused_subscription_does_not_tell_whether_it_exists(self, call, user):
        refusal = {"message": "access denied to requested subscription", "type": "permission_error"}
        for name in ("gold", "absent"):
            reply = call("GET", "/v1/models", user()[1], x_maas_subscription=name)
            assert (reply.status_code, reply.json()) == (403, {"error": refusal})
        failed = call("GET", "/v1/models", user("gold")[1], x_maas_subscription="failed")
        assert failed.status_code == 403
        assert "Failed phase" in failed.text

    def test_subscriptions(self, service, call, user):
        small = {
            "name": "small",
            "model_name": SMALL,
            "display_name": "Small",
            "description": "A small model",
            "source": "internal",
            "token_rate_limits": [{"limit": 100, "window": "1m"}],
        }
        free = {"subscription_id_header": "free", "subscription_description": "", "priority": 0}
        _, token = user()
        for path in ("/v1/subscriptions", "/v1/model/small/subscriptions"):
            assert call("GET", path, token).json() == [free | {"model_refs": [small]}]
        assert call("GET", "/v1/model/large/subscriptions", token).json() == []

        key = service.mint(user("gold")[1], subscription="free")["key"]
        _, gold = call("GET", "/v1/subscriptions", key).json()
        assert [ref["name"] for ref in gold.pop("model_refs")] == ["small", "large"]
        assert gold == {
            "subscription_id_header": "gold",
            "subscription_description": "",
            "priority": 10,
            "display_name": "Gold",
            "organization_id": "org-1",
            "cost_center": "cc-1",
            "labels": {"tier": "gold"},
        }

    def test_tenants(self, world, call, user):
        token = world.token_for("people", "reader")
        assert call("GET", "/v1/tenants", user()[1]).status_code == 401
        assert call("GET", "/v1/tenants", token).status_code == 404
        listeners = [
            {"name": "plain", "protocol": "HTTP", "port": 80, "hostname": "maas.example.com"},
            {"name": "idle", "protocol": "HTTPS", "port": 443, "hostname": "idle.example.com"},
            {"name": "safe", "protocol": "HTTPS", "port": 8443, "hostname": "maas.example.com"},
        ]
        reported = [
            {"name": name, "attachedRoutes": routes, "conditions": [], "supportedKinds": []}
            for name, routes in (("plain", 1), ("idle", 0), ("safe", 1))
        ]
        spec = {"gatewayClassName": "test", "listeners": listeners}
        gateway = ks.SETTINGS.gateway
        ks.install(world, [GATEWAY.new(gateway, spec=spec, status={"listeners": reported})])
        address = {
            "protocol": "https",
            "externalUrl": "https://maas.example.com:8443",
            "port": 8443,
        }
        assert call("GET", "/v1/tenants", token).json() == {
            "tenants": [{"name": "models-as-a-service", "gateway": gateway._asdict() | address}]
        }


class TestSelection:
    @pytest.mark.parametrize("name", ["llm/large", LARGE, "large", "org/large"])
    def test_every_name_resolves_to_namespace_and_name(self, service, name):
        answer = service.select("u", "gold", model=name)
        assert [ref["name"] for ref in answer.pop("modelRefs")] == ["small", "large"]
        assert answer == {
            "name": "gold",
            "namespace": "models-as-a-service",
            "displayName": "Gold",
            "priority": 10,
            "organizationId": "org-1",
            "costCenter": "cc-1",
            "labels": {"tier": "gold"},
            "resolvedModel": "llm/large",
            "accessAllowed": True,
            "phase": "Active",
            "ready": False,
        }
        assert service.select("u", "gold", model=name, omitModelRefs=True) == answer

    def test_a_missing_grant_is_no_error(self, service):
        answer = service.select("u", "system:authenticated", model="llm/large")
        assert (answer["name"], answer["accessAllowed"], "error" in answer) == (
            "free",
            False,
            False,
        )

    @pytest.mark.parametrize(
        ("caller", "model", "subscription", "error", "phase"),
        [
            ([""], "", "", "bad_request", ""),
            (["u"], "llm/small", "", "not_found", ""),
            (["u", "gold"], "llm/small", "absent", "not_found", ""),
            (["u"], "llm/small", "gold", "access_denied", ""),
            (["u", "gold"], "llm/absent", "gold", "model_not_in_subscription", ""),
            (["u", "gold", "system:authenticated"], "small", "", "multiple_subscriptions", ""),
            (["u", "gold"], "llm/small", "failed", "model_unhealthy", "Failed"),
        ],
    )
    def test_refusals(self, service, caller, model, subscription, error, phase):
        answer = service.select(*caller, model=model, subscription=subscription)
        assert answer.pop("message")
        assert answer == {"error": error, "accessAllowed": False, "phase": phase, "ready": False}


class TestCredentials:
    @pytest.mark.parametrize(("method", "path"), PUBLIC)
    def test_identity_headers_gain_nothing(self, service, method, path):
        forged = {"x-maas-username": "kube:admin", "x-maas-group": '["system:masters"]'}
        for headers in (forged, forged | bearer("nonsense")):
            reply = service.http.request(method, path, headers=headers, json={"name": "n"})
            assert reply.status_code == 401

    def test_identity_headers_do_not_change_a_signed_in_caller(self, service, call, user):
        name, token = user()
        forged = {"x_maas_username": "someone", "x_maas_group": '["gold"]'}
        minted = call("POST", "/v1/api-keys", token, {"name": "n"}, **forged).json()
        owner = service.validate(minted["key"])
        assert (owner["username"], owner["subscription"]) == (name, "free")

    @pytest.mark.parametrize("audiences", [[], ["maas-default-gateway-sa"]])
    def test_a_kubernetes_token_mints(self, world, service, audiences):
        owner = service.validate(service.mint(world.token_for("team", "app", audiences))["key"])
        assert owner["username"] == "system:serviceaccount:team:app"
        assert "system:serviceaccounts:team" in owner["groups"]

    def test_a_token_for_another_audience_is_refused(self, world, call):
        assert (
            call("GET", "/v1/models", world.token_for("team", "app", ["vault"])).status_code == 401
        )

    @pytest.mark.parametrize(
        ("claims", "status"),
        [
            ({"exp": 1}, 401),
            ({"exp": None}, 401),
            ({"nbf": 2**33}, 401),
            ({"iss": "https://other.invalid"}, 403),
            ({"azp": "another-client"}, 403),
            ({"azp": None}, 403),
            ({"preferred_username": None, "sub": None}, 403),
            ({"groups": {"gold": "gold"}}, 403),
            ({"groups": "gold"}, 200),
            ({"groups": None}, 200),
        ],
    )
    def test_oidc_claims(self, call, issuer, claims, status):
        assert call("GET", "/v1/models", issuer.token("u", **claims)).status_code == status

    def test_the_subject_stands_in_for_a_missing_username(self, service, issuer):
        minted = service.mint(issuer.token("u", preferred_username=None))
        assert service.validate(minted["key"])["username"] == "id-of-u"

    @pytest.mark.parametrize(("algorithm", "secret"), [("none", None), ("HS256", "s" * 32)])
    def test_a_token_that_the_issuer_did_not_sign(self, call, issuer, algorithm, secret):
        claims = jwt.decode(issuer.token("u"), options={"verify_signature": False})
        token = jwt.encode(claims, secret, algorithm, headers={"kid": issuer.key_id})
        assert call("GET", "/v1/models", token).status_code == 401

    @pytest.mark.parametrize(
        ("key", "reason"), [("sk-oai-a_b", "key not found"), ("sk-oai-ab", "invalid key format")]
    )
    def test_keys_that_never_were(self, service, call, key, reason):
        assert service.validate(key) == {"valid": False, "tenant": "", "reason": reason}
        assert call("GET", "/v1/models", key).status_code == 403

    def test_a_key_without_a_subscription_is_invalid(self, service, user, sql):
        minted = service.mint(user()[1])
        sql("UPDATE api_keys SET subscription = '' WHERE id = $1", minted["id"])
        assert service.validate(minted["key"])["reason"] == "key has no subscription bound"


class TestInternalRoutes:
    @pytest.mark.parametrize(("method", "path"), [("DELETE", PURGE), ("POST", CLEANUP)])
    def test_changing_data_takes_the_operators_token(
        self, service, call, user, admin, method, path
    ):
        _, token = user("system:masters")
        key = service.mint(token)["key"]
        assert service.http.request(method, path).status_code == 401
        assert [call(method, path, who).status_code for who in (token, key, admin)] == [
            401,
            401,
            403,
        ]
        assert service.validate(key)["valid"]

    def test_cleanup_and_tenant_removal(self, service, call, user, operator, sql):
        _, token = user()
        old, recent = (service.mint(token, ephemeral=True) for _ in range(2))
        lasting, active = service.mint(token), service.mint(token)
        for minted, ago in ((old, "31 minutes"), (recent, "29 minutes"), (lasting, "1 year")):
            lapse(sql, minted, ago)
        assert "deletedCount" in call("POST", CLEANUP, operator).json()
        left = [call("GET", f"/v1/api-keys/{one['id']}", token) for one in (old, recent, lasting)]
        assert [reply.status_code for reply in left] == [404, 200, 200]

        other = call("DELETE", "/internal/v1/tenants/other/api-keys", operator)
        assert (other.status_code, other.json()) == (400, {"error": "tenant mismatch"})
        assert call("DELETE", PURGE, operator).json()["revokedCount"] >= 1
        assert not service.validate(active["key"])["valid"]

    def test_no_spelling_passes_the_gateway(self, service, envoy, operator):
        port = free_port()
        mark = {"header": {"key": keys.GATEWAY_MARK, "value": "true"}}
        mark["append_action"] = "OVERWRITE_IF_EXISTS_OR_ADD"
        routes = [
            {"match": {"prefix": prefix}, "route": {"cluster": "api", **rewrite}}
            | {"request_headers_to_add": [mark]}
            for prefix, rewrite in (("/maas-api/", {"prefix_rewrite": "/"}), ("/v1/", {}))
        ]
        envoy(
            config.static_bootstrap(
                [config.listener("gateway", port, config.inline_routes(routes))],
                [config.upstream("api", [service.port], tls={})],
            )
        )

        def status(method, path, headers):
            connection = http.client.HTTPConnection(LOOPBACK, port)  # It sends a path as it is.
            connection.request(method, path, '{"username": "u", "key": "k"}', headers)
            with connection.getresponse() as reply:
                return reply.status

        assert status("GET", "/maas-api/health", {}) == 200
        starts = ["internal", "/internal", "%69nternal", "v1/../internal", "v1/%2e%2e/internal"]
        starts += ["v1/..%2finternal", "./internal", "INTERNAL", "%2finternal", "internal;x"]
        unmarking = [{}, {keys.GATEWAY_MARK: ""}, {"connection": keys.GATEWAY_MARK}]
        for path in (keys.VALIDATE_PATH, keys.SELECT_PATH, keys.SYNC_PATH, CLEANUP, PURGE):
            method, rest = "DELETE" if path == PURGE else "POST", path.removeprefix("/internal")
            spellings = [f"/maas-api/{start}{rest}" for start in starts] + [f"/v1/%2e%2e{path}"]
            for spelling in spellings:
                for headers in unmarking:
                    assert status(method, spelling, bearer(operator) | headers) == 404, spelling


class TestHttp:
    def test_the_basics(self, service):
        client = service.http
        assert client.get("/health").json() == {"status": "healthy"}
        assert client.options("/v1/api-keys").status_code == 204
        for reply in (client.get("/nothing"), client.put("/v1/models"), client.get("/health/")):
            assert (reply.status_code, reply.text) == (404, "404 page not found")
        echoed = client.get("/health", headers={"x-request-id": "a.b-1"})
        assert echoed.headers["x-request-id"] == "a.b-1"
        replaced = client.get("/health", headers={"x-request-id": "a b"})
        assert re.fullmatch("[0-9a-f-]{36}", replaced.headers["x-request-id"])

    @pytest.mark.parametrize(
        ("body", "status"),
        [
            (b'{"name": "n"}', 201),
            (b"", 400),
            (b"{", 400),
            (b"[]", 400),
            (b'{"name": "\xff"}', 400),
            (b'{"name": "n", "description": "\\ud800"}', 400),
            (b'{"name": "n", "labels": {"\\ud800": "v"}}', 400),
            (b'{"name": "n", "expiresIn": NaN}', 400),
            (b"[" * 100_000, 400),
            (b'{"name": "n", "description": "%b"}' % (b"x" * 2**20), 413),
        ],
        ids=lambda value: str(value)[:40],
    )
    def test_bodies_of_any_content_type(self, service, user, body, status):
        headers = bearer(user()[1]) | {"content-type": "application/x-www-form-urlencoded"}
        reply = service.http.post("/v1/api-keys", content=body, headers=headers)
        assert reply.status_code == status
        assert ("error" in reply.json()) == (status != 201)

    def test_metrics(self, service, call, user):
        _, token = user()
        minted = service.mint(token)
        service.validate(minted["key"])
        call("GET", f"/v1/api-keys/{minted['id']}", token)
        text = httpx.get(f"http://{LOOPBACK}:{service.metrics_port}/metrics", trust_env=False).text
        tenant = 'tenant_name="models-as-a-service"'
        for series in (
            f'http_requests_total{{method="GET",route="/v1/api-keys/:id",status="200",{tenant}}}',
            f'key_validation_total{{result="valid",{tenant}}}',
            f'token_mint_total{{result="success",{tenant}}}',
        ):
            assert re.search(f"maas_api_{re.escape(series)} [1-9]", text)
        assert minted["id"] not in text

    def test_schemathesis_finds_no_server_error_and_no_undocumented_body(self, service, admin):
        schema = schemathesis.openapi.from_dict(service.http.get("/openapi.json").json())
        checks = [schemathesis.checks.not_a_server_error]
        checks.append(schemathesis.checks.response_schema_conformance)
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) == len(PUBLIC) + 4
        for operation in operations:
            modes = schemathesis.GenerationMode if operation.body else []
            for mode in modes or [schemathesis.GenerationMode.POSITIVE]:

                @settings(max_examples=25, suppress_health_check=list(HealthCheck))
                @given(operation.as_strategy(generation_mode=mode))
                def attempt(case):
                    case.call_and_validate(
                        base_url=service.url,
                        headers=bearer(admin),
                        verify=str(service.ca_file),
                        checks=checks,
                    )

                attempt()

    @given(
        path=st.sampled_from([keys.VALIDATE_PATH, keys.SELECT_PATH, keys.SYNC_PATH]),
        body=st.dictionaries(
            st.sampled_from(["key", "username", "groups", "requestedModel", "cursor", "digests"]),
            st.none() | st.integers() | st.text() | st.lists(st.text() | st.none(), max_size=3),
        ),
    )
    def test_the_direct_routes_take_any_body(self, service, path, body):
        assert service.http.post(path, json=body).status_code in (200, 400)

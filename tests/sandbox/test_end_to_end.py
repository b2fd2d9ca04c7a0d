"""From a token to a 429, through MAAS_URL, on one sandbox with two sidecar replicas."""

import time

import httpx
import pytest

from maas_operator.resources.base import Key
from maas_operator.resources.kinds import AI_TENANT, DEPLOYMENT, GATEWAY, TENANT
from maas_operator.sandbox import manifests
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.sandbox import DEFAULT_TENANT, SETTINGS, Options, Sandbox
from maas_operator.sandbox.simulators import ANTHROPIC, MODEL, OPENAI, PROVIDER_KEYS
from maas_operator.sandbox.standins.gateways import URL
from tests.sandbox import conversations
from tests.sandbox.deployment import BACKENDS, Caller, openai_model
from tests.support import objects
from tests.support.clusters import REAL_CRDS
from tests.support.issuer import Issuer
from tests.support.scene import Scene
from tests.support.waiting import wait_until

REVOCATION_SECONDS = 2
SIDECAR = "payload-enforcement"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    options = Options(crds=REAL_CRDS, sidecars=2)
    with Sandbox(tmp_path_factory.mktemp("sandbox"), options) as running:
        yield running
        assert not running.surroundings.kubelet.crashes
        assert not any(running.surroundings.proxy.envoy.stats("update_rejected$").values())


@pytest.fixture(scope="module")
def insider(sandbox):
    """A key for a model on each of the three backends."""
    user = ["system:serviceaccount:default:insider"]
    rates = [(10**6, "1h")]
    subscription = objects.subscription("all", *BACKENDS, users=user, rates=rates, priority=5)
    sandbox.cluster.apply_all(
        [*openai_model("gpt"), subscription, objects.grant("all", *BACKENDS, users=user)]
    )
    Scene(sandbox.cluster).reaches(subscription, "Active")
    caller = account(sandbox, "insider")
    key = wait_until(lambda: (key := caller.mint()).chat("gpt").is_success and key)
    wait_until(lambda: all(key.chat(model).is_success for model in BACKENDS * 2))
    return key


@pytest.fixture(scope="module")
def issuer(sandbox, tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer"), sandbox.surroundings.authority) as running:
        sandbox.cluster.patch(TENANT, DEFAULT_TENANT, {"spec": {"externalOIDC": running.settings}})
        probe = Caller(sandbox.url, running.token("probe"))
        wait_until(lambda: probe.models() and all(probe.chat("small").is_success for _ in "12"))
        yield running


def account(sandbox, name, namespace="default"):
    return Caller(sandbox.url, sandbox.cluster.token_for(namespace, name))


def received(sandbox, simulator):
    return httpx.get(sandbox.surroundings.simulators.url(simulator) + "/requests").json()


def test_the_samples_work_as_soon_as_the_sandbox_is_ready(sandbox):
    key = account(sandbox, "default", "premium-users").mint()

    assert len(key.models()) == 3
    assert [key.chat(model).status_code for model in key.models()] == [200] * 3
    assert len(sandbox.pods(SIDECAR)) == 2


@pytest.mark.parametrize("identity", ["kubernetes", "oidc"])
def test_from_a_token_to_a_spent_budget_and_a_revoked_key(sandbox, identity, request):
    owner = account(sandbox, "newcomer")
    if identity == "oidc":
        owner = Caller(sandbox.url, request.getfixturevalue("issuer").token("newcomer"))
    key = owner.mint()

    (listed,) = key.models()
    assert listed.endswith("small")
    assert key.chat(listed).status_code == 200
    assert Caller(sandbox.url).chat(listed).status_code == 401
    assert [key.chat(model).status_code for model in ("large", "claude")] == [403, 403]

    assert key.chat(listed, tokens=500).status_code == 200
    for spent in (key.chat(listed), key.chat(listed), owner.chat(listed)):
        assert spent.status_code == 429
        assert 0 < int(spent.headers["retry-after"]) <= 60

    assert owner.request("DELETE", f"/maas-api/v1/api-keys/{key.key_id}").status_code == 200
    promised = time.monotonic() + REVOCATION_SECONDS
    statuses, late = set(), False
    while statuses != {403} and not late:
        late = time.monotonic() > promised
        statuses = {key.chat(listed).status_code for _ in sandbox.pods(SIDECAR)}
    assert statuses == {403}


@pytest.mark.parametrize("addressing", ["path", "body"])
@pytest.mark.parametrize("model", BACKENDS)
@pytest.mark.parametrize("converse", [conversations.with_openai, conversations.with_anthropic])
def test_an_official_client_talks_to_any_backend(sandbox, insider, converse, model, addressing):
    prefix = f"/llm/{model}" if addressing == "path" else ""
    converse(sandbox.url + prefix, insider.credential, model)


def test_no_credential_strays(sandbox, insider):
    sent = {"x-api-key": insider.credential, "x-maas-note": "private"}
    for model in BACKENDS:
        body = {"model": model, "messages": [{"role": "user", "content": "a private prompt"}]}
        assert insider.request("POST", "/v1/chat/completions", body, sent).is_success
        insider.request("GET", f"/llm/{model}/v1/models", headers=sent)

    for simulator in (MODEL, ANTHROPIC, OPENAI):
        calls = received(sandbox, simulator)
        others = [key for host, key in PROVIDER_KEYS.items() if host != simulator]
        assert calls
        assert not [secret for secret in ("sk-oai-", *others) if secret in str(calls)]
        if simulator != MODEL:
            assert not [name for c in calls for name in c["headers"] if name.startswith("x-maas-")]
    logs = "".join(log.read_text() for log in sandbox.workspace.run.rglob("*.log"))
    assert "x-request-id" in logs
    secrets = (insider.credential, "a private prompt", *PROVIDER_KEYS.values())
    assert not [secret for secret in secrets if secret in logs]


@pytest.mark.parametrize(
    "path",
    [
        "/maas-api/internal/v1/api-keys/validate",
        "/maas-api//internal/v1/api-keys/validate",
        "/maas-api/%69nternal/v1/api-keys/validate",
        "/v1/models/%2e%2e/%2e%2e/maas-api/internal/v1/api-keys/validate",
        "/v1/api-keys/..%2f..%2finternal/v1/api-keys/validate",
    ],
)
def test_the_key_services_internal_routes_are_out_of_reach(insider, path):
    assert insider.request("POST", path, {"key": insider.credential}).status_code in (404, 405)


def test_the_webhooks_are_in_force(sandbox):
    stray = objects.subscription(f"{SETTINGS.aitenant_namespace}/stray", "small")
    with pytest.raises(RequestError, match="admission webhook"):
        sandbox.cluster.apply(stray)


def test_a_rolling_restart_of_the_sidecars_fails_no_call(sandbox, insider):
    old = sandbox.pods(SIDECAR)
    restart = {"spec": {"template": {"metadata": {"annotations": {"restarted": "once"}}}}}
    statuses = set()

    def replaced():
        statuses.add(insider.chat("large").status_code)
        return not any(pod.running for pod in old)

    sandbox.cluster.patch(DEPLOYMENT, Key(SETTINGS.gateway.namespace, SIDECAR), restart)

    wait_until(replaced)
    assert statuses == {200}
    assert len(sandbox.pods(SIDECAR)) == 2


class SecondTenant:
    def __init__(self, sandbox):
        self.cluster, scene = sandbox.cluster, Scene(sandbox.cluster)
        gateway = Key(SETTINGS.gateway.namespace, "blue")
        self.manifest = AI_TENANT.new(Key(SETTINGS.aitenant_namespace, "blue"), spec={})
        self.cluster.ensure_namespace("blue-models")
        self.cluster.apply(manifests.gateway(gateway))
        self.cluster.apply(self.manifest)
        scene.reaches(self.manifest, "Active")
        self.url = self.cluster.get(GATEWAY, gateway)["metadata"]["annotations"][URL]
        # The same names as the default tenant's, so that only the tenant tells them apart.
        model, everyone = "blue-models/small", ["system:authenticated"]
        self.cluster.apply_all(
            [
                objects.service(model, gateway=gateway),
                objects.model_ref(model),
                objects.grant("ai-tenant-blue/free", model, groups=everyone),
                objects.subscription("ai-tenant-blue/free", model, groups=everyone),
            ]
        )
        probe = Caller(self.url, self.cluster.token_for("default", "probe"))
        wait_until(lambda: probe.models() and probe.chat("small").is_success)


def test_two_tenants_share_nothing_and_one_outlives_the_other(sandbox):
    blue = SecondTenant(sandbox)
    token = sandbox.cluster.token_for("default", "of-both")
    home_key, blue_key = Caller(sandbox.url, token).mint(), Caller(blue.url, token).mint()

    assert Caller(blue.url, home_key.credential).chat("small").status_code == 403
    assert Caller(sandbox.url, blue_key.credential).chat("small").status_code == 403
    assert blue_key.chat("llm/small").status_code in (403, 404)

    assert blue_key.chat("small", tokens=500).status_code == 200
    assert blue_key.chat("small").status_code == 429
    assert int(home_key.chat("small").headers["x-ratelimit-remaining-tokens"]) > 200

    home_pods = sandbox.pods(SIDECAR) + sandbox.pods("maas-api")
    Scene(sandbox.cluster).remove(blue.manifest)

    wait_until(lambda: not sandbox.pods("maas-api-blue") + sandbox.pods(f"{SIDECAR}-blue"))
    wait_until(lambda: Caller(blue.url, token).chat("blue-models/small").status_code in (403, 503))
    assert home_key.chat("small").status_code == 200
    assert sandbox.pods(SIDECAR) + sandbox.pods("maas-api") == home_pods
    assert sandbox.cluster.get("Namespace", "ai-tenant-blue")["status"]["phase"] == "Active"

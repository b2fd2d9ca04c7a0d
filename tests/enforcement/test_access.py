"""Who gets through built-in enforcement, and what the others are told."""

import asyncio
import json

import pytest

from maas_operator.dataplane import keys
from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.pipeline.config import shipped
from maas_operator.resources.kinds import AUTH_POLICY
from maas_operator.sandbox.errors import SandboxError
from tests.enforcement.site import enforcing_sidecar
from tests.support import objects, rbac
from tests.support.key_service import bearer
from tests.support.waiting import retry_assertions_async, wait_until_async


def outcome(answer):
    assert answer.status == 200 or json.loads(answer.body)["error"]["message"]
    return answer.status, answer.headers.get("x-ext-auth-reason")


async def everywhere(user, expected, **request):
    async def answers_so():
        assert [outcome(await user.send(replica=n, **request)) for n in (0, 1)] == [expected] * 2

    await retry_assertions_async(answers_so)


ADMITTED, DENIED, UNAVAILABLE = (200, None), (403, "unauthorized"), (503, "unavailable")


async def test_refusals_have_the_status_and_reason_of_the_auth_policy(site, user):
    alice = await user()
    key, token = bearer(alice.key), bearer(alice.token)
    cases = [
        ({"headers": {}}, (401, "Authentication required")),
        ({"headers": bearer("nonsense")}, (401, "Authentication required")),
        ({"headers": bearer(keys.generate())}, DENIED),
        ({"headers": key | {"X-MaaS-Username": "admin"}}, DENIED),
        ({"headers": key | {"X-MaaS-Group": '["admins"]'}}, DENIED),
        ({"model": "premium"}, DENIED),
        ({"model": "premium", "path": "/v1/chat/completions"}, DENIED),
        ({"model": "premium", "path": "/llm/premium/v1/models", "method": "GET"}, DENIED),
        ({"model": "unknown", "path": "/v1/chat/completions"}, DENIED),
        ({"path": "/unpublished/v1/chat/completions"}, DENIED),
        ({"path": "/unpublished", "method": "GET"}, DENIED),
        ({"model": "nova"}, (403, "model_not_in_subscription")),
        ({"headers": token}, (403, "multiple_subscriptions")),
        ({"headers": token | {"x-maas-subscription": "absent"}}, (403, "not_found")),
    ]
    site.model.reset()
    assert [outcome(await alice.send(**request)) for request, _ in cases] == [c[1] for c in cases]
    assert site.model.requests() == []
    assert site.refusals("llm/premium", "", "unauthorized") >= 3


async def test_each_kind_of_credential_is_admitted_and_reaches_neither_backend_nor_log(site, user):
    alice, named = await user(), {"x-maas-subscription": "plenty"}
    for headers in (bearer(alice.key), {"x-api-key": alice.key}, bearer(alice.token) | named):
        for model, backend in (("small", site.model), ("claude", site.anthropic)):
            await alice.call(model=model, headers=headers)
            received = json.dumps(backend.requests()[-1])
            assert not any(text in received for text in (alice.key, alice.token, "x-maas-"))
    assert alice.spent() == alice.spent("claude") == 3 * 4
    assert not any(text in site.sidecars[0].output() for text in (alice.key, alice.token))


async def test_a_key_cannot_move_its_bill_to_another_subscription(user):
    alice = await user("hundred")
    await alice.call(headers=bearer(alice.key) | {"x-maas-subscription": "plenty"})
    assert alice.spent() == 4


async def test_a_body_cannot_lead_past_the_model_that_the_path_names(site, user):
    alice = await user()
    site.anthropic.reset()
    headers = bearer(alice.key) | {"x-gateway-model-name": "llm/claude"}
    await alice.call(model="claude", path="/llm/small/v1/chat/completions", headers=headers)
    assert (site.anthropic.requests(), alice.spent(), alice.spent("claude")) == ([], 4, 0)


async def test_calls_that_could_not_be_counted_are_refused(user):
    alice = await user()
    background = await alice.send(Api.RESPONSES, background=True)
    assert (background.status, json.loads(background.body)["error"]["param"]) == (400, "background")
    upgrade = bearer(alice.key) | {"connection": "upgrade", "upgrade": "websocket"}
    socket = await alice.send(method="GET", path="/llm/small/v1/realtime", headers=upgrade)
    assert (socket.status, json.loads(socket.body)["error"]["code"]) == (400, "uncountable")


async def test_two_callers_with_disjoint_grants_each_list_what_they_can_call(site, user):
    for model in ("premium", "mixed"):
        alice = await user()
        site.cluster.apply(objects.grant(alice.account, model, users=[alice.name], groups=()))
        await everywhere(alice, ADMITTED, model=model)

        async def lists_what_it_can_call(alice=alice, model=model):
            listing = site.keys.http.get("/v1/models", headers=bearer(alice.key)).json()["data"]
            listed = {entry["id"].rpartition("/")[2] for entry in listing}
            assert listed & {"premium", "mixed"} == {model}

        await retry_assertions_async(lists_what_it_can_call)
        await everywhere(alice, DENIED, model="mixed" if model == "premium" else "premium")

        site.cluster.delete(AUTH_POLICY, f"{objects.HOME}/{alice.account}")
        await everywhere(alice, DENIED, model=model)


async def test_a_key_revoked_during_a_slow_call_is_refused_by_both_replicas(site, user):
    alice = await user()
    await everywhere(alice, ADMITTED)
    async with alice.stalled(after=1) as (stream, gate):
        path = f"/v1/api-keys/{alice.key_id}"
        site.keys.http.delete(path, headers=bearer(alice.token)).raise_for_status()
        await everywhere(alice, DENIED)
        before = alice.spent()
        gate.open()
        assert (await stream.read()).endswith(b"data: [DONE]\n\n")
    assert alice.spent() == before + 4
    assert [outcome(await alice.send(replica=n)) for n in (0, 1)] == [DENIED] * 2


async def test_a_killed_replicas_reservation_expires(site, user):
    alice = await user("hundred")
    async with alice.stalled(after=1, replica=1):
        assert (await alice.send()).status == 429
        site.sidecars[1].kill()
        await asyncio.to_thread(site.sidecars[1].start)
        await everywhere(alice, ADMITTED)


@pytest.mark.parametrize("server", ["valkey", "keys"])
async def test_calls_that_cannot_be_checked_get_503_and_running_ones_are_charged(
    site, user, server
):
    alice, bob, server = await user(), await user(), getattr(site, server)
    async with alice.stalled(after=1) as (stream, gate):
        await asyncio.to_thread(server.stop)
        try:
            await everywhere(bob, UNAVAILABLE)
            gate.open()
            assert (await stream.read()).endswith(b"data: [DONE]\n\n")
        finally:
            await asyncio.to_thread(server.start)
    await everywhere(bob, ADMITTED)
    await wait_until_async(lambda: alice.spent() == 4)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--valkey-url="], "Correct --valkey-url or VALKEY_URL"),
        (["--config-text", shipped("post")], "needs these request plugins"),
    ],
    ids=["no Valkey", "a configuration that checks nothing"],
)
def test_a_sidecar_that_could_not_enforce_does_not_start(site, tmp_path, flags, advice):
    kubeconfig = rbac.create_sidecar_kubeconfig(site.cluster)
    sidecar = enforcing_sidecar("unfit", tmp_path, kubeconfig, site.keys, site.valkey, *flags)
    with pytest.raises(SandboxError, match="ended with code"), sidecar:
        pass
    assert advice in sidecar.output()
    assert "Traceback" not in sidecar.output()

"""KServe's base configurations, LoRA adapters and weighted groups, from request to charge."""

import json
from collections import Counter

import pytest

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.kinds import LLM_SERVICE_CONFIG
from tests.gateway.steps import apply_temporarily, get_backend
from tests.gateway.subscribers import build_access, get_username, mint_bound_key
from tests.support import objects
from tests.support.clusters import condition
from tests.support.waiting import wait_until

WEIGHTS = {"drained": 0, "stable": 1, "canary": 1}
GROUP_NAME = "org/grouped"
MODELS_BY_USER = {
    "all-members": [*WEIGHTS, "tuned"],
    "canary-member": ["canary"],
    "drained-member": ["drained"],
}
CALL_COUNT = 24
"""With two equal weights, one member gets every call once in 8 million runs."""


def build_member(name, weight):
    service = objects.service(name, GROUP_NAME)
    service["spec"]["router"]["route"] = {"group": "rollout", "weight": weight}
    return service


def wait_until_charged(platform, caller, user, model):
    """Kuadrant's filter and Limitador each load a new model's policies at their own pace."""
    wait_until(
        lambda: (
            caller.chat(str(model)).is_success
            and platform.get_spent_tokens(model, get_username(user))
        )
    )


@pytest.fixture(scope="module")
def callers(platform):
    base_model = {"name": "org/base", "lora": {"adapters": [{"name": "sql", "uri": "hf://o/sql"}]}}
    tuned = objects.service("tuned")
    tuned["spec"]["baseRefs"] = [{"name": "base"}]
    published = [
        LLM_SERVICE_CONFIG.new(Key("llm", "base"), spec={"model": base_model}),
        tuned,
        *(build_member(name, weight) for name, weight in WEIGHTS.items()),
        *map(objects.model_ref, MODELS_BY_USER["all-members"]),
        *(raw for user, models in MODELS_BY_USER.items() for raw in build_access(user, *models)),
    ]
    with apply_temporarily(platform, *published):
        callers = {user: mint_bound_key(platform, user) for user in MODELS_BY_USER}
        for user, models in MODELS_BY_USER.items():
            for model in models:
                wait_until_charged(platform, callers[user], user, Key("llm", model))
        yield callers


@pytest.fixture
def backend(platform, callers):
    backend = get_backend(platform)
    backend.reset()
    return backend


def count_reached_services(backend):
    """Only a service's own path prefix bypasses KServe's weighted rules."""
    paths = (request["headers"]["x-envoy-original-path"] for request in backend.requests())
    return Counter(path.removeprefix("/llm/").partition("/")[0] for path in paths)


def count_tokens(platform, user, models):
    return Counter(
        {name: platform.get_spent_tokens(Key("llm", name), get_username(user)) for name in models}
    )


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [
        ("llm/tuned", "org/base"),
        ("org/base", "org/base"),
        ("sql", "sql"),
        ("publishers/llm/models/sql", "sql"),
    ],
)
def test_backend_receives_a_name_that_it_serves(platform, callers, backend, name, expected_name):
    tokens_before = count_tokens(platform, "all-members", ["tuned"])

    assert callers["all-members"].chat(name, tokens=7).status_code == 200
    assert callers["canary-member"].chat(name).status_code == 403

    assert [json.loads(request["body"])["model"] for request in backend.requests()] == [
        expected_name
    ]
    assert count_reached_services(backend) == {"tuned": 1}
    wait_until(
        lambda: count_tokens(platform, "all-members", ["tuned"]) - tokens_before == {"tuned": 7}
    )


@pytest.mark.parametrize(
    ("user", "expected_members"),
    [("all-members", {"stable", "canary"}), ("canary-member", {"canary"})],
)
def test_group_splits_calls_among_granted_members(
    platform, callers, backend, user, expected_members
):
    tokens_before = count_tokens(platform, user, WEIGHTS)

    statuses = {callers[user].chat(GROUP_NAME).status_code for _ in range(CALL_COUNT)}

    reached = count_reached_services(backend)
    assert (statuses, reached.keys()) == ({200}, expected_members)
    wait_until(lambda: count_tokens(platform, user, WEIGHTS) - tokens_before == reached + reached)


def test_grant_on_a_drained_member_opens_no_other_member(callers, backend):
    caller, body = callers["drained-member"], {"messages": [{"role": "user", "content": "Hi"}]}
    publisher_path = f"/publishers/llm/models/{GROUP_NAME}/v1/chat/completions"

    assert caller.chat(GROUP_NAME).status_code == 403
    assert caller.request("POST", publisher_path, body).status_code == 403
    assert backend.requests() == []


def test_members_report_no_name_conflict(platform, callers):
    def list_reasons():
        models = (platform.cluster.get(kinds.MODEL_REF, Key("llm", name)) for name in WEIGHTS)
        return {condition(model, "ModelIdentityUnique")["reason"] for model in models}

    wait_until(lambda: list_reasons() == {"UniqueIdentity"})

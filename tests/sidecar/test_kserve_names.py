"""Served names, adapters and weighted groups, as KServe's statuses report them."""

import json
import random
from collections import Counter

import pytest

from maas_operator.dataplane import plugins
from maas_operator.dataplane.access import Caller
from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.dataplane.pipeline.body import Body
from maas_operator.dataplane.pipeline.exchange import Exchange, Headers
from maas_operator.dataplane.plugins.model_provider_resolver import Resolver
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import LLM_SERVICE, MODEL_REF
from tests.sidecar import world
from tests.sidecar.stages import chat
from tests.sidecar.world import CHAT
from tests.support import objects

WEIGHTS = {"a-drained": 0, "b-stable": 9, "c-canary": 1}
ALIAS = "publishers/llm/models/org/shared"


def build_status(model_names, weights):
    models = [{"name": f"publishers/llm/models/{name}"} for name in model_names]
    members = [{"name": name, "weight": weight} for name, weight in weights.items()]
    return {"addresses": [{"models": models}], "router": {"group": {"members": members}}}


def build_model(name, model_names, weights):
    service, model_ref = world.internal(name, "name-in-spec")
    return [service | {"status": build_status(model_names, weights)}, model_ref]


def set_weights(catalog, name, weights):
    catalog.put(build_model(name, ["org/shared", "shared-lora"], weights)[0])


@pytest.fixture
def catalog():
    members = [
        raw for name in WEIGHTS for raw in build_model(name, ["org/shared", "shared-lora"], WEIGHTS)
    ]
    return world.catalog_of(
        *members,
        *build_model("a-tuned", ["org/base", "sql", "org/small"], {}),
        objects.subscription("all", *WEIGHTS, "a-tuned"),
        objects.grant("all", *WEIGHTS, "a-tuned", users=["all"], groups=[]),
        objects.grant("canary", "c-canary", "a-drained", users=["canary"], groups=[]),
    )


def resolve_request(catalog, name, username="all"):
    """Run the resolver as built-in enforcement does, after authentication."""
    exchange = Exchange(Headers({":path": CHAT, MODEL_HEADER: name}))
    exchange.body, exchange.chooses_route = Body(chat(name)), True
    exchange.state[Caller] = Caller(username, ("everyone",))
    Resolver(plugins.Host(catalog, set(), None)).on_request(exchange)
    assert exchange.headers.values[":path"] == exchange.model.prefix + CHAT
    return exchange


def count_members(catalog, name, username="all"):
    random.seed(1)
    return Counter(resolve_request(catalog, name, username).model.key.name for _ in range(200))


@pytest.mark.parametrize(
    ("name", "expected_model", "expected_name"),
    [
        ("llm/a-tuned", "a-tuned", "org/base"),
        ("org/base", "a-tuned", "org/base"),
        ("sql", "a-tuned", "sql"),
        ("publishers/llm/models/sql", "a-tuned", "sql"),
        ("org/small", "small", "org/small"),
        ("llm/a-drained", "a-drained", "org/shared"),
        ("a-drained", "a-drained", "org/shared"),
    ],
)
def test_name_resolves_to_one_model(catalog, name, expected_model, expected_name):
    exchange = resolve_request(catalog, name)

    assert exchange.model.key == Key("llm", expected_model)
    assert json.loads(exchange.body.data)["model"] == expected_name


def test_adapter_comes_from_the_spec_until_there_is_a_status(catalog):
    service = catalog.live(LLM_SERVICE, Key("llm", "premium"))
    service["spec"]["model"]["lora"] = {"adapters": [{"name": "legal"}]}
    catalog.put(service)

    assert resolve_request(catalog, "legal").model.key.name == "premium"


@pytest.mark.parametrize("name", [ALIAS, "org/shared", "shared-lora"])
def test_shared_name_follows_weights_and_grants(catalog, name):
    counts = count_members(catalog, name)

    assert counts.keys() == {"b-stable", "c-canary"}
    assert 5 < counts["c-canary"] < 40
    assert count_members(catalog, name, "canary").keys() == {"c-canary"}


def test_unpublished_member_gets_no_calls(catalog):
    catalog.remove(MODEL_REF, Key("llm", "b-stable"))

    assert count_members(catalog, ALIAS).keys() == {"c-canary"}


def test_member_that_its_peers_omit_gets_no_calls(catalog):
    set_weights(catalog, "a-drained", {"a-drained": 100, "b-stable": 1})
    set_weights(catalog, "b-stable", {"b-stable": 1})

    assert count_members(catalog, ALIAS).keys() == {"b-stable"}


async def test_group_without_weight_is_unavailable(catalog, pre):
    set_weights(catalog, "a-drained", dict.fromkeys(WEIGHTS, 0))

    response = await pre.request(CHAT, chat(ALIAS))

    assert (response.status, response.json["error"]["code"]) == (503, "no_group_member")


@pytest.mark.parametrize("path", [CHAT, f"/{ALIAS}{CHAT}"])
async def test_weighted_rule_is_rejected_after_authorization(post, path):
    response = await post.request(path, chat(ALIAS), headers={MODEL_HEADER: ALIAS})

    assert (response.status, response.json["error"]["code"]) == (503, "routing_unavailable")

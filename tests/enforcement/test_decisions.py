"""What a call reserves, what it is charged and what it is told."""

import json

import pytest

from maas_operator.dataplane.dialects.usage import Usage
from maas_operator.dataplane.enforcement import budgets, calls
from maas_operator.dataplane.enforcement.budgets import Balance, Budget, Verdict, Window
from maas_operator.dataplane.pipeline.body import Body
from maas_operator.dataplane.pipeline.exchange import Exchange, Headers, Response
from maas_operator.dataplane.plugins.api_translation import ApiTranslation
from maas_operator.dataplane.settings import Settings
from maas_operator.offline import simulate
from maas_operator.resources.base import Key
from tests.sidecar import world
from tests.support import objects

CHAT = "/v1/chat/completions"


def call(endpoint, fields=None):
    exchange = Exchange(Headers({":path": f"/llm/m{endpoint}"}))
    exchange.endpoint, exchange.prompt_tokens = endpoint, 25
    if fields is not None:
        exchange.body = Body(json.dumps(fields).encode().ljust(100))
    return exchange


@pytest.mark.parametrize(
    ("endpoint", "fields", "tokens"),
    [
        (CHAT, {}, 25 + 256),
        (CHAT, {"max_tokens": 10, "n": 3}, 25 + 30),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 900}, 25 + 900),
        (CHAT, {"max_tokens": "900"}, 25 + 900),
        (CHAT, {"max_tokens": -900, "n": -1}, 25 + 256),
        (CHAT, {"max_tokens": "nan", "n": "inf"}, 25 + 256),
        (CHAT, {"max_tokens": 10**30}, 10**9),
        ("/v1/responses", {"max_output_tokens": 10}, 25 + 10),
        ("/v1/embeddings", {}, 25),
        ("/v1/messages/count_tokens", {}, 0),
        ("/health", None, 0),
    ],
)
def test_reservation(endpoint, fields, tokens):
    assert calls.reservation(call(endpoint, fields)) == tokens


@pytest.mark.parametrize(
    ("endpoint", "fields", "status", "reported", "expected"),
    [
        (CHAT, {}, 200, 7, Usage(7)),
        (CHAT, {}, 500, 7, Usage()),
        (CHAT, {}, None, None, Usage(25, estimated=True)),
        ("/rerank", {}, 200, None, Usage(25, estimated=True)),
        ("/tokenize", {}, 200, None, Usage()),
        ("/generate", None, 200, 7, Usage(7)),
        ("/health", None, 200, None, Usage()),
        ("/v1/responses/resp_1", None, 200, 7, Usage()),
        (f"{CHAT}/chatcmpl-1", None, 200, 7, Usage()),
    ],
)
def test_charge(endpoint, fields, status, reported, expected):
    exchange = call(endpoint, fields)
    if status:
        plugin = ApiTranslation(for_kuadrant=False)
        exchange.model = Key("llm", "m")
        plugin.on_request(exchange)
        exchange.response = Response(Headers({":status": str(status)}))
        plugin.on_response(exchange)
        exchange.reply.feed(json.dumps({"usage": {"total_tokens": reported}}).encode())
    assert calls.charge(exchange, calls.reservation(exchange)) == expected


def test_rates_of_one_length_keep_the_lowest_limit():
    paying = objects.subscription("s", "small", rates=[(9, "1h"), (5, "60s"), (7, "1m")])
    budget = budgets.budget_of(world.catalog_of(paying), Key.of(paying), Key("llm", "small"))
    assert budget.windows == (Window(60, 5), Window(3600, 9))


def test_any_username_gives_an_account_of_its_own():
    names = ["a", "A", "é", "\\xe9", "\ud800", "a:60", "a\n"]
    assert len({Budget("", "", "p:", ()).account(name).encode() for name in names}) == len(names)


def test_tenants_with_the_same_names_have_separate_counters():
    accounts = set()
    for tenant in ("red", "blue"):
        manifests = [*world.internal("small", "org/small"), objects.subscription("free", "small")]
        catalog = simulate(manifests, Settings(tenant_name=tenant)).catalog
        budget = budgets.budget_of(catalog, Key(objects.HOME, "free"), Key("llm", "small"))
        accounts.add(budget.account("alice"))
    assert len(accounts) == 2


def test_a_refusal_tells_of_the_window_that_blocks_longest():
    minute, hour = Balance(60, 10, 10, 0, 1500), Balance(7200, 10, 12, 0, 3_723_000)
    only_held = Balance(86400, 20, 12, 8, 80_000_000)
    assert Verdict(False, [only_held, minute, hour]).tightest is hour
    assert [budgets.retry_after(balance) for balance in (minute, hour, only_held)] == [2, 3723, 1]
    assert budgets.limit_headers(hour) == {
        "x-ratelimit-limit-tokens": "10",
        "x-ratelimit-remaining-tokens": "0",
        "x-ratelimit-reset-tokens": "1h2m3s",
    }

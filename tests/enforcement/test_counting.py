"""Tokens, counted through real Envoy, two sidecar replicas and real Valkey."""

import asyncio
import json
import random
from collections import Counter

import anthropic
import openai
import pytest

from maas_operator.dataplane.dialects.apis import Api
from tests.enforcement.site import request_for
from tests.support.waiting import wait_until_async

GENERATING = [api for api in Api if api is not Api.EMBEDDINGS]
HUNDRED = {"input-tokens": 40, "output-tokens": 60}


async def is_idle(backend):
    await wait_until_async(lambda: backend.tally()["open"] == 0)


async def test_a_stream_whose_client_did_not_ask_for_usage_is_charged(user):
    alice = await user()
    for api in (Api.CHAT, Api.COMPLETIONS):
        await alice.call(api, stream=True, stream_options={"include_usage": False}, script=HUNDRED)
    assert alice.spent() == 200


@pytest.mark.parametrize("api", GENERATING)
async def test_a_stream_that_never_reports_usage_is_charged_a_marked_estimate(site, user, api):
    alice, before = await user(), site.tokens(estimated="true")
    script = {"omit-usage": "true", "output-tokens": 60}
    await alice.call(api, stream=True, prompt="say " * 400, script=script)
    assert 460 <= alice.spent() <= 460 * 1.2  # The backend served 400 + 60.
    assert site.tokens(estimated="true") - before == alice.spent()


@pytest.mark.parametrize("api", GENERATING)
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
async def test_every_api_costs_the_same_streamed_or_not(site, user, api, stream):
    alice, before = await user(), site.tokens("cached_input")
    await alice.call(api, stream=stream, script=HUNDRED | {"cached-tokens": 11})
    assert alice.spent() == 111
    assert site.tokens("cached_input") - before == 11


async def test_the_usage_event_cut_at_every_byte_gives_the_same_count(user):
    alice, limit = await user(), asyncio.Semaphore(16)
    whole = await alice.call(stream=True, script=HUNDRED | {"output-tokens": 1})
    length = max(len(event) + 2 for event in whole.body.split(b"\n\n"))

    async def cut_at(offset):
        async with limit:
            await alice.call(stream=True, script=HUNDRED | {"output-tokens": 1, "cut": offset})

    await asyncio.gather(*map(cut_at, range(1, length)))
    assert alice.spent() == 41 * length


@pytest.mark.parametrize("api", [Api.MESSAGES, Api.CHAT])
async def test_anthropics_cache_writes_count(user, api):
    alice = await user()
    script = {"input-tokens": 4522, "cache-write-tokens": 4511, "output-tokens": 5}
    await alice.call(api, model="claude", stream=True, script=script)
    assert alice.spent("claude") == 9038


async def test_a_client_that_hangs_up_after_three_chunks_is_charged_once(site, user):
    alice, calls = await user(), site.charged_calls()
    async with alice.stalled(prompt="say " * 400, after=3) as (stream, _):
        received = b""
        while received.count(b"say") < 1:  # The third token.
            received += await stream.content.readany()
        prompt = -(-len(site.model.requests()[-1]["body"]) // 4)
        stream.close()
        await wait_until_async(alice.spent)
    await is_idle(site.model)
    assert alice.spent() == prompt + 4  # "You said: say", at four characters a token.
    assert (site.charged_calls() - calls, alice.held()) == (1, 0)


async def test_a_client_that_hangs_up_before_any_answer_pays_for_its_prompt(site, user):
    alice, gate = await user(), site.model.gate()
    call = asyncio.create_task(alice.call(prompt="say " * 400, script={"gate": gate.name}))
    await wait_until_async(lambda: site.model.tally()["open"])
    call.cancel()
    await wait_until_async(alice.spent)
    gate.open()
    assert 400 <= alice.spent() <= 430


async def test_a_call_that_fails_costs_nothing(user):
    alice = await user()
    assert (await alice.send(script={"status": 500})).status == 500
    assert (await alice.send(model="claude", seed=1)).status == 400
    await wait_until_async(lambda: alice.held() == alice.held("claude") == 0)
    assert alice.spent() == alice.spent("claude") == 0


async def test_a_spent_key_is_refused_on_every_path_but_the_model_list(site, user):
    alice = await user("hundred")
    await alice.call(script=HUNDRED)
    for api in Api:
        assert (await alice.send(api, replica=1)).status == 429
        assert (await alice.send(api, path=f"/v1/{api}")).status == 429
    for path in ("/rerank", "/v1/models", "/v1/chat/completions?x=/v1/models", "/x/v1/models"):
        assert (await alice.send(path=f"/llm/small{path}")).status == 429
    assert (await alice.send(method="GET", path="/llm/small/v1/models")).status == 200
    assert site.refusals("llm/small", "hundred", "rate_limit_exceeded") >= 14


async def test_twenty_slow_calls_over_two_replicas_overshoot_by_at_most_one(site, user):
    alice, gate = await user("hundred"), site.model.gate()
    script = HUNDRED | {"gate": gate.name}
    calls = [asyncio.create_task(alice.send(replica=n % 2, script=script)) for n in range(20)]
    await wait_until_async(lambda: sum(c.done() for c in calls) + site.model.tally()["open"] == 20)
    gate.open()
    answers = await asyncio.gather(*calls)
    assert Counter(answer.status for answer in answers) == {200: 1, 429: 19}
    assert {answer.headers.get("retry-after") for answer in answers} == {None, "1"}
    assert alice.spent() == 100


async def test_the_tighter_of_two_windows_refuses(user):
    alice = await user("two-windows")
    await alice.call(script=HUNDRED)
    refused = await alice.send(replica=1)
    assert (refused.status, refused.headers["x-ratelimit-limit-tokens"]) == (429, "100")
    assert alice.spent(seconds=86400) == 100


async def test_a_stream_outlasts_its_quota_and_the_next_call_is_told_when_to_retry(user):
    alice = await user("hundred")
    stream = await alice.call(stream=True, script={"output-tokens": 500})
    assert stream.body.endswith(b"data: [DONE]\n\n")
    assert stream.headers["x-ratelimit-remaining-tokens"] == "100"

    refused = await alice.send(replica=1)
    assert (refused.status, refused.headers["content-type"]) == (429, "application/json")
    assert 3000 < int(refused.headers["retry-after"]) <= 3600
    assert refused.headers["x-ratelimit-remaining-tokens"] == "0"
    assert json.loads(refused.body)["error"]["code"] == "rate_limit_exceeded"


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
async def test_an_sdks_next_call_on_another_replica_finds_the_last_one_charged(site, user, stream):
    """The OpenAI client leaves at [DONE], without waiting for the body to end."""
    alice = await user()
    clients = [
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=alice.key, max_retries=0)
        for url in site.urls
    ]
    for done in range(20):
        raw = await clients[done % 2].chat.completions.with_raw_response.create(
            **request_for(Api.CHAT), stream=stream, extra_headers={"x-simulate-input-tokens": "7"}
        )
        assert int(raw.headers["x-ratelimit-remaining-tokens"]) == 10**9 - 10 * done
        if stream:
            assert [chunk async for chunk in raw.parse()][-1].usage.total_tokens == 10
    for client in clients:
        await client.close()


async def test_both_sdks_understand_a_429(site, user):
    alice = await user("hundred")
    await alice.call(script=HUNDRED)
    options = {"api_key": alice.key, "max_retries": 0}
    async with openai.AsyncOpenAI(base_url=f"{site.urls[0]}/v1", **options) as client:
        with pytest.raises(openai.RateLimitError, match="100 tokens per 1h0m0s for llm/small"):
            await client.chat.completions.create(**request_for(Api.CHAT))
    async with anthropic.AsyncAnthropic(base_url=site.urls[0], **options) as client:
        with pytest.raises(anthropic.RateLimitError) as raised:
            await client.messages.create(**request_for(Api.MESSAGES))
    assert raised.value.body["error"]["type"] == "rate_limit_error"


async def test_a_budget_is_shared_by_a_users_keys_and_by_nothing_else(user):
    alice, bob = await user("hundred"), await user("hundred")
    await alice.call(script=HUNDRED)
    assert (await (await user("hundred", like=alice)).send()).status == 429
    await bob.call()
    await alice.call(model="claude")
    await (await user("two-windows", like=alice)).call()


async def test_a_thousand_mixed_calls_equal_the_backends_tally(site, user):
    users, dice = [await user() for _ in range(3)], random.Random(4)
    backends, limit = (site.model, site.anthropic), asyncio.Semaphore(32)
    for backend in backends:
        await is_idle(backend)
        backend.reset()
    metered, estimated = site.tokens(), site.tokens(estimated="true")

    async def one_call():
        model = dice.choice(["small", "gpt", "claude"])
        api = dice.choice(list(Api) if model == "small" else [Api.CHAT, Api.MESSAGES])
        script = {
            "output-tokens": dice.randrange(1, 9),
            "cached-tokens": dice.choice([0, dice.randrange(500)]),
            "cache-write-tokens": dice.choice([0, dice.randrange(500)]),
            "cut": dice.randrange(1, 1000),
        }
        fields = {"stream": dice.random() < 0.6} if api in GENERATING else {}
        fields |= {"path": f"/v1/{api}"} if dice.random() < 0.5 else {}
        fields |= {"prompt": "wört " * dice.randrange(1, 99), "replica": dice.randrange(2)}
        caller = dice.choice(users)
        async with limit:
            await caller.call(api, model=model, script=script, **fields)

    await asyncio.gather(*(one_call() for _ in range(1000)))

    tallies = [backend.tally() for backend in backends]
    assert sum(tally["calls"] for tally in tallies) == 1000
    assert sum(one.spent("small") + one.spent("gpt") for one in users) == tallies[0]["total"]
    assert sum(one.spent("claude") for one in users) == tallies[1]["total"]
    assert site.tokens() - metered == sum(tally["total"] for tally in tallies)
    assert site.tokens(estimated="true") == estimated

"""The official clients judge the translations, the shaping for Kuadrant and the simulators."""

import json

import anthropic
import httpx
import openai
import pytest

from maas_operator.sandbox.simulators import ANTHROPIC, PROVIDER_KEYS
from tests.support.streams import kuadrant_count

FORMATS = ["openai-chat", "messages", "vertex-messages", "internal"]
QUESTION = [{"role": "user", "content": "wie spät ist es"}]
ECHO = "You said: wie spät ist es"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CHAT_TOOLS = [{"type": "function", "function": {"name": "clock", "parameters": SCHEMA}}]
MESSAGES_TOOLS = [{"name": "clock", "input_schema": SCHEMA}]
CACHED = {"x-simulate-cached-tokens": "100", "x-simulate-cut": "1"}

every_format = pytest.mark.parametrize("api_format", FORMATS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def chat(client, stream, **request):
    request = {"model": "m", "messages": QUESTION} | request
    if not stream:
        return client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as s:
        s.until_done()
        return s.current_completion_snapshot


def message(client, stream, **request):
    request = {"model": "m", "messages": QUESTION, "max_tokens": 50} | request
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


@every_format
@both_ways
def test_openai_client_gets_text_and_usage(gateway, api_format, stream):
    reply = chat(gateway.openai(api_format), stream, extra_headers=CACHED)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (ECHO, "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (104, 6)
    assert reply.usage.prompt_tokens_details.cached_tokens == 100
    assert kuadrant_count(gateway.sent) == gateway.replies[-1].usage.total == 110


@every_format
@both_ways
def test_anthropic_client_gets_text_and_usage(gateway, api_format, stream):
    reply = message(gateway.anthropic(api_format), stream, extra_headers=CACHED)
    assert ([block.text for block in reply.content], reply.stop_reason) == ([ECHO], "end_turn")
    usage = reply.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (4, 100, 6)
    assert kuadrant_count(gateway.sent) == gateway.replies[-1].usage.total == 110


@every_format
@both_ways
def test_openai_client_completes_a_tool_round(gateway, api_format, stream):
    client = gateway.openai(api_format)
    choice = chat(client, stream, tools=CHAT_TOOLS).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "clock")
    assert json.loads(call.function.arguments) == {"city": "wie spät ist es"}

    result = {"role": "tool", "tool_call_id": call.id, "content": "noon"}
    history = [*QUESTION, choice.message.model_dump(), result]
    reply = chat(client, stream, tools=CHAT_TOOLS, messages=history)
    assert reply.choices[0].message.content == f"{ECHO} noon"


@every_format
@both_ways
def test_anthropic_client_completes_a_tool_round(gateway, api_format, stream):
    client = gateway.anthropic(api_format)
    reply = message(client, stream, tools=MESSAGES_TOOLS)
    (use,) = reply.content
    assert (reply.stop_reason, use.name) == ("tool_use", "clock")
    assert use.input == {"city": "wie spät ist es"}

    result = {"type": "tool_result", "tool_use_id": use.id, "content": "noon"}
    turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    reply = message(client, stream, tools=MESSAGES_TOOLS, messages=QUESTION + turns)
    assert reply.content[0].text == f"{ECHO} noon"


@both_ways
def test_the_token_limit_is_told_in_the_clients_words(gateway, stream):
    reply = chat(gateway.openai("messages"), stream, max_tokens=2).choices[0]
    assert (reply.message.content, reply.finish_reason) == ("You said:", "length")
    reply = message(gateway.anthropic("openai-chat"), stream, max_tokens=2)
    assert (reply.content[0].text, reply.stop_reason) == ("You said:", "max_tokens")


@both_ways
def test_a_providers_error_keeps_its_status_and_message(gateway, stream):
    headers = {"x-simulate-status": "429"}
    with pytest.raises(openai.RateLimitError) as raised:
        chat(gateway.openai("messages"), stream, extra_headers=headers)
    assert (raised.value.code, raised.value.body["message"]) == (
        "rate_limit_error",
        "A simulated error.",
    )
    with pytest.raises(anthropic.RateLimitError) as raised:
        message(gateway.anthropic("openai-chat"), stream, extra_headers=headers)
    error = {"type": "rate_limit_error", "message": "A simulated error."}
    assert raised.value.body == {"type": "error", "error": error}
    assert gateway.replies[-1].usage.total == 0


@every_format
def test_an_error_in_mid_stream_raises_and_is_still_counted(gateway, api_format):
    headers = {"x-simulate-fail-after": "2"}
    with pytest.raises(openai.APIError, match="Overloaded"):
        chat(gateway.openai(api_format), True, extra_headers=headers)
    assert kuadrant_count(gateway.sent) == gateway.replies[-1].usage.total > 4
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        message(gateway.anthropic(api_format), True, extra_headers=headers)
    assert kuadrant_count(gateway.sent) == gateway.replies[-1].usage.total > 4


def test_an_untranslatable_field_reaches_the_client_by_name(gateway):
    with pytest.raises(openai.BadRequestError) as raised:
        chat(gateway.openai("messages"), False, seed=7)
    assert raised.value.param == "seed"


def test_responses_are_counted_and_look_the_same_to_the_client(gateway):
    client = gateway.openai("internal")
    plain = client.responses.create(model="m", input="wie spät ist es")
    assert kuadrant_count(gateway.sent) == plain.usage.total_tokens == 10
    with client.responses.stream(model="m", input="wie spät ist es") as stream:
        kinds = [event.type for event in stream]
        assert stream.get_final_response().output_text == plain.output_text == ECHO
    assert kinds[-1] == "response.completed"
    assert kuadrant_count(gateway.sent) == 10


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of the completions API.
def test_a_stream_without_usage_gives_kuadrant_an_estimate_that_the_client_never_sees(gateway):
    client = gateway.openai("internal")
    chunks = list(client.completions.create(model="m", prompt="one two", stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == "You said: one two"
    usage = gateway.replies[-1].usage
    assert (usage.estimated, usage.input, usage.output) == (True, 1000, 5)
    assert kuadrant_count(gateway.sent) == 1005


def test_embeddings_are_counted(gateway):
    reply = gateway.openai("internal").embeddings.create(model="m", input=["a b", "c"])
    assert [len(item.embedding) for item in reply.data] == [8, 8]
    assert gateway.replies[-1].usage.total == 3


def test_the_simulated_provider_checks_its_key_and_keeps_a_record(gateway):
    backend = gateway.backends[ANTHROPIC]
    backend.reset()
    with pytest.raises(anthropic.AuthenticationError):
        message(anthropic.Anthropic(base_url=backend.url, api_key="wrong"), False)
    message(gateway.anthropic("messages"), True)

    keys = [request["headers"]["authorization"] for request in backend.requests()]
    assert keys == ["Bearer wrong", f"Bearer {PROVIDER_KEYS[ANTHROPIC]}"]
    assert backend.tally() == {"calls": 1, "input": 4, "output": 6, "total": 10, "open": 0}
    proxied = {"x-forwarded-proto": "http"}
    assert httpx.get(f"{backend.url}/simulator/requests", headers=proxied).status_code == 404

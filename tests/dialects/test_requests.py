"""Requests on their way to a provider: what each field becomes, and what is refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maas_operator.dataplane.dialects.apis import Api, api_of
from maas_operator.dataplane.dialects.errors import Untranslatable
from maas_operator.dataplane.dialects.providers import adapt, serves

HELLO = [{"role": "user", "content": "hi"}]
SCHEMA = {"type": "object", "properties": {"n": {"maximum": 2**70 + 1}}}
VERTEX = "/v1/projects/p/locations/l/publishers/anthropic/models/claude"


def text(words):
    return {"type": "text", "text": words}


def call(call_id, arguments):
    function = {"name": "f", "arguments": arguments}
    return {"id": call_id, "type": "function", "function": function}


def to_messages(**fields):
    body = json.dumps({"model": "m", "messages": HELLO} | fields).encode()
    return json.loads(adapt(Api.CHAT, "messages", body, "/", {}).body)


def to_chat(**fields):
    body = json.dumps({"model": "m", "messages": HELLO, "max_tokens": 9} | fields).encode()
    return json.loads(adapt(Api.MESSAGES, "openai-chat", body, "/", {}).body)


CHAT = {
    "model": "m",
    "max_completion_tokens": 9,
    "stream": True,
    "stream_options": {"include_usage": True},
    "temperature": 0,
    "top_p": 0.5,
    "stop": ["END"],
    "user": "u1",
    "reasoning_effort": "low",
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "output", "strict": True, "schema": SCHEMA},
    },
    "tools": [
        {"type": "function", "function": {"name": "f", "description": "d", "parameters": SCHEMA}}
    ],
    "tool_choice": {"type": "function", "function": {"name": "f"}},
    "parallel_tool_calls": False,
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                text("Qu'est-ce ?"),
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
                {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
                {
                    "type": "file",
                    "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,BB"},
                },
            ],
        },
        {
            "role": "assistant",
            "content": "Hm",
            "tool_calls": [call("a", '{"n":1}'), call("b", "{}")],
        },
        {"role": "tool", "tool_call_id": "a", "content": "one"},
        {"role": "tool", "tool_call_id": "b", "content": "two"},
        {"role": "user", "content": "So?"},
    ],
}
MESSAGES = {
    "model": "m",
    "max_tokens": 9,
    "stream": True,
    "temperature": 0,
    "top_p": 0.5,
    "stop_sequences": ["END"],
    "metadata": {"user_id": "u1"},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    "tools": [{"name": "f", "description": "d", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
    "system": "Be brief.",
    "messages": [
        {
            "role": "user",
            "content": [
                text("Qu'est-ce ?"),
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
                },
                {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
                {
                    "type": "document",
                    "title": "a.pdf",
                    "source": {"type": "base64", "media_type": "application/pdf", "data": "BB"},
                },
            ],
        },
        {
            "role": "assistant",
            "content": [
                text("Hm"),
                {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}},
                {"type": "tool_use", "id": "b", "name": "f", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [text("one")]},
                {"type": "tool_result", "tool_use_id": "b", "content": [text("two")]},
                text("So?"),
            ],
        },
    ],
}


@pytest.mark.parametrize(
    ("path", "api"),
    [
        ("/llm/m/v1/chat/completions/?x=/v1/messages", Api.CHAT),
        ("/v1/completions", Api.COMPLETIONS),
        ("/v1/m/v1/embeddings", Api.EMBEDDINGS),
        ("/v1/messages?beta=true", Api.MESSAGES),
        ("/v1/responses", Api.RESPONSES),
        ("/v1/messages/count_tokens", None),
        ("/xv1/messages", None),
        ("messages", None),
    ],
)
def test_the_path_tells_the_api(path, api):
    assert api_of(path) is api


def test_a_full_conversation_translates_both_ways():
    assert to_messages(**CHAT) == MESSAGES
    assert to_chat(**MESSAGES) == CHAT


def test_the_least_request_gains_only_a_token_limit():
    turn = {"role": "user", "content": [text("hi")]}
    assert to_messages() == {"model": "m", "max_tokens": 4096, "messages": [turn]}


def test_fields_that_ask_for_nothing_are_accepted():
    neutral = {"n": 1, "presence_penalty": 0.0, "logprobs": False, "seed": None, "logit_bias": {}}
    assert to_messages(**neutral, response_format={"type": "text"}) == to_messages()
    assert to_chat(thinking={"type": "disabled"}, cache_control={"type": "ephemeral"}) == to_chat()


@pytest.mark.parametrize(("chat", "messages"), [("none",) * 2, ("auto",) * 2, ("required", "any")])
def test_tool_choice(chat, messages):
    assert to_messages(tools=CHAT["tools"], tool_choice=chat)["tool_choice"] == {"type": messages}
    assert to_chat(tools=MESSAGES["tools"], tool_choice={"type": messages})["tool_choice"] == chat


def test_cache_markers_reach_anthropic():
    marked = [text("rules") | {"cache_control": {"type": "ephemeral"}}]
    assert to_messages(messages=[{"role": "system", "content": marked}, *HELLO])["system"] == marked


def test_a_failed_tool_and_its_image_both_reach_a_chat_model():
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True}
    turn = {"role": "user", "content": [result | {"content": [text("no"), image]}]}
    assert to_chat(messages=[turn])["messages"] == [
        {"role": "tool", "tool_call_id": "a", "content": "Error: no"},
        {"role": "user", "content": [CHAT["messages"][1]["content"][2]]},
    ]


def user(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("translate", "fields", "name"),
    [
        (to_messages, {"n": 2}, "n"),
        (to_messages, {"seed": 0}, "seed"),
        (to_messages, {"logprobs": True}, "logprobs"),
        (to_messages, {"temperature": "hot"}, "temperature"),
        (to_messages, {"max_tokens": True}, "max_tokens"),
        (to_messages, {"response_format": {"type": "json_object"}}, "response_format.type"),
        (to_messages, {"tools": [{"type": "custom", "custom": {}}]}, "tools[0].type"),
        (to_messages, {"messages": [{"role": "system", "content": "x"}]}, "messages"),
        (to_messages, {"messages": "hi"}, "messages"),
        (to_messages, {"messages": [{"role": "narrator"}]}, "messages[0].role"),
        (to_messages, {"messages": [{"role": "tool"}]}, "messages[0].tool_call_id"),
        (to_messages, {"messages": [HELLO[0] | {"name": "Ann"}]}, "messages[0].name"),
        (to_messages, user({"type": "input_audio"}), "messages[0].content[0].type"),
        (
            to_messages,
            user({"type": "image_url", "image_url": {"url": "a.png"}}),
            "messages[0].content[0].image_url.url",
        ),
        (
            to_messages,
            {"messages": [{"role": "assistant", "tool_calls": [call("a", "{")]}]},
            "messages[0].tool_calls[0].function.arguments",
        ),
        (to_chat, {"top_k": 5}, "top_k"),
        (to_chat, {"max_tokens": None}, "max_tokens"),
        (to_chat, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "thinking"),
        (to_chat, {"tools": [{"type": "web_search_20250305", "name": "w"}]}, "tools[0].type"),
        (
            to_chat,
            user({"type": "image", "source": {"type": "file", "file_id": "f"}}),
            "messages[0].content[0].source.type",
        ),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(translate, fields, name):
    with pytest.raises(Untranslatable) as raised:
        translate(**fields)
    assert (raised.value.field, raised.value.status) == (name, 400)
    assert str(raised.value).startswith(f"{name} ")


def places(node):
    """Every object and list of a request, but for what is passed on unread."""
    if isinstance(node, dict | list) and node not in (SCHEMA, {"n": 1}, {}, ["END"]):
        yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from places(child)


both_directions = pytest.mark.parametrize(
    ("translate", "sample"), [(to_messages, CHAT), (to_chat, MESSAGES)], ids=["chat", "messages"]
)


@both_directions
def test_an_unknown_field_is_refused_wherever_it_stands(translate, sample):
    request = json.loads(json.dumps(sample))
    objects = [place for place in places(request) if isinstance(place, dict)]
    assert len(objects) > 20
    for place in objects:
        place["novelty"] = 1
        with pytest.raises(Untranslatable, match="novelty cannot be translated"):
            translate(**request)
        del place["novelty"]


@both_directions
def test_a_wrong_value_anywhere_is_translated_or_refused_by_name(translate, sample):
    request, refusals = json.loads(json.dumps(sample)), []
    for place in list(places(request)):
        for key in list(place) if isinstance(place, dict) else range(len(place)):
            original = place[key]
            for place[key] in (None, True, 1.5, "", "x", [], [1], [[]], {}, {"type": []}):
                try:
                    translate(**request)
                except Untranslatable as error:
                    refusals.append(error.field)
            place[key] = original
    assert len(refusals) > 400
    assert all(refusals)


@given(st.binary(max_size=30) | st.just(b"[" * 100_000))
def test_a_body_that_is_no_request_is_refused(body):
    for client in (Api.CHAT, Api.MESSAGES):
        with pytest.raises(Untranslatable):
            adapt(client, "openai-chat", body, "/", {})


def test_a_request_of_too_many_values_is_refused_but_punctuation_in_text_is_not_counted():
    with pytest.raises(Untranslatable, match="200,000 JSON values") as raised:
        to_messages(messages=[{}] * 100_001)
    assert raised.value.status == 413
    prompt = '\\",[{' * 200_000
    assert to_chat(**user(text(prompt)))["messages"][0]["content"] == prompt


def test_a_request_in_the_providers_own_dialect_is_left_alone():
    body = json.dumps(CHAT | {"seed": 1}).encode()
    request = adapt(Api.CHAT, "openai-chat", body, "/p", {})
    assert (request.body, request.set_headers, request.remove_headers) == (None, {}, ())
    with pytest.raises(Untranslatable, match="at least one message"):
        adapt(Api.CHAT, "openai-chat", b'{"model": "m", "messages": [ ]}', "/p", {})


def test_an_endpoint_that_the_provider_lacks_is_refused_with_those_it_has():
    assert not serves("messages", Api.EMBEDDINGS)
    with pytest.raises(Untranslatable, match="Call /v1/chat/completions or /v1/messages"):
        adapt(Api.EMBEDDINGS, "messages", b"{}", "/", {})


@pytest.mark.parametrize(("stream", "method"), [(True, "streamRawPredict"), (False, "rawPredict")])
def test_vertex_edits(stream, method):
    kept = MESSAGES | {"stream": stream}
    body = json.dumps(kept | {"context_management": {}, "service_tier": "auto"}).encode()
    config = {"anthropicVersion": "vertex-2023-10-16"}
    request = adapt(Api.MESSAGES, "vertex-messages", body, f"{VERTEX}:rawPredict", config)
    del kept["model"]
    assert json.loads(request.body) == kept | {"anthropic_version": "vertex-2023-10-16"}
    assert request.path == f"{VERTEX}:{method}"
    assert "anthropic-beta" in request.remove_headers


def test_vertex_without_a_version_is_not_the_clients_fault():
    with pytest.raises(Untranslatable, match="anthropicVersion") as raised:
        adapt(Api.MESSAGES, "vertex-messages", b"{}", VERTEX, {})
    assert raised.value.status == 500

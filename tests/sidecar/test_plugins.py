import email
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY

from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.dataplane.pipeline.body import Body
from maas_operator.dataplane.pipeline.config import ConfigError, shipped
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.plugins.base_model_to_header import BASE_MODEL_HEADER
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import CONFIG_MAP
from tests.sidecar.stages import chat, pipeline_of
from tests.sidecar.test_routing import FORM, form
from tests.sidecar.world import CHAT


def configuration(*plugins, response=None, **more):
    declared = [{"type": plugin} if isinstance(plugin, str) else plugin for plugin in plugins]
    request = [{"pluginRef": one.get("name", one["type"])} for one in declared]
    document = {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "PayloadProcessorConfig",
        "plugins": declared,
        "profiles": [{"name": "default", "plugins": {"request": request, "response": response}}],
    }
    return yaml.safe_dump(document | more)


def copying(field, header):
    return {
        "type": "body-field-to-header",
        "parameters": {"fieldName": field, "headerName": header},
    }


def profile(*names):
    return [{"name": "default", "plugins": {"request": [{"pluginRef": name} for name in names]}}]


GUARD = "maas-headers-guard"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is invalid"),
        ("", "is invalid"),
        (configuration(GUARD, kind="Other"), r"\$\.kind"),
        (configuration(GUARD, extra=1), "unknown field `extra`"),
        (configuration({"type": GUARD, "params": {}}), "unknown field `params`"),
        (configuration(), "has no plugins"),
        (configuration("guard"), "no plugin of type 'guard'. Use one of: api-translation"),
        (configuration("-fields"), "no plugin of type"),
        (configuration(GUARD, GUARD), "Two plugins are named"),
        (configuration(GUARD, profiles=profile("other")), "pluginRef other names no plugin"),
        (configuration(GUARD, profiles=profile(GUARD, GUARD)), "listed twice"),
        (configuration(GUARD, profiles=[]), "0 profiles"),
        (configuration(GUARD, profiles=profile(GUARD) * 2), "2 profiles"),
        (configuration(GUARD, response=[{"pluginRef": GUARD}]), "does nothing to responses"),
        (configuration(GUARD, profilePicker={"pluginRef": GUARD}), "profilePicker"),
        (configuration("body-field-to-header"), "parameters.fieldName"),
        (configuration(copying("a", ":path")), "parameters.headerName"),
        (configuration("nemo-request-guard"), "NeMo guardrails is not supported"),
        (configuration("external-metering-streaming"), "External metering is not supported"),
        (configuration("inflight-requests-scorer"), "Model selection is not supported"),
        (configuration(GUARD, datalayer={"collectors": [{}]}), "Remove datalayer"),
        (
            configuration({"type": "model-provider-resolver", "parameters": {"hubMode": True}}),
            "hub mode is not supported",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_configuration_names_its_fault(catalog, text, message):
    with pytest.raises(ConfigError, match=message):
        pipeline_of(text, catalog)


def test_translation_listed_for_responses_too_runs_once(catalog):
    edited = shipped("post") + "      response:\n        - pluginRef: api-translation\n"
    assert len(pipeline_of(edited, catalog).on_response) == 1


async def test_preprocessing_runs_before_the_profile(stages):
    text = configuration(
        copying("a", "x-out") | {"name": "first"},
        copying("b", "x-out") | {"name": "second"},
        "single-profile-picker",
        preProcessing={"plugins": [{"pluginRef": "second"}]},
        profilePicker={"pluginRef": "single-profile-picker"},
        profiles=profile("first"),
    )
    sent = await (await stages.configured(text)).request("/", b'{"a": "A", "b": "B"}')
    assert sent.headers["x-out"] == "A"


@pytest.mark.parametrize(
    ("value", "header"),
    [(b'"\xc3\xa9"', "é"), (b"12", "12"), (b"true", "true"), (b"[1, 2]", "[1,2]")],
)
async def test_any_field_can_be_copied_to_a_header(stages, value, header):
    running = await stages.configured(configuration(copying("userId", "X-User")))
    assert (await running.request("/", b'{"userId": %b}' % value)).headers["x-user"] == header
    assert (await running.request("/", b'{"userId": "a\\nb"}')).status == 400


@pytest.mark.parametrize(("body", "counter"), [(b"{}", "not_found"), (b'{"tier": ""}', "empty")])
async def test_a_missing_field_is_counted(stages, body, counter):
    def count():
        return REGISTRY.get_sample_value(f"ipp_body_field_{counter}_total", {"field": "tier"}) or 0

    running, before = await stages.configured(configuration(copying("tier", "x-tier"))), count()
    assert "x-tier" not in (await running.request("/", body, headers={"x-tier": "gold"})).headers
    assert count() == before + 1


async def test_an_adapter_gives_its_base_model(stages, catalog):
    running = await stages.shipped("default")

    async def base_of(name):
        sent = await running.request(CHAT, chat(name), headers={BASE_MODEL_HEADER: "forged"})
        assert sent.headers.get(MODEL_HEADER) == name
        return sent.headers.get(BASE_MODEL_HEADER)

    assert await base_of("lora") == ""
    catalog.put(
        CONFIG_MAP.new(Key("llm", "a"), data={"baseModel": "base", "adapters": "[lora, 1]"})
    )
    catalog.put(CONFIG_MAP.new(Key("llm", "b"), data={"baseModel": "bad", "adapters": "{"}))
    names = [" lora ", "1", "base", "bad", None]
    assert [await base_of(name) for name in names] == ["base", "base", "base", "", None]
    catalog.remove(CONFIG_MAP, Key("llm", "a"))
    assert await base_of("lora") == ""


async def test_the_guard_can_strip_routing_headers(stages):
    text = configuration({"type": GUARD, "parameters": {"stripRoutingHeaders": True}})
    sent = await (await stages.configured(text)).request("/", headers={MODEL_HEADER: "a", "b": "c"})
    assert sent.headers.keys() == {":method", ":path", "b"}


@pytest.mark.parametrize("path", [CHAT, f"{CHAT}/?a=b", "/v1/completions"])
@pytest.mark.parametrize("options", [None, {}, {"include_usage": False, "other": 1}])
async def test_a_stream_asks_for_usage(post, path, options):
    sent = await post.request(f"/llm/small{path}", chat(stream=True, stream_options=options))
    assert sent.json["stream_options"] == (options or {}) | {"include_usage": True}


@pytest.mark.parametrize(
    "fields",
    [
        {"stream": True, "Stream_Options": {}},
        {"STREAM": True, "Stream_Options": {"include_usage": True}},
        {"stream": True, "stream_options": {"include_usage": True, "Include_Usage": False}},
    ],
)
async def test_no_spelling_of_a_field_turns_usage_off(post, fields):
    sent = await post.request(f"/llm/small{CHAT}", chat(**fields))
    assert sent.json == json.loads(chat(stream=True, stream_options={"include_usage": True}))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages", chat(stream=True)),
        ("/v1/responses", chat(stream=True)),
        (CHAT, chat(stream=False)),
        (CHAT, chat(stream=None)),
        (CHAT, chat(stream=True, stream_options={"include_usage": True})),
    ],
)
async def test_other_requests_gain_no_stream_options(post, path, body):
    assert (await post.request(f"/llm/small{path}", body)).body == body


async def test_only_a_models_response_is_kept_uncompressed(post):
    gzip = {"accept-encoding": "gzip"}
    assert (
        "accept-encoding" not in (await post.request("/llm/small/x", b"{}", headers=gzip)).headers
    )
    assert "accept-encoding" in (await post.request("/shop", b"{}", headers=gzip)).headers


async def test_the_answer_to_a_preflight_is_left_alone(post):
    peer = post.peer()
    await peer.request("/llm/small/v1/messages", headers={":method": "OPTIONS"})
    assert (await peer.respond(headers={":status": "204"})).headers[":status"] == "204"


async def test_only_published_models_label_a_metric(post):
    for path in (f"/llm/small{CHAT}", CHAT):
        peer = post.peer()
        await peer.request(path, chat("made-up"))
        await peer.respond(b"{}")
    (family,) = (one for one in REGISTRY.collect() if one.name == "ipp_request_ttft_seconds")
    labels = {sample.labels["model"] for sample in family.samples}
    assert "llm/small" in labels
    assert all(label.startswith("llm/") for label in labels)


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.text('abcé☃"\\'), _JSON), st.text(), st.booleans())
def test_setting_a_field_changes_that_field_alone(fields, model, escaped):
    body = Body(json.dumps(fields, ensure_ascii=escaped).encode())
    body.set("model", model)
    assert list(json.loads(body.data).items()) == [*fields.items(), ("model", model)]


@given(st.data())
def test_a_damaged_form_is_refused_or_read_as_the_email_parser_reads_it(data):
    whole = form((b"file", b"audio"), (b"model", b"small"))
    start = data.draw(st.integers(0, len(whole)))
    filler = data.draw(st.sampled_from([b"", b"--XX", b"\r\n", b'"', b"--XX--", b"\n"]))
    damaged = whole[:start] + filler + whole[start + data.draw(st.integers(0, 6)) :]
    try:
        model = Body(damaged, FORM["content-type"]).get("model")
    except Refused:
        return
    if model is not None:
        head = f"Content-Type: {FORM['content-type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(head + damaged).get_payload()
        named = [
            one for one in parts if one.get_param("name", header="content-disposition") == "model"
        ]
        assert [one.get_payload() for one in named] == [model]

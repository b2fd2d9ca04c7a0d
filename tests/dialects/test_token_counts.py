"""Token counts from an estimate, or from a `usage` object that deviates from the API."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maas_operator.dataplane.dialects.apis import Api
from maas_operator.dataplane.dialects.estimates import ATTACHMENT_TOKENS, prompt_tokens
from maas_operator.dataplane.dialects.replies import open_reply
from maas_operator.dataplane.enforcement import calls
from maas_operator.dataplane.pipeline.body import Body
from maas_operator.dataplane.pipeline.exchange import Exchange, Headers

BASE64 = "A" * 100_000
DATA_URL = f"data:image/png;base64,{BASE64}"
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "data": BASE64}}


def build_request(field, part):
    return json.dumps({field: [{"role": "user", "content": [part]}]}).encode()


def count_reported_tokens(usage, api=Api.CHAT, is_stream=False):
    content_type = "text/event-stream" if is_stream else "application/json"
    reply = open_reply(api, api, 200, content_type, prompt_tokens=70, for_kuadrant=False)
    payload = json.dumps({"choices": [], "usage": usage}).encode()
    reply.feed(b"data: %b\n\ndata: [DONE]\n\n" % payload if is_stream else payload)
    reply.finish()
    return reply.usage


@pytest.mark.parametrize(
    ("field", "part"),
    [
        ("messages", {"type": "image_url", "image_url": {"url": DATA_URL}}),
        ("messages", {"type": "input_audio", "input_audio": {"data": BASE64}}),
        ("messages", {"type": "file", "file": {"file_data": DATA_URL}}),
        ("messages", IMAGE_BLOCK),
        ("messages", {"type": "tool_result", "content": [IMAGE_BLOCK]}),
        ("input", {"type": "input_image", "image_url": DATA_URL}),
        ("input", {"type": "input_file", "file_data": DATA_URL}),
    ],
)
def test_an_attachment_counts_less_than_its_base64(field, part):
    assert 0 < prompt_tokens(build_request(field, part)) - ATTACHMENT_TOKENS < 50


@pytest.mark.parametrize(
    "request_body",
    [
        {"tools": [{"function": {"parameters": {"type": "base64", "data": BASE64}}}]},
        {"tools": [{"function": {"parameters": {"content": [IMAGE_BLOCK]}}}]},
        {"messages": [{"content": [{"type": "tool_use", "input": IMAGE_BLOCK}]}]},
        {"messages": [{"content": [{"type": "text", "text": DATA_URL}]}]},
        {"messages": [{"content": json.dumps(IMAGE_BLOCK)}]},
    ],
)
def test_text_that_resembles_an_attachment_counts_in_full(request_body):
    assert prompt_tokens(json.dumps(request_body).encode()) > len(BASE64) // 4


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 9000.0, "completion_tokens": 1000.0, "total_tokens": 1e4},
        {"prompt_tokens": "9000", "completion_tokens": "1000"},
        {"prompt_tokens": 9000, "completion_tokens": 1000, "total_tokens": "many"},
        {"prompt_tokens": 9000, "completion_tokens": 1000, "prompt_tokens_details": []},
        {"total_tokens": 10_000, "prompt_tokens_details": {"cached_tokens": -1}},
    ],
)
def test_the_valid_counts_of_a_report_are_charged(usage, is_stream):
    counted = count_reported_tokens(usage, is_stream=is_stream)
    assert (counted.total, counted.estimated) == (10_000, False)


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 9)
    | st.floats(-9, 9)
    | st.text("1e.-n", max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("cached_tokens"), inner),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(["total_tokens", "prompt_tokens_details"]), JSON_VALUES))
def test_no_other_field_hides_valid_counts(other_fields):
    usage = {"prompt_tokens": 9000, "completion_tokens": 1000} | other_fields
    assert count_reported_tokens(usage).total == 10_000


def test_a_minute_of_audio_costs_600_tokens():
    assert count_reported_tokens({"type": "duration", "seconds": 60}, api=None).total == 600


def test_an_uploaded_file_is_reserved_as_audio():
    one_minute = b"\0" * 16_000 * 60
    disposition = b'Content-Disposition: form-data; name="file"; filename="a.mp3"'
    form = b"--XX\r\n%b\r\n\r\n%b\r\n--XX--\r\n" % (disposition, one_minute)
    exchange = Exchange(Headers({}))
    exchange.endpoint = "/v1/audio/transcriptions"
    exchange.body = Body(form, "multipart/form-data; boundary=XX")
    assert 600 <= calls.reservation(exchange) - calls.DEFAULT_OUTPUT_TOKENS < 650

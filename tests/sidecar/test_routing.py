"""Which model a request reaches, through both stages as they are shipped."""

import json
import random
import re
from collections import Counter

import pytest

from maas_operator.dataplane.external.upstreams import PROVIDER_HEADER
from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import EXTERNAL_MODEL, EXTERNAL_PROVIDER, HTTP_ROUTE, MODEL_REF
from tests.sidecar import world
from tests.sidecar.stages import Gateway, chat
from tests.sidecar.world import CHAT, KEYS

SMALL = f"/llm/small{CHAT}"
ALIAS = "publishers/llm/models/org/small"
FORM = {"content-type": "multipart/form-data; boundary=XX"}


def form(*fields):
    parts = (
        b'--XX\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n' % field
        for field in fields
    )
    return b"".join(parts) + b"--XX--\r\n"


@pytest.mark.parametrize("name", [ALIAS, "llm/small", "small", "org/small"])
@pytest.mark.parametrize("path", [CHAT, SMALL, f"/{ALIAS}{CHAT}"])
async def test_every_name_of_an_internal_model_gives_the_same_request(gateway, path, name):
    sent = await gateway.request(path, chat(name))
    assert (sent.headers[":path"], sent.headers[MODEL_HEADER]) == (SMALL, ALIAS)
    assert sent.json["model"] == "org/small"


@pytest.mark.parametrize(
    ("path", "name"),
    [(CHAT, name) for name in ("llm/gpt", "gpt", "gpt-public")]
    + [(f"/llm/gpt{CHAT}?key=mine", name) for name in ("gpt", "gpt-public", "gpt-target", None)],
)
async def test_every_name_of_an_external_model_gives_the_same_request(gateway, path, name):
    sent = await gateway.request(path, chat(name))
    assert sent.json["model"] == "gpt-target"
    assert sent.headers.items() >= {
        (":path", CHAT),
        (MODEL_HEADER, "llm/gpt"),
        (PROVIDER_HEADER, "openai"),
        ("authorization", f"Bearer {KEYS['openai']}"),
    }


@pytest.mark.parametrize("stage", ["gateway", "post"])
class TestThePathDecides:
    """Also when the first stage has failed open."""

    @pytest.fixture
    def entry(self, stage, gateway):
        return gateway if stage == "gateway" else gateway.post

    @pytest.mark.parametrize("other", ["gpt", "llm/gpt", "premium"])
    async def test_for_an_internal_model(self, entry, other):
        forged = {MODEL_HEADER: "llm/gpt", PROVIDER_HEADER: "openai"}
        sent = await entry.request(SMALL, chat(other), headers=forged)
        assert (sent.headers[":path"], sent.headers[MODEL_HEADER]) == (SMALL, ALIAS)
        assert not {PROVIDER_HEADER, "authorization"} & sent.headers.keys()

    @pytest.mark.parametrize("other", ["claude", "claude-target", "small", "gpt-5-pro"])
    async def test_for_an_external_model(self, entry, other):
        answer = await entry.request(f"/llm/gpt{CHAT}", chat(other))
        assert answer.status == 404
        assert "llm/gpt" in answer.error

    async def test_over_forged_headers(self, entry):
        forged = {MODEL_HEADER: "llm/claude", PROVIDER_HEADER: "anthropic"}
        sent = await entry.request(f"/llm/gpt{CHAT}", chat("gpt"), headers=forged)
        assert (sent.headers[MODEL_HEADER], sent.headers[PROVIDER_HEADER]) == ("llm/gpt", "openai")

    @pytest.mark.parametrize(
        "endpoint",
        [
            f"/../premium{CHAT}",
            f"/%2e%2e/premium{CHAT}",
            f"/..;/premium{CHAT}",
            f"/{CHAT}",
            "/v1/./chat/completions",
            "/v1/chat%2Fcompletions",
            "/v1/chat/%63ompletions",
            "/v1/chat\\completions",
            f"{CHAT}#x",
            f"{CHAT}//",
        ],
    )
    async def test_and_must_be_plain(self, entry, endpoint):
        answer = await entry.request(f"/llm/small{endpoint}", chat("small", stream=True))
        assert (answer.status, answer.json["error"]["code"]) == (400, "invalid_path")

    @pytest.mark.parametrize("path", [f"/llm/small2{CHAT}", f"//llm/small{CHAT}", "/tokenize"])
    async def test_or_no_header_routes_a_path_outside_v1(self, entry, path):
        sent = await entry.request(path, chat(ALIAS), headers={MODEL_HEADER: ALIAS})
        assert sent.headers[":path"] == path
        assert MODEL_HEADER not in sent.headers


async def test_routing_by_body_cannot_climb_out_of_the_models_prefix(pre):
    assert (await pre.request(f"/v1/../../premium{CHAT}", chat("small"))).status == 400


@pytest.mark.parametrize("chunks", [(), (chat(),), (chat(""),), (b"not json",)])
async def test_the_first_stage_never_keeps_a_clients_routing_headers(pre, chunks):
    forged = {MODEL_HEADER: ALIAS, PROVIDER_HEADER: "openai"}
    sent = await pre.request("/v1/other", *chunks, headers=forged)
    assert not forged.keys() & sent.headers.keys()


async def test_after_authorization_the_header_decides_and_not_the_body(post):
    sent = await post.request(CHAT, chat("gpt"), headers={MODEL_HEADER: ALIAS})
    assert (sent.headers[":path"], sent.headers[MODEL_HEADER]) == (CHAT, ALIAS)
    assert "authorization" not in sent.headers
    assert (
        await post.request(CHAT, chat("claude"), headers={MODEL_HEADER: "llm/gpt"})
    ).status == 404


async def test_after_authorization_the_body_alone_routes_nowhere(post):
    answer = await post.request(CHAT, chat("gpt"))
    assert answer.status == 503
    assert f"/llm/gpt{CHAT}" in answer.error


@pytest.mark.parametrize("name", ["elsewhere", "llm/elsewhere", "nonesuch", "gpt-target"])
async def test_a_name_of_no_model_on_this_gateway_resolves_nothing(gateway, name):
    sent = await gateway.request(CHAT, chat(name))
    assert (sent.headers[":path"], sent.body) == (CHAT, chat(name))
    assert "authorization" not in sent.headers


async def test_an_adapter_keeps_its_name(gateway):
    assert (await gateway.request(SMALL, chat("my-lora"))).body == chat("my-lora")
    sent = await gateway.request(CHAT, chat("publishers/llm/models/my/lora"))
    assert sent.headers[MODEL_HEADER] == "publishers/llm/models/my/lora"
    assert sent.json["model"] == "my/lora"


@pytest.mark.parametrize("path", [CHAT, SMALL, f"/llm/gpt{CHAT}"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"model": "small", "model": "gpt"}', "`model` twice"),
        (b'{"model": "small", "m\\u006fdel": "gpt"}', "`model` twice"),
        (b'{"model": "small", "MODEL": "gpt"}', "`model` twice"),
        ('{"stream": false, "\u017ftream": true}'.encode(), "`stream` twice"),
        (chat(5), "`model` must be a string"),
        (chat(["gpt"]), "`model` must be a string"),
        (chat("a\r\nx-evil: 1"), "`model` must be a string"),
        (chat("a" * 2000), "`model` must be a string"),
        (b'{"model": "\xff"}', "`model` cannot be read"),
        (b'{"model": "\\ud800"}', "JSON object|`model`"),
        (chat("gpt", stream="yes"), "`stream` must be"),
        (chat("gpt", stream=1), "`stream` must be"),
        (chat("gpt", stream=True, stream_options="no"), "`stream_options` must be"),
        (b"\xef\xbb\xbf" + chat("gpt"), "byte-order mark"),
        (chat("gpt").decode().encode("utf-16"), "byte-order mark"),
        (chat("gpt") + chat("claude"), "not a JSON object"),
        (chat("gpt", stream=[{}] * 100_000), "`stream` is over"),
        (chat("gpt", **dict.fromkeys(map(str, range(10_000)))), "over 10000 fields"),
        (b'{"a":' * 100_000, "not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_body_is_a_400_that_names_the_cause(gateway, path, body, cause):
    answer = await gateway.request(path, body, headers={"content-type": "text/plain"})
    assert answer.status == 400
    assert re.search(cause, answer.error)


@pytest.mark.parametrize("path", [CHAT, SMALL])
async def test_a_compressed_body_cannot_hide_its_fields(gateway, path):
    answer = await gateway.request(path, b"\x1f\x8b", headers={"content-encoding": "gzip"})
    assert answer.status == 415


async def test_a_charset_and_text_beyond_ascii_change_nothing(gateway):
    body = '{"model":"small","messages":[{"content":"Équipe ☃ 🙂"}]}'
    headers = {"content-type": "application/json; charset=utf-8"}
    sent = await gateway.request(CHAT, body.encode(), headers=headers)
    assert sent.body.decode() == body.replace("small", "org/small")


async def test_a_rewrite_keeps_order_and_numbers(gateway):
    body = b'{"z":9007199254740993,"model":"small","a":[1.10, 1e400]}'
    assert (await gateway.request(CHAT, body)).body == body.replace(b"small", b"org/small")


@pytest.mark.parametrize(
    "body", [b"plain", b'{"model": 3}', b'{"model": "\xff"}', b'{"a":1,"a":2}', b"[1]", b""]
)
async def test_other_applications_bodies_pass(gateway, body):
    sent = await gateway.request("/shop/cars%2F1", body)
    assert (sent.status, sent.body) == (0, body)


async def test_a_form_is_routed_by_its_model(gateway):
    audio = (b"file", b"\x00\xff\r\n--X" * 1000)
    path = "/v1/audio/transcriptions"
    sent = await gateway.request(path, form(audio, (b"model", b"small")), headers=FORM)
    assert sent.headers[":path"] == f"/llm/small{path}"
    assert sent.body == form(audio, (b"model", b"org/small"))


@pytest.mark.parametrize(
    "body",
    [
        form((b"model", b"small"), (b"Model", b"premium")),
        form((b"model", b"small"))[:-10],
        form((b"model", b"small")) + form((b"model", b"premium")),
        form((b"model", b"small"), (b'x"; name="model', b"premium")),
        form(*[(b"part", b"")] * 1001),
    ],
    ids=["twice", "cut", "epilogue", "two names", "many parts"],
)
async def test_an_ambiguous_form_is_refused(gateway, body):
    answer = await gateway.request("/llm/small/v1/audio/transcriptions", body, headers=FORM)
    assert (answer.status, answer.json["error"]["code"]) == (400, "invalid_form")


async def test_a_form_with_an_oversized_content_type_is_refused(gateway):
    headers = {"content-type": f'{FORM["content-type"]}; a="{";" * 300}"'}
    body = form((b"model", b"small"))
    answer = await gateway.request("/llm/small/v1/audio/transcriptions", body, headers=headers)
    assert (answer.status, answer.json["error"]["code"]) == (400, "invalid_form")
    assert "longer than 256 characters" in answer.json["error"]["message"]


@pytest.mark.parametrize(
    ("path", "chunks"),
    [
        ("/v1/models", ()),
        (CHAT, ()),
        ("/v1/files", (chat("gpt"),)),
        (f"/v1/files{CHAT}", (chat("gpt"),)),
        ("/v1/embeddings", (chat("gpt"),)),
    ],
)
async def test_a_providers_key_opens_only_the_models_endpoint(gateway, path, chunks):
    answer = await gateway.request(f"/llm/gpt{path}", *chunks)
    assert (answer.status, answer.json["error"]["code"]) == (400, "unsupported_endpoint")


async def test_a_field_that_cannot_be_translated_is_named(gateway):
    answer = await gateway.request(CHAT, chat("claude", logit_bias={"1": 2}))
    assert (answer.status, answer.json["error"]["param"]) == (400, "logit_bias")


async def test_providers_are_drawn_by_weight_each_with_its_own_key(gateway):
    random.seed(1)
    drawn = Counter()
    for _ in range(200):
        sent = await gateway.request(CHAT, chat("mixed"))
        provider = sent.headers[PROVIDER_HEADER]
        drawn[provider] += 1
        assert sent.json["model"] == f"on-{provider}"
        assert [name for name, key in KEYS.items() if key in json.dumps(sent.headers)] == [provider]
    assert drawn.keys() == {"openai", "azure"}
    assert 130 < drawn["openai"] < 170


async def test_a_provider_that_the_route_lacks_is_not_drawn(gateway, catalog):
    refs = world.ref("openai", "gpt-target"), world.ref("azure", "new", weight=100)
    catalog.put(world.external("gpt", *refs)[0])
    for _ in range(10):
        assert (await gateway.request(CHAT, chat("gpt"))).headers[PROVIDER_HEADER] == "openai"


async def test_edits_leave_nothing_stale(gateway, catalog):
    async def call(name="gpt"):
        return await gateway.request(CHAT, chat(name))

    assert PROVIDER_HEADER in (await call("gpt-public")).headers
    catalog.put(world.external("gpt", world.ref("openai", "gpt-target"), modelName="renamed")[0])
    assert PROVIDER_HEADER not in (await call("gpt-public")).headers
    assert PROVIDER_HEADER in (await call("renamed")).headers
    catalog.put(world.external("gpt", world.ref("openai", "gpt-target", weight=0))[0])
    assert (await call()).status == 400
    catalog.remove(EXTERNAL_PROVIDER, Key("llm", "openai"))
    assert (await call()).status == 503
    for kind in (EXTERNAL_MODEL, HTTP_ROUTE, MODEL_REF):
        catalog.remove(kind, Key("llm", "gpt"))
    assert (await call()).body == chat("gpt")


async def test_equal_names_in_two_namespaces_stay_apart(stages):
    twin = world.internal("gpt", "twin", namespace="team")
    stages.catalog = world.catalog_of(*twin)
    gateway = Gateway(await stages.shipped("pre"), await stages.shipped("post"))
    assert (await gateway.request(CHAT, chat("team/gpt"))).json["model"] == "twin"
    assert (await gateway.request(CHAT, chat("llm/gpt"))).json["model"] == "gpt-target"

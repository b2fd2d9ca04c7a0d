"""Each provider gets its own credentials, and nothing of the caller's."""

import asyncio
import hashlib
import hmac
import json

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from structlog.testing import capture_logs

from maas_operator.dataplane.extproc.google_tokens import SCOPE
from maas_operator.kube import certificates, tls
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import SECRET
from maas_operator.sandbox.process import LOOPBACK, free_port
from tests.sidecar import world
from tests.sidecar.stages import chat
from tests.sidecar.world import AWS, CHAT, KEYS
from tests.support.waiting import wait_until_async

CALLERS = dict.fromkeys(
    [
        *("authorization", "x-api-key", "api-key", "cookie", "proxy-authorization"),
        *("x-maas-username", "x-maas-group", "x-maas-subscription", "x-maas-anything"),
        *("openai-organization", "x-amz-security-token", "x-goog-user-project"),
    ],
    "the-callers",
)
ACCOUNT_KEY = rsa.generate_private_key(65537, 2048)


def credentials_in(headers):
    return {name: value for name, value in headers.items() if name in CALLERS or "secret" in value}


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        (world.provider("openai"), {"authorization": "Bearer KEY"}),
        (world.provider("openai", "anything", "simple"), {"authorization": "Bearer KEY"}),
        (world.provider("openai", "anthropic"), {"x-api-key": "KEY"}),
        (world.provider("openai", "azure-openai"), {"api-key": "KEY"}),
        (world.provider("openai", authHeaderName="X-Key"), {"x-key": "KEY"}),
        (world.provider("openai", authHeaderName="X-K", authValuePrefix="T "), {"x-k": "T KEY"}),
        (world.provider("openai", authValuePrefix="T "), {"authorization": "Bearer KEY"}),
    ],
)
async def test_an_api_key_replaces_all_that_is_the_callers(gateway, catalog, provider, expected):
    catalog.put(provider)
    sent = await gateway.request(CHAT, chat("gpt"), headers=CALLERS)
    assert credentials_in(sent.headers) == {
        name: value.replace("KEY", KEYS["openai"]) for name, value in expected.items()
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (world.secret("openai", labelled=False, **{"api-key": "secret"}), "no Secret llm/openai"),
        (world.secret("openai", other="secret"), "lacks api-key"),
        (world.secret("openai", **{"api-key": "secret\r\nx: y"}), "control character"),
        (world.provider("openai", authHeaderName="x-gateway-model-name"), "authHeaderName"),
        (world.provider("openai", authHeaderName=":path"), "authHeaderName"),
    ],
)
async def test_unusable_credentials_are_a_500_and_a_log_line(gateway, catalog, change, cause):
    catalog.put(change)
    with capture_logs() as logged:
        answer = await gateway.request(CHAT, chat("gpt"))
    assert answer.status == 500
    assert cause in logged[0]["cause"]
    assert "secret" not in answer.error + str(logged)


def signature(sent, host, region):
    """AWS Signature Version 4, step by step."""
    signed = sent.headers["authorization"].split("SignedHeaders=")[1].split(",")[0]
    headers, stamp = sent.headers | {"host": host}, sent.headers["x-amz-date"]
    listed = "".join(f"{name}:{headers[name]}\n" for name in signed.split(";"))
    digest = hashlib.sha256(sent.body).hexdigest()
    canonical = "\n".join(["POST", sent.headers[":path"], "", listed, signed, digest])
    scope = [stamp[:8], region, "bedrock", "aws4_request"]
    hashed = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{AWS['aws-secret-access-key']}".encode()
    for part in [*scope, "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), hashed])]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join([AWS["aws-access-key-id"], *scope])
    return (
        f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={signed}, Signature={key.hex()}"
    )


@pytest.mark.parametrize("token", [{}, {"aws-session-token": "session"}])
async def test_sigv4_signs_the_bytes_that_are_sent(gateway, catalog, token):
    catalog.put(world.secret("bedrock", **AWS, **token))
    body = b'{"seed": 9007199254740993, ' + chat("nova", stream=True)[1:]
    sent = await gateway.request(CHAT, body, headers=CALLERS)
    host = "bedrock-runtime.eu-west-1.amazonaws.com"
    assert sent.headers["authorization"] == signature(sent, host, "eu-west-1")
    assert "content-type;host;x-amz-content-sha256;x-amz-date" in sent.headers["authorization"]
    assert sent.headers.get("x-amz-security-token") == token.get("aws-session-token")
    assert not {"the-callers", AWS["aws-secret-access-key"]} & set(sent.headers.values())


async def test_sigv4_needs_a_service(gateway, catalog):
    host = "bedrock-runtime.eu-west-1.amazonaws.com"
    catalog.put(world.provider("bedrock", auth="sigv4", endpoint=host))
    with capture_logs() as logged:
        assert (await gateway.request(CHAT, chat("nova"))).status == 500
    assert "config.service" in logged[0]["cause"]


class Issuer:
    """Google's token endpoint, on loopback."""

    def __init__(self):
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}/token"
        self.claims, self.status, self.lifetime = [], 200, 3600
        self.gate = asyncio.Event()

    async def grant(self, request):
        form = await request.post()
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        claims = jwt.decode(
            form["assertion"], ACCOUNT_KEY.public_key(), ["RS256"], audience=self.url
        )
        self.claims.append(claims)
        answer = {"access_token": f"token-{len(self.claims)}", "expires_in": self.lifetime}
        if claims["iss"] == "slow":
            await self.gate.wait()
        return web.json_response(answer, status=self.status)

    def account(self, email="robot", **changes):
        pem = ACCOUNT_KEY.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        key = {"client_email": email, "private_key": pem.decode(), "token_uri": self.url} | changes
        return world.secret("vertex", **{"gcp-service-account-json": json.dumps(key)})


@pytest.fixture
async def issuer(catalog, monkeypatch, tmp_path):
    authority, issuer = certificates.make_authority("test"), Issuer()
    authority.write(tmp_path)
    monkeypatch.setenv("TRUSTED_CA_FILE", str(tmp_path / certificates.CERTIFICATE_FILE))
    application = web.Application()
    application.router.add_post("/token", issuer.grant)
    runner = web.AppRunner(application)
    await runner.setup()
    context = tls.in_memory(certificates.issue(authority, [LOOPBACK]))
    await web.TCPSite(runner, LOOPBACK, issuer.port, ssl_context=context).start()
    catalog.put(issuer.account())
    yield issuer
    await runner.cleanup()


async def vertex(gateway, **fields):
    return await gateway.request(CHAT, chat("on-vertex", **fields), headers=CALLERS)


async def test_calls_share_one_google_token(gateway, issuer):
    calls = await asyncio.gather(*(vertex(gateway) for _ in range(3)))
    for sent in [*calls, await vertex(gateway, stream=True)]:
        assert credentials_in(sent.headers) == {"authorization": "Bearer token-1"}
    assert sent.headers[":path"].endswith(
        "/p1/locations/eu/publishers/anthropic/models/claude@1:streamRawPredict"
    )
    assert [(claims["iss"], claims["scope"]) for claims in issuer.claims] == [("robot", SCOPE)]


async def test_an_expired_google_token_is_renewed(gateway, issuer):
    issuer.lifetime = 0
    await vertex(gateway)
    assert (await vertex(gateway)).headers["authorization"] == "Bearer token-2"


async def test_a_slow_account_holds_up_no_other(gateway, catalog, issuer):
    catalog.put(issuer.account("slow"))
    slow = asyncio.ensure_future(vertex(gateway))
    await wait_until_async(lambda: issuer.claims)
    catalog.put(issuer.account("quick"))
    assert (await vertex(gateway)).headers["authorization"] == "Bearer token-2"
    issuer.gate.set()
    assert (await slow).headers["authorization"] == "Bearer token-1"


@pytest.mark.parametrize("fault", ["refusal", "key", "plain text", "certificate", "missing"])
async def test_a_failed_google_sign_in_is_a_500(gateway, catalog, issuer, monkeypatch, fault):
    issuer.status = 400 if fault == "refusal" else 200
    if fault == "key":
        catalog.put(issuer.account(private_key="secret"))
    elif fault == "plain text":
        catalog.put(issuer.account(token_uri=issuer.url.replace("https", "http")))
    elif fault == "certificate":
        monkeypatch.delenv("TRUSTED_CA_FILE")
    elif fault == "missing":
        catalog.remove(SECRET, Key("llm", "vertex"))
    with capture_logs() as logged:
        answer = await vertex(gateway)
    assert (answer.status, answer.json["error"]["code"]) == (500, "provider_credentials")
    assert "PRIVATE KEY" not in str(logged)
    assert len(issuer.claims) == (fault == "refusal")

"""Each outbound client, against servers with a private CA and behind an egress proxy."""

import asyncio
import base64
import json
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from kubernetes.config import incluster_config
from structlog.testing import capture_logs

from maas_operator.api.storage.database import Database, DatabaseDownError
from maas_operator.controller.revocation import revoke_keys
from maas_operator.dataplane.extproc.enforcement.script import Script, ScriptError
from maas_operator.dataplane.extproc.google_tokens import GoogleTokens
from maas_operator.dataplane.keys import SyncRequest
from maas_operator.identity.oidc import OidcTokens
from maas_operator.identity.remote import KeyService
from maas_operator.identity.verdicts import UnavailableError
from maas_operator.kube import certificates, tls
from maas_operator.kube.client import connect
from maas_operator.kube.http import serving
from maas_operator.resources.tenant import Oidc
from maas_operator.sandbox.process import LOOPBACK, free_port
from maas_operator.traces import exporting_provider
from tests.support.issuer import Issuer
from tests.support.private_network import (
    EgressProxy,
    TlsPostgres,
    TlsValkey,
    create_private_ca,
)

AUTHORITY = create_private_ca()
EXTERNAL_HOST = "oauth.example.test"
DIRECT_HOSTS = ["sso", "sso.auth.svc", "sso.auth.svc.cluster.local", "localhost", LOOPBACK]


class LoopbackResolver(aiohttp.ThreadedResolver):
    async def resolve(self, host, port=0, family=0):
        results = await super().resolve(LOOPBACK, port, family)
        return [result | {"hostname": host} for result in results]


@pytest.fixture(autouse=True)
def _client_environment(monkeypatch):
    """Resolve every host to loopback, and use the default TLS flags of Python 3.13 and newer."""
    create_default_context = ssl.create_default_context

    def create_strict_context(*arguments, **options):
        context = create_default_context(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", LoopbackResolver)
    for name in "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("servers")
    with ExitStack() as stack:
        yield SimpleNamespace(
            postgres=stack.enter_context(TlsPostgres(directory, AUTHORITY)),
            valkey=stack.enter_context(TlsValkey(directory / "valkey", AUTHORITY)),
            issuer=stack.enter_context(Issuer(directory / "issuer", AUTHORITY, EXTERNAL_HOST)),
        )


@pytest.fixture
def ca_file(tmp_path):
    path = tmp_path / "ca.crt"
    path.write_bytes("# Főtanúsítvány\n".encode() + AUTHORITY.certificate)
    return path


@pytest.fixture
def trusted_ca_file(ca_file, monkeypatch):
    monkeypatch.setenv("TRUSTED_CA_FILE", str(ca_file))
    return ca_file


@pytest.fixture
def proxy(monkeypatch):
    with EgressProxy().serve() as running:
        monkeypatch.setenv("HTTPS_PROXY", running.url)
        yield running


@pytest.fixture
async def https_server():
    """Responds to any path with a body that suits each client, and records the paths."""
    server = SimpleNamespace(port=free_port(), paths=[])

    async def handle_request(request):
        server.paths.append(request.path)
        await request.read()
        return web.json_response({"access_token": "token", "expires_in": 60})

    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handle_request)
    hosts = [EXTERNAL_HOST, *DIRECT_HOSTS]
    context = tls.in_memory(certificates.issue(AUTHORITY, hosts))
    async with serving(application, (LOOPBACK, server.port), context):
        yield server


async def query_postgres(url):
    database = Database(1)
    await database.open(url)
    try:
        return await database.fetch("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    finally:
        await database.close()


async def verify_oidc_token(issuer):
    return await OidcTokens().verify(issuer.token("ann"), Oidc.model_validate(issuer.settings))


async def fetch_google_token(issuer, host, port):
    private_key = issuer.key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "client_email": "robot",
        "private_key": private_key.decode(),
        "token_uri": f"https://{host}:{port}/token",
    }
    return await GoogleTokens().get(json.dumps(account))


async def test_postgres_verify_full_uses_trusted_ca_file(servers, trusted_ca_file):
    assert await query_postgres(servers.postgres.tls_url) == [(True,)]


async def test_postgres_verify_full_checks_the_host_name(servers, trusted_ca_file):
    with pytest.raises(DatabaseDownError, match="Hostname mismatch"):
        await query_postgres(servers.postgres.tls_url.replace(LOOPBACK, "localhost"))


async def test_postgres_sslrootcert_replaces_trusted_ca_file(servers, trusted_ca_file, tmp_path):
    create_private_ca().write(tmp_path)
    url = f"{servers.postgres.tls_url}&sslrootcert="
    assert await query_postgres(f"{url}{trusted_ca_file}") == [(True,)]
    with pytest.raises(DatabaseDownError, match="certificate verify failed"):
        await query_postgres(f"{url}{tmp_path / certificates.CERTIFICATE_FILE}")


@pytest.mark.parametrize(
    ("sslmode", "expected_message"),
    [("verify-full", "certificate verify failed"), ("verify-ca", "root certificate file")],
)
async def test_postgres_error_names_the_tls_failure(servers, sslmode, expected_message):
    with pytest.raises(DatabaseDownError, match=expected_message):
        await query_postgres(servers.postgres.tls_url.replace("verify-full", sslmode))


async def test_valkey_accepts_ssl_ca_certs_without_key_usage(servers, ca_file):
    script = Script(f"{servers.valkey.tls_url}?ssl_ca_certs={ca_file}", b"return ARGV[1]")
    assert await script.run(b"echo") == b"echo"
    await script.close()


async def test_valkey_reloads_trusted_ca_file_on_reconnect(servers, trusted_ca_file):
    script = Script(servers.valkey.tls_url, b"return ARGV[1]")
    assert await script.run(b"echo") == b"echo"
    await script.close()
    trusted_ca_file.write_bytes(create_private_ca().certificate)
    with pytest.raises(ScriptError, match="certificate verify failed"):
        await script.run(b"echo")


async def test_oidc_reloads_trusted_ca_file(servers, trusted_ca_file):
    assert (await verify_oidc_token(servers.issuer)).name == "ann"
    trusted_ca_file.write_bytes(create_private_ca().certificate)
    with pytest.raises(UnavailableError):
        await verify_oidc_token(servers.issuer)


async def test_revocation_accepts_ca_without_key_usage(https_server):
    url = f"https://{LOOPBACK}:{https_server.port}"
    await revoke_keys(url, "research", AUTHORITY.certificate.decode(), None)
    assert https_server.paths == ["/internal/v1/tenants/research/api-keys"]


async def test_key_sync_trusts_only_its_own_ca_file(https_server, trusted_ca_file, tmp_path):
    create_private_ca().write(tmp_path)
    async with aiohttp.ClientSession() as session:
        for path, expected_message in (
            (trusted_ca_file, "missing required field"),
            (tmp_path / certificates.CERTIFICATE_FILE, "certificate verify failed"),
        ):
            key_service = KeyService(session, f"https://{LOOPBACK}:{https_server.port}", path)
            with pytest.raises(UnavailableError, match=expected_message):
                await key_service.sync(SyncRequest(None, []))
    assert len(https_server.paths) == 1


async def test_span_exporter_uses_trusted_ca_file(https_server, trusted_ca_file, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"https://{LOOPBACK}:{https_server.port}")
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.delenv(name, raising=False)
    provider = exporting_provider("test")
    provider.get_tracer("test").start_span("span").end()
    await asyncio.to_thread(provider.shutdown)
    assert https_server.paths == ["/v1/traces"]


@pytest.mark.parametrize("host", [EXTERNAL_HOST, *DIRECT_HOSTS])
async def test_only_external_hosts_are_proxied(servers, https_server, trusted_ca_file, proxy, host):
    assert await fetch_google_token(servers.issuer, host, https_server.port) == "token"
    assert proxy.requested_hosts == ([host] if host == EXTERNAL_HOST else [])


async def test_no_proxy_domain_is_not_proxied(servers, trusted_ca_file, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8,.example.test")
    assert (await verify_oidc_token(servers.issuer)).name == "ann"
    assert proxy.requested_hosts == []


async def test_proxy_password_is_not_logged(servers, trusted_ca_file, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("proxy-password", "expired-password"))
    with capture_logs() as log_entries, pytest.raises(UnavailableError):
        await verify_oidc_token(servers.issuer)
    with pytest.raises(ValueError, match="407") as google_error:
        await fetch_google_token(servers.issuer, EXTERNAL_HOST, free_port())
    assert "407" in str(log_entries)
    for secret in "expired-password", base64.b64encode(b"maas:expired-password").decode():
        assert secret not in f"{log_entries} {google_error.value}"


async def test_in_cluster_api_client_ignores_the_proxy(
    https_server, ca_file, proxy, monkeypatch, tmp_path
):
    (tmp_path / "token").write_text("token")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(ca_file))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", EXTERNAL_HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(https_server.port))
    async with connect("test") as client:
        await client.request("GET", "/version")
    assert (https_server.paths, proxy.requested_hosts) == (["/version"], [])

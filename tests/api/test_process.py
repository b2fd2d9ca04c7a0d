"""The key service through outages, rotations and restarts."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from maas_operator.cli.main import app
from maas_operator.dataplane import keys
from maas_operator.kube import certificates
from maas_operator.sandbox import simulators
from maas_operator.sandbox.databases import Postgres
from maas_operator.sandbox.process import LOOPBACK
from tests.support import key_service as ks
from tests.support.key_service import bearer
from tests.support.simulators import backends
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    """One that may be stopped."""
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


def test_without_its_database_it_says_so_and_recovers(service, postgres, user):
    _, token = user()
    key = service.mint(token)["key"]
    assert service.validate(key)["valid"]
    postgres.stop()
    try:
        for text in (key, "sk-oai-un_known"):
            reply = service.http.post(keys.VALIDATE_PATH, json={"key": text})
            assert (reply.status_code, reply.json()) == (503, {"error": "validation failed"})
        for path, body in [("/v1/api-keys", {"name": "n"}), ("/v1/api-keys/search", {})]:
            assert service.http.post(path, json=body, headers=bearer(token)).status_code == 503
        sync = service.http.post(keys.SYNC_PATH, json={"cursor": None, "digests": []})
        assert sync.status_code == 503
        assert service.http.get("/v1/models", headers=bearer(key)).status_code == 503
        assert service.http.get("/v1/models", headers=bearer(token)).status_code == 200
        assert (service.status("/health"), service.status("/ready")) == (200, 503)
    finally:
        postgres.start()
    wait_until(lambda: service.status("/ready") == 200 and service.validate(key)["valid"])


def test_a_frozen_database_gives_no_verdict(service, postgres, user):
    key = service.mint(user()[1])["key"]
    server = psutil.Process(postgres.pid)
    server.suspend()
    frozen = [server, *server.children()]
    try:
        for process in frozen:
            process.suspend()
        assert service.http.post(keys.VALIDATE_PATH, json={"key": key}).status_code == 503
    finally:
        for process in frozen:
            process.resume()
    wait_until(lambda: service.validate(key)["valid"])


def test_concurrent_validations_get_their_own_answers(service, user):
    users = [user() for _ in range(8)]
    owners = {service.mint(token)["key"]: name for name, token in users} | {"sk-oai-a_b": None}
    asked = list(owners) * 20
    with ThreadPoolExecutor(12) as clients:
        answers = list(clients.map(service.validate, asked))
    assert [answer.get("username") for answer in answers] == [owners[key] for key in asked]


def test_it_follows_a_rotated_password(service, keys_url, sql, user):
    key = service.mint(user()[1])["key"]
    sql("CREATE ROLE rotated LOGIN PASSWORD 'second-password' IN ROLE maas")
    place = keys_url.partition("@")[2]
    service.set_database(f"postgres://rotated:wrong-password@{place}")
    wait_until(lambda: "InvalidPasswordError" in service.output())
    assert service.validate(key)["valid"]

    service.set_database(f" postgres://rotated:second-password@{place}\n")
    others = "SELECT DISTINCT usename FROM pg_stat_activity WHERE datname = current_database()"
    others += " AND pid <> pg_backend_pid() AND usename IS NOT NULL"
    wait_until(lambda: [row[0] for row in sql(others)] == ["rotated"])
    assert service.validate(key)["valid"]
    assert "-password" not in service.output()


def test_it_serves_a_rotated_certificate(service):
    renewed = certificates.issue(service.authority, [LOOPBACK])
    renewed.write(service.tls_directory)
    assert ssl.get_server_certificate((LOOPBACK, service.port)).encode() == renewed.certificate


def test_a_restart_keeps_keys_and_clears_lapsed_ephemeral_ones(service, user, sql):
    _, token = user()
    kept, lapsed = service.mint(token), service.mint(token, ephemeral=True)
    service.validate(kept["key"])
    assert service.stop() == 0
    assert sql("SELECT last_used_at FROM api_keys WHERE id = $1", kept["id"])[0][0]
    sql("UPDATE api_keys SET expires_at = now() - interval '1 hour' WHERE id = $1", lapsed["id"])
    service.start()
    assert service.validate(kept["key"])["valid"]
    wait_until(lambda: not sql("SELECT FROM api_keys WHERE id = $1", lapsed["id"]))


def test_another_tenant_on_the_same_database(tmp_path, world, service, keys_url, user):
    key = service.mint(user()[1])["key"]
    env = {
        "TENANT_NAME": "other",
        "MAAS_SUBSCRIPTION_NAMESPACE": "ai-tenant-other",
        "API_KEY_MAX_EXPIRATION_DAYS": "7",
        "TLS_MIN_VERSION": "1.3",
    }
    with ks.KeyService(tmp_path, world, "not a URL", env=env, probe="/health") as other:
        wait_until(lambda: "needs a key DB_CONNECTION_URL" in other.output())
        assert other.status("/ready") == 503
        other.set_database(keys_url)
        wait_until(lambda: other.status("/ready") == 200)
        assert other.validate(key)["reason"] == "key not found"
        assert other.select("u", "system:authenticated")["error"] == "not_found"
        limits = other.http.get("/v1/api-keys/config", headers=bearer(world.token))
        assert limits.json()["max_expiration_days"] == 7
        old_client = ssl.create_default_context(cafile=other.ca_file)
        old_client.maximum_version = ssl.TLSVersion.TLSv1_2
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"{other.url}/health", verify=old_client, trust_env=False)


def test_a_debugging_setup(tmp_path, world, keys_url):
    with backends(tmp_path) as served:
        collector = served[simulators.MODEL]  # It records whatever it is sent.
        env = {"DEBUG_MODE": "true", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with ks.KeyService(tmp_path, world, keys_url, env=env) as debugged:
            for origin, allowed in (("http://localhost:3000", True), ("http://localhost.a", False)):
                reply = debugged.http.get("/v1/models", headers={"origin": origin})
                assert ("access-control-allow-origin" in reply.headers) == allowed
        (export,) = (one for one in collector.requests() if "GET /v1/models" in one["body"])
        assert export["path"] == "/v1/traces"


@pytest.mark.parametrize(
    ("arguments", "env", "complaint"),
    [
        (["-secure=true"], {}, "needs a certificate"),
        (["--tls-cert=tls.crt"], {}, "go together"),
        (["--tls-cert=absent", "--tls-key=absent"], {}, "cannot load absent"),
        (["--tls-self-signed"], {"PORT": "8080"}, "PORT means plain HTTP"),
        ([], {"TENANT_NAME": " "}, "blank"),
        ([], {"API_KEY_MAX_EXPIRATION_DAYS": "0"}, "API_KEY_MAX_EXPIRATION_DAYS"),
    ],
)
def test_bad_settings_stop_the_start(tmp_path, arguments, env, complaint):
    nowhere = {"KUBECONFIG": str(tmp_path / "absent")}
    result = CliRunner().invoke(app, ["api", *arguments], env=env | nowhere)
    assert result.exit_code
    assert complaint in result.output

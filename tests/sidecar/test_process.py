"""`maas-operator extproc`: its flags, health, TLS, metrics and traces."""

import os
import socket
import ssl
import subprocess

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from typer.testing import CliRunner

from maas_operator.cli.main import app
from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.health import SERVICE
from maas_operator.kube import certificates
from maas_operator.resources.labels import SIDECAR_READS
from maas_operator.sandbox.process import LOOPBACK, accepts, free_port
from tests.sidecar.peer import Peer, open_channel
from tests.sidecar.stages import chat
from tests.support import rbac
from tests.support.sidecars import Sidecar
from tests.support.waiting import wait_until, wait_until_async

RBAC = "rbac.authorization.k8s.io"
HEALTH = "/grpc.health.v1.Health"


def grant(cluster, account, *rules):
    metadata = {"name": account}
    role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": metadata}
    binding = {
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": account},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
    }
    cluster.apply_all([role | {"rules": list(rules)}, role | binding])


@pytest.fixture(scope="module")
def authority():
    return certificates.make_authority("test")


@pytest.fixture(scope="module")
def guarded(cluster, authority, tmp_path_factory):
    """With the default configuration, a certificate, and profiles."""
    directory = tmp_path_factory.mktemp("guarded")
    certificates.issue(authority, ["first.test"]).write(directory)
    flags = "--cert-dir", str(directory), "--enable-pprof"
    with Sidecar("guarded", directory, rbac.create_sidecar_kubeconfig(cluster), *flags) as sidecar:
        yield sidecar


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grpc-port=9090"], "must differ"),
        (["--grpc-port", "0"], "--grpc-port"),
        (["--plugin", "body-field-to-header:a"], "--plugin is not supported"),
        (["--zap-devel"], "not supported"),
        (["--max-buffered-bytes=5"], "--max-request-bytes is above"),
        (["--secure-serving=false", "--cert-dir=."], "no use"),
        (["--config-file", "missing.yaml"], "does not exist"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    result = CliRunner().invoke(app, ["extproc", "--bind-address", LOOPBACK, *flags])
    assert result.exit_code != 0
    assert message in " ".join(result.output.replace("│", "").split())


@pytest.mark.parametrize(
    ("fault", "message"), [("config", "PayloadProcessorConfig is invalid"), ("port", "in use")]
)
def test_a_failed_start_is_one_line(cluster, tmp_path, fault, message):
    flags = ["--config-text", "kind: Other"] if fault == "config" else []
    sidecar = Sidecar("failing", tmp_path, rbac.create_sidecar_kubeconfig(cluster), *flags)
    with socket.create_server((LOOPBACK, sidecar.port)):
        ended = subprocess.run(
            sidecar.command,
            env=os.environ | sidecar.env,
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert ended.returncode == 1
    assert message in ended.stderr.splitlines()[-1]
    assert "Traceback" not in ended.stderr


def test_it_serves_only_once_its_caches_are_filled(cluster, tmp_path):
    sidecar = Sidecar("late", tmp_path, cluster.kubeconfig_for("default", "late"))
    with open_channel(sidecar.health_port) as channel:

        def ask(method, kind=wire.HealthCheckResponse):
            return kind.FromString(channel.unary_unary(f"{HEALTH}/{method}")(b"", timeout=60))

        try:
            sidecar.spawn()
            wait_until(lambda: accepts(sidecar.health_port))
            assert ask("Check").status == wire.HealthCheckResponse.NOT_SERVING
            assert not accepts(sidecar.port)
            rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}
            grant(cluster, "late", rule)
            wait_until(lambda: ask("Check").status == wire.HealthCheckResponse.SERVING)
            assert accepts(sidecar.port)
            assert ask("List", wire.HealthListResponse).statuses.keys() == {SERVICE}
            watch = channel.unary_stream(f"{HEALTH}/Watch")(b"")
            assert watch.code() == grpc.StatusCode.UNIMPLEMENTED
        finally:
            sidecar.kill()


def test_its_certificate_verifies_and_is_reloaded(guarded, authority):
    trust = ssl.create_default_context(cadata=authority.certificate.decode())
    trust.set_alpn_protocols(["h2"])

    def protocol(name):
        plain = socket.create_connection((LOOPBACK, guarded.port))
        with trust.wrap_socket(plain, server_hostname=name) as connection:
            return connection.selected_alpn_protocol()

    assert protocol("first.test") == "h2"
    certificates.issue(authority, ["second.test"]).write(guarded.log.parent)
    assert protocol("second.test") == "h2"


def test_the_metrics_port_needs_a_token_with_the_right(cluster, guarded):
    grant(cluster, "scraper", {"nonResourceURLs": ["/metrics"], "verbs": ["get"]})
    scraper, other = (cluster.token_for("default", name) for name in ("scraper", "other"))
    assert [guarded.get("/metrics", token).status for token in (None, "bad", other)] == [
        401,
        401,
        403,
    ]
    wait_until(lambda: guarded.get("/metrics", scraper).status == 200)
    text = guarded.get("/metrics", scraper).data.decode()
    for name in ("ipp_info{", "ipp_success_total 0", "ipp_plugin_duration_seconds_bucket{"):
        assert name in text
    assert [guarded.get("/debug/pprof/heap", token).status for token in (None, scraper)] == [
        401,
        403,
    ]


@pytest.mark.parametrize(
    ("page", "status", "text"),
    [
        ("tasks", 200, "Feed.run"),
        ("heap", 200, "dict"),
        ("profile?seconds=1", 200, "function calls"),
        ("profile?seconds=999", 400, "from 1 to"),
    ],
)
def test_profiles(cluster, guarded, page, status, text):
    grant(cluster, "debugger", {"nonResourceURLs": ["/debug/pprof/*"], "verbs": ["get"]})
    token = cluster.token_for("default", "debugger")
    wait_until(lambda: guarded.get("/debug/pprof/", token).status == 200)
    response = guarded.get(f"/debug/pprof/{page}", token)
    assert response.status == status
    assert text in response.data.decode()


async def test_a_request_is_a_span_and_labelled_config_maps_are_followed(cluster, tmp_path):
    spans, port = [], free_port()

    async def collect(request):
        export = ExportTraceServiceRequest.FromString(await request.read())
        spans.extend(export.resource_spans[0].scope_spans[0].spans)
        return web.Response()

    collector = web.Application()
    collector.router.add_post("/v1/traces", collect)
    runner = web.AppRunner(collector)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port).start()
    for name, labels in (("read", {SIDECAR_READS: "true"}), ("unread", {})):
        metadata = {"namespace": "default", "name": name, "labels": labels}
        data = {"baseModel": name, "adapters": f"[{name}-lora]"}
        cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{LOOPBACK}:{port}",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "no_proxy": LOOPBACK,
    }
    flags = "--secure-serving=false", "-metrics-endpoint-auth=false", "-v", "1"
    sidecar = Sidecar("traced", tmp_path, rbac.create_sidecar_kubeconfig(cluster), *flags, env=env)
    trace, parent = "ab" * 16, "cd" * 8
    with sidecar, open_channel(sidecar.port) as channel:
        assert sidecar.get("/debug/pprof/").status == 404
        for name, base in (("read-lora", "read"), ("unread-lora", "")):
            peer = Peer(channel)
            sent = await peer.request(
                "/", chat(name), headers={"traceparent": f"00-{trace}-{parent}-01"}
            )
            await peer.close()
            assert sent.headers["x-gateway-base-model-name"] == base
        await wait_until_async(lambda: len(spans) == 2)
    await runner.cleanup()
    span = spans[1]
    assert (span.name, span.parent_span_id.hex()) == ("gateway.request", parent)
    assert sent.headers["traceparent"] == f"00-{trace}-{span.span_id.hex()}-01"
    assert "x-request-id" not in sidecar.output()

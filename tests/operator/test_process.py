"""The operator's flags, probes and protected metrics."""

import subprocess
import sys

import pytest
import urllib3
from aiohttp.test_utils import TestClient, TestServer
from kubernetes.client import Configuration

from maas_operator.controller import probes
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.kube.client import connect, proxy_of
from maas_operator.kube.feed import Feed
from maas_operator.resources.kinds import SUBSCRIPTION
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.process import LOOPBACK, MAAS_OPERATOR, free_port
from tests.support import rbac
from tests.support.waiting import retry_assertions_async, wait_until


@pytest.mark.parametrize(
    ("flag", "says"),
    [
        ("--gateway-name=", "cannot be empty"),
        ("--metadata-cache-ttl=-1", "greater than or equal to 0"),
        ("--zap-devel", "--zap-*"),
        ("-leader-elect=maybe", "true or false"),
        ("--metrics-bind-address=8080", "no address"),
        ("--subscription-namespace-maintain-interval=0s", "positive duration"),
        ("--leader-elect", "Set KUBECONFIG"),
    ],
)
def test_a_bad_start_names_its_cause(flag, says, tmp_path):
    env = {"KUBECONFIG": str(tmp_path / "none"), "COLUMNS": "200"}
    done = subprocess.run([*MAAS_OPERATOR, "run", flag], capture_output=True, text=True, env=env)
    assert done.returncode != 0
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_the_go_controllers_flags_work_and_metrics_can_be_protected(cluster):
    flags = ["-leader-elect=false", "--metrics-secure=true", "--infra-namespace", "AUTO"]
    flags += ["-maas-subscription-namespace=plans", "--monitoring-namespace="]
    with Operator(cluster, *flags) as operator:
        wait_until(lambda: cluster.get("Tenant", "plans/default-tenant"))
        wait_until(lambda: cluster.get("Namespace", "odh-ai-gateway-infra"))
        url = operator.metrics_url.replace("http:", "https:")
        tokens = ["", cluster.token_for("default", "nobody"), cluster.token]
        with pytest.warns(urllib3.exceptions.InsecureRequestWarning):
            replies = [
                urllib3.PoolManager(cert_reqs="CERT_NONE").request(
                    "GET", url, headers={"Authorization": f"Bearer {token}"}
                )
                for token in tokens
            ]
    assert [reply.status for reply in replies] == [401, 403, 200]


def test_the_operator_runs_without_a_user_name_and_beside_a_proxy(cluster):
    """OpenShift gives pods a UID that is in no passwd file, and cluster-wide proxy settings."""
    nameless = "import pwd; pwd.getpwuid = {}.__getitem__; from maas_operator.cli.main import main"
    program = [sys.executable, "-c", f"{nameless}; main()"]
    env = {"HTTPS_PROXY": f"http://{LOOPBACK}:{free_port()}", "USER": "", "LOGNAME": ""}
    with Operator(cluster, program=program, env=env) as operator:
        assert urllib3.request("GET", f"{operator.probe_url}/readyz").status == 200


@pytest.mark.parametrize(
    ("server", "of_kubeconfig", "used"),
    [
        ("https://api.example:6443", None, "http://proxy.example"),
        ("https://172.30.0.1", None, None),
        ("https://kubernetes.default.svc", None, None),
        ("https://127.0.0.1:6443", None, None),
        ("https://127.0.0.1:6443", "http://own.example", "http://own.example"),
    ],
)
def test_the_proxy_is_the_one_that_kubectl_would_use(server, of_kubeconfig, used, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://proxy.example")
    monkeypatch.setenv("no_proxy", ".svc,172.30.0.0/16")
    assert proxy_of(Configuration(server, proxy=of_kubeconfig)) == used


async def test_the_probes_fail_when_a_watch_is_dead(cluster, monkeypatch):
    async with connect("test", str(rbac.create_operator_kubeconfig(cluster))) as client:
        feed = Feed(client, Catalog(Settings()), [SUBSCRIPTION])
        async with TestClient(TestServer(probes.application(feed))) as http:

            async def statuses():
                return [(await http.get(path)).status for path in ("/healthz", "/readyz")]

            assert await statuses() == [200, 503]
            async with feed.running():
                await feed.synced.wait()
                assert await statuses() == [200, 200]
            monkeypatch.setattr(probes, "_DEAD_AFTER_SECONDS", 0.2)
            monkeypatch.setattr(probes, "_NOT_READY_AFTER_SECONDS", 0.1)

            async def both_fail():
                assert await statuses() == [503, 503]

            await retry_assertions_async(both_fail)

"""The operator, key service and sidecar, run from the image. Needs --image or --kind."""

import json
import random
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from hack.install.project import NAME, VERSION
from maas_operator.sandbox.node.launcher import SERVICES_VARIABLE
from maas_operator.sandbox.process import answers
from tests.install.containers import ARBITRARY_UID, ImageRuntime, save_image
from tests.install.kind_release import run_kind_release
from tests.install.local_release import NAMESPACE, run_release
from tests.install.operator_pod import apply_when_admitted
from tests.sandbox.deployment import Caller, openai_model
from tests.support import objects
from tests.support.private_network import forward_connection, serve_tcp
from tests.support.waiting import retry_assertions, wait_until

pytestmark = [
    pytest.mark.skipif(
        "not (config.getoption('image') or config.getoption('kind'))",
        reason="Run `make image`, then pass --image or --kind.",
    ),
    pytest.mark.timeout(1800),
]

DEFAULT_IMAGE = f"localhost/{NAME}:{VERSION}"
KEY_SERVICE_HOST = f"maas-api.{NAMESPACE}.svc.cluster.local"
KEY_SERVICE_PORT = 8443


@contextmanager
def run_local_release(request, helm, directory, archive):
    """Yield the same interface as `run_kind_release`."""
    # The key service's cluster IP: a loopback address on which its Service's port is free.
    cluster_ip = f"127.{random.randrange(1, 255)}.{random.randrange(255)}.1"
    runtime = ImageRuntime(archive, directory, {KEY_SERVICE_HOST: cluster_ip})
    probe = runtime.build_command(["sh", "-c", "id -u; test ! -w /tmp && test ! -w /opt/maas"])
    assert int(subprocess.check_output(probe)) == ARBITRARY_UID
    urls = request.getfixturevalue("database_url"), request.getfixturevalue("valkey").url

    with run_release(helm, directory, {}, *urls, prepare_pod=runtime.prepare_pod) as cluster:

        def forward_to_key_service(client):
            services = json.loads(Path(cluster.surroundings.env[SERVICES_VARIABLE]).read_text())
            if port := services.get(f"{KEY_SERVICE_HOST}:{KEY_SERVICE_PORT}"):
                forward_connection(client, port)

        with serve_tcp(forward_to_key_service, (cluster_ip, KEY_SERVICE_PORT)):
            yield SimpleNamespace(
                url=cluster.gateway_url,
                apply=partial(apply_when_admitted, cluster),
                create_token=cluster.token_for,
            )
        kubelet = cluster.surroundings.kubelet
        assert not kubelet.crashes
        assert {pod.command[0] for pod in (cluster.operator, *kubelet.pods)} == {"bwrap"}


@pytest.fixture
def release(request, helm, tmp_path):
    image = request.config.getoption("image") or DEFAULT_IMAGE
    installed_tools = filter(shutil.which, ("docker", "podman", "buildah"))
    container_tool = request.config.getoption("container_tool") or next(installed_tools, "docker")
    archive = tmp_path / "image.tar"
    save_image(container_tool, image, archive)
    with (
        run_kind_release(request.getfixturevalue("kind_cluster"), helm, image, archive)
        if request.config.getoption("kind")
        else run_local_release(request, helm, tmp_path, archive)
    ) as running:
        yield running


def test_minted_key_is_served_until_its_budget_is_spent(release):
    groups = ["system:serviceaccounts:default"]
    for manifest in (
        *openai_model("gpt"),
        objects.grant("gpt", "gpt", groups=groups),
        objects.subscription("gpt", "gpt", groups=groups, rates=[(1000, "1h")]),
    ):
        release.apply(manifest)
    wait_until(lambda: answers(f"{release.url}/maas-api/health"))
    caller = retry_assertions(Caller(release.url, release.create_token("default", "ann")).mint)

    wait_until(lambda: caller.chat("gpt").is_success)
    assert Caller(release.url).chat("gpt").status_code == 401
    assert caller.chat("gpt", tokens=1000).status_code == 200
    wait_until(lambda: caller.chat("gpt").status_code == 429)

"""`maas-operator sandbox`, as a user runs it."""

import json
import re
import subprocess
import sys

import psutil
import pytest

from maas_operator.sandbox.process import MAAS_OPERATOR, Child
from tests.support import objects
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "a folder"


@pytest.fixture(scope="module")
def demo(directory):
    command = [*MAAS_OPERATOR, "sandbox", "--demo", "--dir", directory]
    # Settings of the user's shell that our servers would otherwise obey.
    env = {"PORT": "1", "NAMESPACE": "other", "ETCD_DATA_DIR": "other", "KUBECONFIG": "absent"}
    child = Child(
        "demo", command, directory.parent, ready=lambda: "is ready" in child.output(), env=env
    )
    with child:
        yield child


def shell(directory, script, stdin=None):
    command = ["/bin/sh", "-ec", f'. "$0"; {script}', directory / "env"]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def refusal(*arguments):
    done = subprocess.run([*MAAS_OPERATOR, "sandbox", *arguments], capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_the_tour_shows_models_policies_and_each_kind_of_answer(demo):
    output = demo.output()

    assert len(re.findall(r"llm/\w+ +Ready +http://", output)) == 3
    assert "maas-auth-small" in output
    assert "maas-trlp-small" in output
    statuses = " ".join(re.findall(r"^  (\d{3})  ", output, re.MULTILINE))
    assert re.fullmatch("201 200 403( 200)+ 429", statuses)


def test_the_printed_curl_line_and_snippet_work(demo, directory):
    curl = re.search(r"^curl .*", demo.output(), re.MULTILINE)[0]
    snippet = re.search(r"^from openai .*?\n\n", demo.output(), re.MULTILINE | re.DOTALL)[0]

    assert json.loads(shell(directory, curl))["usage"]["total_tokens"]
    assert "Hello" in subprocess.check_output([sys.executable, "-c", snippet], text=True)


def test_kubectl_changes_a_policy_and_makes_a_token_that_mints(demo, directory):
    subscription = objects.subscription("added", "small", rates=[(4242, "1h")])

    shell(directory, "kubectl apply -f -", json.dumps(subscription))

    show = "kubectl -n llm get tokenratelimitpolicy maas-trlp-small -o yaml"
    wait_until(lambda: "limit: 4242" in shell(directory, show))
    minted = shell(
        directory,
        """curl "$MAAS_URL/maas-api/v1/api-keys" -d '{"name": "mine"}' """
        """-H 'Content-Type: application/json' """
        """-H "Authorization: Bearer $(kubectl create token default)" """,
    )
    assert json.loads(minted)["subscription"] == "free"


def test_a_second_sandbox_in_the_folder_is_refused(demo, directory):
    assert "Stop it, or choose another --dir" in refusal("--dir", directory)
    assert (directory / "env").exists()


def test_a_users_folder_is_never_emptied(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "mine").touch()

    assert "Choose another --dir" in refusal("--dir", tmp_path)
    assert (tmp_path / "run" / "mine").exists()


def test_a_folder_without_crds_is_named(tmp_path):
    assert f"No CRD under {tmp_path}" in refusal("--dir", tmp_path / "s", "--crds", tmp_path)


def test_sigterm_stops_every_child(demo, directory):
    children = psutil.Process(demo.pid).children(recursive=True)
    assert {"etcd", "envoy", "postgres", "valkey-server"} <= {child.name() for child in children}

    assert demo.stop() == 0

    wait_until(lambda: not any(child.is_running() for child in children))
    assert not (directory / "env").exists()
    assert "Traceback" not in demo.output()

"""The commands against an API server, the operator and the stand-ins."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.operator import NAMESPACE, Operator
from maas_operator.sandbox.process import MAAS_OPERATOR, free_port
from maas_operator.sandbox.standins.launch import stand_ins
from tests.support import objects, rbac
from tests.support.audit import Audit
from tests.support.scene import Scene, prepare
from tests.support.waiting import retry_assertions, wait_until

HOME = "platform"
FLAGS = [f"--maas-subscription-namespace={HOME}"]
MODEL = objects.model_ref("granite")
GRANT = objects.grant(f"{HOME}/staff", "granite", groups=["staff"])
FREE = objects.subscription(f"{HOME}/free", "granite", groups=["staff"])
TENANT = kinds.TENANT.new(Key(HOME, "default-tenant"))
DATABASE = manifests.secret(
    Key(NAMESPACE, "maas-db-config"), {"DB_CONNECTION_URL": "postgresql://"}
)
CALL = "explain", "-u", "ann", "-g", "staff", "-m", "granite"
RBAC = "rbac.authorization.k8s.io"


@pytest.fixture(scope="module")
def scene(cluster):
    prepare(cluster)
    cluster.ensure_namespace(HOME)
    with stand_ins(cluster), Operator(cluster, *FLAGS):
        cluster.apply(DATABASE)
        cluster.apply(manifests.operator_record(NAMESPACE, FLAGS))
        cluster.apply_all([objects.service("granite"), MODEL, GRANT, FREE])
        found = Scene(cluster)
        for manifest, phase in (MODEL, "Ready"), (GRANT, "Active"), (FREE, "Active"):
            found.reaches(manifest, phase)
        yield found


@pytest.fixture(scope="module")
def inspector(scene):
    return {"KUBECONFIG": str(rbac.create_inspector_kubeconfig(scene.cluster))}


def reader(cluster, name, resources, namespaces):
    """A user who may list some resources, in some namespaces only."""
    kubeconfig = cluster.kubeconfig_for("default", name)
    rules = [{"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}]
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
    cluster.apply(head | {"kind": "ClusterRole", "rules": rules})
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
    }
    for namespace in namespaces:
        place = {"metadata": {"name": name, "namespace": namespace}}
        cluster.apply(head | binding | place | {"kind": "RoleBinding"})
    return {"KUBECONFIG": str(kubeconfig)}


def errors(answer):
    return [problem for problem in answer["problems"] if problem["severity"] == "error"]


def test_the_operators_own_flags_count_unless_others_are_typed(maas, inspector):
    result = maas(*CALL, **inspector)
    assert (result.exit_code, result.stderr) == (0, "")
    assert f"MaaSSubscription {HOME}/free" in result.stdout
    assert maas(*CALL, "--maas-subscription-namespace=other", **inspector).exit_code == 1


def test_a_suggested_change_can_be_applied(maas, inspector, scene):
    question = "explain", "-u", "bo", "-m", "granite"
    scene.cluster.apply_all(fix["manifest"] for fix in maas.json(*question, **inspector)["fixes"])
    assert maas(*question, **inspector).exit_code == 0
    scene.cluster.apply_all([GRANT, FREE])


def test_diff_lays_the_manifests_over_the_cluster(maas, inspector, saved):
    assert (
        maas("diff", saved(GRANT, FREE, MODEL), "--generated", **inspector).stdout
        == "No changes.\n"
    )
    raised = objects.subscription(f"{HOME}/free", "granite", groups=["staff"], rates=[(5, "1m")])
    answer = maas.json("diff", saved(raised), **inspector)
    assert (answer["access"], answer["limits"][0]["after"]) == ([], "5 per 1m")
    (lost,) = maas.json("diff", saved(FREE), "--prune", **inspector)["access"]
    assert (lost["name"], lost["change"], lost["model"]) == ("staff", "loses", "llm/granite")


def test_diff_gives_no_access_to_a_backend_that_does_not_exist(maas, inspector, saved):
    new = [
        objects.model_ref("new"),
        objects.grant(f"{HOME}/new", "new"),
        objects.subscription(f"{HOME}/new", "new"),
    ]
    answer = maas.json("diff", saved(*new), **inspector)
    assert answer["access"] == []
    assert "LLMInferenceService llm/new does not exist" in answer["warnings"][0]
    (gained,) = maas.json("diff", saved(*new, objects.service("new")), **inspector)["access"]
    assert gained["change"] == "gains"


def test_diff_follows_a_service_to_another_gateway(maas, inspector, saved):
    moved = objects.service("granite", gateway=Key("elsewhere", "other"))
    assert maas.json("diff", saved(moved), **inspector)["access"][0]["change"] == "loses"


def test_a_context_chooses_the_cluster_and_the_namespace(maas, inspector, saved, tmp_path):
    config = yaml.safe_load(Path(inspector["KUBECONFIG"]).read_text())
    closed = {"server": f"https://127.0.0.1:{free_port()}"}
    config["clusters"].append({"name": "down", "cluster": closed})
    config["contexts"][0]["context"]["namespace"] = HOME
    config["contexts"].append(
        {"name": "down", "context": {"cluster": "down", "user": config["users"][0]["name"]}}
    )
    (path := tmp_path / "config").write_text(yaml.safe_dump(config | {"current-context": "down"}))
    result = maas("status", "--kubeconfig", path)
    assert result.exit_code == 2
    assert "cannot reach the API server" in result.stderr
    homeless = FREE | {"metadata": {"name": "free"}}
    assert maas("diff", saved(homeless), "--kubeconfig", path, "--context=sandbox").exit_code == 0
    assert maas("status", "--kubeconfig", path, "--context=typo").exit_code == 2


def test_status_of_a_healthy_cluster(maas, inspector):
    def healthy():
        answer = maas.json("status", **inspector)
        assert errors(answer) == []
        return answer

    answer = retry_assertions(healthy)
    (model,) = answer["models"]
    assert model | {"endpoint": ""} == {
        "name": "llm/granite",
        "tenant": objects.HOME,
        "phase": "Ready",
        "route": "granite-kserve-route",
        "grants": 1,
        "subscriptions": 1,
        "enforcement": "enforced",
        "endpoint": "",
    }
    assert all(prerequisite["met"] for prerequisite in answer["prerequisites"])
    assert maas("status", **inspector).exit_code == 0


def test_status_puts_problems_first_with_their_fixes(maas, inspector, scene):
    orphan, stray = objects.model_ref("orphan"), objects.grant("llm/stray", "granite")
    scene.cluster.apply_all([orphan, stray])
    scene.reaches(orphan, "Pending")
    result = maas("status", **inspector)
    elsewhere = maas("status", "-n", "default", **inspector)
    scene.remove(orphan, stray)
    assert (result.exit_code, elsewhere.exit_code) == (1, 0)
    problems = result.stdout.partition("Prerequisites")[0]
    assert problems.startswith("Unhealthy: 2 problems.")
    assert "LLMInferenceService llm/orphan does not exist. Create it" in problems
    assert f"Namespace llm is not enabled for MaaS tenant resources. Use {HOME}" in problems


def test_a_policy_managed_by_hand_is_pointed_out(maas, inspector, scene):
    policy = scene.auth_policy("granite")
    scene.edit(policy, {"metadata": {"annotations": {labels.MANAGED: "false"}}})
    call, status = maas.json(*CALL, **inspector), maas.json("status", **inspector)
    scene.edit(policy, {"metadata": {"annotations": {labels.MANAGED: None}}})
    assert "managed by hand" in call["warnings"][0]
    assert status["models"][0]["enforcement"] == "by hand"


def test_a_missing_prerequisite_is_told_once_and_explain_warns_of_it(maas, inspector, scene):
    scene.remove(DATABASE)
    scene.reaches(TENANT, "Failed")
    call, status = maas.json(*CALL, **inspector), maas.json("status", **inspector)
    scene.cluster.apply(DATABASE)
    wait_until(lambda: maas("status", **inspector).exit_code == 0)
    (problem,) = errors(status)
    assert problem["objects"] == [f"Tenant {HOME}/default-tenant"]
    assert "maas-db-config is missing" in problem["message"]
    assert call["warnings"][0].endswith(problem["message"])


def test_status_prints_the_rest_when_a_lookup_is_forbidden(maas, scene):
    user = reader(scene.cluster, "owner", ["maasmodelrefs", "httproutes"], ["llm"])
    wait_until(lambda: maas("status", "-n", "llm", **user).exit_code == 0)
    answer = maas.json("status", "-n", "llm", **user)
    assert [(m["phase"], m["grants"]) for m in answer["models"]] == [("Ready", None)]
    assert f"cannot list {kinds.SUBSCRIPTION.crd_name}: forbidden" in answer["unread"]
    assert maas("status", **user).exit_code == 2


def test_explain_and_diff_never_answer_from_half_the_objects(maas, scene, saved):
    user = reader(scene.cluster, "partial", ["maasmodelrefs", "maassubscriptions"], ["llm", HOME])
    for command in [*CALL, "-n", "llm"], ["diff", saved(FREE)]:
        result = maas(*command, *FLAGS, **user)
        assert (result.exit_code, result.stdout) == (2, "")
        assert "cannot list maasauthpolicies" in result.stderr


def test_rights_in_the_namespaces_concerned_are_enough(maas, scene):
    namespaces = ["llm", HOME, NAMESPACE, "redhat-ai-gateway-infra"]
    user = {"KUBECONFIG": str(rbac.create_inspector_kubeconfig(scene.cluster, "local", namespaces))}
    wait_until(lambda: maas(*CALL, "-n", "llm", **user).exit_code == 0)


def test_the_commands_only_read_and_never_a_secret(maas, inspector, scene, saved):
    audit = Audit(scene.cluster)
    for command in CALL, ["status"], ["diff", saved(FREE)]:
        maas(*command, **inspector)
    calls = [call for call in audit.calls() if call.user_agent == "maas-operator-cli"]
    assert {call.verb for call in calls} == {"get", "list"}
    assert "secrets" not in {call.resource for call in calls}


def test_models_complete_from_the_cluster(inspector):
    program = [MAAS_OPERATOR[0], "-c", "from maas_operator.cli.plugin import *; complete()"]
    offers = subprocess.check_output([*program, "explain", "-m", "llm/g"], env=inspector, text=True)
    assert offers.split() == ["llm/granite", ":4"]


def test_watch_prints_each_change_until_interrupted(inspector, scene):
    command = [*MAAS_OPERATOR, "status", "--watch", "-o", "json"]
    with subprocess.Popen(command, env=inspector, stdout=subprocess.PIPE, text=True) as watch:
        answers = (json.loads("".join(iter(watch.stdout.readline, "}\n")) + "}") for _ in range(20))
        try:
            assert len(next(answers)["models"]) == 1
            scene.cluster.apply(late := objects.model_ref("late"))
            assert any(len(answer["models"]) == 2 for answer in answers)
        finally:
            watch.send_signal(signal.SIGINT)
        assert watch.wait() == 1
    scene.remove(late)

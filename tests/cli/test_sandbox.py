"""What `explain`, the dashboard and the alerts claim, against a gateway that really enforces."""

import json
import re
from collections import Counter
from random import Random

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from hack.install.chart import CHART
from hack.install.project import ROOT
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.sandbox import Options, Sandbox
from tests.policies.worlds import some
from tests.sandbox.deployment import Caller, openai_model
from tests.support import objects, rbac
from tests.support.clusters import REAL_CRDS
from tests.support.scene import Scene
from tests.support.waiting import wait_until

ACCOUNTS = [(team, name) for team in ("red", "blue", "green") for name in ("ann", "bo")]
USERS = [f"system:serviceaccount:{team}:{name}" for team, name in ACCOUNTS]
GROUPS = [
    "system:authenticated",
    "nobody",
    "Red",
    "system:serviceaccounts:red",
    "system:serviceaccounts:blue",
]
WORKING, BROKEN = ["one", "two", "gpt"], ["off", "keyless", "routeless", "unpublished", "absent"]
SUBSCRIPTIONS = ["free", "paid", "team.x"]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), Options(False, REAL_CRDS)) as running:
        off, keyless = openai_model("off"), openai_model("keyless")[1:]
        off[2]["spec"]["externalProviderRefs"][0]["weight"] = 0
        running.cluster.apply_all(
            [
                *map(objects.service, ["one", "two", "unpublished"]),
                *map(objects.model_ref, ["one", "two", "routeless"]),
                *(*openai_model("gpt"), *off, *keyless),
            ]
        )
        yield running


def govern(cluster, random):
    """Replaces the grants and subscriptions by random ones."""

    def details():
        models = some(random, WORKING, 3, least=1) + some(random, BROKEN, 4)
        return models, {"users": some(random, USERS, 2), "groups": some(random, GROUPS, 2, least=1)}

    wanted = []
    for name in SUBSCRIPTIONS:
        models, who = details()
        wanted.append(objects.subscription(name, *models, **who, rates=[(10**9, "1h")]))
        models, who = details()
        wanted.append(objects.grant(name, *models, **who))
    Scene(cluster).remove(wanted.pop(random.randrange(len(wanted))))
    cluster.apply_all(wanted)

    def reported(raw):
        live = cluster.get(kinds.kind_of(raw), Key.of(raw))
        return live["status"]["observedGeneration"] == live["metadata"]["generation"]

    wait_until(lambda: all(map(reported, wanted)))


def test_explain_gives_the_gateways_status_code(maas, sandbox):
    cluster, random = sandbox.cluster, Random(7)
    tokens = {
        user: cluster.token_for(*account) for user, account in zip(USERS, ACCOUNTS, strict=True)
    }
    keys, seen = [], Counter()
    kubeconfig = rbac.create_inspector_kubeconfig(cluster)

    def agree(user, credential, subscription, header, model, by_path):
        question = [f"--user={user}", f"--model=llm/{model}"]
        question += [f"--subscription={subscription}"] if subscription else []
        answer = maas.json("explain", *question, KUBECONFIG=str(kubeconfig))
        body = {"model": f"llm/{model}", "messages": [{"role": "user", "content": "Hello"}]}
        path = f"/llm/{model}" * by_path + "/v1/chat/completions"
        reply = Caller(sandbox.url, credential).request("POST", path, body, header)
        assert answer["status"] == reply.status_code, (question, answer, reply.text)
        assert answer["reason"] == reply.headers.get("x-ext-auth-reason", answer["reason"])
        return answer["status"], answer["reason"]

    for _ in range(5):
        govern(cluster, random)
        # Keys outlive the catalog that they were made in.
        for user in random.sample(USERS, 3):
            reply = Caller(sandbox.url, tokens[user]).request("POST", "/v1/api-keys", {"name": "k"})
            keys += (
                [(user, reply.json()["key"], reply.json()["subscription"], {})]
                if reply.is_success
                else []
            )
        for _ in range(24):
            user, named = random.choice(USERS), random.choice(["", "", *SUBSCRIPTIONS])
            caller = user, tokens[user], named, {"x-maas-subscription": named} if named else {}
            caller = random.choice(keys) if keys and random.random() < 0.4 else caller
            call = *caller, random.choice(WORKING * 3 + BROKEN + ["keyless"]), random.random() < 0.5
            seen[wait_until(lambda call=call: agree(*call), timeout=20)] += 1
    reasons = {"unauthorized", "not_found", "access_denied", "model_not_in_subscription"}
    assert {reason for _, reason in seen} >= reasons | {"multiple_subscriptions"}
    assert {status for status, _ in seen} == {200, 400, 403, 500}


def queries():
    chart = ROOT / CHART
    for group in yaml.safe_load((chart / "files/alerts.yaml").read_text())["groups"]:
        yield from (rule["expr"] for rule in group["rules"])
    dashboard = json.loads((chart / "generated/dashboard.json").read_text())
    yield from (one["expr"] for panel in dashboard["panels"] for one in panel.get("targets", []))
    yield from (one["query"] for one in dashboard["templating"]["list"] if one["type"] == "query")


@pytest.fixture(scope="module")
def exported(sandbox):
    """Each series' name with its labels, after one call that passes and one that is refused."""
    user = ["system:serviceaccount:default:observer"]
    paying = objects.subscription("observed", "one", users=user, rates=[(10**9, "1h")], priority=9)
    sandbox.cluster.apply_all([paying, objects.grant("observed", "one", users=user)])
    Scene(sandbox.cluster).reaches(paying, "Active")
    caller = Caller(sandbox.url, sandbox.cluster.token_for("default", "observer"))
    wait_until(lambda: caller.mint().chat("one").is_success)
    assert caller.chat("absent").status_code == 403
    pods = [pod for pod in sandbox.surroundings.kubelet.pods if pod.serving]
    urls = [f"http://{LOOPBACK}:{pod.ports[9090]}/metrics" for pod in pods]
    found = {}
    for url in sandbox.operator.metrics_url, *urls:
        for family in text_string_to_metric_families(httpx.get(url).text):
            for sample in family.samples:
                found.setdefault(sample.name, set()).update(sample.labels)
    return found


def test_the_dashboard_and_alerts_name_only_exported_metrics_and_labels(exported):
    for query in queries():
        bare = re.sub(r'"[^"]*"|\[[^]]*\]', "", query)
        words = set(re.findall(r"\b[a-z]\w*\b(?! ?\()", bare)) - {"sum", "max"}
        metrics = words & exported.keys()
        labels = set.intersection(*(exported[name] for name in metrics)) if metrics else set()
        # Prometheus adds `pod`.
        assert metrics, query
        assert words - metrics - labels - {"pod"} == set(), query


def test_the_reference_lists_every_exported_metric(exported):
    listed = re.findall(r"^\| `(\w+)`", (ROOT / "docs/reference/metrics.md").read_text(), re.M)
    stems = tuple(name.removesuffix("_total") for name in listed)
    assert [name for name in exported if not name.startswith((*stems, "python_", "process_"))] == []

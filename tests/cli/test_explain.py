from random import Random

import pytest
import yaml

from maas_operator.dataplane.access import Admission, decide
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.insight.audience import caller_named
from maas_operator.insight.explanation import explain
from maas_operator.insight.listings import entrants, offers
from maas_operator.offline import ROUTE_GENERATORS, simulate
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.resources.validation import find_problems
from tests.policies import worlds
from tests.sandbox.deployment import openai_model
from tests.support.objects import HOME, grant, model_key, model_ref, route, service, subscription

SITE = [
    service("granite", served="ibm/granite-8b"),
    *map(model_ref, ["granite", "mistral"]),
    grant("staff", "granite", "mistral", groups=["staff"]),
    subscription("free", "granite", groups=["staff", "guests"]),
]
ANN = "--user", "ann", "--group", "staff"


def catalog_of(manifests):
    return simulate(manifests, Settings(), ROUTE_GENERATORS).catalog


def steps(answer):
    return {step["name"]: step["passed"] for step in answer["steps"]}


def test_an_allowed_call_names_what_decides_each_step(maas, saved):
    result = maas("explain", "-f", saved(*SITE), *ANN, "--model", "llm/granite", COLUMNS="80")
    assert result.exit_code == 0
    assert result.stdout == (
        "Allowed (200): ann can call llm/granite.\n\n"
        "  route         ok  HTTPRoute llm/granite-kserve-route\n"
        "                    /llm/granite on Gateway\n"
        "                    openshift-ingress/maas-default-gateway, tenant\n"
        "                    models-as-a-service.\n"
        "  grant         ok  MaaSAuthPolicy models-as-a-service/staff\n"
        "                    It grants the model to group staff.\n"
        "  subscription  ok  MaaSSubscription models-as-a-service/free\n"
        "                    It is owned by group staff, and no other of the caller's has\n"
        "                    the model.\n"
        "  limits        ok  MaaSSubscription models-as-a-service/free\n"
        "                    Tokens for each user: 100 per 1m. Past that, 429.\n"
    )


@pytest.mark.parametrize(
    ("question", "reason", "failed", "advice"),
    [
        ("-g guests -m granite", "unauthorized", ["grant"], "Create a MaaSAuthPolicy"),
        ("-g staff -m mistral", "not_found", ["subscription"], "Add llm/mistral, with a limit"),
        ("-m granite", "not_found", ["grant", "subscription"], "to spec.owner.users"),
        ("-g staff -m granite -s gone", "not_found", ["subscription"], "subscription free instead"),
        ("-g staff -m mistral -s free", "model_not_in_subscription", ["subscription"], "modelRefs"),
        ("-g Staff -m granite", "not_found", ["grant", "subscription"], "is not group Staff"),
    ],
)
def test_a_refusal_names_each_failed_step(maas, saved, question, reason, failed, advice):
    arguments = "explain", "-f", saved(*SITE), "-u", "ann", *question.split()
    answer, result = maas.json(*arguments), maas(*arguments)
    assert (answer["status"], answer["reason"], result.exit_code) == (403, reason, 1)
    assert [name for name, passed in steps(answer).items() if passed is False] == failed
    assert advice in result.stdout


def test_two_subscriptions_must_be_told_apart(maas, saved):
    site = saved(*SITE, subscription("paid", "granite", users=["ann"], groups=[]))
    answer = maas.json("explain", "-f", site, *ANN, "-m", "granite")
    assert answer["reason"] == "multiple_subscriptions"
    assert "free or paid in the header X-MaaS-Subscription" in answer["fixes"][0]["summary"]
    assert maas("explain", "-f", site, *ANN, "-m", "granite", "-s", "paid").exit_code == 0


def test_it_warns_that_a_default_key_is_bound_elsewhere(maas, saved):
    site = saved(*SITE, subscription("top", "mistral", groups=["staff"], priority=9))
    (warning,) = maas.json("explain", "-f", site, *ANN, "-m", "granite")["warnings"]
    assert "bound to top, which lacks this model" in warning


def test_a_policy_in_the_wrong_namespace_is_pointed_out(maas, saved):
    site = saved(model_ref("m"), grant("llm/g", "m"), subscription("llm/s", "m"))
    _, grant_step, payment, _ = maas.json("explain", "-f", site, *ANN, "-m", "m")["steps"]
    assert f"only namespace {HOME} counts: llm/g." in grant_step["detail"]
    assert f"only namespace {HOME} counts: llm/s." in payment["detail"]


@pytest.mark.parametrize(
    "name",
    [
        "granite",
        "ibm/granite-8b",
        "publishers/llm/models/ibm/granite-8b",
        "/llm/granite/v1/chat/completions",
        "https://maas.example/llm/granite/v1",
    ],
)
def test_a_model_is_found_by_any_name_that_clients_use(maas, saved, name):
    assert maas.json("explain", "-f", saved(*SITE), *ANN, "-m", name)["model"] == "llm/granite"


@pytest.mark.parametrize(
    ("extra", "flags", "status"),
    [([], [], 404), ([route("granit")], [], 403), ([], ["--enforcement=builtin"], 403)],
)
def test_an_unpublished_model(maas, saved, extra, flags, status):
    answer = maas.json("explain", "-f", saved(*SITE, *extra), *ANN, "-m", "llm/granit", *flags)
    assert (answer["status"], steps(answer)["route"]) == (status, False)
    assert "Did you mean llm/granite?" in answer["steps"][0]["detail"]


def test_a_name_that_two_tenants_use_needs_a_namespace(maas, saved):
    red = kinds.AI_TENANT.new(Key(Settings().aitenant_namespace, "red"), spec={})
    site = saved(*SITE, red, model_ref("lab/granite", tenantRef="red"))
    result = maas("explain", "-f", site, *ANN, "-m", "granite")
    assert result.exit_code == 2
    assert "Pass --model lab/granite or llm/granite" in result.stderr
    for namespace, model in ("llm", "llm/granite"), ("ai-tenant-red", "lab/granite"):
        assert maas.json("explain", "-f", site, "-m", "granite", "-n", namespace)["model"] == model


def test_a_provider_that_is_turned_off_stops_everyone(maas, saved):
    model = openai_model("gpt")[1:]
    model[1]["spec"]["externalProviderRefs"][0]["weight"] = 0
    answer = maas.json("explain", "-f", saved(*model), *ANN, "-m", "gpt")
    assert (answer["status"], answer["reason"]) == (400, "no_provider")


def test_signing_in_adds_groups(maas, saved):
    accounts = grant("g", "m", groups=["system:serviceaccounts:ci"])
    site = saved(model_ref("m"), accounts, subscription("s", "m", groups=["system:authenticated"]))
    for user, code in ("system:serviceaccount:ci:a", 0), ("system:serviceaccount:cd:a", 1):
        assert maas("explain", "-f", site, "-u", user, "-m", "m").exit_code == code


def test_without_a_model_it_lists_what_the_caller_can_use(maas, saved):
    site = saved(*SITE)
    answer = yaml.safe_load(maas("explain", "-f", site, *ANN, "-o", "yaml").stdout)
    assert answer["models"] == [
        {
            "model": "llm/granite",
            "callAs": "publishers/llm/models/ibm/granite-8b",
            "tenant": HOME,
            "subscription": "free",
            "limits": ["100 per 1m"],
            "defaultForKeys": True,
        }
    ]
    assert maas("explain", "-f", site, "-u", "bo").exit_code == 1
    assert maas("explain", "-f", site, *ANN, "-n", "lab").exit_code == 1


def test_with_only_a_model_it_lists_who_can_call(maas, saved):
    site = saved(*SITE, grant("one", "granite", users=["bo"], groups=[]))
    callers = maas.json("explain", "-f", site, "-m", "granite")["callers"]
    assert [(one["name"], one["subscription"], one["lacks"]) for one in callers] == [
        ("guests", "free", "grant"),
        ("staff", "free", ""),
        ("bo", "", "subscription"),
    ]
    result = maas("explain", "-f", site, "-m", "mistral")
    assert result.exit_code == 1
    assert "No MaaSSubscription of its tenant" in result.stdout


@pytest.mark.parametrize("words", ["", "-g staff", "-g staff -m granite", "--user= -m granite"])
def test_half_a_question_is_a_usage_error(maas, saved, words):
    result = maas("explain", "-f", saved(*SITE), *words.split())
    assert (result.exit_code, result.stdout) == (2, "")


def random_questions(seeds):
    for seed in range(seeds):
        random = Random(seed)
        manifests = worlds.manifests(random)
        catalog = catalog_of(manifests)
        for _ in range(5):
            caller = caller_named(*worlds.visitor(random).caller)
            yield manifests, catalog, caller, model_key(random.choice(worlds.MODELS))


def test_the_suggested_changes_are_valid_and_allow_the_call():
    kinds_of_fix = set()
    for manifests, catalog, caller, key in random_questions(120):
        fixes = explain(catalog, caller, key).fixes
        changed = [fix.manifest for fix in fixes if fix.manifest]
        assert not any(find_problems(kinds.kind_of(raw), raw) for raw in changed)
        chosen = next((fix.subscription for fix in fixes if fix.subscription), caller.subscription)
        mended = catalog_of([*manifests, *changed])
        assert explain(mended, caller._replace(subscription=chosen), key).allowed, fixes
        kinds_of_fix |= {
            (fix.summary.split()[0], (fix.manifest or {}).get("kind")) for fix in fixes
        }
    assert len(kinds_of_fix) == 5


def test_the_listings_agree_with_the_decision():
    allowed = 0
    for _, catalog, caller, key in random_questions(150):
        mine = {("user", caller.username), *(("group", group) for group in caller.groups)}
        listed = [one for one in entrants(catalog, key).callers if (one.kind, one.name) in mine]
        offered = offers(catalog, caller._replace(subscription=""), "").models
        for name in worlds.SUBSCRIPTIONS:
            decision = decide(
                catalog, home_tenant(catalog), caller._replace(subscription=name), key
            )
            admitted = isinstance(decision, Admission)
            halves = {one.lacks for one in listed if one.subscription == name}
            assert admitted == any(
                (one.model, one.subscription) == (str(key), name) for one in offered
            )
            assert admitted or "" not in halves
            assert not admitted or halves
            allowed += admitted
    assert allowed > 100

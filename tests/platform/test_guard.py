"""The guard's plan, and the evidence that it applies, as functions of the catalog."""

import shlex

import pytest

from maas_operator.controller.statuses.model import MODELS
from maas_operator.dataplane.policies.exemptions import list_exemptions
from maas_operator.dataplane.policies.handover import GUARD_FILTER
from maas_operator.platform.authorino import find_trust_problem
from maas_operator.platform.guard import GUARDS, get_guard_key
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.platform.site import database, gateway
from tests.platform.test_decisions import authorino, catalog_of, planned, status_of
from tests.support import objects
from tests.support.objects import GATEWAY

OTHER_GATEWAY = Key(GATEWAY.namespace, "other")


def build_gateway_class(controller_name):
    return kinds.GATEWAY_CLASS.new(Key("", "sandbox"), spec={"controllerName": controller_name})


def build_route(name, path, rule_name, kind=kinds.HTTP_ROUTE):
    rule = {"name": rule_name, "matches": [{"path": {"type": "PathPrefix", "value": path}}]}
    return kind.new(Key("llm", name), spec={"parentRefs": [GATEWAY._asdict()], "rules": [rule]})


def build_foreign_policy(target_kind, target, enforced_reason="Enforced"):
    conditions = [
        {"type": "Accepted", "status": "True"},
        {
            "type": "Enforced",
            "status": str(enforced_reason == "Enforced"),
            "reason": enforced_reason,
        },
    ]
    return kinds.KUADRANT_AUTH.new(
        Key(target.namespace, f"{target.name}-policy"),
        spec={"targetRef": {"kind": target_kind, "name": target.name}},
        status={"conditions": conditions},
    )


APP_ROUTE = build_route("app", "/app", "main")
APP_POLICY = build_foreign_policy("HTTPRoute", Key("llm", "app"))
PUBLISHED = objects.route("m", rules=[{"name": "model"}]), objects.model_ref("m")


@pytest.mark.parametrize(
    ("manifests", "expected_names"),
    [
        ([APP_ROUTE], []),
        ([APP_ROUTE, APP_POLICY], ["main"]),
        ([APP_ROUTE, APP_POLICY | {"status": {}}], []),
        ([APP_ROUTE, build_foreign_policy("HTTPRoute", Key("llm", "app"), "Unknown")], ["main"]),
        ([APP_ROUTE, build_foreign_policy("Gateway", GATEWAY), *PUBLISHED], ["main"]),
        ([APP_ROUTE, build_foreign_policy("Gateway", GATEWAY, "Overridden")], []),
        ([*PUBLISHED, build_foreign_policy("HTTPRoute", Key("llm", "m-kserve-route"))], []),
        ([APP_ROUTE, APP_POLICY, build_route("same-name", "/application", "main")], ["main"]),
        ([APP_ROUTE, APP_POLICY, build_route("overlap", "/app/inner", "main")], []),
        (
            [
                build_route("rpc", "/", "calls", kinds.GRPC_ROUTE),
                build_foreign_policy("GRPCRoute", Key("llm", "rpc")),
            ],
            ["calls"],
        ),
    ],
)
def test_exemptions(manifests, expected_names):
    assert list(list_exemptions(catalog_of(*manifests), GATEWAY)) == expected_names


def test_guard_is_planned_while_platform_is_blocked():
    (guard,) = GUARDS.plan(catalog_of(without=[database()]), GATEWAY).wanted

    assert guard["spec"]["targetRefs"][0]["name"] == GATEWAY.name
    assert "ownerReferences" not in guard["metadata"]


def test_guard_waits_for_builtin_filter_that_removes_it():
    (current,) = planned(catalog_of(without=[database()], enforcement="builtin"))
    patches = [p for p in current["spec"]["configPatches"] if GUARD_FILTER not in str(p)]
    released = current | {"spec": current["spec"] | {"configPatches": patches}}

    assert not GUARDS.plan(catalog_of(released, enforcement="builtin"), GATEWAY).wanted
    assert GUARDS.plan(catalog_of(current, enforcement="builtin"), GATEWAY).wanted


def test_guard_stays_on_gateway_without_tenant_until_its_last_model_route_is_deleted():
    guard = kinds.ENVOY_FILTER.new(get_guard_key(OTHER_GATEWAY))
    route = objects.route("m", OTHER_GATEWAY)

    assert not GUARDS.plan(catalog_of(gateway("other"), route), OTHER_GATEWAY).wanted
    (kept,) = GUARDS.plan(catalog_of(gateway("other"), route, guard), OTHER_GATEWAY).wanted
    assert "maas-api" not in str(kept)
    plan = GUARDS.plan(catalog_of(gateway("other"), guard), OTHER_GATEWAY)
    assert [ref.key for ref in plan.unwanted] == [Key.of(guard)]


@pytest.mark.parametrize(
    ("gateway_classes", "expected_message"),
    [
        ([], "GatewayClass sandbox does not exist"),
        ([build_gateway_class("gateway.envoyproxy.io/gatewayclass-controller")], "is not Istio"),
        ([build_gateway_class("istio.io/agentgateway-controller")], "is not Istio"),
    ],
)
def test_gateway_class_of_another_controller_is_reported(gateway_classes, expected_message):
    catalog = catalog_of(*gateway_classes, objects.service("m"), *PUBLISHED)

    tenant_phase, conditions = status_of(catalog)
    model_status = MODELS.report(catalog, Key("llm", "m"), {}).status

    assert (tenant_phase, model_status["phase"]) == ("Pending", "Pending")
    for message in (conditions["Ready"]["message"], model_status["conditions"][0]["message"]):
        assert f"Gateway {GATEWAY} is exposed" in message
        assert expected_message in message


def build_authorino_deployment(**env):
    container = {"env": [{"name": name, "value": value} for name, value in env.items()]}
    spec = {"template": {"spec": {"containers": [container]}}}
    return kinds.DEPLOYMENT.new(Key("auth", "authorino"), spec=spec)


MOUNTED = {"items": [{"mountPath": "/etc/ssl/maas", "configMaps": ["maas-ca-bundle"]}]}
SET_ENV = "set env deployment/authorino SSL_CERT_DIR=/etc/ssl/certs:/etc/ssl/maas"


@pytest.mark.parametrize(
    ("volumes", "env", "expected_commands"),
    [
        ({}, {}, ["patch authorino authorino --type merge", SET_ENV]),
        ({"items": [{"name": "own"}]}, {}, ["patch authorino authorino --type json", SET_ENV]),
        (MOUNTED, {}, [SET_ENV]),
        (MOUNTED, {"SSL_CERT_DIR": "/etc/ssl/certs:/etc/ssl/maas/"}, []),
        (MOUNTED, {"SSL_CERT_FILE": "/etc/ssl/maas/ca.crt"}, []),
    ],
)
def test_missing_authorino_steps_are_given_as_commands(volumes, env, expected_commands):
    manifests = authorino(volumes=volumes), build_authorino_deployment(**env)

    message = find_trust_problem(catalog_of(*manifests, certificates="operator"))

    commands = [" ".join(shlex.split(part)) for part in message.partition("Run: ")[2].split("&&")]
    for command, expected in zip(filter(None, commands), expected_commands, strict=True):
        assert command.startswith(f"kubectl -n auth {expected}")

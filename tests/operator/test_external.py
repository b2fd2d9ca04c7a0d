"""External providers and models, from custom resource to route."""

import pytest

from maas_operator.dataplane.external.ownership import GO_CONTROLLER_MANAGER, PROVIDER_MANAGER
from maas_operator.dataplane.external.upstreams import get_mesh_object_name
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key
from tests.support.audit import Audit
from tests.support.objects import GATEWAY, grant, model_ref, subscription
from tests.support.scene import operator_writes
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("operator")


def secret(name, labelled=True, key="api-key"):
    metadata = {"labels": {labels.SIDECAR_READS: "true"}} if labelled else {}
    return kinds.SECRET.new(Key("llm", name), metadata, stringData={key: "provider-key"})


def provider(name):
    auth = {"type": "apikey", "secretRef": {"name": name}}
    spec = {"provider": "openai", "endpoint": f"{name}.example.com", "auth": auth}
    return kinds.EXTERNAL_PROVIDER.new(Key("llm", name), spec=spec)


def model(name, *providers, path="/v1/chat/completions"):
    ref = {"targetModel": "m", "apiFormat": "openai-chat", "path": path}
    refs = [ref | {"ref": {"name": one}} for one in providers]
    return kinds.EXTERNAL_MODEL.new(Key("llm", name), spec={"externalProviderRefs": refs})


def single(name, **annotations):
    spec = {"provider": "anthropic", "targetModel": "m", "endpoint": "api.example.com"}
    metadata = {"annotations": {f"{kinds.MAAS}/{n}": value for n, value in annotations.items()}}
    spec["credentialRef"] = {"name": name}
    return kinds.MAAS_EXTERNAL_MODEL.new(Key("llm", name), metadata, spec=spec)


def get_entry_key(provider_name):
    return Key("llm", get_mesh_object_name(Key("llm", provider_name)))


def get_rule_key(provider_name):
    return Key(GATEWAY.namespace, get_entry_key(provider_name).name)


def test_a_single_object_becomes_a_ready_model_with_one_route(scene):
    cluster, ref = scene.cluster, model_ref("hosted", kind="ExternalModel")
    second_route = kinds.HTTP_ROUTE.new(
        Key("llm", "maas-hosted"), {"labels": {labels.MANAGED_BY: GO_CONTROLLER_MANAGER}}, spec={}
    )
    cluster.apply_all([secret("hosted"), second_route, single("hosted"), ref])
    cluster.apply_all([subscription("hosted", "hosted"), grant("hosted", "hosted")])

    assert scene.reaches(ref, "Ready")["endpoint"] == "http://127.0.0.1/llm/hosted"
    scene.reaches(single("hosted"), "Ready")
    assert scene.reaches(model("hosted"), "Ready")["httpRouteName"] == "hosted"
    wait_until(lambda: scene.auth_policy("hosted")["spec"]["targetRef"]["name"] == "hosted")
    wait_until(lambda: not scene.live(second_route))
    rule, entry = get_rule_key("hosted"), get_entry_key("hosted")
    tls = cluster.get(kinds.DESTINATION_RULE, rule)["spec"]["trafficPolicy"]["tls"]
    assert tls["subjectAltNames"] == ["api.example.com"]

    cluster.apply(single("hosted", port="8000", tls="false"))
    wait_until(
        lambda: cluster.get(kinds.SERVICE_ENTRY, entry)["spec"]["ports"][0]["number"] == 8000
    )
    tls = cluster.get(kinds.DESTINATION_RULE, rule)["spec"]["trafficPolicy"]["tls"]
    assert tls == {"mode": "DISABLE"}

    scene.remove(single("hosted"))
    children = [
        (kinds.EXTERNAL_PROVIDER, "llm/hosted"),
        (kinds.HTTP_ROUTE, "llm/hosted"),
        (kinds.SERVICE_ENTRY, entry),
        (kinds.DESTINATION_RULE, rule),
    ]
    wait_until(lambda: not any(cluster.get(*child) for child in children))
    scene.reaches(ref, "Failed", "ExternalModel llm/hosted does not exist")


def test_each_fault_is_in_a_status_with_its_fix(scene):
    users_entry = kinds.SERVICE_ENTRY.new(get_entry_key("taken"), spec={"hosts": ["a.example"]})
    scene.cluster.apply_all([users_entry, secret("taken"), secret("plain", labelled=False)])
    faults = [
        (provider("taken"), "exists and was not made by this operator"),
        (model("taken", "taken"), "exists and was not made by this operator"),
        (provider("plain"), "Create it, or add the label"),
        (provider("keyless"), "lacks api-key"),
        (model("orphan", "absent"), "ExternalProvider llm/absent is missing"),
        (model("unfilled", "plain", path="/v1/{project}"), "no value for {project}"),
        (model("sneaky", "plain", path="/v1/../x"), "not a plain URL path"),
        (single("bad-port", port="0"), "Use 1 to 65535"),
    ]
    scene.cluster.apply_all([secret("keyless", key="token"), *(raw for raw, _ in faults)])
    for manifest, message in faults:
        scene.reaches(manifest, "Failed", message)
    assert scene.live(users_entry)["spec"]["hosts"] == ["a.example"]
    assert scene.cluster.get(kinds.HTTP_ROUTE, "llm/taken") is None

    scene.cluster.apply(secret("plain"))
    scene.reaches(provider("plain"), "Ready")


def test_drift_in_a_child_is_repaired(scene):
    scene.cluster.apply_all([secret("drift"), provider("drift"), model("drift", "drift")])
    scene.reaches(model("drift"), "Ready")
    edits = {
        (kinds.SERVICE_ENTRY, get_entry_key("drift")): {"exportTo": ["*"]},
        (kinds.DESTINATION_RULE, get_rule_key("drift")): {
            "trafficPolicy": {"tls": {"mode": "DISABLE"}}
        },
        (kinds.HTTP_ROUTE, "llm/drift"): {"hostnames": ["elsewhere.example.com"]},
    }
    before = {ref: scene.cluster.get(*ref)["spec"] for ref in edits}
    for ref, spec in edits.items():
        scene.cluster.patch(*ref, {"spec": spec})
        wait_until(lambda: {ref: scene.cluster.get(*ref)["spec"] for ref in edits} == before)


@pytest.mark.parametrize("name", ["gpt-4.1", "4o." + "a" * 60])
def test_model_name_with_dots_becomes_ready(scene, name):
    scene.cluster.apply_all([secret(name), single(name)])

    scene.reaches(single(name), "Ready")


def test_secret_with_the_older_label_is_used(scene):
    older = secret("older", labelled=False)
    older["metadata"]["labels"] = {"inference.networking.k8s.io/bbr-managed": "true"}
    scene.cluster.apply_all([older, provider("older"), model("older", "older")])

    scene.reaches(model("older"), "Ready")


def test_provider_named_as_a_users_service_leaves_it_alone(scene):
    service = kinds.SERVICE.new(Key("llm", "shared"), spec={"ports": [{"port": 80}]})
    scene.cluster.apply_all([service, secret("shared"), provider("shared")])
    scene.cluster.apply(model("shared", "shared"))

    scene.reaches(model("shared"), "Ready")
    assert scene.live(service)["spec"]["type"] == "ClusterIP"


def test_superseded_objects_are_deleted_after_the_route_has_moved(scene):
    key, host = Key("llm", "moved"), "moved.example.com"
    metadata = {"labels": {labels.MANAGED_BY: PROVIDER_MANAGER}}
    superseded = [
        kinds.SERVICE.new(key, metadata, spec={"type": "ExternalName", "externalName": host}),
        kinds.SERVICE_ENTRY.new(key, metadata, spec={"hosts": [host]}),
        kinds.DESTINATION_RULE.new(key, metadata, spec={"host": host}),
    ]
    rules = [{"backendRefs": [{"name": key.name, "port": 443}]}]
    route = kinds.HTTP_ROUTE.new(key, metadata, spec={"rules": rules})
    audit = Audit(scene.cluster)
    scene.cluster.apply_all([*superseded, route, secret("moved"), provider("moved")])
    scene.cluster.apply(model("moved", "moved"))

    def list_writes():
        resources = ("services", "serviceentries", "destinationrules", "httproutes")
        writes = operator_writes(audit, *resources)
        return [(write.verb, write.resource) for write in writes if "moved" in write.name]

    wait_until(lambda: ("delete", "destinationrules") in list_writes())
    assert list_writes() == [
        ("create", "destinationrules"),
        ("create", "serviceentries"),
        ("patch", "httproutes"),
        ("delete", "services"),
        ("delete", "serviceentries"),
        ("delete", "destinationrules"),
    ]


def test_providers_beyond_a_routes_sixteen_rules_are_named(scene):
    names = [f"{number}-many" for number in range(16)]
    scene.cluster.apply_all([make(name) for name in names for make in (secret, provider)])
    scene.cluster.apply(model("many", *names))
    scene.reaches(model("many"), "Ready", "externalProviderRefs[15]: a model has at most 15")
    wait_until(lambda: len(scene.cluster.get(kinds.HTTP_ROUTE, "llm/many")["spec"]["rules"]) == 16)

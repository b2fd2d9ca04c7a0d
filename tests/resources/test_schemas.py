"""The generated CRDs and the models that they come from accept and refuse the same manifests."""

import pytest

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.resources.crds import definitions
from maas_operator.resources.validation import find_problems, read_stored
from maas_operator.sandbox.cluster import RequestError
from tests.support.objects import grant, model_ref, subscription

OIDC = {"issuerUrl": "https://id.example", "clientId": "maas"}


def new(kind, name="x", **spec):
    return kind.new(Key("default", name), spec=spec)


def budget(limit, window, **spec):
    return subscription("default/s", "one", rates=[(limit, window)], **spec)


def external(endpoint):
    spec = {"provider": "openai", "targetModel": "m", "credentialRef": {"name": "key"}}
    return new(kinds.MAAS_EXTERNAL_MODEL, endpoint=endpoint, **spec)


ACCEPTED = [
    budget(10**9, "8784h", priority=-1, tokenMetadata={"labels": {"a": "b"}}),
    budget(1, "9999m", groups=()),
    subscription("default/s", "one", "one"),
    grant("default/g", "one", users=["ann"], groups=()),
    model_ref("default/m", kind="ExternalModel", endpointOverride="x", tenantRef="red"),
    external("api.openai.com"),
    external("169.254.example.com"),
    kinds.TENANT.new(Key("default", "default-tenant")),
    new(kinds.TENANT, "default-tenant", gatewayRef={"name": ""}, externalOIDC=OIDC, telemetry={}),
    new(kinds.TENANT_CONFIG, "default-tenant", payloadProcessing={"autoscaling": {}}),
    new(kinds.AI_TENANT, "a" * 41, oidc=OIDC, rbac={"admins": [{"kind": "Group", "name": "g"}]}),
    new(kinds.AI_TENANT, "dotted." + "a" * 60, tenantNamespace={"name": "red"}),
    new(kinds.CONFIG, "default", limitadorScrapeInterval="1m30s", usageLogging=True),
]
REFUSED = [
    (budget(0, "1m"), "limit"),
    (budget(10**9 + 1, "1m"), "limit"),
    (budget("100", "1m"), "limit"),
    (budget(1, "1d"), "window"),
    (budget(1, "8785h"), "366 days"),
    (budget(1, "1m", priority=2**31), "priority"),
    (budget(1, "1m", priorty=1), "priorty"),
    (subscription("default/s"), "modelRefs"),
    (grant("default/g", "one", groups=()), "at least one group or user"),
    (model_ref("default/m", kind="llmisvc"), "kind"),
    (external("https://api.openai.com"), "endpoint"),
    (external("169.254.169.254"), "link-local"),
    (new(kinds.TENANT, "other"), "default-tenant"),
    (new(kinds.TENANT, "default-tenant", externalOIDC=OIDC | {"ttl": 5}), "ttl"),
    (new(kinds.AI_TENANT, "a" * 42), "41"),
    (new(kinds.CONFIG, "other"), "must be default"),
]


@pytest.mark.parametrize("manifest", ACCEPTED, ids=lambda raw: raw["kind"])
def test_a_good_manifest_is_stored_with_the_models_own_defaults(cluster, manifest):
    kind = kinds.kind_of(manifest)
    assert find_problems(kind, manifest) == []
    stored = read_stored(kind, cluster.apply(manifest, dry_run=True))
    assert stored.spec == read_stored(kind, manifest).spec


@pytest.mark.parametrize(("manifest", "named"), REFUSED, ids=[named for _, named in REFUSED])
def test_both_refuse_a_bad_manifest_and_name_the_cause(cluster, manifest, named):
    assert named in " ".join(find_problems(kinds.kind_of(manifest), manifest))
    with pytest.raises(RequestError, match=named):
        cluster.apply(manifest, dry_run=True)


@pytest.mark.parametrize("host", ["2852039166", "0xa9.0xfe.1.1", "metadata.google.internal"])
def test_other_spellings_of_a_link_local_address_are_refused(host):
    assert "link-local" in find_problems(kinds.MAAS_EXTERNAL_MODEL, external(host))[0]


@pytest.mark.parametrize("edit", [{"name": "blue"}, None])
def test_a_tenants_namespace_cannot_change(cluster, edit):
    cluster.apply(new(kinds.AI_TENANT, "red", tenantNamespace={"name": "red"}))
    with pytest.raises(RequestError, match="cannot change"):
        cluster.patch(kinds.AI_TENANT, "default/red", {"spec": {"tenantNamespace": edit}})


def test_objects_stored_under_older_schemas_are_read():
    unlimited = subscription("s", "one")
    del unlimited["spec"]["modelRefs"][0]["tokenRateLimits"]
    (rates,) = read_stored(kinds.SUBSCRIPTION, unlimited).rates.values()
    assert list(map(str, rates)) == ["100 per 1m"]
    ref = read_stored(kinds.MODEL_REF, model_ref("m", kind="llmisvc"))
    assert ref.spec.model_ref.kind == "LLMInferenceService"


def undescribed(schema, path):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        if "description" not in field and name != "metadata":
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")


@pytest.mark.parametrize("crd", definitions(), ids=lambda crd: crd["metadata"]["name"])
def test_kubectl_can_explain_every_field(crd):
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert schema["description"]
    assert list(undescribed(schema, "")) == []

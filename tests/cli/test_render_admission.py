"""`render` and `diff` report what the admission webhooks refuse."""

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.platform.site import SETTINGS, ai_tenant
from tests.support.objects import GATEWAY, grant, model_ref, subscription


def test_render_reports_every_admission_rejection(maas, saved):
    provider_spec = {
        "provider": "openai",
        "endpoint": "api.example.com",
        "auth": {"type": "apikey", "secretRef": {"name": "key"}},
    }
    invalid_port = {"annotations": {f"{kinds.INFERENCE}/port": "0"}}
    manifests_by_cause = {
        f"only in namespace {SETTINGS.aitenant_namespace}": ai_tenant("red", "llm"),
        "belongs to tenant models-as-a-service": ai_tenant("blue", gateway={"name": GATEWAY.name}),
        "spec.rbac.admins[0].namespace": ai_tenant(
            "green", rbac={"admins": [{"kind": "ServiceAccount", "name": "ci"}]}
        ),
        "metadata.annotations": kinds.EXTERNAL_PROVIDER.new(
            Key("llm", "provider"), invalid_port, spec=provider_spec
        ),
        "is not enabled for MaaS": grant(f"{SETTINGS.api_namespace}/staff", "granite"),
    }

    result = maas("render", saved(*manifests_by_cause.values()))

    assert (result.exit_code, result.stdout) == (1, "")
    errors = result.stderr.splitlines()
    assert len(errors) == len(manifests_by_cause)
    for cause, raw in manifests_by_cause.items():
        assert any(f"{Key.of(raw)}: " in error and cause in error for error in errors), cause


def test_diff_warns_of_rejections_of_changed_objects_only(maas, saved):
    unchanged, added = ai_tenant("red", "llm"), ai_tenant("blue", "llm")

    result = maas.json("diff", saved(unchanged, added), "--from", saved(unchanged))

    (warning,) = result["warnings"]
    assert warning.startswith("admission would refuse AITenant llm/blue: ")


def test_missing_tenant_is_an_error_only_if_it_cannot_be_created(maas, saved):
    path = saved(model_ref("granite", tenantRef="red"), subscription("ai-tenant-red/s", "granite"))

    multi_tenant = maas("render", path)
    single_tenant = maas("render", path, "--no-enable-tenant-namespace-discovery")

    assert multi_tenant.exit_code == 0
    assert "spec.tenantRef names red" in multi_tenant.stderr
    assert single_tenant.exit_code == 1
    assert single_tenant.stderr.count("error: ") == 2

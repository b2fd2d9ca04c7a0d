"""The chart's `trustedCA` and `proxy` values reach the key service and the sidecar."""

from contextlib import ExitStack

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.process import answers
from tests.install.local_release import NAMESPACE, run_release
from tests.install.operator_pod import apply_when_admitted
from tests.sandbox.deployment import Caller
from tests.support import objects
from tests.support.issuer import Issuer
from tests.support.private_network import EgressProxy, TlsPostgres, TlsValkey, create_private_ca
from tests.support.scene import Scene
from tests.support.waiting import retry_assertions, wait_until

ISSUER_HOST = "sso.example.test"


def test_pods_use_the_private_ca_and_the_egress_proxy(helm, tmp_path):
    authority = create_private_ca()
    with ExitStack() as stack:
        postgres = stack.enter_context(TlsPostgres(tmp_path, authority))
        valkey = stack.enter_context(TlsValkey(tmp_path / "valkey", authority))
        issuer = stack.enter_context(Issuer(tmp_path / "issuer", authority, ISSUER_HOST))
        proxy = stack.enter_context(EgressProxy().serve())
        values = {"trustedCA": {"configMap": "private-ca"}, "proxy": {"url": proxy.url}}
        release = run_release(helm, tmp_path, values, postgres.tls_url, valkey.tls_url)
        cluster = stack.enter_context(release)
        tenant = kinds.TENANT.new(Key(objects.HOME, "default-tenant"), spec={})
        Scene(cluster).reaches(tenant, "Failed", f"ConfigMap {NAMESPACE}/private-ca")

        ca_data = {"ca-bundle.crt": authority.certificate.decode()}
        for manifest in (
            kinds.CONFIG_MAP.new(Key(NAMESPACE, "private-ca"), data=ca_data),
            tenant | {"spec": {"externalOIDC": issuer.settings}},
            objects.service("small"),
            objects.model_ref("small"),
            objects.grant("small", "small"),
            objects.subscription("small", "small"),
        ):
            apply_when_admitted(cluster, manifest)

        wait_until(lambda: answers(f"{cluster.gateway_url}/maas-api/health"))
        oidc_caller = Caller(cluster.gateway_url, issuer.token("ann", ["everyone"]))
        key_caller = retry_assertions(oidc_caller.mint)
        wait_until(lambda: key_caller.chat("small").is_success)
        # The sidecar verifies this token itself.
        wait_until(lambda: oidc_caller.chat("small").is_success)
        assert set(proxy.requested_hosts) == {ISSUER_HOST}
        assert not cluster.surroundings.kubelet.crashes

"""A cluster that gets its neighbours after the operator."""

from maas_operator.resources import kinds
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.standins.launch import stand_ins
from tests.support import clusters
from tests.support.objects import HOME, grant, model_ref, service, subscription
from tests.support.scene import Scene, logged, prepare
from tests.support.waiting import wait_until

KSERVE, KUADRANT, GATEWAY_API = "serving.kserve.io", "kuadrant.io", "gateway.networking.k8s.io"
ISTIO = "networking.istio.io"


def install(cluster, *groups):
    cluster.install_crds(crd for crd in clusters.all_crds() if crd["spec"]["group"] in groups)


def test_a_missing_crd_is_a_condition_until_it_appears(tmp_path):
    missing = (KSERVE, KUADRANT, GATEWAY_API, ISTIO)
    with clusters.control_plane(tmp_path, missing) as cluster, Operator(cluster) as operator:
        scene = Scene(cluster)
        cluster.ensure_namespace("llm")
        wait_until(lambda: cluster.get(kinds.NAMESPACE, HOME))
        ref, paying, granting = cluster.apply_all(
            [model_ref("m"), subscription("s", "m"), grant("g", "m")]
        )
        scene.reaches(ref, "Pending", f"no CRD httproutes.{GATEWAY_API}. Install it")

        install(cluster, GATEWAY_API, KSERVE)
        prepare(cluster)
        cluster.apply(service("m"))
        with stand_ins(cluster):
            scene.reaches(paying, "Degraded", f"no CRD tokenratelimitpolicies.{KUADRANT}")
            scene.reaches(granting, "Degraded", f"no CRD authpolicies.{KUADRANT}")
            install(cluster, KUADRANT)
            scene.reaches(ref, "Pending", f"no CRD envoyfilters.{ISTIO}")
            install(cluster, ISTIO)
            scene.reaches(paying, "Active")
            scene.reaches(granting, "Active")

            cluster.delete("CustomResourceDefinition", kinds.KUADRANT_LIMIT.crd_name)
            scene.reaches(paying, "Degraded", f"no CRD tokenratelimitpolicies.{KUADRANT}")
        assert not [line for line in logged(operator, "error") if "exception" in line]

"""Kubernetes tokens on a cluster whose API audiences differ from its issuer."""

from maas_operator.kube.reviews import TOKEN_REVIEWS
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.standins.launch import stand_ins
from tests.support import clusters
from tests.support.scene import Scene, prepare


def test_auth_policy_reviews_tokens_with_api_server_audiences(tmp_path):
    control_plane = clusters.control_plane(tmp_path)
    control_plane.apiserver.command.append("--api-audiences=api.example.test,rke2")
    with control_plane as cluster:
        prepare(cluster)
        with stand_ins(cluster), Operator(cluster):
            Scene(cluster).publish("m")
        rules = Scene(cluster).auth_policy("m")["spec"]["rules"]
        audiences = rules["authentication"]["kubernetes-tokens"]["kubernetesTokenReview"]

        spec = {"token": cluster.token_for("default", "ann"), **audiences}
        review = cluster.request("POST", TOKEN_REVIEWS, {"spec": spec})

        assert review["status"].get("authenticated"), review["status"]

"""The AuthPolicy's two calls to the real key service give the answers of built-in enforcement."""

from functools import partial

import jwt
import pytest

pytest.register_assert_rewrite("tests.api.replay")

from tests.api import replay  # noqa: E402
from tests.policies.kuadrant import Authorino  # noqa: E402


def identify(stage, rule, headers):
    prefix = rule["credentials"]["authorizationHeader"]["prefix"]
    token = headers["authorization"].removeprefix(f"{prefix} ")
    if "jwt" not in rule:
        review = {"spec": {"token": token, **rule["kubernetesTokenReview"]}}
        reply = stage.cluster.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
        return reply["status"] if reply["status"].get("authenticated") else None
    try:
        return jwt.decode(token, stage.issuer.key.public_key(), ["RS256"], {"verify_aud": False})
    except jwt.PyJWTError:
        return None


def test_the_policy_the_sidecar_and_the_decision_agree(tmp_path):
    outcomes = set()
    with replay.stage(tmp_path) as stage:

        def call(url, body):
            return stage.service.http.post(url, json=body).json()

        for seed in range(3):
            with stage.world(seed) as models:
                for gateway, visitors in models:
                    policy = Authorino(stage.rules(gateway), partial(identify, stage), call)
                    outcomes |= {stage.replay(gateway, one, policy.check) for one in visitors}
    assert outcomes == {
        *("key", "key-header", "kubernetes", "oidc", "Authentication required", "unauthorized"),
        *("not_found", "access_denied", "multiple_subscriptions", "model_not_in_subscription"),
    }

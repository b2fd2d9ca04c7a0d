"""The estimate of Kuadrant's configuration size, and the warnings that follow from it."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maas_operator.controller.admission.review import review
from maas_operator.dataplane.policies.config_size import estimate_config_bytes
from maas_operator.dataplane.settings import Settings
from maas_operator.insight.changes import compare
from maas_operator.offline import simulate
from maas_operator.resources.kinds import HTTP_ROUTE
from maas_operator.sandbox import manifests
from maas_operator.sandbox.kuadrant.action_sets import build_route_configuration
from maas_operator.sandbox.kuadrant.objects import build_envoy_filter
from maas_operator.sandbox.standins.kserve import route_for
from tests.platform.test_guard import build_gateway_class
from tests.support import objects
from tests.support.objects import GATEWAY

WAY_OUT = "--enforcement builtin"


def build_manifests(model_count, subscription_count, prefix="m"):
    names = [f"{prefix}{index}" for index in range(model_count)]
    gateway = manifests.gateway(GATEWAY)
    gateway["metadata"]["uid"] = "gateway"
    result = [gateway, build_gateway_class("istio.io/gateway-controller")]
    for name in names:
        service = objects.service(name)
        service["metadata"]["uid"] = name
        result += [service, route_for(service, GATEWAY), objects.model_ref(name)]
    result += [objects.subscription(f"{prefix}{n}", *names) for n in range(subscription_count)]
    return [*result, objects.grant("all", *names)]


@settings(max_examples=12)
@given(st.integers(1, 6), st.integers(1, 12), st.integers(1, 40))
def test_estimate_is_within_five_percent(model_count, subscription_count, name_length):
    source = build_manifests(model_count, subscription_count, "m" * name_length)
    catalog = simulate(source, Settings()).catalog

    configurations = [
        build_route_configuration(catalog, key, False) for key in catalog.keys(HTTP_ROUTE)
    ]
    action_sets = [item for found in configurations for item in found.action_sets]
    size = len(msgspec.json.encode(build_envoy_filter(source[0], action_sets)))

    assert estimate_config_bytes(catalog, GATEWAY) == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize(("model_count", "subscription_count"), [(26, 1), (10, 5), (1, 55)])
def test_admission_and_diff_warn_before_limit(model_count, subscription_count):
    """Real Kuadrant 1.5.2 cannot store its configuration at these sizes."""
    *earlier, last_subscription, grant = build_manifests(model_count, subscription_count)
    before = simulate([*earlier, grant], Settings())
    after = simulate([*earlier, last_subscription, grant], Settings())

    assert WAY_OUT in " ".join(review(before.catalog, last_subscription, None).warnings)
    assert WAY_OUT in " ".join(compare(before, after, False).warnings)
    assert WAY_OUT not in " ".join(compare(after, before, False).warnings)


def test_admission_warns_of_model_that_subscriptions_already_name():
    source = build_manifests(10, 5)
    model_ref = objects.model_ref("m9")
    catalog = simulate([raw for raw in source if raw != model_ref], Settings()).catalog

    assert WAY_OUT in " ".join(review(catalog, model_ref, None).warnings)


@pytest.mark.parametrize(("model_count", "enforcement"), [(15, "kuadrant"), (40, "builtin")])
def test_no_warning_below_limit_or_without_kuadrant(model_count, enforcement):
    *earlier, subscription, grant = build_manifests(model_count, 1)
    before, after = (
        simulate([*earlier, grant, *added], Settings(enforcement=enforcement))
        for added in ([], [subscription])
    )

    assert review(before.catalog, subscription, None).warnings == []
    assert compare(before, after, False).warnings == []

"""A model's path starts with its namespace, which must not be one of the Gateway's own paths."""

import pytest

from maas_operator.controller.admission.review import review
from maas_operator.dataplane.models import published
from maas_operator.dataplane.settings import Settings
from maas_operator.offline import simulate
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import HTTP_ROUTE
from tests.sidecar import world


@pytest.mark.parametrize(
    ("namespace", "is_allowed"),
    [("v1", False), ("publishers", False), ("maas-api", False), ("v2", True)],
)
def test_a_model_in_a_reserved_namespace_is_refused_and_not_routed(namespace, is_allowed):
    provider = world.provider("openai")
    provider["metadata"]["namespace"] = namespace
    model, model_ref = world.external("chat", world.ref("openai", "gpt"), namespace=namespace)
    catalog = simulate([provider, model, model_ref], Settings()).catalog
    key = Key(namespace, "chat")
    assert (catalog.get(HTTP_ROUTE, key) is not None) == is_allowed
    assert (published(catalog, key) is not None) == is_allowed
    assert (review(catalog, model_ref, None).problems == []) == is_allowed

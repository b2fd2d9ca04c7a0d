"""Edits to the Go controller's plugin ConfigMap survive a takeover."""

import pytest

from maas_operator.dataplane.pipeline.config import parse, shipped
from maas_operator.platform.marks import is_hands_off
from maas_operator.platform.tenant import PLATFORMS
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.platform.predecessor import STAMP, build_plugin_data
from tests.platform.site import TENANT
from tests.platform.test_decisions import catalog_of
from tests.support.objects import GATEWAY

KEY = Key(GATEWAY.namespace, "payload-processing-plugins")
PRE_FILE, POST_FILE = "custom-pre-processing-ipp-config.yaml", "custom-ipp-config.yaml"
BUILTIN_FILE = "builtin-ipp-config.yaml"


def take_over(data, annotations=STAMP):
    """Return the ConfigMap that the operator writes over the Go controller's."""
    live = kinds.CONFIG_MAP.new(KEY, {"annotations": annotations}, data=data)
    assert not is_hands_off(live)
    plan = PLATFORMS.plan(catalog_of(live), Key.of(TENANT))
    return next(raw for raw in plan.wanted if Key.of(raw) == KEY)


def list_field_names(text):
    plugins = parse(text).plugins
    return [plugin.parameters["fieldName"] for plugin in plugins if plugin.parameters]


@pytest.mark.parametrize(
    ("per_gateway", "annotations"), [(True, STAMP), (False, STAMP), (False, {})]
)
def test_edited_parameters_are_kept_in_both_enforcement_modes(per_gateway, annotations):
    data = build_plugin_data(per_gateway, field_name="engine")

    written = take_over(data, annotations)

    assert list_field_names(written["data"][PRE_FILE]) == ["engine"]
    assert list_field_names(written["data"][BUILTIN_FILE]) == ["engine"]
    assert data.items() <= written["data"].items()
    assert is_hands_off(written)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("- pluginRef: stream-usage-enforcer", "# - pluginRef: stream-usage-enforcer"),
        ("profiles:", "profiles: ["),
    ],
    ids=["disabled plugin", "malformed"],
)
def test_edited_pipeline_is_kept(before, after):
    data = build_plugin_data(per_gateway=True)
    data[POST_FILE] = data[POST_FILE].replace(before, after)

    written = take_over(data)

    assert written["data"][POST_FILE] == data[POST_FILE]
    assert is_hands_off(written)


@pytest.mark.parametrize("per_gateway", [True, False])
@pytest.mark.parametrize("response", ["[]", "[{pluginRef: api-translation}]"])
def test_default_configuration_stays_managed(per_gateway, response):
    data = {
        key: text.replace("response: []", f"response: {response}") if key == POST_FILE else text
        for key, text in build_plugin_data(per_gateway).items()
    }

    written = take_over(data)

    assert written["data"][POST_FILE] == shipped("post")
    assert not is_hands_off(written)

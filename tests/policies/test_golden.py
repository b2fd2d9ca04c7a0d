"""What each case generates. After a deliberate change, run with UPDATE_GOLDEN=1."""

import os
from pathlib import Path

import pytest

from maas_operator.dataplane.settings import Settings
from maas_operator.offline import simulate
from maas_operator.resources import labels
from maas_operator.resources.base import Key
from maas_operator.resources.manifests import read_manifests, to_yaml

CASES = sorted((Path(__file__).parent / "golden").iterdir())
each_case = pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)


def generated(case):
    """Without a tenant's platform, which has golden files of its own."""
    manifests = read_manifests([(case.name, (case / "in.yaml").read_bytes())])
    return [
        raw
        for raw in simulate(manifests, Settings()).generated
        if raw["metadata"].get("labels", {}).keys() & {labels.MODEL}
        or raw["metadata"].get("labels", {}).get(labels.COMPONENT) == "provider-connection"
        or raw["metadata"].get("labels", {}).get(labels.MANAGED_BY, "").startswith("ipp-")
        or raw["metadata"]["name"].startswith("gateway-default-")
    ]


@each_case
def test_the_generated_objects(case):
    actual = to_yaml(generated(case))
    if os.environ.get("UPDATE_GOLDEN"):
        (case / "out.yaml").write_text(actual)
    assert actual == (case / "out.yaml").read_text()


@each_case
def test_the_api_server_stores_them_unchanged(cluster, case):
    for raw in generated(case):
        cluster.ensure_namespace(Key.of(raw).namespace)
        assert cluster.apply(raw, dry_run=True)["spec"] == raw["spec"]

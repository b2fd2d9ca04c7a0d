import pytest

from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.standins.launch import stand_ins
from tests.support.scene import Scene, prepare


@pytest.fixture(scope="module")
def scene(cluster):
    """A cluster with the Gateway and the simulated neighbours, but no operator."""
    prepare(cluster)
    with stand_ins(cluster):
        yield Scene(cluster)


@pytest.fixture(scope="module")
def operator(scene):
    with Operator(scene.cluster, "--leader-elect") as running:
        yield running

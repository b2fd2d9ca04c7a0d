import pytest

from tests.sidecar import world
from tests.sidecar.stages import Gateway, Stages


@pytest.fixture
def catalog():
    return world.catalog_of()


@pytest.fixture
async def stages(catalog):
    async with Stages(catalog) as running:
        yield running


@pytest.fixture
async def pre(stages):
    return await stages.shipped("pre")


@pytest.fixture
async def post(stages):
    return await stages.shipped("post")


@pytest.fixture
def gateway(pre, post):
    return Gateway(pre, post)

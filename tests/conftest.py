"""Real servers for every test."""

import itertools
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.envoy import Envoy

pytest.register_assert_rewrite("tests.support", "tests.enforcement.site", "tests.sidecar.peer")

from tests.support import clusters, scheduling  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

_database_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--image", help="Run tests/install/test_image.py with this NAME:TAG.")
    parser.addoption(
        "--container-tool", help="docker, podman or buildah: the one that has the image."
    )
    parser.addoption(
        "--kind", action="store_true", help="Run that test on kind. Needs Docker and istioctl."
    )


def pytest_xdist_make_scheduler(config, log):
    return scheduling.SharedPlatformScheduling(config, log)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """An API server with all CRDs, and neither the operator nor a stand-in."""
    with clusters.control_plane(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
def database_url(postgres):
    """An empty database of the test's own."""
    return postgres.create_database(f"test_{next(_database_numbers)}")


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(scope="module")
def envoy(tmp_path_factory):
    """A function that starts Envoy with a bootstrap configuration. All stop with the module."""
    with ExitStack() as running:
        yield lambda bootstrap: running.enter_context(
            Envoy(tmp_path_factory.mktemp("envoy"), bootstrap)
        )

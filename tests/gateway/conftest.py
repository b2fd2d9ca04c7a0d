"""The platform that the gateway scenarios run against."""

import pytest

from tests.gateway.fake_platform import FakePlatform


@pytest.fixture(scope="session")
def platform(request, tmp_path_factory):
    """The fake controllers, unless a plugin sets `config.platform_factory`."""
    factory = getattr(request.config, "platform_factory", FakePlatform)
    with factory(tmp_path_factory.mktemp("platform")) as running_platform:
        yield running_platform

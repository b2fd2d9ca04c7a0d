"""Runs the gateway scenarios on the real platform, or keeps that platform up for debugging."""

import os
import signal
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from hack.install.project import ROOT
from maas_operator.sandbox import programs

SCENARIO_DIRECTORY = ROOT / "tests/gateway"


class RealPlatformPlugin:
    """Sets the factory that the `platform` fixture calls."""

    def __init__(self, paths):
        self._paths = paths

    def pytest_configure(self, config):
        # Imported late, so that pytest can rewrite the assertions in tests.support.
        from hack.conformance.real_platform import RealPlatform

        config.platform_factory = partial(RealPlatform, self._paths)


def run_scenarios(paths, pytest_arguments):
    """Return pytest's exit code. A test path in `pytest_arguments` replaces the default one."""
    arguments = [f"--override-ini=testpaths={SCENARIO_DIRECTORY}", *pytest_arguments]
    return pytest.main(arguments, plugins=[RealPlatformPlugin(paths)])


def serve_platform(paths):
    from hack.conformance.real_platform import RealPlatform

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="maas-conformance-"))
    print(f"Logs:       {directory}")
    print(f"Namespace:  nsenter --target {os.getpid()} --net --mount --wd", flush=True)
    with suppress(KeyboardInterrupt), RealPlatform(paths, directory) as platform:
        print(f"Kubeconfig: {platform.cluster.kubeconfig}")
        print(f"kubectl:    {programs.locate(programs.KUBECTL)}")
        print(f"Gateway:    {platform.url}", flush=True)
        signal.pause()
    return 0

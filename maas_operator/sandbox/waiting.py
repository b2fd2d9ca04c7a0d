"""Waiting on a condition instead of a guess of how long it takes."""

import time
from collections.abc import Callable
from typing import TypeVar

from maas_operator.sandbox.errors import SandboxError

T = TypeVar("T")

PATIENCE_SECONDS = 180.0


def wait_for(probe: Callable[[], T | None], what: str, timeout: float = PATIENCE_SECONDS) -> T:
    """Return the first true value of `probe`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Gave up after {timeout:g} s of waiting for {what}.")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result

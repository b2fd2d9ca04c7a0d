"""How the sandbox fails."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog


class SandboxError(Exception):
    """Something did not start. The message names the cause and what to do."""


@contextmanager
def skipping_malformed(what: object) -> Iterator[None]:
    """The minimal CRDs accept any shape, and one bad object must not stop the others."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        structlog.get_logger().warning("malformed, so skipped", what=str(what), error=repr(error))

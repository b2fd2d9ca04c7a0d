"""Polling helpers for tests.

While polling, a failed assertion or a missing field (LookupError, TypeError) counts as "not yet".
After `timeout` seconds, the last attempt's exception propagates.
"""

import asyncio
import inspect
import time

TIMEOUT_SECONDS = 60

_RETRIED_ERRORS = (AssertionError, LookupError, TypeError)


def wait_until(predicate, timeout=TIMEOUT_SECONDS):
    """Return the first true value of `predicate()`."""
    return _poll(predicate, _require_true, timeout)


def retry_assertions(function, timeout=TIMEOUT_SECONDS):
    """Return the result of the first call of `function` in which every assertion passes."""
    return _poll(function, _reject_boolean, timeout)


async def wait_until_async(predicate, timeout=TIMEOUT_SECONDS):
    """Like `wait_until`, without blocking the event loop. `predicate` may return an awaitable."""
    return await _poll_async(predicate, _require_true, timeout)


async def retry_assertions_async(function, timeout=TIMEOUT_SECONDS):
    """Like `retry_assertions`, without blocking the event loop."""
    return await _poll_async(function, _reject_boolean, timeout)


def _require_true(result):
    assert result, f"the predicate still returns {result!r}"
    return result


def _reject_boolean(result):
    if isinstance(result, bool):
        raise ValueError(f"The function returned {result}. Use wait_until for a predicate.")
    return result


def _generate_delays(timeout):
    deadline = time.monotonic() + timeout
    delay = 0.01
    while time.monotonic() < deadline:
        yield delay
        delay = min(delay * 1.5, 0.2)


def _poll(function, validate_result, timeout):
    def run_attempt():
        result = function()
        if inspect.iscoroutine(result):
            result.close()
            raise ValueError("The function returned a coroutine. Use the _async variant.")
        return validate_result(result)

    for delay in _generate_delays(timeout):
        try:
            return run_attempt()
        except _RETRIED_ERRORS:
            time.sleep(delay)
    return run_attempt()


async def _poll_async(function, validate_result, timeout):
    async def run_attempt():
        result = function()
        return validate_result(await result if inspect.isawaitable(result) else result)

    for delay in _generate_delays(timeout):
        try:
            return await run_attempt()
        except _RETRIED_ERRORS:
            await asyncio.sleep(delay)
    return await run_attempt()

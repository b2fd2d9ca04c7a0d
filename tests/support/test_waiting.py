"""The polling helpers fail when the awaited condition never holds."""

import pytest

from tests.support.waiting import retry_assertions, wait_until, wait_until_async


def find_nothing():
    return None


def test_wait_until_fails_on_named_function_that_returns_none():
    with pytest.raises(AssertionError, match="still returns None"):
        wait_until(find_nothing, timeout=0)


async def test_wait_until_async_fails_on_named_function_that_returns_none():
    with pytest.raises(AssertionError, match="still returns None"):
        await wait_until_async(find_nothing, timeout=0)


def test_wait_until_returns_first_true_value():
    values = iter([None, 0, "ready"])
    assert wait_until(lambda: next(values)) == "ready"


def test_wait_until_rejects_coroutine():
    async def is_ready():
        return False

    with pytest.raises(ValueError, match="coroutine"):
        wait_until(is_ready)


def test_retry_assertions_retries_until_assertions_pass():
    values = iter([1, 2, 3])

    def check_value():
        assert next(values) == 2

    retry_assertions(check_value)
    assert list(values) == [3]


def test_retry_assertions_rejects_predicate():
    with pytest.raises(ValueError, match="Use wait_until"):
        retry_assertions(lambda: False)

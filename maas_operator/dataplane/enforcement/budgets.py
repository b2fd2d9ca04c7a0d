"""A user's budget on one subscription and model, and what a caller is told about it."""

from typing import NamedTuple

import msgspec

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.governance import budget_key
from maas_operator.dataplane.models import published
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import SUBSCRIPTION


class Window(NamedTuple):
    seconds: int
    limit: int


class Budget(NamedTuple):
    """What each user of a subscription may spend on a model."""

    model: str
    subscription: str
    prefix: str
    windows: tuple[Window, ...]

    def account(self, username: str) -> str:
        """Names one user's counters. Only the username can hold a colon, and it comes last."""
        # A token's claims may hold text that UTF-8 cannot encode.
        return self.prefix + username.encode("unicode_escape").decode()


@derived
def budget_of(catalog: Catalog, subscription_key: Key, model_key: Key) -> Budget:
    """Only for a pair that the access decision has admitted."""
    subscription, model = catalog.get(SUBSCRIPTION, subscription_key), published(catalog, model_key)
    assert subscription is not None
    assert model is not None
    prefix = f"{model.tenant.name}:{budget_key(subscription_key, model)}:"
    windows = sorted(Window(rate.seconds, rate.limit) for rate in subscription.rates[model_key])
    return Budget(str(model_key), subscription_key.name, prefix, tuple(windows))


class Balance(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One window of an account, as a call found it on entry."""

    seconds: int
    limit: int
    spent: int
    held: int
    """Reserved by other calls that are still running."""
    ends_in_ms: int

    @property
    def remaining(self) -> int:
        return max(0, self.limit - self.spent - self.held)


class Verdict(msgspec.Struct, array_like=True, frozen=True, gc=False):
    admitted: bool
    balances: list[Balance]

    @property
    def tightest(self) -> Balance:
        """The window with the least left; of spent ones, the last to end."""
        if len(self.balances) == 1:
            return self.balances[0]
        return min(self.balances, key=lambda b: (b.remaining, b.spent < b.limit, -b.ends_in_ms))


def limit_headers(balance: Balance) -> dict[str, str]:
    """As OpenAI sends them."""
    return {
        "x-ratelimit-limit-tokens": str(balance.limit),
        "x-ratelimit-remaining-tokens": str(balance.remaining),
        "x-ratelimit-reset-tokens": _duration(_seconds_left(balance)),
    }


def retry_after(balance: Balance) -> int:
    """Tokens that are only reserved may come back at any moment."""
    return _seconds_left(balance) if balance.spent >= balance.limit else 1


def why_refused(budget: Budget, balance: Balance) -> str:
    state = "is spent" if balance.spent >= balance.limit else "is reserved by your running calls"
    return (
        f"Your budget of {balance.limit} tokens per {_duration(balance.seconds)} for "
        f"{budget.model} on subscription {budget.subscription} {state}. "
        f"Try again in {_duration(retry_after(balance))}."
    )


def _seconds_left(balance: Balance) -> int:
    return max(1, -(-balance.ends_in_ms // 1000))


def _duration(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60}m{seconds}s"
    return f"{minutes}m{seconds}s" if minutes else f"{seconds}s"

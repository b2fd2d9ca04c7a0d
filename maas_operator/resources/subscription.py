"""MaaSSubscription: who may spend how many tokens on which models."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, model_validator

from maas_operator.resources.base import STORED, Column, CustomResource, Key, Part, Rule
from maas_operator.resources.shapes import (
    AGE,
    PHASE,
    Int32,
    Metering,
    ModelReference,
    PolicyPhase,
    RefStatus,
    ShortName,
    Status,
    Subjects,
)

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


def _seconds(window: str) -> int:
    return int(window[:-1]) * _UNIT_SECONDS[window[-1]]


WINDOW_CAP = Rule(
    "size(self) != 5 || !self.endsWith('h') || self <= '8784h'",
    lambda window: _seconds(window) <= 8784 * 3600,
    "a window lasts at most 8784h (366 days); shorten it",
    # In a stored subscription a long window spoils only its own model.
    binds_stored=False,
)


class Rate(Part):
    """A budget of tokens for each user."""

    limit: Annotated[int, Field(ge=1, le=10**9, json_schema_extra={"format": "int64"})]
    """The tokens, input and output together, that one user may spend in a window."""
    window: Annotated[
        str, Field(min_length=2, max_length=5, pattern=r"^[1-9][0-9]{0,3}(s|m|h)$"), WINDOW_CAP
    ]
    """Seconds, minutes or hours, such as 30s, 1m or 24h. It starts with a user's first call."""

    @property
    def seconds(self) -> int:
        return _seconds(self.window)

    def __str__(self) -> str:
        return f"{self.limit} per {self.window}"


class BillingRate(Part):
    per_token: str
    """The price of one token."""


class SubscribedModel(ModelReference):
    """A model and its budgets."""

    token_rate_limits: Annotated[list[Rate], Field(min_length=1, max_length=64)]
    """The budgets, which all apply together."""
    billing_rate: BillingRate | None = None
    """A price that the key service shows to users."""

    @model_validator(mode="before")
    @classmethod
    def _default_stored_rate(cls, raw: Any, info: ValidationInfo) -> Any:
        # Limits were once optional, and the Go controller gives such entries this one.
        if info.context == STORED and isinstance(raw, dict) and not raw.get("tokenRateLimits"):
            return {**raw, "tokenRateLimits": [{"limit": 100, "window": "1m"}]}
        return raw


class SubscriptionSpec(Part):
    owner: Subjects
    """Who may use this subscription. Each user has a budget of their own."""
    model_refs: Annotated[list[SubscribedModel], Field(min_length=1)]
    """The models that it pays for. Of two entries for one model, the first counts."""
    token_metadata: Metering | None = None
    """Attributes of the usage, for telemetry."""
    priority: Int32 = 0
    """A new API key that names no subscription is bound to its user's highest."""


class TokenLimitStatus(RefStatus):
    """The state of this subscription's limit in one model's TokenRateLimitPolicy."""

    model: ShortName
    """The MaaSModelRef's name."""


class SubscriptionStatus(Status):
    phase: PolicyPhase | None = None
    """Active when every model is served, Degraded when some are not."""
    model_ref_statuses: list[RefStatus] | None = None
    """Whether each model was found."""
    token_rate_limit_statuses: list[TokenLimitStatus] | None = None
    """Whether each model's limit is in force. Until it is, calls to that model are refused."""


class MaaSSubscription(CustomResource):
    """Says who may spend how many tokens on which models. Lives in a tenant's namespace."""

    spec: SubscriptionSpec
    """The owners, models and budgets."""
    status: SubscriptionStatus | None = None
    """Whether the budgets are in force."""

    columns = (PHASE, Column("Priority", ".spec.priority", "integer"), AGE)

    @cached_property
    def owners(self) -> tuple[frozenset[str], frozenset[str]]:
        """The users, and the groups."""
        return frozenset(self.spec.owner.users), frozenset(self.spec.owner.group_names)

    @cached_property
    def rates(self) -> dict[Key, tuple[Rate, ...]]:
        """Each model's rates; none for a model whose entries are all invalid."""
        rates: dict[Key, tuple[Rate, ...]] = {}
        for entry in self.spec.model_refs:
            if not rates.get(entry.key):
                valid = all(WINDOW_CAP.holds(rate.window) for rate in entry.token_rate_limits)
                rates[entry.key] = _tightest(entry.token_rate_limits) if valid else ()
        return rates


def _tightest(rates: list[Rate]) -> tuple[Rate, ...]:
    """One rate a window: Limitador keeps only one of several, not always the smallest."""
    by_window: dict[int, Rate] = {}
    for rate in rates:
        if rate.limit < by_window.setdefault(rate.seconds, rate).limit:
            by_window[rate.seconds] = rate
    return tuple(by_window.values())

"""What a new key may be: how long it lives, whom it stands for, which subscription pays."""

import re
from datetime import timedelta

from maas_operator.api.failures import RequestFailedError
from maas_operator.api.key_bodies import CreateKey
from maas_operator.dataplane import access
from maas_operator.dataplane.access import Caller, Refusal
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.durations import DAY, format_duration

EPHEMERAL_SECONDS = 3600
_LONGEST_DAYS = 365_000  # A limit may be any 32-bit number, which no calendar reaches.
_UNSAFE_IN_GROUP = re.compile(r'["\\\x00-\x1f\x7f]')


def lifetime(request: CreateKey, max_days: int) -> timedelta:
    if request.ephemeral:
        longest, limit = EPHEMERAL_SECONDS, "1 hour for an ephemeral key"
    else:
        longest, limit = min(max_days, _LONGEST_DAYS) * DAY, f"{max_days} days"
    seconds = longest if request.expires_in is None else request.expires_in
    if seconds <= 0:
        raise RequestFailedError(400, "expiration must be positive")
    if seconds > longest:
        raise RequestFailedError(
            400,
            f"requested expiration ({format_duration(seconds)}) is above the limit ({limit}): "
            "expiration exceeds maximum allowed",
        )
    return timedelta(seconds=seconds)


def check_groups(caller: Caller) -> None:
    """The Go service's policies paste a key's groups into JSON, and may read this database."""
    for group in filter(_UNSAFE_IN_GROUP.search, caller.groups):
        raise RequestFailedError(
            400,
            f"a key cannot carry the group {group!r}, which has a quote, a backslash or a control "
            "character; rename the group, or call models with your token",
        )


def paying_subscription(catalog: Catalog, caller: Caller, requested: str) -> str:
    asking = caller._replace(subscription=requested)
    chosen = access.subscription_for_key(catalog, home_tenant(catalog), asking)
    if not isinstance(chosen, Refusal):
        return chosen.metadata.name
    if chosen.phase is None:
        # One answer, so that nobody learns which subscriptions exist.
        message = "Unable to resolve a subscription for this API key"
        raise RequestFailedError(400, message, code="invalid_subscription")
    status = 403 if chosen.phase else 400
    raise RequestFailedError(status, chosen.message, code="subscription_not_ready")

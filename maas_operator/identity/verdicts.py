"""The ways in which a credential fails. Statuses and reasons are those of the AuthPolicy."""

from maas_operator.dataplane.access import NOT_GRANTED, Refusal
from maas_operator.dataplane.oidc_claims import OTHER_CLIENT_MESSAGE

UNAUTHENTICATED = Refusal("Authentication required", "Authentication required", 401)
REJECTED = NOT_GRANTED
"""For an unknown, lapsed or revoked key, and for an OIDC token with unusable claims."""
OTHER_CLIENT = Refusal(NOT_GRANTED.reason, OTHER_CLIENT_MESSAGE)
UNAVAILABLE = Refusal("unavailable", "The credential cannot be checked right now. Try again.", 503)


class UnavailableError(Exception):
    """Whoever could judge a credential does not answer."""

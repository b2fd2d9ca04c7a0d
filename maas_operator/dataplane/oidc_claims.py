"""How an OIDC token's claims become a caller. The generated AuthPolicies follow the same rules."""

from collections.abc import Mapping

EVERYONE = "system:authenticated"
RESERVED_PREFIXES = ("system:", "kube:")
"""Of Kubernetes' and OpenShift's own users and groups, which no claim may name."""
CLIENT_CLAIMS = ("azp", "cid", "client_id", "appid")
"""The first that is present names the token's client. Without any, `aud` must include it."""
BEARER_SCHEMES = ("Bearer", "bearer")
"""Authorino compares the scheme case-sensitively, so each spelling needs a rule of its own."""
OTHER_CLIENT_MESSAGE = (
    "Access denied: the token was issued to another client. Request one with the tenant's clientId."
)


def is_issued_to(claims: Mapping[str, object], client_id: str) -> bool:
    for name in CLIENT_CLAIMS:
        if name in claims:
            return claims[name] == client_id
    audience = claims.get("aud")
    return client_id in audience if isinstance(audience, list) else audience == client_id


def get_username(claims: Mapping[str, object]) -> str | None:
    """Return None if the name is missing, not a string, or reserved."""
    name = claims.get("preferred_username")
    name = claims.get("sub") if name in (None, "") else name
    is_valid = isinstance(name, str) and name and not name.startswith(RESERVED_PREFIXES)
    return str(name) if is_valid else None


def get_groups(claims: Mapping[str, object]) -> tuple[str, ...] | None:
    """Return None if `groups` is neither null, a string nor a list of strings."""
    claim = claims.get("groups")
    groups = [] if claim is None else [claim] if isinstance(claim, str) else claim
    if not (isinstance(groups, list) and all(isinstance(group, str) for group in groups)):
        return None
    return EVERYONE, *(group for group in groups if not group.startswith(RESERVED_PREFIXES))

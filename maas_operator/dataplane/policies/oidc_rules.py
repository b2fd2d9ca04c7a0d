"""The rules of `oidc_claims`, as CEL for Authorino. An expression that fails denies the call."""

from maas_operator.dataplane.oidc_claims import CLIENT_CLAIMS, EVERYONE, RESERVED_PREFIXES
from maas_operator.dataplane.policies import cel
from maas_operator.resources.tenant import Oidc

_RESERVED = cel.string(f"^({'|'.join(RESERVED_PREFIXES)})")
_NAME = "auth.identity.preferred_username"
_GROUPS = "auth.identity.groups"
_AUDIENCE = "auth.identity.aud"

USERNAME = f'has({_NAME}) && {_NAME} != null && {_NAME} != "" ? {_NAME} : auth.identity.sub'
# Adding to a list makes a map fail, whose keys `filter` would otherwise take for groups.
GROUPS = (
    f"[{cel.string(EVERYONE)}] + (!has({_GROUPS}) || {_GROUPS} == null ? []"
    f" : type({_GROUPS}) == string ? [{_GROUPS}] : [] + {_GROUPS})"
    f".filter(claimed, !claimed.matches({_RESERVED}))"
)


def build_validity_check(oidc: Oidc) -> str:
    """Authorino checks a JWT's signature and expiry, but neither its issuer nor its client."""
    return (
        f"auth.identity.iss == {cel.string(oidc.issuer_url)}"
        f" && {build_client_check(oidc.client_id)} && !({USERNAME}).matches({_RESERVED})"
    )


def build_client_check(client_id: str) -> str:
    client = cel.string(client_id)
    by_claim = "".join(
        f"has(auth.identity.{name}) ? auth.identity.{name} == {client} : " for name in CLIENT_CLAIMS
    )
    in_audience = f"type({_AUDIENCE}) == list ? {client} in {_AUDIENCE} : {_AUDIENCE} == {client}"
    return f"({by_claim}has({_AUDIENCE}) && ({in_audience}))"

"""From request headers to a caller, by the rules of the generated AuthPolicy."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

import jwt
import structlog

from maas_operator.dataplane import keys
from maas_operator.dataplane.access import Caller, Refusal
from maas_operator.dataplane.keys import KeyOwner
from maas_operator.dataplane.oidc_claims import BEARER_SCHEMES
from maas_operator.identity.oidc import OidcTokens
from maas_operator.identity.verdicts import (
    REJECTED,
    UNAUTHENTICATED,
    UNAVAILABLE,
    UnavailableError,
)
from maas_operator.kube.reviews import ReviewError, Reviews, User
from maas_operator.resources.tenant import Oidc

log = structlog.get_logger()

SUBSCRIPTION_HEADER = "x-maas-subscription"

Headers = Mapping[str, str]
"""With lower-case names."""


class KeySource(Protocol):
    def known(self, digest: str) -> KeyOwner | None:
        """The owner, if the key is valid and that can be said without asking."""

    async def owner(self, digest: str) -> KeyOwner | None:
        """The owner, if the key is valid. Raises UnavailableError rather than guess."""


def bearer_token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token if scheme in BEARER_SCHEMES else ""


def api_key(headers: Headers) -> str:
    """The API key that a request carries. It counts before any token."""
    if (token := bearer_token(headers)).startswith(keys.PREFIX):
        return token
    key = headers.get("x-api-key", "")
    return key if key.startswith(keys.PREFIX) else ""


class Authenticator:
    def __init__(
        self, api_keys: KeySource, reviews: Reviews, oidc_tokens: OidcTokens, audience: str = ""
    ) -> None:
        """Kubernetes tokens may be meant for `audience` as well as for the API server."""
        self._keys = api_keys
        self._reviews = reviews
        self._oidc_tokens = oidc_tokens
        self._audience = audience

    def known(self, headers: Headers, oidc: Oidc | None) -> Caller | Refusal | None:
        """The answer, if it takes no call. Otherwise ask `identify`."""
        if key := api_key(headers):
            digest = keys.digest(key)
            if digest is None:
                return REJECTED
            owner = self._keys.known(digest)
            return None if owner is None else _key_caller(owner)
        token = bearer_token(headers)
        if not token:
            return UNAUTHENTICATED
        user = (oidc and self._oidc_tokens.known(token, oidc)) or self._reviews.known_user(token)
        return user and Caller(user.name, user.groups, headers.get(SUBSCRIPTION_HEADER, ""))

    async def identify(self, headers: Headers, oidc: Oidc | None) -> Caller | Refusal:
        try:
            return self.known(headers, oidc) or await self._ask(headers, oidc)
        except (UnavailableError, ReviewError) as error:
            log.debug("cannot check a credential", cause=str(error))
            return UNAVAILABLE

    async def _ask(self, headers: Headers, oidc: Oidc | None) -> Caller | Refusal:
        if digest := keys.digest(api_key(headers)):
            owner = await self._keys.owner(digest)
            return REJECTED if owner is None else _key_caller(owner)
        user = await self._token_user(bearer_token(headers), oidc)
        if isinstance(user, Refusal):
            return user
        return Caller(user.name, user.groups, headers.get(SUBSCRIPTION_HEADER, ""))

    async def _token_user(self, token: str, oidc: Oidc | None) -> User | Refusal:
        # Unverified claims only choose who verifies the token.
        claims = _unverified_claims(token)
        if oidc and claims.get("iss") == oidc.issuer_url:
            return await self._oidc_tokens.verify(token, oidc)
        audience = self._audience if self._audience in _audiences(claims) else ""
        if user := await self._reviews.user(token, audience):
            return user
        if oidc and claims:
            # Some providers sign for many issuers with one key. Such a token gets 403, not 401.
            with suppress(UnavailableError):
                return await self._oidc_tokens.verify(token, oidc)
        return UNAUTHENTICATED


def _key_caller(owner: KeyOwner) -> Caller:
    return Caller(owner.username, owner.groups, owner.subscription)


def _unverified_claims(token: str) -> dict[str, Any]:
    try:
        return jwt.decode(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        return {}


def _audiences(claims: dict[str, Any]) -> list[object]:
    audiences = claims.get("aud")
    return audiences if isinstance(audiences, list) else [audiences]

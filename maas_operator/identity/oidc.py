"""Verifies OIDC tokens against their issuer's published signing keys."""

import asyncio
import math
import time
from typing import Any

import aiohttp
import jwt
import msgspec
import structlog

from maas_operator.dataplane.access import Refusal
from maas_operator.dataplane.oidc_claims import get_groups, get_username, is_issued_to
from maas_operator.expiring import ExpiringCache
from maas_operator.identity.verdicts import (
    OTHER_CLIENT,
    REJECTED,
    UNAUTHENTICATED,
    UnavailableError,
)
from maas_operator.kube.egress import open_egress_session
from maas_operator.kube.reviews import CACHE_SIZE, TOKEN_SECONDS, User, fingerprint
from maas_operator.resources.tenant import Oidc

log = structlog.get_logger()

FETCH_PAUSE_SECONDS = 2
"""Tokens that name unknown signing keys cannot make us ask the issuer more often."""
OUTAGE_SECONDS = 3600
"""How long past their TTL signing keys still serve while the issuer is down."""
CLOCK_SKEW_SECONDS = 300

# Never HMAC: a published key would then be enough to sign.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS.append("EdDSA")
_TIMEOUT = aiohttp.ClientTimeout(total=5)


class _Validity(msgspec.Struct):
    exp: float = 0
    nbf: float = 0


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class OidcTokens:
    def __init__(self) -> None:
        self._users: ExpiringCache[User] = ExpiringCache(CACHE_SIZE)
        self._issuer: _Issuer | None = None

    def known(self, token: str, oidc: Oidc) -> User | None:
        return self._users.get((fingerprint(token), oidc.issuer_url, oidc.client_id))

    async def verify(self, token: str, oidc: Oidc) -> User | Refusal:
        """For a well-formed JWT."""
        if self._issuer is None or self._issuer.url != oidc.issuer_url:
            self._issuer = _Issuer(oidc.issuer_url)
        key_id = jwt.get_unverified_header(token).get("kid")
        payload = _signed_payload(token, await self._issuer.signing_keys(key_id, oidc.ttl))
        if payload is None:
            return UNAUTHENTICATED
        try:
            claims = msgspec.json.decode(payload, type=dict[str, object])
            validity = msgspec.convert(claims, _Validity)
        except (msgspec.DecodeError, UnicodeError):
            return REJECTED
        now = time.time()
        if not validity.nbf - CLOCK_SKEW_SECONDS <= now < validity.exp:
            return UNAUTHENTICATED
        if not is_issued_to(claims, oidc.client_id):
            return OTHER_CLIENT
        name, groups = get_username(claims), get_groups(claims)
        if claims.get("iss") != oidc.issuer_url or name is None or groups is None:
            return REJECTED
        user = User(name, groups)
        question = fingerprint(token), oidc.issuer_url, oidc.client_id
        self._users.put(question, user, min(TOKEN_SECONDS, validity.exp - now))
        return user


def _signed_payload(token: str, signing_keys: list[jwt.PyJWK]) -> bytes | None:
    for signing_key in signing_keys:
        try:
            payload: bytes = jwt.api_jws.decode(token, signing_key.key, _ALGORITHMS)
        except (jwt.PyJWTError, TypeError):  # TypeError: a key of another algorithm's family.
            continue
        return payload
    return None


class _Issuer:
    def __init__(self, url: str) -> None:
        self.url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    async def signing_keys(self, key_id: str | None, ttl: int) -> list[jwt.PyJWK]:
        """Those that could have signed a token with this `kid`."""
        # While one caller waits for a slow issuer, the others go on with the keys that we have.
        due = time.monotonic() - self._fetched_at > ttl and not self._fetching.locked()
        if due or not self._matching(key_id, ttl):
            await self._refresh()
        matching = self._matching(key_id, ttl)
        if not matching and self._tried_at > self._fetched_at:
            raise UnavailableError(f"the OIDC issuer {self.url} does not answer")
        return matching

    def _matching(self, key_id: str | None, ttl: int) -> list[jwt.PyJWK]:
        if time.monotonic() - self._fetched_at > ttl + OUTAGE_SECONDS:
            return []
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _refresh(self) -> None:
        async with self._fetching:
            if time.monotonic() - self._tried_at < FETCH_PAUSE_SECONDS:
                return
            try:
                self._keys = await self._fetch()
            except (aiohttp.ClientError, OSError, ValueError, jwt.PyJWTError) as error:
                # repr(error) would include the Proxy-Authorization header.
                cause = f"{type(error).__name__}: {error}"
                log.error("cannot fetch OIDC signing keys", issuer=self.url, cause=cause)
                self._tried_at = time.monotonic()
            else:
                self._fetched_at = self._tried_at = time.monotonic()

    async def _fetch(self) -> list[jwt.PyJWK]:
        async with open_egress_session(_TIMEOUT, raise_for_status=True) as session:
            well_known = f"{self.url.removesuffix('/')}/.well-known/openid-configuration"
            discovery = msgspec.json.decode(await _get(session, well_known), type=_Discovery)
            if discovery.issuer != self.url:
                raise ValueError(f"it calls itself {discovery.issuer}; make that the issuerUrl")
            key_set = await _get(session, discovery.jwks_uri)
        return jwt.PyJWKSet.from_dict(msgspec.json.decode(key_set, type=dict[str, Any])).keys


async def _get(session: aiohttp.ClientSession, url: str) -> bytes:
    async with session.get(url) as response:
        if any(hop.url.scheme != "https" for hop in (*response.history, response)):
            raise ValueError(f"{url} is not served over HTTPS")
        return await response.read()

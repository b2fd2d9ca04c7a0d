"""Access tokens for Google service accounts, by the JWT bearer grant of RFC 7523."""

import asyncio
import time
from collections.abc import Awaitable

import aiohttp
import jwt
import msgspec

from maas_operator.expiring import ExpiringCache
from maas_operator.kube.egress import open_egress_session

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_RENEW_SECONDS_EARLY = 300
_RETRY_SECONDS = 2
_MAX_ACCOUNTS = 1024
_MAX_ANSWER = 64 << 10


class _Account(msgspec.Struct):
    client_email: str
    private_key: str
    private_key_id: str = ""
    token_uri: str = "https://oauth2.googleapis.com/token"


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 3600


class GoogleTokens:
    """Calls that need the same account share one fetch, and wait for no other account's."""

    def __init__(self) -> None:
        self._tokens: ExpiringCache[str] = ExpiringCache(_MAX_ACCOUNTS)
        self._failures: ExpiringCache[str] = ExpiringCache(_MAX_ACCOUNTS)
        self._fetches: dict[str, asyncio.Task[str]] = {}

    def get(self, account_json: str) -> str | Awaitable[str]:
        """Raises ValueError, now or when awaited, with a cause that holds no secret."""
        if token := self._tokens.get(account_json):
            return token
        if failure := self._failures.get(account_json):
            raise ValueError(failure)
        if account_json not in self._fetches:
            self._fetches[account_json] = asyncio.create_task(self._renew(account_json))
        return self._fetches[account_json]

    async def _renew(self, account_json: str) -> str:
        try:
            grant = await _fetch(_parse(account_json))
        except ValueError as error:
            self._failures.put(account_json, str(error), _RETRY_SECONDS)
            raise
        finally:
            del self._fetches[account_json]
        seconds = max(grant.expires_in - _RENEW_SECONDS_EARLY, grant.expires_in / 2)
        self._tokens.put(account_json, grant.access_token, seconds)
        return grant.access_token


def _parse(account_json: str) -> _Account:
    try:
        account = msgspec.json.decode(account_json, type=_Account)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"gcp-service-account-json is no service account key: {error}.") from None
    # The Secret's author chooses this URL. Verified TLS keeps it off the cluster's own services.
    if not account.token_uri.startswith("https://"):
        raise ValueError("The service account's token_uri must start with https://.")
    return account


def _assertion(account: _Account) -> str:
    now = int(time.time())
    claims = {"iss": account.client_email, "aud": account.token_uri, "scope": SCOPE}
    try:
        return jwt.encode(
            claims | {"iat": now, "exp": now + 3600},
            account.private_key,
            "RS256",
            {"kid": account.private_key_id},
        )
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
        raise ValueError("The service account's private_key is no RSA key in PEM.") from None


async def _fetch(account: _Account) -> _Grant:
    # Loading an RSA key takes tens of milliseconds, which open streams must not feel.
    form = {"grant_type": _GRANT, "assertion": await asyncio.to_thread(_assertion, account)}
    try:
        async with (
            open_egress_session(_TIMEOUT) as session,
            session.post(account.token_uri, data=form, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise ValueError(f"{account.token_uri} answered {response.status}.")
            answer = b""
            while len(answer) < _MAX_ANSWER and (more := await response.content.readany()):
                answer += more
    except (aiohttp.ClientError, OSError) as error:
        raise ValueError(f"Cannot reach {account.token_uri}: {error or 'timed out'}") from None
    try:
        return msgspec.json.decode(answer, type=_Grant)
    except (ValueError, RecursionError):
        raise ValueError(f"{account.token_uri} answered with no access token.") from None

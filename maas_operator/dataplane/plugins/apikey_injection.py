"""Signs a request in to its provider. List it last: SigV4 covers the final path and body."""

import re
from collections.abc import Awaitable, Mapping
from typing import Any

import structlog

from maas_operator.dataplane.catalog import Problem
from maas_operator.dataplane.external.upstreams import Upstream, credentials
from maas_operator.dataplane.pipeline.exchange import Exchange, Headers
from maas_operator.dataplane.pipeline.plugin import Pending, Plugin
from maas_operator.dataplane.pipeline.refused import Refused
from maas_operator.dataplane.plugins import Host
from maas_operator.resources.kinds import SECRET

log = structlog.get_logger()

_KEY_HEADERS = {"anthropic": "x-api-key", "azure": "api-key", "azure-openai": "api-key"}
# The caller's own secrets, and whatever could move the bill to another account of the provider.
_CALLERS = (
    *("authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"),
    *("openai-organization", "openai-project"),
)
_CALLERS_PREFIXES = ("x-maas-", "x-amz-", "x-amzn-", "x-goog-")
# Envoy would drop a header of its own silently, or route by one of ours.
_HEADER_NAME = re.compile(r"(?!host$|x-envoy-|x-gateway-|x-ipp-)[a-z0-9_-]+")


class CredentialInjection(Plugin):
    def __init__(self, host: Host) -> None:
        self._host = host

    def on_request(self, exchange: Exchange) -> Pending:
        upstream = exchange.upstream
        if upstream is None:
            return None
        exchange.headers.remove_all(_CALLERS, _CALLERS_PREFIXES)
        secret = credentials(self._host.catalog, upstream.auth_type, upstream.secret)
        if isinstance(secret, Problem):
            raise _unusable(upstream, secret.message)
        try:
            if upstream.auth_type == "apikey":
                signed = _api_key(upstream, secret["api-key"])
            elif upstream.auth_type == "sigv4":
                # botocore takes 5 MB, which only those who call AWS should pay.
                from maas_operator.dataplane.plugins._sigv4 import sign

                signed = sign(
                    upstream, secret, exchange.headers.values[":path"], exchange.body.data
                )
            else:
                token = self._host.google_token(secret["gcp-service-account-json"])
                if not isinstance(token, str):
                    return _await_token(token, exchange.headers, upstream)
                signed = {"authorization": f"Bearer {token}"}
        except ValueError as error:
            raise _unusable(upstream, str(error)) from None
        _apply(signed, exchange.headers, upstream)
        return None


def _api_key(upstream: Upstream, key: str) -> dict[str, str]:
    if name := upstream.config.get("authHeaderName", "").lower():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("config.authHeaderName is not a header that can carry a key.")
        return {name: upstream.config.get("authValuePrefix", "") + key}
    if name := _KEY_HEADERS.get(upstream.provider_type, ""):
        return {name: key}
    return {"authorization": f"Bearer {key}"}


async def _await_token(token: Awaitable[str], headers: Headers, upstream: Upstream) -> None:
    try:
        signed = {"authorization": f"Bearer {await token}"}
    except ValueError as error:
        raise _unusable(upstream, str(error)) from None
    _apply(signed, headers, upstream)


def _apply(signed: Mapping[str, str], headers: Headers, upstream: Upstream) -> None:
    for name, value in signed.items():
        if not value.isprintable():
            raise _unusable(upstream, f"The value for {name} has a control character. Remove it.")
        headers.set(name, value)


def _unusable(upstream: Upstream, cause: str) -> Refused:
    """The cause is the administrator's to read, not the caller's."""
    log.error("provider credentials are unusable", provider=str(upstream.provider), cause=cause)
    return Refused(
        500,
        "provider_credentials",
        f"The {upstream.auth_type} credentials of this model's provider are missing or unusable. "
        "An administrator can find the cause in the sidecar's log.",
    )


def create(parameters: Mapping[str, Any], host: Host) -> Plugin:
    host.watched.add(SECRET)
    return CredentialInjection(host)

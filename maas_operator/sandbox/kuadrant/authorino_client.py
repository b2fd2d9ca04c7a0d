"""The fake Authorino's blocking calls: TokenReviews, OIDC discovery and HTTP metadata."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jwt
import urllib3

from maas_operator.client_tls import build_client_context
from maas_operator.platform.trust import BUNDLE, CA_FIELD
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import CONFIG_MAP
from maas_operator.sandbox.cluster import Cluster
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.kuadrant.expressions import FAILED
from maas_operator.sandbox.process import LOOPBACK

_TIMEOUT_SECONDS = 5
_REVIEW_API_VERSION = "authentication.k8s.io/v1"
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, SandboxError, OSError, ValueError)


class AuthorinoClient:
    def __init__(
        self, cluster: Cluster, trust_file: Path, resolve_service: Callable[[str], int | None]
    ) -> None:
        """`resolve_service` maps a Service's `host:port` to a port on loopback."""
        self._cluster = cluster
        self._resolve_service = resolve_service
        self._issuer_pool = urllib3.PoolManager(
            ssl_context=build_client_context(trust_file), timeout=_TIMEOUT_SECONDS, retries=False
        )

    def verify_token(self, rule: Object, headers: dict[str, str]) -> Object | None:
        """Return the identity that the authentication `rule` derives from the bearer token."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        header = rule.get("credentials", {}).get("authorizationHeader", {})
        if scheme != header.get("prefix", "Bearer"):
            return None
        with suppress(*_NETWORK_ERRORS, jwt.PyJWTError, KeyError):
            if "jwt" in rule:
                return self._verify_jwt(token, rule["jwt"]["issuerUrl"])
            if "kubernetesTokenReview" in rule:
                audiences = rule["kubernetesTokenReview"].get("audiences")
                return self._review_token(token, audiences or [headers[":authority"]])
        return None

    def fetch_metadata(self, url: str, body: Any) -> Any:
        """POST `body` to a Service over TLS. Like Authorino, ignore the response's status."""
        target = urllib3.util.parse_url(url)
        host = (target.host or "").removesuffix(".cluster.local")
        port = self._resolve_service(f"{host}.cluster.local:{target.port}")
        with suppress(*_NETWORK_ERRORS):
            # The operator publishes its CA in the namespace of the key service.
            bundle = self._cluster.get(CONFIG_MAP, Key(host.split(".")[-2], BUNDLE))
            if port and bundle:
                context = build_client_context(ca_data=bundle["data"][CA_FIELD])
                with urllib3.HTTPSConnectionPool(
                    LOOPBACK, port, ssl_context=context, server_hostname=target.host, retries=False
                ) as pool:
                    response = pool.request(
                        "POST", target.request_uri, json=body, timeout=_TIMEOUT_SECONDS
                    )
                is_json = "application/json" in response.headers.get("content-type", "")
                return json.loads(response.data) if is_json else response.data.decode()
        return FAILED

    def _verify_jwt(self, token: str, issuer_url: str) -> Object:
        """Like Authorino, check the signature and the expiry, but neither `aud` nor `iss`."""
        discovery_url = f"{issuer_url.rstrip('/')}/.well-known/openid-configuration"
        keys_url = self._issuer_pool.request("GET", discovery_url).json()["jwks_uri"]
        keys = jwt.PyJWKSet.from_dict(self._issuer_pool.request("GET", keys_url).json())
        key = keys[jwt.get_unverified_header(token)["kid"]]
        return jwt.decode(token, key, options={"verify_aud": False})

    def _review_token(self, token: str, audiences: list[str]) -> Object | None:
        spec = {"token": token, "audiences": audiences}
        review = {"apiVersion": _REVIEW_API_VERSION, "kind": "TokenReview", "spec": spec}
        path = f"/apis/{_REVIEW_API_VERSION}/tokenreviews"
        status: Object = self._cluster.request("POST", path, review)["status"]
        return status if status.get("authenticated") else None

"""AWS Signature Version 4 over the very bytes that will be sent."""

import hashlib
from collections.abc import Mapping

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from maas_operator.dataplane.external.upstreams import Upstream


def sign(upstream: Upstream, secret: Mapping[str, str], path: str, body: bytes) -> dict[str, str]:
    """The headers to set. Raises ValueError if the provider's config is incomplete."""
    host = upstream.address.host
    service = upstream.config.get("service")
    if not service:
        raise ValueError("sigv4 needs config.service. Set it, for example to bedrock.")
    region = upstream.config.get("region") or _region_of(host)
    if not region:
        raise ValueError(f"sigv4 cannot tell the region from {host}. Set config.region.")
    headers = {
        "Content-Type": "application/json",
        "X-Amz-Content-SHA256": hashlib.sha256(body).hexdigest(),
    }
    # The route sends the bare host, whatever the port.
    request = AWSRequest("POST", f"https://{host}{path}", headers)
    keys = Credentials(
        secret["aws-access-key-id"],
        secret["aws-secret-access-key"],
        secret.get("aws-session-token") or None,
    )
    SigV4Auth(keys, service, region).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}


def _region_of(host: str) -> str:
    match host.split("."):
        case [_, region, "amazonaws", "com"] | [_, region, "api", "aws"]:
            return region
    return ""

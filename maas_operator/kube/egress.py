"""HTTP sessions for servers that may be outside the cluster, such as an OIDC issuer."""

from urllib.request import getproxies

import aiohttp
from kubernetes.client.rest import should_bypass_proxies

from maas_operator.client_tls import get_shared_client_context
from maas_operator.dataplane.settings import IN_CLUSTER_HOSTS


def open_egress_session(
    timeout: aiohttp.ClientTimeout, raise_for_status: bool = False
) -> aiohttp.ClientSession:
    """Return a session that trusts TRUSTED_CA_FILE and obeys HTTPS_PROXY and NO_PROXY."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=get_shared_client_context("http/1.1")),
        timeout=timeout,
        raise_for_status=raise_for_status,
        trust_env=True,
        middlewares=(_bypass_proxy,),
    )


async def _bypass_proxy(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Connect directly to in-cluster hosts, and to NO_PROXY's CIDRs, which aiohttp ignores."""
    host = (request.url.host or "").removesuffix(".")
    is_service_name = "." not in host and ":" not in host
    no_proxy = f"{IN_CLUSTER_HOSTS},{getproxies().get('no', '')}"
    if is_service_name or should_bypass_proxies(str(request.url.with_host(host)), no_proxy):
        request.update_proxy(None, None, None)
    return await handler(request)

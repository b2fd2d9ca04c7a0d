"""Where this tenant's Gateway can be reached."""

from typing import Literal

from fastapi import APIRouter

from maas_operator.api.failures import Family, RequestFailedError
from maas_operator.api.key_bodies import Reply
from maas_operator.api.routes.callers import ClusterUser, Parts
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.kube.client import ApiError
from maas_operator.kube.reviews import Permission
from maas_operator.resources.base import Object
from maas_operator.resources.kinds import GATEWAY
from maas_operator.resources.neighbours.gateway_api import Listener
from maas_operator.resources.validation import read_stored

router = APIRouter(tags=[Family.TENANTS])

_SIGNED_IN = Permission("create", "authorization.k8s.io", "selfsubjectaccessreviews")
_USUAL_LISTENER = Listener(name="", port=443, protocol="HTTPS")
_DEFAULT_PORTS = {"https": 443, "http": 80}
_NO_ADDRESS = "Failed to resolve the gateway's address"


class GatewayAddress(Reply):
    name: str
    namespace: str
    protocol: Literal["https", "http"]
    external_url: str
    port: int


class TenantEntry(Reply):
    name: str
    gateway: GatewayAddress


class TenantList(Reply):
    tenants: list[TenantEntry]


@router.get("/v1/tenants")
async def list_tenants(user: ClusterUser, service: Parts) -> TenantList:
    """This service's tenant and its public address, for any user of the cluster."""
    if not await service.reviews.allows(user, _SIGNED_IN):
        raise RequestFailedError(403, "Access denied")
    tenant = home_tenant(service.catalog)
    try:
        gateway = await service.client.request("GET", GATEWAY.path(tenant.gateway))
    except ApiError as error:
        status = error.status if error.status in (403, 404) else 504
        raise RequestFailedError(status, _NO_ADDRESS, details=str(error)) from error
    return TenantList(tenants=[TenantEntry(name=tenant.name, gateway=public_address(gateway))])


def public_address(raw: Object) -> GatewayAddress:
    gateway = read_stored(GATEWAY, raw)
    reported = raw.get("status", {}).get("listeners", [])
    in_use = {listener["name"] for listener in reported if listener["attachedRoutes"]}
    listeners = [listener for listener in gateway.spec.listeners if listener.name in in_use]
    secure = [listener for listener in listeners if listener.protocol in ("HTTPS", "TLS")]
    plain = [listener for listener in listeners if listener.protocol == "HTTP"]
    listener = (*secure, *plain, _USUAL_LISTENER)[0]
    hosts = [listener.hostname, *(address.value for address in gateway.status.addresses)]
    host = next((host for host in hosts if host and "*" not in host), "")
    if not reported or not host or host.endswith(".svc.cluster.local"):
        details = f"Gateway {gateway.key} has no public address yet. Give a listener a hostname."
        raise RequestFailedError(500, _NO_ADDRESS, details=details)
    protocol: Literal["https", "http"] = "http" if listener.protocol == "HTTP" else "https"
    port = "" if listener.port == _DEFAULT_PORTS[protocol] else f":{listener.port}"
    return GatewayAddress(
        name=gateway.metadata.name,
        namespace=gateway.metadata.namespace,
        protocol=protocol,
        external_url=f"{protocol}://{f'[{host}]' if ':' in host else host}{port}",
        port=listener.port,
    )

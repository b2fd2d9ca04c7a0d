"""Having a tenant's key service revoke all its keys."""

from http import HTTPStatus

import aiohttp

from maas_operator.client_tls import build_client_context
from maas_operator.kube.client import ApiError

_TIMEOUT = aiohttp.ClientTimeout(total=20, connect=5)


class KeyServiceError(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__(HTTPStatus.FAILED_DEPENDENCY, message)


async def revoke_keys(url: str, tenant: str, authority: str, authorization: str | None) -> None:
    """`authorization` is the operator's own; the key service checks what RBAC lets it do."""
    if not authority:
        raise KeyServiceError(f"the CA of {url} is not known")
    headers = {"Authorization": authorization} if authorization else {}
    try:
        async with aiohttp.ClientSession(timeout=_TIMEOUT, headers=headers) as session:
            response = await session.delete(
                f"{url}/internal/v1/tenants/{tenant}/api-keys",
                ssl=build_client_context(ca_data=authority),
                allow_redirects=False,
                raise_for_status=_require_success,
            )
            response.release()
    except (aiohttp.ClientError, OSError) as error:
        raise KeyServiceError(f"cannot reach {url}: {str(error) or 'no answer in time'}") from error


async def _require_success(response: aiohttp.ClientResponse) -> None:
    if response.status != HTTPStatus.OK:
        raise KeyServiceError(f"{response.url.origin()} answered {response.status}")

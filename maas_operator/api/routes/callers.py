"""Who is calling, and what they may do. No identity header is ever read."""

from typing import Annotated

from fastapi import Depends, Request, Security
from fastapi.security import APIKeyHeader, HTTPBearer

from maas_operator.api.failures import RequestFailedError
from maas_operator.api.service import Service
from maas_operator.dataplane.access import Caller, Refusal
from maas_operator.dataplane.keys import PURGE_RULE
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.identity.authenticator import SUBSCRIPTION_HEADER, api_key, bearer_token
from maas_operator.identity.verdicts import UNAUTHENTICATED
from maas_operator.kube.reviews import Permission, User
from maas_operator.resources.kinds import AUTH_POLICY

# These two only describe the credentials in the OpenAPI document.
_Bearer = Annotated[object, Security(HTTPBearer(auto_error=False))]
_KeyHeader = Annotated[object, Security(APIKeyHeader(name="x-api-key", auto_error=False))]


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Parts = Annotated[Service, Depends(_service)]


async def _caller(request: Request, service: Parts, _bearer: _Bearer, _key: _KeyHeader) -> Caller:
    named = filter(None, map(str.strip, reversed(request.headers.getlist(SUBSCRIPTION_HEADER))))
    headers = {**request.headers, SUBSCRIPTION_HEADER: next(named, "")}
    caller = await service.authenticator.identify(headers, home_tenant(service.catalog).oidc)
    if isinstance(caller, Refusal):
        raise RequestFailedError(caller.status, caller.message)
    return caller


async def _cluster_user(request: Request, service: Parts, _bearer: _Bearer) -> User:
    user = await service.reviews.user(bearer_token(request.headers))
    if user is None:
        details = "Send a Kubernetes token as Authorization: Bearer."
        raise RequestFailedError(401, UNAUTHENTICATED.message, details=details)
    return user


Verified = Annotated[Caller, Depends(_caller)]
ClusterUser = Annotated[User, Depends(_cluster_user)]


async def require_operator(user: ClusterUser, service: Parts) -> None:
    permission = Permission(*(PURGE_RULE[part][0] for part in ("verbs", "apiGroups", "resources")))
    if not await service.reviews.allows(user, permission):
        raise RequestFailedError(403, "only the operator may call this route")


async def is_admin(service: Service, request: Request, caller: Caller) -> bool:
    """Whoever may grant access to the tenant's models may also manage its keys, with a token.

    API keys are pasted into tools, so one never has its owner's administrative rights.
    """
    if api_key(request.headers):
        return False
    namespace = service.catalog.settings.subscription_namespace
    permission = Permission("create", AUTH_POLICY.group, AUTH_POLICY.plural, namespace)
    return await service.reviews.allows(User(caller.username, caller.groups), permission)

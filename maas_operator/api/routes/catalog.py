"""What a caller may use: models and subscriptions."""

from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Response

from maas_operator.api import views
from maas_operator.api.failures import Family, RequestFailedError
from maas_operator.api.key_bodies import timestamp
from maas_operator.api.routes.callers import Parts, Verified
from maas_operator.dataplane import access
from maas_operator.dataplane.access import Refusal
from maas_operator.dataplane.tenants import home_tenant

router = APIRouter(tags=[Family.CATALOG])

# Lists can be long, so msgspec writes them, and describes them for the OpenAPI document.
(_MODELS, _SUBSCRIPTIONS), SCHEMAS = msgspec.json.schema_components(
    [views.ModelList, list[views.Subscription]], ref_template="#/components/schemas/{name}"
)


def _returns(schema: dict[str, Any]) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {"application/json": {"schema": schema}}}}


def _json(content: object, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), headers=headers, media_type="application/json")


@router.get("/v1/models", responses=_returns(_MODELS))
async def list_models(
    caller: Verified,
    service: Parts,
    _subscription: Annotated[str, Header(alias="x-maas-subscription")] = "",
) -> Response:
    """The ready models that the caller may call: with a key, on the key's subscription."""
    catalog = service.catalog
    if caller.subscription:
        chosen = access.select(catalog, home_tenant(catalog), caller, None)
        if isinstance(chosen, Refusal):
            # One answer for unknown and unowned, so that nobody learns which ones exist.
            raise RequestFailedError(
                403, (access.NOT_OWNED if chosen.phase is None else chosen).message
            )
    checked_at = {"x-access-checked-at": timestamp(datetime.now(UTC))}
    return _json(views.model_list(catalog, caller), checked_at)


@router.get("/v1/subscriptions", responses=_returns(_SUBSCRIPTIONS))
async def list_subscriptions(caller: Verified, service: Parts) -> Response:
    """The caller's subscriptions, each with the models that it may call."""
    return _json(views.subscriptions(service.catalog, caller))


@router.get("/v1/model/{model_id}/subscriptions", responses=_returns(_SUBSCRIPTIONS))
async def list_model_subscriptions(model_id: str, caller: Verified, service: Parts) -> Response:
    """Those of the caller's subscriptions that reach a MaaSModelRef of this name."""
    return _json(views.subscriptions(service.catalog, caller, model_id))

"""The answer that an AuthPolicy gets when it asks which subscription pays for a call."""

from typing import Annotated

import msgspec
from pydantic import Field, StrictBool

from maas_operator.api import views
from maas_operator.api.key_bodies import Request
from maas_operator.dataplane import access
from maas_operator.dataplane.access import Caller, Refusal
from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.names import model_named
from maas_operator.dataplane.tenants import Tenancy, home_tenant
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import MODEL_REF, SUBSCRIPTION
from maas_operator.resources.shapes import Metering


class Question(Request):
    username: Annotated[str, Field(min_length=1)]
    groups: tuple[str, ...] = ()
    requested_subscription: str = ""
    requested_model: str = ""
    omit_model_refs: StrictBool = False
    """Authorino caches no answer above 1 KB."""


class Selection(views.View, rename="camel"):
    access_allowed: bool
    phase: str
    ready: bool
    error: str = ""
    message: str = ""
    name: str = ""
    namespace: str = ""
    display_name: str = ""
    description: str = ""
    priority: int = 0
    model_refs: msgspec.Raw | None = None
    organization_id: str = ""
    cost_center: str = ""
    labels: dict[str, str] = {}  # noqa: RUF012
    resolved_model: str = ""


def refused(refusal: Refusal) -> Selection:
    return Selection(False, refusal.phase or "", False, refusal.reason, refusal.message)


def select(catalog: Catalog, question: Question) -> Selection:
    tenant = home_tenant(catalog)
    caller = Caller(question.username, question.groups, question.requested_subscription)
    model = _resolve(catalog, tenant, question.requested_model)
    chosen = access.select(catalog, tenant, caller, model)
    if isinstance(chosen, Refusal):
        return refused(chosen)
    key = chosen.key
    return msgspec.structs.replace(
        _described(catalog, key),
        access_allowed=model is None or access.is_granted(catalog, tenant, caller, model),
        resolved_model=str(model) if model else "",
        model_refs=None if question.omit_model_refs else _model_refs(catalog, key),
    )


def _resolve(catalog: Catalog, tenant: Tenancy, name: str) -> Key | None:
    if not name:
        return None
    exact = Key.parse(name)
    if catalog.version(MODEL_REF, exact):
        return exact
    model = model_named(catalog, tenant.gateway, name)
    return model.key if model else exact


@derived
def _described(catalog: Catalog, key: Key) -> Selection:
    subscription, live = catalog.get(SUBSCRIPTION, key), catalog.live(SUBSCRIPTION, key)
    assert subscription, "only a selected subscription is described"
    status = (live or {}).get("status", {})
    conditions = {found["type"]: found["status"] for found in status.get("conditions", ())}
    metering = subscription.spec.token_metadata or Metering()
    return Selection(
        access_allowed=False,
        phase=status.get("phase", ""),
        ready=conditions.get("Ready") == "True",
        name=key.name,
        namespace=key.namespace,
        display_name=views.display_name(subscription),
        description=views.description(subscription),
        priority=subscription.spec.priority,
        organization_id=metering.organization_id or "",
        cost_center=metering.cost_center or "",
        labels=metering.labels,
    )


@derived
def _model_refs(catalog: Catalog, key: Key) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(list(views.offered_models(catalog, key).values())))

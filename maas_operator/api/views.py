"""Subscriptions and models as the key service shows them. The access decision says which."""

from contextlib import suppress
from datetime import datetime
from typing import Literal

import msgspec

from maas_operator.dataplane import access
from maas_operator.dataplane.access import Caller
from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.models import published
from maas_operator.dataplane.names import public_name
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.kinds import MODEL_REF, SUBSCRIPTION
from maas_operator.resources.model_ref import MaaSModelRef
from maas_operator.resources.shapes import Metering
from maas_operator.resources.subscription import SubscribedModel


class View(msgspec.Struct, omit_defaults=True):
    """A field that has its default is left out."""


class TokenRateLimit(View):
    limit: int
    window: str


class BillingRate(View):
    per_token: str


class OfferedModel(View):
    name: str
    model_name: str = ""
    display_name: str = ""
    description: str = ""
    source: str = ""
    token_rate_limits: tuple[TokenRateLimit, ...] = ()
    billing_rate: BillingRate | None = None


class Subscription(View):
    subscription_id_header: str
    subscription_description: str
    priority: int
    model_refs: list[OfferedModel]
    display_name: str = ""
    organization_id: str = ""
    cost_center: str = ""
    labels: dict[str, str] = {}


class SubscriptionName(View, rename="camel"):
    name: str
    display_name: str = ""
    description: str = ""


class ModelDetails(View, rename="camel"):
    display_name: str = ""
    description: str = ""
    genai_use_case: str = ""
    context_window: str = ""
    model_capabilities: list[str] = []


class ListedModel(View):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    kind: str
    ready: bool
    subscriptions: list[SubscriptionName]
    url: str = ""
    model_details: ModelDetails | None = msgspec.field(default=None, name="modelDetails")


class ModelList(View):
    object: Literal["list"]
    data: list[ListedModel]


def display_name(resource: Resource) -> str:
    return resource.metadata.annotations.get("openshift.io/display-name", "")


def description(resource: Resource) -> str:
    return resource.metadata.annotations.get("openshift.io/description", "")


def subscriptions(catalog: Catalog, caller: Caller, model_name: str = "") -> list[Subscription]:
    """All of the caller's, whichever one its key is bound to, with the models that it may call."""
    listed = []
    for subscription, models in access.usable(
        catalog, home_tenant(catalog), caller._replace(subscription="")
    ):
        if model_name and all(model.name != model_name for model in models):
            continue
        offered = offered_models(catalog, subscription.key)
        metering = subscription.spec.token_metadata or Metering()
        listed.append(
            Subscription(
                subscription_id_header=subscription.metadata.name,
                subscription_description=description(subscription),
                priority=subscription.spec.priority,
                model_refs=[offered[model] for model in models],
                display_name=display_name(subscription),
                organization_id=metering.organization_id or "",
                cost_center=metering.cost_center or "",
                labels=metering.labels,
            )
        )
    return listed


def model_list(catalog: Catalog, caller: Caller) -> ModelList:
    """The ready models that a call would be admitted to."""
    payers: dict[Key, list[SubscriptionName]] = {}
    for subscription, models in access.usable(catalog, home_tenant(catalog), caller):
        name = SubscriptionName(
            subscription.metadata.name, display_name(subscription), description(subscription)
        )
        for model in models:
            payers.setdefault(model, []).append(name)
    listed = [
        msgspec.structs.replace(entry, subscriptions=names)
        for model, names in payers.items()
        if (entry := _listed_model(catalog, model))
    ]
    return ModelList("list", sorted(listed, key=lambda entry: entry.id))


@derived
def offered_models(catalog: Catalog, key: Key) -> dict[Key, OfferedModel]:
    subscription = catalog.get(SUBSCRIPTION, key)
    offered: dict[Key, OfferedModel] = {}
    for entry in subscription.spec.model_refs if subscription else ():
        offered.setdefault(entry.key, _offered_model(catalog, entry))
    return offered


def _offered_model(catalog: Catalog, entry: SubscribedModel) -> OfferedModel:
    ref, model = catalog.get(MODEL_REF, entry.key), published(catalog, entry.key)
    return OfferedModel(
        name=entry.name,
        model_name=public_name(catalog, model) if model else "",
        display_name=display_name(ref) if ref else "",
        description=description(ref) if ref else "",
        source=("external" if ref.external else "internal") if ref else "",
        token_rate_limits=tuple(TokenRateLimit(r.limit, r.window) for r in entry.token_rate_limits),
        billing_rate=BillingRate(entry.billing_rate.per_token) if entry.billing_rate else None,
    )


@derived
def _listed_model(catalog: Catalog, key: Key) -> ListedModel | None:
    ref, model = catalog.get(MODEL_REF, key), published(catalog, key)
    status = (catalog.live(MODEL_REF, key) or {}).get("status", {})
    if not (ref and model and status.get("phase") == "Ready"):
        return None
    details = _details(ref)
    return ListedModel(
        id=public_name(catalog, model),
        object="model",
        created=int(datetime.fromisoformat(ref.metadata.creation_timestamp).timestamp()),
        owned_by=str(key),
        kind=ref.spec.model_ref.kind,
        ready=True,
        subscriptions=[],
        url=ref.spec.endpoint_override or _url(status),
        model_details=None if details == ModelDetails() else details,
    )


def _url(status: Object) -> str:
    hosts = (host for host in status.get("httpRouteHostnames", ()) if "*" not in host)
    return next((f"https://{host}" for host in hosts), status.get("endpoint", ""))


def _details(ref: MaaSModelRef) -> ModelDetails:
    annotations = ref.metadata.annotations
    capabilities: list[str] = []
    with suppress(msgspec.DecodeError):
        listed = annotations.get("opendatahub.io/model-capabilities", "[]")
        capabilities = msgspec.json.decode(listed, type=list[str])
    return ModelDetails(
        display_name=display_name(ref),
        description=description(ref),
        genai_use_case=annotations.get("opendatahub.io/genai-use-case", ""),
        context_window=annotations.get("opendatahub.io/context-window", ""),
        model_capabilities=capabilities,
    )

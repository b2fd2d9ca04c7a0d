"""MaaSModelRef: a backend, published as a model."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from maas_operator.resources.base import STORED, Column, CustomResource, Key, Part
from maas_operator.resources.shapes import AGE, DNS_LABEL, PHASE, LongName, Status


def _spell_out(kind: Any, info: ValidationInfo) -> Any:
    return "LLMInferenceService" if kind == "llmisvc" and info.context == STORED else kind


class Backend(Part):
    kind: Annotated[Literal["LLMInferenceService", "ExternalModel"], BeforeValidator(_spell_out)]
    """LLMInferenceService for a model that KServe runs, ExternalModel for a provider's."""
    name: LongName
    """The backend's name, in this object's namespace."""


class ModelRefSpec(Part):
    model_ref: Backend
    """What serves the model."""
    endpoint_override: str | None = None
    """The URL to publish in `status.endpoint` in place of the discovered one."""
    tenant_ref: Annotated[str, Field(max_length=253, pattern=DNS_LABEL)] | None = None
    """The AITenant whose Gateway the route must use. Unset, the route's Gateway decides."""


class ModelRefStatus(Status):
    phase: Literal["Pending", "Ready", "Unhealthy", "Failed", "Invalid"] | None = None
    """Ready once the model has a subscription, an auth policy and a healthy backend."""
    endpoint: str | None = None
    """The base URL for clients, while the model is Ready."""
    http_route_name: str | None = None
    """The name of the model's HTTPRoute."""
    http_route_namespace: str | None = None
    """The namespace of the model's HTTPRoute."""
    http_route_gateway_name: str | None = None
    """The name of that route's Gateway."""
    http_route_gateway_namespace: str | None = None
    """The namespace of that route's Gateway."""
    http_route_hostnames: list[str] | None = None
    """The route's hostnames."""
    resolved_tenant_ref: str | None = None
    """`spec.tenantRef`, once that AITenant is found."""
    resolved_model_alias: str | None = None
    """The name that clients put in a request's `model` field."""


class MaaSModelRef(CustomResource):
    """Publishes a backend of the same namespace as a model.

    A caller reaches it with both a MaaSAuthPolicy and a MaaSSubscription that name it.
    """

    spec: ModelRefSpec
    """The backend to publish."""
    status: ModelRefStatus | None = None
    """The model's route, endpoint and health."""

    columns = (
        PHASE,
        Column("Endpoint", ".status.endpoint"),
        Column("HTTPRoute", ".status.httpRouteName"),
        Column("Gateway", ".status.httpRouteGatewayName"),
        AGE,
    )

    @property
    def backend(self) -> Key:
        return Key(self.metadata.namespace, self.spec.model_ref.name)

    @property
    def external(self) -> bool:
        return self.spec.model_ref.kind == "ExternalModel"

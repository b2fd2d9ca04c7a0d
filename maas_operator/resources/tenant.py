"""Tenant and MaasTenantConfig: two spellings of one tenant's settings."""

from typing import Annotated, Literal

from pydantic import Field

from maas_operator.resources.base import Column, CustomResource, Key, Part, named
from maas_operator.resources.shapes import AGE, READY, REASON, Int32, OptionalLabel, Status

TENANT_CONFIG_NAME = "default-tenant"

UpToHundred = Annotated[int, Field(ge=1, le=100, json_schema_extra={"format": "int32"})]


class GatewayRef(Part):
    name: OptionalLabel = "maas-default-gateway"
    """The Gateway's name."""
    namespace: OptionalLabel = "openshift-ingress"
    """The Gateway's namespace."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


class Oidc(Part):
    issuer_url: Annotated[str, Field(min_length=9, max_length=2048, pattern=r"^https://\S+$")]
    """The issuer, exactly as in its tokens' `iss` claim."""
    client_id: Annotated[str, Field(min_length=1, max_length=256, pattern=r"^\S+$")]
    """The client that tokens must be issued to: their `azp` claim."""
    ttl: Annotated[int, Field(ge=30)] = 300
    """Seconds between refreshes of the issuer's signing keys."""


class ApiKeys(Part):
    max_expiration_days: Annotated[Int32, Field(ge=1)] | None = None
    """The longest life of an API key; 90 when unset."""


class TelemetryMetrics(Part):
    capture_organization: bool = True
    """Label metrics with `organization_id`."""
    capture_user: bool = False
    """Label metrics with `user`, which is personal data."""
    capture_group: bool = False
    """Label metrics with `group`."""
    capture_model_usage: bool = True
    """Label metrics with `model`."""


class Telemetry(Part):
    enabled: bool = True
    """Whether to install the telemetry policies."""
    metrics: TelemetryMetrics | None = None
    """The labels of the usage metrics."""


class Autoscaling(Part):
    max_replicas: UpToHundred = 10
    """The most replicas."""
    target_cpu_utilization: UpToHundred = Field(70, alias="targetCPUUtilization")
    """The CPU use to aim for, in percent of the request."""
    target_memory_utilization: UpToHundred = 80
    """The memory use to aim for, in percent of the request."""


class PayloadProcessing(Part):
    replicas: UpToHundred | None = None
    """The number of sidecar replicas, or the autoscaler's minimum."""
    autoscaling: Autoscaling | None = None
    """Turns the autoscaler on, even when empty."""


class TenantConfigSpec(Part):
    api_keys: ApiKeys | None = None
    """Rules for API keys."""
    telemetry: Telemetry | None = None
    """Usage metrics. Off when absent, on when empty."""
    payload_processing: PayloadProcessing | None = None
    """The size of the sidecar."""


class TenantSpec(TenantConfigSpec):
    gateway_ref: GatewayRef | None = None
    """The Gateway that serves the tenant's models. Unset, the operator's flags name it."""
    external_oidc: Oidc | None = Field(None, alias="externalOIDC")
    """An identity provider whose tokens are accepted."""


class TenantStatus(Status):
    phase: Literal["Pending", "Active", "Degraded", "Failed"] | None = None
    """Active once the platform runs. Absent while the tenant is Unmanaged."""


class TenantConfigStatus(TenantStatus):
    infra_namespace: OptionalLabel | None = None
    """The namespace of the key service and of the Secret `maas-db-config`."""


class Tenant(CustomResource):
    """The Gateway, identity provider and settings of the tenant in this namespace."""

    spec: TenantSpec = TenantSpec.model_construct()
    """The tenant's settings."""
    status: TenantStatus | None = None
    """The state of the tenant's platform."""

    rules = (named(TENANT_CONFIG_NAME),)
    columns = (READY, REASON, AGE)


class MaasTenantConfig(CustomResource):
    """The settings of the tenant in this namespace. What it sets wins over a Tenant."""

    spec: TenantConfigSpec = TenantConfigSpec.model_construct()
    """The tenant's settings."""
    status: TenantConfigStatus | None = None
    """The state of the tenant's platform."""

    rules = (named(TENANT_CONFIG_NAME),)
    columns = (READY, REASON, AGE, Column("InfraNamespace", ".status.infraNamespace", wide=True))

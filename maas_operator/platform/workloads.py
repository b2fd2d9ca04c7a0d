"""A tenant's Deployments: their names, their sizes and how far they have rolled out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.policies.handover import BUILTIN_STAGE
from maas_operator.dataplane.settings import Enforcement, Settings
from maas_operator.dataplane.tenants import Tenancy, config_annotation, tenant_settings
from maas_operator.platform.marks import is_ours
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import DEPLOYMENT
from maas_operator.resources.tenant import Autoscaling

KEY_SERVICE = "maas-api"
PRE_STAGE = "payload-pre-processing"
POST_STAGE = "payload-processing"

INSTANCE = "maas.opendatahub.io/tenant-instance"
"""On pods: their Deployment's name."""

_KEY_SERVICE_REPLICAS = "maas.opendatahub.io/maas-api-replicas"
_SIDECAR_REPLICAS = "maas.opendatahub.io/payload-processing-replicas"
_COUNTS = {str(count): count for count in range(1, 101)}


@dataclass(frozen=True)
class Workload:
    """A Deployment with a Service of the same name."""

    base: str
    key: Key
    port: int

    @property
    def hosts(self) -> list[str]:
        return service_hosts(self.key)

    @property
    def secret(self) -> Key:
        """Of its serving certificate."""
        return Key(self.key.namespace, f"{self.key.name}-serving-cert")


class Size(NamedTuple):
    replicas: int
    autoscaling: Autoscaling | None = None


def service_hosts(service: Key) -> list[str]:
    short = f"{service.name}.{service.namespace}.svc"
    return [f"{short}.cluster.local", short]


def key_service(settings: Settings, tenant: Tenancy) -> Workload:
    return Workload(KEY_SERVICE, Key(settings.api_namespace, tenant.own(KEY_SERVICE)), 8443)


def stages(tenant: Tenancy, enforcement: Enforcement) -> tuple[Workload, ...]:
    """Each mode has Deployments of its own, so that a switch never mixes their pods."""
    bases = (BUILTIN_STAGE,) if enforcement == "builtin" else (PRE_STAGE, POST_STAGE)
    namespace = tenant.gateway.namespace
    return tuple(Workload(base, Key(namespace, tenant.own(base)), 9004) for base in bases)


def is_rolled_out(catalog: Catalog, workload: Workload) -> bool:
    """Whether its pods are ours, all of them, and serve."""
    live, deployment = catalog.live(DEPLOYMENT, workload.key), catalog.get(DEPLOYMENT, workload.key)
    return bool(
        live and deployment and is_ours(live) and deployment.rolled_out and deployment.serves
    )


def key_service_size(catalog: Catalog, tenant: Tenancy) -> Size:
    return Size(_COUNTS.get(config_annotation(catalog, tenant, _KEY_SERVICE_REPLICAS), 1))


def sidecar_size(catalog: Catalog, tenant: Tenancy) -> Size:
    annotated = _COUNTS.get(config_annotation(catalog, tenant, _SIDECAR_REPLICAS), 1)
    chosen = tenant_settings(catalog, tenant).payload_processing
    return Size(chosen.replicas or annotated, chosen.autoscaling) if chosen else Size(annotated)


def size_warnings(catalog: Catalog, tenant: Tenancy) -> Iterator[str]:
    for name in (_KEY_SERVICE_REPLICAS, _SIDECAR_REPLICAS):
        if (text := config_annotation(catalog, tenant, name)) and text not in _COUNTS:
            yield f"Annotation {name} is {text[:20]!r}, and ignored. Set a number from 1 to 100."
    replicas, autoscaling = sidecar_size(catalog, tenant)
    if autoscaling and autoscaling.max_replicas < replicas:
        yield (
            f"The autoscaler's maximum is raised to its minimum, {replicas}. Set "
            "spec.payloadProcessing.autoscaling.maxReplicas at least that high."
        )

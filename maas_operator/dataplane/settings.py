"""What a process is told at start, as opposed to what it reads from the cluster."""

from dataclasses import dataclass
from typing import Literal

from maas_operator.resources.base import Key

DEFAULT_TENANT = "models-as-a-service"
DEFAULT_AUDIENCE = "https://kubernetes.default.svc"
IN_CLUSTER_HOSTS = ".svc,.cluster.local,localhost,127.0.0.0/8,::1"
"""The NO_PROXY entries that apply whatever `--no-proxy` is."""
ISTIO_CONTROLLERS = (
    "istio.io/gateway-controller",
    "istio.io/unmanaged-gateway",
    "openshift.io/gateway-controller",
    "openshift.io/gateway-controller/v1",
)

Enforcement = Literal["kuadrant", "builtin"]
CertificateSource = Literal["operator", "openshift", "cert-manager"]


@dataclass(frozen=True)
class Settings:
    # The home tenant: the default one, or the one that a key service or a sidecar serves.
    tenant_name: str = DEFAULT_TENANT
    subscription_namespace: str = "models-as-a-service"
    gateway: Key = Key("openshift-ingress", "maas-default-gateway")  # noqa: RUF009

    controller_namespace: str = "opendatahub"
    api_namespace: str = "opendatahub"
    aitenant_namespace: str = "redhat-ai-gateway-infra"
    many_tenants: bool = True

    enforcement: Enforcement = "kuadrant"
    cluster_audiences: tuple[str, ...] = (DEFAULT_AUDIENCE,)
    istio_controllers: tuple[str, ...] = ISTIO_CONTROLLERS
    """The `controllerName` values of GatewayClasses whose Gateways obey EnvoyFilters."""
    limitador_url: str = ""
    """Empty to read it from the Limitador object; `none` if the sidecar must not call it."""
    metadata_cache_ttl: int = 5
    authz_cache_ttl: int = 5

    image: str = "maas-operator:latest"
    key_service_image: str = ""
    sidecar_image: str = ""
    image_pull_secret: str = ""
    certificates: CertificateSource = "operator"
    certificate_issuer: str = "rhai-ca-issuer"
    trusted_ca_configmap: str = ""
    https_proxy: str = ""
    no_proxy: str = ""
    trial_postgresql: bool = False
    trial_valkey: bool = False
    monitoring_namespace: str = "opendatahub"
    deletion_timeout: float = 600
    """Seconds after which an AITenant's deletion is forced; 0 for never."""
    sidecar_enforcement: Enforcement | None = None
    """For the sandbox, which writes Kuadrant's policies but has no Kuadrant to enforce them."""

    assume_reconciled: bool = False
    """For manifests, which have no status: judge them as if the operator had done its work."""

    @property
    def effective_no_proxy(self) -> str:
        return ",".join(filter(None, (IN_CLUSTER_HOSTS, self.no_proxy)))

    @property
    def sidecar_mode(self) -> Enforcement:
        return self.sidecar_enforcement or self.enforcement

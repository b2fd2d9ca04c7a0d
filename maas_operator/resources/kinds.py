"""Every kind that we read or write, and where the API server keeps it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from maas_operator.resources.ai_tenant import AITenant
from maas_operator.resources.auth_policy import MaaSAuthPolicy
from maas_operator.resources.base import CustomResource, Key, Object, Resource
from maas_operator.resources.config import Config
from maas_operator.resources.external import ExternalModel, ExternalProvider, MaaSExternalModel
from maas_operator.resources.model_ref import MaaSModelRef
from maas_operator.resources.neighbours import (
    gateway_api,
    istio,
    kserve,
    kuadrant,
    kubernetes,
    opendatahub,
)
from maas_operator.resources.subscription import MaaSSubscription
from maas_operator.resources.tenant import MaasTenantConfig, Tenant

R_co = TypeVar("R_co", bound=Resource, covariant=True)

MAAS = "maas.opendatahub.io"
INFERENCE = "inference.opendatahub.io"


@dataclass(frozen=True, eq=False, repr=False)
class Kind(Generic[R_co]):
    api_version: str
    name: str
    plural: str
    model: type[R_co]
    namespaced: bool = True
    older_version: str = ""
    """Read instead where the cluster does not serve `api_version`."""
    whole_spec: bool = False
    """When we generate one, the spec is ours alone: a field that someone adds to it is drift."""

    def __post_init__(self) -> None:
        _KINDS[self.group, self.name] = self

    def __repr__(self) -> str:
        return self.name

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.group}"

    @property
    def ours(self) -> bool:
        return issubclass(self.model, CustomResource)

    def root(self, version: str = "") -> str:
        prefix = f"/apis/{self.group}" if self.group else "/api"
        return f"{prefix}/{version or self.version}"

    def collection(self, namespace: str = "", version: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{self.root(version)}{scope}/{self.plural}"

    def path(self, key: Key) -> str:
        return f"{self.collection(key.namespace)}/{key.name}"

    def new(self, key: Key, metadata: Object | None = None, **fields: Any) -> Object:
        place = {"name": key.name} | ({"namespace": key.namespace} if self.namespaced else {})
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "metadata": place | (metadata or {}),
            **fields,
        }

    def owner_reference(self, owner: Resource) -> list[Object]:
        """The owner references of a child; none while `owner` is only a manifest."""
        if not owner.metadata.uid:
            return []
        identity = {"name": owner.metadata.name, "uid": owner.metadata.uid}
        return [{"apiVersion": self.api_version, "kind": self.name, **identity, "controller": True}]


AnyKind = Kind[Resource]
_KINDS: dict[tuple[str, str], AnyKind] = {}


def find_kind(raw: Mapping[str, Any]) -> AnyKind | None:
    return _KINDS.get((raw["apiVersion"].rpartition("/")[0], raw["kind"]))


def kind_of(raw: Mapping[str, Any]) -> AnyKind:
    return _KINDS[raw["apiVersion"].rpartition("/")[0], raw["kind"]]


def our_kinds() -> list[AnyKind]:
    return [kind for kind in _KINDS.values() if kind.ours]


_MAAS = f"{MAAS}/v1alpha1"
MODEL_REF = Kind(_MAAS, "MaaSModelRef", "maasmodelrefs", MaaSModelRef)
SUBSCRIPTION = Kind(_MAAS, "MaaSSubscription", "maassubscriptions", MaaSSubscription)
AUTH_POLICY = Kind(_MAAS, "MaaSAuthPolicy", "maasauthpolicies", MaaSAuthPolicy)
MAAS_EXTERNAL_MODEL = Kind(_MAAS, "ExternalModel", "externalmodels", MaaSExternalModel)
TENANT = Kind(_MAAS, "Tenant", "tenants", Tenant)
TENANT_CONFIG = Kind(_MAAS, "MaasTenantConfig", "maastenantconfigs", MaasTenantConfig)
AI_TENANT = Kind(_MAAS, "AITenant", "aitenants", AITenant)
CONFIG = Kind(_MAAS, "Config", "configs", Config, namespaced=False)

_INFERENCE = f"{INFERENCE}/v1alpha1"
EXTERNAL_MODEL = Kind(_INFERENCE, "ExternalModel", "externalmodels", ExternalModel, whole_spec=True)
EXTERNAL_PROVIDER = Kind(
    _INFERENCE, "ExternalProvider", "externalproviders", ExternalProvider, whole_spec=True
)

_GATEWAY_API = f"{gateway_api.GATEWAY_API}/v1"
GATEWAY = Kind(_GATEWAY_API, "Gateway", "gateways", gateway_api.Gateway)
GATEWAY_CLASS = Kind(
    _GATEWAY_API, "GatewayClass", "gatewayclasses", gateway_api.GatewayClass, namespaced=False
)
GRPC_ROUTE = Kind(_GATEWAY_API, "GRPCRoute", "grpcroutes", gateway_api.HTTPRoute)
HTTP_ROUTE = Kind(_GATEWAY_API, "HTTPRoute", "httproutes", gateway_api.HTTPRoute, whole_spec=True)
LLM_SERVICE = Kind(
    "serving.kserve.io/v1alpha2",
    "LLMInferenceService",
    "llminferenceservices",
    kserve.LLMInferenceService,
    older_version="v1alpha1",
)
KUADRANT_AUTH = Kind(
    "kuadrant.io/v1", "AuthPolicy", "authpolicies", kuadrant.KuadrantPolicy, whole_spec=True
)
KUADRANT_LIMIT = Kind(
    "kuadrant.io/v1alpha1",
    "TokenRateLimitPolicy",
    "tokenratelimitpolicies",
    kuadrant.KuadrantPolicy,
    whole_spec=True,
)
SERVICE_ENTRY = Kind(
    "networking.istio.io/v1", "ServiceEntry", "serviceentries", Resource, whole_spec=True
)
DESTINATION_RULE = Kind(
    "networking.istio.io/v1",
    "DestinationRule",
    "destinationrules",
    istio.DestinationRule,
    whole_spec=True,
)

NAMESPACE = Kind("v1", "Namespace", "namespaces", Resource, namespaced=False)
SERVICE = Kind("v1", "Service", "services", Resource)
POD = Kind("v1", "Pod", "pods", Resource)
SECRET = Kind("v1", "Secret", "secrets", kubernetes.Secret)
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps", kubernetes.ConfigMap)
EVENT = Kind("v1", "Event", "events", Resource)
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", Resource)

# What a tenant's platform consists of.
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", kubernetes.Deployment)
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts", Resource)
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", Resource)
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", Resource)
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", Resource)
CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs", Resource)

_RBAC = "rbac.authorization.k8s.io/v1"
ROLE = Kind(_RBAC, "Role", "roles", Resource)
ROLE_BINDING = Kind(_RBAC, "RoleBinding", "rolebindings", Resource)
CLUSTER_ROLE = Kind(_RBAC, "ClusterRole", "clusterroles", Resource, namespaced=False)
CLUSTER_ROLE_BINDING = Kind(
    _RBAC, "ClusterRoleBinding", "clusterrolebindings", Resource, namespaced=False
)
WEBHOOK_CONFIGURATION = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    Resource,
    namespaced=False,
)

ENVOY_FILTER = Kind(
    "networking.istio.io/v1alpha3",
    "EnvoyFilter",
    "envoyfilters",
    istio.EnvoyFilter,
    whole_spec=True,
)
ISTIO_TELEMETRY = Kind("telemetry.istio.io/v1", "Telemetry", "telemetries", Resource)
TELEMETRY_POLICY = Kind(
    "extensions.kuadrant.io/v1alpha1", "TelemetryPolicy", "telemetrypolicies", Resource
)
CERTIFICATE = Kind("cert-manager.io/v1", "Certificate", "certificates", Resource)
POD_MONITOR = Kind("monitoring.coreos.com/v1", "PodMonitor", "podmonitors", Resource)
SERVICE_MONITOR = Kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors", Resource)
PERSES_DASHBOARD = Kind(
    "perses.dev/v1alpha2", "PersesDashboard", "persesdashboards", Resource, whole_spec=True
)
PERSES_DATASOURCE = Kind(
    "perses.dev/v1alpha2", "PersesDatasource", "persesdatasources", Resource, whole_spec=True
)

# What it depends on.
AUTH_CONFIG = Kind("authorino.kuadrant.io/v1beta3", "AuthConfig", "authconfigs", Resource)
AUTHORINO = Kind(
    "operator.authorino.kuadrant.io/v1beta1", "Authorino", "authorinos", kuadrant.Authorino
)
LIMITADOR = Kind("limitador.kuadrant.io/v1alpha1", "Limitador", "limitadors", kuadrant.Limitador)
WASM_PLUGIN = Kind("extensions.istio.io/v1alpha1", "WasmPlugin", "wasmplugins", Resource)
DSC_INITIALIZATION = Kind(
    "dscinitialization.opendatahub.io/v1",
    "DSCInitialization",
    "dscinitializations",
    opendatahub.DSCInitialization,
    namespaced=False,
)

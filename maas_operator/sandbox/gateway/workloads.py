"""The pod that serves a Gateway, and the Istio policies that attach to it."""

from dataclasses import dataclass

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import GATEWAY, POD, SERVICE
from maas_operator.sandbox.gateway.attachment import live_objects
from maas_operator.sandbox.gateway.registry import ROOT_NAMESPACE, get_service_host

_GATEWAY_NAME_LABEL = f"{GATEWAY.group}/gateway-name"


@dataclass(frozen=True)
class IstioFeatures:
    """istiod's environment variables."""

    has_selector_policies: bool = True
    """ENABLE_SELECTOR_BASED_K8S_GATEWAY_POLICY"""
    filters_gateway_clusters: bool = False
    """PILOT_FILTER_GATEWAY_CLUSTER_CONFIG"""
    has_inference_extension: bool = False
    """ENABLE_GATEWAY_API_INFERENCE_EXTENSION"""


@dataclass(frozen=True)
class Workload:
    namespace: str
    labels: dict[str, str]
    features: IstioFeatures

    @property
    def gateway_name(self) -> str | None:
        return self.labels.get(_GATEWAY_NAME_LABEL)

    def is_selected_by(self, policy: Object) -> bool:
        """Return whether the EnvoyFilter or WasmPlugin `policy` applies to this pod."""
        spec, namespace = policy.get("spec", {}), policy["metadata"]["namespace"]
        if target_refs := spec.get("targetRefs"):
            return namespace == self.namespace and any(
                (ref.get("group"), ref["kind"], ref["name"])
                == (GATEWAY.group, GATEWAY.name, self.gateway_name)
                for ref in target_refs
            )
        if self.gateway_name and not self.features.has_selector_policies:
            return False
        required_labels: dict[str, str] = spec.get("workloadSelector", {}).get("labels", {})
        required_labels = required_labels | spec.get("selector", {}).get("matchLabels", {})
        is_visible = namespace in (self.namespace, ROOT_NAMESPACE)
        return is_visible and required_labels.items() <= self.labels.items()


def find_workload(catalog: Catalog, gateway: Object, features: IstioFeatures) -> Workload | None:
    """Return None for a manually deployed Gateway whose Service selects no Pod."""
    key, spec = Key.of(gateway), gateway["spec"]
    addresses = spec.get("addresses", [])
    if [address.get("type", "IPAddress") for address in addresses] in ([], ["IPAddress"]):
        labels = spec.get("infrastructure", {}).get("labels") or gateway["metadata"].get("labels")
        generated_labels = {
            _GATEWAY_NAME_LABEL: key.name,
            "gateway.istio.io/managed": "istio.io-gateway-controller",
        }
        return Workload(key.namespace, (labels or {}) | generated_labels, features)
    hosts = {address["value"] for address in addresses}
    selectors = [
        selector
        for service in live_objects(catalog, SERVICE)
        if service["metadata"]["namespace"] == key.namespace
        and hosts & {service["metadata"]["name"], get_service_host(Key.of(service))}
        and (selector := service["spec"].get("selector"))
    ]
    for pod in catalog.all(POD):
        is_selected = any(each.items() <= pod.metadata.labels.items() for each in selectors)
        if is_selected and pod.metadata.namespace == key.namespace and not pod.terminating:
            return Workload(key.namespace, pod.metadata.labels, features)
    return None

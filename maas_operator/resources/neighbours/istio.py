"""Istio's EnvoyFilter and DestinationRule."""

from functools import reduce
from typing import Any

from maas_operator.resources.base import Key, Part, Resource
from maas_operator.resources.labels import GATEWAY_NAME
from maas_operator.resources.neighbours.gateway_api import TargetRef
from maas_operator.resources.neighbours.kubernetes import LabelSelector


class WorkloadSelector(Part):
    labels: dict[str, str] = {}


class FilterChange(Part):
    operation: str = ""
    value: dict[str, Any] = {}


class ConfigPatch(Part):
    match: dict[str, Any] = {}
    patch: FilterChange = FilterChange.model_construct()


class EnvoyFilterSpec(Part):
    target_refs: list[TargetRef] = []
    workload_selector: WorkloadSelector = WorkloadSelector.model_construct()
    config_patches: list[ConfigPatch] = []


class EnvoyFilter(Resource):
    spec: EnvoyFilterSpec = EnvoyFilterSpec.model_construct()

    @property
    def gateway(self) -> Key:
        """The Gateway that it targets; the Go controller's filter selects its pods instead."""
        names = (ref.name for ref in self.spec.target_refs if ref.kind == "Gateway")
        selected_name = self.spec.workload_selector.labels.get(GATEWAY_NAME, "")
        return Key(self.metadata.namespace, next(names, selected_name))

    @property
    def inserted(self) -> list[object]:
        """The names of the filters that it adds."""
        changes = (entry.patch for entry in self.spec.config_patches)
        return [one.value.get("name") for one in changes if one.operation.startswith("INSERT")]

    @property
    def removed(self) -> list[object]:
        """The names of the HTTP filters that it removes."""
        path = ("listener", "filterChain", "filter", "subFilter")
        return [
            reduce(lambda match, field: match.get(field, {}), path, entry.match).get("name")
            for entry in self.spec.config_patches
            if entry.patch.operation == "REMOVE"
        ]


class ClientTls(Part):
    mode: str = "DISABLE"


class PortTrafficPolicy(Part):
    tls: ClientTls = ClientTls.model_construct()


class TrafficPolicy(PortTrafficPolicy):
    port_level_settings: list[PortTrafficPolicy] = []


class DestinationRuleSpec(Part):
    host: str = ""
    workload_selector: LabelSelector | None = None
    traffic_policy: TrafficPolicy = TrafficPolicy.model_construct()


class DestinationRule(Resource):
    spec: DestinationRuleSpec = DestinationRuleSpec.model_construct()

    @property
    def selects_all_pods(self) -> bool:
        """Whether it has a `workloadSelector`, and that selector requires no label."""
        selector = self.spec.workload_selector
        return selector is not None and not selector.match_labels

    @property
    def originates_tls(self) -> bool:
        """Whether every port uses TLS. A port's settings do not inherit the rule's."""
        policy = self.spec.traffic_policy
        policies = (policy, *policy.port_level_settings)
        return all(entry.tls.mode in ("SIMPLE", "MUTUAL") for entry in policies)

"""The fake kuadrant-operator's configuration writes."""

from collections import defaultdict
from collections.abc import Iterator

from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.kinds import (
    ENVOY_FILTER,
    GATEWAY,
    GATEWAY_CLASS,
    HTTP_ROUTE,
    LIMITADOR,
    NAMESPACE,
    WASM_PLUGIN,
)
from maas_operator.sandbox.kuadrant import objects
from maas_operator.sandbox.kuadrant.action_sets import ActionSet, build_route_configuration
from maas_operator.sandbox.kuadrant.topology import POLICIES_BY_TARGET
from maas_operator.sandbox.standins.writes import Write, plan_update

_BUILDERS = {ENVOY_FILTER: objects.build_envoy_filter, WASM_PLUGIN: objects.build_wasm_plugin}


class KuadrantOperator:
    """A `BatchController`. Call `notify_settings_changed` after changing an attribute."""

    reads = (
        *(GATEWAY, GATEWAY_CLASS, HTTP_ROUTE, LIMITADOR, NAMESPACE),
        *POLICIES_BY_TARGET,
        *_BUILDERS,
    )

    def __init__(self, catalog: Catalog, is_compact: bool = False) -> None:
        """With `is_compact`, the configuration names every limit but cannot be enforced."""
        self.is_stopped = False
        self.uses_wasm_plugin = False
        self.auth_configs: dict[str, Object] = {}
        self._catalog = catalog
        self._is_compact = is_compact
        self._planned_policies: set[tuple[str, int]] = set()
        self._processed_policies: set[tuple[str, int]] = set()

    def notify_settings_changed(self) -> None:
        self._catalog.tracker.changed(self)

    def has_processed(self, policy: Resource) -> bool:
        """Return whether a write of this generation was attempted, even if it was rejected."""
        self._catalog.tracker.read(self)
        version = policy.metadata.uid, policy.metadata.generation
        if version in self._processed_policies and not self.is_stopped:
            return True
        self._catalog.tracker.read((self, "processed"))
        return False

    def plan_writes(self) -> list[Write]:
        catalog = self._catalog
        catalog.tracker.read(self)
        if self.is_stopped:
            return []
        self._planned_policies = {
            (policy.metadata.uid, policy.metadata.generation)
            for kind in POLICIES_BY_TARGET
            for policy in catalog.all(kind)
        }
        action_sets: dict[Key, list[ActionSet]] = defaultdict(list)
        limits: list[Object] = []
        self.auth_configs = {}
        for key in catalog.keys(HTTP_ROUTE):
            configuration = build_route_configuration(catalog, key, self._is_compact)
            limits += configuration.limits
            self.auth_configs |= configuration.auth_configs
            for action_set in configuration.action_sets:
                action_sets[action_set.gateway].append(action_set)
        writes = [
            plan_update(catalog, NAMESPACE.new(Key("", objects.KUADRANT_NAMESPACE))),
            plan_update(catalog, objects.build_limitador(limits)),
        ]
        for key in catalog.keys(GATEWAY):
            writes += self._plan_gateway_writes(key, action_sets[key])
        return [write for write in writes if write]

    def on_writes_attempted(self) -> None:
        if self._processed_policies != self._planned_policies:
            self._processed_policies = self._planned_policies
            self._catalog.tracker.changed((self, "processed"))

    def _plan_gateway_writes(
        self, key: Key, action_sets: list[ActionSet]
    ) -> Iterator[Write | None]:
        desired_kind = WASM_PLUGIN if self.uses_wasm_plugin else ENVOY_FILTER
        gateway = self._catalog.live(GATEWAY, key)
        if gateway and action_sets:
            yield plan_update(self._catalog, _BUILDERS[desired_kind](gateway, action_sets))
        configuration_key = objects.get_configuration_key(key)
        for kind in _BUILDERS:
            is_obsolete = kind is not desired_kind or not action_sets
            if is_obsolete and (raw := self._catalog.live(kind, configuration_key)):
                yield Write("delete", raw)

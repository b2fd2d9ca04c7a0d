"""A cluster's objects at one moment, and what of it could not be read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.models import route_of
from maas_operator.dataplane.settings import Settings
from maas_operator.insight.answer import QuestionError
from maas_operator.resources import kinds
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind, kind_of
from maas_operator.resources.validation import read_stored

MODEL_KINDS: tuple[AnyKind, ...] = (
    kinds.MODEL_REF,
    kinds.HTTP_ROUTE,
    kinds.LLM_SERVICE,
    kinds.EXTERNAL_MODEL,
    kinds.EXTERNAL_PROVIDER,
    kinds.MAAS_EXTERNAL_MODEL,
)
"""Found in a model's namespace."""
TENANT_KINDS: tuple[AnyKind, ...] = (
    kinds.TENANT,
    kinds.TENANT_CONFIG,
    kinds.SUBSCRIPTION,
    kinds.AUTH_POLICY,
)
"""Found in a tenant's namespace."""
PRUNED_KINDS: tuple[AnyKind, ...] = (kinds.MODEL_REF, kinds.SUBSCRIPTION, kinds.AUTH_POLICY)

_SET_BY_THE_SERVER = ("uid", "generation", "creationTimestamp", "deletionTimestamp")


class Gap(NamedTuple):
    """A kind that could not be listed across the cluster."""

    cause: str
    read_in: frozenset[str] = frozenset()
    """The namespaces in which it could."""


@dataclass
class Snapshot:
    settings: Settings
    objects: list[Object] = field(default_factory=list)
    unserved: set[AnyKind] = field(default_factory=set)
    gaps: dict[AnyKind, Gap] = field(default_factory=dict)
    operator: Object | None = None
    """The operator's Deployment."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def catalog(self) -> Catalog:
        catalog = Catalog(self.settings)
        for kind in self.unserved:
            catalog.set_served(kind, False)
        for raw in self.objects:
            catalog.put(raw)
        return catalog

    def sees(self, kind: AnyKind, namespace: str) -> bool:
        """Whether it has all of a kind in a namespace, or with none, in the cluster."""
        return kind not in self.gaps or namespace in self.gaps[kind].read_in

    def require(self, model_namespace: str, tenant_namespaces: Iterable[str]) -> None:
        """An unseen grant would make an answer wrong, so none is given without them all."""
        needed = [
            (kinds.AI_TENANT, self.settings.aitenant_namespace),
            *((kind, model_namespace) for kind in MODEL_KINDS),
            *((kind, namespace) for namespace in tenant_namespaces for kind in TENANT_KINDS),
        ]
        if missing := dict.fromkeys(kind for kind, at in needed if not self.sees(kind, at)):
            raise self.blindness(missing)

    def blindness(self, missing: Iterable[AnyKind]) -> QuestionError:
        fix = "Ask for the ClusterRole maas-inspector, or pass -n with a namespace of your own."
        return QuestionError(*(self.gaps[kind].cause for kind in missing), fix)

    def after_applying(self, manifests: Sequence[Object], prune: bool) -> list[Object]:
        """As `kubectl apply` would leave it. `prune` reaches the manifests' namespaces only."""
        objects = {(kind_of(raw), Key.of(raw)): raw for raw in self.objects}
        applied = {(kind_of(raw), Key.of(raw)): raw for raw in manifests}
        visited = {key.namespace for _, key in applied} if prune else set()
        dropped = {(k, key) for k, key in objects if k in PRUNED_KINDS and key.namespace in visited}
        dropped |= {(kinds.HTTP_ROUTE, route) for route in self._moved_routes(manifests)}
        kept = {ref: raw for ref, raw in objects.items() if ref not in dropped}
        edited = {ref: _edited(objects.get(ref), raw) for ref, raw in applied.items()}
        return list((kept | edited).values())

    def _moved_routes(self, manifests: Sequence[Object]) -> Iterable[Key]:
        """Those that KServe will make anew, because their service names other Gateways."""
        moved = {
            live.key
            for raw in manifests
            if kind_of(raw) is kinds.LLM_SERVICE
            and (live := self.catalog.get(kinds.LLM_SERVICE, Key.of(raw)))
            and live.spec.router != read_stored(kinds.LLM_SERVICE, raw).spec.router
        }
        for ref in self.catalog.all(kinds.MODEL_REF):
            if ref.backend in moved and not ref.external and (route := route_of(self.catalog, ref)):
                yield route.key


def _edited(live: Object | None, manifest: Object) -> Object:
    """An edit keeps an object's age, which decides who holds a name, and others' labels."""
    old, new = (live or {}).get("metadata", {}), manifest["metadata"]
    metadata = {name: value for name, value in new.items() if name not in _SET_BY_THE_SERVER}
    for name in ("labels", "annotations"):
        metadata[name] = old.get(name, {}) | new.get(name, {})
    return manifest | {"metadata": old | metadata, "status": (live or {}).get("status", {})}


def operator_arguments(deployment: Object) -> list[str]:
    """The operator's command line, with `$(NAME)` filled in as the kubelet does."""
    namespace = deployment["metadata"]["namespace"]
    containers = deployment["spec"]["template"]["spec"]["containers"]
    container = next((one for one in containers if one["name"] == "manager"), containers[0])
    arguments: list[str] = [*container.get("command", []), *container.get("args", [])]
    for variable in container.get("env", []):
        source = variable.get("valueFrom", {})
        if not source or source.get("fieldRef", {}).get("fieldPath") == "metadata.namespace":
            value = namespace if source else variable.get("value", "")
            arguments = [one.replace(f"$({variable['name']})", value) for one in arguments]
    return [f"--controller-namespace={namespace}", *arguments]

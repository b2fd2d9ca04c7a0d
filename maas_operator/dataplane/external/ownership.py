"""Telling an external model's children from users' objects that happen to share a name."""

from collections.abc import Iterable

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Ref
from maas_operator.resources import labels
from maas_operator.resources.base import Object, Resource
from maas_operator.resources.kinds import AnyKind

GO_CONTROLLER_MANAGER = "maas-external-model-reconciler"
MIGRATION_MANAGER = "ipp-legacy-migration"
PROVIDER_MANAGER = "ipp-external-provider-reconciler"
MODEL_MANAGER = "ipp-external-model-reconciler"

_MANAGERS = (GO_CONTROLLER_MANAGER, MIGRATION_MANAGER, PROVIDER_MANAGER, MODEL_MANAGER)


def adopts(owner: Resource, live: Object) -> bool:
    metadata = live["metadata"]
    return metadata.get("labels", {}).get(labels.MANAGED_BY) in _MANAGERS or any(
        reference["uid"] == owner.metadata.uid for reference in metadata.get("ownerReferences", [])
    )


def leftovers(catalog: Catalog, owner: Resource, refs: Iterable[Ref]) -> list[Ref]:
    return [ref for ref in refs if (live := catalog.live(*ref)) and adopts(owner, live)]


def child_metadata(kind: AnyKind, owner: Resource, manager: str, label: str) -> Object:
    marks = {labels.MANAGED_BY: manager, label: labels.shorten(owner.metadata.name)}
    owners = kind.owner_reference(owner)
    return {"labels": marks} | ({"ownerReferences": owners} if owners else {})

"""Removing the finalizers and owner references that only the Go controller needed.

With them, deleting the Config would take the operator itself, the default tenant's settings and,
through its AITenant, its keys.
"""

from maas_operator.controller.errands import Errand, Errands, amend
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Plan, itself
from maas_operator.dataplane.tenants import CONFIG_KINDS
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AI_TENANT, CONFIG, MAAS

_FINALIZERS = [f"{MAAS}/{name}" for name in ("cleanup", "tenant-cleanup", "tenant-finalizer")]
_KINDS = (*CONFIG_KINDS, AI_TENANT)


def untie(live: Object) -> list[Errand]:
    metadata, config = live["metadata"], (CONFIG.api_version, CONFIG.name)
    owners, finalizers = metadata.get("ownerReferences", []), metadata.get("finalizers", [])
    kept = {
        "ownerReferences": [one for one in owners if (one["apiVersion"], one["kind"]) != config],
        "finalizers": [name for name in finalizers if name not in _FINALIZERS],
    }
    return [] if list(kept.values()) == [owners, finalizers] else [amend(live, {"metadata": kept})]


def _plan(catalog: Catalog, key: Key) -> Plan | None:
    found = [live for kind in _KINDS if (live := catalog.live(kind, key))]
    return Errands(errands=[errand for live in found for errand in untie(live)]) if found else None


OLD_TIES = Generator("old-ties", _plan, dict.fromkeys(_KINDS, itself))

"""What every answer is made of."""

from collections.abc import Iterable

import msgspec

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tenants import CONFIG_KINDS, Tenancy
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AnyKind


class Answer(msgspec.Struct, rename="camel"):
    """Its fields are what `-o json` and `-o yaml` print."""


class QuestionError(Exception):
    """The question has no sure answer."""

    def __init__(self, *problems: str) -> None:
        super().__init__(" ".join(problems))
        self.problems = problems


def reported(catalog: Catalog, kind: AnyKind, key: Key) -> Object:
    """The status that the cluster holds. A manifest's own status says nothing about today."""
    if catalog.settings.assume_reconciled:
        return {}
    status: Object = (catalog.live(kind, key) or {}).get("status", {})
    return status


def tenant_status(catalog: Catalog, tenant: Tenancy) -> Object:
    return next(filter(None, (reported(catalog, kind, tenant.config) for kind in CONFIG_KINDS)), {})


def condition(status: Object, name: str) -> Object:
    return next((entry for entry in status.get("conditions", []) if entry["type"] == name), {})


def limits_text(rates: Iterable[object]) -> str:
    return ", ".join(map(str, rates))

"""The labels that the key services' namespace needs for the Gateways to admit their routes."""

import json
from contextlib import suppress
from typing import NamedTuple

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.tenants import tenants
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import GATEWAY, NAMESPACE

RECORD = "maas.opendatahub.io/gateway-selector-labels"
"""On the namespace: which Gateways each of the labels that we put there is for."""


class Admission(NamedTuple):
    labels: dict[str, str | None]
    """None for one to take off."""
    record: str | None
    clashes: dict[Key, str]
    """By Gateway."""


@derived
def route_admission(catalog: Catalog) -> Admission | None:
    namespace = catalog.get(NAMESPACE, Key("", catalog.settings.api_namespace))
    if namespace is None:
        return None
    recorded = _recorded(namespace.metadata.annotations.get(RECORD, ""))
    foreign = {k: v for k, v in namespace.metadata.labels.items() if k not in recorded}
    added: dict[str, str] = {}
    users: dict[str, list[str]] = {}
    clashes: dict[Key, str] = {}
    for key in tenants(catalog).by_gateway:
        gateway = catalog.get(GATEWAY, key)
        for name, value in gateway.route_namespace_labels.items() if gateway else ():
            if (held := (added | foreign).get(name, value)) != value:
                clashes[key] = (
                    f"Gateway {key} admits routes from namespaces with {name}={value}, but "
                    f"{namespace.key} needs {name}={held}. Change the listener's selector."
                )
            elif name not in foreign:
                added[name] = value
                users.setdefault(name, []).append(key.name)
    record = json.dumps(users, sort_keys=True, separators=(",", ":")) if users else None
    return Admission({**dict.fromkeys(recorded), **added}, record, clashes)


def _recorded(text: str) -> set[str]:
    with suppress(ValueError):
        if isinstance(record := json.loads(text), dict):
            return set(record)
    return set()

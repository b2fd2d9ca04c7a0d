"""The labels and owner by which the platform's objects are watched, recognised and collected."""

import re
from collections.abc import Iterable, Iterator

from maas_operator.dataplane.catalog import Catalog, Index
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.policies.key_service import POLICY_NAME
from maas_operator.dataplane.tenants import Tenancy
from maas_operator.platform.plugin_adoption import GO_PLUGIN_TYPES, list_flag_plugin_types
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.config import CONFIG_KEY
from maas_operator.resources.tenant import TENANT_CONFIG_NAME

TENANT_NAME = "maas.opendatahub.io/tenant-name"
TENANT_NAMESPACE = "maas.opendatahub.io/tenant-namespace"

PLATFORM = {"app.opendatahub.io/modelsasservice": "true"}
"""On everything that the platform installs, as under the Go controller. Watches select by it."""
OBSERVABILITY = {labels.PART_OF: "maas-observability"}
"""The Go controller's telemetry objects have this label instead."""
OURS = PLATFORM | {labels.MANAGED_BY: labels.CONTROLLER}

TELEMETRY_KINDS = (kinds.TELEMETRY_POLICY, kinds.ISTIO_TELEMETRY)
TENANT_KINDS = (
    kinds.HTTP_ROUTE,
    kinds.KUADRANT_AUTH,
    kinds.ENVOY_FILTER,
    *TELEMETRY_KINDS,
    kinds.AUTOSCALER,
    kinds.DEPLOYMENT,
    kinds.DISRUPTION_BUDGET,
    kinds.SERVICE,
    kinds.DESTINATION_RULE,
    kinds.CERTIFICATE,
    kinds.SECRET,
    kinds.CONFIG_MAP,
    kinds.SERVICE_ACCOUNT,
    kinds.NETWORK_POLICY,
    kinds.POD_MONITOR,
    kinds.CRON_JOB,
)
"""What each tenant has objects of, in the order of their removal."""

_OWNERS = (kinds.CONFIG.name, kinds.TENANT.name, kinds.TENANT_CONFIG.name)
# The Go controller puts a tenant's labels on the default denials too, which must outlive it.
_NAMES = ("maas-api", "maas-telemetry", "payload-", "latency-per-subscription")

_PLUGIN_TYPE = re.compile(r"\btype\W+([\w-]+)")


def tenant_labels(tenant: Tenancy) -> dict[str, str]:
    return {TENANT_NAME: labels.shorten(tenant.name), TENANT_NAMESPACE: tenant.namespace}


def marked(raw: Object, marks: dict[str, str], owners: list[Object]) -> Object:
    metadata = raw["metadata"] | {"labels": OURS | marks | raw["metadata"].get("labels", {})}
    return raw | {"metadata": metadata | ({"ownerReferences": owners} if owners else {})}


def config_owner(catalog: Catalog) -> list[Object]:
    config = catalog.get(kinds.CONFIG, CONFIG_KEY)
    return kinds.CONFIG.owner_reference(config) if config else []


def is_ours(raw: Object) -> bool:
    return bool(raw["metadata"].get("labels", {}).get(labels.MANAGED_BY) == labels.CONTROLLER)


def has_no_other_controller(raw: Object) -> bool:
    owners = raw["metadata"].get("ownerReferences", [])
    return all(owner["kind"] in _OWNERS for owner in owners if owner.get("controller"))


def within_reach(catalog: Catalog, objects: Iterable[Object]) -> list[Object]:
    """Without those whose name is taken by another controller's object."""
    return [
        raw
        for raw in objects
        if (live := catalog.live(*Ref.of(raw))) is None or has_no_other_controller(live)
    ]


def tenant_of(resource: Resource) -> list[Key]:
    """The key of the settings of the tenant that an object was installed for."""
    namespace = resource.metadata.labels.get(TENANT_NAMESPACE)
    if namespace and resource.metadata.name.startswith(_NAMES):
        return [Key(namespace, TENANT_CONFIG_NAME)]
    return []


_BY_TENANT = [Index(kind, tenant_of) for kind in TENANT_KINDS]


def installed_for(catalog: Catalog, config: Key) -> Iterator[Ref]:
    """What is labelled for a tenant, and neither a user's nor another controller's by now."""
    for index in _BY_TENANT:
        for resource in catalog.find(index, config):
            live = catalog.live(index.kind, resource.key)
            if live and has_no_other_controller(live) and not is_hands_off(live):
                yield Ref(index.kind, resource.key)


def is_hands_off(raw: Object) -> bool:
    """Whether a user opted this object out. The Go controller stamps two of its own that way."""
    return labels.opted_out(raw) and (is_ours(raw) or not _is_stamped(raw))


def _is_stamped(raw: Object) -> bool:
    kind, (_, name) = Ref.of(raw)
    if kind is kinds.CONFIG_MAP and name.startswith("payload-processing-plugins"):
        # Someone who listed a plugin of their own relies on the annotation.
        data = raw.get("data", {})
        if flag_types := list_flag_plugin_types(data):
            # The sidecars cannot start until the takeover adds files in their format.
            return flag_types <= GO_PLUGIN_TYPES
        return set(_PLUGIN_TYPE.findall("\n".join(data.values()))) == GO_PLUGIN_TYPES
    return kind is kinds.KUADRANT_AUTH and name == POLICY_NAME

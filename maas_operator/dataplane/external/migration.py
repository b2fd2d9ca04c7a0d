"""Expands an ExternalModel of maas.opendatahub.io to a provider and a model of the other group."""

from functools import partial

from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.external.ownership import (
    GO_CONTROLLER_MANAGER,
    MIGRATION_MANAGER,
    adopts,
    child_metadata,
)
from maas_operator.dataplane.external.upstreams import address_of
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.models import EXTERNAL_ROUTE_LABEL
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.external import MaaSExternalModel
from maas_operator.resources.kinds import (
    DESTINATION_RULE,
    EXTERNAL_MODEL,
    EXTERNAL_PROVIDER,
    HTTP_ROUTE,
    INFERENCE,
    MAAS,
    MAAS_EXTERNAL_MODEL,
    SERVICE,
    SERVICE_ENTRY,
)

_MIGRATED_FROM = f"{INFERENCE}/migrated-from"
_PATHS = {
    "anthropic": "/v1/messages",
    "azure": "/openai/v1/chat/completions",
    "azure-openai": "/openai/v1/chat/completions",
    "vertex-openai": (
        "/v1/projects/{project}/locations/{location}/endpoints/{endpoint}/chat/completions"
    ),
}


def _plan(catalog: Catalog, key: Key) -> Plan | None:
    source = catalog.get(MAAS_EXTERNAL_MODEL, key)
    if source is None:
        return None
    if source.terminating or isinstance(address_of(source.spec.endpoint, source, MAAS), Problem):
        return Plan()
    return Plan(_expand(source), unwanted=_second_set(catalog, key), adopts=partial(adopts, source))


def _expand(source: MaaSExternalModel) -> list[Object]:
    spec, annotations = source.spec, source.metadata.annotations
    metadata = child_metadata(MAAS_EXTERNAL_MODEL, source, MIGRATION_MANAGER, _MIGRATED_FROM)
    connection = {
        f"{INFERENCE}/port": annotations.get(f"{MAAS}/port", "443"),
        f"{INFERENCE}/tls": annotations.get(f"{MAAS}/tls", "true"),
    }
    provider = {
        "provider": spec.provider,
        "endpoint": spec.endpoint,
        "auth": {"type": "apikey", "secretRef": {"name": spec.credential_ref.name}},
    }
    ref = {
        "ref": {"name": source.metadata.name},
        "targetModel": spec.target_model,
        "apiFormat": "messages" if spec.provider == "anthropic" else "openai-chat",
        "path": _PATHS.get(spec.provider, "/v1/chat/completions"),
        "weight": 1,
    }
    return [
        EXTERNAL_PROVIDER.new(source.key, metadata | {"annotations": connection}, spec=provider),
        EXTERNAL_MODEL.new(source.key, metadata, spec={"externalProviderRefs": [ref]}),
    ]


def _second_set(catalog: Catalog, key: Key) -> list[Ref]:
    """The Go controller's own `maas-<name>` route and its objects, once our route stands."""
    route = catalog.get(HTTP_ROUTE, key)
    if route is None or EXTERNAL_ROUTE_LABEL not in route.metadata.labels:
        return []
    second = Key(key.namespace, labels.shorten(f"maas-{key.name}", 253))
    if catalog.get(MAAS_EXTERNAL_MODEL, second):
        return []
    return [
        Ref(kind, second)
        for kind in (HTTP_ROUTE, SERVICE, SERVICE_ENTRY, DESTINATION_RULE)
        if (live := catalog.get(kind, second))
        and live.metadata.labels.get(labels.MANAGED_BY) == GO_CONTROLLER_MANAGER
    ]


MIGRATIONS = Generator("external-migrations", _plan, {MAAS_EXTERNAL_MODEL: itself})

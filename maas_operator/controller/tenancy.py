"""An AITenant's errands: marking what it adopts and, when it is deleted, revoking its keys."""

from collections.abc import Iterator

from maas_operator.controller.errands import Errand, Errands, amend, mark
from maas_operator.controller.revocation import revoke_keys
from maas_operator.controller.writer import Writer
from maas_operator.dataplane.catalog import Catalog, Index
from maas_operator.dataplane.generation import Generator, Plan, Ref, itself
from maas_operator.dataplane.policies.key_service import route_key
from maas_operator.dataplane.tenants import (
    CONFIG_KINDS,
    TENANT_IMPORTED,
    Tenancy,
    find_tenant_to_import,
    merge_tenant_spec,
    tenancy_of,
)
from maas_operator.platform import trust
from maas_operator.platform.ai_tenant import CREATED, owner_of, ownership, setup_problem
from maas_operator.platform.lifecycle import KEYS_REVOKED, is_released, leaving
from maas_operator.platform.marks import installed_for
from maas_operator.platform.prerequisites import is_installable
from maas_operator.platform.workloads import key_service
from maas_operator.resources import kinds, labels
from maas_operator.resources.ai_tenant import AITenant
from maas_operator.resources.base import Key, Object

_MARKED = [Index(kind, owner_of) for kind in (kinds.NAMESPACE, *CONFIG_KINDS)]


def marked_namespaces(catalog: Catalog, ai_tenant: AITenant) -> list[Ref]:
    return [Ref(kinds.NAMESPACE, found.key) for found in catalog.find(_MARKED[0], ai_tenant.key)]


def _plan(catalog: Catalog, key: Key) -> Plan | None:
    ai_tenant, live = catalog.get(kinds.AI_TENANT, key), catalog.live(kinds.AI_TENANT, key)
    if live is None:
        return None
    if ai_tenant is None:
        return Plan()
    tenant = tenancy_of(catalog, ai_tenant)
    if is_released(catalog, ai_tenant):
        return Errands(errands=[*_unmarking(catalog, ai_tenant, tenant)])
    if ai_tenant.terminating:
        return Errands(errands=[*_revocation(catalog, live, tenant)])
    if tenant is None or setup_problem(catalog, ai_tenant):
        return Plan()
    if find_tenant_to_import(catalog, ai_tenant):
        # Before the Tenant is marked as adopted, after which its values are ignored.
        return Errands(errands=[amend(live, _build_import_patch(catalog, ai_tenant))])
    adopted = [
        catalog.live(kinds.NAMESPACE, Key("", tenant.namespace)),
        *(catalog.live(kind, tenant.config) for kind in CONFIG_KINDS),
    ]
    return Errands(errands=[one for raw in adopted for one in mark(raw, ownership(key, tenant))])


def _build_import_patch(catalog: Catalog, ai_tenant: AITenant) -> Object:
    """Return the merge patch that stores the Tenant's Gateway and issuer in `ai_tenant`."""
    spec = merge_tenant_spec(catalog, ai_tenant).spec
    imported_fields = {
        name: value.model_dump(by_alias=True)
        for name in ("gateway", "oidc")
        if (value := getattr(spec, name)) != getattr(ai_tenant.spec, name)
    }
    return {"metadata": {"annotations": {TENANT_IMPORTED: "true"}}, "spec": imported_fields}


def _revocation(catalog: Catalog, live: Object, tenant: Tenancy | None) -> Iterator[Errand]:
    settings = catalog.settings
    note = amend(live, {"metadata": {"annotations": {KEYS_REVOKED: "true"}}})
    if tenant is None or not (
        catalog.get(kinds.DEPLOYMENT, key_service(settings, tenant).key)
        or is_installable(catalog, tenant)
    ):
        yield note  # No key service has ever run for it.
        return
    route = Ref(kinds.HTTP_ROUTE, route_key(settings, tenant))
    if leaving(catalog, tenant) and route in installed_for(catalog, tenant.config):
        return
    url, authority = tenant.key_service_url(settings), trust.authority(catalog)

    async def revoke(writer: Writer) -> None:
        await revoke_keys(url, tenant.name, authority, writer.authorization())
        await note.run(writer)

    yield Errand(note.ref, revoke)


def _unmarking(catalog: Catalog, ai_tenant: AITenant, tenant: Tenancy | None) -> Iterator[Errand]:
    marks = ownership(ai_tenant.key, tenant or Tenancy("", "", Key("", "")))
    gone = {
        "labels": dict.fromkeys(marks["labels"]),
        "annotations": dict.fromkeys([*marks["annotations"], CREATED]),
    }
    # Another tenant's settings are deleted instead, and are found by these marks.
    settings_stay = tenant is not None and not leaving(catalog, tenant)
    for index in _MARKED if settings_stay else _MARKED[:1]:
        for found in catalog.find(index, ai_tenant.key):
            # On an adopted namespace, this label is someone else's.
            is_created = CREATED in found.metadata.annotations
            generated = {labels.GENERATED_NAMESPACE: None} if is_created else {}
            removals = gone | {"labels": gone["labels"] | generated}
            yield from mark(catalog.live(index.kind, found.key), removals)


TENANCY = Generator("ai-tenant-errands", _plan, {kinds.AI_TENANT: itself})

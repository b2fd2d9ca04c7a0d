"""What admission says about an object: everything that is wrong, and what looks unintended."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from maas_operator.controller.admission.configuration import REVIEWED_KINDS
from maas_operator.controller.statuses.subscription import shared_priority
from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.external.upstreams import address_of
from maas_operator.dataplane.governance import priority_is_taken
from maas_operator.dataplane.models import find_reserved_namespace, missing_tenant
from maas_operator.dataplane.policies.config_size import list_admission_warnings
from maas_operator.dataplane.tenants import (
    admission_problem,
    can_become_tenant_namespace,
    namespace_problem,
)
from maas_operator.resources.ai_tenant import AITenant
from maas_operator.resources.auth_policy import MaaSAuthPolicy
from maas_operator.resources.base import Key, Object, Resource
from maas_operator.resources.external import ExternalProvider, MaaSExternalModel
from maas_operator.resources.kinds import MODEL_REF, kind_of
from maas_operator.resources.model_ref import MaaSModelRef
from maas_operator.resources.shapes import Subjects
from maas_operator.resources.subscription import MaaSSubscription
from maas_operator.resources.validation import InvalidObjectError, find_problems, read_stored

_SHOWN_WARNINGS = 10


class Verdict(NamedTuple):
    problems: list[str]
    warnings: list[str]
    is_tenant_missing: bool = False


def review(
    catalog: Catalog, raw: Object, old: Object | None, max_warnings: int = _SHOWN_WARNINGS
) -> Verdict:
    kind = kind_of(raw)
    if "deletionTimestamp" in raw["metadata"]:
        return Verdict([], [])
    problems = find_problems(kind, raw)
    try:
        resource = read_stored(kind, raw)
    except InvalidObjectError as error:
        return Verdict(problems or error.problems, [])
    tenant_verdict = _review_tenant(catalog, resource, old)
    problems += [*tenant_verdict.problems, *_clashes(catalog, resource, kind.group)]
    warnings = islice(chain(tenant_verdict.warnings, _warnings(catalog, resource)), max_warnings)
    return Verdict(problems, list(warnings), tenant_verdict.is_tenant_missing)


def list_rejections(catalog: Catalog, previous: Catalog | None = None) -> list[str]:
    """Return why the webhooks would refuse objects of `catalog` that differ from `previous`."""
    rejections = []
    for kind in REVIEWED_KINDS:
        for key in catalog.keys(kind):
            raw, old = catalog.live(kind, key), previous.live(kind, key) if previous else None
            if raw and raw != old:
                verdict = review(catalog, raw, old, max_warnings=0)
                rejections += [f"{kind} {key}: {problem}" for problem in verdict.problems]
    return rejections


def _review_tenant(catalog: Catalog, resource: Resource, old: Object | None) -> Verdict:
    """Warn if the tenant of `resource` does not exist yet, and refuse if it never can.

    A GitOps tool dry-runs an AITenant and its objects together, before it creates any of them.
    """
    settings, namespace = catalog.settings, resource.metadata.namespace
    if isinstance(resource, MaaSSubscription | MaaSAuthPolicy):
        cause = namespace_problem(catalog, namespace)
        message = cause and f"metadata.namespace: {cause}"
        is_allowed = old is not None or can_become_tenant_namespace(settings, namespace)
    elif isinstance(resource, MaaSModelRef):
        problem = missing_tenant(catalog, resource)
        message = problem.message if problem else ""
        old_tenant_ref = old.get("spec", {}).get("tenantRef") if old else None
        is_allowed = settings.many_tenants or old_tenant_ref == resource.spec.tenant_ref
    else:
        return Verdict([], [])
    if not message:
        return Verdict([], [])
    if is_allowed:
        return Verdict([], [f"This object has no effect until its tenant exists. {message}"], True)
    return Verdict([message], [], True)


def _clashes(catalog: Catalog, resource: Resource, group: str) -> Iterator[str]:
    is_model = isinstance(resource, MaaSModelRef | MaaSExternalModel)
    if is_model and (reserved := find_reserved_namespace(resource.metadata.namespace)):
        yield f"metadata.namespace: {reserved.message}"
    match resource:
        case AITenant():
            if problem := admission_problem(catalog, resource):
                yield problem.message
            for position, admin in enumerate(
                resource.spec.rbac.admins if resource.spec.rbac else ()
            ):
                if admin.kind == "ServiceAccount" and not admin.namespace:
                    yield f"spec.rbac.admins[{position}].namespace: a ServiceAccount needs one"
        case ExternalProvider() | MaaSExternalModel():
            if isinstance(address := address_of(resource.spec.endpoint, resource, group), Problem):
                yield f"metadata.annotations: {address.message}"


def _warnings(catalog: Catalog, resource: Resource) -> Iterator[str]:
    yield from list_admission_warnings(catalog, resource)
    if not isinstance(resource, MaaSSubscription | MaaSAuthPolicy):
        return
    seen: set[Key] = set()
    for position, ref in enumerate(resource.spec.model_refs):
        if ref.key in seen:
            yield f"spec.modelRefs[{position}]: {ref.key} is listed twice; the first entry counts."
        elif catalog.get(MODEL_REF, ref.key) is None:
            yield f"spec.modelRefs[{position}]: MaaSModelRef {ref.key} does not exist yet."
        seen.add(ref.key)
    if isinstance(resource, MaaSAuthPolicy):
        yield from _odd_subjects("spec.subjects", resource.spec.subjects)
        return
    yield from _odd_subjects("spec.owner", resource.spec.owner)
    if priority_is_taken(catalog, resource):
        yield f"spec.priority: {shared_priority(resource.spec.priority)}"


def _odd_subjects(field: str, subjects: Subjects) -> Iterator[str]:
    names = [*subjects.users, *subjects.group_names]
    if not names:
        yield f"{field}: names nobody, so nobody can use this."
    for name in names:
        if name != name.strip():
            yield f"{field}: {name[:64]!r} has spaces around it, and names must match exactly."

"""What the operator would make of a set of manifests, with no cluster."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from maas_operator.dataplane.catalog import Catalog, Problem
from maas_operator.dataplane.external.migration import MIGRATIONS
from maas_operator.dataplane.external.objects import EXTERNAL_ROUTES, PROVIDER_RULES, PROVIDERS
from maas_operator.dataplane.generation import Generator
from maas_operator.dataplane.models import KSERVE_ROUTE_LABELS, placement, route_of
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import home_tenant, tenants
from maas_operator.generators import GENERATORS
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import (
    AI_TENANT,
    AUTH_POLICY,
    GATEWAY,
    HTTP_ROUTE,
    LLM_SERVICE,
    MODEL_REF,
    SUBSCRIPTION,
    TENANT,
    TENANT_CONFIG,
)
from maas_operator.resources.manifests import OBJECT_NAME
from maas_operator.resources.model_ref import MaaSModelRef
from maas_operator.wording import some_of

ROUTE_GENERATORS = (MIGRATIONS, PROVIDER_RULES, PROVIDERS, EXTERNAL_ROUTES)
"""All that an access decision depends on."""


@dataclass(frozen=True)
class Outcome:
    catalog: Catalog
    """With the manifests and all that they generate."""
    generated: list[Object]
    assumed: list[str]

    @property
    def without_effect(self) -> list[str]:
        return list(_without_effect(self.catalog))


def simulate(
    manifests: Iterable[Object],
    settings: Settings,
    generators: Sequence[Generator] = GENERATORS,
    whole_cluster: bool = False,
) -> Outcome:
    """With `whole_cluster`, a backend that the manifests lack does not exist."""
    catalog = Catalog(replace(settings, assume_reconciled=True))
    for manifest in manifests:
        catalog.put(manifest)
    assumed = [*_assume_routes(catalog, whole_cluster), *_assume_gateways(catalog)]
    return Outcome(catalog, list(generate(catalog, generators)), assumed)


def generate(catalog: Catalog, generators: Sequence[Generator]) -> Iterator[Object]:
    """Yields each wanted object, and adds it to the catalog."""
    for generator in generators:
        subjects = {
            key
            for kind, subjects_of in generator.subjects.items()
            for resource in catalog.all(kind)
            for key in subjects_of(resource)
        }
        for key in sorted(subjects):
            plan = generator.plan(catalog, key)
            for wanted in plan.wanted if plan else ():
                catalog.put(wanted)
                yield wanted


def _assume_routes(catalog: Catalog, whole_cluster: bool) -> Iterator[str]:
    assumed: dict[str, list[Key]] = {}
    for ref in catalog.all(MODEL_REF):
        could_exist = not whole_cluster and OBJECT_NAME.fullmatch(ref.backend.name)
        has_service = could_exist or catalog.get(LLM_SERVICE, ref.backend)
        if not ref.external and has_service and route_of(catalog, ref) is None:
            key = Key(ref.backend.namespace, labels.shorten(f"{ref.backend.name}-kserve-route"))
            gateways = _service_gateways(catalog, ref)
            metadata = {"labels": KSERVE_ROUTE_LABELS | {labels.NAME: ref.backend.name}}
            parents = [gateway._asdict() for gateway in gateways]
            catalog.put(HTTP_ROUTE.new(key, metadata, spec={"parentRefs": parents}))
            assumed.setdefault(some_of(gateways), []).append(ref.key)
    for named, models in assumed.items():
        yield f"assuming that KServe routes {some_of(models)} on Gateway {named}."


def _service_gateways(catalog: Catalog, ref: MaaSModelRef) -> list[Key]:
    service = catalog.get(LLM_SERVICE, ref.backend)
    if service and (named := service.spec.router.gateway.refs):
        return list(filter(None, (one.gateway(ref.backend.namespace) for one in named)))
    return [
        (tenants(catalog).by_name.get(ref.spec.tenant_ref or "") or home_tenant(catalog)).gateway
    ]


def _assume_gateways(catalog: Catalog) -> Iterator[str]:
    """Only for tenants that the input declares: a file of models gives just their policies."""
    for gateway, tenant in tenants(catalog).by_gateway.items():
        declared = (
            catalog.get(TENANT, tenant.config)
            or catalog.get(TENANT_CONFIG, tenant.config)
            or catalog.get(AI_TENANT, Key(catalog.settings.aitenant_namespace, tenant.name))
        )
        if declared and catalog.get(GATEWAY, gateway) is None:
            catalog.put(GATEWAY.new(gateway, spec={}))
            yield f"the input has no Gateway {gateway}; assuming that it exists."


def _without_effect(catalog: Catalog) -> Iterator[str]:
    for key in catalog.keys(MODEL_REF):
        if isinstance(problem := placement(catalog, key), Problem):
            yield f"model {key} gets no policies. {problem.message}"
    named = [(SUBSCRIPTION, one, list(one.rates)) for one in catalog.all(SUBSCRIPTION)]
    for kind, resource, models in (
        *named,
        *((AUTH_POLICY, one, one.models) for one in catalog.all(AUTH_POLICY)),
    ):
        for key in models:
            model = placement(catalog, key)
            if model is None:
                yield f"{kind} {resource.key} names model {key}, which no MaaSModelRef publishes."
            elif (
                not isinstance(model, Problem) and model.tenant.namespace != resource.key.namespace
            ):
                yield (
                    f"{kind} {resource.key} has no effect on model {key}, whose tenant's "
                    f"namespace is {model.tenant.namespace}. Move it there."
                )

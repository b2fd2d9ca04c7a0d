"""The names that a model answers to on its Gateway, in a request's path or body."""

from collections.abc import Iterator

from maas_operator.dataplane.catalog import Catalog, Index, derived
from maas_operator.dataplane.models import Model, published, publisher
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import EXTERNAL_MODEL, LLM_SERVICE, MODEL_REF
from maas_operator.resources.neighbours.kserve import LLMInferenceService

MODEL_HEADER = "x-gateway-model-name"

_PUBLISHERS_PATH = "/publishers/"
_LONGEST_ALIAS_SEGMENTS = 10


def _service_names(service: LLMInferenceService) -> list[str]:
    """Its alias, then the name that its server knows."""
    served = _list_served_names(service)[0]
    return [next(iter(_list_reported_names(service)), _get_alias_prefix(service) + served), served]


def _get_alias_prefix(service: LLMInferenceService) -> str:
    return f"publishers/{service.metadata.namespace}/models/"


def _list_reported_names(service: LLMInferenceService) -> list[str]:
    addresses = service.status.addresses
    return [model.name for address in addresses for model in address.models if model.name]


def _list_served_names(service: LLMInferenceService) -> list[str]:
    """Return the base model's name, then those of its LoRA adapters.

    The status has precedence, because `spec.baseRefs` can replace the name and add adapters.
    """
    prefix, model = _get_alias_prefix(service), service.spec.model
    reported = [name.removeprefix(prefix) for name in _list_reported_names(service)]
    declared = [model.name or service.metadata.name, *(lora.name for lora in model.lora.adapters)]
    return list(dict.fromkeys(filter(None, reported or declared)))


def _map_adapter_names(service: LLMInferenceService) -> dict[str, str]:
    adapters, prefixes = _list_served_names(service)[1:], ("", _get_alias_prefix(service))
    return {prefix + adapter: adapter for adapter in adapters for prefix in prefixes}


_REFS_BY_NAME = Index(MODEL_REF, lambda ref: [ref.metadata.name])
_SERVICES_BY_NAME = Index(
    LLM_SERVICE, lambda service: [*_service_names(service), *_map_adapter_names(service)]
)
_EXTERNALS_BY_NAME = Index(
    EXTERNAL_MODEL, lambda model: [model.metadata.name, model.spec.model_name]
)


def _backend_names(catalog: Catalog, model: Model) -> list[str]:
    if model.external:
        external = catalog.get(EXTERNAL_MODEL, model.backend)
        return [model.backend.name, (external and external.spec.model_name) or model.backend.name]
    service = catalog.get(LLM_SERVICE, model.backend)
    return _service_names(service) if service else [str(model.key), model.backend.name]


def alias(catalog: Catalog, model: Model) -> str:
    """The name that model lists show, unless another model holds it: see `public_name`."""
    return _backend_names(catalog, model)[0]


def served_name(catalog: Catalog, model: Model) -> str:
    """The name that KServe's server, or an external model's `modelName`, gives it."""
    return _backend_names(catalog, model)[1]


def get_adapter_names(catalog: Catalog, model: Model) -> dict[str, str]:
    """Map each LoRA adapter's alias and name to the name that the model's server knows."""
    service = None if model.external else catalog.get(LLM_SERVICE, model.backend)
    return _map_adapter_names(service) if service else {}


def public_name(catalog: Catalog, model: Model) -> str:
    """A name that is sure to reach this model: its alias if it holds that."""
    name = alias(catalog, model)
    return name if model_named(catalog, model.tenant.gateway, name) == model else str(model.key)


def routing_header(catalog: Catalog, model: Model) -> str:
    """The value of `MODEL_HEADER` that the model's route matches."""
    return str(model.backend) if model.external else alias(catalog, model)


def claimed_names(catalog: Catalog, model: Model) -> list[str]:
    return list(dict.fromkeys([*_backend_names(catalog, model), model.key.name]))


@derived
def model_named(catalog: Catalog, gateway: Key, name: str) -> Model | None:
    """The model that a request's `model` field means.

    `namespace/name` and KServe's alias say which namespace they mean, so no other can take them.
    Of several models that claim any other name, the oldest keeps it. An adapter's name means its
    base model, unless a model has that name itself.
    """
    exact = published(catalog, Key.parse(name))
    if exact and exact.tenant.gateway == gateway:
        return exact
    ranked = [
        (
            not name.startswith(f"publishers/{key.namespace}/models/"),
            is_adapter,
            ref.seniority,
            model,
        )
        for key in set(_claimants(catalog, name))
        if (model := published(catalog, key))
        and model.tenant.gateway == gateway
        and (
            not (is_adapter := name not in claimed_names(catalog, model))
            or name in get_adapter_names(catalog, model)
        )
        and (ref := catalog.get(MODEL_REF, key))
    ]
    return min(ranked)[-1] if ranked else None


def model_at(catalog: Catalog, gateway: Key, path: str) -> tuple[Model, str] | None:
    """The model that a normalised path without a query names, and the rest of that path."""
    segments = path.split("/", _LONGEST_ALIAS_SEGMENTS + 1)[1:]
    if len(segments) > 1 and (model := _model_of(catalog, gateway, Key(*segments[:2]))):
        return model, path[len(model.prefix) :]
    if path.startswith(_PUBLISHERS_PATH):
        for length in range(min(len(segments), _LONGEST_ALIAS_SEGMENTS), 3, -1):
            name = "/".join(segments[:length])
            if (model := model_named(catalog, gateway, name)) and alias(catalog, model) == name:
                return model, path[len(name) + 1 :]
    return None


@derived
def _model_of(catalog: Catalog, gateway: Key, backend: Key) -> Model | None:
    ref = publisher(catalog, backend)
    model = ref and published(catalog, ref.key)
    return model if model and model.tenant.gateway == gateway else None


def _claimants(catalog: Catalog, name: str) -> Iterator[Key]:
    yield from (ref.key for ref in catalog.find(_REFS_BY_NAME, name))
    for backend in *catalog.find(_SERVICES_BY_NAME, name), *catalog.find(_EXTERNALS_BY_NAME, name):
        if ref := publisher(catalog, backend.key):
            yield ref.key

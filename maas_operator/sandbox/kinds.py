"""Kinds that only the sandbox reads."""

from maas_operator.resources.base import Resource
from maas_operator.resources.kinds import Kind
from maas_operator.resources.neighbours.gateway_api import GATEWAY_API

REFERENCE_GRANT = Kind(f"{GATEWAY_API}/v1beta1", "ReferenceGrant", "referencegrants", Resource)
LLM_SERVICE_CONFIG = Kind(
    "serving.kserve.io/v1alpha2",
    "LLMInferenceServiceConfig",
    "llminferenceserviceconfigs",
    Resource,
)

"""Labels, annotations and names that users and other controllers rely on."""

import hashlib
from collections.abc import Mapping
from typing import Any

MANAGED_BY = "app.kubernetes.io/managed-by"
PART_OF = "app.kubernetes.io/part-of"
COMPONENT = "app.kubernetes.io/component"
NAME = "app.kubernetes.io/name"
CONTROLLER = "maas-controller"

MODEL = "maas.opendatahub.io/model"
MODEL_NAMESPACE = "maas.opendatahub.io/model-namespace"
GENERATED_NAMESPACE = "opendatahub.io/generated-namespace"
SIDECAR_READS = "inference.llm-d.ai/ipp-managed"
"""Marks, with "true", the only Secrets and ConfigMaps that the sidecar loads."""
SIDECAR_LABELS = (SIDECAR_READS, "inference.networking.k8s.io/bbr-managed")
"""That label, and the name that older versions of the Go processor use. Either is sufficient."""

GATEWAY_NAME = "gateway.networking.k8s.io/gateway-name"
"""On a Gateway's pods. Istio applies a policy that targets the Gateway only to pods with it."""
ISTIO_REVISION = "istio.io/rev"
"""Hides an object from every other revision of Istio."""

MANAGED = "opendatahub.io/managed"


def opted_out(raw: Mapping[str, Any]) -> bool:
    """Whether a user took this generated object over."""
    return bool(raw["metadata"].get("annotations", {}).get(MANAGED) == "false")


def shorten(name: str, limit: int = 63) -> str:
    """The name itself if it fits; else its start and a digest, so that names stay distinct."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 9].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"

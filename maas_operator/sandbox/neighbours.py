"""The CRDs of the projects beside us: minimal ones of our own, or real ones from a folder."""

from pathlib import Path

import yaml

from maas_operator.resources.base import Object
from maas_operator.sandbox.errors import SandboxError

_GATEWAY_API = "gateway.networking.k8s.io"
_ISTIO = "networking.istio.io"


def minimal_crd(
    group: str, kind: str, plural: str, *versions: str, scope: str = "Namespaced"
) -> Object:
    """A CRD that keeps any field and has a status. The last version is the stored one."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    # The API server demands this annotation of every group under k8s.io.
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": approval if group.endswith(".k8s.io") else {},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == versions[-1],
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": schema},
                }
                for version in versions
            ],
        },
    }


def minimal_crds() -> list[Object]:
    return [
        minimal_crd(_GATEWAY_API, "Gateway", "gateways", "v1"),
        minimal_crd(_GATEWAY_API, "GatewayClass", "gatewayclasses", "v1", scope="Cluster"),
        minimal_crd(_GATEWAY_API, "HTTPRoute", "httproutes", "v1"),
        minimal_crd(_GATEWAY_API, "ReferenceGrant", "referencegrants", "v1beta1"),
        minimal_crd("kuadrant.io", "AuthPolicy", "authpolicies", "v1"),
        minimal_crd("kuadrant.io", "TokenRateLimitPolicy", "tokenratelimitpolicies", "v1alpha1"),
        minimal_crd("limitador.kuadrant.io", "Limitador", "limitadors", "v1alpha1"),
        minimal_crd("authorino.kuadrant.io", "AuthConfig", "authconfigs", "v1beta3"),
        minimal_crd(
            "serving.kserve.io",
            "LLMInferenceService",
            "llminferenceservices",
            "v1alpha1",
            "v1alpha2",
        ),
        minimal_crd(
            "serving.kserve.io",
            "LLMInferenceServiceConfig",
            "llminferenceserviceconfigs",
            "v1alpha2",
        ),
        minimal_crd(_ISTIO, "DestinationRule", "destinationrules", "v1"),
        minimal_crd(_ISTIO, "ServiceEntry", "serviceentries", "v1"),
        minimal_crd(_ISTIO, "EnvoyFilter", "envoyfilters", "v1alpha3"),
        minimal_crd("extensions.istio.io", "WasmPlugin", "wasmplugins", "v1alpha1"),
    ]


def read_crds(directory: Path) -> list[Object]:
    """Every CRD in the YAML files under a folder."""
    found = []
    for path in sorted([*directory.rglob("*.yaml"), *directory.rglob("*.yml")]):
        try:
            documents = list(yaml.load_all(path.read_bytes(), _Loader))
        except yaml.YAMLError as error:
            raise SandboxError(f"{path} is not valid YAML: {error}") from error
        found += [
            document
            for document in documents
            if isinstance(document, dict) and document.get("kind") == "CustomResourceDefinition"
        ]
    if not found:
        raise SandboxError(f"No CRD under {directory}. Name a folder with CRDs in YAML files.")
    return found


def neighbour_crds(directory: Path | None = None) -> list[Object]:
    """The real CRDs under `directory`, and minimal ones for the kinds that it lacks."""
    real = read_crds(directory) if directory else []
    return list({crd["metadata"]["name"]: crd for crd in [*minimal_crds(), *real]}.values())


class _Loader(yaml.CSafeLoader):
    """Reads a bare `=`, which some enums hold, as text."""


_Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)

"""Installs the CRDs that the OLM bundle leaves out.

OLM adds every kind in a bundle to the `view`, `edit` and `admin` roles, so the bundle holds only
the kinds that those roles get under Helm.
"""

from maas_operator.insight.snapshot import MODEL_KINDS
from maas_operator.kube.client import connect
from maas_operator.resources.base import Object
from maas_operator.resources.crds import definitions
from maas_operator.resources.labels import CONTROLLER

_CRD_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def list_restricted_crds() -> list[Object]:
    """Return the CRDs of the kinds that `view`, `edit` and `admin` must not include."""
    aggregated_names = {kind.crd_name for kind in MODEL_KINDS}
    return [crd for crd in definitions() if crd["metadata"]["name"] not in aggregated_names]


async def install_restricted_crds() -> None:
    async with connect(CONTROLLER) as client:
        for crd in list_restricted_crds():
            await client.request(
                "PATCH",
                f"{_CRD_PATH}/{crd['metadata']['name']}",
                crd,
                {"fieldManager": CONTROLLER, "force": "true"},
                "application/apply-patch+yaml",
            )

"""Clusters for tests: the sandbox's control plane."""

import os
from functools import cache
from pathlib import Path

from maas_operator.resources.crds import definitions
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.controlplane import ControlPlane
from maas_operator.sandbox.neighbours import neighbour_crds

REAL_CRDS = Path(path).resolve() if (path := os.environ.get("MAAS_TEST_CRDS")) else None


@cache
def all_crds():
    """Ours and the neighbours': real ones under MAAS_TEST_CRDS, else minimal ones."""
    return [*neighbour_crds(REAL_CRDS), *definitions()]


def control_plane(directory, without=()):
    """A context manager for a cluster with every CRD but those of the API groups in `without`."""
    return ControlPlane(directory, [c for c in all_crds() if c["spec"]["group"] not in without])


def serves(cluster, kind):
    try:
        cluster.items(kind)
    except RequestError as error:
        if error.status != 404:
            raise
        return False
    return True


def condition(manifest, condition_type):
    """The object's condition of that type, or None."""
    conditions = (manifest or {}).get("status", {}).get("conditions", [])
    return next((found for found in conditions if found["type"] == condition_type), None)

"""Admission for the ExternalModel and ExternalProvider generated from a short-form ExternalModel.

Both API groups define ExternalModel, and kubectl resolves the bare name to the generated copy. The
operator would silently undo a deletion or an edit of that copy.
"""

from maas_operator.controller.admission.review import Verdict
from maas_operator.dataplane.catalog import Catalog
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import MAAS_EXTERNAL_MODEL, NAMESPACE, kind_of


def get_owner_uid(copy: Object) -> str:
    """Return the UID of the short-form ExternalModel that owns `copy`, or "" if none does."""
    owner_type = MAAS_EXTERNAL_MODEL.api_version, MAAS_EXTERNAL_MODEL.name
    for reference in copy["metadata"].get("ownerReferences", []):
        if (reference["apiVersion"], reference["kind"]) == owner_type:
            return str(reference["uid"])
    return ""


def review_owned_copy(
    catalog: Catalog, old: Object, new: Object | None, owner: Object | None
) -> Verdict:
    """Review replacing `old` with `new`, or deleting it if `new` is None.

    `owner` is the short-form ExternalModel with the same name, if it exists.
    """
    key = Key.of(old)
    namespace = catalog.get(NAMESPACE, Key("", key.namespace))
    if (
        owner is None
        or owner["metadata"]["uid"] != get_owner_uid(old)
        or "deletionTimestamp" in owner["metadata"]
        or (namespace and namespace.terminating)
        or labels.opted_out(new or old)
    ):
        return Verdict([], [])
    cause = f"{kind_of(old).crd_name} {key} is generated from {MAAS_EXTERNAL_MODEL.crd_name} {key}"
    arguments = f"{MAAS_EXTERNAL_MODEL.crd_name} {key.name} -n {key.namespace}"
    if new is None:
        return Verdict([f"{cause} and would be recreated. Run: kubectl delete {arguments}"], [])
    if new.get("spec") == old.get("spec"):
        return Verdict([], [])
    return Verdict([], [f"{cause}, so this edit will be reverted. Run: kubectl edit {arguments}"])

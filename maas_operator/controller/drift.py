"""Whether a live object differs from the wanted one, and the write that mends it."""

import hashlib

import msgspec

from maas_operator.dataplane.generation import contains
from maas_operator.resources.base import Object
from maas_operator.resources.kinds import kind_of
from maas_operator.resources.labels import ISTIO_REVISION

_APPLIED = "maas.opendatahub.io/applied"


def differs(live: Object, wanted: Object) -> bool:
    if kind_of(wanted).whole_spec:
        return live.get("spec") != wanted["spec"] or bool(_metadata_patch(live, wanted))
    return not contains(live, with_digest(wanted))


def with_digest(wanted: Object) -> Object:
    """For server-side apply. The digest shows when a field that we once set is no longer wanted."""
    digest = hashlib.sha256(msgspec.json.encode(wanted, order="sorted")).hexdigest()[:16]
    annotations = wanted["metadata"].get("annotations", {}) | {_APPLIED: digest}
    return wanted | {"metadata": wanted["metadata"] | {"annotations": annotations}}


def spec_patch(live: Object, wanted: Object) -> list[Object]:
    """A JSON patch that fails if the spec has changed meanwhile, but not if only the status has."""
    return [
        expects(live, "uid"),
        expects(live, "generation"),
        {"op": "add", "path": "/spec", "value": wanted["spec"]},
        *_metadata_patch(live, wanted),
    ]


def expects(live: Object, field: str) -> Object:
    return {"op": "test", "path": f"/metadata/{field}", "value": live["metadata"][field]}


def content(raw: Object) -> Object:
    """An object without what changes when only its status does."""
    return raw | {"status": None, "metadata": raw["metadata"] | {"resourceVersion": None}}


def _metadata_patch(live: Object, wanted: Object) -> list[Object]:
    """Adds our labels, annotations and owner, and leaves others' alone, except Istio's revision."""
    changes: Object = {}
    for field in ("labels", "annotations"):
        have, want = live["metadata"].get(field), wanted["metadata"].get(field, {})
        if want and not have:
            changes[field] = want
        else:
            changed = (name for name in want if have.get(name) != want[name])
            changes |= {f"{field}/{_escape_name(name)}": want[name] for name in changed}
    owners = live["metadata"].get("ownerReferences", [])
    ours = wanted["metadata"].get("ownerReferences", [])
    if not contains([owner for owner in owners if owner.get("controller")], ours):
        changes["ownerReferences"] = ours + [one for one in owners if not one.get("controller")]
    patch = [{"op": "add", "path": f"/metadata/{at}", "value": new} for at, new in changes.items()]
    if ISTIO_REVISION in live["metadata"].get("labels", {}):
        patch.append({"op": "remove", "path": f"/metadata/labels/{_escape_name(ISTIO_REVISION)}"})
    return patch


def _escape_name(name: str) -> str:
    """Return a label's or annotation's name as a JSON pointer segment."""
    return name.replace("/", "~1")

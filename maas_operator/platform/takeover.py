"""Adopting what the Go controller installed, in an order that its pods survive."""

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Ref
from maas_operator.dataplane.policies.handover import gateway_wide_policies
from maas_operator.dataplane.tenants import Tenancy
from maas_operator.platform.marks import is_ours
from maas_operator.platform.plugin_adoption import merge_edited_configs
from maas_operator.platform.workloads import INSTANCE, Workload, is_rolled_out
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Object


def adapted(catalog: Catalog, tenant: Tenancy, workload: Workload, raw: Object) -> Object | None:
    """One of a workload's objects as it can be written now; None if it has to wait."""
    kind, key = Ref.of(raw)
    live = catalog.live(kind, key)
    is_go_config = live and kind is kinds.CONFIG_MAP and not is_ours(live)
    if live and is_go_config and (data := merge_edited_configs(live.get("data", {}), raw["data"])):
        # Written once: with our labels, the annotation is a user's opt-out.
        return _set_managed(raw | {"data": data}, "false")
    if live and labels.MANAGED in live["metadata"].get("annotations", {}):
        raw = _set_managed(raw, "true")
    if kind is kinds.DEPLOYMENT and live:
        return _with_selector(raw, live["spec"]["selector"])
    if is_rolled_out(catalog, workload):
        return raw
    if kind is kinds.KUADRANT_AUTH:
        # The Go key service learns who is calling from the headers that its policy adds.
        in_use = not is_ours(live) if live else gateway_wide_policies(catalog, tenant.gateway)
        return None if in_use else raw
    return _sparing_old_pods(live, raw) if live else raw


def _sparing_old_pods(live: Object, raw: Object) -> Object | None:
    match Ref.of(raw).kind:
        case kinds.DESTINATION_RULE if not is_ours(live):
            return None  # The Go sidecars sign their own certificates.
        case kinds.SERVICE if INSTANCE not in (selector := live["spec"].get("selector", {})):
            return raw | {"spec": raw["spec"] | {"selector": selector or raw["spec"]["selector"]}}
        case kinds.CONFIG_MAP:
            return raw | {"data": live.get("data", {}) | raw["data"]}
    return raw


def _with_selector(deployment: Object, selector: Object) -> Object:
    """A selector cannot change, so the pods are labelled to match it."""
    template = deployment["spec"]["template"]
    pod_labels = template["metadata"]["labels"] | selector.get("matchLabels", {})
    template = template | {"metadata": template["metadata"] | {"labels": pod_labels}}
    return deployment | {"spec": deployment["spec"] | {"selector": selector, "template": template}}


def _set_managed(raw: Object, value: str) -> Object:
    annotations = raw["metadata"].get("annotations", {}) | {labels.MANAGED: value}
    return raw | {"metadata": raw["metadata"] | {"annotations": annotations}}

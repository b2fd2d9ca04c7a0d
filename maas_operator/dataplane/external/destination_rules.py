"""The DestinationRules that make a Gateway use TLS to a provider.

Istio sends plain text to a host that no rule covers, and looks in the proxy's namespace first.
So the rules are in the Gateway's namespace, and name a host that only one provider uses.
"""

from maas_operator.dataplane.catalog import Catalog, Index, Problem
from maas_operator.dataplane.external.upstreams import (
    PROVIDER_LABEL,
    TLS_DOMAIN,
    Address,
    get_mesh_host,
    get_mesh_object_name,
)
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import DESTINATION_RULE
from maas_operator.resources.neighbours.istio import DestinationRule

FALLBACK_RULE_NAME = "maas-provider-tls"
_RULE_LABELS = {labels.MANAGED_BY: labels.CONTROLLER, labels.COMPONENT: "provider-connection"}
# A call that is not streamed is silent until it ends, and NAT gateways drop idle connections.
_KEEPALIVE = {"tcp": {"tcpKeepalive": {"time": "60s", "interval": "30s", "probes": 4}}}

_RULES_BY_HOST = Index(DESTINATION_RULE, lambda rule: [(rule.metadata.namespace, rule.spec.host)])


def build_rules(provider: Key, address: Address, namespace: str) -> list[Object]:
    """Return the rules that a Gateway in `namespace` needs before it may call `provider`."""
    if address.is_mesh_service:
        return []
    key, host = Key(namespace, get_mesh_object_name(provider)), get_mesh_host(provider, address)
    provider_labels = {PROVIDER_LABEL: labels.shorten(provider.name)}
    tls: Object = {"mode": "DISABLE"}
    if address.tls:
        # Istio checks the chain against the system's CAs, but the name only when told to.
        name = address.host.lower()
        tls = {"mode": "SIMPLE", "subjectAltNames": [name]}
        tls |= {} if address.is_ip else {"sni": name}
    rule = _build_rule(key, host, {"tls": tls, "connectionPool": _KEEPALIVE}, provider_labels)
    return [_build_fallback_rule(namespace), rule] if address.tls else [rule]


def is_provider_rule(rule: DestinationRule) -> bool:
    return _RULE_LABELS.items() <= rule.metadata.labels.items()


def check_rules(
    catalog: Catalog, provider: Key, address: Address, namespace: str
) -> Problem | None:
    """Return why the live rules in `namespace` do not yet permit calls to `provider`."""
    for desired in build_rules(provider, address, namespace):
        key, host = Key.of(desired), desired["spec"]["host"]
        rules = catalog.find(_RULES_BY_HOST, (namespace, host))
        if failure := catalog.write_failure(DESTINATION_RULE, key):
            return Problem("ReconcileFailed", failure)
        if all(rule.key != key for rule in rules):
            live = catalog.live(DESTINATION_RULE, key)
            if live and labels.opted_out(live):
                message = f"DestinationRule {key} is unmanaged. Set its spec.host to {host}."
                return Problem("ReconcileFailed", message)
            message = f"DestinationRule {key} is not written yet. See the operator's log."
            return Problem("Reconciling", message)
        if address.tls and (unsafe := _find_plaintext_rule(rules)):
            return Problem(
                "ReconcileFailed",
                f"DestinationRule {unsafe.key} would send the provider's key in plain text, so "
                "calls are blocked. Set its trafficPolicy.tls.mode to SIMPLE, or delete it.",
            )
    return None


def _find_plaintext_rule(rules: list[DestinationRule]) -> DestinationRule | None:
    """Return one of a host's `rules` that lacks TLS and that Istio may select."""
    with_selector = [rule for rule in rules if rule.spec.workload_selector is not None]
    # A rule that is labelled for one revision may be invisible to the Gateway's istiod.
    is_decisive = any(
        rule.selects_all_pods and "istio.io/rev" not in rule.metadata.labels for rule in rules
    )
    candidates = with_selector if is_decisive else rules
    return next((rule for rule in candidates if not rule.originates_tls), None)


def _build_fallback_rule(namespace: str) -> Object:
    """Applies while a provider's own rule is missing. No public CA issues this name: calls fail."""
    tls = {"mode": "SIMPLE", "sni": TLS_DOMAIN, "subjectAltNames": [TLS_DOMAIN]}
    return _build_rule(Key(namespace, FALLBACK_RULE_NAME), f"*.{TLS_DOMAIN}", {"tls": tls}, {})


def _build_rule(key: Key, host: str, traffic_policy: Object, extra_labels: Object) -> Object:
    # The empty selector matches every pod, and outranks any rule for `host` without a selector.
    spec = {
        "host": host,
        "exportTo": ["."],
        "workloadSelector": {},
        "trafficPolicy": traffic_policy,
    }
    return DESTINATION_RULE.new(key, {"labels": _RULE_LABELS | extra_labels}, spec=spec)

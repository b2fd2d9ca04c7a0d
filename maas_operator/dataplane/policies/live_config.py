"""What Kuadrant has really configured.

A policy's `Enforced` condition stays true when the API server rejects Kuadrant's update of the
filter configuration, so statuses read that configuration, and Limitador's, instead.
"""

import re

import msgspec

from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.models import Model
from maas_operator.dataplane.policies.limits import get_limit_identifier
from maas_operator.dataplane.policies.targets import PolicyKind
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import ENVOY_FILTER, LIMITADOR, WASM_PLUGIN
from maas_operator.resources.subscription import MaaSSubscription

FILTER_CONFIG_LABELS = {"kuadrant.io/managed": "true"}
FILTER_CONFIG_KINDS = (ENVOY_FILTER, WASM_PLUGIN)
"""The filter configuration is an EnvoyFilter from Kuadrant 1.5, and a WasmPlugin before."""

# The layout differs between Kuadrant's versions, but these two spellings do not.
_LIMIT_IDENTIFIER = re.compile(r"tokenlimit\.\w+__[0-9a-f]{8}", re.ASCII)
_POLICY_LOCATOR = re.compile(r'"(\w+policy\.kuadrant\.io:[\w./-]+)', re.ASCII)


def get_config_key(gateway: Key) -> Key:
    return Key(gateway.namespace, f"kuadrant-{gateway.name}")


def is_policy_live(catalog: Catalog, gateway: Key, kind: PolicyKind, policy: Key) -> bool:
    """Before version 1.4, Kuadrant's configuration names no policy; then its existence counts."""
    identifiers, locators = _scan_filter_config(catalog, gateway)
    return (
        f"{kind.name.lower()}.{kind.group}:{policy}" in locators if locators else bool(identifiers)
    )


def is_limit_live(catalog: Catalog, subscription: Key, model: Model) -> bool:
    identifiers, _ = _scan_filter_config(catalog, model.tenant.gateway)
    return get_limit_identifier(subscription, model) in identifiers


def has_limitador_rates(catalog: Catalog, subscription: MaaSSubscription, model: Model) -> bool:
    rates = _index_limitador_rates(catalog).get(get_limit_identifier(subscription.key, model), ())
    return all((rate.limit, rate.seconds) in rates for rate in subscription.rates[model.key])


def find_limitador_url(catalog: Catalog) -> str:
    """Return an empty string if there is no Limitador, or `--limitador-url` is `none`."""
    if configured_url := catalog.settings.limitador_url:
        return "" if configured_url == "none" else configured_url
    # Kuadrant's Limitador has this name, and other teams may run their own.
    instances = [found for found in catalog.all(LIMITADOR) if found.metadata.name == "limitador"]
    services = (found.status.service for found in sorted(instances, key=lambda f: f.seniority))
    return next((f"http://{s.host}:{s.ports.http}" for s in services if s.host), "")


@derived
def _scan_filter_config(catalog: Catalog, gateway: Key) -> tuple[frozenset[str], frozenset[str]]:
    """Return the limit identifiers and the policy locators in a Gateway's configuration."""
    configs = (catalog.live(kind, get_config_key(gateway)) for kind in FILTER_CONFIG_KINDS)
    text = msgspec.json.encode([config.get("spec") for config in configs if config]).decode()
    return frozenset(_LIMIT_IDENTIFIER.findall(text)), frozenset(_POLICY_LOCATOR.findall(text))


@derived
def _index_limitador_rates(catalog: Catalog) -> dict[str, set[tuple[int, int]]]:
    rates: dict[str, set[tuple[int, int]]] = {}
    for limitador in catalog.all(LIMITADOR):
        for limit in limitador.spec.limits:
            for identifier in _LIMIT_IDENTIFIER.findall(" ".join(limit.conditions)):
                rates.setdefault(identifier, set()).add((limit.max_value, limit.seconds))
    return rates

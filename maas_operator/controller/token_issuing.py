"""Generates each tenant's Gateway token. It is random, so the offline commands leave it out."""

import secrets

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Plan, itself
from maas_operator.dataplane.tenants import CONFIG_KINDS, tenants
from maas_operator.platform import marks, trust
from maas_operator.platform.gateway_token import TOKEN_FIELD, get_token_key, read_token
from maas_operator.platform.lifecycle import is_dismantled
from maas_operator.platform.prerequisites import blocker
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import SECRET


def _plan_token(catalog: Catalog, config: Key) -> Plan | None:
    tenant = tenants(catalog).by_namespace.get(config.namespace)
    if tenant is None:
        return Plan() if any(catalog.live(kind, config) for kind in CONFIG_KINDS) else None
    if blocker(catalog, tenant) or is_dismantled(catalog, tenant):
        return Plan()
    token = read_token(catalog, tenant) or secrets.token_hex(32)
    secret = SECRET.new(get_token_key(tenant), data={TOKEN_FIELD: trust.encoded(token)})
    owners = marks.config_owner(catalog)
    return Plan([marks.marked(secret, marks.tenant_labels(tenant), owners)], adopts=marks.is_ours)


GATEWAY_TOKENS = Generator("gateway-tokens", _plan_token, dict.fromkeys(CONFIG_KINDS, itself))

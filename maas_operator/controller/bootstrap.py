"""What a new installation starts with: the Config, the managed namespaces, the default Tenant."""

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.generation import Generator, Plan
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.platform.lifecycle import is_tearing_down
from maas_operator.resources import labels
from maas_operator.resources.base import Key
from maas_operator.resources.config import CONFIG_KEY
from maas_operator.resources.kinds import CONFIG, NAMESPACE, TENANT, TENANT_CONFIG

_NAMESPACE_LABELS = {
    labels.GENERATED_NAMESPACE: "true",
    labels.MANAGED_BY: labels.CONTROLLER,
    labels.PART_OF: labels.CONTROLLER,
}


def _plan(catalog: Catalog, _: Key) -> Plan:
    if is_tearing_down(catalog):
        return Plan()
    settings, home = catalog.settings, home_tenant(catalog)
    initial = [
        NAMESPACE.new(Key("", name), {"labels": _NAMESPACE_LABELS})
        for name in (home.namespace, settings.aitenant_namespace, settings.api_namespace)
    ]
    initial.append(CONFIG.new(CONFIG_KEY, spec={}))
    namespace = catalog.get(NAMESPACE, Key("", home.namespace))
    if namespace and not namespace.terminating and not catalog.get(TENANT_CONFIG, home.config):
        initial.append(TENANT.new(home.config, spec={"gatewayRef": home.gateway._asdict()}))
    return Plan(initial=initial)


BOOTSTRAP = Generator("bootstrap", _plan, {}, always=[CONFIG_KEY])

"""The CA behind the serving certificates, and its copies beside those who verify them."""

import base64
from collections.abc import Iterable, Iterator

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import tenants
from maas_operator.platform.prerequisites import secret_text
from maas_operator.platform.trusted_ca import TRUSTED_CA_FIELD, get_trusted_certificates
from maas_operator.platform.workloads import key_service
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import AUTHORINO, CONFIG_MAP, SECRET

BUNDLE = "maas-ca-bundle"
CA_FIELD = "ca.crt"


def authority_secret(settings: Settings) -> Key:
    return Key(settings.controller_namespace, "maas-controller-ca")


def service_ca(settings: Settings) -> Key:
    """OpenShift keeps this ConfigMap in every namespace."""
    return Key(settings.api_namespace, "openshift-service-ca.crt")


def authority(catalog: Catalog) -> str:
    """In PEM; empty while it is unknown."""
    settings = catalog.settings
    if settings.certificates == "operator":
        return secret_text(catalog, authority_secret(settings), "tls.crt")
    if settings.certificates == "openshift":
        published = catalog.get(CONFIG_MAP, service_ca(settings))
        return published.data.get("service-ca.crt", "").strip() if published else ""
    issued = (key_service(settings, tenant).secret for tenant in tenants(catalog).by_name.values())
    return "\n".join(sorted({secret_text(catalog, key, CA_FIELD) for key in issued} - {""}))


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def authorino_namespaces(catalog: Catalog) -> set[str]:
    return {key.namespace for key in catalog.keys(AUTHORINO)}


def bundles(catalog: Catalog, gateway_namespaces: Iterable[str]) -> Iterator[Object]:
    """Istio takes a CA from a Secret, and Authorino from any volume."""
    if not (pem := authority(catalog)):
        return
    data = {CA_FIELD: f"{pem}\n"}
    if trusted_certificates := get_trusted_certificates(catalog):
        data[TRUSTED_CA_FIELD] = trusted_certificates
    encoded_data = {field: encoded(text) for field, text in data.items()}
    for namespace in gateway_namespaces:
        yield SECRET.new(Key(namespace, BUNDLE), data=encoded_data)
    for namespace in sorted({catalog.settings.api_namespace, *authorino_namespaces(catalog)}):
        yield CONFIG_MAP.new(Key(namespace, BUNDLE), data=data)

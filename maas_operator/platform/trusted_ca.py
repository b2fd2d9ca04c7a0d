"""The private CAs in the ConfigMap that `--trusted-ca-configmap` names."""

import ssl

from maas_operator.client_tls import build_client_context, extract_certificates
from maas_operator.dataplane.catalog import Catalog, derived
from maas_operator.dataplane.settings import Settings
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import CONFIG_MAP

TRUSTED_CA_FIELD = "trusted-ca.crt"
"""The key that holds them in each copy of the CA bundle."""


def get_source_key(settings: Settings) -> Key:
    return Key(settings.controller_namespace, settings.trusted_ca_configmap)


@derived
def get_trusted_certificates(catalog: Catalog) -> str:
    """Return the PEM certificates under all keys, or "" if there is none or one is malformed."""
    if not catalog.settings.trusted_ca_configmap:
        return ""
    source = catalog.get(CONFIG_MAP, get_source_key(catalog.settings))
    values = [value for _, value in sorted(source.data.items())] if source else []
    certificates = extract_certificates("\n".join(values).encode())
    try:
        if certificates:
            build_client_context(ca_data=certificates)
    except ssl.SSLError:
        return ""
    return certificates


def get_validation_error(catalog: Catalog) -> str | None:
    if not catalog.settings.trusted_ca_configmap or get_trusted_certificates(catalog):
        return None
    return (
        f"ConfigMap {get_source_key(catalog.settings)}, which --trusted-ca-configmap names, is "
        "missing, has no certificate or has a malformed one. Put PEM certificates in its data."
    )

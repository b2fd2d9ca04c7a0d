"""The operator as a certificate authority, for its own webhooks and the tenants' Services."""

import base64
from collections.abc import Iterator, Sequence
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from maas_operator.controller.admission import configuration
from maas_operator.controller.errands import Errand, Errands, amend
from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.clock import clock
from maas_operator.dataplane.generation import Generator, Plan, itself
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import CONFIG_KINDS, tenants
from maas_operator.kube.certificates import (
    CERTIFICATE_FILE,
    KEY_FILE,
    KeyPair,
    issue,
    make_authority,
)
from maas_operator.platform import marks, trust
from maas_operator.platform.filters import workloads_of
from maas_operator.platform.lifecycle import is_dismantled
from maas_operator.platform.prerequisites import blocker
from maas_operator.platform.workloads import service_hosts
from maas_operator.resources import kinds
from maas_operator.resources.base import Key, Object
from maas_operator.resources.config import CONFIG_KEY

_SERVING_DAYS = 90
_RENEWED_AFTER = 2 / 3


def webhook_pair(catalog: Catalog) -> KeyPair | None:
    return stored_pair(catalog, _webhook_secret(catalog.settings))


def _webhook_secret(settings: Settings) -> Key:
    return Key(settings.controller_namespace, "maas-controller-webhook-cert")


def stored_pair(catalog: Catalog, key: Key) -> KeyPair | None:
    """A Secret's certificate and key, if they belong together."""
    secret = catalog.get(kinds.SECRET, key)
    data = secret.data if secret else {}
    pair = KeyPair(*(base64.b64decode(data.get(name, "")) for name in (CERTIFICATE_FILE, KEY_FILE)))
    return pair if _certificate(pair) else None


@lru_cache(maxsize=1024)
def _certificate(pair: KeyPair) -> x509.Certificate | None:
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        key = serialization.load_pem_private_key(pair.key, None)
    except (ValueError, TypeError):
        return None
    return certificate if certificate.public_key() == key.public_key() else None


def _is_aging(catalog: Catalog, pair: KeyPair) -> bool:
    certificate = x509.load_pem_x509_certificate(pair.certificate)
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return clock(catalog).reached((start + (end - start) * _RENEWED_AFTER).timestamp())


@lru_cache(maxsize=1024)
def _vouches(authority: KeyPair, pair: KeyPair, hosts: tuple[str, ...]) -> bool:
    certificate = x509.load_pem_x509_certificate(pair.certificate)
    try:
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(authority.certificate))
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return False
    return set(hosts) <= set(names.value.get_values_for_type(x509.DNSName))


def _prolonged(authority: KeyPair) -> KeyPair:
    """With the same name and key, so that clients may hold either version."""
    old = x509.load_pem_x509_certificate(authority.certificate)
    key = serialization.load_pem_private_key(authority.key, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    fresh = x509.load_pem_x509_certificate(make_authority("dates").certificate)
    renewed = x509.CertificateBuilder(
        old.subject,
        old.subject,
        key.public_key(),
        fresh.serial_number,
        fresh.not_valid_before_utc,
        fresh.not_valid_after_utc,
        list(old.extensions),
    ).sign(key, hashes.SHA256())
    return KeyPair(renewed.public_bytes(serialization.Encoding.PEM), authority.key)


def _secret(key: Key, pair: KeyPair) -> Object:
    files = {CERTIFICATE_FILE: pair.certificate, KEY_FILE: pair.key}
    data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    return kinds.SECRET.new(key, type="kubernetes.io/tls", data=data)


def _serving(catalog: Catalog, authority: KeyPair, key: Key, hosts: Sequence[str]) -> Object:
    pair = stored_pair(catalog, key)
    if pair is None or not _vouches(authority, pair, tuple(hosts)) or _is_aging(catalog, pair):
        pair = issue(authority, hosts, _SERVING_DAYS)
    return _secret(key, pair)


def _own_plan(catalog: Catalog, _: Key) -> Plan:
    settings = catalog.settings
    if settings.certificates != "operator":
        return Plan()
    key = trust.authority_secret(settings)
    authority = stored_pair(catalog, key)
    if authority is None or _is_aging(catalog, authority):
        fresh = _prolonged(authority) if authority else make_authority("maas-operator")
        return Plan([marks.marked(_secret(key, fresh), {}, [])])
    service = Key(settings.controller_namespace, configuration.SERVICE)
    serving = _serving(catalog, authority, _webhook_secret(settings), service_hosts(service))
    return Errands([marks.marked(serving, {}, [])], errands=[*_bundle(catalog, service, authority)])


def _bundle(catalog: Catalog, service: Key, authority: KeyPair) -> Iterator[Errand]:
    live = catalog.live(kinds.WEBHOOK_CONFIGURATION, Key("", configuration.NAME))
    bundle = {"caBundle": base64.b64encode(authority.certificate).decode()}
    webhooks = [
        hook | {"clientConfig": config | bundle}
        if service._asdict().items() <= (config := hook["clientConfig"]).get("service", {}).items()
        else hook
        for hook in (live or {}).get("webhooks", [])
    ]
    if live and webhooks != live.get("webhooks", []):
        yield amend(live, {"webhooks": webhooks})


def _tenant_plan(catalog: Catalog, config: Key) -> Plan | None:
    settings, tenant = catalog.settings, tenants(catalog).by_namespace.get(config.namespace)
    if settings.certificates != "operator":
        return None
    if tenant is None:
        return Plan() if any(catalog.live(kind, config) for kind in CONFIG_KINDS) else None
    authority = stored_pair(catalog, trust.authority_secret(settings))
    owners = marks.config_owner(catalog)
    if authority is None or not owners or is_dismantled(catalog, tenant):
        return Plan()
    # A platform that is on hold goes on running, so its certificates must not run out.
    on_hold = blocker(catalog, tenant)
    secrets = [
        _serving(catalog, authority, workload.secret, workload.hosts)
        for workload in workloads_of(catalog, tenant)
        if not on_hold or catalog.get(kinds.SECRET, workload.secret)
    ]
    own = marks.tenant_labels(tenant)
    return Plan([marks.marked(raw, own, owners) for raw in secrets], adopts=marks.is_ours)


AUTHORITY = Generator("authority", _own_plan, {}, always=[CONFIG_KEY])
SERVING_CERTIFICATES = Generator("certificates", _tenant_plan, dict.fromkeys(CONFIG_KINDS, itself))

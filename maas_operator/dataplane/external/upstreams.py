"""The providers that an external model's calls may be sent to, and their credentials."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from maas_operator.dataplane.catalog import Catalog, Problem, derived
from maas_operator.dataplane.models import find_reserved_namespace
from maas_operator.resources import labels
from maas_operator.resources.base import Key, Resource
from maas_operator.resources.external import ExternalProvider, ProviderAuth, ProviderRef
from maas_operator.resources.kinds import (
    EXTERNAL_MODEL,
    EXTERNAL_PROVIDER,
    HTTP_ROUTE,
    SECRET,
)

PROVIDER_HEADER = "x-ipp-selected-provider"
PROVIDER_LABEL = "inference.opendatahub.io/external-provider"
TLS_DOMAIN = "tls.provider.maas.invalid"
_PLAINTEXT_DOMAIN = "plaintext.provider.maas.invalid"
MAX_PROVIDERS = 15
"""An HTTPRoute has at most 16 rules: one for each provider, and the fallback."""

_SECRET_KEYS = {
    "apikey": ("api-key",),
    "sigv4": ("aws-access-key-id", "aws-secret-access-key"),
    "oauth2": ("gcp-service-account-json",),
}
_TRUTH = dict.fromkeys(["1", "t", "T", "true", "True", "TRUE"], True) | dict.fromkeys(
    ["0", "f", "F", "false", "False", "FALSE"], False
)
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
# What the Gateway API matches exactly, less the quote that Kuadrant would paste into CEL.
_CLEAN_PATH = re.compile(
    r"(/(?!\.\.?(/|\?|$))([\w.~:@=,+-]|%(?!2[EeFf])[0-9A-Fa-f]{2})+)*/?(\?[\w.~:=&%,+-]*)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool

    @property
    def is_ip(self) -> bool:
        try:
            IPv4Address(self.host)
        except ValueError:
            return False
        return True

    @property
    def is_mesh_service(self) -> bool:
        """Whether it is a Service without TLS of its own, which the mesh's mutual TLS covers."""
        return not self.tls and self.host.lower().endswith(".svc.cluster.local")


@dataclass(frozen=True)
class Upstream:
    """One entry of `externalProviderRefs`, with its provider's settings filled in."""

    provider: Key
    provider_type: str
    address: Address
    target_model: str
    api_format: str
    path: str
    weight: int
    auth_type: str
    secret: Key
    config: dict[str, str] = field(hash=False)

    @property
    def mesh_host(self) -> str:
        return get_mesh_host(self.provider, self.address)


@dataclass(frozen=True)
class Choices:
    upstreams: tuple[Upstream, ...]
    skipped: tuple[str, ...]
    """Why each other entry is left out."""


def address_of(host: str, annotated: Resource, group: str) -> Address | Problem:
    annotations = annotated.metadata.annotations
    port, tls = annotations.get(f"{group}/port", "443"), annotations.get(f"{group}/tls", "true")
    if not re.fullmatch("[0-9]{1,5}", port) or not 1 <= int(port) <= 65535:
        return Problem("ReconcileFailed", f"Annotation {group}/port is {port!r}. Use 1 to 65535.")
    if tls not in _TRUTH:
        return Problem("ReconcileFailed", f"Annotation {group}/tls is {tls!r}. Use true or false.")
    return Address(host, int(port), _TRUTH[tls])


def provider_address(provider: ExternalProvider) -> Address | Problem:
    return address_of(provider.spec.endpoint, provider, EXTERNAL_PROVIDER.group)


def service_of(provider: Key) -> Key:
    """The ExternalName Service that the Go controller and earlier releases gave a provider."""
    name = provider.name if provider.name[0].isalpha() else f"provider-{provider.name}"
    return Key(provider.namespace, labels.shorten(name))


def get_mesh_object_name(provider: Key) -> str:
    """Return the name of the provider's ServiceEntry and DestinationRules, unique in a cluster."""
    return _build_dns_label(f"maas-{provider.name}", str(provider))


def get_mesh_host(provider: Key, address: Address) -> str:
    """Return the host by which Istio knows this provider at this address.

    Istio merges or drops all configuration that shares a host, so the real host is not used.
    """
    if address.is_mesh_service:
        return address.host.lower()
    label = _build_dns_label(provider.name, f"{provider}/{address.host.lower()}:{address.port}")
    return f"{label}.{TLS_DOMAIN if address.tls else _PLAINTEXT_DOMAIN}"


def _build_dns_label(prefix: str, identity: str) -> str:
    return f"{prefix[:46].replace('.', '-')}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


@derived
def choices(catalog: Catalog, key: Key) -> Choices | None:
    """The entries of an ExternalModel that can be routed."""
    model = catalog.get(EXTERNAL_MODEL, key)
    if model is None:
        return None
    if problem := find_reserved_namespace(key.namespace):
        return Choices((), (problem.message,))
    found: list[Upstream] = []
    skipped: list[str] = []
    for position, ref in enumerate(model.spec.external_provider_refs):
        upstream = _upstream(catalog, key.namespace, ref)
        providers = {one.provider.name for one in found} | {ref.ref.name}
        if len(providers) > MAX_PROVIDERS:
            upstream = f"a model has at most {MAX_PROVIDERS} providers. Remove this entry."
        if isinstance(upstream, str):
            skipped.append(f"spec.externalProviderRefs[{position}]: {upstream}")
        else:
            found.append(upstream)
    return Choices(tuple(found), tuple(skipped))


@derived
def upstreams(catalog: Catalog, key: Key) -> tuple[Upstream, ...]:
    """The choices that the live route sends to their own host.

    While the route lags behind an edit, another choice's key would reach the wrong provider.
    """
    route = catalog.live(HTTP_ROUTE, key) or {}
    routed = {
        (header["value"], host["value"], tuple(ref["name"] for ref in rule.get("backendRefs", [])))
        for rule in route.get("spec", {}).get("rules", [])
        for match in rule.get("matches", [])
        for header in match.get("headers", [])
        for modifier in rule.get("filters", [])
        for host in modifier.get("requestHeaderModifier", {}).get("set", [])
        if header["name"].lower() == PROVIDER_HEADER
    }
    candidates = choices(catalog, key)
    return tuple(
        upstream
        for upstream in (candidates.upstreams if candidates else ())
        if (upstream.provider.name, upstream.address.host, (upstream.mesh_host,)) in routed
    )


@derived
def credentials(catalog: Catalog, auth_type: str, key: Key) -> dict[str, str] | Problem:
    """The Secret's entries, decoded and stripped, if it has those that the auth type needs."""
    secret = catalog.get(SECRET, key)
    if secret is None or "true" not in map(secret.metadata.labels.get, labels.SIDECAR_LABELS):
        return Problem(
            "SecretNotFound",
            f'There is no Secret {key} with the label {labels.SIDECAR_READS}: "true". '
            "Create it, or add the label.",
        )
    values = {
        name: base64.b64decode(value).decode("utf-8-sig", "replace").strip()
        for name, value in secret.data.items()
    }
    if missing := [name for name in _SECRET_KEYS[auth_type] if not values.get(name)]:
        return Problem("SecretInvalid", f"Secret {key} lacks {' and '.join(missing)}. Add it.")
    return values


def auth_of(auth: ProviderAuth, namespace: str) -> tuple[str, Key]:
    """The auth type, by its one name, and the Secret."""
    return "apikey" if auth.type == "simple" else auth.type, Key(namespace, auth.secret_ref.name)


def _upstream(catalog: Catalog, namespace: str, ref: ProviderRef) -> Upstream | str:
    key = Key(namespace, ref.ref.name)
    provider = catalog.get(EXTERNAL_PROVIDER, key)
    if provider is None or provider.terminating:
        return f"ExternalProvider {key} is missing or invalid. Create it, or remove this entry."
    address = provider_address(provider)
    if isinstance(address, Problem):
        return f"ExternalProvider {key}: {address.message}"
    config = provider.spec.config | ref.config
    values = {"model": ref.target_model} | config
    if unfilled := [name for name in _PLACEHOLDER.findall(ref.path) if not values.get(name)]:
        return f"the path has no value for {{{unfilled[0]}}}. Set it in config."
    path = _PLACEHOLDER.sub(lambda found: values[found[1]], ref.path)
    if not _CLEAN_PATH.fullmatch(path):
        return f"{path!r} is not a plain URL path. Remove spaces, quotes, '..' and '//'."
    auth_type, secret = auth_of(ref.auth or provider.spec.auth, namespace)
    return Upstream(
        provider=key,
        provider_type=provider.spec.provider,
        address=address,
        target_model=ref.target_model,
        api_format=ref.api_format,
        path=path,
        weight=ref.weight,
        auth_type=auth_type,
        secret=secret,
        config=config,
    )

"""TLS client contexts whose verification result is the same on every Python version."""

import os
import re
import ssl
from functools import lru_cache
from pathlib import Path

TRUSTED_CA_VARIABLE = "TRUSTED_CA_FILE"
"""Names a PEM file of CAs that are trusted in addition to the system's."""

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


def build_client_context(
    ca_file: Path | str | None = None, ca_data: str | None = None
) -> ssl.SSLContext:
    """Trust only `ca_file` and `ca_data` if given, else the system's CAs and TRUSTED_CA_FILE."""
    context = ssl.create_default_context(cafile=ca_file, cadata=ca_data)  # noqa: TID251
    configure_client_context(context, "" if ca_file or ca_data else read_trusted_certificates())
    return context


def configure_client_context(context: ssl.SSLContext, trusted_certificates: str) -> None:
    """Set the verification flags of `context`, and add the PEM `trusted_certificates` to it."""
    # Python 3.13 turned both flags on. VERIFY_X509_STRICT rejects a CA without the keyUsage
    # extension, which `openssl req -x509` omits and which Go, curl and libpq accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if trusted_certificates:
        context.load_verify_locations(cadata=trusted_certificates)


def get_shared_client_context(alpn_protocol: str) -> ssl.SSLContext:
    """Return a cached default context, which is rebuilt when TRUSTED_CA_FILE's content changes."""
    return _build_shared_context(alpn_protocol, read_trusted_certificates())


def read_trusted_certificates() -> str:
    """Return the PEM certificates in TRUSTED_CA_FILE, or "" if the variable is not set."""
    path = os.environ.get(TRUSTED_CA_VARIABLE)
    return extract_certificates(Path(path).read_bytes()) if path else ""


def extract_certificates(bundle: bytes) -> str:
    """Return the PEM certificates in `bundle`, without its comments and private keys."""
    return "".join(f"{block.decode()}\n" for block in _PEM_CERTIFICATE.findall(bundle))


@lru_cache(maxsize=4)
def _build_shared_context(alpn_protocol: str, _cache_key: str) -> ssl.SSLContext:
    context = build_client_context()
    context.set_alpn_protocols([alpn_protocol])
    return context

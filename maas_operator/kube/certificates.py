"""Making a certificate authority and serving certificates, with EC keys."""

import datetime
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CERTIFICATE_FILE = "tls.crt"
KEY_FILE = "tls.key"

_CLOCK_SKEW = datetime.timedelta(hours=1)


@dataclass(frozen=True, repr=False)
class KeyPair:
    """Both in PEM."""

    certificate: bytes
    key: bytes

    def write(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / KEY_FILE).touch(mode=0o600)
        (directory / KEY_FILE).write_bytes(self.key)
        (directory / CERTIFICATE_FILE).write_bytes(self.certificate)


def make_authority(name: str, days: float = 3650) -> KeyPair:
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    return _sign(name, None, days, [x509.BasicConstraints(ca=True, path_length=0), usage], [])


def issue(authority: KeyPair | None, hosts: Sequence[str], days: float = 365) -> KeyPair:
    """A serving certificate for DNS names and IP addresses; self-signed without an authority."""
    extensions: list[x509.ExtensionType] = [
        x509.SubjectAlternativeName([_general_name(host) for host in hosts]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
    ]
    leaf = x509.BasicConstraints(ca=False, path_length=None)
    return _sign(hosts[0][:64], authority, days, [leaf], extensions)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _sign(
    name: str,
    authority: KeyPair | None,
    days: float,
    critical: Sequence[x509.ExtensionType],
    optional: Sequence[x509.ExtensionType],
) -> KeyPair:
    key = signer = ec.generate_private_key(ec.SECP256R1())
    subject = issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    if authority:
        loaded = serialization.load_pem_private_key(authority.key, None)
        signer = cast(ec.EllipticCurvePrivateKey, loaded)
        issuer = x509.load_pem_x509_certificate(authority.certificate).subject
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(now - _CLOCK_SKEW)
    builder = builder.not_valid_after(now + datetime.timedelta(days=days))
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    for extension in (*critical, *optional, *identifiers):
        builder = builder.add_extension(extension, critical=extension in critical)
    return KeyPair(
        builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM),
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ),
    )

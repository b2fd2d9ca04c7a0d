"""A server's TLS context that follows its certificate files, with no restart of the listener."""

import os
import ssl
from collections.abc import Sequence
from pathlib import Path

import structlog

from maas_operator.kube.certificates import KeyPair

log = structlog.get_logger()

_TLS_1_2 = ssl.TLSVersion.TLSv1_2


def following(
    certificate: Path, key: Path, alpn: Sequence[str] = (), minimum: ssl.TLSVersion = _TLS_1_2
) -> ssl.SSLContext:
    """Each handshake uses the newest pair that loads. Raises OSError if the first does not."""

    def stamps() -> list[int]:
        return [certificate.stat().st_mtime_ns, key.stat().st_mtime_ns]

    seen = stamps()
    listening = current = _load(certificate, key, alpn, minimum)

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        nonlocal seen, current
        try:
            if seen != (seen := stamps()):
                current = _load(certificate, key, alpn, minimum)
                log.info("loaded a new certificate", path=str(certificate))
        except OSError as error:
            # The two files do not change at the same instant.
            log.warning("keeping the previous certificate", path=str(certificate), cause=str(error))
        connection.context = current

    listening.sni_callback = choose
    return listening


def in_memory(
    pair: KeyPair, alpn: Sequence[str] = (), minimum: ssl.TLSVersion = _TLS_1_2
) -> ssl.SSLContext:
    """For a pod with no writable directory. `ssl` reads keys only from a path, so pipe them."""
    pipes = [os.pipe(), os.pipe()]
    try:
        for (_, inlet), pem in zip(pipes, (pair.certificate, pair.key), strict=True):
            os.write(inlet, pem)
            os.close(inlet)
        certificate, key = (Path(f"/dev/fd/{outlet}") for outlet, _ in pipes)
        return _load(certificate, key, alpn, minimum)
    finally:
        for outlet, _ in pipes:
            os.close(outlet)


def _load(
    certificate: Path, key: Path, alpn: Sequence[str], minimum: ssl.TLSVersion
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = minimum
    context.load_cert_chain(certificate, key)
    if alpn:
        context.set_alpn_protocols(alpn)
    return context

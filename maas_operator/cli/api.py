"""`maas-operator api`."""

import logging
import os
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from maas_operator.cli import flags


def _named(text: str) -> str:
    if not text.strip():
        raise BadParameter("it must not be blank.")
    return text.strip()


def _name(variable: str, meaning: str) -> Any:
    return Option(envvar=variable, help=meaning, callback=_named)


def command(
    namespace: Annotated[
        str, _name("NAMESPACE", "Where the Secret maas-db-config is.")
    ] = "maas-api",
    tenant_name: Annotated[
        str, _name("TENANT_NAME", "The one tenant to serve.")
    ] = "models-as-a-service",
    maas_subscription_namespace: Annotated[
        str, _name("MAAS_SUBSCRIPTION_NAMESPACE", "That tenant's namespace.")
    ] = "models-as-a-service",
    gateway_name: Annotated[
        str, _name("GATEWAY_NAME", "That tenant's Gateway.")
    ] = "maas-default-gateway",
    gateway_namespace: Annotated[
        str, _name("GATEWAY_NAMESPACE", "That Gateway's namespace.")
    ] = "openshift-ingress",
    aitenant_namespace: Annotated[
        str, _name("AITENANT_NAMESPACE", "Where AITenants are.")
    ] = "redhat-ai-gateway-infra",
    address: Annotated[
        str, Option(envvar="ADDRESS", help="Where to serve; :8443 with TLS, else :8080.")
    ] = "",
    port: Annotated[int | None, Option(envvar="PORT", min=1, max=65535, hidden=True)] = None,
    metrics_port: Annotated[
        int, Option(envvar="METRICS_PORT", min=1, max=65535, help="For /metrics, in plain HTTP.")
    ] = 9090,
    secure: Annotated[
        bool, Option(envvar="SECURE", help="Refuse to start without a certificate.")
    ] = False,
    tls_cert: Annotated[
        Path | None, Option(envvar="TLS_CERT", help="A certificate; reloaded when it changes.")
    ] = None,
    tls_key: Annotated[Path | None, Option(envvar="TLS_KEY", help="Its key.")] = None,
    tls_self_signed: Annotated[
        bool, Option(envvar="TLS_SELF_SIGNED", help="Make a certificate if none is given.")
    ] = False,
    tls_min_version: Annotated[
        Literal["1.2", "1.3"], Option(envvar="TLS_MIN_VERSION", help="The oldest TLS to speak.")
    ] = "1.2",
    api_key_max_expiration_days: Annotated[
        int | None,
        Option(
            envvar="API_KEY_MAX_EXPIRATION_DAYS",
            min=1,
            help="A key's longest life. Unset, the tenant's settings say, or else it is 90.",
        ),
    ] = None,
    last_used_debounce_secs: Annotated[
        int,
        Option(
            envvar="LAST_USED_DEBOUNCE_SECS",
            min=0,
            max=2**31 - 1,
            help="Write a key's lastUsedAt at most this often.",
        ),
    ] = 60,
    sar_cache_max_size: Annotated[
        int, Option(envvar="SAR_CACHE_MAX_SIZE", min=1, help="Kubernetes reviews to remember.")
    ] = 8192,
    db_max_open_conns: Annotated[
        int, Option(envvar="DB_MAX_OPEN_CONNS", min=1, help="The most database connections.")
    ] = 25,
    shutdown_delay: Annotated[
        int,
        Option(
            envvar="SHUTDOWN_DELAY",
            min=0,
            help="Seconds to go on serving after SIGTERM, while the Service drops this pod.",
        ),
    ] = 0,
    debug: Annotated[
        bool, Option(envvar="DEBUG_MODE", help="Log more, and allow pages on localhost (CORS).")
    ] = False,
    _instance: Annotated[str, Option("--name", hidden=True)] = "",
) -> None:
    """Run the key service."""
    import uvloop

    from maas_operator import logs
    from maas_operator.api import process
    from maas_operator.dataplane.settings import Settings
    from maas_operator.kube.client import NoClusterError
    from maas_operator.resources.base import Key

    tls = _tls(tls_cert, tls_key, tls_self_signed, tls_min_version)
    if secure and not tls:
        flags.fail("--secure needs a certificate. Set --tls-cert and --tls-key.")
    if port and tls:
        flags.fail("PORT means plain HTTP, but TLS is on. Use --address instead.")
    listen = flags.address(address or f":{port or (8443 if tls else 8080)}")
    settings = Settings(
        tenant_name=tenant_name,
        subscription_namespace=maas_subscription_namespace,
        gateway=Key(gateway_namespace, gateway_name),
        api_namespace=namespace,
        aitenant_namespace=aitenant_namespace,
    )
    tracer_provider = None
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
        from maas_operator.traces import exporting_provider

        tracer_provider = exporting_provider("maas-api")
    options = process.Options(
        host=listen.host or "",
        port=listen.port,
        metrics_port=metrics_port,
        tls=tls,
        max_key_days=api_key_max_expiration_days,
        debounce_seconds=last_used_debounce_secs,
        review_cache_size=sar_cache_max_size,
        max_connections=db_max_open_conns,
        shutdown_delay=shutdown_delay,
        allow_loopback_origins=debug,
        tracer_provider=tracer_provider,
    )
    logs.configure(logging.DEBUG if debug else logging.INFO)
    try:
        uvloop.run(process.run(settings, options))
    except (NoClusterError, OSError) as error:
        flags.fail(str(error))


def _tls(
    certificate: Path | None, key: Path | None, self_signed: bool, version: str
) -> ssl.SSLContext | None:
    from maas_operator.kube import certificates, tls

    minimum = ssl.TLSVersion.TLSv1_3 if version == "1.3" else ssl.TLSVersion.TLSv1_2
    if certificate and key:
        try:
            return tls.following(certificate, key, minimum=minimum)
        except OSError as error:
            flags.fail(f"cannot load {certificate} with {key}: {error}")
    if certificate or key:
        flags.fail("--tls-cert and --tls-key go together. Set both.")
    if self_signed:
        return tls.in_memory(certificates.issue(None, ["maas-api", "localhost"]), minimum=minimum)
    return None

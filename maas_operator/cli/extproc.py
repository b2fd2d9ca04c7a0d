"""`maas-operator extproc`."""

import logging
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from maas_operator.cli import flags

_MIB = 1 << 20


def _port(meaning: str) -> Any:
    return Option(min=1, max=65535, help=meaning)


def _place(variable: str, meaning: str) -> Any:
    return Option(envvar=variable, help=meaning, rich_help_panel="Installation")


def _builtin(variable: str, meaning: str) -> Any:
    return Option(envvar=variable, help=meaning, rich_help_panel="Built-in enforcement")


def command(
    config_file: Annotated[
        Path | None, Option(dir_okay=False, exists=True, help="A PayloadProcessorConfig.")
    ] = None,
    config_text: Annotated[str, Option(help="The same, inline. It wins over the file.")] = "",
    enforcement: Annotated[
        Literal["kuadrant", "builtin"], Option(help="Who checks keys, access and quotas.")
    ] = "kuadrant",
    valkey_url: Annotated[
        str, _builtin("VALKEY_URL", "Where the counters are: redis://... or rediss://...")
    ] = "",
    key_service_url: Annotated[
        str, _builtin("KEY_SERVICE_URL", "By default the tenant's, in namespace opendatahub.")
    ] = "",
    key_service_ca_file: Annotated[
        Path | None, _builtin("KEY_SERVICE_CA_FILE", "Its CA. By default the system's.")
    ] = None,
    behind_kuadrant: Annotated[
        bool, Option(help="Reject a model call that Kuadrant's filter did not authorize.")
    ] = False,
    limitador_url: Annotated[
        str, Option(help="With --behind-kuadrant: Limitador's HTTP port, to charge aborted calls.")
    ] = "",
    gateway_token: Annotated[
        str,
        Option(envvar="GATEWAY_TOKEN", help="Serve only gRPC calls with this bearer token."),
    ] = "",
    bind_address: Annotated[str, Option(help="The host to listen on; by default all.")] = "",
    grpc_port: Annotated[int, _port("For Envoy. It opens once the caches are filled.")] = 9004,
    grpc_health_port: Annotated[int, _port("For gRPC health checks, in plain text.")] = 9005,
    metrics_port: Annotated[int, _port("For /metrics, in plain HTTP.")] = 9090,
    metrics_endpoint_auth: Annotated[
        bool, Option(help="Serve the metrics port only to callers that RBAC lets get the path.")
    ] = True,
    secure_serving: Annotated[bool, Option(help="Speak TLS to Envoy.")] = True,
    cert_dir: Annotated[
        Path | None, Option(help="tls.crt and tls.key, reloaded on change. Else self-signed.")
    ] = None,
    tracing: Annotated[
        bool, Option(help="Export spans, if OTEL_EXPORTER_OTLP_ENDPOINT is set.")
    ] = True,
    enable_pprof: Annotated[bool, Option(help="Serve /debug/pprof/ on the metrics port.")] = False,
    verbosity: Annotated[
        int, Option("-v", "--v", min=0, help="From 2, log each request; from 4, debug.")
    ] = 2,
    max_request_bytes: Annotated[int, Option(min=1, help="The largest request body.")] = 32 * _MIB,
    max_buffered_bytes: Annotated[
        int, Option(min=1, help="The most that all held bodies may take together.")
    ] = 64 * _MIB,
    shutdown_delay: Annotated[
        int,
        Option(
            envvar="SHUTDOWN_DELAY",
            min=0,
            help="Seconds to take new requests after SIGTERM, while the Service drops this pod.",
        ),
    ] = 0,
    drain_timeout: Annotated[str, Option(help="How long open streams may then go on.")] = "300s",
    namespace: Annotated[str, _place("NAMESPACE", "Watch only this one for models.")] = "",
    gateway_name: Annotated[
        str, _place("GATEWAY_NAME", "The one Gateway to serve.")
    ] = "maas-default-gateway",
    gateway_namespace: Annotated[
        str, _place("GATEWAY_NAMESPACE", "That Gateway's namespace.")
    ] = "openshift-ingress",
    tenant_name: Annotated[
        str, _place("TENANT_NAME", "That Gateway's tenant.")
    ] = "models-as-a-service",
    maas_subscription_namespace: Annotated[
        str, _place("MAAS_SUBSCRIPTION_NAMESPACE", "That tenant's namespace.")
    ] = "models-as-a-service",
    aitenant_namespace: Annotated[
        str, _place("AITENANT_NAMESPACE", "Where AITenants are.")
    ] = "redhat-ai-gateway-infra",
    plugin: Annotated[list[str] | None, Option(hidden=True)] = None,
) -> None:
    """Run the sidecar: Envoy's external processor for routing, providers and quotas."""
    if plugin:
        flags.fail("--plugin is not supported. List the plugins in a --config-file.")
    if len({grpc_port, grpc_health_port, metrics_port}) < 3:
        flags.fail("--grpc-port, --grpc-health-port and --metrics-port must differ.")
    if max_request_bytes > max_buffered_bytes:
        flags.fail("--max-request-bytes is above --max-buffered-bytes. Raise the second too.")
    if behind_kuadrant and enforcement == "builtin":
        flags.fail("--behind-kuadrant has no use with --enforcement builtin. Remove one of them.")
    if cert_dir and not secure_serving:
        flags.fail("--cert-dir has no use with --secure-serving=false. Remove one of them.")

    import uvloop

    from maas_operator import logs
    from maas_operator.dataplane.extproc import service
    from maas_operator.dataplane.pipeline import config
    from maas_operator.dataplane.settings import Settings
    from maas_operator.kube.client import NoClusterError
    from maas_operator.resources.base import Key

    settings = Settings(
        tenant_name=tenant_name,
        subscription_namespace=maas_subscription_namespace,
        gateway=Key(gateway_namespace, gateway_name),
        aitenant_namespace=aitenant_namespace,
        enforcement=enforcement,
    )
    logs.configure(logging.DEBUG if verbosity >= 4 else logging.INFO)
    try:
        if config_file and not config_text:
            config_text = config_file.read_text()
        elif not config_text:
            config_text = config.shipped("builtin" if enforcement == "builtin" else "default")
        options = service.Options(
            config=config.parse(config_text),
            namespace=namespace,
            host=bind_address,
            grpc_port=grpc_port,
            health_port=grpc_health_port,
            metrics_port=metrics_port,
            metrics_auth=metrics_endpoint_auth,
            pprof=enable_pprof,
            secure=secure_serving,
            cert_dir=cert_dir,
            tracing=tracing,
            log_requests=verbosity >= 2,
            max_request_bytes=max_request_bytes,
            max_buffered_bytes=max_buffered_bytes,
            shutdown_delay=shutdown_delay,
            drain_seconds=flags.seconds(drain_timeout),
            valkey_url=valkey_url,
            key_service_url=key_service_url,
            key_service_ca=key_service_ca_file,
            gateway_token=gateway_token,
            is_behind_kuadrant=behind_kuadrant,
            limitador_url=limitador_url,
        )
        uvloop.run(service.run(settings, options))
    except (config.ConfigError, NoClusterError, OSError, UnicodeDecodeError) as error:
        flags.fail(str(error))

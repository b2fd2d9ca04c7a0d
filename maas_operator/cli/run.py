"""`maas-operator run`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from maas_operator.cli import flags
from maas_operator.cli.installation import with_settings

if TYPE_CHECKING:
    from maas_operator.dataplane.settings import Settings


@with_settings
def command(
    settings: "Settings",
    leader_elect: Annotated[
        bool, Option(help="Write only while holding the Lease. Needed with several replicas.")
    ] = False,
    metrics_bind_address: Annotated[str, Option(help="Where to serve /metrics.")] = ":8080",
    metrics_secure: Annotated[
        bool, Option(help="Serve metrics over HTTPS, to callers that RBAC lets get /metrics.")
    ] = False,
    metrics_cert_dir: Annotated[
        Path, Option(help="tls.crt and tls.key for secure metrics; self-signed if absent.")
    ] = Path("/tmp/k8s-metrics-server/metrics-certs"),
    health_probe_bind_address: Annotated[
        str, Option(help="Where to serve /healthz and /readyz.")
    ] = ":8081",
    webhook_bind_address: Annotated[str, Option(help="Where to serve admission.")] = ":9443",
    webhook_cert_dir: Annotated[
        Path, Option(help="tls.crt and tls.key for admission, which starts once they exist.")
    ] = Path("/tmp/k8s-webhook-server/serving-certs"),
    max_concurrent_reconciles: Annotated[
        int, Option(min=1, max=64, clamp=True, help="How many objects are written at once.")
    ] = 16,
    subscription_namespace_maintain_interval: Annotated[
        str, Option(help="The longest wait before a failed write is tried again.")
    ] = "30s",
    install_restricted_crds: Annotated[
        bool, Option(help="At start, apply the CRDs that the OLM bundle leaves out.")
    ] = False,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Option(help="The least that is logged.")
    ] = "info",
) -> None:
    """Run the operator."""
    import uvloop

    from maas_operator import logs
    from maas_operator.controller import crd_installer, process
    from maas_operator.kube.client import ApiError, NoClusterError

    options = process.Options(
        leader_elect=leader_elect,
        metrics_address=flags.address(metrics_bind_address),
        metrics_cert_dir=metrics_cert_dir if metrics_secure else None,
        probe_address=flags.address(health_probe_bind_address),
        webhook_address=flags.address(webhook_bind_address),
        webhook_cert_dir=webhook_cert_dir,
        writers=max_concurrent_reconciles,
        longest_retry=flags.seconds(subscription_namespace_maintain_interval),
    )
    logs.configure(logging.getLevelNamesMapping()[log_level.upper()])
    try:
        if install_restricted_crds:
            uvloop.run(crd_installer.install_restricted_crds())
        uvloop.run(process.run(settings, options))
    except (ApiError, NoClusterError, OSError) as error:
        flags.fail(str(error))

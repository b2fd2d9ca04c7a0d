"""The flags that describe an installation, for the operator and the commands that mirror it."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from maas_operator.cli import flags

if TYPE_CHECKING:
    from maas_operator.dataplane.settings import Settings

_INFRA_NAMESPACES = {
    "opendatahub": "odh-ai-gateway-infra",
    "redhat-ods-applications": "redhat-ai-gateway-infra",
}


def _flag(description: str, **settings: Any) -> Any:
    return Option(help=description, rich_help_panel="Installation", **settings)


def _platform(description: str, variable: str | None = None) -> Any:
    return Option(help=description, rich_help_panel="Platform", envvar=variable)


def _settings(
    gateway_name: Annotated[str, _flag("The default tenant's Gateway.")] = "maas-default-gateway",
    gateway_namespace: Annotated[str, _flag("Where the Gateways are.")] = "openshift-ingress",
    maas_subscription_namespace: Annotated[
        str, _flag("The default tenant's namespace.")
    ] = "models-as-a-service",
    maas_api_namespace: Annotated[
        str, _flag("Where the key services and maas-db-config are.")
    ] = "opendatahub",
    controller_namespace: Annotated[
        str, _flag("The operator's own; the key services' by default.", envvar="POD_NAMESPACE")
    ] = "",
    infra_namespace: Annotated[
        str | None,
        _flag("Replaces --maas-api-namespace. AUTO derives it from the operator's namespace."),
    ] = None,
    aitenant_namespace: Annotated[str, _flag("Where AITenants are.")] = "redhat-ai-gateway-infra",
    enable_tenant_namespace_discovery: Annotated[
        bool, _flag("Serve AITenants beside the default tenant.")
    ] = True,
    enforcement: Annotated[
        Literal["kuadrant", "builtin"], _flag("Who checks keys, access and quotas.")
    ] = "kuadrant",
    metadata_cache_ttl: Annotated[
        int, _flag("Seconds that Authorino keeps a key's validation; 0 for none.", min=0)
    ] = 5,
    authz_cache_ttl: Annotated[
        int, _flag("Seconds that it keeps a subscription's selection, if shorter.", min=0)
    ] = 5,
    istio_controller_names: Annotated[
        str,
        _flag(
            "More controllerName values of Istio's GatewayClasses, separated by commas.",
            envvar="ISTIO_CONTROLLER_NAMES",
        ),
    ] = "",
    limitador_url: Annotated[
        str,
        _flag(
            "Limitador's HTTP port, or none. By default from the Limitador object.",
            envvar="LIMITADOR_URL",
        ),
    ] = "",
    image: Annotated[
        str, _platform("The image of key services and sidecars.", "RELATED_IMAGE_MAAS_OPERATOR")
    ] = "maas-operator:latest",
    key_service_image: Annotated[
        str, _platform("Another build for the key services.", "RELATED_IMAGE_ODH_MAAS_API_IMAGE")
    ] = "",
    sidecar_image: Annotated[
        str,
        _platform(
            "Another build for the sidecars.",
            "RELATED_IMAGE_ODH_AI_GATEWAY_PAYLOAD_PROCESSING_IMAGE",
        ),
    ] = "",
    image_pull_secret: Annotated[str, _platform("A Secret beside those pods.")] = "",
    certificates: Annotated[
        Literal["operator", "openshift", "cert-manager"], _platform("Who issues certificates.")
    ] = "operator",
    certificate_issuer: Annotated[
        str, _platform("cert-manager's ClusterIssuer; it must fill ca.crt.")
    ] = "rhai-ca-issuer",
    trusted_ca_configmap: Annotated[
        str, _platform("A ConfigMap in the operator's namespace with private CAs for all pods.")
    ] = "",
    https_proxy: Annotated[
        str, _platform("The URL of the proxy for the pods' HTTPS requests that leave the cluster.")
    ] = "",
    no_proxy: Annotated[
        str, _platform("Comma-separated domains and CIDRs that also bypass that proxy.")
    ] = "",
    # The chart passes these with its trial databases, whose Secrets the operator generates.
    trial_postgresql: Annotated[bool, Option(hidden=True)] = False,
    trial_valkey: Annotated[bool, Option(hidden=True)] = False,
    monitoring_namespace: Annotated[
        str, _platform("For the dashboard and Limitador's monitor; empty for neither.")
    ] = "opendatahub",
    aitenant_deletion_timeout: Annotated[
        str,
        _platform(
            "When to force an AITenant's deletion; 0 for never.", "AITENANT_DELETION_TIMEOUT"
        ),
    ] = "10m",
    sidecar_enforcement: Annotated[Literal["builtin"] | None, Option(hidden=True)] = None,
    # The Go controller's Deployment passes these. The templates are part of the package.
    observability_manifests_path: Annotated[str, Option(hidden=True)] = "",
    usage_logs_manifest_path: Annotated[str, Option(hidden=True)] = "",
) -> "Settings":
    from maas_operator.dataplane.settings import ISTIO_CONTROLLERS, Settings
    from maas_operator.resources.base import Key

    required = {
        "--gateway-name": gateway_name,
        "--gateway-namespace": gateway_namespace,
        "--maas-subscription-namespace": maas_subscription_namespace,
        "--maas-api-namespace": maas_api_namespace,
        "--aitenant-namespace": aitenant_namespace,
        "--image": image,
    }
    if empty := [name for name, value in required.items() if not value]:
        flags.fail(f"{', '.join(empty)} cannot be empty. Give a name, or leave the flag out.")
    if https_proxy and not https_proxy.startswith(("http://", "https://")):
        flags.fail("--https-proxy must be a URL that starts with http:// or https://.")
    if limitador_url not in ("", "none") and not limitador_url.startswith(("http://", "https://")):
        flags.fail(f"--limitador-url is {limitador_url!r}. Give an http:// URL, or none.")
    own = controller_namespace or maas_api_namespace
    if infra_namespace == "AUTO":
        maas_api_namespace = _INFRA_NAMESPACES.get(own, own)
    elif infra_namespace is not None:
        maas_api_namespace = infra_namespace or own
    return Settings(
        gateway=Key(gateway_namespace, gateway_name),
        subscription_namespace=maas_subscription_namespace,
        controller_namespace=own,
        api_namespace=maas_api_namespace,
        aitenant_namespace=aitenant_namespace,
        many_tenants=enable_tenant_namespace_discovery,
        enforcement=enforcement,
        metadata_cache_ttl=metadata_cache_ttl,
        authz_cache_ttl=authz_cache_ttl,
        istio_controllers=(*ISTIO_CONTROLLERS, *istio_controller_names.replace(",", " ").split()),
        limitador_url=limitador_url,
        image=image,
        key_service_image=key_service_image,
        sidecar_image=sidecar_image,
        image_pull_secret=image_pull_secret,
        certificates=certificates,
        certificate_issuer=certificate_issuer,
        trusted_ca_configmap=trusted_ca_configmap,
        https_proxy=https_proxy,
        no_proxy=no_proxy,
        trial_postgresql=trial_postgresql,
        trial_valkey=trial_valkey,
        monitoring_namespace=monitoring_namespace,
        deletion_timeout=0
        if aitenant_deletion_timeout == "0"
        else flags.seconds(aitenant_deletion_timeout),
        sidecar_enforcement=sidecar_enforcement,
    )


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these flags, and passes them to it as its first argument."""
    shared = inspect.signature(_settings).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        command(_settings(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    call.__dict__["__signature__"] = inspect.Signature(parameters)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call

"""What the sidecar starts under `--enforcement builtin`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from maas_operator.dataplane.extproc.enforcement.ledger import open_ledger
from maas_operator.dataplane.extproc.enforcement.plugins import Authenticate, Quota
from maas_operator.dataplane.governance import ACCESS_KINDS
from maas_operator.dataplane.pipeline.config import Config, ConfigError
from maas_operator.dataplane.pipeline.plugin import Factory
from maas_operator.dataplane.plugins import Host
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.identity.remote import authenticator
from maas_operator.kube.client import Client

# Without any one of these, calls would go unchecked or uncounted, or credentials would leak.
_REQUIRED = (
    "authenticate",
    "maas-headers-guard",
    "model-provider-resolver",
    "quota",
    "stream-usage-enforcer",
    "api-translation",
)


@asynccontextmanager
async def enforcement(
    host: Host,
    client: Client,
    config: Config,
    *,
    valkey_url: str,
    key_service_url: str,
    key_service_ca: Path | None,
) -> AsyncIterator[dict[str, Factory]]:
    """The factories of its plugin types. Leave only after the last call has been settled."""
    _require_plugins(config)
    catalog = host.catalog
    host.watched.update(ACCESS_KINDS)
    key_service_url = key_service_url or home_tenant(catalog).key_service_url(catalog.settings)
    async with AsyncExitStack() as stack:
        try:
            ledger = await stack.enter_async_context(open_ledger(valkey_url))
            callers = await stack.enter_async_context(
                authenticator(client, key_service_url, key_service_ca)
            )
        except ValueError as error:
            raise ConfigError(str(error)) from None
        yield {
            "authenticate": lambda _: Authenticate(catalog, callers),
            "quota": lambda _: Quota(catalog, ledger),
        }


def _require_plugins(config: Config) -> None:
    types = {declared.name or declared.type: declared.type for declared in config.plugins}
    before = config.pre_processing.plugins if config.pre_processing else None
    references = [*(before or ()), *(config.profiles[0].plugins.request or ())]
    listed = (types.get(reference.plugin_ref) for reference in references)
    if tuple(kind for kind in listed if kind in _REQUIRED) != _REQUIRED:
        raise ConfigError(
            f"Built-in enforcement needs these request plugins, once each and in this order: "
            f"{', '.join(_REQUIRED)}. List them, or leave out the configuration."
        )

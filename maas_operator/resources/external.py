"""Models that an outside provider hosts, in both API groups."""

import socket
from typing import Annotated, Literal

from pydantic import Field

from maas_operator.resources.base import Column, CustomResource, Part, Rule
from maas_operator.resources.shapes import AGE, PHASE, LongName, ShortName, Status

_HOST_LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9\-]*[a-zA-Z0-9])?"


def _link_local(host: str) -> bool:
    try:
        # Also reads the decimal, octal and hexadecimal spellings that resolvers accept.
        return socket.inet_aton(host).startswith(bytes([169, 254]))
    except OSError:
        return host.lower() == "metadata.google.internal"


_NOT_LINK_LOCAL = Rule(
    "!self.matches('^169[.]254[.][0-9]+[.][0-9]+$')",
    lambda host: not _link_local(host),
    "a link-local address is the node's metadata service, not a provider; use the provider's host",
)

_NAME_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
ObjectName = Annotated[
    str, Field(min_length=1, max_length=253, pattern=rf"^{_NAME_LABEL}(\.{_NAME_LABEL})*$")
]
AuthType = Literal["apikey", "simple", "sigv4", "oauth2"]


class ExternalStatus(Status):
    phase: Literal["Pending", "Ready", "Failed"] | None = None
    """Ready once the gateway can send calls to the provider."""


class CredentialRef(Part):
    name: LongName
    """A Secret of this namespace with the key `api-key` and the label
    `inference.llm-d.ai/ipp-managed: "true"`."""


class MaaSExternalModelSpec(Part):
    provider: ShortName
    """The provider's API and credential style, such as openai, anthropic or azure-openai."""
    target_model: LongName
    """The provider's name for the model."""
    endpoint: Annotated[
        LongName, Field(pattern=rf"^{_HOST_LABEL}(\.{_HOST_LABEL})*$"), _NOT_LINK_LOCAL
    ]
    """The provider's host, without scheme, port or path."""
    credential_ref: CredentialRef
    """The provider's API key."""


class MaaSExternalModel(CustomResource):
    """A model at one provider, in a single object.

    The operator expands it to an ExternalProvider and an ExternalModel of
    inference.opendatahub.io with the same name.
    """

    spec: MaaSExternalModelSpec
    """The provider and its name for the model."""
    status: ExternalStatus | None = None
    """Whether the model can be reached."""

    columns = (
        Column("Provider", ".spec.provider"),
        Column("TargetModel", ".spec.targetModel"),
        Column("Endpoint", ".spec.endpoint"),
        PHASE,
        AGE,
    )


class NameRef(Part):
    name: ObjectName
    """The object's name, in this namespace."""


class ProviderAuth(Part):
    type: AuthType
    """apikey (or simple) for a header, sigv4 for AWS, oauth2 for a Google service account."""
    secret_ref: NameRef
    """The Secret with the credentials, labelled `inference.llm-d.ai/ipp-managed: "true"`."""


class ExternalProviderSpec(Part):
    provider: ShortName
    """Picks the default header of an API key: anthropic, azure, or any other for a bearer token."""
    endpoint: Annotated[
        LongName, Field(pattern=rf"^{_HOST_LABEL}(\.{_HOST_LABEL})+$"), _NOT_LINK_LOCAL
    ]
    """The provider's host, without scheme, port or path."""
    auth: ProviderAuth
    """How the gateway signs in to the provider."""
    config: dict[str, str] = {}
    """Values for the placeholders in paths, and settings of the auth type."""


class ExternalProvider(CustomResource):
    """An outside API that hosts models, and the credentials for it."""

    spec: ExternalProviderSpec
    """The host and credentials."""
    status: ExternalStatus | None = None
    """Whether the provider can be called."""

    columns = (
        Column("Provider", ".spec.provider"),
        Column("Endpoint", ".spec.endpoint"),
        PHASE,
        AGE,
    )


class ProviderRef(Part):
    """One provider of the model."""

    ref: NameRef
    """The ExternalProvider."""
    target_model: LongName
    """The provider's name for the model."""
    api_format: ShortName
    """The API that the provider speaks, such as openai-chat, messages or vertex-messages."""
    path: Annotated[str, Field(min_length=1, max_length=512, pattern="^/")]
    """The provider's path. `{key}` is filled from `config`, `{model}` from `targetModel`."""
    weight: Annotated[int, Field(ge=0, le=100)] = 1
    """This provider's share of the calls; 0 turns it off."""
    config: dict[str, str] = {}
    """Laid over the provider's `config`, key by key."""
    auth: ProviderAuth | None = None
    """Replaces the provider's `auth`."""


class ExternalModelSpec(Part):
    model_name: Annotated[str, Field(max_length=253)] | None = None
    """The name that clients use. The object's name by default."""
    external_provider_refs: Annotated[list[ProviderRef], Field(min_length=1, max_length=64)]
    """The providers that share the model's calls."""


class ExternalModelStatus(ExternalStatus):
    http_route_name: str | None = None
    """The name of the model's HTTPRoute."""


class ExternalModel(CustomResource):
    """A model that one or more ExternalProviders host. A MaaSModelRef publishes it."""

    spec: ExternalModelSpec
    """The model's name and providers."""
    status: ExternalModelStatus | None = None
    """Whether the model can be reached."""

    columns = (PHASE, Column("HTTPRoute", ".status.httpRouteName"), AGE)

"""Config: the owner of everything that the platform installs."""

from typing import Annotated

from pydantic import Field

from maas_operator.resources.base import CustomResource, Key, Part, named
from maas_operator.resources.shapes import AGE, Status

CONFIG_KEY = Key("", "default")


class ConfigSpec(Part):
    limitador_scrape_interval: Annotated[
        str, Field(max_length=16, pattern=r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$")
    ] = "30s"
    """How often Prometheus scrapes Limitador."""
    usage_logging: bool = False
    """Asks for the per-request usage log stack, which this operator does not install."""


class Config(CustomResource):
    """Cluster-wide settings, and the owner of everything that the platform installs."""

    spec: ConfigSpec = ConfigSpec.model_construct()
    """The settings."""
    status: Status | None = None
    """Whether the settings are applied."""

    rules = (named(CONFIG_KEY.name),)
    columns = (AGE,)
    short_names = ("maasconfig",)

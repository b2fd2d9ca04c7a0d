"""PayloadProcessorConfig: which plugins run, and in what order."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, Literal

import msgspec
import yaml

from maas_operator.dataplane.pipeline.pipeline import Named, Pipeline
from maas_operator.dataplane.pipeline.plugin import Factory, Plugin

_ONLY_PICKER = "single-profile-picker"
# By the start or end of a plugin's type.
_LEFT_OUT = {
    "NeMo guardrails": ("nemo-",),
    "External metering": ("external-metering",),
    "Model selection": (
        *("model-selector", "model-group-name-filter", "model-config-datasource"),
        *("model-name-to-header", "request-metadata-extractor", "-scorer", "score-picker"),
        "random-picker",
    ),
    "A choice of profiles": ("passthrough-profile-picker",),
}


class ConfigError(Exception):
    """The message names the cause and the fix."""


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Declaration(_Strict):
    type: str
    name: str = ""
    parameters: dict[str, Any] | None = None


class Reference(_Strict):
    plugin_ref: str
    weight: float | None = None


class Phases(_Strict):
    request: list[Reference] | None = None
    response: list[Reference] | None = None


class Profile(_Strict):
    name: str
    plugins: Phases


class Step(_Strict):
    plugins: list[Reference] | None = None


class Config(_Strict):
    api_version: Literal["llm-d.ai/v1alpha1"]
    kind: Literal["PayloadProcessorConfig"]
    plugins: list[Declaration]
    profiles: list[Profile]
    pre_processing: Step | None = None
    profile_picker: Reference | None = None
    post_processing: Step | None = None
    datalayer: dict[str, Any] | None = None


def shipped(name: Literal["default", "pre", "post", "builtin"]) -> str:
    return resources.files(__package__).joinpath("configs", f"{name}.yaml").read_text()


def parse(text: str) -> Config:
    try:
        config = msgspec.convert(yaml.safe_load(text), Config)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise ConfigError(f"The PayloadProcessorConfig is invalid: {error}") from None
    for declared in config.plugins:
        for feature, marks in _LEFT_OUT.items():
            if declared.type.startswith(marks) or declared.type.endswith(marks):
                raise ConfigError(f"{feature} is not supported. Remove plugin {declared.type}.")
    if any((config.datalayer or {}).values()):
        raise ConfigError("Model selection is not supported. Remove datalayer.")
    if len(config.profiles) != 1:
        raise ConfigError(
            f"There are {len(config.profiles)} profiles. Write one: "
            "api-translation decides for each response whether to translate it."
        )
    return config


def build(
    config: Config,
    factories: Mapping[str, Factory],
    observers: Sequence[Plugin] = (),
    final_plugins: Sequence[Named] = (),
) -> Pipeline:
    """`final_plugins` run after the configured ones, on requests and on responses."""
    declared: dict[str, Named] = {}
    pickers = {one.name or one.type for one in config.plugins if one.type == _ONLY_PICKER}
    for one in config.plugins:
        name = one.name or one.type
        if name in declared:
            raise ConfigError(f"Two plugins are named {name}. Give one another name.")
        if one.type != _ONLY_PICKER:
            declared[name] = Named(one.type, name, _create(one, factories))
    if config.profile_picker and config.profile_picker.plugin_ref not in pickers:
        raise ConfigError(f"profilePicker does not name a {_ONLY_PICKER}. Remove it.")

    phases = config.profiles[0].plugins
    before, after = config.pre_processing or Step(), config.post_processing or Step()
    request = _resolve(declared, before.plugins, phases.request)
    response = _resolve(declared, phases.response, after.plugins)
    if not request and not response:
        raise ConfigError(f"Profile {config.profiles[0].name} has no plugins. List at least one.")
    for named in response:
        if type(named.plugin).on_response is Plugin.on_response:
            raise ConfigError(f"{named.name} does nothing to responses. List it under request.")
    # A plugin that saw the request sees its response; `response` only puts some of them last.
    response = [one for one in request if one not in response] + response
    return Pipeline([*request, *final_plugins], [*response, *final_plugins], observers)


def _create(declared: Declaration, factories: Mapping[str, Factory]) -> Plugin:
    if declared.type not in factories:
        known = ", ".join(sorted(factories))
        raise ConfigError(f"There is no plugin of type {declared.type!r}. Use one of: {known}.")
    try:
        return factories[declared.type](declared.parameters or {})
    except ValueError as error:
        raise ConfigError(f"Plugin {declared.name or declared.type}: {error}") from None


def _resolve(declared: Mapping[str, Named], *lists: list[Reference] | None) -> list[Named]:
    names = [reference.plugin_ref for references in lists for reference in references or ()]
    for name in names:
        if name not in declared:
            raise ConfigError(f"pluginRef {name} names no plugin. Declare it under plugins.")
        if names.count(name) > 1:
            raise ConfigError(f"pluginRef {name} is listed twice for one phase. Remove one.")
    return [declared[name] for name in names]

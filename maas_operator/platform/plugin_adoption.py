"""Preserves a user's edits to the Go controller's plugin ConfigMap during a takeover.

The newer Go version stores a PayloadProcessorConfig in each `*.yaml` key. The older one stores one
`type:name[:JSON parameters]` value for each plugin.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import yaml

_Parameters = dict[str, Any]

_GO_REQUEST_PLUGINS = (
    ["body-field-to-header", "model-provider-resolver"],
    [
        "maas-headers-guard",
        "stream-usage-enforcer",
        "model-provider-resolver",
        "api-translation",
        "apikey-injection",
    ],
)
"""The plugin types in each of the newer version's two default files, in execution order."""
_GO_PARAMETERS: dict[str, _Parameters] = {
    "body-field-to-header": {"fieldName": "model", "headerName": "X-Gateway-Model-Name"}
}

GO_PLUGIN_TYPES = frozenset(name for names in _GO_REQUEST_PLUGINS for name in names)


def merge_edited_configs(
    go_data: Mapping[str, str], default_files: Mapping[str, str]
) -> dict[str, str] | None:
    """Return `go_data` plus the `default_files` that it lacks, or None if it is unedited.

    The added files get the plugin parameters that were edited in `go_data`.
    """
    parameters_by_type: dict[str, _Parameters] = {}
    is_edited = False
    for key, text in go_data.items():
        try:
            parameters_by_type |= {
                plugin_type: parameters
                for plugin_type, parameters in _parse_parameters(key, text)
                if parameters != _GO_PARAMETERS.get(plugin_type, {})
            }
            is_edited |= key.endswith(".yaml") and not _has_default_pipeline(yaml.safe_load(text))
        except (yaml.YAMLError, msgspec.DecodeError, LookupError, TypeError, AttributeError):
            # The Go controller writes no malformed value, so this one is a user's.
            is_edited = True
    if not (is_edited or parameters_by_type):
        return None
    added_files = {
        name: _set_parameters(text, parameters_by_type) for name, text in default_files.items()
    }
    return added_files | dict(go_data)


def list_flag_plugin_types(go_data: Mapping[str, str]) -> set[str]:
    """Return the plugin types in the older version's `type:name` values."""
    return {text.partition(":")[0] for key, text in go_data.items() if key.endswith("-plugin")}


def _parse_parameters(key: str, text: str) -> Iterator[tuple[str, _Parameters]]:
    """Yield the type and the parameters of each plugin that one ConfigMap entry declares."""
    if key.endswith(".yaml"):
        for plugin in yaml.safe_load(text)["plugins"]:
            yield plugin["type"], plugin.get("parameters") or {}
    else:
        plugin_type, _name, *encoded = text.split(":", 2) if ":" in text else (text, "")
        yield plugin_type, msgspec.json.decode(encoded[0], type=_Parameters) if encoded else {}


def _has_default_pipeline(config: dict[str, Any]) -> bool:
    types_by_name = {
        plugin.get("name") or plugin["type"]: plugin["type"] for plugin in config["plugins"]
    }
    phases = config["profiles"][0]["plugins"]
    request_types, response_types = (
        [types_by_name[reference["pluginRef"]] for reference in phases.get(phase) or ()]
        for phase in ("request", "response")
    )
    return (
        config.keys() == {"apiVersion", "kind", "plugins", "profiles"}
        and len(config["profiles"]) == 1
        and request_types in _GO_REQUEST_PLUGINS
        # The default files here translate responses without that entry.
        and response_types in ([], ["api-translation"])
    )


def _set_parameters(text: str, parameters_by_type: Mapping[str, _Parameters]) -> str:
    config = yaml.safe_load(text)
    for plugin in config["plugins"]:
        if plugin["type"] in parameters_by_type:
            plugin["parameters"] = parameters_by_type[plugin["type"]]
    return yaml.safe_dump(config, sort_keys=False)

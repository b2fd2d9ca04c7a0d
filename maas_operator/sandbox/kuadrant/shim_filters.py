"""The Envoy filters that take the position of Kuadrant's wasm-shim in a filter chain."""

import base64
import json
from pathlib import Path

from maas_operator.resources.base import Key, Object
from maas_operator.sandbox.envoy import build_http_filter

SHIM_CLUSTER = "fake-wasm-shim"
AUTH_STATE_KEY = "wasm.kuadrant.auth"

# Lua truncates filter state at a NUL byte, which a serialized Struct contains. So the value goes
# from base64 headers to dynamic metadata to filter state, in parts of at most 8 KiB.
_STATE_HEADERS = [f"x-sandbox-auth-state-{index}" for index in range(8)]
_STATE_PART_BYTES = 6000
_STATE_NAMESPACE = "sandbox.auth-state"
_SCRIPT = Path(__file__).with_name("shim.lua").read_text()


def build_shim_filters(name: str, source_kind: str, source_key: Key) -> list[Object]:
    """Return filters that enforce the configuration in the EnvoyFilter or WasmPlugin given."""
    constants = (
        f'local CLUSTER = "{SHIM_CLUSTER}"\n'
        f'local REQUEST_PATH = "/request/{source_kind}/{source_key}"\n'
        f"local STATE_HEADERS = {{{', '.join(map(json.dumps, _STATE_HEADERS))}}}\n"
    )
    decoding_rules = [
        {
            "header": header,
            "remove": True,
            "on_header_present": {
                "metadata_namespace": _STATE_NAMESPACE,
                "key": header,
                "encode": "BASE64",
            },
        }
        for header in _STATE_HEADERS
    ]
    parts = "".join(f"%DYNAMIC_METADATA({_STATE_NAMESPACE}:{header})%" for header in _STATE_HEADERS)
    state = {
        "object_key": AUTH_STATE_KEY,
        "factory_key": "envoy.string",
        "skip_if_empty": True,
        "format_string": {
            "text_format_source": {"inline_string": parts},
            "omit_empty_values": True,
        },
    }
    return [
        build_http_filter(
            name, "lua.v3.Lua", default_source_code={"inline_string": constants + _SCRIPT}
        ),
        build_http_filter(
            f"{name}.decode-state", "header_to_metadata.v3.Config", request_rules=decoding_rules
        ),
        build_http_filter(
            f"{name}.set-state", "set_filter_state.v3.Config", on_request_headers=[state]
        ),
    ]


def encode_state_headers(state: bytes) -> dict[str, bytes]:
    """Return the request headers from which the filters set `AUTH_STATE_KEY` to `state`."""
    offsets = range(0, len(state), _STATE_PART_BYTES)
    return {
        _STATE_HEADERS[index]: base64.b64encode(state[offset : offset + _STATE_PART_BYTES])
        for index, offset in enumerate(offsets)
    }

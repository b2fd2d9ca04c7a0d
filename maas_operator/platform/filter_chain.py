"""The patches of the EnvoyFilter that sends a Gateway's traffic through the sidecar.

Under Kuadrant, a request passes: the error restorer, the first stage, Istio's filters, Kuadrant's
filter, the guard, the second stage, the key route check, and the endpoint picker. Built-in
enforcement has its one stage in place of all that precedes the key route check.
"""

import json
from collections.abc import Iterator, Sequence

from maas_operator.dataplane.names import MODEL_HEADER
from maas_operator.dataplane.pipeline.exchange import ERROR_BODY_HEADER
from maas_operator.dataplane.policies.handover import (
    BUILTIN_FILTER,
    GUARD_FILTER,
    KUADRANT_FILTER,
)
from maas_operator.dataplane.policies.proof import REQUEST_ATTRIBUTES
from maas_operator.platform.envoy_patches import (
    build_connection_manager_merge,
    build_first_insertion,
    build_last_insertion,
    build_rbac_config,
    build_rbac_override,
    build_removal,
    build_route_override,
    build_typed_config,
)
from maas_operator.platform.rbac_policies import build_upstream_policy
from maas_operator.platform.workloads import Workload
from maas_operator.resources.base import Key, Object

_PRE_FILTER = "envoy.filters.http.ext_proc.ipp-pre"
_POST_FILTER = "envoy.filters.http.ext_proc.ipp"
_KEY_ROUTE_FILTER = "envoy.filters.http.rbac.maas-key-route"
_PICKER_FILTER = "envoy.filters.http.ext_proc"
_ERROR_FILTER = "envoy.filters.http.lua.maas-errors"
_EXT_PROC = "http.ext_proc.v3.ExternalProcessor"

_RESTORE_ERROR_BODY = f"""\
function envoy_on_response(handle)
  local headers = handle:headers()
  local body = headers:get("{ERROR_BODY_HEADER}")
  if body then
    headers:remove("{ERROR_BODY_HEADER}")
    headers:replace("content-type", "application/json")
    headers:replace("content-length", #body)
    handle:body(true):setBytes(body)
  end
end
"""
# OpenAI's and Anthropic's clients both read this shape.
_GATEWAY_ERROR = {
    "type": "error",
    "error": {
        "type": "api_error",
        "message": "The gateway got no response from the model (%RESPONSE_FLAGS_LONG%).",
    },
}


def build_kuadrant_patches(stages: Sequence[Workload], token: str) -> Iterator[Object]:
    pre_stage, post_stage = stages
    post_config = _build_stage_config(post_stage, token, is_last=True)
    post_config["request_attributes"] = list(REQUEST_ATTRIBUTES)
    restorer = {"inline_string": _RESTORE_ERROR_BODY}
    yield build_first_insertion(_PRE_FILTER, _build_stage_config(pre_stage, token, is_last=False))
    yield build_first_insertion(
        _ERROR_FILTER, build_typed_config("http.lua.v3.Lua", default_source_code=restorer)
    )
    yield build_connection_manager_merge(local_reply_config={"mappers": [_build_error_mapper()]})
    yield build_last_insertion(_POST_FILTER, post_config)


def build_builtin_patches(stage: Workload, token: str) -> Iterator[Object]:
    yield build_removal(GUARD_FILTER)
    yield build_last_insertion(BUILTIN_FILTER, _build_stage_config(stage, token, is_last=True))


def build_kuadrant_removals(gateway: Key) -> Iterator[Object]:
    """Up to Kuadrant 1.4 its filter is a WasmPlugin, whose name depends on Istio's version."""
    plugin = f"{gateway.namespace}.kuadrant-{gateway.name}"
    yield build_removal(KUADRANT_FILTER)
    yield build_removal(f"extensions.istio.io/wasmplugin/{plugin}")
    yield build_removal(
        f"extensions.istio.io/trafficextension/{plugin}~istio-translated-wasmplugin"
    )


def build_key_route_patches(
    route_names: Sequence[str], key_service: Workload, is_builtin: bool
) -> Iterator[Object]:
    """The key service checks credentials itself, so its routes skip the sidecar.

    Any HTTPRoute's rule can take one of `route_names`, so such a route must lead to `key_service`.
    """
    skipped_filters = [BUILTIN_FILTER] if is_builtin else [_PRE_FILTER, _POST_FILTER]
    disabled = build_typed_config("http.ext_proc.v3.ExtProcPerRoute", disabled=True)
    check = build_rbac_override({"key-service": build_upstream_policy(key_service.hosts[0])})
    overrides = dict.fromkeys(skipped_filters, disabled) | {_KEY_ROUTE_FILTER: check}
    yield build_last_insertion(_KEY_ROUTE_FILTER, build_rbac_config())
    for route_name in route_names:
        yield build_route_override(route_name, overrides)


def build_picker_patches() -> Iterator[Object]:
    """Move Istio's endpoint picker filter last, where it sees admitted calls without credentials.

    It does nothing until an InferencePool's route overrides its service and modes by its name.
    """
    endpoint_metadata = {"untyped": ["envoy.lb"]}
    config = build_typed_config(
        _EXT_PROC,
        grpc_service={"envoy_grpc": {"cluster_name": "dummy"}},
        failure_mode_allow=True,
        message_timeout="1000s",
        processing_mode={"request_header_mode": "SKIP", "response_header_mode": "SKIP"},
        metadata_options={
            "forwarding_namespaces": endpoint_metadata,
            "receiving_namespaces": endpoint_metadata,
        },
    )
    yield build_removal(_PICKER_FILTER)
    yield build_last_insertion(_PICKER_FILTER, config)


def _build_stage_config(stage: Workload, token: str, is_last: bool) -> Object:
    """Only the last stage sees responses, and only its failure fails the call."""
    host = stage.hosts[0]
    service: Object = {
        "envoy_grpc": {"cluster_name": f"outbound|{stage.port}||{host}", "authority": host}
    }
    if token:
        service["initial_metadata"] = [{"key": "authorization", "value": f"Bearer {token}"}]
    return build_typed_config(
        _EXT_PROC,
        grpc_service=service,
        failure_mode_allow=not is_last,
        message_timeout="300s",
        processing_mode={
            "request_header_mode": "SEND",
            "request_body_mode": "FULL_DUPLEX_STREAMED",
            "request_trailer_mode": "SEND",
            "response_header_mode": "SEND" if is_last else "SKIP",
            "response_body_mode": "FULL_DUPLEX_STREAMED" if is_last else "NONE",
            "response_trailer_mode": "SEND" if is_last else "SKIP",
        },
    )


def _build_error_mapper() -> Object:
    """Move the body of Envoy's own errors, such as a connection failure, into a header."""
    is_not_head = {"name": ":method", "string_match": {"exact": "HEAD"}, "invert_match": True}
    conditions = [
        {"response_flag_filter": {}},
        {"header_filter": {"header": {"name": MODEL_HEADER, "present_match": True}}},
        {"header_filter": {"header": is_not_head}},
    ]
    return {
        "filter": {"and_filter": {"filters": conditions}},
        "body": {"inline_string": ""},
        "headers_to_add": [
            {"header": {"key": ERROR_BODY_HEADER, "value": json.dumps(_GATEWAY_ERROR)}}
        ],
    }

"""The Kubernetes objects in which Kuadrant stores its configuration."""

from collections.abc import Iterable

import msgspec

from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import ENVOY_FILTER, GATEWAY, LIMITADOR, WASM_PLUGIN
from maas_operator.sandbox import envoy
from maas_operator.sandbox.kuadrant.action_sets import (
    AUTH_SERVICE,
    CHECK_SERVICE,
    REPORT_SERVICE,
    ActionSet,
)
from maas_operator.sandbox.kuadrant.topology import compute_sha256

KUADRANT_NAMESPACE = "kuadrant-system"
LIMITADOR_KEY = Key(KUADRANT_NAMESPACE, "limitador")
LIMITADOR_HOST = f"limitador-limitador.{KUADRANT_NAMESPACE}.svc.cluster.local"
LIMITADOR_PORTS = {"http": 8080, "grpc": 8081}
WASM_TYPE = envoy.TYPE + "extensions.filters.http.wasm.v3.Wasm"

_MANAGED_LABELS = {"kuadrant.io/managed": "true"}
_MODULE_CLUSTER = "kuadrant-operator-wasm"
_MODULE_HOST = f"{_MODULE_CLUSTER}.{KUADRANT_NAMESPACE}.svc.cluster.local"
_MODULE_PORT = 8082
_SERVICES = {
    AUTH_SERVICE: {
        "type": "auth",
        "endpoint": "kuadrant-auth-service",
        "failureMode": "deny",
        "timeout": "200ms",
    }
} | {
    name: {
        "type": name.removesuffix("-service"),
        "endpoint": "kuadrant-ratelimit-service",
        "failureMode": "allow",
        "timeout": "100ms",
    }
    for name in ("ratelimit-service", CHECK_SERVICE, REPORT_SERVICE)
}


def get_configuration_key(gateway: Key) -> Key:
    return Key(gateway.namespace, f"kuadrant-{gateway.name}")


def build_envoy_filter(gateway: Object, action_sets: Iterable[ActionSet]) -> Object:
    """Return the object that Kuadrant 1.5 writes for `gateway`."""
    module = {
        "http_uri": {
            "uri": f"http://{_MODULE_HOST}:{_MODULE_PORT}/plugin.wasm",
            "timeout": "10s",
            "cluster": _MODULE_CLUSTER,
        },
        "sha256": compute_sha256(""),
    }
    plugin = {
        "name": "kuadrant-wasm-shim",
        "root_id": "kuadrant_wasm_shim",
        "vm_config": {
            "runtime": "envoy.wasm.runtime.v8",
            "code": {"remote": module},
            "allow_precompiled": True,
        },
        "failure_policy": "FAIL_RELOAD",
        "configuration": {
            "@type": "type.googleapis.com/google.protobuf.StringValue",
            "value": _encode_configuration(action_sets).decode(),
        },
    }
    typed_config = {
        "@type": "type.googleapis.com/udpa.type.v1.TypedStruct",
        "type_url": WASM_TYPE,
        "value": {"config": plugin},
    }
    anchor = {
        "name": "envoy.filters.network.http_connection_manager",
        "subFilter": {"name": "envoy.filters.http.router"},
    }
    patches = [
        {
            "applyTo": "HTTP_FILTER",
            "match": {"context": "GATEWAY", "listener": {"filterChain": {"filter": anchor}}},
            "patch": {
                "operation": "INSERT_BEFORE",
                "value": {"name": "envoy.filters.http.wasm", "typed_config": typed_config},
            },
        },
        {
            "applyTo": "CLUSTER",
            "match": {"cluster": {"service": _MODULE_HOST}},
            "patch": {
                "operation": "ADD",
                "value": envoy.upstream(_MODULE_CLUSTER, [_MODULE_PORT], host=_MODULE_HOST),
            },
        },
    ]
    return ENVOY_FILTER.new(
        get_configuration_key(Key.of(gateway)),
        _build_metadata(gateway, _MANAGED_LABELS | {"kuadrant.io/wasm": "true"}),
        spec={"targetRefs": _build_target_refs(gateway), "configPatches": patches},
    )


def build_wasm_plugin(gateway: Object, action_sets: Iterable[ActionSet]) -> Object:
    """Return the object that Kuadrant 1.4 writes for `gateway`."""
    spec = {
        "targetRefs": _build_target_refs(gateway),
        "url": "oci://quay.io/kuadrant/wasm-shim:v0.12.1",
        "phase": "STATS",
        "pluginConfig": msgspec.json.decode(_encode_configuration(action_sets)),
    }
    key = get_configuration_key(Key.of(gateway))
    return WASM_PLUGIN.new(key, _build_metadata(gateway, _MANAGED_LABELS), spec=spec)


def build_limitador(limits: list[Object]) -> Object:
    return LIMITADOR.new(LIMITADOR_KEY, spec={"limits": limits} if limits else {})


def _encode_configuration(action_sets: Iterable[ActionSet]) -> bytes:
    ordered = sorted(action_sets, key=lambda action_set: action_set.sort_key)
    encoded = [action_set.encoded for action_set in ordered]
    return msgspec.json.encode({"actionSets": encoded, "services": _SERVICES}, order="sorted")


def _build_target_refs(gateway: Object) -> list[Object]:
    return [{"group": GATEWAY.group, "kind": GATEWAY.name, "name": gateway["metadata"]["name"]}]


def _build_metadata(gateway: Object, labels: dict[str, str]) -> Object:
    owner = {
        "apiVersion": GATEWAY.api_version,
        "kind": GATEWAY.name,
        "name": gateway["metadata"]["name"],
        "uid": gateway["metadata"]["uid"],
        "blockOwnerDeletion": True,
        "controller": True,
    }
    return {"labels": labels, "ownerReferences": [owner]}

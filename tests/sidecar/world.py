"""The models and providers that the sidecar's tests and its benchmark call."""

import base64

from maas_operator.dataplane.settings import Settings
from maas_operator.offline import simulate
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import (
    EXTERNAL_MODEL,
    EXTERNAL_PROVIDER,
    HTTP_ROUTE,
    LLM_SERVICE,
    MODEL_REF,
    SECRET,
)
from maas_operator.resources.labels import SIDECAR_READS

CHAT = "/v1/chat/completions"
VERTEX_PATH = "/v1/projects/{project}/locations/eu/publishers/anthropic/models/{model}:rawPredict"
KEYS = {name: f"secret-of-{name}" for name in ("openai", "anthropic", "azure")}
AWS = {"aws-access-key-id": "AKIDEXAMPLE", "aws-secret-access-key": "secret-of-aws"}


def secret(name, labelled=True, **entries):
    data = {key: base64.b64encode(value.encode()).decode() for key, value in entries.items()}
    labels = {SIDECAR_READS: "true"} if labelled else {}
    return SECRET.new(Key("llm", name), {"labels": labels}, data=data)


def provider(name, kind=None, auth="apikey", endpoint=None, **config):
    spec = {
        "provider": kind or name,
        "endpoint": endpoint or f"{name}.example.test",
        "auth": {"type": auth, "secretRef": {"name": name}},
        "config": config,
    }
    return EXTERNAL_PROVIDER.new(Key("llm", name), spec=spec)


def ref(name, target, api_format="openai-chat", path=CHAT, **more):
    return {
        "ref": {"name": name},
        "targetModel": target,
        "apiFormat": api_format,
        "path": path,
    } | more


def external(name, *refs, namespace="llm", **spec):
    key = Key(namespace, name)
    return [
        EXTERNAL_MODEL.new(key, spec={"externalProviderRefs": list(refs), **spec}),
        MODEL_REF.new(key, spec={"modelRef": {"kind": "ExternalModel", "name": name}}),
    ]


def internal(name, served, namespace="llm", gateway=None):
    key = Key(namespace, name)
    spec = {"model": {"name": served, "uri": f"hf://{served}"}}
    if gateway:
        spec["router"] = {"gateway": {"refs": [gateway._asdict()]}}
    return [
        LLM_SERVICE.new(key, spec=spec),
        MODEL_REF.new(key, spec={"modelRef": {"kind": "LLMInferenceService", "name": name}}),
    ]


def manifests():
    return [
        *internal("small", "org/small"),
        *internal("premium", "org/premium"),
        *internal("elsewhere", "org/elsewhere", gateway=Key("openshift-ingress", "other")),
        *(secret(name, **{"api-key": f"{key}\n"}) for name, key in KEYS.items()),
        *(provider(name) for name in KEYS),
        secret("bedrock", **AWS),
        provider(
            "bedrock",
            auth="sigv4",
            endpoint="bedrock-runtime.eu-west-1.amazonaws.com",
            service="bedrock",
        ),
        provider("vertex", auth="oauth2", project="p1", anthropicVersion="vertex-2023-10-16"),
        *external("gpt", ref("openai", "gpt-target"), modelName="gpt-public"),
        *external("claude", ref("anthropic", "claude-target", "messages", "/v1/messages")),
        *external(
            "mixed",
            ref("openai", "on-openai", weight=3),
            ref("azure", "on-azure", path="/openai/v1/chat/completions"),
            ref("anthropic", "turned-off", "messages", "/v1/messages", weight=0),
        ),
        *external("nova", ref("bedrock", "nova-target", path="/openai/v1/chat/completions")),
        *external("on-vertex", ref("vertex", "claude@1", "vertex-messages", VERTEX_PATH)),
    ]


def catalog_of(*more):
    """With the routes that KServe and the operator would make."""
    return simulate([*manifests(), *more], Settings()).catalog


def install(cluster):
    catalog = catalog_of()
    cluster.ensure_namespace("llm")
    routes = [catalog.live(HTTP_ROUTE, key) for key in catalog.keys(HTTP_ROUTE)]
    cluster.apply_all([*manifests(), *routes])

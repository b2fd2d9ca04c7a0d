"""Steps that the gateway scenarios share."""

import itertools
from contextlib import contextmanager

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox.gateway.attachment import WORKLOAD_SUFFIX
from maas_operator.sandbox.simulators import MODEL
from tests.sandbox.deployment import Caller
from tests.support import objects
from tests.support.scene import Scene
from tests.support.simulators import Backend
from tests.support.waiting import retry_assertions

_user_numbers = itertools.count()


def mint_key(platform, namespace="premium-users"):
    """Return a `Caller` with the key of a new user, who has spent no tokens."""
    name = f"platform-user-{next(_user_numbers)}"
    caller = retry_assertions(
        Caller(platform.url, platform.cluster.token_for(namespace, name)).mint
    )
    caller.username = f"system:serviceaccount:{namespace}:{name}"
    return caller


def get_backend(platform, name=MODEL):
    return Backend(platform.simulators.ports[name])


def build_chat(model, **fields):
    return {"model": model, "messages": [{"role": "user", "content": "Hello"}], **fields}


def call_path(caller, prefix, headers=()):
    """Send a chat completion to the model at `prefix`, such as `/llm/small`."""
    body = build_chat(prefix.rpartition("/")[2])
    return caller.request("POST", f"{prefix}/v1/chat/completions", body, headers)


def wait_for_status(send, expected_status):
    def assert_status():
        response = send()
        assert response.status_code == expected_status, response.text
        return response

    return retry_assertions(assert_status)


@contextmanager
def apply_temporarily(platform, *manifests):
    try:
        for manifest in manifests:
            platform.cluster.apply(manifest)
        yield
    finally:
        Scene(platform.cluster).remove(*manifests)


def build_model(name, gateway=None):
    """Return a KServe model with a grant and a subscription for every authenticated user."""
    everyone = {"groups": ["system:authenticated"]}
    return [
        objects.service(name, gateway=gateway),
        objects.model_ref(name),
        objects.grant(name, name, **everyone),
        objects.subscription(name, name, priority=-1, **everyone),
    ]


def build_route(name, rule_name=None):
    """Return an HTTPRoute for `/<name>` that belongs to no model, to the simulated server."""
    rule = {
        "matches": [{"path": {"type": "PathPrefix", "value": f"/{name}"}}],
        "backendRefs": [{"name": f"small{WORKLOAD_SUFFIX}", "port": 8000}],
    }
    rule |= {"name": rule_name} if rule_name else {}
    spec = {"parentRefs": [objects.GATEWAY._asdict()], "rules": [rule]}
    return kinds.HTTP_ROUTE.new(Key("llm", name), spec=spec)


def build_anonymous_policy(route_name):
    """Return someone else's AuthPolicy, which admits everyone to a route in `llm`."""
    spec = {
        "targetRef": {"group": kinds.HTTP_ROUTE.group, "kind": "HTTPRoute", "name": route_name},
        "rules": {"authentication": {"everyone": {"anonymous": {}}}},
    }
    return kinds.KUADRANT_AUTH.new(Key("llm", f"{route_name}-public"), spec=spec)

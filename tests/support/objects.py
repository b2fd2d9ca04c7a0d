"""Small valid manifests. Models are given as `namespace/name`, or as a name in `llm`."""

from maas_operator.dataplane.models import KSERVE_ROUTE_LABELS
from maas_operator.dataplane.settings import Settings
from maas_operator.resources import kinds, labels
from maas_operator.resources.base import Key

HOME = Settings().subscription_namespace
GATEWAY = Settings().gateway


def model_key(model):
    return Key.parse(model, "llm")


def subjects(users, groups):
    return {"users": list(users), "groups": [{"name": group} for group in groups]}


def service(model, served=None, gateway=None):
    key = model_key(model)
    router = {"route": {}} | ({"gateway": {"refs": [gateway._asdict()]}} if gateway else {})
    spec = {"model": {"uri": "hf://org/model", "name": served or key.name}, "router": router}
    return kinds.LLM_SERVICE.new(key, spec=spec)


def route(model, *gateways, **spec):
    """As KServe labels it, for tests that run no stand-in."""
    key = model_key(model)
    parents = [gateway._asdict() for gateway in gateways or [GATEWAY]]
    return kinds.HTTP_ROUTE.new(
        Key(key.namespace, f"{key.name}-kserve-route"),
        {"labels": KSERVE_ROUTE_LABELS | {labels.NAME: key.name}},
        spec={"parentRefs": parents, **spec},
    )


def model_ref(model, backend=None, kind="LLMInferenceService", **spec):
    key = model_key(model)
    reference = {"kind": kind, "name": backend or key.name}
    return kinds.MODEL_REF.new(key, spec={"modelRef": reference, **spec})


def subscription(name, *models, users=(), groups=("everyone",), rates=((100, "1m"),), **spec):
    limits = [{"limit": limit, "window": window} for limit, window in rates]
    refs = [model_key(model)._asdict() | {"tokenRateLimits": limits} for model in models]
    spec |= {"owner": subjects(users, groups), "modelRefs": refs}
    return kinds.SUBSCRIPTION.new(Key.parse(name, HOME), spec=spec)


def grant(name, *models, users=(), groups=("everyone",)):
    refs = [model_key(model)._asdict() for model in models]
    spec = {"subjects": subjects(users, groups), "modelRefs": refs}
    return kinds.AUTH_POLICY.new(Key.parse(name, HOME), spec=spec)

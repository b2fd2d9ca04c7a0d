"""What the Go controller leaves on a cluster, cut down to the fields that a takeover depends on.

One version has an AuthPolicy for each model, the other one for each Gateway.
"""

import json

import yaml

from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.support.objects import GATEWAY, HOME

MAAS, K8S = "maas.opendatahub.io/", "app.kubernetes.io/"
COMMON = {
    f"{K8S}name": "maas-api",
    f"{K8S}component": "api",
    f"{K8S}part-of": "models-as-a-service",
}
STAMP = {"opendatahub.io/managed": "false"}
IDENTITY_HEADERS = {"X-MaaS-Username": {"plain": {"selector": "auth.identity.user.username"}}}
AUTHENTICATES = {
    "authentication": {"tokens": {"kubernetesTokenReview": {"audiences": ["cluster"]}}},
    "response": {"success": {"headers": IDENTITY_HEADERS}},
}


def target(kind, name):
    return {"group": "gateway.networking.k8s.io", "kind": kind, "name": name}


def limit(tokens, when):
    return {
        "rates": [{"limit": tokens, "window": "1m"}],
        "when": [{"predicate": when}],
        "counters": [{"expression": "auth.identity.userid"}],
    }


def build_plugin_data(per_gateway, field_name="model"):
    """Return the plugin ConfigMap's data. `field_name` is the model extractor's `fieldName`."""
    extractor = "body-field-to-header"
    parameters = {"fieldName": field_name, "headerName": "X-Gateway-Model-Name"}
    shared_types = ["model-provider-resolver", "api-translation", "apikey-injection"]
    if not per_gateway:
        return {f"{name}-plugin": f"{name}:{name}" for name in shared_types} | {
            "model-to-header-plugin": f"{extractor}:model-extractor:{json.dumps(parameters)}"
        }

    def build_config(*types):
        plugins = [
            {"type": name} | ({"parameters": parameters} if name == extractor else {})
            for name in types
        ]
        phases = {"request": [{"pluginRef": name} for name in types], "response": []}
        header = {"apiVersion": "llm-d.ai/v1alpha1", "kind": "PayloadProcessorConfig"}
        profiles = [{"name": "default", "plugins": phases}]
        return yaml.safe_dump(header | {"plugins": plugins, "profiles": profiles})

    return {
        "custom-pre-processing-ipp-config.yaml": build_config(extractor, shared_types[0]),
        "custom-ipp-config.yaml": build_config(
            "maas-headers-guard", "stream-usage-enforcer", *shared_types
        ),
    }


class Platform:
    """One tenant's objects. `per_gateway` chooses the version."""

    def __init__(self, config, per_gateway, api_namespace, tenant=""):
        self.per_gateway, self.api_namespace, self.tenant = per_gateway, api_namespace, tenant
        self.suffix = tenant and f"-{tenant}"
        self.gateway = Key(GATEWAY.namespace, tenant or GATEWAY.name)
        self.key_service = Key(api_namespace, f"maas-api{self.suffix}")
        self.stages = [
            self._beside(f"payload-{stage}") for stage in ("pre-processing", "processing")
        ]
        self.owner = {
            **{field: config[field] for field in ("apiVersion", "kind")},
            **{field: config["metadata"][field] for field in ("name", "uid")},
        }

    def objects(self):
        yield from self._workload(self.key_service, "maas-api", COMMON, 8443)
        for key in self.stages:
            base = key.name.removesuffix(self.suffix)
            own = {f"{MAAS}tenant-instance": key.name} if self.tenant else COMMON
            yield from self._workload(key, base, {"app": base} | own, 9004)
        yield from self._routing()
        yield from self._policies()
        yield from self._leftovers()

    def _beside(self, name):
        return Key(self.gateway.namespace, name + self.suffix)

    def _new(self, kind, key, labels=(), annotations=(), **fields):
        default = "models-as-a-service" if self.per_gateway else "default-tenant"
        marks = {
            "app.opendatahub.io/modelsasservice": "true",
            f"{MAAS}tenant-name": self.tenant or default,
            f"{MAAS}tenant-namespace": f"ai-tenant-{self.tenant}" if self.tenant else HOME,
        }
        metadata = {
            "labels": COMMON | marks | dict(labels),
            "annotations": dict(annotations),
            "ownerReferences": [self.owner | {"controller": True}],
        }
        return kind.new(key, metadata, **fields)

    def _workload(self, key, base, selector, port):
        instance = {f"{MAAS}tenant-instance": key.name} if self.per_gateway else {}
        container = {"name": base, "image": "go", "env": [{"name": "OF_GO", "value": "1"}]}
        pod = {"metadata": {"labels": selector | instance}, "spec": {"containers": [container]}}
        spec = {"replicas": 1, "selector": {"matchLabels": selector}, "template": pod}
        yield self._new(kinds.DEPLOYMENT, key, spec=spec)
        ports = [{"port": port} | ({"name": "https"} if port == 8443 else {})]
        yield self._new(kinds.SERVICE, key, spec={"selector": selector | instance, "ports": ports})
        rule = self._beside("maas-api-backend-tls") if port == 8443 else key
        tls = {"mode": "SIMPLE", "insecureSkipVerify": True}
        host = f"{key.name}.{key.namespace}.svc.cluster.local"
        yield self._new(
            kinds.DESTINATION_RULE, rule, spec={"host": host, "trafficPolicy": {"tls": tls}}
        )

    def _routing(self):
        rule = {
            "matches": [{"path": {"type": "PathPrefix", "value": "/maas-api"}}],
            "backendRefs": [{"name": self.key_service.name, "port": 8443}],
        }
        route = Key(self.api_namespace, f"maas-api-route{self.suffix}")
        spec = {"parentRefs": [self.gateway._asdict()], "rules": [rule]}
        yield self._new(kinds.HTTP_ROUTE, route, spec=spec)
        scope = {"targetRefs": [target("Gateway", self.gateway.name)]}
        # Only the default tenant's plugins are unedited.
        plugins = build_plugin_data(self.per_gateway, "engine" if self.tenant else "model")
        stamp = STAMP if self.per_gateway else {}
        if self.per_gateway:
            pods = {"gateway.networking.k8s.io/gateway-name": self.gateway.name}
            scope = {"workloadSelector": {"labels": pods}, "priority": 10}
        patches = [self._patch(stage) for stage in self.stages]
        yield self._new(kinds.ENVOY_FILTER, self.stages[1], spec=scope | {"configPatches": patches})
        key = self._beside("payload-processing-plugins")
        yield self._new(kinds.CONFIG_MAP, key, annotations=stamp, data=plugins)

    def _patch(self, stage):
        cluster = f"outbound|9004||{stage.name}.{stage.namespace}.svc.cluster.local"
        config = {"grpc_service": {"envoy_grpc": {"cluster_name": cluster}}}
        value = {"name": f"envoy.filters.http.ext_proc.{stage.name}", "typed_config": config}
        anchor = {"filter": {"subFilter": {"name": "envoy.filters.http.wasm"}}}
        return {
            "applyTo": "HTTP_FILTER",
            "match": {"listener": {"filterChain": anchor}},
            "patch": {"operation": "INSERT_AFTER", "value": value},
        }

    def _policies(self):
        managed, on_gateway = (
            {f"{K8S}managed-by": "maas-controller"},
            target("Gateway", self.gateway.name),
        )
        denial = {"deny-all-by-default": limit(0, '!request.path.startsWith("/maas-api")')}
        spec = {"targetRef": on_gateway, "defaults": {"limits": denial}}
        yield self._new(
            kinds.KUADRANT_LIMIT, self._beside("gateway-default-deny"), managed, spec=spec
        )
        if self.per_gateway:
            name = f"{self.tenant}-maas-auth" if self.tenant else "maas-gateway-auth"
            yield kinds.KUADRANT_AUTH.new(
                Key(self.gateway.namespace, name),
                {"labels": managed | {f"{K8S}part-of": "maas-gateway-auth"}},
                spec={"targetRef": on_gateway, "defaults": {"rules": AUTHENTICATES}},
            )
            return
        never = {"patternMatching": {"patterns": [{"predicate": "false"}]}}
        rules = {"authorization": {"deny-unconfigured-models": never}}
        spec = {"targetRef": on_gateway, "defaults": {"rules": rules}}
        yield self._new(
            kinds.KUADRANT_AUTH, self._beside("gateway-default-auth"), managed, spec=spec
        )
        spec = {"targetRef": target("HTTPRoute", "maas-api-route"), "rules": AUTHENTICATES}
        key = Key(self.api_namespace, "maas-api-auth-policy")
        yield self._new(kinds.KUADRANT_AUTH, key, annotations=STAMP, spec=spec)

    def _leftovers(self):
        pod = {"restartPolicy": "Never", "containers": [{"name": "cleanup", "image": "curl"}]}
        spec = {"schedule": "*/15 * * * *", "jobTemplate": {"spec": {"template": {"spec": pod}}}}
        key = Key(self.api_namespace, f"maas-api-key-cleanup{self.suffix}")
        yield self._new(kinds.CRON_JOB, key, spec=spec)
        # Shared, and labelled for whichever tenant came last.
        yield self._new(kinds.SERVICE_ACCOUNT, Key(self.api_namespace, "maas-api"))
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
        yield self._new(kinds.CLUSTER_ROLE, Key("", "maas-api"), rules=rules)


def model_policies(model, subscription, per_gateway):
    labels = {f"{K8S}managed-by": "maas-controller", f"{MAAS}model": model}
    on_route = target("HTTPRoute", f"{model}-kserve-route")
    selected = f'auth.identity.selected_subscription_key == "{HOME}/{subscription}@llm/{model}"'
    limits = {f"{HOME}-{subscription}-{model}-tokens": limit(100, selected)}
    yield kinds.KUADRANT_LIMIT.new(
        Key("llm", f"maas-trlp-{model}"),
        {"labels": labels, "annotations": {f"{MAAS}subscriptions": subscription}},
        spec={"targetRef": on_route, "limits": limits},
    )
    if not per_gateway:
        yield kinds.KUADRANT_AUTH.new(
            Key("llm", f"maas-auth-{model}"),
            {"labels": labels},
            spec={"targetRef": on_route, "rules": AUTHENTICATES},
        )


def active_status(model):
    """Of a subscription that has not been edited."""
    ready = {"type": "Ready", "status": "True", "reason": "Reconciled", "message": "fine"}
    since = {"observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z"}
    entry = {"name": f"maas-trlp-{model}", "namespace": "llm", "model": model, "ready": True}
    return {"phase": "Active", "conditions": [ready | since], "tokenRateLimitStatuses": [entry]}

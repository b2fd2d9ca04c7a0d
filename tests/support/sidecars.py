"""Real sidecar processes behind a real Envoy with fixed routes, for tests and the benchmark."""

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from maas_operator.dataplane.external.upstreams import PROVIDER_HEADER
from maas_operator.dataplane.pipeline.config import shipped
from maas_operator.sandbox import envoy
from maas_operator.sandbox.process import LOOPBACK, MAAS_OPERATOR, Child, accepts, free_port

DUPLEX = "FULL_DUPLEX_STREAMED"


class Sidecar(Child):
    """`program` may be any processor that takes the same port flags."""

    def __init__(self, name, directory, kubeconfig, *flags, program=None, env=None):
        self.port, self.health_port, self.metrics_port = free_port(), free_port(), free_port()
        command = [
            *(program or (*MAAS_OPERATOR, "extproc", "--bind-address", LOOPBACK)),
            f"--grpc-port={self.port}",
            f"--grpc-health-port={self.health_port}",
            f"--metrics-port={self.metrics_port}",
            *flags,
        ]
        env = {"KUBECONFIG": str(kubeconfig)} | (env or {})
        super().__init__(name, command, directory, ready=lambda: accepts(self.port), env=env)

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"http://{LOOPBACK}:{self.metrics_port}{path}"
        return urllib3.request("GET", url, headers=headers, retries=False, timeout=60)

    def metric(self, name):
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        return sum(one.value for family in families for one in family.samples if one.name == name)


def stage_flags(stage):
    """As MaaS deploys it, but with open metrics."""
    return (
        "--config-text",
        shipped(stage),
        "--v=3",
        "--tracing=false",
        "--metrics-endpoint-auth=false",
    )


def ext_proc(cluster, mode=DUPLEX, responses=True, **settings):
    processing = {
        "request_header_mode": "SEND",
        "request_body_mode": mode,
        "request_trailer_mode": "SEND",
        "response_header_mode": "SEND" if responses else "SKIP",
        "response_body_mode": mode if responses else "NONE",
        "response_trailer_mode": "SEND" if responses else "SKIP",
    }
    return {
        "name": f"ext_proc.{cluster}",
        "typed_config": {
            "@type": envoy.TYPE + "extensions.filters.http.ext_proc.v3.ExternalProcessor",
            "grpc_service": {"envoy_grpc": {"cluster_name": cluster}},
            "processing_mode": processing,
            "message_timeout": "300s",
            "allow_mode_override": True,
            **settings,
        },
    }


def processor_cluster(name, *sidecars):
    unverified = {"common_tls_context": {"alpn_protocols": ["h2"]}}
    return envoy.upstream(name, [one.port for one in sidecars], http2=True, tls=unverified)


def routing(*more):
    """All to the cluster `backend`, with `x-route` naming the route that matched."""

    def route(name, **match):
        added = [{"header": {"key": "x-route", "value": name}}]
        action = {"cluster": "backend", "timeout": "300s"}
        return {"match": match, "route": action, "request_headers_to_add": added}

    def provider(name):
        chosen = [{"name": PROVIDER_HEADER, "string_match": {"exact": name}}]
        return route(name, prefix="/", headers=chosen)

    models = [route(name, path_separated_prefix=f"/llm/{name}") for name in ("small", "premium")]
    providers = [provider(name) for name in ("openai", "anthropic", "azure")]
    return envoy.inline_routes([*models, *providers, *(route(one, prefix=one) for one in more)])

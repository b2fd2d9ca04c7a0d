"""Replays the policy test's callers through real Authorino, with the real key service behind it.

Every verdict, header and identity property must be the access decision's, and the enforcing
sidecar must agree. Exits with 1 otherwise. MAAS_TEST_CRDS may name a folder with Authorino's CRD.
"""

import copy
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict

from hack.conformance.authorino import AuthorinoServer
from maas_operator.dataplane.policies import key_service
from maas_operator.dataplane.policies.gateway import default_denials
from maas_operator.dataplane.settings import Settings
from maas_operator.dataplane.tenants import home_tenant
from maas_operator.offline import simulate
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import KUADRANT_AUTH, TENANT
from maas_operator.resources.tenant import TENANT_CONFIG_NAME
from maas_operator.sandbox.process import LOOPBACK
from tests.api import replay
from tests.policies.kuadrant import Answer
from tests.support.clusters import condition
from tests.support.waiting import retry_assertions

messages, services = grpc.protos_and_services("hack/conformance/ext_authz.proto")

Case = tuple[str, Callable[[], str]]
"""A name, and a check that gives the kind of outcome or fails an assertion."""


class Authorino(AuthorinoServer):
    def __init__(self, program: Path, directory: Path, stage: replay.Stage) -> None:
        super().__init__(program, directory, stage.cluster.kubeconfig, stage.issuer.ca_file)
        self._cluster = stage.cluster
        self.answer: Answer | None = None
        channel = grpc.insecure_channel(
            f"{LOOPBACK}:{self.grpc_port}", [("grpc.enable_http_proxy", 0)]
        )
        self._stub = services.AuthorizationStub(channel)

    def load(self, host: str, rules: dict) -> None:
        """As Kuadrant does it: the rules are an AuthConfig's, where filters have another name."""
        spec = copy.deepcopy(rules) | {"hosts": [host]}
        if success := spec["response"].get("success"):
            success["dynamicMetadata"] = success.pop("filters")
        kind = {"apiVersion": "authorino.kuadrant.io/v1beta3", "kind": "AuthConfig"}
        self._cluster.create(kind | {"metadata": {"name": host}, "spec": spec})

        def is_ready() -> None:
            ready = condition(self._cluster.get("AuthConfig", f"default/{host}"), "Ready")
            assert ready["status"] == "True", ready

        retry_assertions(is_ready)

    def ask(self, host: str, request: dict) -> Answer:
        http = {"host": host, "path": request["url_path"]}
        http |= {"method": request["method"], "headers": {":authority": host} | request["headers"]}
        question = messages.CheckRequest(attributes={"request": {"http": http}})
        reply = self._stub.Check(question, timeout=60)
        verdict = reply.denied_response if reply.status.code else reply.ok_response
        sent = [(option.header.key.lower(), option.header.value) for option in verdict.headers]
        headers = dict(sent)
        assert len(headers) == len(sent), f"a header is sent twice: {sent}"
        if reply.status.code:
            self.answer = Answer(verdict.status.code, headers, verdict.body)
        else:
            identity = MessageToDict(reply.dynamic_metadata).get("identity")
            self.answer = Answer(200, headers, "", identity)
        return self.answer


def model_cases(stage: replay.Stage, authorino: Authorino, worlds: int) -> Iterator[Case]:
    for seed in range(worlds):
        with stage.world(seed) as models:
            for gateway, visitors in models:
                host = f"{gateway.model.name}.{gateway.model.namespace}.world-{seed}"
                authorino.load(host, stage.rules(gateway))
                ask = partial(authorino.ask, host)
                for visitor in visitors:
                    yield f"{host}: {visitor}", partial(stage.replay, gateway, visitor, ask)


def gateway_cases(authorino: Authorino) -> Iterator[Case]:
    """The two policies that are not a model's."""
    settings = Settings()
    tenant = TENANT.new(Key(settings.subscription_namespace, TENANT_CONFIG_NAME))
    catalog = simulate([tenant], settings).catalog
    (denial,) = default_denials(catalog, KUADRANT_AUTH, settings.gateway)
    authorino.load("denial", catalog.live(KUADRANT_AUTH, denial)["spec"]["defaults"]["rules"])
    authorino.load("keys", key_service.policy(settings, home_tenant(catalog))["spec"]["rules"])

    def expect(host: str, path: str, headers: dict, status: int) -> str:
        answer = authorino.ask(host, {"method": "GET", "url_path": path, "headers": headers})
        sent = {"x-ext-auth-reason": "unauthorized"} if status == 403 else {}
        assert (answer.status, answer.headers) == (status, sent)
        return host

    key = {"authorization": "Bearer sk-oai-a_b"}
    for case in [
        ("denial", "/llm/one/v1/models", {}, 403),
        ("denial", "/llm/one/v1/models", key, 403),
        ("keys", "/maas-api/health", {}, 200),
        ("keys", "/v1/models?x=1", key, 200),
        ("keys", "/v1/modelsX", key, 403),
        ("keys", "/v1/api-keys", key | {"x-maas-username": "ann"}, 403),
    ]:
        yield str(case), partial(expect, *case)


def run(program: Path, directory: Path, worlds: int) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    with replay.stage(directory) as stage, Authorino(program, directory, stage) as authorino:
        for name, case in chain(gateway_cases(authorino), model_cases(stage, authorino, worlds)):
            try:
                outcomes[case()] += 1
            except AssertionError:
                outcomes["DISAGREEMENT"] += 1
                print(name, authorino.answer, traceback.format_exc(-1), sep="\n", flush=True)
    return outcomes


def replay_policies(program: Path, directory: Path, worlds: int) -> int:
    """Print the count of each outcome, and return the exit code."""
    found = run(program, directory, worlds)
    for name, count in found.most_common():
        print(f"{count:6} {name}")
    print(f"{found.total()} requests, {found['DISAGREEMENT']} disagreements")
    return int(bool(found["DISAGREEMENT"]))

"""The whole platform, started in order and stopped in reverse."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from maas_operator.dataplane.keys import DATABASE_SECRET, DATABASE_URL_FIELD
from maas_operator.dataplane.settings import Settings
from maas_operator.resources.base import Key, Object
from maas_operator.resources.crds import definitions
from maas_operator.resources.kinds import AUTH_POLICY, MODEL_REF, SUBSCRIPTION, TENANT, AnyKind
from maas_operator.resources.tenant import TENANT_CONFIG_NAME
from maas_operator.sandbox import manifests, programs
from maas_operator.sandbox.controlplane import ControlPlane
from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.gateway.workloads import IstioFeatures
from maas_operator.sandbox.neighbours import neighbour_crds
from maas_operator.sandbox.node.pod import LAUNCHER, Pod
from maas_operator.sandbox.operator import Operator
from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port
from maas_operator.sandbox.surroundings import Surroundings
from maas_operator.sandbox.waiting import wait_for
from maas_operator.sandbox.workspace import Workspace

SETTINGS = Settings()
DEFAULT_TENANT = Key(SETTINGS.subscription_namespace, TENANT_CONFIG_NAME)
MODEL_NAMESPACE = "llm"

_PROGRAMS = (
    programs.ENVOY,
    programs.ETCD,
    programs.APISERVER,
    programs.CONTROLLER_MANAGER,
    programs.KUBECTL,
    programs.POSTGRES,
    programs.VALKEY,
)
_HEALTHY: dict[AnyKind, tuple[str, ...]] = {
    TENANT: ("Active", "Degraded"),
    MODEL_REF: ("Ready",),
    AUTH_POLICY: ("Active",),
    SUBSCRIPTION: ("Active",),
}


@dataclass(frozen=True)
class Options:
    samples: bool = True
    crds: Path | None = None
    """A folder with the neighbours' real CRDs."""
    two_stages: bool = False
    """The sidecars of a Kuadrant cluster. A fake Kuadrant enforces the policies."""
    sidecars: int = 1
    has_endpoint_picker: bool = False
    """Whether calls to an InferencePool pass Istio's endpoint-picker filter."""


class Sandbox:
    """As a context manager: everything runs and is ready. `announce` hears of each step."""

    def __init__(
        self, directory: Path, options: Options, announce: Callable[[str], None] = lambda _: None
    ) -> None:
        self.workspace = Workspace(directory)
        self._options = options
        self._announce = announce
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.workspace.claimed())
            self._start(stack)
            variables = {"KUBECONFIG": self.cluster.kubeconfig, "MAAS_URL": self.url}
            self.workspace.publish(programs.locate(programs.KUBECTL), variables)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def servers(self) -> list[Child]:
        """Every child but the pods, which the kubelet looks after."""
        envoy = self.surroundings.proxy.envoy
        return [*self.cluster.children, self.postgres, self.valkey, envoy, self.operator]

    def pods(self, deployment: str) -> list[Pod]:
        """Those that serve, of the Deployment with this name."""
        pods = self.surroundings.kubelet.pods
        return [pod for pod in pods if pod.serving and pod.plan.deployment.name == deployment]

    def restart_operator(self, *flags: str) -> None:
        """`flags` replace those that the operator was started with."""
        self.operator.stop()
        self._start_operator(list(flags))

    def _start_operator(self, flags: list[str]) -> None:
        self.operator = Operator(self.cluster, *flags, program=LAUNCHER, env=self.surroundings.env)
        self.cluster.apply(manifests.operator_record(SETTINGS.controller_namespace, flags))
        with ExitStack() as cleanup:
            cleanup.callback(self.operator.kill)
            self.operator.start().register_webhooks()
            cleanup.pop_all()

    def _start(self, stack: ExitStack) -> None:
        crds = [*neighbour_crds(self._options.crds), *definitions()]
        for program in _PROGRAMS:
            programs.locate(program, self._announce)
        run = self.workspace.run
        self._announce("Starting etcd and the Kubernetes API server")
        self.cluster = stack.enter_context(ControlPlane(run, crds))
        self._announce("Starting PostgreSQL, Valkey and Envoy")
        self.postgres = stack.enter_context(Postgres(run))
        self.valkey = stack.enter_context(Valkey(run))
        self._apply(self._foundation())
        self.surroundings = Surroundings(self.cluster, run)
        features = IstioFeatures(has_inference_extension=self._options.has_endpoint_picker)
        self.surroundings.proxy.set_features(features)
        stack.enter_context(self.surroundings)
        self._announce("Starting the operator")
        flags = [] if self._options.two_stages else ["--sidecar-enforcement=builtin"]
        self._start_operator(flags)
        stack.callback(lambda: self.operator.kill())  # `restart_operator` replaces the object.
        if self._options.samples:
            self._apply(manifests.samples())
        self._announce("Starting the key service and the sidecar")
        self._await_health()

    def _foundation(self) -> list[Object]:
        namespaces = (
            MODEL_NAMESPACE,
            SETTINGS.gateway.namespace,
            SETTINGS.api_namespace,
            SETTINGS.subscription_namespace,
        )
        for namespace in namespaces:
            self.cluster.ensure_namespace(namespace)
        tenant = {
            "gatewayRef": SETTINGS.gateway._asdict(),
            "payloadProcessing": {"replicas": self._options.sidecars},
        }
        return [
            manifests.gateway(SETTINGS.gateway, self._port),
            manifests.secret(
                Key(SETTINGS.api_namespace, DATABASE_SECRET),
                {DATABASE_URL_FIELD: self.postgres.url},
            ),
            manifests.secret(
                Key(SETTINGS.api_namespace, "maas-valkey-config"),
                {"VALKEY_URL": self.valkey.url},
            ),
            TENANT.new(DEFAULT_TENANT, spec=tenant),
        ]

    def _apply(self, objects: list[Object]) -> None:
        for manifest in objects:
            self.cluster.apply(manifest)

    def _await_health(self) -> None:
        try:
            for kind in _HEALTHY:
                wait_for(partial(self._healthy, kind), f"every {kind} to be ready")
        except SandboxError as error:
            faults = [fault for kind in _HEALTHY for fault in self._faults(kind)]
            raise SandboxError("\n".join([str(error), *faults])) from error
        proxy = self.surroundings.proxy
        wait_for(lambda: proxy.settled and answers(f"{self.url}/maas-api/health"), "the gateway")

    def _healthy(self, kind: AnyKind) -> bool:
        for server in self.servers:
            server.check()
        self.surroundings.check()
        if crashes := self.surroundings.kubelet.crashes:
            raise crashes[0]
        return not self._faults(kind)

    def _faults(self, kind: AnyKind) -> list[str]:
        return [
            f"{kind} {Key.of(found)}: {_ready_message(found)}"
            for found in self.cluster.items(kind)
            if found.get("status", {}).get("phase") not in _HEALTHY[kind]
        ]


def _ready_message(found: Object) -> str:
    conditions = found.get("status", {}).get("conditions", [])
    return next((each["message"] for each in conditions if each["type"] == "Ready"), "no status")

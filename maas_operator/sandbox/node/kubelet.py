"""Starts, replaces and stops pods, and knows which of them stand behind a Service."""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import structlog
import urllib3

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.tracking import Reader
from maas_operator.resources.base import Key, Object
from maas_operator.resources.kinds import CONFIG_MAP, DEPLOYMENT, SECRET
from maas_operator.sandbox.cluster import Cluster
from maas_operator.sandbox.errors import SandboxError, skipping_malformed
from maas_operator.sandbox.files import replace_file
from maas_operator.sandbox.gateway.attachment import live_objects
from maas_operator.sandbox.node.plan import MissingError, PodPlan, is_ours, pod_plan
from maas_operator.sandbox.node.pod import Pod
from maas_operator.sandbox.standins.deployments import desired_replicas

_TICK_SECONDS = 0.1
_RESTART_SECONDS = 1
_DRAIN_SECONDS = 1

log = structlog.get_logger()


class Kubelet:
    READS = (DEPLOYMENT, SECRET, CONFIG_MAP)

    def __init__(
        self, catalog: Catalog, cluster: Cluster, directory: Path, env: Mapping[str, str]
    ) -> None:
        self._catalog = catalog
        self._cluster = cluster
        self._directory = directory
        self._env = env
        self._numbers = itertools.count(1)
        self._not_before: dict[Key, float] = {}
        self._leaving: list[Pod] = []
        self.pods: list[Pod] = []
        self.crashes: list[SandboxError] = []
        self.prepare_pod: Callable[[Pod], Pod] = lambda pod: pod
        """May change a pod's command and environment before it starts."""

    def serving(self, deployment: Object) -> int:
        """How many pods of the Deployment's current template serve. Others' are taken to."""
        if not is_ours(deployment):
            return desired_replicas(deployment)
        self._catalog.tracker.read(self)
        key, template = Key.of(deployment), deployment["spec"]["template"]
        return sum(
            pod.serving and (pod.plan.deployment, pod.plan.template) == (key, template)
            for pod in self.pods
        )

    def endpoints(self, service: Object, port: Object) -> list[int]:
        self._catalog.tracker.read(self)
        selector = service["spec"].get("selector")
        return [
            local
            for pod in self.pods
            if selector
            and pod.serving
            and pod.plan.deployment.namespace == service["metadata"]["namespace"]
            and selector.items() <= pod.plan.template["metadata"]["labels"].items()
            and (local := pod.ports.get(pod.plan.port_number(port["targetPort"])))
        ]

    async def run(self) -> None:
        stale = asyncio.Event()
        reader = Reader(stale.set)
        stale.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    if stale.is_set():
                        stale.clear()
                        plans = self._catalog.tracker.run(reader, self._plans)
                        self._mount(plans)
                    await self._tend(plans, tasks)
                    await asyncio.sleep(_TICK_SECONDS)
        finally:
            for pod in (*self.pods, *self._leaving):
                pod.kill()

    def _plans(self) -> dict[Key, PodPlan | None]:
        """None for a Deployment whose pods can neither start nor be told to leave."""
        plans: dict[Key, PodPlan | None] = {}
        for deployment in filter(is_ours, live_objects(self._catalog, DEPLOYMENT)):
            key = Key.of(deployment)
            plans[key] = None
            try:
                with skipping_malformed(f"Deployment {key}"):
                    plans[key] = pod_plan(self._catalog, deployment, self._directory)
            except MissingError as error:
                log.info("a Deployment waits", deployment=str(key), cause=str(error))
        return plans

    def _mount(self, plans: Mapping[Key, PodPlan | None]) -> None:
        for plan in filter(None, plans.values()):
            for path, content in plan.files.items():
                replace_file(path, content)

    async def _tend(self, plans: Mapping[Key, PodPlan | None], tasks: asyncio.TaskGroup) -> None:
        before = [pod for pod in self.pods if pod.serving]
        for pod in list(self.pods):
            if not pod.running:
                self._bury(pod)
            elif not pod.serving:
                pod.serving = await asyncio.to_thread(pod.probe)
        surplus = [pod for pod in self.pods if pod.plan.deployment not in plans]
        for plan in filter(None, plans.values()):
            surplus += await self._scale(plan)
        for pod in surplus:
            self.pods.remove(pod)
            self._leaving.append(pod)
            tasks.create_task(self._retire(pod))
        if before != [pod for pod in self.pods if pod.serving]:
            self._catalog.tracker.changed(self)

    async def _scale(self, plan: PodPlan) -> list[Pod]:
        """Starts the pods that are missing, and returns those that can go."""
        own = [pod for pod in self.pods if pod.plan.deployment == plan.deployment]
        current = [pod for pod in own if pod.plan == plan]
        if len(current) < plan.replicas:
            if time.monotonic() >= self._not_before.get(plan.deployment, 0):
                await self._start(plan)
            return []
        kept = current[: plan.replicas]
        replaced = all(pod.serving for pod in kept)
        return [pod for pod in own if pod not in kept and (replaced or not pod.serving)]

    async def _start(self, plan: PodPlan) -> None:
        namespace, name = plan.deployment
        try:
            kubeconfig = await asyncio.to_thread(
                self._cluster.kubeconfig_for, namespace, plan.account
            )
        except (SandboxError, urllib3.exceptions.HTTPError) as error:
            log.warning("a pod cannot start", deployment=str(plan.deployment), error=str(error))
            self._not_before[plan.deployment] = time.monotonic() + _RESTART_SECONDS
            return
        env = {**self._env, "KUBECONFIG": str(kubeconfig)}
        pod = Pod(plan, f"{name}-{next(self._numbers)}", self._directory, env)
        self.pods.append(self.prepare_pod(pod).spawn())

    def _bury(self, pod: Pod) -> None:
        try:
            pod.check()
        except SandboxError as error:
            log.warning("a pod crashed", pod=pod.name, see=str(pod.log))
            self.crashes = [*self.crashes[-9:], error]
        pod.kill()
        self.pods.remove(pod)
        self._not_before[pod.plan.deployment] = time.monotonic() + _RESTART_SECONDS

    async def _retire(self, pod: Pod) -> None:
        await asyncio.sleep(_DRAIN_SECONDS)  # Envoy first hears that the pod is leaving.
        await asyncio.to_thread(pod.stop)
        self._leaving.remove(pod)

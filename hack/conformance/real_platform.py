"""`Platform` on istiod, kuadrant-operator, Authorino, Limitador and the wasm-shim."""

from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
import urllib3

from hack.conformance import kuadrant
from hack.conformance.authorino import AUTHORINO_KEY, ManagedAuthorino
from hack.conformance.endpoint_picker import EndpointPicker
from hack.conformance.gateways import GatewayController
from hack.conformance.istiod import Istiod
from hack.conformance.limitador import Limitador
from hack.conformance.model_servers import ModelServerController
from hack.conformance.node import Node
from hack.conformance.release import Release, run_authorino_steps
from hack.conformance.sds import serve_secrets
from maas_operator.dataplane.keys import DATABASE_SECRET, DATABASE_URL_FIELD
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.cluster import RequestError
from maas_operator.sandbox.controlplane import ControlPlane
from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.neighbours import neighbour_crds
from maas_operator.sandbox.process import LOOPBACK, accepts, answers, free_port
from maas_operator.sandbox.sandbox import MODEL_NAMESPACE, SETTINGS
from tests.gateway.counters import fetch_spent_tokens
from tests.gateway.platform import Platform
from tests.support.clusters import condition
from tests.support.waiting import retry_assertions

STARTUP_TIMEOUT_SECONDS = 240


class RealPlatform(Platform):
    def __init__(self, paths, directory):
        self._paths = paths
        self._directory = directory
        self._gateway_port = free_port()
        self.url = f"http://{LOOPBACK}:{self._gateway_port}"

    def __enter__(self):
        with ExitStack() as stack:
            self._start_cluster(stack)
            self._start_istio(stack)
            self._start_kuadrant(stack)
            self._install_release(stack)
            self._apply_samples()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def get_gateway_url(self, gateway):
        def get_url():
            listener = self.cluster.get(kinds.GATEWAY, gateway)["spec"]["listeners"][0]
            port = self._gateways.get_port(gateway, listener["port"])
            envoy = self._gateways.get_envoy(gateway)
            assert envoy, f"Gateway {gateway} has no Envoy"
            assert answers(f"{envoy.admin_url}/ready"), f"Envoy is not ready. See {envoy.log}"
            assert accepts(port), f"Envoy does not listen on port {port}. See {envoy.log}"
            return f"{listener['protocol'].lower()}://{LOOPBACK}:{port}"

        return self._retry_assertions(get_url)

    def deploy_gateway_manually(self, gateway, pod_labels):
        self._gateways.deploy_manually(gateway, pod_labels)
        self.get_gateway_url(gateway)

    def list_pods(self, deployment_name):
        pods = self._node.kubelet.pods
        return [pod for pod in pods if pod.serving and pod.plan.deployment.name == deployment_name]

    def restart_operator(self, *flags):
        self._release.install_chart(flags)
        self._release.restart_operator()
        self._wait_for_webhooks()

    def stop_kuadrant_operator(self):
        return _stop_temporarily(self._kuadrant_operator)

    def stop_limitador(self):
        return _stop_temporarily(self._limitador)

    @contextmanager
    def use_wasm_plugin(self):
        paths = self._paths
        if not (paths.kuadrant_operator_1_4 and paths.wasm_shim_1_4):
            pytest.skip("needs --kuadrant-operator-1-4 and --wasm-shim-1-4")
        current = self._kuadrant_operator
        older = kuadrant.KuadrantOperator(
            paths.kuadrant_operator_1_4, paths.wasm_shim_1_4, self._node
        )
        try:
            self._replace_kuadrant_operator(older, "EnvoyFilter", "WasmPlugin")
            yield
        finally:
            self._replace_kuadrant_operator(current, "WasmPlugin", "EnvoyFilter")

    def disable_selector_policies(self):
        return self._set_istiod_variable("ENABLE_SELECTOR_BASED_K8S_GATEWAY_POLICY", "false")

    def filter_gateway_clusters(self):
        return self._set_istiod_variable("PILOT_FILTER_GATEWAY_CLUSTER_CONFIG", "true")

    def get_spent_tokens(self, model, username):
        return fetch_spent_tokens(self.cluster, self._limitador.url, model, username)

    def list_picker_requests(self):
        return list(self._picker.requests)

    def _start_cluster(self, stack):
        crds = [*kuadrant.REQUIRED_CRDS, *neighbour_crds(self._paths.crds)]
        crds_by_name = {crd["metadata"]["name"]: crd for crd in crds}
        self.cluster = stack.enter_context(ControlPlane(self._directory, crds_by_name.values()))
        self._node = stack.enter_context(Node(self.cluster, self._directory))
        self.simulators = self._node.simulators
        self._picker = stack.enter_context(EndpointPicker())
        model_servers = ModelServerController(self._node, self._picker.port)
        stack.enter_context(self._node.create_control_loop(model_servers.reconcile))

    def _start_istio(self, stack):
        self._istiod = Istiod(self._paths.istiod, self._node)
        self._istiod.install_objects()
        stack.callback(self._istiod.kill)
        self._istiod.start()
        sds_port = stack.enter_context(serve_secrets(self._node.authority))
        self._gateways = GatewayController(self._node, self._istiod.xds_port, sds_port)
        stack.callback(self._gateways.close)
        stack.enter_context(self._node.create_control_loop(self._gateways.reconcile))
        self.cluster.ensure_namespace(SETTINGS.gateway.namespace)
        self.cluster.apply(manifests.gateway(SETTINGS.gateway, self._gateway_port))

    def _start_kuadrant(self, stack):
        paths, node = self._paths, self._node
        self._kuadrant_operator = kuadrant.KuadrantOperator(
            paths.kuadrant_operator, paths.wasm_shim, node
        )
        self._authorino = ManagedAuthorino(paths.authorino, node)
        self._limitador = Limitador(paths.limitador, node)
        self.cluster.ensure_namespace(kuadrant.KUADRANT_NAMESPACE)
        for process in (self._kuadrant_operator, self._authorino, self._limitador):
            stack.callback(process.kill)
            process.install_objects()
        self._limitador.start()
        self._kuadrant_operator.start()
        stack.enter_context(node.create_control_loop(self._authorino.reconcile))
        stack.enter_context(node.create_control_loop(self._limitador.reconcile))

        def assert_authorino_deployed():
            assert self.cluster.get(kinds.DEPLOYMENT, AUTHORINO_KEY)

        self._retry_assertions(assert_authorino_deployed)

    def _install_release(self, stack):
        """Follow docs/install.md, with production's external databases."""
        postgres = stack.enter_context(Postgres(self._directory))
        valkey = stack.enter_context(Valkey(self._directory))
        self._release = Release(self._node)
        stack.callback(self._release.stop_operator)
        self._release.install_chart()
        for name, data in (
            (DATABASE_SECRET, {DATABASE_URL_FIELD: postgres.url}),
            ("maas-valkey-config", {"VALKEY_URL": valkey.url}),
        ):
            self.cluster.apply(manifests.secret(Key(SETTINGS.api_namespace, name), data))
        self._release.restart_operator()
        self._wait_for_webhooks()
        run_authorino_steps(self.cluster)

    def _wait_for_webhooks(self):
        spec = {"modelRef": {"kind": "LLMInferenceService", "name": "probe"}}
        probe = kinds.MODEL_REF.new(Key("default", "probe"), spec=spec)
        self._retry_assertions(partial(self.cluster.apply, probe, dry_run=True))

    def _apply_samples(self):
        self.cluster.ensure_namespace(MODEL_NAMESPACE)
        for sample in manifests.samples():
            self._retry_assertions(partial(self.cluster.apply, sample))
        self._retry_assertions(self._assert_ready)

    def _assert_ready(self):
        for kind in (kinds.TENANT, kinds.MODEL_REF, kinds.AUTH_POLICY, kinds.SUBSCRIPTION):
            for live in self.cluster.items(kind):
                ready = condition(live, "Ready")
                assert ready["status"] == "True", f"{kind} {Key.of(live)}: {ready['message']}"
        assert answers(f"{self.url}/maas-api/health"), "the key service's route does not answer"

    def _retry_assertions(self, function):
        """Also retry HTTP errors: webhooks start late, and Envoy blocks while it compiles Wasm."""

        def run_attempt():
            self._node.raise_on_failure()
            for process in (self._istiod, self._kuadrant_operator, self._limitador):
                process.check()
            try:
                return function()
            except (RequestError, urllib3.exceptions.HTTPError) as error:
                raise AssertionError(str(error)) from error

        return retry_assertions(run_attempt, STARTUP_TIMEOUT_SECONDS)

    def _replace_kuadrant_operator(self, operator, old_kind, new_kind):
        """`old_kind` and `new_kind` are the kinds of the object that holds the filter."""
        self._kuadrant_operator.kill()
        keys = [
            key
            for key in (
                Key(gateway.namespace, f"kuadrant-{gateway.name}")
                for gateway in map(Key.of, self.cluster.items(kinds.GATEWAY))
            )
            if self.cluster.get(old_kind, key)
        ]
        for key in keys:
            self.cluster.delete(old_kind, key)
        self._kuadrant_operator = operator.start()

        def assert_replaced():
            for key in keys:
                assert self.cluster.get(new_kind, key), f"{new_kind} {key} does not exist"
            envoy = self._gateways.get_envoy(SETTINGS.gateway)
            names = envoy.list_kuadrant_filters()
            assert [name == "envoy.filters.http.wasm" for name in names] == [
                new_kind == "EnvoyFilter"
            ], f"Envoy has the filters {names}"
            envoy.assert_not_warming()

        self._retry_assertions(assert_replaced)

    @contextmanager
    def _set_istiod_variable(self, name, value):
        self._istiod.env[name] = value
        try:
            self._restart_istiod()
            yield
        finally:
            del self._istiod.env[name]
            self._restart_istiod()

    def _restart_istiod(self):
        """Return once every Envoy has loaded the new process's configuration."""
        self._istiod.kill()
        # A deleted Gateway's Envoy may stop between the two calls.
        versions = self._retry_assertions(
            lambda: {envoy: envoy.get_versions() for envoy in self._gateways.list_envoys()}
        )
        self._istiod.start()

        def assert_reloaded():
            for envoy in versions.keys() & self._gateways.list_envoys():
                assert not versions[envoy] & envoy.get_versions(), f"{envoy.name} is not updated"
                envoy.assert_not_warming()

        self._retry_assertions(assert_reloaded)


@contextmanager
def _stop_temporarily(process):
    process.kill()
    try:
        yield
    finally:
        process.start()

"""`Platform` on the sandbox, with its fake Istio and fake Kuadrant."""

from contextlib import contextmanager
from dataclasses import replace

import httpx

from maas_operator.dataplane.catalog import version_of
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.sandbox import manifests
from maas_operator.sandbox.gateway.registry import get_service_host
from maas_operator.sandbox.kuadrant.objects import get_configuration_key
from maas_operator.sandbox.process import LOOPBACK, accepts
from maas_operator.sandbox.sandbox import Options, Sandbox
from maas_operator.sandbox.standins.gateways import URL
from tests.gateway.counters import fetch_spent_tokens
from tests.gateway.platform import Platform
from tests.support.clusters import REAL_CRDS
from tests.support.objects import GATEWAY
from tests.support.waiting import wait_until


class FakePlatform(Platform):
    def __init__(self, directory):
        options = Options(crds=REAL_CRDS, two_stages=True, has_endpoint_picker=True)
        self.sandbox = Sandbox(directory, options)
        self.url = self.sandbox.url

    def __enter__(self):
        self.sandbox.__enter__()
        self.cluster = self.sandbox.cluster
        self._services = self.sandbox.surroundings
        self.simulators = self._services.simulators
        return self

    def __exit__(self, *_):
        self.sandbox.__exit__()

    def get_gateway_url(self, gateway):
        def get_served_url():
            url = self.cluster.get(kinds.GATEWAY, gateway)["metadata"]["annotations"][URL]
            return accepts(httpx.URL(url).port) and url

        self._wait_until_loaded(kinds.GATEWAY, gateway)
        return wait_until(get_served_url)

    def deploy_gateway_manually(self, gateway, pod_labels):
        key = Key(gateway.namespace, f"{gateway.name}-manual")
        self.cluster.delete(kinds.POD, key)
        wait_until(lambda: self.cluster.get(kinds.POD, key) is None)
        ports = [{"name": "http", "port": 80}]
        self.cluster.apply(kinds.SERVICE.new(key, spec={"selector": pod_labels, "ports": ports}))
        containers = [{"name": "istio-proxy", "image": "auto"}]
        self.cluster.apply(
            kinds.POD.new(key, {"labels": pod_labels}, spec={"containers": containers})
        )
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self.cluster.patch(kinds.POD, key, {"status": status}, "status")
        manifest = manifests.gateway(gateway)
        manifest["spec"]["addresses"] = [{"type": "Hostname", "value": get_service_host(key)}]
        self.cluster.apply(manifest)
        for kind in (kinds.SERVICE, kinds.POD):
            self._wait_until_loaded(kind, key)
        self.get_gateway_url(gateway)

    def list_pods(self, deployment_name):
        return self.sandbox.pods(deployment_name)

    def restart_operator(self, *flags):
        self.sandbox.restart_operator(*flags)

    @contextmanager
    def stop_kuadrant_operator(self):
        self._configure_kuadrant(is_stopped=True)
        try:
            yield
        finally:
            self._configure_kuadrant(is_stopped=False)

    @contextmanager
    def stop_limitador(self):
        self._services.run_coroutine(self._services.limitador.stop())
        try:
            yield
        finally:
            self._services.run_coroutine(self._services.limitador.start())

    @contextmanager
    def use_wasm_plugin(self):
        try:
            self._switch_configuration_kind(kinds.ENVOY_FILTER, kinds.WASM_PLUGIN)
            yield
        finally:
            self._switch_configuration_kind(kinds.WASM_PLUGIN, kinds.ENVOY_FILTER)

    def disable_selector_policies(self):
        return self._override_istio_features(has_selector_policies=False)

    def filter_gateway_clusters(self):
        return self._override_istio_features(filters_gateway_clusters=True)

    def get_spent_tokens(self, model, username):
        url = f"http://{LOOPBACK}:{self._services.limitador.port}"
        return fetch_spent_tokens(self.cluster, url, model, username)

    def list_picker_requests(self):
        return list(self._services.picker.requests)

    def _configure_kuadrant(self, **attributes):
        async def update_operator():
            operator = self._services.kuadrant_operator
            vars(operator).update(attributes)
            operator.notify_settings_changed()

        self._services.run_coroutine(update_operator())

    def _switch_configuration_kind(self, old_kind, new_kind):
        self._configure_kuadrant(uses_wasm_plugin=new_kind is kinds.WASM_PLUGIN)
        key = get_configuration_key(GATEWAY)
        wait_until(lambda: self.cluster.get(old_kind, key) is None)
        for kind in (old_kind, new_kind):
            self._wait_until_loaded(kind, key)

    @contextmanager
    def _override_istio_features(self, **changes):
        original_features = self._services.proxy.features
        try:
            self._set_istio_features(replace(original_features, **changes))
            yield
        finally:
            self._set_istio_features(original_features)

    def _set_istio_features(self, features):
        async def update_proxy():
            self._services.proxy.set_features(features)

        self._services.run_coroutine(update_proxy())
        self._wait_until_loaded(kinds.GATEWAY, GATEWAY)

    def _wait_until_loaded(self, kind, key):
        """Wait until Envoy has loaded the object's current version, or its absence."""

        def is_loaded():
            loaded_version = self._services.run_coroutine(
                self._services.get_loaded_version(kind, key)
            )
            return loaded_version == version_of(self.cluster.get(kind, key))

        wait_until(is_loaded)

"""The interface between the gateway scenarios and the programs that they run against.

`make test` implements it with the sandbox's fake controllers, and `hack.conformance` with istiod,
kuadrant-operator, Authorino, Limitador and the wasm-shim.
"""

from abc import ABC, abstractmethod


class Platform(ABC):
    """A context manager for the whole platform under Kuadrant, with the sandbox's samples.

    Attributes:
        cluster: The API server's client. GatewayClass `sandbox` belongs to Istio.
        simulators: The simulated model server and providers.
        url: The default Gateway's address on loopback.
    """

    @abstractmethod
    def get_gateway_url(self, gateway):
        """Wait until an Envoy serves the Gateway with key `gateway`, and return its address."""

    @abstractmethod
    def deploy_gateway_manually(self, gateway, pod_labels):
        """Create a Gateway with `spec.addresses`, its Service, and a Pod with `pod_labels`.

        The Service selects `pod_labels`. Calling it again replaces the Pod and its Envoy.
        """

    @abstractmethod
    def list_pods(self, deployment_name):
        """Return the serving `Pod` processes of a key service or sidecar Deployment."""

    @abstractmethod
    def restart_operator(self, *flags):
        """Restart the operator with `flags`, such as `--enforcement=builtin`."""

    @abstractmethod
    def stop_kuadrant_operator(self):
        """Return a context manager in which Kuadrant's configuration is not updated."""

    @abstractmethod
    def stop_limitador(self):
        """Return a context manager in which Limitador refuses connections."""

    @abstractmethod
    def use_wasm_plugin(self):
        """Return a context manager in which Kuadrant's filter is a WasmPlugin, as in 1.4."""

    @abstractmethod
    def disable_selector_policies(self):
        """Return a context manager with `ENABLE_SELECTOR_BASED_K8S_GATEWAY_POLICY=false`."""

    @abstractmethod
    def filter_gateway_clusters(self):
        """Return a context manager with `PILOT_FILTER_GATEWAY_CLUSTER_CONFIG=true`."""

    @abstractmethod
    def get_spent_tokens(self, model, username):
        """Return the tokens that Limitador counts for `username` on `model`, a `Key`."""

    @abstractmethod
    def list_picker_requests(self):
        """Return the request headers, as dictionaries, that the endpoint picker has received."""

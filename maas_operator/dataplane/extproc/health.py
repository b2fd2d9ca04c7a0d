"""grpc.health.v1. `Watch` is left unimplemented, which its clients must accept."""

from collections.abc import Callable

from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.grpc import Call, Methods, Payload, frame

SERVICE = "envoy.service.ext_proc.v3.ExternalProcessor"


class Health:
    def __init__(self) -> None:
        self.serving = False

    def methods(self) -> Methods:
        return {
            b"/grpc.health.v1.Health/Check": lambda call: _Unary(call, self._check),
            b"/grpc.health.v1.Health/List": lambda call: _Unary(call, self._list),
        }

    def _status(self) -> wire.HealthCheckResponse:
        return wire.HealthCheckResponse(status="SERVING" if self.serving else "NOT_SERVING")

    def _check(self) -> bytes:
        return self._status().SerializeToString()

    def _list(self) -> bytes:
        return wire.HealthListResponse(statuses={SERVICE: self._status()}).SerializeToString()


class _Unary:
    def __init__(self, call: Call, answer: Callable[[], bytes]) -> None:
        self._call = call
        self._answer = answer

    def on_message(self, message: Payload) -> None:
        self._call.send(frame(self._answer()))
        self._call.finish()

    def on_close(self) -> None:
        pass

"""A sidecar with a token serves only the Gateway that sends it."""

import grpc
import pytest

from maas_operator.dataplane.extproc import wire_pb2 as wire
from maas_operator.dataplane.extproc.session import PROCESS
from maas_operator.sandbox.process import LOOPBACK
from tests.support.rbac import create_sidecar_kubeconfig
from tests.support.sidecars import Sidecar

TOKEN = "0123abcd"


@pytest.fixture(scope="module")
def process_headers(cluster, tmp_path_factory):
    flags = "--secure-serving=false", "--metrics-endpoint-auth=false"
    directory, env = tmp_path_factory.mktemp("sidecar"), {"GATEWAY_TOKEN": TOKEN}
    kubeconfig = create_sidecar_kubeconfig(cluster)
    request = wire.ProcessingRequest(request_headers={"end_of_stream": True})
    with (
        Sidecar("sidecar", directory, kubeconfig, *flags, env=env) as sidecar,
        grpc.insecure_channel(f"{LOOPBACK}:{sidecar.port}") as channel,
    ):
        process = channel.stream_stream(
            PROCESS.decode(),
            wire.ProcessingRequest.SerializeToString,
            wire.ProcessingResponse.FromString,
        )
        yield lambda metadata: next(process(iter([request]), metadata=metadata, timeout=60))


def test_call_with_token_is_processed(process_headers):
    assert process_headers([("authorization", f"Bearer {TOKEN}")]).HasField("request_headers")


@pytest.mark.parametrize("authorization", [None, "Bearer", f"Bearer {TOKEN}0", TOKEN])
def test_call_without_token_is_rejected(process_headers, authorization):
    with pytest.raises(grpc.RpcError) as raised:
        process_headers([("authorization", authorization)] if authorization else [])

    assert raised.value.code() is grpc.StatusCode.UNAUTHENTICATED

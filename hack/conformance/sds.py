"""A fake of pilot-agent's secret discovery service: the workload certificate and the root CAs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from maas_operator.kube import certificates
from maas_operator.sandbox.process import LOOPBACK

messages, services = grpc.protos_and_services("hack/conformance/sds.proto")

_MAX_STREAMS = 256


class SecretServer(services.SecretDiscoveryServiceServicer):
    def __init__(self, system_authority):
        mesh_authority = certificates.make_authority("mesh")
        workload = certificates.issue(mesh_authority, ["gateway"])
        certificate = {
            "certificate_chain": {"inline_bytes": workload.certificate},
            "private_key": {"inline_bytes": workload.key},
        }
        self._secrets = {"default": {"tls_certificate": certificate}} | {
            name: {"validation_context": {"trusted_ca": {"inline_bytes": authority.certificate}}}
            for name, authority in [
                ("ROOTCA", mesh_authority),
                ("file-root:system", system_authority),
            ]
        }

    def StreamSecrets(self, requests, _context):  # noqa: N802
        sent_names = set()
        for request in requests:
            if (names := set(request.resource_names)) != sent_names:
                sent_names = names
                resources = [
                    {"type_url": request.type_url, "value": {"name": name, **self._secrets[name]}}
                    for name in names & self._secrets.keys()
                ]
                yield messages.DiscoveryResponse(
                    version_info="1", resources=resources, type_url=request.type_url, nonce="1"
                )


@contextmanager
def serve_secrets(system_authority):
    """Yield the server's port on loopback."""
    server = grpc.server(ThreadPoolExecutor(_MAX_STREAMS))
    services.add_SecretDiscoveryServiceServicer_to_server(SecretServer(system_authority), server)
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None)

"""A private CA, databases with certificates from it, and an egress proxy."""

import base64
import os
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from cryptography import x509

from maas_operator.kube import certificates
from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.process import LOOPBACK, free_port

PROXY_PASSWORD = "proxy-password"
PROXY_CREDENTIALS = base64.b64encode(f"maas:{PROXY_PASSWORD}".encode()).decode()


def create_private_ca():
    """Return a CA with the extensions that `openssl req -x509` sets: it has no keyUsage."""
    constraints = x509.BasicConstraints(ca=True, path_length=None)
    return certificates._sign("private CA", None, 30, [constraints], [])


class TlsPostgres(Postgres):
    def __init__(self, directory, authority):
        super().__init__(directory)
        certificates.issue(authority, [LOOPBACK]).write(self._home)
        key_file = self._home / certificates.KEY_FILE
        if self._user is not None:
            os.chown(key_file, self._user, self._user)
        self.command += [
            "--ssl=on",
            f"--ssl_cert_file={self._home / certificates.CERTIFICATE_FILE}",
            f"--ssl_key_file={key_file}",
        ]
        self.tls_url = self.url.replace("sslmode=disable", "sslmode=verify-full")


class TlsValkey(Valkey):
    def __init__(self, directory, authority):
        super().__init__(directory)
        certificates.issue(authority, [LOOPBACK]).write(directory)
        tls_port = free_port()
        self.command += [
            *("--tls-port", str(tls_port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", directory / certificates.CERTIFICATE_FILE),
            *("--tls-key-file", directory / certificates.KEY_FILE),
        ]
        self.tls_url = f"rediss://{LOOPBACK}:{tls_port}/0"


@contextmanager
def serve_tcp(handle_connection, address=(LOOPBACK, 0)):
    """Call `handle_connection(socket)` in a thread for each connection. Yield the port."""
    server = socketserver.ThreadingTCPServer(address, lambda client, *_: handle_connection(client))
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def forward_connection(client, port):
    """Copy bytes between `client` and `port` on loopback until both directions end."""

    def copy_bytes(source, destination):
        with suppress(OSError):
            while chunk := source.recv(65536):
                destination.sendall(chunk)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_WR)

    with socket.create_connection((LOOPBACK, port)) as upstream:
        upload = threading.Thread(target=copy_bytes, args=(client, upstream), daemon=True)
        upload.start()
        copy_bytes(upstream, client)
        upload.join()


class EgressProxy:
    """An HTTP CONNECT proxy that requires a password and resolves every host to loopback."""

    def __init__(self):
        self.requested_hosts = []
        self.url = ""

    @contextmanager
    def serve(self):
        with serve_tcp(self._handle_connection) as port:
            self.url = f"http://maas:{PROXY_PASSWORD}@{LOOPBACK}:{port}"
            yield self

    def _handle_connection(self, client):
        with client.makefile("rb", buffering=0) as stream:
            lines = list(iter(lambda: stream.readline().decode().strip(), ""))
        host, _, port = lines[0].split()[1].rpartition(":")
        self.requested_hosts.append(host)
        if f"Proxy-Authorization: Basic {PROXY_CREDENTIALS}" not in lines:
            client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        forward_connection(client, int(port))

"""Cluster networking inside the loopback-only namespace: addresses, TCP proxies and DNS."""

import os
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import suppress
from ipaddress import ip_network

from maas_operator.sandbox.process import LOOPBACK

CLUSTER_NETWORK = ip_network("10.0.0.0/8")
POD_NETWORK = ip_network("10.244.0.0/16")
PROVIDER_NETWORK = ip_network("10.200.0.0/24")

_DNS_PORT = 53
_DNS_HEADER = struct.Struct("!HHHHHH")
_DNS_RESPONSE_FLAGS = 0x8580
_DNS_NXDOMAIN = 3
_DNS_TYPE_A = 1
# A pointer to the question's name, type A, class IN, a TTL of 5 s and a 4-byte address.
_DNS_ANSWER_PREFIX = struct.pack("!HHHIH", 0xC00C, _DNS_TYPE_A, 1, 5, 4)


def configure_network(directory):
    """Make CLUSTER_NETWORK local, and point this process and its children at `DnsServer`."""
    if "MAAS_OWN_NETWORK" not in os.environ:
        raise RuntimeError(
            "configure_network changes routes and mounts. Call keep_to_loopback first."
        )
    resolver_file = directory / "resolv.conf"
    resolver_file.write_text(f"nameserver {LOOPBACK}\n")
    subprocess.run(["ip", "route", "add", "local", str(CLUSTER_NETWORK), "dev", "lo"], check=True)
    subprocess.run(["mount", "--bind", resolver_file, "/etc/resolv.conf"], check=True)


class DnsServer(socketserver.UDPServer):
    """Answers A queries from `records`, which maps host names to IPv4 addresses."""

    def __init__(self):
        super().__init__((LOOPBACK, _DNS_PORT), None)
        self.records = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        query, connection = request
        connection.sendto(build_dns_response(query, self.records), client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def build_dns_response(query, records):
    labels, offset = [], _DNS_HEADER.size
    while length := query[offset]:
        labels.append(query[offset + 1 : offset + 1 + length].decode().lower())
        offset += 1 + length
    (query_id,) = struct.unpack_from("!H", query)
    (query_type,) = struct.unpack_from("!H", query, offset + 1)
    address = records.get(".".join(labels))
    has_answer = address is not None and query_type == _DNS_TYPE_A
    flags = _DNS_RESPONSE_FLAGS | (0 if address else _DNS_NXDOMAIN)
    header = _DNS_HEADER.pack(query_id, flags, 1, has_answer, 0, 0)
    answer = _DNS_ANSWER_PREFIX + socket.inet_aton(address) if has_answer else b""
    return header + query[_DNS_HEADER.size : offset + 5] + answer


class TcpProxy:
    """Forwards each connection at `address` to `target`, which may be reassigned."""

    def __init__(self, address, target):
        self.target = target
        self._listener = socket.create_server(address, backlog=1024)
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        """Refuse new connections. Established ones stay open."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._forward, args=[client], daemon=True).start()

    def _forward(self, client):
        with client, suppress(OSError), socket.create_connection(self.target) as upstream:
            response_thread = threading.Thread(
                target=_copy_stream, args=[upstream, client], daemon=True
            )
            response_thread.start()
            _copy_stream(client, upstream)
            response_thread.join()


def _copy_stream(source, destination):
    with suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


class TcpProxySet:
    def __init__(self):
        self._proxies = {}

    def update(self, targets):
        """Run exactly the proxies in `targets`, which maps listen addresses to target addresses."""
        for address in self._proxies.keys() - targets.keys():
            self._proxies.pop(address).close()
        for address, target in targets.items():
            if address not in self._proxies:
                self._proxies[address] = TcpProxy(address, target)
            self._proxies[address].target = target

    def close(self):
        self.update({})

"""A local OIDC issuer: discovery and signing keys over HTTPS, and tokens for anyone."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from maas_operator.kube import certificates, tls
from maas_operator.sandbox.process import LOOPBACK

CLIENT_ID = "maas"


class Issuer:
    """A context manager. A process trusts it when its SSL_CERT_FILE is `ca_file`."""

    def __init__(self, directory, authority=None, host=LOOPBACK):
        authority = authority or certificates.make_authority("issuer")
        authority.write(directory)
        self.ca_file = directory / certificates.CERTIFICATE_FILE
        self.up = True
        self.key_fetches = 0
        self._generation = 0
        self.rotate()
        self._server = ThreadingHTTPServer((LOOPBACK, 0), _Handler)
        self._server.issuer = self
        context = tls.in_memory(certificates.issue(authority, [host]))
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://{host}:{self._server.server_port}/realm"
        self.settings = {"issuerUrl": self.url, "clientId": CLIENT_ID}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def rotate(self):
        """Replaces the signing key."""
        self._generation += 1
        self.key = rsa.generate_private_key(65537, 2048)

    @property
    def key_id(self):
        return f"key-{self._generation}"

    def token(self, username, groups=(), **claims):
        """A claim given as None is left out."""
        usual = {
            "iss": self.url,
            "sub": f"id-of-{username}",
            "preferred_username": username,
            "groups": groups,
            "azp": CLIENT_ID,
            "aud": "account",
            "exp": int(time.time()) + 3600,
        }
        present = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(present, self.key, "RS256", headers={"kid": self.key_id})

    def document(self, path):
        if path.endswith("/.well-known/openid-configuration"):
            return {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.key_fetches += 1
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return {"keys": [public | {"kid": self.key_id, "alg": "RS256", "use": "sig"}]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        body = json.dumps(issuer.document(self.path)).encode() if issuer.up else b""
        self.send_response(200 if issuer.up else 503)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

"""Users at the gateway. Everything that they do and get goes into the journal."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import count
from urllib.parse import urlsplit

import urllib3

from hack.faults.journal import ApiKey, Call, Span
from hack.faults.site import insist
from maas_operator.sandbox.waiting import wait_for
from tests.support.key_service import bearer

STEADY, STANDING = "steady", "standing"
"""The namespace of the users who may always call, and their grant and subscription."""

_TIMEOUT_SECONDS = 60
_SMALL_WINDOW = 4096


def username(namespace, account):
    return f"system:serviceaccount:{namespace}:{account}"


class Clients:
    def __init__(self, site, journal):
        self._site, self._journal = site, journal
        self._tokens = {}
        self._numbers = count()

    def newcomer(self):
        """The key of a steady user whose counters are empty."""
        return self.mint(STEADY, f"user-{next(self._numbers)}", STANDING)

    def mint(self, namespace, account, subscription):
        user = username(namespace, account)
        if user not in self._tokens:
            self._tokens[user] = insist(self._site.cluster.token_for, namespace, account)
        body = {"name": "faults", "subscription": subscription}
        minted = self._until((201,), "POST", "/v1/api-keys", self._tokens[user], body).json()
        key = ApiKey(minted["id"], minted["key"], user, subscription)
        self._journal.give(key.right)
        self._journal.keys.append(key)
        return key

    def revoke(self, key):
        # 404 follows an attempt that took effect although its answer was lost.
        self._until((200, 204, 404), "DELETE", f"/v1/api-keys/{key.id}", self._tokens[key.user])
        self._journal.withdraw(key.right)

    def status_of(self, key):
        """What the key service has on record; None if it knows no such key."""
        found = self._until((200, 404), "GET", f"/v1/api-keys/{key.id}", self._tokens[key.user])
        return found.json().get("status")

    def call(self, key, model, random, *, output=0, script=(), stall=lambda phase: None):
        """With `output`, a stream of that many tokens. `stall` may hold up each phase."""
        # Far apart, so that neither an estimate nor another call's charge passes for this one's.
        tokens = 1000 * random.randint(50, 500)
        steady = key.user.startswith(username(STEADY, ""))
        call = Call(key, model, tokens, largest_estimate=50 + 4 * output, steady=steady)
        turns = [{"role": "user", "content": "Hello"}]
        body = json.dumps({"model": model, "messages": turns, "stream": bool(output)}).encode()
        script = {
            "input-tokens": tokens - (output or 1),
            "output-tokens": output or 1,
            **dict(script),
        }
        headers = {f"x-simulate-{name}": str(value) for name, value in script.items()}
        headers |= bearer(key.secret) | {"content-type": "application/json"}
        try:
            self._exchange(call, body, headers, stall)
        except (OSError, HTTPException) as error:
            call.detail = repr(error)
        call.span.close()
        self._journal.calls.append(call)
        return call

    def _exchange(self, call, body, headers, stall):
        gateway = urlsplit(self._site.sandbox.url)
        with closing(HTTPConnection(gateway.netloc)) as connection:
            connection.sock = socket.socket()
            # So that a client that does not read soon holds up those who write to it.
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SMALL_WINDOW)
            connection.sock.settimeout(_TIMEOUT_SECONDS)
            connection.sock.connect((gateway.hostname, gateway.port))
            path, half = f"/llm/{call.model}/v1/chat/completions", len(body) // 2
            connection.request("POST", path, body[:half], headers | {"content-length": len(body)})
            stall("sending")
            connection.send(body[half:])
            stall("waiting")
            response = connection.getresponse()
            call.status, call.refused = response.status, "x-ext-auth-reason" in response.headers
            stall("reading")
            reply = response.read()
        call.finished = call.status == 200 and b'"total_tokens":%d' % call.tokens in reply
        call.detail = "" if call.finished else reply[-200:].decode(errors="replace")

    def _until(self, statuses, method, path, token, body=None):
        """These users try again whenever the key service is away."""

        def attempt():
            span = Span()
            try:
                reply = urllib3.request(
                    *(method, self._site.sandbox.url + path),
                    json=body,
                    headers=bearer(token),
                    retries=False,
                    timeout=_TIMEOUT_SECONDS,
                )
                if reply.status in statuses:
                    return reply
                outcome = f"{reply.status} {reply.data[:200].decode(errors='replace')}"
            except urllib3.exceptions.HTTPError as error:
                outcome = repr(error)
            span.close()
            self._journal.failed_key_requests.append((span, f"{method} {path} got {outcome}"))
            return None

        return wait_for(attempt, f"{method} {path} to give one of {statuses}")

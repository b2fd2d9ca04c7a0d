"""The edits, the traffic and the watches that go on while faults are injected."""

import json
import threading
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from random import Random

import urllib3

from hack.faults.clients import STANDING, STEADY, Clients
from hack.faults.edits import MODELS, SHARED_MODELS, VISITOR_NAMES, VISITORS, Administrator
from hack.faults.journal import PolicyVersion
from maas_operator.dataplane.policies.targets import POLICY_KINDS, policy_key
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import KUADRANT_AUTH
from maas_operator.sandbox.waiting import wait_for
from tests.support import objects
from tests.support.key_service import bearer

_STEADY_CALLERS = 3
_CALLS_A_USER = 40
_REVOKED_KEYS_TRIED = 5


class Workload:
    def __init__(self, site, journal, seed):
        self._site, self._journal, self._seed = site, journal, seed
        self.clients = Clients(site, journal)
        self.administrator = Administrator(site.cluster, journal)
        self._stop = threading.Event()
        self._revoked = []

    def set_up(self):
        self.administrator.set_up()
        self._visitor_keys = [self.clients.mint(VISITORS, name, name) for name in VISITOR_NAMES]
        self._probe_key = self.clients.newcomer()
        for model in SHARED_MODELS:
            self.await_service(model)
        self._journal.calls.clear()
        self._journal.failed_key_requests.clear()
        self._probe_key = self.clients.newcomer()

    def await_service(self, model=SHARED_MODELS[0]):
        """Until several calls in a row succeed, and so every sidecar has had one."""
        call = partial(self.clients.call, self._probe_key, model, Random())
        wait_for(lambda: all(call().finished for _ in range(4)), "calls to succeed")

    @contextmanager
    def running(self):
        jobs = [
            *[self._call_steadily] * _STEADY_CALLERS,
            *(self._visit, self._edit, self._revoke_keys),
            *(partial(self._watch, kind) for kind in POLICY_KINDS),
        ]
        threads = [threading.Thread(target=self._work, args=pair) for pair in enumerate(jobs)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def _work(self, number, job):
        try:
            job(Random(f"{self._seed}/{number}"))
        except Exception:
            self._journal.mishaps.append(traceback.format_exc())

    def _every(self, seconds):
        while not self._stop.wait(seconds):
            yield

    def _call_steadily(self, random):
        """A new user follows each call of unknown cost, so that it can hide no lost charge."""
        left = 0
        for _ in self._every(0.15):
            if not left:
                key, left = self.clients.newcomer(), _CALLS_A_USER
            model, output = random.choice(SHARED_MODELS), random.choice((0, 5, 10))
            call = self.clients.call(key, model, random, output=output, script={"delay": 0.03})
            left = left - 1 if call.finished or call.refused else 0

    def _visit(self, random):
        """Callers who try their luck: with rights that come and go, and with revoked keys."""
        for _ in self._every(0.1):
            self.clients.call(random.choice(self._visitor_keys), random.choice(MODELS), random)
            if revoked := self._revoked[-_REVOKED_KEYS_TRIED:]:
                self.clients.call(random.choice(revoked), SHARED_MODELS[0], random)

    def _edit(self, random):
        for _ in self._every(0.7):
            self.administrator.edit(random)

    def _revoke_keys(self, random):
        """Each is used first, so that the sidecars have it in memory."""
        for _ in self._every(1):
            key = self.clients.newcomer()
            for _ in range(2):
                self.clients.call(key, SHARED_MODELS[0], random)
            self.clients.revoke(key)
            self._revoked.append(key)

    def _watch(self, kind, _):
        """Each watch starts with the policies as they are, whose UIDs tell of any gap."""
        cluster = self._site.cluster
        shared = {policy_key(kind, objects.model_key(model)) for model in SHARED_MODELS}
        standing = f"serviceaccounts:{STEADY}" if kind is KUADRANT_AUTH else f"-{STANDING}-"
        pool = urllib3.PoolManager(ca_certs=str(cluster.ca_file), retries=False, timeout=60)
        url = f"{cluster.server}{kind.collection()}?watch=true&timeoutSeconds=3"
        for _ in self._every(0.01):
            with suppress(urllib3.exceptions.HTTPError):
                reply = pool.request(
                    "GET", url, headers=bearer(cluster.token), preload_content=False
                )
                for event in map(json.loads, reply if reply.status == 200 else ()):
                    if event["type"] == "ERROR":
                        break
                    key, policy = Key.of(event["object"]), event["object"]
                    if key in shared or key.name.startswith("gateway-default-"):
                        has_part = key not in shared or standing in json.dumps(policy["spec"])
                        whole = has_part and event["type"] != "DELETED"
                        version = PolicyVersion(f"{kind} {key}", policy["metadata"]["uid"], whole)
                        self._journal.policy_versions.append(version)
                reply.close()
                continue
            self._stop.wait(0.2)

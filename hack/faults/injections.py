"""The faults. Each returns once the platform has got over it, and raises if it does not."""

import base64
import os
import signal
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import urllib3

from hack.faults.edits import SHARED_MODELS
from hack.faults.journal import noted_in
from hack.faults.site import KEY_SERVICES, SIDECARS, insist
from hack.faults.writes import OperatorWrites
from maas_operator.kube.certificates import CERTIFICATE_FILE, issue
from maas_operator.kube.lease import RENEW_SECONDS
from maas_operator.platform.trust import authority_secret
from maas_operator.resources.base import Key
from maas_operator.resources.kinds import DEPLOYMENT, SECRET
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.process import LOOPBACK
from maas_operator.sandbox.sandbox import SETTINGS
from maas_operator.sandbox.waiting import wait_for

_LONG_STREAM = 8000
"""Tokens: more than Envoy buffers for a client."""


class Injector:
    def __init__(self, site, journal, workload):
        self._site, self._journal, self._workload = site, journal, workload
        self._cluster, self._sandbox = site.cluster, site.sandbox

    def kill_leader(self, random):
        leader, _ = self._interrupt_leader(random, signal.SIGKILL)
        leader.kill()
        leader.start()
        self._await_leader()

    def freeze_leader(self, random):
        leader, standby = self._interrupt_leader(random, signal.SIGSTOP)
        try:
            writes = OperatorWrites(self._site)
            wait_for(lambda: any(one.by is standby for one in writes.news()), "the standby to lead")
            time.sleep(random.uniform(0, RENEW_SECONDS))
        finally:
            os.kill(leader.pid, signal.SIGCONT)
        leader.wait_ready()

    def roll_operators(self, _):
        first, second = self._site.operators
        for leaving, staying in ((first, second), (second, first)):
            insist(staying.register_webhooks)
            if code := leaving.stop():
                raise SandboxError(f"{leaving.name} ended with code {code} on SIGTERM.")
            leaving.start()
        self._await_leader()

    def restart_api_server(self, random):
        with noted_in(self._journal.api_outages):
            _bring_down(self._cluster.apiserver, random)
            self._cluster.apiserver.start()

    def compact_etcd(self, _):
        flags = dict(str(flag).partition("=")[::2] for flag in self._cluster.etcd.command)
        post = partial(urllib3.request, "POST", timeout=60)
        url = flags["--listen-client-urls"]

        def compacted():
            revision = post(f"{url}/v3/maintenance/status", json={}).json()["header"]["revision"]
            request = {"revision": revision, "physical": True}
            return post(f"{url}/v3/kv/compaction", json=request).status == 200

        wait_for(compacted, "etcd to have a new revision to compact")

    def kill_sidecar(self, random):
        with noted_in(self._journal.outages):
            pod = self._kill_pod(SIDECARS, random)
            self._workload.await_service()
        self._site.await_pods(SIDECARS, gone=[pod])

    def kill_key_service(self, random):
        with noted_in(self._journal.outages):
            self._site.await_pods(KEY_SERVICES, gone=[self._kill_pod(KEY_SERVICES, random)])
            self._await_recovery()

    def roll_sidecars(self, _):
        self._roll(SIDECARS)

    def roll_key_service(self, _):
        self._roll(KEY_SERVICES)

    def restart_postgres(self, random):
        self._restart(self._sandbox.postgres, random)

    def restart_valkey(self, random):
        self._restart(self._sandbox.valkey, random)

    def kill_sidecar_without_valkey(self, random):
        """The calls that end in between have nowhere to be charged but the sidecar's memory."""
        with noted_in(self._journal.outages):
            _bring_down(self._sandbox.valkey, random)
            time.sleep(1)
            pod = self._kill_pod(SIDECARS, random)
            self._sandbox.valkey.start()
            self._workload.await_service()
        self._site.await_pods(SIDECARS, gone=[pod])

    def rotate_certificates(self, _):
        for operator in self._site.operators:
            issue(operator.authority, [LOOPBACK]).write(operator.cert_dir)
        self._reissue(*map(_serving_secret, (SIDECARS, KEY_SERVICES)))

    def replace_authority(self, _):
        """Until each server and its clients have the same CA again, handshakes fail."""
        with noted_in(self._journal.outages):
            self._reissue(authority_secret(SETTINGS))
            self._await_recovery()

    def stall_backend(self, random):
        gate, seconds = self._site.backend.gate(), random.uniform(1, 3)
        script = {"gate": gate.name, "gate-after": random.randrange(5)}

        def stall(phase):
            if phase == "waiting":
                time.sleep(seconds)
                gate.open()

        self._lone_call(random, output=random.choice((0, 10)), script=script, stall=stall)

    def stall_client(self, random):
        stalled, seconds = random.choice(("sending", "reading")), random.uniform(1, 3)
        self._lone_call(
            random,
            output=_LONG_STREAM if stalled == "reading" else 10,
            stall=lambda phase: time.sleep(seconds if phase == stalled else 0),
        )

    def _lone_call(self, random, **how):
        clients = self._workload.clients
        clients.call(clients.newcomer(), random.choice(SHARED_MODELS), random, **how)

    def _await_leader(self):
        writes = OperatorWrites(self._site)
        return wait_for(lambda: [one for one in writes.news() if one.holds_lease], "a leader")[
            -1
        ].by

    def _interrupt_leader(self, random, interruption):
        """Signals it as soon as the API server has seen one of a burst's writes."""
        leader = self._await_leader()
        (standby,) = (one for one in self._site.operators if one is not leader)
        insist(standby.register_webhooks)  # As its Service would, once the leader is unready.
        writes = OperatorWrites(self._site)
        with ThreadPoolExecutor(1) as background:
            burst = background.submit(self._workload.administrator.burst, random)
            wait_for(lambda: any(not one.is_lease for one in writes.news()), "a write")
            os.kill(leader.pid, interruption)
            burst.result()
        return leader, standby

    def _kill_pod(self, deployment, random):
        pod = random.choice(self._site.pods(deployment))
        os.kill(pod.pid, signal.SIGKILL)
        wait_for(lambda: pod not in self._site.pods(deployment), "the kubelet to notice")
        wait_for(lambda: self._sandbox.surroundings.proxy.settled, "Envoy to notice")
        return pod

    def _roll(self, deployment):
        """As `kubectl rollout restart` does."""
        old = self._site.pods(deployment)
        stamp = {"annotations": {"kubectl.kubernetes.io/restartedAt": str(time.time())}}
        insist(
            self._cluster.patch, DEPLOYMENT, deployment, {"spec": {"template": {"metadata": stamp}}}
        )
        self._site.await_pods(deployment, gone=old)

    def _restart(self, server, random):
        with noted_in(self._journal.outages):
            _bring_down(server, random)
            time.sleep(random.uniform(0, 1))
            server.start()
            self._await_recovery()

    def _await_recovery(self):
        self._site.await_key_service()
        self._workload.clients.newcomer()
        self._workload.await_service()

    def _reissue(self, *secrets):
        """Deletes the Secrets, and waits until every pod presents a new certificate."""
        old = {one: self._stored_certificate(one) for one in (SIDECARS, KEY_SERVICES)}
        for secret in secrets:
            insist(self._cluster.delete, SECRET, secret)

        def renewed(deployment):
            stored = self._stored_certificate(deployment)
            ports = (next(iter(pod.ports.values())) for pod in self._site.pods(deployment))
            presented = (ssl.get_server_certificate((LOOPBACK, port), timeout=60) for port in ports)
            return stored not in ("", old[deployment]) and all(one == stored for one in presented)

        for deployment in old:
            wait_for(partial(renewed, deployment), f"a new certificate at {deployment}")

    def _stored_certificate(self, deployment):
        secret = insist(self._cluster.get, SECRET, _serving_secret(deployment))
        return base64.b64decode(secret["data"][CERTIFICATE_FILE]).decode() if secret else ""


def _serving_secret(deployment):
    return Key(deployment.namespace, f"{deployment.name}-serving-cert")


def _bring_down(server, random):
    random.choice((server.stop, server.kill))()


class Fault(NamedTuple):
    inject: Callable
    weight: int
    occupies: frozenset
    """Faults overlap in time unless they occupy the same part."""

    @property
    def name(self):
        return self.inject.__name__.replace("_", " ")


def _fault(inject, weight, *occupies):
    return Fault(inject, weight, frozenset(occupies))


# A roll shares no time with an outage, which would excuse the requests that it fails.
FAULTS = (
    _fault(Injector.kill_leader, 3, "operators"),
    _fault(Injector.freeze_leader, 3, "operators"),
    _fault(Injector.roll_operators, 1, "operators"),
    _fault(Injector.restart_api_server, 2, "api server"),
    _fault(Injector.compact_etcd, 6, "etcd"),
    _fault(Injector.kill_sidecar, 3, "data path"),
    _fault(Injector.kill_key_service, 1, "data path"),
    _fault(Injector.roll_sidecars, 2, "data path", "api server"),
    _fault(Injector.roll_key_service, 1, "data path", "api server"),
    _fault(Injector.restart_postgres, 5, "data path"),
    _fault(Injector.restart_valkey, 5, "data path"),
    _fault(Injector.kill_sidecar_without_valkey, 1, "data path"),
    _fault(Injector.rotate_certificates, 4, "data path"),
    _fault(Injector.replace_authority, 1, "data path"),
    _fault(Injector.stall_backend, 6, "backend"),
    _fault(Injector.stall_client, 6, "client"),
)

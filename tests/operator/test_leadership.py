"""One writer at a time, also beside the Go controller."""

import os
import signal
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
import urllib3

from maas_operator.controller.process import LEASE_NAME, USER_AGENT
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from maas_operator.resources.labels import CONTROLLER
from maas_operator.sandbox.operator import NAMESPACE, Operator
from tests.support.audit import Audit
from tests.support.objects import subscription
from tests.support.proxy import FaultyProxy
from tests.support.scene import logged, operator_writes
from tests.support.waiting import wait_until

LEASE = Key(NAMESPACE, LEASE_NAME)


@pytest.fixture
def replica(scene, request):
    with ExitStack() as running:

        def start(name, **options):
            name = f"{request.node.name[:30]}-{name}"
            return running.enter_context(
                Operator(scene.cluster, "--leader-elect", name=name, **options)
            )

        yield start


def metric(operator, name):
    lines = urllib3.request("GET", operator.metrics_url).data.decode().splitlines()
    return sum(float(line.rsplit(" ", 1)[1]) for line in lines if line.startswith(name))


def leads(operator):
    return metric(operator, "maas_operator_leader")


def moment(operator, message):
    return next(
        line["ts"] for line in logged(operator, "info", "warning") if message in line["msg"]
    )


def set_limit(scene, model, limit):
    scene.cluster.apply(subscription(model, model, rates=[(limit, "1m")]))


def test_a_standby_serves_webhooks_then_takes_over_without_rewriting(scene, replica):
    first = replica("first")
    scene.publish("handover")
    second = replica("second")
    stray = subscription(f"{NAMESPACE}/stray", "handover")
    reply = urllib3.PoolManager(ca_cert_data=second.authority.certificate.decode()).request(
        "POST",
        f"{second.webhook_url}/validate-maas-opendatahub-io-v1alpha1-maassubscription",
        json={"request": {"uid": "1", "object": stray}},
    )
    assert reply.json()["response"]["allowed"] is False
    assert (leads(first), leads(second), metric(second, "maas_operator_writes_total")) == (1, 0, 0)

    audit = Audit(scene.cluster)
    assert first.stop() == 0
    wait_until(lambda: leads(second))
    set_limit(scene, "handover", 7)
    wait_until(lambda: scene.limits("handover") == {"handover": 7})
    assert [w.resource for w in operator_writes(audit) if w.namespace == "llm"] == [
        "tokenratelimitpolicies"
    ]


def test_a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes(scene, replica):
    frozen = replica("frozen")
    scene.publish("frozen")
    standby = replica("standby")
    written = metric(frozen, 'maas_operator_writes_total{kind="TokenRateLimitPolicy"')
    os.kill(frozen.pid, signal.SIGSTOP)
    try:
        set_limit(scene, "frozen", 7)
        wait_until(lambda: scene.limits("frozen") == {"frozen": 7})
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
    wait_until(lambda: not leads(frozen))
    assert metric(frozen, 'maas_operator_writes_total{kind="TokenRateLimitPolicy"') == written
    assert leads(standby)


def test_a_leader_that_cannot_renew_stops_before_another_starts(scene, replica):
    with FaultyProxy(scene.cluster) as proxy:
        cut_off = replica("cut-off", kubeconfig=proxy.kubeconfig_for(NAMESPACE, CONTROLLER))
        wait_until(lambda: leads(cut_off))
        standby = replica("standby")
        proxy.refuse = lambda request: "/leases" in request.path and 503
        wait_until(lambda: leads(standby))
        assert moment(cut_off, "lost the Lease") < moment(standby, "became the leader")
        proxy.refuse = lambda request: None
        standby.stop()
        wait_until(lambda: leads(cut_off))
        cut_off.stop()


def test_the_go_controllers_lease_is_respected(scene, replica):
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    held = {"holderIdentity": "go", "leaseDurationSeconds": 3600, "renewTime": renewed}
    scene.cluster.ensure_namespace(NAMESPACE)
    scene.cluster.apply(kinds.LEASE.new(LEASE, spec=held))
    audit = Audit(scene.cluster)
    ours = replica("ours")

    # More looks than our own Lease's duration takes.
    wait_until(lambda: sum(c.resource == "leases" for c in audit.calls(USER_AGENT)) > 40)
    assert audit.writes(USER_AGENT) == []
    scene.cluster.patch(kinds.LEASE, LEASE, {"spec": {"holderIdentity": ""}})
    wait_until(lambda: leads(ours))

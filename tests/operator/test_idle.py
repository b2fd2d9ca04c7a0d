"""An operator with nothing to do writes nothing."""

from maas_operator.controller.process import USER_AGENT
from maas_operator.kube.lease import RENEW_SECONDS
from maas_operator.resources import kinds
from maas_operator.resources.base import Key
from tests.support.audit import Audit
from tests.support.objects import HOME
from tests.support.scene import logged, operator_writes
from tests.support.waiting import wait_until


def renewals(audit):
    return len(audit.writes(USER_AGENT, "leases"))


def test_a_restart_and_an_idle_minute_write_only_the_lease(scene, operator):
    scene.publish("calm")

    def settled():
        audit = Audit(scene.cluster)
        wait_until(lambda: renewals(audit) >= 4)
        return not operator_writes(audit)

    wait_until(settled)
    assert scene.cluster.get(kinds.TENANT, Key(HOME, "default-tenant"))
    audit = Audit(scene.cluster)
    operator.restart()
    wait_until(lambda: renewals(audit) > 60 / RENEW_SECONDS + 2, timeout=180)

    assert operator_writes(audit) == []
    assert logged(operator, "warning", "error") == []
    assert [call for call in audit.calls(USER_AGENT) if call.code == 403] == []

"""An API server that answers 429 for a whole minute."""

import time

from maas_operator.resources.labels import CONTROLLER
from maas_operator.sandbox.operator import NAMESPACE, Operator
from maas_operator.sandbox.process import answers
from tests.support.objects import grant
from tests.support.proxy import FaultyProxy
from tests.support.waiting import wait_until

MINUTE = 60


def test_the_operator_backs_off_and_resumes(scene):
    with FaultyProxy(scene.cluster) as proxy:
        kubeconfig = proxy.kubeconfig_for(NAMESPACE, CONTROLLER)
        with Operator(scene.cluster, "--leader-elect", kubeconfig=kubeconfig) as operator:
            scene.publish("busy")
            extra = scene.cluster.apply(grant("extra", "busy", groups=["leavers"]))
            scene.reaches(extra, "Active")
            end = time.monotonic() + MINUTE
            arrivals = {}

            def refuse(request):
                arrivals.setdefault(request.path_qs, []).append(time.monotonic())
                return time.monotonic() < end and 429

            proxy.refuse = refuse
            wait_until(lambda: not answers(f"{operator.probe_url}/readyz"))
            assert "leavers" in scene.members("busy")
            scene.edit(extra, {"metadata": {"finalizers": None}})
            scene.remove(extra)

            wait_until(lambda: "leavers" not in scene.members("busy"), 2 * MINUTE)
            wait_until(lambda: answers(f"{operator.probe_url}/readyz"))
    # The server asked for a second's pause after each refusal.
    repeats = {path: sum(at < end for at in arrivals[path]) for path in arrivals if "?" in path}
    assert any(repeats.values())
    assert {path: count for path, count in repeats.items() if count > MINUTE + 5} == {}

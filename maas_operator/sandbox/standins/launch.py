"""Stand-ins in a process of their own, chosen one by one. They carry no traffic."""

from typing import Literal, get_args

from maas_operator.sandbox.cluster import Cluster
from maas_operator.sandbox.process import PYTHON_MODULE, Child, accepts, free_port

Name = Literal["kserve", "gateway", "kuadrant", "deployments"]


def stand_ins(cluster: Cluster, *names: Name | Literal["compact-kuadrant"]) -> Child:
    """A child that plays the named neighbours, or all of them.

    `compact-kuadrant` replaces `kuadrant` where the policies exceed what the real one can store.
    """
    chosen = names or get_args(Name)
    port = free_port()
    return Child(
        "-".join(chosen),
        [*PYTHON_MODULE, "maas_operator.sandbox.standins", str(port), *chosen],
        cluster.directory,
        ready=lambda: accepts(port),
        env={"KUBECONFIG": str(cluster.kubeconfig)},
    )

import json
import subprocess

import pytest
import yaml

from hack.install.chart import CHART
from hack.install.project import ROOT
from maas_operator.sandbox import programs


class Helm:
    def __init__(self, home):
        self._home = home

    def __call__(self, *arguments, cluster=None, values=None, check=True):
        kubeconfig = cluster.kubeconfig if cluster else self._home / "no-cluster"
        result = subprocess.run(
            [programs.locate(programs.HELM), *arguments, *(["--values=-"] if values else [])],
            input=json.dumps(values),
            env={"HOME": str(self._home), "KUBECONFIG": str(kubeconfig)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def release(self, verb, cluster, namespace, *flags, **options):
        place = "maas", ROOT / CHART, f"--namespace={namespace}"
        return self(verb, *place, *flags, cluster=cluster, **options)

    def template(self, namespace="opendatahub", *flags, **values):
        text = self.release("template", None, namespace, *flags, values=values).stdout
        return list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))


@pytest.fixture(scope="session")
def helm(tmp_path_factory):
    return Helm(tmp_path_factory.mktemp("helm"))

import json
from itertools import count

import pytest
from typer.testing import CliRunner

from maas_operator.cli.main import app
from maas_operator.resources.manifests import to_yaml


class Commands:
    """Runs the executable's commands in this process. A traceback fails the test."""

    def __call__(self, *arguments, stdin=None, **env):
        words = list(map(str, arguments))
        env = {"COLUMNS": "200", "KUBECONFIG": "/dev/null"} | env
        return CliRunner().invoke(app, words, input=stdin, env=env, catch_exceptions=False)

    def json(self, *arguments, **env):
        result = self(*arguments, "-o", "json", **env)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)


@pytest.fixture(scope="session")
def maas():
    return Commands()


@pytest.fixture
def saved(tmp_path):
    """Writes manifests to a new file, and gives its path."""
    numbers = count()

    def save(*manifests):
        path = tmp_path / f"{next(numbers)}.yaml"
        path.write_text(to_yaml(manifests))
        return path

    return save

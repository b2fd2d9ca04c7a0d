"""The executables as a shell and kubectl meet them."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from maas_operator.cli.main import app
from maas_operator.sandbox import programs
from tests.support.objects import grant, model_ref

SCRIPTS = Path(sys.executable).parent
COMMANDS = list(typer.main.get_command(app).commands)


def run(*command, **env):
    env = {"PATH": f"{SCRIPTS}{os.pathsep}{os.defpath}", "KUBECONFIG": os.devnull} | env
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_80_columns_and_cuts_nothing(maas, command):
    result = maas(*command.split(), "--help", COLUMNS="80")
    assert result.exit_code == 0
    for line in result.stdout.splitlines()[1:]:
        assert len(line) <= 80
        assert not re.search(r"\w(\.\.\.|…|-)$", line)


def test_help_imports_no_server_and_no_model():
    imported = run(
        sys.executable, "-X", "importtime", "-m", "maas_operator", "explain", "-h"
    ).stderr
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "maas_operator.cli.explain" in modules
    heavy = {"kopf", "kubernetes", "aiohttp", "fastapi", "ngh2", "maas_operator.resources"}
    assert not modules & heavy


def test_an_ascii_locale_changes_nothing(saved):
    site = saved(model_ref("m"), grant("g", "m", groups=["Équipe"]))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Équipe" in run("maas-operator", "render", site, **ascii_only).stdout


def test_kubectl_runs_the_plugin(saved):
    kubectl = programs.locate(programs.KUBECTL)
    result = run(kubectl, "maas", "explain", "-f", saved(model_ref("m")), "-m", "m")
    assert (result.returncode, result.stdout[:30]) == (1, "Refused: nobody can call llm/m")
    assert run(kubectl, "maas", "diff", "-h").stdout.startswith("Usage: kubectl maas diff")
    offers = run(kubectl, "__complete", "maas", "diff", "-o", "m").stdout
    assert offers.split() == ["markdown", ":4"]


def test_the_shell_completes_flags():
    words = {"COMP_WORDS": "maas-operator explain --sub", "COMP_CWORD": "2"}
    offered = run("maas-operator", _MAAS_OPERATOR_COMPLETE="complete_bash", **words).stdout
    assert offered.split() == ["--subscription"]


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_told_otherwise(saved, env, coloured):
    ours, theirs = pty.openpty()
    command = [SCRIPTS / "maas-operator", "explain", "-f", saved(model_ref("m")), "-m", "m"]
    subprocess.run(command, env=env, stdout=theirs, check=False)
    output = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"Refused" in output
    assert (b"\x1b[31m" in output) == coloured


@pytest.mark.parametrize("content", [None, "", "[", "just text", "clusters: 3\ncontexts: [1]"])
def test_an_unusable_kubeconfig_is_named(maas, tmp_path, content):
    kubeconfig = tmp_path / "config"
    if content is not None:
        kubeconfig.write_text(content)
    result = maas("status", "--kubeconfig", kubeconfig)
    assert result.exit_code == 2
    assert result.stderr.startswith("error: cannot use the kubeconfig")

"""The manual's manifests are accepted, its commands parse, and its links lead somewhere."""

import re
import shlex
import textwrap

import pytest
import typer
import yaml

from hack.install.project import ROOT
from maas_operator.cli.main import app
from maas_operator.dataplane.pipeline import config
from maas_operator.resources.manifests import read_manifests, to_yaml

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def extract_manifests(language, text):
    heredocs = re.findall(r"-f - *<<-? *'?EOF'?\n(.*?)^EOF", text, re.M | re.S)
    return [
        document
        for source in ([text] if language == "yaml" else heredocs)
        for document in yaml.safe_load_all(source)
        if isinstance(document, dict) and "apiVersion" in document
    ]


def extract_commands(_language, text):
    pattern = rf"(?:maas-operator|kubectl maas) ({'|'.join(COMMANDS)}) ([^|>&;#\n]*)"
    return re.findall(pattern, text.replace("\\\n", ""))


def collect_code_blocks(extract):
    """Return one test case for each code block in which `extract` finds something."""
    cases = []
    for page in PAGES:
        source = page.read_text()
        for block in re.finditer(r"^ *```(\w*)\n(.*?)^ *```", source, re.M | re.S):
            if extracted := extract(block[1], textwrap.dedent(block[2])):
                line_number = source.count("\n", 0, block.start()) + 1
                cases.append(pytest.param(extracted, id=f"{page.relative_to(ROOT)}:{line_number}"))
    assert cases, f"{extract.__name__} matches no code block"
    return cases


def collect_links():
    """Return one test case for each page that has relative links."""
    pattern = r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]*))?\)"
    return [
        pytest.param(page, links, id=str(page.relative_to(ROOT)))
        for page in PAGES
        if (links := re.findall(pattern, page.read_text()))
    ]


def list_anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("manifests", collect_code_blocks(extract_manifests))
def test_documented_manifests_are_accepted(cluster, manifests):
    for manifest in manifests:
        if manifest["kind"] == "PayloadProcessorConfig":
            assert config.parse(to_yaml([manifest])).plugins
            continue
        read_manifests([("block.yaml", to_yaml([manifest]).encode())])
        cluster.ensure_namespace(manifest["metadata"].get("namespace", "default"))
        assert cluster.apply(manifest, dry_run=True)["kind"] == manifest["kind"]


@pytest.mark.parametrize("commands", collect_code_blocks(extract_commands))
def test_documented_commands_use_existing_flags(commands):
    for name, arguments in commands:
        parameters = COMMANDS[name].params
        known = {flag for param in parameters for flag in (*param.opts, *param.secondary_opts)}
        words = shlex.split(arguments)
        used = {word.partition("=")[0] for word in words if re.match(r"--?\w", word)}
        assert used <= known | {"--help", "-h"}


@pytest.mark.parametrize(("page", "links"), collect_links())
def test_relative_links_resolve(page, links):
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_every_alert_has_its_runbook_entry():
    groups = yaml.safe_load((ROOT / "manifests/chart/files/alerts.yaml").read_text())["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        path, anchor = rule["annotations"]["runbook"].split("#")
        assert anchor == rule["alert"].lower()
        assert anchor in list_anchors(ROOT / path)

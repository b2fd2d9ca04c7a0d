"""Manifests as people save them."""

import codecs
import json

import pytest
import yaml

from maas_operator.dataplane.external.destination_rules import FALLBACK_RULE_NAME
from maas_operator.dataplane.external.upstreams import get_mesh_object_name
from maas_operator.resources.base import Key
from maas_operator.resources.documents import MAX_FILE_BYTES
from maas_operator.resources.manifests import to_yaml
from tests.sandbox.deployment import openai_model
from tests.support.objects import grant, model_ref, service, subscription

OBJECTS = [
    service("granite"),
    model_ref("granite"),
    *openai_model("gpt")[1:],
    grant("staff", "granite", "gpt", groups=["Équipe 😀", "2027-01-02", "no"]),
    subscription("free", "granite", "gpt", groups=["Équipe 😀"]),
]
PLAIN = to_yaml(OBJECTS)
UNRELATED = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec: {replicas: many}
---
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [a.yaml]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {port: 8080}
---
apiVersion: v1
kind: Service
metadata: {generateName: web-}
---
apiVersion: example.com/v1
kind: Tenant
metadata: {name: other}
---
"""


def as_list(items):
    return {"apiVersion": "v1", "kind": "List", "items": items, "metadata": {"resourceVersion": ""}}


def as_stored(number, raw):
    server = {
        "uid": f"00000000-0000-0000-0000-{number:012}",
        "resourceVersion": "12",
        "generation": 3,
        "creationTimestamp": "2027-01-02T03:04:05Z",
        "finalizers": ["maas.opendatahub.io/cleanup"],
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(raw)},
        "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {}}}],
    }
    return raw | {"metadata": raw["metadata"] | server, "status": {"phase": "Failed"}}


FORMS = {
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "byte-order mark": codecs.BOM_UTF8 + PLAIN.encode(),
    "joined files with marks": b"---\n".join(to_yaml([o]).encode("utf-8-sig") for o in OBJECTS),
    "utf-16": PLAIN.encode("utf-16"),
    "empty documents": f"---\n---\n{PLAIN}---\n# nothing\n---\n".encode(),
    "comments": PLAIN.replace("spec:\n", "spec:  # why\n# more\n").encode(),
    "anchors": yaml.safe_dump_all(OBJECTS).encode(),
    "whole numbers": PLAIN.replace("100", "100.0", 1).replace("100\n", "1e2\n").encode(),
    "merge keys": PLAIN.replace("  name: free\n", "  <<: {name: free}\n").encode(),
    "unrelated kinds": (UNRELATED + PLAIN).encode(),
    "repeated": f"{PLAIN}---\n{PLAIN}".encode(),
    "list": to_yaml([as_list(OBJECTS)]).encode(),
    "kubectl get": to_yaml([as_list([as_stored(*one) for one in enumerate(OBJECTS)])]).encode(),
    "json": json.dumps(as_list(OBJECTS)).encode(),
    "json with tabs": json.dumps(as_list(OBJECTS), indent="\t", ensure_ascii=False).encode(),
    "json with a mark": json.dumps(as_list(OBJECTS)).encode("utf-8-sig"),
    "json in utf-16": json.dumps(as_list(OBJECTS)).encode("utf-16"),
    "json stream": "\n".join(json.dumps(one, indent=2) for one in OBJECTS).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(maas, saved, tmp_path, form):
    plain, variant = saved(*OBJECTS), tmp_path / "variant"
    variant.write_bytes(FORMS[form])
    assert form != "anchors" or b"*id001" in FORMS[form]
    for command in ["render"], ["explain", "-u", "ann", "-g", "Équipe 😀", "-f"]:
        wanted, result = maas(*command, plain), maas(*command, variant)
        assert (result.exit_code, result.stdout) == (0, wanted.stdout), result.stderr
        assert "granite" in result.stdout
    result = maas("diff", variant, "--from", plain, "--generated")
    assert (result.exit_code, result.stdout) == (0, "No changes.\n")


def test_render_gives_one_list_as_json(maas):
    listing = maas.json("render", "-", stdin=PLAIN)
    assert listing["items"] == list(yaml.safe_load_all(maas("render", "-", stdin=PLAIN).stdout))
    assert (listing["kind"], listing["apiVersion"]) == ("List", "v1")
    names = {item["metadata"]["name"] for item in listing["items"]}
    assert names == {
        "gpt",
        FALLBACK_RULE_NAME,
        get_mesh_object_name(Key("llm", "gpt")),
        *(f"maas-{p}-{m}" for p in ("auth", "trlp") for m in ("gpt", "granite")),
    }


def test_a_folder_is_read_to_any_depth_but_for_hidden_and_other_files(maas, tmp_path):
    for name, text in {"a/b/all.YML": PLAIN, ".git/x.yaml": "[", "notes.md": "["}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert maas("render", tmp_path).stdout == maas("render", "-", stdin=PLAIN).stdout != ""


def test_the_namespace_flag_fills_in(maas, saved):
    homeless = model_ref("m")
    del homeless["metadata"]["namespace"]
    policy, _ = maas.json("render", saved(homeless, grant("g", "m")), "-n", "llm")["items"]
    assert policy["metadata"]["namespace"] == "llm"


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
LAST = "bad.yaml, document 7 (MaaSSubscription models-as-a-service/free): "
MISTAKES = {
    "misspelled field": (
        PLAIN.replace("owner:", "ownr:"),
        LAST + "spec.ownr: unknown field",
    ),
    "misspelled top field": (PLAIN + "sepc: {}\n", LAST + "sepc: unknown field"),
    "misspelled metadata": (
        PLAIN.replace("  name: free\n  namespace:", "  name: free\n  namspace:"),
        "metadata.namspace: unknown field",
    ),
    "bad value": (PLAIN.replace("1m", "1d"), "spec.modelRefs[0].tokenRateLimits[0].window"),
    "quoted number": (PLAIN.replace("100", "'100'"), "limit: should be a valid integer"),
    "bare no": (PLAIN.replace("'no'", "no"), "should be text (got False); put it in quotes"),
    "misspelled kind": (PLAIN.replace("MaaSSubscription", "MaasSubscription"), "has no MaasSub"),
    "wrong version": (PLAIN.replace("io/v1alpha1", "io/v1"), "served as maas.opendatahub.io/v1a"),
    "missing separator": (PLAIN.replace("---\n", ""), "'apiVersion' appears twice"),
    "two versions": (f"{PLAIN}---\n{PLAIN.replace('100', '5')}", "differs from that in"),
    "tab": (PLAIN.replace("  name: free", "\tname: free"), "indent with spaces"),
    "not an object": ("- 1\n", "bad.yaml, document 1: not a Kubernetes object"),
    "python tag": ("!!python/object/apply:os.getcwd []", "bad.yaml: line 1"),
    "wrong tag": ("a: !!bool maybe\n", "bad.yaml: "),
    "endless alias": ("&a [*a]", "bad.yaml: its aliases"),
    "alias bomb": (BOMB, "bad.yaml: its aliases"),
    "text bomb": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 10_000}]", "bad.yaml: its aliases"),
    "deep": ("- " * 100_000, "bad.yaml: nested more than"),
    "deep json": ('{"a":' * 100_000, "bad.yaml: nested more than"),
    "broken json": ('{"kind": "List",\n"items": [}', "bad.yaml: line 2"),
    "repeated json key": ('{"kind": "List", "kind": "List"}', "'kind' appears twice"),
    "escape in a field": (PLAIN + '"\\e[2J": 1\n', "\\x1b[2J: unknown field"),
    "latin-1": (PLAIN.replace(" \\U0001F600", "").encode("latin-1", "ignore"), "as UTF-8"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_place(maas, saved, tmp_path, mistake):
    content, message = MISTAKES[mistake]
    bad = tmp_path / "bad.yaml"
    bad.write_bytes(content if isinstance(content, bytes) else content.encode())
    for *command, code in (
        ("render", 1),
        ("explain", "-u", "ann", "-f", 2),
        ("diff", saved(), "--from", 2),
    ):
        result = maas(*command, bad)
        assert (result.exit_code, result.stdout) == (code, "")
        assert message in result.stderr


def test_every_mistake_of_every_file_is_named_at_once(maas, saved):
    first, second = subscription("a", "m", rates=[(0, "1x")]), grant("b", "m", groups=[])
    assert len(maas("render", saved(first), saved(second)).stderr.splitlines()) == 3


def test_a_backend_that_no_object_could_be_gets_no_policy(maas, saved):
    result = maas("render", saved(model_ref("m", backend="m\n"), grant("g", "m")))
    assert (result.stdout, "model llm/m gets no policies" in result.stderr) == ("", True)


def test_an_empty_file_is_remarked_on(maas, saved):
    assert "note: no object of a kind" in maas("render", saved()).stderr


def test_unusable_paths(maas, tmp_path):
    assert "no .yaml, .yml, .json file" in maas("render", tmp_path).stderr
    assert "gone.yaml: No such file" in maas("render", tmp_path / "gone.yaml").stderr
    with (tmp_path / "huge.yaml").open("wb") as huge:
        huge.truncate(100 * MAX_FILE_BYTES)
    assert "huge.yaml: larger than 32 MiB" in maas("render", tmp_path).stderr

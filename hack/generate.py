"""Writes every generated file. With --check, only says which are out of date."""

import argparse
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

from hack import reference
from hack.install import chart, forms
from hack.install.project import ROOT, generated_yaml
from maas_operator.resources.crds import definitions


def crd_files():
    for definition in definitions():
        yield f"crds/{definition['metadata']['name']}.yaml", generated_yaml(definition)


def protobuf_files():
    source = ROOT / "maas_operator/dataplane/extproc/wire.proto"
    with tempfile.TemporaryDirectory() as out:
        if protoc.main(
            ["protoc", f"-I{ROOT}", f"--python_out={out}", f"--pyi_out={out}", str(source)]
        ):
            sys.exit(f"protoc refused {source}")
        for path in Path(out).rglob("*.py*"):
            yield str(path.relative_to(out)), path.read_text()


# Each yields (path, text). Files in WHOLE_FOLDERS that none yields are removed.
SOURCES = (crd_files, protobuf_files, chart.files, forms.files, reference.files)
WHOLE_FOLDERS = ("crds", chart.GENERATED, forms.BUNDLE, reference.FOLDER)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    present = (path for folder in WHOLE_FOLDERS for path in (ROOT / folder).rglob("*.*"))
    wanted = dict.fromkeys(filter(Path.is_file, present))
    wanted |= {ROOT / name: text for source in SOURCES for name, text in source()}
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text() != text]
    if check and stale:
        names = ", ".join(str(path.relative_to(ROOT)) for path in stale)
        sys.exit(f"Out of date: {names}. Run `make generate`.")
    for path in stale:
        if wanted[path] is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(wanted[path])


if __name__ == "__main__":
    main()

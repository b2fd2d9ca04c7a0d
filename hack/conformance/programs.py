"""The paths of the real programs. Each field is a command-line option."""

from dataclasses import dataclass, field
from pathlib import Path

from maas_operator.sandbox import programs


@dataclass(frozen=True)
class ProgramPaths:
    istiod: Path = field(metadata={"help": "Istio's pilot-discovery binary"})
    kuadrant_operator: Path = field(metadata={"help": "kuadrant-operator 1.5 or newer"})
    authorino: Path = field(metadata={"help": "Authorino's binary"})
    limitador: Path = field(metadata={"help": "the limitador-server binary"})
    wasm_shim: Path = field(metadata={"help": "the wasm-shim module"})
    crds: Path = field(metadata={"help": "a directory with the real CRDs in YAML files"})
    kuadrant_operator_1_4: Path | None = field(
        default=None, metadata={"help": "kuadrant-operator 1.4, for the WasmPlugin scenarios"}
    )
    wasm_shim_1_4: Path | None = field(
        default=None, metadata={"help": "the wasm-shim module of Kuadrant 1.4"}
    )


def download_sandbox_programs():
    """Fill the sandbox's cache. The network namespace cannot reach a package registry."""
    for program in (
        programs.APISERVER,
        programs.ETCD,
        programs.HELM,
        programs.KUBECTL,
        programs.POSTGRES,
        programs.VALKEY,
    ):
        programs.locate(program)

"""The sandbox's folder: `env` for the user's shell, and `run/` for everything else."""

import fcntl
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.files import replace_file

_OUR_COMMANDS = ("maas-operator", "kubectl-maas")


class Workspace:
    def __init__(self, directory: Path) -> None:
        self.env_file = directory.resolve() / "env"
        self.run = directory.resolve() / "run"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Ours alone, and emptied of the last run. Logs stay afterwards; `env` does not."""
        marker = self.run / ".sandbox-lock"
        if self.env_file.is_dir() or (self.run.exists() and not marker.exists()):
            raise SandboxError(
                f"{self.run.parent} holds an `env` or `run` that no sandbox made. "
                "Choose another --dir."
            )
        self.run.mkdir(mode=0o700, parents=True, exist_ok=True)
        with marker.open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SandboxError(
                    f"A sandbox runs in {self.run.parent}. Stop it, or choose another --dir."
                ) from None
            self.env_file.unlink(missing_ok=True)
            for stale in set(self.run.iterdir()) - {marker}:
                shutil.rmtree(stale) if stale.is_dir() else stale.unlink()
            try:
                yield
            finally:
                self.env_file.unlink(missing_ok=True)

    def publish(self, kubectl: Path, variables: Mapping[str, object]) -> None:
        """Write `env`, with kubectl and our own commands first on its PATH."""
        commands = self.run / "bin"
        commands.mkdir()
        for command in (kubectl, *(Path(sys.executable).with_name(n) for n in _OUR_COMMANDS)):
            if command.exists():
                (commands / command.name).symlink_to(command)
        path = f"{commands}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        exported = {"PATH": path, **variables, "KUBECACHEDIR": self.run / "kubectl-cache"}
        lines = (f"export {name}={shlex.quote(str(value))}\n" for name, value in exported.items())
        replace_file(self.env_file, "".join(lines).encode())

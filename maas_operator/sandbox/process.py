"""Child processes that can be restarted and never outlive their parent."""

import os
import signal
import socket
import ssl
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.waiting import wait_for

LOOPBACK = "127.0.0.1"
PYTHON_MODULE = (sys.executable, "-P", "-m")
MAAS_OPERATOR = (*PYTHON_MODULE, "maas_operator")
STOP_GRACE_SECONDS = 15

_ALWAYS_INHERITED = ("PATH", "HOME", "LANG", "LC_", "LD_", "PYTHON", "TMPDIR", "OTEL_")


def free_port() -> int:
    """A loopback port that the kernel gives to nobody else for the next minute."""
    # Closing the accepted end first leaves the port in TIME_WAIT, which servers may still bind.
    with socket.create_server((LOOPBACK, 0)) as server:
        port: int = server.getsockname()[1]
        with socket.create_connection((LOOPBACK, port)):
            server.accept()[0].close()
    return port


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def answers(url: str) -> bool:
    """Whether a GET gives 200. Like a kubelet's probe, it accepts any certificate."""
    target = urlsplit(url)
    connection = HTTPConnection(target.netloc, timeout=5)
    if target.scheme == "https":
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection(target.netloc, timeout=5, context=trusting)
    with closing(connection), suppress(OSError, HTTPException):
        connection.request("GET", target._replace(scheme="", netloc="").geturl())
        return connection.getresponse().status == 200
    return False


class Child:
    """One server. As a context manager it is started, ready, and stopped at the end."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        directory: Path,
        *,
        ready: Callable[[], bool] = lambda: True,
        env: Mapping[str, str] | None = None,
        isolated: bool = False,
        user: int | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> None:
        """An `isolated` child does not inherit variables, such as PORT, that it might obey."""
        directory.mkdir(parents=True, exist_ok=True)
        self.name = name
        self.command = list(command)
        self.env = dict(env or {})
        self.log = directory / f"{name}.log"
        self._isolated = isolated
        self._ready = ready
        self._user = user
        self._stop_signal = stop_signal
        self._process: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        assert self._process, f"{self.name} was never started"
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def spawn(self) -> Self:
        """Start without waiting, so that several servers can come up side by side."""
        self.kill()
        # The guard leads the child's process group and kills it when our end of the pipe
        # closes, which the kernel does for us even after SIGKILL.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not self._isolated or name.startswith(_ALWAYS_INHERITED)
        }
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=inherited | self.env,
                user=self._user,
                group=self._user,
                extra_groups=None if self._user is None else [],
                process_group=self._guard.pid,
            )
        return self

    def wait_ready(self) -> Self:
        def ready() -> bool:
            self.check()
            return self._ready()

        wait_for(ready, f"{self.name} (see {self.log})")
        return self

    def start(self) -> Self:
        """Start on the same ports and data as before, and wait until it serves."""
        try:
            return self.spawn().wait_ready()
        except BaseException:
            self.kill()
            raise

    def check(self) -> None:
        """Raise if the process ended though nobody stopped it."""
        if self._guard and self._process and (code := self._process.poll()) is not None:
            tail = "\n".join(self.output().splitlines()[-20:])
            raise SandboxError(f"{self.name} ended with code {code}. From {self.log}:\n{tail}")

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def stop(self) -> int | None:
        """Ask the process to end, kill it if it will not, and return its exit code."""
        try:
            if self._process:
                self._process.send_signal(self._stop_signal)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(STOP_GRACE_SECONDS)
        finally:
            self.kill()
        return self._process.returncode if self._process else None

    def kill(self) -> None:
        """End the process and its descendants at once, as a crash would."""
        guard, self._guard = self._guard, None
        if guard:
            guard.communicate()
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self) -> Self:
        self.stop()
        return self.start()

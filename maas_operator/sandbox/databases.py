"""PostgreSQL and Valkey on loopback. Both keep their port and data over a restart."""

import os
import secrets
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from maas_operator.sandbox import programs
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.process import LOOPBACK, Child, free_port

_JANITOR = 'read _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }'


class Postgres(Child):
    def __init__(self, directory: Path) -> None:
        self.port = free_port()
        self._password = secrets.token_hex(16)
        self.url = self.url_of("postgres")
        self._bin = programs.locate(programs.POSTGRES).resolve().parent
        # Its user may be unable to reach `directory` or our TMPDIR. The janitor removes the data
        # when our end of the pipe closes, however we end.
        user = programs.POSTGRES.user
        self._home = Path(tempfile.mkdtemp(prefix="maas-postgres-", dir="/tmp" if user else None))
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, self._home],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        settings = {
            "port": self.port,
            "listen_addresses": LOOPBACK,
            "unix_socket_directories": "",
            "dynamic_shared_memory_type": "mmap",
            "fsync": "off",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        super().__init__(
            "postgres",
            [self._bin / "postgres", "-D", self._home / "data", *options],
            directory,
            ready=self._serves,
            user=user,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
        )

    def __enter__(self) -> Self:
        try:
            self._initialise()
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._janitor.communicate()

    def url_of(self, database: str) -> str:
        return (
            f"postgresql://maas:{self._password}@{LOOPBACK}:{self.port}/{database}?sslmode=disable"
        )

    def create_database(self, name: str) -> str:
        """Make an empty database and return its URL."""
        self._run("createdb", f"--maintenance-db={self.url}", name)
        return self.url_of(name)

    def _initialise(self) -> None:
        password_file = self._home / "password"
        password_file.write_text(self._password)
        if self._user is not None:
            for path in (self._home, password_file):
                os.chown(path, self._user, self._user)
        self._run(
            "initdb",
            f"--pgdata={self._home / 'data'}",
            "--username=maas",
            f"--pwfile={password_file}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )

    def _run(self, tool: str, *arguments: str) -> None:
        done = subprocess.run(
            [self._bin / tool, *arguments],
            cwd=self._home,
            user=self._user,
            group=self._user,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise SandboxError(f"PostgreSQL's {tool} failed: {done.stderr.strip()}")

    def _serves(self) -> bool:
        command = [str(self._bin / "pg_isready"), "--quiet", f"--dbname={self.url}"]
        return subprocess.run(command, check=False).returncode == 0


class Valkey(Child):
    def __init__(self, directory: Path) -> None:
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}/0"
        command: list[str | Path] = [
            programs.locate(programs.VALKEY),
            *("--bind", LOOPBACK, "--port", str(self.port), "--dir", directory.resolve()),
            *("--save", "", "--appendonly", "yes", "--appendfsync", "no"),
        ]
        super().__init__("valkey", command, directory, ready=self._serves)

    def _serves(self) -> bool:
        try:
            with socket.create_connection((LOOPBACK, self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(64).startswith(b"+PONG")
        except OSError:
            return False

"""Finding programs, and starting and ending them."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import asyncpg
import psutil
import pytest
import valkey as valkey_client

from maas_operator.sandbox import programs
from maas_operator.sandbox.databases import Postgres, Valkey
from maas_operator.sandbox.errors import SandboxError
from maas_operator.sandbox.process import Child
from tests.support.waiting import wait_until

PARENT = """
import pathlib, sys
from maas_operator.sandbox.databases import Postgres
from maas_operator.sandbox.process import Child
postgres = Postgres(pathlib.Path(sys.argv[1])).__enter__()
child = Child("family", ["/bin/sh", "-c", "sleep 600 & wait"], pathlib.Path(sys.argv[1])).start()
sys.stdin.read()
"""


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def name_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.name()
    return ""


def test_a_killed_parent_leaves_no_descendant_and_no_database(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, tmp_path], stdin=subprocess.PIPE
    ) as parent:
        family = psutil.Process(parent.pid)
        wait_until(lambda: "sleep" in map(name_of, family.children(recursive=True)))
        descendants = family.children(recursive=True)
        data = next(Path(each.cwd()) for each in family.children() if name_of(each) == "postgres")

        parent.kill()

    wait_until(lambda: not any(map(alive, descendants)))
    assert not data.parent.exists()


def test_a_server_that_dies_at_start_is_quoted(tmp_path):
    child = Child("broken", ["/bin/sh", "-c", "echo bad flag; exit 3"], tmp_path, ready=bool)

    with pytest.raises(SandboxError, match=r"(?s)broken ended with code 3.*bad flag"):
        child.start()


@pytest.mark.parametrize(("version", "fits"), [("3.5.9", True), ("3.3.1", False), ("?", False)])
def test_a_program_on_path_is_used_only_if_its_version_fits(tmp_path, monkeypatch, version, fits):
    etcd = tmp_path / "etcd"
    etcd.write_text(f"#!/bin/sh\necho 'etcd Version: {version}'\n")
    etcd.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    found = programs.locate(programs.ETCD)

    assert found == etcd if fits else found.is_relative_to(programs.cache_directory())


async def test_postgres_keeps_its_data_over_a_crash(tmp_path):
    with Postgres(tmp_path) as server:
        url = server.create_database("kept")
        connection = await asyncpg.connect(url)
        await connection.execute("CREATE TABLE answers AS SELECT 42 AS answer")
        await connection.close()

        server.kill()
        server.start()

        connection = await asyncpg.connect(url)
        assert await connection.fetchval("SELECT answer FROM answers") == 42
        await connection.close()


def test_valkey_keeps_its_data_over_a_crash(tmp_path):
    with Valkey(tmp_path) as server:
        with valkey_client.from_url(server.url) as client:
            client.set("answer", 42)

        server.kill()
        server.start()

        with valkey_client.from_url(server.url) as client:
            assert client.get("answer") == b"42"

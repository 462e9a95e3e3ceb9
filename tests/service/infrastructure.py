"""Temporary PostgreSQL servers and file systems, which tests may crash and fill."""

import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import make_url
lazy import psycopg

_INITDB_PATH = next(
    iter(sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)), shutil.which("initdb")
)
HAS_POSTGRES = bool(_INITDB_PATH and find_spec("psycopg"))
STORE_KINDS = ["SQLite", *["PostgreSQL"] * HAS_POSTGRES]
_IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


class PostgresServer:
    """A PostgreSQL server in `directory`, which listens only on a Unix socket there."""

    def __init__(self, directory):
        self.directory = directory
        self.url = f"postgresql://postgres@/postgres?host={directory}&port=5432&connect_timeout=600"

    def __enter__(self):
        if _IS_ROOT:
            shutil.chown(self.directory, "postgres")
        self._run_program("initdb", "--no-sync", "--auth=trust", "--username=postgres")
        self.start()
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):
            self.crash()

    def start(self):
        options = f"-k {self.directory} -c listen_addresses= -c port=5432"
        self._run_program("pg_ctl", "start", "--wait", "--timeout=600", "--log=log.txt", f"--options={options}")

    def get_pid(self):
        return int(Path(self.directory, "data/postmaster.pid").read_text().split()[0])

    def crash(self):
        self._run_program("pg_ctl", "stop", "--wait", "--timeout=600", "--mode=immediate")

    def _run_program(self, program, *arguments):
        command = [Path(_INITDB_PATH).with_name(program), *arguments, "--pgdata=data"]
        subprocess.run(
            command, cwd=self.directory, user="postgres" if _IS_ROOT else None, check=True, capture_output=True
        )


@contextmanager
def run_postgres():
    with TemporaryDirectory() as directory, PostgresServer(directory) as database_server:
        yield database_server


@contextmanager
def create_database(url, options=""):
    """Yield the URL of a new, empty database on the server at `url`."""
    name = f"bayeswatch_test_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} {options}")
        try:
            yield make_url(url).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def create_store(kind, directory):
    if kind == "SQLite":
        yield directory / "nets.db"
    else:
        with run_postgres() as database_server:
            yield database_server.url


class MountUnavailable(Exception):
    pass


@contextmanager
def mount_small_disk():
    """Yield the mount point of a 96 MiB tmpfs."""
    with TemporaryDirectory() as directory:
        command = ["mount", "-t", "tmpfs", "-o", "size=96m,mode=700", "tmpfs", directory]
        if not _IS_ROOT or subprocess.run(command, capture_output=True).returncode:
            raise MountUnavailable("mounting a small file system needs root on Linux")
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
        while filler.write(bytes(2**20)):
            pass
    try:
        yield
    finally:
        (disk / "filler").unlink()

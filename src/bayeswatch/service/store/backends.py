"""The SQLite and PostgreSQL backends: connection set-up, durability, file permissions and write locks."""

import os
import re
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from bayeswatch.errors import ServiceError
lazy from bayeswatch.service.store import postgres

LOCK_TIMEOUT_SECONDS = 10
MAX_CONNECTIONS = 8
_POOL_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "pool_size": MAX_CONNECTIONS // 2,
    "max_overflow": MAX_CONNECTIONS // 2,
    "pool_timeout": LOCK_TIMEOUT_SECONDS,
    "hide_parameters": True,
}
_ADVISORY_LOCK_KEY = int.from_bytes(b"bayeswat")
_POSTGRES_DISK_FULL = "53100"
_POSTGRES_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")
_LIBPQ_KEYWORD = re.compile(r"(^|\s)(host|dbname|service)=")
"""A connection string such as `host=db dbname=nets` must not become the name of a new SQLite file."""


class SQLiteBackend:
    def __init__(self, path: Path) -> None:
        self.name, self._path = repr(str(path)), path
        try:
            if not path.exists():  # Closing a file would drop this process's locks on it.
                path.touch(mode=0o600)
            elif not path.is_file():
                raise ServiceError(f"the store {self.name} is a directory, a pipe or a device; name a file")
        except OSError as error:
            raise ServiceError(f"the store {self.name} cannot be opened: {error.strerror}") from None
        url = sql.URL.create("sqlite", database=str(path.resolve()))
        self.engine = sql.create_engine(url, connect_args={"timeout": LOCK_TIMEOUT_SECONDS}, **_POOL_OPTIONS)
        sql.event.listen(self.engine, "connect", _configure_sqlite)

    def prepare_database(self, connection: sql.Connection, schema_tables: set[str]) -> None:
        """Reject another program's database, restrict the files to their owner, and enable the write-ahead log."""
        tables = set(sql.inspect(connection).get_table_names())
        if tables and not tables & schema_tables:
            raise ServiceError(f"the store {self.name} is the database of another program; choose another file")
        try:
            for suffix in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError):  # SQLite deletes -wal and -shm when the last connection closes.
                    if (file := Path(f"{self._path.resolve()}{suffix}")).stat().st_mode & 0o077:
                        file.chmod(0o600)
        except OSError as error:
            raise ServiceError(f"the store {self.name} cannot be made private: {error.strerror}") from None
        _enable_write_ahead_log(connection)

    def begin_transaction(self, connection: sql.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def is_disk_full(self, error: object) -> bool:
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL


class PostgreSQLBackend:
    def __init__(self, url: str) -> None:
        try:
            parameters = postgres.parse_url(url)
        except ImportError:
            raise ServiceError("a PostgreSQL store needs psycopg; install bayeswatch's `postgres` extra") from None
        self.name = repr(postgres.describe_database(parameters))
        self.engine = postgres.create_engine(parameters, _POOL_OPTIONS)

    def prepare_database(self, connection: sql.Connection, schema_tables: set[str]) -> None:
        """Do nothing: a PostgreSQL database may be shared with other programs."""

    def begin_transaction(self, connection: sql.Connection) -> None:
        connection.exec_driver_sql(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s';"
            # A server that hangs in the transaction must not block the other writers.
            f"SET LOCAL idle_in_transaction_session_timeout = '{3 * LOCK_TIMEOUT_SECONDS}s';"
            "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';"
            f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_KEY})"
        )

    def is_disk_full(self, error: object) -> bool:
        return getattr(error, "sqlstate", None) == _POSTGRES_DISK_FULL


def create_backend(location: str | os.PathLike[str]) -> SQLiteBackend | PostgreSQLBackend:
    if isinstance(location, str):
        if scheme := _POSTGRES_SCHEME.match(location):
            return PostgreSQLBackend(f"postgresql://{location[scheme.end() :]}")
        if "://" in location or (_LIBPQ_KEYWORD.search(location) and not Path(location).exists()):
            expected = "the path of a SQLite file, or a URL like postgresql://user@host/database"
            raise ServiceError(f"the store must be {expected}")
    return SQLiteBackend(Path(location).expanduser())


def _enable_write_ahead_log(connection: sql.Connection) -> None:
    """Switch to WAL mode, in which writes never block reads. SQLite's busy timeout does not cover this, so retry."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except sql.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # On macOS, a plain fsync leaves the data in the drive's cache.

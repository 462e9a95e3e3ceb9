"""Connections to PostgreSQL on which no call blocks indefinitely. Importing this module requires psycopg."""

import re
from typing import Any

import psycopg
import sqlalchemy as sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from bayeswatch.errors import ServiceError

_PING_TIMEOUT_SECONDS = 2.0
_STATEMENT_TIMEOUT_SECONDS = 60.0
_READ_LOCK_TIMEOUT = "2s"
"""Shorter than Prometheus's scrape timeout. Reads are blocked only by exclusive locks, as of `VACUUM FULL`."""
# These detect an unreachable host.
_DEFAULT_PARAMETERS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "5"}


class _TimeoutConnection(psycopg.Connection[Any]):
    """A connection with a client-side timeout, since a suspended server's kernel still acknowledges TCP keepalives."""

    timeout_seconds = _STATEMENT_TIMEOUT_SECONDS

    def wait(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().wait(*arguments, **{"timeout": self.timeout_seconds, **options})
        except psycopg.OperationalError as error:
            if error.sqlstate is None:  # The server did not reply, so the state of the connection is unknown.
                self.close()
            raise


def parse_url(url: str) -> dict[str, Any]:
    """Return libpq's connection parameters for `url`. Errors omit `url`, which may contain a password."""
    try:
        parameters = conninfo_to_dict(url)
    except psycopg.ProgrammingError, UnicodeError:
        parameters = None
    # An unescaped / or @ moves a part of the password into the port or the host.
    if (
        parameters is None
        or not re.fullmatch("[0-9,]*", str(parameters.get("port", "")))
        or re.search("[^,]@", str(parameters.get("host", "")))
    ):
        raise ServiceError(
            "the store's URL is invalid: expected postgresql://user:password@host:port,host:port/database?name=value "
            "with libpq's parameter names, and with any / @ % or space in a value percent-encoded"
        )
    return parameters


def describe_database(parameters: dict[str, Any]) -> str:
    """Return the parameters that identify the database, without credentials."""
    names = ("service", "host", "hostaddr", "port", "dbname", "user")
    return make_conninfo("", **{name: parameters.get(name) for name in names}) or "postgresql://"


def create_engine(parameters: dict[str, Any], pool_options: dict[str, Any]) -> sql.Engine:
    # In a SQL_ASCII database, psycopg would return text as bytes.
    parameters = _DEFAULT_PARAMETERS | parameters | {"client_encoding": "utf8"}
    if "," in parameters.get("host", ""):
        parameters.setdefault("target_session_attrs", "read-write")

    def connect() -> _TimeoutConnection:
        connection = _TimeoutConnection.connect(**parameters, autocommit=True)
        connection.execute(f"SET lock_timeout = '{_READ_LOCK_TIMEOUT}'")
        return connection

    engine = sql.create_engine("postgresql+psycopg://", creator=connect, pool_pre_ping=True, **pool_options)

    # The pool pings a connection before the checkout event, and replaces it if the ping fails.
    @sql.event.listens_for(engine, "checkin")
    def set_ping_timeout(connection: _TimeoutConnection | None, *_: object) -> None:
        if connection is not None:
            connection.timeout_seconds = _PING_TIMEOUT_SECONDS

    @sql.event.listens_for(engine, "checkout")
    def set_statement_timeout(connection: _TimeoutConnection, *_: object) -> None:
        connection.timeout_seconds = _STATEMENT_TIMEOUT_SECONDS

    return engine

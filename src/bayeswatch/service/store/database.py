"""The SQL store, for any backend."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import sqlalchemy as sql

from bayeswatch.errors import ServiceError
from bayeswatch.service.errors import Overloaded, StoreDown, StoreFull
from bayeswatch.service.store.backends import LOCK_TIMEOUT_SECONDS, MAX_CONNECTIONS, create_backend
from bayeswatch.service.store.base import StoredNetwork, StoreTotals, check_capacity, generate_network_id

SCHEMA_VERSION = 1

_logger = logging.getLogger(__package__)
_STORE_DOWN_MESSAGE = "the store cannot be used now, and the server's log says why; try again later"
_SCHEMA = sql.MetaData()
_VERSION_TABLE = sql.Table("bayeswatch_schema", _SCHEMA, sql.Column("version", sql.Integer, nullable=False))
_TOTALS_TABLE = sql.Table(
    "bayeswatch_totals", _SCHEMA, *(sql.Column(name, sql.BigInteger, nullable=False) for name in StoreTotals._fields)
)
_NETWORKS_TABLE = sql.Table(
    "bayeswatch_networks",
    _SCHEMA,
    sql.Column("id", sql.String(64), primary_key=True),
    sql.Column("format", sql.String(32), nullable=False),
    sql.Column("repair", sql.Boolean, nullable=False),
    sql.Column("content", sql.LargeBinary, nullable=False),
)
_HAS_ID = _NETWORKS_TABLE.c.id == sql.bindparam("network_id")
_SELECT_NETWORK = sql.select(*(_NETWORKS_TABLE.c[name] for name in StoredNetwork._fields)).where(_HAS_ID)
_SELECT_SIZE = sql.select(sql.func.length(_NETWORKS_TABLE.c.content)).where(_HAS_ID)
_SELECT_TOTALS = sql.select(_TOTALS_TABLE)


class DatabaseStore:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._backend = create_backend(location)
        self._is_failing = False
        self._write_lock = threading.Lock()
        try:
            self._initialise_schema()
        except BaseException:
            self.close()
            raise

    def add_network(self, stored: StoredNetwork) -> str:
        network_id, size_bytes = generate_network_id(), len(stored.content)
        with self._open_transaction() as connection:
            network_count, stored_bytes, removal_count = connection.execute(_SELECT_TOTALS).one()
            check_capacity(stored_bytes, size_bytes)
            connection.execute(_NETWORKS_TABLE.insert(), {"id": network_id, **stored._asdict()})
            totals = StoreTotals(network_count + 1, stored_bytes + size_bytes, removal_count)
            connection.execute(_TOTALS_TABLE.update(), totals._asdict())
        return network_id

    def get_network(self, network_id: str) -> StoredNetwork | None:
        with self._open_connection() as connection:
            row = connection.execute(_SELECT_NETWORK, {"network_id": network_id}).first()
        return None if row is None else StoredNetwork(*row)

    def __contains__(self, network_id: str) -> bool:
        with self._open_connection() as connection:
            return connection.scalar(_SELECT_SIZE, {"network_id": network_id}) is not None

    def remove_network(self, network_id: str) -> bool:
        with self._open_transaction() as connection:
            if (size_bytes := connection.scalar(_SELECT_SIZE, {"network_id": network_id})) is None:
                return False
            network_count, stored_bytes, removal_count = connection.execute(_SELECT_TOTALS).one()
            connection.execute(_NETWORKS_TABLE.delete().where(_HAS_ID), {"network_id": network_id})
            totals = StoreTotals(network_count - 1, stored_bytes - size_bytes, removal_count + 1)
            connection.execute(_TOTALS_TABLE.update(), totals._asdict())
        return True

    def get_totals(self) -> StoreTotals:
        with self._open_connection() as connection:
            return StoreTotals(*connection.execute(_SELECT_TOTALS).one())

    def close(self) -> None:
        self._backend.engine.dispose()

    def _initialise_schema(self) -> None:
        name = self._backend.name
        try:
            with self._backend.engine.connect() as connection:
                self._backend.prepare_database(connection, set(_SCHEMA.tables))
                self._backend.begin_transaction(connection)
                if not sql.inspect(connection).has_table(_VERSION_TABLE.name):
                    _SCHEMA.create_all(connection)
                    connection.execute(_VERSION_TABLE.insert(), {"version": SCHEMA_VERSION})
                    connection.execute(_TOTALS_TABLE.insert(), StoreTotals(0, 0, 0)._asdict())
                elif (version := connection.scalar(sql.select(_VERSION_TABLE))) != SCHEMA_VERSION:
                    raise ServiceError(
                        f"the store {name} has schema version {version}, and this release reads {SCHEMA_VERSION}; "
                        "use the release that made it, or another store"
                    )
                connection.exec_driver_sql("COMMIT")
        except sql.exc.DBAPIError as error:
            raise ServiceError(f"the store {name} cannot be used: {_describe_error(error)}") from None

    @contextmanager
    def _open_transaction(self) -> Iterator[sql.Connection]:
        """Yield a connection in a write transaction, which excludes the writers of all other threads and processes."""
        # Writers wait on this lock rather than on a connection, which leaves the pool available to readers.
        if not self._write_lock.acquire(timeout=LOCK_TIMEOUT_SECONDS):
            raise Overloaded("too many writes are waiting for the store; try again shortly")
        try:
            with self._open_connection(is_write=True) as connection:
                self._backend.begin_transaction(connection)
                yield connection
                connection.exec_driver_sql("COMMIT")
        finally:
            self._write_lock.release()

    @contextmanager
    def _open_connection(self, is_write: bool = False) -> Iterator[sql.Connection]:
        """Yield an autocommit connection, so that a read is one round trip. The pool rolls back an open transaction."""
        if self._is_failing and cast(sql.QueuePool, self._backend.engine.pool).checkedout() >= MAX_CONNECTIONS:
            raise StoreDown(_STORE_DOWN_MESSAGE)  # Calls must not queue for connections that are about to time out.
        try:
            with self._backend.engine.connect() as connection:
                yield connection
        except sql.exc.TimeoutError:
            if self._is_failing:
                raise StoreDown(_STORE_DOWN_MESSAGE) from None
            raise Overloaded("every connection to the store is in use; try again shortly") from None
        except sql.exc.DBAPIError as error:
            # The reason names hosts and files, so it is logged and not sent.
            if is_write or not self._is_failing:
                _logger.error("the store cannot be used: %s", _describe_error(error))
            self._is_failing = True
            if self._backend.is_disk_full(error.orig):
                raise StoreFull("the store's disk is full; try again once there is free space") from None
            raise StoreDown(_STORE_DOWN_MESSAGE) from None
        self._is_failing = False


def _describe_error(error: sql.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]

"""Storage of serialised networks by id: in memory, in a SQLite file or in PostgreSQL."""

import os

from bayeswatch.service.store.base import NetworkStore
from bayeswatch.service.store.memory import MemoryStore
lazy from bayeswatch.service.store.database import DatabaseStore


def open_store(location: str | os.PathLike[str] | None) -> NetworkStore:
    """Open the store at `location`: a SQLite path, a PostgreSQL URL, or None for an in-memory store."""
    return MemoryStore() if location is None else DatabaseStore(location)

"""The interface and record types of a network store."""

import secrets
from typing import NamedTuple, Protocol

from bayeswatch import limits
from bayeswatch.service.errors import StoreFull

PROTOBUF_FORMAT = "MESSAGE"
"""The format of a `BayesianNetwork` received over gRPC, whose order defines the variable and state numbers."""


class StoredNetwork(NamedTuple):
    content: bytes
    """The bytes that the client sent."""
    format: str
    repair: bool
    """Whether loading `content` requires repairing its CPTs."""


class StoreTotals(NamedTuple):
    networks: int
    bytes: int
    ended: int
    """The cumulative removal count. While it is unchanged, every cached network is still stored."""


class NetworkStore(Protocol):
    """A thread-safe store. Every change is durable before its method returns."""

    def add_network(self, stored: StoredNetwork) -> str: ...

    def get_network(self, network_id: str) -> StoredNetwork | None: ...

    def __contains__(self, network_id: str) -> bool: ...

    def remove_network(self, network_id: str) -> bool:
        """Remove the network, and return whether it existed."""

    def get_totals(self) -> StoreTotals: ...

    def close(self) -> None: ...


def generate_network_id() -> str:
    return secrets.token_hex(16)


def check_capacity(stored_bytes: int, added_bytes: int) -> None:
    if stored_bytes + added_bytes > limits.MAX_STORED_BYTES:
        raise StoreFull(
            f"the store holds {stored_bytes:,} bytes, and {added_bytes:,} more would pass its limit of "
            f"{limits.MAX_STORED_BYTES:,}; end networks that are no longer needed, or raise `serve --max-stored-bytes`"
        )

"""An LRU cache of loaded networks, and thereby of their query plans."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from bayeswatch import limits
from bayeswatch.service.network_loader import LoadedNetwork


@dataclass(slots=True)
class NetworkCacheEntry:
    loaded: LoadedNetwork
    confirmed_removal_count: int = -1
    """The store's removal count when the store was last confirmed to contain this network."""


class NetworkCache:
    """Thread-safe, and keyed by network id or by the digest of a stateless request's network."""

    def __init__(self, report_count: Callable[[int], None]) -> None:
        self._report_count = report_count
        self._entries: OrderedDict[str | bytes, NetworkCacheEntry] = OrderedDict()
        self._lock = threading.Lock()

    def get_entry(self, key: str | bytes) -> NetworkCacheEntry | None:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
            return entry

    def put_network(self, key: str | bytes, loaded: LoadedNetwork) -> NetworkCacheEntry:
        with self._lock:
            entry = self._entries[key] = NetworkCacheEntry(loaded)
            while len(self._entries) > 1 and self._is_over_limit():
                self._entries.popitem(last=False)
            self._report_count(len(self._entries))
        return entry

    def _is_over_limit(self) -> bool:
        size_bytes = sum(entry.loaded.size_bytes for entry in self._entries.values())
        return len(self._entries) > limits.LOADED_NETWORKS or size_bytes > limits.LOADED_NETWORK_BYTES

    def evict_network(self, key: str) -> None:
        with self._lock:
            self._entries.pop(key, None)
            self._report_count(len(self._entries))

"""The in-memory store."""

import threading

from bayeswatch.service.store.base import StoredNetwork, StoreTotals, check_capacity, generate_network_id


class MemoryStore:
    def __init__(self) -> None:
        self._networks: dict[str, StoredNetwork] = {}
        self._stored_bytes = self._removal_count = 0
        self._lock = threading.Lock()

    def add_network(self, stored: StoredNetwork) -> str:
        with self._lock:
            check_capacity(self._stored_bytes, len(stored.content))
            self._stored_bytes += len(stored.content)
            self._networks[network_id := generate_network_id()] = stored
        return network_id

    def get_network(self, network_id: str) -> StoredNetwork | None:
        return self._networks.get(network_id)

    def __contains__(self, network_id: str) -> bool:
        return network_id in self._networks

    def remove_network(self, network_id: str) -> bool:
        with self._lock:
            if stored := self._networks.pop(network_id, None):
                self._stored_bytes -= len(stored.content)
                self._removal_count += 1
        return stored is not None

    def get_totals(self) -> StoreTotals:
        return StoreTotals(len(self._networks), self._stored_bytes, self._removal_count)

    def close(self) -> None:
        self._networks.clear()

"""Storing, loading and removing networks, independently of the transport.

A network that one server has removed must not be served from another's cache, but reading the store on every call would
cost more than the query. So a server caches the store's removal count for the duration of a lease, and `remove_network`
waits for that duration before it returns.
"""

import hashlib
import logging
import re
import reprlib
import threading
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from bayeswatch import limits
from bayeswatch.formats import storage
from bayeswatch.formats.capabilities import AnyNetwork, get_template
from bayeswatch.progress import check_cancelled
from bayeswatch.service.admission_control import AdmissionController
from bayeswatch.service.errors import TooLarge, UnknownNetwork
from bayeswatch.service.metrics import ServiceMetrics
from bayeswatch.service.network_cache import NetworkCache, NetworkCacheEntry
from bayeswatch.service.network_loader import LoadedNetwork, load_network
from bayeswatch.service.request_limits import ComplexityLimits, measure_uncompressed_size
from bayeswatch.service.store.base import PROTOBUF_FORMAT, NetworkStore, StoredNetwork

_logger = logging.getLogger(__package__)
_ID_PATTERN = re.compile("[0-9a-f]{32}")
_LOGGED_ID_LENGTH = 6  # A full id is a credential: it suffices to query or remove the network.
_LEASE_SECONDS = 0.025
_CLOCK_DRIFT_FACTOR = 1.1


class NetworkManager:
    """The state of one server: its store, cache, metrics and admission control. Thread-safe."""

    def __init__(self, store: NetworkStore, repair: bool, complexity: ComplexityLimits, is_worker: bool = False):
        self.store, self._repair, self._complexity = store, repair, complexity
        self.metrics = ServiceMetrics(store, is_worker)
        self.admission = AdmissionController(self.metrics)
        self.cache = NetworkCache(self.metrics.loaded_networks.set)
        self._lease = 0.0, 0
        self._load_locks: WeakValueDictionary[str | bytes, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def store_serialised(self, content: bytes, format: str = PROTOBUF_FORMAT) -> str:
        """Validate and store the protobuf message or network file `content`, and return the network's id."""
        loaded = self._load_and_validate(StoredNetwork(content, format, self._repair))
        check_cancelled()  # If the client has disconnected, nobody would have the id to remove the network.
        return self._store_and_cache(StoredNetwork(content, format, bool(loaded.net.repairs)), loaded)

    def store_network(self, net: AnyNetwork) -> str:
        stored = StoredNetwork(storage.serialise(net, "json"), "json", repair=False)
        return self._store_and_cache(stored, LoadedNetwork.from_network(net))

    def get_network(self, network_id: str) -> LoadedNetwork:
        if loaded := self.get_cached_network(network_id):
            return loaded
        entry = self._load_once(_validate_id(network_id), lambda: self._load_from_store(network_id))
        removal_count = self._get_removal_count()
        if entry.confirmed_removal_count != removal_count:
            if network_id not in self.store:
                self.cache.evict_network(network_id)
                raise _build_unknown_id_error(network_id)
            entry.confirmed_removal_count = removal_count
        return entry.loaded

    def get_cached_network(self, network_id: str) -> LoadedNetwork | None:
        """Return the result of `get_network` if that needs no access to the store, and otherwise None."""
        entry, (lease_expiry, removal_count) = self.cache.get_entry(network_id), self._lease
        if entry and entry.confirmed_removal_count == removal_count and time.monotonic() < lease_expiry:
            return entry.loaded
        return None

    def remove_network(self, network_id: str) -> None:
        existed = self.store.remove_network(_validate_id(network_id))
        self.cache.evict_network(network_id)
        # Wait even if it did not exist: a concurrent call may have removed it within the current lease.
        time.sleep(_LEASE_SECONDS * _CLOCK_DRIFT_FACTOR)
        if not existed:
            raise _build_unknown_id_error(network_id)
        _logger.info("ended %s…", network_id[:_LOGGED_ID_LENGTH])

    def load_unstored(self, message: bytes) -> LoadedNetwork:
        """Load the network of a stateless call. It is cached by digest, since clients resend the same `message`."""
        stored = StoredNetwork(message, PROTOBUF_FORMAT, self._repair)
        return self._load_once(hashlib.sha256(message).digest(), lambda: self._load_and_validate(stored)).loaded

    def _get_removal_count(self) -> int:
        now, (lease_expiry, removal_count) = time.monotonic(), self._lease
        if now >= lease_expiry:
            removal_count = self.store.get_totals().ended
            self._lease = now + _LEASE_SECONDS, removal_count
        return removal_count

    def _load_once(self, key: str | bytes, load: Callable[[], LoadedNetwork]) -> NetworkCacheEntry:
        """Return the cache entry for `key`. On a miss, one thread calls `load` while the others wait."""
        if entry := self.cache.get_entry(key):
            return entry
        with self._lock:
            load_lock = self._load_locks.setdefault(key, threading.Lock())
        with load_lock:
            return self.cache.get_entry(key) or self.cache.put_network(key, load())

    def _load_from_store(self, network_id: str) -> LoadedNetwork:
        if not (stored := self.store.get_network(network_id)):
            raise _build_unknown_id_error(network_id)
        return self._load_with_slot(stored, measure_uncompressed_size(stored.content, limits.MAX_FILE_BYTES))

    def _load_and_validate(self, stored: StoredNetwork) -> LoadedNetwork:
        max_bytes = limits.MAX_MESSAGE_BYTES
        if (size_bytes := measure_uncompressed_size(stored.content, max_bytes)) > max_bytes:
            raise TooLarge(f"uncompressed, the network has more than the limit of {max_bytes:,} bytes")
        loaded = self._load_with_slot(stored, size_bytes)
        self._complexity.check_network(get_template(loaded.net))
        return loaded

    def _load_with_slot(self, stored: StoredNetwork, size_bytes: int) -> LoadedNetwork:
        with self.admission.hold_load_slot(size_bytes):
            return load_network(stored, size_bytes)

    def _store_and_cache(self, stored: StoredNetwork, loaded: LoadedNetwork) -> str:
        network_id = self.store.add_network(stored)
        self.cache.put_network(network_id, loaded)
        _logger.info("stored %s…, of %d bytes", network_id[:_LOGGED_ID_LENGTH], len(stored.content))
        return network_id


def _validate_id(network_id: str) -> str:
    if not _ID_PATTERN.fullmatch(network_id):
        raise _build_unknown_id_error(network_id)
    return network_id


def _build_unknown_id_error(network_id: str) -> UnknownNetwork:
    quoted_id = repr(network_id) if len(network_id) <= 64 else reprlib.repr(network_id)
    return UnknownNetwork(f"there is no network with the id {quoted_id}; it was never stored here, or has been ended")

"""The cache of a network's plans."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from bayeswatch import limits


class PlanCache:
    """A thread-safe LRU cache whose size is limited to `max_bytes`, by default `limits.PLAN_CACHE_BYTES`."""

    def __init__(self, max_bytes: int | None = None) -> None:
        self.size_bytes, self._max_bytes = 0, max_bytes
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        """Return the value for `key`, or None."""
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: object, size_bytes: int) -> None:
        """Add an entry, and evict the least recently used ones while the cache is too large. One entry always stays."""
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value, size_bytes
                self.size_bytes += size_bytes
            while self.size_bytes > (self._max_bytes or limits.PLAN_CACHE_BYTES) and len(self._entries) > 1:
                self.size_bytes -= self._entries.popitem(last=False)[1][1]

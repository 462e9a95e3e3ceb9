from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

from bayeswatch.caching import cached_property


@dataclass(frozen=True)
class SharedObject:
    barrier: Barrier

    @cached_property
    def cells(self):
        self.barrier.wait(timeout=30)
        return []


def test_racing_threads_get_the_same_cached_value():
    shared = SharedObject(Barrier(2))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: shared.cells, range(2))
    assert first is second is shared.cells

"""Partitions that are stored on the workers of a Dask cluster.

Dask's work stealing would move data to idle workers, so the tasks of each partition are pinned to one worker. This
module must therefore detect a lost worker itself, and recompute its partitions on another.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

from bayeswatch.data.parallel.executor import iter_ordered_results, return_value, submit_to_dask, wait_for_workers
from bayeswatch.errors import TooComplex

_POLL_INTERVAL_SECONDS = 0.5
_MAX_WORKER_FAILURES = 3
_PENDING_TASKS_PER_THREAD = 4


class _WorkerAssignment:
    """The worker that holds each partition, and every result that is derived from that partition."""

    def __init__(self, client: Any, partition_count: int) -> None:
        self.client, self.failure_counts, self.thread_count = client, [0] * partition_count, 0
        self._workers: dict[int, str] = {}
        self._partition_counts = Counter[str]()
        self._thread_counts: dict[str, int] = {}
        # An adaptive cluster starts a worker only for a pending task, and keeps one while a result is referenced.
        self._keepalive_future = submit_to_dask(client, partial(return_value, None))

    def refresh_workers(self) -> None:
        """Update the set of workers, and unassign the partitions of those that are gone."""
        self._thread_counts = wait_for_workers(self.client)
        self.thread_count = sum(self._thread_counts.values())
        for index, worker in list(self._workers.items()):
            if worker not in self._thread_counts:
                del self._workers[index]
                self._partition_counts[worker] -= 1
                self.failure_counts[index] += 1
                if self.failure_counts[index] > _MAX_WORKER_FAILURES:
                    cause = f"{self.failure_counts[index]} workers in a row died while they held one partition"
                    hint = "give them more memory or fewer threads, or write smaller files or row groups"
                    raise TooComplex(f"{cause}; {hint}")

    def assign_worker(self, index: int) -> str:
        """Return the worker of partition `index`. It is chosen on first use, so workers that join late get some too."""
        if index not in self._workers:
            loads = {worker: self._partition_counts[worker] / count for worker, count in self._thread_counts.items()}
            self._workers[index] = min(sorted(loads), key=loads.__getitem__)
            self._partition_counts[self._workers[index]] += 1
        return self._workers[index]


class DaskStore:
    """Partitions as the results of `functions`, computed on demand from the partitions of `source` if there is one."""

    def __init__(self, workers: _WorkerAssignment, functions: Sequence[Any], source: DaskStore | None) -> None:
        self._workers = workers
        self._tasks = [_PartitionTask(workers, index, function, source) for index, function in enumerate(functions)]

    @classmethod
    def from_partitions(cls, partitions: Sequence[Any], client: Any) -> DaskStore:
        workers = _WorkerAssignment(client, len(partitions))
        workers.refresh_workers()
        return cls(workers, [partial(return_value, partition) for partition in partitions], None)

    def map_partitions(self, functions: Sequence[Callable[[Any], Any]]) -> Iterator[Any]:
        def submit_task(index: int) -> _PartitionTask:
            (task := _PartitionTask(self._workers, index, functions[index], self)).get_future()
            return task

        return iter_ordered_results(submit_task, len(functions), _PENDING_TASKS_PER_THREAD * self._workers.thread_count)

    def persist_results(self, functions: Sequence[Callable[[Any], Any]]) -> DaskStore:
        return DaskStore(self._workers, functions, self)

    def get_future(self, index: int) -> Any:
        return self._tasks[index].get_future()


class _PartitionTask:
    """A future for a function of one partition, which is resubmitted when that partition moves to another worker."""

    def __init__(self, workers: _WorkerAssignment, index: int, function: Any, source: DaskStore | None) -> None:
        self._workers, self._index, self._function, self._source = workers, index, function, source
        self._worker = ""
        self._future: Any = None

    def get_future(self) -> Any:
        if self._worker != (worker := self._workers.assign_worker(self._index)):
            inputs = [] if self._source is None else [self._source.get_future(self._index)]
            self._future = submit_to_dask(self._workers.client, self._function, *inputs, workers=[worker])
            self._worker = worker
        return self._future

    def result(self) -> Any:
        """Wait for the result, polling for lost workers.

        Dask's own timeout keeps the future in a reference cycle, and fails if the result arrives as it expires.
        """
        while True:
            future = self.get_future()
            fetch = asyncio.run_coroutine_threadsafe(_await_result(future), self._workers.client.loop.asyncio_loop)
            try:
                while not wait([fetch], _POLL_INTERVAL_SECONDS).done and self.get_future() is future:
                    self._workers.refresh_workers()
                if fetch.done():
                    self._workers.failure_counts[self._index] = 0
                    return fetch.result()
            finally:
                fetch.cancel()

    def cancel(self) -> None:
        """Release the future, so that Dask drops the task even while a traceback references this object."""
        self._worker, self._future = "", None


async def _await_result(future: Any) -> Any:
    return await future

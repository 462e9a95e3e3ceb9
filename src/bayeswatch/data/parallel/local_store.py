"""Partitions on the local machine: in memory up to `limits.RESIDENT_BYTES`, and beyond that in a temporary file."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from bayeswatch import limits
from bayeswatch.data.parallel.executor import OptionalExecutor, iter_ordered_results
from bayeswatch.errors import TooComplex
from bayeswatch.progress import report_progress

_TASKS_PER_THREAD = 2
"""The number of tasks that are submitted at a time, per thread."""


class _SpillFile:
    """An unlinked temporary file, which other processes cannot open and which is freed however this process ends."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write_partition(self, partition: Any) -> _SpilledPartition:
        with self._lock, open(self._file.fileno(), "ab", closefd=False) as file:
            offset = file.tell()
            pickle.dump(partition, file, 5)
        return _SpilledPartition(self, offset)

    def read_partition(self, offset: int) -> Any:
        with self._lock, open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(offset)
            return pickle.load(file)


class _SpilledPartition(NamedTuple):
    spill_file: _SpillFile
    offset: int


class LocalStore:
    """Runs functions on threads, or on `executor`, which receives the partition with every task."""

    def __init__(self, partitions: Sequence[Any], executor: OptionalExecutor) -> None:
        self._partitions, self._executor = partitions, executor

    def map_partitions(self, functions: Sequence[Callable[[Any], Any]]) -> Iterator[Any]:
        run_tasks = partial(iter_ordered_results, count=len(functions), max_pending=_TASKS_PER_THREAD * limits.THREADS)
        if (executor := self._executor) is not None:
            yield from run_tasks(lambda index: executor.submit(functions[index], self._load_partition(index)))
        elif len(functions) == 1:
            yield functions[0](self._load_partition(0))
        else:
            with ThreadPoolExecutor(limits.THREADS) as pool:
                yield from run_tasks(lambda index: pool.submit(lambda: functions[index](self._load_partition(index))))

    def persist_results(self, functions: Sequence[Callable[[Any], Any]]) -> LocalStore:
        """Return a store in which each partition is replaced by the result of its item of `functions`."""
        partitions, total_bytes, spill_file = [], 0, None
        with report_progress("Preparing partitions", len(functions)) as advance:
            for partition in self.map_partitions(functions):
                total_bytes += _measure_bytes(partition)
                if total_bytes > limits.RESIDENT_BYTES:
                    try:
                        partition = (spill_file := spill_file or _SpillFile()).write_partition(partition)
                    except OSError as error:
                        cause = f"the rows beyond limits.RESIDENT_BYTES cannot be kept in {tempfile.gettempdir()}"
                        hint = "set TMPDIR to a directory with more free space"
                        raise TooComplex(f"{cause}: {error.strerror}; {hint}") from error
                partitions.append(partition)
                advance(1)
        return LocalStore(partitions, self._executor)

    def _load_partition(self, index: int) -> Any:
        partition = self._partitions[index]
        if isinstance(partition, _SpilledPartition):
            return partition.spill_file.read_partition(partition.offset)
        return partition


def _measure_bytes(partition: Any) -> int:
    """Return the pickled size of `partition`. Out-of-band buffers avoid copying its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(partition, 5, buffer_callback=buffers.append)
    return len(header) + sum(buffer.raw().nbytes for buffer in buffers)

"""Map and reduce over the partitions of a table, which stay on the local machine or on a cluster's workers."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from bayeswatch.data.parallel.executor import OptionalExecutor, is_dask_client
from bayeswatch.data.parallel.local_store import LocalStore
lazy from bayeswatch.data.parallel.dask_store import DaskStore

type _Transform = tuple[Callable[..., Any], Sequence[Sequence[Any]]]


class Partitions:
    """A sequence of partitions. Results are in partition order, so the executor cannot change a floating-point sum.

    A function receives a partition, and that partition's item from each list in `arguments`. It is not called for a
    partition that is None.
    """

    def __init__(self, store: LocalStore | DaskStore, count: int, transforms: Sequence[_Transform] = ()) -> None:
        self._store, self._count, self._transforms = store, count, transforms

    @classmethod
    def from_sequence(cls, partitions: Sequence[Any], executor: OptionalExecutor = None) -> Partitions:
        if is_dask_client(executor):
            return cls(DaskStore.from_partitions(partitions, executor), len(partitions))
        return cls(LocalStore(partitions, executor), len(partitions))

    def __len__(self) -> int:
        return self._count

    def with_transform(self, transform: Callable[..., Any], *arguments: Sequence[Any]) -> Partitions:
        """Return the partitions with a lazy `transform`, which runs on every use and so retains no memory."""
        return Partitions(self._store, self._count, [*self._transforms, (transform, arguments)])

    def persist_transforms(self) -> Partitions:
        """Return the partitions with the results of their transforms stored, so that each runs once."""
        if not self._transforms:
            return self
        return Partitions(self._store.persist_results(self._bind_transforms()), self._count)

    def map_partitions[T](self, function: Callable[..., T], *arguments: Sequence[Any]) -> Iterator[T | None]:
        return self._store.map_partitions(self.with_transform(function, *arguments)._bind_transforms())

    def map_reduce[T](
        self, function: Callable[..., T], *arguments: Sequence[Any], merge: Callable[[Any, Any], Any] = operator.add
    ) -> T:
        return reduce(merge, (result for result in self.map_partitions(function, *arguments) if result is not None))

    def _bind_transforms(self) -> list[Callable[[Any], Any]]:
        """Return one picklable function per partition, which holds only that partition's arguments."""

        def bind_arguments(index: int) -> list[tuple[Callable[..., Any], list[Any]]]:
            return [(transform, [items[index] for items in arguments]) for transform, arguments in self._transforms]

        return [partial(_apply_transforms, bind_arguments(index)) for index in range(self._count)]


def _apply_transforms(transforms: Sequence[tuple[Callable[..., Any], Sequence[Any]]], partition: Any) -> Any:
    for transform, arguments in transforms:
        partition = None if partition is None else transform(partition, *arguments)
    return partition

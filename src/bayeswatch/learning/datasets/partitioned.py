"""Encoded cases in partitions, which may exceed memory or be stored on other machines."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import IntArray
from bayeswatch.caching import cached_property
from bayeswatch.data.parallel.partitions import Partitions
from bayeswatch.errors import InvalidData, TooComplex
from bayeswatch.learning.datasets.column_statistics import ColumnStatistics
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, RowTransform, split_row_indices
from bayeswatch.model.variable import Variable

type Summary = tuple[Sequence[int], ColumnStatistics]
"""The length of each partition, and the column statistics of all rows."""


class PartitionedDataset(BaseDataset):
    """A dataset whose partitions are `Dataset`s in a store. Without a `summary`, one pass computes it on demand."""

    def __init__(
        self,
        variables: Sequence[Variable],
        continuous: Sequence[str],
        partitions: Partitions,
        summary: Summary | None = None,
    ) -> None:
        super().__init__(variables, continuous)
        self._partitions, self._summary = partitions, summary
        self.derived_cache: dict[str, Any] = {}
        """Statistics that structure searches have computed from the rows and may reuse."""

    @classmethod
    def from_dataset(cls, data: Dataset) -> PartitionedDataset:
        """Partition `data` into ranges of rows, each of which is copied only while it is processed."""
        length = max(1, limits.PARTITION_CELLS // len(data.names))
        ranges = [range(start, min(start + length, len(data))) for start in range(0, len(data), length)]
        partitions = Partitions.from_sequence([data] * len(ranges)).with_transform(_take_rows, ranges)
        return cls(data.variables, data.continuous, partitions, ([*map(len, ranges)], data.column_statistics))

    @property
    def partitions(self) -> Partitions:
        return self._partitions

    @property
    def partition_lengths(self) -> Sequence[int]:
        return self._get_summary()[0]

    @property
    def column_statistics(self) -> ColumnStatistics:
        return self._get_summary()[1]

    @cached_property
    def _persisted_partitions(self) -> Partitions:
        return self._partitions.persist_transforms()

    def persist_partitions(self) -> PartitionedDataset:
        """Store the results of the pending transforms, so that an algorithm of many passes does not repeat them."""
        return PartitionedDataset(self.variables, self.continuous, self._persisted_partitions, self._summary)

    def transform_columns(self, transform: Callable[[Dataset], Dataset]) -> PartitionedDataset:
        # Transforming one row of missing values gives the resulting columns.
        row = self.with_arrays(np.full((len(self.variables), 1), -1), np.full((len(self.continuous), 1), np.nan), None)
        if (result := transform(row)) is row:
            return self
        summary = self.partition_lengths, self.column_statistics.select_columns(result.names)
        partitions = self._partitions.with_transform(transform)
        return PartitionedDataset(result.variables, result.continuous, partitions, summary)

    def transform_rows(self, transform: RowTransform, *argument_lists: Sequence[Any]) -> PartitionedDataset:
        partitions = self._partitions.with_transform(transform, *argument_lists).persist_transforms()
        return PartitionedDataset(self.variables, self.continuous, partitions)

    def select(self, names: Iterable[str]) -> PartitionedDataset:
        return self.transform_columns(partial(Dataset.select, names=list(names)))

    def collect_rows(self, row_indices: IntArray | None = None) -> Dataset:
        if row_indices is not None:
            local_indices = split_row_indices(row_indices, self.partition_lengths)
            return self.transform_rows(_take_rows, local_indices).collect_rows()
        if len(self) > 1 and len(self) * (len(self.variables) + 8 * len(self.continuous)) > limits.MEMORY_BUDGET:
            raise TooComplex(
                f"a learner, score or test of your own gets all the rows at once, and {len(self):,} are more than "
                "limits.MEMORY_BUDGET; use a built-in one, or fewer rows or columns"
            )
        parts = [part for part in self._partitions.map_partitions(Dataset.collect_rows) if part is not None]
        codes, values = np.hstack([part.codes for part in parts]), np.hstack([part.numbers for part in parts])
        weights = [part.weights for part in parts if part.weights is not None]
        return self.with_arrays(codes, values, np.concatenate(weights) if weights else None)

    def __repr__(self) -> str:
        return f"{len(self):,} rows in {len(self._partitions):,} partitions"

    def _get_summary(self) -> Summary:
        if self._summary is None:
            self._summary = merge_summaries(self._partitions.map_partitions(_summarise_partition))
        return self._summary


def merge_summaries(summaries: Iterable[tuple[int, ColumnStatistics | None] | None]) -> Summary:
    """Combine the length and the column statistics of each partition."""
    pairs = [summary or (0, None) for summary in summaries]
    lengths = [length for length, _ in pairs]
    if not (nonempty := [statistics for _, statistics in pairs if statistics is not None]):
        raise InvalidData("every row has the weight 0" if sum(lengths) else "the data has no rows")
    return lengths, reduce(operator.add, nonempty)


def _summarise_partition(partition: Dataset) -> tuple[int, ColumnStatistics | None]:
    return len(partition), partition.column_statistics


def _take_rows(partition: Dataset, rows: IntArray | range) -> Dataset | None:
    indices = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
    has_cases = len(indices) and (partition.weights is None or partition.weights[indices].any())
    return partition.collect_rows(indices) if has_cases else None

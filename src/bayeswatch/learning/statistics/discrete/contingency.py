"""Contingency tables of in-memory or partitioned rows, counted by the faster of two kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.thread_pool import run_parallel
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.datasets.partitioned import PartitionedDataset
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.discrete import count_kernels
from bayeswatch.learning.statistics.discrete.intrinsics import BLOCK_BITS, BLOCK_BYTES
from bayeswatch.learning.statistics.joint_summary import get_distinct_rows
from bayeswatch.model.validation import check_table_size

_MAX_PACKED_STATES = 64
_MAX_BATCH_CELLS = 2**21
"""The maximum number of counts from one kernel call, unless a single table is larger."""
_ROWS_PER_SHARD, _MAX_SHARDS = 2**17, 8
_MERGE_SAMPLE_ROWS = 2048


class FamilyCounts(NamedTuple):
    """The contingency tables of several families, each cross-tabulated with other variables.

    Rows `bounds[family]` to `bounds[family + 1]` of `table` are the cells of a family, last member fastest. Column 0
    holds a cell's total, and column `starts[other] + state` its count with another variable in that state. Each count
    uses the available cases: the rows in which its variables are observed. A member of every family may have no
    columns.
    """

    table: FloatArray
    bounds: IntArray
    starts: IntArray


type _Reducer = Callable[[FamilyCounts, IntArray, IntArray], FloatArray]


class ContingencyCounter:
    """Counts the weighted rows of discrete columns, whose cardinalities are `sizes`.

    Rows whose weight is a small multiple of one unit weight are bit-packed and counted in bulk. The other rows are
    counted one at a time. Duplicate rows are merged first if there are many.
    """

    def __init__(self, codes: Array, sizes: IntArray, weights: FloatArray | None) -> None:
        self.sizes, self._size_list = sizes, sizes.tolist()
        weights = _merge_duplicate_weights(codes, sizes, weights)
        packed_sizes = np.where(sizes <= _MAX_PACKED_STATES, sizes, 0)
        self._starts = np.where(packed_sizes, 1 + packed_sizes.cumsum() - packed_sizes, 0)
        self._width, self._all_packed = 1 + int(packed_sizes.sum()), bool(packed_sizes.all())
        self._rows = codes, weights
        self._packed_cost = 3 + 2 * -(-self._width // BLOCK_BITS)
        """CPU cycles per row of the packed kernel. The weighted kernel takes about two per variable."""
        self._unit_weight = unit = _choose_unit_weight(weights)
        max_repeats = (6 + 2 * len(sizes)) // self._packed_cost
        unit_codes, self._weighted_codes, self._weights = _split_by_weight(codes, weights, unit, max_repeats)
        # The shards depend only on the rows, and their counts are integers, so no result depends on the thread count.
        self._unit_row_count = row_count = unit_codes.shape[1]
        bounds = np.linspace(0, row_count, min(_MAX_SHARDS, -(-row_count // _ROWS_PER_SHARD)) + 1).astype(int)
        self._shards = [_RowShard(unit_codes[:, slice(*span)], self._starts, self._width) for span in pairwise(bounds)]

    def pack_rows(self) -> ContingencyCounter:
        """Pack all shards eagerly, so that the counter has its final size in memory, and return it."""
        for shard in self._shards:
            _ = shard.bits
        return self

    def __sizeof__(self) -> int:
        bytes_per_row = 8 + (self._width // BLOCK_BITS + 1) * BLOCK_BYTES
        return int(2 * self._rows[0].nbytes + self._unit_row_count * bytes_per_row)

    def select_columns(self, columns: IntArray) -> ContingencyCounter:
        """Return a counter of `columns`, renumbered from 0. Few columns have few distinct rows, so it is fast."""
        return ContingencyCounter(self._rows[0][columns], self.sizes[columns], self._rows[1])

    def count_family(self, family: Sequence[int]) -> FloatArray:
        """Return the contingency table of `family`, with one axis per member."""
        counts = self.count_families(np.array([family], np.int64), np.empty(0, np.int64))
        return counts.table[:, 0].reshape([self._size_list[member] for member in family])

    def reduce_counts(self, families: IntArray, others: IntArray, reducer: _Reducer) -> FloatArray:
        """Return `reducer(counts, families, others)`, shaped (families, others, …), in batches of bounded memory."""
        bounds = self._compute_bounds(families)
        if int(bounds[-1]) * (self._width if self._all_packed else int(self.sizes[others].sum())) > _MAX_BATCH_CELLS:
            if len(families) > 1:
                return np.vstack([self.reduce_counts(half, others, reducer) for half in np.array_split(families, 2)])
            if len(others) > 1 and bounds[-1] * self.sizes[others].sum() > _MAX_BATCH_CELLS:
                return np.hstack([self.reduce_counts(families, half, reducer) for half in np.array_split(others, 2)])
        return reducer(self._count_cells(families, bounds, others), families, others)

    def count_families(self, families: IntArray, others: IntArray) -> FamilyCounts:
        """Count each row of `families` against each of `others`. The caller checks the table sizes."""
        return self._count_cells(families, self._compute_bounds(families), others)

    def _compute_bounds(self, families: IntArray) -> IntArray:
        if len(families) == 1:
            return np.array([0, math.prod([self._size_list[member] for member in families[0].tolist()])])
        return np.concatenate(([0], self.sizes[families].prod(axis=1).cumsum()))

    def _count_cells(self, families: IntArray, bounds: IntArray, others: IntArray) -> FamilyCounts:
        is_packed, is_unpacked, starts, width = self._plan_layout(families, int(bounds[-1]), others)
        tables: list[FloatArray] = []

        def add_weighted(codes: Array, weights: FloatArray, mask: BoolArray, out: FloatArray) -> None:
            count_kernels.count_weighted(codes, weights, self.sizes, families, bounds, others[mask], starts[mask], out)

        def count_shard(shard: _RowShard) -> None:
            table = np.zeros((bounds[-1], width))
            if is_packed:
                count_kernels.count_packed(shard.codes, *shard.bits, self.sizes, families, bounds, table)
            if is_unpacked is not None:
                table[:, 0] = 0  # The weighted kernel counts the totals again.
                add_weighted(shard.codes, shard.unit_weights, is_unpacked, table)
            tables.append(table)

        if len(self._shards) == 1:
            count_shard(self._shards[0])
        else:
            run_parallel(count_shard, self._shards)
        table = sum(tables[1:], tables[0]) if tables else np.zeros((bounds[-1], width))
        if self._unit_weight != 1:
            table *= self._unit_weight
        if len(self._weights):
            add_weighted(self._weighted_codes, self._weights, starts > 0, table)
        return FamilyCounts(table, bounds, starts)

    def _plan_layout(
        self, families: IntArray, cell_count: int, others: IntArray
    ) -> tuple[bool, BoolArray | None, IntArray, int]:
        """Choose the kernels and the columns of the table.

        Returns:
            Whether to use the packed kernel; the mask of `others` that need the weighted kernel, or None if that is not
            run; the start column of each of `others`; and the width of the table.
        """
        saved_cycles = len(families) * self._unit_row_count * (6 + 2 * len(others) - self._packed_cost)
        packed_cells = cell_count * self._width
        is_packed = self._width > 1 and packed_cells <= _MAX_BATCH_CELLS and 3 * packed_cells < saved_cycles
        starts, width = (self._starts[others], self._width) if is_packed else (np.zeros(len(others), np.int64), 1)
        if is_packed and (self._all_packed or starts.all()):
            return True, None, starts, width
        is_unpacked = (starts == 0) & ~is_in_every_family(others, families)
        sizes = self.sizes[others[is_unpacked]]
        starts[is_unpacked] = width + sizes.cumsum() - sizes
        return is_packed, is_unpacked, starts, width + int(sizes.sum())


def is_in_every_family(others: IntArray, families: IntArray) -> BoolArray:
    """Return the mask of `others` that are in all `families`, and so need no columns in the `FamilyCounts`."""
    return np.asarray((families[:, :, None] == others).any(axis=1).all(axis=0))


def check_family_size(data: BaseDataset, family: Sequence[int]) -> None:
    """Raise TooComplex if the table of `family` is too large, before it is allocated."""
    check_table_size(f"the table of {data.names[family[-1]]!r}", [int(data.cardinalities[member]) for member in family])


class _RowShard:
    """The unit-weight rows that one thread counts."""

    def __init__(self, codes: Array, starts: IntArray, width: int) -> None:
        self.codes, self._starts, self._width = np.ascontiguousarray(codes), starts, width

    @cached_property
    def bits(self) -> tuple[NDArray[np.uint8], FloatArray]:
        """The bit-packed rows followed by a row of zeros, and the total of each bit."""
        row_count, row_bytes = self.codes.shape[1] + 1, -(-self._width // BLOCK_BITS) * BLOCK_BYTES
        memory = np.zeros(row_count * row_bytes + 64, np.uint8)
        # Aligned, so that no block spans two cache lines.
        bits = memory[-memory.ctypes.data % 64 :][: row_count * row_bytes].reshape(row_count, row_bytes)
        totals = np.zeros(self._width)
        count_kernels.pack_bits(self.codes, self._starts, bits, totals)
        return bits, totals

    @cached_property
    def unit_weights(self) -> FloatArray:
        return np.ones(self.codes.shape[1])


def _choose_unit_weight(weights: FloatArray | None) -> float:
    """Return 1, or the median weight if that is lower, as it is after multiple imputation."""
    positive = np.ones(1) if weights is None else weights[weights > 0]
    return min(1.0, float(np.partition(positive, len(positive) // 2)[len(positive) // 2])) if len(positive) else 1.0


def _split_by_weight(
    codes: Array, weights: FloatArray | None, unit_weight: float, max_repeats: int
) -> tuple[Array, Array, FloatArray]:
    """Split the rows between the two kernels.

    Returns:
        The codes of the rows whose weight is an integer multiple of `unit_weight` up to `max_repeats`, each repeated
        that often; then the codes and the weights of the other rows.
    """
    if weights is None:
        return codes, codes[:, :0], np.empty(0)
    rows = np.flatnonzero(weights)
    repeats = weights[rows] / unit_weight
    is_weighted = (repeats > max_repeats) | (repeats != np.rint(repeats))
    unit_rows = np.repeat(rows[~is_weighted], repeats[~is_weighted].astype(np.int64))
    return codes.take(unit_rows, axis=1), codes.take(rows[is_weighted], axis=1), weights[rows[is_weighted]]


def _merge_duplicate_weights(codes: Array, sizes: IntArray, weights: FloatArray | None) -> FloatArray | None:
    """Return weights in which duplicate rows are merged, or `weights` if a sample shows few duplicates."""
    if np.log2(sizes + 1).sum() >= 64:
        return weights
    sample = np.ascontiguousarray(codes[:, :: max(1, codes.shape[1] // _MERGE_SAMPLE_ROWS)])
    count_kernels.merge_duplicate_rows(sample, sizes, merged := np.ones(sample.shape[1]))
    if np.count_nonzero(merged) > 0.5 * len(merged):
        return weights
    merged = np.ones(codes.shape[1]) if weights is None else weights.copy()
    count_kernels.merge_duplicate_rows(codes, sizes, merged)
    return merged


def create_counter(data: BaseDataset) -> ContingencyCounter:
    """Return a counter of the discrete columns of `data`, which is in memory if the distinct rows fit."""
    if isinstance(data, PartitionedDataset):
        distinct_rows = get_distinct_rows(data)
        return _PartitionedCounter(data) if distinct_rows is None else create_counter(distinct_rows)
    assert isinstance(data, Dataset)
    return ContingencyCounter(data.codes, data.cardinalities, data.weights)


class _PartitionedCounter(ContingencyCounter):
    """Sums the counts of one counter per partition."""

    def __init__(self, data: PartitionedDataset) -> None:
        self.sizes, self._size_list, self._all_packed = data.cardinalities, data.cardinalities.tolist(), False
        self._data, self._counters = data, data.partitions.with_transform(_create_packed_counter).persist_transforms()

    def select_columns(self, columns: IntArray) -> ContingencyCounter:
        return create_counter(self._data.select(self._data.names[column] for column in columns))

    def _count_cells(self, families: IntArray, bounds: IntArray, others: IntArray) -> FamilyCounts:
        sizes = self.sizes[others] * ~is_in_every_family(others, families)
        table = self._counters.map_reduce(partial(_count_partition, families, others, sizes))
        return FamilyCounts(table, bounds, np.where(sizes, 1 + sizes.cumsum() - sizes, 0))


def _create_packed_counter(partition: Dataset) -> ContingencyCounter:
    return create_counter(partition).pack_rows()


def _count_partition(families: IntArray, others: IntArray, sizes: IntArray, counter: ContingencyCounter) -> FloatArray:
    """Return the counts with columns in the order of `others`, since each counter chooses its own layout."""
    table, _, starts = counter.count_families(families, others)
    return table.take(np.append(0, np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes)), axis=1)

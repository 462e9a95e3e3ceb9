"""A cache of the covariance blocks that a search requests."""

from functools import partial
from typing import cast

import numpy as np

from bayeswatch.array_types import IntArray
from bayeswatch.errors import TooComplex
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.datasets.partitioned import PartitionedDataset
from bayeswatch.learning.statistics import group_moments
from bayeswatch.learning.statistics.array_types import BlockArrays
from bayeswatch.learning.statistics.discrete.contingency import check_family_size
from bayeswatch.learning.statistics.gaussian.cholesky import CovarianceBlock
from bayeswatch.learning.statistics.gaussian.split_moments import compute_split_blocks
from bayeswatch.learning.statistics.joint_summary import summarise_by_columns
from bayeswatch.model.moments import Moments, compute_rounding_threshold

type _Columns = tuple[int, ...]
type SplitBlocks = tuple[BlockArrays, IntArray]
"""One block per discrete column, concatenated, and the group index at which each starts."""

_CACHE_BYTES = 2**28
_MAX_BLOCK_CELLS = 2**24
_MAX_SQUARE_COLUMNS = 1024
"""Up to this many columns, a block holds all pairwise products, since the next request is likely to need them."""
_CENTRING_COST, _SPLITTING_COST = 24, 40
"""The cost of gathering and centring one value, and of adding one row to its group, in multiplications."""


class CovarianceCache:
    """Computes blocks on demand. It forms the full matrix only if that is small and blocks have cost half as much."""

    def __init__(self, data: BaseDataset) -> None:
        self._data, self._discrete_count = data, len(data.variables)
        self._all_columns = np.arange(self._discrete_count, len(data.names))
        # Each entry holds the cumulative cost of its grouping, in multiplications per row.
        self._blocks: dict[tuple[_Columns, _Columns], tuple[CovarianceBlock, int]] = {}
        self._splits: dict[_Columns, tuple[SplitBlocks | None, int]] = {}
        self._cached_bytes = 0
        data.validate_magnitudes()

    def get_block(
        self, discrete: _Columns, pivots: IntArray, others: IntArray, observed: _Columns = ()
    ) -> CovarianceBlock:
        """Return a block of `pivots` against `others`, grouped by `discrete`, over rows complete in `observed`."""
        block, cost = self._blocks.get((discrete, observed), (None, 0))
        if block is not None and (len(block.pivots) == len(self._all_columns) or block.has_columns(pivots, others)):
            return block
        data = self._data
        if (group_count := group_moments.count_configurations(data, discrete)) >= 2**62:
            check_family_size(data, discrete)
        if isinstance(data, Dataset):
            labels, groups = _assign_groups(data, discrete, observed)
            group_count, build_block = len(labels), partial(_build_from_rows, data, labels, groups)
        else:
            build_block = partial(_build_from_partitions, cast(PartitionedDataset, data), discrete, observed)
        is_requested = np.zeros(len(data.names), bool)
        is_requested[pivots] = True
        pivots = is_requested.nonzero()[0]
        is_requested[others] = True
        columns = is_requested.nonzero()[0]
        if len(columns) <= _MAX_SQUARE_COLUMNS and group_count * len(columns) ** 2 <= _MAX_BLOCK_CELLS:
            pivots = columns
        cost += len(columns) * (_CENTRING_COST + len(pivots)) + 2 * _CENTRING_COST
        if self._is_full_matrix_cheaper(cost, group_count):
            pivots = columns = self._all_columns
        block = self._apply_prior(build_block(pivots, columns))
        self._reserve_bytes(2 * block.products.nbytes + 2000)
        self._blocks[discrete, observed] = block, cost
        return block

    def get_splits(self, discrete: tuple[int, ...], family: IntArray, others: IntArray) -> SplitBlocks | None:
        """Return the blocks of `family` with each of the discrete `others` added to `discrete`, for complete data.

        The result is None if the caller must request them one by one: they are too large, or the data is partitioned
        and the full matrices are not yet cheaper.
        """
        full_splits, cost = self._splits.get(discrete, (None, 0))
        if full_splits is not None:
            return full_splits
        data, pooled_block = self._data, self.get_block(discrete, family, family)
        group_count = len(pooled_block.labels) * int(data.cardinalities.sum())
        cost += (_SPLITTING_COST + len(family) ** 2) * len(others)
        if self._is_full_matrix_cheaper(cost // self._discrete_count, group_count):
            full_splits = self._build_full_splits(discrete)
        self._splits[discrete] = full_splits, cost
        is_too_large = group_count * len(family) ** 2 > _MAX_BLOCK_CELLS
        if full_splits is not None or not isinstance(data, Dataset) or is_too_large:
            return full_splits
        columns = np.sort(family)
        means = pooled_block.means[:, pooled_block.columns.searchsorted(columns)]
        blocks, bounds = compute_split_blocks(data, _assign_groups(data, discrete, ())[1], means, columns, others)
        return self._apply_prior(blocks).arrays, bounds

    def _build_full_splits(self, discrete: _Columns) -> SplitBlocks:
        columns, others = self._all_columns, range(self._discrete_count)
        blocks = [self.get_block(tuple(sorted({*discrete, other})), columns, columns) for other in others]
        weights, row_counts, _, _, *moments = zip(*(block.arrays for block in blocks), strict=True)
        squares, thresholds, products = map(np.concatenate, moments)
        self._reserve_bytes(products.nbytes)
        arrays = np.concatenate(weights), np.concatenate(row_counts), columns, columns, squares, thresholds, products
        return arrays, np.cumsum([0, *map(len, weights)])

    def _is_full_matrix_cheaper(self, cost: int, group_count: int) -> bool:
        """Return whether the cumulative `cost` has reached half that of the full matrix, and that matrix fits."""
        size = len(self._all_columns)
        return 2 * cost >= size * (_CENTRING_COST + size) and group_count * size**2 <= _MAX_BLOCK_CELLS

    def _reserve_bytes(self, byte_count: int) -> None:
        self._cached_bytes += byte_count
        if self._cached_bytes > _CACHE_BYTES:
            self._blocks, self._splits, self._cached_bytes = {}, {}, byte_count

    def _apply_prior(self, block: CovarianceBlock) -> CovarianceBlock:
        """Return `block` unchanged. A subclass adds its prior here."""
        return block


def build_available_case_block(data: Dataset, common: IntArray, others: IntArray) -> CovarianceBlock:
    """Return a block with one group for each of `others`: the rows in which it and `common` are observed.

    All columns must be continuous. The block renumbers them from 0, with the group's member of `others` last.
    """
    columns = common - len(data.variables), others - len(data.variables)
    *moments, row_counts = group_moments.compute_available_case_moments(data.numbers, data.row_weights, *columns)
    return _build_square_block(others, Moments(*moments), row_counts, np.arange(len(common) + 1))


def _is_dense(data: BaseDataset, group_count: int) -> bool:
    """Return whether to keep a group for every configuration. Empty ones are omitted if they could be the majority."""
    return 4 * group_count <= len(data) or group_count == 1


def _assign_groups(data: Dataset, discrete: tuple[int, ...], observed: _Columns) -> tuple[IntArray, IntArray]:
    """Return the configuration index of each group, and the group of each row, or -1 for an incomplete row."""
    groups, group_count = group_moments.compute_configurations(data, discrete, observed)
    if _is_dense(data, group_count):
        return np.arange(group_count), groups
    labels = np.unique(np.maximum(groups, 0))
    return labels, np.where(groups < 0, -1, labels.searchsorted(groups))


def _build_from_rows(
    data: Dataset, labels: IntArray, groups: IntArray, pivots: IntArray, columns: IntArray
) -> CovarianceBlock:
    if len(pivots) == len(columns):
        values, indices = data.numbers, columns - len(data.variables)
        moments = group_moments.compute_group_moments(values, indices, data.row_weights, groups, len(labels))
        return _build_square_block(labels, *moments, columns)
    cross_moments = group_moments.compute_cross_moments(data, pivots, columns, groups, len(labels))
    weights, row_counts, means, squares, products = cross_moments
    thresholds = compute_rounding_threshold(weights, means, squares)
    return CovarianceBlock(labels, weights, row_counts, pivots, columns, means, squares, products, thresholds)


def _build_from_partitions(
    data: PartitionedDataset, discrete: _Columns, observed: _Columns, _: IntArray, columns: IntArray
) -> CovarianceBlock:
    if len(columns) ** 2 > _MAX_BLOCK_CELLS:
        raise TooComplex(f"{len(columns):,} continuous columns are too many for partitions; use Dataset.read(path)")
    summary = summarise_by_columns(data, discrete, observed, columns - len(data.variables))
    count, *strides = (group_moments.count_configurations(data, discrete[start:]) for start in range(len(discrete) + 1))
    present = np.array(strides, np.int64) @ summary.codes
    labels = np.arange(count) if _is_dense(data, count) else present if len(present) else np.arange(1)
    groups = np.full(len(labels), -1)  # An absent configuration maps to the empty group that is appended.
    groups[labels.searchsorted(present)] = np.arange(len(present))
    moments = Moments.concatenate_groups([summary.moments, Moments.create_empty(1, len(columns))])
    return _build_square_block(labels, moments.select_groups(groups), np.append(summary.row_counts, 0)[groups], columns)


def _build_square_block(labels: IntArray, moments: Moments, row_counts: IntArray, columns: IntArray) -> CovarianceBlock:
    weights, means, scatter = moments.weights, moments.means, moments.scatter
    squares = scatter.diagonal(axis1=1, axis2=2).copy()
    thresholds = compute_rounding_threshold(weights, means, squares)
    return CovarianceBlock(labels, weights, row_counts, columns, columns, means, squares, scatter, thresholds)

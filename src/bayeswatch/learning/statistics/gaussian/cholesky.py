"""Covariance blocks, and the Cholesky sweep from which continuous scores and tests get their residuals."""

import math
from dataclasses import dataclass

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.jit import inner_kernel
from bayeswatch.learning.statistics.array_types import Array, BlockArrays

_MIN_EXACT_FIT_DF = 10
"""The residual degrees of freedom from which an exact fit in one configuration is not an artefact of tied values."""


@dataclass(frozen=True, eq=False)
class CovarianceBlock:
    """The centred cross-products of `pivots` with `columns`, a superset of them, in each group of rows.

    Both hold ascending column indices of the dataset. `labels` holds the configuration index of each group, and empty
    configurations may be omitted. `weights` is the total weight of each group.
    """

    labels: IntArray
    weights: FloatArray
    row_counts: IntArray
    """The number of rows in each group, regardless of their weights."""
    pivots: IntArray
    columns: IntArray
    means: FloatArray
    squares: FloatArray
    """The centred sums of squares. Like `means`, shaped (groups, columns)."""
    products: FloatArray
    """Shaped (groups, pivots, columns)."""
    thresholds: FloatArray
    """The residual sums of squares that rounding error alone could produce, shaped (groups, columns)."""

    @cached_property
    def arrays(self) -> BlockArrays:
        return self.weights, self.row_counts, self.pivots, self.columns, self.squares, self.thresholds, self.products

    @cached_property
    def _column_sets(self) -> tuple[set[int], set[int]]:
        return set(self.pivots.tolist()), set(self.columns.tolist())

    def has_columns(self, pivots: IntArray, others: IntArray) -> bool:
        pivot_set, column_set = self._column_sets
        return pivot_set.issuperset(pivots.ravel().tolist()) and column_set.issuperset(others.tolist())


@inner_kernel
def find_index(sorted_values: Array, search_value: int) -> int:
    """Return the index of `search_value` in `sorted_values`, which are distinct and contain it."""
    if sorted_values[-1] - sorted_values[0] == len(sorted_values) - 1:
        return search_value - sorted_values[0]  # type: ignore[no-any-return]
    low, high = 0, len(sorted_values) - 1
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if sorted_values[middle] < search_value else (low, middle)
    return low


@inner_kernel
def find_indices(columns: Array, search_values: Array, indices: Array) -> None:
    """Write the index of each of `search_values` in the sorted `columns` to `indices`."""
    for index in range(len(search_values)):
        indices[index] = find_index(columns, search_values[index])


@inner_kernel
def sweep_columns(block: BlockArrays, group: int, indices: Array, parent_count: int, skipped: int, work: Array) -> None:
    """Regress the first `parent_count` columns at `indices` out of the later ones, by Cholesky factorisation.

    Row -1 of `work` receives each column's residual sum of squares, and row `parent_count` its residual cross-product
    with the first column after the parents. Parent number `skipped` is omitted, as is any that is collinear with
    earlier ones.
    """
    _, _, pivots, columns, squares, thresholds, products = block
    # Unsigned indices need no wraparound check, which lets the loops vectorise.
    group_index, rss_row, end = np.uint64(group), np.uint64(len(work) - 1), np.uint64(len(indices))
    for index in range(end):
        work[rss_row, index] = squares[group_index, indices[index]]
    for step in range(np.uint64(parent_count + 1)):
        source = np.uint64(find_index(pivots, columns[indices[step]]))
        for index in range(step, end):
            work[step, index] = products[group_index, source, indices[index]]
        for earlier in range(step):
            factor = work[earlier, step]
            for index in range(step, end):
                work[step, index] -= factor * work[earlier, index]
        if step < parent_count:
            is_used = step != skipped and work[rss_row, step] > thresholds[group_index, indices[step]]
            scale = 1 / math.sqrt(work[rss_row, step]) if is_used else 0.0
            for index in range(step + np.uint64(1), end):
                work[step, index] *= scale
                work[rss_row, index] -= work[step, index] * work[step, index]


@inner_kernel
def is_spurious_fit(is_exact: bool, residual_df: int, group_count: int) -> bool:
    """Return whether a fit is exact with too few residual degrees of freedom to count as a dependence."""
    return is_exact and residual_df < (_MIN_EXACT_FIT_DF if group_count > 1 else 1)

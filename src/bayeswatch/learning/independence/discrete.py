"""Conditional independence tests of discrete variables, computed from contingency tables."""

from enum import IntEnum
from functools import lru_cache

import numpy as np
lazy from scipy.special import chdtrc

from bayeswatch import limits
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.datasets.dataset import BaseDataset
from bayeswatch.learning.independence.base import Outcomes, Tester
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.discrete.contingency import FamilyCounts, check_family_size, create_counter
from bayeswatch.learning.statistics.discrete.entropy import compute_n_log_n, has_counts

_MIN_EXPECTED_COUNT = 5
"""A stratum with a lower expected count in some cell is sparse (Cochran's rule)."""
_MIN_CASES_PER_CELL = 0.5
"""Below this, the adjusted test has so little power that a failure to reject must not remove an edge."""
_MIN_SETS_TO_MERGE = 6
"""From this many conditioning sets on, it is faster to first merge rows that are equal in the tested columns."""


class DiscreteStatistic(IntEnum):
    """The statistic of a `DiscreteTester`. Kernels take it as an int, because Numba is slow to dispatch on an enum."""

    G_SQUARED = 0
    PEARSON = 1
    ADJUSTED_G_SQUARED = 2


class DiscreteTester(Tester):
    """The G² or Pearson's χ² test. Each test uses the rows in which its own variables are observed."""

    def __init__(self, data: BaseDataset, kind: DiscreteStatistic) -> None:
        self._data, self._kind, self._max_cardinality = data, int(kind), int(data.cardinalities.max())
        self.is_gradual = kind is DiscreteStatistic.ADJUSTED_G_SQUARED
        # The lambda must not capture `self`: the reference cycle would keep the rows alive after the search.
        self._counter = counter = create_counter(data)
        self._get_subset_counter = lru_cache(maxsize=4)(lambda columns: counter.select_columns(np.array(columns)))

    def outcomes(self, x: int, others: IntArray, sets: IntArray) -> Outcomes:
        return _build_outcomes(self.compute_statistics(x, others, sets, separating=False))

    def weakest(self, x: int, others: IntArray, sets: IntArray) -> tuple[FloatArray, IntArray]:
        return _build_outcomes(self.compute_statistics(x, others, sets, separating=True)).find_max_p(sets)

    def compute_statistics(self, x: int, others: IntArray, sets: IntArray, separating: bool) -> FloatArray:
        """Return the results of `_test_families`, shaped (5, sets, others).

        With `separating`, the caller only needs separating sets, so sets with too many cells to have power get zeros.
        """
        max_cells, sizes = self._data.total_weight / _MIN_CASES_PER_CELL, self._data.cardinalities
        may_skip = separating and self._kind == DiscreteStatistic.ADJUSTED_G_SQUARED and sets.size
        if not may_skip or self._max_cardinality ** (sets.shape[1] + 2) <= max_cells:
            return self._count_statistics(x, others, sets)
        has_power = sizes[sets].prod(axis=1, dtype=float) * sizes[x] * sizes[others].min() <= max_cells
        statistics = np.zeros((5, len(sets), len(others)))
        if has_power.any():
            statistics[:, has_power] = self._count_statistics(x, others, sets[has_power])
        return statistics

    def _count_statistics(self, x: int, others: IntArray, sets: IntArray) -> FloatArray:
        if self._max_cardinality ** (sets.shape[1] + 2) > limits.MAX_TABLE_CELLS:
            self._check_size(x, others, sets)
        counter, families = self._counter, np.empty((len(sets), sets.shape[1] + 1), np.int64)
        families[:, :-1], families[:, -1] = sets, x
        if len(sets) >= _MIN_SETS_TO_MERGE:
            columns = np.union1d(families, others)
            counter = self._get_subset_counter(tuple(columns.tolist()))
            families, others = columns.searchsorted(families), columns.searchsorted(others)

        def reduce_tables(counts: FamilyCounts, families: IntArray, others: IntArray) -> FloatArray:
            return _test_families(*counts, families, others, counter.sizes, self._kind)

        return counter.reduce_counts(families, others, reduce_tables).transpose(2, 0, 1)

    def _check_size(self, x: int, others: IntArray, sets: IntArray) -> None:
        sizes = self._data.cardinalities.astype(float)
        added = np.where((sets[:, :, None] == others).any(axis=1), 1, sizes[others])
        row, index = np.unravel_index((sizes[sets].prod(axis=1)[:, None] * added).argmax(), added.shape)
        check_family_size(self._data, list(dict.fromkeys([*sets[row], int(others[int(index)]), x])))


def _build_outcomes(statistics: FloatArray) -> Outcomes:

    statistic, corrected, df, sample_size, is_informative = statistics
    # A constant has 0 degrees of freedom, and is independent of everything.
    return Outcomes(np.where(df > 0, chdtrc(df, corrected), 1), statistic, df, sample_size, is_informative > 0)


@kernel
def _test_families(
    table: Array, bounds: Array, starts: Array, families: Array, others: Array, sizes: Array, kind: int
) -> Array:
    """Test the last member of each of `families` against each of `others`, given the family's other members.

    Returns:
        An array shaped (families, others, 5): the statistic; its corrected value, for the p-value; the degrees of
        freedom; the sample size; and 1 if the conditioning set determines neither variable and the test has power. All
        five are 0 where the other variable is a member of the family.
    """
    results, max_cardinality = np.zeros((len(families), len(others), 5)), 0
    for other in others:
        max_cardinality = max(max_cardinality, sizes[other])
    buffer = np.empty(max_cardinality)
    for family in range(len(families)):
        state_count, family_table = sizes[families[family, -1]], table[bounds[family] : bounds[family + 1]]
        for index in range(len(others)):
            is_member = False
            for member in families[family]:
                is_member |= member == others[index]
            if not is_member:
                margin = buffer[: sizes[others[index]]]
                _test_pair(family_table, state_count, starts[index], margin, kind, results[family, index])
    return results


@inner_kernel
def _test_pair(table: Array, state_count: int, first_column: int, margin: Array, kind: int, result: Array) -> None:
    """Write one `result` of `_test_families`, for the variable whose counts start at `first_column`.

    `margin` is scratch space with one entry per state of that variable. The adjusted test counts the degrees of freedom
    of the rows and columns that occur in each stratum. In sparse strata, G² is inflated if the margins are balanced,
    and Pearson's statistic if they are not, so the adjusted test takes the lower of the two.
    """
    statistic = sample_size = observed_df = sparse_excess = 0.0
    rows_vary = columns_vary = False
    is_adjusted, is_pearson = kind == DiscreteStatistic.ADJUSTED_G_SQUARED, kind == DiscreteStatistic.PEARSON
    for stratum in range(0, len(table), state_count):
        if not has_counts(table, stratum, state_count):
            continue
        stratum_total, column_count, min_column_total = 0.0, 0, np.inf
        for column in range(len(margin)):
            total = 0.0
            for row in range(stratum, stratum + state_count):
                total += table[np.uint64(row), np.uint64(first_column + column)]
            margin[column] = total
            if total > 0:
                stratum_total += total
                column_count, min_column_total = column_count + 1, min(min_column_total, total)
        sample_size += stratum_total
        log_ratio, row_count, min_row_total = 0.0, 0, np.inf
        for row in range(stratum, stratum + state_count):
            total = 0.0
            for column in range(len(margin)):
                total += table[np.uint64(row), np.uint64(first_column + column)]
            if total > 0:
                row_count, min_row_total = row_count + 1, min(min_row_total, total)
                if column_count > 1 and not is_pearson:
                    for column in range(len(margin)):
                        log_ratio += compute_n_log_n(table[np.uint64(row), np.uint64(first_column + column)])
                    log_ratio -= compute_n_log_n(total)
        rows_vary, columns_vary = rows_vary | (row_count > 1), columns_vary | (column_count > 1)
        if row_count < 2 or column_count < 2:
            continue
        if is_pearson:
            statistic += _compute_pearson(table, stratum, state_count, first_column, margin, stratum_total)
            continue
        log_ratio += compute_n_log_n(stratum_total)
        for total in margin:
            log_ratio -= compute_n_log_n(total)
        statistic += 2 * log_ratio
        observed_df += (row_count - 1) * (column_count - 1)
        if is_adjusted and min_row_total * min_column_total < _MIN_EXPECTED_COUNT * stratum_total:
            pearson = _compute_pearson(table, stratum, state_count, first_column, margin, stratum_total)
            # Given the margins, the mean of Pearson's statistic is df × n / (n - 1).
            sparse_excess += 2 * log_ratio - pearson * max(1 - 1 / stratum_total, 0.5)
    result[0], result[1] = max(statistic, 0.0), max(statistic - max(sparse_excess, 0.0), 0.0)
    result[2] = observed_df if is_adjusted else (len(table) - len(table) // state_count) * (len(margin) - 1)
    has_power = not is_adjusted or sample_size >= _MIN_CASES_PER_CELL * len(table) * len(margin)
    result[3], result[4] = sample_size, rows_vary & columns_vary & has_power


@inner_kernel
def _compute_pearson(
    table: Array, stratum: int, state_count: int, first_column: int, margin: Array, stratum_total: float
) -> float:
    """Return Pearson's statistic of the rows from `stratum` on, whose column totals are `margin`."""
    statistic = 0.0
    for row in range(stratum, stratum + state_count):
        total = weighted_squares = 0.0
        for column in range(len(margin)):
            count = table[np.uint64(row), np.uint64(first_column + column)]
            if count > 0:
                total += count
                weighted_squares += count * (count / margin[column])
        if total > 0:
            statistic += weighted_squares * (stratum_total / total) - total
    return statistic

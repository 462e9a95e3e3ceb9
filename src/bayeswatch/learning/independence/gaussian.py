"""Tests that involve continuous variables. Each uses the rows in which its own variables are observed."""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from math import prod
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, ndtr, stdtr

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.independence.base import Outcomes, Tester
from bayeswatch.learning.independence.discrete import DiscreteStatistic, DiscreteTester
from bayeswatch.learning.independence.gaussian_kernels import compare_regressions, compute_partial_correlations
from bayeswatch.learning.independence.logistic import compute_logistic_ratio
from bayeswatch.learning.scores.base import Parents, toggle_parent
from bayeswatch.learning.statistics.gaussian.covariances import CovarianceCache, build_available_case_block
from bayeswatch.model.moments import COLLINEARITY_TOLERANCE

_MAX_UNCACHED_ROWS = 5000
"""Up to this many rows, it is faster to reread them for each test than to cache a covariance block."""


class CorrelationTest(StrEnum):
    """How a partial correlation is tested. The values are the names that `test=` takes."""

    STUDENT_T = "cor"
    FISHER_Z = "zf"
    MI = "mi"


class _Batch(NamedTuple):
    """Tests that one covariance block serves, because they group and select the rows in the same way."""

    cells: tuple[IntArray, IntArray]
    """The index of their results in an array shaped (sets, others)."""
    others: IntArray
    sets: IntArray
    """The continuous members of each conditioning set."""
    discrete: Parents
    """The discrete members, which all the sets share."""
    observed: Parents
    """The incomplete columns among the tested variables, whose missing values exclude rows."""


class _CovarianceTester(Tester):
    is_gradual = True

    def __init__(self, data: BaseDataset) -> None:
        self._data, self._discrete_count, self._covariances = data, len(data.variables), CovarianceCache(data)
        self._incomplete = {data.get_column_index(name) for name in data.incomplete_names}
        self._affects_grouping = np.arange(len(data.names)) < self._discrete_count
        self._affects_grouping[list(self._incomplete)] = True

    def _split_batches(self, x: int, others: IntArray, sets: IntArray, indices: IntArray) -> Iterator[_Batch]:
        """Split the tests of `x` against `others[indices]`, given each of `sets`, into batches."""
        if not len(indices):
            return
        # A discrete or incomplete column changes the grouping of the rows, so it needs a covariance block of its own.
        is_single = self._affects_grouping[others[indices]]
        index_groups = [*([] if is_single.all() else [indices[~is_single]]), *indices[is_single, None]]
        rows_by_key = defaultdict[tuple[int, ...], list[int]](list)
        for row, members in enumerate(np.where(self._affects_grouping[sets], sets, -1).tolist()):
            rows_by_key[tuple(sorted(members))].append(row)
        for key, rows in rows_by_key.items():
            discrete = tuple(column for column in key if 0 <= column < self._discrete_count)
            set_indices = np.array(rows)
            continuous = np.ascontiguousarray(np.sort(sets[set_indices])[:, len(discrete) :])
            for group in index_groups:
                observed = tuple(sorted(self._incomplete.intersection((*key, x, others.item(group[0])))))
                yield _Batch((set_indices[:, None], group), others[group], continuous, discrete, observed)

    def _compute_correlations(
        self, x: int, others: IntArray, sets: IntArray, discrete: Parents = (), observed: Parents = ()
    ) -> tuple[FloatArray, FloatArray]:
        """Return the partial correlations, shaped (sets, groups, others), and the weight of each group."""
        block = self._covariances.get_block(discrete, np.concatenate((sets.ravel(), [x])), others, observed)
        return compute_partial_correlations(block.arrays, x, others, sets, len(block.weights)), block.weights


class CorrelationTester(_CovarianceTester):
    """The partial correlation test of continuous columns, by Student's t, Fisher's z or G²."""

    def __init__(self, data: BaseDataset, kind: CorrelationTest) -> None:
        super().__init__(data)
        self._kind = kind

    def outcomes(self, x: int, others: IntArray, sets: IntArray) -> Outcomes:
        r, weights = np.empty((2, len(sets), len(others)))
        if self._data.incomplete_names:
            self._fill_available_cases(x, others, sets, r, weights)
        else:
            correlations, weights[:] = self._compute_correlations(x, others, sets)
            r = correlations[:, 0]
        is_informative = ~np.isnan(r)
        p, statistic, df = self._test_correlations(np.where(is_informative, r, 0), weights, sets.shape[1])
        return Outcomes(p, statistic, df, weights, is_informative)

    def _fill_available_cases(self, x: int, others: IntArray, sets: IntArray, r: FloatArray, n: FloatArray) -> None:
        """Write the partial correlations to `r` and the sample sizes to `n`, for data with missing values."""
        data, indices, size = self._data, np.arange(len(others)), sets.shape[1]
        is_incomplete = self._affects_grouping[others]
        if isinstance(data, Dataset) and len(data) <= _MAX_UNCACHED_ROWS and is_incomplete.any():
            indices, columns = indices[~is_incomplete], np.arange(size + 2)
            for row, members in enumerate(np.sort(sets).tolist()):
                block = build_available_case_block(data, np.array([*members, x]), others[is_incomplete])
                correlations = compute_partial_correlations(block.arrays, size, columns[-1:], columns[None, :size], 1)
                r[row, is_incomplete], n[row, is_incomplete] = correlations.ravel(), block.weights
        for batch in self._split_batches(x, others, sets, indices):
            correlations, n[batch.cells] = self._compute_correlations(x, batch.others, batch.sets, (), batch.observed)
            r[batch.cells] = correlations[:, 0]

    def weakest(self, x: int, others: IntArray, sets: IntArray) -> tuple[FloatArray, IntArray]:
        if self._data.incomplete_names or not sets.size:
            return super().weakest(x, others, sets)
        # On the same rows, the p-value is monotonic in |r| and far more expensive, so only the minimum |r| is tested.
        correlations, weights = self._compute_correlations(x, others, sets)
        magnitudes = np.fmin(abs(correlations[:, 0]), 2)
        min_magnitude = magnitudes.min(axis=0)
        p, _, _ = self._test_correlations(np.minimum(min_magnitude, 1), weights, sets.shape[1])
        return p * (min_magnitude <= 1), magnitudes.argmin(axis=0)

    def _test_correlations(self, r: FloatArray, weights: FloatArray, set_size: int) -> tuple[FloatArray, ...]:
        """Return the p-value, the statistic and the degrees of freedom of each partial correlation `r`."""

        df, unexplained = np.maximum(weights - set_size - 2, 1), np.maximum(1 - r * r, COLLINEARITY_TOLERANCE)
        if self._kind is CorrelationTest.STUDENT_T:
            return 2 * stdtr(df, -abs(r) * np.sqrt(df / unexplained)), r, df
        if self._kind is CorrelationTest.FISHER_Z:
            z = np.arcsinh(r / np.sqrt(unexplained)) * np.sqrt(df - 1)
            return 2 * ndtr(-abs(z)), z, np.full(r.shape, np.nan)
        statistic = weights * abs(np.log(unexplained))
        return chdtrc(1, statistic), statistic, np.ones(r.shape)


class ConditionalGaussianTester(_CovarianceTester):
    """The mutual information test of discrete and continuous columns, by the likelihood ratio of linear regressions.

    The p-value has Bartlett's correction, because configurations are often small and then inflate the ratio. The
    private methods return arrays shaped (4, sets, others): the statistic, its corrected value, its df and the sample
    size.
    """

    def __init__(self, data: BaseDataset, discrete_kind: DiscreteStatistic) -> None:
        super().__init__(data)
        self._discrete_tester, self._sizes = DiscreteTester(data, discrete_kind), data.cardinalities.tolist()

    @cached_property
    def _logistic_data(self) -> Dataset:
        """The rows for logistic regressions. These have no sufficient statistics, so partitioned data is sampled."""
        return self._data if isinstance(self._data, Dataset) else self._data.sample_rows()

    def outcomes(self, x: int, others: IntArray, sets: IntArray) -> Outcomes:
        return self._compute_outcomes(x, others, sets, separating=False)

    def weakest(self, x: int, others: IntArray, sets: IntArray) -> tuple[FloatArray, IntArray]:
        return self._compute_outcomes(x, others, sets, separating=True).find_max_p(sets)

    def _compute_outcomes(self, x: int, others: IntArray, sets: IntArray, separating: bool) -> Outcomes:
        """Run the tests. With `separating`, the caller only needs separating sets, so logistic tests are skipped."""

        results, is_informative = np.zeros((4, len(sets), len(others))), np.ones((len(sets), len(others)), bool)
        is_counted = (others < self._discrete_count) & (x < self._discrete_count)
        discrete_rows, counted = np.flatnonzero((sets < self._discrete_count).all(axis=1)), np.flatnonzero(is_counted)
        if len(discrete_rows) and len(counted):
            statistics = self._discrete_tester.compute_statistics(x, others[counted], sets[discrete_rows], separating)
            is_informative[discrete_rows[:, None], counted] = statistics[4] > 0
            results[:, discrete_rows[:, None], counted] = statistics[:4]
        # The ancestors of discrete variables are discrete, so no other set is needed to separate two of them.
        remaining = np.flatnonzero(~is_counted) if separating else np.arange(len(others))
        for batch in self._split_batches(x, others, sets, remaining):
            other = batch.others.item(0)
            if other not in batch.discrete and (batch.sets.size or max(x, other) >= self._discrete_count):
                results[:, *batch.cells] = self._test_batch(x, batch)
        statistic, corrected, df, weights = results
        is_informative &= (df > 0) & ~(is_counted & (sets >= self._discrete_count).any(axis=1, keepdims=True))
        p = np.where(df > 0, chdtrc(df, np.maximum(corrected, 0)), 1)
        return Outcomes(p, np.maximum(statistic, 0), df, weights, is_informative)

    def _test_batch(self, x: int, batch: _Batch) -> FloatArray:
        """Run the test that suits the types of `x` and `batch.others`."""
        other = batch.others.item(0)
        if min(x, other) >= self._discrete_count:
            return self._test_slopes(x, batch)
        if max(x, other) >= self._discrete_count:
            return self._test_split(min(x, other), batch.others if x < other else np.array([x]), batch)
        sets = ([*batch.discrete, *members] for members in batch.sets.tolist())
        ratios = np.array([compute_logistic_ratio(self._logistic_data, x, other, members) for members in sets])
        return ratios.T[[0, 0, 1, 2], :, None]

    def _test_slopes(self, x: int, batch: _Batch) -> FloatArray:
        """Test whether continuous `batch.others` improve the regression of a continuous `x`, in any configuration."""
        r, weights = self._compute_correlations(x, batch.others, batch.sets, batch.discrete, batch.observed)
        is_used, residual_df = ~np.isnan(r), np.maximum(weights - batch.sets.shape[1] - 2, 1)
        gains = np.where(is_used, -np.log(np.fmax(1 - r * r, COLLINEARITY_TOLERANCE)), 0)
        statistic, df = weights @ gains, is_used.sum(axis=1)
        if batch.discrete:
            statistic += (1 + weights * np.log(residual_df / (residual_df + 1))) @ is_used
        return np.array([statistic, (residual_df - 0.5) @ gains, df, np.full(df.shape, weights.sum())])

    def _test_split(self, splitter: int, responses: IntArray, batch: _Batch) -> FloatArray:
        """Test whether the regressions of `responses` differ between the states of the discrete `splitter`."""
        _, _, sets, discrete, observed = batch
        pivots = np.concatenate((sets.ravel(), responses[:1]))
        pooled = self._covariances.get_block(discrete, pivots, responses, observed)
        split = self._covariances.get_block(toggle_parent(discrete, splitter), pivots, responses, observed)
        # Removing the splitter's digit from the label of a split group gives the label of its pooled group.
        stride = prod([self._sizes[column] for column in discrete if column > splitter])
        labels = split.labels // (stride * self._sizes[splitter]) * stride + split.labels % stride
        pooling = pooled.labels.searchsorted(labels)
        results = np.full((4, len(sets), len(responses)), split.weights.sum())
        results[:3] = compare_regressions(pooled.arrays, split.arrays, pooling, responses, sets)
        return results

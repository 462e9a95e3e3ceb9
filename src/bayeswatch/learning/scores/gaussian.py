"""Scores of a continuous child: one linear regression per configuration of its discrete parents."""

import math
from abc import abstractmethod
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import InvalidNetwork
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.scores import gaussian_kernels as kernels
from bayeswatch.learning.scores.base import Parents, Scorer, toggle_parent
from bayeswatch.learning.statistics.discrete.contingency import check_family_size
from bayeswatch.learning.statistics.gaussian.cholesky import CovarianceBlock
from bayeswatch.learning.statistics.gaussian.covariances import CovarianceCache
from bayeswatch.learning.statistics.group_moments import count_configurations
from bayeswatch.model.moments import COLLINEARITY_TOLERANCE, Moments


class _RegressionScorer(Scorer):
    """Scores continuous children, and delegates discrete ones to `discrete`, which is None if there are none."""

    def __init__(self, data: BaseDataset, discrete: Scorer | None) -> None:
        self._data, self._discrete_scorer, self._discrete_count = data, discrete, len(data.variables)
        self._covariances, self._sizes = CovarianceCache(data), data.cardinalities.tolist()
        self._max_cardinality, columns = max(self._sizes, default=0), np.arange(self._discrete_count, len(data.names))
        block = self._covariances.get_block((), columns[:1], columns)
        variances, thresholds = block.squares[0] / data.total_weight, block.thresholds[0] / data.total_weight
        self._means, variances = block.means[0], variances * (variances > thresholds)
        self._variances = dict(zip(columns.tolist(), zip(variances, thresholds, strict=True), strict=True))
        """The `ChildVariances` of each continuous column."""

    @abstractmethod
    def _toggle_continuous(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray:
        """Return the result of `toggled` for continuous `others`. `family` is the continuous parents and the child."""

    def family(self, child: int, parents: Parents) -> float:
        if child < self._discrete_count and parents and parents[-1] >= self._discrete_count:
            name, parent = self._data.names[child], self._data.names[parents[-1]]
            raise InvalidNetwork(f"the discrete {name!r} cannot have the continuous parent {parent!r}; bin {parent!r}")
        if child < self._discrete_count and self._discrete_scorer:
            return self._discrete_scorer.family(child, parents)
        if discrete := parents[: bisect_left(parents, self._discrete_count)]:
            check_family_size(self._data, discrete)
        return float(self.toggled(child, parents, np.array([child]))[0])

    def toggled(self, child: int, parents: Parents, others: IntArray) -> FloatArray:
        if not self._discrete_scorer:
            return self._toggle_continuous((), np.array((*parents, child)), others)
        if child < self._discrete_count:
            return self._discrete_scorer.toggled(child, parents, others)
        parent_split = bisect_left(parents, self._discrete_count)
        other_split = others.searchsorted(self._discrete_count)
        discrete, family = parents[:parent_split], np.array((*parents[parent_split:], child))
        scores = self._toggle_continuous(discrete, family, others[other_split:])
        return np.concatenate((self._toggle_discrete(discrete, family, others[:other_split]), scores))

    def _toggle_discrete(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray:
        """Return the result of `toggled` for discrete `others`."""
        max_cardinality = limits.MAX_SEARCH_CELLS // count_configurations(self._data, discrete)
        unbatched = others.tolist()
        is_batched = len(others) > len(discrete) and self._max_cardinality <= max_cardinality
        if is_batched and (batch_scores := self._score_splits(discrete, family, others)) is not None:
            scores, unbatched = batch_scores[others], [parent for parent in discrete if parent in unbatched]
        else:
            scores = np.full(len(others), -np.inf)
        for other in unbatched:
            if other in discrete or self._sizes[other] <= max_cardinality:
                toggled = toggle_parent(discrete, other)
                scores[others.searchsorted(other)] = self._toggle_continuous(toggled, family, family[-1:])[0]
        return scores

    def _score_splits(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray | None:
        """Return, by discrete column, the score with it added, valid for `others`. None means no batch is possible."""
        return None


class GaussianScorer(_RegressionScorer):
    """The log-likelihood minus `penalty` per parameter and `arc_penalty` per arc."""

    def __init__(self, data: BaseDataset, discrete: Scorer | None, penalty: float, arc_penalty: float) -> None:
        super().__init__(data, discrete)
        self._penalty, self._arc_penalty = float(penalty), float(arc_penalty)

    def _score_splits(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray | None:
        if (splits := self._covariances.get_splits(discrete, family, others)) is None:
            return None
        cost = self._penalty * count_configurations(self._data, discrete)
        costs = cost * (len(family) + 1) * self._data.cardinalities + self._arc_penalty * (len(discrete) + len(family))
        return np.asarray(kernels.compute_split_log_likelihoods(*splits, family, self._variances[family[-1]]) - costs)

    def _toggle_continuous(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray:
        block = self._covariances.get_block(discrete, family, others)
        cost = self._penalty * count_configurations(self._data, discrete)
        costs = 2 * cost + self._arc_penalty * len(discrete), cost + self._arc_penalty
        return kernels.compute_penalised_scores(block.arrays, family, others, self._variances[family[-1]], *costs)


class BGeScorer(_RegressionScorer):
    """BGe: the marginal likelihood under a normal-Wishart prior (Kuipers, Moffa and Heckerman, 2014)."""

    def __init__(self, data: BaseDataset, discrete: Scorer | None, prior: float) -> None:
        super().__init__(data, discrete)
        self._prior, self._covariances = float(prior), _PosteriorScaleCache(data, prior)
        self._constant_columns = [column for column, (variance, _) in self._variances.items() if not variance]

    def toggled(self, child: int, parents: Parents, others: IntArray) -> FloatArray:
        scores = super().toggled(child, parents, others)
        # The prior alone would reward some arcs to and from a constant.
        if self._constant_columns:
            is_constant = np.isin(others, self._constant_columns) | (child in self._constant_columns)
            scores[is_constant & ~np.isin(others, (*parents, child))] = -np.inf
        return scores

    def _toggle_continuous(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray:
        block = self._covariances.get_block(discrete, family, others)
        bounds = np.array([0, len(block.weights)])
        return kernels.compute_bge_scores(block.arrays, bounds, family, others, self._prior).ravel()

    def _score_splits(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray | None:
        splits = self._covariances.get_splits(discrete, family, others)
        return None if splits is None else kernels.compute_bge_scores(*splits, family, family[-1:], self._prior)[:, 0]


class _PosteriorScaleCache(CovarianceCache):
    """Blocks of the posterior scale matrix of BGe. The prior means are the means over all rows."""

    def __init__(self, data: BaseDataset, prior: float) -> None:
        super().__init__(data)
        self._prior, self._ridge = prior, prior / (prior + 1)

    def _apply_prior(self, block: CovarianceBlock) -> CovarianceBlock:
        deltas = block.means - block.means[block.weights.argmax()]
        deltas -= block.weights @ deltas / block.weights.sum()
        deltas *= np.sqrt(block.weights * self._prior / (block.weights + self._prior))[:, None]
        pivot_deltas = deltas[:, block.columns.searchsorted(block.pivots), None]
        prior_products = pivot_deltas * deltas[:, None] + self._ridge * (block.pivots[:, None] == block.columns)
        prior_squares = deltas**2 + self._ridge
        squares, products = block.squares + prior_squares, block.products + prior_products
        thresholds = block.thresholds + COLLINEARITY_TOLERANCE * prior_squares
        return replace(block, squares=squares, products=products, thresholds=thresholds)


class HeldOutGaussianScorer(_RegressionScorer):
    """The log-likelihood of `held_out`. A configuration with too few training rows uses the child's marginal."""

    def __init__(self, data: BaseDataset, discrete: Scorer | None, held_out: Dataset) -> None:
        super().__init__(data, discrete)
        self._held_out = CovarianceCache(held_out)

    def _toggle_continuous(self, discrete: Parents, family: IntArray, others: IntArray) -> FloatArray:
        parents, child = tuple(family[:-1].tolist()), family.item(-1)
        (marginal_variance, min_variance), scores = self._variances[child], np.zeros(len(others))
        if not marginal_variance:
            return scores
        columns, mean = np.union1d(family, others), self._means[child - self._discrete_count]
        train, test = (cache.get_block(discrete, columns, columns) for cache in (self._covariances, self._held_out))
        (counts, *_), variances, _ = kernels.compute_toggled_variances(train.arrays, family, others, min_variance)
        groups = train.labels.searchsorted(test.labels).clip(max=len(train.labels) - 1)
        variances = np.where((train.labels[groups] == test.labels)[:, None], variances[groups], np.nan)
        for count in np.unique(counts):
            batch = counts == count
            families = np.array([(*toggle_parent(parents, other, child), child) for other in others[batch].tolist()])
            fit, variance = _stack_moments(train, groups, families).fit_regression(), variances[:, batch].ravel()
            moments, is_estimable = _stack_moments(test, np.arange(len(groups)), families), ~np.isnan(variance)
            rss = moments.compute_rss(np.where(is_estimable, fit.intercepts, mean), fit.slopes * is_estimable[:, None])
            variance = np.where(is_estimable, variance, marginal_variance)
            losses = moments.weights * np.log(2 * math.pi * variance) + rss / variance
            scores[batch] = -losses.reshape(len(groups), -1).sum(axis=0) / 2
        return scores


def _stack_moments(block: CovarianceBlock, groups: IntArray, families: IntArray) -> Moments:
    """Return the moments of each of `families` in each of `groups`, with the family varying fastest."""
    pivots, columns, size = block.pivots.searchsorted(families), block.columns.searchsorted(families), families.shape[1]
    means, scatter = block.means[:, columns][groups], block.products[:, pivots[:, :, None], columns[:, None]][groups]
    weights = block.weights[groups].repeat(len(families))
    return Moments(weights, means.reshape(-1, size), scatter.reshape(-1, size, size))

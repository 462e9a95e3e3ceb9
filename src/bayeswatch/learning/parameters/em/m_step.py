"""The M-step. EM's parameter vector is a sequence of blocks, each with its own parameterisation and prior."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
lazy from scipy.special import wrightomega

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.errors import InvalidNetwork
from bayeswatch.learning.parameters.em.scaling import Scales
from bayeswatch.learning.parameters.implied_moments import compute_implied_moments
from bayeswatch.learning.parameters.priors import ParameterPrior, Parameters, Statistics
from bayeswatch.model.distributions.categorical import TabularCPD
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.model.distributions.least_squares import Regressions, find_exact_fits
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network

_ZERO_SMOOTHING = 1e-3
"""What is added to every CPT entry, before normalising, when the data contradicts a zero."""
_MIN_EXTRAPOLATION_RATIO = 0.1
"""Extrapolation reduces no probability or variance below this fraction of its value, as EM cannot leave a zero."""
_MIN_RELATIVE_VARIANCE = 1e-12
"""As a fraction of the column's variance. Below it, rounding errors would dominate the likelihood."""
_TINY = 1e-300


class ParameterBlock(ABC):
    """The parameters of several families, as `size` values. Statistics may include the families of other blocks."""

    size: int

    @abstractmethod
    def initialise_values(self, statistics: Statistics, start: Network | None) -> FloatArray:
        """Return values from `start` where it has the same family, and otherwise from the prior and `statistics`."""

    @abstractmethod
    def unpack_parameters(self, values: FloatArray) -> Parameters: ...

    @abstractmethod
    def compute_log_prior(self, values: FloatArray) -> float: ...

    @abstractmethod
    def run_m_step(self, values: FloatArray, statistics: Statistics) -> FloatArray:
        """Return the values that maximise the expected log posterior, given the expected `statistics`."""

    @abstractmethod
    def project_values(self, extrapolated: FloatArray, feasible: FloatArray) -> FloatArray:
        """Return valid values near `extrapolated`, with each change from the valid `feasible` bounded."""

    def add_noise(self, values: FloatArray, fraction: float, rng: Generator, excluded: Collection[str]) -> FloatArray:
        """Return `values` mixed with this `fraction` of random ones, except in the `excluded` families."""
        return values

    def smooth_zeros(self, values: FloatArray) -> FloatArray:
        """Return values near `values` under which no row is impossible."""
        return values


def create_blocks(
    prior: ParameterPrior, observed: Statistics, families: Sequence[str], scales: Scales, unscaled: Collection[str]
) -> list[ParameterBlock]:
    """Return one block for all discrete families and one per size of continuous family, to vectorise the M-step."""
    groups = defaultdict(list)
    for name in families:
        groups[0 if prior.net.states(name) else len(prior.get_continuous_members(name))].append(name)
    return [
        GaussianParameterBlock(prior, observed, names, scales, unscaled) if size else CPTParameterBlock(prior, names)
        for size, names in groups.items()
    ]


class CPTParameterBlock(ParameterBlock):
    """The concatenated CPTs of discrete variables.

    `TabularCPD.fit` is applied to all tables at once, by normalising rows. Any other family is *parametric*: its CPT
    always comes from its own `fit`, so that initial and extrapolated values also stay within the family.
    """

    def __init__(self, prior: ParameterPrior, names: Sequence[str]) -> None:
        self._prior, self._names, tables = prior, names, [prior.net.table(name) for name in names]
        self._pseudocounts = _join_tables(prior.statistics[name] for name in names)
        self._previous = _join_tables(tables)
        self._table_sizes, self.size = [table.size for table in tables], len(self._previous)
        spans = (slice(*bounds) for bounds in pairwise(compute_offsets(self._table_sizes).tolist()))
        self._layout = list(zip(names, spans, (table.shape for table in tables), strict=True))
        state_counts = np.array([table.shape[-1] for table in tables])
        self._row_sizes = state_counts.repeat(self._table_sizes // state_counts)
        self._row_starts = compute_offsets(self._row_sizes)[:-1]
        self._cpds = {name: cast(DiscreteCPD, prior.net.node(name).distribution) for name in names}
        self._parametric = [entry for entry in self._layout if type(self._cpds[entry[0]]) is not TabularCPD]

    def initialise_values(self, statistics: Statistics, start: Network | None) -> FloatArray:
        return self._fit_tables(_join_tables(self._get_initial_counts(name, statistics, start) for name in self._names))

    def unpack_parameters(self, values: FloatArray) -> Parameters:
        return {name: values[span].reshape(shape) for name, span, shape in self._layout}

    def compute_log_prior(self, values: FloatArray) -> float:
        return compute_dirichlet_log_prior(self._pseudocounts, values)

    def run_m_step(self, values: FloatArray, statistics: Statistics) -> FloatArray:
        return self._fit_tables(_join_tables(map(statistics.__getitem__, self._names)), self._pseudocounts)

    def project_values(self, extrapolated: FloatArray, feasible: FloatArray) -> FloatArray:
        return self._fit_tables(np.maximum(extrapolated, _MIN_EXTRAPOLATION_RATIO * feasible) * (feasible > 0))

    def add_noise(self, values: FloatArray, fraction: float, rng: Generator, excluded: Collection[str]) -> FloatArray:
        fractions = np.repeat([fraction * (name not in excluded) for name in self._names], self._table_sizes)
        noisy: FloatArray = (1 - fractions) * values + fractions * self._fit_tables(rng.exponential(size=self.size))
        return self._fit_tables(noisy) if self._parametric else noisy

    def smooth_zeros(self, values: FloatArray) -> FloatArray:
        return values if values.all() else self._fit_tables(values + _ZERO_SMOOTHING)

    def _get_initial_counts(self, name: str, statistics: Statistics, start: Network | None) -> FloatArray:
        prior = self._prior
        if start is not None and (axes := _match_parents(start, prior.net, name)) is not None:
            return start.table(name).transpose([*axes, -1])
        counts: FloatArray = prior.statistics[name] + statistics[name]
        return counts + (prior.net.table(name) + _ZERO_SMOOTHING) if name in prior.uninformative else counts

    def _fit_tables(self, observed: FloatArray, pseudocounts: FloatArray | None = None) -> FloatArray:
        """Return the CPTs that are estimated from concatenated counts. A row without counts keeps its prior values."""
        pseudocounts = np.zeros(self.size) if pseudocounts is None else pseudocounts
        counts = pseudocounts + observed
        totals = np.repeat(np.add.reduceat(counts, self._row_starts), self._row_sizes)
        values: FloatArray = np.divide(counts, totals, out=self._previous.copy(), where=totals > 0)
        for name, span, shape in self._parametric:
            fitted = self._cpds[name].fit(name, pseudocounts[span].reshape(shape), observed[span].reshape(shape))
            values[span] = fitted.to_table(len(shape) - 1).ravel()
        return values


class GaussianParameterBlock(ParameterBlock):
    """Per configuration of linear Gaussians, in standardised units: slopes, mean at the parents' means, log variance.

    The M-step maximises the likelihood, unlike `LinearGaussian.fit`, so a variance can collapse to 0. Complete cases
    with non-zero residuals prevent that, as do pseudo-observations. A configuration with neither is *penalised*: its
    log standard deviation has a normal prior with precision `prior.variance_precision`. The prior's mean is a weighted
    average of the family's penalised log standard deviations and of a *reference*, that of the configurations with
    residuals. In a collapse the log-likelihood grows linearly in the log and the penalty quadratically, while a
    variance that many cases support hardly moves, however small it is.
    """

    def __init__(
        self, prior: ParameterPrior, observed: Statistics, names: list[str], scales: Scales, unscaled: Collection[str]
    ) -> None:
        self._net, self._names = prior.net, names
        self._previous = {name: prior.get_gaussian(name) for name in names}
        implied = (compute_implied_moments(self._previous[name], prior.statistics[name], True) for name in names)
        self._prior_moments = Moments.concatenate_groups(implied)
        sizes = [gaussian.sds.size for gaussian in self._previous.values()]
        self._spans = [slice(*bounds) for bounds in pairwise(compute_offsets(sizes).tolist())]
        self._family_indices = np.repeat(np.arange(len(names)), sizes)
        member_scales = np.array([[scales[member] for member in prior.get_continuous_members(name)] for name in names])
        self._means, self._variances, resolutions = np.moveaxis(member_scales[self._family_indices], -1, 0)
        self._sds, self._shape = np.sqrt(self._variances), (sum(sizes), member_scales.shape[1] + 1)
        self.size = self._shape[0] * self._shape[1]

        complete = self._concatenate_moments(observed)
        has_residuals = ~find_exact_fits(complete) & (complete.weights > 0)
        is_scaled = np.repeat([name not in unscaled for name in names], sizes)
        self._is_penalised = ~has_residuals & (self._prior_moments.weights == 0) & is_scaled
        self._precisions = prior.variance_precision * self._is_penalised
        self._quantisation_rss = self._precisions * resolutions[:, -1] ** 2 / 4
        # The reference is the pooled variance of the configurations with residuals, or else the column's variance.
        rss = self._sum_by_family(has_residuals * complete.fit_regression().rss) / self._variances[:, -1]
        weights = self._sum_by_family(has_residuals * complete.weights)
        self._references = np.log(np.divide(rss, weights, out=np.ones_like(weights), where=weights > 0))
        self._reference_weights = 1 + weights

    def initialise_values(self, statistics: Statistics, start: Network | None) -> FloatArray:
        # One pseudo-observation with the columns' means and variances makes every regression well defined.
        weights = ((self._prior_moments.weights == 0) | (self._prior_moments.fit_regression().rss == 0)).astype(float)
        scatter = (weights[:, None] * self._variances)[:, None] * np.eye(self._shape[1] - 1)
        moments = self._prior_moments + self._concatenate_moments(statistics) + Moments(weights, self._means, scatter)
        intercepts, slopes, rss = moments.fit_regression()
        variances = rss / moments.weights
        for name, span in zip(self._names, self._spans, strict=True):
            if start is not None and (order := _match_parents(start, self._net, name)) is not None:
                intercepts[span], slopes[span], variances[span] = _reorder_parents(start, name, order)
        return self._standardise_parameters(intercepts, slopes, variances).ravel()

    def unpack_parameters(self, values: FloatArray) -> Parameters:
        regressions, entries = self._to_regressions(values), zip(self._previous.items(), self._spans, strict=True)
        return {name: cpd.with_regressions([array[span] for array in regressions]) for (name, cpd), span in entries}

    def compute_log_prior(self, values: FloatArray) -> float:
        intercepts, slopes, variances = self._to_regressions(values)
        log_variances = values.reshape(self._shape)[:, -1]
        rss = self._prior_moments.compute_rss(intercepts, slopes) + self._quantisation_rss
        means = self._compute_prior_means(log_variances)
        fractions = self._reference_weights / np.maximum(self._sum_by_family(self._is_penalised), 1)
        penalties = self._precisions * ((log_variances - means) ** 2 + fractions * (self._references - means) ** 2) / 4
        return -float((self._prior_moments.weights * log_variances + rss / variances + penalties).sum()) / 2

    def run_m_step(self, values: FloatArray, statistics: Statistics) -> FloatArray:
        moments = self._prior_moments + self._concatenate_moments(statistics)
        intercepts, slopes, rss = moments.fit_regression()
        values, penalised = values.reshape(self._shape), self._precisions > 0
        rss = np.maximum((rss + self._quantisation_rss) / self._variances[:, -1], _TINY)
        # The optimal log variance u solves rss × exp(−u) = weight + precision × (u − mean) ÷ 2, by Wright's omega.
        divisors, half_precisions = np.maximum(moments.weights, _TINY), self._precisions[penalised] / 2
        means = self._compute_prior_means(values[:, -1])[penalised]
        arguments = np.log(rss[penalised] / half_precisions) + moments.weights[penalised] / half_precisions - means
        divisors[penalised] = half_precisions * wrightomega(arguments)
        best = self._standardise_parameters(intercepts, slopes, rss / divisors * self._variances[:, -1])
        is_empty = moments.weights <= _TINY
        best[is_empty, :-1], best[is_empty & ~penalised] = values[is_empty, :-1], values[is_empty & ~penalised]
        return best.ravel()

    def project_values(self, extrapolated: FloatArray, feasible: FloatArray) -> FloatArray:
        values, log_variances = extrapolated.reshape(self._shape).copy(), feasible.reshape(self._shape)[:, -1]
        max_change = -np.log(_MIN_EXTRAPOLATION_RATIO)
        minima = np.maximum(log_variances - max_change, np.log(_MIN_RELATIVE_VARIANCE))
        values[:, -1] = np.clip(values[:, -1], minima, log_variances + max_change)
        return values.ravel()

    def _concatenate_moments(self, statistics: Statistics) -> Moments:
        return Moments.concatenate_groups(map(statistics.__getitem__, self._names))

    def _compute_prior_means(self, log_variances: FloatArray) -> FloatArray:
        sums = self._sum_by_family(log_variances * self._is_penalised) + self._reference_weights * self._references
        return np.asarray(sums / (self._sum_by_family(self._is_penalised) + self._reference_weights))

    def _sum_by_family(self, values: NDArray[Any]) -> FloatArray:
        """Return, for each configuration, the sum of `values` over all configurations of its family."""
        return np.bincount(self._family_indices, values).astype(np.float64)[self._family_indices]

    def _standardise_parameters(self, intercepts: FloatArray, slopes: FloatArray, variances: FloatArray) -> FloatArray:
        means, sds = self._means, self._sds
        centres = (intercepts + (slopes * means[:, :-1]).sum(axis=1) - means[:, -1]) / sds[:, -1]
        log_variances = np.log(np.maximum(variances / self._variances[:, -1], _MIN_RELATIVE_VARIANCE))
        return np.column_stack([slopes * sds[:, :-1] / sds[:, -1:], centres, log_variances])

    def _to_regressions(self, values: FloatArray) -> Regressions:
        values, means, sds = values.reshape(self._shape), self._means, self._sds
        slopes = values[:, :-2] * sds[:, -1:] / sds[:, :-1]
        intercepts = values[:, -2] * sds[:, -1] + means[:, -1] - (slopes * means[:, :-1]).sum(axis=1)
        return Regressions(intercepts, slopes, np.exp(values[:, -1]) * self._variances[:, -1])


def compute_dirichlet_log_prior(pseudocounts: FloatArray, probabilities: FloatArray) -> float:
    """Return the sum of pseudocount × log probability, which is the log prior up to a constant."""
    return float((pseudocounts * np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))).sum())


def _join_tables(tables: Iterable[FloatArray]) -> FloatArray:
    return np.concatenate([table.ravel() for table in tables])


def _match_parents(start: Network, net: Network, name: str) -> list[int] | None:
    """Return the index in `start` of each of the variable's parents in `net`, or None if the parents differ."""
    if name not in start.nodes or set(start.parents(name)) != set(net.parents(name)):
        return None
    if mismatched := [member for member in (*net.parents(name), name) if start.states(member) != net.states(member)]:
        raise InvalidNetwork(f"{mismatched[0]!r} has other states in start than in the network that is fitted")
    return [*map(start.parents(name).index, net.parents(name))]


def _reorder_parents(net: Network, name: str, order: list[int]) -> Regressions:
    """Return the regressions of a continuous variable, with its parents permuted by `order`."""
    intercepts, slopes, sds = net.node(name).distribution.arrays
    axes, columns = order[: sds.ndim], [index - sds.ndim for index in order[sds.ndim :]]
    slopes = slopes.transpose([*axes, -1])[..., columns]
    return LinearGaussian(intercepts.transpose(axes), slopes, sds.transpose(axes)).to_regressions()

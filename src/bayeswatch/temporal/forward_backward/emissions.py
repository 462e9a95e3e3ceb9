"""Variables without hidden descendants, whose posteriors follow from the posterior of their parents."""

import math

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.factor_tables import UNOBSERVED
from bayeswatch.engine.numerics import LOG_SQRT_TWO_PI, MIN_LOG
from bayeswatch.engine.parameters import FIRST_SLOPE, INTERCEPT, SD
from bayeswatch.model.moments import Moments
from bayeswatch.temporal.compiled_network import TemplateCPD
from bayeswatch.temporal.forward_backward.joint_states import enumerate_joint_states
from bayeswatch.temporal.query import SequenceQuery

type RowSelection = IntArray | slice
"""A slice is only used for a CPD that is active at every step, and so has no lagged parents."""


class LeafCPD:
    """A discrete leaf. Its arrays have a row per joint state of `hidden_parents`, and a column for each of `rows`."""

    def __init__(self, cpd: TemplateCPD, observed: frozenset[int]) -> None:
        self.cpd, cardinalities = cpd, dict(zip(cpd.discrete_parents, cpd.shape, strict=False))
        strides = {slot: math.prod(cpd.shape[axis + 1 : -1]) for axis, slot in enumerate(cpd.discrete_parents)}
        self.hidden_parents = [slot for slot in cpd.discrete_parents if slot.variable not in observed]
        self.shape = [cardinalities[slot] for slot in self.hidden_parents]
        self.size = math.prod(self.shape)
        hidden_strides = np.array([strides.pop(slot) for slot in self.hidden_parents], np.int64)
        self._hidden_offsets = (hidden_strides @ enumerate_joint_states(self.shape))[:, None]
        self._observed_strides = strides

    def compute_posterior(self, query: SequenceQuery, rows: RowSelection, weights: FloatArray) -> FloatArray:
        """Return the probability of each state, given the posterior `weights` of the parents' joint states."""
        codes = query.observations.codes[self.cpd.variable][rows]
        one_hot = np.asarray(np.arange(self.cpd.shape[-1])[:, None] == codes, np.float64)
        if not (is_missing := codes == UNOBSERVED).any():
            return one_hot
        table, configurations = self._get_table(query), self._find_configurations(query, rows)
        if configurations.shape[1] == 1:
            return np.where(is_missing, table[:, configurations[:, 0]] @ weights, one_hot)
        terms = (table[:, indices] * weight for indices, weight in zip(configurations, weights, strict=True))
        return np.where(is_missing, sum(terms), one_hot)

    def _get_table(self, query: SequenceQuery) -> FloatArray:
        """Return the CPD's table with a column per parent configuration."""
        return query.values[self.cpd.cells].reshape(-1, self.cpd.shape[-1]).T

    def _find_configurations(self, query: SequenceQuery, rows: RowSelection) -> IntArray:
        """Return the parent configurations. Without observed discrete parents, one column applies to all `rows`."""
        configurations = self._hidden_offsets
        for (variable, lag), stride in self._observed_strides.items():
            codes = query.observations.codes[variable][_shift_rows(rows, lag)]
            configurations = configurations + np.int64(stride) * codes
        return configurations


class GaussianEmission(LeafCPD):
    """A continuous leaf, whose continuous parents are observed at every step."""

    def compute_log_densities(self, query: SequenceQuery, rows: RowSelection) -> FloatArray:
        """Return the log density of each observation, or zero where it is missing."""
        (means, sds), values = self._compute_means_and_sds(query, rows), _get_values(query, rows, self.cpd.variable)
        with np.errstate(over="ignore"):
            log_densities: FloatArray = values - means
            log_densities *= math.sqrt(0.5) / sds
            log_densities *= log_densities
        np.subtract(-LOG_SQRT_TWO_PI - np.log(sds), log_densities, out=log_densities)
        if (is_missing := np.isnan(values)).any():
            log_densities[:, is_missing.nonzero()[0]] = 0
        return log_densities

    def compute_posterior(self, query: SequenceQuery, rows: RowSelection, weights: FloatArray) -> FloatArray:
        """Return the mean and the standard deviation, given the posterior `weights` of the parents' joint states."""
        observed = np.zeros((2, weights.shape[1]))
        observed[0] = values = _get_values(query, rows, self.cpd.variable)
        if not (is_missing := np.isnan(values)).any():
            return observed
        means, sds = self._compute_means_and_sds(query, rows)
        mean = (weights * means).sum(axis=0)
        sd = np.sqrt((weights * (sds**2 + (means - mean) ** 2)).sum(axis=0))
        return np.where(is_missing, [mean, sd], observed)

    def compute_moments(self, query: SequenceQuery, rows: RowSelection, weights: FloatArray) -> Moments:
        """Return the expected sufficient statistics of the `rows` at which the variable is observed."""
        if not (is_observed := query.observed_mask[self.cpd.variable][rows]).all():
            indices = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            rows, weights = indices[is_observed], weights.compress(is_observed, axis=1)
        groups, group_count = self._find_configurations(query, rows), math.prod(self.cpd.shape[:-1])

        def sum_by_group(terms: FloatArray) -> FloatArray:
            terms = terms.sum(axis=1, keepdims=True) if groups.shape[1] == 1 else terms
            return np.bincount(groups.ravel(), terms.ravel(), group_count).astype(np.float64)

        columns = [_get_values(query, rows, *slot) for slot in (*self.cpd.continuous_parents, (self.cpd.variable, 0))]
        totals = sum_by_group(weights)
        means = np.array([sum_by_group(weights * column) for column in columns]) / np.where(totals > 0, totals, 1)
        deltas = [column - mean[groups] for column, mean in zip(columns, means, strict=True)]
        scatter = np.array([[sum_by_group(weights * first * second) for second in deltas] for first in deltas])
        return Moments(totals, means.T, scatter.T)

    def _compute_means_and_sds(self, query: SequenceQuery, rows: RowSelection) -> tuple[FloatArray, FloatArray]:
        parameters = self._get_table(query).take(self._find_configurations(query, rows), axis=1)
        means = parameters[INTERCEPT]
        for index, parent in enumerate(self.cpd.continuous_parents, FIRST_SLOPE):
            means = means + parameters[index] * _get_values(query, rows, *parent)
        return means, parameters[SD]


def _get_values(query: SequenceQuery, rows: RowSelection, variable: int, lag: int = 0) -> FloatArray:
    return np.asarray(query.observations.continuous_values[variable][_shift_rows(rows, lag)])


def _shift_rows(rows: RowSelection, lag: int) -> RowSelection:
    return rows - lag if lag and not isinstance(rows, slice) else rows


def subtract_column_maxima(log_values: FloatArray) -> FloatArray:
    """Subtract each column's maximum in place, and return the maxima."""
    maxima: FloatArray = log_values.max(axis=0, initial=MIN_LOG)
    log_values -= maxima
    return maxima

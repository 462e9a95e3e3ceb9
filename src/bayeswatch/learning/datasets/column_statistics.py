"""Summary statistics of every column, from one pass over the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.jit import kernel
from bayeswatch.model.moments import Moments

MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-140, 1e140
"""Outside this range, sums of squares underflow or overflow."""


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """Per-column range, moments and missing-value flag. Adding two merges their partitions."""

    names: tuple[str, ...]
    has_missing: BoolArray
    minima: FloatArray
    maxima: FloatArray
    moments: Moments
    """One group per column. Like the ranges, they cover the observed values in rows of positive weight."""
    total_weight: float
    has_integer_weights: bool

    @classmethod
    def from_arrays(
        cls, names: tuple[str, ...], codes: NDArray[Any], values: FloatArray, weights: FloatArray | None
    ) -> ColumnStatistics:
        row_weights = np.ones(codes.shape[1]) if weights is None else weights
        summaries = _summarise_columns(codes, row_weights, 0), _summarise_columns(values, row_weights, -np.inf)
        missing_counts, minima, maxima, weight_sums, means, squares = np.hstack(summaries)
        moments = Moments(weight_sums, means[:, None], squares[:, None, None])
        has_integer_weights = weights is None or not (weights % 1).any()
        return cls(names, missing_counts > 0, minima, maxima, moments, float(row_weights.sum()), has_integer_weights)

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        with np.errstate(all="ignore"):
            moments = self.moments + other.moments
        ranges = np.minimum(self.minima, other.minima), np.maximum(self.maxima, other.maxima)
        totals = self.total_weight + other.total_weight, self.has_integer_weights and other.has_integer_weights
        return ColumnStatistics(self.names, self.has_missing | other.has_missing, *ranges, moments, *totals)

    def select_columns(self, names: Sequence[str]) -> ColumnStatistics:
        """Return the statistics of `names`. A name without a column gets those of an unobserved one."""
        indices_by_name = {name: index for index, name in enumerate(self.names)}
        indices = np.array([indices_by_name.get(name, -1) for name in names], np.int64)
        minima, maxima = np.append(self.minima, np.inf)[indices], np.append(self.maxima, -np.inf)[indices]
        moments = Moments.concatenate_groups([self.moments, Moments.create_empty(1, 1)]).select_groups(indices)
        has_missing = np.append(self.has_missing, True)[indices]
        return replace(self, names=tuple(names), has_missing=has_missing, minima=minima, maxima=maxima, moments=moments)

    def get_names(self, mask: BoolArray) -> tuple[str, ...]:
        return tuple(compress(self.names, mask.tolist()))

    @property
    def unobserved_names(self) -> tuple[str, ...]:
        """The columns without any observed value."""
        return self.get_names(self.moments.weights == 0)

    @property
    def variances(self) -> FloatArray:
        """The sample variances, with 0 for a constant or unobserved column."""
        divisors: FloatArray = np.maximum(self.moments.weights - 1, self.moments.weights / 2)
        varies = self.minima < self.maxima
        return np.divide(self.moments.scatter.ravel(), divisors, np.zeros(len(divisors)), where=varies)


@kernel
def _summarise_columns(columns: NDArray[Any], weights: FloatArray, min_value: float) -> FloatArray:
    """Return each column's missing count, minimum, maximum, total weight, mean and sum of squared deviations.

    A value is missing if it is NaN or below `min_value`.
    """
    summary = np.zeros((6, len(columns)))
    for column in range(len(columns)):
        values, missing_count, minimum, maximum = columns[column], 0, np.inf, -np.inf
        weight_sum = total = squares = 0.0
        for row in range(len(values)):
            is_observed = values[row] >= min_value
            missing_count += not is_observed
            is_used = is_observed & (weights[row] > 0)
            minimum = min(minimum, values[row] if is_used else np.inf)
            maximum = max(maximum, values[row] if is_used else -np.inf)
            weight_sum += weights[row] * is_used
            total += values[row] * weights[row] if is_used else 0.0
        mean = min(max(total / weight_sum, minimum), maximum) if weight_sum else 0.0
        for row in range(len(values)):
            is_used = (values[row] >= min_value) & (weights[row] > 0)
            squares += (values[row] - mean) ** 2 * weights[row] if is_used else 0.0
        summary[0, column], summary[1, column], summary[2, column] = missing_count, minimum, maximum
        summary[3, column], summary[4, column], summary[5, column] = weight_sum, mean, squares
    return summary

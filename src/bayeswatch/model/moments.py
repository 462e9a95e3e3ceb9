"""The sufficient statistics of linear Gaussian models: weighted means and scatter matrices, in groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray

COLLINEARITY_TOLERANCE = 1e-12
"""A column is a linear function of others if they leave less than this fraction of its variance unexplained."""
_ROUNDING_ERROR = 4 * np.finfo(float).eps


def compute_rounding_threshold(weights: FloatArray, means: FloatArray, sums_of_squares: FloatArray) -> FloatArray:
    """Return the residual sums of squares, shaped (groups, columns), that rounding error alone could produce."""
    return np.asarray(COLLINEARITY_TOLERANCE * sums_of_squares + weights[:, None] * (_ROUNDING_ERROR * means) ** 2)


class LeastSquaresFit(NamedTuple):
    """A least-squares fit per group. A predictor that is constant, or collinear with earlier ones, has the slope 0."""

    intercepts: FloatArray
    slopes: FloatArray
    rss: FloatArray
    """The residual sum of squares."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The weight, means and scatter matrix of each group of rows. Adding two gives the moments of both sets of rows.

    Scatter is centred on each group's own means, so a large offset costs no precision. An empty group is all zeros.
    """

    weights: FloatArray
    """The sum of the weights, shaped (groups,)."""
    means: FloatArray
    """Shaped (groups, columns)."""
    scatter: FloatArray
    """The weighted sums of products of deviations, shaped (groups, columns, columns)."""

    @classmethod
    def create_empty(cls, group_count: int, column_count: int) -> Moments:
        shape = group_count, column_count, column_count
        return cls(np.zeros(shape[:1]), np.zeros(shape[:2]), np.zeros(shape))

    @classmethod
    def from_sums(cls, origin: FloatArray, weights: FloatArray, sums: FloatArray, products: FloatArray) -> Moments:
        """Return the moments given the weighted `sums` of the differences from `origin`, and of their `products`."""
        shifts = sums / np.where(weights > 0, weights, 1)[:, None]
        means = (origin + shifts) * (weights[:, None] > 0)
        return cls(weights, means, products - sums[:, :, None] * shifts[:, None, :])

    @classmethod
    def concatenate_groups(cls, parts: Iterable[Moments]) -> Moments:
        """Return the groups of all `parts`, in order."""
        arrays = ((part.weights, part.means, part.scatter) for part in parts)
        return cls(*map(np.concatenate, zip(*arrays, strict=True)))

    def select_groups(self, indices: slice | IntArray) -> Moments:
        return Moments(self.weights[indices], self.means[indices], self.scatter[indices])

    def __add__(self, other: Moments) -> Moments:
        weights, deltas = self.weights + other.weights, other.means - self.means
        fraction = np.divide(other.weights, weights, out=np.zeros_like(weights), where=weights > 0)
        between = (self.weights * fraction)[:, None, None] * deltas[:, :, None] * deltas[:, None, :]
        return Moments(weights, self.means + fraction[:, None] * deltas, self.scatter + other.scatter + between)

    def scale_weights(self, factor: float) -> Moments:
        """Return the moments with every weight multiplied by `factor`."""
        return Moments(self.weights * factor, self.means * (factor > 0), self.scatter * factor)

    def select_columns(self, columns: Sequence[int] | IntArray) -> Moments:
        """Return the moments of `columns`, in that order."""
        indices = np.asarray(columns, np.int64)
        return Moments(self.weights, self.means[:, indices], self.scatter[:, indices[:, None], indices])

    def pool_groups(self) -> Moments:
        """Return the moments of all groups as one group."""
        origin = self.means[self.weights.argmax()]
        deltas = self.means - origin
        products = self.scatter.sum(axis=0) + (deltas.T * self.weights) @ deltas
        return Moments.from_sums(origin, self.weights.sum(keepdims=True), (self.weights @ deltas)[None], products[None])

    def merge_groups(self, groups: IntArray, representatives: IntArray) -> Moments:
        """Merge each group into the one that `groups` gives. `representatives` has a non-empty member of each."""
        order, origins = groups.argsort(kind="stable"), self.means[representatives]
        weights, deltas = self.weights[order], (self.means - origins[groups])[order]
        sums, starts = weights[:, None] * deltas, groups[order].searchsorted(np.arange(len(representatives)))
        products = self.scatter[order] + sums[:, :, None] * deltas[:, None, :]
        return Moments.from_sums(origins, *(np.add.reduceat(array, starts) for array in (weights, sums, products)))

    def fit_regression(self) -> LeastSquaresFit:
        """Regress the last column on the others, by the sweep operator."""
        swept, sums_of_squares = self.scatter.copy(), np.diagonal(self.scatter, axis1=1, axis2=2)
        threshold = compute_rounding_threshold(self.weights, self.means, sums_of_squares)
        for column in range(swept.shape[1] - 1):
            pivot, row = swept[:, column, column, None], swept[:, column]
            row = np.divide(row, pivot, out=np.zeros_like(row), where=pivot > threshold[:, column, None])
            swept -= swept[:, :, column, None] * row[:, None, :]
            swept[:, column] = row
        slopes = swept[:, :-1, -1]
        intercepts = self.means[:, -1] - (slopes * self.means[:, :-1]).sum(axis=1)
        return LeastSquaresFit(intercepts, slopes, np.maximum(swept[:, -1, -1], 0))

    def compute_rss(self, intercepts: FloatArray, slopes: FloatArray) -> FloatArray:
        """Return the last column's residual sum of squares in each group, under any coefficients."""
        coefficients = np.append(-slopes, np.ones((len(slopes), 1)), axis=1)
        bias = (coefficients * self.means).sum(axis=1) - intercepts
        centred_rss = np.einsum("gi,gij,gj->g", coefficients, self.scatter, coefficients)
        return np.asarray(np.maximum(centred_rss, 0) + self.weights * bias**2)

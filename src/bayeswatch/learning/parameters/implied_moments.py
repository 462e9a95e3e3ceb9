"""The inverse of least squares: pseudo-observations from which a given linear Gaussian would be estimated."""

import numpy as np

from bayeswatch.array_types import BoolArray
from bayeswatch.model.distributions.least_squares import compute_variance_divisor
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.moments import Moments

EDIT_TOLERANCE = 1e-9
"""The relative difference up to which a saved parameter counts as unedited."""


def compute_implied_moments(gaussian: LinearGaussian, parents: Moments, by_likelihood: bool = False) -> Moments:
    """Return moments from which least squares, or with `by_likelihood` maximum likelihood, estimates `gaussian`.

    The weights and the parents' columns are those of `parents`, whose last column is ignored.
    """
    (intercepts, slopes, variances), slope_count = gaussian.to_regressions(), gaussian.slopes.shape[-1]
    identities = np.broadcast_to(np.eye(slope_count), (len(slopes), slope_count, slope_count))
    projection = np.concatenate([identities, slopes[:, None]], axis=1)
    means = np.einsum("gmp,gp->gm", projection, parents.means[:, :-1])
    scatter = projection @ parents.scatter[:, :-1, :-1] @ projection.transpose(0, 2, 1)
    means[:, -1] += intercepts * (parents.weights > 0)
    divisor = parents.weights if by_likelihood else compute_variance_divisor(parents)
    scatter[:, -1, -1] = np.maximum(scatter[:, -1, -1], 0) + variances * divisor
    return Moments(parents.weights, means, scatter)


def restore_moments(name: str, gaussian: LinearGaussian, saved: Moments) -> Moments:
    """Return `saved`, with implied moments wherever it does not reproduce `gaussian`, as after an edit or EM."""
    if not saved.weights.any():
        return saved
    if saved.weights.sum() < 2:
        return compute_implied_moments(gaussian, saved)
    is_consistent = match_configurations(gaussian, gaussian.fit(name, saved.scale_weights(0), saved))
    if is_consistent.all():
        return saved
    return select_moments(is_consistent, saved, compute_implied_moments(gaussian, saved))


def select_moments(mask: BoolArray, if_true: Moments, if_false: Moments) -> Moments:
    """Return each configuration's moments from `if_true` or `if_false`, according to `mask`."""
    return Moments.concatenate_groups([if_false, if_true]).select_groups(np.arange(len(mask)) + len(mask) * mask)


def match_configurations(first: LinearGaussian, second: LinearGaussian) -> BoolArray:
    """Return whether each configuration has the same parameters in both distributions, up to rounding."""
    expected, actual = np.column_stack(first.to_regressions()), np.column_stack(second.to_regressions())
    return np.asarray((abs(actual - expected) <= EDIT_TOLERANCE * abs(expected)).all(axis=1))

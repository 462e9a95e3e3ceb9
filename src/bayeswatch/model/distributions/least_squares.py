"""Least-squares estimates of a conditional linear Gaussian from its moments, including degenerate configurations."""

from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.errors import InvalidData
from bayeswatch.model.moments import Moments, compute_rounding_threshold

_CANCELLATION_ERROR = 1e-14
"""The relative error of a residual sum of squares (RSS) that is computed by subtraction from a total sum of squares."""


class Regressions(NamedTuple):
    """The parameters of a `LinearGaussian`, with the configurations along one axis, as in `Moments`."""

    intercepts: FloatArray
    slopes: FloatArray
    variances: FloatArray

    def replace_where(self, mask: BoolArray, other: Regressions) -> Regressions:
        """Return a copy with the parameters of `other` in the configurations where `mask` is true."""
        masks = mask, mask[:, None], mask
        return Regressions(*map(np.where, masks, other, self, strict=True))


def fit_least_squares(name: str, previous: Regressions, prior: Moments, observed: Moments) -> Regressions:
    """Return the estimate from `prior + observed`, where `prior` is the moments that produced `previous`."""
    moments = prior + observed
    if (has_prior := prior.weights > 0).any():
        _, was_underdetermined = _fit_configurations(prior)
        has_prior &= ~was_underdetermined | (previous.variances == 0)
    fitted, is_underdetermined = _fit_configurations(moments)
    # If forgetting has left less than one degree of freedom, the newest case alone would give a variance of 0.
    missing_df = np.clip(1 - _compute_residual_df(moments), 0, 1) * has_prior
    fitted = fitted._replace(variances=np.maximum(fitted.variances, missing_df * previous.variances))
    if (uses_pooled := is_underdetermined & ~has_prior).any():
        fitted = fitted.replace_where(uses_pooled, _fit_common_slopes(name, moments))
    return fitted.replace_where(has_prior & (observed.weights == 0), previous)


def fit_pooled(name: str, pooled: Moments) -> Regressions:
    """Return the regression of the single group in `pooled`, with zero slopes if it has too few cases for them."""
    fitted, is_underdetermined = _fit_configurations(pooled)
    if is_underdetermined:
        marginal, is_underdetermined = _fit_configurations(pooled.select_columns([-1]))
        fitted = marginal._replace(slopes=np.zeros_like(fitted.slopes))
    if is_underdetermined:
        hint = "give more, or fit an expert's network"
        raise InvalidData(f"a standard deviation needs two cases, and {name!r} has one; {hint}")
    return fitted


def find_exact_fits(moments: Moments) -> BoolArray:
    """Return whether each configuration has cases and an RSS of zero, up to rounding."""
    threshold = compute_rounding_threshold(moments.weights, moments.means, moments.scatter.diagonal(axis1=1, axis2=2))
    return np.asarray((moments.fit_regression().rss <= threshold[:, -1]) & (moments.weights > 0))


def compute_variance_divisor(moments: Moments) -> FloatArray:
    """Return the residual degrees of freedom, bounded below so that small weights do not reduce them to 0."""
    return np.asarray(np.maximum(_compute_residual_df(moments), np.minimum(moments.weights, 1)))


def _compute_residual_df(moments: Moments) -> FloatArray:
    return moments.weights - int(moments.means.shape[1])


def _fit_configurations(moments: Moments) -> tuple[Regressions, BoolArray]:
    """Return each configuration's regression, and whether it is underdetermined: exact for lack of cases."""
    intercepts, slopes, rss = moments.fit_regression()
    totals = moments.scatter.diagonal(axis1=1, axis2=2)
    varies = (totals > compute_rounding_threshold(moments.weights, moments.means, 0 * totals))[:, -1]
    # Moments cannot distinguish an exact fit from a rounded one, whose own cases a variance of 0 would make impossible.
    min_rss = _CANCELLATION_ERROR * (totals[:, -1] + (slopes**2 * totals[:, :-1]).sum(axis=1))
    variances = np.divide(np.maximum(rss, min_rss), compute_variance_divisor(moments), np.zeros_like(rss), where=varies)
    is_underdetermined = (~varies | (rss <= min_rss)) & (_compute_residual_df(moments) < 1)
    return Regressions(intercepts, slopes, variances), is_underdetermined


def _fit_common_slopes(name: str, moments: Moments) -> Regressions:
    """Return common slopes and variance with an intercept per configuration. An empty one gets the pooled fit."""
    pooled, is_populated = moments.pool_groups(), moments.weights > 0
    overall = fit_pooled(name, pooled)
    # Each configuration's mean costs one degree of freedom.
    weight = np.maximum(pooled.weights - is_populated.sum() + 1, 0)
    within, is_underdetermined = _fit_configurations(Moments(weight, pooled.means, moments.scatter.sum(axis=0)[None]))
    if is_underdetermined or not weight:
        return overall
    intercepts = moments.means[:, -1] - moments.means[:, :-1] @ within.slopes[0]
    return overall.replace_where(is_populated, within._replace(intercepts=intercepts))

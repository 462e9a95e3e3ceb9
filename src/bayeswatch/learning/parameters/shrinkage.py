"""Shrinkage of a conditional Gaussian's configurations towards the regression that they share.

A configuration with many cases and non-zero residuals keeps its least-squares estimate.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import chdtri

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.learning.parameters.implied_moments import match_configurations, restore_moments, select_moments
from bayeswatch.model.distributions.least_squares import Regressions, find_exact_fits, fit_pooled
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.moments import Moments

_SUFFICIENT_DF = 40
"""Shrinkage falls linearly to zero at this many residual degrees of freedom."""
_MAX_PSEUDOCOUNT = 10
"""The weight of the pooled variance, and at most that of the pooled slopes, in a configuration without cases."""
_OUTLIER_Z_SCORE = 20
"""Under heavy tails, an offset that one or two cases this far out would explain is no evidence of a different mean."""
_CONFIDENCE_LEVEL = 0.999
"""Shrinkage raises no variance above its upper confidence limit at this level, so a truly narrow one stays narrow."""


@dataclass(frozen=True)
class Shrinkage:
    """The regularisation settings of one continuous variable."""

    mask: BoolArray
    """The configurations that may shrink."""
    is_non_normal: bool = False
    """Whether residuals were found to be skewed or heavy-tailed."""
    min_variance: float = 0.0
    """The variance floor that outliers require."""

    def shrink_gaussian(self, name: str, gaussian: LinearGaussian, observed: Moments | None = None) -> LinearGaussian:
        """Shrink `gaussian`, an estimate from `gaussian.moments`. After EM, `observed` has the complete cases alone."""
        moments = gaussian.moments
        assert moments is not None
        if not self.mask.any() or moments.weights.sum() < 2:
            return gaussian
        is_exact = find_exact_fits(moments)
        if observed is not None:
            is_exact |= find_exact_fits(observed) & (observed.weights > moments.weights / 2)
        intercepts, slopes, variances = (array.copy() for array in gaussian.to_regressions())
        is_sparse = (_compute_shrinkage_weights(moments) > 0) & (np.count_nonzero(moments.weights) > 1)
        # If no configuration is noisy, an exact fit is a formula, whose variance only allows for rounding.
        has_df = _count_degrees_of_freedom(moments) >= 1
        is_formula = has_df & is_exact[has_df].all() & slopes.any(axis=1) & (variances > 0)
        if not (selected := self.mask & (is_sparse | is_exact) & ~is_formula).any():
            return gaussian
        shrunk = _shrink_regressions(name, moments, is_exact)
        intercepts[selected], slopes[selected], variances[selected] = (array[selected] for array in shrunk)
        variances[selected] = np.maximum(variances[selected], variances[is_formula].max(initial=0))
        return gaussian.with_regressions((intercepts, slopes, variances), moments)

    def apply_tail_adjustment(self, name: str, gaussian: LinearGaussian) -> LinearGaussian:
        """Apply `is_non_normal` and `min_variance`. Small ratios between variances vanish, and large ones remain."""
        moments = gaussian.moments
        assert moments is not None
        intercepts, sds, counts = gaussian.intercepts.flatten(), gaussian.sds.flatten(), moments.weights
        is_exact, is_sparse = find_exact_fits(moments), _compute_shrinkage_weights(moments) > 0
        if self.is_non_normal and (selected := self.mask & is_sparse).any() and np.count_nonzero(counts) > 1:
            robust_intercepts, robust_slopes, _ = _shrink_regressions(name, moments, is_exact, _OUTLIER_Z_SCORE)
            shifts = ((robust_slopes - gaussian.to_regressions().slopes) * moments.means[:, :-1]).sum(axis=1)
            intercepts[selected] = (robust_intercepts + shifts)[selected]
        if self.is_non_normal and (selected := self.mask & (counts > 0) & (sds > 0)).any():
            pooled_sd = np.sqrt(np.average(sds**2, weights=counts))
            log_ratios = 2 * np.log(sds[selected] / pooled_sd)
            sds[selected] = pooled_sd * np.exp(log_ratios**3 / (log_ratios**2 + 1) / 2)
        sds = np.maximum(sds, self.min_variance**0.5 * self.mask)
        return replace(gaussian, intercepts=intercepts.reshape(gaussian.sds.shape), sds=sds.reshape(gaussian.sds.shape))


def restore_shrinkage(name: str, gaussian: LinearGaussian, forget: float) -> tuple[Moments, Shrinkage]:
    """Return the moments from which a fitted variable is updated, and the shrinkage that produced its parameters.

    Parameters that shrinkage does not reproduce (after an edit, EM or an explicit prior) act as their own prior.
    """
    moments = gaussian.moments
    assert moments is not None
    implied = restore_moments(name, gaussian, moments)
    if moments.weights.sum() < 2 or forget < 1:
        return implied.scale_weights(forget), Shrinkage(moments.weights == 0)
    unshrunk, full_mask = gaussian.fit(name, moments.scale_weights(0), moments), moments.weights >= 0
    shrunk = Shrinkage(full_mask).shrink_gaussian(name, unshrunk)
    is_shrunk = match_configurations(gaussian, shrunk)
    if is_shrunk.all():
        return moments, Shrinkage(full_mask)
    if match_configurations(gaussian, unshrunk).all():
        return moments, Shrinkage(~full_mask)
    if len(full_mask) > 1:
        floor = min(float(gaussian.sds.min()) ** 2, compute_floor_limit(moments))
        for is_non_normal, min_variance in ((True, 0.0), (True, floor), (False, floor)):
            shrinkage = Shrinkage(full_mask, is_non_normal, min_variance)
            if match_configurations(gaussian, shrinkage.apply_tail_adjustment(name, shrunk)).all():
                return moments, shrinkage
    return select_moments(is_shrunk, moments, implied), Shrinkage(is_shrunk | (moments.weights < 1))


def compute_floor_limit(moments: Moments) -> float:
    """Return the bound on a variance floor: at most twice the overall variance and the largest well-estimated one."""
    rss, df, pooled = moments.fit_regression().rss, _count_degrees_of_freedom(moments), moments.pool_groups()
    is_large = df >= _SUFFICIENT_DF
    widest = (rss[is_large] / df[is_large]).max(initial=rss.sum() / max(df.sum(), 1))
    overall = pooled.fit_regression().rss.item() / max(_count_degrees_of_freedom(pooled).item(), 1)
    return float(min(widest, 2 * overall))


def _count_degrees_of_freedom(moments: Moments) -> FloatArray:
    return np.asarray(np.maximum(moments.weights - moments.means.shape[1], 0))


def _compute_shrinkage_weights(moments: Moments) -> FloatArray:
    return np.maximum(1 - _count_degrees_of_freedom(moments) / _SUFFICIENT_DF, 0)


def _shrink_regressions(name: str, moments: Moments, is_exact: BoolArray, outlier_z_score: float = 0) -> Regressions:
    """Return the empirical Bayes intercepts, slopes and predictive variances of all configurations."""
    counts, df, weights = moments.weights, _count_degrees_of_freedom(moments), _compute_shrinkage_weights(moments)
    rss, is_noisy = moments.fit_regression().rss * ~is_exact, ~is_exact & (df > 0)
    (overall_intercept,), (overall_slopes,), (overall_variance,) = fit_pooled(name, moments.pool_groups())
    if not overall_variance:
        # A constant has no scale but its own magnitude.
        sd = np.clip(abs(overall_intercept) or 1.0, 1e-70, 1e70) / (counts.sum() + 1)
        slopes = np.zeros_like(moments.means[:, :-1])
        return Regressions(np.full_like(counts, overall_intercept), slopes, np.full_like(counts, sd**2))
    if is_noisy.any():
        overall_weight = max(1 - df[is_noisy].sum() / _SUFFICIENT_DF, 0)
        pooled = (rss[is_noisy].sum() + overall_weight * overall_variance) / (df[is_noisy].sum() + overall_weight)
        pseudocounts = _MAX_PSEUDOCOUNT * weights
        variances = (rss * is_noisy + pseudocounts * pooled) / (df + pseudocounts)
        upper_limits = rss / chdtri(np.maximum(df, 1), _CONFIDENCE_LEVEL)
        variances = np.where(is_noisy & (df >= 1), np.minimum(variances, upper_limits), variances)
        # One pseudocount would leave a constant configuration so narrow that it overruled all other evidence.
        variances = np.maximum(variances, is_exact * pooled / np.sqrt(df + 1))
    else:
        # The variable is a function of its parents, up to one pseudocount.
        pooled = overall_variance / (df.sum() + 1)
        variances = np.full_like(counts, pooled)
    slopes = _shrink_slopes(moments, np.minimum(pooled, variances), weights)
    offsets = moments.means[:, -1] - overall_intercept - moments.means[:, :-1] @ overall_slopes
    errors = np.minimum(pooled, variances) / np.maximum(counts, 1e-9)
    # A configuration that lies far from the others keeps its distance, however alike those are.
    outlier_effects = pooled * (outlier_z_score / np.maximum(counts - 1, 1)) ** 2
    between_variances = np.maximum(max(overall_variance - pooled, 0), offsets**2 - errors - outlier_effects)
    fractions = errors / (errors + between_variances)
    intercepts = moments.means[:, -1] - weights * fractions * offsets - (slopes * moments.means[:, :-1]).sum(axis=1)
    variances += weights * fractions * between_variances
    is_empty = counts == 0
    intercepts[is_empty], slopes[is_empty], variances[is_empty] = overall_intercept, overall_slopes, overall_variance
    return Regressions(intercepts, slopes, variances)


def _shrink_slopes(moments: Moments, variances: FloatArray, weights: FloatArray) -> FloatArray:
    """Return ridge estimates towards the common slopes. The penalty falls as the configurations differ more."""
    total, predictor_count = moments.weights.sum(), moments.means.shape[1] - 1
    within = Moments(np.array([total]), moments.pool_groups().means, moments.scatter.sum(axis=0, keepdims=True))
    shared_slopes = np.repeat(within.fit_regression().slopes, len(variances), axis=0)
    intercepts = moments.means[:, -1] - (shared_slopes * moments.means[:, :-1]).sum(axis=1)
    excess_rss = moments.compute_rss(intercepts, shared_slopes) - moments.fit_regression().rss
    # As for the means, a configuration that differs by more than chance keeps its difference.
    local_excess = (excess_rss - predictor_count * variances) / np.maximum(moments.weights, 1)
    between = np.maximum(excess_rss.sum() / total, local_excess) / max(predictor_count, 1)
    pseudocounts = variances / np.maximum(between, variances.max() / _MAX_PSEUDOCOUNT)
    scatter = moments.scatter + (pseudocounts * weights / total)[:, None, None] * within.scatter
    return Moments(moments.weights, moments.means, scatter).fit_regression().slopes

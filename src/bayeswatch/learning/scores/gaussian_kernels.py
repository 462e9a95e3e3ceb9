"""Kernels that compute the likelihoods of linear regressions from covariance blocks."""

import math

import numpy as np

from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.statistics.array_types import Array, BlockArrays
from bayeswatch.learning.statistics.gaussian.cholesky import find_index, find_indices, is_spurious_fit, sweep_columns

type ChildVariances = tuple[float, float]
"""The child's marginal variance, which is 0 for a constant, and the minimum variance that rounding error allows."""


@kernel
def _fit_regressions(block: BlockArrays, family: Array, others: Array, with_log_dets: bool) -> Array:
    """Regress the last member of `family` on the others, with each of `others` added, or removed if it is a member.

    Returns:
        The predictor count, the residual sum of squares and the log determinant of the predictors' scatter matrix,
        shaped (3, groups, others). The last is computed only if `with_log_dets` is set.
    """
    weights, _, _, columns, _, thresholds, _ = block
    parent_count, width = len(family) - 1, len(family) + len(others)
    indices, work = np.empty(width, np.uint64), np.empty((parent_count + 2, width))
    find_indices(columns, family, indices)
    find_indices(columns, others, indices[parent_count + 1 :])
    result, member_indices = np.zeros((3, len(weights), len(others))), np.empty(len(others), np.int64)
    for index in range(len(others)):
        predictor_count, member_indices[index] = parent_count + 1, -1  # The index in `family`, or -1.
        for step in range(parent_count + 1):
            if family[step] == others[index]:
                predictor_count, member_indices[index] = parent_count - (step < parent_count), step
        for group in range(len(weights)):
            result[0, group, index] = predictor_count
    rss, log_dets, residuals, log_det_size = result[1], result[2], work[-1], parent_count * with_log_dets
    for group in range(len(weights)):
        if not weights[group]:
            continue
        sweep_columns(block, group, indices, parent_count, -1, work)
        log_det = _compute_log_det(residuals, thresholds[group], indices, log_det_size, -1)
        for index in range(len(others)):
            column = parent_count + 1 + index
            if member_indices[index] < 0:
                residual, threshold = residuals[column], thresholds[group, indices[column]]
                explained = work[parent_count, column] ** 2 / residual if residual > threshold else 0.0
                rss[group, index] = residuals[parent_count] - explained
                if with_log_dets:
                    log_dets[group, index] = log_det + math.log(max(residual, threshold))
        for index in range(len(others)):
            member = member_indices[index]
            if member >= 0:
                if len(others) > 1 or member < parent_count:
                    sweep_columns(block, group, indices[: parent_count + 1], parent_count, member, work)
                rss[group, index] = residuals[parent_count]
                log_dets[group, index] = _compute_log_det(residuals, thresholds[group], indices, log_det_size, member)
    return result


@inner_kernel
def _compute_log_det(pivots: Array, thresholds: Array, indices: Array, parent_count: int, excluded: int) -> float:
    """Return the log determinant of the predictors' scatter matrix, without predictor number `excluded`."""
    log_det = 0.0
    for step in range(parent_count):
        if step != excluded:
            log_det += math.log(max(pivots[step], thresholds[indices[step]]))
    return log_det


@kernel
def compute_toggled_variances(block: BlockArrays, family: Array, others: Array, min_variance: float) -> Array:
    """Return the result of `_fit_regressions` with residual variances in place of the sums of squares.

    A variance is at least about `min_variance`, and is NaN if its group has too few rows.
    """
    weights, row_counts, fits = block[0], block[1], _fit_regressions(block, family, others, False)
    for group in range(len(weights)):
        for index in range(len(others)):
            predictor_count, rss, min_rss = fits[0, group, index], fits[1, group, index], min_variance * weights[group]
            df = weights[group] - predictor_count - 1
            is_spurious = is_spurious_fit(rss <= min_rss, row_counts[group] - int(predictor_count) - 1, len(weights))
            fits[1, group, index] = np.nan if df < 1 or is_spurious else max(rss, min_rss) / df
    return fits


@inner_kernel
def _compute_log_likelihood(weight: float, predictor_count: float, variance: float, marginal_variance: float) -> float:
    """Return a group's log-likelihood. `marginal_variance` replaces a NaN `variance`, and is 0 for a constant child."""
    if not weight or not marginal_variance:
        return 0.0
    variance, df = (marginal_variance, weight) if math.isnan(variance) else (variance, weight - predictor_count - 1)
    return -(weight * math.log(2 * math.pi * variance) + df) / 2


@kernel
def compute_penalised_scores(
    block: BlockArrays, family: Array, others: Array, child: ChildVariances, fixed_cost: float, predictor_cost: float
) -> Array:
    """Return the log-likelihoods of `_fit_regressions`, minus `fixed_cost`, and `predictor_cost` per predictor."""
    weights, (marginal, min_variance) = block[0], child
    fits, scores = compute_toggled_variances(block, family, others, min_variance), np.empty(len(others))
    for index in range(len(others)):
        scores[index] = -fixed_cost - predictor_cost * fits[0, 0, index]
        for group in range(len(weights)):
            scores[index] += _compute_log_likelihood(weights[group], fits[0, 0, index], fits[1, group, index], marginal)
    return scores


@kernel
def compute_split_log_likelihoods(blocks: BlockArrays, bounds: Array, family: Array, child: ChildVariances) -> Array:
    """Return the log-likelihood of `family` in each of the concatenated `blocks`, which start at `bounds`."""
    weights, (marginal, min_variance) = blocks[0], child
    fits, scores = compute_toggled_variances(blocks, family, family[-1:], min_variance), np.zeros(len(bounds) - 1)
    for index in range(len(scores)):
        for group in range(bounds[index], bounds[index + 1]):
            scores[index] += _compute_log_likelihood(weights[group], len(family) - 1, fits[1, group, 0], marginal)
    return scores


@kernel
def compute_bge_scores(blocks: BlockArrays, bounds: Array, family: Array, others: Array, prior: float) -> Array:
    """Return the BGe scores of `_fit_regressions`, shaped (blocks, others).

    `blocks` holds the posterior scale matrices, concatenated, and each starts at its group index in `bounds`.
    """
    fits, scores = _fit_regressions(blocks, family, others, True), np.zeros((len(bounds) - 1, len(others)))
    ridge, thresholds = prior / (prior + 1), blocks[5][:, find_index(blocks[3], family[-1])]
    for block in range(len(scores)):
        for group in range(bounds[block], bounds[block + 1]):
            weight = blocks[0][group]
            constant = math.log(prior / (prior + weight)) - weight * math.log(math.pi)
            for index in range(len(others) if weight else 0):
                predictor_count, rss, log_det = fits[0, group, index], fits[1, group, index], fits[2, group, index]
                # The Wishart prior has (columns + 2) degrees of freedom, so the number of columns cancels.
                prior_shape, posterior_shape = (predictor_count + 3) / 2, (predictor_count + 3 + weight) / 2
                scores[block, index] += (
                    (constant - log_det) / 2
                    + (math.lgamma(posterior_shape) - math.lgamma(prior_shape))
                    + (prior_shape + predictor_count / 2) * math.log(ridge)
                    - posterior_shape * math.log(max(rss, ridge, thresholds[group]))
                )
    return scores

"""Kernels that compute test statistics from covariance blocks."""

import math

import numpy as np

from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.statistics.array_types import Array, BlockArrays
from bayeswatch.learning.statistics.gaussian.cholesky import find_index, find_indices, is_spurious_fit, sweep_columns


@kernel
def compute_partial_correlations(block: BlockArrays, x: int, others: Array, sets: Array, group_count: int) -> Array:
    """Return the partial correlations of `x` with `others`, shaped (sets, groups, others).

    A correlation is NaN if the set determines either variable, or if the group has too few rows. `group_count` is the
    number of groups that one test combines.
    """
    weights, row_counts, _, columns, _, thresholds, _ = block
    set_size = sets.shape[1]
    width = set_size + 1 + len(others)
    indices, work = np.empty(width, np.uint64), np.empty((set_size + 2, width))
    indices[set_size] = find_index(columns, x)
    find_indices(columns, others, indices[set_size + 1 :])
    result, rss, cross_products = np.empty((len(sets), len(weights), len(others))), work[-1], work[set_size]
    for row in range(len(sets)):
        find_indices(columns, sets[row], indices)
        for group in range(len(weights)):
            sweep_columns(block, group, indices, set_size, -1, work)
            group_thresholds, output = thresholds[group], result[row, group]
            is_informative = rss[set_size] > group_thresholds[indices[set_size]] and weights[group] >= set_size + 3
            for index in range(len(others)):
                column = set_size + 1 + index
                r = cross_products[column] / (math.sqrt(rss[set_size]) * math.sqrt(rss[column]))
                is_exact = rss[set_size] * (1 - r * r) <= group_thresholds[indices[set_size]]
                is_defined = is_informative and rss[column] > group_thresholds[indices[column]]
                if not is_defined or is_spurious_fit(is_exact, row_counts[group] - set_size - 2, group_count):
                    output[index] = np.nan
                else:
                    output[index] = math.copysign(1.0, r) if is_exact else r
    return result


@inner_kernel
def _compute_log_bias(df: float) -> float:
    """Return the expected shortfall of the log of a variance estimate with `df` degrees of freedom."""
    return (1 + 1 / (3 * df)) / df


@kernel
def compare_regressions(pooled: BlockArrays, split: BlockArrays, pooling: Array, targets: Array, sets: Array) -> Array:
    """Test the regressions of `targets` on each of `sets` in the `split` groups against those in the `pooled` groups.

    `pooling` holds the pooled group of each split group. Groups with too few rows for a stable variance are omitted.

    Returns:
        The likelihood-ratio statistic, its Bartlett-corrected value and its degrees of freedom, shaped
        (3, sets, targets).
    """
    set_size, result = sets.shape[1], np.zeros((3, len(sets), len(targets)))
    pooled_weights, weights, row_counts = pooled[0], split[0], split[1]
    for row in range(len(sets)):
        residuals, split_rss = _compute_rss(pooled, sets[row], targets), _compute_rss(split, sets[row], targets)[0]
        pooled_rss, thresholds, shape = residuals[0], residuals[1], residuals.shape[1:]
        ratios, expected, group_counts = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        for group in range(len(weights)):
            parent, weight = pooling[group], weights[group]
            split_df, pooled_df = weight - set_size - 1, pooled_weights[parent] - set_size - 1
            for index in range(len(targets) if split_df >= set_size + 2 else 0):
                rss, min_rss = split_rss[group, index], thresholds[parent, index] * weight / pooled_weights[parent]
                is_spurious = is_spurious_fit(rss <= min_rss, row_counts[group] - set_size - 1, 2)
                if pooled_rss[parent, index] > thresholds[parent, index] and not is_spurious:
                    variance_ratio = pooled_rss[parent, index] / pooled_df / (max(rss, min_rss) / split_df)
                    ratios[parent, index] += weight * math.log(variance_ratio)
                    expected[parent, index] += weight * (_compute_log_bias(split_df) - _compute_log_bias(pooled_df))
                    group_counts[parent, index] += 1
        for parent in range(len(pooled_rss)):
            for index in range(len(targets)):
                extra_groups = group_counts[parent, index] - 1
                if extra_groups > 0:
                    statistic, df = ratios[parent, index] + extra_groups * (set_size + 1), extra_groups * (set_size + 2)
                    result[0, row, index] += statistic
                    result[1, row, index] += statistic * df / (expected[parent, index] + extra_groups * (set_size + 1))
                    result[2, row, index] += df
    return result


@kernel
def _compute_rss(block: BlockArrays, predictors: Array, targets: Array) -> Array:
    """Return the residual sums of squares of `targets` and their thresholds, shaped (2, groups, targets)."""
    weights, _, _, columns, _, thresholds, _ = block
    width, result = len(predictors) + len(targets), np.empty((2, len(weights), len(targets)))
    indices, work = np.empty(width, np.uint64), np.empty((len(predictors) + 2, width))
    find_indices(columns, predictors, indices)
    find_indices(columns, targets, indices[len(predictors) :])
    for group in range(len(weights)):
        sweep_columns(block, group, indices, len(predictors), -1, work)
        for index in range(len(targets)):
            column = len(predictors) + index
            result[0, group, index], result[1, group, index] = work[-1, column], thresholds[group, indices[column]]
    return result

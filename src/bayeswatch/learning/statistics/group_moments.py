"""Weighted moments of continuous columns, for each configuration of some discrete columns."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.jit import kernel, vector_kernel
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.model.moments import Moments

type _Grouping = tuple[Array, Array, Array, Array, Array]
"""The row indices sorted by group; the group bounds; each row's weight and scale (√weight); each group's weight."""

_MIN_BLAS_MULTIPLICATIONS = 100_000
"""The number of multiplications per group above which BLAS is faster than the kernel."""
_CHUNK_ROWS = 2**14
"""The number of rows that are sorted by group together, within the CPU cache."""


def compute_configurations(
    data: Dataset, discrete: Sequence[int], observed: Collection[int] = ()
) -> tuple[IntArray, int]:
    """Return each row's configuration index of the `discrete` columns, last fastest, and the configuration count.

    The index is -1 for a row with a missing value in `discrete` or `observed`.
    """
    columns = np.array(discrete, np.int64), np.array([*observed], np.int64)
    groups = _compute_joint_states(data.codes, data.cardinalities, data.numbers, *columns)
    return groups, count_configurations(data, discrete)


def count_configurations(data: BaseDataset, discrete: Sequence[int]) -> int:
    return math.prod(map(data.cardinalities.item, discrete))


def compute_group_moments(
    values: FloatArray, columns: IntArray, weights: FloatArray, groups: IntArray, group_count: int
) -> tuple[Moments, IntArray]:
    """Return the moments of `columns` and the row count in each of `group_count` groups. Group -1 is omitted."""
    chunk_rows = max(_CHUNK_ROWS, 64 * group_count)
    grouping = _group_rows(groups[:chunk_rows], group_count, weights[:chunk_rows], 0)
    total, row_counts = _compute_chunk_moments(values, columns, grouping)
    for start in range(chunk_rows, len(groups), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        grouping = _group_rows(groups[chunk], group_count, weights[chunk], start)
        moments, chunk_counts = _compute_chunk_moments(values, columns, grouping)
        total, row_counts = total + moments, row_counts + chunk_counts
    return total, row_counts


def compute_cross_moments(
    data: Dataset, pivots: IntArray, columns: IntArray, groups: IntArray, group_count: int
) -> tuple[Array, ...]:
    """Return each group's weight and row count, and the means, squares and products with `pivots` of `columns`."""
    order, bounds, *_, weights = grouping = _group_rows(groups, group_count, data.row_weights, 0)
    centred, offset = np.empty((len(pivots), len(order))), len(data.variables)
    _centre_columns(data.numbers, pivots - offset, grouping, centred)
    return weights, np.diff(bounds), *_compute_cross_products(data.numbers, columns - offset, grouping, centred)


def _compute_chunk_moments(values: FloatArray, columns: IntArray, grouping: _Grouping) -> tuple[Moments, IntArray]:
    order, bounds, *_, weights = grouping
    centred, row_counts = np.empty((len(columns), len(order))), bounds[1:] - bounds[:-1]
    means = _centre_columns(values, columns, grouping, centred)
    if len(columns) * centred.size <= _MIN_BLAS_MULTIPLICATIONS * len(weights) or len(columns) < 8:
        return Moments(weights, means, _compute_scatter(centred, bounds)), row_counts
    scatter = np.empty((len(weights), len(columns), len(columns)))
    for group_scatter, (start, end) in zip(scatter, pairwise(bounds.tolist()), strict=True):
        np.matmul(centred[:, start:end], centred[:, start:end].T, out=group_scatter)
    return Moments(weights, means, scatter), row_counts


@kernel
def _compute_joint_states(codes: Array, sizes: Array, values: Array, discrete: Array, observed: Array) -> Array:
    """Return the configuration indices of `compute_configurations`."""
    groups = np.zeros(codes.shape[1], np.int64)
    for column in discrete:
        column_codes, size = codes[column], sizes[column]
        for row in range(len(groups)):
            groups[row] = -1 if (groups[row] < 0) | (column_codes[row] < 0) else groups[row] * size + column_codes[row]
    for column in observed:
        for row in range(len(groups)):
            is_missing = codes[column, row] < 0 if column < len(codes) else np.isnan(values[column - len(codes), row])
            groups[row] = -1 if is_missing else groups[row]
    return groups


@kernel
def _group_rows(groups: Array, group_count: int, weights: Array, first_row: int) -> _Grouping:
    """Return the `_Grouping` of the rows with a group and a positive weight, numbered from `first_row`."""
    bounds = np.zeros(group_count + 2, np.int64)
    for row in range(len(groups)):
        if groups[row] >= 0 and weights[row] > 0:
            bounds[np.uint64(groups[row] + 2)] += 1
    for group in range(group_count):
        bounds[group + 2] += bounds[group + 1]
    order, row_weights, group_weights = np.empty(bounds[-1], np.uint64), np.empty(bounds[-1]), np.zeros(group_count)
    for row in range(len(groups)):
        if groups[row] >= 0 and weights[row] > 0:
            bound_index = np.uint64(groups[row] + 1)
            index = bounds[bound_index]
            bounds[bound_index] = index + 1
            order[np.uint64(index)], row_weights[np.uint64(index)] = first_row + row, weights[row]
    scales = np.empty(len(row_weights))
    for group in range(group_count):
        segment = slice(bounds[group], bounds[group + 1])
        group_weights[group] = _write_scales(row_weights[segment], scales[segment])
    return order, bounds[:-1], row_weights, scales, group_weights


@vector_kernel
def _write_scales(weights: Array, scales: Array) -> float:
    """Write the square roots of `weights` to `scales`, and return the sum of `weights`."""
    total = 0.0
    for row in range(len(weights)):
        scales[row] = np.sqrt(weights[row])
        total += weights[row]
    return total


@vector_kernel
def _compute_dot(first: Array, second: Array) -> float:
    total = 0.0
    for row in range(len(first)):
        total += first[row] * second[row]
    return total


@vector_kernel
def _centre_column(
    source: Array, rows: Array, weights: Array, scales: Array, total_weight: float, centred: Array
) -> tuple[float, float]:
    """Write (`source[rows]` − mean) × `scales` to `centred`, and return the mean and the sum of squares."""
    # Shifting by one of its own values makes the residuals of a constant column exactly 0.
    origin, total, squares = source[rows[0]], 0.0, 0.0
    if len(rows) == len(source):
        for index in range(len(centred)):
            centred[index] = shifted = source[index] - origin
            total += shifted * weights[index]
    else:
        for index in range(len(centred)):
            centred[index] = shifted = source[rows[index]] - origin
            total += shifted * weights[index]
    mean = total / total_weight
    for index in range(len(centred)):
        centred[index] = residual = (centred[index] - mean) * scales[index]
        squares += residual * residual
    return origin + mean, squares


@kernel
def _centre_columns(values: Array, columns: Array, grouping: _Grouping, centred: Array) -> Array:
    """Write the centred and scaled `columns` of `values` to `centred`, and return the means of each group."""
    order, bounds, weights, scales, group_weights = grouping
    means = np.zeros((len(group_weights), len(columns)))
    for index in range(len(columns)):
        for group in range(len(group_weights)):
            segment = slice(bounds[group], bounds[group + 1])
            if group_weights[group]:
                source, rows, out = values[columns[index]], order[segment], centred[index, segment]
                mean, _ = _centre_column(source, rows, weights[segment], scales[segment], group_weights[group], out)
                means[group, index] = mean
    return means


@kernel
def _compute_scatter(centred: Array, bounds: Array) -> Array:
    """Return the scatter matrix of the `centred` columns in each group."""
    result = np.empty((len(bounds) - 1, len(centred), len(centred)))
    for group in range(len(result)):
        start, end = bounds[group], bounds[group + 1]
        for i in range(len(centred)):
            for j in range(i + 1):
                product = _compute_dot(centred[i, start:end], centred[j, start:end])
                result[group, i, j] = result[group, j, i] = product
    return result


@kernel
def _compute_cross_products(values: Array, columns: Array, grouping: _Grouping, centred: Array) -> tuple[Array, ...]:
    """Return the means and sums of squares of `columns`, and their products with `centred`, without a full copy."""
    order, bounds, weights, scales, group_weights = grouping
    means, squares = np.zeros((len(group_weights), len(columns))), np.zeros((len(group_weights), len(columns)))
    products, buffer = np.zeros((len(group_weights), len(centred), len(columns))), np.empty(len(order))
    for group in range(len(group_weights)):
        segment = slice(bounds[group], bounds[group + 1])
        rows, row_weights, row_scales, out = order[segment], weights[segment], scales[segment], buffer[segment]
        for index in range(len(columns) if len(rows) else 0):
            moments = _centre_column(values[columns[index]], rows, row_weights, row_scales, group_weights[group], out)
            means[group, index], squares[group, index] = moments
            for pivot in range(len(centred)):
                products[group, pivot, index] = _compute_dot(centred[pivot, segment], out)
    return means, squares, products


@kernel
def compute_available_case_moments(values: Array, weights: Array, common: Array, others: Array) -> tuple[Array, ...]:
    """Return the weight, means, scatter and row count of the `common` columns joined with each of `others`.

    Each of `others` uses the rows in which it and all `common` columns are observed.
    """
    size, is_used = len(common) + 1, weights > 0
    for column in common:
        for row in range(len(weights)):
            is_used[row] &= not np.isnan(values[column, row])
    group_weights, row_counts = np.zeros(len(others)), np.zeros(len(others), np.int64)
    means, products = np.zeros((len(others), size)), np.zeros((len(others), size, size))
    order, scratch = np.empty(len(weights), np.uint64), np.empty((size + 2, len(weights)))
    for group in range(len(others)):
        other_values, count = values[others[group]], np.uint64(0)
        for row in range(len(weights)):
            order[count], scratch[size, count] = row, weights[row]
            count += np.uint64(is_used[row] & (not np.isnan(other_values[row])))
        row_weights, scales = scratch[size, :count], scratch[size + 1, :count]
        total = _write_scales(row_weights, scales)
        group_weights[group], row_counts[group] = total, count
        for i in range(size if count else 0):
            source, centred = values[common[i]] if i < len(common) else other_values, scratch[i, :count]
            means[group, i], _ = _centre_column(source, order[:count], row_weights, scales, total, centred)
            for j in range(i + 1):
                products[group, i, j] = products[group, j, i] = _compute_dot(centred, scratch[j, :count])
    return group_weights, means, products, row_counts

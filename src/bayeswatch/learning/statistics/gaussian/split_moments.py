"""The moments of a family under each of many candidate discrete parents, in one pass over the rows."""

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.gaussian.cholesky import CovarianceBlock
from bayeswatch.model.moments import compute_rounding_threshold

_CHUNK_ROWS = 256
"""The number of rows whose products are computed together, within the L1 cache."""
_MAX_JOINT_GROUPS = 256
"""Several discrete columns share one joint table, to which a row is added once, up to this many groups."""


def compute_split_blocks(
    data: Dataset, groups: IntArray, means: FloatArray, columns: IntArray, others: IntArray
) -> tuple[CovarianceBlock, IntArray]:
    """Split the `groups` of complete rows by each of the discrete `others`.

    `means` holds the means of the sorted continuous `columns` in each of the groups.

    Returns:
        The concatenated blocks of `others`, and for each discrete column the group index at which its block starts.
    """
    widths = np.zeros(len(data.variables) + 1, np.int64)
    widths[others + 1] = data.cardinalities[others] * len(means)
    bounds = widths.cumsum()
    centred = data.numbers[columns - len(data.variables)] - means.T.take(groups, axis=1)
    layout = _plan_joint_tables(others, data.cardinalities, len(means), min(_MAX_JOINT_GROUPS, len(data) // 16))
    joint = _sum_joint_tables(centred, data.row_weights, groups, data.codes, layout)
    weights, row_counts, by_column, products = _centre_sums(_marginalise_tables(joint, layout, bounds), means)
    parent_means, means, uncentred, squares = by_column
    # The sums were accumulated about the means before the split, so those determine the rounding error.
    labels, thresholds = np.arange(len(weights)), compute_rounding_threshold(weights, parent_means, uncentred)
    return CovarianceBlock(labels, weights, row_counts, columns, columns, means, squares, products, thresholds), bounds


@kernel
def _plan_joint_tables(others: Array, sizes: Array, parent_group_count: int, max_groups: int) -> Array:
    """Return a row for each of `others`: its column, its stride in its joint table, and that table's start and end."""
    layout, first_member, start = np.empty((len(others), 4), np.int64), 0, 0
    group_count = parent_group_count
    for index in range(len(others)):
        if index > first_member and group_count * sizes[others[index]] > max_groups:
            first_member, start, group_count = index, start + group_count, parent_group_count
        layout[index, 0], layout[index, 1], layout[index, 2] = others[index], group_count, start
        group_count *= sizes[others[index]]
        for member in range(first_member, index + 1):
            layout[member, 3] = start + group_count
    return layout


@kernel
def _sum_joint_tables(centred: Array, weights: Array, groups: Array, codes: Array, layout: Array) -> Array:
    """Return the sums of the terms of `_write_terms` in each cell of the joint tables."""
    # Padded to a multiple of the SIMD width.
    width = (4 + (len(centred) + 1) * (len(centred) + 2) // 2) // 4 * 4
    sums, terms = np.zeros((layout[-1, 3], width)), np.zeros((_CHUNK_ROWS, width))
    cells = np.empty(_CHUNK_ROWS, np.uint32)
    for first_row in range(0, len(groups), _CHUNK_ROWS):
        chunk_groups = groups[first_row : first_row + _CHUNK_ROWS]
        _write_terms(centred, weights, first_row, terms[: len(chunk_groups)])
        for index in range(len(layout)):
            states, stride, start = codes[layout[index, 0], first_row:], np.uint32(layout[index, 1]), layout[index, 2]
            if index == 0 or layout[index - 1, 2] != start:
                for row in range(len(chunk_groups)):
                    cells[row] = start + chunk_groups[row]
            for row in range(len(chunk_groups)):
                cells[row] += stride * np.uint32(states[row])
            if index == len(layout) - 1 or layout[index + 1, 2] != start:
                for row in range(len(chunk_groups)):
                    cell = cells[row]
                    for term in range(width):
                        sums[cell, term] += terms[row, term]
    return sums


@kernel
def _marginalise_tables(joint: Array, layout: Array, bounds: Array) -> Array:
    """Marginalise the joint tables to one block per column, in which the groups before the split vary fastest."""
    sums, parent_group_count = np.zeros((bounds[-1], joint.shape[1])), layout[0, 1]
    for index in range(len(layout)):
        other, stride, start, end = layout[index, 0], layout[index, 1], layout[index, 2], layout[index, 3]
        block = sums[bounds[other] : bounds[other + 1]]
        for source in range(start, end, parent_group_count):
            target = (source - start) // stride * parent_group_count % len(block)
            for group in range(parent_group_count):
                for term in range(joint.shape[1]):
                    block[target + group, term] += joint[source + group, term]
    return sums


@inner_kernel
def _write_terms(centred: Array, weights: Array, first_row: int, terms: Array) -> None:
    """Write the terms of each row from `first_row`: weight > 0, then the lower triangle of weight × [1, x][1, x]ᵀ."""
    chunk_weights, term = weights[first_row:], 2
    for row in range(len(terms)):
        terms[row, 0], terms[row, 1] = chunk_weights[row] > 0, chunk_weights[row]
    for i in range(len(centred)):
        column_i, weighted = centred[i, first_row:], terms[:, term]
        for row in range(len(terms)):
            weighted[row] = chunk_weights[row] * column_i[row]
        for j in range(i + 1):
            column_j, product = centred[j, first_row:], terms[:, term + 1 + j]
            for row in range(len(terms)):
                product[row] = weighted[row] * column_j[row]
        term += i + 2


@kernel
def _centre_sums(sums: Array, origins: Array) -> tuple[Array, Array, Array, Array]:
    """Return each group's weight, row count, per-column statistics and centred products.

    The per-column statistics are the means before and after the split, and the sums of squares about each.
    """
    size = origins.shape[1]
    by_column, products, shifts = np.zeros((4, len(sums), size)), np.zeros((len(sums), size, size)), np.empty(size)
    parent_means, split_means, uncentred, squares = by_column[0], by_column[1], by_column[2], by_column[3]
    weights, row_counts = np.empty(len(sums)), np.empty(len(sums), np.int64)
    for group in range(len(sums)):
        group_sums, term = sums[group], 2
        row_counts[group], weights[group] = group_sums[0], group_sums[1]
        for i in range(size if group_sums[0] else 0):
            shifts[i] = group_sums[term] / group_sums[1]
            parent_means[group, i] = origins[group % len(origins), i]
            split_means[group, i] = parent_means[group, i] + shifts[i]
            for j in range(i + 1):
                product = group_sums[term + 1 + j] - group_sums[term] * shifts[j]
                products[group, i, j] = products[group, j, i] = product
            uncentred[group, i], squares[group, i] = group_sums[term + 1 + i], products[group, i, i]
            term += i + 2
    return weights, row_counts, by_column, products

"""Ancestral sampling of packed CPDs, for static and dynamic networks.

`codes` and `values` have a row per variable and a column per sample or time step. Discrete CPDs are sampled by
inversion, so they must be in the form that `compute_cdfs` returns.
"""

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.parameters import FIRST_SLOPE, INTERCEPT, SD, CPDHeader, PackedCPDs
from bayeswatch.jit import inner_kernel, kernel

NO_VALUES: FloatArray = np.zeros((0, 0))
"""The `values` of a network without continuous variables."""
_CACHE_CELLS = 2**16
_MAX_LINEAR_SEARCH = 8


def get_sample_block_size(variable_count: int) -> int:
    """Return a number of samples that is large enough to vectorise and small enough for the CPU cache."""
    return max(128, _CACHE_CELLS // variable_count)


@inner_kernel
def find_row_offsets(
    cpds: PackedCPDs, cpd: CPDHeader, codes: CodeArray, first: int, count: int, offsets: CodeArray
) -> None:
    """Write the offset, within the table of `cpd`, of the row that each of `count` columns from `first` selects."""
    for sample in range(count):
        offsets[sample] = 0
    for entry in range(cpd.scope_start, cpd.scope_end - 1):
        parent, column = u64(cpds.scopes[u64(entry)]), first - cpds.lags[u64(entry)]
        is_last = entry == cpd.scope_end - 2
        length = np.int32(cpd.row_length if is_last else cpds.cardinalities[u64(cpds.scopes[u64(entry + 1)])])
        for sample in range(count):
            offsets[sample] = (offsets[sample] + codes[parent, u64(column + sample)]) * length


@inner_kernel
def _invert_cdfs(
    cdfs: FloatArray, cardinality: int, offsets: CodeArray, uniforms: FloatArray, count: int, states: CodeArray
) -> None:
    """Write to `states` the inverse, at each of `uniforms`, of the CDF that starts at its offset."""
    if cardinality <= _MAX_LINEAR_SEARCH:
        for sample in range(count):
            states[sample] = 0
        for state in range(cardinality - 1):
            for sample in range(count):
                states[sample] += cdfs[u64(offsets[sample] + state)] <= uniforms[sample]
        return
    for sample in range(count):
        low, span = 0, cardinality
        while span > 1:
            half = span >> 1
            low += half if cdfs[u64(offsets[sample] + low + half - 1)] <= uniforms[sample] else 0
            span -= half
        states[sample] = low


@inner_kernel
def sample_cpd(
    cpds: PackedCPDs,
    cpd: CPDHeader,
    variates: FloatArray,
    codes: CodeArray,
    values: FloatArray,
    first: int,
    count: int,
    offsets: CodeArray,
) -> None:
    """Sample the variable of `cpd` in `count` columns from `first`, given its parents. `offsets` is scratch.

    `variates` are uniform for a discrete variable, and standard normal for a continuous one.
    """
    find_row_offsets(cpds, cpd, codes, first, count, offsets)
    table, variable = cpds.values[u64(cpd.value_start) :], u64(cpd.variable)
    if cpd.cardinality:
        _invert_cdfs(table, cpd.cardinality, offsets, variates, count, codes[variable, u64(first) :])
        return
    for sample in range(count):
        row, column = offsets[sample], first + sample
        mean = table[u64(row + INTERCEPT)]
        for slope in range(cpd.slope_count):
            entry = u64(cpd.scope_end + slope)
            parent_value = values[u64(cpds.scopes[entry]), u64(column - cpds.lags[entry])]
            mean += table[u64(row + FIRST_SLOPE + slope)] * parent_value
        values[variable, u64(column)] = mean + table[u64(row + SD)] * variates[sample]


@kernel
def sample_forward(
    cpds: PackedCPDs, order: IntArray, variates: FloatArray, codes: CodeArray, values: FloatArray
) -> None:
    """Sample the CPDs whose indices are in `order`, each for all columns with its row of `variates`.

    Parents that are not in `order` must be in `codes` or `values` already.
    """
    offsets = np.empty(codes.shape[1], np.int32)
    for position in range(len(order)):
        sample_cpd(cpds, cpds.layout[order[position]], variates[position], codes, values, 0, len(offsets), offsets)

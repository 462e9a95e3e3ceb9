"""The packed encoding of CPDs, which the kernels for static and dynamic networks share.

A CPD is a table with a row per configuration of its discrete parents, in C order. A discrete CPD's row has the
probability of each state. A linear Gaussian CPD's row has the intercept, the standard deviation and the slopes.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian

# Offsets within a row of a linear Gaussian CPD.
INTERCEPT, SD, FIRST_SLOPE = range(3)


@record_dtype
class CPDHeader:
    """Where one CPD is in the arrays of `PackedCPDs`.

    `scopes[scope_start:scope_end]` lists its discrete parents and then its variable, and
    `scopes[scope_end:scope_end + slope_count]` its continuous parents.
    """

    variable: int
    cardinality: int
    """The number of states of the variable, or 0 if it is continuous."""
    scope_start: int
    scope_end: int
    slope_count: int
    row_length: int
    value_start: int
    value_end: int
    state_offset: int
    """The index of the variable's first state among all states. Set by the consumers of soft evidence."""
    has_zero: int
    """Whether the table has a zero. Set by `FactorTables`."""
    rank: int
    """The variable's position in a topological order. Set by `GaussianEquations`."""


class PackedCPDs(NamedTuple):
    """CPDs as flat arrays."""

    layout: RecordArray
    """A `CPDHeader` per CPD."""
    scopes: IntArray
    lags: IntArray
    """For each entry of `scopes`, how many time steps earlier the variable is read. All zero in a static network."""
    cardinalities: IntArray
    """Per variable, with 0 for a continuous one."""
    values: FloatArray


def pack_cpds(
    scopes: Sequence[Sequence[int]], shapes: Sequence[tuple[int, ...]], cardinalities: IntArray, values: FloatArray
) -> PackedCPDs:
    """Lay out CPDs whose tables have the given `shapes` and are concatenated in `values`. All lags are zero.

    Each of `scopes` lists the discrete parents, the variable and the continuous parents of one CPD.
    """
    entries, layout = np.fromiter(chain.from_iterable(scopes), np.int64), np.zeros(len(scopes), CPDHeader)
    scope_offsets = compute_offsets(list(map(len, scopes)))
    value_offsets = compute_offsets(list(map(math.prod, shapes)))
    layout["scope_start"] = scope_offsets[:-1]
    layout["scope_end"] = scope_ends = scope_offsets[:-1] + np.fromiter(map(len, shapes), np.int64)
    layout["slope_count"] = scope_offsets[1:] - scope_ends
    layout["variable"] = variables = entries[scope_ends - 1]
    layout["cardinality"], layout["row_length"] = cardinalities[variables], [shape[-1] for shape in shapes]
    layout["value_start"], layout["value_end"] = value_offsets[:-1], value_offsets[1:]
    return PackedCPDs(layout, entries, np.zeros(len(entries), np.int64), cardinalities, values)


def get_gaussian_shape(cpd: LinearGaussian) -> tuple[int, ...]:
    """Return the shape of the table that `pack_gaussians` makes of `cpd`."""
    return (*cpd.sds.shape, FIRST_SLOPE + cpd.slopes.shape[-1])


def pack_gaussians(cpds: Sequence[LinearGaussian]) -> FloatArray:
    """Return the tables of `cpds`, flattened and concatenated."""
    if not cpds:
        return np.zeros(0)
    row_lengths = np.repeat([FIRST_SLOPE + cpd.slopes.shape[-1] for cpd in cpds], [cpd.sds.size for cpd in cpds])
    offsets = compute_offsets(row_lengths)
    rows, values, is_slope = offsets[:-1], np.empty(offsets[-1]), np.ones(offsets[-1], np.bool_)
    is_slope[rows + INTERCEPT] = is_slope[rows + SD] = False
    values[rows + INTERCEPT] = np.concatenate([cpd.intercepts for cpd in cpds], axis=None)
    values[rows + SD] = np.concatenate([cpd.sds for cpd in cpds], axis=None)
    values[is_slope] = np.concatenate([cpd.slopes for cpd in cpds], axis=None)
    return values


def compute_cdfs(cpds: PackedCPDs) -> PackedCPDs:
    """Return `cpds` with each row of a discrete CPD replaced by its cumulative sums, scaled to end at exactly one."""
    values = cpds.values.copy()
    for cardinality, start, end in cpds.layout[["cardinality", "value_start", "value_end"]].tolist():
        if cardinality:
            sums = cpds.values[start:end].reshape(-1, cardinality).cumsum(axis=1)
            values[start:end] = (sums / sums[:, -1:]).ravel()
    return cpds._replace(values=values)


def compute_offsets(sizes: Sequence[int] | IntArray) -> IntArray:
    """Return the start offset of each of several adjacent ranges with these `sizes`, and then the end of the last."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets

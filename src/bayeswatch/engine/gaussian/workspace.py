"""The solver's arrays, and iteration over a block's cases and joint states.

Consecutive cases with the same missing values and discrete states form a run. They share one factorisation and are
solved together, one case per lane.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.gaussian.blocks import COLUMN, EQUATION, SCOPE, PackedBlocks
from bayeswatch.engine.parameters import CPDHeader, PackedCPDs
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.jit import inner_kernel, kernel

NONE = -1
MAX_LANES = 160


@record_dtype
class _EquationSlot:
    """One row of the triangular system: `column + Σ slopes × later columns = constant + noise`."""

    level: float
    noise: float
    """The variance of the noise."""
    variance: float
    """The column's posterior variance."""
    incoming: float
    """The column's coefficient in the equation that is being rotated in."""
    shift: float
    """Scratch for `compute_variances`."""


class Workspace(NamedTuple):
    cpds: PackedCPDs
    blocks: PackedBlocks
    codes: CodeArray
    values: FloatArray
    column_of: IntArray
    """Per variable. It is `NONE` for one that is observed or outside the block."""
    states: IntArray
    """The current states of the variables in the block's scope."""
    run_lengths: IntArray
    """For each case, how many cases from it on can be solved together."""
    means: FloatArray
    """Each hidden variable's posterior mean, by lane."""
    constants: FloatArray
    """The constant of each column's equation, by lane. The last row is for the equation that is being rotated in."""
    magnitudes: FloatArray
    """The largest term of each constant, which bounds its rounding error."""
    squares: FloatArray
    """The sums of squared residuals, by lane: `SMALL_RESIDUAL` and `LARGE_RESIDUAL`."""
    slots: RecordArray
    slopes: FloatArray
    covariances: FloatArray
    """Between each column and the later ones on which it depends, laid out as `slopes`."""
    row_offsets: IntArray
    """For each equation, the offset in `cpds.values` of the row that the current states select."""
    tape_ends: IntArray
    """For each equation, the end of its rotations on the tape."""
    precisions: FloatArray
    """The precision of each equation's residual: zero if it has none, and infinite for a point mass."""
    normaliser: FloatArray
    """The log of the density's constant factor, and the number of point masses."""


@kernel
def create_workspace(cpds: PackedCPDs, blocks: PackedBlocks, codes: CodeArray, values: FloatArray) -> Workspace:
    """Allocate the arrays for solving `blocks` on these cases."""
    variable_count, entry_count, equation_count = len(cpds.layout), len(blocks.entries), len(blocks.equations)
    column_count, lanes = len(blocks.columns), min(codes.shape[1], MAX_LANES)
    return Workspace(
        cpds,
        blocks,
        codes,
        values,
        column_of=np.full(variable_count, NONE),
        states=np.zeros(variable_count, np.int64),
        run_lengths=np.ones(codes.shape[1], np.int64),
        means=np.empty((variable_count, lanes)),
        constants=np.empty((column_count + 1, lanes)),
        magnitudes=np.zeros((column_count + 1, lanes)),
        squares=np.empty((2, lanes)),
        slots=np.zeros(column_count, _EquationSlot),
        slopes=np.zeros(entry_count),
        covariances=np.zeros(entry_count),
        row_offsets=np.full(equation_count, NONE),
        tape_ends=np.zeros(equation_count, np.int64),
        precisions=np.zeros(equation_count),
        normaliser=np.zeros(2),
    )


@inner_kernel
def get_block_range(blocks: PackedBlocks, block: int, kind: int) -> range:
    """Return the block's range of the scopes, equations, columns or targets."""
    return range(blocks.spans[u64(block), u64(kind)], blocks.spans[u64(block + 1), u64(kind)])


@inner_kernel
def get_entry_range(blocks: PackedBlocks, column: int) -> range:
    """Return the column's range of `blocks.entries`."""
    return range(blocks.entry_offsets[u64(column)], blocks.entry_offsets[u64(column + 1)])


@inner_kernel
def get_parent_configuration(work: Workspace, cpd: CPDHeader, case: int) -> int:
    """Return the joint state of the discrete parents of `cpd`. Those that `case` does not observe are in `states`."""
    configuration = 0
    for entry in range(cpd.scope_start, cpd.scope_end - 1):
        parent = u64(work.cpds.scopes[u64(entry)])
        code = work.codes[parent, u64(case)]
        configuration = configuration * work.cpds.cardinalities[parent] + (code if code >= 0 else work.states[parent])
    return configuration


@inner_kernel
def select_block(work: Workspace, block: int) -> None:
    """Reset `column_of` after the previous block, and set `run_lengths` for this one. Blocks are selected in order."""
    blocks, codes, values = work.blocks, work.codes, work.values
    for column in get_block_range(blocks, block - 1, COLUMN) if block else range(0):
        work.column_of[u64(blocks.columns[u64(column)])] = NONE
    lengths, last = work.run_lengths, codes.shape[1] - 1
    if last < 1:
        return
    # Until the last loop, `lengths` says whether the next case is in the same run.
    for case in range(last):
        lengths[u64(case)] = 1
    for column in get_block_range(blocks, block, COLUMN):
        variable = u64(blocks.columns[u64(column)])
        for case in range(last):
            lengths[u64(case)] &= math.isnan(values[variable, u64(case)]) == math.isnan(values[variable, u64(case + 1)])
    for equation in get_block_range(blocks, block, EQUATION):
        cpd = work.cpds.layout[u64(blocks.equations[u64(equation)])]
        for entry in range(cpd.scope_start, cpd.scope_end - 1):
            parent = u64(work.cpds.scopes[u64(entry)])
            for case in range(last):
                lengths[u64(case)] &= codes[parent, u64(case)] == codes[parent, u64(case + 1)]
    length = 1
    for case in range(last - 1, -1, -1):
        length = length * lengths[u64(case)] + 1
        lengths[u64(case)] = min(length, MAX_LANES)


@inner_kernel
def has_weight(weights: FloatArray, cell: int, case: int, lanes: int) -> bool:
    """Return whether any case of a run gives `cell` a positive weight."""
    lane = 0
    while lane < lanes and not weights[u64(cell), u64(case + lane)] > 0:
        lane += 1
    return lane < lanes


@inner_kernel
def select_joint_state(work: Workspace, block: int, joint_state: int, case: int) -> bool:
    """Set `states` to one joint state of the block's scope, and return whether it is consistent with `case`."""
    scope = get_block_range(work.blocks, block, SCOPE)
    for index in range(scope.stop - 1, scope.start - 1, -1):
        variable = u64(work.blocks.scopes[u64(index)])
        joint_state, state = divmod(joint_state, work.cpds.cardinalities[variable])
        if work.codes[variable, u64(case)] >= 0 and work.codes[variable, u64(case)] != state:
            return False
        work.states[variable] = state
    return True


@inner_kernel
def select_case(work: Workspace, block: int, case: int) -> bool:
    """Set `column_of` and `row_offsets` for `case`, and return whether the block must be factorised again."""
    blocks, has_changed = work.blocks, False
    for column in get_block_range(blocks, block, COLUMN):
        variable = u64(blocks.columns[u64(column)])
        hidden_column = column if math.isnan(work.values[variable, u64(case)]) else NONE
        has_changed |= hidden_column != work.column_of[variable]
        work.column_of[variable] = hidden_column
    for equation in get_block_range(blocks, block, EQUATION):
        cpd = work.cpds.layout[u64(blocks.equations[u64(equation)])]
        offset = cpd.value_start + get_parent_configuration(work, cpd, case) * cpd.row_length
        has_changed |= offset != work.row_offsets[u64(equation)]
        work.row_offsets[u64(equation)] = offset
    return has_changed


@inner_kernel
def get_value_source(work: Workspace, variable: int, case: int) -> tuple[FloatArray, int]:
    """Return the array whose row `variable` has its observed values or its means, and the column of the first lane."""
    return (work.values, case) if work.column_of[u64(variable)] == NONE else (work.means, 0)

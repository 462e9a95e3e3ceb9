"""The E-step for linear Gaussian CPDs: the expected moments of each variable and its parents, summed over cases."""

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.gaussian.back_substitution import compute_means, compute_variances, get_covariance
from bayeswatch.engine.gaussian.blocks import CELL, COLUMN, STATES, TARGET, PackedBlocks
from bayeswatch.engine.gaussian.givens import create_tape, factorise_block
from bayeswatch.engine.gaussian.workspace import (
    MAX_LANES,
    NONE,
    Workspace,
    create_workspace,
    get_block_range,
    get_parent_configuration,
    get_value_source,
    has_weight,
    select_block,
    select_case,
    select_joint_state,
)
from bayeswatch.engine.parameters import CPDHeader, PackedCPDs
from bayeswatch.jit import inner_kernel, kernel, vector_kernel

# Scratch rows, by lane: the weight, the weight times one member of the family, and each member minus its mean.
_WEIGHTS, _WEIGHTED, _FIRST_MEMBER = range(3)


@vector_kernel
def _dot_rows(rows: FloatArray, first: int, second: int, lanes: int) -> float:
    total = 0.0
    for lane in range(u64(lanes)):
        total += rows[u64(first), lane] * rows[u64(second), lane]
    return total


@inner_kernel
def _merge_run_moments(
    work: Workspace, cpd: CPDHeader, case: int, lanes: int, rows: FloatArray, sums: FloatArray, start: int
) -> None:
    """Merge one family's moments over a run of cases into `sums[start:]`. The lanes' weights are in `rows`."""
    scopes, width, weight, max_weight, max_lane = work.cpds.scopes, cpd.slope_count + 1, 0.0, 0.0, u64(0)
    for lane in range(u64(lanes)):
        weight += rows[_WEIGHTS, lane]
        if rows[_WEIGHTS, lane] > max_weight:
            max_weight, max_lane = rows[_WEIGHTS, lane], u64(lane)
    if not weight > 0:
        return
    # An extra lane holds the difference between the run's means and the accumulated ones.
    old_weight, delta_lane = sums[u64(start)], u64(lanes)
    sums[u64(start)] = new_weight = old_weight + weight
    fraction = weight / new_weight
    for index in range(width):
        member = scopes[u64(cpd.scope_end + index)] if index < width - 1 else cpd.variable
        row, column, mean_cell = u64(_FIRST_MEMBER + index), work.column_of[u64(member)], u64(start + 1 + index)
        source, first = get_value_source(work, member, case)
        # Relative to the value with the largest weight, a constant has no scatter and an offset costs no precision.
        origin = source[u64(member), u64(first) + max_lane]
        for lane in range(u64(lanes)):
            rows[row, lane] = source[u64(member), u64(first) + lane] - origin
        centre = _dot_rows(rows, _WEIGHTS, _FIRST_MEMBER + index, lanes) / weight
        for lane in range(u64(lanes)):
            rows[row, lane] -= centre
            rows[_WEIGHTED, lane] = rows[_WEIGHTS, lane] * rows[row, lane]
        mean = sums[mean_cell]
        rows[row, delta_lane] = delta = origin - mean + centre
        remainder = old_weight / new_weight
        sums[mean_cell] = mean + fraction * delta if fraction < 0.5 else origin + (centre - remainder * delta)
        for other in range(index + 1):
            scatter = _dot_rows(rows, _WEIGHTED, _FIRST_MEMBER + other, lanes)
            scatter += old_weight * fraction * delta * rows[u64(_FIRST_MEMBER + other), delta_lane]
            if column != NONE:
                other_column = work.column_of[u64(scopes[u64(cpd.scope_end + other)])] if other < index else column
                scatter += 0.0 if other_column == NONE else weight * get_covariance(work, column, other_column)
            sums[u64(start + 1 + width * (index + 1) + other)] += scatter


@kernel
def accumulate_moments(
    cpds: PackedCPDs,
    blocks: PackedBlocks,
    codes: CodeArray,
    values: FloatArray,
    weights: FloatArray,
    case_weights: FloatArray,
    locations: IntArray,
    sums: FloatArray,
) -> None:
    """Add to the moments of each target's family, by Chan's method.

    A variable's row of `locations` has its row in `case_weights` and its offset in `sums`. For each configuration of
    its discrete parents, `sums` has the weight, the means of its continuous parents and itself, and their lower
    triangular scatter matrix.
    """
    work, tape, max_width = create_workspace(cpds, blocks, codes, values), create_tape(len(blocks.equations)), 0
    for variable in blocks.targets:
        max_width = max(max_width, cpds.layout[variable].slope_count + 1)
    rows = np.empty((_FIRST_MEMBER + max_width, MAX_LANES + 8))
    for block in range(len(blocks.spans) - 1):
        select_block(work, block)
        for joint_state in range(blocks.spans[block, STATES]):
            cell, end = blocks.spans[block, CELL] + joint_state, 0
            while (case := end) < codes.shape[1]:
                lanes = work.run_lengths[u64(case)]
                end += lanes
                if not has_weight(weights, cell, case, lanes):
                    continue
                select_joint_state(work, block, joint_state, case)
                if len(get_block_range(blocks, block, COLUMN)):
                    if select_case(work, block, case):
                        while not factorise_block(work, tape, block):
                            tape = create_tape(len(tape))
                        compute_variances(work, block)
                    compute_means(work, tape, block, case, lanes)
                for target in get_block_range(blocks, block, TARGET):
                    variable = u64(blocks.targets[u64(target)])
                    cpd, row = cpds.layout[variable], u64(locations[variable, 0])
                    for lane in range(u64(lanes)):
                        column = u64(case) + lane
                        rows[_WEIGHTS, lane] = weights[u64(cell), column] * case_weights[row, column]
                    width, configuration = cpd.slope_count + 1, get_parent_configuration(work, cpd, case)
                    start = locations[variable, 1] + configuration * (1 + width + width * width)
                    if lanes == 1:  # With the constant 1, the loops over lanes compile away.
                        _merge_run_moments(work, cpd, case, 1, rows, sums, start)
                    else:
                        _merge_run_moments(work, cpd, case, lanes, rows, sums, start)

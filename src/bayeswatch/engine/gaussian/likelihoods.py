"""The likelihood of each block's observations, as a table over its scope that a discrete query can include."""

import math

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.gaussian.blocks import CELL, STATES, PackedBlocks
from bayeswatch.engine.gaussian.givens import LARGE_RESIDUAL, SMALL_RESIDUAL, create_tape, factorise_block, replay_tape
from bayeswatch.engine.gaussian.workspace import create_workspace, select_block, select_case, select_joint_state
from bayeswatch.engine.parameters import PackedCPDs
from bayeswatch.jit import kernel

POINT_MASS_COUNT = 2
"""The plane of `log_tables` that counts point masses. The planes of the two residuals sum to the log-likelihood."""
# The rows of the result of `rescale_log_likelihoods`.
LOG_SCALE, POINT_MASS_PENALTY, LOG_RANGE = range(3)


@kernel
def compute_log_likelihoods(
    cpds: PackedCPDs,
    blocks: PackedBlocks,
    codes: CodeArray,
    values: FloatArray,
    log_tables: FloatArray,
    task_count: int,
    task_index: int,
) -> None:
    """Fill each block's table with the likelihood of its observations. `log_tables` is shaped `(3, cells, cases)`."""
    work, tape = create_workspace(cpds, blocks, codes, values), create_tape(len(blocks.equations))
    for block in range(len(blocks.spans) - 1):
        select_block(work, block)
        for joint_state in range(task_index, blocks.spans[block, STATES], task_count):
            cell, end = u64(blocks.spans[block, CELL] + joint_state), 0
            while (case := end) < codes.shape[1]:
                lanes = work.run_lengths[u64(case)]
                end += lanes
                if not select_joint_state(work, block, joint_state, case):
                    for column in range(case, end):
                        log_tables[SMALL_RESIDUAL, cell, u64(column)] = -math.inf
                    continue
                if select_case(work, block, case):
                    while not factorise_block(work, tape, block):
                        tape = create_tape(len(tape))
                if lanes == 1:  # With the constant 1, the loops over lanes compile away.
                    replay_tape(work, tape, block, case, 1, True)
                else:
                    replay_tape(work, tape, block, case, lanes, True)
                log_constant, point_mass_count, squares = work.normaliser[0], work.normaliser[1], work.squares
                for lane in range(u64(lanes)):
                    index = u64(case) + lane
                    log_tables[SMALL_RESIDUAL, cell, index] = log_constant - 0.5 * squares[SMALL_RESIDUAL, lane]
                    log_tables[LARGE_RESIDUAL, cell, index] = -0.5 * squares[LARGE_RESIDUAL, lane]
                    log_tables[POINT_MASS_COUNT, cell, index] = point_mass_count


@kernel
def rescale_log_likelihoods(
    log_tables: FloatArray, table_offsets: IntArray, min_penalty: float, scaled: FloatArray
) -> FloatArray:
    """Write to `scaled` each of `log_tables`, shifted so that its maximum is zero, and return three rows per case.

    `LOG_SCALE` is the sum of the shifts, and `LOG_RANGE` that of the tables' finite ranges. A point mass is infinitely
    larger than a density, so a cell loses `POINT_MASS_PENALTY` for each one that it has fewer than its table's best. No
    densities can offset that penalty, nor can probabilities whose logs sum to less than `min_penalty`.
    """
    small, large, counts = log_tables[SMALL_RESIDUAL], log_tables[LARGE_RESIDUAL], log_tables[POINT_MASS_COUNT]
    case_count = log_tables.shape[2]
    scaling = np.zeros((3, case_count))
    for case in range(case_count if min_penalty else 0):
        log_range = min_penalty
        for table in range(len(table_offsets) - 1):
            low, high = math.inf, -math.inf
            for cell in range(table_offsets[table], table_offsets[table + 1]):
                log_likelihood = small[cell, case] + large[cell, case]
                if log_likelihood > -math.inf:
                    low, high = min(low, log_likelihood), max(high, log_likelihood)
            log_range += max(0.0, high - low)
        scaling[POINT_MASS_PENALTY, case] = 4 * log_range
    for table in range(len(table_offsets) - 1):
        cells = range(table_offsets[table], table_offsets[table + 1])
        for case in range(case_count):
            max_count, max_large, high, low = -1.0, 0.0, -math.inf, 0.0
            for cell in cells:
                if small[cell, case] > -math.inf and (counts[cell, case], large[cell, case]) > (max_count, max_large):
                    max_count, max_large = counts[cell, case], large[cell, case]
            for cell in cells:
                penalty = scaling[POINT_MASS_PENALTY, case] * (max_count - counts[cell, case])
                scaled[cell, case] = large[cell, case] - max_large + small[cell, case] - penalty
                high = max(high, scaled[cell, case])
            for cell in cells:
                if scaled[cell, case] > -math.inf:
                    scaled[cell, case] -= high
                    low = min(low, scaled[cell, case])
            scaling[LOG_SCALE, case] += max_large + high
            scaling[LOG_RANGE, case] -= low
    return scaling

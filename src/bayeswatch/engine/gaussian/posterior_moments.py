"""The posterior means and standard deviations of continuous targets, per joint state of a scope and over all states."""

import math

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.gaussian.back_substitution import (
    compute_covariances_with,
    compute_means,
    compute_variances,
    get_covariance,
)
from bayeswatch.engine.gaussian.blocks import CELL, OUTPUT, STATES, TARGET, PackedBlocks
from bayeswatch.engine.gaussian.givens import create_tape, factorise_block
from bayeswatch.engine.gaussian.workspace import (
    NONE,
    Workspace,
    create_workspace,
    get_block_range,
    get_value_source,
    has_weight,
    select_block,
    select_case,
    select_joint_state,
)
from bayeswatch.engine.parameters import PackedCPDs
from bayeswatch.jit import inner_kernel, kernel

# The planes of the `outputs` of `compute_moments`.
MEAN, POSTERIOR_SD, FIRST_COVARIANCE = range(3)


@inner_kernel
def _write_run_moments(
    work: Workspace, block: int, case: int, lanes: int, covariates: IntArray, outputs: FloatArray, first_row: int
) -> None:
    """Write the moments of the block's targets to the rows of `outputs` from `first_row` on."""
    targets = get_block_range(work.blocks, block, TARGET)
    for target in targets:
        variable, row = work.blocks.targets[u64(target)], u64(first_row + target - targets.start)
        column = work.column_of[u64(variable)]
        source, first_lane = get_value_source(work, variable, case)
        sd = 0.0 if column == NONE else math.sqrt(get_covariance(work, column, column))
        for lane in range(u64(lanes)):
            outputs[MEAN, row, u64(case) + lane] = source[u64(variable), u64(first_lane) + lane]
            outputs[POSTERIOR_SD, row, u64(case) + lane] = sd
    for index in range(len(covariates)):
        if work.column_of[covariates[index]] != NONE:
            compute_covariances_with(work, block, work.column_of[covariates[index]])
            for target in targets:
                column, output = work.column_of[work.blocks.targets[target]], first_row + target - targets.start
                for lane in range(lanes if column != NONE else 0):
                    outputs[FIRST_COVARIANCE + index, output, case + lane] = work.constants[column, 0]


@kernel
def compute_moments(
    cpds: PackedCPDs,
    blocks: PackedBlocks,
    codes: CodeArray,
    values: FloatArray,
    weights: FloatArray,
    covariates: IntArray,
    outputs: FloatArray,
    task_count: int,
    task_index: int,
) -> None:
    """For each joint state with a positive weight, write the targets' means, sds and covariances with `covariates`.

    `outputs` is shaped `(2 + covariates, outputs, cases)`, and starts as zeros.
    """
    work, tape = create_workspace(cpds, blocks, codes, values), create_tape(len(blocks.equations))
    for block in range(len(blocks.spans) - 1):
        select_block(work, block)
        target_count = len(get_block_range(blocks, block, TARGET))
        for joint_state in range(task_index, blocks.spans[block, STATES], task_count):
            first_row, end = blocks.spans[block, OUTPUT] + joint_state * target_count, 0
            while (case := end) < codes.shape[1]:
                lanes = work.run_lengths[u64(case)]
                end += lanes
                if not has_weight(weights, blocks.spans[block, CELL] + joint_state, case, lanes):
                    continue
                select_joint_state(work, block, joint_state, case)
                if select_case(work, block, case):
                    while not factorise_block(work, tape, block):
                        tape = create_tape(len(tape))
                    compute_variances(work, block)
                compute_means(work, tape, block, case, lanes)
                _write_run_moments(work, block, case, lanes, covariates, outputs, first_row)


@kernel
def mix_moments(spans: IntArray, weights: FloatArray, outputs: FloatArray) -> FloatArray:
    """Return each target's mean and sd over all joint states, shaped `(2, targets, cases)`, from `compute_moments`."""
    case_count = weights.shape[1]
    mixed, totals = np.zeros((2, spans[-1, TARGET], case_count)), np.empty(case_count)
    for block in range(len(spans) - 1):
        targets = range(spans[block, TARGET], spans[block + 1, TARGET])
        for target in targets:
            means, squares = mixed[MEAN, target], mixed[POSTERIOR_SD, target]
            totals[:] = 0.0
            for state in range(spans[block, STATES]):
                cell = spans[block, CELL] + state
                row = spans[block, OUTPUT] + state * len(targets) + target - targets.start
                for case in range(case_count):
                    weight, total = weights[cell, case], totals[case]
                    if weight > 0:
                        mean, new = means[case], outputs[MEAN, row, case]
                        delta, fraction, remainder = new - mean, weight / (total + weight), total / (total + weight)
                        # Updating from the side with more weight loses no precision to a distant, improbable component.
                        means[case] = mean + fraction * delta if fraction < remainder else new - remainder * delta
                        squares[case] += weight * (outputs[POSTERIOR_SD, row, case] ** 2 + remainder * delta * delta)
                        totals[case] = total + weight
            for case in range(case_count):
                squares[case] = np.sqrt(squares[case] / totals[case])
    return mixed

"""Sampling hidden continuous variables from their posterior, given all their discrete parents."""

import math

from bayeswatch.array_types import CodeArray, FloatArray
from bayeswatch.engine.gaussian.back_substitution import compute_means, get_conditional_variance, update_means
from bayeswatch.engine.gaussian.blocks import PackedBlocks
from bayeswatch.engine.gaussian.givens import LARGE_RESIDUAL, SMALL_RESIDUAL, create_tape, factorise_block
from bayeswatch.engine.gaussian.workspace import NONE, create_workspace, select_block, select_case
from bayeswatch.engine.parameters import PackedCPDs
from bayeswatch.jit import kernel


@kernel
def sample_hidden(
    cpds: PackedCPDs,
    blocks: PackedBlocks,
    codes: CodeArray,
    values: FloatArray,
    normals: FloatArray,
    log_likelihoods: FloatArray,
    point_mass_counts: CodeArray,
) -> None:
    """Sample the only block into the missing `values`, and write each case's log-likelihood and point mass count.

    `normals` has a row of standard normal variates per case.
    """
    work, tape, end = create_workspace(cpds, blocks, codes, values), create_tape(len(blocks.equations)), 0
    select_block(work, 0)
    while (case := end) < codes.shape[1]:
        lanes = work.run_lengths[case]
        end += lanes
        if select_case(work, 0, case):
            while not factorise_block(work, tape, 0):
                tape = create_tape(len(tape))
        compute_means(work, tape, 0, case, lanes)
        for lane in range(lanes):
            squares = work.squares[SMALL_RESIDUAL, lane] + work.squares[LARGE_RESIDUAL, lane]
            log_likelihoods[case + lane] = work.normaliser[0] - 0.5 * squares
            point_mass_counts[case + lane] = work.normaliser[1]
        for column in range(len(blocks.columns)):
            sd = math.sqrt(get_conditional_variance(work, column))
            for lane in range(lanes):
                work.constants[column, lane] = sd * normals[case + lane, column]
        update_means(work, 0, lanes)
        for variable in blocks.columns:
            for lane in range(lanes if work.column_of[variable] != NONE else 0):
                values[variable, case + lane] = work.means[variable, lane]

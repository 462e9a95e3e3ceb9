"""The loop over time steps around a program of the engine.

Smoothing propagates the ratio of each smoothed message to the filtered one, so only filtering can underflow. It reports
when it may have, and is then run again in log space.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.numerics import normalise_log_weights
from bayeswatch.engine.records import RecordArray
from bayeswatch.engine.runtime.interpreter import run_steps
from bayeswatch.jit import inner_kernel, kernel

_MIN_SAFE_PRODUCT = 1e-280


class SliceMode(NamedTuple):
    is_backward: bool = False
    log_space: bool = False
    maximises: bool = False
    is_first_step: bool = False
    """Whether each row starts a sequence."""


class SliceProgram(NamedTuple):
    """The program for one step. Its result is a message, then outputs per row, then outputs that are summed."""

    steps: RecordArray
    axes: IntArray
    output_offsets: IntArray
    arena_size: int
    work: float
    mode: SliceMode
    initial: FloatArray
    incoming_offset: int
    """The offset of this message's dummy child among the tables."""
    outgoing_offset: int
    density_cells: IntArray
    row_output_size: int
    summed_output_size: int


class StepRows(NamedTuple):
    """Some rows of a block. `codes` has a column for every row of the block, and the last two arrays only for these."""

    indices: IntArray
    codes: CodeArray
    likelihoods: FloatArray
    densities: FloatArray
    floors: FloatArray
    """A lower bound on the positive products of each row's tables."""


class BlockMessages(NamedTuple):
    """Row r of a block has message r before it and message r + 1 after it."""

    filtered: FloatArray
    smoothed: FloatArray
    log_likelihoods: FloatArray


@inner_kernel
def _write_ratios(filtered: FloatArray, smoothed: FloatArray, ratios: FloatArray, mode: SliceMode) -> None:
    """Write the weights that turn a filtered message into the smoothed one, or when maximising into its best cell."""
    best = 0
    for cell in range(len(filtered)):
        best = cell if smoothed[cell] > smoothed[best] else best
        if mode.log_space:
            ratios[cell] = np.log(smoothed[cell]) - filtered[cell] if smoothed[cell] and not mode.maximises else -np.inf
        else:
            ratios[cell] = smoothed[cell] / filtered[cell] if filtered[cell] > 1e-305 else 0.0
    if mode.maximises:
        ratios[best] = 0.0


@inner_kernel
def _write_inputs(
    program: SliceProgram, inputs: StepRows, position: int, messages: BlockMessages, case: CodeArray, tables: FloatArray
) -> float:
    """Write one row's evidence, densities and messages. Return the smallest positive entry of its incoming message."""
    row, size, min_entry = inputs.indices[position], len(program.initial), 1.0
    for variable in range(len(case)):
        case[variable, 0] = inputs.codes[variable, row]
    for index in range(len(program.density_cells)):
        tables[program.density_cells[index]] = inputs.densities[index, position]
    for cell in range(size):
        value = program.initial[cell] if program.mode.is_first_step else messages.filtered[row, cell]
        tables[program.incoming_offset + cell], min_entry = value, min(min_entry, value) if value else min_entry
    if program.mode.is_backward:
        ratios = tables[program.outgoing_offset : program.outgoing_offset + size]
        _write_ratios(messages.filtered[row + 1], messages.smoothed[row + 1], ratios, program.mode)
    return min_entry


@inner_kernel
def _store_filtered(result: FloatArray, messages: BlockMessages, row: int, log_space: bool, floor: float) -> bool:
    """Store a row's message, and return False if it may have underflowed. `floor` bounds its positive products."""
    log_likelihood, min_entry = result[LOG_EVIDENCE, 0], 1.0
    messages.log_likelihoods[row] = log_likelihood
    for cell in range(messages.filtered.shape[1]):
        messages.filtered[row + 1, cell], min_entry = result[cell, 0], min(min_entry, result[cell, 0])
    if log_space:
        normalise_log_weights(messages.filtered[row + 1])
        return True
    return bool(log_likelihood > -np.inf and max(floor, min_entry * math.exp(log_likelihood)) >= _MIN_SAFE_PRODUCT)


@kernel
def run_rows(
    program: SliceProgram,
    values: FloatArray,
    arena: FloatArray,
    inputs: StepRows,
    messages: BlockMessages,
    row_outputs: FloatArray,
    totals: FloatArray,
) -> bool:
    """Run `program` once per row, on the message from the previous run. Return False on a possible underflow.

    The messages and densities are written into `values`, or in log space into the tables that a case supplies.
    """
    steps, axes, offsets, likelihoods = program.steps, program.axes, program.output_offsets, inputs.likelihoods
    is_backward, log_space, _, is_first_step = program.mode
    size, count, totals_start = len(program.initial), len(inputs.indices), len(program.initial) + row_outputs.shape[1]
    case, result = np.empty((len(inputs.codes), 1), np.int32), np.empty((totals_start + len(totals) + 2, 1))
    log_tables = np.empty((len(values) if log_space else 0, 1))
    tables = log_tables.reshape(-1) if log_space else values
    for cell in range(size):
        tables[program.outgoing_offset + cell] = 0.0 if log_space else 1.0
    for iteration in range(count):
        position = count - 1 - iteration if is_backward else iteration
        row, min_entry = inputs.indices[position], _write_inputs(program, inputs, position, messages, case, tables)
        for cell in range(len(result)):
            result[cell, 0] = -np.inf if log_space and cell < size and not is_backward else 0.0
        run_steps(steps, axes, values, case, likelihoods, offsets, log_tables, arena, result, 0, 1, 1, log_space)
        for cell in range(row_outputs.shape[1]):
            row_outputs[position, cell] = result[size + cell, 0]
        for cell in range(len(totals)):
            totals[cell] += result[totals_start + cell, 0]
        if is_backward:
            for cell in range(0 if is_first_step else size):
                messages.smoothed[row, cell] = result[cell, 0]
        elif not _store_filtered(result, messages, row, log_space, min_entry * inputs.floors[position]):
            return False
    return True

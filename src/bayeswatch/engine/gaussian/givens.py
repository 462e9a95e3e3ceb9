"""Factorising a block's equations into a sparse triangular system, by Gentleman's square-root-free Givens rotations.

No covariance is inverted, so scales may differ by any factor. The residual of an equation from which all hidden
variables have been eliminated is a term of the likelihood. The rotations are recorded on a tape, which is replayed on
the observed values of each case.

A noiseless equation is the limit of one with very little noise, and has a `level` above zero. Of two equations, the one
with the higher level determines their shared variable. Levels decrease along the topological order, so an observation
that earlier ones determine is the residual one, and counts as a point mass.
"""

import math

import numpy as np
from numpy import uint64 as u64

from bayeswatch.engine.gaussian.blocks import COLUMN, EQUATION
from bayeswatch.engine.gaussian.workspace import NONE, Workspace, get_block_range, get_entry_range, get_value_source
from bayeswatch.engine.numerics import POINT_MASS_TOLERANCE, subtract_with_tolerance
from bayeswatch.engine.parameters import FIRST_SLOPE, INTERCEPT, SD
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.jit import inner_kernel, kernel

EMPTY = -1.0
"""The level of a slot that holds no equation."""
# The rows of `Workspace.squares`. An outlier's square is summed separately, so that it cancels exactly between states.
SMALL_RESIDUAL, LARGE_RESIDUAL = range(2)

_LARGE_SQUARE = 1e4
_MAX_VARIANCE = 1e200
"""Information about a variable decays along a chain, and is dropped before its variance overflows."""


@record_dtype
class _Rotation:
    """The slot becomes `decay × slot + gain × equation`, and the equation loses `pivot × slot`."""

    column: int
    pivot: float
    decay: float
    gain: float


@kernel
def create_tape(length: int) -> RecordArray:
    """Return a tape for four times `length` rotations."""
    return np.empty(4 * length, _Rotation)


@inner_kernel
def _rotate_equation(
    work: Workspace, tape: RecordArray, tape_end: int, column: int, level: float, noise: float
) -> tuple[int, float, float]:
    """Rotate the `incoming` equation into the system. Return the new `tape_end`, and the residual's level and noise.

    If the equation fills an empty slot, there is no residual, and the Jacobian is returned in place of the noise.
    """
    slots, slopes = work.slots, work.slopes
    while column != NONE:
        slot = slots[u64(column)]
        pivot, stored_level, stored_noise = slot.incoming, slot.level, slot.noise
        slot.incoming, decay, gain = 0.0, 1.0, 0.0
        if level > stored_level and noise >= _MAX_VARIANCE * pivot * pivot:
            pivot = 0.0
        elif level > stored_level:
            decay, gain = 0.0, 1 / pivot
            slot.level, slot.noise = level, noise * gain * gain
            level, noise = stored_level, pivot * pivot * (1.0 if stored_level == EMPTY else stored_noise)
        elif level == stored_level:
            total_noise = noise + pivot * pivot * stored_noise
            decay, gain, noise = noise / total_noise, pivot * stored_noise / total_noise, total_noise
            slot.noise = stored_noise * decay
        rotation, entries = tape[u64(min(tape_end, len(tape) - 1))], get_entry_range(work.blocks, column)
        rotation.column, rotation.pivot, rotation.decay, rotation.gain = column, pivot, decay, gain
        tape_end, column = tape_end + 1, NONE
        for entry in range(entries.stop - 1, entries.start - 1, -1):
            later = work.blocks.entries[u64(entry)]
            incoming, stored = slots[u64(later)].incoming, slopes[u64(entry)]
            slopes[u64(entry)] = decay * stored + gain * incoming
            residual = 0.0 if level == EMPTY else subtract_with_tolerance(incoming, pivot * stored)
            slots[u64(later)].incoming, column = residual, later if residual != 0 else column
    return tape_end, level, noise


@inner_kernel
def factorise_block(work: Workspace, tape: RecordArray, block: int) -> bool:
    """Build the triangular system. Return False if `tape` was too short, in which case the call must be repeated."""
    cpds, blocks, slots, variable_count = work.cpds, work.blocks, work.slots, len(work.states)
    for column in get_block_range(blocks, block, COLUMN):
        slots[u64(column)].level = EMPTY
        for entry in get_entry_range(blocks, column):
            work.slopes[u64(entry)] = 0.0
    log_determinant, determinant, point_mass_count, tape_end = 0.0, 1.0, 0, 0
    for equation in get_block_range(blocks, block, EQUATION):
        variable, start = u64(blocks.equations[u64(equation)]), work.row_offsets[u64(equation)]
        cpd, column = cpds.layout[variable], work.column_of[variable]
        level = float(variable_count - cpd.rank)
        if column != NONE:
            slots[u64(column)].incoming, level = 1.0, level + variable_count
        for index in range(cpd.slope_count):
            parent_column = work.column_of[u64(cpds.scopes[u64(cpd.scope_end + index)])]
            slope = cpds.values[u64(start + FIRST_SLOPE + index)]
            if parent_column != NONE and slope != 0:
                slots[u64(parent_column)].incoming = -slope
                column = parent_column if column == NONE else min(column, parent_column)
        noise = cpds.values[u64(start + SD)] ** 2
        level, noise = (0.0, noise) if noise else (level, 1.0)
        tape_end, level, noise = _rotate_equation(work, tape, tape_end, column, level, noise)
        work.tape_ends[u64(equation)] = tape_end
        work.precisions[u64(equation)] = 1 / noise if level == 0 else 0.0 if level == EMPTY else math.inf
        point_mass_count, noise = point_mass_count + (level > 0), 2 * math.pi * noise if level == 0 else noise
        # The product is accumulated until it nears overflow or underflow, which saves most logarithms.
        if 1e-200 < determinant * noise < 1e200:
            determinant *= noise
        else:
            log_determinant, determinant = log_determinant + np.log(determinant), noise
    work.normaliser[0], work.normaliser[1] = -0.5 * (log_determinant + np.log(determinant)), point_mass_count
    return tape_end <= len(tape)


@inner_kernel
def _compute_residuals(work: Workspace, equation: int, case: int, lanes: int) -> None:
    """Write to the last row of `constants` the residual of an equation at the observed values and current `means`."""
    cpds, constants, magnitudes, incoming = work.cpds, work.constants, work.magnitudes, u64(len(work.constants) - 1)
    variable, start = work.blocks.equations[u64(equation)], work.row_offsets[u64(equation)]
    cpd, intercept = cpds.layout[u64(variable)], cpds.values[u64(start + INTERCEPT)]
    source, first = get_value_source(work, variable, case)
    for lane in range(u64(lanes)):
        value = source[u64(variable), u64(first) + lane]
        constants[incoming, lane], magnitudes[incoming, lane] = intercept - value, abs(intercept) + abs(value)
    for index in range(cpd.slope_count):
        parent, slope = cpds.scopes[u64(cpd.scope_end + index)], cpds.values[u64(start + FIRST_SLOPE + index)]
        source, first = get_value_source(work, parent, case)
        for lane in range(u64(lanes)):
            term = slope * source[u64(parent), u64(first) + lane]
            constants[incoming, lane] += term
            magnitudes[incoming, lane] += abs(term)


@inner_kernel
def replay_tape(work: Workspace, tape: RecordArray, block: int, case: int, lanes: int, reset: bool) -> None:
    """Compute the system's constants for the offsets from `means`. With `reset`, start at zero and sum `squares`."""
    blocks, constants, magnitudes, squares = work.blocks, work.constants, work.magnitudes, work.squares
    incoming, position = u64(len(constants) - 1), 0
    for column in get_block_range(blocks, block, COLUMN):
        for lane in range(u64(lanes)):
            constants[u64(column), lane] = magnitudes[u64(column), lane] = 0.0
        variable = u64(blocks.columns[u64(column)])
        for lane in range(u64(lanes if reset else 0)):
            work.means[variable, lane] = 0.0
    for lane in range(u64(lanes if reset else 0)):
        squares[SMALL_RESIDUAL, lane] = squares[LARGE_RESIDUAL, lane] = 0.0
    for equation in get_block_range(blocks, block, EQUATION):
        _compute_residuals(work, equation, case, lanes)
        while position < work.tape_ends[u64(equation)]:
            rotation, position = tape[u64(position)], position + 1
            slot, pivot, decay, gain = u64(rotation.column), rotation.pivot, rotation.decay, rotation.gain
            for lane in range(u64(lanes)):
                constant, magnitude = constants[incoming, lane], magnitudes[incoming, lane]
                stored, stored_magnitude = constants[slot, lane], magnitudes[slot, lane]
                constants[slot, lane] = decay * stored + gain * constant
                constants[incoming, lane] = constant - pivot * stored
                magnitudes[slot, lane] = max(decay * stored_magnitude, abs(gain) * magnitude)
                magnitudes[incoming, lane] = max(magnitude, abs(pivot) * max(stored_magnitude, abs(stored)))
        precision = work.precisions[u64(equation)]
        tolerance = POINT_MASS_TOLERANCE if precision == math.inf else 0.0
        for lane in range(u64(lanes if precision and reset else 0)):
            constant = constants[incoming, lane]
            square = 0.0 if abs(constant) <= tolerance * magnitudes[incoming, lane] else constant * precision * constant
            is_large = (square > _LARGE_SQUARE) & (square < math.inf)
            squares[SMALL_RESIDUAL, lane] += 0.0 if is_large else square
            squares[LARGE_RESIDUAL, lane] += square if is_large else 0.0

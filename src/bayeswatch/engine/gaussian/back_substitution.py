"""Posterior means and covariances from a triangular system, by back substitution."""

from numpy import uint64 as u64

from bayeswatch.engine.gaussian.blocks import COLUMN
from bayeswatch.engine.gaussian.givens import EMPTY, replay_tape
from bayeswatch.engine.gaussian.workspace import Workspace, get_block_range, get_entry_range
from bayeswatch.engine.numerics import subtract_with_tolerance
from bayeswatch.engine.records import RecordArray
from bayeswatch.jit import inner_kernel

_CANCELLATION_RATIO = 1e4
"""A result that is this many times smaller than its terms has lost precision, and is recomputed by a slower method."""


@inner_kernel
def get_conditional_variance(work: Workspace, column: int) -> float:
    """Return the variance of `column` given the later columns."""
    return work.slots[u64(column)].noise if work.slots[u64(column)].level == 0 else 0.0


@inner_kernel
def _back_substitute(work: Workspace, block: int, lanes: int) -> bool:
    """Replace the constants by the solution, and return whether its rounding error is small relative to the noise."""
    constants, magnitudes, is_precise = work.constants, work.magnitudes, True
    columns = get_block_range(work.blocks, block, COLUMN)
    for column in range(columns.stop - 1, columns.start - 1, -1):
        row, noise = u64(column), get_conditional_variance(work, column)
        for entry in get_entry_range(work.blocks, column):
            later, slope = u64(work.blocks.entries[u64(entry)]), work.slopes[u64(entry)]
            for lane in range(u64(lanes if slope else 0)):
                term = slope * constants[later, lane]
                constants[row, lane] -= term
                magnitudes[row, lane] += abs(term)
        for lane in range(u64(lanes)):
            is_precise &= magnitudes[row, lane] ** 2 <= _CANCELLATION_RATIO**2 * max(noise, constants[row, lane] ** 2)
    return is_precise


@inner_kernel
def update_means(work: Workspace, block: int, lanes: int) -> bool:
    """Add the solution for the current constants to `means`, and return whether it is precise."""
    is_precise = _back_substitute(work, block, lanes)
    for column in get_block_range(work.blocks, block, COLUMN):
        variable = u64(work.blocks.columns[u64(column)])
        for lane in range(u64(lanes)):
            work.means[variable, lane] += work.constants[u64(column), lane]
    return is_precise


@inner_kernel
def compute_means(work: Workspace, tape: RecordArray, block: int, case: int, lanes: int) -> None:
    """Set `means` to the posterior means, with one step of iterative refinement if precision was lost."""
    for attempt in range(2):
        if lanes == 1:  # With the constant 1, the loops over lanes compile away.
            replay_tape(work, tape, block, case, 1, attempt == 0)
            is_precise = update_means(work, block, 1)
        else:
            replay_tape(work, tape, block, case, lanes, attempt == 0)
            is_precise = update_means(work, block, lanes)
        if is_precise:
            break


@inner_kernel
def compute_covariances_with(work: Workspace, block: int, target_column: int) -> float:
    """Write each column's covariance with `target_column` to the first lane of `constants`, and return its variance."""
    slots, variance = work.slots, 0.0
    slots[target_column].incoming = 1.0
    for column in get_block_range(work.blocks, block, COLUMN):
        # The coefficient of this column's noise in the target.
        loading, slots[u64(column)].incoming = slots[u64(column)].incoming, 0.0
        work.constants[u64(column), 0] = loading * get_conditional_variance(work, column)
        variance += loading * work.constants[u64(column), 0]
        if loading != 0:
            for entry in get_entry_range(work.blocks, column):
                later = slots[u64(work.blocks.entries[u64(entry)])]
                later.incoming = subtract_with_tolerance(later.incoming, loading * work.slopes[u64(entry)])
    _back_substitute(work, block, 1)
    work.constants[target_column, 0] = variance
    return variance


@inner_kernel
def compute_variances(work: Workspace, block: int) -> None:
    """Compute every variance, and the covariances within the sparsity pattern, by Takahashi's recursion."""
    slots, entries, columns = work.slots, work.blocks.entries, get_block_range(work.blocks, block, COLUMN)
    for column in range(columns.stop - 1, columns.start - 1, -1):
        column_entries = get_entry_range(work.blocks, column)
        for entry in column_entries:
            later = slots[u64(entries[u64(entry)])]
            later.incoming, later.shift = work.slopes[u64(entry)], 0.0
        variance, magnitude = get_conditional_variance(work, column), 0.0
        for entry in column_entries:
            later, slope = slots[u64(entries[u64(entry)])], work.slopes[u64(entry)]
            if later.level == EMPTY or slots[u64(column)].level == EMPTY:  # The case observes that variable.
                work.covariances[u64(entry)] = 0.0
                continue
            covariance = later.shift - slope * later.variance
            for next_entry in get_entry_range(work.blocks, entries[u64(entry)]):
                other, later_covariance = slots[u64(entries[u64(next_entry)])], work.covariances[u64(next_entry)]
                covariance -= later_covariance * other.incoming
                other.shift -= later_covariance * slope
            work.covariances[u64(entry)], later.incoming = covariance, 0.0
            variance, magnitude = variance - slope * covariance, magnitude + slope * slope * later.variance
        if variance * _CANCELLATION_RATIO < magnitude:
            variance = compute_covariances_with(work, block, column)
            for entry in column_entries:
                work.covariances[u64(entry)] = work.constants[u64(entries[u64(entry)]), 0]
        slots[u64(column)].variance = variance


@inner_kernel
def get_covariance(work: Workspace, first: int, second: int) -> float:
    """Return the covariance of two columns that are equal or share an equation. `compute_variances` must have run."""
    first, second = min(first, second), max(first, second)
    if first == second:
        return float(work.slots[u64(first)].variance)
    entry = work.blocks.entry_offsets[u64(first)]
    while work.blocks.entries[u64(entry)] != second:
        entry += 1
    return float(work.covariances[u64(entry)])

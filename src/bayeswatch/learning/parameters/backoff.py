"""Hierarchical back-off: the Dirichlet prior of a CPT row is centred on the estimate that has one parent fewer."""

import math

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.numerics import normalise_log_weights
from bayeswatch.jit import inner_kernel, kernel

_LOG_STRENGTHS = np.arange(-5.0, 7.0)
"""The candidate logs of a level's pseudocount per cell."""
_LOG_STRENGTH_SD = 2.0
"""The standard deviation of their normal hyperprior, whose mean is 0."""
_ENTROPY_DECIMALS = 9
"""Conditional entropies are rounded to this precision, so that summation order does not break a tie."""


def estimate_pseudocounts(counts: FloatArray) -> FloatArray:
    """Return positive pseudocounts for `counts`, which is shaped `(*parent states, states)`.

    Parents are added in order of their mutual information with the child. Without parents or without any count, the
    result is one pseudocount spread evenly over the table.
    """
    if counts.ndim == 1 or not (total := counts.sum()):
        return np.full(counts.shape, 1 / counts.size)
    shape = np.array(counts.shape, np.int64)
    entropies = _compute_conditional_entropies(counts.flatten(), shape) / total
    axes = np.append(entropies.round(_ENTROPY_DECIMALS).argsort(kind="stable"), counts.ndim - 1)
    pseudocounts = _compute_backoff_pseudocounts(counts.transpose(axes).flatten(), shape[axes])
    return np.ascontiguousarray(pseudocounts.reshape(shape[axes]).transpose(axes.argsort()))


@kernel
def _compute_conditional_entropies(counts: FloatArray, shape: IntArray) -> FloatArray:
    """Return the child's entropy given each single parent, multiplied by the total count."""
    entropies, state_count, stride = np.zeros(len(shape) - 1), shape[-1], len(counts)
    for axis in range(len(entropies)):
        stride //= shape[axis]
        joint = np.zeros((shape[axis], state_count))
        for start in range(0, len(counts), state_count):
            parent_state = start // stride % shape[axis]
            for state in range(state_count):
                joint[parent_state, state] += counts[start + state]
        for parent_state in range(shape[axis]):
            row_total = _sum_row(joint[parent_state], 0, state_count)
            for count in joint[parent_state]:
                if count > 0:
                    entropies[axis] -= count * (math.log(count) - math.log(row_total))
    return entropies


@kernel
def _compute_backoff_pseudocounts(counts: FloatArray, shape: IntArray) -> FloatArray:
    """Return the pseudocounts of a flat table. Level k of the hierarchy conditions on the first k parents."""
    state_count, total = shape[-1], _sum_row(counts, 0, len(counts))
    # Each level's estimate, and the probability of each cell with one of its own cases left out.
    estimate, left_out = np.empty(state_count), np.empty(state_count)
    for state in range(state_count):
        estimate[state] = left_out[state] = 1 / state_count
    for level in range(len(shape)):
        branching = shape[level - 1] if level else 1
        table = _marginalise_counts(counts, len(estimate) * branching, state_count)
        strength = _estimate_strength(table, left_out, state_count, branching) if level else 1.0
        coarse_estimate, coarse_left_out = estimate, left_out
        estimate, left_out = np.empty(len(table)), np.empty(len(table))
        for start in range(0, len(table), state_count):
            row_total = _sum_row(table, start, state_count)
            coarse_start = _get_coarse_start(start, state_count, branching)
            for state in range(state_count):
                cell, coarse_cell = start + state, coarse_start + state
                pseudocount = strength * coarse_estimate[coarse_cell]
                if level == len(shape) - 1:
                    # One uniform pseudocount per table bounds each probability, which otherwise falls with each level.
                    estimate[cell] = (pseudocount * total + (row_total + strength) / state_count) / (total + 1)
                else:
                    estimate[cell] = (table[cell] + pseudocount) / (row_total + strength)
                    left_out[cell] = _predict_left_out(table[cell], row_total, strength, coarse_left_out[coarse_cell])
    return estimate


@kernel
def _marginalise_counts(counts: FloatArray, cell_count: int, state_count: int) -> FloatArray:
    """Sum over the last parents, so that `cell_count` cells remain."""
    table, block_size = np.zeros(cell_count), len(counts) // cell_count * state_count
    for start in range(0, len(counts), state_count):
        coarse_start = start // block_size * state_count
        for state in range(state_count):
            table[coarse_start + state] += counts[start + state]
    return table


@kernel
def _estimate_strength(table: FloatArray, coarse_left_out: FloatArray, state_count: int, branching: int) -> float:
    """Return the pseudocounts per row: their geometric posterior mean under the leave-one-out likelihood."""
    log_weights, strengths = np.empty(len(_LOG_STRENGTHS)), np.empty(len(_LOG_STRENGTHS))
    for index in range(len(strengths)):
        log_weights[index] = -((_LOG_STRENGTHS[index] / _LOG_STRENGTH_SD) ** 2) / 2
        strengths[index] = state_count * math.exp(_LOG_STRENGTHS[index])
    for start in range(0, len(table), state_count):
        row_total, coarse_start = _sum_row(table, start, state_count), _get_coarse_start(start, state_count, branching)
        for state in range(state_count):
            count, coarse = table[start + state], coarse_left_out[coarse_start + state]
            for index in range(len(strengths) if count > 0 else 0):
                probability = _predict_left_out(count, row_total, strengths[index], coarse)
                log_weights[index] += count * math.log(probability / coarse)
    normalise_log_weights(log_weights)
    mean_log_strength = 0.0
    for index in range(len(strengths)):
        mean_log_strength += math.exp(log_weights[index]) * _LOG_STRENGTHS[index]
    return state_count * math.exp(mean_log_strength)


@inner_kernel
def _predict_left_out(count: float, row_total: float, strength: float, coarse_probability: float) -> float:
    removed = min(count, 1.0)
    return max((count - removed + strength * coarse_probability) / (row_total - removed + strength), 1e-300)


@inner_kernel
def _get_coarse_start(start: int, state_count: int, branching: int) -> int:
    """Return the offset, in the level above, of the row that contains the row at offset `start`."""
    return start // (state_count * branching) * state_count


@inner_kernel
def _sum_row(table: FloatArray, start: int, length: int) -> float:
    total = 0.0
    for cell in range(start, start + length):
        total += table[cell]
    return total

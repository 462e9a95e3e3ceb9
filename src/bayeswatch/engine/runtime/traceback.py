"""The traceback after a forward pass: from the roots down, choose the MAP states or sample states by their weights."""

import math

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.instructions import A_STRIDE, B_STRIDE, LENGTH, OUT_STRIDE
from bayeswatch.engine.records import RecordArray
from bayeswatch.jit import inner_kernel, kernel


@kernel
def _compute_choice_offsets(axes: IntArray, first: int, end: int, lanes: int) -> IntArray:
    """Return the offsets in both operands of each joint state of `axes[first:end]`."""
    choice_count = 1
    for axis in range(first, end):
        choice_count *= axes[axis, LENGTH]
    offsets, count = np.zeros((choice_count, 2), np.int64), 1
    for axis in range(first, end):
        for choice in range(count, count * axes[axis, LENGTH]):
            offsets[choice, 0] = offsets[choice - count, 0] + axes[axis, A_STRIDE] * lanes
            offsets[choice, 1] = offsets[choice - count, 1] + axes[axis, B_STRIDE] * lanes
        count *= axes[axis, LENGTH]
    return offsets


@inner_kernel
def _find_best_choice(arena: FloatArray, offsets: IntArray, a: int, b: int, log_space: bool) -> tuple[int, float]:
    chosen, best = 0, -math.inf
    for choice in range(len(offsets)):
        left, right = arena[u64(a + offsets[u64(choice), 0])], arena[u64(b + offsets[u64(choice), 1])]
        weight = left + right if log_space else left * right
        chosen, best = choice if weight > best else chosen, max(best, weight)
    return chosen, best


@inner_kernel
def _sample_choice(
    arena: FloatArray, offsets: IntArray, a: int, b: int, log_space: bool, uniform: float, cumulative: FloatArray
) -> int:
    max_log, total, chosen = _find_best_choice(arena, offsets, a, b, True)[1] if log_space else 0.0, 0.0, 0
    for choice in range(len(offsets)):
        left, right = arena[u64(a + offsets[u64(choice), 0])], arena[u64(b + offsets[u64(choice), 1])]
        cumulative[u64(choice)] = total = total + (math.exp(left + right - max_log) if log_space else left * right)
    for choice in range(len(offsets) - 1):
        chosen += cumulative[u64(choice)] <= uniform * total
    return chosen


@kernel
def trace_states(
    steps: RecordArray,
    axes: IntArray,
    arena: FloatArray,
    lanes: int,
    states: CodeArray,
    first_column: int,
    column_count: int,
    uniforms: FloatArray,
    log_space: bool,
) -> None:
    """Run `TRACE` steps for a range of the columns of `states`, each from its own lane or all from the only one.

    `uniforms` has a row per step and a column per sample. If it is empty, the MAP states are chosen.
    """
    for step_index in range(len(steps)):
        step = steps[step_index]
        first, fixed, end = step.first_axis, step.first_fixed, step.end_axis
        offsets = _compute_choice_offsets(axes, first, fixed, lanes)
        cumulative = np.empty(len(offsets))
        for index in range(column_count):
            a, b, column, lane = step.a, step.b, u64(first_column + index), index if lanes > 1 else 0
            for axis in range(fixed, end):
                state = states[u64(axes[u64(axis), LENGTH]), column]
                a, b = a + state * axes[u64(axis), A_STRIDE], b + state * axes[u64(axis), B_STRIDE]
            a, b = a * lanes + lane, b * lanes + lane
            if len(uniforms):
                chosen = _sample_choice(arena, offsets, a, b, log_space, uniforms[step_index, index], cumulative)
            else:
                chosen = _find_best_choice(arena, offsets, a, b, log_space)[0]
            for axis in range(first, fixed - 1):
                chosen, states[u64(axes[u64(axis), OUT_STRIDE]), column] = divmod(chosen, axes[u64(axis), LENGTH])
            states[u64(axes[u64(fixed - 1), OUT_STRIDE]), column] = chosen

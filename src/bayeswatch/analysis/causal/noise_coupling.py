"""The quantile coupling of discrete distributions: both select a state by inverse CDF from the same uniform variate."""

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray
from bayeswatch.jit import inner_kernel, kernel


@kernel
def compute_transitions(rows: FloatArray, old: CodeArray, new: CodeArray, states: CodeArray) -> FloatArray:
    """Return, for each i, the distribution of the state under `rows[new[i]]` given `states[i]` under `rows[old[i]]`."""
    result = np.zeros((len(states), rows.shape[1]))
    for index in range(len(states)):
        before, after, state = rows[old[index]], rows[new[index]], int(states[index])
        below, is_same = 0.0, True
        for other in range(len(before)):
            below += before[other] * (other < state)
            is_same &= before[other] == after[other]
        if is_same:
            result[index, state] = 1
        elif below + before[state] / 2 <= 0.5:
            _compute_overlaps(before, after, state, result[index])
        else:  # Accumulating from the other end keeps a rare last state as precise as a rare first one.
            _compute_overlaps(before[::-1], after[::-1], len(before) - 1 - state, result[index, ::-1])
    return result


@inner_kernel
def _compute_overlaps(before: FloatArray, after: FloatArray, state: int, fractions: FloatArray) -> None:
    """Write the fraction of `state`'s interval under `before` that each state's interval under `after` covers."""
    low = new_low = total = 0.0
    for other in range(state):
        low += before[other]
    high = low + before[state]
    for other in range(len(after)):
        new_high = new_low + after[other]
        if high > low:
            fractions[other] = max(0.0, min(high, new_high) - max(low, new_low))
        else:  # A probability too small to change the cumulative sum is treated as a point.
            fractions[other] = new_low <= low < new_high
        total += fractions[other]
        new_low = new_high
    for other in range(len(after)):
        fractions[other] /= total

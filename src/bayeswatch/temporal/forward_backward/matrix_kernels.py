"""The forward, backward and Viterbi recursions with small transition matrices.

The linear-space kernels call their inner kernels with a constant `size` where they can. The compiler then unrolls loops
that would otherwise be dominated by their overhead.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.numerics import normalise_log_weights
from bayeswatch.jit import inner_kernel, kernel, vector_kernel

MIN_SAFE_ENTRY = 1e-100
"""The smallest positive entry that a matrix may have."""
MIN_SAFE_MESSAGE = 1e-150
"""A positive entry of a message that is below this may underflow."""
_MIN_SAFE_TOTAL = 1e-130
_RESCALE_THRESHOLD = 1e-20
_SHIFT_THRESHOLD = -200.0
_SEGMENT_COUNT = 4


class MarkovChain(NamedTuple):
    """Row r multiplies the previous message, or `initial` at step 0, by matrix `indices[r]` and by any densities."""

    matrices: FloatArray
    """Shaped `(matrices, next states, states)`."""
    indices: IntArray
    steps: IntArray
    initial: FloatArray
    densities: FloatArray
    """Shaped `(next states, rows)`, or empty."""


class FilterArrays(NamedTuple):
    """Row r turns `messages[r]` into `predicted[r]` and then `messages[r + 1]`, which it divides by `totals[r]`."""

    predicted: FloatArray
    messages: FloatArray
    totals: FloatArray


@vector_kernel
def _dot_row(size: int, matrices: FloatArray, matrix: int, row: int, vectors: FloatArray, vector: int) -> float:
    total = 0.0
    for state in range(size):
        total += matrices[u64(matrix), u64(row), u64(state)] * vectors[u64(vector), u64(state)]
    return total


@vector_kernel
def _filter_rows(size: int, chain: MarkovChain, arrays: FilterArrays, underflows: int, joints: FloatArray) -> bool:
    # The two rows of `joints` alternately hold the message divided by `scale`. They are only rescaled when they become
    # small, so that a division is not on the critical path of each step.
    (matrices, indices, steps, initial, densities), (predicted, messages, totals), scale = chain, arrays, 1.0
    for row in range(len(indices)):
        old, new, total, unsafe_count = row & 1, u64(~row & 1), 0.0, 0
        if not steps[row]:
            scale, underflows = 1.0, 0
            for state in range(size):
                joints[u64(old), u64(state)] = initial[u64(state)]
        for state in range(size):
            prior = _dot_row(size, matrices, indices[row], state, joints, old)
            joints[new, u64(state)] = value = prior * densities[u64(state), u64(row)] if len(densities) else prior
            predicted[u64(row), u64(state)], total = prior * scale, total + value
        for state in range(size if underflows else 0):
            unsafe_count += predicted[u64(row), u64(state)] < _MIN_SAFE_TOTAL
        if unsafe_count or total * scale < _MIN_SAFE_TOTAL:
            return False
        totals[row], scale, underflows = total * scale, 1 / total, 0
        for state in range(size):
            messages[u64(row + 1), u64(state)] = value = joints[new, u64(state)] * scale
            if value < MIN_SAFE_MESSAGE:
                underflows += predicted[u64(row), u64(state)] > 0
        if total < _RESCALE_THRESHOLD:
            scale = 1.0
            for state in range(size):
                joints[new, u64(state)] = messages[u64(row + 1), u64(state)]
    return True


@kernel
def filter_linear_space(chain: MarkovChain, arrays: FilterArrays, underflows: int) -> bool:
    """Run the forward recursion, and return False if underflow may have affected it.

    An underflow is harmless if the next step gives every state far more probability than was lost. `underflows` is
    nonzero if an entry of the first message may have underflowed.
    """
    size, joints = len(chain.initial), arrays.messages[:2].copy()
    if size == 2:
        return _filter_rows(2, chain, arrays, underflows, joints)
    if size == 3:
        return _filter_rows(3, chain, arrays, underflows, joints)
    if size == 4:
        return _filter_rows(4, chain, arrays, underflows, joints)
    if size == 5:
        return _filter_rows(5, chain, arrays, underflows, joints)
    if size == 6:
        return _filter_rows(6, chain, arrays, underflows, joints)
    if size == 8:
        return _filter_rows(8, chain, arrays, underflows, joints)
    return _filter_rows(size, chain, arrays, underflows, joints)


@vector_kernel
def _smooth_rows(
    size: int, chain: MarkovChain, arrays: FilterArrays, smoothed: FloatArray, gradients: FloatArray
) -> None:
    # The ratios of smoothed to predicted probabilities overwrite the predictions.
    (matrices, indices, steps, initial, _), (ratios, messages, _) = chain, arrays
    for row in range(len(indices) - 1, -1, -1):
        matrix, index = u64(indices[row]), u64(row)
        for next_state in range(size):
            prior = ratios[index, u64(next_state)]
            ratios[index, u64(next_state)] = smoothed[u64(row + 1), u64(next_state)] / (prior if prior > 0 else 1.0)
        for next_state in range(size if len(gradients) else 0):
            for state in range(size):
                weight = messages[index, u64(state)] if steps[row] else initial[u64(state)]
                gradients[matrix, u64(next_state), u64(state)] += ratios[index, u64(next_state)] * weight
        if not steps[row]:
            continue
        for state in range(size):
            smoothed[index, u64(state)] = ratios[index, 0] * matrices[matrix, 0, u64(state)]
        for next_state in range(1, size):
            ratio = ratios[index, u64(next_state)]
            for state in range(size):
                smoothed[index, u64(state)] += ratio * matrices[matrix, u64(next_state), u64(state)]
        for state in range(size):
            smoothed[index, u64(state)] *= messages[index, u64(state)]


@kernel
def smooth_linear_space(chain: MarkovChain, arrays: FilterArrays, smoothed: FloatArray, gradients: FloatArray) -> None:
    """Run the backward recursion on `smoothed`, which starts as a copy of the filtered messages.

    Unless it is empty, `gradients` receives the gradient of the log-likelihood with respect to each matrix.
    """
    size = len(chain.initial)
    if size == 2:
        _smooth_rows(2, chain, arrays, smoothed, gradients)
    elif size == 3:
        _smooth_rows(3, chain, arrays, smoothed, gradients)
    elif size == 4:
        _smooth_rows(4, chain, arrays, smoothed, gradients)
    elif size == 8:
        _smooth_rows(8, chain, arrays, smoothed, gradients)
    else:
        _smooth_rows(size, chain, arrays, smoothed, gradients)


@kernel
def filter_log_space(chain: MarkovChain, arrays: FilterArrays) -> None:
    """Run the forward recursion with everything but the matrices in log space."""
    (matrices, indices, steps, initial, densities), (predicted, messages, totals) = chain, arrays
    for row in range(len(indices)):
        message, matrix = messages[row] if steps[row] else initial, indices[row]
        for next_state in range(len(initial)):
            maximum, total = -np.inf, 0.0
            for state in range(len(initial)):
                maximum = max(maximum, message[state]) if matrices[matrix, next_state, state] else maximum
            for state in range(len(initial) if maximum > -np.inf else 0):
                if matrices[matrix, next_state, state]:
                    total += matrices[matrix, next_state, state] * math.exp(message[state] - maximum)
            predicted[row, next_state] = prior = maximum + np.log(total)
            messages[row + 1, next_state] = prior + (densities[next_state, row] if len(densities) else 0.0)
        totals[row] = normalise_log_weights(messages[row + 1])


@kernel
def smooth_log_space(chain: MarkovChain, arrays: FilterArrays, smoothed: FloatArray) -> None:
    """Run the backward recursion from the result of `filter_log_space`. `smoothed` is in linear space."""
    (matrices, indices, steps, initial, _), (predicted, messages, _) = chain, arrays
    for row in range(len(indices) - 1, -1, -1):
        for state in range(len(initial) if steps[row] else 0):
            total = 0.0
            for next_state in range(len(initial)):
                weight = matrices[indices[row], next_state, state] * smoothed[row + 1, next_state]
                if weight > 0:
                    total += weight * math.exp(messages[row, state] - predicted[row, next_state])
            smoothed[row, state] = total


@kernel
def run_viterbi(chain: MarkovChain, messages: FloatArray, shifts: FloatArray) -> None:
    """Run the Viterbi recursion, entirely in log space. `messages` has an extra last row for the initial message.

    A message that has become small is shifted back to a maximum of 0, and `shifts` records by how much.
    """
    matrices, indices, steps, initial, densities = chain
    for state in range(len(initial)):
        messages[-1, state] = initial[state]
    for row in range(len(indices)):
        matrix, source, row_maximum = u64(indices[row]), u64(row if steps[row] else len(messages) - 1), -np.inf
        for next_state in range(len(initial)):
            best = messages[source, 0] + matrices[matrix, u64(next_state), 0]
            for state in range(1, len(initial)):
                value = messages[source, u64(state)] + matrices[matrix, u64(next_state), u64(state)]
                best = value if value > best else best
            best += densities[u64(next_state), u64(row)] if len(densities) else 0.0
            messages[u64(row + 1), u64(next_state)], row_maximum = best, best if best > row_maximum else row_maximum
        if row_maximum < _SHIFT_THRESHOLD:
            shifts[row] = row_maximum
            for state in range(len(initial) if row_maximum > -np.inf else 0):
                messages[u64(row + 1), u64(state)] -= row_maximum


@inner_kernel
def _find_best_predecessor(chain: MarkovChain, messages: FloatArray, row: int, next_state: int) -> int:
    matrix, best_state, maximum = u64(chain.indices[u64(row)]), 0, -np.inf
    for state in range(messages.shape[1]):
        transition = chain.matrices[matrix, u64(next_state), u64(state)] if chain.steps[u64(row)] else 0
        value = messages[u64(row), u64(state)] + transition
        best_state, maximum = (state, value) if value > maximum else (best_state, maximum)
    return best_state


@kernel
def trace_viterbi_path(chain: MarkovChain, messages: FloatArray, last_cell: int) -> IntArray:
    """Return the cell of each message from `run_viterbi` that lies on the best path to `last_cell`."""
    row, length = len(chain.indices), len(chain.indices) // _SEGMENT_COUNT
    cells = np.zeros(row + 1, np.int64)
    # Each choice depends on the next one. To hide that latency, several segments are first traced together, each from
    # a guessed end.
    for offset in range(length - 1, -1, -1):
        for segment in range(_SEGMENT_COUNT):
            index = segment * length + offset
            cells[u64(index)] = _find_best_predecessor(chain, messages, index, cells[u64(index + 1)])
    # The true path soon joins a guessed one, and from there equals it up to the start of its segment.
    cells[row] = last_cell
    while row:
        row -= 1
        guess, cells[row] = cells[row], _find_best_predecessor(chain, messages, row, cells[row + 1])
        if row < _SEGMENT_COUNT * length and cells[row] == guess:
            row -= row % length
    return cells

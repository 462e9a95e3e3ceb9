"""Loopy belief propagation on the factor graph that has one factor per CPT.

A belief is stored as the sum of its messages' logs and a count of their zeros, so that one message can be removed
without dividing by zero, however many children the variable has.
"""

import math

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.records import RecordArray
from bayeswatch.jit import inner_kernel, kernel

# The columns of `beliefs`, which has a row per state.
LOG_SUM, ZERO_COUNT = range(2)


@inner_kernel
def _accumulate_message(beliefs: FloatArray, state: int, message: float, sign: int) -> None:
    if message > 0:
        beliefs[state, LOG_SUM] += sign * math.log(message)
    else:
        beliefs[state, ZERO_COUNT] += sign


@inner_kernel
def _receive_message(
    beliefs: FloatArray, state_offset: int, messages: FloatArray, start: int, end: int, incoming: FloatArray
) -> None:
    """Remove `messages[start:end]` from a variable's belief. The remainder is its `incoming` message to the factor."""
    max_log = -np.inf
    for index in range(start, end):
        state = state_offset + index - start
        _accumulate_message(beliefs, state, messages[index], -1)
        incoming[index] = -np.inf if beliefs[state, ZERO_COUNT] else beliefs[state, LOG_SUM]
        max_log = max(max_log, incoming[index])
    for index in range(start, end):
        incoming[index] = math.exp(incoming[index] - max_log)


@inner_kernel
def _add_cell(
    value: float, cursor: IntArray, axis_count: int, incoming: FloatArray, outgoing: FloatArray, prefixes: FloatArray
) -> None:
    """Add to each axis's `outgoing` message the cell's `value` times the other axes' `incoming` ones."""
    for axis in range(axis_count):
        prefixes[axis] = value
        value *= incoming[cursor[axis]]
    suffix = 1.0
    for axis in range(axis_count - 1, -1, -1):
        outgoing[cursor[axis]] += prefixes[axis] * suffix
        suffix *= incoming[cursor[axis]]


@inner_kernel
def _send_message(
    beliefs: FloatArray, offset: int, messages: FloatArray, start: int, end: int, outgoing: FloatArray, damping: float
) -> float:
    """Update a message and add it to the belief at `offset`. Return its largest change, or inf if it is all zeros."""
    total = change = 0.0
    for index in range(start, end):
        total += outgoing[index]
    if not total > 0:
        return math.inf
    for index in range(start, end):
        updated = outgoing[index] / total
        change = max(change, abs(updated - messages[index]))
        messages[index] = damping * messages[index] + (1 - damping) * updated if updated > 0 else 0.0
        _accumulate_message(beliefs, offset + index - start, messages[index], 1)
    return change


@kernel
def update_messages(
    layout: RecordArray,
    scopes: IntArray,
    values: FloatArray,
    variables: IntArray,
    message_starts: IntArray,
    messages: FloatArray,
    beliefs: FloatArray,
    damping: float,
) -> float:
    """Update the messages from the CPT of each of `variables`. Return the largest change, or NaN on a contradiction."""
    incoming, outgoing = np.empty(len(messages)), np.zeros(len(messages))
    cursor, prefixes, change = np.empty(64, np.int64), np.empty(64), 0.0
    for variable in variables:
        cpd = layout[variable]
        first, end = cpd.scope_start, cpd.scope_end
        for entry in range(first, end):
            offset, start, stop = layout[scopes[entry]].state_offset, message_starts[entry], message_starts[entry + 1]
            _receive_message(beliefs, offset, messages, start, stop, incoming)
            cursor[entry - first] = start
        for cell in range(cpd.value_start, cpd.value_end):
            if values[cell] > 0:
                _add_cell(values[cell], cursor, end - first, incoming, outgoing, prefixes)
            for entry in range(end - 1, first - 1, -1):
                cursor[entry - first] += 1
                if cursor[entry - first] < message_starts[entry + 1]:
                    break
                cursor[entry - first] = message_starts[entry]
        for entry in range(first, end):
            offset, start, stop = layout[scopes[entry]].state_offset, message_starts[entry], message_starts[entry + 1]
            change = max(change, _send_message(beliefs, offset, messages, start, stop, outgoing, damping))
        if change == math.inf:
            return math.nan
    return change

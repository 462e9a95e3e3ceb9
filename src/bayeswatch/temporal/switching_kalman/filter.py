"""Filtering: at each step, the hypotheses branch on the hidden discrete variables and are weighted by the evidence.

Impossible hypotheses are dropped, equal ones are merged, and under sampling the others are resampled.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import SOFT_CODE, UNOBSERVED
from bayeswatch.engine.numerics import MIN_LOG, normalise_log_weights
from bayeswatch.engine.parameters import CPDHeader
from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.temporal.switching_kalman.arrays import (
    FILTER_STATE,
    FROM_DATA,
    MERGED,
    NONE,
    PARENT,
    POINT_MASS_COUNT,
    RESAMPLED,
    TOTAL,
    WEIGHT,
    Hypotheses,
    KalmanArrays,
    KalmanInputs,
    Requirement,
    copy_record,
    get_parent_configuration,
)
from bayeswatch.temporal.switching_kalman.kalman import (
    POINT_MASS_LOG_DENSITY,
    SquareRootGaussian,
    filter_step,
    pool_filter_states,
    store_state,
)

# Markers in place of the end of a step's records: the buffer is full, or the records exceed `max_records`.
_BUFFER_FULL, _TOO_MANY = -1, -2
_HASH_FACTOR = 0x2545F4914F6CDD1D


class FilterContext(NamedTuple):
    """What all steps of a segment share."""

    model: KalmanArrays
    inputs: KalmanInputs
    records: Hypotheses
    max_records: int
    """Per step."""
    sample_count: int


@inner_kernel
def _drop_impossible(records: Hypotheses, first: int, end: int) -> int:
    """Remove the records of weight zero from a range, and return its new end."""
    new_end = first
    for record in range(first, end):
        if records.values[record, WEIGHT] > -np.inf:
            if new_end < record:
                copy_record(records, record, new_end)
            new_end += 1
    return new_end


@inner_kernel
def _resample_log_weights(log_weights: FloatArray, sample_count: int) -> None:
    """Resample in place by Fearnhead and Clifford's method: large weights are unchanged, and none is chosen twice."""
    maximum, weights = -np.inf, log_weights
    for index in range(len(weights)):
        maximum = max(maximum, log_weights[index])
    for index in range(len(weights)):
        weights[index] = math.exp(log_weights[index] - maximum)
    threshold, large_count = np.inf, -1
    while True:
        count, small_total = 0, 0.0
        for index in range(len(weights)):
            count += weights[index] > threshold
            small_total += 0.0 if weights[index] > threshold else weights[index]
        if count <= large_count or count >= sample_count:
            break
        threshold, large_count = small_total / (sample_count - count), count
    distance = np.random.random() * threshold  # To the next point of a systematic sample of the small weights.
    for index in range(len(weights)):
        weight = weights[index]
        if weight <= threshold:
            distance -= weight
            weight = threshold if distance < 0 else 0.0
            distance += weight
        log_weights[index] = np.log(weight) + maximum


@inner_kernel
def _find_bucket(table: IntArray, sources: IntArray, links: CodeArray, bits: IntArray, end: int, record: int) -> int:
    """Return the bucket for a record's outgoing states and, up to the column `end` of `bits`, its filter state."""
    key = 0
    for source in sources:
        key = (key + links[record, source]) * _HASH_FACTOR
    for column in range(FILTER_STATE, end):
        key = (key ^ bits[record, column] ^ (bits[record, column] >> 32)) * _HASH_FACTOR
    bucket = (key >> 32) & (len(table) - 1)
    while table[bucket] != NONE:
        other, is_same = table[bucket], True
        for source in sources:
            is_same &= links[other, source] == links[record, source]
        for column in range(FILTER_STATE, end):
            is_same &= bits[other, column] == bits[record, column]
        if is_same:
            break
        bucket = (bucket + 1) & (len(table) - 1)
    return bucket


@inner_kernel
def _merge_records(
    context: FilterContext, row: int, first: int, end: int, scratch: tuple[IntArray, IntArray, FloatArray]
) -> int:
    """Merge the records that pass the same values to the next step, and return the number of distinct ones.

    In a forecast only the discrete values must be equal, and the continuous ones are pooled by moment matching.
    `scratch` has a hash table, `records.values` viewed as integers, and the scratch of `pool_filter_states`.
    """
    (model, inputs, (links, values), _, _), (table, bits, stacked) = context, scratch
    pools = inputs.is_forecast[row]
    key_end, bucket_count, distinct_count = FILTER_STATE if pools else bits.shape[1], 1, 0
    while bucket_count < 2 * (end - first):
        bucket_count *= 2
    for bucket in range(bucket_count):
        table[bucket] = NONE
    for record in range(first, end):
        bucket = _find_bucket(table[:bucket_count], model.sources, links, bits, key_end, record)
        match, weight, values[record, TOTAL] = table[bucket], values[record, WEIGHT], -np.inf
        if weight == -np.inf or (match != NONE and inputs.maximises and not weight > values[match, TOTAL]):
            links[record, MERGED] = NONE
        elif match == NONE or inputs.maximises:
            links[record, MERGED], values[record, TOTAL], table[bucket] = record, weight, record
            if match == NONE:
                distinct_count += 1
            else:
                links[match, MERGED], values[match, TOTAL] = NONE, -np.inf
        else:
            if weight > values[match, TOTAL]:
                links[match, POINT_MASS_COUNT] = links[record, POINT_MASS_COUNT]
            links[record, MERGED], values[match, TOTAL] = match, np.logaddexp(values[match, TOTAL], weight)
            if pools:
                pool_filter_states(values, match, record, math.exp(weight - values[match, TOTAL]), stacked)
    return distinct_count


@inner_kernel
def _inherit_records(context: FilterContext, row: int, previous_first: int, first: int) -> int:
    """Append a record for each survivor of the previous step, or one for a new sequence. Return the new end."""
    (model, inputs, (links, values), _, _), is_new, end = context, context.inputs.stages[row] == 0, first
    for parent in range(NONE if is_new else previous_first, NONE + 1 if is_new else first):
        if not (is_new or values[parent, RESAMPLED] > -np.inf):
            continue
        if end == len(links):
            return _BUFFER_FULL
        links[end, PARENT], values[end, WEIGHT] = parent, 0.0 if is_new else values[parent, RESAMPLED]
        links[end, POINT_MASS_COUNT] = 0 if is_new else links[parent, POINT_MASS_COUNT]
        for slot in model.slots:
            if slot.cardinality:
                state = inputs.codes[slot.variable, max(0, row - slot.lag)] if slot.source == FROM_DATA else 0
                links[end, slot.position] = state if slot.source < 0 or is_new else links[parent, slot.source]
        end += 1
    return end


@inner_kernel
def _branch_records(context: FilterContext, cpd: CPDHeader, code: int, first: int, end: int) -> int:
    """Replace each record by one per state of the CPD's variable that its `code` allows. Return the new end."""
    model, inputs, records, max_records, _ = context
    (links, values), position, is_static = records, model.positions[cpd.scope_end - 1], cpd.value_start == NONE
    for record in range(first, end):
        low, high, offset = max(code, 0), code + 1 if code >= 0 else cpd.cardinality, 0
        if is_static:
            low, high = max(low, links[record, position]), min(high, links[record, position] + 1)
        else:
            offset = cpd.value_start + get_parent_configuration(model, cpd, links, record) * cpd.row_length
        # The first possible state reuses the record.
        log_weight, values[record, WEIGHT], branch = values[record, WEIGHT], -np.inf, record
        for state in range(low, high):
            probability = 1.0 if is_static else model.cpds.values[offset + state]
            probability *= inputs.likelihoods[cpd.state_offset + state] if code == SOFT_CODE else 1.0
            if not probability:
                continue
            if branch == NONE:
                if end - first >= max_records or end == len(links):
                    return _TOO_MANY if end - first >= max_records else _BUFFER_FULL
                copy_record(records, record, end)
                branch, end = end, end + 1
            links[branch, position], values[branch, WEIGHT], branch = state, log_weight + math.log(probability), NONE
    return _drop_impossible(records, first, end)


@inner_kernel
def _filter_discrete(context: FilterContext, row: int, first: int, end: int) -> tuple[int, bool]:
    """Branch on each discrete variable. Return the new end, and whether the records had to be resampled to fit."""
    model, inputs, records, max_records, sample_count = context
    stage, is_resampled = inputs.stages[row], False
    for index in range(model.stage_bounds[stage], model.stage_bounds[stage + 1]):
        cpd = model.cpds.layout[index]
        if end < 0 or not cpd.cardinality or inputs.requirements[cpd.variable, row] != Requirement.VALUE:
            continue
        code = inputs.codes[cpd.variable, row] if cpd.variable < len(inputs.codes) else UNOBSERVED
        adds_records = code < 0 and cpd.value_start != NONE
        if adds_records and 0 < sample_count < end - first and (end - first) * cpd.cardinality > max_records:
            _resample_log_weights(records.values[first:end, WEIGHT], sample_count)
            end, is_resampled = _drop_impossible(records, first, end), True
        end = _branch_records(context, cpd, code, first, end)
    return end, is_resampled


@inner_kernel
def _filter_continuous(context: FilterContext, row: int, first: int, end: int, gaussian: SquareRootGaussian) -> float:
    """Weight each record by its density relative to the largest, and return the log of the largest.

    With relative densities, an extreme outlier does not round the discrete weights away.
    """
    model, inputs, records, _, _ = context
    (links, values), max_log_density = records, MIN_LOG
    for record in range(first, end):
        values[record, TOTAL], point_mass_count, _ = filter_step(model, inputs, records, record, row, gaussian)
        links[record, POINT_MASS_COUNT] += point_mass_count
        max_log_density = max(max_log_density, values[record, TOTAL])
        store_state(model, inputs.rank, gaussian, values, record)
    for record in range(first, end):
        values[record, WEIGHT] += values[record, TOTAL] - max_log_density
    return max_log_density


@inner_kernel
def _normalise_records(records: Hypotheses, first: int, end: int) -> float:
    """Normalise the weights, and return the log of their sum without the point masses of the best record."""
    (links, values), best = records, first
    for record in range(first, end):
        best = record if values[record, WEIGHT] > values[best, WEIGHT] else best
    if end == first or not values[best, WEIGHT] > -np.inf:
        return -np.inf
    point_mass_count = links[best, POINT_MASS_COUNT]
    for record in range(first, end):
        links[record, POINT_MASS_COUNT] -= point_mass_count
    return float(normalise_log_weights(values[first:end, WEIGHT]) - POINT_MASS_LOG_DENSITY * point_mass_count)


@kernel
def filter_segment(
    context: FilterContext, first_row: int, ends: IntArray, log_likelihoods: FloatArray, seed: int
) -> tuple[int, bool, bool]:
    """Compute the records and `log_likelihoods` of as many steps from `first_row` as fit. `ends` delimits each step.

    Return the number of steps, whether the next step has too many records, and whether any step was resampled.
    """
    model, inputs, records, max_records, sample_count = context
    rank, size, is_resampled = inputs.rank, model.continuous_count, False
    gaussian = SquareRootGaussian(np.empty(size), np.empty((size, rank + model.noise_count + 1)))
    hash_table, values = np.empty(4 * min(max_records, len(records.links)), np.int64), records.values
    scratch = hash_table, values.view(np.int64), np.empty((len(model.state_slots), 2 * rank + 1))
    if sample_count:
        np.random.seed(seed)
    for step in range(len(ends) - 1):
        row, first = first_row + step, ends[step]
        end = _inherit_records(context, row, ends[step - 1] if step else 0, first)
        end, was_resampled = _filter_discrete(context, row, first, end)
        is_resampled |= was_resampled
        if end < 0:
            return step, end == _TOO_MANY, is_resampled
        log_likelihoods[row] = _filter_continuous(context, row, first, end, gaussian) if size else 0.0
        log_likelihoods[row] += _normalise_records(records, first, end)
        ends[step + 1] = end = first if log_likelihoods[row] == -np.inf else end
        distinct_count = _merge_records(context, row, first, end, scratch)
        for record in range(first, end):
            values[record, RESAMPLED] = values[record, TOTAL]
        if 0 < sample_count < distinct_count:
            _resample_log_weights(values[first:end, RESAMPLED], sample_count)
            is_resampled = True
    return len(ends) - 1, False, is_resampled

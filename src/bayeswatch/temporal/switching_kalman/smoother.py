"""Smoothing: each record passes its posterior weight, and the smoothed moments of its filter state, to its parent.

Moments are stored as *sums*: a weight, then the means, then the weighted scatter matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.parameters import CPDHeader
from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.temporal.switching_kalman.arrays import (
    MERGED,
    NONE,
    PARENT,
    TOTAL,
    WEIGHT,
    KalmanArrays,
    KalmanInputs,
    RecordSegment,
    Requirement,
    get_parent_configuration,
)
from bayeswatch.temporal.switching_kalman.kalman import SquareRootGaussian, compute_covariance, filter_step, smooth_step

_MIN_WEIGHT = 1e-300


class SmootherOutputs(NamedTuple):
    """The arrays in which results accumulate."""

    output_offsets: IntArray
    """For each variable, its first column in `outputs`, or `NONE`."""
    outputs: FloatArray
    """A row per step, with the probability of each state of a discrete target and the sums of a continuous one."""
    statistic_offsets: IntArray
    """For each CPD, its offset in `statistics`, or `NONE`."""
    statistics: FloatArray
    """For each parent configuration, the counts of a discrete CPD or the sums of a linear Gaussian one."""
    later_sums: FloatArray
    """A row per record: the sums of the noise terms of its filter state, given the later observations."""


class _SmootherContext(NamedTuple):
    """What all steps of a segment share."""

    model: KalmanArrays
    inputs: KalmanInputs
    segment: RecordSegment
    totals: SmootherOutputs


type _Scratch = tuple[SquareRootGaussian, FloatArray, IntArray, FloatArray]
"""A Gaussian, the `cholesky` of `smooth_step`, and the `rows` and `deltas` of `_RecordPosterior`."""


class _RecordPosterior(NamedTuple):
    weight: float
    gaussian: SquareRootGaussian
    width: int
    """The number of noise terms in use."""
    rows: IntArray
    """Scratch, which passes to `_add_moments` the rows of `gaussian` to add."""
    deltas: FloatArray
    """Scratch."""


def count_moment_cells(variable_count: int) -> int:
    """Return the length of the sums of this many variables."""
    return 1 + variable_count + variable_count**2


@inner_kernel
def _add_moments(sums: FloatArray, start: int, posterior: _RecordPosterior, count: int) -> None:
    """Add the variables in `posterior.rows[:count]` to the sums at `start`."""
    weight, (means, factor), width, rows, deltas = posterior
    old_weight = sums[start]
    sums[start] += weight
    fraction = weight / sums[start]
    for i in range(count):
        deltas[i] = means[rows[i]] - sums[start + 1 + i]
        sums[start + 1 + i] += fraction * deltas[i]
    for i in range(count):
        for j in range(count):
            within = compute_covariance(factor, rows[i], rows[j], 0, width)
            sums[start + 1 + count * (i + 1) + j] += weight * within + old_weight * fraction * deltas[i] * deltas[j]


@inner_kernel
def _add_family_moments(
    model: KalmanArrays, cpd: CPDHeader, configuration: int, posterior: _RecordPosterior, sums: FloatArray
) -> None:
    """Add the continuous parents and the variable of `cpd` to the sums of one parent `configuration`."""
    count = cpd.slope_count + 1
    for index in range(cpd.slope_count):
        posterior.rows[index] = model.positions[cpd.scope_end + index]
    posterior.rows[count - 1] = model.positions[cpd.scope_end - 1]
    _add_moments(sums, configuration * (1 + count + count * count), posterior, count)


@inner_kernel
def _add_record(context: _SmootherContext, step: int, record: int, posterior: _RecordPosterior) -> None:
    """Add one record to the outputs of its step and to the sufficient statistics."""
    model, inputs, segment, totals = context
    links, row, output = segment.records.links, segment.first_row + step, totals.outputs[step]
    for index in range(model.stage_bounds[inputs.stages[row]], model.stage_bounds[inputs.stages[row] + 1]):
        cpd = model.cpds.layout[index]
        position, start = model.positions[cpd.scope_end - 1], totals.output_offsets[cpd.variable]
        requirement = inputs.requirements[cpd.variable, row]
        if start != NONE and not cpd.cardinality:
            posterior.rows[0] = position
            _add_moments(output, start, posterior, 1)
        elif start != NONE and requirement == Requirement.DISTRIBUTION:
            offset = cpd.value_start + get_parent_configuration(model, cpd, links, record) * cpd.row_length
            for state in range(cpd.cardinality):
                output[start + state] += posterior.weight * model.cpds.values[offset + state]
        elif start != NONE:
            output[start + links[record, position]] += posterior.weight
        if requirement and totals.statistic_offsets[index] != NONE:
            statistics = totals.statistics[totals.statistic_offsets[index] :]
            configuration = get_parent_configuration(model, cpd, links, record)
            if cpd.cardinality:
                statistics[configuration * cpd.cardinality + links[record, position]] += posterior.weight
            else:
                _add_family_moments(model, cpd, configuration, posterior, statistics)


@inner_kernel
def _smooth_records(context: _SmootherContext, step: int, is_end: bool, scratch: _Scratch) -> None:
    """Smooth all records of one step."""
    (model, inputs, (first_row, records, ends), totals), ((means, factor), cholesky, rows, deltas) = context, scratch
    (links, values), later_sums, row, best = records, totals.later_sums, first_row + step, ends[step]
    has_previous = row > 0 and inputs.stages[row] != 0 and not inputs.is_end[row - 1]
    gaussian = SquareRootGaussian(means[: model.continuous_count + inputs.rank * has_previous], factor)
    for record in range(ends[step], ends[step + 1] if inputs.maximises else 0):
        best = record if values[record, WEIGHT] > values[best, WEIGHT] else best
    for record in range(ends[step], ends[step + 1]):
        merged, width = links[record, MERGED], 0
        if merged == NONE:
            continue
        if is_end:
            weight = 1.0 * (record == best) if inputs.maximises else math.exp(values[record, WEIGHT])
        else:
            weight = later_sums[merged, 0] * math.exp(values[record, WEIGHT] - values[merged, TOTAL])
        if weight < _MIN_WEIGHT:
            continue
        if model.continuous_count:
            width = filter_step(model, inputs, records, record, row, gaussian)[2]
            if not is_end:
                smooth_step(gaussian, later_sums[merged], cholesky)
        posterior = _RecordPosterior(weight, gaussian, width, rows, deltas)
        if has_previous:
            for index in range(inputs.rank):
                rows[index] = model.continuous_count + index
            _add_moments(later_sums[links[record, PARENT]], 0, posterior, inputs.rank)
        _add_record(context, step, record, posterior)


@kernel
def smooth_segment(
    model: KalmanArrays, inputs: KalmanInputs, segment: RecordSegment, is_last: bool, totals: SmootherOutputs
) -> None:
    """Smooth the steps from last to first. If the segment `is_last`, no later observation is conditioned on."""
    rank, size, step_count = inputs.rank, model.continuous_count + inputs.rank, len(segment.ends) - 1
    gaussian = SquareRootGaussian(np.empty(size), np.empty((size, rank + model.noise_count + 1)))
    scratch = gaussian, np.empty((rank, rank)), np.empty(size, np.int64), np.empty(size)
    context = _SmootherContext(model, inputs, segment, totals)
    for step in range(step_count - 1, -1, -1):
        is_end = inputs.is_end[segment.first_row + step] or (is_last and step == step_count - 1)
        _smooth_records(context, step, is_end, scratch)

"""One step of a square-root Kalman filter.

Each continuous value is a mean plus a row of the covariance factor times independent standard normal noise terms:
`rank` terms from the filter state, and one for each variable of the step. Householder reflections separate the terms of
the observations and of the next filter state. Nothing is inverted, no variance is computed as a difference, and zero
variance needs no special case.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.numerics import LOG_SQRT_TWO_PI, POINT_MASS_TOLERANCE, is_zero_variance
from bayeswatch.engine.parameters import FIRST_SLOPE, INTERCEPT, SD, CPDHeader
from bayeswatch.jit import inner_kernel, vector_kernel
from bayeswatch.temporal.switching_kalman.arrays import (
    FILTER_STATE,
    FROM_DATA,
    NONE,
    PARENT,
    Hypotheses,
    KalmanArrays,
    KalmanInputs,
    get_parent_configuration,
)

POINT_MASS_LOG_DENSITY = 2000.0
"""Substitutes for the log density of an observation that was predicted exactly, and exceeds any real one."""
_MIN_RELATIVE_PIVOT = 1e-15
"""A Cholesky pivot is a difference of variances, so it has no significant digit below this fraction of them."""


class SquareRootGaussian(NamedTuple):
    """A row per continuous slot. Any further rows track the noise terms of the step's incoming filter state."""

    means: FloatArray
    factor: FloatArray
    """The covariance is `factor @ factor.T`."""


@vector_kernel
def compute_covariance(factor: FloatArray, row: int, other: int, first: int, end: int) -> float:
    """Return the covariance of two rows that is due to the noise terms from `first` to `end`."""
    total = 0.0
    for column in range(first, end):
        total += factor[u64(row), u64(column)] * factor[u64(other), u64(column)]
    return total


@inner_kernel
def _compute_variance(factor: FloatArray, row: int, first: int, end: int) -> float:
    return compute_covariance(factor, row, row, first, end)


@inner_kernel
def _add_scaled_row(factor: FloatArray, destination: int, scale: float, row: int, first: int, end: int) -> None:
    for column in range(first, end):
        factor[u64(destination), u64(column)] += scale * factor[u64(row), u64(column)]


@inner_kernel
def _clear_row(factor: FloatArray, row: int, first: int, end: int) -> None:
    for column in range(first, end):
        factor[u64(row), u64(column)] = 0.0


@inner_kernel
def _apply_householder(factor: FloatArray, row_count: int, row: int, first: int, end: int, column: int) -> None:
    """Reflect the noise terms from `first` to `end` so that, among them, `row` depends only on `column`."""
    if not _compute_variance(factor, row, first, column) + _compute_variance(factor, row, column + 1, end):
        return
    pivot = factor[row, column]
    length = math.copysign(math.sqrt(_compute_variance(factor, row, first, end)), pivot)
    factor[row, column] += length
    scale = 1 / (length * (pivot + length))
    for other in range(row_count):
        product = compute_covariance(factor, other, row, first, end)
        if product and other != row:
            _add_scaled_row(factor, other, -product * scale, row, first, end)
    _clear_row(factor, row, first, end)
    factor[row, column] = -length


@inner_kernel
def _compress_row(factor: FloatArray, row_count: int, row: int, used: int, width: int) -> int:
    """Make `row` depend on only the first `used` noise terms and at most one more. Return the new number in use."""
    if not _compute_variance(factor, row, used, width):
        return used
    _apply_householder(factor, row_count, row, used, width, used)
    return used + 1


@inner_kernel
def _load_state(
    model: KalmanArrays, inputs: KalmanInputs, values: FloatArray, parent: int, row: int, gaussian: SquareRootGaussian
) -> None:
    size, rank, (means, factor) = len(model.state_slots), inputs.rank, gaussian
    for index in range(len(means)):
        means[index] = 0.0
        for column in range(factor.shape[1]):
            factor[index, column] = 1.0 if column == index - model.continuous_count else 0.0
    for slot in model.slots:
        if not slot.cardinality and slot.source == FROM_DATA:
            means[slot.position] = inputs.continuous_values[slot.variable, max(0, row - slot.lag)]
    for index in range(size if parent != NONE else 0):
        position = model.slots[model.state_slots[index]].position
        means[position] = values[parent, FILTER_STATE + index]
        for column in range(rank):
            factor[position, column] = values[parent, FILTER_STATE + size + index * rank + column]


@inner_kernel
def _predict_variable(
    model: KalmanArrays, cpd: CPDHeader, configuration: int, gaussian: SquareRootGaussian, width: int
) -> float:
    """Compute a variable from its parents and noise term number `width`. Return the magnitude of its mean's terms."""
    parameters, (means, factor), row = model.cpds.values, gaussian, model.positions[cpd.scope_end - 1]
    start, term_variance = cpd.value_start + configuration * cpd.row_length, 0.0
    means[row], magnitude = parameters[start + INTERCEPT], abs(parameters[start + INTERCEPT])
    for index in range(cpd.slope_count):
        slope, parent = parameters[start + FIRST_SLOPE + index], model.positions[cpd.scope_end + index]
        means[row] += slope * means[parent]
        magnitude += abs(slope * means[parent])
        term_variance += slope * slope * _compute_variance(factor, parent, 0, width)
        _add_scaled_row(factor, row, slope, parent, 0, width)
    if is_zero_variance(_compute_variance(factor, row, 0, width), term_variance):
        _clear_row(factor, row, 0, width)
    factor[row, width] = parameters[start + SD]
    return float(magnitude)


@inner_kernel
def _observe_variable(
    gaussian: SquareRootGaussian, position: int, width: int, value: float, magnitude: float
) -> tuple[float, int]:
    """Condition on an observed `value`. Return its log density and the number of remaining noise terms."""
    means, factor = gaussian
    log_density, innovation = POINT_MASS_LOG_DENSITY, value - means[position]
    if _compute_variance(factor, position, 0, width):
        width -= 1
        _apply_householder(factor, len(means), position, 0, width + 1, width)
        noise = innovation / factor[position, width]
        log_density = -0.5 * noise * noise - math.log(abs(factor[position, width])) - LOG_SQRT_TWO_PI
        for row in range(len(means)):
            coefficient = factor[row, width]
            if coefficient != 0:
                means[row] += coefficient * noise
                if is_zero_variance(_compute_variance(factor, row, 0, width), coefficient * coefficient):
                    _clear_row(factor, row, 0, width)
                factor[row, width] = 0.0
    elif abs(innovation) > POINT_MASS_TOLERANCE * (magnitude + abs(value)):
        log_density = -np.inf
    means[position] = value
    return log_density, width


@inner_kernel
def filter_step(
    model: KalmanArrays, inputs: KalmanInputs, records: Hypotheses, record: int, row: int, gaussian: SquareRootGaussian
) -> tuple[float, int, int]:
    """Compute a record's `gaussian`, given the observations. Its first noise terms are those of the new filter state.

    Return the observations' log density, how many of them were predicted exactly, and the number of noise terms in use.
    """
    _load_state(model, inputs, records.values, records.links[record, PARENT], row, gaussian)
    stage, log_likelihood, point_mass_count, width = inputs.stages[row], 0.0, 0, inputs.rank
    for index in range(model.stage_bounds[stage], model.stage_bounds[stage + 1]):
        cpd = model.cpds.layout[index]
        if cpd.cardinality or not inputs.requirements[cpd.variable, row]:
            continue
        position, value = model.positions[cpd.scope_end - 1], inputs.continuous_values[cpd.variable, row]
        magnitude = abs(gaussian.means[position])
        if cpd.value_start != NONE:
            configuration = get_parent_configuration(model, cpd, records.links, record)
            magnitude, width = _predict_variable(model, cpd, configuration, gaussian, width), width + 1
        if not math.isnan(value):
            log_density, width = _observe_variable(gaussian, position, width, value, magnitude)
            log_likelihood += log_density
            point_mass_count += log_density == POINT_MASS_LOG_DENSITY
    width, used = max(width, inputs.rank), 0
    for slot in model.state_slots:
        used = _compress_row(gaussian.factor, len(gaussian.means), model.slots[slot].source, used, width)
    return log_likelihood, point_mass_count, width


@inner_kernel
def store_state(model: KalmanArrays, rank: int, gaussian: SquareRootGaussian, values: FloatArray, record: int) -> None:
    """Copy the rows of `gaussian` that the next step receives into a record."""
    size = len(model.state_slots)
    for index in range(size):
        # Records are compared bitwise, and adding 0.0 turns -0.0 into 0.0.
        source = model.slots[model.state_slots[index]].source
        values[record, FILTER_STATE + index] = gaussian.means[source] + 0.0
        for column in range(rank):
            values[record, FILTER_STATE + size + index * rank + column] = gaussian.factor[source, column] + 0.0


@inner_kernel
def pool_filter_states(values: FloatArray, destination: int, record: int, fraction: float, stacked: FloatArray) -> None:
    """Give `destination` the mean and covariance of its mixture with `record`, whose weight is `fraction`.

    `stacked` is scratch, shaped `(state slots, 2 * rank + 1)`.
    """
    size, rank, used = len(stacked), stacked.shape[1] // 2, 0
    for index in range(size):
        for column in range(rank):
            cell = FILTER_STATE + size + index * rank + column
            stacked[index, column] = math.sqrt(1 - fraction) * values[destination, cell]
            stacked[index, rank + column] = math.sqrt(fraction) * values[record, cell]
        delta = values[record, FILTER_STATE + index] - values[destination, FILTER_STATE + index]
        stacked[index, 2 * rank] = math.sqrt(fraction * (1 - fraction)) * delta
        values[destination, FILTER_STATE + index] += fraction * delta
    for index in range(size):
        used = _compress_row(stacked, size, index, used, 2 * rank + 1)
        for column in range(rank):
            values[destination, FILTER_STATE + size + index * rank + column] = stacked[index, column]


@inner_kernel
def smooth_step(gaussian: SquareRootGaussian, sums: FloatArray, cholesky: FloatArray) -> None:
    """Give the noise terms of the new filter state their mean and covariance given the later observations.

    `sums` has those as a weight, the means and the weighted scatter matrix. `cholesky` is scratch for their factor.
    """
    rank, (means, factor) = len(cholesky), gaussian
    for i in range(rank):
        for j in range(i + 1):
            covariance = residual = sums[1 + rank * (i + 1) + j] / sums[0]
            for column in range(j):
                residual -= cholesky[i, column] * cholesky[j, column]
            if i == j:
                cholesky[i, i] = math.sqrt(residual) if residual > _MIN_RELATIVE_PIVOT * covariance else 0.0
            else:
                cholesky[i, j] = residual / cholesky[j, j] if cholesky[j, j] else 0.0
    for row in range(len(means)):
        for column in range(rank):
            means[row] += factor[row, column] * sums[1 + column]
            total = 0.0
            for i in range(column, rank):
                total += factor[row, i] * cholesky[i, column]
            factor[row, column] = total

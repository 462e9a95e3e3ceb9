"""Moments, distribution functions and quantiles of Gaussian mixtures.

A component is `CENTRE + COMPONENT_SD × a standard normal + LOADING × t`. The last term comes from interval evidence:
`t` runs from `LOW` to `HIGH` with a density proportional to `exp(-TILT × t - t² / 2)`, which is a truncated standard
normal, measured from its mode. Gauss-Legendre quadrature integrates it to machine precision, even in extreme tails and
narrow intervals, where differences of CDFs lose all precision.
"""

import math

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.jit import inner_kernel, kernel

# The columns of an array of components.
WEIGHT, CENTRE, COMPONENT_SD, LOADING, TILT, LOW, HIGH = range(7)
# The functions of `evaluate_mixture`. They are not an enum, which Numba takes 8 µs to receive as an argument.
CDF, SURVIVAL, DENSITY = range(3)

MAX_LOG_DENSITY_DROP = 40.0
"""`t` is truncated where its log density has fallen by this much."""
_SQRT_TWO_PI = math.sqrt(2 * math.pi)
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(64)


@inner_kernel
def _get_quadrature_node(tilt: float, low: float, high: float, index: int) -> tuple[float, float]:
    """Return a value of `t`, and its weight in an integral from `low` to `high`."""
    t = low + 0.5 * (high - low) * (1 + _NODES[index])
    return t, 0.5 * (high - low) * _NODE_WEIGHTS[index] * math.exp(-t * (tilt + 0.5 * t))


@kernel
def compute_truncated_moments(intervals: FloatArray) -> FloatArray:
    """For each row of tilt, low and high, return the interval's log probability and the mean and variance of `t`."""
    moments = np.empty((len(intervals), 3))
    for row in range(len(intervals)):
        tilt, low, high = intervals[row, 0], intervals[row, 1], intervals[row, 2]
        total = t_sum = square_sum = 0.0
        for index in range(len(_NODES)):
            t, weight = _get_quadrature_node(tilt, low, high, index)
            total, t_sum, square_sum = total + weight, t_sum + weight * t, square_sum + weight * t * t
        moments[row, 0] = np.log(total / _SQRT_TWO_PI) - 0.5 * tilt * tilt
        moments[row, 1], moments[row, 2] = t_sum / total, square_sum / total - (t_sum / total) ** 2
    return moments


@inner_kernel
def _evaluate_normal(distance: float, sd: float, function: int) -> float:
    if sd == 0:
        return 0.0 if function == DENSITY else 1.0 * ((distance >= 0) == (function == CDF))
    if function == DENSITY:
        return math.exp(-0.5 * (distance / sd) ** 2) / (sd * _SQRT_TWO_PI)
    return 0.5 * math.erfc((-distance if function == CDF else distance) / (sd * math.sqrt(2)))


@inner_kernel
def _evaluate_component(components: FloatArray, row: int, x: float, function: int) -> float:
    distance, sd, loading = x - components[row, CENTRE], components[row, COMPONENT_SD], components[row, LOADING]
    if loading == 0:
        return _evaluate_normal(distance, sd, function)
    tilt, low, high = components[row, TILT], components[row, LOW], components[row, HIGH]
    # The step or peak of the normal gets its own segment of the integral, however narrow it is.
    middle, half_width = distance / loading, 9 * sd / abs(loading)
    edges = low, min(max(middle - half_width, low), high), min(max(middle + half_width, low), high), high
    total = value = 0.0
    for segment in range(3):
        for index in range(len(_NODES) if edges[segment] < edges[segment + 1] else 0):
            t, weight = _get_quadrature_node(tilt, edges[segment], edges[segment + 1], index)
            total, value = total + weight, value + weight * _evaluate_normal(distance - loading * t, sd, function)
    if function == DENSITY and sd == 0 and low <= middle <= high:
        value = math.exp(-middle * (tilt + 0.5 * middle)) / abs(loading)
    return value / total


@inner_kernel
def _evaluate_point(components: FloatArray, x: float, function: int) -> float:
    total = value = 0.0
    for row in range(len(components)):
        total += components[row, WEIGHT]
        value += components[row, WEIGHT] * _evaluate_component(components, row, x, function)
    return value / total


@kernel
def evaluate_mixture(components: FloatArray, points: FloatArray, function: int) -> FloatArray:
    """Return the mixture's `CDF`, `SURVIVAL` function or `DENSITY` at each of `points`."""
    values = np.empty(len(points))
    for index in range(len(points)):
        values[index] = math.nan if math.isnan(points[index]) else _evaluate_point(components, points[index], function)
    return values


@kernel
def compute_quantiles(components: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Return, for each of `probabilities`, the smallest value at which the CDF reaches it, by bisection."""
    minimum, maximum = math.inf, -math.inf
    for row in range(len(components)):
        centre, sd = components[row, CENTRE], components[row, COMPONENT_SD]
        span = abs(components[row, LOADING]) * (components[row, HIGH] - components[row, LOW])
        half_width = MAX_LOG_DENSITY_DROP * sd + span + 1e-9 * abs(centre) + 1e-300
        minimum, maximum = min(minimum, centre - half_width), max(maximum, centre + half_width)
    quantiles = np.empty(len(probabilities))
    for index, probability in enumerate(probabilities):
        low, high, function = minimum, maximum, CDF if probability <= 0.5 else SURVIVAL
        while low < (middle := 0.0 if low < 0 < high else 0.5 * (low + high)) < high:
            tail = _evaluate_point(components, middle, function)
            is_upper_bound = tail >= probability if function == CDF else tail <= 1 - probability
            low, high = (low, middle) if is_upper_bound else (middle, high)
        quantiles[index] = high
    return quantiles

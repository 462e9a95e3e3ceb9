"""The log-space arithmetic and the tolerances that all kernels share."""

import math

from bayeswatch.array_types import FloatArray
from bayeswatch.jit import inner_kernel

ROUNDING_TOLERANCE = 1e-12
"""A coefficient or standard deviation that is below this fraction of its terms is rounding error, and so zero."""
POINT_MASS_TOLERANCE = 1e-9
"""An observation satisfies a noiseless equation if the residual is at most this fraction of the equation's terms."""
MIN_LOG = -1e308
"""The initial value of a maximum of logs. Unlike -inf, it can be subtracted from -inf."""
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


@inner_kernel
def log_add_exp(first: float, second: float) -> float:
    """Return log(exp(first) + exp(second))."""
    high, low = max(first, second), min(first, second)
    return high + math.log1p(math.exp(low - high)) if low > high - 40 else high


@inner_kernel
def normalise_log_weights(log_weights: FloatArray) -> float:
    """Shift a vector of `log_weights` in place so that the weights sum to one, and return the log of their old sum.

    If every weight is zero, they stay as they are and the result is -inf.
    """
    maximum, total = -math.inf, 0.0
    for index in range(len(log_weights)):
        maximum = max(maximum, log_weights[index])
    if maximum == -math.inf:
        return maximum
    for index in range(len(log_weights)):
        log_weights[index] -= maximum
        total += math.exp(log_weights[index])
    log_total = math.log(total)  # Subtracted separately: added to a huge maximum, it would be rounded away.
    for index in range(len(log_weights)):
        log_weights[index] -= log_total
    return maximum + log_total


@inner_kernel
def subtract_with_tolerance(first: float, second: float) -> float:
    """Return `first - second`, or exactly zero if they differ only by rounding."""
    difference = first - second
    return difference if abs(difference) > ROUNDING_TOLERANCE * abs(first) else 0.0


@inner_kernel
def is_zero_variance(variance: float, term_variance: float) -> bool:
    """Return whether `variance` is only the rounding error of terms whose variances sum to `term_variance`."""
    return variance < ROUNDING_TOLERANCE**2 * term_variance

"""Inner kernels that discrete scores and tests share."""

import math

import numpy as np

from bayeswatch.jit import inner_kernel
from bayeswatch.learning.statistics.array_types import Array

_SMALL_COUNTS = np.arange(2.0**15)
_N_LOG_N = _SMALL_COUNTS * np.log(np.maximum(_SMALL_COUNTS, 1))


@inner_kernel
def compute_n_log_n(count: float) -> float:
    """Return `count` × log(`count`). Small integers use a lookup table, which is faster than a logarithm."""
    integer = np.int64(count)
    if integer == count and integer < len(_N_LOG_N):
        return _N_LOG_N[np.uint64(integer)]  # type: ignore[no-any-return]
    return count * math.log(count) if count > 0 else 0.0


@inner_kernel
def has_counts(table: Array, start: int, row_count: int) -> bool:
    """Return whether any of the `row_count` rows of `table` from `start` has a positive total in column 0."""
    total = 0.0
    for row in range(start, start + row_count):
        total += table[np.uint64(row), 0]
    return total > 0

"""Sets of column indices as arrays of 64-bit words, for kernels."""

import numpy as np

from bayeswatch.jit import inner_kernel
from bayeswatch.learning.statistics.array_types import Array


@inner_kernel
def has_bit(bitset: Array, column: int) -> bool:
    return bool(bitset[column >> 6] >> np.uint64(column & 63) & np.uint64(1))


@inner_kernel
def set_bit(bitset: Array, column: int) -> None:
    bitset[column >> 6] |= np.uint64(1) << np.uint64(column & 63)

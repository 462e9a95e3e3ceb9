"""Converting the 32-bit floats of a message to the decimals that its sender wrote."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayeswatch.jit import kernel

_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(64)])


def to_shortest_decimals(values: Sequence[float] | NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the shortest decimal that rounds to each float32, such as 0.1 for 0.10000000149.

    Both bounds and readings are converted, so a reading that equals a bound still equals it.
    """
    decimals = np.array(values, np.float64)
    _round_to_shortest(decimals, _POWERS_OF_TEN)
    return decimals


@kernel
def _round_to_shortest(values: NDArray[np.float64], powers: NDArray[np.float64]) -> None:
    for index in range(len(values)):
        value = values[index]
        if value == 0 or not math.isfinite(value):
            continue
        if abs(value) < 2**24 and value == math.floor(value):
            continue
        # Six significant digits always survive a round trip through float32, and nine identify any float32.
        min_digits = 5 - math.floor(math.log10(abs(value)))
        for digits in range(min_digits, min_digits + 4):
            scale = powers[abs(digits)]
            decimal = np.rint(value * scale) / scale if digits >= 0 else np.rint(value / scale) * scale
            if np.float32(decimal) == np.float32(value):
                values[index] = decimal
                break

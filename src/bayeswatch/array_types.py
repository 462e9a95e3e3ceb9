"""The array types that every layer uses."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
CodeArray = NDArray[np.int32]
"""State codes: indices into the states of a variable, or negative markers."""


def copy_read_only(values: ArrayLike) -> FloatArray:
    """Return a C-contiguous float64 copy that cannot be written to."""
    array = np.array(values, np.float64, order="C")
    array.flags.writeable = False
    return array

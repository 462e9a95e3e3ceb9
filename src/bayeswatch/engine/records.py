"""Record arrays, which give the fields of a packed structure names that both NumPy and Numba understand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RecordArray = NDArray[Any]
"""A structured array. A kernel reads a field as `array[index].field`, and Python code as `array["field"]`."""


def record_dtype(declaration: type) -> Any:
    """Replace a class by the structured dtype that has an 8-byte field for each of its `int` and `float` attributes."""
    fields = declaration.__annotations__.items()
    return np.dtype([(name, {int: np.int64, float: np.float64}[kind]) for name, kind in fields], align=True)

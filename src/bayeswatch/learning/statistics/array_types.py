"""The argument types of the kernels behind scores, tests and searches."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
"""An array argument of a kernel. Numba checks its dtype and rank."""
type BlockArrays = tuple[Array, Array, Array, Array, Array, Array, Array]
"""The `weights`, `row_counts`, `pivots`, `columns`, `squares`, `thresholds` and `products` of a `CovarianceBlock`.

A named tuple would be slower to pass to a kernel.
"""

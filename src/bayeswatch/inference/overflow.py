"""Errors for continuous results that overflow floating point."""

from collections.abc import Sequence

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.errors import TooComplex


def build_overflow_error(name: str) -> TooComplex:
    return TooComplex(
        f"the mean or variance of {name!r} is beyond the range of floating point; slopes above 1 multiply along a "
        "chain, so check them, or request fewer steps"
    )


def check_finite(names: Sequence[str], rows: FloatArray, is_possible: BoolArray | bool = True) -> None:
    """Raise `TooComplex` if `rows`, which has a row per name, is not finite in a column that `is_possible`."""
    if not (is_finite := np.isfinite(rows)).all():
        for index in np.flatnonzero(~is_finite.all(axis=1, where=is_possible))[:1]:
            raise build_overflow_error(names[index])

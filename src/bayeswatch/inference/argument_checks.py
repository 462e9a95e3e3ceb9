"""Validation of numeric arguments."""

import math
from numbers import Integral, Real

import numpy as np

from bayeswatch.errors import InvalidEvidence, Parameter


def validate_integer(value: object, parameter_name: str, minimum: int = 1) -> int:
    """Return `value` as an int, or raise `InvalidEvidence` unless it is integral and at least `minimum`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InvalidEvidence(t"{Parameter(parameter_name)} must be an integer >= {minimum}, got {value!r}")
    return int(value)


def validate_positive(
    value: object, parameter_name: str, *, below: float = math.inf, allow_zero: bool = False
) -> float:
    """Return `value` as a float, or raise `InvalidEvidence` unless 0 < value < below (or 0, if allowed)."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < below or (allow_zero and number == 0)):
        bounds = (">= 0" if allow_zero else "> 0") + ("" if below == math.inf else f" and < {below}")
        raise InvalidEvidence(t"{Parameter(parameter_name)} must be a number {bounds}, got {value!r}")
    return number


def create_rng(seed: int | np.random.Generator | None) -> np.random.Generator:
    """Return a generator for `seed`. A generator is returned as it is."""
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.Generator(np.random.SFC64(None if seed is None else validate_integer(seed, "seed", 0)))

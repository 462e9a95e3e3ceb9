"""Exact quantiles that skip missing values and interpolate linearly."""

import math
from collections.abc import Sequence

import numpy as np

from bayeswatch.array_types import FloatArray
lazy from bayeswatch.anomaly_detection.kernels import split_by_band

_MAX_FULL_SORT_SIZE = 30_000
_SAMPLING_STRIDE = 2_654_435_761  # A large prime, so that the sample does not alias with a period of the series.


def compute_quantiles(values: FloatArray, levels: Sequence[float]) -> list[float]:
    """Return the quantile of `values` at each of `levels`, or NaN if all values are missing."""
    if len(values) > _MAX_FULL_SORT_SIZE:
        sample = _sort_present(values[np.arange(int(len(values) ** (2 / 3))) * _SAMPLING_STRIDE % len(values)])
        results = [_select_quantile(values, sample, level) for level in levels]
        if not any(map(math.isnan, results)):
            return results
    ordered = _sort_present(values)
    if not len(ordered):
        return [math.nan] * len(levels)
    ranks = [level * (len(ordered) - 1) for level in levels]
    return [_interpolate_linearly(ordered.item(int(rank)), ordered.item(math.ceil(rank)), rank % 1) for rank in ranks]


def compute_fences(quartiles: Sequence[float], c_low: float | None, c_high: float | None) -> tuple[float, float]:
    """Return Tukey's fences Q1 − `c_low` × IQR and Q3 + `c_high` × IQR. A factor of None gives no bound."""
    q1, q3 = quartiles
    low = -math.inf if c_low is None else q1 - c_low * (q3 - q1)
    return low, math.inf if c_high is None else q3 + c_high * (q3 - q1)


def _sort_present(values: FloatArray) -> FloatArray:
    ordered = values.copy()
    ordered.sort()
    return ordered[: ordered.searchsorted(np.nan)] if len(ordered) and math.isnan(ordered[-1]) else ordered


def _interpolate_linearly(lower: float, upper: float, fraction: float) -> float:
    if lower == upper:
        return lower
    width = upper - lower
    return lower + width * fraction if math.isfinite(width) else lower * (1 - fraction) + upper * fraction


def _select_quantile(values: FloatArray, sample: FloatArray, level: float) -> float:
    """Return a quantile by sorting only the values near that of `sample`, or NaN if, rarely, it lies elsewhere."""
    centre, margin = level * len(sample), 4 * math.sqrt(len(sample) * level * (1 - level)) + 4
    low = sample.item(int(centre - margin)) if centre >= margin else -math.inf
    high = sample.item(int(centre + margin)) if centre + margin < len(sample) else math.inf
    band = np.empty(len(values) + 1)
    below, up_to_low, inside, up_to_high, count = split_by_band(values, low, high, band)
    rank = level * (count - 1)
    if not count or rank < below or math.ceil(rank) >= up_to_high:
        return math.nan
    band[:inside].sort()
    indices = int(rank) - up_to_low, math.ceil(rank) - up_to_low
    lower, upper = (low if index < 0 else band.item(index) if index < inside else high for index in indices)
    return _interpolate_linearly(lower, upper, rank % 1)

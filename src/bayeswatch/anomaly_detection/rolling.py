"""Rolling-window statistics, at a cost that does not grow with the window."""

import numpy as np

from bayeswatch.array_types import FloatArray
lazy from bayeswatch.anomaly_detection.kernels import roll_moments, roll_quantile_fenwick, roll_quantile_sorted

_MAX_SORTED_WINDOW = 128
_QUANTILE_RANGES = {"iqr": (0.25, 0.75), "idr": (0.1, 0.9)}


def compute_rolling(values: FloatArray, statistic: str, window: int, min_periods: int) -> tuple[FloatArray, FloatArray]:
    """Return a statistic of the window before each value, and of the window that starts at it.

    The result is NaN where the window has fewer than `min_periods` values. `statistic` is "median", "mean", "std",
    "iqr" or "idr" (the interdecile range).
    """
    size = len(values)
    window = max(1, min(window, size))
    if min_periods > window:
        by_end = np.full(size + window, np.nan)
    elif window == 1 and statistic in ("median", "mean"):
        by_end = np.concatenate(([np.nan], values))
    elif statistic in ("mean", "std"):
        by_end = np.empty(size + window)
        roll_moments(values, window, min_periods, statistic == "std", np.empty((window, 3)), by_end)
    elif statistic == "median":
        by_end = _compute_rolling_quantile(values, window, min_periods, 0.5)
    else:
        levels = _QUANTILE_RANGES[statistic]
        low, high = (_compute_rolling_quantile(values, window, min_periods, level) for level in levels)
        by_end = high - low
    return by_end[:size], by_end[window:]


def _compute_rolling_quantile(values: FloatArray, window: int, min_periods: int, level: float) -> FloatArray:
    by_end = np.empty(len(values) + window)
    if window <= _MAX_SORTED_WINDOW:
        roll_quantile_sorted(values, window, min_periods, level, np.full(window + 1, np.inf), by_end)
        return by_end
    present = np.flatnonzero(values == values)
    order = present[values[present].argsort()]
    ranks = np.full(len(values), -1)
    ranks[order] = np.arange(len(order))
    tree = np.zeros(1 << len(order).bit_length(), dtype=np.int64)
    roll_quantile_fenwick(values[order], ranks, window, min_periods, level, tree, by_end)
    return by_end

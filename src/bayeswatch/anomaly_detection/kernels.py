"""The Numba kernels of the detectors. Import this module lazily, because it loads Numba.

A rolling kernel writes to `out[end]` a statistic of the non-missing values in `values[end - window : end]`, for every
`end` below `len(values) + window`, or NaN if there are fewer than `min_periods` of them.
"""

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.jit import inner_kernel, kernel


@kernel
def split_by_band(values: FloatArray, low: float, high: float, band: FloatArray) -> tuple[int, int, int, int, int]:
    """Copy the values strictly between `low` and `high` to `band`.

    Returns:
        The numbers of values that are < `low`, ≤ `low`, strictly between, ≤ `high`, and not NaN.
    """
    below = up_to_low = inside = up_to_high = present = 0
    for i in range(len(values)):
        below += values[i] < low
        up_to_low += values[i] <= low
        up_to_high += values[i] <= high
        present += values[i] == values[i]
    for i in range(len(values)):
        value = values[i]
        band[np.uint64(inside)] = value
        inside += (value > low) & (value < high)
    return below, up_to_low, inside, up_to_high, present


@inner_kernel
def _get_value_or_infinity(values: FloatArray, i: int) -> float:
    return values[i] if 0 <= i < len(values) and values[i] == values[i] else np.inf


@kernel
def roll_quantile_sorted(
    values: FloatArray, window: int, min_periods: int, level: float, slots: FloatArray, out: FloatArray
) -> None:
    """Compute a rolling quantile by branchless insertion into the sorted `slots`, with missing values as infinities."""
    count = 0
    for end in range(len(out)):
        out[end] = np.nan
        if count >= min_periods:
            rank = level * (count - 1)
            lower, fraction = slots[int(rank)], rank - int(rank)
            out[end] = lower + (slots[int(rank) + 1] - lower) * fraction if fraction else lower
        removed, added = _get_value_or_infinity(values, end - window), _get_value_or_infinity(values, end)
        count += (added < np.inf) - (removed < np.inf)
        previous, current = -np.inf, slots[0]
        for slot in range(window):
            following = slots[np.uint64(slot + 1)]
            retained = current if current < removed else following
            lesser = retained if retained < added else added
            slots[slot] = previous if previous > lesser else lesser
            previous, current = retained, following


@inner_kernel
def _update_fenwick(tree: IntArray, rank: int, delta: int) -> None:
    node = rank + 1
    while node < len(tree):
        tree[node] += delta
        node += node & -node


@inner_kernel
def _find_nth_rank(tree: IntArray, nth: int) -> int:
    rank, step = 0, len(tree) // 2
    while step:
        node_count = tree[rank + step]
        is_passed = node_count <= nth
        nth -= node_count * is_passed
        rank += step * is_passed
        step //= 2
    return rank


@kernel
def roll_quantile_fenwick(
    ordered: FloatArray, ranks: IntArray, window: int, min_periods: int, level: float, tree: IntArray, out: FloatArray
) -> None:
    """Compute a rolling quantile from `ranks` (−1 if missing) in a Fenwick tree, at a cost independent of `window`."""
    count = 0
    for end in range(len(out)):
        out[end] = np.nan
        if count >= min_periods:
            rank = level * (count - 1)
            lower, fraction = ordered[_find_nth_rank(tree, int(rank))], rank - int(rank)
            out[end] = lower + (ordered[_find_nth_rank(tree, int(rank) + 1)] - lower) * fraction if fraction else lower
        for i, delta in ((end - window, -1), (end, 1)):
            if 0 <= i < len(ranks) and ranks[i] >= 0:
                _update_fenwick(tree, ranks[i], delta)
                count += delta


@inner_kernel
def _add_value(values: FloatArray, i: int, count: float, mean: float, squares: float) -> tuple[float, float, float]:
    """Add `values[i]`, if present, by Welford's update, which is exact on a constant series."""
    if not (0 <= i < len(values) and values[i] == values[i]):
        return count, mean, squares
    delta, fraction = values[i] - mean, 1 / (count + 1)
    return count + 1, mean + delta * fraction, squares + delta * (count * fraction) * delta


@kernel
def roll_moments(
    values: FloatArray, window: int, min_periods: int, is_sd: bool, tails: FloatArray, out: FloatArray
) -> None:
    """Compute the rolling mean, or with `is_sd` the rolling sample standard deviation.

    Each window is the tail of one block and the head of the next. Nothing is subtracted from a running sum, so an
    outlier leaves no rounding error in later windows.
    """
    for start in range(0, len(out), window):
        count = mean = squares = 0.0
        for offset in range(window - 1, -1, -1):
            count, mean, squares = _add_value(values, start - window + offset, count, mean, squares)
            tails[offset, 0], tails[offset, 1], tails[offset, 2] = count, mean, squares
        count = mean = squares = 0.0
        for offset in range(min(window, len(out) - start)):
            total, delta = tails[offset, 0] + count, mean - tails[offset, 1]
            if total < min_periods:
                out[start + offset] = np.nan
            elif is_sd:
                between = delta * (tails[offset, 0] * count / total) * delta
                out[start + offset] = np.sqrt((tails[offset, 2] + squares + between) / (total - 1))
            else:
                out[start + offset] = tails[offset, 1] + delta * (count / total)
            count, mean, squares = _add_value(values, start + offset, count, mean, squares)


@kernel
def compute_group_means(values: FloatArray, groups: IntArray, group_count: int) -> FloatArray:
    """Return the mean of each group, or NaN if it is empty. Shifting by its first value keeps a constant exact."""
    origins, sums, counts = np.zeros(group_count), np.zeros(group_count), np.zeros(group_count)
    for i in range(len(values)):
        value, group = values[i], np.uint64(groups[i])
        if value == value:
            if counts[group] == 0:
                origins[group] = value
            sums[group] += value - origins[group]
            counts[group] += 1
    for index in range(group_count):
        origins[index] += sums[index] / counts[index]
    return origins


@kernel
def subtract_lags(centred: FloatArray, weights: FloatArray, step_size: int, residuals: FloatArray) -> None:
    """Subtract the weighted lagged values from `residuals`, which is aligned with the end of `centred`."""
    first = len(centred) - len(residuals)
    for start in range(0, len(residuals), 2048):  # A block stays in the cache for all the lags.
        block = residuals[start : start + 2048]
        for lag in range(len(weights)):
            earlier, weight = centred[first + start - (lag + 1) * step_size :], weights[lag]
            for i in range(len(block)):
                block[i] -= weight * earlier[i]


@kernel
def trim_extremes(
    ordered: FloatArray, sums: FloatArray, squares: FloatArray, start: int, stop: int, critical: float
) -> tuple[int, int]:
    """Shrink `ordered[start:stop]` while its extreme is over `critical` standard deviations from its mean."""
    while stop - start > 3:
        count, total = stop - start, sums[stop] - sums[start]
        mean = total / count
        variance = (squares[stop] - squares[start] - total * mean) / (count - 1)
        low_distance, high_distance = mean - ordered[start], ordered[stop - 1] - mean
        if not (variance > 0 and max(low_distance, high_distance) > critical * np.sqrt(variance)):
            break
        if high_distance >= low_distance:
            stop -= 1
        else:
            start += 1
    return start, stop

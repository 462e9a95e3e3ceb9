"""Estimation of the sampling interval of a series and of its seasonal period."""

import math

import numpy as np
from numpy.typing import NDArray

from bayeswatch.anomaly_detection.calendars import DAY, HOUR, WEEK
from bayeswatch.anomaly_detection.rolling import compute_rolling
from bayeswatch.array_types import BoolArray, FloatArray, IntArray

_MAX_RESIDUAL_CORRELATION = 0.5
_MAX_BETWEEN_CYCLE_VARIANCE = 0.65
_DIVISOR_TOLERANCE = 1.2
_MIN_RECURRENCES = 8
_MAX_TICKS_PER_READING = 20


def find_even_clock(times: FloatArray) -> tuple[float, float] | None:
    """Return the origin and step of the grid that nearly all `times` follow, or None.

    It allows for jitter, absent readings and calendar months.
    """
    intervals = times[1:] - times[:-1]
    if len(intervals) and intervals[0] > 0 and not np.count_nonzero(intervals != intervals[0]):
        return times.item(0), intervals.item(0)
    intervals = np.sort(intervals[intervals > 0])
    if not len(intervals) or len(intervals) + 1 < 0.9 * len(times):
        return None
    typical = intervals[(len(intervals) - 1) // 2]
    step = float(intervals[np.abs(intervals - typical) <= typical / 4].mean())
    # The error of that mean accumulates over a long series, whereas the total span has only the jitter of its ends.
    refined = float(intervals.sum() / np.rint(intervals / step).sum())
    rounded = float(np.rint(refined / 60) * 60)
    for candidate in (rounded, refined, step):
        ticks = (times - times[0]) / candidate
        is_on_time = np.abs(ticks - np.rint(ticks)) <= 0.25
        if abs(candidate - step) <= step / 10 and np.count_nonzero(is_on_time) >= 0.9 * len(times):
            return times.item(0), candidate
    return _find_schedule_clock(times)


def _find_schedule_clock(times: FloatArray) -> tuple[float, float] | None:
    """Return the origin and step of readings in fixed uneven slots of each week or day, such as three weekdays."""
    for step, length in ((DAY, 7), (HOUR, 24), (HOUR, 168), (HOUR / 4, 96)):
        elapsed = (times - times[0]) / step
        ticks = np.rint(elapsed)
        if 3 * length <= ticks[-1] < 2.0**53 and (ticks[1:] > ticks[:-1]).all():
            slot_counts = np.bincount((ticks[np.abs(elapsed - ticks) <= 0.25] % length).astype(np.int64))
            if slot_counts[slot_counts >= 0.7 * ticks[-1] / length].sum() >= 0.9 * len(times):
                return times.item(0), step
    return None


def count_ticks_per_cycle(reading_count: int, ticks: IntArray, step: float) -> int:
    """Return the number of ticks that a cycle of `reading_count` readings spans: 7 for 5 readings on weekdays."""
    tick_span = int(ticks[-1]) - int(ticks[0]) + 1
    if tick_span <= len(ticks):
        return reading_count
    for duration in (WEEK, DAY, 365.25 * DAY):
        schedule_length = round(min(duration / step, tick_span))
        if 1 < schedule_length <= tick_span / 2 and reading_count % schedule_length:
            slot_counts = np.unique_counts(ticks % schedule_length).counts
            slot_count = int(np.count_nonzero(4 * slot_counts > slot_counts.max()))  # A stray reading makes no slot.
            if reading_count % slot_count == 0 and len(ticks) >= 0.5 * slot_count * tick_span / schedule_length:
                return reading_count // slot_count * schedule_length
    return reading_count


def reindex_by_tick(values: FloatArray, ticks: IntArray | None) -> FloatArray:
    """Return one value per tick from the first to the last, with NaN where there is no reading."""
    if ticks is None:
        return values
    # Memory must not grow with the time since a stray early reading, so only the latest ticks are used.
    is_recent = ticks > ticks.max() - _MAX_TICKS_PER_READING * len(ticks)
    indices = ticks[is_recent] - ticks[is_recent].min()
    result = np.full(indices.max() + 1, np.nan)
    result[indices] = values[is_recent]
    return result


def find_period(values: FloatArray, has_trend: bool) -> int | None:
    """Return the period whose phase means explain the most variance of evenly spaced `values`, or None."""
    cost, period = _find_stationary_period(values)
    # In a longer series, a weaker cycle is statistically significant.
    max_cost = max(0.7, 0.9 - 2 / math.sqrt(1 + np.count_nonzero(values == values)))
    half_window = len(values) // 8
    while has_trend and half_window > 1:
        # The period is unknown, so the window of the moving-average trend shrinks for as long as the cost falls.
        trend = compute_rolling(values, "mean", 2 * half_window + 1, 1)[1][: -2 * half_window]
        candidate = _find_stationary_period(values[half_window:-half_window] - trend)
        if candidate[0] >= cost and cost < max_cost / 2:
            break
        cost, period = min(candidate, (cost, period))
        half_window //= 4
    return period if cost < max_cost else None


def has_unexplained_structure(residuals: FloatArray, flags: BoolArray, period: int) -> bool:
    """Return whether the unflagged, evenly spaced `residuals` have a drift or another cycle, or `flags` recur."""
    signals = [_subtract_mean(np.where(flags, np.nan, residuals))]
    if not flags.any() and _has_drift_between_cycles(signals[0], period):
        return True  # The drift has widened the fence, so the absence of flags means nothing.
    onsets = np.concatenate(([False], flags[1:] > flags[:-1]))
    if np.count_nonzero(onsets) >= _MIN_RECURRENCES:
        signals.append(_subtract_mean(np.where(np.isnan(residuals), np.nan, onsets)))
    for signal in signals:
        covariances = np.fft.irfft(np.abs(_compute_spectrum(np.nan_to_num(signal))) ** 2)[: len(signal)]
        # With few cycles, subtracting phase means correlates the residuals negatively, so only the positive count.
        limit = _MAX_RESIDUAL_CORRELATION + 2 / math.sqrt(len(signal))
        if covariances[period:].max(initial=0) > limit * covariances[0]:
            return True
    return False


def _has_drift_between_cycles(centred: FloatArray, period: int) -> bool:
    """Return whether the cycle means explain most of the variance, which no autocovariance shows with few cycles."""
    (positions,) = (centred == centred).nonzero()
    values, cycle_indices = centred[positions], positions // period
    counts = np.bincount(cycle_indices)
    explained = (np.bincount(cycle_indices, values) ** 2 / np.maximum(counts, 1)).sum()
    count = max(1, len(values))
    # Under pure noise, each mean explains one degree of freedom.
    chance_fraction = np.count_nonzero(counts) / count
    limit = _MAX_BETWEEN_CYCLE_VARIANCE + (1 - _MAX_BETWEEN_CYCLE_VARIANCE) * chance_fraction + 1 / math.sqrt(count)
    return bool(explained > limit * (values @ values))


def _find_stationary_period(values: FloatArray) -> tuple[float, int]:
    """Return the penalised fraction of variance that the best period leaves unexplained, and that period.

    It uses the mean squared difference of all pairs of values in the same phase, computed for every period by FFT.
    """
    size, is_present = len(values), values == values
    if (count := np.count_nonzero(is_present)) < 4:
        return math.inf, 0
    signal, mask = np.nan_to_num(_winsorise_values(values)), is_present.astype(np.float64)
    squares = signal * signal
    if not (variance := squares.sum() / count) > 0:
        return math.inf, 0
    mask_spectrum = _compute_spectrum(mask)
    cross_power = (_compute_spectrum(squares).conj() * mask_spectrum).real
    differences = 2 * np.fft.irfft(cross_power - np.abs(_compute_spectrum(signal)) ** 2)[:size]
    pair_counts = _sum_over_multiples(np.rint(np.fft.irfft(np.abs(mask_spectrum) ** 2)[:size]))
    unexplained = np.maximum(_sum_over_multiples(differences) / (2 * pair_counts * variance), 1e-9)
    # Each phase costs a parameter, so a multiple of the period wins only if it explains more.
    costs = unexplained * (1 + 2 * np.arange(len(unexplained)) / size)
    costs[pair_counts < count // 2] = costs[:2] = np.inf
    best = int(costs.argmin())
    # The minimum of many noisy costs is biased low, so a divisor with nearly the same cost is preferred.
    candidates = np.flatnonzero(costs[: best + 1] <= _DIVISOR_TOLERANCE * costs[best])
    period = next((candidate for candidate in candidates.tolist() if candidate and best % candidate == 0), best)
    return costs.item(best), period


def _sum_over_multiples(by_lag: FloatArray) -> FloatArray:
    """Return, for each period up to half the length of `by_lag`, the sum of `by_lag` at its multiples."""
    size, root = len(by_lag), math.isqrt(len(by_lag))
    sums = np.zeros(size // 2 + 1)
    for period in range(1, root + 1):
        sums[period] = by_lag[period::period].sum()
    for multiple in range(1, root + 1):
        terms = by_lag[(root + 1) * multiple :: multiple][: len(sums) - root - 1]
        sums[root + 1 : root + 1 + len(terms)] += terms
    return sums


def _compute_spectrum(values: FloatArray) -> NDArray[np.complex128]:
    """Return the FFT of `values`, zero-padded so that a product of two gives linear, not circular, correlations."""
    return np.fft.rfft(values, 1 << (2 * len(values) - 1).bit_length())


def _winsorise_values(values: FloatArray) -> FloatArray:
    """Clip the outer 0.5% at each end, and at least one value, so that outliers do not dominate; then centre."""
    ordered = np.sort(values[values == values])
    rank = min(1 + len(ordered) // 200, (len(ordered) - 1) // 2)
    return _subtract_mean(values.clip(ordered[rank], ordered[-1 - rank]) - ordered[len(ordered) // 2])


def _subtract_mean(values: FloatArray) -> FloatArray:
    return values - float(np.nanmean(values))

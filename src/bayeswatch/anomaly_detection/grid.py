"""Aggregation of timed readings into periods of the local clock."""

from typing import NamedTuple

import numpy as np

from bayeswatch import limits
from bayeswatch.anomaly_detection.as_of import AsOf
from bayeswatch.anomaly_detection.calendars import HOUR, Calendar
from bayeswatch.anomaly_detection.time_conversion import format_duration
from bayeswatch.anomaly_detection.tolerances import ROUNDING_TOLERANCE
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import TooComplex
from bayeswatch.formatting import format_percent
lazy from bayeswatch.anomaly_detection.kernels import compute_group_means

AGGREGATES = ("mean", "sum", "min", "max", "median", "count")
_QUANTILE_LEVELS = {"min": 0.0, "median": 0.5, "max": 1.0}
_MONOTONIC_AGGREGATES = ("sum", "count", "min", "max")
"""The aggregates that depend on how much of a period the readings cover."""
_COVERAGE_TOLERANCE = 0.1
"""The fraction of a period by which a complete one may start later or end earlier than is usual in the series."""


class PartialPeriod(NamedTuple):
    """The last period of a grid, if it is unfinished."""

    value: float
    direction: int
    """The sign of the change that further readings can make to `value`, or 0 if it may be either."""


class Grid(NamedTuple):
    """One entry per period, from the first reading to the last."""

    values: FloatArray
    """NaN for a period that is empty, or incomplete under a monotonic aggregate."""
    times: FloatArray
    offsets: FloatArray | None
    """The UTC offset at the start of each period, or None without a local clock."""
    period_indices: IntArray
    """The period of each reading."""
    partial: PartialPeriod | None


def describe_aggregate(aggregate: str | float) -> str:
    """Return the noun for an aggregate, such as "sum" or "10% quantile"."""
    if not isinstance(aggregate, str):
        return f"{format_percent(aggregate)} quantile"
    return {"min": "minimum", "max": "maximum"}.get(aggregate, aggregate)


@np.errstate(all="ignore")
def build_grid(
    values: FloatArray, times: FloatArray, every: float, aggregate: str | float, calendar: Calendar, as_of: AsOf | None
) -> Grid:
    """Aggregate readings that are sorted by time into periods of `every` seconds."""
    clock, fixed_offset, follows_clock_changes = times, 0.0, False
    if not calendar.is_utc:
        offsets = calendar.get_offsets(times)
        fixed_offset = offsets.item(-1)
        # Short periods keep their length across a clock change, so that the two repeated hours are not merged.
        follows_clock_changes = every >= HOUR and bool(((offsets - fixed_offset) % every).any())
        clock = np.maximum.accumulate(times + offsets) if follows_clock_changes else times + fixed_offset
    positions = clock / every
    periods = np.floor(positions + np.abs(positions) * ROUNDING_TOLERANCE)  # 0.3 ÷ 0.1 falls just short of 3.
    period_count = _validate_period_count(periods[-1] - periods[0] + 1, len(values), every)
    period_indices = (periods - periods[0]).astype(np.int64)
    aggregated = _aggregate_groups(values, period_indices, period_count, aggregate)

    local_starts = (periods[0] + np.arange(period_count)) * every
    starts, start_offsets = local_starts - fixed_offset, None
    if follows_clock_changes:
        starts = calendar.to_unix(local_starts)
        start_offsets = local_starts - starts
    elif not calendar.is_utc:
        start_offsets = calendar.get_offsets(starts)

    partial = None
    if aggregate in _MONOTONIC_AGGREGATES:
        fractions = positions - periods
        is_boundary = period_indices[1:] != period_indices[:-1]
        if _is_last_unfinished(fractions, fractions[:-1][is_boundary], as_of, times.item(-1), every):
            can_fall = aggregate == "sum" and bool((values < 0).any())
            partial = PartialPeriod(aggregated.item(-1), -1 if aggregate == "min" else int(not can_fall))
            aggregated[-1] = np.nan
        if aggregate in ("sum", "count") and _is_first_incomplete(fractions, fractions[1:][is_boundary], aggregated):
            aggregated[0] = np.nan
    return Grid(aggregated, starts, start_offsets, period_indices, partial)


def _is_first_incomplete(fractions: FloatArray, start_fractions: FloatArray, totals: FloatArray) -> bool:
    """Return whether the readings start late in the first period, and that period's total is below the median."""
    later_totals = totals[1:][np.isfinite(totals[1:])]
    if not len(later_totals) or len(fractions) == len(start_fractions) + 1:
        return False
    return bool(fractions[0] > np.median(start_fractions) + _COVERAGE_TOLERANCE and totals[0] < np.median(later_totals))


def _is_last_unfinished(
    fractions: FloatArray, end_fractions: FloatArray, as_of: AsOf | None, last_time: float, every: float
) -> bool:
    """Return whether more readings are expected in the last period.

    `fractions` is the elapsed fraction of its period at each reading, and `end_fractions` that at the last reading of
    each earlier period.
    """
    last_fraction = fractions.item(-1)
    if as_of is not None and as_of.seconds > last_time:
        as_of_fraction = last_fraction + (as_of.seconds - last_time) / every
        if as_of_fraction < 1 - _COVERAGE_TOLERANCE:
            return True
        if as_of.cutoff is not None:
            return False
    if len(fractions) == len(end_fractions) + 1:  # One reading per period: each is a period's total.
        return False
    usual_end = np.median(end_fractions) if len(end_fractions) else 1 - np.median(np.diff(fractions))
    return bool(last_fraction < usual_end - _COVERAGE_TOLERANCE)


def _validate_period_count(period_count: float, reading_count: int, every: float) -> int:
    limit = min(limits.MAX_READINGS, max(limits.MAX_GRID_POINTS, limits.MAX_GRID_POINTS_PER_READING * reading_count))
    if not period_count <= limit:
        points = f"{period_count:,.0f} points" if period_count < 1e18 else "too many points to count"
        size = f"a grid of {format_duration(every)} over these {reading_count:,} readings has {points}"
        hint = "make `every` longer, or look for a reading with a wrong time"
        raise TooComplex(f"{size}, and the limit is {limit:,}; {hint}")
    return int(period_count)


def _aggregate_groups(values: FloatArray, groups: IntArray, group_count: int, aggregate: str | float) -> FloatArray:
    """Return the aggregate of each group's `values`, or NaN for an empty group. `groups` is sorted."""
    if aggregate == "mean":
        return compute_group_means(values, groups, group_count)
    is_present = values == values
    values, groups = values[is_present], groups[is_present]
    counts, result = np.bincount(groups, minlength=group_count), np.full(group_count, np.nan)
    is_occupied = counts > 0
    counts = counts[is_occupied]
    starts = counts.cumsum() - counts
    if aggregate == "count":
        result[is_occupied] = counts
    elif aggregate == "sum":
        result[is_occupied] = np.add.reduceat(values, starts)
    else:
        level = _QUANTILE_LEVELS[aggregate] if isinstance(aggregate, str) else aggregate
        ordered, ranks = values[np.lexsort((values, groups))], level * (counts - 1)
        lower, upper = ordered[starts + ranks.astype(np.int64)], ordered[starts + np.ceil(ranks).astype(np.int64)]
        result[is_occupied] = lower + (upper - lower) * (ranks % 1)
    result[np.isinf(result)] = np.nan
    return result

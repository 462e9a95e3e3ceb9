"""Exclusion of a current run of anomalous readings (an episode) from the history that limits are fitted to."""

from typing import NamedTuple

import numpy as np

from bayeswatch.anomaly_detection.base import Detector, DetectorResult
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.array_types import IntArray

_MAX_ITERATIONS = 8
_SIGNIFICANT_EXCESS = 5
"""The excess of flagged over unflagged points that is too large to be due to chance."""


class _Run(NamedTuple):
    start: int
    excess: int
    """The number of flagged points in the run, minus the number of decided, unflagged ones."""


def score_before_episode(detector: Detector, series: TimeSeries, min_readings: int, recent: int) -> DetectorResult:
    """Score every point against limits fitted before the current run, or fitted to all points if there is no run.

    A run is no longer than its history, so the first half of the series precedes it. Limits from that half locate the
    run. They are then refitted to all points before it, until its start converges.
    """
    overall = detector.score_series(series, min_readings)
    history_count = max(_count_first_half(series), detector.count_required_readings())
    is_too_short = series.count <= history_count or series.count < detector.count_required_readings(min_readings)
    if detector.is_frozen or is_too_short:
        return overall
    start = earliest_start = int(series.present.nonzero()[0][history_count]) if series.has_missing else history_count
    for _ in range(_MAX_ITERATIONS):
        result = detector.score_from_history(series, start, overall)
        if (run := _find_run(result, start, detector, series, recent)) is None:
            return overall
        if run.start == start:
            break
        start = run.start
    else:
        result = detector.score_from_history(series, start, overall)
        run = _Run(start, run.excess if run else 0)

    if start == earliest_start and _to_increments(result, slice(start))[::-1].cumsum().max() >= _SIGNIFICANT_EXCESS:
        return overall  # The run began in the first half, as a steady trend does, so it is longer than its history.
    # Limits fit their own history better than new points, so a run that is short enough to be chance is no episode.
    is_episode = run.excess >= detector.min_episode_length
    if np.count_nonzero(result.decided[:start]) >= min_readings:
        return result if is_episode or overall.flags[start:].any() else overall
    if is_episode and not overall.flags[: detector.find_recent_end(series)][-recent:].any():
        return detector.score_without_history(series)._replace(episode_start=start)
    return overall


def _count_first_half(series: TimeSeries) -> int:
    """Return the number of non-missing points in the first half of `series`, by count or by duration if that is less.

    The result is at least a quarter of the points, so that one stray early reading does not become the whole history.
    """
    half_count = (series.count + 1) // 2
    if not series.has_missing:
        return half_count
    early_count = int(np.count_nonzero(series.present[: (len(series.values) + 1) // 2]))
    return early_count if half_count // 2 <= early_count < half_count else half_count


def _find_run(result: DetectorResult, first: int, detector: Detector, series: TimeSeries, recent: int) -> _Run | None:
    """Return the interval from `first` on that has the largest excess and ends within the `recent` last points."""
    if not np.count_nonzero(result.flags[first:]):
        return None
    increments = _to_increments(result, slice(first, detector.find_recent_end(series)))
    totals = np.concatenate(([0], increments.cumsum()))
    excesses = (totals - np.minimum.accumulate(totals))[-recent:]
    if not (excess := int(excesses.max())):
        return None
    end = len(totals) - len(excesses) + int(excesses.argmax())
    start = first + int(totals[:end].argmin())
    return _Run(start + int(result.flags[start:].argmax()), excess)


def _to_increments(result: DetectorResult, points: slice) -> IntArray:
    """Return 1 for each flagged point, −1 for each decided and unflagged one, and 0 for each undecided one."""
    return 2 * result.flags[points].astype(np.int64) - result.decided[points]

"""The normal range and the fitted statistics that a verdict reports."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from bayeswatch.anomaly_detection import detectors as kinds
from bayeswatch.anomaly_detection.base import Detector, DetectorResult
from bayeswatch.anomaly_detection.episodes import score_before_episode
from bayeswatch.anomaly_detection.time_series import TimeSeries

type Range = tuple[float | None, float | None]
type _Scored = Sequence[tuple[Detector, DetectorResult]]

# The order in which detectors supply the normal range: the most specific to the person first.
_PREFERENCE: dict[type, int] = {kinds.InterQuartileRange: 0, kinds.GeneralizedESD: 1, kinds.Quantile: 2}
_PREFERENCE |= {kinds.Autoregression: 3, kinds.LevelShift: 3, kinds.Threshold: 4}
_get_fence_detector = lru_cache(kinds.InterQuartileRange)


def summarise_limits(
    detectors: Sequence[Detector], results: Sequence[DetectorResult], series: TimeSeries, min_readings: int
) -> tuple[Range, dict[str, float]]:
    """Return the normal range, and the statistics that the numbered gRPC calls report."""
    pairs = [pair for pair in zip(detectors, results, strict=True) if type(pair[0]) in _PREFERENCE]
    pairs.sort(key=lambda pair: _PREFERENCE[type(pair[0])])
    fences_by_factor: dict[float, Range] = {}
    statistics = _collect_limits(pairs, series, fences_by_factor)
    if series.count > 1 and kinds.VolatilityShift in map(type, detectors):
        with np.errstate(all="ignore"):
            values = series.values[series.present]
            sd = float((values - values[0]).std(ddof=1))
        statistics["std"] = sd if math.isfinite(sd) else None
    normal_range = _find_normal_range(pairs, series, min_readings, fences_by_factor)
    return normal_range, {key: value for key, value in statistics.items() if value is not None}


def _find_normal_range(pairs: _Scored, series: TimeSeries, min_readings: int, fences: dict[float, Range]) -> Range:
    """Return the lowest and highest normal reading, with None where there is no bound or too little history."""
    for detector, result in pairs:
        if isinstance(detector, kinds.Autoregression | kinds.LevelShift):
            if series.count >= min_readings:
                return fences.get(detector.c) or _compute_fences(series, detector.c)
        elif result.fitted is not None:
            return result.fitted.low, result.fitted.high
    return None, None


def _collect_limits(pairs: _Scored, series: TimeSeries, fences: dict[float, Range]) -> dict[str, float | None]:
    """Return the limits by their gRPC keys, however short the history. `fences` receives those of each factor `c`."""
    statistics: dict[str, float | None] = {}
    for detector, result in pairs:
        if type(detector) is kinds.InterQuartileRange and "low" not in statistics:
            statistics["low"], statistics["high"] = _get_limits(detector, result, series)
        elif type(detector) is kinds.Quantile and "low_percent" not in statistics:
            statistics["low_percent"], statistics["high_percent"] = _get_limits(detector, result, series)
        elif "low" not in statistics and isinstance(detector, kinds.Autoregression | kinds.LevelShift):
            statistics["low"], statistics["high"] = fences[detector.c] = _compute_fences(series, detector.c)
    return statistics


def _get_limits(detector: Detector, result: DetectorResult, series: TimeSeries) -> Range:
    fitted = result.fitted or detector.score_series(series).fitted
    return (None, None) if fitted is None else (fitted.low, fitted.high)


def _compute_fences(series: TimeSeries, c: float) -> Range:
    """Return the interquartile fences of the readings before any current episode."""
    fitted = score_before_episode(_get_fence_detector(c), series, min_readings=1, recent=1).fitted
    return (None, None) if fitted is None else (fitted.low, fitted.high)

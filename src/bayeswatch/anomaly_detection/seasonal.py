"""The detector that compares each reading with the mean of its phase in a seasonal cycle."""

import math
from dataclasses import dataclass, field
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from bayeswatch.anomaly_detection import cycles
from bayeswatch.anomaly_detection.base import FencedDetector
from bayeswatch.anomaly_detection.calendars import DAY, HOUR, Calendar
from bayeswatch.anomaly_detection.fitted_parameters import FittedParameters
from bayeswatch.anomaly_detection.parameter_validation import BOOLEAN, accept_integer, accept_optional
from bayeswatch.anomaly_detection.rolling import compute_rolling
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import InvalidData, InvalidNetwork
lazy from bayeswatch.anomaly_detection.kernels import compute_group_means


@dataclass(frozen=True)
class Seasonal(FencedDetector):
    """Flags a reading that is far from the mean of its phase in a seasonal cycle.

    Evenly spaced readings take their phase from the local clock, and other readings from their position.

    Each argument is also a read-only attribute.

    Args:
        freq: The period, in readings, or None to estimate it.
        side: "both", "positive" to flag only high scores, or "negative" to flag only low ones.
        c: A score is flagged if its magnitude exceeds Q3 + `c` × IQR of all the magnitudes.
        trend: Whether to first subtract a centred moving average. The last half cycle is then undecided.
        learnt: The frozen limits that `fit` sets, or None to estimate them from each series.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    kind = "seasonal"
    min_episode_length = 3
    _validators = frozendict(freq=accept_optional(accept_integer(1)), trend=BOOLEAN)
    _fitted_keys = ("low", "high", "pattern"), ("origin", "step", "utc_offset", "timezone")
    freq: int | None = None
    side: str = "both"
    c: float = 3.0
    trend: bool = False
    learnt: FittedParameters | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learnt is None:
            return
        phase_count, has_clock = len(self.learnt.pattern), self.learnt.step is not None
        # On a schedule that skips ticks, such as weekdays, a cycle of `freq` readings has more phases than that.
        if self.freq is not None and (phase_count < self.freq or (phase_count > self.freq and not has_clock)):
            raise InvalidNetwork(f"Seasonal: the learnt pattern has {phase_count} phases, but freq is {self.freq}")
        if not phase_count or (self.learnt.origin is not None) != has_clock:
            raise InvalidNetwork("Seasonal: learnt needs a pattern, and either both origin and step or neither")

    def fit_series(self, series: TimeSeries, min_readings: int = 1) -> Self:
        fitted = super().fit_series(series, min_readings)
        if series.times is not None and fitted.learnt is not None and fitted.learnt.step is None:
            reason = "the readings are unevenly timed, so later ones would have no phase"
            raise InvalidData(f"Seasonal cannot be fitted: {reason}; fit a Monitor whose `every` puts them on a grid")
        return fitted

    def _describe_anomaly(self) -> str:
        cycle = f"a cycle of {self.freq:,} readings" if self.freq else "the cycle"
        return f"a reading {self._select_by_side('unusual', 'too high', 'too low')} for its point in {cycle}"

    def _get_period(self) -> int:
        """Return the period, or the shortest possible one if it is yet to be estimated."""
        return len(self.learnt.pattern) if self.learnt else self.freq or 2

    def _count_unscored(self) -> int:
        return self._get_period() // 2 * 2 if self.trend else 0

    def _count_required_scores(self) -> int:
        return 2 * self._get_period()  # A phase with one reading equals its own mean, so it would always be normal.

    def _get_fallback_reason(self, series: TimeSeries) -> str:
        if self.freq is None and self.learnt is None:
            with np.errstate(all="ignore"):
                if self._fit_model(series) is None:
                    return "the readings show no cycle that repeats"
                if self._fit_and_score(series, 1)[1] is None:
                    return "the readings drift or have several cycles; give `freq`, with `trend` for a drift"
        if self.trend and not series.has_missing:
            return "with `trend` it cannot judge the last half cycle, so `recent` must be longer than that"
        return super()._get_fallback_reason(series)

    def _fit_model(self, series: TimeSeries) -> FittedParameters | None:
        clock = _find_clock(series)
        ticks = _count_ticks(series, clock)
        if self.freq is None:
            period = cycles.find_period(cycles.reindex_by_tick(series.values, ticks), self.trend)
        elif len(series.values) < self.freq * (1 + self.trend):
            return None
        elif ticks is None or clock.step is None:
            period = self.freq
        else:
            period = cycles.count_ticks_per_cycle(self.freq, ticks, clock.step)
        if period is None:
            return None
        if clock.step is not None and clock.utc_offset is not None and not _is_calendar_cycle(period * clock.step):
            clock = FittedParameters(origin=clock.origin, step=clock.step)
        values, phases = self._assign_phases(series, period, clock)
        means = compute_group_means(values, phases, period)
        if self.trend and (is_observed := np.isfinite(means)).any():
            means -= means[is_observed].mean()
        return clock._replace(pattern=tuple([mean if math.isfinite(mean) else None for mean in means.tolist()]))

    def _fit_limits(self, series: TimeSeries, scores: FloatArray, model: FittedParameters) -> FittedParameters | None:
        fitted = super()._fit_limits(series, scores, model)
        if fitted is None or fitted.high is None or self.freq is not None:
            return fitted
        residuals = cycles.reindex_by_tick(scores, _count_ticks(series, model))
        if np.count_nonzero(np.abs(residuals) > self._widen_fence(0.0, series)) < 2:
            return fitted
        flags = np.abs(residuals) > fitted.high
        return None if cycles.has_unexplained_structure(residuals, flags, len(model.pattern)) else fitted

    def _compute_scores(self, series: TimeSeries, model: FittedParameters) -> FloatArray:
        values, phases = self._assign_phases(series, len(model.pattern), model)
        expected = np.array(model.pattern, dtype=np.float64).take(phases, mode="clip")
        return np.subtract(values, expected, out=expected)

    def _assign_phases(self, series: TimeSeries, period: int, clock: FittedParameters) -> tuple[FloatArray, IntArray]:
        """Return the values, detrended if `trend` is set, and the phase of each."""
        values, ticks = series.values, _count_ticks(series, clock)
        if (key := (period, clock.origin, clock.step, clock.utc_offset, clock.timezone)) not in series.cache:
            if ticks is None:
                series.cache[key] = np.tile(np.arange(period), len(values) // period + 1)[: len(values)]
            else:
                series.cache[key] = ticks - ticks // period * period
        return values - _compute_trend(values, period, ticks) if self.trend else values, series.cache[key]


def _compute_trend(values: FloatArray, period: int, ticks: IntArray | None) -> FloatArray:
    """Return the centred moving average over one cycle. For an even `period`, it averages two adjacent windows."""
    if ticks is not None and len(ticks) and ticks[-1] - ticks[0] >= len(ticks):
        # Ticks that are never sampled, such as weekends, are no part of a cycle of readings.
        sampled_phases, phase_indices = np.unique(ticks % period, return_inverse=True)
        if len(ticks) >= 2 * len(sampled_phases):
            ticks, period = ticks // period * len(sampled_phases) + phase_indices, len(sampled_phases)
    half = period // 2
    trend = np.full(len(values), np.nan)
    if (size := len(values) - 2 * half) > 0:
        means = compute_rolling(values, "mean", period, period)[1]
        inner = trend[half : half + size]
        inner[:] = means[:size] if period % 2 else (means[:size] + means[1 : size + 1]) / 2
        if ticks is not None:  # A window that spans absent readings is not exactly one cycle.
            inner[ticks[2 * half :] - ticks[:size] != 2 * half] = np.nan
    return trend


def _find_clock(series: TimeSeries) -> FittedParameters:
    """Return the model fields that convert times to ticks. All are None for untimed or unevenly spaced readings."""
    if series.times is None:
        return FittedParameters()
    times, offsets, calendar = series.times, series.offsets, series.calendar
    clock = None if offsets is None else cycles.find_even_clock(times + offsets)
    if (clock := clock or cycles.find_even_clock(times)) is None:
        return FittedParameters()
    if calendar is None or not _has_utc_offsets(series):
        return FittedParameters(origin=times.item(0), step=clock[1])
    zone_name = None if calendar.is_utc else getattr(calendar.zone, "key", None)
    utc_offset = 0.0 if offsets is None else offsets.item(0)
    return FittedParameters(origin=times.item(0), step=clock[1], utc_offset=utc_offset, timezone=zone_name)


def _count_ticks(series: TimeSeries, model: FittedParameters) -> IntArray | None:
    """Return the number of steps from the origin of `model` to each point, or None if either has no times."""
    if series.times is None or model.origin is None or model.step is None:
        return None
    if (clock := (model.origin, model.step, model.utc_offset, model.timezone)) not in series.cache:
        elapsed = series.times - model.origin
        elapsed += _get_clock_shifts(series, series.times, model)
        ticks = np.floor(elapsed / model.step + 0.5, out=elapsed)
        series.cache[clock] = ticks.clip(-(2.0**61), 2.0**61, out=ticks).astype(np.int64)
    return series.cache[clock]


def _get_clock_shifts(series: TimeSeries, times: FloatArray, model: FittedParameters) -> FloatArray | float:
    """Return the seconds by which the local clock at each point is ahead of the history's clock at `model.origin`."""
    offsets, calendar = series.offsets, series.calendar
    if model.utc_offset is None or model.origin is None:
        return 0.0
    if offsets is None and model.timezone is not None:
        return Calendar(ZoneInfo(model.timezone)).get_offsets(times) - model.utc_offset
    if calendar is None or not _has_utc_offsets(series):
        return 0.0
    shifts = (np.zeros(len(times)) if offsets is None else offsets) - model.utc_offset
    if model.timezone is not None or (offsets is not None and model.utc_offset != 0):
        return shifts
    # An offset of 0 means UTC, unless the other series shows that it is a zone's standard time, as in London.
    if isinstance(calendar.zone, ZoneInfo):
        return shifts if calendar.get_offset(model.origin) == model.utc_offset else 0.0
    return shifts if np.abs(shifts).min(initial=np.inf) <= HOUR else 0.0


def _has_utc_offsets(series: TimeSeries) -> bool:
    """Return whether UTC offsets are known. Naive dates and seconds have none unless a monitor's time zone applies."""
    calendar = series.readings.calendar
    return series.offsets is not None or (calendar is not None and calendar.zone is not None)


def _is_calendar_cycle(duration: float) -> bool:
    """Return whether a cycle of `duration` seconds divides a day, lasts a number of days, or lasts a month or more."""
    ratio = max(duration / DAY, DAY / duration)
    return duration > 27 * DAY or abs(ratio - np.rint(ratio)) < 0.01

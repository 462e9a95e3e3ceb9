"""Monitors: detectors that decide, from a series of readings, whether a variable is anomalous."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, timedelta
from functools import reduce
from numbers import Real
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from bayeswatch import limits
from bayeswatch.anomaly_detection import parameter_validation as validators
from bayeswatch.anomaly_detection.as_of import AsOf, resolve_as_of
from bayeswatch.anomaly_detection.base import Detector, DetectorResult
from bayeswatch.anomaly_detection.calendars import Calendar, is_unix_time
from bayeswatch.anomaly_detection.detectors import from_dict
from bayeswatch.anomaly_detection.episodes import score_before_episode
from bayeswatch.anomaly_detection.grid import AGGREGATES, describe_aggregate
from bayeswatch.anomaly_detection.parameter_validation import FieldValidator, ValidatedDataclass
from bayeswatch.anomaly_detection.readings import Readings, to_readings
from bayeswatch.anomaly_detection.time_conversion import format_duration, parse_duration
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.caching import cached_property
from bayeswatch.errors import InvalidNetwork
from bayeswatch.formatting import format_count, join_words
from bayeswatch.model.normal_range import summarise_limits
from bayeswatch.model.variable import to_state_name
from bayeswatch.model.verdict import FlaggedReading, Undecided, Verdict, describe_recent, format_time


def _validate_detectors(raw_value: object) -> tuple[Detector, ...]:
    items = [raw_value] if isinstance(raw_value, Detector) else raw_value
    if not isinstance(items, list | tuple) or not 0 < len(items) <= limits.MAX_DETECTORS:
        raise ValueError
    detectors, errors = [], list[str]()
    for item in items:
        if isinstance(item, type) and issubclass(item, Detector):
            errors.append(f"Monitor: {item.__name__} is a class; write {item.__name__}(…) to make a detector")
            continue
        try:
            detectors.append(item if isinstance(item, Detector) else from_dict(item))
        except InvalidNetwork as error:
            errors.extend(error.faults)
    if errors:
        raise InvalidNetwork(*errors)
    return tuple(detectors)


def _validate_duration(raw_value: object) -> str | float:
    seconds = parse_duration(raw_value)
    return raw_value if isinstance(raw_value, str) else seconds


def _validate_aggregate(raw_value: object) -> object:
    if isinstance(raw_value, str):
        return validators.accept_choice(*AGGREGATES).convert(raw_value)
    return validators.accept_number(predicate=lambda level: 0 <= level <= 1).convert(raw_value)


def _validate_state(raw_value: object) -> str:
    if not isinstance(raw_value, str | Real | np.bool_):
        raise ValueError
    return to_state_name(raw_value)


_DURATION = FieldValidator("a duration such as '30s', '15min', '1h' or '1d', or seconds above 0", _validate_duration)
_VALIDATORS = {
    "detectors": FieldValidator(f"a list of 1 to {limits.MAX_DETECTORS} detectors", _validate_detectors),
    "recent": validators.accept_integer(1),
    "require": validators.accept_choice("any", "all"),
    "every": validators.accept_optional(_DURATION),
    "min_readings": validators.accept_integer(1),
    "aggregate": FieldValidator(f"{', '.join(map(repr, AGGREGATES))}, or a quantile from 0 to 1", _validate_aggregate),
    "timezone": validators.accept_optional(validators.TIME_ZONE),
    "max_age": validators.accept_optional(_DURATION),
    "anomalous_state": validators.accept_optional(FieldValidator("the name of a state", _validate_state)),
}


@dataclass(frozen=True)
class Monitor(ValidatedDataclass):
    """Combines anomaly detectors into a verdict on one variable: anomalous, normal or undecided.

    A detector that is not fitted estimates its limits from the history before the current run of unusual readings.

    Args:
        detectors: One to `limits.MAX_DETECTORS` detectors from `bayeswatch.detectors`.
        recent: A detector fires if it flags one of this many last readings, or periods with `every`.
        require: Whether "any" or "all" of the detectors must fire for an anomalous verdict.
        every: Resample timed readings to this period, such as "15min", "1h" or "1d", a timedelta or seconds.
        min_readings: A detector that estimates its limits from the series is undecided with fewer scores.
        aggregate: The value of a period: "mean", "sum", "min", "max", "median", "count", or a quantile from 0 to 1.
        timezone: The IANA time zone of days and phases. By default, that of the readings.
        max_age: A series whose last reading is older than this duration is undecided.
        anomalous_state: The state for which an anomalous verdict is evidence, if the state names do not show it.

    Raises:
        InvalidNetwork: An argument is invalid.
    """

    detectors: Sequence[Detector]
    recent: int = 1
    require: str = "any"
    every: str | float | timedelta | None = None
    min_readings: int = 10
    aggregate: str | float = "mean"
    timezone: str | None = None
    max_age: str | float | timedelta | None = None
    anomalous_state: str | None = None

    def check(self, readings: object, variable: str = "the series", *, as_of: object = None) -> Verdict:
        """Decide whether a time series is anomalous.

        Args:
            readings: A sequence of values or of `(time, value)` pairs, a mapping from time to value, a pandas or Polars
                series, or `Readings`.
            variable: The name of the series in the verdict's sentence.
            as_of: The time from which `max_age` counts back, by default now. If given, later readings are ignored.

        Returns:
            The verdict.

        Raises:
            InvalidData: `readings` or `as_of` cannot be parsed.
            TooComplex: The series or its grid is above a limit.
        """
        parsed = to_readings(readings)
        calendar = self._get_calendar(parsed)
        reference_time = resolve_as_of(as_of, parsed, calendar)
        series = TimeSeries(parsed, self._step, self.aggregate, calendar, reference_time)
        results = [self._run_detector(detector, series) for detector in self.detectors]
        expiry_reason = self._get_expiry_reason(series, reference_time)
        fired, quiet, undecided = [], [], []
        window_starts, latest_fired = [], -1
        for detector, result in zip(self.detectors, results, strict=True):
            end = detector.find_recent_end(series)
            is_partial_flagged = series.partial is not None and result.flags[-1]
            recent = slice(max(0, end - self.recent), len(series.values) if is_partial_flagged else end)
            if expiry_reason or not np.count_nonzero(result.decided[recent]):
                reason = expiry_reason or self._get_undecided_reason(detector, result, series)
                undecided.append(Undecided(detector, detector.count_required_readings(self.min_readings), reason))
                continue
            window_starts.append(recent.start)
            if len(flagged_indices := result.flags[recent].nonzero()[0]):
                fired.append(detector)
                latest_fired = max(latest_fired, recent.start + int(flagged_indices[-1]))
            else:
                quiet.append(detector)

        has_fired = bool(fired) if self.require == "any" else len(fired) == len(self.detectors)
        combine = np.logical_or if self.require == "any" else np.logical_and
        flags = reduce(combine, [result.flags for result in results])
        latest = int(flagged[-1]) if len(flagged := flags.nonzero()[0]) else -1
        (low, high), fitted = summarise_limits(self.detectors, results, series, self.min_readings)
        return Verdict(
            variable=variable,
            anomalous=True if has_fired else False if quiet else None,
            flags=series.to_input_order(flags, False),
            low=low,
            high=high,
            latest=_get_flagged_reading(max(latest, latest_fired) if has_fired else latest, series),
            fired=tuple(fired),
            quiet=tuple(quiet),
            undecided=tuple(undecided),
            fitted=fitted,
            _recent_count=self.recent,
            _window_start=min(window_starts, default=0),
            _is_expired=bool(expiry_reason),
            timeline=series,
            _detector_results=tuple(zip(self.detectors, results, strict=True)),
        )

    def fit(self, history: object) -> Self:
        """Estimate the detectors' limits once, so that later verdicts do not depend on the history sent with them.

        Args:
            history: A time series, in any form that `check` takes. It is resampled as the monitor specifies.

        Returns:
            A copy of the monitor with fitted detectors.

        Raises:
            InvalidData: `history` cannot be parsed, or is too short for a detector.
        """
        parsed = to_readings(history)
        series = TimeSeries(parsed, self._step, self.aggregate, self._get_calendar(parsed))
        detectors = [detector.fit_series(series, self.min_readings) for detector in self.detectors]
        return replace(self, detectors=detectors)

    def describe(self, verdict: str = "anomalous") -> str:
        """Describe when the monitor fires.

        Args:
            verdict: The word for the variable's state when it does.

        Returns:
            An English clause.
        """
        conjunction = "or" if self.require == "any" else "and"
        conditions = join_words([detector.describe() for detector in self.detectors], conjunction)
        grid = ""
        if self._step is not None:
            method = "averaged" if self.aggregate == "mean" else f"taking the {describe_aggregate(self.aggregate)}"
            zone = f" in {self.timezone}" if self.timezone else ""
            grid = f", {method} over periods of {format_duration(self._step)}{zone},"
        expiry = "" if self._max_age is None else f"; undecided {format_duration(self._max_age)} after the last reading"
        return f"{verdict} when in {describe_recent(self.recent, self._step)}{grid} there is {conditions}{expiry}"

    def to_dict(self) -> dict[str, Any]:
        """Serialise the monitor.

        Returns:
            JSON-compatible data for `from_dict`, without the parameters that have their default values.
        """
        return self._get_non_defaults() | {"detectors": [detector.to_dict() for detector in self.detectors]}

    @classmethod
    def from_dict(cls, mapping: object) -> Self:
        """Create a monitor from its serialised form.

        Args:
            mapping: The result of `to_dict`, or a monitor's entry in a network file.

        Returns:
            The monitor.

        Raises:
            InvalidNetwork: A key is unknown or a value is invalid.
        """
        return cls.from_fields(mapping)

    def _get_validators(self) -> Mapping[str, FieldValidator]:
        return _VALIDATORS

    @cached_property
    def _step(self) -> float | None:
        return None if self.every is None else parse_duration(self.every)

    @cached_property
    def _max_age(self) -> float | None:
        return None if self.max_age is None else parse_duration(self.max_age)

    def _get_calendar(self, readings: Readings) -> Calendar | None:
        """Return the local calendar, or None if the readings have no dates."""
        if readings.calendar is None and (readings.times is None or not len(readings)):
            return None
        if readings.calendar is None and readings.times is not None and not is_unix_time(readings.times.item(-1)):
            return None
        return Calendar(ZoneInfo(self.timezone)) if self.timezone else readings.calendar or Calendar(UTC)

    def _run_detector(self, detector: Detector, series: TimeSeries) -> DetectorResult:
        result = score_before_episode(detector, series, self.min_readings, self.recent)
        return result if series.partial is None else detector.score_partial_period(series, result)

    def _get_expiry_reason(self, series: TimeSeries, as_of: AsOf | None) -> str | None:
        """Return why the series is uninformative about the time `as_of`, or None if it is current."""
        if as_of is None:
            return None
        if len(series.readings) and not len(series.values):
            return f"it has no readings up to {format_time(series, as_of.seconds)}"
        if self._max_age is None or (end := series.last_reading_time) is None or as_of.seconds - end <= self._max_age:
            return None
        reference = "ago" if as_of.cutoff is None else f"before {format_time(series, as_of.seconds)}"
        max_age = format_duration(self._max_age)
        return f"its last reading is from {format_time(series, end)}, more than {max_age} {reference}"

    def _get_undecided_reason(self, detector: Detector, result: DetectorResult, series: TimeSeries) -> str:
        if result.fitted is None and result.episode_start is not None:
            history_count = np.count_nonzero(series.present[: result.episode_start])
            needed = format_count(detector.count_required_readings(self.min_readings), "reading")
            return f"it needs {needed} from before the current unusual ones and has {history_count:,}"
        if series.partial is not None and not series.count:
            return "the only period with readings is unfinished"
        return detector.get_undecided_reason(series, self.min_readings)


def _get_flagged_reading(index: int, series: TimeSeries) -> FlaggedReading | None:
    if index < 0:
        return None
    position = series.find_position(index)
    is_partial = series.partial is not None and index == len(series.values) - 1
    value = series.partial.value if series.partial and is_partial else series.values.item(index)
    return FlaggedReading(position, value, series.readings.time_at(position))

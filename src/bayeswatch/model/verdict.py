"""The result of checking a time series with a monitor."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from bayeswatch.anomaly_detection.base import Detector, DetectorResult
from bayeswatch.anomaly_detection.calendars import DAY
from bayeswatch.anomaly_detection.grid import describe_aggregate
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.anomaly_detection.result import Detection
from bayeswatch.anomaly_detection.time_conversion import format_duration
from bayeswatch.anomaly_detection.time_series import TimeSeries
from bayeswatch.array_types import BoolArray
from bayeswatch.caching import cached_property
from bayeswatch.formatting import Drawable, format_number, join_words


class FlaggedReading(NamedTuple):
    position: int
    """Its index among the input readings."""
    value: float
    """The value that was scored. On a grid, it is the aggregate of its period."""
    time: datetime | float | None


class Undecided(NamedTuple):
    detector: Detector
    needs: int
    """The minimum number of consecutive readings, or periods on a grid, that the detector can score."""
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Verdict(Drawable):
    """Whether a time series is anomalous now, and why. It prints as its `sentence`."""

    variable: str
    """The name of the monitored variable."""
    anomalous: bool | None
    """True, False, or None if the detectors are undecided, which leaves the variable unobserved."""
    flags: BoolArray
    """Whether any detector flagged each reading, in input order. With `require="all"`, whether all did."""
    low: float | None
    """The lower end of the normal range, or None if there is no bound or too little history."""
    high: float | None
    """The upper end of the normal range, likewise."""
    latest: FlaggedReading | None
    """The latest reading in `flags`, or a later one that made the verdict anomalous."""
    fired: tuple[Detector, ...]
    """The detectors that flagged a recent reading."""
    quiet: tuple[Detector, ...]
    """The detectors that scored a recent reading and flagged none."""
    undecided: tuple[Undecided, ...]
    """The other detectors, each as its `detector`, the number of readings that it `needs`, and the `reason`."""
    fitted: dict[str, float]
    """The statistics for the numbered gRPC calls: any of `low`, `high`, `low_percent`, `high_percent` and `std`."""
    _recent_count: int
    _window_start: int
    """The index in `timeline` of the first recent point."""
    _is_expired: bool
    timeline: TimeSeries
    """The input of the detectors: the readings sorted by time, and resampled if the monitor has `every`."""
    _detector_results: tuple[tuple[Detector, DetectorResult], ...]
    conflicting_finding: str | None = None
    """A stated finding, such as "oxygen=low", that this normal verdict disagrees with and does not overrule."""

    @property
    def readings(self) -> Readings:
        """The input readings."""
        return self.timeline.readings

    @cached_property
    def detections(self) -> tuple[Detection, ...]:
        """Each detector's flags and scores, in the monitor's order."""
        return tuple(result.to_detection(self.timeline) for _, result in self._detector_results)

    @cached_property
    def sentence(self) -> str:
        """The verdict in plain English."""
        if self._is_expired:
            return f"{self._subject} cannot be judged: {self.undecided[0].reason}."
        checks = (f"The check for {item.detector.describe()} is undecided: {item.reason}." for item in self.undecided)
        finding = self.conflicting_finding
        conflict = finding and f"This disagrees with the finding {finding}, which stands."
        latest = self.latest and describe_flagged(self.timeline, self.latest.position, self.latest.value)
        return " ".join(filter(None, [self._describe_conclusion(), conflict, latest, self._describe_range(), *checks]))

    def __str__(self) -> str:
        return self.sentence

    __repr__ = __str__

    def to_dict(self) -> dict[str, Any]:
        """Serialise the verdict.

        Returns:
            JSON-compatible data, in which `flagged` lists the indices of the flagged readings.
        """
        latest = None if self.latest is None else self.latest._asdict()
        if latest and isinstance(latest["time"], datetime):
            latest["time"] = latest["time"].isoformat()
        return {
            "anomalous": self.anomalous,
            "low": self.low,
            "high": self.high,
            "readings": len(self.flags),
            "flagged": np.flatnonzero(self.flags).tolist(),
            "latest": latest,
            "fired": [detector.kind for detector in self.fired],
            "quiet": [detector.kind for detector in self.quiet],
            "undecided": [{"kind": d.kind, "needs": needs, "reason": reason} for d, needs, reason in self.undecided],
            "fitted": dict(self.fitted),
            "conflicting_finding": self.conflicting_finding,
            "sentence": self.sentence,
        }

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the flags.

        Returns:
            A row per reading, in input order, with a column per detector that is missing where it is undecided.
        """
        columns = self.readings.to_columns() | {"flagged": self.flags}
        for ordinal, (detector, _) in enumerate(self._detector_results, start=1):
            detection = self.detections[ordinal - 1]
            name = f"{detector.kind}_{ordinal}" if detector.kind in columns else detector.kind
            columns[name] = pd.arrays.BooleanArray(detection.flags, ~detection.decided)
        return pd.DataFrame(columns)

    @property
    def _subject(self) -> str:
        return "The series" if self.variable == "the series" else self.variable

    def _describe_conclusion(self) -> str:
        if not self.fired and not self.quiet:
            return f"{self._subject} cannot be judged."
        is_last_flagged = any(result.flags[-1] for _, result in self._detector_results)
        stop = len(self.timeline.values) - (self.timeline.partial is not None and not is_last_flagged)
        window = describe_window(self.timeline, self._window_start, stop, self._recent_count)
        conditions = f"in {window} there is {join_words([detector.describe() for detector in self.fired])}"
        if self.anomalous:
            return f"{self._subject} is anomalous: {conditions}."
        state = "cannot be judged" if self.anomalous is None else "is normal"
        if self.fired:
            return f"{self._subject} {state}: {conditions}, but every check must agree."
        return f"{self._subject} {state}: nothing unusual in {window}."

    def _describe_range(self) -> str:
        if self.low is not None and self.high is not None:
            return f"The normal range is {format_number(self.low)} to {format_number(self.high)}."
        if self.low is not None:
            return f"Normal is {format_number(self.low)} or more."
        return "" if self.high is None else f"Normal is {format_number(self.high)} or less."


def format_time(series: TimeSeries, seconds: float) -> str:
    """Format the local date and time, such as "14 March 2025 at 09:30 CET", or the second if there are no dates."""
    time = seconds if series.calendar is None else series.calendar.to_datetime(seconds)
    return f"{time.day} {time:%B %Y at %H:%M %Z}".rstrip() if isinstance(time, datetime) else f"second {time:,.10g}"


def describe_recent(recent: int, every: float | None) -> str:
    """Describe the `recent` last readings, or periods of `every` seconds, without dates."""
    if every is not None and math.isfinite(span := every * recent):
        return f"the last {_format_duration(span)}"
    return "the last reading" if recent == 1 else f"the last {recent:,} readings"


def describe_window(series: TimeSeries, start: int, stop: int, recent: int) -> str:
    """Describe the points from `start` up to `stop`: by their dates if they have any, or else as the `recent` last."""
    if series.calendar is None or series.readings.times is None:
        return describe_recent(recent, series.every) + ("" if series.every is None else " of the series")
    times = series.readings.times[series.find_positions(start, stop)]
    formatter = _format_date if series.every is not None and series.every % DAY == 0 else format_time
    first, last = formatter(series, float(times.min())), formatter(series, float(times.max()))
    noun = "reading" if len(times) == 1 else "readings"
    return f"the {noun} of {first}" if first == last else f"the readings from {first} to {last}"


def describe_flagged(series: TimeSeries, position: int, value: float) -> str:
    """Return a sentence about the flagged reading at `position`, or about its period if `value` is an aggregate."""
    readings, every = series.readings, series.every
    ordinal = f"number {position + 1:,} of {len(readings):,}"
    seconds = None if series.calendar is None or readings.times is None else readings.times.item(position)
    if every is None or (value == readings.values[position] and series.aggregate != "count"):
        when = ordinal if seconds is None else f"on {format_time(series, seconds)}"
        return f"The latest flagged reading is {format_number(value)}, {when}."
    period = f"that ends with reading {ordinal}"
    if seconds is not None and series.times is not None:
        point = max(0, int(series.times.searchsorted(seconds, side="right")) - 1)
        # A clock change can skip midnight, so the date of a period is taken at its first noon.
        start = series.times.item(point)
        label = format_time(series, start) if every % DAY else _format_date(series, start + DAY / 2)
        period = f"{'of' if every == DAY else 'from'} {label}"
    aggregate = describe_aggregate(series.aggregate)
    period = f"{_format_duration(every)} {period}"
    return f"The latest flagged value is {format_number(value)}, the {aggregate} of the {period}."


def _format_date(series: TimeSeries, seconds: float) -> str:
    return format_time(series, seconds).partition(" at ")[0]


def _format_duration(seconds: float) -> str:
    return format_duration(seconds).removeprefix("1 ")

"""Pictures of time series, with their normal range and the flagged readings."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from bayeswatch.anomaly_detection.calendars import Calendar
from bayeswatch.anomaly_detection.grid import describe_aggregate
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.anomaly_detection.result import Detection
from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.errors import InvalidEvidence
from bayeswatch.model.verdict import Verdict
from bayeswatch.plot.labels import truncate_text, wrap_text
from bayeswatch.plot.picture import BLUE, GREEN, MUTED_COLOUR, PALE_BLUE, PALE_GREEN, RED, Picture

type AxisTransform = Callable[[FloatArray], Any]
"""Maps times in seconds to coordinates on the x axis."""

_FIGURE_SIZE = (9, 3.2)
_PIXEL_COLUMNS = 1_000
_TIME_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))


def draw_verdicts(verdicts: Mapping[str, Verdict]) -> Picture:
    if not verdicts:
        raise InvalidEvidence("there is no series to draw")
    figure = Figure((_FIGURE_SIZE[0], (_FIGURE_SIZE[1] + 0.5) * len(verdicts)), layout="constrained")
    for axes, verdict in zip(figure.subplots(len(verdicts), squeeze=False)[:, 0], verdicts.values(), strict=True):
        _draw_verdict(axes, verdict)
        lines = wrap_text(verdict.sentence, 9, 590, max_lines=4)
        axes.annotate("\n".join(lines), (0, 1), (0, 8), "axes fraction", "offset points", size=9, color=MUTED_COLOUR)
        colour = {True: RED, False: GREEN, None: MUTED_COLOUR}[verdict.anomalous]
        axes.set_title(truncate_text(verdict.variable, 12, 590), pad=13 + 11 * len(lines), color=colour)
    return Picture(figure)


def draw_verdict(verdict: Verdict) -> Picture:
    return draw_verdicts({verdict.variable: verdict})


def draw_uncaptioned_verdict(verdict: Verdict) -> Picture:
    figure = Figure(_FIGURE_SIZE, layout="constrained")
    _draw_verdict(figure.add_subplot(), verdict)
    return Picture(figure)


def draw_detection(detection: Detection) -> Picture:
    return _draw_flagged_readings(detection.readings, detection.flags)


def draw_readings(readings: Readings) -> Picture:
    return _draw_flagged_readings(readings, np.zeros(len(readings), bool))


def _draw_flagged_readings(readings: Readings, flags: BoolArray) -> Picture:
    figure = Figure(_FIGURE_SIZE, layout="constrained")
    _draw_readings(axes := figure.add_subplot(), readings, flags, BLUE)
    _add_legend(axes)
    return Picture(figure)


def _draw_verdict(axes: Axes, verdict: Verdict) -> None:
    readings, resampled = verdict.readings, verdict.timeline
    is_unchanged = np.array_equal(resampled.values, readings.values, equal_nan=True)
    is_aggregated = resampled.every is not None and not is_unchanged
    to_axis = _draw_readings(axes, readings, verdict.flags, PALE_BLUE if is_aggregated else BLUE, resampled.calendar)
    if is_aggregated and resampled.times is not None and resampled.every is not None:
        # The normal range applies to these aggregates, so single readings may lie outside it.
        label = f"the {describe_aggregate(resampled.aggregate)}s that were judged"
        _draw_line(axes, to_axis, resampled.times + resampled.every / 2, resampled.values, color=BLUE, label=label)
    if bounds := [bound for bound in (verdict.low, verdict.high) if bound is not None]:
        for bound in bounds:
            axes.axhline(bound, color=GREEN, linewidth=0.7, linestyle="dashed", zorder=1)
        axes.update_datalim([(0, bound) for bound in bounds], updatex=False)
        axes.autoscale_view()
        bottom, top = axes.set_ylim(axes.get_ylim())
        band = bottom if verdict.low is None else verdict.low, top if verdict.high is None else verdict.high
        axes.axhspan(*band, color=PALE_GREEN, linewidth=0, zorder=0, label="normal range")
    _add_legend(axes)


def _draw_readings(
    axes: Axes, readings: Readings, flags: BoolArray, colour: str, calendar: Calendar | None = None
) -> AxisTransform:
    times = np.arange(1.0, len(readings) + 1) if readings.times is None else readings.times
    to_axis = _configure_time_axis(axes, readings, calendar or readings.calendar)
    _draw_line(axes, to_axis, times, readings.values, color=colour)
    if flags.any():
        flagged_times, values = _downsample_extremes(times[flags], readings.values[flags])
        label = f"flagged: {np.count_nonzero(flags):,} of {len(flags):,} readings"
        axes.plot(to_axis(flagged_times), values, "o", color=RED, ms=5, mec="white", mew=0.4, zorder=3, label=label)
    axes.margins(x=0.01)
    axes.ticklabel_format(axis="y", useOffset=False)
    return to_axis


def _add_legend(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[1]:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), borderpad=0, borderaxespad=0.3, ncols=3)


def _draw_line(axes: Axes, to_axis: AxisTransform, times: FloatArray, values: FloatArray, **style: Any) -> None:
    """Draw a line that breaks at long intervals without readings, and mark isolated readings with a dot."""
    times, values = _downsample_extremes(times, values)
    intervals = np.diff(times)
    max_interval = max(3 * np.median(intervals), intervals.sum() / 100) if len(intervals) else 0
    breaks = np.flatnonzero(intervals > max_interval) + 1
    times, values = np.insert(times, breaks, times[breaks]), np.insert(values, breaks, np.nan)
    missing = np.isnan(np.pad(values, 1, constant_values=np.nan))
    dots = None if len(values) <= 100 else np.flatnonzero(missing[:-2] & missing[2:]).tolist()
    axes.plot(to_axis(times), values, ".-", markevery=dots, markersize=4, linewidth=0.9, **style)


def _downsample_extremes(times: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Sort by time. Reduce a long series to the minimum and maximum per pixel column, which preserves spikes."""
    order = times.argsort(kind="stable")
    order = order[np.isfinite(values[order])]
    times, values = times[order], values[order]
    if len(order) <= 2 * _PIXEL_COLUMNS:
        return times, values
    starts = np.unique(times.searchsorted(np.linspace(times[0], times[-1], _PIXEL_COLUMNS)))
    columns = zip(starts, np.split(values, starts[1:]), strict=True)
    selected = np.unique([(start + column.argmin(), start + column.argmax()) for start, column in columns])
    return times[selected], values[selected]


def _configure_time_axis(axes: Axes, readings: Readings, calendar: Calendar | None) -> AxisTransform:
    if readings.times is None or not np.isfinite(readings.values).any():
        axes.set_xlabel("reading")
        axes.locator_params("x", integer=True)
        return np.asarray
    first = None if calendar is None else calendar.to_datetime(readings.times.item(0))
    if isinstance(first, float | None):
        start, span = readings.times.min(), np.ptp(readings.times)
        unit, seconds = next((entry for entry in _TIME_UNITS if span >= 3 * entry[1]), _TIME_UNITS[-1])
        axes.set_xlabel(f"{unit} from the first reading")
        return lambda times: (times - start) / seconds
    locator = AutoDateLocator(first.tzinfo)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, first.tzinfo))  # type: ignore[no-untyped-call]
    return lambda times: np.rint(times * 1e6).astype("datetime64[us]")

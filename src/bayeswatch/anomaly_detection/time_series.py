"""The form in which detectors take readings: sorted by time, deduplicated, and optionally resampled to a grid."""

from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from bayeswatch.anomaly_detection.as_of import AsOf
from bayeswatch.anomaly_detection.calendars import Calendar
from bayeswatch.anomaly_detection.grid import PartialPeriod, build_grid
from bayeswatch.anomaly_detection.quantiles import compute_quantiles
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.array_types import FloatArray, IntArray

_NAIVE_CALENDAR = Calendar()


class TimeSeries:
    """Points in time order. `values` is NaN where `present` is False, and `count` points are present.

    `calendar` is the local clock, by default that of the readings. `every` is None unless the points are grid periods.
    """

    def __init__(
        self,
        readings: Readings,
        every: float | None = None,
        aggregate: str | float = "mean",
        calendar: Calendar | None = None,
        as_of: AsOf | None = None,
    ) -> None:
        values, times = readings.values, readings.times
        self.readings, self.aggregate, self.calendar = readings, aggregate, calendar or readings.calendar
        self.every: float | None = None
        self.partial: PartialPeriod | None = None
        self._offsets: FloatArray | None = None
        self._usable = present = np.isfinite(values)
        if (count := np.count_nonzero(present)) < len(values):
            values = np.where(present, values, np.nan)
        point_indices = None
        if times is not None and len(times):
            if np.count_nonzero(times[1:] <= times[:-1]):
                distinct, point_indices = _sort_distinct(values, times)
                values, times = values[distinct], times[distinct]
            if as_of is not None and as_of.cutoff is not None and times[-1] >= as_of.cutoff:
                size = int(times.searchsorted(as_of.cutoff))
                point_indices = np.arange(len(times)) if point_indices is None else point_indices
                self._usable = present & (point_indices < size)
                values, times, point_indices = values[:size], times[:size], np.minimum(point_indices, size - 1)
                if as_of.is_date:  # The later readings show that the day is over.
                    as_of = as_of._replace(seconds=as_of.cutoff)
            if every is not None and len(times):
                grid = build_grid(values, times, every, aggregate, self.calendar or _NAIVE_CALENDAR, as_of)
                values, times, self._offsets, period_indices, self.partial = grid
                point_indices = period_indices if point_indices is None else period_indices[point_indices]
                self.every = every
        if point_indices is not None:
            present = np.isfinite(values)
            count = np.count_nonzero(present)
        self.values, self.times, self.present, self.count = values, times, present, int(count)
        self._point_indices: IntArray | None = point_indices
        self._quartiles: list[float] | None = None
        self.cache: dict[tuple[object, ...], IntArray] = {}
        """The ticks and phases of the points, by clock. `Seasonal` needs them both to fit its pattern and to score."""

    @property
    def offsets(self) -> FloatArray | None:
        """The UTC offset of each point in seconds, or None without a local clock."""
        if self._offsets is None and self.times is not None and self.calendar and not self.calendar.is_utc:
            self._offsets = self.calendar.get_offsets(self.times)
        return self._offsets

    @property
    def last_reading_time(self) -> float | None:
        """The time of the latest reading that has a value and is not after `as_of`."""
        if self.readings.times is None or not self._usable.any():
            return None
        return float(self.readings.times.max(where=self._usable, initial=-np.inf))

    def with_values(self, values: FloatArray) -> Self:
        """Return a copy of the first `len(values)` points with these `values`."""
        result, size = object.__new__(type(self)), len(values)
        result.__dict__.update(self.__dict__)
        result.values, result.present, result._quartiles = values, values == values, None
        result.count, result.cache = int(np.count_nonzero(result.present)), {}
        result.times = None if self.times is None else self.times[:size]
        result._offsets = None if self._offsets is None else self._offsets[:size]
        return result

    @property
    def has_missing(self) -> bool:
        return self.count < len(self.values)

    def get_quartiles(self) -> list[float]:
        """Return Q1 and Q3. They are cached, because several detectors of one monitor may need them."""
        if self._quartiles is None:
            self._quartiles = compute_quantiles(self.values, (0.25, 0.75))
        return self._quartiles

    def to_input_order[Column: NDArray[Any]](self, column: Column, fill_value: float) -> Column:
        """Map an array with one entry per point to one entry per reading, in input order."""
        if self._point_indices is None:
            return column
        result = column[self._point_indices] if len(column) else np.empty(len(self._usable), column.dtype)
        result[~self._usable] = fill_value  # A missing reading may share a grid point with real ones.
        return cast(Column, result)

    def find_positions(self, start: int, stop: int) -> IntArray:
        """Return the input positions of the readings in the points from `start` up to `stop`."""
        if self._point_indices is None:
            return start + np.flatnonzero(self._usable[start:stop])
        return np.flatnonzero((self._point_indices >= start) & (self._point_indices < stop) & self._usable)

    def find_position(self, point: int) -> int:
        """Return the input position of the latest reading of `point`."""
        if self._point_indices is None or self.readings.times is None:
            return point
        positions = self.find_positions(point, point + 1)
        return int(positions[self.readings.times[positions].argmax()])


def _sort_distinct(values: FloatArray, times: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the input positions of the distinct readings in time order, and each reading's index among them."""
    # Complex numbers sort lexicographically, and a stable sort takes linear time on sorted runs.
    keys = np.empty(len(values), dtype=np.complex128)
    keys.real, keys.imag = times, np.fmin(values, np.inf)
    order = keys.argsort(kind="stable")
    keys = keys[order]
    is_new = np.concatenate(([True], keys[1:] != keys[:-1]))
    distinct = order[is_new]
    point_indices = np.empty_like(order)
    point_indices[order] = is_new.cumsum() - 1
    distinct_times = times[distinct]
    if (distinct_times[1:] == distinct_times[:-1]).any():
        # Different values at one time keep their input order, or its reverse if the series is newest first.
        is_newest_first = times[0] > times[-1] and (times[1:] <= times[:-1]).all()
        order = np.lexsort((-distinct if is_newest_first else distinct, distinct_times))
        distinct, point_indices = distinct[order], order.argsort()[point_indices]
    return distinct, point_indices

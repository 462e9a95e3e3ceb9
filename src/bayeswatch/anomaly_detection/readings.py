"""A series of readings in input order, converted from any of the supported input types."""

import math
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from bayeswatch import limits
from bayeswatch.anomaly_detection.calendars import DAY, Calendar
from bayeswatch.anomaly_detection.time_conversion import to_seconds
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidData, TooComplex

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Readings:
    """A series of values, with or without times. None, NaN and infinities are missing readings.

    Args:
        values: The numbers: a list, an array, or a pandas or Polars series. A float64 array is not copied.
        times: Seconds, datetimes, NumPy datetimes or ISO 8601 text, one per value, in any order.
        utc_offsets: The local clock of `times` that are in UTC: seconds east of UTC, one per reading.

    Attributes:
        values: The values as floats, in input order.
        times: The times in seconds, in input order, or None.
        calendar: The time zone information if the times are dates, or else None.

    Raises:
        InvalidData: A value, time or offset is invalid, or their numbers differ.
        TooComplex: There are more than `limits.MAX_READINGS` readings.
    """

    __slots__ = ("calendar", "times", "values")

    def __init__(
        self, values: Iterable[Any], times: Iterable[Any] | None = None, *, utc_offsets: Iterable[float] | None = None
    ) -> None:
        self.values: FloatArray = _to_floats(_to_array(values, "values"))
        self.times: FloatArray | None = None
        self.calendar: Calendar | None = None
        if times is None:
            return
        self.times, self.calendar = to_seconds(_to_array(times, "times"))
        if len(self.times) != len(self.values):
            raise InvalidData(f"the series has {len(self.values):,} values but {len(self.times):,} times")
        if utc_offsets is not None:
            offsets = _to_floats(_to_array(utc_offsets, "utc_offsets"))
            if len(offsets) != len(self.times) or not (np.abs(offsets) < DAY).all():
                raise InvalidData(f"utc_offsets must be {len(self.times):,} numbers of seconds, each under 24 hours")
            self.calendar = Calendar.from_offsets(self.times, offsets)
        elif zone := _get_zone(times):
            self.calendar = Calendar(zone)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        if self.times is None or not len(self):
            return f"<{len(self):,} readings>"
        first, last = self.time_at(int(self.times.argmin())), self.time_at(int(self.times.argmax()))
        return f"<{len(self):,} readings from {first} to {last}>"

    def time_at(self, position: int) -> datetime | float | None:
        """Return the time of one reading.

        Args:
            position: The index of the reading, in input order.

        Returns:
            A datetime if the times are dates, seconds if they are numbers, or None if there are no times.
        """
        if self.times is None:
            return None
        seconds = float(self.times[position])
        return seconds if self.calendar is None else self.calendar.to_datetime(seconds)

    def to_columns(self) -> dict[str, Any]:
        """Return the readings as columns for a pandas frame.

        Returns:
            A dict with "time", if there are times, and "value".
        """
        if self.times is None:
            return {"value": self.values}
        if self.calendar is None:
            return {"time": self.times, "value": self.values}
        dates = pd.DatetimeIndex(np.rint(self.times * 1e6).astype("datetime64[us]"))
        zone = self.calendar.zone
        return {"time": dates.tz_localize("UTC").tz_convert(zone) if zone else dates, "value": self.values}


def to_readings(series: object) -> Readings:
    """Convert numbers, (time, value) pairs, a {time: value} mapping, or a pandas or Polars series to `Readings`."""
    if isinstance(series, Readings):
        return series
    if isinstance(series, np.ndarray):
        is_paired = series.ndim == 2 and series.shape[1] == 2
        return Readings(series[:, 1], series[:, 0]) if is_paired else Readings(series)
    if isinstance(series, Mapping):
        return Readings(list(series.values()), list(series))
    items = _to_sequence(series, "readings")
    if not isinstance(items, Sequence):
        return Readings(items, _get_index_times(getattr(items, "index", None)))
    if not items or not isinstance(items[0], tuple | list):
        return Readings(items)
    for position, pair in enumerate(items):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidData(f"the reading at position {position} is {reprlib.repr(pair)}, not a (time, value) pair")
    return Readings([value for _, value in items], [time for time, _ in items])


def _get_index_times(index: Any) -> Any:
    """Return the times in a pandas index, or None if it only labels the rows."""
    if hasattr(index, "to_timestamp"):
        return index.to_timestamp()
    inferred_type = getattr(index, "inferred_type", None)
    if inferred_type == "string" and len(index) and _ISO_DATE.match(str(index[0])):
        return index
    dtype_kind = getattr(getattr(index, "dtype", None), "kind", None)
    return index if dtype_kind in ("M", "m") or inferred_type in ("date", "datetime") else None


def _get_zone(times: object) -> tzinfo | None:
    """Return the time zone of a pandas or Polars column, which conversion to NumPy drops."""
    dtype = getattr(times, "dtype", None)
    name = getattr(dtype, "time_zone", None)
    return ZoneInfo(name) if name else getattr(dtype, "tz", None)


def _to_sequence(items: object, parameter_name: str) -> Any:
    """Return `items` as a sized, ordered collection, or raise InvalidData."""
    if hasattr(items, "columns"):
        raise InvalidData(f"the {parameter_name} are a table; give one column, or Readings(values, times)")
    if isinstance(items, str | bytes | Set | Mapping) or not isinstance(items, Iterable):
        raise InvalidData(f"the {parameter_name} must be a list, an array or a series, got {reprlib.repr(items)}")
    if isinstance(items, Sequence) or hasattr(items, "__array__"):
        return items
    return list(islice(items, limits.MAX_READINGS + 1))


def _to_array(items: Any, parameter_name: str) -> NDArray[Any]:
    if type(items) is not np.ndarray:
        items = _to_sequence(items, parameter_name)
    if getattr(items, "ndim", 1) != 1:
        raise InvalidData(f"the {parameter_name} must have one dimension, got the shape {items.shape}")
    if len(items) > limits.MAX_READINGS:
        raise TooComplex(f"the series has {len(items):,} {parameter_name}, and the limit is {limits.MAX_READINGS:,}")
    if type(items) is np.ndarray:
        return items
    if hasattr(items, "mask") and isinstance(items, np.ndarray):
        return np.array(items.tolist(), dtype=object)
    if not isinstance(items, Sequence):
        # By default, pandas converts each date that has a time zone to an object.
        return np.asarray(items, "datetime64[us]" if _get_zone(items) else None)
    if not (items and isinstance(items[0], str | datetime)):
        with suppress(ValueError, TypeError):
            column = np.array(items)
            if column.ndim == 1 and column.dtype.kind in "fiubM":
                return column
    # One string would make NumPy convert every entry to text, and the error could not name the invalid entry.
    return np.fromiter(items, dtype=object, count=len(items))


def _to_floats(column: NDArray[Any]) -> FloatArray:
    if column.dtype.kind not in "fiub":
        return np.array([_to_float(position, item) for position, item in enumerate(column)], dtype=np.float64)
    # Any other layout would make Numba compile every kernel again.
    return column if column.dtype == np.float64 and column.flags.carray else column.astype(np.float64, order="C")


def _to_float(position: int, item: Any) -> float:
    if type(item) is float:
        return item
    if item is None or type(item).__name__ == "NAType":
        return math.nan
    if not isinstance(item, str | bytes | np.complexfloating | np.datetime64 | np.timedelta64 | np.ndarray):
        with suppress(TypeError, ValueError, OverflowError):
            return float(item)
    text = reprlib.repr(str(item) if isinstance(item, np.generic) else item)
    raise InvalidData(f"the reading at position {position} is {text}, but must be a number, or None if it is missing")

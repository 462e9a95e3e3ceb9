"""Conversion of timestamps and durations to seconds."""

import math
import re
import reprlib
from datetime import date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch.anomaly_detection.calendars import EPOCH, UTC_EPOCH, Calendar
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidData

_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_NOT_A_TIME = np.iinfo(np.int64).min
_SECONDS_PER_UNIT = {"w": 604_800.0, "d": 86_400.0, "h": 3_600.0, "min": 60.0, "s": 1.0, "ms": 0.001}
_LONG_UNITS = {"week": "w", "day": "d", "hour": "h", "minute": "min", "second": "s", "sec": "s"}
_DURATION = re.compile(r"(\d+\.\d+|\d*) ?([a-z]+)")


def to_seconds(times: NDArray[Any]) -> tuple[FloatArray, Calendar | None]:
    """Return `times` in seconds, and their calendar if they are dates. A naive date counts as UTC."""
    calendar = None
    if times.dtype.kind in "fiu":
        seconds = np.ascontiguousarray(times, dtype=np.float64)
    elif times.dtype.kind == "M":
        seconds, calendar = _to_unix_seconds(times), Calendar()
    elif times.dtype.kind == "m" and np.datetime_data(times.dtype)[0] not in "YM":
        seconds = times / np.timedelta64(1, "s")
    else:
        items = times.tolist() if times.dtype.kind in "UO" else list(times)
        try:
            seconds, calendar = _convert_datetimes(items)
        except ValueError, TypeError, AttributeError, IndexError:
            seconds, calendar = _convert_items(items)
    if not (is_finite := np.isfinite(seconds)).all():
        position = int(is_finite.argmin())
        raise _build_time_error(position, str(times[position]))
    return seconds, calendar


def _to_unix_seconds(dates: NDArray[np.datetime64]) -> FloatArray:
    unit, multiple = np.datetime_data(dates.dtype)
    if unit not in _TICKS_PER_SECOND or multiple != 1 or not dates.dtype.isnative:
        dates, unit = dates.astype("datetime64[ms]"), "ms"
    # Dividing the integer ticks is several times faster than NumPy's datetime arithmetic.
    ticks = dates.view(np.int64)
    seconds = ticks / _TICKS_PER_SECOND[unit]
    seconds[ticks == _NOT_A_TIME] = np.nan
    return seconds


def _build_time_error(position: int, time: object) -> InvalidData:
    expected = "seconds, a date and time, or text such as '2025-03-14T09:30:00'"
    return InvalidData(f"the time at position {position} is {reprlib.repr(time)}, but must be {expected}")


def _convert_datetimes(times: list[Any]) -> tuple[FloatArray, Calendar]:
    """Convert ISO text or datetimes, all naive or all aware, several times faster than `_convert_items`."""
    datetimes = list(map(datetime.fromisoformat, times)) if isinstance(times[0], str) else times
    if not isinstance(datetimes[0], datetime):
        raise TypeError
    epoch = UTC_EPOCH if datetimes[0].tzinfo else EPOCH
    seconds, zone = np.array([(instant - epoch).total_seconds() for instant in datetimes]), datetimes[0].tzinfo
    if zone is None or all(instant.tzinfo == zone for instant in datetimes):
        return seconds, Calendar(zone)
    offsets = np.array([(instant.utcoffset() or timedelta(0)).total_seconds() for instant in datetimes])
    return seconds, Calendar.from_offsets(seconds, offsets)


def _convert_items(times: list[Any]) -> tuple[FloatArray, Calendar | None]:
    """Convert times of any supported type one by one, and raise InvalidData for the first invalid or mismatched one."""
    seconds, first_calendar, first_type = np.empty(len(times)), None, ""
    for position, time in enumerate(times):
        try:
            seconds[position], calendar = _convert_item(time)
        except ValueError, TypeError, OverflowError:
            raise _build_time_error(position, time) from None
        time_type = "seconds" if calendar is None else f"a date {'with' if calendar.zone else 'without'} a time zone"
        if position == 0:
            first_calendar, first_type = calendar, time_type
        elif time_type != first_type:
            subject = f"the time at position {position} is {time!r}"
            raise InvalidData(f"{subject}, {time_type}, but the first is {first_type}")
    if first_calendar is None or first_calendar.zone is None:
        return seconds, first_calendar
    datetimes = [datetime.fromisoformat(time.strip()) if isinstance(time, str) else time for time in times]
    return _convert_datetimes(datetimes)


def _convert_item(time: object) -> tuple[float, Calendar | None]:
    if isinstance(time, str):
        time = datetime.fromisoformat(time.strip())
    if isinstance(time, datetime):
        return (time - (UTC_EPOCH if time.tzinfo else EPOCH)).total_seconds(), Calendar(time.tzinfo)
    if isinstance(time, date):
        return (time - EPOCH.date()).total_seconds(), Calendar()
    if isinstance(time, np.datetime64):
        return _to_unix_seconds(np.array([time])).item(), Calendar()
    return _convert_duration(time), None


def _convert_duration(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(value)
    raise TypeError


def parse_duration(duration: object) -> float:
    """Return the seconds in "90s", "15min", "1h", "2 days", a timedelta or a number, or raise ValueError."""
    if isinstance(duration, str):
        # "m" is rejected because it could mean minutes or months, and "MS" because it is month start in pandas.
        match = _DURATION.fullmatch(duration.strip().lower()) if duration.strip()[-2:] != "MS" else None
        unit = match and _SECONDS_PER_UNIT.get(_LONG_UNITS.get(match[2].removesuffix("s"), match[2]))
        seconds = float(match[1] or 1) * unit if match and unit else math.nan
    else:
        seconds = _convert_duration(duration)
    if not 0 < seconds < math.inf:
        raise ValueError
    return seconds


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that divides it, as in "1 hour" or "90 minutes"."""
    name = next((name for name, unit in _LONG_UNITS.items() if seconds % _SECONDS_PER_UNIT[unit] == 0), "second")
    count = seconds / _SECONDS_PER_UNIT[_LONG_UNITS[name]]
    return f"{count:,.10g} {name}{'' if count == 1 else 's'}"

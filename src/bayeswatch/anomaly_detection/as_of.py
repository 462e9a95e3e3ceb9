"""The reference time at which a series is evaluated."""

import reprlib
import time
from contextlib import suppress
from datetime import date, datetime
from typing import NamedTuple

import numpy as np

from bayeswatch.anomaly_detection.calendars import DAY, HOUR, Calendar, is_unix_time
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.anomaly_detection.time_conversion import to_seconds
from bayeswatch.errors import InvalidData, InvalidEvidence, Parameter

_MAX_UTC_OFFSET = 14 * HOUR


class AsOf(NamedTuple):
    """A reference time, on the same scale as the times of a series."""

    seconds: float
    cutoff: float | None = None
    """Readings from this time on are ignored. None if the caller gave no `as_of`, so that `seconds` is now."""
    is_date: bool = False
    """Whether `seconds` and `cutoff` are the start and the end of a local day."""


def parse_as_of(as_of: object) -> tuple[float, Calendar | None, bool]:
    """Parse a datetime, date, ISO 8601 text, NumPy datetime or number of seconds, or raise InvalidEvidence.

    Return its seconds, its calendar, and whether it is a date without a time of day.
    """
    value = as_of
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] == "D":
        value = value.item()
    elif isinstance(value, str):
        with suppress(ValueError):
            value = date.fromisoformat(value.strip())
    try:
        seconds, calendar = to_seconds(np.fromiter([value], dtype=object))
    except InvalidData:
        expected = "a datetime, a date, ISO 8601 text such as '2025-03-14T09:30', or seconds"
        raise InvalidEvidence(t"{Parameter('as_of')} must be {expected}, got {reprlib.repr(as_of)}") from None
    return seconds.item(), calendar, isinstance(value, date) and not isinstance(value, datetime)


def resolve_as_of(as_of: object, readings: Readings, calendar: Calendar | None) -> AsOf | None:
    """Convert `as_of`, by default now, to the time scale of `readings`, whose local clock is `calendar`.

    The result is None if the two are not comparable: the readings have no times, or count seconds from an unknown
    origin.
    """
    if as_of is None:
        return None if calendar is None else AsOf(time.time())
    seconds, as_of_calendar, is_date = parse_as_of(as_of)
    if readings.times is None or not len(readings):
        return None
    if calendar is None:
        is_comparable = as_of_calendar is None and not is_unix_time(seconds)
        return AsOf(seconds, float(np.nextafter(seconds, np.inf))) if is_comparable else None
    if is_date:
        day_start, day_end = calendar.to_unix(np.array([seconds, seconds + DAY])).tolist()
        return AsOf(day_start, day_end, is_date=True)
    is_naive = as_of_calendar is not None and as_of_calendar.zone is None
    if is_naive and readings.calendar is not None and not isinstance(as_of, np.datetime64):
        seconds = readings.calendar.to_unix(np.array([seconds])).item()
    elif not is_naive and readings.calendar is not None and calendar.zone is None:
        # Naive readings may be on a local clock that is ahead of UTC, and the newest must not be dropped for that.
        last_time = float(readings.times.max())
        seconds = last_time if seconds < last_time <= seconds + _MAX_UTC_OFFSET else seconds
    return AsOf(seconds, seconds + 1)  # Text often drops the fraction of a second.

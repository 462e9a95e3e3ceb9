"""Conversion between Unix time and the local clock of a series."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np

from bayeswatch.array_types import FloatArray

HOUR = 3_600.0
DAY = 86_400.0
WEEK = 604_800.0
EPOCH = datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=UTC)
_DATETIME_RANGE = (-6.2e10, 2.5e11)
"""Unix times that a `datetime` can hold in any time zone."""


@dataclass(frozen=True, eq=False)
class Calendar:
    """Marks seconds as Unix time, and holds their time zone. Without a `zone`, dates are naive and count as UTC."""

    zone: tzinfo | None = None
    transitions: tuple[FloatArray, FloatArray] | None = None
    """If only UTC offsets are known: the time from which each applies, and the offsets. `zone` is then the last."""

    @classmethod
    def from_offsets(cls, times: FloatArray, offsets: FloatArray) -> Calendar:
        """Return the calendar of readings that each have a UTC offset in seconds. `times` may be in any order."""
        order = times.argsort(kind="stable")
        changes = order[np.diff(offsets[order], prepend=np.nan) != 0]
        zone = _create_fixed_zone(offsets[changes[-1]]) if len(changes) else UTC
        return cls(zone, (times[changes], offsets[changes]) if len(changes) > 1 else None)

    @property
    def is_utc(self) -> bool:
        """Whether the times are naive or in UTC, and so identify no local clock."""
        return self.zone is None or (self.transitions is None and self.zone.utcoffset(None) == timedelta(0))

    def to_datetime(self, seconds: float) -> datetime | float:
        """Return the local datetime of a Unix time, or `seconds` itself if it is out of the range of `datetime`."""
        zone = self.zone if self.transitions is None else _create_fixed_zone(self.get_offset(seconds))
        try:
            elapsed = timedelta(seconds=seconds)
            return EPOCH + elapsed if zone is None else (UTC_EPOCH + elapsed).astimezone(zone)
        except OverflowError:
            return seconds

    def to_iso(self, times: FloatArray) -> list[str]:
        """Format Unix times as ISO 8601 text. In a time zone, each has its own UTC offset."""
        offsets = self.get_offsets(times)
        dates = np.rint((times + offsets) * 1e6).astype("datetime64[us]")
        texts: list[str] = np.datetime_as_string(dates, "us" if (times % 1).any() else "s").tolist()
        if self.zone is None:
            return texts
        suffixes = {offset: f"{EPOCH.replace(tzinfo=_create_fixed_zone(offset)):%:z}" for offset in np.unique(offsets)}
        return [text + suffixes[offset] for text, offset in zip(texts, offsets.tolist(), strict=True)]

    def to_unix(self, local_times: FloatArray) -> FloatArray:
        """Return the Unix time at which the local clock shows each of `local_times`."""
        return local_times - self.get_offsets(local_times - self.get_offsets(local_times))

    def get_offset(self, seconds: float) -> float:
        """Return the UTC offset in seconds at one Unix time."""
        if self.transitions is not None:
            return self.get_offsets(np.array([seconds])).item()
        instant = UTC_EPOCH + timedelta(seconds=min(max(seconds, _DATETIME_RANGE[0]), _DATETIME_RANGE[1]))
        return (instant.astimezone(self.zone or UTC).utcoffset() or timedelta(0)).total_seconds()

    def get_offsets(self, times: FloatArray) -> FloatArray:
        """Return the UTC offset in seconds at each Unix time."""
        if self.is_utc or not len(times):
            return np.zeros(len(times))
        starts, offsets = self.transitions or self._find_transitions(times)
        return offsets[starts[1:].searchsorted(times, side="right")]

    def _find_transitions(self, times: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the start times and offsets, by bisecting each week of `times` in which the offset changes.

        No time zone changes its offset twice in one week.
        """
        weeks = np.floor(times.clip(*_DATETIME_RANGE) / WEEK)
        weeks = np.unique(weeks[np.diff(weeks, prepend=np.nan) != 0])
        starts, offsets = [], []
        for start in (weeks * WEEK).tolist():
            starts.append(start)
            offsets.append(offset := self.get_offset(start))
            before, after = start, start + WEEK
            if self.get_offset(after) != offset:
                while after - before > 1:
                    middle = (before + after) // 2
                    before, after = (middle, after) if self.get_offset(middle) == offset else (before, middle)
                starts.append(after)
                offsets.append(self.get_offset(after))
        return np.array(starts), np.array(offsets)


def is_unix_time(seconds: float) -> bool:
    """Return whether `seconds` counts as Unix time (September 2001 or later), not as time from an unknown origin."""
    return 1e9 <= seconds < 1e11


def _create_fixed_zone(offset: float) -> tzinfo:
    return timezone(timedelta(seconds=float(offset)))

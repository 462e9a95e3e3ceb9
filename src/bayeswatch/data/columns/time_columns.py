"""Recognising the columns that hold dates and times of day, and which of them form one timestamp."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.data.columns.date_formats import MONTH_NAME, WEEKDAY_NAME
from bayeswatch.data.columns.datetime_parser import CLOCK_PATTERN, MIDNIGHT_PATTERN, is_date_type, is_duration_type
from bayeswatch.data.columns.time_zones import AM_PM_PATTERN
from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_names import split_words
from bayeswatch.data.tables.column_values import is_numeric, to_clean_text
from bayeswatch.errors import Argument

type ColumnKind = Literal["timestamp", "date", "clock", "meridiem", "number", "text", "empty"]
"""A date has no time of day, a clock is a time of day or a duration, and a meridiem is AM or PM."""

_YEAR, _MONTH, _DAY, _LETTER = r"(19|20)\d\d", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])", r"[^\W\d_]"
_WEEKDAY = rf"({_LETTER}+\.?,? )?"
_COMPACT_DATE = re.compile(rf"{_YEAR}{_MONTH}{_DAY}(([01]\d|2[0-3])[0-5]\d([0-5]\d)?)?")
# These match more than can be parsed, so that a date in an unsupported form is reported instead of dropped.
_DATE_PATTERNS = (
    rf"{_WEEKDAY}(\d{{4}}|\d\d?)(-\d\d?-|/\d\d?/|\. ?\d\d?\. ?)(\d{{4}}|\d\d?)($|[ ,T_Z+]|\.$|-\d\d:)",
    rf"{_YEAR}[-/](\d\d|W\d\d(-\d)?)$|\d\d?/{_YEAR}$|{_YEAR}[ -]?Q[1-4]$|\d{{8}}[T _]\d|\d{{4}}[年년]",
    rf"{_WEEKDAY}(\d\d?(st|nd|rd|th)?[-./ ]*(of )?{MONTH_NAME}(?!{_LETTER})|{MONTH_NAME}[-./, ]+\d)",
    rf"{_WEEKDAY}(\d\d?\.?[- ](de )?{_LETTER}{{3,}}\.?,?[- ](de )?|{_LETTER}{{3,}}\.? \d\d?,? ){_YEAR}\b",
    rf"\d\d-{_LETTER}{{3}}-\d\d\b|{_YEAR}[-/ ]{MONTH_NAME}\b",
    rf"{_WEEKDAY}({_DAY}/{_MONTH}|{_MONTH}/{_DAY}|{_DAY}\.{_MONTH}\.)$",
    rf"{_WEEKDAY}\S{{0,12}}\d\S{{0,12}} ({_LETTER}+\.?,? )?\d\d?:[0-5]\d",
    rf"\d\d?:[0-5]\d.{{0,12}} \d|{WEEKDAY_NAME},? \d\d?:",
)
_KIND_PATTERNS: dict[ColumnKind, re.Pattern[str]] = {
    "clock": re.compile(rf"{CLOCK_PATTERN}|(?i:\d\d?((:[0-5]\d)+ {_LETTER}+|h[0-5]\d|([.:][0-5]\d)? ?[ap]m)$)"),
    "date": re.compile("|".join(_DATE_PATTERNS), re.IGNORECASE),
    "meridiem": re.compile(rf"{AM_PM_PATTERN}$"),
    "number": re.compile(r"[-+−]?[.,]?\d[\d.,'’\s\xa0eE+-]*$"),
}
DATE_WORDS = frozenset({"date", "day", "weekday", "datum", "fecha"})
CLOCK_WORDS = frozenset({"time", "hour", "clock", "zeit", "uhrzeit", "hora", "heure", "ora", "tijd"})
_FILLER_WORDS = frozenset({"of", "at", "local", "measured", "measurement", "reading", "recorded", "sample", "taken"})
_DATE_AND_TIME_WORDS = DATE_WORDS | CLOCK_WORDS | _FILLER_WORDS
_DURATION_WORDS = frozenset({"duration", "elapsed", "length", "pace", "total", "moving", "sleep", "asleep", "dauer"})
_SAMPLE_SIZE, _MAX_TEXT_LENGTH = 200, 100


def build_time_argument(table: TableSource, columns: Iterable[int]) -> Argument:
    """Return the `time` argument that selects `columns`, for an error message."""
    names = [table.column_names[column] for column in columns]
    return Argument("time", names[0] if len(names) == 1 else names)


def classify_column(chunk: TableChunk, column: int) -> ColumnKind:
    """Return the kind of most cells, so that one invalid cell is reported and does not change the column's role."""
    cells = chunk.get_cells(column)
    if is_duration_type(cells):
        return "clock"
    if is_date_type(cells):
        return "timestamp" if pa.types.is_timestamp(cells.type) and _has_time_of_day(cells) else "date"
    if is_numeric(cells):
        first_number = cells.drop_null()[:1].to_pylist()
        if not first_number or not _COMPACT_DATE.fullmatch(str(first_number[0])):
            return "number"
    texts = _sample_texts(chunk, column)
    if not texts:
        return "empty"
    if all(map(_COMPACT_DATE.fullmatch, texts)):
        return "date" if len(texts[0]) == len("yyyymmdd") else "timestamp"
    for kind, pattern in _KIND_PATTERNS.items():
        if 2 * sum(pattern.match(text) is not None for text in texts) >= len(texts):
            clocks = (re.search(r":|\dT\d", re.sub(MIDNIGHT_PATTERN, "", text)) for text in texts)
            return "timestamp" if kind == "date" and any(clocks) else kind
    return "text"


def select_kind(kinds: Mapping[int, ColumnKind], *selected: ColumnKind) -> list[int]:
    return [column for column, kind in kinds.items() if kind in selected]


def list_time_columns(chunk: TableChunk, kinds: Mapping[int, ColumnKind]) -> list[tuple[int, ...]]:
    """Return each combination of columns that can give the time of a row.

    That is a timestamp; a date with its time of day, if there is one; or, in a table without dates, a time of day.
    """
    names = chunk.table.column_names
    timestamps, dates, clocks = (select_kind(kinds, kind) for kind in ("timestamp", "date", "clock"))
    if not timestamps and not dates:
        return [find_clock_columns(chunk, clock, kinds) for clock in clocks]
    stems = {column: set(split_words(names[column])) - _DATE_AND_TIME_WORDS for column in dates + clocks}
    groups: list[tuple[int, ...]] = [(column,) for column in timestamps]
    for date in dates:
        # Beside one row per date, a distant column with an unrelated name, such as "bedtime", is a measurement.
        candidates = [clock for clock in clocks if stems[clock] == stems[date]] or [
            clock
            for clock in clocks
            if _DURATION_WORDS.isdisjoint(stems[clock])
            and all(stems[clock] != stems[other] for other in dates)
            and (clock == date + 1 or not stems[clock] or has_repeated_cells(chunk, date))
        ]
        groups += [(date, *find_clock_columns(chunk, clock, kinds)) for clock in candidates]
        if not candidates and not any(_is_prefix(chunk, date, timestamp) for timestamp in timestamps):
            groups.append((date,))
    return sorted(groups)


def has_repeated_cells(chunk: TableChunk, column: int) -> bool:
    texts = to_clean_text(chunk.get_cells(column)).drop_null()
    return len(texts.unique()) < len(texts)


def find_clock_columns(chunk: TableChunk, clock: int, kinds: Mapping[int, ColumnKind]) -> tuple[int, ...]:
    """Return the time-of-day column `clock`, with the nearest AM/PM column unless its own cells have AM or PM."""
    meridiems = select_kind(kinds, "meridiem")
    if not meridiems or any(re.search(r"(?i)[ap]\.? ?m\b", text) for text in _sample_texts(chunk, clock)):
        return (clock,)
    return clock, min(meridiems, key=lambda column: (abs(column - clock), column < clock))


def _has_time_of_day(timestamps: Any) -> bool:
    sample = timestamps.drop_null()[:_SAMPLE_SIZE]
    local_times = pc.local_timestamp(sample) if sample.type.tz else sample
    return bool(pc.any(pc.not_equal(local_times, pc.floor_temporal(local_times, unit="day"))).as_py())


def _sample_texts(chunk: TableChunk, column: int) -> list[str]:
    """Return the first cells that are not missing. In a sparse column they may be anywhere in the chunk."""
    cells = chunk.get_cells(column)
    texts = to_clean_text(cells[:_SAMPLE_SIZE]).drop_null()
    texts = texts if len(texts) else to_clean_text(cells).drop_null()[:_SAMPLE_SIZE]
    return [text[:_MAX_TEXT_LENGTH] for text in texts.to_pylist()]


def _is_prefix(chunk: TableChunk, date: int, timestamp: int) -> bool:
    """Return whether a date column only repeats the date of a timestamp column."""
    pairs = zip(_sample_texts(chunk, date), _sample_texts(chunk, timestamp), strict=False)
    return all(timestamp_text.startswith(date_text.removesuffix(" 00:00:00")) for date_text, timestamp_text in pairs)

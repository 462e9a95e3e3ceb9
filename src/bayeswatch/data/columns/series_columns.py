"""Inferring which column of a table has the readings of a time series, and which columns have their times."""

import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
lazy import pyarrow.compute as pc

from bayeswatch.array_types import FloatArray
from bayeswatch.data.columns.date_formats import join_alternatives
from bayeswatch.data.columns.datetime_parser import SPREADSHEET_FORMAT
from bayeswatch.data.columns.number_parser import parse_floats
from bayeswatch.data.columns.time_columns import (
    CLOCK_WORDS,
    DATE_WORDS,
    ColumnKind,
    build_time_argument,
    classify_column,
    find_clock_columns,
    has_repeated_cells,
    list_time_columns,
    select_kind,
)
from bayeswatch.data.tables.base import TableChunk
from bayeswatch.data.tables.column_names import split_words
from bayeswatch.data.tables.column_values import to_clean_text
from bayeswatch.errors import Argument, InvalidData, Parameter, format_names

type ColumnName = str | int
"""A column's name, or its number from 1."""

_SECONDS = r"s|secs?|seconds?"
_TIME_NOUNS = r"t|(date |unix )?time|datetime|unixtime|time ?stamp|date|when|epoch"
_TIME_NAME = re.compile(rf"({_TIME_NOUNS}|{_SECONDS})( ({_SECONDS}))?")
_LONG_UNITS = {unit + plural for unit in ("minute", "hour", "day", "week", "month", "year") for plural in ("", "s")}
_TIMESTAMP_WORDS = frozenset({"timestamp", "stamp", "ts", "datetime", "zeitpunkt"})
_TIME_WORDS = DATE_WORDS | CLOCK_WORDS | _TIMESTAMP_WORDS | _LONG_UNITS | {"second", "seconds", "elapsed", "offset"}
_CALENDAR_FIELDS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M", "second": "%S"}
_SPREADSHEET_DAYS = (25_569, 73_051)
"""The serial numbers that spreadsheets use for the years 1970 to 2099."""
_HOUR_PATTERN = r"^([01]?\d|2[0-4])([.,:]?[0-5]\d|[.,]\d+)?(\D|$)"
_MAX_MEDIAN_INTERVAL_DAYS = 31
_UNIX_SECONDS = (1e9, 2.2e9)
"""The years 2001 to 2039."""
_UNTIMED_HINT = t"{Argument('time', False)} if the rows are oldest first"


class SeriesColumns(NamedTuple):
    value_column: int
    time_columns: tuple[int, ...]
    """Empty, or one column, or the parts of a timestamp in order."""
    has_numeric_times: bool
    other_columns: dict[int, ColumnKind]


def find_column(chunk: TableChunk, name: ColumnName) -> int:
    """Return the index of a column, given its name or else its number from 1."""
    names = chunk.table.column_names
    if str(name) not in names and str(name).isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    return chunk.table.get_column_index(str(name))


def find_series_columns(
    chunk: TableChunk,
    column: ColumnName | None,
    time: Sequence[ColumnName] | None,
    time_format: str | None,
    ignored_columns: Collection[int],
    index_columns: Collection[int],
) -> SeriesColumns:
    """Resolve the columns that the user names, and infer the others from `chunk`, which has the first rows.

    An empty `time` selects no times. `index_columns` are the levels of a pandas index, which never hold the readings.
    """
    table = chunk.table
    value_column = None if column is None else find_column(chunk, column)
    stated_columns = [find_column(chunk, name) for name in time or ()]
    if value_column in stated_columns:
        raise InvalidData(f"column {table.column_names[value_column]!r} cannot hold both the readings and their times")
    kinds = {
        index: classify_column(chunk, index)
        for index in range(len(table.column_names))
        if index in stated_columns or (index != value_column and index not in ignored_columns)
    }
    if time_format is not None:
        time_named = stated_columns if time is not None else [index for index in kinds if _has_time_name(chunk, index)]
        kinds |= {index: _classify_formatted(chunk, index, kinds[index], time_format) for index in time_named[:1]}
    if time is None:
        time_columns = _infer_time_columns(chunk, kinds, time_format, index_columns)
    else:
        time_columns = _complete_time_columns(chunk, stated_columns, kinds)
    others = {index: kind for index, kind in kinds.items() if index not in time_columns}
    if value_column is None:
        value_column = _infer_value_column(chunk, [index for index in others if index not in index_columns], kinds)
        del others[value_column]
    if time_columns and kinds[time_columns[-1]] == "date":
        _reject_unused_hours(chunk, time_columns, others, is_inferred=time is None)
    elif (time is None and not time_columns) or (time_columns and kinds[time_columns[0]] == "clock"):
        _reject_unused_times(chunk, time_columns, others)
    is_numeric = len(time_columns) == 1 and kinds[time_columns[0]] == "number" and time_format is None
    return SeriesColumns(value_column, time_columns, is_numeric, others)


def _has_time_name(chunk: TableChunk, column: int) -> bool:
    return bool(_TIME_NAME.fullmatch(" ".join(split_words(chunk.table.column_names[column]))))


def _classify_formatted(chunk: TableChunk, column: int, kind: ColumnKind, time_format: str) -> ColumnKind:
    """Reclassify a column that only `time_format` identifies as dates, so that it is paired with a time of day."""
    if kind not in ("number", "text") or re.search("%[HI]", time_format):
        return kind
    has_fraction = time_format == SPREADSHEET_FORMAT and (_read_finite_values(chunk, column) % 1).any()
    return "timestamp" if has_fraction else "date"


def _infer_value_column(chunk: TableChunk, candidates: list[int], kinds: dict[int, ColumnKind]) -> int:
    # An unnamed column holds the row numbers that pandas and R write.
    columns = [column for column in candidates if chunk.table.column_names[column].strip()] or candidates
    if not columns:
        raise InvalidData(f"{chunk.table.display_name} has no column of readings")
    numeric_columns = [column for column in columns if kinds[column] == "number"]
    return _require_one_column(chunk, numeric_columns or columns, "readings", "column")


def _require_one_column(chunk: TableChunk, columns: list[int], role: str, argument: Literal["column", "time"]) -> int:
    if len(columns) > 1:
        choices = format_names(chunk.table.column_names[column] for column in columns)
        hint = t"name one of {choices} with {Argument(argument)}"
        raise InvalidData(t"cannot tell which column of {chunk.table.display_name} has the {role}; {hint}")
    return columns[0]


def _require_one_group(chunk: TableChunk, groups: list[tuple[int, ...]]) -> tuple[int, ...]:
    if any(len(group) > 1 for group in groups) and len(groups) > 1:
        choices = join_alternatives(build_time_argument(chunk.table, group) for group in groups[:8])
        raise InvalidData(t"cannot tell which columns of {chunk.table.display_name} have the times; give {choices}")
    _require_one_column(chunk, [group[0] for group in groups], "times", "time")
    return groups[0]


def _complete_time_columns(chunk: TableChunk, columns: list[int], kinds: dict[int, ColumnKind]) -> tuple[int, ...]:
    """Return `columns`, date first, with the date, time-of-day or AM/PM column that belongs to them."""
    if not columns:
        return ()
    if groups := [group for group in list_time_columns(chunk, kinds) if set(columns) <= set(group)]:
        return _require_one_group(chunk, groups)
    dates, clocks = ([column for column in columns if kinds[column] == kind] for kind in ("date", "clock"))
    if len(columns) == 2 and dates and clocks:
        return (dates[0], *find_clock_columns(chunk, clocks[0], kinds))
    return tuple(columns)


def _infer_time_columns(
    chunk: TableChunk, kinds: dict[int, ColumnKind], time_format: str | None, index_columns: Collection[int]
) -> tuple[int, ...]:
    table, groups = chunk.table, _drop_sparse_groups(chunk, list_time_columns(chunk, kinds))
    dated_groups = [group for group in groups if kinds[group[0]] != "clock"]
    candidates = [column for column in kinds if _has_time_name(chunk, column)]
    if groups := [group for group in groups if group[0] in index_columns] or dated_groups or groups:
        return _require_one_group(chunk, groups)
    numeric_columns = select_kind(kinds, "number")
    if len(table.column_names) == 1:
        if numeric_columns and table.is_headerless and table.has_trailing_empty_fields and _is_monotonic(chunk, 0):
            hint = t"give {Argument('column', 1)} if these are the readings"
            raise InvalidData(t"{table.display_name} seems to have times and no readings; {hint}")
        return ()
    if table.is_headerless:
        candidates = [column for column in numeric_columns if _is_monotonic(chunk, column)]
        candidates = candidates if len(candidates) == 1 else []
    elif not candidates:
        time_named = (column for column in numeric_columns if _TIME_WORDS & {*split_words(table.column_names[column])})
        candidates = [column for column in time_named if _is_unix_time(chunk, column)]
    if time_format is not None and not (candidates := candidates or select_kind(kinds, "text")):
        cause = t"cannot tell which column of {table.display_name} {Parameter('time_format')} describes"
        raise InvalidData(t"{cause}; name it with {Argument('time')}")
    if not candidates:
        return ()
    column = _require_one_column(chunk, candidates, "times", "time")
    if kinds[column] == "number" and time_format is None and not table.is_headerless:
        _reject_serial_dates(chunk, column)
    return (column,)


def _drop_sparse_groups(chunk: TableChunk, groups: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Drop the groups that are mostly empty, such as notes with an occasional date, as every reading needs a time."""
    if len(groups) < 2:
        return groups
    counts = [len(to_clean_text(chunk.get_cells(group[0])).drop_null()) for group in groups]
    return [group for group, count in zip(groups, counts, strict=True) if 2 * count > max(counts)]


def _read_finite_values(chunk: TableChunk, column: int) -> FloatArray:
    values = parse_floats(chunk, column, chunk.get_cells(column)).values
    return values[np.isfinite(values)]


def _is_monotonic(chunk: TableChunk, column: int) -> bool:
    """Return whether at least 80% of the differences have one sign, which tolerates a few rows out of order."""
    steps = np.diff(_read_finite_values(chunk, column))
    return bool(steps.size and max((steps > 0).mean(), (steps < 0).mean()) >= 0.8)


def _is_within(values: FloatArray, low: float, high: float) -> bool:
    return bool(values.size and low <= values.min() and values.max() < high)


def _is_unix_time(chunk: TableChunk, column: int) -> bool:
    values = _read_finite_values(chunk, column)
    return any(_is_within(values / scale, *_UNIX_SECONDS) for scale in (1, 1e3, 1e6, 1e9))


def _reject_serial_dates(chunk: TableChunk, column: int) -> None:
    name, values = chunk.table.column_names[column], _read_finite_values(chunk, column)
    if any(re.fullmatch(_SECONDS, word) for word in split_words(name)):
        return
    if _is_within(values, *_SPREADSHEET_DAYS) or ("date" in split_words(name) and _is_within(values, -np.inf, 1e8)):
        hint = t"give {Argument('time', name)} with {Argument('time_format', SPREADSHEET_FORMAT)} for a spreadsheet's "
        hint += t"serial numbers, or alone for seconds; or {Argument('ignore', name)}"
        raise chunk.build_error(0, column, t"numbers such as {values[0]:.12g} may be dates; {hint}")


def _reject_unused_hours(
    chunk: TableChunk, time_columns: tuple[int, ...], kinds: dict[int, ColumnKind], is_inferred: bool
) -> None:
    """Raise for a column of unrecognised times of day, if they would order rows of one date or look like hours."""
    for column in select_kind(kinds, "number", "text", "meridiem"):
        name = chunk.table.column_names[column]
        is_clock_name = " ".join(split_words(name)).removesuffix(" of day") in CLOCK_WORDS
        if not is_clock_name and kinds[column] != "meridiem":
            continue
        is_hour = pc.match_substring_regex(to_clean_text(chunk.get_cells(column)), _HOUR_PATTERN)
        if has_repeated_cells(chunk, time_columns[-1]) or (is_inferred and pc.all(is_hour).as_py()):
            argument = build_time_argument(chunk.table, (*time_columns, column))
            hint = t"give {argument} with {Argument('time_format')} for the two joined by a space"
            hint = hint if is_clock_name else t"write it as 08:00 and 20:00"
            hint += t", or give {Argument('ignore', name)} if the rows are oldest first"
            raise chunk.build_error(0, column, t"this column may hold the time of day; {hint}")


def _reject_unused_times(chunk: TableChunk, clock_columns: tuple[int, ...], kinds: dict[int, ColumnKind]) -> None:
    """Raise if a series would be read without dates, although another column seems to have times."""
    table = chunk.table
    by_name = {" ".join(split_words(table.column_names[column])): column for column in kinds}
    fields = [field for field in _CALENDAR_FIELDS if field in by_name]
    if fields[:2] == ["year", "month"]:
        time_format = Argument("time_format", " ".join(map(_CALENDAR_FIELDS.__getitem__, fields)))
        time = build_time_argument(table, [*map(by_name.__getitem__, fields), *clock_columns])
        raise InvalidData(t"{table.display_name} has its dates in several columns; give {time} with {time_format}")
    for name in by_name.keys() & DATE_WORDS if clock_columns else ():
        if len(to_clean_text(chunk.get_cells(column := by_name[name])).drop_null().unique()) > 1:
            hint = t"give {build_time_argument(table, (column, *clock_columns))} with the dates' "
            hint += t"{Argument('time_format')} ('excel' for serial numbers), or write them as 2024-01-31"
            raise chunk.build_error(0, column, t"this column may hold the dates; {hint}")
    if not clock_columns:
        for column in select_kind(kinds, "number"):
            _reject_numeric_times(chunk, column)
        for column in select_kind(kinds, "text"):
            _reject_textual_times(chunk, column)


def _reject_numeric_times(chunk: TableChunk, column: int) -> None:
    name, values = chunk.table.column_names[column], _read_finite_values(chunk, column)
    steps, words = np.diff(values), split_words(name)
    is_unix_time = _is_unix_time(chunk, column) and "id" not in words
    is_row_order = (steps > 0).all() and np.allclose(steps, steps[:1]) and not is_unix_time
    if is_row_order or not steps.any():
        return
    is_named_time, is_monotonic = not _TIME_WORDS.isdisjoint(words), _is_monotonic(chunk, column)
    if is_named_time or (is_monotonic and np.median(abs(steps)) <= _MAX_MEDIAN_INTERVAL_DAYS):
        _reject_serial_dates(chunk, column)
    # Numbered days or weeks are not seconds, so they can only confirm or contradict the row order.
    is_long_unit = not _LONG_UNITS.isdisjoint(words) and not is_unix_time
    if is_long_unit and (steps >= 0).all():
        return
    if is_unix_time or (is_monotonic and (is_named_time or chunk.table.is_headerless)):
        hint = t"give {Argument('time', name)} if they are seconds or Unix time"
        hint = t"{'sort the rows oldest first' if is_long_unit else hint}, or give {_UNTIMED_HINT}"
        raise chunk.build_error(0, column, t"numbers such as {values[0]:.15g} may be times; {hint}")


def _reject_textual_times(chunk: TableChunk, column: int) -> None:
    name = chunk.table.column_names[column]
    if set(split_words(name)).isdisjoint((DATE_WORDS - _LONG_UNITS) | _TIMESTAMP_WORDS):
        return
    texts = to_clean_text(chunk.get_cells(column)).drop_null().unique()[:2].to_pylist()
    if len(texts) > 1 and all(re.search(r"\d", text) for text in texts):
        hint = t"give {Argument('time', name)} with {Argument('time_format')}, or {_UNTIMED_HINT}"
        raise chunk.build_error(0, column, t"cells such as {texts[0][:100]!r} may be times; {hint}")

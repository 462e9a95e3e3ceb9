"""Reading a time series, with its timestamps if it has any, from a file or a frame."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, Unpack

import numpy as np
lazy import pandas as pd

from bayeswatch import limits
from bayeswatch.anomaly_detection.readings import Readings, to_readings
from bayeswatch.array_types import FloatArray
from bayeswatch.data.columns.datetime_parser import ParsedTimes, TimeReader, is_duration_type, validate_time_format
from bayeswatch.data.columns.number_parser import read_float_column
from bayeswatch.data.columns.series_columns import ColumnName, find_column, find_series_columns
from bayeswatch.data.columns.series_keys import SeriesKeyValidator
from bayeswatch.data.missing_values import MissingMarkers
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.dataframes import wrap_frame
from bayeswatch.data.tables.factory import is_path, open_table
from bayeswatch.data.tables.selection import FilteredSource, append_index_columns
from bayeswatch.data.tables.text_format import TEXT_OPTIONS, TextFormat, TextOptions
from bayeswatch.errors import Argument, InvalidData, Parameter, TooComplex, suggest_name

_YEAR_5000_SECONDS = 1e11
"""A Unix time above this is taken to be in milliseconds, microseconds or nanoseconds."""
_MAX_JITTER_SECONDS, _MAX_JITTER_FRACTION = 1800, 0.1
"""How far and how often times of day may contradict the row order, and still be taken as one day."""
_MIN_DESCENDING_STEPS = 4
"""With fewer descending steps, the readings may be of successive days, each at an earlier time of day."""
_HALF_DAY_SECONDS = 43_200
_UNTIMED_HINT = t"If the rows are oldest first, {Argument('time', False)} reads them without times"


def read_series(
    source: Any,
    column: ColumnName | None = None,
    *,
    time: ColumnName | Sequence[ColumnName] | Literal[False] | None = None,
    time_format: str | None = None,
    day_first: bool | None = None,
    where: Mapping[str, object] | None = None,
    ignore: ColumnName | Collection[ColumnName] | None = None,
    **text_options: Unpack[TextOptions],
) -> Readings:
    """Read a time series from a file or a frame, in the order of its rows.

    The columns of readings and times are inferred where they are unambiguous.

    Args:
        source: The path of a CSV, TSV or Parquet file, or a pandas, Polars or Arrow frame. Also a series, a sequence
            of numbers or of (time, value) pairs, or a `{time: value}` mapping.
        column: The column of readings, by name or by number from 1.
        time: The column of times, or several, such as a date and a time of day. False reads no times.
        time_format: The strptime format of the dates or timestamps, or "excel" for a spreadsheet's serial numbers.
        day_first: Whether 01/02/2024 is in February.
        where: `{column: value}`, which selects the rows of one series.
        ignore: Columns that have neither readings nor times, and are not keys of several series.
        **text_options: The `encoding`, `separator`, `header` and `decimal` of a text file. Each is inferred by default.

    Returns:
        The readings, with NaN for a missing value, and their times if the source has any.

    Raises:
        InvalidData: An argument or cell is invalid, the columns or dates are ambiguous, or there are several series.
        TooComplex: There are more than `limits.MAX_READINGS` readings.
    """
    for option in text_options.keys() - TEXT_OPTIONS:
        raise InvalidData(f"there is no option {option!r}; {suggest_name(option, ['time_format', *TEXT_OPTIONS])}")
    if not isinstance(where, Mapping | None):
        example = {"patient": "Ann"}
        raise InvalidData(t"{Parameter('where')} must map column names to values, such as {example}, got {where!r}")
    validate_time_format(time_format)
    if hasattr(source, "to_frame") and getattr(getattr(source, "index", None), "dtype", None) not in (None, "int64"):
        source, column = source.to_frame("value"), "value"
    if not is_path(source) and wrap_frame(source) is None:
        return to_readings(source)

    time_names, ignored_names, where = _list_names(time), _list_names(ignore), where or {}
    names = [column, *time_names, *ignored_names, *where]
    expected_columns = [name for name in names if isinstance(name, str) and not name.isdecimal()]
    table = open_table(source, expected_columns, TextFormat.from_options(text_options), allow_headerless=True)
    column_count, table = len(table.column_names), append_index_columns(table)
    first_chunk = next(chunks := table.iter_chunks(table.batch_size))
    if not len(first_chunk):
        raise InvalidData(f"{table.display_name} has no readings")
    if where:
        table = FilteredSource(table, {find_column(first_chunk, name): value for name, value in where.items()})
        first_chunk = next(chunks := table.iter_chunks(table.batch_size))
    ignored_columns = {find_column(first_chunk, name) for name in (*ignored_names, *where)}
    index_columns = range(column_count, len(table.column_names))
    stated_times = None if time is None else time_names
    columns = find_series_columns(first_chunk, column, stated_times, time_format, ignored_columns, index_columns)
    value_column, time_columns, has_numeric_times, other_columns = columns

    time_reader, key_validator = TimeReader(table, time_columns), SeriesKeyValidator(table, other_columns)
    value_parts, second_parts = [], []
    for chunk in chain([first_chunk], chunks):
        if chunk.start + len(chunk) > limits.MAX_READINGS:
            raise TooComplex(f"{table.display_name} has more than {limits.MAX_READINGS:,} readings")
        value_parts.append(read_float_column(chunk, value_column, MissingMarkers(None)))
        key_validator.add_chunk(chunk)
        if has_numeric_times:
            second_parts.append(read_float_column(chunk, time_columns[0], MissingMarkers(None)))
        elif time_columns:
            time_reader.add_chunk(chunk)
    values = np.concatenate(value_parts)
    if not time_columns:
        key_validator.validate_single_series(None, values)
        return Readings(values)

    if has_numeric_times:
        times = ParsedTimes(_scale_to_seconds(np.concatenate(second_parts)))
    else:
        try:
            times = time_reader.parse_times(time_format, day_first)
        except InvalidData as error:
            raise InvalidData(t"{error}. {_UNTIMED_HINT}") from None
    key_validator.validate_single_series(times.values, values)
    is_elapsed = has_numeric_times or is_duration_type(first_chunk.get_cells(time_columns[0]))
    if times.values.dtype.kind == "f" and not is_elapsed:
        _validate_one_day(times.values, time_reader)
    return _build_readings(values, times, table, time_columns)


def _list_names(names: object) -> list[ColumnName]:
    if names is None or names is False:
        return []
    return list(names) if isinstance(names, Collection) and not isinstance(names, str) else [str(names)]


def _scale_to_seconds(times: FloatArray) -> FloatArray:
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        if np.nanmin(times, initial=np.inf) > _YEAR_5000_SECONDS:
            times = times / 1000
    return times


def _validate_one_day(seconds: FloatArray, time_reader: TimeReader) -> None:
    """Raise if times of day without dates may span several days, in which case they do not order the readings."""
    rows = np.flatnonzero(~np.isnan(seconds))
    steps = np.diff(seconds[rows])
    is_descending = (steps < 0).sum() >= max(_MIN_DESCENDING_STEPS, int((steps > 0).sum()))
    forward_steps = -steps if is_descending else steps
    is_invalid = (forward_steps <= -_MAX_JITTER_SECONDS) | (steps < -_HALF_DAY_SECONDS)
    if not is_invalid.any() and (forward_steps < 0).sum() > _MAX_JITTER_FRACTION * len(steps):
        is_invalid = forward_steps < 0
    if is_invalid.any():
        hint = t"add their dates, or sort the rows if they are of one day. {_UNTIMED_HINT}"
        row = int(rows[is_invalid.argmax() + 1])
        raise time_reader.build_error(row, t"is out of order, so the times may pass midnight; {hint}")


def _build_readings(
    values: FloatArray, times: ParsedTimes, table: TableSource, time_columns: Sequence[int]
) -> Readings:
    """Drop the rows that have neither a reading nor a time, and attach the zone or the UTC offsets."""
    has_time = ~np.isnan(times.values)
    rows = slice(None) if has_time.all() else has_time
    if rows is has_time and (is_untimed := ~has_time & ~np.isnan(values)).any():
        names = " or ".join(repr(table.column_names[column]) for column in time_columns)
        location = table.describe_row_location(int(is_untimed.argmax()))
        raise InvalidData(f"{location}, column {names}: the reading has no time")
    if times.zone:
        return Readings(values[rows], pd.DatetimeIndex(times.values[rows], tz="UTC").tz_convert(times.zone))
    utc_offsets = None if times.utc_offsets is None else times.utc_offsets[rows]
    return Readings(values[rows], times.values[rows], utc_offsets=utc_offsets)

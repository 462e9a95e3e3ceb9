"""Finding and checking the dates or step numbers of a table's rows, and counting the steps that they skip."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.data.columns.date_formats import Dates, TieBreaker
from bayeswatch.data.columns.datetime_parser import TimeReader, validate_time_format
from bayeswatch.data.columns.number_parser import parse_floats
from bayeswatch.data.columns.time_columns import ColumnKind, classify_column, list_time_columns
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.dataframes import PandasSource
from bayeswatch.errors import Argument, InvalidData, Message, Parameter

Every = str | float | timedelta | None
Times = NDArray[Any]
"""Dates, times of day, or numbers."""

STEP_NUMBER_NAME = re.compile(
    r"(?i)\s*(t|ts|date|time|datetime|timestamp|(step|second|minute|hour|day|week|month|year)s?)\s*"
)
HEAD_ROW_COUNT = 200
_BY_ROW_HINT = Message(t", or give {Argument('every', 'row')} to take each row as the next step")
_DAY_SECONDS = 86_400
_UNIT_SECONDS = frozendict(D=_DAY_SECONDS, h=3600, min=60)


class TimingOptions(NamedTuple):
    """The options that say how the times of rows relate to steps."""

    every: Every = None
    time_format: str | None = None


class StepOrder(NamedTuple):
    """The rows of a table, grouped into sequences."""

    rows: IntArray | slice
    steps: IntArray
    """For each of `rows`, its number within its sequence."""
    locate: Callable[[int], str]
    """Describes an entry of `rows` for an error message."""


class StepStrides(NamedTuple):
    counts: IntArray | None = None
    """The number of steps from the previous row to each row. None means that all are 1."""
    time_columns: Sequence[str] = ()


class _TimeSource(NamedTuple):
    description: str
    values: NDArray[Any]
    """Timestamps, times of day as timedeltas, or step numbers. With `error`, codes that are equal for equal cells."""
    columns: Sequence[str] = ()
    is_date_part: bool = False
    """Whether these are only the dates of rows whose times of day are in another column."""
    error: InvalidData | None = None
    """Why cells that look like times could not be parsed."""


def _list_time_sources(
    table: TableSource, unused_names: Collection[str], time_format: str | None, break_tie: TieBreaker
) -> Iterator[_TimeSource]:
    """Yield each candidate among the index levels and the columns in `unused_names`, reading it lazily."""
    index: Any = table.content.index if isinstance(table, PandasSource) else None
    is_default_index = index is None or (isinstance(index, pd.RangeIndex) and index.name is None)
    for level in () if is_default_index else map(index.get_level_values, range(index.nlevels)):
        times = level.to_timestamp() if isinstance(level, pd.PeriodIndex) else level
        if isinstance(times, pd.DatetimeIndex):
            yield _TimeSource("the index", (times.tz_convert(None) if times.tz else times).to_numpy())
        elif times.dtype.kind not in "iufb" or STEP_NUMBER_NAME.fullmatch(str(times.name)):
            level_table = PandasSource(times.to_frame(index=False, name=str(times.name or "index")))
            for source in _read_columns(level_table, [0], time_format, break_tie):
                yield source._replace(description="the index", columns=())
    if columns := [column for column, name in enumerate(table.column_names) if name in unused_names]:
        yield from _read_columns(table, columns, time_format, break_tie)


def _read_columns(
    table: TableSource, columns: Sequence[int], time_format: str | None, break_tie: TieBreaker
) -> Iterator[_TimeSource]:
    head, row_count = next(table.iter_chunks(HEAD_ROW_COUNT)), table.batch_size
    kinds: dict[int, ColumnKind] = {column: classify_column(head, column) for column in columns}
    groups = list_time_columns(head, kinds)

    def read_group(group: Sequence[int], is_date_part: bool = False) -> _TimeSource:
        names, reader = [table.column_names[column] for column in group], TimeReader(table, group)
        description = f"the column{'s' * (len(names) > 1)} {' and '.join(map(repr, names))}"
        for chunk in table.iter_chunks(row_count):
            reader.add_chunk(chunk)
        try:
            values = reader.parse_times(time_format, None, break_tie).values
        except InvalidData as error:
            return _TimeSource(description, reader.encode_cells(), names, is_date_part, error)
        if values.dtype.kind == "f":
            values = np.rint(values * 1e6).astype("timedelta64[us]")
        return _TimeSource(description, values, names, is_date_part)

    for column, kind in kinds.items():
        name, column_groups = table.column_names[column], [group for group in groups if group[0] == column]
        for group in column_groups:
            if kind == "date" and len(group) > 1:
                yield read_group([column], is_date_part=True)
            yield read_group(group)
        if column_groups or kind not in ("number", "text"):
            continue
        if time_format is not None and (source := read_group([column])).error is None:
            yield source
        elif STEP_NUMBER_NAME.fullmatch(name):
            chunks = table.iter_chunks(row_count)
            parts = [parse_floats(chunk, column, chunk.get_cells(column)).values for chunk in chunks]
            yield _TimeSource(f"the column {name!r}", np.concatenate(parts), [name])


def compute_strides(
    table: TableSource | None, unused_names: Collection[str], timing: TimingOptions, order: StepOrder
) -> StepStrides:
    """Count the steps between the rows of `table`, taken in `order`.

    Any time source among the index and the columns in `unused_names` is accepted if it is consistent with the steps,
    because the others may date something else.
    """
    (every, time_format), steps = timing, order.steps
    validate_time_format(time_format)
    if is_by_row(every):
        return StepStrides()
    step_length, is_duration = (0.0, False) if every is None else _parse_step_length(every)
    # Where the order of day and month is ambiguous, the default is the order that skips the fewest steps.
    break_tie = _select_if_equally_spaced if is_duration else partial(min, key=_measure_irregularity)
    messages, has_times = [], False
    for source in _list_time_sources(table, unused_names, time_format, break_tie) if table else ():
        if not steps.any():
            return StepStrides()
        is_timed = source.error is not None or source.values.dtype.kind in "mM"
        has_times |= is_timed
        if step_length and is_timed != is_duration:
            continue
        result = _check_source(source, order, step_length)
        if isinstance(result, StepStrides):
            return result
        messages += [result] if result and not source.is_date_part else []
    if messages:
        raise InvalidData(messages[0])
    if step_length and len(steps):
        needed = "dates" if is_duration else "numbers under a name such as 'step', 'day' or 'week'"
        raise InvalidData(t"{Argument('every', every)} needs the rows' {needed}, in the index or a column not ignored")
    if time_format is not None and not has_times:
        name = Parameter("time_format")
        raise InvalidData(t"{name} is {time_format!r}, which fits no column that is neither a variable nor ignored")
    return StepStrides()


def _check_source(source: _TimeSource, order: StepOrder, requested_length: float) -> StepStrides | Message | None:
    """Return the strides that `source` gives for steps of `requested_length`, or the reason why it gives none.

    A `requested_length` of 0 selects the median interval. The result is None if the values are not the rows' times.
    """
    times, steps, later = source.values[order.rows], order.steps, np.flatnonzero(order.steps)
    earlier = later - 1
    if source.error is not None:
        is_varying = (times[earlier] != times[later]) & (times[earlier] > 0) & (times[later] > 0)
        return Message(source.error, _BY_ROW_HINT) if requested_length or is_varying.any() else None
    if source.is_date_part and 0 < requested_length < _DAY_SECONDS:
        return None
    if not requested_length and 0 < 2 * np.isnan(times).sum() <= len(times):
        # Rows without a time are steps too, so the times on either side of them must be that many steps apart.
        rows = np.flatnonzero(~np.isnan(times))
        is_same_sequence = np.diff(rows) == np.diff(steps[rows])
        earlier, later = rows[:-1][is_same_sequence], rows[1:][is_same_sequence]
    intervals, kind = _compute_intervals(times[earlier], times[later]), times.dtype.kind
    if kind == "m":
        intervals[intervals < -_DAY_SECONDS / 2] += _DAY_SECONDS
    if not requested_length and not _is_time_axis(intervals, kind == "M"):
        return None
    step_length = requested_length or _compute_median_interval(intervals / (later - earlier))
    counts = np.round(intervals / step_length)
    is_invalid = ~(counts >= 1) if requested_length else abs(counts - (later - earlier)) > 0
    if requested_length and not is_invalid.any():
        strides = np.ones(len(steps), np.int64)
        strides[later] = counts.clip(max=2**31)
        return StepStrides(strides, source.columns)
    may_skip_weekends = kind == "M" and not requested_length
    if not is_invalid.any() or (may_skip_weekends and _are_working_days(times[earlier], times[later])):
        return StepStrides(None, source.columns)
    index = int(np.argmax(intervals <= 0 if (intervals <= 0).any() else is_invalid))
    row, interval = later[index], intervals[index]
    if row - earlier[index] > 1:
        row, interval = earlier[index] + 1, np.nan
    problem = _describe_interval_error(source.description, interval, step_length, kind)
    return Message(t"{order.locate(int(row))}: {problem}")


def extend_index(index: Any, extra_count: int, every: Every) -> Any:
    """Return a pandas `index` of evenly spaced times or integers with `extra_count` more labels. Otherwise None."""
    row_count = len(index) + extra_count
    seconds, is_time = (0.0, False) if every is None or is_by_row(every) else _parse_step_length(every)
    if isinstance(index, pd.DatetimeIndex) and is_time:
        # A step of several calendar days keeps the time of day across a daylight saving change.
        step = pd.Timedelta(seconds=seconds)
        interval: Any = step if step % pd.Timedelta(days=1) else pd.DateOffset(days=step.days)
        return index.append(pd.date_range(index[-1], periods=extra_count + 1, freq=interval, name=index.name)[1:])
    if isinstance(index, pd.PeriodIndex) and index.equals(pd.period_range(index[0], periods=len(index))):
        return pd.period_range(index[0], periods=row_count, name=index.name)
    if isinstance(index, pd.DatetimeIndex) and (frequency := index.freq or (len(index) > 2 and pd.infer_freq(index))):
        return pd.date_range(index[0], periods=row_count, freq=frequency, name=index.name)
    if index.dtype.kind in "iu" and len(intervals := np.unique(np.diff(index))) < 2 and (intervals > 0).all():
        interval = int(intervals.max(initial=1))
        return pd.RangeIndex(index[0], int(index[0]) + row_count * interval, interval, name=index.name)
    return None


def is_by_row(every: Every) -> bool:
    """Return whether `every` says that each row is the next step, whatever its time."""
    return isinstance(every, str) and every == "row"


def _is_time_axis(intervals: FloatArray, is_dated: bool) -> bool:
    """Return whether dates vary, or numbers are strictly monotonic. Other numbers may be the days of a week."""
    return bool(np.nansum(abs(intervals)) > 0 if is_dated else (intervals > 0).all() or (intervals < 0).all())


def _parse_step_length(every: Any) -> tuple[float, bool]:
    """Return the length of a step, and whether it is a duration in seconds."""
    with suppress(ValueError, TypeError):
        if not isinstance(every, np.timedelta64) and 0 < float(every) < np.inf:
            return float(every), False
    with suppress(ValueError, OverflowError):
        if isinstance(every, str | timedelta | np.timedelta64) and (seconds := pd.Timedelta(every).total_seconds()) > 0:
            return seconds, True
    raise InvalidData(f'every must be the length of a step, such as "15min", "7D" or 1, or else "row", got {every!r}')


def _compute_intervals(before: Times, after: Times) -> FloatArray:
    return np.asarray((after - before) / (np.timedelta64(1, "s") if after.dtype.kind in "mM" else 1))


def _compute_median_interval(intervals: FloatArray) -> float:
    positive = intervals[intervals > 0]
    return float(np.quantile(positive, 0.5, method="lower")) if len(positive) else 1.0


def _are_working_days(before: Times, after: Times) -> bool:
    """Return whether the dates skip only weekends, and more than one, which is unlikely to be chance."""
    first, second = before.astype("M8[D]"), after.astype("M8[D]")
    if not (np.is_busday(first) & np.is_busday(second)).all():
        return False
    return bool((np.busday_count(first, second) == 1).all() and (second - first > np.timedelta64(1, "D")).sum() > 1)


def _describe_interval_error(name: str, interval: float, step_length: float, dtype_kind: str) -> object:
    if np.isnan(interval):
        return f"{name} has no time here or in the row before, so the step is not known; fill it in"
    if interval <= 0:
        problem = f"by {name}, it is {'earlier than' if interval else 'at the same time as'} the row before it"
        hint = t"put the rows in order of time and name the column that tells sequences apart in {Argument('sequence')}"
        return t"{problem}; {hint}{_BY_ROW_HINT}"
    is_timed = dtype_kind in "mM"
    actual, step = (_format_duration(value) if is_timed else f"{value:g}" for value in (interval, step_length))
    mismatch = f"by {name}, it is {actual} after the row before it, but a step is {step}"
    if interval < step_length:
        return t"{mismatch}; resample to one row a step, state a shorter step in {Argument('every')}{_BY_ROW_HINT}"
    every = Argument("every", step if is_timed else int(step) if step.isdigit() else float(step))
    return t"{mismatch}; give {every} to count the steps that have no row{_BY_ROW_HINT}"


def _format_duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNIT_SECONDS.items() if seconds > 0.9 * size), ("s", 1))
    return f"{round(seconds / size, 6 if size == 1 else 1):g}{unit}"


def _select_if_equally_spaced(candidates: Sequence[Dates]) -> Dates | None:
    """Return dates only if every order of day and month gives the same intervals, so that skips can be counted."""
    first, *others = candidates
    return first if all(np.array_equal(np.diff(first), np.diff(dates)) for dates in others) else None


def _measure_irregularity(dates: Times) -> tuple[int, float]:
    """Return the number of intervals that are not one median step long, and the total span in seconds."""
    intervals = _compute_intervals((distinct := np.unique(dates))[:-1], distinct[1:])
    strides = np.round(intervals / _compute_median_interval(intervals))
    return int(np.count_nonzero(strides != 1)), float(np.nansum(intervals))

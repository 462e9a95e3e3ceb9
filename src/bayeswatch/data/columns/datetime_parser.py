"""Parsing the times of a table's rows: dates, times of day and UTC offsets, in one column or several."""

import re
from collections.abc import Sequence
from string.templatelib import Template
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.array_types import FloatArray
from bayeswatch.data.columns.date_formats import ISO_FORMAT, Dates, ErrorBuilder, TieBreaker, infer_dates, parse_dates
from bayeswatch.data.columns.time_zones import AM_PM_PATTERN, SPACE_PATTERN, ZONE_PATTERN, compute_offsets, split_zones
from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_values import Cells, factorise_cells, is_arrow, to_clean_text, to_mask
from bayeswatch.errors import Argument, InvalidData, Parameter

SPREADSHEET_FORMAT = "excel"
"""The `time_format` of a spreadsheet's serial numbers, which count days."""

_CLOCK_FIELDS = (
    r"(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    rf"(?:{SPACE_PATTERN}?(?P<meridiem>{AM_PM_PATTERN}))?"
)
_TIMESTAMP_FIELDS = rf"^(?:(?P<date>[^:]*?)(?:[ ,T_]+|$))??(?:{_CLOCK_FIELDS}(?P<suffix>[ ,][^:]*)?)?$"
CLOCK_PATTERN = rf"^{_CLOCK_FIELDS}(?: ?{ZONE_PATTERN})?$"
MIDNIGHT_PATTERN = r"[ T]+(0?0:00(:00(\.0+)?)?|12:00(:00)? ?[Aa][Mm])$"
_ISO_TIMESTAMP = re.compile(r"\d{4}([-/.]\d\d?){1,2}([ T]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?|\d{8}(T[\d:.]+)?")
_COMPACT_FORMATS = {12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")
_SECONDS_PER_DAY = 86_400
_SAMPLE_SIZE = 200


class ParsedTimes(NamedTuple):
    """One time per row."""

    values: NDArray[Any]
    """Timestamps, in UTC if they have a zone or offsets, or seconds if there are no dates. NaT or NaN if missing."""
    utc_offsets: FloatArray | None = None
    """Seconds east of UTC, for text that states them."""
    zone: str | None = None
    """The time zone of a typed column."""


def is_date_type(cells: Cells) -> bool:
    return is_arrow(cells) and bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def is_duration_type(cells: Cells) -> bool:
    return is_arrow(cells) and bool(pa.types.is_duration(cells.type))


def validate_time_format(time_format: object) -> None:
    if time_format is None or time_format in (ISO_FORMAT, SPREADSHEET_FORMAT):
        return
    if not isinstance(time_format, str) or "%" not in time_format:
        cause = "must be a strptime format such as '%d/%m/%Y %H:%M', or 'excel'"
    elif re.search("%[dmbBj]", time_format) and not re.search("%[YyG]", time_format):
        cause = "has no year, so the order of the dates is unknown"
    elif "%d" in time_format and not re.search("%[mbB]", time_format):
        cause = "has a day (%d) but no month (%m; %M is the minute)"
    elif ("%I" in time_format) != ("%p" in time_format):
        cause = "must have either %H, or %I with %p"
    else:
        return
    raise InvalidData(t"{Parameter('time_format')} {cause}, got {time_format!r}")


class TimeReader:
    """Collects the cells of the time columns chunk by chunk, since one format must fit all of them.

    The cells of several `columns`, such as a date and a time of day, are joined by spaces.
    """

    def __init__(self, table: TableSource, columns: Sequence[int]) -> None:
        self._table, self._columns = table, columns
        self._parts: list[Any] = []
        self._zone: str | None = None

    def add_chunk(self, chunk: TableChunk) -> None:
        first, *others = map(chunk.get_cells, self._columns)
        if is_date_type(first):
            self._zone = getattr(first.type, "tz", None)
        if not others:
            self._parts.append(first if is_date_type(first) or is_duration_type(first) else to_clean_text(first))
            return
        # Spreadsheets and pandas write a date column with the time 00:00:00.
        texts = [pc.replace_substring_regex(_format_cells(first), MIDNIGHT_PATTERN, ""), *map(_format_cells, others)]
        self._parts.append(_join_texts(*texts))

    def parse_times(
        self, time_format: str | None, day_first: bool | None, break_tie: TieBreaker | None = None
    ) -> ParsedTimes:
        """Parse all the rows. `break_tie` is consulted if the order of day, month and year is ambiguous."""
        cells = pa.concat_arrays(self._parts) if len(self._parts) > 1 else self._parts[0]
        self._parts = [cells]
        if is_duration_type(cells):
            return ParsedTimes(np.asarray(cells) / np.timedelta64(1, "s"))
        if is_date_type(cells):
            return ParsedTimes(np.asarray(cells.cast(pa.timestamp("us"), safe=False)), zone=self._zone)
        local_texts, zones = split_zones(cells)
        local_times = _parse_local_times(local_texts, time_format, day_first, self.build_error, break_tie)
        if zones is None and self._zone and local_times.dtype.kind == "M":
            zones = pc.if_else(cells.is_valid(), self._zone, None)
        if zones is None:
            return ParsedTimes(local_times)
        _reject_rows(zones.is_null(), cells, "has no UTC offset, but other rows have one", self.build_error)
        offsets = compute_offsets(zones, local_times)
        _reject_rows(np.isnan(offsets), cells, "has no single UTC offset; write one, such as +01:00", self.build_error)
        if local_times.dtype.kind == "f":
            return ParsedTimes(local_times - offsets)
        return ParsedTimes(local_times - _to_timedelta(offsets), offsets, self._zone)

    def encode_cells(self) -> NDArray[np.intp]:
        """Return a code per row that is equal for equal cells and 0 for missing ones. Call `parse_times` first."""
        return factorise_cells(self._parts[0]).value_indices

    def build_error(self, row: int, message: str | Template) -> InvalidData:
        """Return the error for `row`, in which `message` follows the cell's text. Call `parse_times` first."""
        names = " and ".join(repr(self._table.column_names[column]) for column in self._columns)
        location = f"{self._table.describe_row_location(row)}, column{'s' * (len(self._columns) > 1)} {names}"
        return InvalidData(t"{location}: {str(self._parts[0][row].as_py())[:100]!r} {message}")


def _format_cells(cells: Cells) -> Any:
    """Return `cells` as text, with typed dates in their local time."""
    if is_date_type(cells):
        cells = (pc.local_timestamp(cells) if getattr(cells.type, "tz", None) else cells).cast(pa.large_string())
    elif is_duration_type(cells):
        cells = cells.cast(pa.duration("us"), safe=False)
    return to_clean_text(cells)


def _join_texts(*texts: Any) -> Any:
    return pc.binary_join_element_wise(*texts, pa.scalar(" ", pa.large_string()))


def _reject_rows(is_invalid: Any, texts: Any, message: str | Template, build_error: ErrorBuilder) -> None:
    """Raise for the first row that is invalid and not missing."""
    if (rows := np.flatnonzero(np.asarray(is_invalid) & to_mask(texts.is_valid()))).size:
        raise build_error(int(rows[0]), message)


def _to_timedelta(seconds: FloatArray) -> NDArray[np.timedelta64]:
    return np.rint(seconds * 1e6).astype("timedelta64[us]")


def _parse_serial_dates(texts: Any, build_error: ErrorBuilder) -> Dates:
    is_number = pc.match_substring_regex(texts, r"^\d{5}([.,]\d+)?$")
    _reject_rows(~to_mask(is_number), texts, "is not a spreadsheet's serial number", build_error)
    days = np.asarray(pc.replace_substring(texts, ",", ".").cast(pa.float64()))
    return _SPREADSHEET_EPOCH + _to_timedelta(np.round(days * _SECONDS_PER_DAY, 3))


def _parse_local_times(
    texts: Any, time_format: str | None, day_first: bool | None, build_error: ErrorBuilder, break_tie: TieBreaker | None
) -> NDArray[Any]:
    """Return timestamps, or seconds since midnight if `texts` are times of day."""
    local_format = re.sub(r" ?(UTC|GMT)?%:?[zZ]| ?(?<!%)(UTC|GMT|Z)$", "", time_format or "") or _find_iso_format(texts)
    mismatch = f"does not match the format {time_format!r}"
    if time_format is None:
        mismatch = "is not a date in the column's format, ISO 8601; correct it"
    if local_format == ISO_FORMAT or re.search("%[HIM]", local_format):
        # The ISO parser would take any four digits for a year.
        is_long_enough = pc.greater_equal(pc.binary_length(texts), len("yyyy-mm") if local_format == ISO_FORMAT else 0)
        dates = parse_dates(pc.if_else(is_long_enough, texts, None), local_format)
        _reject_rows(np.isnat(dates), texts, mismatch, build_error)
        if local_format == ISO_FORMAT or re.search("%[YyG]", local_format):
            return dates
        return np.asarray((dates - dates.astype("datetime64[D]")) / np.timedelta64(1, "s"))

    # The format covers the date alone. Its few distinct values are parsed once each.
    date_texts, seconds = _split_clocks(texts, build_error)
    encoded = date_texts.dictionary_encode()
    if encoded.dictionary[:2].to_pylist() in ([], [""]) and not local_format:
        return seconds
    if pc.all(pc.match_substring_regex(texts.drop_null()[:1], CLOCK_PATTERN)).as_py() and not local_format:
        _reject_rows(to_mask(pc.not_equal(date_texts, "")), texts, "is not a time of day", build_error)
    _reject_rows(seconds > _SECONDS_PER_DAY, texts, "has an hour above 24", build_error)
    codes = np.asarray(encoded.indices.fill_null(-1))

    def build_date_error(code: int, message: str | Template) -> InvalidData:
        return build_error(int((codes == code).argmax()), message)

    if local_format == SPREADSHEET_FORMAT:
        dates = _parse_serial_dates(encoded.dictionary, build_date_error)
    elif local_format:
        dates = parse_dates(encoded.dictionary, local_format)
        _reject_rows(np.isnat(dates), encoded.dictionary, mismatch, build_date_error)
    else:
        dates = infer_dates(encoded.dictionary.to_pylist(), day_first, build_date_error, break_tie)
    return np.append(dates, np.datetime64("NaT", "us"))[codes] + _to_timedelta(seconds)


def _find_iso_format(texts: Any) -> str:
    """Return the format of the first cells if they are ISO 8601, with or without punctuation, or else ''."""
    sample = texts.drop_null()[:_SAMPLE_SIZE].to_pylist()
    if sample and sample[0].isdecimal() and len(sample[0]) in _COMPACT_FORMATS:
        return _COMPACT_FORMATS[len(sample[0])]
    is_iso = [bool(_ISO_TIMESTAMP.fullmatch(text)) for text in sample]
    return ISO_FORMAT if sample and (all(is_iso) or (is_iso[0] and sample[0][:8].isdecimal())) else ""


def _split_clocks(texts: Any, build_error: ErrorBuilder) -> tuple[Any, FloatArray]:
    """Return `texts` without their times of day, and those in seconds: 0 if there is none, NaN for a missing cell."""
    fields = pc.extract_regex(texts, _TIMESTAMP_FIELDS)
    hint = t"write it as 2024-01-31 13:05:00, or state its format with {Argument('time_format')}"
    _reject_rows(fields.is_null(), texts, t"is not a date or a time of day; {hint}", build_error)
    hours, minutes, seconds = (
        np.asarray(pc.replace_substring(pc.utf8_lpad(pc.struct_field(fields, name), 1, "0"), ",", ".").cast("float64"))
        for name in ("hour", "minute", "second")
    )
    meridiem = pc.struct_field(fields, "meridiem")
    is_am, is_pm = (to_mask(pc.starts_with(pc.ascii_lower(meridiem), letter)) for letter in "ap")
    _reject_rows(is_am & (hours > 12), texts, "has an hour above 12 with AM", build_error)
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    date_texts = pc.utf8_trim(_join_texts(pc.struct_field(fields, "date"), pc.struct_field(fields, "suffix")), " ,")
    return date_texts, 3600 * hours + 60 * minutes + seconds

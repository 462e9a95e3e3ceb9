"""Detecting the separator and the header from the first lines of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from bayeswatch.data.missing_values import NA_SPELLINGS
from bayeswatch.data.tables.column_names import normalise_name
from bayeswatch.data.tables.text_format import TextFormat
from bayeswatch.errors import Argument, InvalidData, format_names

SEPARATORS = "\t;|,"
"""In order of preference, since a comma may also be a decimal mark."""
_GROUPED_NUMBER = re.compile(r"\s*[-+−]?\d{1,3}( \d{3})*([.,]\d+)?\s*")
_QUOTED_OR_DECIMAL = re.compile(r'"[^"]*"|(?<!\S)[-+]?\d+,\d+(?!\S)')
_DECIMAL_COMMA = re.compile(r"[^,\t;|]*|\s*[-+]?\d+,\d+\s*")
_NUMBER_OR_TIME = re.compile(r"[-+−]?[.,]?\d[-+\d.,:/ eETZ]*|[-+]?inf")
_YEAR = re.compile(r"(19|20)\d\d")
_THREE_DIGITS = re.compile(r"\d{3}")


class CsvDialect(NamedTuple):
    separator: str
    column_names: list[str]
    is_headerless: bool
    data_start: int
    """The number of lines before the first row of data."""
    field_count: int
    """The modal number of fields in a row, including empty ones after the last column."""
    is_double_spaced: bool
    """Whether an empty line follows every row."""

    def is_missing_row(self, line: str) -> bool:
        """Return whether a blank line is a row of empty cells: it has separators, or the file has a single column."""
        return _is_empty_row(line, self.separator) or (self.field_count == 1 and not self.is_double_spaced)


class _CsvRecord(NamedTuple):
    """The cells of one row, which spans the line indices from `start` to below `end`."""

    cells: list[str]
    start: int
    end: int

    @property
    def width(self) -> int:
        """The number of cells, without trailing blank ones."""
        return next((count for count in range(len(self.cells), 0, -1) if self.cells[count - 1]), 0)

    @property
    def is_data(self) -> bool:
        return any(map(_NUMBER_OR_TIME.fullmatch, self.cells)) or NA_SPELLINGS.issuperset(filter(None, self.cells))


class _HeaderFinder:
    """Scores records by the number of expected column names that they hold."""

    def __init__(self, expected_columns: Collection[str]) -> None:
        self._normalise_cell = cache(_normalise_header_cell)
        self._keys = set(map(self._normalise_cell, expected_columns)) - {None}

    def count_matches(self, record: _CsvRecord) -> int:
        return len(self._keys.intersection(map(self._normalise_cell, record.cells))) if self._keys else 0

    def count_best_matches(self, records: list[_CsvRecord]) -> int:
        return max(map(self.count_matches, records), default=0)


def _normalise_header_cell(cell: str) -> str | None:
    """Return the key of a name without its formula escape, or None for a number, which could match a data row."""
    return None if _NUMBER_OR_TIME.fullmatch(cell) else normalise_name(cell.lstrip("'"))


def detect_dialect(
    lines: list[str], expected_columns: Collection[str], allow_headerless: bool, text_format: TextFormat
) -> CsvDialect | None:
    """Infer what `text_format` does not state, from `expected_columns` or else from the shape of `lines`.

    With `allow_headerless`, a first row of numbers or times is data. Returns None for an empty file.
    """
    finder = _HeaderFinder(expected_columns)
    separator = text_format.separator
    if directive := re.fullmatch(r'"?sep=([ -~\t])"?[,;\s]*', lines[0], re.IGNORECASE):
        lines, separator = ["", *lines[1:]], separator or directive[1]
    separator = separator or _find_separator(lines, finder, text_format.decimal)
    records = _split_on_spaces(lines) if separator == " " else list(_iter_records(lines, separator))
    if not records:
        return None
    if text_format.header is None:
        first = max(records, key=finder.count_matches)
        has_header = bool(finder.count_matches(first))
        if not has_header:
            non_blank = [record for record in records if record.width] or records
            first = _skip_title(non_blank, allow_headerless)
            has_header = not (allow_headerless and first.is_data)
            if not has_header and first is non_blank[0]:
                first = records[0]  # The first readings may be missing.
    else:
        first = next((record for record in records if not lines[record.start].startswith("# ")), records[0])
        has_header = text_format.header is True
    body = records[records.index(first) :]
    field_count = _find_modal_field_count(body)[0]
    is_double_spaced = len(body) > 2 and all(following.start > record.end for record, following in pairwise(body))
    if not has_header:
        width = max(1, *(record.width for record in body if len(record.cells) == field_count))
        names = [str(column + 1) for column in range(width)]
        if isinstance(text_format.header, tuple):
            names = [*text_format.header]
        data_start = first.start
        while text_format.header is not None and data_start and _is_empty_row(lines[data_start - 1], separator):
            data_start -= 1
        return CsvDialect(separator, names, True, data_start, max(field_count, len(names)), is_double_spaced)
    names = first.cells[: first.width]
    is_ambiguous = text_format.header is None and not allow_headerless and not finder.count_matches(first)
    if _has_row_names(body, lines):
        names, field_count = ["", *names], len(names) + 1
    elif is_ambiguous and _is_data_row(names, [record.cells for record in body[1:]], expected_columns):
        raise InvalidData(
            t"line {first.start + 1} seems to hold data, not column names: {format_names(names)}; give "
            t"{Argument('header', False)} to number the columns from 1, or {Argument('header', True)} if these are "
            t"their names"
        )
    return CsvDialect(separator, names, False, first.end, max(field_count, len(names)), is_double_spaced)


def _find_separator(lines: list[str], finder: _HeaderFinder, decimal: str | None) -> str:
    if _is_one_column_of_decimal_commas(lines, decimal):
        return ";"
    text = "".join(lines)
    candidates = {mark: list(_iter_records(lines, mark)) for mark in SEPARATORS if mark in text or mark == ","}

    def score_separator(separator: str) -> tuple[int, int]:
        field_count, agreeing_count = _find_modal_field_count(candidates[separator])
        return finder.count_best_matches(candidates[separator]), agreeing_count if field_count > 1 else 0

    separator = max(candidates, key=score_separator)
    if not any(len(record.cells) > 1 for record in candidates[separator]):
        separator = ","
    match_count, agreeing_count = score_separator(separator)
    # Spaces also occur inside cells, so they are the separator only if no other character splits the rows.
    is_unsplit = not agreeing_count or (separator == "," and all(map(_has_no_separating_comma, lines)))
    return " " if is_unsplit and _is_space_separated(lines, finder, match_count) else separator


def _has_no_separating_comma(line: str) -> bool:
    """Return whether each comma is inside quotes, or is the decimal mark of a number that spaces delimit."""
    return "," not in _QUOTED_OR_DECIMAL.sub("", line)


def _split_on_spaces(lines: list[str]) -> list[_CsvRecord]:
    """Return the space-separated records, without comment lines, whose words would be taken for cells."""
    return [record for record in _iter_records(lines, " ") if not lines[record.start].startswith("# ")]


def _is_space_separated(lines: list[str], finder: _HeaderFinder, other_match_count: int) -> bool:
    """Return whether spaces split the header and the rows alike, and match more names than another separator does."""
    records = _split_on_spaces(lines)
    if not records or all(_GROUPED_NUMBER.fullmatch(lines[record.start]) for record in records):
        return False
    match_count = finder.count_best_matches(records)
    if other_match_count and match_count <= other_match_count:
        return False
    width = median_high(record.width for record in records)
    body = records[records.index(max(records, key=finder.count_matches)) :]
    if not match_count and width > 2 and not any(mark in lines[records[-1].start] for mark in SEPARATORS):
        body = records[records.index(_skip_title(records, False)) :]
    return width > 1 and (body[0].width == width or _has_row_names(body, lines))


def _has_row_names(records: list[_CsvRecord], lines: list[str]) -> bool:
    """Return whether each row starts with a quoted, unique label that the header omits, as in R's `write.table`."""
    header, *rows = records
    return (
        len({row.cells[0] for row in rows}) == len(rows) > 0
        and all(len(row.cells) == len(header.cells) + 1 for row in rows)
        and any(row.cells[-1] for row in rows)
        and all(lines[record.start].startswith('"') for record in records)
    )


def _is_empty_row(line: str, separator: str) -> bool:
    return separator != " " and separator in line and is_blank(line, separator)


def is_blank(line: str, separator: str) -> bool:
    return not line.strip(f"{separator} \t\xa0\x1a")


def _iter_records(lines: list[str], separator: str) -> Iterator[_CsvRecord]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    start = 0
    with suppress(csv.Error):  # The wrong separator can make a field too long.
        for cells in reader:
            if not is_blank(lines[start], separator):
                yield _CsvRecord([cell.strip() for cell in cells], start, reader.line_num)
            start = reader.line_num


def _find_modal_field_count(records: list[_CsvRecord]) -> tuple[int, int]:
    """Return the most frequent number of fields, and the number of records that have it."""
    counts = Counter(len(record.cells) for record in records)
    return max(counts.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _is_one_column_of_decimal_commas(lines: list[str], decimal: str | None) -> bool:
    """Return whether lines such as 71,5 are single numbers, because of a one-name header or of `decimal`."""
    non_blank = [line for line in lines if line.strip()]
    if not any("," in line for line in non_blank) or not all(map(_DECIMAL_COMMA.fullmatch, non_blank)):
        return False
    return decimal == "," or (decimal is None and "," not in non_blank[0] and not non_blank[0].startswith("#"))


def _skip_title(records: list[_CsvRecord], allow_headerless: bool) -> _CsvRecord:
    """Return the first record that is not a title: one much narrower than the table, or narrower and above a blank."""
    width = median_high(record.width for record in records)
    for record, following in pairwise(records):
        is_followed_by_blank = following.start > record.end
        if allow_headerless and record.is_data:
            return record
        if record.width < width:
            is_title = is_followed_by_blank or 2 * sum(map(bool, record.cells)) <= width
        else:
            is_title = allow_headerless and width == 1 and is_followed_by_blank and not following.is_data
        if not is_title and not record.cells[0].startswith("# "):
            return record
    return records[-1]


def _is_data_row(cells: Sequence[str], rows_below: Sequence[Sequence[str]], expected_columns: Collection[str]) -> bool:
    """Return whether the candidate header `cells` has the types or the values of `rows_below`."""
    names = [cell for cell in cells if cell]
    if len(set(names)) == len(names) and set(names) <= set(expected_columns):
        return False
    numeric_cells, repeated_count = [], 0
    for index, cell in enumerate(cells):
        values = {row[index] for row in rows_below if index < len(row)} - {"", *NA_SPELLINGS}
        if not cell or cell in NA_SPELLINGS or not values:
            continue
        is_numeric = bool(_NUMBER_OR_TIME.fullmatch(cell))
        if all(bool(_NUMBER_OR_TIME.fullmatch(value)) != is_numeric for value in values):
            return False
        if _YEAR.fullmatch(cell) and not any(map(_THREE_DIGITS.match, values)):
            continue  # A year may name a column of other numbers.
        repeated_count += cell in values
        if is_numeric:
            numeric_cells.append(cell)
    is_repeated = 2 * repeated_count > len(names)
    if _is_numbering(numeric_cells) and (len(numeric_cells) > 2 or not is_repeated):
        return False
    return is_repeated or bool(numeric_cells)


def _is_numbering(cells: Sequence[str]) -> bool:
    """Return whether `cells` are evenly spaced integers, as are a frame's default column labels or a run of years."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    steps = {second - first for first, second in pairwise(map(int, cells))}
    return steps == {1} or (len(cells) > 3 and len(steps) == 1 and min(steps) > 0)

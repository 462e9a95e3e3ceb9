"""CSV and TSV files as tables whose cells are all text."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.csv as pacsv

from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_values import build_text_array
from bayeswatch.data.tables.csv_dialect import detect_dialect, is_blank
from bayeswatch.data.tables.csv_escaping import unescape_formulas
from bayeswatch.data.tables.file_streams import is_compressed, iter_line_blocks
from bayeswatch.data.tables.text_format import TextFormat
from bayeswatch.errors import Argument, InvalidData

_HEAD_LINES = 100
_CELL_BYTES, _LINE_NUMBER_BYTES = 6, 40
"""Size estimates: of a cell in the file, and of a row's line number in memory."""
_LONG_LINE_LENGTH, _MAX_LONG_LINES = 10_000, 8
"""A few long lines suffice to detect the dialect, and splitting each by every candidate separator is slow."""
_CHUNK_LINES = 2**15


class _ParsedLines(NamedTuple):
    columns: list[Any]
    line_numbers: Sequence[int]
    line_count: int
    """The number of lines that were consumed."""


class _ParsedChunk(NamedTuple):
    """A `TableChunk` without its table, since a reference cycle would delay freeing the cache."""

    content: Any
    start: int
    line_numbers: Sequence[int]


class CsvSource(TableSource):
    is_text = True

    def __init__(
        self, path: Path, names: Collection[str], text_format: TextFormat, allow_headerless: bool, keep_blank_rows: bool
    ) -> None:
        """Detect the dialect. The arguments are those of `open_table`, with `names` for `expected_columns`."""
        self.path, self.display_name = path, str(path)
        self._format, self._keep_blank_rows = text_format, keep_blank_rows
        head = list(islice(self._iter_lines(), _HEAD_LINES))
        long_lines = [index for index, line in enumerate(head) if len(line) > _LONG_LINE_LENGTH]
        head = head[: long_lines[_MAX_LONG_LINES]] if len(long_lines) > _MAX_LONG_LINES else head
        if "\0" in head[0]:
            hint = t"save it as CSV in UTF-8, or name its encoding with {Argument('encoding')}"
            raise InvalidData(t"{path} is not a text file; {hint}")
        try:
            dialect = detect_dialect(head, names, allow_headerless, text_format)
        except InvalidData as error:
            raise InvalidData(t"{path}: {error}") from None
        if dialect is None:
            raise InvalidData(f"{path} is empty, or has no header in its first {_HEAD_LINES} lines")
        self._dialect, self.is_headerless = dialect, dialect.is_headerless
        self.column_names = unescape_formulas(build_text_array(dialect.column_names)).to_pylist()
        self.has_trailing_empty_fields = dialect.field_count > len(self.column_names)
        self.default_decimal = "," if dialect.separator == ";" else "."
        self._cached_chunks: dict[int, list[_ParsedChunk]] = {}
        """The chunks of the last pass, keyed by its `max_rows`."""

    def _iter_lines(self) -> Iterator[str]:
        lines = chain.from_iterable(iter_line_blocks(self.path, self._format.encoding))
        return chain([next(lines).removeprefix("\ufeff")], lines)

    def _strip_trailing_blank_lines(self, lines: Iterator[str]) -> Iterator[list[str]]:
        """Batch `lines`, without the blank ones that spreadsheets leave below the data."""
        pending: list[str] = []
        while batch := list(islice(lines, _CHUNK_LINES)):
            end = len(batch)
            while end and is_blank(batch[end - 1], self._dialect.separator):
                end -= 1
            if end:
                yield pending + batch[:end]
                pending = []
            pending += batch[end:]

    def _is_skipped(self, blank_line: str) -> bool:
        return not (self._keep_blank_rows and self._dialect.is_missing_row(blank_line))

    def iter_fragments(self) -> Iterator[tuple[TableSource, int]]:
        yield self, self.path.stat().st_size // (1 if is_compressed(self.path) else _CELL_BYTES)

    def describe_location(self, chunk: TableChunk, row: int) -> str:
        return f"{self.display_name}, line {chunk.line_numbers[row]}"

    def iter_chunks(self, max_rows: int) -> Iterator[TableChunk]:
        cached, total_bytes = [], 0
        for parsed in self._cached_chunks.get(max_rows) or self._parse_chunks(max_rows):
            total_bytes += parsed.content.get_total_buffer_size() + _LINE_NUMBER_BYTES * len(parsed.line_numbers)
            cached.append(parsed)
            if total_bytes > self.cache_budget_bytes:
                cached.clear()
            yield TableChunk(self, *parsed)
        self._cached_chunks = {max_rows: cached}

    def _parse_chunks(self, max_rows: int) -> Iterator[_ParsedChunk]:
        remaining: Iterator[str] = islice(self._iter_lines(), self._dialect.data_start, None)
        if self._keep_blank_rows:
            remaining = chain.from_iterable(self._strip_trailing_blank_lines(remaining))
        names, start, first_line = self.column_names, 0, self._dialect.data_start + 1
        while lines := list(islice(remaining, min(max_rows, _CHUNK_LINES))):
            parsed = self._parse_with_arrow(lines, first_line) or self._parse_with_csv(lines, first_line, remaining)
            first_line += parsed.line_count
            if parsed.line_numbers:
                columns = list(map(unescape_formulas, parsed.columns)) if "'" in "".join(lines) else parsed.columns
                yield _ParsedChunk(pa.table(columns, names=names), start, parsed.line_numbers)
                start += len(parsed.line_numbers)
        if not start:
            yield _ParsedChunk(pa.table([build_text_array([])] * len(names), names=names), 0, ())

    def _parse_with_arrow(self, lines: list[str], first_line: int) -> _ParsedLines | None:
        """Parse `lines` if each is one row with the modal field count, or return None.

        Arrow is ten times as fast as `csv`, but reports no line numbers, and lets an unclosed quote absorb later rows.
        """
        separator, column_count = self._dialect.separator, len(self.column_names)
        empty_row, rows = '""' + separator * (self._dialect.field_count - 1), lines
        line_numbers: Sequence[int] = range(first_line, first_line + len(lines))
        if blanks := {index for index, line in enumerate(lines) if is_blank(line, separator)}:
            indices = [index for index, line in enumerate(lines) if index not in blanks or not self._is_skipped(line)]
            rows = [empty_row if index in blanks else lines[index] for index in indices]
            line_numbers = [first_line + index for index in indices]
        # An unclosed quote absorbs the final sentinel row, which the row count then reveals.
        text = "\n".join([*rows, empty_row, ""])
        if f'{separator} "' in text or (separator == " " and any(row[0] == " " or "  " in row for row in rows)):
            return None
        content, names = text.encode(), [str(field) for field in range(self._dialect.field_count)]
        types = dict.fromkeys(names, pa.large_string())
        try:
            table = pacsv.read_csv(
                pa.py_buffer(content),
                pacsv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(content), 2**30)),
                pacsv.ParseOptions(delimiter=separator),
                pacsv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
            )
        except pa.ArrowInvalid:
            return None
        surplus_columns = map(pc.utf8_trim_whitespace, table.columns[column_count:])
        if len(table) != len(rows) + 1 or any(pc.any(pc.not_equal(cells, "")).as_py() for cells in surplus_columns):
            return None
        return _ParsedLines(table.slice(0, len(rows)).columns[:column_count], line_numbers, len(lines))

    def _parse_with_csv(self, lines: list[str], first_line: int, remaining: Iterator[str]) -> _ParsedLines:
        """Parse any `lines`, reading on in `remaining` to finish a quoted cell. An error gives its line number."""
        separator, column_count = self._dialect.separator, len(self.column_names)
        terminated_lines = (f"{line}\n" for line in chain(lines, remaining))
        reader = csv.reader(terminated_lines, delimiter=separator, skipinitialspace=True, strict=True)
        rows, line_numbers = [], []
        while (index := reader.line_num) < len(lines):
            location = f"{self.display_name}, line {first_line + index}"
            try:
                cells = next(reader)
            except csv.Error as error:
                raise InvalidData(f"{location}: a quote is not closed where its cell ends ({error})") from error
            if is_blank(lines[index], separator):
                if self._is_skipped(lines[index]):
                    continue
                cells = [""] * column_count
            if len(cells) < column_count or "".join(cells[column_count:]).strip():
                raise self._build_length_error(location, len(cells))
            rows.append(cells)
            line_numbers.append(first_line + index)
        columns = [build_text_array([cells[column] or None for cells in rows]) for column in range(column_count)]
        return _ParsedLines(columns, line_numbers, reader.line_num)

    def _build_length_error(self, location: str, actual: int) -> InvalidData:
        expected, dialect = len(self.column_names), self._dialect
        source = t"other rows have" if self.is_headerless else t"the header on line {dialect.data_start} names"
        source = t"{Argument('header')} names" if isinstance(self._format.header, tuple) else source
        if actual < expected:
            return InvalidData(t"{location}: the row has only {actual} of the {expected} cells that {source}")
        hint = f"a cell that holds {dialect.separator!r} needs quotes"
        return InvalidData(t"{location}: the row has {actual} cells, but {source} {expected}; {hint}")

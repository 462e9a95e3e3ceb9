"""Streaming frames to a CSV, TSV or Parquet file."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.csv as pacsv
lazy import pyarrow.parquet as pq

from bayeswatch import limits
from bayeswatch.data.tables.base import Frame
from bayeswatch.data.tables.column_values import Cells, build_text_array, combine_chunks, is_arrow, to_text
from bayeswatch.data.tables.csv_dialect import SEPARATORS
from bayeswatch.data.tables.csv_escaping import escape_formulas
from bayeswatch.data.tables.factory import is_path, open_table
from bayeswatch.data.tables.file_streams import PARQUET_EXTENSIONS, get_format_extension, is_compressed, open_binary
from bayeswatch.errors import InvalidData
from bayeswatch.file_io import write_atomically

_ROWS_PER_TASK = 25_000
_SEPARATOR_BY_EXTENSION = {".csv": ",", ".tsv": "\t"}
_NEEDS_QUOTES = rf'["\r\n{SEPARATORS}]|^\s|\s$|^# |^(?i:sep=)'


def write_frames(frames: Iterable[Frame], target: str | os.PathLike[str] | BinaryIO) -> None:
    """Write frames with the same columns, without their index, to a path or as CSV to a binary stream.

    The path's extension gives the format, and the file is replaced atomically.
    """
    tables = _iter_arrow_tables(frames)
    if not is_path(target):
        _write_text(tables, target, ",")
        return
    path = Path(target).expanduser()
    extension = get_format_extension(path)
    if extension not in _SEPARATOR_BY_EXTENSION and (extension not in PARQUET_EXTENSIONS or is_compressed(path)):
        raise InvalidData(f"cannot tell the format of {path}; end its name with .csv, .tsv, .csv.gz or .parquet")
    try:
        with write_atomically(path) as temporary, open_binary(temporary, "wb") as stream:
            if extension in PARQUET_EXTENSIONS:
                _write_parquet(tables, stream)
            else:
                _write_text(tables, stream, _SEPARATOR_BY_EXTENSION[extension])
    except OSError as error:
        raise InvalidData(f"cannot write {path}: {error.strerror or error}") from error


def _iter_arrow_tables(frames: Iterable[Frame]) -> Iterator[Any]:
    for table in map(open_table, frames):
        for chunk in table.iter_chunks(table.batch_size):
            arrays = [_to_arrow_array(chunk.get_cells(column)) for column in range(len(table.column_names))]
            yield pa.table(arrays, names=table.column_names)


def _to_arrow_array(cells: Cells) -> Any:
    if isinstance(cells, pd.Categorical):
        names = build_text_array(cells.categories.tolist())
        return pa.DictionaryArray.from_arrays(cells.codes, names, mask=cells.codes < 0, ordered=bool(cells.ordered))
    if not is_arrow(cells):
        try:
            return pa.array(cells, from_pandas=True)
        except pa.ArrowException:  # Objects of mixed types.
            return to_text(cells)
    return pc.if_else(pc.is_nan(cells), None, cells) if pa.types.is_floating(cells.type) else cells


def _write_parquet(tables: Iterator[Any], stream: Any) -> None:
    first = next(tables, pa.table({}))
    # Later batches may have more categories than the first one's indices can count, or values where it had none.
    fields = [field.with_type(_widen_type(field.type)) for field in first.schema]
    with pq.ParquetWriter(stream, pa.schema(fields)) as writer:
        writer.write_table(first.cast(writer.schema))
        for table in tables:
            writer.write_table(table.cast(writer.schema))


def _widen_type(arrow_type: Any) -> Any:
    if pa.types.is_dictionary(arrow_type):
        return pa.dictionary(pa.int32(), _widen_type(arrow_type.value_type), arrow_type.ordered)
    return pa.large_string() if arrow_type in (pa.null(), pa.string_view()) else arrow_type


def _write_text(tables: Iterator[Any], stream: Any, separator: str) -> None:
    with ThreadPoolExecutor(limits.THREADS) as pool:
        for index, table in enumerate(tables):
            if not index:
                header = pa.table([[name] for name in table.column_names], table.column_names)
                stream.write(_format_csv(header, separator))
            slices = (table.slice(start, _ROWS_PER_TASK) for start in range(0, len(table), _ROWS_PER_TASK))
            for lines in pool.map(_format_csv, slices, repeat(separator)):
                stream.write(lines)


def _format_csv(table: Any, separator: str) -> Any:
    columns = [combine_chunks(cells) for cells in table.columns]
    encoded = {
        column: cells if pa.types.is_dictionary(cells.type) else to_text(cells).dictionary_encode()
        for column, cells in enumerate(columns)
        if not pa.types.is_primitive(cells.type) and not pa.types.is_decimal(cells.type)
    }
    # All columns' distinct texts are checked together, since Arrow compiles a pattern at every call.
    dictionaries = [to_text(cells.dictionary) for cells in encoded.values()]
    texts = escape_formulas(pa.concat_arrays([build_text_array([]), *dictionaries]))
    needs_quotes = pc.any(pc.match_substring_regex(texts, _NEEDS_QUOTES)).as_py()
    for column, cells in encoded.items():
        columns[column], texts = texts.take(cells.indices), texts[len(cells.dictionary) :]
    if all(cells.null_count for cells in columns):
        # A row of nothing but separators would be skipped as blank, so it gets a pair of quotes.
        is_empty_row = reduce(pc.and_, (cells.is_null() for cells in columns))
        if is_empty_row.true_count:
            columns[0], needs_quotes = pc.if_else(is_empty_row, "", to_text(columns[0])), True
    # Arrow quotes either every text or none.
    quoting = "needed" if needs_quotes else "none"
    options = pacsv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
    sink = pa.BufferOutputStream()
    pacsv.write_csv(pa.table(columns, names=[""] * len(columns)), sink, options)
    return sink.getvalue()

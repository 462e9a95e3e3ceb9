"""Opening the `data` argument, which may be a frame, a file or a directory, as a `TableSource`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TypeGuard

from bayeswatch import limits
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.csv_reader import CsvSource
from bayeswatch.data.tables.dataframes import wrap_frame
from bayeswatch.data.tables.directory import DirectorySource
from bayeswatch.data.tables.file_streams import PARQUET_EXTENSIONS, get_format_extension, translate_read_errors
from bayeswatch.data.tables.parquet import ParquetSource
from bayeswatch.data.tables.text_format import INFERRED_FORMAT, TextFormat
from bayeswatch.errors import InvalidData

_UNSUPPORTED_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods", ".numbers"], "is a workbook; save the sheet as CSV"),
    **dict.fromkeys([".zip", ".tar", ".7z"], "is an archive; unpack it first"),
    **dict.fromkeys([".json", ".jsonl", ".xml", ".feather", ".arrow"], "is not a CSV, TSV or Parquet file"),
}


def is_path(data: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(data, str | os.PathLike)


def is_directory(data: object) -> bool:
    return is_path(data) and os.fspath(data) != "" and os.path.isdir(os.path.expanduser(data))  # noqa: PTH111, PTH112


def open_table(
    data: object,
    expected_columns: Collection[str] = (),
    text_format: TextFormat = INFERRED_FORMAT,
    *,
    allow_headerless: bool = False,
    keep_blank_rows: bool = False,
) -> TableSource:
    """Open a frame, file or directory.

    Args:
        data: A frame, a path, or a `TableSource`, which is returned as it is.
        expected_columns: Names that help to locate a text file's header.
        text_format: What the user has stated about a text file.
        allow_headerless: Read a text file's first row as data if it has numbers or times.
        keep_blank_rows: Read a row of empty cells as missing values, instead of skipping it.
    """
    if isinstance(data, TableSource):
        return data

    def open_file(path: Path) -> TableSource:
        return open_table(path, expected_columns, text_format, keep_blank_rows=keep_blank_rows)

    table: TableSource | None
    if not is_path(data):
        table = wrap_frame(data)
    elif is_directory(data):
        table = DirectorySource.from_directory(Path(data).expanduser(), open_file)
    elif get_format_extension(path := _validate_file(Path(data))) in PARQUET_EXTENSIONS:
        table = ParquetSource(path)
    else:
        table = CsvSource(path, expected_columns, text_format, allow_headerless, keep_blank_rows)
    if table is None:
        hint = "call its collect() first" if hasattr(data, "collect") else "pandas.DataFrame(…) may convert it"
        expected = "a pandas, Polars or Arrow frame, or the path of a CSV, TSV or Parquet file"
        raise InvalidData(f"data must be {expected}, got {type(data).__name__}; {hint}")
    if (column_count := len(table.column_names)) > limits.MAX_COLUMNS:
        raise InvalidData(f"{table.display_name} has {column_count:,} columns; the limit is {limits.MAX_COLUMNS:,}")
    table.decimal = text_format.decimal
    return table


def _validate_file(path: Path) -> Path:
    """Return `path` with "~" expanded, if it is a regular file whose format is supported."""
    with translate_read_errors(path):
        path = path.expanduser()
        if not path.is_file():
            cause = "it is a pipe or a device, not a file" if path.exists() else "there is no such file"
            raise InvalidData(f"cannot read {path}: {cause}")
    if message := _UNSUPPORTED_FORMATS.get(get_format_extension(path)):
        raise InvalidData(f"{path} {message}")
    return path

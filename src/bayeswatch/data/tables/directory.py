"""A directory of files as one table, and its division into partitions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

lazy import pyarrow as pa

from bayeswatch import limits
from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.data.parallel.partitions import Partitions
from bayeswatch.data.tables.base import Frame, TableChunk, TableSource
from bayeswatch.data.tables.file_streams import PARQUET_EXTENSIONS, get_format_extension, translate_read_errors
from bayeswatch.errors import InvalidData, format_names
from bayeswatch.progress import report_progress

_TEXT_EXTENSIONS = (".csv", ".tsv")
_VERSIONED_FORMATS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json*": "an Iceberg"}
"""Table formats, keyed by a glob that matches in such a table's root directory."""
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _Fragment(TableSource):
    """A row range of one file, with the directory's columns in order. `partition_keys` come from the file's path."""

    def __init__(self, file: TableSource, partition_keys: Mapping[str, str | None], names: list[str]) -> None:
        self._file, self._partition_keys, self.column_names = file, partition_keys, names
        self.display_name, self.row_count, self.is_text = file.display_name, file.row_count, file.is_text
        self.default_decimal, self.decimal = file.default_decimal, file.decimal

    def iter_chunks(self, max_rows: int) -> Iterator[TableChunk]:
        for chunk in self._file.iter_chunks(max_rows):
            content = chunk.content
            for name, value in self._partition_keys.items():
                content = content.append_column(name, pa.repeat(pa.scalar(value, pa.large_string()), len(chunk)))
            content = content if content.column_names == self.column_names else content.select(self.column_names)
            line_numbers = chunk.line_numbers or range(chunk.start + 1, chunk.start + len(chunk) + 1)
            yield TableChunk(self, content, 0, line_numbers)

    def describe_location(self, chunk: TableChunk, row: int) -> str:
        return f"{self.display_name}, {'line' if self.is_text else 'row'} {chunk.line_numbers[row]}"


class DirectorySource(TableSource):
    """The concatenated rows of `fragments`, each of which is paired with its approximate cell count."""

    def __init__(self, display_name: str, fragments: Sequence[tuple[TableSource, int]]) -> None:
        self.display_name, self._fragments = display_name, fragments
        self.column_names, self.is_text = fragments[0][0].column_names, fragments[0][0].is_text
        self.row_count = None if self.is_text else sum(fragment.row_count or 0 for fragment, _ in fragments)

    @classmethod
    def from_directory(cls, directory: Path, open_file: Callable[[Path], TableSource]) -> DirectorySource:
        fragments: list[tuple[TableSource, int]] = []
        for path in _list_data_files(directory):
            file = open_file(path.absolute())
            pairs = _parse_partition_keys(path.relative_to(directory))
            keys = {name: value for name, value in pairs if name not in file.column_names}
            names = [*file.column_names, *keys]
            if fragments and (first := fragments[0][0]).column_names != names:
                _validate_columns(first, names, path)
            names = first.column_names if fragments else names
            fragments += [(_Fragment(part, keys, names), cell_count) for part, cell_count in file.iter_fragments()]
        return cls(str(directory), fragments)

    def iter_chunks(self, max_rows: int) -> Iterator[TableChunk]:
        start = 0
        for chunk in (chunk for fragment, _ in self._fragments for chunk in fragment.iter_chunks(max_rows)):
            if len(chunk):
                yield replace(chunk, start=start)
                start += len(chunk)
        if not start:
            yield chunk

    def describe_location(self, chunk: TableChunk, row: int) -> str:
        return chunk.table.describe_location(chunk, row)

    def map_frames(self, function: Callable[[TableSource], Frame], executor: OptionalExecutor) -> Iterator[Frame]:
        """Yield `function(partition)` for each partition, with a row index that continues across them."""
        partitions, start = Partitions.from_sequence(self.split_partitions(), executor), 0
        with report_progress("Working on partitions", len(partitions)) as advance:
            for frame in (frame for frame in partitions.map_partitions(function) if frame is not None):
                yield frame.set_axis(range(start, start := start + len(frame)))
                advance(1)

    def split_partitions(self) -> list[DirectorySource]:
        """Group consecutive fragments. The groups depend only on the files, so no executor changes a result."""
        groups, group_cell_count = list[list[tuple[TableSource, int]]](), limits.PARTITION_CELLS
        for fragment, cell_count in self._fragments:
            if group_cell_count + cell_count / 2 > limits.PARTITION_CELLS or not groups:
                groups.append([])
                group_cell_count = 0
            groups[-1].append((fragment, cell_count))
            group_cell_count += cell_count
        return [DirectorySource(self.display_name, group) for group in groups]


def _list_data_files(directory: Path) -> list[Path]:
    """Return the data files in path order, without hidden, metadata and temporary files (names starting . or _)."""

    def raise_error(error: OSError) -> None:
        raise error

    path_by_target: dict[Path, Path] = {}  # A file that several symbolic links reach is read once.
    with translate_read_errors(directory):
        ancestor = directory.resolve()
        while ancestor.name == "data" or "=" in ancestor.name:
            _reject_versioned_table(ancestor := ancestor.parent)
        for root, subdirectories, files in directory.walk(on_error=raise_error, follow_symlinks=True):
            _reject_versioned_table(root)
            is_new = path_by_target.setdefault(root.resolve(), root) == root
            subdirectories[:] = sorted(name for name in subdirectories if is_new and not name.startswith((".", "_")))
            for path in (root / name for name in sorted(files) if not name.startswith((".", "_"))):
                path_by_target.setdefault(path.resolve(), path)
    paths = [path for path in path_by_target.values() if not path.is_dir()]
    parquet_paths = [path for path in paths if get_format_extension(path) in PARQUET_EXTENSIONS]
    text_paths = [path for path in paths if get_format_extension(path) in _TEXT_EXTENSIONS]
    # Spark and Hive write an empty text file for a task without rows. An empty Parquet file is a failed write.
    text_paths = [path for path in text_paths if not path.is_file() or path.stat().st_size]
    if parquet_paths and text_paths:
        cause = f"both Parquet and text files, such as {parquet_paths[0].name} and {text_paths[0].name}"
        raise InvalidData(f"{directory} has {cause}, which may hold the same rows; keep one kind in it")
    if not (parquet_paths or text_paths):
        raise InvalidData(f"{directory} is a directory without a non-empty .parquet, .csv or .tsv file")
    return sorted(parquet_paths or text_paths)


def _reject_versioned_table(directory: Path) -> None:
    for pattern, table_format in _VERSIONED_FORMATS.items():
        if any(directory.glob(pattern)):
            raise InvalidData(f"{directory} is {table_format} table, which keeps deleted rows too; export it first")


def _parse_partition_keys(path: Path) -> Iterator[tuple[str, str | None]]:
    """Yield the Hive partition columns, which Spark, DuckDB and Arrow store only in directory names: year=2012."""
    for name, sign, value in (part.partition("=") for part in path.parts[:-1]):
        if name and sign:
            yield unquote(name), None if value == _HIVE_NULL else unquote(value)


def _validate_columns(first: TableSource, names: list[str], path: Path) -> None:
    if unshared := format_names(sorted({*names} ^ {*first.column_names})):
        raise InvalidData(f"only one of {first.display_name} and {path} has {unshared}; files need the same columns")
    if not len(set(names)) == len(names) == len(first.column_names):
        raise InvalidData(f"{first.display_name} or {path} has two columns of one name; rename one")

"""The interface of every source of tabular data."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

from numpy.typing import NDArray
lazy import pandas as pd
lazy import pyarrow as pa

from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.data.tables.column_names import normalise_name
from bayeswatch.data.tables.column_values import Cells, combine_chunks
from bayeswatch.errors import InvalidData, suggest_name
from bayeswatch.model.variable import fold_text, to_state_name

type Frame = Any
"""A pandas or Polars data frame, or an Arrow table."""

BATCH_CELLS = 2**22


def compute_batch_size(column_count: int) -> int:
    """Return the number of rows that make up `BATCH_CELLS` cells."""
    return max(1, BATCH_CELLS // max(1, column_count))


@dataclass(frozen=True)
class TableChunk:
    """Consecutive rows of `table` from the row index `start`. `content` has the source library's representation."""

    table: TableSource
    content: Any
    start: int
    line_numbers: Sequence[int] = ()
    """The line on which each row of a text file starts."""

    def __len__(self) -> int:
        return len(self.content)

    def get_cells(self, column: int) -> Cells:
        return self.table.get_cells(self.content, column)

    def build_error(self, row: int, column: int, message: str | Template) -> InvalidData:
        location = self.table.describe_location(self, row)
        return InvalidData(t"{location}, column {self.table.column_names[column]!r}: {message}")


class TableSource(ABC):
    """Named columns that can be read any number of times, in chunks of rows.

    The default methods are those for files, whose chunks are Arrow tables and whose results are pandas frames.
    """

    column_names: list[str]
    display_name = "the frame"
    row_count: int | None = None
    is_text = False
    """Whether all cells are strings, so that numbers and missing values must be parsed."""
    is_headerless = False
    """Whether the file has no header row, so that the columns are named 1, 2 and so on by default."""
    has_trailing_empty_fields = False
    """Whether rows have empty cells after the last column."""
    default_decimal = "."
    decimal: str | None = None
    """The decimal mark, if the user has stated it."""
    index_names: Sequence[str] = ()
    """The names of a pandas index's levels, which are not read."""
    cache_budget_bytes = 0
    """A file whose parsed chunks fit in this size is cached between passes."""

    @property
    def batch_size(self) -> int:
        """The default number of rows in a chunk."""
        return compute_batch_size(len(self.column_names))

    @abstractmethod
    def iter_chunks(self, max_rows: int) -> Iterator[TableChunk]:
        """Yield at least one chunk, each of at most `max_rows` rows."""

    def read_head(self, max_rows: int) -> TableChunk:
        return next(self.iter_chunks(min(max_rows, self.batch_size)))

    def iter_fragments(self) -> Iterator[tuple[TableSource, int]]:
        """Yield row ranges that can be read independently, each with its approximate cell count."""
        yield self, (self.row_count or 0) * len(self.column_names)

    def get_cells(self, content: Any, column: int) -> Cells:
        return combine_chunks(content.column(column))

    def read_numeric_columns(self, columns: list[int], dtype_kinds: str) -> tuple[list[int], FloatArray] | None:
        """Return those of `columns` that are stored with one of NumPy's `dtype_kinds`, and their values.

        The values are shaped `(columns, rows)`. Returns None if the source has no typed storage to read in bulk.
        """
        return None

    def has_categories(self, cells: Cells) -> bool:
        """Return whether `cells` are categorical, with categories in a declared order."""
        return bool(pa.types.is_dictionary(cells.type))

    def describe_location(self, chunk: TableChunk, row: int) -> str:
        """Return the location of a row of `chunk`, for an error message."""
        return f"{self.display_name}, row {chunk.start + row + 1}"

    def describe_row_location(self, row: int) -> str:
        """Return the location of a row that is counted from the start of the table. This reads the table again."""
        chunk = next(chunk for chunk in self.iter_chunks(self.batch_size) if row < chunk.start + len(chunk))
        return self.describe_location(chunk, row - chunk.start)

    def build_frame(self, columns: Mapping[str, NDArray[Any]], chunk: TableChunk) -> Frame:
        """Return `columns` as a frame of the caller's library, with the index of `chunk`."""
        return pd.DataFrame(dict(columns), index=pd.RangeIndex(chunk.start, chunk.start + len(chunk)), copy=False)

    def replace_columns(self, chunk: TableChunk, columns: Mapping[int, Cells]) -> Frame:
        """Return `chunk` as a frame of the caller's library, with `columns` replaced by index."""

        def map_type(dtype: Any) -> pd.ArrowDtype | None:
            # As NumPy types, these would become floats or objects in only the chunks that have missing values.
            return pd.ArrowDtype(dtype) if pa.types.is_integer(dtype) or dtype == pa.bool_() else None

        frame = replace_arrow_columns(chunk.content, columns).to_pandas(ignore_metadata=True, types_mapper=map_type)
        frame.index += chunk.start
        return frame

    def concat_frames(self, frames: Sequence[Frame]) -> Frame:
        return pd.concat(frames)

    def get_column_index(self, name: str) -> int:
        """Return the index of the only column that `find_columns` matches with `name`, or raise `InvalidData`."""
        matches = self.find_columns(name)
        if not matches:
            raise InvalidData(f"{self.display_name} has no column {name!r}; {suggest_name(name, self.column_names)}")
        if len(matches) > 1:
            hint = "rename or remove all but one"
            raise InvalidData(f"{self.display_name} has {len(matches)} columns called {name!r}; {hint}")
        return matches[0]

    def find_columns(self, name: object) -> list[int]:
        """Return the columns named `name`: exactly, else ignoring letter case and spacing, else word separators too."""
        text = to_state_name(name)
        if (column := self._columns_by_name.get(text)) is not None:
            return [column]
        candidates = self._columns_by_normalised_name.get(normalise_name(text), [])
        return (
            [column for column in candidates if self.column_names[column] == text]
            or [column for column in candidates if fold_text(self.column_names[column]) == fold_text(text)]
            or candidates
        )

    def get_column_indices(self, names: Collection[str]) -> list[int]:
        """Return the index of each of `names`, with a fast path for exact names, which may be thousands."""
        try:
            return list(map(self._columns_by_name.__getitem__, names))
        except KeyError, TypeError:
            return list(map(self.get_column_index, names))

    @cached_property
    def _columns_by_name(self) -> dict[str, int]:
        """Empty if a name is repeated."""
        columns = dict(zip(self.column_names, range(len(self.column_names)), strict=True))
        return columns if len(columns) == len(self.column_names) else {}

    @cached_property
    def _columns_by_normalised_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.column_names):
            columns.setdefault(normalise_name(name), []).append(column)
        return columns


def replace_arrow_columns(content: Any, columns: Mapping[int, Cells]) -> Any:
    for column, cells in columns.items():
        content = content.set_column(column, content.field(column).with_type(cells.type), cells)
    return content

"""pandas, Polars and Arrow frames as tables."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import polars
lazy import pyarrow as pa

from bayeswatch.array_types import FloatArray
from bayeswatch.data.tables.base import Frame, TableChunk, TableSource, replace_arrow_columns
from bayeswatch.data.tables.column_values import Cells, combine_chunks, from_pandas, is_arrow
from bayeswatch.model.variable import to_state_name


class FrameSource(TableSource):
    def __init__(self, frame: Frame, names: Sequence[object]) -> None:
        self.content, self.column_names, self.row_count = frame, list(map(str, names)), len(frame)

    def iter_chunks(self, max_rows: int) -> Iterator[TableChunk]:
        if len(self.content) <= max_rows:
            yield TableChunk(self, self.content, 0)
            return
        for start in range(0, len(self.content), max_rows):
            yield TableChunk(self, self._slice_rows(start, max_rows), start)

    def _slice_rows(self, start: int, max_rows: int) -> Frame:
        return self.content.slice(start, max_rows)

    def describe_location(self, chunk: TableChunk, row: int) -> str:
        return f"row {chunk.start + row}"


class ArrowSource(FrameSource):
    def build_frame(self, columns: Mapping[str, NDArray[Any]], chunk: TableChunk) -> Frame:
        return pa.table(dict(columns))

    def replace_columns(self, chunk: TableChunk, columns: Mapping[int, Cells]) -> Frame:
        return replace_arrow_columns(chunk.content, columns)

    def concat_frames(self, frames: Sequence[Frame]) -> Frame:
        return pa.concat_tables(frames, promote_options="permissive")


class PolarsSource(FrameSource):
    def get_cells(self, content: Any, column: int) -> Cells:
        series = content.to_series(column)
        if series.dtype in (polars.Int128, polars.UInt128):  # Arrow has no 128-bit integers.
            narrowed = series.cast(polars.Int64, strict=False)
            series = narrowed if narrowed.null_count() == series.null_count() else series.cast(polars.Float64)
        return series.to_numpy() if series.dtype == polars.Object else combine_chunks(pa.chunked_array(series))

    def read_numeric_columns(self, columns: list[int], dtype_kinds: str) -> tuple[list[int], FloatArray]:
        dtypes = self.content.dtypes
        numeric = {dtype for dtype in set(dtypes) if dtype.is_float() or ("i" in dtype_kinds and dtype.is_integer())}
        columns = [column for column in columns if dtypes[column] in numeric]
        part = polars.DataFrame([self.content.to_series(column) for column in columns])
        return columns, np.require(part.to_numpy().T, np.float64, ["C", "W"])

    def has_categories(self, cells: Cells) -> bool:
        # Only an Enum has an order; a Categorical lists its values in order of first use in the process.
        return is_arrow(cells) and super().has_categories(cells) and bool(cells.type.ordered)

    def build_frame(self, columns: Mapping[str, NDArray[Any]], chunk: TableChunk) -> Frame:
        return polars.DataFrame(dict(columns))

    def replace_columns(self, chunk: TableChunk, columns: Mapping[int, Cells]) -> Frame:
        def build_series(column: int, cells: Cells) -> Any:
            series, dtype = polars.Series(self.column_names[column], cells), chunk.content.to_series(column).dtype
            if series.dtype.is_integer() and dtype.is_integer():
                return series.cast(dtype)
            return series.cast(polars.Enum(cells.dictionary.to_pylist())) if self.has_categories(cells) else series

        return chunk.content.with_columns(build_series(column, cells) for column, cells in columns.items())

    def concat_frames(self, frames: Sequence[Frame]) -> Frame:
        return polars.concat(frames)


class PandasSource(FrameSource):
    def __init__(self, frame: Frame) -> None:
        self._labels = frame.columns.tolist()
        super().__init__(frame, self._labels)
        if frame.columns.dtype.kind == "f":
            self.column_names = list(map(to_state_name, self._labels))
        self.index_names = [str(name) for name in frame.index.names if name is not None]

    def _slice_rows(self, start: int, max_rows: int) -> Frame:
        return self.content.iloc[start : start + max_rows]

    def get_cells(self, content: Any, column: int) -> Cells:
        # Indexing by label is twice as fast as by position.
        return from_pandas(content[self._labels[column]] if content.columns.is_unique else content.iloc[:, column])

    def read_numeric_columns(self, columns: list[int], dtype_kinds: str) -> tuple[list[int], FloatArray]:
        frame, dtypes = self.content, self.content.dtypes.tolist()
        dense_dtypes = (dtype for dtype in set(dtypes) if not isinstance(dtype, pd.SparseDtype))
        numeric = {dtype for dtype in dense_dtypes if dtype.kind in dtype_kinds}
        if not numeric.issuperset(dtypes):
            columns = [column for column in columns if dtypes[column] in numeric]
        part = frame if len(columns) == len(dtypes) else frame.iloc[:, columns]
        # `na_value` costs an extra pass, which only nullable types need.
        na_options = {} if all(isinstance(dtype, np.dtype) for dtype in numeric) else {"na_value": np.nan}
        return columns, np.ascontiguousarray(part.to_numpy(np.float64, copy=True, **na_options).T)

    def has_categories(self, cells: Cells) -> bool:
        return super().has_categories(cells) if is_arrow(cells) else isinstance(cells, pd.Categorical)

    def describe_location(self, chunk: TableChunk, row: int) -> str:
        location, label = super().describe_location(chunk, row), chunk.content.index[row]
        return location if location == f"row {label}" else f"{location} (index {label})"

    def build_frame(self, columns: Mapping[str, NDArray[Any]], chunk: TableChunk) -> Frame:
        return pd.DataFrame(dict(columns), index=chunk.content.index, copy=False)

    def replace_columns(self, chunk: TableChunk, columns: Mapping[int, Cells]) -> Frame:
        frame = chunk.content.copy()
        for column, cells in columns.items():
            dtype = frame.iloc[:, column].dtype
            if not is_arrow(cells):
                series = pd.Series(cells, dtype=cells.dtype)
            elif isinstance(dtype, pd.ArrowDtype):
                series = pd.Series(pd.arrays.ArrowExtensionArray(cells))
            elif cells.type == chunk.get_cells(column).type:
                series = cells.to_pandas(integer_object_nulls=True).astype(dtype)
            else:
                series = cells.to_pandas()
            frame.isetitem(column, series.set_axis(frame.index))
        return frame


def _is_instance(value: object, library: str, class_name: str) -> bool:
    # A value cannot be a frame of a library that has not been imported, so this never imports one.
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], class_name))


def wrap_frame(data: Any) -> FrameSource | None:
    """Return `data` as a table, or None if it is not a frame."""
    if _is_instance(data, "pandas", "DataFrame"):
        return PandasSource(data)
    if _is_instance(data, "polars", "DataFrame"):
        return PolarsSource(data, data.columns)
    if _is_instance(data, "pyarrow", "Table") or _is_instance(data, "pyarrow", "RecordBatch"):
        return ArrowSource(pa.table(data), data.column_names)
    return None

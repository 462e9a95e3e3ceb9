"""Reading a table as batches of encoded cases, and returning results in the caller's frame library."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.array_types import BoolArray, CodeArray, FloatArray
from bayeswatch.data.columns.matching import match_columns
from bayeswatch.data.columns.number_parser import parse_floats, read_float_column
from bayeswatch.data.columns.state_encoding import MISSING, encode_states
from bayeswatch.data.missing_values import MissingMarkers
from bayeswatch.data.tables.base import Frame, TableChunk, TableSource, compute_batch_size
from bayeswatch.data.tables.column_values import Cells, build_text_array, is_arrow, to_text
from bayeswatch.data.tables.factory import open_table
from bayeswatch.data.tables.text_format import TextFormat, TextOptions
from bayeswatch.errors import InvalidData, Parameter
from bayeswatch.model.variable import Variable, to_state_name, to_variable_name

_ARROW_TYPES = {"boolean": "bool", "integer": "int64", "floating": "double", "mixed-integer-float": "double"}


@dataclass(frozen=True)
class EncodedBatch:
    """The cases of one chunk, as arrays."""

    codes: CodeArray
    """State codes, shaped `(variables, rows)`, with -1 where a variable is not observed."""
    numeric_values: FloatArray
    """The columns that `numeric_names` selects, shaped `(columns, rows)`, with NaN for a missing value."""
    chunk: TableChunk
    continuous_values: FloatArray
    """Shaped as `codes`, with NaN for a missing value or a discrete variable. It has no rows if all are discrete."""

    def __len__(self) -> int:
        return len(self.chunk)

    def describe_location(self, row: int) -> str:
        """Return the location of `row` in its source, for an error message."""
        return self.chunk.table.describe_location(self.chunk, int(row))


@dataclass(frozen=True)
class CaseReader:
    """An iterable of at least one `EncodedBatch`. Each iteration reads the source again."""

    table: TableSource
    variables: Sequence[Variable]
    column_by_variable: Mapping[int, int]
    """The column index for the index of each variable that is read."""
    numeric_columns: Sequence[int]
    missing_markers: MissingMarkers
    is_lenient: bool

    @property
    def row_count(self) -> int | None:
        """The number of cases, or None if that is unknown until the file has been read."""
        return self.table.row_count

    @property
    def matched_variables(self) -> tuple[int, ...]:
        """The indices of the variables that are read from a column."""
        return tuple(sorted(self.column_by_variable))

    def __iter__(self) -> Iterator[EncodedBatch]:
        column_count = max(len(self.variables) + len(self.numeric_columns), len(self.table.column_names))
        return map(self._encode_chunk, self.table.iter_chunks(compute_batch_size(column_count)))

    def _encode_chunk(self, chunk: TableChunk) -> EncodedBatch:
        variables, markers = self.variables, self.missing_markers
        codes = np.full((len(variables), len(chunk)), MISSING, np.int32)
        values = np.empty((0 if all(variable.states for variable in variables) else len(codes), len(chunk)))
        for index, row in enumerate(values):
            if variables[index].states or index not in self.column_by_variable:
                row.fill(np.nan)
        for index, column in self.column_by_variable.items():
            if variables[index].states:
                encode_states(chunk, column, variables[index], markers, self.is_lenient, codes[index])
            else:
                values[index] = self._read_continuous_column(chunk, column)
        numeric_values = np.empty((len(self.numeric_columns), len(chunk)))
        for index, column in enumerate(self.numeric_columns):
            numeric_values[index] = read_float_column(chunk, column, markers)
        return EncodedBatch(codes, numeric_values, chunk, values)

    def _read_continuous_column(self, chunk: TableChunk, column: int) -> FloatArray:
        if self.is_lenient:
            values = parse_floats(chunk, column, chunk.get_cells(column)).values
            return np.where(np.isinf(values) | np.isin(values, self.missing_markers.numeric_values), np.nan, values)
        values = read_float_column(chunk, column, self.missing_markers)
        if (is_infinite := np.isinf(values)).any():
            row = int(is_infinite.argmax())
            raise chunk.build_error(row, column, f"{values[row]} is not a finite number")
        return values

    def build_frame(self, columns: Mapping[str, NDArray[Any]], batch: EncodedBatch) -> Frame:
        """Return `columns` as a frame of the caller's library (pandas for a file), with the index of `batch`."""
        return self.table.build_frame(columns, batch.chunk)

    def fill_missing(self, batch: EncodedBatch, codes: NDArray[Any], values: FloatArray | None = None) -> Frame:
        """Return the frame of `batch`, with missing cells set to `codes` or `values` unless those are -1 or NaN."""
        # A complete column keeps its type, but only the sole batch of a table can show that a column is complete.
        chunk, is_partial, columns = batch.chunk, len(batch) != self.row_count, {}
        for index, column in self.column_by_variable.items():
            variable = self.variables[index]
            if values is None or variable.states:
                is_missing = (batch.codes[index] == MISSING) & (codes[index] != MISSING)
                if is_partial or is_missing.any():
                    columns[column] = _fill_missing_states(chunk.get_cells(column), variable, is_missing, codes[index])
            elif np.isnan(observed := batch.continuous_values[index]).any() or is_partial:
                # The result has floats, whatever the column's type, since an estimate is seldom an integer.
                floats = np.where(np.isnan(observed), values[index], observed)
                columns[column] = pa.array(floats, from_pandas=True) if is_arrow(chunk.get_cells(column)) else floats
        return self.table.replace_columns(chunk, columns)

    def concat_frames(self, frames: Iterable[Frame]) -> Frame:
        """Concatenate the frames that `build_frame` or `fill_missing` returned for the batches."""
        parts = list(frames)
        return parts[0] if len(parts) == 1 else self.table.concat_frames(parts)


def normalise_ignore(ignore: object) -> list[str]:
    """Return the `ignore` argument, which may be one name or None, as a list of names."""
    ignore = to_variable_name(ignore)
    if not isinstance(ignore, Iterable | None):
        raise InvalidData(t"{Parameter('ignore')} must be the names of columns, got {ignore!r}")
    return [ignore] if isinstance(ignore, str) else [] if ignore is None else list(map(to_state_name, ignore))


def read_cases(
    data: object,
    variables: Sequence[Variable],
    *,
    ignore: Collection[str] = (),
    targets: Collection[str] = (),
    unknown: str = "raise",
    numeric_names: Sequence[str] = (),
    missing: Iterable[object] | None = None,
    **text_options: Unpack[TextOptions],
) -> CaseReader:
    """Open a frame or a file as cases of `variables`.

    Args:
        data: A frame, a path or a `TableSource`.
        variables: The variables to match with columns.
        ignore: Variables and columns that are not read.
        targets: Further names that are not read, and need not exist.
        unknown: "raise" or "missing", for a cell that is not a value of its variable.
        numeric_names: Columns that are not variables, to be read as `EncodedBatch.numeric_values`.
        missing: Further cell values that mean a missing value.
        **text_options: The fields of `TextFormat`.
    """
    if unknown not in ("raise", "missing"):
        raise InvalidData(t"{Parameter('unknown')} must be 'raise' or 'missing', got {unknown!r}")
    names = [variable.name for variable in variables]
    table = open_table(data, [*names, *numeric_names], TextFormat.from_options(text_options), keep_blank_rows=True)
    numeric_columns = [table.get_column_index(name) for name in numeric_names]
    columns = match_columns(table, variables, ignore, targets, numeric_columns)
    return CaseReader(table, variables, columns, numeric_columns, MissingMarkers(missing), unknown == "missing")


def build_categorical_frame(
    variables: Sequence[Variable], codes: NDArray[Any], continuous_values: FloatArray | None = None
) -> pd.DataFrame:
    """Return a frame of categoricals over `codes`, shaped `(variables, rows)`.

    Codes that have pandas' own integer width are not copied. Continuous variables take their rows of
    `continuous_values`.
    """
    columns: dict[str, Any] = {}
    for index, (variable, row) in enumerate(zip(variables, codes, strict=True)):
        if variable.states or continuous_values is None:
            columns[variable.name] = build_categorical(variable, row)
        else:
            columns[variable.name] = continuous_values[index]
    return pd.DataFrame(columns, copy=False)


def build_categorical(variable: Variable, codes: NDArray[Any]) -> pd.Categorical:
    """Return the states of `variable` that `codes` index, with -1 as a missing value."""
    return pd.Categorical.from_codes(codes, dtype=_get_categorical_dtype(variable.states), validate=False)


@lru_cache(maxsize=1024)
def _get_categorical_dtype(states: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(states))


def _fill_missing_states(cells: Cells, variable: Variable, is_missing: BoolArray, codes: NDArray[Any]) -> Cells:
    """Return `cells` with the state `codes` wherever `is_missing`.

    The result's type does not depend on `is_missing`, so all the batches of a table have the same type.
    """
    if is_arrow(cells):
        return _fill_arrow_states(cells, variable, is_missing, codes[is_missing])
    is_categorical = isinstance(cells, pd.Categorical)
    if is_categorical and tuple(cells.categories.tolist()) == variable.states:
        return pd.Categorical.from_codes(np.where(is_missing, codes, cells.codes), dtype=cells.dtype, validate=False)
    type_alias = _ARROW_TYPES.get(pd.api.types.infer_dtype(cells.categories if is_categorical else cells), "string")
    states = _cast_states(variable, pa.type_for_alias(type_alias)).to_pylist()
    if is_categorical:
        cells = cells.add_categories([state for state in states if state not in cells.categories])
    cells = cells.copy()
    cells[is_missing] = np.array(states, dtype=object)[codes[is_missing]]
    return cells


def _fill_arrow_states(cells: Cells, variable: Variable, is_missing: BoolArray, codes: NDArray[Any]) -> Cells:
    dtype = cells.type
    if dtype == pa.string_view():  # Few Arrow kernels support string views.
        return _fill_arrow_states(to_text(cells), variable, is_missing, codes).cast(dtype)
    if not pa.types.is_dictionary(dtype):
        states = _cast_states(variable, dtype)
        return pc.replace_with_mask(cells if states.type == dtype else to_text(cells), is_missing, states.take(codes))
    states = _cast_states(variable, dtype.value_type)
    categories = cells.dictionary if states.type == dtype.value_type else to_text(cells.dictionary)
    if states.type == pa.string_view():
        states, categories = to_text(states), to_text(categories)
    dictionary = pa.concat_arrays([categories, states.filter(pc.invert(pc.is_in(states, categories)))])
    replacements = pc.index_in(states, dictionary).take(codes)
    indices = pc.replace_with_mask(cells.indices.cast(pa.int32()), is_missing, replacements)
    if len(dictionary) <= np.iinfo(str(dtype.index_type)).max:
        indices = indices.cast(dtype.index_type)
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=dtype.ordered)


def _cast_states(variable: Variable, dtype: Any) -> Any:
    """Return the states as an Arrow array of `dtype` if they round-trip through it, and otherwise as text."""
    names = build_text_array(list(variable.states))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        states = names.cast(dtype)
        if [variable.find_code(state) for state in states.to_pylist()] == list(range(len(states))):
            return states
    return names

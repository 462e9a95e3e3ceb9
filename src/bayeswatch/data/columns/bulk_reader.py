"""Reading numeric columns as one matrix, for tables that are too wide to infer and encode column by column."""

import unicodedata
from collections.abc import Collection
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from bayeswatch.array_types import FloatArray
from bayeswatch.data.columns.identifiers import find_identifier_names
from bayeswatch.data.columns.number_parser import parse_unambiguous_floats
from bayeswatch.data.columns.schema_inference import MAX_INTEGER_STATES, ColumnSelection, reject_totals_row
from bayeswatch.data.missing_values import MissingMarkers, is_empty
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.dataframes import PandasSource, wrap_frame
from bayeswatch.jit import kernel
from bayeswatch.model.variable import Variable, to_state_name

_MIN_WIDE_COLUMNS = 200
"""With fewer columns, the extra pass over a file costs more than it saves."""


class EncodedColumns(NamedTuple):
    """The discrete and the continuous columns, each in table order. The arrays are shaped `(columns, rows)`."""

    discrete_variables: list[Variable]
    codes: NDArray[np.int8]
    continuous_names: list[str]
    continuous_values: FloatArray


def read_bulk_columns(table: TableSource, selection: ColumnSelection, markers: MissingMarkers) -> EncodedColumns | None:
    """Return the selected columns that are unambiguously numeric, with the types that `infer_variables` would infer."""
    columns, values = _read_numeric_columns(table, list(selection.names))
    if not values.size:
        return None
    if markers.numeric_values:
        values = np.where(np.isin(values, markers.numeric_values), np.nan, values)
    candidates = np.flatnonzero(~np.fromiter(map(selection.continuous.__contains__, columns), bool))
    states = np.empty((len(candidates), MAX_INTEGER_STATES))
    counts = _find_distinct_integers(values, candidates, states)
    is_continuous, is_discrete = np.ones(len(columns), bool), counts > 0
    is_continuous[candidates] = counts < 0
    if selection.discrete:
        is_continuous &= [column not in selection.discrete for column in columns]
    indices, states, counts = candidates[is_discrete], states[is_discrete], counts[is_discrete]
    format_states = cache(lambda integers: tuple(map(to_state_name, integers)))
    variables = [
        Variable(selection.names[columns[index]], format_states(tuple(integers[:count])))
        for index, integers, count in zip(indices.tolist(), states.tolist(), counts.tolist(), strict=True)
    ]
    codes = np.empty((len(indices), values.shape[1]), np.int8)
    _encode_integers(values, indices, states, codes)
    names = list(map(selection.names.__getitem__, compress(columns, is_continuous.tolist())))
    return EncodedColumns(variables, codes, names, values if len(names) == len(values) else values[is_continuous])


def extract_categoricals(data: Any, columns: Collection[str] | None) -> tuple[list[Variable], NDArray[Any]] | None:
    """Return the variables and codes of a pandas frame of clean categoricals, or None for any other `data`.

    This skips encoding, which takes longer than counting the cases.
    """
    is_pandas = isinstance(wrap_frame(data), PandasSource)
    if not (is_pandas and data.columns.is_unique and {*(columns or ())} <= {*data}):
        return None
    variables, codes = [], []
    for name in (name for name in data if columns is None or name in columns):
        cells = data[name].array
        if not isinstance(cells, pd.Categorical) or cells.codes.max(initial=-1) < 0:
            return None
        variables.append(Variable(name, tuple(cells.categories.tolist())))
        codes.append(cells.codes)
    texts = [text for variable in variables for text in (variable.name, *variable.states)]
    is_clean = texts and all(isinstance(text, str) and text == text.strip() and not is_empty(text) for text in texts)
    if not is_clean or not all(text.isascii() or unicodedata.is_normalized("NFC", text) for text in texts):
        return None
    return None if columns is None and find_identifier_names(data.columns.tolist()) else (variables, np.stack(codes))


def _read_numeric_columns(table: TableSource, columns: list[int]) -> tuple[list[int], FloatArray]:
    is_wide = len(columns) >= _MIN_WIDE_COLUMNS
    if (stored := table.read_numeric_columns(columns, "fiu" if is_wide else "f")) is not None:
        return stored
    if not is_wide:
        return [], np.empty(0)
    parts, is_numeric = [], np.ones(len(columns), bool)
    # Chunks are large, since all the cells end up in memory and each chunk has an overhead per column.
    for chunk in table.iter_chunks(4 * table.batch_size):
        parts.append(part := np.empty((len(columns), len(chunk))))
        for index in np.flatnonzero(is_numeric).tolist():
            if (values := parse_unambiguous_floats(table, chunk.get_cells(columns[index]))) is None:
                is_numeric[index] = False
            else:
                part[index] = values
        if not (is_numeric.any() and len(chunk)):
            return [], np.empty(0)
    if table.is_text and not (columns[0] == 0 and not is_numeric[0]):
        reject_totals_row(chunk)
    return np.array(columns)[is_numeric].tolist(), np.concatenate([part[is_numeric] for part in parts], axis=1)


@kernel
def _find_distinct_integers(values: NDArray[Any], columns: NDArray[Any], distinct_values: NDArray[Any]) -> NDArray[Any]:
    """Write the sorted distinct values of each of `columns` to its row of `distinct_values`, padded with infinity.

    Returns their counts, with -1 for a column that has a non-integer or more values than fit.
    """
    counts = np.zeros(len(columns), np.int64)
    for index in range(len(columns)):
        column_values, count = distinct_values[index], 0
        for slot in range(len(column_values)):
            column_values[slot] = np.inf
        for value in values[columns[index]]:
            is_duplicate = value != value
            for slot in range(count):
                is_duplicate |= column_values[slot] == value
            if not is_duplicate:
                if count == len(column_values) or value - np.floor(value) != 0:
                    count = -1
                    break
                slot, count = count, count + 1
                while slot and column_values[slot - 1] > value:
                    column_values[slot], slot = column_values[slot - 1], slot - 1
                column_values[slot] = value
        counts[index] = count
    return counts


@kernel
def _encode_integers(values: NDArray[Any], columns: NDArray[Any], states: NDArray[Any], codes: NDArray[Any]) -> None:
    """Write to `codes` the index of each value among its column's sorted `states`, or -1 for NaN."""
    for index in range(len(columns)):
        column_values, column_codes = values[columns[index]], codes[index]
        for row in range(len(column_values)):
            column_codes[row] = -1
        for state in states[index]:
            for row in range(len(column_values) if state < np.inf else 0):
                column_codes[row] += column_values[row] >= state

"""Encoding the cells of a column as indices into a variable's states."""

import re
import unicodedata
from typing import Any

import numpy as np
lazy import pyarrow as pa

from bayeswatch.array_types import CodeArray
from bayeswatch.data.columns.number_parser import parse_floats
from bayeswatch.data.missing_values import NA_SPELLINGS, MissingMarkers, is_empty
from bayeswatch.data.tables.base import TableChunk
from bayeswatch.data.tables.column_values import build_text_array, factorise_cells, is_numeric
from bayeswatch.errors import Argument
from bayeswatch.model.variable import Variable

MISSING, UNKNOWN = -1, -2
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))")


def encode_states(
    chunk: TableChunk, column: int, variable: Variable, markers: MissingMarkers, is_lenient: bool, codes: CodeArray
) -> None:
    """Write the state codes of a column to `codes`. An unknown state raises `InvalidData`, unless `is_lenient`."""
    cells = chunk.get_cells(column)
    if not markers.texts and hasattr(cells, "categories") and tuple(cells.categories.tolist()) == variable.states:
        codes[:] = cells.codes
        return
    if variable.edges is not None and is_numeric(cells) and cells.type != pa.float32():
        floats = parse_floats(chunk, column, cells).values
        codes[:] = np.where(np.isin(floats, markers.numeric_values), MISSING, variable.find_bin_codes(floats))
        if not (codes == UNKNOWN).any():
            return
    values, value_indices = factorise_cells(cells)
    lookup = _build_code_lookup(chunk, column, variable, values)
    if markers.texts:
        lookup[[value in markers for value in values]] = MISSING
    if is_lenient:
        np.maximum(lookup, MISSING, out=lookup)
    lookup.take(value_indices, out=codes, mode="clip")
    if UNKNOWN in lookup.tolist() and (codes == UNKNOWN).any():
        row = int(codes.argmin())
        cause = variable.describe_unknown_state(values[value_indices[row]])
        hint = t"{Argument('unknown', 'missing')} treats such a value as missing"
        raise chunk.build_error(row, column, t"{cause} ({hint})")


def _build_code_lookup(chunk: TableChunk, column: int, variable: Variable, values: list[Any]) -> CodeArray:
    if variable.edges is None:
        return np.array([_encode_value(variable, value) for value in values], np.int32)
    # A binned column can have as many distinct values as rows, so they are parsed and binned as one array.
    non_states = [None if isinstance(value, str) and value in variable.codes else value for value in values]
    lookup = variable.find_bin_codes(parse_floats(chunk, column, build_text_array(non_states)).values)
    for index in np.flatnonzero(lookup == MISSING):
        lookup[index] = _encode_value(variable, values[index])
    return lookup


def _encode_value(variable: Variable, value: object) -> int:
    if not isinstance(value, str):
        code = MISSING if is_empty(value) else variable.find_code(value)
    elif (code := variable.find_folded_code(value)) is None:
        text = value.strip()
        if not text or text in NA_SPELLINGS:
            return MISSING
        is_decimal = _DECIMAL_COMMA.fullmatch(text)
        code = variable.find_code(text.replace(",", ".") if is_decimal else unicodedata.normalize("NFC", text))
    return UNKNOWN if code is None else code

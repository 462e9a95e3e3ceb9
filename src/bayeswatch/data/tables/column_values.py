"""The cells of one column as distinct values or as text, independently of the frame library."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.array_types import BoolArray
from bayeswatch.data.missing_values import NA_SPELLINGS

type Cells = Any
"""An Arrow array, or pandas data that has no cheap conversion to one: a `Categorical` or an object array."""


class FactorisedCells(NamedTuple):
    """Cell i is `values[value_indices[i]]`. The first value is None, for missing cells. Others may be unused."""

    values: list[Any]
    value_indices: NDArray[np.intp]


def is_arrow(cells: Cells) -> bool:
    return isinstance(cells, pa.Array)


def is_numeric(cells: Cells) -> bool:
    return is_arrow(cells) and bool(
        pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)
    )


def combine_chunks(array: Any) -> Any:
    """Return a contiguous Arrow array, without a copy if `array` has one chunk."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def from_pandas(series: pd.Series[Any]) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return series.array
    if isinstance(dtype, pd.StringDtype | pd.ArrowDtype):
        return combine_chunks(pa.array(series.array))
    if dtype.kind in "biufmM" and not isinstance(dtype, pd.SparseDtype):
        return pa.array(series.values if isinstance(dtype, np.dtype) else series.array)
    return series.to_numpy(dtype=object)


def factorise_cells(cells: Cells) -> FactorisedCells:
    """Reduce a column to its distinct values, so that each is interpreted once."""
    if is_arrow(cells):
        return _factorise_arrow_cells(cells)
    try:
        codes, values = pd.factorize(cells) if isinstance(cells, np.ndarray) else (cells.codes, cells.categories)
    except TypeError:  # Lists and the like cannot be hashed.
        codes, values = pd.factorize(np.array([None if cell is None else str(cell) for cell in cells], dtype=object))
    return FactorisedCells([None, *np.asarray(values, dtype=object)], np.add(codes, 1, dtype=np.intp))


def _factorise_arrow_cells(cells: Cells) -> FactorisedCells:
    if cells.null_count == len(cells) and not pa.types.is_dictionary(cells.type):
        return FactorisedCells([None], np.zeros(len(cells), np.intp))
    try:
        encoded = cells.dictionary_encode()
    except pa.ArrowNotImplementedError:
        return factorise_cells(np.fromiter(cells.to_pylist(), dtype=object))
    values, indices = encoded.dictionary, encoded.indices
    if values.type == pa.float32():  # Via text, 0.7 stays 0.7 and does not fall below a bin edge of 0.7.
        values = values.cast(pa.string()).cast(pa.float64())
    # Masking the raw indices is several times faster than Arrow's `fill_null`.
    validity, content = indices.buffers()
    start, end = indices.offset, indices.offset + len(indices)
    value_indices = np.add(np.frombuffer(content or b"", str(indices.type), end)[start:], 1, dtype=np.intp)
    if indices.null_count:
        bits = np.frombuffer(validity, np.uint8)[start // 8 :]
        value_indices *= np.unpackbits(bits, count=start % 8 + len(indices), bitorder="little")[start % 8 :]
    return FactorisedCells([None, *values.to_pylist()], value_indices)


def build_text_array(values: list[Any]) -> Any:
    return pa.array([None if value is None else str(value) for value in values], pa.large_string())


def to_text(cells: Cells) -> Any:
    """Convert `cells` to an Arrow array of strings."""
    if is_arrow(cells) and cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return cells.cast(pa.large_string())
    values, value_indices = factorise_cells(cells)
    return build_text_array(values).take(value_indices)


def to_clean_text(cells: Cells) -> Any:
    """Convert `cells` to trimmed strings, with null for one that is blank or in `NA_SPELLINGS`."""
    texts = pc.utf8_trim_whitespace(to_text(cells))
    return pc.if_else(pc.is_in(texts, build_text_array(["", *NA_SPELLINGS])), None, texts)


def to_mask(booleans: Any) -> BoolArray:
    """Convert Arrow booleans to a NumPy mask that is false for null."""
    return np.asarray(booleans.fill_null(False))

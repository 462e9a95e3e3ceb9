"""Parsing and formatting floats: long sequences of them, bin edges and positions."""

import re
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.array_types import FloatArray

_SMALL_TABLE_CELLS = 64
# From these sizes on, Arrow's faster parser saves more time than its import takes.
_ARROW_MIN_CHARACTERS = 400_000
_ARROW_MIN_WORDS = 2**18
_COORDINATE = r"\s*+([-+]?[0-9]{1,20}(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]{1,2})?)\s*+"
_POSITION = re.compile(rf'\s*+"?position\s*+=\s*+\({_COORDINATE},{_COORDINATE}\)')


def parse_floats(words: Sequence[str]) -> FloatArray:
    """Convert `words` to an array, or raise a `ValueError` that names the first word that is not a number."""
    if len(words) >= _ARROW_MIN_WORDS:
        with suppress(ValueError):
            (values,) = _parse_with_arrow([",".join(words)], ",")
            if len(values) == len(words):  # Otherwise a word contains a comma.
                return values
    distinct = set(words)
    with suppress(ValueError):
        if "_" not in "".join(distinct):  # float() would accept 1_0 as 10.
            # A dictionary lookup is several times faster than float().
            convert = {word: float(word) for word in distinct}.get if 3 * len(distinct) < len(words) else float
            return np.fromiter(map(convert, words), np.float64, len(words))
    raise ValueError(f"{reprlib.repr(words[find_invalid_float(words)])} is not a number")


def parse_float_arrays(texts: Sequence[str]) -> list[FloatArray]:
    """Return an array for each of `texts`, or [] if they are short or invalid: the caller then uses `parse_floats`."""
    if sum(map(len, texts)) >= _ARROW_MIN_CHARACTERS:
        distinct = list(dict.fromkeys(texts))  # Large networks have many identical tables.
        with suppress(ValueError):
            return list(map(dict(zip(distinct, _parse_with_arrow(distinct), strict=True)).__getitem__, texts))
    return []


def _parse_with_arrow(texts: Sequence[str], separator: str | None = None) -> list[FloatArray]:
    """Split each text as `str.split` does and convert it, without the GIL. An invalid word raises `ValueError`."""
    # Buffers and DLPack are used because Arrow's other conversions import pandas.
    encoded = [text.strip().encode() for text in texts]
    buffers = np.cumsum([0, *map(len, encoded)], dtype=np.int64), b"".join(encoded)
    strings = pa.LargeStringArray.from_buffers(len(texts), *map(pa.py_buffer, buffers))
    words = pc.split_pattern(strings, separator) if separator else pc.ascii_split_whitespace(strings)
    values = np.array(np.from_dlpack(words.flatten().cast(pa.float64())), np.float64)
    return np.split(values, np.from_dlpack(words.offsets)[1:-1].tolist())


def find_invalid_float(words: Sequence[str]) -> int:
    """Return the index of the first word that is not a number, or `len(words)` if there is none."""
    for index, word in enumerate(words):
        try:
            float(word.replace("_", "?"))
        except ValueError:
            return index
    return len(words)


def format_rows(table: FloatArray, separator: str = " ") -> list[str]:
    """Format each row along the last axis of `table`, with the fewest digits that round-trip exactly."""
    rows = table.reshape(-1, table.shape[-1] if table.ndim else 1)
    if table.size <= _SMALL_TABLE_CELLS:
        return [separator.join(map(repr, row)) for row in rows.tolist()]
    # `repr` takes most of the time and large tables have few distinct values, so each is formatted once.
    values, codes = np.unique(rows, return_inverse=True)
    texts = np.array(list(map(repr, values.tolist())), object)
    return list(map(separator.join, texts[codes.reshape(rows.shape)].tolist()))


def format_float(value: float) -> str:
    """Format `value` without a trailing ".0", and -0.0 as "0"."""
    return repr(float(value) + 0.0).removesuffix(".0")


def convert_intervals(edges: Sequence[float]) -> tuple[tuple[str, ...], tuple[float, ...] | None]:
    """Return a state name for each interval between `edges`, and the bin edges.

    Hugin and Netica allow an interval that is a single point. Bins do not, so the bin edges are then None.
    """
    bounds = ([low] if low == high else [low, high] for low, high in pairwise(edges))
    names = tuple(" to ".join(map(format_float, interval)) for interval in bounds)
    return names, None if len(set(edges)) < len(edges) else tuple(edges)


def parse_position(text: str) -> tuple[float, float] | None:
    """Return the coordinates if `text` is the `position = (x, y)` property of BIF and XMLBIF."""
    match = _POSITION.match(text)
    return (float(match[1]), float(match[2])) if match else None


def format_position(position: tuple[float, float]) -> str:
    return f"position = ({format_float(position[0])}, {format_float(position[1])})"

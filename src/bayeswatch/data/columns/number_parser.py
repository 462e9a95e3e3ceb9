"""Parsing localised numbers: with a decimal point or comma, thousands separators and a currency sign."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.data.missing_values import NA_WORDS, MissingMarkers
from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_values import Cells, build_text_array, is_arrow, is_numeric, to_clean_text, to_mask
from bayeswatch.errors import Argument

CURRENCY_SIGN = re.compile(r"(?:US|[ACR])?[$]|[€£¥₹₩₽₺₪₫₴₦฿]")
NUMBER_START = re.compile(rf"[-+−]?(({CURRENCY_SIGN.pattern})\s?[-−]?)?([.,]?\d|inf)", re.IGNORECASE)
"""Matches the start of every text that can be a number."""
_THOUSANDS_MARK = {".": ",", ",": "."}
_SPACES = " '’\xa0\u2009\u202f"


class ParsedFloats(NamedTuple):
    values: FloatArray
    """NaN where a cell is missing or is not a number."""
    is_invalid: BoolArray


def read_float_column(chunk: TableChunk, column: int, missing_markers: MissingMarkers) -> FloatArray:
    """Return a column as floats, with NaN for a missing value. Any other non-numeric cell raises `InvalidData`."""
    cells = chunk.get_cells(column)
    values, is_invalid = parse_floats(chunk, column, cells)
    if missing_markers.texts:
        values = np.where(np.isin(values, missing_markers.numeric_values), np.nan, values)
        if is_invalid.any():
            is_invalid &= ~to_mask(pc.is_in(to_clean_text(cells), build_text_array(list(missing_markers.texts))))
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise chunk.build_error(row, column, f"{to_clean_text(cells)[row].as_py()!r} is not a number")
    return values


def parse_floats(chunk: TableChunk, column: int, cells: Cells) -> ParsedFloats:
    """Parse `cells`, which are values from `column` of `chunk`. An ambiguous decimal mark raises `InvalidData`."""
    if is_numeric(cells) or (is_arrow(cells) and cells.type == pa.bool_()):
        return ParsedFloats(_to_float_array(cells), np.zeros(len(cells), bool))
    texts, explicit_mark = to_clean_text(cells), chunk.table.decimal
    mark = explicit_mark or chunk.table.default_decimal
    if (ungrouped := _parse_ungrouped(texts, mark)) is not None:
        return ParsedFloats(ungrouped, np.zeros(len(cells), bool))

    texts = _strip_currency_sign(texts)
    by_mark = {candidate: _parse_with_decimal_mark(texts, candidate) for candidate in explicit_mark or ".,"}
    if not explicit_mark:
        fits_point, fits_comma = ~np.isnan(by_mark["."]), ~np.isnan(by_mark[","])
        needs_point, needs_comma = (fits_point & ~fits_comma).any(), (fits_comma & ~fits_point).any()
        if needs_point != needs_comma:
            mark = "." if needs_point else ","
        else:
            # No other cell determines the mark, so a number like 1,234 must use the file's default one.
            is_ambiguous = fits_point & fits_comma & to_mask(pc.match_substring(texts, _THOUSANDS_MARK[mark]))
            if is_ambiguous.any():
                text = to_clean_text(cells)[int(is_ambiguous.argmax())]
                row = pc.index(to_clean_text(chunk.get_cells(column)), text).as_py()
                hint = t"give {Argument('decimal', '.')} or {Argument('decimal', ',')}"
                raise chunk.build_error(row, column, t"the mark in {text} may stand for decimals or thousands; {hint}")
    values = np.where(np.isnan(by_mark[mark]), by_mark.get(_THOUSANDS_MARK[mark], np.nan), by_mark[mark])
    return ParsedFloats(values, np.isnan(values) & to_mask(texts.is_valid()))


def parse_unambiguous_floats(table: TableSource, cells: Cells) -> FloatArray | None:
    """Return `cells` as floats if each is missing or a number with only one interpretation, and otherwise None."""
    if not table.is_text:
        return _to_float_array(cells) if is_numeric(cells) else None
    mark = table.decimal or table.default_decimal
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            return _to_float_array(cells)
    if pc.any(pc.is_in(pc.utf8_trim_whitespace(cells), build_text_array(list(NA_WORDS)))).as_py():
        return None  # They may be states.
    return _parse_ungrouped(to_clean_text(cells), mark)


def _strip_currency_sign(texts: Any) -> Any:
    """Remove the column's first currency sign wherever it precedes or follows a number. Any other sign stays."""
    currency_texts = texts.filter(pc.match_substring_regex(texts, CURRENCY_SIGN.pattern))
    if not len(currency_texts):
        return texts
    sign = re.escape(CURRENCY_SIGN.findall(currency_texts[0].as_py())[0])
    stripped = pc.replace_substring_regex(texts, f"^([-+−]?){sign}[{_SPACES}]?", r"\1", max_replacements=1)
    return pc.replace_substring_regex(stripped, f"[{_SPACES}]?{sign}$", "", max_replacements=1)


def _parse_ungrouped(texts: Any, mark: str) -> FloatArray | None:
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            return _to_float_array(texts)
        if not pc.any(pc.match_substring(texts, ".")).as_py():
            return _to_float_array(pc.replace_substring(texts, ",", "."))
    return None


def _to_float_array(array: Any) -> FloatArray:
    return np.asarray(array if array.type == pa.float64() else array.cast(pa.float64(), safe=False))


def _parse_with_decimal_mark(texts: Any, mark: str) -> FloatArray:
    """Parse `texts` with the decimal mark `mark`, giving NaN for each that is not such a number."""
    group = f"[{_THOUSANDS_MARK[mark]}{_SPACES}]"
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+"
    is_match = pc.match_substring_regex(texts, rf"(?i)^[-+−]?(({digits})(e[-+]?\d+)?|inf|infinity)$")
    ungrouped = pc.replace_substring_regex(pc.if_else(is_match, texts, None), group, "")
    return _to_float_array(pc.replace_substring(pc.replace_substring(ungrouped, mark, "."), "−", "-"))

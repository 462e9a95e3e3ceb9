"""Inferring the variables of a table, with their types and states, from its cells."""

import math
import re
from collections.abc import Collection, Iterable
from functools import partial
from itertools import groupby
from string.templatelib import Template
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
lazy import pyarrow.compute as pc

from bayeswatch import limits
from bayeswatch.data.columns.identifiers import find_identifier_columns
from bayeswatch.data.columns.number_parser import CURRENCY_SIGN, NUMBER_START, parse_floats
from bayeswatch.data.missing_values import NA_SPELLINGS, NA_WORDS, MissingMarkers, is_empty
from bayeswatch.data.parallel.partitions import Partitions
from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_values import Cells, build_text_array, factorise_cells, is_numeric, to_text
from bayeswatch.data.tables.factory import open_table
from bayeswatch.errors import Argument, InvalidData, format_names
from bayeswatch.model.variable import Variable, fold_text, to_state_name

MAX_INTEGER_STATES = 10
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")
_INITIAL_SAMPLE_SIZE = 1000
"""The number of cells that identify most continuous columns, which avoids listing all their distinct values."""

_NUMBER = r"[-+−]?\d[\d.,]*"
_QUANTITY = re.compile(
    rf"{_NUMBER} ?(?!(?:st|nd|rd|th|s|[A-BD-EG-JN-Z])$)(?:[^\W\d]|[%°℃℉])(?:[^\W\d]|[%°/.²³ ]){{0,15}}2?"
    rf"|[-+−(]?(?:{CURRENCY_SIGN.pattern}|USD|EUR|GBP|CHF|JPY|INR) ?{_NUMBER}[kKM)]?"
    rf"|{_NUMBER}\s?(?:{CURRENCY_SIGN.pattern})"
)
"""Matches a number with a unit or a currency, but not an ordinal, a decade or a label such as 12B."""
_FRACTION = re.compile(r"[-+−]?\d+[.,]\d+")

type _Names = Collection[str]
type _TableProfile = tuple[int, dict[int, _ColumnProfile]]
"""The row count, and the profile of each column by its index."""


class ColumnSelection(NamedTuple):
    """The names of the columns to read by their indices, and the indices that are declared discrete and continuous."""

    names: dict[int, str]
    discrete: set[int]
    continuous: set[int]


class InferredSchema(NamedTuple):
    """The discrete variables and the names of the continuous ones, each in the order of the columns."""

    discrete_variables: tuple[Variable, ...]
    continuous_names: tuple[str, ...]


def infer_variables(
    data: object,
    *,
    columns: _Names | None = None,
    ignore: _Names = (),
    discrete: _Names = (),
    continuous: _Names = (),
    missing: Iterable[object] | None = None,
    partitions: Partitions | None = None,
) -> InferredSchema:
    """Infer a variable for each of `columns` (by default all but unnamed ones and identifiers) outside `ignore`.

    A numeric column is continuous unless it has at most ten distinct integers; `discrete` and `continuous` override
    that. `missing` lists further markers of a missing value, and `read_cases` needs the same list. `partitions` are
    tables that together have the rows of `data`, and are read instead of it.
    """
    table = open_table(data, columns or ())
    selection = select_columns(table, columns, ignore, discrete, continuous)
    names, markers = selection.names, None if missing is None else MissingMarkers(missing)
    profile_table, merge = partial(_profile_table, selection, markers), partial(_merge_profiles, table)
    row_count, profiles = partitions.map_reduce(profile_table, merge=merge) if partitions else profile_table(table)
    if not row_count:
        raise InvalidData(f"{table.display_name} has no rows")
    na_spellings = NA_SPELLINGS - NA_WORDS if table.is_text and markers is None else frozenset()
    if empty := [names[column] for column, profile in profiles.items() if profile.floats.keys() <= na_spellings]:
        hint = t"leave such columns out with {Argument('ignore')}"
        raise InvalidData(t"{table.display_name} has no values in {format_names(empty)}; {hint}")
    for column, profile in profiles.items():
        profile.reject_textual_quantities(table.display_name, names[column])
    states = {column: profile.list_states() for column, profile in profiles.items() if not profile.is_continuous}
    variables = tuple(Variable(names[column], states[column]) for column in states)
    return InferredSchema(variables, tuple(name for column, name in names.items() if column not in states))


def _profile_table(selection: ColumnSelection, markers: MissingMarkers | None, table: TableSource) -> _TableProfile:
    columns, row_count = [column for column in selection.names if column not in selection.continuous], 0
    profiles = {column: _ColumnProfile(column, markers, column in selection.discrete) for column in columns}
    # Each file of a directory may end in a row of totals.
    for _, chunks in groupby(table.iter_chunks(table.batch_size), lambda chunk: chunk.table):
        for chunk in chunks:
            row_count += len(chunk)
            for profile in profiles.values():
                profile.add_chunk(chunk)
        if len(chunk) and table.is_text and 0 not in selection.discrete:
            reject_totals_row(chunk)
    return row_count, profiles


def _merge_profiles(table: TableSource, first: _TableProfile, second: _TableProfile) -> _TableProfile:
    for column, profile in first[1].items():
        profile.merge_profile(second[1][column], table)
    return first[0] + second[0], first[1]


def reject_totals_row(last_chunk: TableChunk) -> None:
    """Raise if the last row of a text file, and no other in its chunk, starts with a word like "Total"."""
    cells = last_chunk.get_cells(0)
    label = cells[-1].as_py() or ""
    if _normalise_word(label).rstrip(":") in _TOTAL_LABELS and pc.index(cells, label).as_py() == len(last_chunk) - 1:
        hint = t"remove the row, or give {Argument('discrete', last_chunk.table.column_names[:1])} if it is a case"
        raise last_chunk.build_error(len(last_chunk) - 1, 0, t"{label!r} seems to start a row of totals; {hint}")


def select_columns(
    table: TableSource, requested: _Names | None, ignore: _Names, discrete: _Names, continuous: _Names
) -> ColumnSelection:
    """Resolve the names of columns. Without `requested`, select all but identifiers and a first unnamed column."""
    ignored, *declared = (set(table.get_column_indices(names)) for names in (ignore, discrete, continuous))
    if conflicts := [table.column_names[column] for column in declared[0] & declared[1]]:
        raise InvalidData(f"{format_names(conflicts)} cannot be both discrete and continuous")
    names = _select_names(table, requested, ignored)
    if requested is None:
        for column in find_identifier_columns(table, names, declared[0] | declared[1]):
            del names[column]
    return ColumnSelection(names, *declared)


def _select_names(table: TableSource, requested: _Names | None, ignored: set[int]) -> dict[int, str]:
    if requested is None:
        names = table.column_names
        if not ignored and len(set(names)) == len(names) and all(map(str.strip, names)):
            return dict(enumerate(names))
        # An unnamed first column holds the row numbers that pandas and R write.
        if unnamed := [column + 1 for column, name in enumerate(names) if column and not name.strip()]:
            raise InvalidData(f"column {unnamed[0]} of {table.display_name} has no name; name it or remove it")
        requested = [name for column, name in enumerate(names) if name.strip() and column not in ignored]
    pairs = sorted(zip(table.get_column_indices(requested), requested, strict=True))
    return {column: name for column, name in pairs if column not in ignored}


class _ColumnProfile:
    """The distinct values of one column in the chunks added so far, and the type that they imply."""

    def __init__(self, column: int, markers: MissingMarkers | None, is_declared_discrete: bool) -> None:
        self.column, self.markers, self.is_declared_discrete = column, markers, is_declared_discrete
        self.floats: dict[str, float] = {}
        """The numeric value of each distinct text, or NaN if it is not a number."""
        self.is_categorical = False
        """Whether the values are categories in a declared order."""
        self.is_continuous = self.is_numeric = False

    def add_chunk(self, chunk: TableChunk) -> None:
        if self.is_continuous:
            return
        cells = chunk.get_cells(self.column)
        if not chunk.start and len(cells) > _INITIAL_SAMPLE_SIZE:
            self._add_cells(chunk, cells[:_INITIAL_SAMPLE_SIZE])
        if not self.is_continuous:
            self._add_cells(chunk, cells)

    def merge_profile(self, other: _ColumnProfile, table: TableSource) -> None:
        if self.is_continuous:
            return
        self.floats |= other.floats
        self.is_categorical = other.is_categorical if other.floats else self.is_categorical
        self.is_continuous = other.is_continuous
        if not self.is_continuous:
            self._infer_type(TableChunk(table, None, 0))

    def _add_cells(self, chunk: TableChunk, cells: Cells) -> None:
        table = chunk.table
        self.is_categorical = table.has_categories(cells)
        values, value_indices = factorise_cells(cells)
        if self.is_categorical and not self.floats and not value_indices.any():
            return
        values = [value for value in values if not is_empty(value) and value not in (self.markers or ())]
        if table.is_text:
            values = [value.strip() for value in values]
        if any(map(NUMBER_START.match, values)) if table.is_text else self._has_currency_values(values):
            numeric_values = parse_floats(chunk, self.column, build_text_array(values)).values.tolist()
        elif not (table.is_text or self.is_categorical) and (is_numeric(cells) or all(map(_is_number, values))):
            numeric_values = [float(value) for value in values]
        else:
            numeric_values = [math.nan] * len(values)
        self.floats.update(zip(map(to_state_name, values), numeric_values, strict=True))
        self._infer_type(chunk)

    def _has_currency_values(self, values: list[Any]) -> bool:
        """Return whether a frame's column has currency amounts, which pandas and Polars load as text."""
        return (
            not (self.is_categorical or self.is_declared_discrete)
            and all(isinstance(value, str) for value in values)
            and any(CURRENCY_SIGN.search(value) and NUMBER_START.match(value) for value in values)
        )

    def reject_textual_quantities(self, table_name: str, name: str) -> None:
        """Raise `InvalidData` if measurements that are written as text would each become a state."""
        is_typed = self.is_continuous or self.is_declared_discrete or self.is_categorical
        if is_typed or len(self.floats) <= MAX_INTEGER_STATES:
            return
        for pattern, cause, hint in (
            (_QUANTITY, "numbers with a unit", t"remove the unit"),
            (_FRACTION, "numbers as text", t"give {Argument('continuous', [name])} to read them as numbers"),
        ):
            if 2 * len(matches := list(filter(pattern.fullmatch, self.floats))) > len(self.floats):
                hint += t", or give {Argument('discrete', [name])} to make each value a state"
                raise InvalidData(t"column {name!r} of {table_name} holds {cause}, such as {matches[0]!r}; {hint}")

    def _infer_type(self, chunk: TableChunk) -> None:
        """Update `is_numeric` and `is_continuous`, or raise `InvalidData` if the values are ambiguous."""
        name = chunk.table.column_names[self.column]
        values = {value for value in self.floats.values() if not math.isnan(value)}
        texts = [text for text, value in self.floats.items() if math.isnan(value)]
        words = [text for text in texts if text not in NA_SPELLINGS]
        self.is_numeric = bool(values) and not words
        is_measurement = len(values) > MAX_INTEGER_STATES or not all(value.is_integer() for value in values)
        if is_measurement and not self.is_declared_discrete:
            self.is_continuous = self.is_numeric
            if words and len(values) > len(words):
                alternatives = t"{Argument('discrete', [name])} or {Argument('ignore', [name])}"
                hint = t"correct it, list it in {Argument('missing')}, or give {alternatives}"
                raise self._build_error(chunk, words[0], t"{words[0]!r} is not a number, but most values are; {hint}")
        is_boolean = 0 < len(words) <= 2 and {*map(str.lower, words)} <= {"true", "false"}
        if is_boolean and values and values <= {0, 1} and not self.is_declared_discrete:
            cause = "true and false are written both as words and as 1 and 0"
            hint = t"write them one way, or give {Argument('discrete', [name])} if they are different states"
            raise self._build_error(chunk, words[0], t"{cause}; {hint}")
        if len(self.floats) > limits.MAX_STATES and not self.is_continuous:
            hint = t"give {Argument('ignore', [name])}"
            raise InvalidData(t"column {name!r} has more than {limits.MAX_STATES:,} distinct values; {hint}")
        if chunk.table.is_text and words:
            self._reject_ambiguous_words(chunk, name, texts)

    def _reject_ambiguous_words(self, chunk: TableChunk, name: str, words: list[str]) -> None:
        first_spellings: dict[str, str] = {}
        for word in words:
            if self.markers is None and word in NA_SPELLINGS and word not in NA_WORDS:
                hint = t"give {Argument('missing', [word])} if it is missing, or missing=[] if it is a state"
                raise self._build_error(chunk, word, t"{word!r} may be a state or a missing value; {hint}")
            # Yes and yes are one state, but the genotypes Aa and aa are two.
            other = first_spellings.setdefault(_normalise_word(word), word)
            if not self.is_declared_discrete and normalize("NFC", other) != normalize("NFC", word):
                cause = f"{word!r} and {other!r} differ only in case, spacing, width or a full stop"
                hint = t"spell them alike, or give {Argument('discrete', [name])} if they are two states"
                raise self._build_error(chunk, word, t"{cause}; {hint}")

    def _build_error(self, chunk: TableChunk, text: str, message: Template) -> InvalidData:
        """Return an error that is located at the first cell with `text`, if `chunk` has one."""
        if chunk.content is not None:
            texts = pc.utf8_trim_whitespace(to_text(chunk.get_cells(self.column)))
            if (row := pc.index(texts, text).as_py()) >= 0:
                return chunk.build_error(row, self.column, message)
        return InvalidData(t"{chunk.table.display_name}, column {chunk.table.column_names[self.column]!r}: {message}")

    def list_states(self) -> tuple[str, ...]:
        if not self.is_numeric:
            texts = dict.fromkeys(normalize("NFC", text) for text in self.floats)
            return tuple(texts if self.is_categorical else sorted(texts))
        if any(map(CURRENCY_SIGN.search, self.floats)):
            return tuple(sorted(self.floats.keys() - NA_SPELLINGS, key=lambda text: (self.floats[text], text)))
        values = sorted({value for value in self.floats.values() if not math.isnan(value)})
        return (*map(to_state_name, values), *sorted(NA_WORDS.intersection(self.floats)))


def _normalise_word(word: str) -> str:
    """Remove the differences of letter case, spacing, character width and a trailing full stop."""
    return fold_text(normalize("NFKC", word)).rstrip(".。 ") or word


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)

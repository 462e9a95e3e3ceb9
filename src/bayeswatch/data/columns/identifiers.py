"""Finding the columns that identify rows, which are not variables."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from bayeswatch.data.columns.number_parser import parse_floats
from bayeswatch.data.missing_values import is_empty
from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_values import build_text_array, factorise_cells
from bayeswatch.errors import Argument, InvalidData

_SAMPLE_ROWS = 10_000
_MAX_GROUP_COUNT = 10
_MAX_COLLISIONS = 10
_OUTER_COLUMN_COUNT = 500
_ENTITY = r"(?:row|record|case|subject|patient|participant|person|respondent|sample|serial|customer|user|study)"
_ROW_LABEL = re.compile(r"__index_level_\d+__|unnamed: 0(\.\d+)?|row[ _.]?names?", re.IGNORECASE)
_ID_NAMES = r"id|seqn|[gu]uid|mrn|eid|(?:pat|pt|u?subj)id|s[lr]?[ _.]+no\.?"
_ROW_ID = re.compile(rf"{_ID_NAMES}|{_ENTITY}[ _.-]?(?:id|no\.?|nr\.?|num|number)", re.IGNORECASE)
_PERSON = re.compile(r"subject|patient|participant|person|respondent", re.IGNORECASE)
_COUNTER_OR_MEASUREMENT = re.compile(r"index|no|nr|obs", re.IGNORECASE)
_GROUP_ID = re.compile(r"(?i:.*[ _.-]id|id[ _.-].*)|.*[a-z]I[dD]")
_COUNTER = re.compile(rf"index|idx|level_0|\.\.\.1|#|no\.?|nr\.?|obs|pid|{_ENTITY}", re.IGNORECASE)
_ANY_IDENTIFIER = re.compile(rf"(?i:{_ROW_LABEL.pattern}|{_ROW_ID.pattern}|{_COUNTER.pattern})|{_GROUP_ID.pattern}")


def find_identifier_names(names: Sequence[str]) -> list[str]:
    """Return the `names` that an identifier column might have. In a very wide table, only the outer ones are tested."""
    if len(names) > 2 * _OUTER_COLUMN_COUNT:
        names = [*names[:_OUTER_COLUMN_COUNT], *names[-_OUTER_COLUMN_COUNT:]]
    return list(filter(_ANY_IDENTIFIER.fullmatch, names))


def find_identifier_columns(table: TableSource, names: Mapping[int, str], typed_columns: set[int]) -> list[int]:
    """Return the columns among `names`, except `typed_columns`, whose name and values are those of an identifier.

    Raises:
        InvalidData: A column of integers may be either an identifier or a variable.
    """
    candidates = set(find_identifier_names(list(names.values())))
    columns = [column for column, name in names.items() if name in candidates] if candidates else []
    if not (columns := [column for column in columns if column not in typed_columns]):
        return []
    sample = table.read_head(_SAMPLE_ROWS)
    return [column for column in columns if _is_identifier(sample, column)]


def _is_identifier(sample: TableChunk, column: int) -> bool:
    name = sample.table.column_names[column]
    if _ROW_LABEL.fullmatch(name):
        return True
    values, value_indices = factorise_cells(sample.get_cells(column))
    counts = np.bincount(value_indices, minlength=len(values))
    counts[[is_empty(value) for value in values]] = 0
    used_values = build_text_array([values[index] for index in np.flatnonzero(counts)])
    floats = parse_floats(sample, column, used_values).values
    is_numeric = not np.isnan(floats).any()
    if is_numeric and (floats != np.floor(floats)).any():
        return False
    subject, hint = f"column {name!r} of {sample.table.display_name}", t"{Argument('ignore', [name])} to leave it out"
    if len(floats) > 2 and counts.max() == 1:
        if is_numeric and _COUNTER_OR_MEASUREMENT.fullmatch(name) and not _is_row_numbering(sample, column):
            hint += t", or {Argument('continuous', [name])}"
            raise InvalidData(t"{subject} may number the rows or be a measurement; give {hint}")
        return True
    if len(floats) <= _MAX_GROUP_COUNT or (_COUNTER.fullmatch(name) and not _PERSON.fullmatch(name)):
        return False
    if is_numeric and not _ROW_ID.fullmatch(name):
        hint += t", {Argument('discrete', [name])} to make each value a state, or {Argument('continuous', [name])}"
        raise InvalidData(t"{subject} seems to identify groups of rows; give {hint}")
    return bool(_ROW_ID.fullmatch(name))


def _is_row_numbering(sample: TableChunk, column: int) -> bool:
    """Return whether unique integers ascend, are consecutive once sorted, or are too many to be unique by chance."""
    floats = parse_floats(sample, column, sample.get_cells(column)).values
    floats = floats[~np.isnan(floats)]
    value_range = np.ptp(floats) + 1
    expected_collisions = len(floats) ** 2 / (2 * value_range)
    return bool((np.diff(floats) > 0).all() or value_range == len(floats) or expected_collisions > _MAX_COLLISIONS)

"""Detecting a table that holds several series, such as those of several people or metrics."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from bayeswatch.array_types import FloatArray
from bayeswatch.data.columns.time_columns import ColumnKind
from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_names import split_words
from bayeswatch.data.tables.column_values import to_clean_text
from bayeswatch.errors import Argument, InvalidData, format_names

_SUBJECT_WORDS = frozenset(
    {"patient", "subject", "subj", "participant", "person", "user", "member", "client", "individual", "athlete", "who"}
    | {"name", "firstname", "lastname", "surname", "username", "email", "resident", "owner", "account", "proband"}
    | {"mrn", "pid", "uid", "userid", "patientid", "subjectid", "subjid", "usubjid", "paciente", "nom", "nombre"}
    | {"pat", "patid", "initials", "volunteer", "employee", "student", "player", "child", "infant", "baby", "customer"}
    | {"animal", "cow", "sow", "pig", "herd", "bed", "station", "machine", "sensor", "channel", "series"}
    | {"metric", "variable", "parameter", "measure", "measurement", "signal", "vital", "analyte", "biomarker"}
    | {"indicator", "quantity", "unit", "units"}
)
_GENERIC_WORDS = {"id", "identifier", "code", "key", "type", "kind", "test", "item", "observation", "study", "case"}
"""These name a series if their values repeat. Otherwise they identify rows, or are notes."""
_QUANTITY_WORDS = frozenset({"measure", "measurement", "signal", "quantity", "observation", "units", "sensor", "test"})
"""A column of numbers with such a name is another measurement."""
_QUALIFIER_WORDS = frozenset({"no", "nr", "number", "full", "first", "last", "data", "record", "sign", "of", "ref"})


class SeriesKeyValidator:
    """Collects the unused columns that may be keys of several series, and raises if one is.

    A column is a key because of its name, or because its groups of rows cover the same times.
    """

    def __init__(self, table: TableSource, kinds: Mapping[int, ColumnKind]) -> None:
        self._table, self._kinds, self._parts = table, kinds, dict[int, list[Any]]()
        for column, kind in kinds.items():
            if kind == "text" or (kind == "number" and (table.is_headerless or self._get_key_words(column))):
                self._parts[column] = []

    def add_chunk(self, chunk: TableChunk) -> None:
        for column, parts in self._parts.items():
            parts.append(chunk.get_cells(column))

    def validate_single_series(self, times: NDArray[Any] | None, values: FloatArray) -> None:
        """Raise `InvalidData` if the rows that have a reading belong to several series."""
        if not self._parts:
            return
        has_reading = ~np.isnan(values) if times is None else ~np.isnan(values) & ~np.isnan(times)
        times = None if times is None else times[has_reading]
        is_ordered = times is None or (times[1:] > times[:-1]).all() or (times[1:] < times[:-1]).all()
        for column, parts in self._parts.items():
            key_words = self._get_key_words(column)
            if is_ordered and not key_words:
                continue
            encoded = pa.concat_arrays(list(map(to_clean_text, parts))).filter(has_reading).dictionary_encode()
            keys = encoded.dictionary
            if len(keys) < 2 or (key_words <= {"unit", "units"} and len(pc.utf8_lower(keys).unique()) < 2):
                continue
            codes = np.asarray(encoded.indices.fill_null(-1))
            is_repeated = 2 * len(keys) <= len(codes) - encoded.null_count
            is_key = not key_words.isdisjoint(_SUBJECT_WORDS) or (bool(key_words) and is_repeated)
            if not is_key and times is not None and is_repeated and not encoded.null_count:
                is_key = _has_parallel_groups(codes, times, self._kinds[column] == "text")
            if is_key:
                name, row = self._table.column_names[column], int(np.flatnonzero(has_reading)[(codes == 1).argmax()])
                # In a spreadsheet, a name may appear only in the first row of its block.
                fill_hint = "fill in its missing values and " if encoded.null_count else ""
                raise InvalidData(
                    t"{self._table.describe_row_location(row)}, column {name!r}: the table may hold several series "
                    t"({format_names(keys[:9].to_pylist())}); {fill_hint}"
                    t"select one with {Argument('where', {name: keys[0].as_py()})}, "
                    t"or give {Argument('ignore', name)} if all the rows measure one quantity of one subject"
                )

    def _get_key_words(self, column: int) -> set[str]:
        """Return the words of a key's name, such as "patient_id", or none for a name such as "user_note"."""
        words = set(split_words(self._table.column_names[column])) - _QUALIFIER_WORDS
        is_quantity = self._kinds[column] == "number" and words <= _QUANTITY_WORDS
        return words if words <= _SUBJECT_WORDS | _GENERIC_WORDS and not is_quantity else set()


def _has_parallel_groups(codes: NDArray[np.integer[Any]], times: NDArray[Any], is_text: bool) -> bool:
    """Return whether the groups are consecutive blocks with overlapping times, or labels that share most times."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    if len(starts) == codes.max() + 1:
        earliest, latest = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
        order = earliest.argsort()
        return bool((earliest[order][1:] < np.maximum.accumulate(latest[order])[:-1]).any())
    if not is_text:
        return False
    order = times.argsort(kind="stable")
    is_simultaneous = (times[order][1:] == times[order][:-1]) & (codes[order][1:] != codes[order][:-1])
    return bool(is_simultaneous.sum() >= len(codes) / 4)

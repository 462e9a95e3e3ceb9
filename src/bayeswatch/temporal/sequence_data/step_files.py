"""Opening a file whose rows are steps, in which a row of empty cells is a step without observations."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from bayeswatch.data.case_reader import normalise_ignore
from bayeswatch.data.columns.number_parser import parse_floats
from bayeswatch.data.columns.time_columns import classify_column
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.column_names import normalise_name
from bayeswatch.data.tables.column_values import to_clean_text, to_mask
from bayeswatch.data.tables.factory import is_path, open_table
from bayeswatch.data.tables.text_format import TextFormat
from bayeswatch.temporal.sequence_data.time_index import HEAD_ROW_COUNT, STEP_NUMBER_NAME, is_by_row


def open_step_table(data: object, variables: Iterable[str], sequence: str | None, options: Mapping[str, Any]) -> Any:
    """Open a path as a table with a row per step and columns named as `variables`. Other `data` is returned unchanged.

    Blank rows are skipped only if that loses no step: either the rows have times, which reveal skipped steps, or the
    blank rows only separate sequences.
    """
    if not is_path(data):
        return data
    expected_names = [*variables, *filter(None, [sequence])]
    text_format = TextFormat.from_options(options)
    table = open_table(data, expected_names, text_format, keep_blank_rows=True)
    if not table.is_text:
        return table
    unused_names = find_unused_names(table, [*expected_names, *normalise_ignore(options.get("ignore"))])
    every = options.get("every")
    is_timed = not is_by_row(every) and _has_times(table, unused_names, has_step_length=every is not None)
    if is_timed or (sequence is not None and _has_only_separator_rows(table, table.get_column_index(sequence))):
        return open_table(data, expected_names, text_format)
    return table


def find_unused_names(table: TableSource, used_names: Iterable[object]) -> set[str]:
    """Return the names of the columns that match none of `used_names`."""
    remaining = set(table.column_names).difference(used_names := [str(name) for name in used_names])
    keys = set(map(normalise_name, used_names)) if remaining else set()
    return {name for name in remaining if normalise_name(name) not in keys}


def _has_times(table: TableSource, unused_names: Collection[str], has_step_length: bool) -> bool:
    """Return whether a column of the first rows has dates that differ, or step numbers that increase.

    Without `has_step_length`, only the times of two adjacent rows show how long a step is.
    """
    if not (columns := [column for column, name in enumerate(table.column_names) if name in unused_names]):
        return False
    head = next(table.iter_chunks(HEAD_ROW_COUNT))
    for column in columns:
        kind, cells = classify_column(head, column), head.get_cells(column)
        observed_mask = to_mask(to_clean_text(cells).is_valid())
        if not (has_step_length or (observed_mask[1:] & observed_mask[:-1]).any()):
            continue
        if kind in ("date", "timestamp") and len(to_clean_text(cells).drop_null().unique()) > 1:
            return True
        if kind == "number" and STEP_NUMBER_NAME.fullmatch(table.column_names[column]):
            steps = parse_floats(head, column, cells).values
            if (np.diff(steps[~np.isnan(steps)]) > 0).all():
                return True
    return False


def _has_only_separator_rows(table: TableSource, column: int) -> bool:
    """Return whether some rows have no key in `column`, and none of those lies between rows of one sequence."""
    previous_key, is_after_blank, has_blank = None, False, False
    for chunk in table.iter_chunks(table.batch_size):
        keys = to_clean_text(chunk.get_cells(column))
        for key in (keys if keys.null_count or is_after_blank else keys[-1:]).to_pylist():
            if key is not None and is_after_blank and key == previous_key:
                return False
            previous_key, is_after_blank, has_blank = key or previous_key, key is None, has_blank or key is None
    return has_blank

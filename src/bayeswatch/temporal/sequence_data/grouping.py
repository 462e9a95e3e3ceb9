"""Grouping the rows of a table into sequences."""

from collections.abc import Callable, Collection, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from bayeswatch import limits
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.data.missing_values import is_empty
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.column_values import factorise_cells
from bayeswatch.data.tables.dataframes import PandasSource, wrap_frame
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.errors import Argument, InvalidData, TooComplex
from bayeswatch.model.variable import Variable, fold_text
from bayeswatch.temporal.sequence_data.time_index import StepOrder, TimingOptions, compute_strides

_SEQUENCE = Argument("sequence")


def concatenate_frames(data: object, sequence: str | None) -> tuple[object, list[int] | None]:
    """Return a list of frames as one frame, with their lengths. Any other `data` is returned unchanged."""
    if not isinstance(sequence, str | None):
        raise InvalidData(f"sequence must be the name of a column, got {type(sequence).__name__}")
    if not isinstance(data, list | tuple) or not data or not (table := wrap_frame(data[0])):
        return data, None
    if sequence is not None:
        raise InvalidData(t"each frame of a list is a sequence already; leave {_SEQUENCE} out, or give one frame")
    names = set(table.column_names)
    if any(type(other := wrap_frame(frame)) is not type(table) or set(other.column_names) != names for frame in data):
        raise InvalidData("the sequences of a list must be frames of one library, with the same columns")
    return table.concat_frames(data), [len(frame) for frame in data]


class SequenceGrouping:
    """The concatenated sequences of a table, in the order of their first rows. Rows keep their order within each.

    Some steps have no row: those that the times among the columns `unused_names` skip, and `ahead` more per sequence.
    """

    def __init__(
        self,
        table: TableSource | None,
        row_count: int,
        sequence: str | None,
        lengths: Sequence[int] | None,
        unused_names: Collection[str],
        timing: TimingOptions,
        ahead: int = 0,
    ) -> None:
        self.table, self.row_count = table, row_count
        self.name = "sequence" if lengths is not None else sequence
        """The name of the column for the sequences' `keys`, or None for a single sequence."""
        self.keys: NDArray[Any] = np.arange(len(lengths or [row_count]))
        self.lengths = np.array(lengths or [row_count], np.int64)
        self.positions: IntArray | slice = slice(None)
        """The index of each row of the table among the steps."""
        order: IntArray | slice = slice(None)
        if sequence is not None and table is not None:
            self.keys, key_indices = _read_keys(table, sequence)
            self.lengths = np.bincount(key_indices, minlength=len(self.keys))
            if (key_indices[1:] < key_indices[:-1]).any():
                order, self.positions = np.argsort(key_indices, kind="stable"), np.empty(row_count, np.int64)
                self.positions[order] = np.arange(row_count)
        elif table and self.name is None and "sequence" in unused_names and len(_read_keys(table, "sequence")[0]) > 1:
            argument = Argument("sequence", "sequence")
            raise InvalidData(t"the column 'sequence' holds several sequences; give {argument}, or ignore it")
        self.steps, locate = number_steps(self.lengths), self.describe_location
        strides, self.time_columns = compute_strides(table, unused_names, timing, StepOrder(order, self.steps, locate))
        if strides is not None or ahead:
            check_step_count(row_count + ahead * len(self.lengths))
            step_offsets = compute_offsets(np.ones(row_count, np.int64) if strides is None else strides)
            sequence_indices = np.repeat(np.arange(len(self.lengths)), self.lengths)
            self.positions = (step_offsets[1:] - 1 + ahead * sequence_indices)[self.positions]
            self.lengths = np.diff(step_offsets[compute_offsets(self.lengths)]) + ahead
            self.steps = number_steps(self.lengths)

    def to_step_order(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Convert codes or values whose last axis is the table's rows, so that it is the steps."""
        if isinstance(self.positions, slice):
            return np.ascontiguousarray(cells)
        missing = np.nan if cells.dtype.kind == "f" else -1
        step_cells = np.full((*cells.shape[:-1], len(self.steps)), missing, cells.dtype)
        step_cells[..., self.positions] = cells
        return step_cells

    def sum_by_sequence(self, by_step: FloatArray) -> FloatArray:
        """Return the sum of `by_step` over each sequence."""
        totals, has_steps = np.zeros(len(self.lengths)), self.lengths > 0
        totals[has_steps] = np.add.reduceat(by_step, compute_offsets(self.lengths)[:-1][has_steps])
        return totals

    def describe_location(self, index: int) -> str:
        """Return the location in the table of the step at `index`, for an error message."""
        row = index if isinstance(self.positions, slice) else int(np.argmax(self.positions == index))
        for chunk in self.table.iter_chunks(self.table.batch_size) if self.table else ():
            if row < chunk.start + len(chunk):
                return chunk.table.describe_location(chunk, row - chunk.start)
        return f"row {row}, counted from 0,"

    def broadcast_static(self, variable: Variable, cells: CodeArray | FloatArray) -> None:
        """Copy the value of a static variable to all the steps of each sequence that has one."""
        observed = np.flatnonzero(cells >= 0 if variable.states else ~np.isnan(cells))
        sequences = np.repeat(np.arange(len(self.lengths)), self.lengths)
        values = np.full(len(self.lengths), -1 if variable.states else np.nan, cells.dtype)
        values[sequences[observed[::-1]]] = cells[observed[::-1]]
        for index in observed[cells[observed] != values[sequences[observed]]][:1]:
            decode: Callable[[Any], object] = variable.states.__getitem__ if variable.states else float
            value, first = decode(cells[index]), decode(values[sequences[index]])
            conflict = f"has {value!r} for {variable.name!r}, which is static and was {first!r} before"
            hint = t"if another sequence starts, name their column in {_SEQUENCE}"
            raise InvalidData(t"{self.describe_location(index)} {conflict}; {hint}")
        cells[:] = values[sequences]


def number_steps(lengths: IntArray) -> IntArray:
    """Return the number of each step within its sequence, for concatenated sequences of these `lengths`."""
    check_step_count(total := int(lengths.sum()))
    steps = np.arange(total)
    return steps if len(lengths) == 1 else steps - np.repeat(compute_offsets(lengths)[:-1], lengths)


def check_step_count(step_count: int) -> None:
    """Raise `TooComplex` if `step_count` is above `limits.MAX_STEPS`."""
    if step_count > limits.MAX_STEPS:
        excess = f"{step_count:,} steps are more than the {limits.MAX_STEPS:,} of one call (limits.MAX_STEPS)"
        raise TooComplex(f"{excess}; take fewer sequences at a time, or give the readings one by one to a Filter")


def _read_keys(table: TableSource, name: str) -> tuple[NDArray[Any], IntArray]:
    """Return the distinct keys of a column or index level in order of appearance, and each row's index among them."""
    if isinstance(table, PandasSource) and name not in table.column_names and name in table.content.index.names:
        table = PandasSource(table.content.index.get_level_values(name).to_frame(index=False))
    column, row_indices = table.get_column_index(name), []
    key_indices, keys_by_folded = dict[Any, int](), dict[str, str]()
    for chunk in table.iter_chunks(table.batch_size):
        values, positions = factorise_cells(chunk.get_cells(column))
        used, first_rows = np.unique(positions, return_index=True)
        index_by_position = np.zeros(len(values), np.int64)
        for row, position in sorted(zip(first_rows.tolist(), used.tolist(), strict=True)):
            key = value.strip() if isinstance(value := values[position], str) else value
            if is_empty(key):
                raise chunk.build_error(row, column, "the cell is empty, but every row must name its sequence")
            if table.is_text and (first := keys_by_folded.setdefault(fold_text(normalize("NFKC", key)), key)) != key:
                message = f"{key!r} may be the sequence {first!r}; spell them alike, or rename one"
                raise chunk.build_error(row, column, message)
            index_by_position[position] = key_indices.setdefault(key, len(key_indices))
        row_indices.append(index_by_position[positions])
    return pd.Series(list(key_indices)).to_numpy(), np.concatenate(row_indices)

"""Reading a user's table as the observations of a dynamic network, and building result frames of the same library."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
lazy import pandas as pd

from bayeswatch.array_types import FloatArray
from bayeswatch.data.case_reader import normalise_ignore, read_cases
from bayeswatch.data.tables.base import Frame, TableChunk
from bayeswatch.data.tables.dataframes import PandasSource
from bayeswatch.data.tables.text_format import TEXT_OPTIONS
from bayeswatch.errors import InvalidData, suggest_name
from bayeswatch.model.variable import Variable
from bayeswatch.temporal.query import Observations, SequenceQuery
from bayeswatch.temporal.sequence_data.grouping import SequenceGrouping, check_step_count, concatenate_frames
from bayeswatch.temporal.sequence_data.step_files import find_unused_names, open_step_table
from bayeswatch.temporal.sequence_data.time_index import TimingOptions, extend_index

_OPTIONS = ("unknown", "missing", "ignore", *TimingOptions._fields, *TEXT_OPTIONS)
_MAX_STACKED_ROWS = 2**14


class SequenceTable:
    """The `observations` in `data`. `static` indexes `variables`. Each sequence gets `ahead` forecast steps."""

    def __init__(
        self,
        variables: Sequence[Variable],
        static: Collection[int],
        data: object,
        sequence: str | None,
        ahead: int,
        options: Mapping[str, Any],
    ) -> None:
        for option in options:
            if option not in _OPTIONS:
                raise InvalidData(f"there is no option {option!r}; {suggest_name(option, _OPTIONS)}")
        (data, lengths), options = concatenate_frames(data, sequence), dict(options)
        data = open_step_table(data, (variable.name for variable in variables), sequence, options)
        ignore = normalise_ignore(options.pop("ignore", None))
        timing = TimingOptions(options.pop("every", None), options.pop("time_format", None))
        if sequence is not None and all(variable.name != sequence for variable in variables):
            ignore.append(sequence)
        cases, batches, row_count = read_cases(data, variables, ignore=ignore, **options), [], 0
        for batch in cases:
            batches.append((batch.codes, batch.continuous_values))
            check_step_count(row_count := row_count + len(batch))
        table, columns = cases.table, cases.column_by_variable
        self._variables, self._table, self._ahead, self._every = variables, table, ahead, timing.every
        unused_names = find_unused_names(table, [*ignore, *(table.column_names[column] for column in columns.values())])
        self.grouping = grouping = SequenceGrouping(table, row_count, sequence, lengths, unused_names, timing, ahead)
        arrays = map(np.hstack, zip(*batches, strict=True)) if len(batches) > 1 else batches[0]
        codes, values = map(grouping.to_step_order, arrays)
        for index in static:
            if index in columns:
                grouping.broadcast_static(variables[index], (codes if variables[index].states else values)[index])
        self.observations = Observations(codes, values, grouping.steps)
        self._has_row_per_step = grouping.name is None and isinstance(grouping.positions, slice)

    def check_possible(self, query: SequenceQuery) -> None:
        """Raise `ImpossibleEvidence` for the first row of a solved `query` that has probability zero."""
        if (row := query.impossible_row) is not None:
            raise query.build_impossible_error(self._variables, row, self.grouping.describe_location(row))

    def build_frame(self, columns: Mapping[str, Any]) -> Frame:
        """Return `columns`, which have a value per step, as a frame of the table's rows and then the forecasts."""
        grouping, table = self.grouping, self._table
        if self._has_row_per_step and isinstance(table, PandasSource) and len(columns) == 1:
            return _build_single_block_frame(next(iter(columns.values())), table, columns)
        if grouping.name is not None:
            keys = {grouping.name: np.repeat(grouping.keys, grouping.lengths)}
            columns = keys | {make_unique_name("step", [*keys, *columns]): grouping.steps} | dict(columns)
        if not isinstance(grouping.positions, slice):
            forecasts = np.add.outer(grouping.lengths.cumsum(), np.arange(-self._ahead, 0))
            output_steps = np.append(grouping.positions, forecasts)
            columns = {name: column[output_steps] for name, column in columns.items()}
        rows = range(grouping.row_count + self._ahead * len(grouping.lengths))
        if not isinstance(table, PandasSource):
            arrays = {name: np.asarray(column) for name, column in columns.items()}
            return table.build_frame(arrays, TableChunk(table, rows, 0))
        index = table.content.index
        if self._ahead:
            index = extend_index(index, self._ahead, self._every) if len(grouping.lengths) == 1 and len(index) else None
        return pd.DataFrame(dict(columns), rows if index is None else index, copy=False)

    def build_float_frame(self, columns: Mapping[str, FloatArray], stacked: FloatArray | None) -> Frame:
        """Return the same as `build_frame`, faster. `stacked` is an existing array whose rows are `columns`, if any."""
        is_cheap = stacked is not None or self.grouping.row_count < _MAX_STACKED_ROWS
        if is_cheap and self._has_row_per_step and isinstance(self._table, PandasSource):
            cells = np.array(list(columns.values())) if stacked is None else stacked
            return _build_single_block_frame(cells.T, self._table, columns)
        return self.build_frame(columns)


def _build_single_block_frame(cells: Any, source: PandasSource, names: Iterable[str]) -> Frame:
    """Build a frame from one array: for a mapping of columns, pandas would take longer than a short inference."""
    return pd.DataFrame(cells, source.content.index, _get_column_index(tuple(names)).view(), copy=False)


@lru_cache(maxsize=64)
def _get_column_index(names: tuple[str, ...]) -> Any:
    return pd.Index(names)


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    """Return `name` with as many trailing underscores as make it differ from `used_names`."""
    return make_unique_name(name + "_", used_names) if name in used_names else name

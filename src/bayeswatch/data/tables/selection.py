"""Views of a table: its rows filtered by value, and its pandas index as columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from bayeswatch.data.tables.base import TableChunk, TableSource
from bayeswatch.data.tables.column_values import Cells, factorise_cells
from bayeswatch.data.tables.dataframes import PandasSource
from bayeswatch.errors import Argument, InvalidData, suggest_name
from bayeswatch.model.variable import to_state_name


def append_index_columns(table: TableSource) -> TableSource:
    """Return `table` with the levels of its pandas index as last columns, except unnamed integer levels."""
    if not isinstance(table, PandasSource):
        return table
    frame, index = table.content, table.content.index
    levels = [index.get_level_values(number) for number in range(index.nlevels)]
    levels = [level for level in levels if level.name is not None or level.dtype.kind not in "iu"]
    if not levels:
        return table
    frame = frame.copy(deep=False)
    for level in levels:
        values = level.to_timestamp() if isinstance(level, pd.PeriodIndex) else level
        name = "index" if level.name is None else str(level.name)
        name = f"{name} (index)" if name in table.column_names else name
        frame.insert(frame.shape[1], name, values.array, allow_duplicates=True)
    extended = PandasSource(frame)
    extended.decimal = table.decimal
    return extended


@dataclass(frozen=True)
class _SelectedRows:
    chunk: TableChunk
    rows: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.rows)


class FilteredSource(TableSource):
    """The rows of `source` that have the required value in each column. Errors give their location in `source`."""

    def __init__(self, source: TableSource, required_values: Mapping[int, object]) -> None:
        self._source = source
        self._required_texts = {column: to_state_name(value) for column, value in required_values.items()}
        self.column_names, self.display_name = source.column_names, source.display_name
        self.is_text, self.is_headerless = source.is_text, source.is_headerless
        self.decimal, self.default_decimal = source.decimal, source.default_decimal

    def iter_chunks(self, max_rows: int) -> Iterator[TableChunk]:
        start, available_texts = 0, {column: dict[str, None]() for column in self._required_texts}
        for chunk in self._source.iter_chunks(max_rows):
            is_selected = np.ones(len(chunk), bool)
            for column, required_text in self._required_texts.items():
                values, value_indices = factorise_cells(chunk.get_cells(column))
                texts = [None if value is None else to_state_name(value).strip() for value in values]
                is_selected &= np.array([text == required_text for text in texts])[value_indices]
                if not start:
                    available_texts[column] |= dict.fromkeys(filter(None, texts))
            if is_selected.any():
                yield TableChunk(self, _SelectedRows(chunk, np.flatnonzero(is_selected)), start)
                start += int(is_selected.sum())
        if start:
            return
        for column, text in self._required_texts.items():
            if text not in available_texts[column]:
                name, hint = self.column_names[column], suggest_name(text, available_texts[column])
                raise InvalidData(f"no row of {self.display_name} has {text!r} in column {name!r}; {hint}")
        raise InvalidData(t"no row of {self.display_name} has all the values of {Argument('where')}")

    def get_cells(self, content: Any, column: int) -> Cells:
        return content.chunk.get_cells(column).take(content.rows)

    def describe_location(self, chunk: TableChunk, row: int) -> str:
        return self._source.describe_location(chunk.content.chunk, int(chunk.content.rows[row]))

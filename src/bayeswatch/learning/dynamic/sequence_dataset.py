"""Cases that are the time steps of sequences, and windows that add lagged columns to them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayeswatch.array_types import BoolArray, IntArray
from bayeswatch.data.case_reader import normalise_ignore
from bayeswatch.data.tables.factory import open_table
from bayeswatch.errors import InvalidData
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, split_variables
from bayeswatch.model.dynamic_network import get_base_name, split_lag, split_step
from bayeswatch.model.network import Network
from bayeswatch.model.variable import Variable, to_variable_name
from bayeswatch.temporal.query import Observations
from bayeswatch.temporal.sequence_data.grouping import SequenceGrouping, concatenate_frames
from bayeswatch.temporal.sequence_data.step_files import find_unused_names, open_step_table
from bayeswatch.temporal.sequence_data.time_index import TimingOptions

_MIN_INDEX_STEPS = 10
"""With fewer transitions, no column is taken for an index by its values alone."""

type _Reader = Callable[..., BaseDataset]


class SequenceDataset:
    """The columns of a table, ordered by sequence and time step.

    `read(data, **options)` encodes the table. `variables` are the names of the model's variables, if it has any yet.
    """

    def __init__(
        self, data: object, sequence: Any, read: _Reader, options: Mapping[str, Any], variables: Collection[str] = ()
    ) -> None:
        sequence = to_variable_name(sequence)
        data, lengths = concatenate_frames(data, sequence)
        if isinstance(data, Dataset) and sequence is not None:
            raise InvalidData("a Dataset is one sequence; to tell several apart, give the frame or file")
        if options.get("weights") is not None or (isinstance(data, Dataset) and data.weights is not None):
            raise InvalidData("the steps of a sequence cannot have weights; repeat a sequence to make it count more")
        data, options = open_step_table(data, variables, sequence, options), dict(options)
        ignore = normalise_ignore(options.pop("ignore", None))
        timing = TimingOptions(options.pop("every", None), options.pop("time_format", None))
        key_columns = [] if sequence is None or sequence in variables else [sequence]
        dataset = read(data, **options, ignore=ignore + key_columns).collect_rows()
        table = None if isinstance(data, Dataset) else open_table(data)
        unused = find_unused_names(table, [*ignore, *key_columns, *variables]) if table else ()
        self.grouping = SequenceGrouping(table, len(dataset), sequence, lengths, unused, timing)
        self.steps = self.grouping.steps
        self.variables = {variable.name: variable for variable in dataset.all_variables}
        columns = map(self.grouping.to_step_order, [*dataset.codes, *dataset.numbers])
        self.columns = dict(zip(dataset.names, columns, strict=True))

    def get_variable(self, name: str) -> Variable:
        """Return the variable for a template name, such as "rain", "rain[0]" or "rain[t-1]"."""
        return replace(self.variables[get_base_name(name)], name=name)

    def get_observed_mask(self, name: str) -> BoolArray:
        column = self.columns[name]
        return np.asarray(column >= 0 if self.variables[name].states else ~np.isnan(column))

    def broadcast_static(self, names: Iterable[str]) -> None:
        """Copy each sequence's value of these variables to all its steps."""
        for name in names:
            self.columns[name] = self.columns[name].copy()
            self.grouping.broadcast_static(self.variables[name], self.columns[name])

    def is_static_column(self, name: str) -> bool:
        """Return whether a column is constant within sequences, and varies between them."""
        rows = np.flatnonzero(self.get_observed_mask(name))
        values, sequence_starts = self.columns[name][rows], rows - self.steps[rows]
        is_within, changes = sequence_starts[1:] == sequence_starts[:-1], values[1:] != values[:-1]
        return bool(is_within.any() and changes.any() and not changes[is_within].any())

    def is_index_column(self, name: str) -> bool:
        """Return whether a column only numbers or dates the rows: it increases evenly, or never repeats a state."""
        if name in self.grouping.time_columns and self.variables[name].states:
            return True
        rows = np.flatnonzero(self.get_observed_mask(name))
        values, states, is_later = self.columns[name][rows], self.variables[name].states, self.steps[rows] > 0
        if len(rows) < self.grouping.row_count or is_later.sum() < _MIN_INDEX_STEPS:
            return False
        if states:
            return len(np.unique(np.cumsum(~is_later) * len(states) + values)) == len(values)
        increments = (np.diff(values) / np.diff(rows))[is_later[1:]]
        return bool(increments[0] > 0 and (increments == increments[0]).all())

    def build_window(self, names: Collection[str], rows: IntArray | None = None) -> Dataset:
        """Return columns by template name, for `rows` or all steps. A lag before the first step is a missing value."""
        rows, columns = np.arange(len(self.steps)) if rows is None else rows, {}
        for name in names:
            base_name, lag = split_lag(split_step(name)[0])
            columns[name] = self.columns[base_name].take(rows - lag, mode="clip")
            if lag:
                columns[name][self.steps[rows] < lag] = -1 if self.variables[base_name].states else np.nan
        discrete, continuous = split_variables([*map(self.get_variable, names)])
        codes = np.array([columns[variable.name] for variable in discrete], np.int32).reshape(len(discrete), len(rows))
        values = np.array([columns[name] for name in continuous]).reshape(len(continuous), len(rows))
        return Dataset(discrete, codes, continuous=continuous, numbers=values)

    def build_family_window(self, net: Network, names: Iterable[str], rows: IntArray | None = None) -> Dataset:
        """Return the window of the variables `names` and their parents in the template `net`."""
        return self.build_window({member: None for name in names for member in (*net.parents(name), name)}, rows)

    def to_observations(self, names: Collection[str]) -> Observations:
        codes = np.full((len(names), len(self.steps)), -1, np.int32)
        is_discrete = all(self.variables[name].states for name in names)
        values = np.full((0 if is_discrete else len(names), len(self.steps)), np.nan)
        for index, name in enumerate(names):
            (codes if self.variables[name].states else values)[index] = self.columns[name]
        return Observations(codes, values, self.steps)

"""Reading an entire table into memory, as state codes and continuous values."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import FloatArray
from bayeswatch.data.case_reader import CaseReader, read_cases
from bayeswatch.data.columns.bulk_reader import EncodedColumns, read_bulk_columns
from bayeswatch.data.columns.schema_inference import infer_variables, reject_totals_row, select_columns
from bayeswatch.data.missing_values import MissingMarkers
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.factory import open_table
from bayeswatch.data.tables.text_format import TextFormat
from bayeswatch.errors import InvalidData
from bayeswatch.model.variable import Variable

_CACHE_BUDGET_BYTES = 2**28


class ReadOptions(NamedTuple):
    """The arguments of `infer_variables` and `read_cases` that control how columns are read."""

    ignore: list[str]
    discrete: list[str]
    continuous: list[str]
    extra_columns: list[str]
    """Numeric columns that are not variables, such as weights."""
    missing: list[object] | None
    text_format: TextFormat
    unknown: str


def open_dataset_table(
    data: object, columns: Collection[str] | None, variables: Sequence[Variable] | None, options: ReadOptions
) -> TableSource:
    """Open `data`, locating its header by the names of `variables`, or by `columns` if there are none."""
    names = columns if variables is None else [*(variable.name for variable in variables), *options.extra_columns]
    return open_table(data, names or (), options.text_format)


def read_with_variables(
    table: TableSource, variables: Sequence[Variable], options: ReadOptions
) -> tuple[EncodedColumns, FloatArray]:
    """Return the encoded columns of `variables`, and the values of `options.extra_columns`."""
    if not variables:
        raise InvalidData("the data has no columns to learn from")
    reader = _open_reader(table, variables, options)
    discrete = [variable for variable in variables if variable.states]
    continuous = [variable.name for variable in variables if not variable.states]
    has_states, code_dtype = np.array([bool(variable.states) for variable in variables]), select_code_dtype(discrete)
    may_have_totals = table.is_text and 0 not in table.get_column_indices(options.discrete)
    batches = []
    for _, file_batches in groupby(reader, lambda batch: batch.chunk.table):
        for batch in file_batches:
            batch_values = batch.continuous_values[~has_states] if continuous else batch.numeric_values[:0]
            batches.append((batch.codes.astype(code_dtype)[has_states], batch_values, batch.numeric_values))
        if may_have_totals and len(batch) and 0 not in reader.column_by_variable.values():
            reject_totals_row(batch.chunk)
    codes, values, extra_values = (np.concatenate(parts, axis=1) for parts in zip(*batches, strict=True))
    return EncodedColumns(discrete, codes, continuous, values), extra_values


def read_with_inferred_variables(
    table: TableSource, columns: Collection[str] | None, options: ReadOptions
) -> tuple[EncodedColumns, FloatArray]:
    """Return the result of `read_with_variables` for the variables that `infer_variables` infers from `columns`."""
    ignore, discrete, continuous, extra_columns, missing, _, _ = options
    selection = select_columns(table, columns, [*ignore, *extra_columns], discrete, continuous)
    if not (names := selection.names):
        raise InvalidData("the data has no columns to learn from")
    bulk = read_bulk_columns(table, selection, MissingMarkers(missing))
    if bulk and len(bulk.discrete_variables) + len(bulk.continuous_names) == len(names) and not extra_columns:
        return bulk, bulk.continuous_values[:0]
    table.cache_budget_bytes = _CACHE_BUDGET_BYTES  # One pass infers the variables, and a second encodes them.
    bulk_names = {*(variable.name for variable in bulk.discrete_variables), *bulk.continuous_names} if bulk else set()
    remaining = [name for name in names.values() if name not in bulk_names]
    schema = infer_variables(table, columns=remaining, discrete=discrete, continuous=continuous, missing=missing)
    variables, float_names = list(schema.discrete_variables), list(schema.continuous_names)
    ignore = [*ignore, *(table.column_names[column] for column, name in names.items() if name in bulk_names)]
    options = options._replace(ignore=ignore, extra_columns=[*float_names, *extra_columns])
    reader = _open_reader(table, variables, options)
    batches = [(batch.codes.astype(select_code_dtype(variables)), batch.numeric_values) for batch in reader]
    codes, values = (np.concatenate(parts, axis=1) for parts in zip(*batches, strict=True))
    encoded = EncodedColumns(variables, codes, float_names, values[: len(float_names)])
    return _interleave_columns(bulk, encoded, names.values()) if bulk else encoded, values[len(float_names) :]


def _open_reader(table: TableSource, variables: Sequence[Variable], options: ReadOptions) -> CaseReader:
    ignore, _, _, extra_columns, missing, _, unknown = options
    return read_cases(table, variables, ignore=ignore, unknown=unknown, numeric_names=extra_columns, missing=missing)


def select_code_dtype(variables: Sequence[Variable]) -> type[np.signedinteger[Any]]:
    return np.int8 if all(len(variable.states) < 128 for variable in variables) else np.int32


def _interleave_columns(left: EncodedColumns, right: EncodedColumns, order: Iterable[str]) -> EncodedColumns:
    """Merge the columns of `left` and `right`, sorted as their names are in `order`."""
    rank = {name: index for index, name in enumerate(order)}

    def merge_rows(names: list[str], first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        if not (len(first) and len(second)):
            return first if len(first) else second
        return np.concatenate([first, second])[np.argsort([rank[name] for name in names])]

    variables = left.discrete_variables + right.discrete_variables
    codes = merge_rows([variable.name for variable in variables], left.codes, right.codes)
    variables.sort(key=lambda variable: rank[variable.name])
    names = left.continuous_names + right.continuous_names
    values = merge_rows(names, left.continuous_values, right.continuous_values)
    return EncodedColumns(variables, codes, sorted(names, key=rank.__getitem__), values)

"""The operations on tables. The client reads a table as the library does, and sends columns of states and numbers."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from bayeswatch.array_types import CodeArray, FloatArray
from bayeswatch.data.case_reader import CaseReader, EncodedBatch, build_categorical
from bayeswatch.errors import ImpossibleEvidence, InvalidEvidence
from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.inference.predict import iter_batches, open_cases
from bayeswatch.model.variable import Variable
from bayeswatch.service.api.responses import NumericTableResponse
from bayeswatch.service.client.remote_call import RemoteCall
from bayeswatch.temporal.sequence_data.sequences import SequenceTable, make_unique_name

type Columns = dict[str, list[Any]]

# Keeps requests and responses within the service's limits, and each call short for the sake of other clients.
_CHARACTERS_PER_CALL = 2**21
_CHARACTERS_PER_NUMBER = 24
_ROW_LOCATION = re.compile(r"^row (\d+)")
_NUMERIC_TABLE = TypeAdapter(NumericTableResponse)


def fetch_predictions(call: RemoteCall) -> Any:
    targets = call.fields["targets"]
    reader = _open_table(call, targets)
    column_counts = {variable.name: len(variable.states) or 2 for variable in reader.variables}
    output_count = sum(column_counts.get(name, 1) for name in targets)  # A quantity has one column.
    batches = _fetch_by_rows(call, reader, "Predicting", output_count)
    return reader.concat_frames(reader.build_frame(_to_arrays(columns), batch) for batch, columns in batches)


def fetch_log_likelihoods(call: RemoteCall) -> FloatArray:
    batches = _fetch_by_rows(call, _open_table(call), "Scoring", 1)
    values = np.concatenate([_to_arrays(columns)["log_likelihood"] for _, columns in batches])
    return np.where(np.isnan(values), -np.inf, values)  # JSON has null for an impossible row.


def fetch_imputations(call: RemoteCall) -> Any:
    reader, frames = _open_table(call), []
    for batch, columns in _fetch_by_rows(call, reader, "Imputing", 0):
        codes, values = batch.codes.copy(), batch.continuous_values.copy()
        for index in reader.matched_variables:
            if (variable := reader.variables[index]).states:
                codes[index] = _to_codes(variable, columns[variable.name])
            else:
                values[index] = np.array(columns[variable.name], np.float64)
        frames.append(reader.fill_missing(batch, codes, values))
    return reader.concat_frames(frames)


def fetch_samples(call: RemoteCall) -> pd.DataFrame:
    variables, columns = {variable.name: variable for variable in call.fetch_variables()}, {}
    for name, cells in call.fetch_response().columns.items():
        variable = variables[name]
        columns[name] = build_categorical(variable, _to_codes(variable, cells)) if variable.states else np.array(cells)
    return pd.DataFrame(columns)


def send_entire_table(call: RemoteCall) -> tuple[Any, CaseReader, list[EncodedBatch]]:
    """Send the whole table in one request. Return the result, with the table's reader and batches."""
    batches = list(reader := _open_table(call))
    codes = np.hstack([batch.codes for batch in batches])
    values = np.hstack([batch.continuous_values for batch in batches])
    columns = _to_columns(reader.variables, reader.matched_variables, codes, values)
    return call.fetch_response(data=columns), reader, batches


def fetch_outliers(call: RemoteCall) -> Any:
    result, reader, batches = send_entire_table(call)
    columns, frames, locations, start = result.to_columns(), [], dict[int, str](), 0
    for batch in batches:
        batch_columns = {name: column[start : start + len(batch)] for name, column in columns.items()}
        flagged_rows = np.flatnonzero(batch_columns["outlier"]).tolist()
        locations |= {start + row: batch.describe_location(row) for row in flagged_rows}
        frames.append(reader.build_frame(batch_columns, batch))
        start += len(batch)
    entries = [outlier._replace(place=locations[outlier.row]) for outlier in result.entries]
    return replace(result, entries=entries, frame=reader.concat_frames(frames))


def fetch_tracking(call: RemoteCall) -> Any:
    """Send the steps sequence by sequence, with the forecast steps as rows of missing values."""
    if call.fields.get("targets") == []:  # The service would take that for every variable.
        raise InvalidEvidence("name at least one target, or leave the targets out for all of them")
    outline, variables, options = call.fetch_outline(), call.fetch_variables(), dict(call.local_arguments)
    static = {index for index, variable in enumerate(outline.variables) if not variable.changes}
    options["unknown"] = call.fields.pop("unknown", "raise")
    ahead = validate_integer(call.fields.get("ahead", 0), "ahead", 0)
    sequences = SequenceTable(variables, static, options.pop("data"), call.fields.get("sequence"), ahead, options)
    codes, values = sequences.observations.codes, sequences.observations.continuous_values
    is_observed = (codes >= 0).any(axis=1) | (~np.isnan(values).all(axis=1) if len(values) else False)
    columns = _to_columns(variables, np.flatnonzero(is_observed).tolist(), codes, values)
    key = make_unique_name("sequence", [*(variable.name for variable in variables), *outline.quantities])
    columns[key] = np.repeat(np.arange(len(sequences.grouping.lengths)), sequences.grouping.lengths).tolist()
    with _relocate_errors(sequences.grouping.describe_location):
        outputs = _to_arrays(call.fetch_response(_NUMERIC_TABLE, data=columns, sequence=key, ahead=0).columns)
    return sequences.build_frame(dict(list(outputs.items())[2:]))  # The first two are the sequence and the step.


def _open_table(call: RemoteCall, targets: Iterable[str] = ()) -> CaseReader:
    options, unknown = dict(call.local_arguments), call.fields.pop("unknown", "raise")
    return open_cases(call.fetch_variables(), options.pop("data"), unknown, options, targets)


def _fetch_by_rows(
    call: RemoteCall, reader: CaseReader, description: str, output_count: int
) -> Iterator[tuple[EncodedBatch, Columns]]:
    """Yield each batch with its output columns, which are numeric if there is an `output_count`."""
    variables, indices = reader.variables, reader.matched_variables
    widths = [[len(state.encode()) + 3 for state in variables[index].states] for index in indices]
    row_width = sum(max(state_widths, default=_CHARACTERS_PER_NUMBER) for state_widths in widths)
    rows_per_call = max(1, _CHARACTERS_PER_CALL // max(1, row_width, output_count * _CHARACTERS_PER_NUMBER))
    for batch in iter_batches(reader, description):
        outputs: Columns = {}
        for start in range(0, len(batch) or 1, rows_per_call):
            rows = slice(start, start + rows_per_call)
            columns = _to_columns(variables, indices, batch.codes[:, rows], batch.continuous_values[:, rows])
            with _relocate_errors(batch.describe_location, start):
                response = call.fetch_response(_NUMERIC_TABLE if output_count else None, data=columns)
            for name, cells in response.columns.items():
                outputs.setdefault(name, []).extend(cells)
        yield batch, outputs


def _to_columns(variables: Sequence[Variable], indices: Sequence[int], codes: CodeArray, values: FloatArray) -> Columns:
    """Return the columns of the variables at `indices`, and at least one, which gives the row count. NaN is missing."""
    columns = {}
    for index in indices or [0]:
        name, states = variables[index].name, variables[index].states
        columns[name] = (np.array([*states, None], object)[codes[index]] if states else values[index]).tolist()
    return columns


def _to_arrays(columns: Columns) -> dict[str, FloatArray]:
    return {name: np.array(cells, np.float64) for name, cells in columns.items()}


def _to_codes(variable: Variable, cells: list[Any]) -> CodeArray:
    codes = {cell: -1 if cell is None else variable.find_code(cell) for cell in set(cells)}
    return np.array([codes[cell] for cell in cells], np.int32)


@contextmanager
def _relocate_errors(describe_location: Callable[[int], str], first_row: int = 0) -> Iterator[None]:
    """Make an error name the row of the caller's table, in place of that of the request."""
    try:
        yield
    except ImpossibleEvidence as error:
        message = _ROW_LOCATION.sub(lambda match: describe_location(first_row + int(match[1])), str(error), count=1)
        raise ImpossibleEvidence(message, error.conflict) from None


FETCHERS: dict[str, Callable[[RemoteCall], Any]] = {
    "predict": fetch_predictions,
    "log_likelihood": fetch_log_likelihoods,
    "impute": fetch_imputations,
    "sample": fetch_samples,
    "outliers": fetch_outliers,
    "track": fetch_tracking,
}

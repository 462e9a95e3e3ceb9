"""Queries on every row of a table of cases."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.data.case_reader import CaseReader, EncodedBatch, normalise_ignore, read_cases
from bayeswatch.data.parallel.executor import OptionalExecutor, validate_executor
from bayeswatch.data.tables.base import TableChunk
from bayeswatch.data.tables.dataframes import FrameSource
from bayeswatch.data.tables.directory import DirectorySource
from bayeswatch.data.tables.text_format import TEXT_OPTIONS
from bayeswatch.engine.execution import execute_plan, find_map_states
from bayeswatch.engine.factor_tables import MARGINAL, MAXIMISED, TRACEBACK
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.planner import QueryKind
from bayeswatch.errors import InvalidData, InvalidEvidence, suggest_name
from bayeswatch.inference.batching import plan_row_groups
from bayeswatch.inference.compiled_network import CompiledNetwork, compile_network
from bayeswatch.inference.decision_checks import validate_row_decisions
from bayeswatch.inference.evidence import NO_LIKELIHOODS, EncodedEvidence
from bayeswatch.inference.evidence_conflicts import build_impossible_error
from bayeswatch.inference.result_columns import build_result_columns
from bayeswatch.model.network import Network
from bayeswatch.model.variable import Variable, to_state_name, to_variable_name
from bayeswatch.progress import report_progress
lazy from bayeswatch.inference.conditional_gaussian.batch_query import compute_row_posteriors, impute_rows, regress_rows

UnknownPolicy = Literal["raise", "missing"]
ImpossiblePolicy = Literal["raise", "empty"]

_READ_OPTIONS = ("missing", "ignore", *TEXT_OPTIONS)


def predict(
    net: Network,
    data: Any,
    targets: str | Iterable[str],
    *,
    unknown: UnknownPolicy = "raise",
    impossible: ImpossiblePolicy = "raise",
    executor: OptionalExecutor = None,
    **reading: Any,
) -> Any:
    """Compute the posterior of each target for every row of `data`.

    Args:
        net: The network.
        data: The cases, as a pandas, Polars or Arrow frame or the path of a file or directory. Missing values are
            unobserved.
        targets: The names of the variables or quantities to predict. A target's own column is not used as evidence.
        unknown: How to treat a value that is not a state: "raise" an error, or treat it as "missing".
        impossible: How to treat a row with probability zero: "raise" an error, or leave its result "empty".
        executor: An executor that processes the partitions of a directory in parallel.
        **reading: Options for reading `data`. `missing` lists further missing-value markers, and `ignore` lists columns
            to skip. `encoding`, `separator`, `header` and `decimal` give the format of a text file.

    Returns:
        A frame in the library of `data`, with its row order and index. It has a column `"target=state"` per state,
        `"target.mean"` and `"target.sd"` for a continuous target, and one column per quantity.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        InvalidData: If `data` or an option for reading it is invalid.
        ImpossibleEvidence: If a row has probability zero and `impossible` is "raise".
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    return _Predictor(net, data, targets, unknown, impossible, reading).predict_all(executor)


def predict_batches(
    net: Network,
    data: Any,
    targets: str | Iterable[str],
    *,
    unknown: UnknownPolicy = "raise",
    impossible: ImpossiblePolicy = "raise",
    executor: OptionalExecutor = None,
    **reading: Any,
) -> Iterator[Any]:
    """Compute the rows of `predict` in batches, in memory that does not grow with the length of a file.

    Args:
        net: The network.
        data: The cases, as a pandas, Polars or Arrow frame or the path of a file or directory. Missing values are
            unobserved.
        targets: The names of the variables or quantities to predict.
        unknown: How to treat a value that is not a state: "raise" an error, or treat it as "missing".
        impossible: How to treat a row with probability zero: "raise" an error, or leave its result "empty".
        executor: An executor that processes the partitions of a directory in parallel.
        **reading: Options for reading `data`. `missing` lists further missing-value markers, and `ignore` lists columns
            to skip. `encoding`, `separator`, `header` and `decimal` give the format of a text file.

    Returns:
        An iterator over frames.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        InvalidData: If `data` or an option for reading it is invalid.
        ImpossibleEvidence: If a row has probability zero and `impossible` is "raise".
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    return _Predictor(net, data, targets, unknown, impossible, reading).iter_frames(executor)


def log_likelihood(net: Network, data: Any, *, unknown: UnknownPolicy = "raise", **reading: Any) -> FloatArray:
    """Compute the log-likelihood of the observed values in each row of `data`.

    Args:
        net: The network.
        data: The cases, as a pandas, Polars or Arrow frame or the path of a file or directory. Missing values are
            unobserved.
        unknown: How to treat a value that is not a state: "raise" an error, or treat it as "missing".
        **reading: Options for reading `data`. `missing` lists further missing-value markers, and `ignore` lists columns
            to skip. `encoding`, `separator`, `header` and `decimal` give the format of a text file.

    Returns:
        An array with a natural logarithm per row, which is `-inf` for an impossible row. Continuous values contribute
        their density.

    Raises:
        InvalidEvidence: If a row lacks a decision on which an observed value depends.
        InvalidData: If `data` or an option for reading it is invalid.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    network = compile_network(net)
    cases = open_cases(network.variables, data, unknown, reading)
    score = partial(_compute_batch_outputs, network, targets=[], query_kind=QueryKind.WITH_EVIDENCE)
    return np.concatenate([score(batch, outputs=np.empty((0, len(batch)))) for batch in iter_batches(cases, "Scoring")])


def impute(
    net: Network, data: Any, *, unknown: UnknownPolicy = "raise", impossible: ImpossiblePolicy = "raise", **reading: Any
) -> Any:
    """Replace the missing values of each row by their most probable joint state (the MAP assignment).

    Continuous variables get their posterior means given that state. Variables without a column are summed out.

    Args:
        net: The network.
        data: The cases, as a pandas, Polars or Arrow frame or the path of a file or directory. Missing values are
            unobserved.
        unknown: How to treat a value that is not a state: "raise" an error, or treat it as "missing".
        impossible: How to treat a row with probability zero: "raise" an error, or leave its result "empty".
        **reading: Options for reading `data`. `missing` lists further missing-value markers, and `ignore` lists columns
            to skip. `encoding`, `separator`, `header` and `decimal` give the format of a text file.

    Returns:
        A copy of the data with the missing values replaced, in the library of `data`.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        InvalidData: If `data` or an option for reading it is invalid.
        ImpossibleEvidence: If a row has probability zero and `impossible` is "raise".
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    cases, frames = _impute_frames(net, data, unknown, impossible, reading)
    return cases.concat_frames(frames)


def impute_batches(
    net: Network, data: Any, *, unknown: UnknownPolicy = "raise", impossible: ImpossiblePolicy = "raise", **reading: Any
) -> Iterator[Any]:
    """Compute the rows of `impute` in batches, in memory that does not grow with the length of a file.

    Args:
        net: The network.
        data: The cases, as a pandas, Polars or Arrow frame or the path of a file or directory. Missing values are
            unobserved.
        unknown: How to treat a value that is not a state: "raise" an error, or treat it as "missing".
        impossible: How to treat a row with probability zero: "raise" an error, or leave its result "empty".
        **reading: Options for reading `data`. `missing` lists further missing-value markers, and `ignore` lists columns
            to skip. `encoding`, `separator`, `header` and `decimal` give the format of a text file.

    Returns:
        An iterator over frames.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        InvalidData: If `data` or an option for reading it is invalid.
        ImpossibleEvidence: If a row has probability zero and `impossible` is "raise".
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    return _impute_frames(net, data, unknown, impossible, reading)[1]


class _Predictor:
    def __init__(
        self, net: Network, data: Any, targets: Any, unknown: Any, impossible: Any, reading: dict[str, Any]
    ) -> None:
        self._network = network = compile_network(net)
        is_collection = isinstance(targets, Iterable) and not isinstance(targets, str)
        self._names = names = list(map(to_variable_name, targets if is_collection else [targets]))
        if not names:
            raise InvalidEvidence("predict needs at least one target")
        quantities = {name: terms for name, terms in network.quantities.items() if name not in network.indices}
        terms = (quantities.get(name, [name]) if isinstance(name, str) else [name] for name in names)
        self._indices = network.get_indices(chain.from_iterable(terms))
        self._impossible = _validate_impossible_policy(impossible)
        self._offsets = compute_offsets([len(network.variables[index].states) or 2 for index in self._indices])
        self.cases = open_cases(network.variables, data, unknown, reading, names)
        self._predict_chunk = partial(predict, net, targets=names, unknown=unknown, impossible=impossible, **reading)

    def iter_frames(self, executor: OptionalExecutor) -> Iterator[Any]:
        validate_executor(executor)
        if executor is not None and isinstance(self.cases.table, DirectorySource):
            yield from self.cases.table.map_frames(self._predict_chunk, executor)
            return
        for batch in iter_batches(self.cases, "Predicting"):
            yield self._build_frame(self._predict_batch(batch, np.empty((self._offsets[-1], len(batch)))), batch.chunk)

    def predict_all(self, executor: OptionalExecutor) -> Any:
        validate_executor(executor)
        if not isinstance(table := self.cases.table, FrameSource):
            return self.cases.concat_frames(self.iter_frames(executor))
        # All batches write to one array, because concatenating frames can take as long as inference.
        outputs = np.empty((self._offsets[-1], len(table.content)))
        for batch in iter_batches(self.cases, "Predicting"):
            self._predict_batch(batch, outputs[:, batch.chunk.start : batch.chunk.start + len(batch)])
        return self._build_frame(outputs, TableChunk(table, table.content, 0))

    def _predict_batch(self, batch: EncodedBatch, outputs: FloatArray) -> FloatArray:
        network, values, observed = self._network, batch.continuous_values, self.cases.matched_variables
        if network.all_continuous and regress_rows(network, values, observed, self._indices, outputs):
            return outputs
        log_likelihoods = _compute_batch_outputs(network, batch, self._indices, QueryKind.POSTERIORS, outputs)
        outputs[:, _find_impossible_rows(network, batch, log_likelihoods, self._impossible)] = np.nan
        return outputs

    def _build_frame(self, outputs: FloatArray, chunk: TableChunk) -> Any:
        network = self._network
        posteriors = dict(zip(network.get_names(self._indices), np.split(outputs, self._offsets[1:-1]), strict=True))
        columns = build_result_columns(self._names, posteriors, network.states, network.quantities)
        return self.cases.table.build_frame(columns, chunk)


def _impute_frames(
    net: Network, data: Any, unknown: UnknownPolicy, impossible: ImpossiblePolicy, reading: dict[str, Any]
) -> tuple[CaseReader, Iterator[Any]]:
    network, impossible = compile_network(net), _validate_impossible_policy(impossible)
    cases = open_cases(network.variables, data, unknown, reading)
    targets = list(cases.matched_variables)
    flags = network.create_flags(targets, MAXIMISED | TRACEBACK)

    def impute_batch(batch: EncodedBatch) -> Any:
        validate_row_decisions(network, batch, targets)
        if network.continuous:
            imputed, values, log_maxima = impute_rows(network, batch.codes, batch.continuous_values, targets)
        else:
            imputed, values, log_maxima = np.empty_like(batch.codes), batch.continuous_values, np.empty(len(batch))
            for plan, rows, codes in plan_row_groups(network, batch.codes, flags, QueryKind.ASSIGNMENTS):
                states, log_maxima[rows] = find_map_states(plan, codes, NO_LIKELIHOODS)
                imputed[:, rows] = states[: len(imputed)]
        impossible_rows = _find_impossible_rows(network, batch, log_maxima, impossible)
        imputed[:, impossible_rows], values[:, impossible_rows] = -1, np.nan
        return cases.fill_missing(batch, imputed, values)

    return cases, map(impute_batch, iter_batches(cases, "Imputing"))


def open_cases(
    variables: Sequence[Variable], data: Any, unknown: Any, reading: dict[str, Any], targets: Iterable[str] = ()
) -> CaseReader:
    """Open `data` without the columns of `targets`, after validating the options in `reading`."""
    for option in reading:
        if option not in _READ_OPTIONS:
            raise InvalidData(f"there is no option {option!r}; {suggest_name(option, ('unknown', *_READ_OPTIONS))}")
    options = {**reading, "ignore": normalise_ignore(reading.get("ignore"))}
    return read_cases(data, variables, targets=list(map(to_state_name, targets)), unknown=unknown, **options)


def iter_batches(cases: CaseReader, description: str) -> Iterator[EncodedBatch]:
    with report_progress(description, cases.row_count) as advance:
        for batch in cases:
            yield batch
            advance(len(batch))


def _compute_batch_outputs(
    network: CompiledNetwork, batch: EncodedBatch, targets: list[int], query_kind: QueryKind, outputs: FloatArray
) -> FloatArray:
    """Write the targets' posteriors to `outputs`, and return each row's log-likelihood."""
    if network.continuous or network.decisions:
        validate_row_decisions(network, batch, targets)
        return compute_row_posteriors(network, batch.codes, batch.continuous_values, targets, query_kind, outputs)[1]
    flags, offsets = network.create_flags(targets, MARGINAL), np.zeros(len(network.tables), np.int64)
    offsets[targets] = compute_offsets(network.tables.cardinalities[targets])[:-1]
    log_likelihoods = np.empty(len(batch))
    for plan, rows, codes in plan_row_groups(network, batch.codes, flags, query_kind):
        result = execute_plan(plan, codes, NO_LIKELIHOODS, offsets, len(outputs))
        outputs[:, rows], log_likelihoods[rows] = result[: len(outputs)], result[LOG_EVIDENCE]
    return log_likelihoods


def _validate_impossible_policy(impossible: ImpossiblePolicy) -> ImpossiblePolicy:
    if impossible not in ("raise", "empty"):
        raise InvalidEvidence(f"impossible must be 'raise' or 'empty', got {impossible!r}")
    return impossible


def _find_impossible_rows(
    network: CompiledNetwork, batch: EncodedBatch, log_evidence: FloatArray, impossible: ImpossiblePolicy
) -> IntArray:
    rows = np.flatnonzero(log_evidence == -np.inf)
    if len(rows) and impossible == "raise":
        encoded = EncodedEvidence.from_batch_row(network, batch.codes, batch.continuous_values, rows[0])
        raise build_impossible_error(encoded, batch.describe_location(rows[0]))
    return rows

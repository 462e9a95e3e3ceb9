"""The E-step: expected counts and moments, summed over compressed chunks of the rows."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bayeswatch.array_types import BoolArray, CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.data.parallel.partitions import Partitions
from bayeswatch.engine.execution import execute_plan
from bayeswatch.engine.factor_tables import FAMILY, UNOBSERVED
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.planner import QueryKind
from bayeswatch.engine.thread_pool import run_parallel
from bayeswatch.errors import TooComplex
from bayeswatch.inference.batching import plan_row_groups
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian.batch_query import compute_expected_statistics
from bayeswatch.inference.evidence import NO_LIKELIHOODS
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, get_observed_cells
from bayeswatch.learning.parameters.priors import Parameters, Statistics
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.network import Network

_PLAN_CACHE_BYTES = 2**28
"""Every iteration uses the same plans in the same order, so a cache that holds only most of them saves nothing."""
_CACHED_CELLS, _MAX_BATCH_CELLS, _BATCH_MULTIPLE = 2**18, 2**23, 32
"""A batch is a multiple of `_BATCH_MULTIPLE` rows whose outputs fit the CPU cache, within `_MAX_BATCH_CELLS`."""
_CHUNK_ROWS = 2**13
"""Chunks depend only on the rows and are summed in order, so the executor does not affect the result."""
_MIN_COMPRESSED_RUN = 64


class EStepResult(NamedTuple):
    statistics: Statistics
    log_likelihood: float
    impossible_row: int | None
    """The index of the first row that has probability zero."""

    def merge_with(self, other: EStepResult) -> EStepResult:
        """Return the result for the union of both sets of rows."""
        row = min((row for row in (self.impossible_row, other.impossible_row) if row is not None), default=None)
        statistics = add_statistics(self.statistics, other.statistics)
        return EStepResult(statistics, self.log_likelihood + other.log_likelihood, row)


def add_statistics(first: Statistics, second: Statistics) -> Statistics:
    return {name: statistic + second[name] for name, statistic in first.items()}


def compute_prior_statistics(net: Network, families: Sequence[str]) -> dict[str, Any]:
    """Return the expected statistics of one case in which nothing is observed."""
    codes = np.full((len(net.variables) - len(net.continuous), 1), UNOBSERVED)
    values = np.full((len(net.continuous), 1), np.nan)
    chunk = RowChunk(codes, values, np.ones(1), np.ones((len(families), 1), np.bool_), np.zeros(1, np.int64))
    return dict(EStep(net, families)(Partitions.from_sequence([[chunk]]), {}).statistics)


class EStep:
    """Computes expected statistics for `families`, from chunks with the network's variables of each kind in order."""

    def __init__(self, net: Network, families: Sequence[str]) -> None:
        self._net, self._families = net, families
        self._parameters: Parameters = {}

    def __call__(self, partitions: Partitions, parameters: Parameters) -> EStepResult:
        """Run the E-step on all rows, with `parameters` in place of the network's own CPDs."""
        self._parameters = parameters
        self._write_parameters(self._network)  # Before the threads start, so that they only read the network.
        return partitions.map_reduce(self._process_partition, merge=EStepResult.merge_with)

    def __getstate__(self) -> dict[str, object]:
        """Omit the compiled network, which another process compiles for itself."""
        return {key: value for key, value in self.__dict__.items() if key != "_network"}

    @cached_property
    def _network(self) -> CompiledNetwork:
        """A private copy, whose plans serve every iteration: plans that keep all evidence depend on no parameter."""
        return self._write_parameters(CompiledNetwork(self._net, _PLAN_CACHE_BYTES))

    def _write_parameters(self, network: CompiledNetwork) -> CompiledNetwork:
        for name, parameter in self._parameters.items():
            if isinstance(parameter, LinearGaussian):
                network.equations.replace_cpd(network.indices[name], parameter)
            else:
                offset = network.tables.table_offsets[network.indices[name]]
                network.tables.values[offset : offset + parameter.size] = parameter.ravel()
        return network

    def _process_partition(self, chunks: Sequence[RowChunk]) -> EStepResult:
        network, indices, results = self._network, range(len(chunks)), dict[int, EStepResult]()
        run_parallel(lambda index: results.update({index: self._process_chunk(network, chunks[index])}), indices)
        return reduce(EStepResult.merge_with, map(results.__getitem__, indices))

    def _process_chunk(self, network: CompiledNetwork, chunk: RowChunk) -> EStepResult:
        codes, values = to_network_layout(network, chunk.codes, chunk.continuous_values)
        weights, families = chunk.is_informative * chunk.weights, network.get_indices(self._families)
        if len(values):
            log_likelihoods, expected = compute_expected_statistics(network, codes, values, weights, families)
        else:
            log_likelihoods, expected = _compute_expected_counts(network, codes, weights, families)
        impossible_row = min(chunk.row_indices[log_likelihoods == -np.inf].tolist(), default=None)
        statistics = dict(zip(self._families, expected, strict=True))
        return EStepResult(statistics, float((log_likelihoods * chunk.weights).sum()), impossible_row)


def to_network_layout(network: CompiledNetwork, codes: Array, values: FloatArray) -> tuple[CodeArray, FloatArray]:
    """Expand a dataset's `codes` and continuous `values` to one array row per variable, as inference takes them."""
    if not len(values):
        return codes.astype(np.int32), values
    shape = len(network.names), values.shape[1]
    all_codes, all_values = np.full(shape, UNOBSERVED, np.int32), np.full(shape, np.nan)
    all_codes[~network.is_continuous], all_values[network.is_continuous] = codes, values
    return all_codes, all_values


def _compute_expected_counts(
    network: CompiledNetwork, codes: CodeArray, weights: FloatArray, families: Sequence[int]
) -> tuple[FloatArray, list[Any]]:
    """Return each row's log-likelihood and each family's expected counts. `weights` is shaped (families, rows).

    The network is discrete, so its rows need no block layout and can share one plan.
    """
    tables = [network.tables.tables[family] for family in families]
    sizes = np.array([table.size for table in tables], np.int64)
    offsets = compute_offsets(sizes).tolist()
    flags, slots = np.zeros(len(network.tables), np.uint8), np.zeros(len(network.tables), np.int64)
    flags[list(families)], slots[list(families)] = FAMILY, offsets[:-1]
    cell_count, width = offsets[-1], offsets[-1] + len(flags)
    cached_rows = max(1, _CACHED_CELLS // width // _BATCH_MULTIPLE) * _BATCH_MULTIPLE
    batch_size = max(1, min(_MAX_BATCH_CELLS // width, cached_rows))
    counts, log_likelihoods = np.zeros(cell_count), np.empty(codes.shape[1])
    for plan, group, group_codes in plan_row_groups(network, codes, flags, QueryKind.WITH_EVIDENCE):
        if not plan.programs:
            raise TooComplex(
                f"summing over the missing values of one row needs {plan.work:.1e} multiplications and "
                f"{plan.memory_bytes:.1e} bytes, which is above limits.MAX_WORK or limits.MEMORY_BUDGET; "
                "use fewer arcs, or data with fewer missing values"
            )
        rows = np.arange(len(log_likelihoods))[group]
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            result = execute_plan(plan, group_codes[:, batch].copy(), NO_LIKELIHOODS, slots, cell_count)
            log_likelihoods[rows[batch]] = result[LOG_EVIDENCE]
            if result[LOG_EVIDENCE].min() > -np.inf:
                counts += np.vecdot(result[:cell_count], weights.take(rows[batch], axis=1).repeat(sizes, axis=0))
    spans = zip(pairwise(offsets), tables, strict=True)
    return log_likelihoods, [counts[start:end].reshape(table.shape) for (start, end), table in spans]


class RowChunk(NamedTuple):
    codes: Array
    continuous_values: FloatArray
    weights: FloatArray
    is_informative: BoolArray
    """Shaped (families, rows): whether the row's likelihood depends on the family's CPD."""
    row_indices: IntArray
    """The index in the data of each row, or of the first row that it represents."""


def partition_into_chunks(
    data: BaseDataset, net: Network, families: Sequence[str], exact_values: bool, executor: OptionalExecutor
) -> Partitions:
    """Return partitions that are each a list of `RowChunk`. The arguments are as for `split_into_chunks`."""
    split = partial(split_into_chunks, net, families, exact_values)
    if isinstance(data, Dataset):
        chunks = split(data)
        return Partitions.from_sequence([chunks] if executor is None else [[chunk] for chunk in chunks], executor)
    partitions = data.partitions.with_transform(split, data.partition_offsets)
    # Chunks of continuous values are cheap to recompute, and persisting them would double the memory in use.
    return partitions if data.continuous and data.is_large else partitions.persist_transforms()


def find_informative_cells(net: Network, data: Dataset, is_observed: BoolArray) -> BoolArray:
    """Return where a variable or one of its descendants is observed. No other row is informative about its CPD."""
    is_informative = is_observed.copy()
    for name in reversed(net.graph.order):
        for parent in net.parents(name):
            is_informative[data.get_column_index(parent)] |= is_informative[data.get_column_index(name)]
    return is_informative


def split_into_chunks(
    net: Network, families: Sequence[str], exact_values: bool, data: Dataset, first_row: int = 0
) -> list[RowChunk]:
    """Merge equal discrete rows, and compress continuous ones unless a variance of 0 requires their `exact_values`."""
    is_observed = get_observed_cells(data)
    is_informative = find_informative_cells(net, data, is_observed)[[*map(data.get_column_index, families)]]
    rows = np.flatnonzero(data.row_weights)
    weights = data.row_weights[rows]
    if not data.continuous:
        cases = np.ascontiguousarray(data.codes.T[rows])
        keys = cases.view(f"V{cases[0].nbytes}").ravel()
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        order = np.argsort(first_indices)
        rows, weights = rows[first_indices[order]], np.bincount(inverse, weights).astype(np.float64)[order]
        values = np.empty((0, len(rows)))
    else:
        # Sort the rows by their pattern of missing values, and then by their states.
        patterns = np.vstack([data.codes, np.packbits(is_observed, axis=0).view(np.int8)]).take(rows, axis=1)
        order = np.lexsort(patterns)
        rows, weights = rows[order], weights[order]
        values = data.numbers.take(rows, axis=1)
        if not exact_values:
            is_retained = _compress_runs(patterns.take(order, axis=1), len(data.codes), values, weights)
            rows, weights, values = rows[is_retained], weights[is_retained], values[:, is_retained]
    arrays = data.codes.take(rows, axis=1), values, weights, is_informative.take(rows, axis=1), first_row + rows
    chunk_count = -(-len(rows) // _CHUNK_ROWS)
    return list(map(RowChunk, *(np.array_split(array, chunk_count, -1) for array in arrays), strict=True))


def _compress_runs(patterns: Array, discrete_count: int, values: FloatArray, weights: FloatArray) -> BoolArray:
    """Overwrite the start of each long run of equal `patterns` with sigma points, and return the rows to retain.

    The sigma points have the run's mean and scatter: they lie on both sides of the mean, along the rows of R in a QR
    decomposition. If every discrete variable is observed, the E-step is quadratic in `values`, so it is unchanged.
    """
    starts = np.flatnonzero(np.append(True, (patterns[:, 1:] != patterns[:, :-1]).any(axis=0)))
    ends, is_retained = np.append(starts[1:], len(weights)), np.ones(len(weights), np.bool_)
    is_long = ends - starts > max(_MIN_COMPRESSED_RUN, 4 * len(values))
    is_compressible = is_long & (patterns[:discrete_count, starts] >= 0).all(axis=0)
    for start, end in zip(starts[is_compressible].tolist(), ends[is_compressible].tolist(), strict=True):
        is_observed, total = ~np.isnan(values[:, start]), weights[start:end].sum()
        origin = values[is_observed, start, None]
        fractions, deltas = weights[start:end] / total, values[is_observed, start:end] - origin
        shift, point_count = (deltas @ fractions)[:, None], max(1, 2 * len(deltas))
        axes = np.transpose(np.linalg.qr(((deltas - shift) * np.sqrt(fractions * len(deltas))).T, "r"))
        values[is_observed, start : start + 2 * len(deltas)] = origin + shift + np.hstack([axes, -axes])
        weights[start : start + point_count], is_retained[start + point_count : end] = total / point_count, False
    return is_retained

"""The sufficient statistics of each family, from one pass. Bit-packing the rows, as searches do, would not pay."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.thread_pool import run_parallel
from bayeswatch.jit import kernel
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.discrete.count_kernels import count_weighted
from bayeswatch.learning.statistics.group_moments import compute_configurations, compute_group_moments
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network

_CHUNK_ROWS = 4096
_MAX_BYTE_CELLS = 256
_FAMILIES_PER_PASS, _MAX_BATCHED_GROUPS = 8, 256
"""Limits on batching, since a shared pass also multiplies the columns of different families, in every group."""
_MIN_PARALLEL_CELLS = 2**20


def get_family_columns(data: Dataset, net: Network, name: str) -> list[int]:
    """Return the column indices of a variable's parents, and then its own."""
    return [data.get_column_index(member) for member in (*net.parents(name), name)]


def compute_family_statistics(data: Dataset, net: Network, names: Iterable[str]) -> dict[str, Any]:
    """Return the counts or moments of each variable's family, from the cases in which all its members are observed."""
    families = {name: get_family_columns(data, net, name) for name in names}
    incomplete = set(map(data.get_column_index, data.incomplete_names))
    counts = _count_families(data, {name: families[name] for name in families if net.states(name)}, incomplete)
    moments = _compute_moments(data, {name: families[name] for name in families if name not in counts}, incomplete)
    return {name: counts[name] if name in counts else moments[name] for name in families}


def _compute_moments(data: Dataset, families: Mapping[str, list[int]], incomplete: set[int]) -> dict[str, Moments]:
    """Families with the same discrete parents and `incomplete` columns group their rows alike, so they share a pass."""
    discrete_count, weights, names_by_grouping = len(data.variables), data.row_weights, defaultdict(list)
    for name, family in families.items():
        parents = tuple(column for column in family if column < discrete_count)
        names_by_grouping[parents, frozenset(incomplete.intersection(family))].append(name)
    tasks, statistics = [], {}
    for (parents, required), names in names_by_grouping.items():
        size = _FAMILIES_PER_PASS if data.cardinalities[list(parents)].prod() <= _MAX_BATCHED_GROUPS else 1
        tasks += [(list(parents), required, names[start : start + size]) for start in range(0, len(names), size)]

    def run_task(task: tuple[list[int], frozenset[int], list[str]]) -> None:
        parents, required, names = task
        members = {name: np.array(families[name][len(parents) :]) - discrete_count for name in names}
        columns = np.unique(np.hstack([*members.values()]))
        groups, group_count = compute_configurations(data, parents, required)
        moments, _ = compute_group_moments(data.numbers, columns, weights, groups, group_count)
        for name, member_columns in members.items():
            statistics[name] = moments.select_columns(columns.searchsorted(member_columns))

    run_parallel(run_task, tasks, None if data.numbers.size > _MIN_PARALLEL_CELLS else 1)
    return statistics


def _count_families(data: Dataset, families: Mapping[str, list[int]], incomplete: set[int]) -> dict[str, FloatArray]:
    """Return each discrete family's contingency table of complete cases, with an axis per member."""
    codes, weights, cardinalities, no_indices = data.codes, data.row_weights, data.cardinalities, np.empty(0, np.int64)
    tables = {name: np.zeros(cardinalities[family]) for name, family in families.items()}

    def count_family(name: str) -> None:
        family, table = np.array(families[name], np.int64), tables[name].reshape(-1)
        if data.weights is None and len(table) <= _MAX_BYTE_CELLS and incomplete.isdisjoint(families[name]):
            _count_small_family(codes, cardinalities, family, table)
        else:
            bounds = np.array([0, len(table)])
            count_weighted(codes, weights, cardinalities, family[None], bounds, no_indices, no_indices, table[:, None])

    run_parallel(count_family, tables, None if codes.size > _MIN_PARALLEL_CELLS else 1)
    return tables


@kernel
def _count_small_family(codes: Array, cardinalities: IntArray, family: IntArray, table: FloatArray) -> None:
    """Count a family whose cell index fits a byte. Four interleaved histograms avoid stalls on runs of equal rows."""
    keys, histograms = np.empty(_CHUNK_ROWS, np.uint8), np.zeros((4, _MAX_BYTE_CELLS + 8), np.int64)
    for start in range(0, codes.shape[1], _CHUNK_ROWS):
        row_count = min(_CHUNK_ROWS, codes.shape[1] - start)
        for row in range(row_count):
            keys[row] = 0
        for member in family:
            member_codes, cardinality = codes[member, start : start + row_count], np.uint8(cardinalities[member])
            for row in range(row_count):
                keys[row] = keys[row] * cardinality + np.uint8(member_codes[row])
        for group in range(row_count // 4):
            for lane in range(4):
                histograms[lane, keys[np.uint64(4 * group + lane)]] += 1
        for row in range(row_count // 4 * 4, row_count):
            histograms[0, keys[row]] += 1
    for cell in range(len(table)):
        for lane in range(4):
            table[cell] += histograms[lane, cell]

"""Sufficient statistics for each observed joint state of the discrete columns. They are mergeable across partitions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import IntArray
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.datasets.partitioned import PartitionedDataset
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.group_moments import compute_group_moments
from bayeswatch.model.moments import Moments


@dataclass(frozen=True, eq=False)
class JointSummary:
    """One group per observed joint state, in ascending order. A missing value counts as a state."""

    codes: Array
    """Shaped (discrete columns, groups)."""
    row_counts: IntArray
    moments: Moments

    def __add__(self, other: JointSummary) -> JointSummary:
        moments = Moments.concatenate_groups([self.moments, other.moments])
        codes, row_counts = np.hstack([self.codes, other.codes]), np.append(self.row_counts, other.row_counts)
        return _merge_groups(codes, row_counts, moments)

    def select_columns(self, discrete: Sequence[int], observed: Collection[int], continuous: IntArray) -> JointSummary:
        """Project onto the `discrete` and `continuous` columns, dropping groups that miss an `observed` column."""
        groups = np.flatnonzero((self.codes[list(observed)] >= 0).all(axis=0))
        codes, moments = self.codes[list(discrete)][:, groups], self.moments
        if len(continuous) != moments.means.shape[1]:
            moments = moments.select_columns(continuous)
        return _merge_groups(codes, self.row_counts[groups], moments.select_groups(groups))


def get_full_summary(data: PartitionedDataset) -> JointSummary | None:
    """Return the cached summary by all discrete columns, or None if it exceeds `limits.MAX_SUMMARY_CELLS`.

    It holds the moments of the continuous columns only if none of them has missing values.
    """
    if "summary" not in data.derived_cache:
        data.derived_cache["summary"] = _compute_full_summary(data)
    return data.derived_cache["summary"]  # type: ignore[no-any-return]


def _compute_full_summary(data: PartitionedDataset) -> JointSummary | None:
    continuous = np.arange(0 if {*data.continuous} & {*data.incomplete_names} else len(data.continuous))
    max_groups = limits.MAX_SUMMARY_CELLS // (len(data.variables) + 2 + len(continuous) * (len(continuous) + 1))
    summarise, total = partial(_summarise_partition, range(len(data.variables)), (), continuous, max_groups), None
    for summary in data.partitions.map_partitions(summarise):
        if summary is False:
            return None
        if summary and len((total := total + summary if total else summary).row_counts) > max_groups:
            return None
    return total


def summarise_by_columns(
    data: PartitionedDataset, discrete: Sequence[int], observed: Collection[int], continuous: IntArray
) -> JointSummary:
    """Summarise the rows that are complete in `discrete` and `observed`. `continuous` indexes `data.continuous`."""
    summary, observed = get_full_summary(data), {*discrete, *observed}
    if summary is not None and summary.moments.means.shape[1]:
        return summary.select_columns(discrete, observed, continuous)
    summarise = partial(_summarise_partition, discrete, observed, continuous, np.inf)
    return data.persist_partitions().partitions.map_reduce(summarise)  # type: ignore[return-value]


def get_distinct_rows(data: PartitionedDataset) -> Dataset | None:
    """Return one row per joint state of the discrete columns, weighted by its count, or None if there are too many."""
    summary = get_full_summary(data)
    return None if summary is None else Dataset(data.variables, summary.codes, summary.moments.weights)


def _summarise_partition(
    discrete: Sequence[int], observed: Collection[int], continuous: IntArray, max_groups: float, partition: Dataset
) -> JointSummary | Literal[False]:
    """Return the summary of `partition`, or False if it has more than `max_groups` joint states."""
    weights = partition.row_weights
    row_indices = np.flatnonzero(partition.get_observed_mask(observed) & (weights > 0))
    codes, groups = partition.codes[list(discrete)].take(row_indices, axis=1), np.full(len(partition), -1)
    representatives, groups[row_indices] = _find_distinct_states(codes)
    if len(representatives) > max_groups:
        return False
    moments, row_counts = compute_group_moments(partition.numbers, continuous, weights, groups, len(representatives))
    return JointSummary(codes.take(representatives, axis=1), row_counts, moments)


def _merge_groups(codes: Array, row_counts: IntArray, moments: Moments) -> JointSummary:
    representatives, groups = _find_distinct_states(codes)
    totals = np.bincount(groups, row_counts, len(representatives)).astype(np.int64)
    return JointSummary(codes.take(representatives, axis=1), totals, moments.merge_groups(groups, representatives))


def _find_distinct_states(codes: Array) -> tuple[IntArray, IntArray]:
    """Return an index into `codes` for each distinct joint state, in ascending order, and the group of every index."""
    keys, key_count = np.zeros(codes.shape[1], np.int64), 1
    for column_codes in codes:
        radix = int(column_codes.max(initial=0)) + 2
        if key_count * radix >= 2**62:
            keys, key_count = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, key_count = keys * radix + column_codes + 1, key_count * radix
    unique_keys, groups = np.unique(keys, return_inverse=True)
    representatives = np.empty(len(unique_keys), np.int64)
    representatives[groups] = np.arange(len(groups))
    return representatives, groups

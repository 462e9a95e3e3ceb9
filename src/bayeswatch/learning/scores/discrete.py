"""Scores of discrete families, computed from contingency tables."""

import math
from abc import abstractmethod

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.scores.base import Parents, Scorer
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.discrete.contingency import FamilyCounts, check_family_size, create_counter
from bayeswatch.learning.statistics.discrete.entropy import compute_n_log_n, has_counts


class _CountingScorer(Scorer):
    def __init__(self, data: BaseDataset) -> None:
        self._data, self._counter = data, create_counter(data)
        self._sizes = data.cardinalities.tolist()
        self._max_cardinality = max(self._sizes)

    @abstractmethod
    def _score_counts(self, counts: FamilyCounts, families: IntArray, others: IntArray) -> FloatArray:
        """Return the result of `toggled` for the single family in `families`, shaped (1, others)."""

    def family(self, child: int, parents: Parents) -> float:
        check_family_size(self._data, (*parents, child))
        return float(self._score_family((*parents, child), np.array([child]))[0])

    def toggled(self, child: int, parents: Parents, others: IntArray) -> FloatArray:
        family = (*parents, child)
        max_cardinality = limits.MAX_SEARCH_CELLS // math.prod([self._sizes[member] for member in family])
        if max_cardinality >= self._max_cardinality:
            return self._score_family(family, others)
        check_family_size(self._data, family)
        is_allowed = (self._data.cardinalities[others] <= max_cardinality) | np.isin(others, family)
        scores = np.full(len(others), -np.inf)
        scores[is_allowed] = self._score_family(family, others[is_allowed])
        return scores

    def _score_family(self, family: Parents, others: IntArray) -> FloatArray:
        return self._counter.reduce_counts(np.array([family]), others, self._score_counts)[0]  # type: ignore[no-any-return]


class DiscreteScorer(_CountingScorer):
    """The maximum log-likelihood, or the marginal one under a Dirichlet prior, minus penalties.

    `penalties` are per parameter and per arc. `cell_prior` is a pseudocount per cell, and `table_prior` one per CPT.
    """

    def __init__(
        self, data: BaseDataset, penalties: tuple[float, float] = (0, 0), cell_prior: float = 0, table_prior: float = 0
    ) -> None:
        super().__init__(data)
        self._settings = np.array([*penalties, cell_prior, table_prior], np.float64)

    def _score_counts(self, counts: FamilyCounts, families: IntArray, others: IntArray) -> FloatArray:
        return _score_toggled(counts.table, counts.starts, families[0], others, self._counter.sizes, self._settings)


class HeldOutDiscreteScorer(_CountingScorer):
    """The log-likelihood of `held_out` under CPTs that are fitted with the equivalent sample size `prior`."""

    def __init__(self, data: BaseDataset, held_out: Dataset, prior: float) -> None:
        super().__init__(data)
        self._held_out, self._prior = create_counter(held_out), prior

    def _score_counts(self, counts: FamilyCounts, families: IntArray, others: IntArray) -> FloatArray:
        family, held_out = families[0].tolist(), self._held_out.count_families(families, others)
        shape = [self._sizes[member] for member in family]

        def get_table(counts: FamilyCounts, index: int, other: int) -> FloatArray:
            """Return the counts with `other` toggled, shaped (configurations, child states, added parent's states)."""
            if other not in family:
                cells = counts.table[:, counts.starts[index] :][:, : self._sizes[other]]
                return cells.reshape(-1, shape[-1], self._sizes[other])
            cells = counts.table[:, 0].reshape(shape)
            return (cells if other == family[-1] else cells.sum(axis=family.index(other))).reshape(-1, shape[-1], 1)

        scores = np.empty((1, len(others)))
        for index, other in enumerate(others.tolist()):
            fitted = get_table(counts, index, other)
            fitted = fitted + self._prior / fitted.size
            scores[0, index] = np.vdot(get_table(held_out, index, other), np.log(fitted / fitted.sum(1, keepdims=True)))
        return scores


@inner_kernel
def _score_table(table: Array, state_count: int, first_column: int, column_count: int, prior: float) -> float:
    """Return the log-likelihood of a count table, marginalised under the pseudocount `prior` unless that is 0.

    Each `state_count` consecutive rows hold the child's states. Each such group of rows, in each of `column_count`
    columns from `first_column`, is one parent configuration.
    """
    total = 0.0
    cell_log_gamma, row_log_gamma = (math.lgamma(prior), math.lgamma(prior * state_count)) if prior else (0.0, 0.0)
    for group in range(0, len(table), state_count):
        for column in range(first_column, first_column + column_count * has_counts(table, group, state_count)):
            row_total = 0.0
            for row in range(group, group + state_count):
                count = table[np.uint64(row), np.uint64(column)]
                row_total += count
                if not prior:
                    total += compute_n_log_n(count)
                elif count:
                    total += math.lgamma(count + prior) - cell_log_gamma
            if not prior:
                total -= compute_n_log_n(row_total)
            elif row_total:
                total -= math.lgamma(row_total + prior * state_count) - row_log_gamma
    return total


@kernel
def _score_toggled(table: Array, starts: Array, family: Array, others: Array, sizes: Array, settings: Array) -> Array:
    """Return the score of `family`, child last, with each of `others` added as a parent, or removed if it is one.

    `settings` holds the penalty per parameter, the penalty per arc, and the pseudocounts per cell and per CPT.
    """
    penalty, arc_penalty, cell_prior, table_prior = settings
    scores, child = np.empty((1, len(others))), family[-1]
    state_count, cell_count = sizes[child], len(table)
    for index in range(len(others)):
        # The stride of `other` in the family's table. It stays 0 if `other` is not a member.
        other, size, stride = others[index], sizes[others[index]], 0
        for member in family:
            stride = 1 if member == other else stride * sizes[member]
        counts, first_column, column_count, parent_count = table, 0, 1, len(family) - 1
        if not stride:
            first_column, column_count, parent_count = starts[index], size, parent_count + 1
        elif other != child:
            counts, parent_count = np.zeros((cell_count // size, 1)), parent_count - 1
            for cell in range(cell_count):
                counts[cell // (stride * size) * stride + cell % stride, 0] += table[cell, 0]
        cpt_size = len(counts) * column_count
        score = _score_table(counts, state_count, first_column, column_count, cell_prior + table_prior / cpt_size)
        scores[0, index] = score - penalty * (cpt_size - cpt_size // state_count) - arc_penalty * parent_count
    return scores

"""The driver of order search: runs from several initial orders, each with a local restart around every variable."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bayeswatch.learning.scores.base import Parents
from bayeswatch.learning.search.family_scores import FamilyScores
from bayeswatch.learning.search.hill_climbing import run_tabu_search
from bayeswatch.learning.search.order import refinement
from bayeswatch.learning.search.order.parent_selection import GrowShrinkTree
from bayeswatch.learning.search.order.refinement import build_adjacency, combine_graphs, find_changed_columns
from bayeswatch.learning.search.order.variable_order import VariableOrder
from bayeswatch.model.traversal import sort_topologically
from bayeswatch.progress import report_progress

_RUN_COUNT, _MAX_MULTI_RUN_CONTINUOUS = 3, 20
"""With more continuous columns there is one run, since further runs dominate the time and seldom improve the score."""
_MIN_RESTARTS = 20
"""The minimum number of restarts per run. Otherwise a run starts with one per variable."""
_MAX_REGION_SIZE = 11
_DISCRETE_REVERSAL_RATE, _CONTINUOUS_REVERSAL_RATE = 0.5, 0.2
"""The fraction of regions that are reversed. Among continuous columns, reversal creates large, expensive families."""


def run_order_search(
    families: FamilyScores, start: list[Parents], rng: Generator, discrete_count: int, pilot: list[Parents] | None
) -> list[Parents]:
    """Run tabu search and order search from `start`, then merge in the better regions of runs from random orders.

    The first `discrete_count` columns have no parents among the others, so each column type has its own order. `pilot`
    is the graph for a subsample, or None. It replaces most of the restarts, which would read every row many times.
    """
    tree, best = GrowShrinkTree(families), run_tabu_search(families, start)
    if pilot is not None:
        best = combine_graphs(best, run_tabu_search(families, pilot), families)
    with report_progress("Searching orders", None) as advance:
        for columns in filter(None, (range(discrete_count), range(discrete_count, families.column_count))):
            is_continuous = columns.start == discrete_count
            reversal_rate = _CONTINUOUS_REVERSAL_RATE if is_continuous else _DISCRETE_REVERSAL_RATE
            search = _RestartSearch(columns, reversal_rate, families, rng, advance)
            is_single_run = pilot is not None or (is_continuous and len(columns) > _MAX_MULTI_RUN_CONTINUOUS)
            for run in range(1 if is_single_run else _RUN_COUNT):
                initial = search.restrict_graph(families.required_parents if run else best)
                order, centres = VariableOrder(tree, search.sample_order(initial), rng), list(columns)
                if pilot is not None:
                    centres = find_changed_columns(build_adjacency(pilot), build_adjacency(order.graph))
                graph = search.run_restarts(order, [column for column in centres if column in columns])
                graph = [(graph if column in columns else best)[column] for column in range(families.column_count)]
                best = combine_graphs(best, run_tabu_search(families, graph), families)
    return refinement.refine_graph(best, tree, families)


@dataclass(frozen=True)
class _RestartSearch:
    """Iterated local search among `columns`, which are all of one type."""

    columns: range
    reversal_rate: float
    families: FamilyScores
    rng: Generator
    advance: Callable[[float], None]

    def run_restarts(self, best: VariableOrder, centres: Sequence[int]) -> list[Parents]:
        """Perturb and re-optimise a region around each of `centres`, and again wherever that improves the graph."""
        attempts, tolerance = np.zeros(self.families.column_count, int), self.families.tolerance
        graph = self.restrict_graph(best.graph)
        attempts[centres], adjacent = max(1, _MIN_RESTARTS // self.families.column_count), build_adjacency(graph)
        while attempts.any():
            centre = int(self.rng.choice(np.flatnonzero(attempts == attempts.max())))
            attempts[centre] -= 1
            trial = best.restart_from(self._perturb_order(graph, self._sample_region(adjacent, centre)))
            gain = trial.score - best.score
            if gain > -tolerance and (changed := find_changed_columns(best.graph, trial.graph)):
                best, graph = trial, self.restrict_graph(trial.graph)
                if gain > tolerance:
                    attempts[changed], adjacent = np.maximum(attempts[changed], 1), build_adjacency(graph)
            self.advance(1)
        return best.graph

    def restrict_graph(self, graph: list[Parents]) -> list[Parents]:
        """Return the arcs among `columns`. The columns before them get no parents."""
        return [parents[bisect_left(parents, self.columns.start) :] for parents in graph[: self.columns.stop]]

    def sample_order(self, graph: list[Parents]) -> list[int]:
        """Return a random topological order of `columns` in `graph`."""
        return sort_topologically(self.rng.permutation(self.columns).tolist(), graph.__getitem__)[0]

    def _sample_region(self, adjacent: list[set[int]], centre: int) -> set[int]:
        """Return a random connected set of columns that contains `centre`."""
        region, frontier, size = {centre}, sorted(adjacent[centre]), self.rng.integers(2, _MAX_REGION_SIZE + 1)
        while frontier and len(region) < size:
            column = frontier.pop(self.rng.integers(len(frontier)))
            region.add(column)
            frontier += sorted(adjacent[column] - region)
        return region

    def _perturb_order(self, graph: list[Parents], region: set[int]) -> list[int]:
        """Return an order in which `region` is reversed, or is not constrained by its internal arcs."""
        if self.rng.random() < self.reversal_rate:
            order = self.sample_order(graph)
            members = [column for column in order if column in region]
            order = [members.pop() if column in region else column for column in order]
        else:
            relaxed = list(graph)
            for child in region:
                relaxed[child] = tuple(parent for parent in graph[child] if parent not in region)
            order = self.sample_order(relaxed)
        required = self.families.required_parents
        return sort_topologically(order, self.restrict_graph(required).__getitem__)[0] if any(required) else order

"""The skeleton search of PC-stable, and the orientation of any skeleton by conditional independence tests."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from bayeswatch.learning.constraints import ArcConstraints
from bayeswatch.learning.scores.base import Parents
from bayeswatch.learning.search.separating_sets import ConditioningSet, SeparatingSetFinder
from bayeswatch.model.pdag import PDAG
from bayeswatch.progress import report_progress

type _Adjacency = Sequence[set[int]] | Mapping[int, set[int]]
type _Collider = tuple[float, float, int, int, int]
"""(p, -|statistic|, x, middle, y) for x → middle ← y, so that the most significant collider sorts first."""


def find_pc_skeleton(finder: SeparatingSetFinder, constraints: ArcConstraints) -> list[set[int]]:
    """Return each column's neighbours after removing every edge that a subset of either end's neighbours separates."""
    columns = range(constraints.column_count)
    adjacent = [set(np.flatnonzero(constraints.get_neighbour_mask(x)).tolist()) for x in columns]
    required = [constraints.get_required_neighbours(x) for x in columns]
    finished = set[int]()
    for size in finder.get_set_sizes(constraints.column_count):
        # The pools are frozen at the start of each round, so the result does not depend on the order of the tests.
        pools = {x: sorted(adjacent[x]) for x in columns if len(adjacent[x]) > size and x not in finished}
        if not pools:
            break
        with report_progress(f"Testing given {size}", len(pools)) as advance:
            for x, pool in pools.items():
                removable = [y for y in pool if y in adjacent[x] and y not in required[x] and (size or y > x)]
                if finder.needs_stepwise_search(len(pool), size):
                    dependent = {y for y in removable if not finder.separate_stepwise(x, y, pool)}
                    finished.add(x)
                else:
                    dependent = set(finder.filter_dependent(x, removable, combinations(pool, size)))
                for y in removable:
                    if y not in dependent:
                        adjacent[x].remove(y)
                        adjacent[y].remove(x)
                advance(1)
    return adjacent


def orient_skeleton(
    adjacent: Sequence[set[int]], finder: SeparatingSetFinder, constraints: ArcConstraints
) -> list[Parents]:
    """Return one DAG of the equivalence class, oriented by constraints, then colliders, then Meek's rules."""
    edges = [(x, y) for x, others in enumerate(adjacent) for y in sorted(others)]
    graph = PDAG(range(constraints.column_count), edges)
    for parent, child in constraints.required_arcs:
        graph.orient_edge(parent, child)
    for x, y in edges:
        if y in graph.undirected[x] and constraints.find_violation(y, x):
            if graph.has_directed_path(y, x):
                graph.remove_edge(x, y)
            else:
                graph.orient_edge(x, y)
    colliders = list[_Collider]()
    for x, neighbours in enumerate(adjacent):
        pairs = [(middle, y) for middle in sorted(neighbours) for y in sorted(adjacent[middle] - neighbours) if y > x]
        # No test is needed where the constraints have oriented both arcs.
        pairs = [pair for pair in pairs if not all(constraints.find_violation(pair[0], end) for end in (x, pair[1]))]
        colliders += find_colliders(x, pairs, adjacent, finder, constraints)
    for *_, x, middle, y in sorted(colliders):
        if all(end in graph.adjacent[middle] and not graph.has_directed_path(middle, end) for end in (x, y)):
            graph.orient_edge(x, middle)
            graph.orient_edge(y, middle)
    graph.apply_meek_rules(check_cycles=True)
    return constraints.validate_arcs(graph.extend_to_dag()[0], "found")


def find_colliders(
    x: int, pairs: list[tuple[int, int]], adjacent: _Adjacency, finder: SeparatingSetFinder, constraints: ArcConstraints
) -> Iterator[_Collider]:
    """Yield the colliders x → middle ← y among the (middle, y) `pairs`.

    A separating set of the ends that omits the middle is not sufficient, since the ends of a weak chain also test as
    independent. Adding the middle to that set must make the ends dependent.
    """
    was_tested, ends = constraints.get_neighbour_mask(x), defaultdict[tuple[int, ConditioningSet], list[int]](list)
    for middle, y in pairs:
        if not constraints.find_violation(x, middle) and not constraints.find_violation(y, middle):
            if was_tested[y]:
                members: ConditioningSet | None = finder.get_separating_set(x, y)
            else:
                members = finder.find_separating_set(x, y, [adjacent[x], adjacent[y]])
            if members is not None and middle not in members:
                ends[middle, members].append(y)
    for (middle, members), others in ends.items():
        for y, p, strength in zip(others, *finder.measure_association(x, others, (*members, middle)), strict=True):
            if p <= finder.alpha:
                yield p, -strength, x, middle, y

"""Improvements to a graph that neither a single-arc move nor a single-variable move can make."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from bayeswatch.learning.scores.base import Parents, toggle_parent
from bayeswatch.learning.search.family_scores import FamilyScores
from bayeswatch.learning.search.hill_climbing import run_tabu_search
from bayeswatch.learning.search.order.parent_selection import GrowShrinkTree
from bayeswatch.model.traversal import find_reachable, sort_topologically


def refine_graph(graph: list[Parents], tree: GrowShrinkTree, families: FamilyScores) -> list[Parents]:
    """Alternate parent replacement and tabu search until the graph stops changing."""
    graph = run_tabu_search(families, graph)
    swap, regrow = partial(_swap_parents, families), partial(_regrow_parents, families, tree)
    while (candidate := _improve_families(_improve_families(graph, swap), regrow)) != graph:
        graph = run_tabu_search(families, candidate)
    return graph


def combine_graphs(first: list[Parents], second: list[Parents], families: FamilyScores) -> list[Parents]:
    """Return the better graph, with each connected region of difference in which the other is better and acyclic."""
    if families.score_graph(second) > families.score_graph(first) + families.tolerance:
        first, second = second, first
    pending = set(find_changed_columns(first, second))
    linked = build_adjacency([tuple({*parents} ^ {*second[child]}) for child, parents in enumerate(first)])
    while pending:
        region = set(find_reachable([min(pending)], lambda column: linked[column] & pending))
        pending.difference_update(region)
        gains = (families.get_score(child, second[child]) - families.get_score(child, first[child]) for child in region)
        if sum(gains) > families.tolerance:
            combined = [(second if column in region else first)[column] for column in range(families.column_count)]
            _, cycles = sort_topologically(region, combined.__getitem__)
            first = first if cycles else combined
    return first


def find_changed_columns(first: Sequence[Collection[int]], second: Sequence[Collection[int]]) -> list[int]:
    """Return the columns whose entries (parents or neighbours) differ between `first` and `second`."""
    return [column for column, parents in enumerate(first) if parents != second[column]]


def build_adjacency(graph: list[Parents]) -> list[set[int]]:
    """Return the parents and children of each column."""
    return [children.union(parents) for parents, children in zip(graph, _list_children(graph), strict=True)]


def _improve_families(graph: list[Parents], improve: Callable[[int, Parents, list[int]], Parents]) -> list[Parents]:
    """Replace each child's parents by `improve(child, parents, descendants)`. `descendants` includes the child."""
    graph, children = list(graph), _list_children(graph)
    for child, parents in enumerate(graph):
        if parents:
            graph[child] = improve(child, parents, find_reachable([child], children.__getitem__))
            for parent in {*parents} ^ {*graph[child]}:
                children[parent] ^= {child}
    return graph


def _swap_parents(families: FamilyScores, child: int, parents: Parents, descendants: list[int]) -> Parents:
    """Swap parents for better ones. A true parent gains nothing next to its proxy, so no single addition finds it."""
    for parent in parents:
        score, losses = families.get_gains(child, parents)
        if parent in parents and losses[parent] > -np.inf:
            remaining = toggle_parent(parents, parent)
            gains = families.get_gains(child, remaining)[1] + losses[parent]
            gains[descendants] = -np.inf
            best = int(gains.argmax())
            trial = toggle_parent(remaining, best)
            if gains[best] > families.tolerance and families.get_score(child, trial) > score + families.tolerance:
                parents = trial
    return parents


def _regrow_parents(
    families: FamilyScores, tree: GrowShrinkTree, child: int, parents: Parents, descendants: list[int]
) -> Parents:
    """Select the parents again with each current one excluded, since it may have attracted others that suit only it."""
    for parent in parents if len(parents) > 1 else ():
        score, selected = tree.select_parents_without(child, [*descendants, parent])
        if score > families.get_score(child, parents) + families.tolerance:
            parents = selected
    return parents


def _list_children(graph: list[Parents]) -> list[set[int]]:
    children = [set[int]() for _ in graph]
    for child, parents in enumerate(graph):
        for parent in parents:
            children[parent].add(child)
    return children

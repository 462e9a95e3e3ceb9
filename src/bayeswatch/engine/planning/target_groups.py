"""Splitting the targets into groups with a tree each, where that is cheaper than one tree for all.

A target that is not an ancestor of the evidence connects its parents in the moral graph, which no other target needs.
"""

import numpy as np

from bayeswatch.array_types import IntArray
from bayeswatch.engine.factor_tables import INTERVENED, MARGINAL, FlagArray
from bayeswatch.engine.planning.tree_search import GREEDY_COST_PER_TABLE, TreeSearch
from bayeswatch.engine.pruning import mark_ancestors

_MIN_COST_RATIO = 25
"""A group is halved while running it costs this many times as much as planning it."""
_MAX_SPLIT_OVERHEAD = 1.3
"""Costs count only forward passes. Subgroups have shorter backward passes, so their sum may exceed the group's cost."""
_MAX_SEARCHES = 400


def split_targets(full_search: TreeSearch) -> list[TreeSearch]:
    """Return searches whose targets partition those of `full_search`."""
    if not _is_expensive(full_search):
        return [full_search]
    tables, flags = full_search.tables, full_search.flags
    evidence_flags, is_target = flags & ~np.uint8(MARGINAL), flags & MARGINAL != 0
    is_relevant, is_parent = mark_ancestors(tables.layout, tables.scopes, flags), np.zeros(len(flags), np.bool_)
    for child in np.flatnonzero(is_relevant & (flags & INTERVENED == 0)).tolist():
        is_parent[tables.scope_lists[child][:-1]] = True
    sinks = np.flatnonzero(is_target & ~is_parent & (evidence_flags == 0))
    if len(sinks) < 2:
        return [full_search]
    evidence_cost = TreeSearch(tables, evidence_flags, True).cost

    def flag_targets(targets: IntArray) -> FlagArray:
        query_flags = evidence_flags.copy()
        query_flags[targets] |= MARGINAL
        return query_flags

    def split_group(group: IntArray, search: TreeSearch, max_searches: int) -> list[tuple[float, IntArray]]:
        cost = search.cost + GREEDY_COST_PER_TABLE * len(search.leaves)
        if len(group) < 2 or max_searches < 2 or not _is_expensive(search) or search.cost <= 3 * evidence_cost:
            return [(cost, group)]
        subgroups = []
        for half in np.array_split(group, 2):
            subgroups += split_group(half, TreeSearch(tables, flag_targets(half), True), max_searches // 2 - 1)
        return subgroups if sum(pair[0] for pair in subgroups) < _MAX_SPLIT_OVERHEAD * cost else [(cost, group)]

    # Cheap groups come first and take the shared ancestors, which shortens the backward passes of expensive groups.
    groups = sorted(split_group(sinks, full_search, _MAX_SEARCHES), key=lambda pair: pair[0])
    if len(groups) == 1:
        return [full_search]
    searches = []
    for _, group in groups:
        covered = is_target & mark_ancestors(tables.layout, tables.scopes, flag_targets(group))
        searches.append(TreeSearch(tables, flag_targets(np.flatnonzero(covered)), False))
        is_target &= ~covered
    return searches


def _is_expensive(search: TreeSearch) -> bool:
    return search.cost > _MIN_COST_RATIO * GREEDY_COST_PER_TABLE * max(len(search.leaves), 100)

"""Graphs in which each variable has at most one parent besides the class variable: Chow-Liu, naive Bayes and TAN."""

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidNetwork, format_names
from bayeswatch.learning.constraints import ArcConstraints
from bayeswatch.learning.scores.base import Parents, toggle_parent
from bayeswatch.learning.search.family_scores import FamilyScores


def build_naive_bayes(constraints: ArcConstraints, target: int) -> list[Parents]:
    """Return the required arcs, plus an arc from `target` to every variable for which the constraints allow one."""
    names, graph = constraints.names, list(constraints.required_parents)
    if graph[target]:
        arc = f"{names[graph[target][0]]} → {names[target]}"
        raise InvalidNetwork(f"the arc {arc} is required, but the target has no parents")
    for child, parents in enumerate(graph):
        has_capacity = target not in parents and len(parents) < constraints.max_parents
        if has_capacity and not constraints.find_violation(target, child):
            graph[child] = toggle_parent(parents, target, child)
    return graph


def find_best_tree(families: FamilyScores, constraints: ArcConstraints, target: int | None) -> list[Parents]:
    """Return the best forest under the constraints. With a `target`, it augments naive Bayes (TAN)."""
    base = constraints.required_parents if target is None else build_naive_bayes(constraints, target)
    column_count, names = families.column_count, constraints.names
    # The extra column is a virtual root: the parent, with gain 0, of any variable that has no other.
    gains = np.full((column_count + 1, column_count + 1), -np.inf)
    # With gains rounded to integers, an arc and its reverse tie exactly, so rounding error does not choose the root.
    unit = families.tolerance
    for child, parents in enumerate(base):
        if len(fixed := [parent for parent in parents if parent != target]) > 1:
            subject = f"the parents {format_names(names[parent] for parent in fixed)} of {names[child]!r}"
            raise InvalidNetwork(f"{subject} are required, but a tree allows only one")
        if fixed:
            gains[child, fixed] = 0
            continue
        if child != target:
            gains[child, :column_count] = np.rint(families.get_gains(child, parents)[1] / unit) - 1
        gains[child, [*parents, column_count]] = [-np.inf] * len(parents) + [0]
    pairs = zip(base, _find_max_arborescence(gains), strict=True)
    return [parents if added == column_count else tuple(sorted({*parents, added})) for parents, added in pairs]


def _find_max_arborescence(gains: FloatArray) -> list[int]:
    """Return each node's parent in the arborescence of maximum `gains[child, parent]` that is rooted at the last node.

    This is the Chu-Liu/Edmonds algorithm. Unlike a spanning tree, it respects arcs that are allowed in one direction
    only. Each group of nodes takes its best incoming arc. A cycle is contracted to one group, and later loses one of
    its arcs.
    """
    root = len(gains) - 1
    incoming = {node: (gains[node], np.full(root + 1, node)) for node in range(root)}
    group_of, merged_into, attached = np.arange(root + 1), dict[int, int](), {root}
    arcs: dict[int, tuple[int, int]] = {}
    for start in range(root):
        path, group = list[int](), int(group_of[start])
        while group not in attached:
            if group in path:
                cycle, path = path[path.index(group) :], path[: path.index(group)]
                group = root + 1 + len(arcs)
                merged_into.update(dict.fromkeys(cycle, group))
                group_of[np.isin(group_of, cycle)] = group
                arc_gains, children = map(np.array, zip(*map(incoming.pop, cycle), strict=True))
                best = arc_gains.argmax(axis=0), np.arange(root + 1)
                incoming[group] = np.where(group_of == group, -np.inf, arc_gains[best]), children[best]
            arc_gains, children = incoming[group]
            parent = int(arc_gains.argmax())
            arcs[group], incoming[group] = (parent, int(children[parent])), (arc_gains - arc_gains[parent], children)
            path.append(group)
            group = int(group_of[parent])
        attached.update(path)
    parents, entered = [root] * root, set[int]()
    for group, (parent, child) in reversed(arcs.items()):
        if group not in entered:
            parents[child] = parent
            while child != group:
                entered.add(child)
                child = merged_into[child]
    return parents

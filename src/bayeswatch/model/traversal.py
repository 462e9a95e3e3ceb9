"""Iterative traversals of a directed graph that is given as a function from a node to its neighbours."""

from collections.abc import Callable, Iterable


def find_reachable[Node](sources: Iterable[Node], get_neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Return `sources` and every node with a path from one of them, in breadth-first order."""
    queue = list(dict.fromkeys(sources))
    visited = set(queue)
    for node in queue:
        for neighbour in get_neighbours(node):
            if neighbour not in visited:
                visited.add(neighbour)
                queue.append(neighbour)
    return queue


def sort_topologically[Node](
    nodes: Iterable[Node], get_parents: Callable[[Node], Iterable[Node]]
) -> tuple[list[Node], list[list[Node]]]:
    """Return a topological order and the cycles. A node moves forward only if it is an ancestor of an earlier one.

    A cycle is listed along its arcs and ends with its first node. The order is undefined if there is a cycle.
    """
    finished: dict[Node, None] = {}
    cycles: list[list[Node]] = []
    in_cycle: set[Node] = set()
    for start in nodes:
        if start in finished:
            continue
        path, path_indices = [(start, iter(get_parents(start)))], {start: 0}
        while path:
            node, remaining = path[-1]
            for parent in remaining:
                if parent in finished:
                    continue
                if parent not in path_indices:
                    path_indices[parent] = len(path)
                    path.append((parent, iter(get_parents(parent))))
                    break
                if parent not in in_cycle and node not in in_cycle:
                    cycles.append([parent, *(member for member, _ in reversed(path[path_indices[parent] :]))])
                    in_cycle.update(cycles[-1])
            else:
                path.pop()
                finished[node] = None
    return list(finished), cycles

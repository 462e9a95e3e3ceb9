"""The partially directed acyclic graph (PDAG): Meek's orientation rules, and extension to a DAG."""

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import combinations


class PDAG[Node: (str, int)]:
    """A mutable graph of arcs and undirected edges. It starts with `edges` alone."""

    def __init__(self, nodes: Iterable[Node], edges: Iterable[tuple[Node, Node]]) -> None:
        self.adjacent: dict[Node, set[Node]] = {node: set() for node in nodes}
        for node, other in edges:
            self.adjacent[node].add(other)
            self.adjacent[other].add(node)
        self.undirected: dict[Node, set[Node]] = {node: set(others) for node, others in self.adjacent.items()}
        self.parents: dict[Node, set[Node]] = {node: set() for node in self.adjacent}

    @property
    def arcs(self) -> list[tuple[Node, Node]]:
        return [(parent, child) for child, parents in self.parents.items() for parent in sorted(parents)]

    @property
    def edges(self) -> list[tuple[Node, Node]]:
        return sorted((node, other) for node, others in self.undirected.items() for other in others if node < other)

    def orient_edge(self, parent: Node, child: Node) -> None:
        self.undirected[parent].discard(child)
        self.undirected[child].discard(parent)
        self.parents[child].add(parent)

    def remove_edge(self, node: Node, other: Node) -> None:
        """Remove an undirected edge."""
        for links in (self.adjacent, self.undirected):
            links[node].remove(other)
            links[other].remove(node)

    def has_directed_path(self, start: Node, end: Node) -> bool:
        """Return whether the arcs form a path from `start` to `end`."""
        visited, stack = {end}, [end]
        while stack and start not in visited:
            unvisited = self.parents[stack.pop()] - visited
            visited |= unvisited
            stack += unvisited
        return start in visited

    def apply_meek_rules(self, check_cycles: bool = False) -> None:
        """Orient every edge whose other direction would create a cycle or a new v-structure.

        Set `check_cycles` if the arcs come from statistical tests: they may fit no DAG, and the rules could then
        close a cycle.
        """
        pending = sorted(self.adjacent)
        while pending:
            changed: set[Node] = set()
            for tail in pending:
                for head in sorted(self.undirected[tail]):
                    if self._is_compelled(tail, head) and not (check_cycles and self.has_directed_path(head, tail)):
                        self.orient_edge(tail, head)
                        changed.update((tail, head))
            pending = sorted({neighbour for node in changed for neighbour in self.adjacent[node]})

    def _is_compelled(self, tail: Node, head: Node) -> bool:
        """Return whether one of Meek's four rules orients the edge from `tail` to `head`."""
        adjacent, parents = self.adjacent, self.parents
        if not parents[tail] <= adjacent[head] or any(tail in parents[middle] for middle in parents[head]):
            return True
        tail_neighbours = self.undirected[tail]
        if any(node not in adjacent[other] for node, other in combinations(parents[head] & tail_neighbours, 2)):
            return True
        return any((parents[middle] & tail_neighbours) - adjacent[head] for middle in parents[head] & adjacent[tail])

    def extend_to_dag(self) -> tuple[list[tuple[Node, Node]], bool]:
        """Return the arcs of an acyclic orientation (Dor and Tarsi), and whether it has no new v-structure."""
        remaining = {node: set(others) for node, others in self.adjacent.items()}
        undirected = {node: set(others) for node, others in self.undirected.items()}
        # A node's cost is the number of v-structures that orienting its edges towards it would create.
        costs = {
            node: sum(len(others) - len(others & remaining[other]) - 1 for other in undirected[node])
            for node, others in remaining.items()
        }
        child_counts = Counter(parent for parents in self.parents.values() for parent in parents)
        # Later names go last, so that the choice does not depend on the order of the nodes.
        rank = {node: -index for index, node in enumerate(sorted(remaining))}
        sinks = sorted((costs[node], rank[node], node) for node in remaining if not child_counts[node])
        arcs, is_consistent = list[tuple[Node, Node]](), True
        while sinks:
            cost, _, node = heappop(sinks)
            if node not in remaining:  # A stale heap entry: costs only decrease.
                continue
            is_consistent &= cost == 0
            neighbours = remaining.pop(node)
            for parent in sorted(neighbours):
                arcs.append((parent, node))
                remaining[parent].remove(node)
                if node in undirected[parent]:
                    undirected[parent].remove(node)
                    costs[parent] -= len(remaining[parent]) - len(remaining[parent] & neighbours)
                else:
                    child_counts[parent] -= 1
                costs[parent] -= len(undirected[parent]) - len(undirected[parent] & neighbours)
                if not child_counts[parent]:
                    heappush(sinks, (costs[parent], rank[parent], parent))
        return arcs, is_consistent

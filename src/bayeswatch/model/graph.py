"""The directed acyclic graph (DAG) over named variables, and its Markov equivalence class."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from bayeswatch.caching import cached_property
from bayeswatch.errors import InvalidEvidence, InvalidNetwork, format_names, suggest_name
from bayeswatch.formatting import Drawable
from bayeswatch.model.pdag import PDAG
from bayeswatch.model.traversal import find_reachable, sort_topologically
from bayeswatch.model.validation import ValidationErrors, find_duplicates
from bayeswatch.model.variable import to_variable_name

Arc = tuple[str, str]

_NAME = r"(?:[^][|:\\]|\\.)+"
_FAMILY = re.compile(rf"\s*\[({_NAME})(?:\|({_NAME}(?::{_NAME})*))?]\s*", re.DOTALL)


class Graph(Drawable):
    """A directed acyclic graph. It is immutable, and prints as `"[A][B|A][C|A:B]"`.

    Args:
        nodes: The node names in order. A number names a node by its text. A NetworkX `DiGraph` supplies its edges too.
        arcs: `(parent, child)` pairs.
        fixed: The arcs whose direction is prior knowledge. They stay directed in the equivalence class.

    Raises:
        InvalidNetwork: A name is repeated or unknown, or the arcs form a cycle.
    """

    def __init__(
        self, nodes: Iterable[Any], arcs: Iterable[tuple[Any, Any]] = (), *, fixed: Iterable[tuple[Any, Any]] = ()
    ) -> None:
        arcs = _read_arcs(_add_embedded_arcs(nodes, arcs), "arcs")
        nodes = tuple(node if isinstance(node, str) else _read_name(node) for node in nodes)
        errors = ValidationErrors()
        if duplicates := find_duplicates(nodes):
            errors.add(f"more than one variable is named {format_names(duplicates)}")
        parents: dict[str, list[str]] = {node: [] for node in nodes}
        for parent, child in arcs:
            if child not in parents:
                errors.add(f"an arc leads to {errors.describe_unknown_variable(child, nodes)}")
            elif parent not in parents:
                errors.add(f"{child!r} has the parent {errors.describe_unknown_variable(parent, nodes)}")
            else:
                parents[child].append(parent)
        for child, child_parents in parents.items():
            if len(set(child_parents)) < len(child_parents):
                errors.add(f"{child!r} repeats the parent {format_names(find_duplicates(child_parents))}")
        order, cycles = sort_topologically(nodes, parents.__getitem__)
        for cycle in cycles:
            errors.add(f"the arcs form a cycle: {' → '.join(cycle)}")
        self._nodes, self._order = nodes, tuple(order)
        self._parents = {node: tuple(node_parents) for node, node_parents in parents.items()}
        self._fixed = tuple(_read_arcs(fixed, "fixed"))
        for parent, child in self._fixed:
            if parent not in parents.get(child, ()):
                errors.add(f"{parent} → {child} is fixed, but is not among the arcs")
        errors.raise_if_any()

    @classmethod
    def parse(cls, text: str) -> Graph:
        """Parse a model string, as `str(graph)` and bnlearn write it.

        Args:
            text: Families such as `"[A][B|A][C|A:B]"`. A backslash escapes the next character of a name.

        Returns:
            The graph.

        Raises:
            InvalidNetwork: `text` is malformed, or the graph is invalid.
        """
        nodes, arcs, offset = list[str](), list[Arc](), 0
        while offset < len(text):
            if not (family := _FAMILY.match(text, offset)):
                location = f"character {offset + 1}, {text[offset:][:30]!r}"
                raise InvalidNetwork(f"the graph is invalid at {location}; write [A][B|A][C|A:B]")
            child, *parents = map(_unescape_name, re.findall(_NAME, ":".join(family.groups("")), re.DOTALL))
            nodes.append(child)
            arcs += [(parent, child) for parent in parents]
            offset = family.end()
        return cls(nodes, arcs)

    @property
    def nodes(self) -> tuple[str, ...]:
        """The node names, in declaration order."""
        return self._nodes

    @property
    def arcs(self) -> tuple[Arc, ...]:
        """The arcs, each as `(parent, child)`."""
        return tuple((parent, child) for child, parents in self._parents.items() for parent in parents)

    @property
    def fixed(self) -> tuple[Arc, ...]:
        """The arcs whose direction is prior knowledge."""
        return self._fixed

    @property
    def order(self) -> tuple[str, ...]:
        """The nodes in topological order: each after its parents."""
        return self._order

    def parents(self, node: str) -> tuple[str, ...]:
        """Look up a node's parents.

        Args:
            node: The node's name.

        Returns:
            The nodes with an arc to `node`.

        Raises:
            InvalidEvidence: There is no such node.
        """
        return self._parents[self._validate_name(node)]

    def children(self, node: str) -> tuple[str, ...]:
        """Look up a node's children.

        Args:
            node: The node's name.

        Returns:
            The nodes with an arc from `node`.

        Raises:
            InvalidEvidence: There is no such node.
        """
        return self._children[self._validate_name(node)]

    def ancestors(self, *nodes: str) -> set[str]:
        """Find the ancestors of one or more nodes.

        Args:
            *nodes: The nodes' names.

        Returns:
            Every node with a directed path to one of `nodes`.

        Raises:
            InvalidEvidence: A node does not exist.
        """
        return set(find_reachable(chain.from_iterable(map(self.parents, nodes)), self._parents.__getitem__))

    def descendants(self, *nodes: str) -> set[str]:
        """Find the descendants of one or more nodes.

        Args:
            *nodes: The nodes' names.

        Returns:
            Every node with a directed path from one of `nodes`.

        Raises:
            InvalidEvidence: A node does not exist.
        """
        return set(find_reachable(chain.from_iterable(map(self.children, nodes)), self._children.__getitem__))

    def markov_blanket(self, node: str) -> tuple[str, ...]:
        """Find the nodes given which a node is independent of all others.

        Args:
            node: The node's name.

        Returns:
            Its parents, its children and its children's other parents, in the graph's order.

        Raises:
            InvalidEvidence: There is no such node.
        """
        members = {*self.parents(node), *self.children(node)}.union(*map(self.parents, self.children(node)))
        return tuple(sorted(members - {node}, key=self._indices.__getitem__))

    def d_separated(self, x: str | Iterable[str], y: str | Iterable[str], given: str | Iterable[str] = ()) -> bool:
        """Test whether the graph implies a conditional independence.

        Args:
            x: One name or several.
            y: One name or several.
            given: The conditioning set: one name or several.

        Returns:
            Whether `given` d-separates `x` from `y`.

        Raises:
            InvalidEvidence: A node does not exist, or `given` overlaps `x` or `y`.
        """
        sources, targets, conditioning_set = (self._validate_names(names) for names in (x, y, given))
        if overlap := conditioning_set & (sources | targets):
            raise InvalidEvidence(f"{format_names(sorted(overlap))} cannot be both in x or y and in given")
        return targets.isdisjoint(self.d_connected(sources, conditioning_set))

    def d_connected(self, x: str | Iterable[str], given: str | Iterable[str] = ()) -> set[str]:
        """Find the nodes that may depend on `x`.

        Args:
            x: One name or several.
            given: The conditioning set: one name or several.

        Returns:
            The nodes that `given` does not d-separate from `x`. A member of `given` is included if the other members
            do not d-separate it.

        Raises:
            InvalidEvidence: A node does not exist.
        """
        sources, conditioning_set = self._validate_names(x), self._validate_names(given)
        # Bayes-ball: a path that descends to a conditioned node turns back up, so a collider's descendant opens it.
        upward, downward = list(sources), list[str]()
        visited_upward, visited_downward = set[str](), set[str]()
        while upward or downward:
            is_upward = bool(upward)
            node, visited = (upward.pop(), visited_upward) if is_upward else (downward.pop(), visited_downward)
            if node not in visited:
                visited.add(node)
                if node not in conditioning_set:
                    downward += self._children[node]
                if is_upward != (node in conditioning_set):
                    upward += self._parents[node]
        return visited_upward | visited_downward

    def subgraph(self, nodes: Iterable[str]) -> Graph:
        """Take an induced subgraph.

        Args:
            nodes: The nodes to keep.

        Returns:
            These nodes, in the graph's order, with the arcs among them.

        Raises:
            InvalidEvidence: A node does not exist.
        """
        members = self._validate_names(nodes)
        arcs, fixed = (filter(members.issuperset, candidates) for candidates in (self.arcs, self._fixed))
        return Graph(filter(members.__contains__, self._nodes), arcs, fixed=fixed)

    def equivalence_class(self) -> EquivalenceClass:
        """Compute the completed partially directed acyclic graph (CPDAG).

        Returns:
            The class of the graphs with the same independences and the same `fixed` arcs.
        """
        cpdag = self._build_cpdag(self._fixed)
        return EquivalenceClass(self._nodes, cpdag.arcs, cpdag.edges)

    def distance(self, other: object) -> int:
        """Compute the structural Hamming distance (SHD) between two CPDAGs.

        `fixed` is ignored, so Markov equivalent graphs are always at distance 0.

        Args:
            other: A graph, an equivalence class or a network, with the same nodes.

        Returns:
            The number of node pairs that the two CPDAGs connect differently.

        Raises:
            InvalidNetwork: `other` has another type, or other nodes.
        """
        other = other.extension() if isinstance(other, EquivalenceClass) else getattr(other, "graph", other)
        if not isinstance(other, Graph):
            raise InvalidNetwork(f"other must be a graph, a class or a network, got {type(other).__name__}")
        if unshared := format_names(sorted(set(self._nodes) ^ set(other.nodes))):
            raise InvalidNetwork(f"only one of the graphs has {unshared}; compare subgraphs instead")
        cpdags = self._build_cpdag(), other._build_cpdag()
        links, other_links = ({*cpdag.arcs, *map(frozenset, cpdag.edges)} for cpdag in cpdags)
        return len(set(map(frozenset, links ^ other_links)))

    def _build_cpdag(self, fixed: Iterable[Arc] = ()) -> PDAG[str]:
        """Return the skeleton with only those arcs directed that the v-structures and the `fixed` arcs compel."""
        cpdag = PDAG(self._nodes, self.arcs)
        for child in self._nodes:
            parents = set(self._parents[child])
            for parent in parents:
                if len(parents & cpdag.adjacent[parent]) < len(parents) - 1:
                    cpdag.orient_edge(parent, child)
        for arc in fixed:
            cpdag.orient_edge(*arc)
        cpdag.apply_meek_rules()
        return cpdag

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._comparison_key == other._comparison_key

    def __hash__(self) -> int:
        return hash(self._comparison_key)

    def __repr__(self) -> str:
        families = (map(_escape_name, (node, *parents)) for node, parents in self._parents.items())
        return "".join(f"[{child}{'|' * bool(parents)}{':'.join(parents)}]" for child, *parents in families)

    @property
    def _comparison_key(self) -> tuple[frozenset[str], frozenset[Arc]]:
        return frozenset(self._nodes), frozenset(self.arcs)

    @cached_property
    def _children(self) -> dict[str, tuple[str, ...]]:
        children: dict[str, list[str]] = {node: [] for node in self._nodes}
        for parent, child in self.arcs:
            children[parent].append(child)
        return {node: tuple(node_children) for node, node_children in children.items()}

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {node: index for index, node in enumerate(self._nodes)}

    def _validate_name(self, node: str) -> str:
        if node not in self._parents and (node := to_variable_name(node)) not in self._parents:
            raise InvalidEvidence(f"there is no variable {node!r}; {suggest_name(node, self._nodes)}")
        return node

    def _validate_names(self, names: str | Iterable[str]) -> set[str]:
        names = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
        return set(map(self._validate_name, names))


class EquivalenceClass(Drawable):
    """A CPDAG: the DAGs that have these `arcs`, orient these `edges` either way, and have no further v-structure.

    Args:
        nodes: The node names.
        arcs: The directed `(parent, child)` pairs.
        edges: The undirected pairs.

    Raises:
        InvalidNetwork: A name is unknown, the arcs form a cycle, or a pair is both an arc and an edge.
    """

    def __init__(self, nodes: Iterable[str], arcs: Iterable[Arc] = (), edges: Iterable[Arc] = ()) -> None:
        directed, edges = Graph(nodes, arcs), _read_arcs(edges, "edges")
        self.nodes = directed.nodes
        """The node names."""
        self.arcs = directed.arcs
        """The compelled arcs, each as `(parent, child)`."""
        self.edges = Graph(self.nodes, sorted({(min(edge), max(edge)) for edge in edges})).arcs
        """The undirected edges, each as a sorted pair."""
        if overlap := {(min(arc), max(arc)) for arc in self.arcs}.intersection(self.edges):
            raise InvalidNetwork(f"{format_names(sorted(overlap))} cannot be both an arc and an edge")

    def extension(self) -> Graph:
        """Orient the edges without creating a cycle or a v-structure.

        Returns:
            One DAG of the class.

        Raises:
            InvalidNetwork: There is no such orientation.
        """
        graph = PDAG(self.nodes, self.arcs + self.edges)
        for arc in self.arcs:
            graph.orient_edge(*arc)
        arcs, consistent = graph.extend_to_dag()
        if not consistent:
            raise InvalidNetwork("the edges cannot all be directed without making a cycle or a new collider")
        return Graph(self.nodes, arcs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EquivalenceClass) and self._comparison_key == other._comparison_key

    def __hash__(self) -> int:
        return hash(self._comparison_key)

    def __repr__(self) -> str:
        links = [*map(" → ".join, self.arcs), *map(" — ".join, self.edges)]
        return f"EquivalenceClass({', '.join(links)})"

    @property
    def _comparison_key(self) -> tuple[frozenset[str], frozenset[Arc], frozenset[Arc]]:
        return frozenset(self.nodes), frozenset(self.arcs), frozenset(self.edges)


def _read_name(node: object) -> str:
    if not isinstance(name := to_variable_name(node), str):
        hint = "(parent, child) pairs go in arcs, the second argument"
        raise InvalidNetwork(f"a node must be a string or a number, got {node!r}; {hint}")
    return name


def _read_arcs(pairs: Iterable[Any], parameter_name: str) -> list[Arc]:
    arcs = []
    for pair in pairs:
        try:
            parent, child = pair
        except TypeError, ValueError:
            raise InvalidNetwork(f"{parameter_name} must hold (parent, child) pairs, got {pair!r}") from None
        is_text = isinstance(parent, str) and isinstance(child, str)
        arcs.append((parent, child) if is_text else (_read_name(parent), _read_name(child)))
    return arcs


def _add_embedded_arcs(nodes: Any, arcs: Iterable[Any]) -> Iterable[Any]:
    """Return `arcs` with those that `nodes` holds, which iterating over `nodes` would drop."""
    if isinstance(nodes, str) and nodes.lstrip().startswith("["):
        hint = "read such text with Graph.parse"
        raise InvalidNetwork(f"nodes must be a collection of names, got {nodes[:30]!r}; {hint}")
    if isinstance(nodes, Mapping):
        groups = (value for value in nodes.values() if isinstance(value, list | tuple | set | frozenset | Mapping))
        if isinstance(arcs, tuple) and not arcs and any(not nodes.keys().isdisjoint(group) for group in groups):
            hint = "give its keys as nodes, and arcs as (parent, child) pairs"
            raise InvalidNetwork(f"nodes is a mapping whose values could be parents or children; {hint}")
    elif callable(getattr(type(nodes), "is_directed", None)):
        if not nodes.is_directed() and nodes.edges:
            raise InvalidNetwork("nodes is an undirected graph; give a DiGraph, or use EquivalenceClass(edges=…)")
        return dict.fromkeys(_read_arcs([*nodes.edges(), *arcs], "arcs"))
    return arcs


def _escape_name(name: str) -> str:
    return re.sub(r"[][|:\\]|\A\s|\s\Z", r"\\\g<0>", name)


def _unescape_name(text: str) -> str:
    """Remove the backslashes from a name, and the unescaped spaces around it."""
    return re.sub(r"\\(.)|\A\s+|(?<!\s)\s+\Z", r"\1", text, flags=re.DOTALL)

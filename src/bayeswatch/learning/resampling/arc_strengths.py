"""Arc frequencies over a set of graphs, and model averaging."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from bayeswatch.caching import cached_property
from bayeswatch.errors import InvalidEvidence, suggest_name
from bayeswatch.formatting import TabularResult, format_number
from bayeswatch.learning.constraints import validate_arc_list
from bayeswatch.model.graph import Arc, EquivalenceClass, Graph
from bayeswatch.model.network import Network
from bayeswatch.model.pdag import PDAG


class ArcStrength(NamedTuple):
    """The frequency of one arc.

    Attributes:
        parent: The arc's source.
        child: The arc's target.
        strength: The fraction of graphs in which the two are adjacent, in either direction.
        direction: The fraction of those graphs in which the arc points from `parent` to `child`.
    """

    parent: str
    child: str
    strength: float
    direction: float


@dataclass(frozen=True, repr=False)
class ArcStrengths(TabularResult):
    """The result of `bootstrap` or `arc_strengths`. `strengths[parent, child]` gives the entry of any pair of nodes.

    Attributes:
        nodes: The nodes of all the graphs.
        arcs: The `parent`, `child`, `strength` and `direction` of each pair that is adjacent in some graph, in its more
            frequent direction, strongest first.
        graphs: The graphs that were counted.
        reversible: The arcs that are undirected more often than directed this way, or directed equally often each way.
    """

    nodes: tuple[str, ...]
    arcs: tuple[ArcStrength, ...]
    graphs: tuple[Graph | EquivalenceClass, ...]
    reversible: frozenset[Arc]
    _columns = ArcStrength._fields

    @property
    def threshold(self) -> float:
        """Scutari and Nagarajan's significance threshold: arcs with a greater strength are significant.

        They fit a constant to the distribution function of the strengths, in the L1 norm. The best constant is the
        function's median over [0, 1], which is its value at 1/2, and the threshold is the quantile at that value.
        """
        return max((arc.strength for arc in self.arcs if arc.strength <= 0.5), default=0.0)

    def __getitem__(self, arc: Arc) -> ArcStrength:
        ((parent, child),) = validate_arc_list([arc], "an arc")
        for name in (parent, child):
            if name not in self.nodes:
                raise InvalidEvidence(f"there is no variable {name!r}; {suggest_name(name, self.nodes)}")
        if entry := self._by_pair.get(frozenset((parent, child))):
            direction = entry.direction if entry.parent == parent else 1 - entry.direction
            return ArcStrength(parent, child, entry.strength, direction)
        return ArcStrength(parent, child, 0.0, 0.0)

    def average(self, threshold: float | None = None) -> Graph:
        """Build the averaged graph, adding the strongest arcs first.

        Each arc has its more frequent direction, except that `reversible` ones are oriented to avoid new colliders. An
        arc that would close a cycle is reversed if some graph allows that direction, and is otherwise omitted.

        Args:
            threshold: The strength, from 0 to 1, that an arc must exceed. By default the `threshold` property.

        Returns:
            The acyclic graph of the arcs that exceed `threshold` or are in every graph.

        Raises:
            InvalidEvidence: `threshold` is not a number from 0 to 1.
        """
        cutoff = self.threshold if threshold is None else threshold
        if isinstance(cutoff, bool) or not isinstance(cutoff, Real) or not 0 <= float(cutoff) <= 1:
            raise InvalidEvidence(f"threshold must be a number from 0 to 1, got {threshold!r}")
        significant = [arc for arc in self.arcs if arc.strength > cutoff or arc.strength == 1]
        pdag = PDAG(sorted(self.nodes), ((arc.parent, arc.child) for arc in significant))
        for parent, child, _, direction in significant:
            if (parent, child) in self.reversible:
                continue
            if not pdag.has_directed_path(child, parent):
                pdag.orient_edge(parent, child)
            elif direction < 1:
                pdag.orient_edge(child, parent)
            else:
                pdag.remove_edge(parent, child)
        arcs, fixed = pdag.extend_to_dag()[0], self._find_always_fixed()
        return Graph(self.nodes, arcs, fixed=(arc for arc in arcs if arc in fixed))

    def _find_always_fixed(self) -> set[Arc]:
        """Return the arcs that are fixed in every graph in which their ends are adjacent."""
        graphs = [graph for graph in self.graphs if isinstance(graph, Graph)]
        free = {arc for graph in graphs for arc in set(graph.arcs) - set(graph.fixed)}
        return {arc for graph in graphs for arc in graph.fixed if arc not in free and arc[::-1] not in free}

    @cached_property
    def _by_pair(self) -> dict[frozenset[str], ArcStrength]:
        return {frozenset((arc.parent, arc.child)): arc for arc in self.arcs}

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return self.arcs

    def _get_note(self) -> str:
        return f"From {len(self.graphs):,} graphs. Strengths above {format_number(self.threshold)} are significant."


def arc_strengths(graphs: Iterable[object], *, equivalent: bool = True) -> ArcStrengths:
    """Count how often each arc occurs in a set of graphs.

    Args:
        graphs: Graphs, networks, equivalence classes, model strings such as `"[A][B|A]"`, or lists of arcs. Their nodes
            may differ.
        equivalent: Whether an arc that is undirected in its graph's CPDAG counts half in each direction.

    Returns:
        The frequency and direction of each arc.

    Raises:
        InvalidEvidence: `graphs` is empty or is not a collection of graphs.
        InvalidNetwork: A model string or a list of arcs is not a valid acyclic graph.
    """
    if isinstance(graphs, str) or not isinstance(graphs, Iterable):
        raise InvalidEvidence(f"graphs must be a list of graphs, got one {type(graphs).__name__}")
    parsed = tuple(map(_to_graph, graphs))
    if not parsed:
        raise InvalidEvidence("there are no graphs to count the arcs of")
    directed, undirected = Counter[Arc](), Counter[Arc]()
    for graph in parsed:
        pdag = graph.equivalence_class() if equivalent and isinstance(graph, Graph) else graph
        directed.update(pdag.arcs)
        if isinstance(pdag, EquivalenceClass):
            undirected.update([*pdag.edges, *((second, first) for first, second in pdag.edges)])
    arcs, reversible = [], set()
    for parent, child in directed | undirected:
        forward, backward, either = directed[parent, child], directed[child, parent], undirected[parent, child]
        if (forward, child) > (backward, parent):
            total = forward + backward + either
            arcs.append(ArcStrength(parent, child, total / len(parsed), (forward + either / 2) / total))
            if forward == backward or forward < either:
                reversible.add((parent, child))
    arcs.sort(key=lambda arc: (-arc.strength, -arc.direction, arc.parent, arc.child))
    nodes = tuple(dict.fromkeys(node for graph in parsed for node in graph.nodes))
    return ArcStrengths(nodes, tuple(arcs), parsed, frozenset(reversible))


def _to_graph(raw_graph: object) -> Graph | EquivalenceClass:
    if isinstance(raw_graph, Graph | EquivalenceClass):
        return raw_graph
    if isinstance(raw_graph, Network):
        return raw_graph.graph
    if isinstance(raw_graph, str):
        return Graph.parse(raw_graph)
    arcs = validate_arc_list(raw_graph, "each of the graphs")
    return Graph(dict.fromkeys(node for arc in arcs for node in arc), arcs)

"""Pictures of a graph, of the comparison of two graphs, and of arc strengths."""

from collections import Counter
from collections.abc import Mapping, Sequence

from bayeswatch.errors import InvalidEvidence, InvalidNetwork
from bayeswatch.formatting import format_number
from bayeswatch.model.graph import Arc, EquivalenceClass, Graph
from bayeswatch.plot.canvas import Canvas, Notes, Stroke
from bayeswatch.plot.diagram import Focus, build_graph_diagram, select_focus_nodes
from bayeswatch.plot.picture import BLUE, RED, Picture
lazy from bayeswatch.learning.resampling.arc_strengths import ArcStrengths

_MIN_VISIBLE_STRENGTH = 0.1
_WEAK_ARC_COLOUR = "#9aa9b9"
_COMPARISON_STROKES = {
    "in both": Stroke(),
    "only in the first": Stroke(BLUE, 2.2),
    "only in the second": Stroke(RED, 1.6, dashed=True),
    "directed differently; drawn as in the first": Stroke("#e69f00", 3),
}


def draw_graph(
    graph: Graph | EquivalenceClass, *, against: object = None, focus: Focus = None, depth: int | None = None
) -> Picture:
    first_edges, other = _get_edges(graph), getattr(against, "graph", against)
    names = select_focus_nodes(graph if isinstance(graph, Graph) else Graph(graph.nodes, graph.arcs), focus, depth)
    if against is None:
        return _render_graph(names, {arc: Stroke(directed=directed) for arc, directed in first_edges.items()})
    if not isinstance(other, Graph | EquivalenceClass):
        raise InvalidNetwork(f"against must be a graph, a class or a network, got {type(against).__name__}")
    names = names if focus is not None else tuple(dict.fromkeys(names + other.nodes))
    second_edges, visible = _get_edges(other), set(names)
    both, first, second, reoriented = _COMPARISON_STROKES
    categories = {arc: second for arc in second_edges if arc not in first_edges and arc[::-1] not in first_edges}
    for arc, directed in first_edges.items():
        is_adjacent = arc in second_edges or arc[::-1] in second_edges
        categories[arc] = both if second_edges.get(arc) == directed else reoriented if is_adjacent else first
    categories = {arc: category for arc, category in categories.items() if visible.issuperset(arc)}
    edges = second_edges | first_edges
    strokes = {arc: _COMPARISON_STROKES[category]._replace(directed=edges[arc]) for arc, category in categories.items()}
    counts = Counter(categories.values())
    legend = [(stroke, f"{counts[category]} {category}") for category, stroke in _COMPARISON_STROKES.items()]
    return _render_graph(names, strokes, legend)


def draw_strengths(strengths: ArcStrengths, *, threshold: float | None = None) -> Picture:
    def create_stroke(strength: float, significant: bool) -> Stroke:
        return Stroke(BLUE if significant else _WEAK_ARC_COLOUR, 0.6 + 3 * strength, dashed=not significant)

    average = set(strengths.average(threshold).arcs)
    cutoff = strengths.threshold if threshold is None else threshold
    strokes = {}
    for parent, child, strength, _ in strengths.arcs:
        arc, significant = (parent, child), strength > cutoff or strength == 1
        if significant or strength >= _MIN_VISIBLE_STRENGTH:
            directed = arc not in strengths.reversible
            # An undirected edge is laid out in its direction in the averaged graph, which is acyclic.
            arc = (child, parent) if not directed and (child, parent) in average else arc
            strokes[arc] = create_stroke(strength, significant)._replace(directed=directed)
    notes: Notes = [
        (create_stroke(1, True), f"in all {len(strengths.graphs):,} graphs; thinner in fewer"),
        (create_stroke(0.25, False), f"not significant: a strength of {format_number(cutoff, 2)} or less"),
        (create_stroke(0.6, True)._replace(directed=False), "the direction is open"),
    ]
    return _render_graph(strengths.nodes, strokes, notes)


def _get_edges(graph: Graph | EquivalenceClass) -> dict[Arc, bool]:
    """Return whether each arc or edge is directed."""
    return dict.fromkeys(graph.arcs, True) | dict.fromkeys(getattr(graph, "edges", ()), False)


def _render_graph(names: Sequence[str], strokes: Mapping[Arc, Stroke], notes: Notes = ()) -> Picture:
    if not names:
        raise InvalidEvidence("the graph has no nodes to draw")
    arcs = list(filter(set(names).issuperset, strokes))
    cards, layout = build_graph_diagram(names, arcs, {arc for arc in arcs if strokes[arc].colour == _WEAK_ARC_COLOUR})
    canvas = Canvas(layout.width, layout.height, notes)
    for arc, curve in layout.curves.items():
        canvas.add_arrow(curve, strokes[arc])
    for name, card in cards.items():
        canvas.add_card(card, layout.boxes[name])
    return canvas.to_picture()

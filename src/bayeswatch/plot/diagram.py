"""A network or graph as positioned cards (one per node) and arrows, which a picture or the web page renders."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from bayeswatch.errors import InvalidEvidence
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.graph import Arc, Graph
from bayeswatch.model.network import Network
from bayeswatch.plot.graph_layout import Box, GraphLayout, Point, compute_layout, validate_drawing_size
from bayeswatch.plot.labels import abbreviate_states, estimate_width, wrap_text

type Focus = str | Iterable[str] | None

# In pixels. The web page's style sheet has the same values.
TITLE_FONT_SIZE, TITLE_LINE_HEIGHT, TITLE_PADDING = 12, 15, 5
ROW_FONT_SIZE, ROW_HEIGHT, INSET = 11, 18, 5
MAX_CARD_ROWS = 12
_PERCENT_WIDTH = 42
_BOLD_WIDTH_RATIO = 1.1
_STEP_SPACING = 30
_MIN_CARD_WIDTH, _MAX_CARD_WIDTH = 136, 232


class Card(NamedTuple):
    lines: tuple[str, ...]
    """The lines of its title."""
    kind: NodeKind
    rows: int
    """The number of rows that are reserved for its posterior."""

    @property
    def header_height(self) -> int:
        return len(self.lines) * TITLE_LINE_HEIGHT + 2 * TITLE_PADDING

    @property
    def height(self) -> int:
        return self.header_height + (self.rows and self.rows * ROW_HEIGHT + 2 * INSET - 2)


class Diagram(NamedTuple):
    cards: dict[str, Card]
    layout: GraphLayout


def select_focus_nodes(graph: Graph, focus: Focus, depth: int | None = None) -> tuple[str, ...]:
    """Return the variables in `focus` and their ancestors, up to `depth` arcs away."""
    if depth is not None and (type(depth) is not int or depth < 0 or focus is None):
        raise InvalidEvidence(f"depth needs a focus, and must be an integer >= 0, got {depth!r}")
    if focus is None:
        return graph.nodes
    level = set(graph.subgraph(focus).nodes)
    selected = set(level)
    for _ in range(len(graph.nodes) if depth is None else depth):
        if not (level := {parent for name in level for parent in graph.parents(name)} - selected):
            break
        selected |= level
    if not selected:
        raise InvalidEvidence("focus must name at least one variable")
    return tuple(name for name in graph.nodes if name in selected)


def format_title(net: Network, name: str) -> str:
    """Return the variable's title, followed by its name if that differs, since captions and evidence use names."""
    title = net.labels.get(name, Label()).title or name
    return title if _normalise_title(title) == _normalise_title(name) else f"{title} ({name})"


def format_state_labels(states: Sequence[str], box: Box) -> list[str]:
    return abbreviate_states(states, ROW_FONT_SIZE, box.width - _PERCENT_WIDTH - 4 * INSET + 1)


def build_network_diagram(
    net: Network, names: Sequence[str], steps: Sequence[Sequence[str]] = (), beliefs: bool = True
) -> Diagram:
    """Lay out the variables `names`. For an unrolled network, `steps` lists the variables of each time slice."""
    arcs = net.graph.subgraph(names).arcs
    validate_drawing_size(len(names), len(arcs))
    sized = net.variables if steps else names
    titles, kinds = {name: format_title(net, name) for name in sized}, {name: net.node(name).kind for name in sized}
    cards, sizes = build_cards(titles, kinds, {name: net.states(name) for name in sized} if beliefs else None)
    saved = {name: label.position for name, label in net.labels.items() if label.position}
    positions = _position_time_slices(net.graph, sizes, steps) if steps else saved
    layout = compute_layout({name: sizes[name] for name in names}, arcs, positions)
    return Diagram({name: cards[name] for name in names}, layout)


def build_graph_diagram(names: Sequence[str], arcs: Sequence[Arc], unranked_arcs: Collection[Arc]) -> Diagram:
    validate_drawing_size(len(names), len(arcs))
    cards, sizes = build_cards({name: name for name in names}, dict.fromkeys(names, NodeKind.DISCRETE), None)
    return Diagram(cards, compute_layout(sizes, arcs, unranked=unranked_arcs))


def build_cards(
    titles: Mapping[str, str], kinds: Mapping[str, NodeKind], states: Mapping[str, Sequence[str]] | None
) -> tuple[dict[str, Card], dict[str, Point]]:
    """Return the cards and their sizes. With `states` they have rows for posteriors, and equal widths for the bars."""
    font_size, padding = TITLE_FONT_SIZE * _BOLD_WIDTH_RATIO, 4 * INSET
    cards, widths = {}, {}
    for name, title in titles.items():
        continuous_rows = 1 if kinds[name] == NodeKind.UTILITY else 3
        row_count = 0 if states is None else min(len(states[name]), MAX_CARD_ROWS) or continuous_rows
        cards[name] = Card(wrap_text(title, font_size, _MAX_CARD_WIDTH - padding), kinds[name], row_count)
        widths[name] = max(estimate_width(line, font_size) for line in cards[name].lines) + padding
    if states is not None:
        labels = (max(names, key=len, default="")[:_MAX_CARD_WIDTH] for names in states.values())
        row_width = max(estimate_width(label, ROW_FONT_SIZE) for label in labels) + _PERCENT_WIDTH + padding
        widths = dict.fromkeys(cards, min(_MAX_CARD_WIDTH, max(_MIN_CARD_WIDTH, row_width, *widths.values())))
    return cards, {name: (round(max(widths[name], 40)), card.height) for name, card in cards.items()}


def _position_time_slices(graph: Graph, sizes: Mapping[str, Point], steps: Sequence[Sequence[str]]) -> dict[str, Point]:
    """Return positions that repeat the last slice's layout from left to right, with static variables below."""

    def lay_out_subgraph(names: Sequence[str], copies: int) -> GraphLayout:
        return compute_layout({name: sizes[name] for name in names}, graph.subgraph(names).arcs, copies=copies)

    step, positions = lay_out_subgraph(steps[-1], len(steps)), {}
    pitch = step.width + _STEP_SPACING
    for step_index, names in enumerate(steps):
        for name, (x, y) in zip(names, (step.boxes[template_name].centre for template_name in steps[-1]), strict=True):
            positions[name] = x + step_index * pitch, y
    if static := [name for name in graph.nodes if name not in positions]:
        static_layout = lay_out_subgraph(static, 1)
        left = (len(steps) * pitch - _STEP_SPACING - static_layout.width) / 2
        for name, box in static_layout.boxes.items():
            positions[name] = left + box.centre[0], step.height + _STEP_SPACING + box.centre[1]
    return positions


def _normalise_title(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()

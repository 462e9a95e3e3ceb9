"""Pictures of posteriors: on a network's diagram, or as the cards of a query's result."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bayeswatch.errors import InvalidEvidence
from bayeswatch.inference.posteriors import Answer
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network
from bayeswatch.plot import diagram, posterior_cards
from bayeswatch.plot.canvas import Canvas, Stroke
from bayeswatch.plot.diagram import INSET, MAX_CARD_ROWS, ROW_FONT_SIZE, ROW_HEIGHT, Card, select_focus_nodes
from bayeswatch.plot.graph_layout import MARGIN, Box, validate_drawing_size
from bayeswatch.plot.labels import estimate_width, format_short_percent, truncate_text, wrap_text
from bayeswatch.plot.picture import AMBER, LINE_COLOUR, MUTED_COLOUR, PALE_AMBER, PALE_BLUE, TRACK_COLOUR, Picture
from bayeswatch.plot.posterior_cards import DEFAULT_STEPS, CardPosterior, get_observed_names, summarise_posterior

_INTERVENTION_STROKE = Stroke(LINE_COLOUR, dashed=True)


def draw_network(
    network: Network | DynamicNetwork,
    evidence: Mapping[str, Any] | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    do: Mapping[str, Any] | None = None,
    focus: diagram.Focus = None,
    depth: int | None = None,
    beliefs: bool = True,
    steps: int = DEFAULT_STEPS,
) -> Picture:
    intervened = get_observed_names(do, "do")
    observed = get_observed_names(evidence, "evidence") | intervened
    if not beliefs and (observed or series):
        raise InvalidEvidence("evidence shows only in beliefs; draw the beliefs too, or leave the evidence out")
    net = posterior_cards.to_static_network(network, steps)
    names, slices = select_focus_nodes(net.graph, focus, depth), posterior_cards.group_names_by_step(network, steps)
    cards, layout = diagram.build_network_diagram(net, names, slices, beliefs)
    answer, notes = None, list[str]()
    if beliefs:
        answer, notes = posterior_cards.query_with_captions(net, names, evidence, do, series=series, as_of=as_of)
        observed |= {name for name, verdict in answer.anomalies.items() if verdict.anomalous is not None}
        if hidden_evidence := [name for name in net.variables if name in observed and name not in cards]:
            notes.append(f"There is also evidence on {', '.join(hidden_evidence)}.")
    legend = [(_INTERVENTION_STROKE, "cut by an intervention")] if intervened else []
    canvas = Canvas(layout.width, layout.height, [*legend, *_wrap_captions(notes, layout.width)])
    for (_, child), curve in layout.curves.items():
        canvas.add_arrow(curve, _INTERVENTION_STROKE if child in intervened else Stroke())
    for name, card in cards.items():
        canvas.add_card(card, layout.boxes[name], name in observed)
        if answer is not None:
            posterior = summarise_posterior(name, answer[name], card.kind == NodeKind.UTILITY)
            _draw_posterior(canvas, card, layout.boxes[name], net.states(name), posterior, name in observed)
    return canvas.to_picture()


def draw_answer(answer: Answer) -> Picture:
    validate_drawing_size(len(answer), 0)
    states = {name: tuple(entry) if isinstance(entry, Mapping) else () for name, entry in answer.items()}
    kinds = {name: NodeKind.DISCRETE if entry else NodeKind.CONTINUOUS for name, entry in states.items()}
    cards, sizes = diagram.build_cards({name: name for name in answer}, kinds, states)
    names, column_count = list(answer), min(len(answer), max(4, math.isqrt(len(answer) // 2)))
    boxes, top = {}, MARGIN
    for row in (names[start : start + column_count] for start in range(0, len(names), column_count)):
        for column, name in enumerate(row):
            boxes[name] = Box(MARGIN + column * (sizes[name][0] + MARGIN), top, *sizes[name])
        top += max(cards[name].height for name in row) + MARGIN
    width = MARGIN + column_count * (sizes[names[0]][0] + MARGIN)
    canvas = Canvas(width, top, _wrap_captions(answer._get_note().splitlines(), width))
    for name, card in cards.items():
        canvas.add_card(card, boxes[name])
        _draw_posterior(canvas, card, boxes[name], states[name], summarise_posterior(name, answer[name]), False)
    return canvas.to_picture()


def _wrap_captions(sentences: Iterable[str], width: float) -> list[tuple[None, str]]:
    return [(None, line) for sentence in sentences for line in wrap_text(sentence, 10, max(width - 2 * MARGIN, 420))]


def _draw_posterior(
    canvas: Canvas, card: Card, box: Box, states: Sequence[str], posterior: CardPosterior, is_observed: bool
) -> None:
    left, top, width = box.x + INSET, box.y + card.header_height + INSET - 1, box.width - 2 * INSET
    labels = diagram.format_state_labels(states, box)
    for row, (state, probability) in enumerate(_select_bars(labels, posterior.probabilities)):
        y, height = top + row * ROW_HEIGHT, ROW_HEIGHT - 2
        canvas.add_box(Box(left, y, width, height), TRACK_COLOUR)
        canvas.add_box(Box(left, y, width * probability, height), PALE_AMBER if is_observed else PALE_BLUE)
        canvas.add_text(left + INSET, y + height / 2, state, 10.5)
        canvas.add_text(left + width - INSET, y + height / 2, format_short_percent(probability), 10.5, ha="right")
    if posterior.curve:
        baseline, spacing = top + 32, width / (len(posterior.curve) - 1)
        points = [(left + index * spacing, baseline - 30 * height) for index, height in enumerate(posterior.curve)]
        canvas.add_polygon([(left, baseline), *points, (left + width, baseline)], AMBER if is_observed else PALE_BLUE)
        canvas.add_box(Box(left, baseline, width, 0.8), LINE_COLOUR)
    if posterior.summary:
        middle, summary = top + (card.rows - 0.5) * ROW_HEIGHT - 1, posterior.summary
        canvas.add_text(left + width / 2, middle, truncate_text(summary, ROW_FONT_SIZE, width), 10.5, ha="center")
        end_width = max((estimate_width(end, 7) for end in posterior.range_labels), default=math.inf)
        if estimate_width(summary, 10.5) + 2 * end_width + 8 < width:
            for end, x, side in zip(posterior.range_labels, (left, left + width), ("left", "right"), strict=True):
                canvas.add_text(x, middle - 4, end, 7, ha=side, color=MUTED_COLOUR)


def _select_bars(states: Sequence[str], probabilities: Sequence[float]) -> list[tuple[str, float]]:
    """Return each bar's label and probability. Beyond `MAX_CARD_ROWS`, the least probable states are merged."""
    if len(states) <= MAX_CARD_ROWS:
        return list(zip(states, probabilities, strict=True))
    ranking = sorted(range(len(states)), key=lambda index: -probabilities[index])
    top, remainder = sorted(ranking[: MAX_CARD_ROWS - 1]), ranking[MAX_CARD_ROWS - 1 :]
    bars = [(states[index], probabilities[index]) for index in top]
    return [*bars, (f"{len(remainder):,} others", sum(probabilities[index] for index in remainder))]

"""The web UI's view models. The server does all layout, number formatting and text generation."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from bayeswatch.analysis.explanation.explain import explain_encoded
from bayeswatch.data.tables.text_format import TEXT_OPTIONS
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formatting import format_count, format_number, format_percent
from bayeswatch.inference.evidence import encode_evidence
from bayeswatch.model.network import Network
from bayeswatch.model.state_order import find_outcome, is_negative_first
from bayeswatch.plot import posterior_cards
from bayeswatch.plot.diagram import build_network_diagram, format_state_labels, format_title, select_focus_nodes
from bayeswatch.service.api.metadata_handlers import build_outline, build_variable_detail
from bayeswatch.service.api.request_decoding import parse_request
from bayeswatch.service.request_limits import check_explanation_size
from bayeswatch.service.web_ui.implied_decisions import infer_past_decisions
lazy from bayeswatch.service.web_ui.series_upload import build_verdict_view, read_upload

_MAX_TABLE_ROWS = 500
_MAX_CAUSES = 8


class ViewRequest(BaseModel):
    """The parameters of all views. Each view reads a subset."""

    model_config = ConfigDict(extra="forbid")

    steps: int = posterior_cards.DEFAULT_STEPS
    focus: str | None = None
    depth: int | None = None
    evidence: dict[str, str] = {}
    names: list[str] = []
    name: str = ""
    target: str = ""
    raising: bool = False
    file: str = ""
    column: str | None = None
    time: str | None = None
    time_format: str | None = None
    day_first: bool | None = None
    where: str | None = None
    """A row filter of the form COLUMN=VALUE."""
    ignore: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None


def render_view(stored: AnyNetwork, view: str, content: bytes, options: dict[str, str]) -> bytes:
    """Return `view` as JSON. The request is the body `content`, or the query string `options` if the body is a file."""
    request = parse_request(ViewRequest, json.dumps(options).encode() if view == "series" else content)
    net = posterior_cards.to_static_network(stored, request.steps)
    builders: dict[str, Callable[[], object]] = {
        "outline": lambda: _build_outline_view(net, stored),
        "drawing": lambda: _build_diagram_view(net, stored, request),
        "beliefs": lambda: _build_beliefs_view(net, request),
        "causes": lambda: _build_causes_view(net, request.target, request.evidence, request.raising),
        "variable": lambda: _build_variable_view(net, request.name),
        "series": lambda: _build_series_view(net, request, content),
    }
    return to_json(builders[view](), inf_nan_mode="null")


def _build_outline_view(net: Network, stored: AnyNetwork) -> dict[str, Any]:
    variables = build_outline(net).variables
    return {
        "variables": [dict(variable, title=format_title(net, variable.name)) for variable in variables],
        "size": f"{format_count(len(net.variables), 'variable')}, {format_count(len(net.graph.arcs), 'arc')}",
        "description": net.description.strip(),
        "dynamic": net is not stored,
    }


def _build_diagram_view(net: Network, stored: AnyNetwork, request: ViewRequest) -> dict[str, Any]:
    groups = posterior_cards.group_names_by_step(stored, request.steps)
    cards, layout = build_network_diagram(net, select_focus_nodes(net.graph, request.focus, request.depth), groups)
    card_views = [
        {"name": name, "lines": cards[name].lines, "box": box, "labels": format_state_labels(net.states(name), box)}
        for name, box in layout.boxes.items()
    ]
    arcs = [{"ends": arc, "curve": curve} for arc, curve in layout.curves.items()]
    return {"width": layout.width, "height": layout.height, "cards": card_views, "arcs": arcs}


def _build_beliefs_view(net: Network, request: ViewRequest) -> dict[str, Any]:
    choices = infer_past_decisions(net, request.evidence)
    targets = request.names or net.graph.order[:1]
    answer, results = posterior_cards.query_with_captions(net, targets, request.evidence | choices)
    beliefs = [
        posterior_cards.summarise_posterior(name, answer[name], name in net.utilities)._asdict() for name in answer
    ]
    assumptions = [
        f"The evidence comes after {name}, so that is taken to be {option}, the best choice that fits."
        for name, option in choices.items()
    ]
    return {"beliefs": beliefs, "results": assumptions + results}


def _build_variable_view(net: Network, name: str) -> dict[str, Any]:
    details = build_variable_detail(net, name, 0, _MAX_TABLE_ROWS)
    if (table := details.table) is None:
        note = "Its rule has too many parents to write out as a table." if details.kind == "discrete" else ""
        return {"rule": details.rule, "parents": [], "columns": [], "rows": [], "probabilities": [], "note": note}
    is_utility = details.kind == "utility"
    return {
        "rule": details.rule,
        "parents": [format_title(net, parent) for parent in details.parents],
        "columns": table.columns,
        "rows": [[*row.given, *map(format_number if is_utility else format_percent, row.values)] for row in table.rows],
        "probabilities": [] if is_utility else [row.values for row in table.rows],
        "note": f"The first {len(table.rows):,} of {table.total_rows:,} rows." * (table.total_rows > len(table.rows)),
    }


def _build_series_view(net: Network, request: ViewRequest, content: bytes) -> dict[str, Any]:
    net.node(request.name)  # Raises for an unknown variable before the file is parsed.
    options = request.model_dump(include={"column", "time", "time_format", "day_first", "ignore", *TEXT_OPTIONS})
    if request.where:
        column, _, value = request.where.partition("=")
        options["where"] = {column.strip(): value.strip()}
    return build_verdict_view(net, request.name, read_upload(content, request.file, options))


def _build_causes_view(net: Network, target: str, findings: dict[str, str], is_raising: bool) -> dict[str, Any]:
    """Return the changes that would lower `target`, or raise it if `is_raising`, over all states of all variables."""
    evidence = findings | infer_past_decisions(net, findings)
    check_explanation_size(net, [target], [])
    policy_network = posterior_cards.apply_optimal_policy(net, evidence)[0]
    encoded = encode_evidence(policy_network, evidence)
    # No other variable can affect the target, and computing their most probable states would dominate the cost.
    relevant = {target, *evidence, *policy_network.graph.ancestors(target, *evidence)}
    variable = net.node(target).variable
    # Each sentence names the state, so an ambiguous outcome is acceptable.
    outcome = int(is_negative_first(variable.states)) if (index := find_outcome(variable)) is None else index
    # An explanation treats a discrete outcome as bad, but a high mean as good.
    reversed_targets = [target] * (is_raising == bool(variable.states))
    targets = {target: variable.states[outcome] if variable.states else None}
    move_mask = np.ones(len(net.variables), np.bool_)
    explanation = explain_encoded(encoded, targets, reversed_targets, (), relevant, False, move_mask, with_roots=True)
    causes = explanation.list_displayed_causes(target)
    summary, first_sentence = explanation.format_sentences(target, 1)
    omitted_count = len(causes) - _MAX_CAUSES
    notes = [
        first_sentence if not causes else f"{omitted_count:,} more would do less." * (omitted_count > 0),
        "A different finding describes a different case, so these are not advice.",
        "Decisions keep their present policy." * bool(net.decisions),
    ]
    items = [
        {"variable": cause.variable, "sentence": cause.sentence, "size": abs(cause.benefit)}
        for cause in causes[:_MAX_CAUSES]
    ]
    return {"summary": summary, "causes": items, "note": " ".join(filter(None, notes))}

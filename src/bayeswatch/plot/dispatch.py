"""`draw`, which selects a renderer by the type of its argument."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

from bayeswatch.errors import InvalidEvidence, suggest_name
lazy from bayeswatch.plot import explanation, graphs, networks, series, time_series
lazy from bayeswatch.plot.picture import Picture, use_style

# Keyed by class name, and resolved on use, so that drawing one type does not import the packages of the others.
_RENDERERS: Mapping[str, Callable[[], Callable[..., Picture]]] = {
    "Network": lambda: networks.draw_network,
    "DynamicNetwork": lambda: networks.draw_network,
    "Answer": lambda: networks.draw_answer,
    "Graph": lambda: graphs.draw_graph,
    "EquivalenceClass": lambda: graphs.draw_graph,
    "ArcStrengths": lambda: graphs.draw_strengths,
    "Explanation": lambda: explanation.draw_explanation,
    "Anomalies": lambda: series.draw_verdicts,
    "Verdict": lambda: series.draw_verdict,
    "Detection": lambda: series.draw_detection,
    "Readings": lambda: series.draw_readings,
}


def draw(subject: object, evidence: Mapping[str, Any] | None = None, **options: Any) -> Picture:
    """Draw a network, a graph or a result.

    Args:
        subject: A network, with a bar per state; a graph or equivalence class; the result of `query`, `explain`,
            `bootstrap`, `arc_strengths`, `detect_anomalies`, `Monitor.check` or a detector; `Readings`; or the frame
            that `track` returns.
        evidence: For a network, the evidence for its posteriors, as in `query`.
        **options: For a network, `series`, `as_of` and `do` as in `query`, `beliefs=False` to omit the posteriors, and
            `steps` (by default 3) to unroll a dynamic one. For a network or graph, `focus` to keep only some variables
            and their ancestors, `depth` to limit those to so many arcs away, and `against` to compare its arcs with
            another's. For an explanation, `most` (by default 10), the number of causes. For arc strengths, `threshold`.

    Returns:
        A picture, which a notebook displays and `save` writes as SVG, PNG or PDF.

    Raises:
        InvalidEvidence: `subject` cannot be drawn, or an option is unknown or invalid.
        InvalidNetwork: `against` is not a graph, an equivalence class or a network.
        InvalidData: A frame does not have the columns of `track`, or has several sequences.
        ImpossibleEvidence: The evidence has probability zero.
        TooComplex: The drawing exceeds `limits.MAX_DRAWN_VARIABLES`, `MAX_DRAWN_ARCS` or `LAYOUT_SECONDS`.
    """
    name = type(subject).__name__
    if "against" in options:
        subject = getattr(subject, "graph", subject)
    if (render := find_renderer(subject)) is None:
        results = "an answer, an explanation, arc strengths, readings, a verdict on them"
        hint = f"give a network, a graph, {results}, or the frame that track returns"
        raise InvalidEvidence(f"a {name} cannot be drawn; {hint}")
    options |= {} if evidence is None else {"evidence": evidence}
    _, *valid_options = inspect.signature(render, annotation_format=Format.STRING).parameters
    if unknown := sorted(options.keys() - valid_options):
        hint = suggest_name(unknown[0], valid_options) if valid_options else "it has none"
        raise InvalidEvidence(f"this picture of a {name} has no option {unknown[0]!r}; {hint}")
    with use_style():
        return render(subject, **options)


def find_renderer(subject: object) -> Callable[..., Picture] | None:
    """Return the function that draws `subject`, or None if there is none."""
    for base in type(subject).__mro__:
        if base.__module__.startswith("bayeswatch.") and base.__name__ in _RENDERERS:
            return _RENDERERS[base.__name__]()
    return time_series.draw_time_series if hasattr(subject, "columns") else None

"""Pictures of explanations: a bar for the change in the target that each cause makes."""

import math
from collections.abc import Callable
from functools import partial

from matplotlib.ticker import MaxNLocator

from bayeswatch.errors import InvalidEvidence
from bayeswatch.formatting import format_cell, format_number, format_percent
from bayeswatch.plot.canvas import Canvas
from bayeswatch.plot.graph_layout import MARGIN, Box
from bayeswatch.plot.labels import estimate_width, truncate_text, wrap_text
from bayeswatch.plot.picture import GREEN, MUTED_COLOUR, RED, TEXT_COLOUR, TRACK_COLOUR, Picture
lazy from bayeswatch.analysis.explanation.causes import Cause
lazy from bayeswatch.analysis.explanation.result import Explanation

_ROW_HEIGHT, _HEADER_HEIGHT, _FOOTER_HEIGHT = 34, 46, 34
_MAX_LABEL_WIDTH, _BAR_AREA_WIDTH, _NUMBER_WIDTH = 340, 300, 60


def draw_explanation(explanation: Explanation, *, most: int = 10) -> Picture:
    if type(most) is not int or most < 1:
        raise InvalidEvidence(f"most must be an integer >= 1, got {most!r}")
    causes = {target: explanation.list_displayed_causes(target, most) for target in explanation}
    labels = [label for target in causes for cause in causes[target] for label in _format_cause_labels(cause)]
    left = MARGIN + max([estimate_width(label, 11) for label in labels], default=0) + _NUMBER_WIDTH
    total_width = left + _BAR_AREA_WIDTH + _NUMBER_WIDTH + MARGIN
    sentences = {target: explanation.format_sentences(target, 1) for target in causes}
    titles = {target: wrap_text(sentences[target][0], 13.2, total_width - 2 * MARGIN) for target in causes}
    frame_height = _HEADER_HEIGHT + _FOOTER_HEIGHT
    heights = [frame_height + 16 * len(titles[target]) + _ROW_HEIGHT * len(causes[target]) for target in causes]
    canvas, top = Canvas(total_width, sum(heights)), 0
    for (target, target_causes), height in zip(causes.items(), heights, strict=True):
        for line, text in enumerate(titles[target]):
            canvas.add_text(MARGIN, top + 22 + 16 * line, text, 12, weight="bold")
        title_bottom = top + 16 * len(titles[target])
        subtitle = "With one finding or state different, it would be:" if target_causes else sentences[target][1]
        canvas.add_text(MARGIN, title_bottom + 24, subtitle, 10, color=MUTED_COLOUR)
        if target_causes:
            _draw_causes(canvas, target_causes, left, title_bottom + _HEADER_HEIGHT)
        top += height
    return canvas.to_picture()


def _select_number_format(strongest: Cause) -> Callable[[float], str]:
    """Return a formatter for percentages, or for a mean one with enough digits to show its largest change."""
    if not strongest.continuous:
        return format_percent
    return partial(format_number, digits=3 + min(9, int(math.log10(1 + abs(strongest.before / strongest.benefit)))))


def _format_cause_labels(cause: Cause) -> tuple[str, str]:
    change = f"{'' if cause.observed else 'likely '}{format_cell(cause.from_state)} → {format_cell(cause.to_state)}"
    if cause.from_state == cause.to_state:
        change = f"found to be {cause.to_state}"
    return truncate_text(cause.variable, 11, _MAX_LABEL_WIDTH), truncate_text(change, 10, _MAX_LABEL_WIDTH)


def _draw_causes(canvas: Canvas, causes: list[Cause], left: float, top: float) -> None:
    """Draw one bar per cause, from the target's current value to its value after the change."""
    current, bottom = causes[0].before, top + _ROW_HEIGHT * len(causes)
    format_value = _select_number_format(causes[0])
    values = [current, *(cause.after for cause in causes)]
    ticks = [round(tick, 15) for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(values), max(values))]

    def to_x(value: float) -> float:
        return float(left + _BAR_AREA_WIDTH * (value - ticks[0]) / (ticks[-1] - ticks[0]))

    for tick in ticks:
        canvas.add_box(Box(to_x(tick) - 0.5, top, 1, bottom - top), TRACK_COLOUR)
        canvas.add_text(to_x(tick), bottom + 12, format_value(tick), 9, ha="center", color=MUTED_COLOUR)
    for row, cause in enumerate(causes):
        middle, (start, end) = top + (row + 0.5) * _ROW_HEIGHT, sorted((to_x(current), to_x(cause.after)))
        variable, change = _format_cause_labels(cause)
        canvas.add_text(MARGIN, middle - 6, variable, 11)
        canvas.add_text(MARGIN, middle + 7, change, 9.5, color=MUTED_COLOUR)
        canvas.add_box(Box(start, middle - 8, end - start, 16), GREEN if cause.benefit > 0 else RED)
        x, alignment = (start - 5, "right") if cause.after < current else (end + 5, "left")
        canvas.add_text(x, middle, format_value(cause.after), 10, ha=alignment)
    canvas.add_box(Box(to_x(current) - 0.6, top - 2, 1.2, bottom - top + 2), TEXT_COLOUR)
    canvas.add_text(to_x(current), top - 10, "now", 9, ha="center")

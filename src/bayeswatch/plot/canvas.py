"""Rendering a diagram with Matplotlib, at one point per pixel of its layout."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.patches import BoxStyle
from matplotlib.path import Path

from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.plot.diagram import TITLE_FONT_SIZE, TITLE_LINE_HEIGHT, TITLE_PADDING, Card
from bayeswatch.plot.graph_layout import ARROWHEAD_LENGTH, MARGIN, Box, Point
from bayeswatch.plot.labels import estimate_width
from bayeswatch.plot.picture import AMBER, GREEN, LINE_COLOUR, MUTED_COLOUR, Picture

# The fill and outline colours of each kind of card.
_CHANCE_COLOURS = "white", "#9aa9b9"
_COLOURS_BY_KIND = {NodeKind.DECISION: ("#f3effa", "#6b4c9a"), NodeKind.UTILITY: ("#eaf6f0", GREEN)}
_NOTE_FONT_SIZE, _NOTE_LINE_HEIGHT = 10, 18


class Stroke(NamedTuple):
    colour: str = "#7d8c9c"
    width: float = 1.1
    dashed: bool = False
    directed: bool = True


type Notes = Sequence[tuple[Stroke | None, str]]
"""Lines of text under a drawing, each after a sample of its stroke if it has one."""


class Canvas:
    """A figure whose shapes go to Matplotlib as one collection, which is far faster than one patch per shape."""

    def __init__(self, width: float, height: float, notes: Notes = ()) -> None:
        self._shapes: list[tuple[Path, str, str, float, bool]] = []
        for stroke, note in notes:
            width = max(width, 2 * MARGIN + 44 * bool(stroke) + estimate_width(note, _NOTE_FONT_SIZE))
        total_height = height + (len(notes) and len(notes) * _NOTE_LINE_HEIGHT + MARGIN / 2)
        self._figure = Figure((width / 72, total_height / 72))
        self._axes = self._figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(total_height, 0))
        self._axes.set_axis_off()
        for line, (stroke, note) in enumerate(notes):
            y = height + (line + 0.4) * _NOTE_LINE_HEIGHT
            if stroke:
                self.add_arrow([(MARGIN + step, y) for step in (0, 9, 18, 27)], stroke)
            self.add_text(MARGIN + 44 * bool(stroke), y, note, _NOTE_FONT_SIZE, color=MUTED_COLOUR)

    def add_text(self, x: float, y: float, text: str, font_size: float, **style: Any) -> None:
        """Add one line of text, vertically centred on `y`."""
        # Text on the axes would also get a clip path, which takes as long as creating the text.
        self._figure.text(x, y + 0.35 * font_size, text, size=font_size, transform=self._axes.transData, **style)

    def add_path(self, path: Path, fill: str, outline: str, thickness: float, dashed: bool = False) -> None:
        self._shapes.append((path, fill, outline, thickness, dashed))

    def add_polygon(self, corners: Iterable[Point], fill: str, outline: str = "none", thickness: float = 0) -> None:
        points = list(corners)
        self.add_path(Path([*points, points[0]], closed=True), fill, outline, thickness)

    def add_box(self, box: Box, fill: str, outline: str = LINE_COLOUR, thickness: float = 0, radius: float = 0) -> None:
        self.add_path(BoxStyle.Round(0, radius)(*box, 1), fill, outline if thickness else "none", thickness)

    def add_card(self, card: Card, box: Box, observed: bool = False) -> None:
        """Add a card's frame and title. As in an influence diagram, a decision is square and a utility is bevelled."""
        fill, outline = _COLOURS_BY_KIND.get(card.kind, _CHANCE_COLOURS)
        x, y, width, height = box
        if card.kind == NodeKind.UTILITY:
            corners = [(8, 0), (width - 8, 0), (width, 8), (width, height - 8)]
            corners += [(width - dx, height - dy) for dx, dy in corners]
            self.add_polygon([(x + dx, y + dy) for dx, dy in corners], fill, outline, 1)
        else:
            radius = 0 if card.kind == NodeKind.DECISION else 7
            self.add_box(box, fill, AMBER if observed else outline, 1.8 if observed else 1, radius)
        weight = "bold" if card.rows else "normal"
        for line, text in enumerate(card.lines):
            middle = y + TITLE_PADDING + (line + 0.5) * TITLE_LINE_HEIGHT + bool(card.rows) * 2
            self.add_text(x + width / 2, middle, text, TITLE_FONT_SIZE, ha="center", weight=weight)

    def add_arrow(self, curve: Sequence[Point], stroke: Stroke) -> None:
        end = np.array(curve[-1])
        heading = next((end - point for point in curve[::-1] if point != curve[-1]), np.array([0.0, 1.0]))
        heading /= np.hypot(*heading)
        tip, side = end + ARROWHEAD_LENGTH * heading, heading[::-1] * (1, -1) * (2.6 + 0.7 * stroke.width)
        codes = [Path.MOVETO, *[Path.CURVE4] * (len(curve) - 1), Path.LINETO]
        line = Path(np.array([*curve, end if stroke.directed else tip]), codes)
        self.add_path(line, "none", stroke.colour, stroke.width, stroke.dashed)
        if stroke.directed:
            self.add_polygon(map(tuple, (tip, end + side, end - side)), stroke.colour)

    def to_picture(self) -> Picture:
        if self._shapes:
            paths, fills, outlines, widths, dashed = zip(*self._shapes, strict=True)
            styles = ["dashed" if is_dashed else "solid" for is_dashed in dashed]
            shapes = PathCollection(paths, facecolors=fills, edgecolors=outlines, linewidths=widths, linestyles=styles)
            shapes.set_clip_on(False)
            self._axes.add_collection(shapes, autolim=False)
        return Picture(self._figure)

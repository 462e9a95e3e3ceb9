"""The positions of boxes and arrows, from Graphviz. Graphviz receives node indices, never a user's names."""

import math
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from subprocess import PIPE
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from bayeswatch import limits
from bayeswatch.errors import TooComplex
from bayeswatch.model.graph import Arc
from bayeswatch.progress import POLL_INTERVAL_SECONDS, check_cancelled, hold_semaphore

type Point = tuple[float, float]
type Points = Mapping[str, Point]
"""A position or a (width, height) for each node."""

ARROWHEAD_LENGTH = 8
"""The length of an arrowhead, by which each curve stops short of its box."""
MARGIN = 16
_DPI = 72
_SCREEN_WIDTH, _SCREEN_HEIGHT = 1100, 800
_MAX_SPLINE_NODES = 150
_FOCUS_HINT = "focus on a variable to draw a part"
# Graphviz holds the GIL, cannot be interrupted and is not thread-safe, so it runs in a subprocess.
_GRAPHVIZ_SCRIPT = """
import sys, pygraphviz
for source in sys.stdin:
    sys.stdout.buffer.write(pygraphviz.AGraph(string=source).draw(format="plain", prog=sys.argv[1]))
"""
_process_semaphore = threading.Semaphore(4)  # A server may receive a hundred drawing requests at once.


class Box(NamedTuple):
    """A rectangle, in pixels from the top left corner of the drawing."""

    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2


class GraphLayout(NamedTuple):
    width: float
    height: float
    boxes: dict[str, Box]
    curves: dict[Arc, list[Point]]
    """For each arc, a start point and then three points per cubic Bézier segment."""


def compute_layout(
    sizes: Points, arcs: Sequence[Arc], positions: Points | None = None, unranked: Collection[Arc] = (), copies: int = 1
) -> GraphLayout:
    """Lay out boxes of the given `sizes`, at their `positions` if all have one, and otherwise in layers.

    The `unranked` arcs do not affect the layers. Layers run from top to bottom, or from left to right if `copies` of
    the layout side by side then fit a screen better.
    """
    validate_drawing_size(len(sizes), len(arcs))
    names, ids = list(sizes), {name: index for index, name in enumerate(sizes)}
    body = "node [shape=box fixedsize=true label=x]; " + f"edge [arrowsize={ARROWHEAD_LENGTH / 10}]; "
    body += "".join(f"{ids[name]} [width={w / _DPI:f} height={h / _DPI:f}]; " for name, (w, h) in sizes.items())
    body += "".join(f"{ids[arc[0]]} -> {ids[arc[1]]} [constraint={arc not in unranked}]; " for arc in arcs)
    if centres := _rescale_positions(sizes, positions or {}):
        body += "".join(f'{node_id} [pos="{x:f},{-y:f}"]; ' for node_id, (x, y) in enumerate(centres))
        splines = "spline" if len(sizes) <= _MAX_SPLINE_NODES else "line"
        output = _run_graphviz("nop", f'digraph {{ overlap=vpsc; sep="+14"; esep="+6"; splines={splines}; {body} }}')
    else:
        header = "digraph { nslimit=4; nslimit1=4; "
        top_down = f"{header} nodesep=0.33; ranksep=0.5; {body} }}"
        left_right = f"{header} rankdir=LR; nodesep=0.2; ranksep=0.8; {body} }}"
        output = _run_graphviz("dot", f"{top_down}\n{left_right}")
    layouts = [_parse_layout(text, names) for text in output.split("stop")[:-1]]
    scales = [min(1, _SCREEN_WIDTH / (copies * layout.width), _SCREEN_HEIGHT / layout.height) for layout in layouts]
    return layouts[scales.index(max(scales))]


def validate_drawing_size(variable_count: int, arc_count: int) -> None:
    if variable_count > limits.MAX_DRAWN_VARIABLES or arc_count > limits.MAX_DRAWN_ARCS:
        limit = f"a drawing holds up to {limits.MAX_DRAWN_VARIABLES:,} variables and {limits.MAX_DRAWN_ARCS:,} arcs"
        raise TooComplex(f"{limit}, and this one has {variable_count:,} and {arc_count:,}; {_FOCUS_HINT}")


def _rescale_positions(sizes: Points, positions: Points) -> list[Point]:
    """Scale `positions`, which other tools chose for smaller boxes, until few overlap. Empty if unusable."""
    if len(sizes) < 2 or not sizes.keys() <= positions.keys():
        return []
    centres, half_sizes = np.array([positions[name] for name in sizes], float), np.array(list(sizes.values())) / 2 + 18
    centres /= np.abs(centres).max() or 1
    separations = (np.abs(centres[:, None] - centres) / (half_sizes[:, None] + half_sizes)).max(axis=2)
    np.fill_diagonal(separations, math.inf)
    scale = float(np.quantile(separations.min(axis=1), 0.25))
    # Some programs write the same position for every variable that has not been positioned.
    return [(x, y) for x, y in ((centres - centres.min(axis=0)) / scale).tolist()] if scale > 1e-6 else []


@lru_cache(maxsize=16)
def _run_graphviz(program: str, sources: str) -> str:
    command = [sys.executable, "-P", "-c", _GRAPHVIZ_SCRIPT, program]
    # The input is a file because `communicate` does not resume writing to a pipe after a timeout.
    with hold_semaphore(_process_semaphore), TemporaryFile("w+") as input_file:
        input_file.write(sources)
        input_file.seek(0)
        with subprocess.Popen(command, stdin=input_file, stdout=PIPE, stderr=PIPE, text=True) as process:
            try:
                output, errors = _wait_for_output(process)
            finally:
                process.kill()
    if process.returncode:
        cause = errors.strip().rpartition("\n")[2] or f"status {process.returncode}"
        raise TooComplex(f"Graphviz could not arrange the graph ({cause}); {_FOCUS_HINT}")
    return output


def _wait_for_output(process: subprocess.Popen[str]) -> tuple[str, str]:
    """Poll `process` for its output, so that cancellation or the time limit can stop it."""
    deadline = time.monotonic() + limits.LAYOUT_SECONDS
    while time.monotonic() < deadline:
        check_cancelled()
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=POLL_INTERVAL_SECONDS)
    raise TooComplex(f"the graph could not be arranged in {limits.LAYOUT_SECONDS:g} seconds; {_FOCUS_HINT}")


def _parse_layout(output: str, names: Sequence[str]) -> GraphLayout:
    """Parse Graphviz's "plain" format, whose coordinates are in inches from the bottom left corner."""
    (_, _, width_inches, height_inches), *lines = (line.split() for line in output.strip().splitlines())
    width, height = float(width_inches) * _DPI, float(height_inches) * _DPI

    def to_point(x: str, y: str) -> Point:
        return round(MARGIN + float(x) * _DPI, 1), round(MARGIN + height - float(y) * _DPI, 1)

    boxes, curves = {}, {}
    for kind, node_id, *fields in lines:
        if kind == "node":
            (x, y), w, h = to_point(*fields[:2]), round(float(fields[2]) * _DPI), round(float(fields[3]) * _DPI)
            boxes[names[int(node_id)]] = Box(round(x - w / 2), round(y - h / 2), w, h)
        else:
            coordinates = fields[2 : 2 + 2 * int(fields[1])]
            points = map(to_point, coordinates[::2], coordinates[1::2], strict=True)
            curves[names[int(node_id)], names[int(fields[0])]] = list(points)
    return GraphLayout(width + 2 * MARGIN, height + 2 * MARGIN, boxes, curves)

"""`Picture`, and the Matplotlib style that all pictures share."""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from bayeswatch.errors import FormatError
from bayeswatch.file_io import write_atomically

TEXT_COLOUR, MUTED_COLOUR, LINE_COLOUR, TRACK_COLOUR = "#1c2733", "#5b6b7b", "#c5ced8", "#f1f4f7"
BLUE, RED, GREEN, AMBER = "#2563a8", "#c2402a", "#1f7a5c", "#b9770e"
PALE_BLUE, PALE_GREEN, PALE_AMBER = "#a9cbf0", "#dff1e8", "#f8d58b"

_STYLE: dict[Any, Any] = {
    # Dollar signs in a name must not start math text.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bayeswatch",
    "font.size": 10,
    "text.color": TEXT_COLOUR,
    "figure.facecolor": "white",
    "savefig.facecolor": "white",
    "savefig.bbox": None,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.12,
    "axes.facecolor": "white",
    "axes.edgecolor": LINE_COLOUR,
    "axes.labelcolor": MUTED_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "grid.color": "#e6ebf0",
    "legend.frameon": False,
    "legend.fontsize": 9,
    **{f"{axis}tick.color": LINE_COLOUR for axis in "xy"},
    **{f"{axis}tick.labelcolor": MUTED_COLOUR for axis in "xy"},
    **{f"{axis}tick.labelsize": 9 for axis in "xy"},
}
_METADATA_BY_FORMAT: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "png": {}, "pdf": {"CreationDate": None}}
_DPI, _MAX_PIXELS, _MAX_SIDE_PIXELS = 144, 50e6, 30_000
_style_lock = threading.RLock()


@contextmanager
def use_style() -> Iterator[None]:
    """Apply the style. Matplotlib's settings are global, so one thread at a time changes and then restores them."""
    with _style_lock, mpl.rc_context(_STYLE):
        yield


class Picture:
    """The result of `draw`. A notebook displays it.

    Attributes:
        figure: The Matplotlib figure, which can be adjusted before saving.
    """

    def __init__(self, figure: Figure) -> None:
        self.figure = figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a file, replacing any existing one atomically.

        Args:
            path: The file, whose extension selects the format: .svg, .png or .pdf.

        Raises:
            FormatError: The extension is another, or the file cannot be written.
        """
        file = Path(path)
        content = self._render_bytes(get_picture_format(file))
        try:
            with write_atomically(file) as temporary:
                temporary.write_bytes(content)
        except OSError as error:
            raise FormatError(f"cannot write {file}: {error.strerror}") from error

    def svg(self) -> str:
        """Render the picture as SVG.

        Returns:
            The SVG document, in which text can be searched and copied.
        """
        with warnings.catch_warnings():
            # The viewer of an SVG supplies its own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            return self._render_bytes("svg").decode()

    def png(self) -> bytes:
        """Render the picture as PNG.

        Returns:
            The bytes of the file, at 144 dots per inch unless the picture is very large.
        """
        return self._render_bytes("png")

    def _render_bytes(self, format: str) -> bytes:
        width, height = self.figure.get_size_inches()
        dpi = min(_DPI, math.sqrt(_MAX_PIXELS / (width * height)), _MAX_SIDE_PIXELS / max(width, height))
        content = BytesIO()
        with use_style():
            self.figure.savefig(content, format=format, dpi=dpi, metadata=_METADATA_BY_FORMAT[format])
        return content.getvalue()

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return "<Picture: save it as .svg, .png or .pdf>"


def get_picture_format(file: Path) -> str:
    if (format := file.suffix.lower()[1:]) not in _METADATA_BY_FORMAT:
        raise FormatError(f"cannot write {file}: the name of a picture must end in .svg, .png or .pdf")
    return format

"""Formatting for display: numbers in sentences, and results as text, HTML, frames and pictures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence, Sized
from html import escape
from itertools import islice
from typing import ClassVar

lazy import pandas as pd

_MAX_DISPLAY_ROWS = 60


def format_number(value: float, digits: int = 4) -> str:
    """Format to `digits` significant digits: 0.02, not 0.019999999552965164, and 12,500, not 1.25e+04."""
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value + 0.0:.{digits}g}"


def format_percent(probability: float) -> str:
    """Format a probability as a percentage, with enough digits that only 1 gives 100%."""
    digits = next((digits for digits in range(3, 12) if format_number(100 * probability, digits) != "100"), 3)
    return format_number(100 * probability, digits) + "%"


def format_count(count: int, noun: str) -> str:
    """Return "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Return "a, b and c"."""
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def format_cell(cell: object) -> str:
    return "" if cell is None else format_number(cell) if isinstance(cell, float) else str(cell)


def format_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(columns), *([format_cell(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


class Drawable:
    """A value that a notebook displays as a picture, if `plot` has a renderer for its type."""

    __slots__ = ()
    _render_picture: ClassVar[Callable[[Drawable], dict[str, str]]]
    """Set by the package's `__init__`. Returns the picture by media type."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self._render_picture()


class TabularResult(Drawable, ABC):
    """A result that prints as a table, displays as one in a notebook, and converts to a frame."""

    __slots__ = ()
    _columns: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _get_rows(self) -> Iterable[Sequence[object]]:
        """Return the rows. A large result should yield them and override `_count_rows`: `repr` shows only a few."""

    def _count_rows(self) -> int:
        return sum(1 for _ in self._get_rows())

    def _get_header(self) -> Sequence[str]:
        return self._columns

    def _get_note(self) -> str:
        """Return the text that is printed below the table."""
        return ""

    def to_frame(self) -> pd.DataFrame:
        """Convert the result to a table.

        Returns:
            A pandas frame with the rows and columns that the result prints.
        """
        return pd.DataFrame(list(self._get_rows()), columns=list(self._get_header()))

    def __str__(self) -> str:
        return f"{format_table(self._get_header(), self._get_rows())}\n{self._get_note()}".rstrip()

    def __repr__(self) -> str:
        rows, note = self._get_preview()
        return f"{format_table(self._get_header(), rows)}\n{note}".rstrip()

    def _repr_html_(self) -> str:
        rows, note = self._get_preview()
        head = "".join(f"<th>{escape(column)}</th>" for column in self._get_header())
        body = "".join("<tr>" + "".join(f"<td>{escape(format_cell(c))}</td>" for c in row) + "</tr>" for row in rows)
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p>{escape(note)}</p>"

    def _get_preview(self) -> tuple[Sequence[Sequence[object]], str]:
        rows = self._get_rows()
        omitted_count = (len(rows) if isinstance(rows, Sized) else self._count_rows()) - _MAX_DISPLAY_ROWS
        return list(islice(rows, _MAX_DISPLAY_ROWS)), f"… and {omitted_count:,} more rows\n" * (
            omitted_count > 0
        ) + self._get_note()

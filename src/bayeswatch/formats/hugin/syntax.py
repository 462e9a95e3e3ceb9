"""The comments, strings, positions and normal distributions of the NET language."""

import re
import reprlib
from collections.abc import Iterable, Sequence

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.formats.parsing.fields import FieldSyntax
from bayeswatch.model.annotations import Label
from bayeswatch.model.validation import check_table_size

_ESCAPE = re.compile(r'\\([\\"n])')
# Not every NET reader accepts \", so quotes and control characters are written as HTML character references.
_UNSAFE = re.compile(r'["\x00-\x09\x0b-\x1f]|&(?=quot;|#[0-9]{1,2};)')
_REFERENCE = re.compile(r"&(?:quot|#([0-9]{1,2}));")

_NUMBER = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_NORMAL = re.compile(rf"[\s()]*+normal\s*+\(([^(),]++),\s*+(\+?{_NUMBER})\s*+\)")
_PARENT = r"[^-+*/^\s(),]++"
_TERM = re.compile(
    rf"\s*+([-+]?)\s*+([-+]?)(?:({_NUMBER})(?:\s*+\*\s*+({_PARENT}))?|({_PARENT})(?:\s*+\*\s*+({_NUMBER}))?)\s*+"
)

HUGIN_SYNTAX = FieldSyntax(
    comment=r"%[^\r\n]*+",
    # Hugin allows only C identifiers, but R's bnlearn writes column names as they are: leaf.size, marital-status.
    word=r'[^\s(){}|;:=,"%\x00-\x1f]++',
    value_text=r'[^;{}"%]++',
    strict_brackets=True,
    unescape=lambda text: _ESCAPE.sub(lambda match: "\n" if match[1] == "n" else match[1], text),
)


def quote_text(text: str) -> str:
    escaped = _UNSAFE.sub(lambda match: "&quot;" if match[0] == '"' else f"&#{ord(match[0])};", text)
    return '"' + escaped.replace("\\", "\\\\").replace("\n", "\\n") + '"'


def unescape_text(text: str) -> str:
    normalised = re.sub(r"\r\n?", "\n", text)
    return _REFERENCE.sub(lambda match: chr(int(match[1])) if match[1] else '"', normalised)


def flip_positions(labels: Sequence[Label]) -> list[Label]:
    """Mirror the positions vertically within their bounding box, as Hugin's y grows upwards. This is an involution."""
    heights = [label.position[1] for label in labels if label.position]
    span = min(heights, default=0) + max(heights, default=0)
    positions = (label.position and (label.position[0], span - label.position[1]) for label in labels)
    return [label._replace(position=position) for label, position in zip(labels, positions, strict=True)]


def parse_normals(text: str, name: str, parents: Sequence[str]) -> FloatArray:
    """Parse a list of `normal(linear mean, variance)` into `DistributionSpec.gaussian_rows`, or raise `ValueError`."""
    check_table_size(f"the distribution of {name!r}", [text.count(","), 2 + len(parents)])
    columns = {parent: 2 + index for index, parent in enumerate(parents)}
    rows, end = [], 0
    while normal := _NORMAL.match(text, end):
        rows.append(row := [0.0, float(normal[2]) ** 0.5] + [0.0] * len(parents))
        mean, index, end = normal[1], 0, normal.end()
        while index < len(mean):
            term = _TERM.match(mean, index)
            if not term or (index and not term[1]):
                raise ValueError(f"the mean {reprlib.repr(mean.strip())} is not a sum of numbers times parents")
            parent, index = term[4] or term[5], term.end()
            if parent and parent not in columns:
                raise ValueError(f"the mean uses {parent!r}, which is not one of its parents")
            sign = -1 if (term[1] == "-") != (term[2] == "-") else 1
            row[columns.get(parent, 0)] += sign * float(term[3] or term[6] or 1)
    if remainder := text[end:].strip("() \t\r\n"):
        raise ValueError(f"expected normal(mean, variance), with a variance >= 0, but found {remainder[:40]!r}")
    return np.array(rows).reshape(-1, 2 + len(parents))


def format_normal(intercept: float, slopes: Iterable[tuple[str, float]], sd: float) -> str:
    terms = (f" {'-' if slope < 0 else '+'} {abs(slope)!r} * {parent}" for parent, slope in slopes)
    return f"normal ({intercept!r}{''.join(terms)}, {sd * sd!r})"

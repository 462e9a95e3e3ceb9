"""The list layout that the descriptions of distributions and rules share."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice, product

from bayeswatch.formatting import format_count, join_words
from bayeswatch.model.variable import Variable

_MAX_DESCRIBED_ROWS = 16


def format_list(heading: str, items: Iterable[str]) -> str:
    """Return `heading`, followed by one bulleted line per item."""
    return "\n- ".join([heading, *items])


def describe_rows(heading: str, parents: Sequence[Variable], rows: Iterable[str]) -> str:
    """List the first configurations of `parents`. `rows` says what the variable is in each."""
    conditions = product(*([f"{parent.name} is {state}" for state in parent.states] for parent in parents))
    pairs = zip(islice(conditions, _MAX_DESCRIBED_ROWS), rows, strict=False)
    lines = [f"Where {join_words(condition)}, it is {row}." for condition, row in pairs]
    if omitted_count := math.prod(len(parent.states) for parent in parents) - len(lines):
        lines.append(f"And {format_count(omitted_count, 'more combination')}.")
    return format_list(heading, lines)

"""A variable, and the matching of input values to its states."""

import math
import unicodedata
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch.caching import cached_property
from bayeswatch.errors import suggest_name
from bayeswatch.formatting import format_number


def to_state_name(value: object) -> str:
    """Return the state name for a value: 2, 2.0 and "2" all give "2"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def to_variable_name(name: Any) -> Any:
    """Return the variable name for a key. A number, such as a frame's column label, gives its text."""
    return to_state_name(name) if isinstance(name, Real) and not isinstance(name, bool) else name


def fold_text(text: str) -> str:
    """Normalise letter case, whitespace and Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def _parse_number(text: str) -> float | None:
    try:
        # Python would read "4_5", a common name for a range, as 45.
        value = math.nan if "_" in text else float(text)
    except ValueError:
        return None
    return None if math.isnan(value) else value


@dataclass(frozen=True)
class Variable:
    """A name with its states, in order. A continuous variable or a utility has none.

    A binned variable has one more edge than states, increasing or decreasing. A bin includes its lower edge, and the
    highest bin includes its upper edge too.
    """

    name: str
    states: tuple[str, ...]
    edges: tuple[float, ...] | None = None
    is_ordered: bool = field(default=False, compare=False, repr=False)
    """Whether an author listed the states, so that they run from worst to best. See `state_order`."""
    outcome: str | None = field(default=None, compare=False, repr=False)
    """The state that an analysis of this variable targets by default, if one was declared."""

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code (index) of each state."""
        return {state: code for code, state in enumerate(self.states)}

    def find_code(self, value: object) -> int | None:
        """Return the code of the state that `value` names or of the bin that contains it, or None."""
        if isinstance(value, str) and value in self.codes:
            return self.codes[value]
        if isinstance(value, bool | np.bool_):
            return self.codes.get(str(value), self._by_folded_text.get(str(value).lower()))
        text = to_state_name(value)
        if text in self.codes and self.edges is None:
            return self.codes[text]
        number = _parse_number(text)
        if number is None:
            return self._by_normalised_text.get(unicodedata.normalize("NFC", text))
        if self.edges is None:
            return self._by_number.get(number)
        code = int(self.find_bin_codes(np.array([number]))[0])
        return code if code >= 0 else None

    def find_folded_code(self, text: str) -> int | None:
        """Return `find_code(text)`, also ignoring letter case and whitespace if that matches exactly one state."""
        code = self.codes.get(text, self.codes.get(text.strip()))
        if code is None:
            code = self._by_folded_text.get(fold_text(text))
        return self.find_code(text) if code is None else code

    def find_bin_codes(self, values: NDArray[np.float64]) -> NDArray[np.int32]:
        """Return the bin code of each value: -1 for NaN, and -2 outside the edges."""
        edges = np.array(self.edges)
        sorted_edges = np.sort(edges)
        bins = np.searchsorted(sorted_edges[1:-1], values, side="right").astype(np.int32)
        if edges[0] > edges[-1]:
            bins = len(self.states) - 1 - bins
        bins[(values < sorted_edges[0]) | (values > sorted_edges[-1])] = -2
        bins[np.isnan(values)] = -1
        return bins

    def describe_unknown_state(self, value: object, suggest: bool = True) -> str:
        """Return why `value` matches no state. `suggest` adds the nearest state, which scans them all."""
        if self.edges is not None and _parse_number(str(value)) is not None:
            low, high = format_number(min(self.edges)), format_number(max(self.edges))
            return f"{value} is outside the bins of {self.name!r}, which run from {low} to {high}"
        number_clause = "" if self.edges is None else ", and it is not a plain number"
        hint = f"; {suggest_name(value, self.states)}" if suggest else ""
        return f"{self.name!r} has no state {to_state_name(value)!r}{number_clause}{hint}"

    @cached_property
    def _by_folded_text(self) -> dict[str, int | None]:
        return self._index_states(fold_text)

    @cached_property
    def _by_normalised_text(self) -> dict[str, int | None]:
        return self._index_states(partial(unicodedata.normalize, "NFC"))

    @cached_property
    def _by_number(self) -> dict[float | None, int | None]:
        return self._index_states(_parse_number)

    def _index_states[Key: Hashable](self, key: Callable[[str], Key]) -> dict[Key, int | None]:
        """Return the codes by `key(state)`, with None where several states share a key."""
        codes: dict[Key, int | None] = {}
        for code, state in enumerate(self.states):
            codes[key(state)] = None if key(state) in codes else code
        return codes

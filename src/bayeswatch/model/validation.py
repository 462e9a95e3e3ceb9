"""Validation of variables and CPTs. Errors are collected, so that one exception can list them all."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from string.templatelib import Template

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import Argument, InvalidNetwork, Message, TooComplex, format_names, suggest_name
from bayeswatch.formatting import format_number
from bayeswatch.model.variable import Variable

# Files round to three decimals, and the wire's 32-bit floats add a little to that.
ROW_SUM_TOLERANCE = 1e-3 + 1e-7
ENTRY_TOLERANCE = 1e-6
"""How far rounding can put a probability outside [0, 1], as in 1 - sum(others) over 32-bit floats or six decimals."""
MAX_REPORTED_ROWS = 5
"""The number of rows with the same error that a message names."""
_MAX_HINTS = 20
_TABLE_SIZE_HINT = "group its parents under intermediate variables, or use a logic or noisy rule, which needs no table"
_RESCALE_THRESHOLD = 1e-13
"""A row whose sum is this near to 1 is not rescaled, so that saving and loading changes no bit."""


class ValidationErrors:
    """Collects the errors of a network, and the repairs that were made if `repair` is set.

    `repair_argument` is how the caller can set `repair`, for the hint, or None if the caller cannot.
    """

    def __init__(self, repair: bool = False, repair_argument: str | Argument | None = None) -> None:
        self.repair = repair
        self._repair_argument = repair_argument
        self.messages: list[str] = []
        self.repairs: list[str] = []

    def add(self, message: str | Template) -> None:
        self.messages.append(Message(message))

    def add_repairable(self, message: str, change: str, condition: str = "") -> None:
        """Record an error that the caller then repairs by `change`. `condition` says when that repair is correct."""
        if self.repair:
            self.repairs.append(f"{message}: {change}")
        elif self._repair_argument is None:
            self.messages.append(message)
        else:
            prefix = f"{condition}, " if condition else ""
            self.add(t"{message}; {prefix}{self._repair_argument} fixes this ({change})")

    @property
    def includes_hints(self) -> bool:
        """Whether the next error gets a hint. A hint scans every name, so only the first `_MAX_HINTS` errors do."""
        return len(self.messages) < _MAX_HINTS

    def format_hint(self, name: object, valid_names: Iterable[str]) -> str:
        """Return the suffix of a message about the unknown `name`."""
        return f"; {suggest_name(name, valid_names)}" if self.includes_hints else ""

    def describe_unknown_variable(self, name: object, variables: Iterable[str]) -> str:
        return f"{name!r}, which is not a variable{self.format_hint(name, variables)}"

    def raise_if_any(self) -> None:
        if self.messages:
            raise InvalidNetwork(*dict.fromkeys(self.messages))


def find_duplicates(names: Iterable[str]) -> list[str]:
    """Return the names that occur more than once. Names that differ only in Unicode normalisation are equal."""
    names = list(names)
    keys = [unicodedata.normalize("NFC", name) if isinstance(name, str) else name for name in names]
    if len(set(keys)) == len(keys):
        return []
    names_by_key = dict(zip(keys, names, strict=True))
    return [names_by_key[key] for key, count in Counter(keys).items() if count > 1]


def clip_rounding_error(probabilities: FloatArray) -> FloatArray:
    """Return a copy of `probabilities` in which the entries from -ENTRY_TOLERANCE to 0 are 0."""
    return np.where((probabilities <= 0) & (probabilities >= -ENTRY_TOLERANCE), 0.0, probabilities)


def validate_variable(variable: Variable, errors: ValidationErrors, is_discrete: bool = True) -> None:
    name, states, edges = variable.name, variable.states, variable.edges
    if not isinstance(name, str) or not name.strip():
        errors.add(f"a variable's name must be a non-empty string, got {name!r}")
    if not is_discrete:
        if states or edges is not None:
            errors.add(f"{name!r} is a number, so it cannot have states or bins")
        return
    if not 0 < len(states) <= limits.MAX_STATES:
        errors.add(f"{name!r} has {len(states):,} states; it needs from 1 to {limits.MAX_STATES:,}")
    if not all(map(str.strip, states)):
        errors.add(f"{name!r} has a state with an empty name")
    if len(set(states)) < len(states):
        errors.add(f"{name!r} repeats the state {format_names(find_duplicates(states))}")
    elif not "".join(states).isascii() and (duplicates := find_duplicates(states)):
        reason = "in two Unicode normalisations (NFC and NFD)"
        errors.add(f"{name!r} repeats the state {format_names(duplicates)}, {reason}")
    if edges is not None:
        if len(edges) != len(states) + 1:
            errors.add(f"{name!r} has {len(states)} states, so its bins need {len(states) + 1} edges, got {len(edges)}")
        elif not (all(a < b for a, b in pairwise(edges)) or all(a > b for a, b in pairwise(edges))):
            errors.add(f"the bin edges of {name!r} must all increase or all decrease, got {format_names(edges)}")


def check_table_size(subject: str, shape: Sequence[int], hint: str = _TABLE_SIZE_HINT) -> None:
    """Raise `TooComplex` for a table above the limits, before it is allocated. `subject` names it in the message."""
    cell_count = math.prod(shape)
    if cell_count > limits.MAX_TABLE_CELLS or len(shape) > limits.MAX_TABLE_AXES:
        raise TooComplex(
            t"{subject} would have 10^{math.log10(cell_count or 1):.1f} cells over {len(shape)} variables, and the "
            t"limits are {limits.MAX_TABLE_CELLS:,} cells and {limits.MAX_TABLE_AXES} variables; {hint}"
        )


def format_row_label(parents: Sequence[Variable], row: int) -> str:
    """Return the label of a CPT row, such as "(age=old, smoker=yes)"."""
    codes = np.unravel_index(row, [len(parent.states) for parent in parents])
    return f"({', '.join(f'{parent.name}={parent.states[code]}' for parent, code in zip(parents, codes, strict=True))})"


def validate_cpt(
    variable: Variable, parents: Sequence[Variable], table: FloatArray, errors: ValidationErrors
) -> FloatArray:
    """Return a read-only copy of `table` with normalised rows. A row of NaN is reported as missing."""
    shape = tuple(len(member.states) for member in (*parents, variable))
    if table.shape != shape:
        errors.add(f"the table of {variable.name!r} has shape {table.shape}, but its parents and states need {shape}")
        return table
    if table.size == 0:
        return table
    rows = np.array(table, dtype=np.float64, order="C").reshape(-1, shape[-1])
    with np.errstate(all="ignore"):
        rows += 0.0  # Turns -0.0, which a file writes as -0.000000, into 0.0.
        if not (minimum := rows.min()) >= 0:
            rows = clip_rounding_error(rows)
            minimum = rows.min()
        sum_error = np.abs(rows.sum(axis=1) - 1).max()
        if not (sum_error <= _RESCALE_THRESHOLD and minimum >= 0):
            if not (sum_error <= ROW_SUM_TOLERANCE and minimum >= 0):
                _repair_rows(variable, parents, rows, errors)
            totals = rows.sum(axis=1, keepdims=True)
            rows /= np.where(np.abs(totals - 1) > _RESCALE_THRESHOLD, totals, 1)
    rows.flags.writeable = False
    return rows.reshape(shape)


def _repair_rows(variable: Variable, parents: Sequence[Variable], rows: FloatArray, errors: ValidationErrors) -> None:
    def describe_rows(mask: np.ndarray, problem: str, values: FloatArray | None = None) -> str:
        reported = np.flatnonzero(mask)[:MAX_REPORTED_ROWS]
        problems = {row: problem if values is None else f"{problem} {format_number(values[row])}" for row in reported}
        if not parents:
            return f"the prior of {variable.name!r} {problems[reported[0]]}"
        clauses = [f"the row {format_row_label(parents, row)} {text}" for row, text in problems.items()]
        if omitted_count := np.count_nonzero(mask) - len(reported):
            clauses.append(f"{omitted_count:,} more rows have the same error")
        return f"in the table of {variable.name!r}, {'; '.join(clauses)}"

    missing = np.asarray(np.isnan(rows).all(axis=1))
    finite = np.isfinite(rows.sum(axis=1))
    if missing.any():
        errors.add(describe_rows(missing, "is missing"))
    if (~finite & ~missing).any():
        errors.add(describe_rows(~finite & ~missing, "has an entry that is missing or not a finite number"))
    minima = rows.min(axis=1)
    if (negative := finite & (minima < 0)).any():
        errors.add_repairable(describe_rows(negative, "has the negative entry", minima), "clipped to 0")
        if errors.repair:
            rows[rows < 0] = 0
    totals = rows.sum(axis=1)
    if (empty := totals == 0).any():
        errors.add(describe_rows(empty, "sums to", totals))
    if (unnormalised := finite & ~empty & (np.abs(totals - 1) > ROW_SUM_TOLERANCE)).any():
        errors.add_repairable(describe_rows(unnormalised, "sums to", totals), "rescaled to 1")

"""Tables as nested containers: one level per parent, keyed by its states or listed in their order."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.formats.native.field_types import SchemaError
from bayeswatch.formats.native.parse_tree import KeyPath

type Domains = Mapping[str, Sequence[str]]
"""The states of each variable."""


def flatten_rows(key: str, nested: Any, parents: Sequence[str], domains: Domains) -> dict[tuple[str, ...], Any]:
    """Return the rows of `nested`, which is the value of `key`, by the tuple of their parent states."""
    level: list[tuple[KeyPath, tuple[str, ...], Any]] = [((key,), (), nested)]
    violations = []
    for parent in parents:
        states, next_level = domains[parent], []
        for path, labels, value in level:
            if isinstance(value, dict):
                next_level += [((*path, state), (*labels, state), child) for state, child in value.items()]
            elif not isinstance(value, float) and len(value) == len(states):
                next_level += [((*path, index), (*labels, state), value[index]) for index, state in enumerate(states)]
            else:
                violations.append((path, f"must have an entry for each of the {len(states)} states of {parent!r}"))
        level = next_level
    if violations:
        raise SchemaError(*violations)
    return {labels: value.tolist() if isinstance(value, np.ndarray) else value for _, labels, value in level}


def parse_row_counts(nested: Any, parents: Sequence[str], domains: Domains) -> FloatArray:
    """Return the `counts` of a CPT, with one number per parent configuration."""
    rows = flatten_rows("counts", nested, parents, domains)
    axes = [domains[parent] for parent in parents]
    shape = [len(states) for states in axes]
    counts = [rows.get(labels) for labels in product(*axes)] if len(rows) == math.prod(shape) else [None]
    if not all(isinstance(count, float) for count in counts):
        raise SchemaError((("counts",), "must hold one number for each row of the table"))
    return np.reshape(np.array(counts, dtype=np.float64), shape)


def nest_by_state(table: FloatArray, parents: Sequence[str], domains: Domains | None) -> Any:
    """Return `table` as mappings keyed by parent state or, if `domains` is None, as nested lists."""
    if domains is None or not parents:
        return np.asarray(table).tolist()
    subtables = zip(domains[parents[0]], table, strict=True)
    return {state: nest_by_state(subtable, parents[1:], domains) for state, subtable in subtables}


def quote_infinities(values: Any) -> Any:
    """Return nested lists of `values` with each infinity as a string, because JSON has no number for it."""
    if isinstance(values, list | tuple):
        return list(map(quote_infinities, values))
    return values if math.isfinite(values) else str(values)

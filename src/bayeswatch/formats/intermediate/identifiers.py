"""Escaping names that a format does not allow, and the JSON metadata from which the reader restores them.

The metadata also has the declared outcomes, the order of the variables, and the arcs added for the other tool.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.intermediate.spec import NameTuple, NetworkSpec
from bayeswatch.model.distributions.base import NodeKind

METADATA_KEY = "bayeswatch_names"
"""The name of the attribute, property or comment that contains the metadata, in every format."""

type EscapeFunction = Callable[[Sequence[str]], NameTuple]

_SYMBOL_NAMES = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "≤": "le", "≥": "ge", "+": "plus"}
_SYMBOL = re.compile("|".join(map(re.escape, _SYMBOL_NAMES)))


class IdentifierEscaper:
    """The identifiers that a file uses for each variable (`names`) and its `states`, and the `metadata` to undo them.

    `order` is the order of the variables in the file, if it cannot be that of `net`. `implied_parents` has the parents
    that the file gives a variable beyond those in `net`.
    """

    def __init__(
        self,
        net: AnyNetwork,
        escape_names: EscapeFunction,
        escape_states: EscapeFunction,
        order: Sequence[str] | None = None,
        implied_parents: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.names = dict(zip(net.variables, escape_names(net.variables), strict=True))
        self.states = {name: escape_states(net.states(name)) for name in net.variables}
        renamed = {self.names[name]: _find_renamed(self.states[name], net.states(name)) for name in net.variables}
        variables = [net.node(name).variable for name in net.variables]
        outcome_codes = {variable.name: variable.codes[variable.outcome] for variable in variables if variable.outcome}
        implied_arcs = (implied_parents or {}).items()
        metadata = {
            "variables": _find_renamed(list(self.names.values()), net.variables),
            "states": {name: states for name, states in renamed.items() if states},
            "order": list(self.names.values()) if order and tuple(order) != net.variables else [],
            "outcomes": {self.names[name]: self.states[name][code] for name, code in outcome_codes.items()},
            "implied_parents": {self.names[name]: [*map(self.names.get, parents)] for name, parents in implied_arcs},
        }
        metadata = {key: value for key, value in metadata.items() if value}
        self.metadata = json.dumps(metadata) if metadata else ""


def create_escape_function(is_allowed: Callable[[str], object]) -> EscapeFunction:
    """Return a function that keeps allowed names, and replaces the others by distinct ASCII identifiers."""

    def escape_names(names: Sequence[str]) -> NameTuple:
        used, collision_counts, identifiers = set(filter(is_allowed, names)), Counter[str](), []
        allowed = frozenset(used)
        for name in names:
            identifier = name
            if name not in allowed:
                stem = _to_ascii_identifier(name)
                identifier = stem = stem if is_allowed(stem) else f"x_{stem}"
                while identifier in used:
                    collision_counts[stem] += 1
                    identifier = f"{stem}_{collision_counts[stem] + 1}"
                used.add(identifier)
            identifiers.append(identifier)
        return tuple(identifiers)

    return escape_names


def apply_metadata(spec: NetworkSpec) -> None:
    """Restore what the metadata records. It is keyed by identifier, so it survives edits made in another tool."""
    if spec.metadata is None:
        return
    text, location = spec.metadata
    try:
        metadata = json.loads(text)
        names, outcomes = (_validate_names(metadata.get(key, {})) for key in ("variables", "outcomes"))
        states = {name: _validate_names(renamed) for name, renamed in metadata.get("states", {}).items()}
        order = {name: index for index, name in enumerate(metadata.get("order", []))}
        implied_parents = {name: set(parents) for name, parents in metadata.get("implied_parents", {}).items()}
    except ValueError, TypeError, AttributeError, RecursionError:
        raise spec.build_error(location, f"the note {METADATA_KEY} is corrupt; remove it to open the file") from None
    spec.variables.sort(key=lambda variable: order.get(variable.name, len(order)))
    decisions = {variable.name for variable in spec.variables if variable.kind == NodeKind.DECISION}
    for variable in spec.variables:
        if (outcome := outcomes.get(variable.name)) in variable.states:
            variable.outcome = states.get(variable.name, {}).get(outcome, outcome)
        variable.states = _restore_names(variable.states, states.get(variable.name, {}))
        variable.name = names.get(variable.name, variable.name)
    for cpd in spec.distributions:
        if cpd.name in decisions and cpd.name in implied_parents:
            cpd.parents = [parent for parent in cpd.parents if parent not in implied_parents[cpd.name]]
        parent_states = [states.get(parent, {}) for parent in cpd.parents]
        for index, (labels, row, row_location) in enumerate(cpd.rows):
            if len(labels) == len(parent_states):
                restored = tuple(axis.get(label, label) for axis, label in zip(parent_states, labels, strict=True))
                cpd.rows[index] = restored, row, row_location
        cpd.name, cpd.parents = names.get(cpd.name, cpd.name), _restore_names(cpd.parents, names)


def _to_ascii_identifier(name: str) -> str:
    decomposed = unicodedata.normalize("NFKD", _SYMBOL.sub(lambda symbol: f" {_SYMBOL_NAMES[symbol[0]]} ", name))
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    return "_".join(re.findall("[A-Za-z0-9]+", unaccented))


def _find_renamed(identifiers: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    return {identifier: name for identifier, name in zip(identifiers, names, strict=True) if identifier != name}


def _restore_names(identifiers: Sequence[str], original_names: Mapping[str, str]) -> NameTuple:
    return tuple(original_names.get(identifier, identifier) for identifier in identifiers)


def _validate_names(raw_value: Any) -> dict[str, str]:
    "".join(raw_value.values()).encode()  # Raises unless `raw_value` is a mapping to valid Unicode strings.
    return dict(raw_value)

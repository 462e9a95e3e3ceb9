"""Parsing of evidence in arguments: VARIABLE=STATE, numbers, intervals, sets of states and likelihoods."""

import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import bayeswatch as bw
from bayeswatch.errors import AmbiguousOutcome, InvalidEvidence
lazy from bayeswatch.model.network import validate_network
lazy from bayeswatch.model.variable import Variable


def parse_evidence(net: bw.Network, assignments: list[str] | None) -> dict[str, Any]:
    return {name: parse_value(net, name, text) for name, text in parse_assignments(net, assignments).items()}


def parse_value(net: bw.Network, name: str, text: str) -> object:
    return _parse_finding(net.node(name).variable, text.strip())


def parse_target(net: bw.Network, text: str) -> tuple[str, object]:
    """Parse TARGET[=STATE] into the variable and its state, which is None if it is omitted."""
    is_name = "=" not in text or text in net.variables
    return (text, None) if is_name else parse_evidence(net, [text]).popitem()


@contextmanager
def use_target_state_syntax() -> Iterator[None]:
    """Rewrite the example in an `AmbiguousOutcome` error as TARGET=STATE, which is how a command names a state."""
    try:
        yield
    except AmbiguousOutcome as error:
        example = shlex.quote(f"{error.variable}={error.state}")
        raise AmbiguousOutcome(error.reason, error.variable, error.state, example) from None


def list_splits(separator: str, text: str) -> list[tuple[str, str]]:
    """Return every split of `text` at a `separator`, which names and states may contain, as in CO2Report=>=7.5."""
    indices = [index for index, character in enumerate(text) if character == separator]
    return [(text[:index].strip(), text[index + 1 :].strip()) for index in indices]


def parse_assignments(net: bw.Network, assignments: list[str] | None) -> dict[str, str]:
    """Return the text of the value in each VARIABLE=VALUE, by variable."""
    validate_network(net)
    values: dict[str, str] = {}
    for text in assignments or ():
        if not (splits := list_splits("=", text)):
            raise InvalidEvidence(f"{text!r} must be a variable, then =, then its value")
        name, value = next((split for split in splits if split[0] in net.nodes), splits[0])
        net.node(name)
        if values.setdefault(name, value) != value:
            raise InvalidEvidence(f"{name!r} is given twice, as {values[name]!r} and as {value!r}")
    return values


def _parse_number_or_interval(name: str, text: str) -> object:
    """Parse a number, or an interval LOW..HIGH of which one bound may be omitted."""
    low, separator, high = text.partition("..")
    try:
        if "_" in text or "..." in text or (not separator and math.isnan(float(text))):
            raise ValueError(text)
        if not separator:
            return float(text)
        bounds = float(low.strip() or "-inf"), float(high.strip() or "inf")
    except ValueError:
        expected = "a number with a decimal point, or an interval like 1..2.5, 1.. or ..2.5"
        raise InvalidEvidence(f"{name}={text} must be {expected}") from None
    return bw.Between(*bounds)


def _parse_finding(variable: Variable, text: str) -> object:
    def parse_state(part: str) -> str:
        code = variable.find_folded_code(part)
        return part.strip() if code is None else variable.states[code]

    if not variable.states or (variable.edges is not None and ".." in text and variable.find_folded_code(text) is None):
        return _parse_number_or_interval(variable.name, text)
    if variable.find_folded_code(text) is not None or not ("," in text or ":" in text):
        return parse_state(text)
    parts = text.split(",")
    if variable.edges is not None and all(part.strip().lstrip("-").isdigit() for part in parts):
        raise InvalidEvidence(f"{variable.name}={text} is ambiguous; write one number, with a decimal point")
    if all(variable.find_folded_code(part) is not None or ":" not in part for part in parts):
        return [parse_state(part) for part in parts]
    try:
        return {parse_state(name): float(weight) for name, weight in (part.rsplit(":", 1) for part in parts)}
    except ValueError:
        message = f"the likelihoods of {variable.name!r} must have the form a:0.8,b:0.2, got {text!r}"
        raise InvalidEvidence(message) from None

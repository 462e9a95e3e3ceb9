"""Parsing the arguments of rules.

An argument of the wrong type raises `InvalidNetwork` at once. Checks that need the rest of the network are deferred to
`build`, which reports all their errors together.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any

from bayeswatch.errors import InvalidNetwork
from bayeswatch.formatting import join_words
from bayeswatch.model.variable import to_state_name

type Conditions = dict[str, tuple[str, ...]]
"""For each parent, the states in which the condition on it holds."""


def read_states(raw_value: object) -> tuple[str, ...]:
    return _read_names(raw_value, "states")


def read_parents(raw_value: object) -> tuple[str, ...]:
    return (raw_value,) if isinstance(raw_value, str) else _read_names(raw_value, "parents")


def read_mapping(raw_value: object, requirement: str) -> Mapping[Any, Any]:
    if not isinstance(raw_value, Mapping):
        raise InvalidNetwork(f"{requirement}, got {raw_value!r}")
    return raw_value


def read_float(raw_value: object, subject: str) -> float:
    if isinstance(raw_value, bool) or not isinstance(raw_value, Real):
        raise InvalidNetwork(f"{subject} must be a number, got {raw_value!r}")
    return float(raw_value)


def read_distribution(raw_value: object, subject: str) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """Return the states and the probabilities of `{state: probability}`. `subject` names it in an error."""
    mapping = read_mapping(raw_value, f"{subject} must map states to probabilities")
    probabilities = tuple(read_float(value, f"the probability of {state!r}") for state, value in mapping.items())
    return tuple(map(to_state_name, mapping)), probabilities


def read_conditions(raw_value: object) -> Conditions:
    conditions, requirement = {}, "conditions must map each parent to a state or a list of states"
    for parent, states in read_mapping(raw_value, requirement).items():
        is_collection = isinstance(states, Iterable) and not isinstance(states, str)
        texts = tuple(map(to_state_name, states)) if is_collection else (to_state_name(states),)
        conditions[to_state_name(parent)] = tuple(sorted(texts)) if isinstance(states, Set) else texts
    return conditions


def describe_condition(parent: str, states: Sequence[str]) -> str:
    return f"{parent} is {join_words(states, 'or')}"


def _read_names(raw_value: object, parameter_name: str) -> tuple[str, ...]:
    if isinstance(raw_value, str | Set) or not isinstance(raw_value, Iterable):
        raise InvalidNetwork(f"{parameter_name} must be an ordered list, got {raw_value!r}")
    return tuple(map(to_state_name, raw_value))

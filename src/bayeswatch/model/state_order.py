"""Which state of a variable is its outcome, and which states a monitor's verdicts stand for.

An author lists states from worst to best. States that were sorted from data or read from another tool's file have no
direction, so only their names can identify an outcome.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from bayeswatch.errors import format_names
from bayeswatch.model.variable import Variable, fold_text

_BOOLEAN_PAIRS = {("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("0", "1"), ("0.0", "1.0")}
_NEGATIVE_AFFIRMATIVE_PAIRS = _BOOLEAN_PAIRS | {("absent", "present"), ("negative", "positive"), ("neg", "pos")}
_NORMAL_WORDS = frozenset({"normal", "usual", "typical", "nominal"})
_NON_ANOMALOUS_WORDS = _NORMAL_WORDS | {"regular", "ok", "okay", "fine", "healthy"}
"""Words for the state of a monitored variable when no detector fires."""
_ANOMALOUS_WORDS = frozenset({"anomalous", "anomaly", "abnormal", "unusual", "atypical", "irregular", "alarm", "alert"})
_CONTROL_STATES = frozenset({"control", "placebo", "untreated", "unexposed", "baseline", "reference", "0"})
_UNTREATED_STATES = _CONTROL_STATES | {"no", "none", "never"}
"""In an author's order these may also be the worst state, as in vaccination: none."""
_ABSENT_STATES = frozenset({"no", "none", "absent", "negative", "healthy"})
_NEGATIONS = frozenset({"no", "not", "non", "without"})
_COMPARISONS = frozenset({"above", "below", "over", "under", "high", "low", "than", "outside"})


class MonitorStates(NamedTuple):
    """The state indices that a monitor's verdicts are evidence for."""

    anomalous: int
    normal: tuple[int, ...]


def is_negative_first(states: Sequence[str]) -> bool:
    """Return whether `states` is a pair such as (no, yes), which may run in either direction."""
    return len(states) == 2 and (fold_text(states[0]), fold_text(states[1])) in _NEGATIVE_AFFIRMATIVE_PAIRS


def is_negation_first(states: Sequence[str]) -> bool:
    """Return whether `states` is a pair such as (no_stroke, stroke) or (stroke_no, stroke_yes)."""
    if len(states) != 2:
        return False
    first, second = map(_split_words, states)
    return len(first - second) == 1 and first - second <= _NEGATIONS and second - first <= {"yes", "with"}


def is_absence_first(states: Sequence[str]) -> bool:
    """Return whether the name of the first state says that nothing is present, as in (no, yes) or (healthy, sick)."""
    is_negated_pair = is_negative_first(states) or is_negation_first(states)
    return is_negated_pair or is_normal_first(states) or fold_text(states[0]) in _ABSENT_STATES


@lru_cache(maxsize=1024)
def is_normal_first(states: tuple[str, ...]) -> bool:
    """Return whether only the first state is named as normal, so that the states cannot run from worst to best."""
    return _find_normal_state(states, _NORMAL_WORDS) == 0


def find_outcome(variable: Variable) -> int | None:
    """Return the index of the state that an analysis targets by default, or None if that is ambiguous."""
    states = variable.states
    if variable.outcome is not None:
        return variable.codes.get(variable.outcome)
    if len(states) < 2:
        return 0
    if is_negative_first(states):
        return None if variable.is_ordered else 1
    if not variable.is_ordered:
        return 0 if is_negative_first(states[::-1]) else None
    return len(states) - 1 if is_normal_first(states) else 0


def has_direction(variable: Variable) -> bool:
    """Return whether the states or values of `variable` are known to run from worst to best."""
    return variable.is_ordered and find_outcome(variable) == 0


def find_baseline(variable: Variable) -> int | None:
    """Return the index of the untreated state, which is the reference of a causal effect, or None if ambiguous."""
    states = variable.states
    for index, pair in enumerate((states, states[::-1])):
        if is_negative_first(pair) or is_negation_first(pair):
            return index
        # An author's (unhealthy, healthy) runs from worst to best.
        if not variable.is_ordered and len(pair) == 2 and fold_text(pair[0]) == f"un{fold_text(pair[1])}":
            return index
    untreated = [index for index, state in enumerate(states) if fold_text(state) in _UNTREATED_STATES]
    if has_direction(variable) and _CONTROL_STATES.isdisjoint(map(fold_text, states)):
        return len(states) - 1
    if len(untreated) == 1:
        return untreated[0]
    if variable.is_ordered or variable.outcome not in (None, states[-1]):
        return len(states) - 1
    return None if variable.outcome is None else 0


def describe_ambiguity(variable: Variable) -> str:
    """Return why `find_outcome` or `find_monitor_states` returned None, as a clause of an error message."""
    reason = "may run from worst to best or the reverse" if variable.is_ordered else "have no worst-to-best order"
    return f"the states of {variable.name!r} ({format_names(variable.states)}) {reason}"


def find_monitor_states(variable: Variable, anomalous_state: object = None) -> MonitorStates | None:
    """Return the states for each verdict, or None if the anomalous one is ambiguous or does not exist."""
    states, last = variable.states, len(variable.states) - 1
    normal = _find_normal_state(states, _NON_ANOMALOUS_WORDS)
    is_declared = anomalous_state is not None
    anomalous = variable.find_code(anomalous_state) if is_declared else _find_anomalous_state(variable, normal)
    if anomalous is None:
        return None
    if normal is not None and normal != anomalous:
        return MonitorStates(anomalous, (normal,))
    if anomalous < last and (has_direction(variable) or variable.outcome == states[0]):
        return MonitorStates(anomalous, (last,))
    return MonitorStates(anomalous, tuple(index for index in range(len(states)) if index != anomalous))


def with_legacy_outcome(variable: Variable, is_fitted: bool = False) -> Variable:
    """Resolve the outcome of a variable from a version 1 file or a protobuf message, which cannot declare one."""
    variable, states = replace(variable, is_ordered=not is_fitted), variable.states
    if len(states) < 2 or (find_outcome(variable) is not None and find_monitor_states(variable) is not None):
        return variable
    return replace(variable, outcome=states[-1] if is_normal_first(states) else states[0])


def _find_normal_state(states: Sequence[str], normal_words: frozenset[str]) -> int | None:
    indices = [index for index, state in enumerate(states) if _is_named_normal(state, normal_words)]
    return indices[0] if len(indices) == 1 else None


def _find_anomalous_state(variable: Variable, normal: int | None) -> int | None:
    states, last = variable.states, len(variable.states) - 1
    named = [index for index, state in enumerate(states) if _is_named_anomalous(state)]
    if len(named) == 1:
        return named[0]
    if normal in (0, last) and (variable.is_ordered or last == 1):
        return last - normal
    if normal is not None and variable.outcome is None:  # As in (low, normal, high): either side may be meant.
        return None
    return find_outcome(variable)


def _split_words(state: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", state.casefold()))


def _is_named_normal(state: str, normal_words: frozenset[str]) -> bool:
    words = _split_words(state)
    if words & _NEGATIONS:
        return bool(words & _ANOMALOUS_WORDS)
    return bool(words & normal_words) and not words & (_COMPARISONS | _ANOMALOUS_WORDS)


def _is_named_anomalous(state: str) -> bool:
    words = _split_words(state)
    if words & _ANOMALOUS_WORDS:
        return not words & _NEGATIONS
    return bool(words & _NEGATIONS and words & _NON_ANOMALOUS_WORDS)

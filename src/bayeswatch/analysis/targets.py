"""Resolving the target state of an analysis, and reading statistics from a posterior."""

from typing import Any

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.factor_tables import SOFT_CODE
from bayeswatch.errors import AmbiguousOutcome, InvalidEvidence
from bayeswatch.inference.decision_checks import validate_targets
from bayeswatch.inference.evidence import EncodedEvidence, get_state_code
from bayeswatch.model.state_order import describe_ambiguity, find_outcome
from bayeswatch.model.variable import Variable


def resolve_target_state(encoded: EncodedEvidence, target: str, state: object) -> str | None:
    """Return `state` or the outcome of an unobserved target, or None for a continuous target."""
    target_index = encoded.network.get_index(target)
    variable = encoded.network.variables[target_index]
    validate_targets(encoded, [target_index])
    if (encoded.codes[target_index, 0] >= 0 and target_index not in encoded.intervals) or len(variable.states) == 1:
        raise InvalidEvidence(
            f"{target!r} is observed or has only one state; remove it from the evidence, or choose another target"
        )
    index = resolve_outcome(variable, state)
    return variable.states[index] if variable.states else None


def resolve_outcome(variable: Variable, state: object, *, is_in_targets: bool = False) -> int:
    """Return the index of `state`, or of the variable's outcome if it is None; 0 for a continuous variable.

    `is_in_targets` makes the error suggest a mapping of targets instead of a `state` argument.
    """
    if state is not None and not variable.states:
        raise InvalidEvidence(f"{variable.name!r} is continuous, so it has no state {state!r}; leave the state out")
    index = find_outcome(variable) if state is None else get_state_code(variable, state)
    if index is None:
        example = variable.states[-1]
        argument = f"targets={{{variable.name!r}: {example!r}}}" if is_in_targets else f"state={example!r}"
        raise AmbiguousOutcome(describe_ambiguity(variable), variable.name, example, argument)
    return index


def get_likelihoods(encoded: EncodedEvidence, name: str) -> FloatArray:
    """Return the likelihood of each state of a variable that has soft evidence or none."""
    if encoded.codes[encoded.network.indices[name], 0] == SOFT_CODE:
        return encoded.likelihoods[encoded.network.state_slices[name]].copy()
    return np.ones(len(encoded.network.states[name]))


def get_statistic(posterior: Any, state: str | None) -> float:
    """Return the probability of `state`, or the mean if `state` is None."""
    return float(posterior.mean if state is None else posterior[state])


def summarise_posterior(posterior: Any) -> dict[str, float]:
    """Return the probabilities by state, or the mean and standard deviation."""
    return dict(posterior) if isinstance(posterior, dict) else {"mean": posterior.mean, "sd": posterior.sd}

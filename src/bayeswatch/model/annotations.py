"""A network's annotations: display labels, and quantities to report."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from bayeswatch.model.validation import ValidationErrors
from bayeswatch.model.variable import Variable

type Quantity = Mapping[str, Mapping[str, float] | float]
"""A weighted sum of posteriors: a weight per state of a discrete variable, or one on the mean of a continuous one."""


class Label(NamedTuple):
    """How a variable is displayed.

    Attributes:
        title: The name that pictures show.
        description: Free text about the variable.
        position: The centre of its node in a drawing, in pixels, with y increasing downwards.
    """

    title: str = ""
    description: str = ""
    position: tuple[float, float] | None = None


def validate_labels(
    labels: Mapping[str, Label], variables: Mapping[str, Variable], errors: ValidationErrors
) -> dict[str, Label]:
    """Return the non-empty labels in the order of `variables`, after adding any errors to `errors`."""
    for name, label in labels.items():
        if name not in variables:
            errors.add(f"a label is given for {errors.describe_unknown_variable(name, variables)}")
        elif not (isinstance(label, Label) and isinstance(label.title, str) and isinstance(label.description, str)):
            errors.add(f"the label of {name!r} must be a Label whose title and description are text, got {label!r}")
        elif (position := label.position) is not None and not _is_point(position):
            errors.add(f"the position of {name!r} must be a pair of finite numbers, got {position!r}")
    return {name: labels[name] for name in variables if labels.get(name, Label()) != Label()}


def validate_quantity(
    name: str, raw_terms: object, variables: Mapping[str, Variable], errors: ValidationErrors
) -> Quantity:
    """Return a copy of `raw_terms` with canonical state names, after adding any errors to `errors`."""

    def add_error(problem: str) -> None:
        errors.add(f"the quantity {name!r}: {problem}")

    def validate_weight(value: float, subject: str) -> float:
        if not _is_finite(value):
            add_error(f"the weight of {subject} must be a finite number, got {value!r}")
            return 0.0
        return float(value)

    if not (isinstance(name, str) and isinstance(raw_terms, Mapping) and raw_terms):
        add_error("it needs a name, and a mapping from variables to the weights of their states")
        return {}
    terms: dict[str, Mapping[str, float] | float] = {}
    for key, weights in raw_terms.items():
        if (variable := variables.get(key)) is None:
            add_error(f"there is no variable {key!r} with a posterior{errors.format_hint(key, variables)}")
        elif not variable.states:
            terms[key] = validate_weight(weights, repr(key))
        elif not isinstance(weights, Mapping):
            add_error(f"{key!r} is discrete, so it needs a weight per state, got {weights!r}")
        else:
            terms[key] = state_weights = {}
            for state, value in weights.items():
                if (code := variable.find_code(state)) is None:
                    add_error(variable.describe_unknown_state(state, errors.includes_hints))
                else:
                    state_weights[variable.states[code]] = validate_weight(value, f"{key}={state}")
    return terms


def _is_point(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(map(_is_finite, value))


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)

"""The columns of a result frame: one per state, two per continuous variable, and one per quantity."""

from collections.abc import Iterable, Mapping

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.inference.posteriors import StatesByName
from bayeswatch.model.annotations import Quantity


def build_result_columns(
    names: Iterable[str], posteriors: Mapping[str, FloatArray], states: StatesByName, quantities: Mapping[str, Quantity]
) -> dict[str, FloatArray]:
    """Return the columns for the variables and quantities in `names`.

    `posteriors` has a row per state, or a mean row and an sd row.
    """

    def evaluate_term(name: str, weights: Mapping[str, float] | float) -> FloatArray:
        factors = [weights.get(state, 0) for state in states[name]] if isinstance(weights, Mapping) else [weights, 0]
        return np.array(factors, np.float64) @ posteriors[name]

    columns: dict[str, FloatArray] = {}
    for name in names:
        if name in states:
            headings = [f"{name}={state}" for state in states[name]] or [f"{name}.mean", f"{name}.sd"]
            columns.update(zip(headings, posteriors[name], strict=True))
        else:
            columns[name] = np.sum([evaluate_term(*term) for term in quantities[name].items()], axis=0)
    return columns

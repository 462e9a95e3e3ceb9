"""SQUAREM, Varadhan and Roland's squared extrapolation, which accelerates EM over a parameter vector."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.model.convergence import Convergence

_STEP_GROWTH = 4.0
"""The initial bound on the step length, and the factor by which the bound grows or shrinks."""


class EMIteration(NamedTuple):
    """An E-step at `values`, and the `next_values` that the M-step gives."""

    values: FloatArray
    objective: float
    log_likelihood: float
    statistics: Mapping[str, Any]
    next_values: FloatArray


type _EMStep = Callable[[FloatArray], EMIteration]
type _Projection = Callable[[FloatArray, FloatArray], FloatArray]


def run_squarem(
    em_step: _EMStep, project: _Projection, current: EMIteration, max_iterations: int, tolerance: float
) -> tuple[EMIteration, Convergence]:
    """Iterate from `current`, and stop when an EM step increases the objective by less than `tolerance`.

    An extrapolation is accepted only if it does not decrease the objective. `project(extrapolated, feasible)` returns
    valid parameters near `extrapolated`, given the valid parameters `feasible`.
    """
    objectives, converged, max_step_length = [current.objective], False, _STEP_GROWTH
    while len(objectives) < max_iterations and not converged:
        previous, current = current, em_step(current.next_values)
        objectives.append(current.objective)
        converged = tolerance > 0 and current.objective - previous.objective < tolerance
        first_difference = current.values - previous.values
        second_difference = current.next_values - current.values - first_difference
        curvature = float(np.square(second_difference).sum())
        if converged or len(objectives) == max_iterations or not curvature:
            continue
        step_length = min(max_step_length, (float(np.square(first_difference).sum()) / curvature) ** 0.5)
        if step_length > 1:
            extrapolated = previous.values + 2 * step_length * first_difference + step_length**2 * second_difference
            candidate = em_step(project(extrapolated, current.next_values))
            if candidate.objective >= current.objective:
                current = candidate
                max_step_length *= _STEP_GROWTH if step_length == max_step_length else 1
            else:
                max_step_length = max(2.0, step_length / _STEP_GROWTH)
            objectives.append(current.objective)
    return current, Convergence(converged, tuple(objectives), current.log_likelihood)

"""Solving a dependency for a prevalence and crude ratios, by a logistic model with one term per statistic.

If the statistics are inconsistent, a linear programme finds the nearest attainable group risks.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidNetwork
from bayeswatch.rules.dependency.population import Population
from bayeswatch.rules.dependency.statistics import RiskStatistic

_MAX_MARGIN = 1e-4
_CONVERGENCE_TOLERANCE = 1e-11
_ACCEPTANCE_TOLERANCE = 1e-8
_OUT_OF_INTERVAL_PENALTY = 1e3
"""The cost of a change beyond a statistic's interval, relative to the same change within it."""
_MAX_ITERATIONS = 12


class FixedTerms(NamedTuple):
    """The contribution of adjusted ratios to each cell, whose risk is `max_risks * expit(offsets + fitted terms)`."""

    max_risks: FloatArray
    offsets: FloatArray


def compute_margin(prevalence: float) -> float:
    """Return the minimum distance of a risk from 0 and 1 in a CPT whose statistics conflict."""
    return min(_MAX_MARGIN, 0.01 * prevalence, 0.01 * (1 - prevalence))


def solve_crude(population: Population, fixed_terms: FixedTerms | None = None) -> FloatArray | None:
    """Return a CPT row per cell such that every statistic holds, or None if there is no such CPT."""
    reference_risks = _solve_reference_risks(population)
    risks = np.array(list(map(RiskStatistic.compute_risk, population.statistics, reference_risks, strict=True)))
    max_outcome_mass = population.mass * (1 if fixed_terms is None else fixed_terms.max_risks)
    upper_bounds = np.concatenate([[max_outcome_mass.sum()], *population.compute_risks(max_outcome_mass)])
    if (np.concatenate([[population.prevalence], risks, reference_risks]) >= np.minimum(upper_bounds, 1)).any():
        return None
    rows, error = fit_logits(population, risks, fixed_terms)
    return rows if error < _ACCEPTANCE_TOLERANCE and rows.min() > 0 else None


def solve_nearest(population: Population, fixed_terms: FixedTerms | None = None) -> FloatArray:
    """Return a CPT row per cell such that the prevalence holds and the statistics change as little as possible."""
    margin, risks = compute_margin(population.prevalence), np.empty(0)
    if population.statistics:
        max_risks = np.ones(len(population.mass)) if fixed_terms is None else fixed_terms.max_risks
        # The target risks keep a slightly wider margin than the fit, so that Newton's method can converge to them.
        bounds = 1.05 * margin, 1 - 1.05 * margin
        reference_risks = np.clip(_solve_reference_risks(population), *bounds)
        risks = _find_closest_risks(population, reference_risks, np.outer(max_risks, bounds))
    # A margin in the link function would distort the adjusted ratios.
    return fit_logits(population, risks, fixed_terms, margin if fixed_terms is None else 0.0)[0]


def _solve_reference_risks(population: Population) -> FloatArray:
    """Return, for each statistic, the reference risk at which the statistics on its parent give the prevalence."""
    groups = defaultdict[str, list[tuple[RiskStatistic, float]]](list)
    for statistic, mass in zip(population.statistics, population.group_mass.tolist(), strict=True):
        groups[statistic.parent].append((statistic, mass))
    parents = [statistic.parent for statistic in population.statistics]
    masses = dict(zip(parents, population.reference_mass.tolist(), strict=True))
    risks = {parent: _solve_reference_risk(groups[parent], masses[parent], population.prevalence) for parent in groups}
    return np.array([risks[parent] for parent in parents])


def _solve_reference_risk(groups: list[tuple[RiskStatistic, float]], reference_mass: float, prevalence: float) -> float:
    def compute_prevalence(risk: float) -> float:
        return reference_mass * risk + sum(mass * statistic.compute_risk(risk) for statistic, mass in groups)

    if not any(statistic.is_odds_ratio for statistic, _ in groups) or compute_prevalence(1) <= prevalence:
        return prevalence / compute_prevalence(1)
    # Bisection is faster than importing a root finder, which would delay every command on such a network.
    low, high = 0.0, 1.0
    while high - low > 1e-15 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if compute_prevalence(middle) < prevalence else (low, middle)
    return high


class _NewtonIterate(NamedTuple):
    weights: FloatArray
    rows: FloatArray
    gradient: FloatArray
    objective: float
    error: float

    def is_worse_than(self, other: _NewtonIterate) -> bool:
        """Compare by objective, or by error near the optimum, where objectives differ only by rounding."""
        is_tied = other.objective <= self.objective + 1e-12 * abs(self.objective)
        return other.objective < self.objective or (is_tied and other.error < self.error)


def fit_logits(
    population: Population, risks: FloatArray, fixed_terms: FixedTerms | None, margin: float = 0.0
) -> tuple[FloatArray, float]:
    """Fit an intercept and one log-odds term per statistic to the group `risks`, by damped Newton's method.

    The logistic function is rescaled to run from `margin` to 1 − `margin`. The objective is convex.

    Returns:
        A CPT row per cell, and the largest remaining relative error.
    """
    terms = np.vstack([np.ones(len(population.mass)), population.in_group])
    max_risks, offsets = fixed_terms or FixedTerms(np.ones(len(population.mass)), np.zeros(len(population.mass)))
    mass = population.mass * max_risks
    expected = terms @ population.mass * (np.append(population.prevalence, risks) - margin) / (1 - 2 * margin)
    scale = np.maximum(np.minimum(expected, terms @ mass - expected), 1e-300)

    def evaluate_weights(weights: FloatArray) -> _NewtonIterate:
        logits = weights @ terms + offsets
        log_rows = -np.logaddexp(0, [-logits, logits])
        rows = np.exp(log_rows)
        gradient = terms @ (mass * rows[0]) - expected
        objective = -mass @ log_rows[1] - expected @ weights
        return _NewtonIterate(weights, rows, gradient, objective, np.abs(gradient / scale).max())

    mean_risk = population.prevalence / (1 if fixed_terms is None else mass.sum())
    intercept = np.log(mean_risk / (1 - mean_risk)) - population.mass @ offsets
    best = evaluate_weights(np.append(intercept, np.zeros(len(risks))))
    for _ in range(200):
        if best.error < _CONVERGENCE_TOLERANCE or np.abs(best.weights).max() > 300:
            break
        hessian = (terms * (mass * best.rows[0] * best.rows[1])) @ terms.T / np.sqrt(np.outer(scale, scale))
        # Least squares, because parents that determine each other make the Hessian singular.
        step = np.linalg.lstsq(hessian, best.gradient / np.sqrt(scale), rcond=1e-14)[0] / np.sqrt(scale)
        step *= min(1.0, 5 / (np.abs(step).max() + 1e-300))
        trials = (evaluate_weights(best.weights - step / 2**halvings) for halvings in range(30))
        if (better := next(filter(best.is_worse_than, trials), None)) is None:
            break
        best = better
    rows = best.rows * max_risks
    rows[1] += 1 - max_risks
    return margin + (1 - 2 * margin) * rows.T, best.error


def _find_closest_risks(population: Population, reference_risks: FloatArray, risk_bounds: FloatArray) -> FloatArray:
    """Return each group's risk in the nearest CPT that has the prevalence and keeps each cell within `risk_bounds`.

    A statistic makes its group's risk a function of the reference risk: linear for a relative risk, and non-linear for
    an odds ratio. So the programme is linearised at `reference_risks`, and repeated until these converge.
    """
    statistics = population.statistics
    pairs = zip(statistics, reference_risks, strict=True)
    interval_ends = np.minimum([[statistic.compute_risk(risk, end) for end in (-1, 1)] for statistic, risk in pairs], 1)
    widths = np.diff(interval_ends).ravel() / [statistic.z_score for statistic in statistics]
    costs = 1 / (widths / population.prevalence + 0.01)
    is_linear = not any(statistic.is_odds_ratio for statistic in statistics)
    for _ in range(_MAX_ITERATIONS):
        cell_risks = _solve_linear_programme(population, reference_risks, risk_bounds, costs)
        # The solver meets the prevalence only to its own tolerance.
        cell_risks *= population.prevalence / (population.mass @ cell_risks)
        previous_risks = reference_risks
        risks, reference_risks = population.compute_risks(population.mass * cell_risks)
        if is_linear or np.allclose(previous_risks, reference_risks, rtol=1e-6, atol=0):
            break
    return risks


def _solve_linear_programme(
    population: Population, reference_risks: FloatArray, risk_bounds: FloatArray, costs: FloatArray
) -> FloatArray:
    """Return each cell's risk, with all the statistics within their intervals if that is feasible.

    The unknowns, in units of the prevalence, are those risks, the change to each statistic, and the part of that
    change beyond its interval.
    """
    count, prevalence, is_possible = len(costs), population.prevalence, population.mass > 0
    mass = population.mass[is_possible]
    group = population.in_group[:, is_possible] * mass / population.group_mass[:, None]
    reference = population.in_reference[:, is_possible] * mass / population.reference_mass[:, None]
    rows, upper_bounds = [], []
    for direction, sign in (0, 1), (0, -1), (1, 1), (-1, -1):
        pairs = list(zip(population.statistics, reference_risks.tolist(), strict=True))
        risks = np.array([statistic.compute_risk(risk, direction) for statistic, risk in pairs])
        slopes = np.array([statistic.compute_risk_derivative(risk, direction) for statistic, risk in pairs])
        slack = np.eye(count, 2 * count, count if direction else 0)
        rows.append(np.hstack([sign * (group - slopes[:, None] * reference), -slack]))
        upper_bounds.append(sign * (risks - slopes * reference_risks) / prevalence)
    objective = np.concatenate([np.zeros(len(mass)), costs, _OUT_OF_INTERVAL_PENALTY * costs])
    constraints = np.vstack(rows), np.concatenate(upper_bounds), np.append(mass, np.zeros(2 * count))[None], [1]
    # The rows are few and dense, so presolving takes longer than solving.
    options: Any = {"primal_feasibility_tolerance": 1e-9, "presolve": False}
    for max_excess in 0, np.inf:
        bounds = np.vstack([risk_bounds[is_possible] / prevalence, [(0, np.inf)] * count, [(0, max_excess)] * count])
        result = linprog(objective, *constraints, bounds, options=options)
        if result.status == 0 and result.x is not None:
            cell_risks = np.full(len(is_possible), prevalence)
            cell_risks[is_possible] = np.clip(result.x[: len(mass)] * prevalence, *risk_bounds[is_possible].T)
            return cell_risks
    raise InvalidNetwork("the linear programme for conflicting statistics failed; check them for extreme values")

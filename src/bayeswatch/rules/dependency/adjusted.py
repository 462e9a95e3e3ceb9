"""Solving a dependency that has adjusted ratios.

A cell's risk is `max_risk * expit(logit)`. `max_risk` is the product of the adjusted relative risks, scaled so that
its largest value is 1. `logit` is an intercept plus one term for each other statistic. Every table in which the
adjusted relative risks hold is bounded by `max_risk`, so this form excludes no attainable statistic.
"""

import math

import numpy as np
lazy from scipy.optimize import least_squares

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.progress import check_cancelled
from bayeswatch.rules.dependency.crude import FixedTerms, compute_margin, fit_logits, solve_crude, solve_nearest
from bayeswatch.rules.dependency.population import Population
from bayeswatch.rules.dependency.statistics import RiskStatistic

_BISECTION_STEPS = 20
_MAX_COEFFICIENT_CORRECTION = 15
"""A bound in log odds, so that the search for an unattainable ratio ends at a finite table."""


def solve_adjusted(population: Population) -> FloatArray:
    """Return a CPT row per cell, shrinking adjusted relative risks towards 1 as little as feasibility requires."""
    model = _AdjustedModel(population)
    rows = model.fit_rows(0)
    if rows is not None and not (model.is_log_term.any() and model.find_conflicts(rows)):
        return rows
    nearest = model.fit_rows(2)
    assert nearest is not None
    unavoidable = model.find_conflicts(nearest)
    if rows is not None and model.find_conflicts(rows) <= unavoidable:
        return rows
    low, high = 0.0, 2.0
    for _ in range(_BISECTION_STEPS):
        check_cancelled()
        rows = model.fit_rows(middle := (low + high) / 2)
        if rows is not None and model.find_conflicts(rows) <= unavoidable:
            high, nearest = middle, rows
        else:
            low = middle
    return nearest


class _AdjustedModel:
    def __init__(self, population: Population) -> None:
        self._population, statistics = population, population.statistics
        adjusted_parents = {statistic.parent for statistic in statistics if statistic.adjusted}
        is_adjusted = np.array([bool(statistic.adjusted) for statistic in statistics])
        is_fixed = np.array([statistic.parent in adjusted_parents for statistic in statistics])
        self._crude_population = population.select_statistics(~is_fixed)
        self._log_ratios: FloatArray = np.log([statistic.get_ratio() for statistic in statistics])
        self.is_log_term = is_adjusted & [not statistic.is_odds_ratio for statistic in statistics]
        self._is_logit_term = is_fixed & ~self.is_log_term
        # Only an adjusted odds ratio in a purely logistic table is its own coefficient. The others need a search.
        self._is_searched: BoolArray = self._is_logit_term & (self.is_log_term.any() | ~is_adjusted)

    def find_conflicts(self, rows: FloatArray) -> set[int]:
        """Return the indices of the statistics, except adjusted relative risks, that are outside their intervals."""
        achieved = enumerate(self._population.measure_ratios(rows))
        return {index for index, ratios in achieved if not (self.is_log_term[index] or ratios.is_within_interval)}

    def fit_rows(self, shrinkage: float) -> FloatArray | None:
        """Return a CPT row per cell, or None if the prevalence is unattainable. `_shrink_ratio` defines `shrinkage`."""
        population, prevalence = self._crude_population, self._population.prevalence
        relative_risks = self._compute_relative_risks(shrinkage)
        max_risks = np.minimum(relative_risks, 1)
        coefficients = np.where(self._is_logit_term, self._log_ratios, 0)
        terms = FixedTerms(max_risks, coefficients @ self._population.in_group)
        rows = None if shrinkage else solve_crude(population, terms)
        if rows is None:
            if population.mass @ max_risks * (1 - 2 * compute_margin(prevalence)) <= prevalence:
                return None
            rows = solve_nearest(population, terms)
        if self._is_searched.any():
            crude_risks, _ = population.compute_risks(population.mass * rows[:, 0])
            rows = self._search_terms(terms, crude_risks)
        if (is_clipped := relative_risks > 1).any():  # Only cells of probability 0.
            risks = np.minimum(rows[is_clipped, 0] * relative_risks[is_clipped], 1 - compute_margin(prevalence))
            rows[is_clipped] = np.column_stack([risks, 1 - risks])
        return rows

    def _compute_relative_risks(self, shrinkage: float) -> FloatArray:
        """Return each cell's product of adjusted relative risks, divided by the maximum over the possible cells."""
        population = self._population
        coefficients, parent_maxima = np.zeros(len(population.statistics)), dict[str, float]()
        for index in np.flatnonzero(self.is_log_term):
            statistic = population.statistics[index]
            coefficients[index] = _shrink_ratio(statistic, shrinkage)
            parent_maxima[statistic.parent] = max(parent_maxima.get(statistic.parent, 0), coefficients[index])
        # A relative risk for one state of a parent must not bound the risk in a state that has another measure.
        for index in np.flatnonzero(self._is_logit_term):
            coefficients[index] = parent_maxima.get(population.statistics[index].parent, 0)
        log_products: FloatArray = coefficients @ population.in_group
        return np.asarray(np.exp(log_products - log_products[population.mass > 0].max()))

    def _search_terms(self, terms: FixedTerms, crude_risks: FloatArray) -> FloatArray:
        """Correct `terms` by least squares until the searched statistics hold, with `crude_risks` held fixed."""
        population, is_searched = self._population, self._is_searched
        searched_groups = population.in_group[is_searched]

        def fit_corrected(corrections: FloatArray) -> FloatArray:
            corrected = terms._replace(offsets=terms.offsets + corrections @ searched_groups)
            return fit_logits(self._crude_population, crude_risks, corrected)[0]

        def compute_residuals(corrections: FloatArray) -> FloatArray:
            achieved = [ratios.achieved for ratios in population.measure_ratios(fit_corrected(corrections))]
            return np.asarray(np.log(achieved) - self._log_ratios)[is_searched]

        bounds = (-_MAX_COEFFICIENT_CORRECTION, _MAX_COEFFICIENT_CORRECTION)
        start = np.zeros(len(searched_groups))
        return fit_corrected(least_squares(compute_residuals, start, "3-point", bounds, gtol=1e-13, max_nfev=50).x)


def _shrink_ratio(statistic: RiskStatistic, shrinkage: float) -> float:
    """Return the log ratio: the stated one at `shrinkage` 0, its interval's point nearest to 1 at 1, and 0 at 2."""
    nearest = min(max(1, statistic.get_ratio(-1)), statistic.get_ratio(1))
    return float(np.interp(shrinkage, [0, 1, 2], [math.log(statistic.get_ratio()), math.log(nearest), 0]))

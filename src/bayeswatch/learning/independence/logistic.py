"""A test of two discrete variables given continuous ones, by the likelihood ratio of two logistic regressions.

Regressing the continuous variables on the discrete ones would be faster, but finds a false dependence wherever a
continuous variable is a common cause.
"""

import numpy as np
lazy from scipy.optimize import minimize

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.statistics.group_moments import compute_configurations
from bayeswatch.model.moments import COLLINEARITY_TOLERANCE

_MIN_CASES_PER_PARAMETER = 5
"""Below this, a regression can overfit a configuration, which inflates the likelihood ratio."""


def compute_logistic_ratio(data: Dataset, x: int, y: int, conditioning_set: list[int]) -> tuple[float, float, float]:
    """Return the likelihood-ratio statistic, its degrees of freedom and the sample size.

    The first two are summed over the configurations of the discrete members of `conditioning_set`.
    """
    discrete_count = len(data.variables)
    discrete = [column for column in conditioning_set if column < discrete_count]
    continuous = np.array([column - discrete_count for column in conditioning_set if column >= discrete_count])
    response, other = sorted((x, y), key=lambda column: (data.cardinalities[column], data.names[column]))
    weights, (groups, _) = data.row_weights, compute_configurations(data, discrete, (x, y, *conditioning_set))
    rows = np.flatnonzero((groups >= 0) & (weights > 0))
    groups = groups[rows]
    order, totals = groups.argsort(kind="stable"), np.zeros(2)
    for stratum in np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1):
        states = [np.unique(data.codes[column, stratum], return_inverse=True)[1] for column in (response, other)]
        totals += _test_stratum(states[0], states[1], data.numbers[continuous[:, None], stratum].T, weights[stratum])
    return totals[0], totals[1], weights[rows].sum()


def _test_stratum(response: IntArray, other: IntArray, values: FloatArray, weights: FloatArray) -> tuple[float, float]:
    """Return the statistic and df for whether `other` changes the intercepts or slopes of the log odds of `response`.

    The log odds are quadratic in each column of `values`.
    """
    logit_count, indicator_count, column_count = response.max(initial=0), other.max(initial=0), values.shape[1]
    parameter_count = logit_count * (1 + 2 * column_count + indicator_count * (1 + column_count))
    if not logit_count or not indicator_count or weights.sum() < _MIN_CASES_PER_PARAMETER * parameter_count:
        return 0, 0
    values = values - values[0]
    values -= np.average(values, axis=0, weights=weights)
    sd = np.sqrt(np.average(values**2, axis=0, weights=weights))
    linear = np.c_[np.ones(len(values)), values / np.where(sd, sd, 1)]
    null_terms = np.c_[linear, linear[:, 1:] ** 2]
    full_terms = np.hstack([null_terms, *(linear * (other == state + 1)[:, None] for state in range(indicator_count))])
    null_loss, null_rank = _fit_logistic(response, null_terms, weights)
    full_loss, full_rank = _fit_logistic(response, full_terms, weights)
    return 2 * max(null_loss - full_loss, 0), float(logit_count * (full_rank - null_rank))


def _fit_logistic(response: IntArray, terms: FloatArray, weights: FloatArray) -> tuple[float, int]:
    """Return the minimum negative log-likelihood of a multinomial logistic regression, and the rank of `terms`."""

    # An orthonormal basis makes L-BFGS converge in few iterations.
    eigenvalues, eigenvectors = np.linalg.eigh(terms.T * weights @ terms)
    is_retained = eigenvalues > COLLINEARITY_TOLERANCE * eigenvalues[-1]
    basis = (eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])).T @ terms.T
    targets = weights * (response == np.arange(response.max() + 1)[:, None])

    def compute_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        logits = coefficients.reshape(len(targets), -1) @ basis
        logits -= logits.max(axis=0)
        totals = (odds := np.exp(logits)).sum(axis=0)
        gradient = (odds * (weights / totals) - targets) @ basis.T
        return weights @ np.log(totals) - np.vdot(targets, logits), gradient.ravel()

    start = np.zeros(len(targets) * len(basis))
    result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-13, "maxiter": 500})
    return result.fun, len(basis)

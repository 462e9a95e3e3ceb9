import numpy as np
import pytest

import bayeswatch as bw
from bayeswatch.learning.statistics.group_moments import compute_configurations, compute_group_moments
from bayeswatch.model.variable import Variable


def compute_moments(values, weights=None, groups=0, count=1):
    weights = np.ones(values.shape[1]) if weights is None else weights
    groups = np.where(np.isnan(values).any(axis=0), -1, groups)
    return compute_group_moments(np.ascontiguousarray(values), np.arange(len(values)), weights, groups, count)[0]


def generate_rows(columns=4, count=300, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(columns, columns)) @ rng.normal(size=(columns, count))
    return values, rng.integers(0, 4, count) * 0.7, rng.integers(-1, 3, count)


def assert_moments_equal(actual, expected):
    for field in ("weights", "means", "scatter"):
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("columns", [4, 90])
def test_moments_are_those_of_the_complete_rows_of_each_group(columns):
    values, weights, groups = generate_rows(columns)
    values[1, :20] = np.nan
    moments = compute_moments(values, weights, groups, 4)
    for group in range(3):
        is_used = (groups == group) & (np.arange(300) >= 20)
        expected = np.cov(values[:, is_used], aweights=weights[is_used], ddof=0) * weights[is_used].sum()
        np.testing.assert_allclose(moments.scatter[group], expected, atol=1e-9)
        np.testing.assert_allclose(
            moments.means[group], np.average(values[:, is_used], axis=1, weights=weights[is_used])
        )
    assert not any(field[3].any() for field in (moments.weights, moments.means, moments.scatter))


def test_moments_merge_across_partitions_and_groups():
    values, weights, groups = generate_rows()
    partitions = [
        compute_moments(values[:, rows], weights[rows], groups[rows], 4)
        for rows in np.split(np.arange(300), [0, 2, 100])
    ]
    total = compute_moments(values, weights, groups, 4)
    assert_moments_equal(sum(partitions[1:], partitions[0]), total)
    assert_moments_equal(total.pool_groups(), compute_moments(values, weights * (groups >= 0)))
    assert_moments_equal(
        total.scale_weights(2).select_columns([2, 0]), compute_moments(values[[2, 0]], 2 * weights, groups, 4)
    )


def test_long_columns_are_processed_in_chunks():
    values, weights, _ = generate_rows(count=40_000)
    values[0] = 0.1
    moments = compute_moments(values, weights, np.arange(40_000) // 30_000, 2)
    assert_moments_equal(moments.select_groups(slice(1, 2)), compute_moments(values[:, 30_000:], weights[30_000:]))
    np.testing.assert_allclose(
        moments.pool_groups().scatter[0] / weights.sum(), np.cov(values, aweights=weights, ddof=0), atol=1e-9
    )
    assert not moments.scatter[:, 0].any()


def test_regression_is_least_squares_on_any_scale():
    values, weights, _ = generate_rows()
    design = np.vstack([np.ones(300), values[:-1]]).T * np.sqrt(weights)[:, None]
    coefficients, squares, *_ = np.linalg.lstsq(design, values[-1] * np.sqrt(weights))
    moments = compute_moments(values, weights)
    fit = moments.fit_regression()
    np.testing.assert_allclose([*fit.intercepts, *fit.slopes[0], *fit.rss], [*coefficients, *squares])
    assert moments.compute_rss(fit.intercepts + 1, fit.slopes) == pytest.approx(squares + weights.sum())
    scales = np.array([1e-6, 1e9, 1, 1])
    rescaled = compute_moments(values * scales[:, None] + [[0], [0], [1e9], [0]], weights).fit_regression()
    np.testing.assert_allclose(rescaled.slopes * scales[:-1], fit.slopes, rtol=1e-5)


def test_constant_and_collinear_predictors_get_no_slope():
    (a, b, _, y), *_ = generate_rows()
    fit = compute_moments(np.array([np.full(300, 0.1), a, b, a - 3 * b, y])).fit_regression()
    expected = compute_moments(np.array([a, b, y])).fit_regression()
    np.testing.assert_allclose(fit.slopes[0], [0, *expected.slopes[0], 0])
    np.testing.assert_allclose(fit.rss, expected.rss)


def test_configurations_count_the_last_column_fastest():
    variables, codes = [Variable("a", tuple("xy")), Variable("b", tuple("xyz"))], [[0, 1, -1, 1], [2, 0, 1, -1]]
    data = bw.Dataset(variables, codes, continuous=["c"], numbers=[[np.nan, 1, 1, 1]])
    groups, count = compute_configurations(data, [0, 1])
    assert (groups.tolist(), count) == ([2, 3, -1, -1], 6)
    assert compute_configurations(data, [0], observed=[1, 2])[0].tolist() == [-1, 1, -1, -1]

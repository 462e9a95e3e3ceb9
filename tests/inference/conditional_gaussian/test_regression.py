"""`predict` on thousands of rows of a Gaussian network, which may use a single matrix product."""

import numpy as np
import pandas as pd
import pytest
from mixed_oracle import Enumeration, generate_mixed_network

import bayeswatch as bw
from bayeswatch.inference import predict

ROWS = 2500


@pytest.fixture
def regression_calls(monkeypatch):
    """Record, for each batch, whether the regression fast path computed it."""
    calls, original = [], predict.regress_rows

    def record_call(*arguments):
        calls.append(original(*arguments))
        return calls[-1]

    monkeypatch.setattr(predict, "regress_rows", record_call)
    return calls


def check_first_rows(net, cases, targets):
    actual = bw.predict(net, cases, targets)
    for row in range(3):
        exact = Enumeration(net, cases.iloc[row].dropna().to_dict(), exact=True)
        for name in targets:
            (mean,), ((variance,),) = exact.compute_moments(name)
            assert actual[f"{name}.mean"][row] == pytest.approx(mean, rel=1e-14, abs=1e-10 * variance**0.5)
            assert actual[f"{name}.sd"][row] == pytest.approx(variance**0.5, rel=1e-10)


@pytest.mark.parametrize("seed", range(8))
def test_complete_rows_match_exact_fractions(seed, regression_calls):
    net = generate_mixed_network(seed, discrete=0, continuous=7)
    cases = bw.sample(net, ROWS, seed=seed)[list(net.variables[: 1 + seed % 4])]
    if seed % 3 == 0:
        cases.iloc[:, 0] = 0.0
    check_first_rows(net, cases, net.variables[4:])
    assert regression_calls == [True]


@pytest.mark.parametrize("cell", [np.nan, 1e12, -1e120])
def test_one_missing_value_or_outlier_does_not_reduce_precision(cell):
    net = generate_mixed_network(1, discrete=0)
    cases = bw.sample(net, ROWS, seed=1)[["x0", "x3", "x5"]]
    cases.loc[1, "x0"] = cell
    check_first_rows(net, cases, ["x1", "x2", "x4"])


def test_small_difference_of_large_values_keeps_its_precision():
    net = bw.build({"a": bw.normal(1e9, 1), "b": bw.normal(1e9, 1), "gap": bw.normal(0, 1e-6, {"a": 1, "b": -1})})
    check_first_rows(net, bw.sample(net, ROWS, seed=1)[["a", "b"]], ["gap"])


def test_impossible_row_among_thousands_is_detected():
    net = bw.build({"a": bw.normal(0, 1), "twice": bw.normal(0, 0, {"a": 2}), "c": bw.normal(0, 1, {"a": 1})})
    cases = pd.DataFrame({"a": np.ones(ROWS), "twice": 2.0})
    cases.loc[7, "twice"] = 3
    with pytest.raises(bw.ImpossibleEvidence, match="row 7"):
        bw.predict(net, cases, "c")

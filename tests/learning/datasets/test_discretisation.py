import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayeswatch as bw

GRAPH = bw.Graph.parse("[x][y|x]")
CASES = pd.DataFrame({"x": np.arange(100) + 0.5, "y": ["low"] * 50 + ["high"] * 50})


def count_bins(values, bins, **options):
    cases = bw.discretise(pd.DataFrame({"x": values}), {"x": bins}, **options)
    return cases.variables[0], np.bincount(cases.codes[0]).tolist()


def test_quantile_interval_and_explicit_edges():
    variable, counts = count_bins(CASES.x, 4)
    assert (variable.states, counts) == (("(-inf, 25)", "[25, 50)", "[50, 75)", "[75, inf)"), [25] * 4)
    assert count_bins([0, 1, 2, 9], ("interval", 3))[0].edges == (-math.inf, 3, 6, math.inf)
    variable, counts = count_bins([0, 17, 18, 120], [0, 18, 120])
    assert (variable.states, counts) == (("[0, 18)", "[18, 120]"), [2, 2])


def test_ties_stay_together():
    assert count_bins([0] * 90 + [*range(1, 10)], 4)[1] == [90, 3, 3, 3]
    assert count_bins([2.5] * 5, 3)[1] == count_bins([2.5] * 5, ("interval", 3))[1] == [5]


def test_quantiles_follow_the_weights():
    assert count_bins([1, 2, 3, 4, 50], 2, weights=[3, 1, 1, 1, 0])[1] == [1, 4]


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=40), st.integers(1, 8))
def test_no_quantile_bin_is_empty(values, count):
    variable, counts = count_bins(values, count)
    assert len(variable.states) == len(counts) == min(count, len(set(values)))
    assert min(counts) > 0


@pytest.mark.parametrize("extension", ["yaml", "json"])
def test_raw_numbers_work_as_evidence_and_later_data(extension, tmp_path):
    bw.save(bw.fit(GRAPH, CASES, bins=2, prior=0), path := tmp_path / f"net.{extension}")
    net = bw.load(path)
    assert bw.query(net, "y", {"x": -1e6})["y"]["low"] == bw.query(net, "y", {"x": 50})["y"]["high"] == 1
    later = pd.DataFrame({"x": [1000.5], "y": ["low"]})
    for data in (later, {"x": 1000.5, "y": "low"}, bw.Dataset.read(later[["x"]])):
        assert bw.update(net, data).node("y").counts.tolist()[0] == 50
        assert bw.update(net, data).node("x").counts == 101


def test_a_structure_is_learnt_from_bins():
    cases = bw.discretise(CASES, 2)
    graph = bw.learn_structure(cases)
    assert len(graph.arcs) == 1
    assert bw.fit(graph, cases).node("x").variable.edges == (-math.inf, 50, math.inf)


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        (None, "give bins="),
        (0, "number of bins of 'x'"),
        (("quantiles", 3), "did you mean 'quantile'"),
        ([3, 1], "increasing"),
        ([0, 50], "row 50.*outside the bins"),
        ({"xx": 2}, "did you mean 'x'"),
        ({"y": 2}, "'low' is not a number"),
    ],
)
def test_invalid_bins_are_named_in_the_error(bins, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        bw.fit(GRAPH, CASES, bins=bins)

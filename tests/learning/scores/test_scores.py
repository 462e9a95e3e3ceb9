import json
import math

import numpy as np
import pandas as pd
import pytest
from networks import build_grid, build_sprinkler

import bayeswatch as bw
from bayeswatch.learning.scores.base import toggle_parent
from bayeswatch.learning.scores.registry import resolve_score

TABLES = ["learning_test", "asia", "coronary", "lizards", "alarm", "insurance", "hailfinder"]


@pytest.mark.parametrize("name", TABLES)
def test_scores_tests_and_searches_match_bnlearn(corpus, name):
    expected = json.loads((corpus / "tables/expected.json").read_text())[name]
    data = bw.Dataset.read(corpus / f"tables/{name}.csv.gz", discrete=expected["discrete"])
    graph = bw.Graph(data.names, expected["graph"])
    assert {score: bw.score(graph, data, score) for score in expected["scores"]} == pytest.approx(
        expected["scores"], rel=1e-9
    )
    for case in expected["tests"]:
        result = bw.independence_test(data, case["x"], case["y"], case["given"], test=case["test"])
        assert (result.statistic, result.p) == pytest.approx((case["statistic"], case["p"]), rel=1e-6, abs=1e-300)
    assert bw.score(bw.learn_structure(data), data) >= expected["tabu_bic"] - 1e-6
    by_tests = bw.learn_structure(data, "pc", test="mi" if bw.Dataset.read(data).variables else "cor")
    actual_edges, expected_edges = (set(map(frozenset, arcs)) for arcs in (by_tests.arcs, expected["pc_stable"]))
    # bnlearn drops the edges of a variable that others determine: asia's E, and several in hailfinder.
    if name != "hailfinder":
        assert actual_edges ^ expected_edges == ({frozenset("EX"), frozenset("ED")} if name == "asia" else set())


@pytest.mark.parametrize("name", ["loglik", "aic", "bic", "bdeu", "k2", "held-out"])
def test_toggled_scores_equal_single_family_scores(name):
    net = build_grid(3, states=3)
    data = bw.Dataset.read(bw.sample(net, 3000, seed=1))
    scorer = (bw.scores.HeldOut(bw.sample(net, 500, seed=2)) if name == "held-out" else resolve_score(name)).on(data)
    for parents in [(), (1,), (0, 5, 8)]:
        expected = [scorer.family(4, toggle_parent(parents, other, 4)) for other in range(9)]
        np.testing.assert_allclose(scorer.toggled(4, parents, np.arange(9)), expected, rtol=1e-12)


def test_scores_match_closed_forms():
    data, coin = pd.DataFrame({"a": list("hhht")}), bw.Graph(["a"])
    assert bw.score(coin, data, "loglik") == pytest.approx(math.log(0.75**3 * 0.25))
    assert bw.score(coin, data, "k2") == pytest.approx(math.log(1 / 2 * 2 / 3 * 3 / 4 * 1 / 5))
    assert bw.score(coin, data, bw.scores.BDeu(4)) == pytest.approx(math.log(2 / 4 * 3 / 5 * 4 / 6 * 2 / 7))
    held_out = bw.scores.HeldOut(pd.DataFrame({"a": list("tth")}), prior=2)
    assert bw.score(coin, data, held_out) == pytest.approx(math.log((2 / 6) ** 2 * 4 / 6))


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_weights_equal_repeated_rows(score):
    net = build_sprinkler()
    rows = bw.sample(net, 500, seed=0)
    aggregated = rows.value_counts().rename("n").reset_index()
    halves = pd.concat([rows, rows])
    expected = pytest.approx(bw.score(net.graph, rows, score))
    assert bw.score(net.graph, aggregated, score, weights="n") == expected
    assert bw.score(net.graph, halves, score, weights=np.full(1000, 0.5)) == expected


def test_network_states_override_observed_states():
    net = bw.build({"a": bw.prior({"x": 0.5, "y": 0.3, "z": 0.2})})
    data = pd.DataFrame({"a": list("xy"), "note": [0.5, None]})
    assert bw.score(net, data, "aic") == pytest.approx(bw.score(net.graph, data, "aic") - 1)


def test_44_parents_are_too_complex():
    data = pd.DataFrame(np.random.default_rng(0).integers(2, size=(50, 45))).add_prefix("v")
    arcs = [(f"v{index}", "v0") for index in range(1, 45)]
    with pytest.raises(bw.TooComplex, match="'v0'"):
        bw.score(bw.Graph(data.columns, arcs), data)
    with pytest.raises(bw.TooComplex, match="'v0'"):
        bw.learn_structure(data, require=arcs)
    with pytest.raises(bw.TooComplex):
        bw.independence_test(data, "v0", "v1", data.columns[2:])


def test_missing_values_are_rejected():
    with pytest.raises(bw.InvalidData, match="missing in 'a'"):
        bw.score(bw.Graph(["a"]), pd.DataFrame({"a": [1, 2, None]}))

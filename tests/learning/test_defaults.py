"""The default score and the default independence test."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeswatch as bw


def get_edges(graph):
    return set(map(frozenset, graph.arcs))


def sample_noise(kind, column_count, row_count=500):
    values = np.random.default_rng(0).normal(size=(row_count, column_count))
    frame = pd.DataFrame(values).add_prefix("v")
    discrete = frame.columns[: {"continuous": 0, "mixed": column_count // 2, "binary": column_count}[kind]]
    return frame.assign(**{name: frame[name] > 0 for name in discrete})


@pytest.mark.parametrize("kind", ["continuous", "binary", "mixed"])
def test_the_default_score_admits_few_false_arcs_among_many_columns(kind):
    frame = sample_noise(kind, 80)
    frame["v79"] = frame.v78 ^ (frame.v79 & frame.v77 & frame.v76) if kind == "binary" else frame.v78 + frame.v79
    graph = bw.learn_structure(frame, "hc")
    assert {"v78", "v79"} in get_edges(graph)
    assert len(graph.arcs) <= 8 < len(bw.learn_structure(frame, "hc", score="bic").arcs)


def test_structural_em_uses_the_arc_penalty():
    frame = sample_noise("binary", 50, 300)
    frame["v0"] = frame.v0.astype("boolean").mask(frame.index < 30)
    assert len(bw.learn_structure(frame, "hc").arcs) <= 4 < len(bw.learn_structure(frame, "hc", score="bic").arcs)


@pytest.mark.parametrize("kind", ["continuous", "binary", "mixed"])
def test_ebic_is_bic_less_one_penalty_per_arc(kind):
    frame = sample_noise(kind, 60)
    arcs = [("v0", "v1"), ("v0", "v58"), ("v1", "v59"), ("v58", "v59")]
    graphs = [bw.Graph(frame.columns, arcs[:count]) for count in range(5)]
    penalties = np.array([bw.score(graph, frame, "bic") - bw.score(graph, frame, "ebic") for graph in graphs])
    assert penalties[1] > 1
    assert penalties == pytest.approx(penalties[1] * np.arange(5), abs=1e-6)
    assert bw.score(graphs[1].subgraph(["v0", "v1"]), frame, "ebic") == bw.score(
        graphs[1].subgraph(["v0", "v1"]), frame
    )


def test_the_default_test_counts_the_strata_that_occur():
    rng = np.random.default_rng(0)
    stratum, x = rng.integers(6, size=600), rng.integers(2, size=600)
    frame = pd.DataFrame({"x": x, "y": x ^ (rng.random(600) < 0.3), "a": stratum, "b": stratum, "c": stratum})
    tables = [pd.crosstab(rows.x, rows.y) for _, rows in frame.groupby("a")]
    expected = sum(stats.chi2_contingency(table, correction=False, lambda_=0).statistic for table in tables)
    result = bw.independence_test(frame, "x", "y", ["a", "b", "c"])
    assert (result.statistic, result.df) == pytest.approx((expected, 6))
    assert result.p == pytest.approx(stats.chi2.sf(expected, 6), rel=1e-6, abs=0)
    named = bw.independence_test(frame, "x", "y", ["a", "b", "c"], test="mi")
    assert (named.statistic, named.df, named.p) == pytest.approx((expected, 216, stats.chi2.sf(expected, 216)))
    mixed = frame.assign(noise=rng.normal(size=600))
    assert bw.neighbours(mixed[["x", "y", "noise"]], "x") == ("y",)


@pytest.mark.parametrize("probabilities", [[0.25] * 4, [0.85, 0.1, 0.04, 0.01]], ids=["even", "skewed"])
@pytest.mark.parametrize("stratum_count", [1, 12, 100])
def test_the_default_test_keeps_its_significance_level_in_sparse_tables(probabilities, stratum_count):
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(100):
        x, y = rng.choice(4, (2, 300), p=probabilities)
        frame = pd.DataFrame({"x": x, "y": y, "z": rng.integers(stratum_count, size=300)}).astype("category")
        rejection_count += bw.independence_test(frame, "x", "y", "z").p < 0.05
    assert rejection_count <= 11


@pytest.mark.parametrize("algorithm", ["pc", "hiton", "mmhc"])
def test_items_of_one_scale_stay_connected(algorithm):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3000, 2)).repeat(5, axis=1) + rng.normal(size=(3000, 10))
    frame = pd.DataFrame(np.digitize(scores, [-2, -1, 0, 1, 2]), columns=list("abcdeVWXYZ"))
    graph = bw.learn_structure(frame, algorithm)
    assert all(graph.parents(item) or graph.children(item) for item in frame)
    assert sum(parent.isupper() != child.isupper() for parent, child in graph.arcs) <= 2


def test_cross_validation_survives_a_state_that_one_fold_alone_has():
    frame = sample_noise("binary", 2, 60).assign(children=[0, 1] * 29 + [0, 6])
    result = bw.cross_validate(frame, "naive", target="v0", folds=3)
    assert np.isfinite(result.predictions.log_likelihood).all()
    assert result.predictions["v0.predicted"].notna().all()

"""Structural EM, the bootstrap and cross-validation on continuous and mixed data."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.learning.structural_em import impute_rows

NET = bw.build(
    {
        "g": bw.prior({"a": 0.4, "b": 0.6}),
        "x": bw.conditional_normal("g", {"a": bw.normal(0, 1), "b": bw.normal(2, 1.5)}),
        "z": bw.normal(10, 2),
        "y": bw.normal(1, 1, {"x": 1, "z": -0.5}),
        "w": bw.normal(0, 2, {"y": 1}),
        "lone": bw.normal(5, 1),
    }
)


@pytest.fixture(scope="module")
def data():
    return bw.sample(NET, 1000, seed=0)


def mask_cells(data, fraction):
    return data.mask(np.random.default_rng(0).random(data.shape) < fraction)


def test_imputations_follow_the_posterior():
    rows = pd.DataFrame({"y": [0.5] * 500, "z": 9.0})
    cases = bw.Dataset.read(rows, variables=[node.variable for node in NET.nodes.values()])
    imputed = impute_rows(NET, cases, 16, np.random.default_rng(0))
    frame, answer = imputed.to_frame(), bw.query(NET, evidence={"y": 0.5, "z": 9})
    assert imputed.total_weight == pytest.approx(500)
    assert (frame.g == "a").mean() == pytest.approx(answer["g"]["a"], abs=0.01)
    assert [frame.x.mean(), frame.x.std()] == pytest.approx([answer["x"].mean, answer["x"].sd], abs=0.03)


@pytest.mark.parametrize("fraction", [0, 0.25])
def test_the_graph_is_found_in_any_units_and_order(data, fraction):
    data = mask_cells(data, fraction)
    net = bw.learn(data)
    assert set(net.graph.arcs) == set(NET.graph.arcs)
    assert net.node("w").gaussian.sds == pytest.approx(2, rel=0.1)
    rescaled = data.assign(x=data.x * 1e-6, y=data.y * 1e9, z=data.z + 1e9)[data.columns[::-1]]
    assert set(bw.learn_structure(rescaled).arcs) == set(NET.graph.arcs)


@pytest.mark.parametrize("options", [{"algorithm": "hc"}, {"algorithm": "mmhc"}, {"score": "bge"}])
def test_other_searches_and_scores_accept_missing_values(data, options):
    graph = bw.learn_structure(mask_cells(data[["x", "y", "z"]], 0.15), **options)
    assert {frozenset(arc) for arc in graph.arcs} >= {frozenset("xy"), frozenset("zy")}


def test_a_latent_factor_is_found():
    true_model = bw.build({"f": bw.normal(0, 1), **{name: bw.normal(3, 1, {"f": 1.5}) for name in "abcd"}})
    data = bw.sample(true_model, 600, seed=0).drop(columns="f")
    net = bw.learn(data, latent={"f": "continuous"}, require=[("f", name) for name in "abc"])
    assert set(net.graph.arcs) == set(true_model.graph.arcs)


def test_the_bootstraps_average_can_be_fitted(data):
    average = bw.bootstrap(data, replicates=10).average()
    assert set(bw.fit(average, data).graph.arcs) == set(NET.graph.arcs)


def test_losses_of_a_continuous_target_match_a_direct_calculation(data):
    stats, labels, log_likelihoods, predicted = (
        pytest.importorskip("scipy.stats"),
        np.arange(1000) % 2,
        *np.empty((2, 1000)),
    )
    for label in (0, 1):
        training, test = data[labels != label], data[labels == label]
        coefficients = np.polyfit(training.y, training.w, 1)
        sd = np.std(training.w - np.polyval(coefficients, training.y), ddof=2)
        predicted[labels == label] = means = np.polyval(coefficients, test.y)
        log_likelihoods[labels == label] = stats.norm(means, sd).logpdf(test.w)
        log_likelihoods[labels == label] += stats.norm(training.y.mean(), training.y.std()).logpdf(test.y)
    result = bw.cross_validate(data, bw.Graph.parse("[y][w|y]"), folds=labels, targets="w")
    assert result.loss == pytest.approx(-log_likelihoods.mean())
    assert result.errors["w"] == pytest.approx(np.sqrt(np.mean((predicted - data.w) ** 2)))
    assert result.correlations["w"] == pytest.approx(np.corrcoef(predicted, data.w)[0, 1])
    assert "w is off by 2" in repr(result)


def test_continuous_columns_that_a_learner_omits_count_in_the_loss(data):
    data, arcs = mask_cells(data, 0.1), [("y", "w")]
    options = {"folds": 3, "targets": ["w", "g", "x"], "given": ["y", "z"]}
    partial_graph = bw.cross_validate(data, lambda _: bw.Graph("yw", arcs), **options)
    full_graph = bw.cross_validate(data, bw.Graph(data.columns, arcs), **options)
    assert (partial_graph.loss, partial_graph.errors) == (
        pytest.approx(full_graph.loss),
        pytest.approx(full_graph.errors),
    )
    assert set(partial_graph.graphs[0].nodes) == set("gxyw")


def test_the_air_pollution_study_gains_from_its_incomplete_rows(capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/air_pollution.py")
    net, naive = example["run_study"](600)
    true_model = example["build_true_network"]().graph
    assert net.graph.distance(true_model) < naive.graph.distance(true_model)
    assert "lowers mortality" in capsys.readouterr().out


def test_a_constant_in_the_training_leaves_the_loss_finite():
    data = pd.DataFrame({"x": np.random.default_rng(0).normal(size=60), "c": [2.5] * 59 + [3.5]})
    folds = np.arange(60) % 2
    log_likelihoods, default_log_likelihoods = (
        bw.cross_validate(data, bw.Graph(["x", "c"]), folds=folds, prior=prior).predictions.log_likelihood
        for prior in (1, None)
    )
    alone = bw.cross_validate(data[["x"]], folds=folds).predictions.log_likelihood
    expected = np.log(1 / 31) - (np.log(2 * np.pi * data.c.var()) + 1 / data.c.var()) / 2
    assert (log_likelihoods - alone)[1::2].tolist() == pytest.approx([0] * 29 + [expected])
    assert (default_log_likelihoods - alone)[59] == pytest.approx(expected)
    assert bw.cross_validate(data, prior=0).loss == np.inf


def test_a_resample_may_have_one_or_no_value_in_a_column():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["x", "y", "rare"])
    data["y"] += 2 * data.x
    data.loc[2:, "rare"] = np.nan
    graphs = [bw.learn_structure(bw.Dataset.read(data).weighted(np.arange(100) >= first)) for first in (1, 2)]
    assert [[set(arc) for arc in graph.arcs] for graph in graphs] == [[{"x", "y"}]] * 2

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from networks import build_grid
from oracle import generate_network

import bayeswatch as bw

NET = build_grid(2)
DATA = bw.sample(NET, 1500, seed=1)
A, B = "g0_0", "g0_1"


def learn_strongest_pair(frame):
    """Return the most correlated pair as a graph, using only pandas."""
    correlations = frame.apply(lambda column: column.cat.codes).corr().abs().stack()
    pair = correlations[correlations < 0.999].idxmax()
    return bw.Graph(pair, [pair])


def test_strengths_and_directions_match_a_direct_calculation():
    graphs = ["[a][b][c|a:b]", bw.Graph("abc", [("a", "c")]), [("c", "a"), ("d", "a")], bw.Graph.parse("[a][b][c|a:b]")]
    actual = bw.arc_strengths(graphs)
    assert actual.arcs == (("a", "c", 1, 2.5 / 4), ("b", "c", 0.5, 1), ("d", "a", 0.25, 1))
    assert actual["c", "a"].direction == 1.5 / 4
    assert actual["a", "b"].strength == 0
    for unknown in ("e", ["a"]):
        with pytest.raises(bw.InvalidEvidence, match="there is no variable"):
            actual[unknown, "c"]
    assert actual.threshold == 0.5
    assert actual.average() == bw.Graph("abcd", [("a", "c")])
    assert len(actual.average(0.3).arcs) == 2
    assert actual.to_frame().shape == (3, 4)
    assert "above 0.5 are significant" in str(actual)
    assert bw.arc_strengths(graphs, equivalent=False)["a", "c"].direction == 3 / 4


def test_averaging_equivalent_graphs_adds_no_collider():
    chains = ["[a][z|a][b|z]", "[b][z|b][a|z]", "[a][b][z|a:b]"]
    assert bw.arc_strengths(chains).average().distance(bw.Graph.parse(chains[0])) == 0


def test_the_weakest_arc_of_a_cycle_is_dropped_or_reversed():
    ab, bc, ca = ("a", "b"), ("b", "c"), ("c", "a")
    graphs = [[ab, bc]] * 3 + [[ab, ca], [bc, ca]] * 2
    assert set(bw.arc_strengths(graphs, equivalent=False).average().arcs) == {ab, bc}
    assert set(bw.arc_strengths([*graphs, [ab, bc, ca[::-1]]], equivalent=False).average().arcs) == {ab, bc, ca[::-1]}


@pytest.mark.parametrize("seed", range(10))
def test_the_threshold_minimises_the_l1_norm_and_any_average_is_acyclic(seed):
    actual = bw.arc_strengths(generate_network(10 * seed + index, size=5) for index in range(7))
    strengths = np.array([actual[x, y].strength for x in actual.nodes for y in actual.nodes if x < y])
    cdf = (strengths <= np.linspace(0, 1, 1000)[:, None]).mean(axis=1)
    best = min(np.unique(cdf), key=lambda level: np.abs(cdf - level).sum())
    assert (strengths <= actual.threshold).mean() == best
    assert len(actual.average(0).arcs) >= len(actual.average().arcs)


def test_bootstrap_finds_the_graph_and_keeps_the_constraints():
    net = build_grid(3)
    data = bw.sample(net, 20_000, seed=1)
    assert bw.bootstrap(data, replicates=15).average().distance(net.graph) == 0
    average = bw.bootstrap(DATA, "hc", replicates=9, require=iter([(B, A)])).average()
    assert (B, A) in average.fixed


def test_counted_rows_are_resampled_as_cases():
    counted, sizes = DATA.value_counts().reset_index(), []

    def record_sample(frame):
        sizes.append((len(frame), frame[A].cat.codes.mean()))
        return bw.Graph(frame.columns)

    bw.bootstrap(counted, record_sample, weights="count", replicates=60)
    rows, fractions = np.array(sizes).T
    fraction = DATA[A].cat.codes.mean()
    assert set(rows) == {1500}
    assert fractions.std() == pytest.approx(np.sqrt(fraction * (1 - fraction) / 1500), rel=0.3)
    by_count = bw.cross_validate(counted, NET.graph, weights="count")
    assert [fold.cases for fold in by_count.folds] == [150] * 10
    assert by_count.loss == pytest.approx(bw.cross_validate(DATA, NET.graph).loss, abs=0.01)


def test_executors_give_identical_results(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)  # Workers import this file for its learner.
    incomplete = DATA[:300].mask(np.random.default_rng(0).random((300, 4)) < 0.1)

    def generate_results(executor):
        for data, learner in [(DATA[:100], "hc"), (DATA[:100], learn_strongest_pair), (incomplete, "hc")]:
            yield bw.bootstrap(data, learner, replicates=4, seed=3, executor=executor)
            result = bw.cross_validate(data, learner, folds=3, targets=A, seed=3, executor=executor)
            yield result.graphs, result.loss, result.predictions.to_csv()

    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2, spawn) as processes:
        assert list(generate_results(None)) == list(generate_results(threads)) == list(generate_results(processes))
        with pytest.raises(bw.InvalidEvidence, match="module level"):
            bw.bootstrap(DATA, lambda _: NET.graph, replicates=2, executor=processes)


def test_losses_match_a_direct_calculation():
    data = pd.DataFrame({"x": list("aaabab"), "y": [*"uuvvu", None]})
    result = bw.cross_validate(data[:5], bw.Graph(["x"]), folds=5, targets="x")
    assert result.loss == pytest.approx(-(4 * np.log(3.5 / 5) + np.log(0.5 / 5)) / 5)
    assert result.errors == {"x": 0.2}
    assert result.predictions["x=a"].tolist() == pytest.approx([0.7, 0.7, 0.7, 0.9, 0.7])
    assert "x is wrong in 20%" in str(result)
    by_label = bw.cross_validate(data, bw.Graph("xy"), folds=[0, 0, 1, 1, 2, 2], targets="y")
    assert by_label.predictions["fold"].tolist() == [0, 0, 1, 1, 2, 2]
    assert by_label.errors == {"y": 4 / 5}


def test_predictions_use_only_what_is_given():
    result = bw.cross_validate(DATA, NET.graph, folds=2, targets=B, given=bw.Graph.parents)
    first = result.predictions.query("fold == 0")
    expected = result.folds[0].network.table(B)[DATA[A].cat.codes[first.index]]
    np.testing.assert_allclose(first.filter(like="="), expected)


def test_results_survive_pickling():
    strengths, result = bw.bootstrap(DATA, "hc", replicates=3), bw.cross_validate(DATA, "hc", folds=2, targets=A)
    expected = strengths[A, B]
    strengths_copy, result_copy = pickle.loads(pickle.dumps((strengths, result)))
    assert (strengths_copy, strengths_copy[A, B]) == (strengths, expected)
    assert (str(result_copy), result_copy.folds) == (str(result), result.folds)
    pd.testing.assert_frame_equal(result_copy.predictions, result.predictions)


def test_leaving_columns_out_does_not_lower_the_loss():
    assert bw.cross_validate(DATA, folds=3).loss < bw.cross_validate(DATA, learn_strongest_pair, folds=3).loss


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bw.arc_strengths([]), "no graphs"),
        (lambda: bw.arc_strengths(NET.graph), "list of graphs"),
        (lambda: bw.arc_strengths([NET]).average(50), "from 0 to 1"),
        (lambda: bw.bootstrap(DATA, replicates=0), "replicates must be"),
        (lambda: bw.bootstrap(DATA, max_parent=1), "did you mean 'max_parents'"),
        (lambda: bw.bootstrap(DATA, learn_strongest_pair, score="bic"), "your learner would not get"),
        (lambda: bw.bootstrap(DATA, len), "must return a Graph, got int"),
        (lambda: bw.bootstrap(DATA, executor=4), "executor must be"),
        (lambda: bw.bootstrap(DATA, learn_strongest_pair, weights=[0.5] * 1500), "must be integers"),
        (lambda: bw.bootstrap(DATA.assign(surname=[f"p{row}" for row in range(1500)])), r"ignore=\['surname'\]"),
        (lambda: bw.cross_validate(DATA[:3]), "10 folds are more than the 3 cases"),
        (lambda: bw.cross_validate(DATA, folds=[1, 2]), "each of the 1,500 rows"),
        (lambda: bw.cross_validate(DATA, targets="G0_0"), "did you mean 'g0_0'"),
    ],
)
def test_invalid_options_are_named_in_the_error(call, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        call()

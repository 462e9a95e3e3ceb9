"""Scores, tests and searches on continuous and mixed columns."""

import json
import math
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeswatch as bw
from bayeswatch.learning.independence.registry import resolve_test
from bayeswatch.learning.scores.base import toggle_parent
from bayeswatch.learning.scores.registry import resolve_score
from bayeswatch.model.variable import Variable

TABLES = ["gaussian_test", "clgaussian_test", "marks"]
SEARCHES = ["auto", "hc", "tabu", "pc", "hiton", "mmhc", "chow-liu", "naive", "tan"]
MIXED = bw.Graph.parse("[g][h|g][a][b|a:g][c|b][d|a:c:h]")


def generate_mixed(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(4, rows))
    g = rng.integers(3, size=rows)
    h = rng.random(rows) < np.array([0.2, 0.5, 0.8])[g]
    b = np.array([0.5, 1, 1.5])[g] * noise[0] + g + noise[1]
    c = 0.8 * b + noise[2]
    d = noise[0] + c * (1 + h) + noise[3] * (1 + h)
    return pd.DataFrame({"g": g, "h": h, "a": noise[0], "b": b, "c": c, "d": d})


def generate_gaussian(rows=1500, seed=0):
    return generate_mixed(rows, seed)[["a", "b", "c", "d"]]


def run_search(data, algorithm, **options):
    target = {"target": data.columns[0]} if algorithm in ("naive", "tan") else {}
    return bw.learn_structure(data, algorithm, **target, **options)


def get_skeleton(graph):
    return set(map(frozenset, graph.arcs))


def fit_least_squares(data, child, parents):
    """Return a function that predicts the mean of rows, and the residual standard deviation."""
    slopes, (squares,), *_ = np.linalg.lstsq(np.c_[np.ones(len(data)), data[parents]], data[child])
    return lambda rows: slopes[0] + rows[parents] @ slopes[1:], math.sqrt(squares / (len(data) - len(slopes)))


def score_family(score, data, child, parents):
    data = bw.Dataset.read(data)
    return (
        resolve_score(score)
        .on(data)
        .family(data.get_column_index(child), tuple(sorted(map(data.get_column_index, parents))))
    )


@pytest.mark.parametrize("name", TABLES)
def test_scores_tests_and_the_default_search_match_bnlearn(corpus, name):
    expected = json.loads((corpus / "tables" / "expected.json").read_text())[name]
    data = bw.Dataset.read(corpus / "tables" / f"{name}.csv.gz")
    graph = bw.Graph(data.names, map(tuple, expected["graph"]))
    for score, value in expected["scores"].items():
        assert bw.score(graph, data, score.split("-")[0]) == pytest.approx(value, rel=1e-12)
    for case in expected["tests"]:
        actual = bw.independence_test(data, case["x"], case["y"], case["given"], test=case["test"].split("-")[0])
        assert (actual.statistic, actual.p) == pytest.approx((case["statistic"], case["p"]), rel=1e-9)
    actual = bw.learn_structure(data)
    assert bw.score(actual, data) > expected["tabu_bic"] - 1e-6
    assert actual.distance(graph) == 0


def test_likelihoods_are_those_of_least_squares_in_each_configuration():
    data, other = generate_mixed(400), generate_mixed(200, seed=1)
    training = held_out = 0
    for state, rows in data.groupby("h"):
        (mean, sd), test_rows = fit_least_squares(rows, "d", ["a", "c"]), other[other.h == state]
        training += stats.norm.logpdf(rows.d, mean(rows), sd).sum()
        held_out += stats.norm.logpdf(test_rows.d, mean(test_rows), sd).sum()
    assert score_family("loglik", data, "d", "ach") == pytest.approx(training)
    assert score_family("bic", data, "d", "ach") == pytest.approx(training - 8 * math.log(400) / 2)
    assert score_family(bw.scores.HeldOut(other), data, "d", "ach") == pytest.approx(held_out)
    assert bw.learn_structure(generate_mixed(), score=bw.scores.HeldOut(generate_mixed(seed=1)), max_parents=3).parents(
        "d"
    ) == tuple("hac")


@pytest.mark.parametrize("prior", [1, 5])
def test_bge_of_one_column_is_the_product_of_posterior_predictives(prior):
    data, total = generate_mixed(60), 0
    for _, values in data.groupby("g").b:
        mean, weight, df, squares = data.b.mean(), prior, 3, prior / (prior + 1)
        for value in values:
            total += stats.t.logpdf(value, df, mean, math.sqrt(squares * (weight + 1) / (weight * df)))
            squares += weight / (weight + 1) * (value - mean) ** 2
            mean, weight, df = mean + (value - mean) / (weight + 1), weight + 1, df + 1
    assert score_family(bw.scores.BGe(prior), data, "b", "g") == pytest.approx(total)


@pytest.mark.parametrize("name", ["bic", "bge", "held-out"])
def test_toggled_scores_equal_single_family_scores(name):
    data = bw.Dataset.read(generate_mixed(300))
    score = bw.scores.HeldOut(generate_mixed(100, seed=1)) if name == "held-out" else resolve_score(name)
    for parents in [(), (0,), (2, 4), (0, 1, 2, 3)]:
        expected = [score.on(data).family(5, toggle_parent(parents, other, 5)) for other in range(6)]
        assert score.on(data).toggled(5, parents, np.arange(6)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("generate_data", "rows"), [(generate_gaussian, 400), (generate_gaussian, 6000), (generate_mixed, 400)]
)
def test_tests_in_a_batch_equal_single_ones_on_their_complete_rows(generate_data, rows):
    frame = generate_data(rows)
    frame = frame.mask((np.random.default_rng(0).random(frame.shape) < 0.1) & frame.columns.isin(["g", "a", "d"]))
    data = bw.Dataset.read(frame)
    tester, columns = resolve_test(None)(data), np.arange(len(data.names))
    for x in columns.tolist():
        others = columns[columns != x]
        sets = np.array(list(combinations(others, 2)))
        actual = tester.outcomes(x, others, sets)
        for row, index in np.ndindex(actual.p.shape):
            names = [data.names[column] for column in (x, others[index], *sets[row])]
            if len(set(names)) < 4:
                assert not actual.is_informative[row, index]
            elif generate_data is generate_gaussian or {"g", "h"} & set(names):
                single = bw.independence_test(frame[names].dropna(), *names[:2], names[2:])
                batched = [array[row, index] for array in actual[:4]]
                assert batched == pytest.approx([single.p, single.statistic, single.df, single.cases], abs=1e-8)


def test_correlation_with_missing_values_treats_weights_as_row_counts():
    rng = np.random.default_rng(0)
    frame, weights = generate_gaussian(60).mask(rng.random((60, 4)) < 0.15), rng.integers(3, size=60)
    weighted = bw.independence_test(frame, "a", "c", "b", weights=weights)
    repeated = bw.independence_test(frame.iloc[np.arange(60).repeat(weights), :3].dropna(), "a", "c", "b")
    assert vars(weighted) == pytest.approx(vars(repeated))


def test_a_mixed_test_is_the_ratio_of_two_likelihoods():
    data = generate_mixed(500)
    for other, members, df in [("g", "a", 6), ("g", "ah", 12), ("c", "ag", 3)]:
        actual = bw.independence_test(data, "d", other, list(members))
        ratio = score_family("loglik", data, "d", members + other) - score_family("loglik", data, "d", members)
        assert (actual.statistic, actual.df) == pytest.approx((2 * ratio, df))


@pytest.mark.parametrize(("other", "conditioning_set"), [(1, (0, 3)), (4, (0, 1, 3))])
def test_mixed_tests_keep_their_significance_level_in_small_configurations(other, conditioning_set):
    rng, variables, p = np.random.default_rng(0), [Variable(name, ("x", "y", "z")) for name in "gh"], []
    for _ in range(600):
        data = bw.Dataset(variables, rng.integers(3, size=(2, 70)), continuous="abc", numbers=rng.normal(size=(3, 70)))
        p.append(resolve_test("mi")(data).outcomes(2, np.array([other]), np.array([conditioning_set])).p[0, 0])
    assert 0.025 < np.mean(np.array(p) < 0.05) < 0.08


@pytest.mark.parametrize("algorithm", SEARCHES)
def test_every_search_works_on_mixed_data(algorithm):
    data = generate_mixed()
    graph = run_search(data, algorithm)
    assert not [(parent, child) for parent, child in graph.arcs if parent in "abcd" and child in "gh"]
    if algorithm in ("auto", "tabu", "pc", "hiton"):
        assert get_skeleton(graph) == get_skeleton(MIXED)
    assert bw.score(graph, data) > bw.score(bw.Graph(data.columns), data)


@pytest.mark.parametrize(("rows", "seed"), [(3000, 1), (2000, 0)])
def test_the_default_search_exchanges_proxies_for_the_true_parents(rows, seed):
    net = bw.example("waste")
    assert bw.learn_structure(bw.sample(net, rows, seed=seed)).distance(net.graph) == 0


def test_local_learning_on_mixed_data():
    data = generate_mixed(4000)
    for name in MIXED.nodes:
        assert {*bw.neighbours(data, name, alpha=0.01)} == {*MIXED.parents(name), *MIXED.children(name)}
    assert bw.markov_blanket(data, "a", alpha=0.01) == ("g", "h", "b", "c", "d")


@pytest.mark.parametrize("generate_data", [generate_gaussian, generate_mixed])
@pytest.mark.parametrize("algorithm", SEARCHES)
def test_scales_offsets_and_the_order_of_columns_change_no_graph(algorithm, generate_data):
    data = generate_data()
    rescaled = data.assign(a=data.a * 1e-6, b=data.b * 1e9, c=data.c + 1e9, d=data.d * 1e-3 - 1e5)
    assert {*run_search(rescaled[[data.columns[0], *data.columns[:0:-1]]], algorithm).arcs} == {
        *run_search(data, algorithm).arcs
    }


def test_weights_equal_repeated_rows():
    data, weights = generate_mixed(400), np.random.default_rng(0).integers(4, size=400)
    repeated = data.loc[data.index.repeat(weights)]
    for score in ("bic", "bge", bw.scores.HeldOut(generate_mixed(50, seed=1))):
        assert bw.score(MIXED, data, score, weights=weights) == pytest.approx(bw.score(MIXED, repeated, score))
    for x, y, *members in ("acb", "cgb", "cagb", "ghb"):
        actual = bw.independence_test(data, x, y, members, weights=weights)
        assert actual.p == pytest.approx(bw.independence_test(repeated, x, y, members).p)


def test_arcs_from_continuous_to_discrete_are_rejected_with_a_hint():
    data = generate_mixed(100)
    for options in ({"require": [("a", "g")]}, {"tiers": [["a"], ["g"]]}, {"start": bw.Graph.parse("[a][g|a]")}):
        with pytest.raises(bw.InvalidNetwork, match="bin 'a'"):
            bw.learn_structure(data, **options)
    with pytest.raises(bw.InvalidNetwork, match="bin 'a'"):
        bw.score(bw.Graph.parse("[a][g|a]"), data)


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"score": "k2"}, "'bge'"),
        ({"score": "bdeu"}, "'bge'"),
        ({"test": "x2"}, "'mi'"),
        ({"test": "cor"}, "continuous="),
    ],
)
def test_a_score_or_test_for_other_types_names_one_that_fits(options, hint):
    with pytest.raises(bw.InvalidData, match=hint):
        bw.learn_structure(generate_mixed(100), "mmhc", **options)


@pytest.mark.parametrize("generate_data", [generate_gaussian, generate_mixed])
@pytest.mark.parametrize("options", [{}, {"score": "bge"}, {"algorithm": "pc"}, {"algorithm": "chow-liu"}])
def test_constant_columns_get_no_arcs(generate_data, options):
    data = generate_data(500)
    data["c"] *= 1e-3
    padded = data.assign(same=0.1, rounded=np.where(data.a > 0, 0.1 + 0.2, 0.3))
    assert get_skeleton(bw.learn_structure(padded, **options)) == get_skeleton(bw.learn_structure(data, **options))


@pytest.mark.parametrize("algorithm", ["auto", "hc", "pc", "hiton"])
def test_collinear_columns_are_linked_to_their_sources(algorithm):
    data = generate_gaussian(500)
    graph = bw.learn_structure(data.assign(fahrenheit=1.8 * data.a + 32, total=data.b + data.c), algorithm)
    assert {"a", "fahrenheit"} in get_skeleton(graph)
    assert not graph.d_separated("total", "b")
    assert not graph.d_separated("a", "d")


def test_rare_states_and_spurious_exact_fits_change_no_arc():
    data = generate_mixed()
    data.loc[:0, "g"], data.loc[1:2, "g"], data.loc[1:2, "a"] = 3, 4, 0.25
    assert math.isfinite(bw.score(MIXED, data))
    assert score_family("loglik", data, "a", "g") < score_family("loglik", data, "a", "") + 5
    assert "g" in bw.learn_structure(data).parents("b")
    assert bw.independence_test(data, "b", "g", "a").df == 6


def test_a_value_that_one_state_fixes_is_a_dependence():
    data = generate_mixed(300).assign(dose=lambda rows: np.random.default_rng(5).normal(size=300) * rows.h)
    assert bw.learn_structure(data).parents("dose") == ("h",)
    assert bw.neighbours(data, "dose", alpha=0.001) == ("h",)


@pytest.mark.parametrize("algorithm", ["auto", "pc"])
@pytest.mark.parametrize("rows", [1, 2, 3, 6])
def test_fewer_rows_than_columns(rows, algorithm):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 8)), columns=list("abcdefgh"))
    graph = bw.learn_structure(data, algorithm)
    assert max(len(graph.parents(node)) for node in graph.nodes) <= max(0, rows - 2)
    assert math.isfinite(bw.score(graph, data))


def test_empty_and_infinite_columns_are_named():
    data = generate_gaussian(100)
    with pytest.raises(bw.InvalidData, match="no values in 'e'"):
        bw.learn_structure(data.assign(e=np.nan))
    assert "e" not in bw.neighbours(data.assign(e=np.nan), "a", continuous=["e"])
    data.loc[3, "b"] = np.inf
    for algorithm in ("hc", "pc"):
        with pytest.raises(bw.InvalidData, match="'b'"):
            bw.learn_structure(data, algorithm)


@pytest.mark.parametrize("algorithm", ["pc", "hiton"])
def test_many_neighbours_are_separated_stepwise(algorithm):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20_000, 30))).add_prefix("cause")
    x, y = data.sum(axis=1).to_numpy() + 4 * rng.normal(size=(2, 20_000))
    graph = bw.learn_structure(data.assign(x=x, y=y), algorithm, alpha=1e-4)
    assert {*graph.arcs} == {(cause, effect) for cause in data for effect in "xy"}


def test_neighbours_in_a_wide_table_leave_out_a_grandchild():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1500, 5000))).add_prefix("g")
    noise = rng.normal(size=(3, 1500))
    trait = data.g7 + data.g4000 + noise[0]
    child = trait + 2 * data.g9 + noise[1]
    data = data.assign(trait=trait, child=child, grandchild=child + data.g9 + noise[2])
    assert bw.neighbours(data, "trait", alpha=1e-5) == ("g7", "g4000", "child")
    assert bw.markov_blanket(data, "trait", alpha=1e-5) == ("g7", "g9", "g4000", "child")


def test_the_study_of_traits_and_genes_finds_the_confounder_and_the_direct_effects(capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/traits_and_genes.py")
    net, (correlation, direct_effect), effects = example["run_study"](500, 3)
    assert {"height", "blight"} <= {*net.parents("yield")}
    assert correlation > 0.1
    assert direct_effect == pytest.approx(-0.3, abs=0.05)
    assert effects["height"] == pytest.approx((6, 3.6), abs=0.6)
    assert effects["yield"] == pytest.approx((0.55, 0), abs=0.1)
    assert "18 of the 18 true arcs" in capsys.readouterr().out


@pytest.mark.parametrize("slope", [1, 3])
def test_discrete_effects_are_independent_given_their_continuous_cause(slope):
    rng, p = np.random.default_rng(0), []
    for _ in range(60):
        age, *noise = rng.normal(size=(3, 600))
        data = pd.DataFrame({"age": age, "a": slope * age > noise[0], "b": slope * age > noise[1]})
        p.append(bw.independence_test(data, "a", "b", "age").p)
    assert np.mean(np.array(p) < 0.05) < 0.15


def test_discrete_pair_given_a_continuous_variable_uses_logistic_regression():
    linear_model = pytest.importorskip("sklearn.linear_model")
    data = generate_mixed(800)

    def compute_log_likelihood(terms):
        fitted = linear_model.LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(terms, data.h)
        return fitted.predict_log_proba(terms)[np.arange(len(data)), data.h.astype(int)].sum()

    null_terms, states = np.c_[data.b, data.b**2], np.eye(3)[data.g, 1:]
    ratio = compute_log_likelihood(np.c_[null_terms, states, states * null_terms[:, :1]]) - compute_log_likelihood(
        null_terms
    )
    for names, frame in [("gh", data), ("hg", data.assign(b=1e9 + 1e3 * data.b))]:
        actual = bw.independence_test(frame, *names, "b")
        assert (actual.statistic, actual.df) == pytest.approx((2 * ratio, 4), rel=1e-5)

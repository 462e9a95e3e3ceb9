from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from networks import YES_NO, build_ab_and_c, build_sprinkler
from oracle import compute_marginal, enumerate_joint, generate_network

import bayeswatch as bw
from bayeswatch.learning.parameters.em import e_step

AB = bw.Graph.parse("[A][B|A]")
FOUR_CASES = pd.DataFrame({"A": list("xxxy"), "B": list("uuvv")})


def mask_cells(cases, fraction, seed=0):
    return cases.mask(np.random.default_rng(seed).random(cases.shape) < fraction)


def assert_same_tables(first, second, atol=1e-12):
    for name in first.variables:
        np.testing.assert_allclose(first.table(name), second.table(name), atol=atol, err_msg=name)


def build_rule_network(width=2):
    causes = {f"c{index}": bw.prior({"yes": 0.1, "no": 0.9}) for index in range(width)}
    return bw.build(
        {
            **causes,
            "any": bw.any_of(dict.fromkeys(causes, "yes"), YES_NO),
            "ill": bw.dependency([({"c0": ["yes"]}, {"relative_risk": 3})], {"yes": 0.2, "no": 0.8}),
            "test": bw.diagnostic_test({"ill": "yes"}, 0.9, 0.8, YES_NO),
        },
        {"c0": bw.Monitor([bw.detectors.InterQuartileRange(c=3)])},
        description="A clinic",
    )


def test_maximum_likelihood_and_the_dirichlet_prior():
    np.testing.assert_allclose(bw.fit(AB, FOUR_CASES, prior=0).table("B"), [[2 / 3, 1 / 3], [0, 1]])
    net = bw.fit(AB, FOUR_CASES, prior=4)
    np.testing.assert_allclose(net.table("B"), [[3 / 5, 2 / 5], [1 / 3, 2 / 3]])
    np.testing.assert_allclose(net.node("B").counts, [5, 3])
    assert net.convergence is None


@pytest.mark.parametrize("states", [2, 4, 7, 140])
def test_counts_equal_a_cross_tabulation(states):
    codes = np.random.default_rng(states).integers(states, size=(3, 9001))
    cases = pd.DataFrame(
        {name: pd.Categorical(column, range(states)) for name, column in zip("abc", codes, strict=True)}
    )
    counts = np.zeros((states,) * 3)
    np.add.at(counts, tuple(codes), 1)
    net = bw.fit(bw.Graph.parse("[a][b][c|a:b]"), cases, prior=0)
    np.testing.assert_allclose(net.table("c") * net.node("c").counts[..., None], counts, atol=1e-9)


@pytest.mark.parametrize("states", [["b", "a"], ["NA", "None"], ["x", "", " "], [2, 1]])
def test_the_categorical_fast_path_equals_the_general_reader(states):
    cases = pd.DataFrame({"A": pd.Categorical([*states, None], states), "B": "u"}).astype({"B": "category"})
    assert bw.fit(AB, cases) == bw.fit(AB, bw.Dataset.read(cases))


def test_unobserved_parent_states_get_a_uniform_row():
    cases = FOUR_CASES.assign(A=pd.Categorical(FOUR_CASES.A, list("xyz")))
    np.testing.assert_allclose(bw.fit(AB, cases, prior=0).table("B")[2], [0.5, 0.5])


@pytest.mark.parametrize("fraction", [0, 0.3])
def test_weights_equal_repeated_rows(fraction):
    cases, graph = mask_cells(bw.sample(build_sprinkler(), 200, seed=1), fraction), build_sprinkler().graph
    repeats = np.random.default_rng(0).integers(4, size=200)
    expected = bw.fit(graph, cases.loc[cases.index.repeat(repeats)])
    assert_same_tables(bw.fit(graph, cases, weights=repeats), expected, 1e-9)
    assert_same_tables(bw.fit(graph, cases.assign(n=repeats), weights="n"), expected, 1e-9)
    assert_same_tables(bw.fit(graph, bw.Dataset.read(cases).weighted(repeats)), expected, 1e-9)


def test_expert_weight_is_the_pseudocount_of_each_cpt_row():
    cases = pd.DataFrame({"A": [0, 0, 1], "B": [1, 1, 1]})
    net = bw.fit(build_ab_and_c(), cases, expert_weight=10, fixed=["A"])
    np.testing.assert_allclose(net.table("B"), [[9 / 12, 3 / 12], [2 / 11, 9 / 11]])
    assert net.table("A").tolist() == [0.3, 0.7]
    assert (net.table("C").tolist(), net.node("C").counts) == ([0.5, 0.5], 10)
    with pytest.raises(bw.InvalidEvidence, match="expert_weight"):
        bw.fit(build_ab_and_c(), cases)


@pytest.mark.parametrize("seed", range(6))
def test_an_iteration_equals_enumeration(seed, strategy):
    net = generate_network(seed, size=6)
    cases = mask_cells(bw.sample(net, 30, seed=seed), 0.4, seed)
    expected = {name: 2 * net.table(name) for name in net.variables}
    for _, row in cases.iterrows():
        evidence = row.dropna().to_dict()
        joint = enumerate_joint(net, evidence)
        for name in net.variables:
            if evidence.keys() & {name, *net.graph.descendants(name)}:
                family = compute_marginal(net, joint, *net.parents(name), name)
                expected[name] += family / family.sum()
    fitted = bw.fit(net, cases, expert_weight=2, start=net, max_iterations=1, tolerance=0)
    for name, counts in expected.items():
        np.testing.assert_allclose(fitted.table(name), counts / counts.sum(-1, keepdims=True), atol=1e-12)


@pytest.mark.parametrize("prior", [0, 1, 20])
@pytest.mark.parametrize("seed", range(5))
def test_em_never_lowers_its_objective(seed, prior):
    net = generate_network(seed)
    cases = mask_cells(bw.sample(net, 300, seed=seed), 0.4, seed)
    fitted = bw.fit(net.graph, cases, prior=prior, max_iterations=60, tolerance=0)
    assert np.diff(fitted.convergence.objectives).min() > -1e-9
    assert fitted.convergence.log_likelihood == pytest.approx(bw.log_likelihood(fitted, cases).sum(), abs=0.01)


def test_em_matches_the_closed_form_for_an_incomplete_parent():
    cases = pd.DataFrame({"A": [*"xxxyyy", None, None, None], "B": list("uuvuvvuuu")})
    joint = np.array([[2, 1], [1, 2]]) / 3 * [6 / 9, 3 / 9]
    net = bw.fit(AB, cases, prior=0)
    np.testing.assert_allclose(net.table("A")[:, None] * net.table("B"), joint, atol=1e-5)


def test_alarms_marginals_are_recovered_with_30_percent_missing(corpus):
    net = bw.load(corpus / "networks/alarm.bif.gz")
    fitted = bw.fit(net.graph, mask_cells(bw.sample(net, 10_000, seed=1), 0.3))
    expected, actual = bw.query(net), bw.query(fitted)
    assert (
        max(abs(expected[name][state] - actual[name][state]) for name in net.variables for state in net.states(name))
        < 0.015
    )
    assert fitted.convergence.converged
    assert np.diff(fitted.convergence.objectives).min() > -1e-7


def test_integers_that_arrive_as_floats_lose_no_row():
    cases = mask_cells(bw.sample(build_sprinkler(), 1000, seed=2).astype(int), 0.1)
    net = bw.fit(build_sprinkler().graph, cases, prior=0)
    assert net.states("C") == ("0", "1")
    assert net.node("C").counts == pytest.approx(cases.notna().any(axis=1).sum())


def test_44_parents_are_too_complex():
    parents = [f"p{index}" for index in range(44)]
    graph = bw.Graph([*parents, "y"], [(parent, "y") for parent in parents])
    with pytest.raises(bw.TooComplex, match="'y'"):
        bw.fit(graph, pd.DataFrame({name: [0, 1] for name in graph.nodes}))


@pytest.mark.parametrize("seed", range(3))
def test_a_latent_class_is_recovered_repeatably(seed):
    children = {name: bw.table(YES_NO, ["h"], [[0.9, 0.1], [0.15, 0.85]]) for name in "abc"}
    true_net = bw.build({"h": bw.prior({0: 0.2, 1: 0.8}), **children})
    cases = bw.sample(true_net, 20_000, seed=seed).drop(columns="h")
    net = bw.fit(true_net.graph, cases, latent={"h": 2}, seed=seed)
    order = np.argsort(net.table("h"))
    np.testing.assert_allclose(net.table("h")[order], [0.2, 0.8], atol=0.02)
    np.testing.assert_allclose(net.table("a")[order], true_net.table("a"), atol=0.02)
    assert len(net.convergence.runs) == 9
    assert net == bw.fit(true_net.graph, cases[["c", "a", "b"]], latent={"h": 2}, seed=seed)


def test_constant_and_equal_columns_are_fitted_and_empty_ones_named():
    assert bw.fit(AB, FOUR_CASES.assign(A="x"), prior=0).table("B").tolist() == [[0.5, 0.5]]
    assert bw.fit(AB, FOUR_CASES.assign(B=FOUR_CASES.A), prior=0).table("B").tolist() == [[1, 0], [0, 1]]
    with pytest.raises(bw.InvalidData, match="no values in 'B'"):
        bw.fit(AB, FOUR_CASES.assign(B=None))


def test_every_executor_and_thread_count_gives_identical_results(monkeypatch):
    monkeypatch.setattr(e_step, "_CHUNK_ROWS", 100)
    net = generate_network(3)
    cases = mask_cells(bw.sample(net, 500, seed=0), 0.3)
    options = {"max_iterations": 5, "tolerance": 0}
    expected = bw.fit(net.graph, cases, **options)
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            assert bw.fit(net.graph, cases, executor=executor, **options) == expected
    monkeypatch.setattr(bw.limits, "THREADS", 1)
    assert bw.fit(net.graph, cases, **options) == expected


def test_non_convergence_is_reported_with_a_warning():
    with pytest.warns(UserWarning, match="not converged after 2 iterations"):
        net = bw.fit(
            build_sprinkler().graph, mask_cells(bw.sample(build_sprinkler(), 200, seed=0), 0.5), max_iterations=2
        )
    assert not net.convergence.converged


@pytest.mark.parametrize("fraction", [0, 0.2])
@pytest.mark.parametrize("width", [2, 40])
def test_rules_and_monitors_are_kept_and_statistics_become_tables(width, fraction, tmp_path):
    net = build_rule_network(width)
    fitted = bw.fit(net, mask_cells(bw.sample(net, 300, seed=0), fraction), expert_weight=5)
    assert fitted.node("any").rule is net.node("any").rule
    assert (fitted.monitors, fitted.description) == (net.monitors, net.description)
    assert fitted.node("ill").rule is fitted.node("test").rule is None
    assert fitted.node("ill").counts.sum() > 250
    bw.save(fitted, tmp_path / "net.yaml")
    assert bw.load(tmp_path / "net.yaml") == fitted


def test_a_fixed_dependency_keeps_its_table_in_a_file(tmp_path):
    fitted = bw.fit(build_rule_network(), pd.DataFrame({"c0": ["yes"] * 9}), expert_weight=1, fixed="ill")
    bw.save(fitted, tmp_path / "net.json")
    np.testing.assert_array_equal(bw.load(tmp_path / "net.json").table("ill"), build_rule_network().table("ill"))


@pytest.mark.parametrize("ill", ["yes", None])
@pytest.mark.parametrize("width", [2, 40])
def test_a_row_that_violates_a_rule_is_named(width, ill, tmp_path):
    cases = bw.sample(build_rule_network(width), 20, seed=0)
    cases.loc[12, ["c1", "any", "ill"]] = ["yes", "no", ill]
    with pytest.raises(bw.ImpossibleEvidence, match="row 12 ") as error:
        bw.fit(build_rule_network(width), cases, expert_weight=1)
    assert set(error.value.conflict) == {"c1", "any"}
    cases.to_csv(tmp_path / "cases.csv", index=False)
    with pytest.raises(bw.ImpossibleEvidence, match="line 14 "):
        bw.fit(build_rule_network(width), tmp_path / "cases.csv", expert_weight=1)
    assert bw.fit(build_rule_network(width), cases, expert_weight=1, weights=cases.index != 12).node(
        "c1"
    ).counts == pytest.approx(20)


def test_data_overrules_an_experts_zero():
    net = bw.build({"A": bw.prior({"x": 0.5, "y": 0.5}), "B": bw.table(["u", "v"], ["A"], [[1, 0], [1, 0]])})
    fitted = bw.fit(net, pd.DataFrame({"B": ["v", "v"]}), expert_weight=1)
    assert bw.query(fitted, "B")["B"]["v"] > 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": -1}, "prior must"),
        ({"latent": {"AA": 2}}, "did you mean 'A'"),
        ({"latent": ["A"]}, "latent must map"),
        ({"fixed": ["A"]}, "need a network"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"wieghts": "n"}, "did you mean 'weights'"),
    ],
)
def test_invalid_options_are_named_in_the_error(options, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        bw.fit(AB, FOUR_CASES, **options)

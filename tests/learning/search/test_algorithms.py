from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
from networks import build_grid

import bayeswatch as bw


def build_oracle_case(seed):
    """Return a generator, a topological order, a random graph, a frame with its columns, and a d-separation test."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(list("abcdefghi")[: 5 + seed % 5]).tolist()
    truth = bw.Graph(sorted(order), [pair for pair in combinations(order, 2) if rng.random() < 0.35])
    data = pd.DataFrame({name: [0, 1] for name in truth.nodes})
    return rng, order, truth, data, lambda _, x, y, conditioning_set: float(truth.d_separated(x, y, conditioning_set))


@pytest.mark.parametrize("algorithm", ["pc", "hiton"])
@pytest.mark.parametrize("seed", range(60))
def test_an_oracle_gives_the_true_class_with_and_without_constraints(seed, algorithm):
    rng, order, truth, data, oracle = build_oracle_case(seed)
    assert bw.learn_structure(data, algorithm, test=oracle).equivalence_class() == truth.equivalence_class()

    require = [arc for arc in truth.arcs if rng.random() < 0.15]
    forbid = [pair for pair in permutations(order, 2) if pair not in truth.arcs and rng.random() < 0.3]
    tiers = [order[:2], order[-2:]] if seed % 2 else [[], []]
    fixed = [
        (a, b) for a, b in truth.arcs if (a, b) in require or (b, a) in forbid or (a in tiers[0] and b in tiers[1])
    ]
    actual = bw.learn_structure(data, algorithm, test=oracle, require=require, forbid=forbid, tiers=tiers)
    assert actual.equivalence_class() == bw.Graph(truth.nodes, truth.arcs, fixed=fixed).equivalence_class()


@pytest.mark.parametrize("seed", range(30))
def test_an_oracle_gives_true_neighbours_and_blankets(seed):
    _, _, truth, data, oracle = build_oracle_case(seed)
    for node in truth.nodes:
        assert set(bw.neighbours(data, node, test=oracle)) == {*truth.parents(node), *truth.children(node)}
        assert bw.markov_blanket(data, node, test=oracle) == truth.markov_blanket(node)


@pytest.mark.parametrize("algorithm", ["pc", "hiton"])
@pytest.mark.parametrize("seed", range(40))
def test_inconsistent_tests_give_a_graph_within_the_constraints(seed, algorithm):
    rng, order, _, data, _ = build_oracle_case(seed)
    forbid = [pair for pair in permutations(order, 2) if rng.random() < 0.4 * (seed % 2)]
    actual = bw.learn_structure(data, algorithm, test=lambda *_: float(rng.random() < 0.05), forbid=forbid)
    assert actual.arcs
    assert not set(actual.arcs) & set(forbid)


def sample_small_data(seed):
    return bw.Dataset.read(bw.sample(build_grid(2, states=3, seed=seed), 800, seed=seed))


def enumerate_graphs(names):
    pairs = list(combinations(names, 2))
    for directions in product([0, 1, -1], repeat=len(pairs)):
        try:
            yield bw.Graph(
                names, [pair[::direction] for pair, direction in zip(pairs, directions, strict=True) if direction]
            )
        except bw.InvalidNetwork:
            continue


@pytest.mark.parametrize("seed", range(8))
def test_searches_match_enumeration_on_four_nodes(seed):
    data, rng = sample_small_data(seed), np.random.default_rng(seed)
    forbid = [pair for pair in permutations(data.names, 2) if rng.random() < 0.3 * (seed % 2)]
    scores = {
        graph: bw.score(graph, data) for graph in enumerate_graphs(data.names) if not set(graph.arcs) & set(forbid)
    }
    assert scores[bw.learn_structure(data, forbid=forbid)] == pytest.approx(max(scores.values()), abs=1e-6)

    local_optimum = bw.learn_structure(data, "hc", forbid=forbid)
    neighbours = [graph for graph in scores if len(set(map(frozenset, {*graph.arcs} ^ {*local_optimum.arcs}))) == 1]
    assert max(scores[graph] for graph in neighbours) <= scores[local_optimum] + 1e-6


@pytest.mark.parametrize("seed", range(25))
def test_chow_liu_finds_the_best_forest_under_any_score_and_constraints(seed):
    rng, names = np.random.default_rng(seed), list("abcde")
    gains = {pair: rng.normal(1) for pair in permutations(names, 2)}
    require, forbid = [("a", "b")][: seed % 2], [pair for pair in gains if pair != ("a", "b") and rng.random() < 0.2]
    totals = []
    for parents in product([None, *names], repeat=5):
        arcs = [arc for arc in zip(parents, names, strict=True) if arc[0]]
        ancestors = dict(zip(names, parents, strict=True))
        for _ in range(3):
            ancestors = {name: ancestors.get(parent) for name, parent in ancestors.items()}
        if not any(ancestors.values()) and set(require) <= set(arcs) and not set(forbid) & set(arcs):
            totals.append(sum(gains[arc] for arc in arcs))
    actual = bw.learn_structure(
        pd.DataFrame({name: [0, 1] for name in names}),
        "chow-liu",
        score=lambda _, child, parents: sum(gains[parent, child] for parent in parents),
        require=require,
        forbid=forbid,
    )
    assert sum(gains[arc] for arc in actual.arcs) == pytest.approx(max(totals))


def test_naive_bayes_and_tan_recover_their_graphs():
    states, rng = [0, 1], np.random.default_rng(0)
    nodes = {"class": bw.prior({0: 0.4, 1: 0.6}), "f0": bw.table(states, ["class"], [[0.8, 0.2], [0.3, 0.7]])}
    for index in range(1, 6):
        rows = [[[0.9, 0.1], [0.3, 0.7]], [[0.2, 0.8], [0.6, 0.4]]]
        nodes[f"f{index}"] = bw.table(states, ["class", f"f{rng.integers(index)}"], rows)
    net = bw.build(nodes)
    data = bw.sample(net, 5000, seed=0)
    assert set(bw.learn_structure(data, "naive", target="class").arcs) == {("class", f"f{index}") for index in range(6)}
    tan = bw.learn_structure(data, "tan", target="class")
    assert (tan.distance(net.graph), tan.parents("class")) == (0, ())


def test_custom_score_searches_continuous_columns():
    rng = np.random.default_rng(0)
    group, noise = rng.integers(2, size=2000), rng.normal(size=(3, 2000))
    data = pd.DataFrame({"x": noise[0], "y": noise[0] + 2 * group + noise[1], "group": group, "z": noise[2]})

    def score_gaussian_bic(data, child, parents):
        columns = np.vstack([data.codes, data.numbers])
        design = np.vstack([np.ones(len(data)), *(columns[data.get_column_index(parent)] for parent in parents)])
        residual = np.linalg.lstsq(design.T, columns[data.get_column_index(child)])[1][0]
        return -len(data) / 2 * np.log(residual) - len(parents) * np.log(len(data)) / 2

    assert set(bw.learn_structure(data, score=score_gaussian_bic).arcs) == {("x", "y"), ("group", "y")}
    for constraint in ({"require": [("x", "group")]}, {"tiers": [["x"], ["group"]]}):
        with pytest.raises(bw.InvalidNetwork, match="bin 'x'"):
            bw.learn_structure(data, score=score_gaussian_bic, **constraint)


@pytest.mark.parametrize("weighted", [False, True])
def test_search_with_a_subsample_is_exact_and_reproducible(weighted):
    net = build_grid(3, states=3)
    data = bw.sample(net, 160_000, seed=0)
    weights = np.arange(len(data)) % 2 if weighted else None
    actual = bw.learn_structure(data, weights=weights)
    assert actual.distance(net.graph) == 0
    assert actual == bw.learn_structure(data, weights=weights)


@pytest.mark.parametrize("seed", range(5))
def test_the_order_search_keeps_required_arcs_and_beats_tabu_past_64_columns(seed):
    net, rng = build_grid(9, states=2, seed=seed), np.random.default_rng(seed)
    data = bw.Dataset.read(bw.sample(net, 300, seed=seed))
    require = [(child, parent) for parent, child in net.graph.arcs if rng.random() < 0.1]
    order, tabu = (bw.learn_structure(data, algorithm, require=require) for algorithm in ("order", "tabu"))
    assert set(require) <= set(order.arcs)
    assert bw.score(order, data) > bw.score(tabu, data)


@pytest.mark.parametrize("seed", range(8))
def test_many_continuous_columns_do_not_weaken_the_search_among_discrete_ones(seed):
    data = bw.sample(build_grid(4, states=3, seed=seed), 3000, seed=seed)
    noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(3000, 21))).add_prefix("z")
    actual = bw.learn_structure(data.join(noise)).subgraph(data.columns)
    assert bw.score(actual, data) >= bw.score(bw.learn_structure(data), data) - 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_the_order_search_keeps_constraints_within_and_between_the_types(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(200, 8)).cumsum(axis=1)
    data = pd.DataFrame(values[:, :4] > 0, columns=list("abcd")).join(pd.DataFrame(values[:, 4:], columns=list("wxyz")))
    require = [*zip("bac", rng.permutation(list("xyz")).tolist(), strict=True), ("d", "a"), ("z", "w")]
    forbid = [pair for pair in permutations(data, 2) if pair not in require and rng.random() < 0.2]
    options = {"require": require, "forbid": forbid, "tiers": [["c"], ["b", "x"]], "max_parents": 2}
    order, tabu = (bw.learn_structure(data, algorithm, **options) for algorithm in ("order", "tabu"))
    assert set(require) <= set(order.arcs)
    assert not {*forbid, ("b", "c")} & set(order.arcs)
    assert max(len(order.parents(name)) for name in data) <= 2
    assert bw.score(order, data) >= bw.score(tabu, data) - 1e-6


def test_score_that_is_0_without_parents_is_robust_to_rounding():
    data = bw.Dataset.read(bw.sample(build_grid(3, states=3), 2000, seed=0))
    bic = bw.scores.Penalised().on(data)

    def compute_gain(data, child, parents):
        column = data.get_column_index(child)
        return bic.family(column, tuple(sorted(map(data.get_column_index, parents)))) - bic.family(column, ())

    assert bw.learn_structure(data, score=compute_gain) == bw.learn_structure(data)

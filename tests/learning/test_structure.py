import os
import subprocess
import sys

import numpy as np
import pytest
from networks import build_grid

import bayeswatch as bw
from bayeswatch.learning.statistics.discrete import contingency

NET = build_grid(3, seed=3)
DATA = bw.sample(NET, 6000, seed=0)
ALGORITHMS = ["auto", "hc", "tabu", "pc", "hiton", "mmhc", "chow-liu", "naive", "tan"]


def run_search(data, algorithm, **options):
    return bw.learn_structure(data, algorithm, target="g0_0" if algorithm in ("naive", "tan") else None, **options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_search_honours_constraints(algorithm):
    forbid = [arc for arc in run_search(DATA, algorithm).arcs if "g1_1" in arc]
    tiers = [["g2_2", "g2_1"], ["g1_2", "g2_0", "g1_0"]]
    graph = run_search(DATA, algorithm, require=iter([("g2_2", "g0_1")]), forbid=forbid, tiers=tiers)
    assert forbid
    assert ("g2_2", "g0_1") in graph.arcs
    assert not set(graph.arcs) & {*forbid, *((late, early) for late in tiers[1] for early in tiers[0])}


@pytest.mark.parametrize("algorithm", ["auto", "hc", "tabu", "mmhc", "tan"])
@pytest.mark.parametrize("max_parents", [0, 1])
def test_max_parents_bounds_the_in_degree(algorithm, max_parents):
    graph = run_search(DATA, algorithm, max_parents=max_parents)
    assert max(len(graph.parents(node)) for node in graph.nodes) == max_parents


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_graph_is_independent_of_column_order_and_thread_count(algorithm, monkeypatch):
    monkeypatch.setattr(contingency, "_ROWS_PER_SHARD", 1000)
    data, graphs = bw.sample(build_grid(4), 3000, seed=1), set()
    for threads in (1, 2, 3):
        monkeypatch.setattr(bw.limits, "THREADS", threads)
        columns = np.random.default_rng(threads).permutation(data.columns).tolist()
        graph = run_search(data[columns], algorithm)
        assert graph.nodes == tuple(columns)
        graphs.add(graph)
    assert len(graphs) == 1


def test_graph_is_independent_of_the_hash_seed(tmp_path):
    bw.sample(build_grid(4), 1000, seed=1).to_parquet(path := tmp_path / "cases.parquet")
    script = (
        "import sys, bayeswatch as bw\n"
        "for name in ('auto', 'pc', 'mmhc', 'chow-liu'):\n"
        "    graph = bw.learn_structure(sys.argv[1], name)\n"
        "    print(graph, graph.equivalence_class(), graph.equivalence_class().extension())"
    )
    command = [sys.executable, "-c", script, path]
    assert len({subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12"}) == 1


@pytest.mark.parametrize("algorithm", ["auto", "hc", "tabu", "pc", "hiton", "mmhc", "chow-liu"])
def test_constant_columns_are_isolated_and_duplicates_are_linked(algorithm):
    graph = run_search(DATA.assign(same="k", copy=DATA["g1_1"]), algorithm)
    assert graph.markov_blanket("same") == ()
    assert "g1_1" in graph.markov_blanket("copy")
    assert {*graph.markov_blanket("copy"), *graph.markov_blanket("g1_1")} > {"copy", "g1_1"}


def test_identifier_column_is_rejected_by_name():
    data = DATA.assign(surname=[f"p{row}" for row in range(len(DATA))])
    with pytest.raises(bw.InvalidData, match=r"ignore=\['surname'\]"):
        bw.learn_structure(data, "pc")
    assert bw.learn_structure(data, "pc", ignore=["surname"]) == bw.learn_structure(DATA, "pc")


def test_one_column_or_one_row_gives_no_arcs():
    for algorithm in ALGORITHMS:
        assert run_search(DATA[["g0_0"]], algorithm) == bw.Graph(["g0_0"])
    assert not bw.learn_structure(DATA[:1]).arcs


def test_independence_tests_use_available_cases():
    complete = DATA.astype(int)
    incomplete = complete.mask(np.arange(len(DATA))[:, None] % 9 == np.arange(9))
    assert incomplete.dropna().empty
    assert bw.neighbours(incomplete, "g0_0") == bw.neighbours(complete, "g0_0") != ()


def test_search_resumes_from_the_start_graph():
    best = bw.learn_structure(DATA)
    equivalent = best.equivalence_class().extension()
    assert bw.learn_structure(DATA, "hc", start=equivalent) == equivalent


def test_no_search_builds_a_table_past_the_limit(monkeypatch):
    monkeypatch.setattr(bw.limits, "MAX_SEARCH_CELLS", 8)
    graph = bw.learn_structure(DATA, score="loglik")
    assert max(len(graph.parents(node)) for node in graph.nodes) == 2


A, B, C = "g0_0", "g0_1", "g0_2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"require": [(A, B)], "forbid": [(A, B)]}, "g0_0 → g0_1 is required, but it is forbidden"),
        ({"require": [(A, B), (B, C), (C, A)]}, "required, the arcs form a cycle: g0_0 → g0_1 → g0_2"),
        ({"require": [(A, B)], "tiers": [B, A]}, "'g0_0' is in a later tier than 'g0_1'"),
        ({"require": [(A, C), (B, C)], "max_parents": 1}, "of 'g0_2' are required, but max_parents is 1"),
        ({"require": [(A, C), (B, C)], "algorithm": "chow-liu"}, "a tree allows only one"),
        ({"require": [(A, C)], "algorithm": "tan", "target": C}, "the target has no parents"),
        ({"tiers": [[A], [A, B]]}, "'g0_0' cannot be in more than one tier"),
        ({"start": NET.graph, "forbid": [(A, B)]}, "is in the start graph, but it is forbidden"),
        ({"forbid": [("G0_0", B)]}, "did you mean 'g0_0'"),
        ({"forbid": (A, B)}, r"list of \(parent, child\) pairs"),
        ({"algorithm": "taboo"}, "did you mean 'tabu'"),
        ({"algorithm": "tan"}, "needs target="),
        ({"algorithm": "pc", "score": "bic"}, "'pc' has no use for score="),
        ({"algorithm": "pc", "alpha": 5}, "alpha must be a number > 0 and < 1"),
        ({"score": "bdu"}, "did you mean 'bdeu'"),
        ({"score": lambda *_: float("nan")}, "the score returned nan"),
        ({"max_parents": -1}, "max_parents must be an integer"),
        ({"weight": "n"}, "did you mean 'weights'"),
    ],
)
def test_invalid_options_are_rejected_by_name(options, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        bw.learn_structure(DATA, **options)


def test_all_missing_column_is_rejected_by_name():
    with pytest.raises(bw.InvalidData, match="no values in 'blank'"):
        bw.learn_structure(DATA.assign(blank=None))

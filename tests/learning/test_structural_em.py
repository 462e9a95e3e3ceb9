from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from networks import build_grid, build_sprinkler
from oracle import compute_marginal, enumerate_joint

import bayeswatch as bw
from bayeswatch.engine import execution
from bayeswatch.inference import batching
from bayeswatch.learning import structural_em
from bayeswatch.learning.search.runner import StructureSearch


def sample_with_missing(net, row_count, fraction, seed=0):
    data = bw.sample(net, row_count, seed=seed)
    return data.mask(np.random.default_rng(seed).random(data.shape) < fraction)


@pytest.mark.parametrize("mode", ["together", "by pattern", "near underflow"])
def test_imputations_follow_the_joint_posterior(mode, monkeypatch):
    if mode == "by pattern":
        monkeypatch.setattr(batching, "_ROW_COST", -1e9)
    if mode == "near underflow":
        monkeypatch.setattr(execution, "LOG_UNDERFLOW_THRESHOLD", 1.0)
    net = build_grid(2)
    rows = np.tile([[-1, 0, -1, 1], [1, -1, -1, -1], [0, 0, 1, 1]], (100, 1))
    data = bw.Dataset([node.variable for node in net.nodes.values()], rows.T, np.tile([1, 2, 3], 100))
    imputed = structural_em.impute_rows(net, data, 64, np.random.default_rng(0))
    actual, expected = np.zeros((2,) * 4), np.zeros((2,) * 4)
    np.add.at(actual, tuple(imputed.codes), imputed.weights)
    for weight, row in enumerate(rows[:3], 1):
        evidence = {name: str(code) for name, code in zip(net.variables, row, strict=True) if code >= 0}
        expected += 100 * weight * compute_marginal(net, enumerate_joint(net, evidence), *net.variables)
    np.testing.assert_allclose(actual, expected, atol=4)


@pytest.mark.parametrize("fraction", [0.2, 0.3])
def test_structural_em_recovers_the_graph_unlike_complete_case_analysis(fraction):
    names = [f"v{index:02}" for index in range(15)]
    cpt = [[[0.9, 0.1], [0.4, 0.6]], [[0.35, 0.65], [0.1, 0.9]]]
    roots = dict.fromkeys(names[7:], bw.prior({"a": 0.5, "b": 0.5}))
    net = bw.build(roots | {names[index]: bw.table(["a", "b"], names[2 * index + 1 :][:2], cpt) for index in range(7)})
    data = sample_with_missing(net, 3000, fraction)
    assert bw.learn_structure(data).distance(net.graph) == 0
    assert bw.learn_structure(data.dropna()).distance(net.graph) > 3


def test_imputation_adds_no_false_arcs():
    net = bw.build({name: bw.prior({"a": 0.3, "b": 0.7}) for name in "abcdefghijkl"})
    assert bw.learn_structure(sample_with_missing(net, 2000, 0.4)).arcs[1:] == ()  # BIC errs on 1 pair in 170.


def test_missingness_may_depend_on_observed_values():
    net = build_sprinkler()
    data = bw.sample(net, 8000, seed=1)
    first, *_, last = net.graph.order
    is_missing = (data[last] == net.states(last)[0]) & (np.arange(8000) % 4 > 0)
    assert bw.learn_structure(data.assign(**{first: data[first].mask(is_missing)})).distance(net.graph) == 0


@pytest.mark.parametrize("options", [{}, {"score": "bdeu"}, {"algorithm": "mmhc"}, {"algorithm": "chow-liu"}])
def test_structural_em_is_deterministic_and_keeps_constraints(options, monkeypatch):
    data, graphs, arc = sample_with_missing(build_grid(3), 400, 0.25), set(), ("g2_2", "g0_0")
    for threads in (1, 3):
        monkeypatch.setattr(bw.limits, "THREADS", threads)
        columns = np.random.default_rng(threads).permutation(data.columns).tolist()
        graph = bw.learn_structure(data[columns], require=[arc], **options)
        assert graph.nodes == tuple(columns)
        assert arc in graph.fixed
        graphs.add(graph)
    assert len(graphs) == 1


def test_identifier_columns_are_rejected():
    with pytest.raises(bw.InvalidData, match=r"ignore=\['surname'\]"):
        bw.learn_structure(
            sample_with_missing(build_grid(2), 200, 0.2).assign(surname=[f"p{row}" for row in range(200)])
        )


def test_an_incomplete_constant_column_gets_no_arcs():
    cases = bw.sample(bw.example("pregnancy_test"), 500, seed=0).assign(herd=["north", None] * 250)
    assert {frozenset(arc) for arc in bw.learn_structure(cases).arcs} == {frozenset({"pregnant", "test"})}


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_an_incomplete_frequency_table_adds_no_false_arcs(score):
    table = pd.DataFrame(product(["x", "y", None], repeat=3), columns=list("abc")).assign(n=5000)
    assert bw.learn_structure(table, score=score, weights="n").arcs == ()
    with pytest.raises(bw.TooComplex, match="scale the weights"):
        bw.learn_structure(table.assign(n=1e12), score=score, weights="n")


def test_weak_arcs_are_tested_on_their_neighbourhood_alone():
    rules = {"v0": bw.prior({"a": 0.5, "b": 0.5})}
    rules |= {f"v{index}": bw.table(["a", "b"], f"v{index - 1}", [[0.8, 0.2], [0.2, 0.8]]) for index in range(1, 20)}
    net = bw.build(rules)
    data = bw.Dataset.read(sample_with_missing(net, 2000, 0.3))
    run = structural_em._StructuralEM(StructureSearch(), data, None, lambda _: None)
    with mock.patch.object(structural_em, "fit", wraps=bw.fit) as fit:
        assert (
            run._prune_weak_arcs(bw.Graph(net.variables, [*net.graph.arcs, ("v3", "v5"), ("v9", "v15")])) == net.graph
        )
    assert 0 < max(len(call.args[0].nodes) for call in fit.call_args_list[1:]) < 10

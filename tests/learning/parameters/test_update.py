import numpy as np
import pandas as pd
import pytest
from networks import build_ab_and_c
from oracle import generate_network

import bayeswatch as bw


@pytest.mark.parametrize("prior", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_two_batches_equal_one_fit_also_through_a_file(seed, prior, tmp_path):
    true_net = generate_network(seed)
    cases = bw.sample(true_net, 200, seed=seed)
    once = bw.fit(true_net.graph, cases, prior=prior)
    bw.save(bw.fit(true_net.graph, cases[:20], prior=prior), tmp_path / "net.json")
    for estimate in (bw.update, bw.fit):
        twice = estimate(bw.load(tmp_path / "net.json"), cases[20:])
        for name in true_net.variables:
            np.testing.assert_allclose(twice.table(name), once.table(name), atol=1e-12)
            np.testing.assert_allclose(twice.node(name).counts, once.node(name).counts)


def test_case_by_case_equals_a_batch():
    cases = bw.sample(build_ab_and_c(), 20, seed=0)
    net = bw.update(build_ab_and_c(), {}, expert_weight=3)
    for case in cases.to_dict("records"):
        net = bw.update(net, case)
    np.testing.assert_allclose(net.table("B"), bw.update(build_ab_and_c(), cases, expert_weight=3).table("B"))


def test_an_incomplete_case_adds_its_posterior_as_counts():
    net = bw.update(build_ab_and_c(), {"A": None, "B": 0}, expert_weight=1e4)
    np.testing.assert_allclose(net.node("B").counts - 1e4, [0.27 / 0.41, 0.14 / 0.41], atol=1e-4)


def test_a_case_adds_no_counts_where_it_is_uninformative():
    net = bw.update(build_ab_and_c(), {"A": 0, "B": float("nan")}, expert_weight=5)
    assert [net.node(name).counts.tolist() for name in "ABC"] == [6, [5, 5], 5]


def test_forgetting_scales_the_earlier_cases():
    net = bw.update(build_ab_and_c(), pd.DataFrame({"A": [0, 0]}), expert_weight=10, forget=0.5)
    np.testing.assert_allclose(net.table("A"), [3.5 / 7, 3.5 / 7])
    for _ in range(12):
        net = bw.update(net, {"A": 0, "B": 1}, forget=1e-30)
    np.testing.assert_allclose(net.table("B"), [[0, 1], [0.2, 0.8]], atol=1e-12)


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ({"a": 0}, {}, "did you mean 'A'"),
        ({"A": 7}, {}, "no state '7'"),
        ({"A": [0, 1]}, {}, "as a frame"),
        ({"A": 0}, {"forget": 0}, "forget"),
        ({"A": 0}, {"forget": 1.5}, "forget"),
        ({"A": 0}, {"expert_weight": {"A": 1}}, "CPDs of 'B', 'C'"),
    ],
)
def test_invalid_input_is_named_in_the_error(case, options, message):
    with pytest.raises(bw.BayeswatchError, match=message):
        bw.update(build_ab_and_c(), case, **{"expert_weight": 1, **options})

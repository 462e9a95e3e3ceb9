import math

import pandas as pd
import pytest

import bayeswatch as bw


@pytest.fixture
def net():
    return bw.build(
        {
            "ill": bw.prior({"yes": 0.2, "no": 0.8}),
            "test": bw.table(["pos", "neg"], ["ill"], [[0.9, 0.1], [0.2, 0.8]]),
            "treat": bw.decision(["yes", "no"], sees="test"),
            "cured": bw.table(["no", "yes"], ["ill", "treat"], [[[0.3, 0.7], [0.9, 0.1]], [[0, 1], [0, 1]]]),
            "health": bw.utility("cured", [0, 100]),
        },
        quantities={"risk": {"ill": {"yes": 100}}, "outlook": {"cured": {"yes": 2}, "ill": {"no": 1}}},
    )


def test_evidence_on_a_decision_sets_it(net):
    for answer in (bw.query(net, None, {"treat": "yes"}), bw.query(net, do={"treat": "yes"})):
        assert (answer["health"].mean, answer["health"].cdf(50), answer["ill"]["yes"]) == pytest.approx((94, 0.06, 0.2))
        assert answer.log_evidence == 0
    assert bw.most_probable(net, {"treat": "no"}).states["health"] == 100
    assert bw.explain(net, "health", {"treat": "yes"})["health"]["treat"] == pytest.approx(12)
    with pytest.raises(bw.InvalidEvidence, match="a single option"):
        bw.query(net, None, {"treat": {"yes", "no"}})


def test_default_targets_exclude_descendants_of_open_decisions(net):
    assert list(bw.query(net)) == list(bw.sample(net, 1)) == list(bw.most_probable(net).states) == ["ill", "test"]
    assert list(bw.query(net, do={"cured": "no"})) == ["ill", "test", "cured", "health"]
    assert list(bw.explain(net, "ill", {"test": "pos"}).moves) == ["test"]


@pytest.mark.parametrize("run_query", [bw.query, bw.joint, bw.plan, bw.explain])
@pytest.mark.parametrize(("target", "evidence"), [("health", {}), ("treat", {}), ("ill", {"cured": "no"})])
def test_query_that_depends_on_an_open_decision_raises(net, run_query, target, evidence):
    with pytest.raises(
        bw.InvalidEvidence, match=r"not set; set it, as in treat=yes, or ask bw\.decide\(net\)\.network"
    ):
        run_query(net, target, evidence)


def test_a_column_sets_a_decision(net):
    data = pd.DataFrame({"ill": ["yes", "yes", "no"], "treat": ["yes", "no", None]})
    assert bw.predict(net, data[:2], "health")["health.mean"].tolist() == pytest.approx([70, 10])
    assert bw.log_likelihood(net, data) == pytest.approx([math.log(0.2), math.log(0.2), math.log(0.8)])
    with pytest.raises(bw.InvalidEvidence, match="row 2: 'health' depends on the decision 'treat'"):
        bw.predict(net, data, "health")


@pytest.mark.parametrize("method", ["exact", "sampling"])
def test_quantities_need_not_be_targets(net, method):
    assert bw.query(net, "test", method=method, seed=0).quantities == pytest.approx({"risk": 20}, abs=0.5)
    actual = bw.query(net, "cured", {"treat": "yes"}, method=method, seed=0).quantities
    assert actual == pytest.approx({"risk": 20, "outlook": 2.68}, rel=0.03 if method == "sampling" else 1e-12)


def test_a_quantity_takes_the_mean_of_a_continuous_variable():
    net = bw.build({"x": bw.normal(3, 1), "y": bw.normal(0, 1, {"x": 2})}, quantities={"gap": {"y": 1, "x": -1}})
    assert bw.query(net, "x", {"x": 5}).quantities == {"gap": 5}
    assert bw.query(bw.example("asia")).quantities == {}

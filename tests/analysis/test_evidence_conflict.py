import math

import pytest
from networks import build_ab_and_c
from oracle import enumerate_joint, generate_evidence, generate_network

import bayeswatch as bw


@pytest.mark.parametrize("seed", range(25))
def test_conflict_equals_enumeration(seed):
    net = generate_network(seed, size=6)
    evidence = generate_evidence(net, seed, fraction=0.7)

    def compute_log_evidence(names):
        return math.log(enumerate_joint(net, {name: evidence[name] for name in names}).sum())

    if not enumerate_joint(net, evidence).any():
        with pytest.raises(bw.ImpossibleEvidence):
            bw.conflict(net, evidence)
        return
    result = bw.conflict(net, evidence)
    assert result.measure == pytest.approx(
        sum(compute_log_evidence([name]) for name in evidence) - compute_log_evidence(evidence), abs=1e-9
    )
    expected = {
        name: compute_log_evidence([name])
        + compute_log_evidence(evidence.keys() - {name})
        - compute_log_evidence(evidence)
        for name in evidence
    }
    assert {item.variable: item.conflict for item in result} == pytest.approx(expected, abs=1e-9)
    assert [item.conflict for item in result] == pytest.approx(sorted(expected.values(), reverse=True), abs=1e-9)


def test_most_conflicting_finding_ranks_first():
    result = bw.conflict(bw.example("asia"), {"lung": "yes", "smoke": "yes", "dysp": "yes", "xray": "no"})
    assert result[0].finding == "xray=no"
    assert result.measure > 0
    assert "rarer together" in str(result)


def test_independent_findings_have_zero_conflict():
    assert bw.conflict(build_ab_and_c(), {"B": 0, "C": 1}).measure == 0
    with pytest.raises(bw.InvalidEvidence, match="needs at least one finding"):
        bw.conflict(build_ab_and_c(), {"B": None})


@pytest.mark.parametrize("is_mixed", [False, True])
def test_batched_findings_equal_separate_queries(is_mixed):
    rules, states = {"d0": bw.prior({"a": 0.3, "b": 0.7})}, ["a", "b"]
    for index in range(1, 70):
        rules[f"d{index}"] = bw.table(states, f"d{index - 1}", [[0.8, 0.2], [0.1, 0.9]])
        rules[f"y{index}"] = (
            bw.conditional_normal(f"d{index}", {"a": bw.normal(0, 1), "b": bw.normal(index / 20, 2)})
            if is_mixed
            else bw.table(states, f"d{index}", [[1, 0], [0.4, 0.6]])
        )
    net = bw.build(rules)
    evidence = bw.sample(net, 1, seed=0).filter(regex="y|d.5").iloc[0].to_dict()
    log_joint = bw.query(net, "d0", evidence).log_evidence
    result = bw.conflict(net, evidence)
    assert len(result) == len(evidence)
    for item in result:
        others, log_marginal = evidence | {item.variable: None}, {item.variable: evidence[item.variable]}
        assert item.log_given_rest == pytest.approx(log_joint - bw.query(net, "d0", others).log_evidence, abs=1e-9)
        assert item.log_alone == pytest.approx(bw.query(net, "d0", log_marginal).log_evidence, abs=1e-9)

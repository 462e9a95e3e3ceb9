import pytest
from oracle import compute_marginal, enumerate_joint, generate_evidence, generate_network, get_probabilities

import bayeswatch as bw

DOSE = {"low": 0.35, "high": 0.65}


@pytest.fixture
def trial():
    return bw.build(
        {
            "frail": bw.prior({"yes": 0.3, "no": 0.7}),
            "dose": bw.table(["low", "high"], ["frail"], [[0.9, 0.1], [0.2, 0.8]]),
            "cured": bw.table(["yes", "no"], ["frail", "dose"], [[[0.2, 0.8], [0.4, 0.6]], [[0.5, 0.5], [0.9, 0.1]]]),
            "level": bw.conditional_normal("dose", {"low": bw.normal(1, 1), "high": bw.normal(5, 2)}),
        }
    )


def test_a_stochastic_intervention_equals_enumeration():
    compared_count = 0
    for seed in range(30):
        net = generate_network(seed)
        evidence, states = generate_evidence(net, seed), net.states(name := net.variables[0])
        evidence.pop(name, None)
        do = {name: {state: 2 * (index + 1) / len(states) / (len(states) + 1) for index, state in enumerate(states)}}
        if (total := enumerate_joint(net, evidence, do)).any():
            for target, posterior in bw.query(net, None, evidence, do=do).items():
                assert get_probabilities(posterior) == pytest.approx(compute_marginal(net, total, target), abs=1e-9), (
                    seed
                )
            compared_count += 1
    assert compared_count > 15


def test_every_query_accepts_a_stochastic_intervention(trial):
    do, expected = {"dose": DOSE}, 0.3 * (0.35 * 0.2 + 0.65 * 0.4) + 0.7 * (0.35 * 0.5 + 0.65 * 0.9)
    assert bw.query(trial, "level", do=do)["level"].mean == pytest.approx(3.6)
    assert bw.joint(trial, ["frail", "dose"], do=do)["yes", "low"] == pytest.approx(0.3 * 0.35)
    assert bw.most_probable(trial, {"frail": "yes"}, "dose", do=do).states == {"dose": "high"}
    assert (bw.sample(trial, 20_000, do=do, seed=1)["cured"] == "yes").mean() == pytest.approx(expected, abs=0.015)
    assert bw.query(trial, "cured", do=do, method="sampling", seed=1)["cured"]["yes"] == pytest.approx(
        expected, abs=0.01
    )
    controlled = bw.causal_effect(trial, "frail", "cured", hold=do)
    assert controlled.difference() == pytest.approx(0.35 * (0.2 - 0.5) + 0.65 * (0.4 - 0.9))


@pytest.mark.parametrize("method", ["exact", "sampling"])
def test_a_counterfactual_mixes_the_settings(trial, method):
    evidence = {"dose": "low", "cured": "no", "level": 2.0}
    result = bw.counterfactual(trial, ["cured", "level"], evidence, {"dose": DOSE}, method=method, seed=1)
    high = bw.counterfactual(trial, "cured", evidence, {"dose": "high"})["cured"]["yes"]
    assert result["cured"]["yes"] == pytest.approx(0.65 * high, abs=0.01)
    assert result["level"].mean == pytest.approx(0.35 * 2 + 0.65 * 7)
    assert "dose=low (35%) or high (65%)" in str(result)


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"dose": {"low": 0.3, "high": 0.3}}, "must sum to 1, got 0.6"),
        ({"dose": {"low": -1, "high": 2}}, "dose=low"),
        ({"dose": {"lwo": 1}}, "did you mean 'low'"),
        ({"level": {1: 0.5, 2: 0.5}}, "continuous"),
    ],
)
def test_invalid_distribution_raises(trial, do, message):
    with pytest.raises(bw.InvalidEvidence, match=message):
        bw.query(trial, "cured", do=do)

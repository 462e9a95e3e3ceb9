import pytest
from oracle import compute_marginal, enumerate_joint, generate_network

import bayeswatch as bw


@pytest.mark.parametrize("seed", range(15))
def test_contrast_equals_enumeration(seed):
    net = generate_network(seed, size=6)
    target = max(net.variables, key=lambda name: sum(p > 0 for p in bw.query(net, name)[name].values()))
    state = bw.query(net, target)[target].most_probable
    likelihoods = {item: 1.0 + index for index, item in enumerate(net.states(target))}
    inside = enumerate_joint(net, {target: state})
    outside = enumerate_joint(net, {target: {**likelihoods, state: 0.0}})
    expected = {
        (name, item): inside_marginal - outside_marginal
        for name in set(net.variables) - {target}
        for item, inside_marginal, outside_marginal in zip(
            net.states(name), compute_marginal(net, inside, name), compute_marginal(net, outside, name), strict=True
        )
        if inside_marginal - outside_marginal > 1e-9
    }
    result = bw.distinguishing_states(net, target, {target: likelihoods}, state=state)
    assert {item[:2]: item.difference for item in result} == pytest.approx(expected)
    assert [item.difference for item in result] == pytest.approx(sorted(expected.values(), reverse=True))


def test_distinguishing_states_of_lung_cancer_among_smokers():
    result = bw.distinguishing_states(bw.example("asia"), "lung", {"smoke": "yes"}, against="no")
    assert [item[:2] for item in result] == [("either", "yes"), ("xray", "yes"), ("dysp", "yes")]
    assert result[0].ratio == pytest.approx(1 / 0.0104)
    assert "Inside: lung is yes. Outside: it is no." in str(result)
    with pytest.raises(bw.InvalidEvidence, match="other than 'yes'"):
        bw.distinguishing_states(bw.example("asia"), "lung", against=["yes"])

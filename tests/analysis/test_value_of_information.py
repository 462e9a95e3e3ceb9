import math

import numpy as np
import pytest
from decision_oracle import compute_expected_utility, compute_max_expected_utility, generate_influence_diagram
from oracle import compute_marginal, enumerate_joint, generate_evidence, generate_network
from scipy import integrate, stats

import bayeswatch as bw


def compute_entropy(table):
    return stats.entropy(np.ravel(table), base=2)


@pytest.mark.parametrize("seed", range(30))
def test_bits_are_the_mutual_information_of_the_enumerated_joint(seed):
    net = generate_network(seed)
    evidence = generate_evidence(net, seed, fraction=0.2)
    target = next(name for name in net.variables if name not in evidence)
    total = enumerate_joint(net, evidence)
    if not total.any():
        with pytest.raises(bw.ImpossibleEvidence):
            bw.value_of_information(net, target, evidence)
        return
    values = bw.value_of_information(net, target, evidence)
    assert list(values.values()) == sorted(values.values(), reverse=True)
    assert set(net.variables) - set(values) <= {target, *evidence}
    for name, bits in values.items():
        pair = compute_marginal(net, total, target, name)
        assert bits == pytest.approx(
            compute_entropy(pair.sum(0)) + compute_entropy(pair.sum(1)) - compute_entropy(pair), abs=1e-9
        )


@pytest.mark.parametrize("seed", range(20))
def test_utility_value_equals_the_gain_from_deciding_per_state(seed):
    net, evidence = generate_influence_diagram(seed)
    for name, gain in bw.value_of_information(net, evidence=evidence).items():
        rules = {key: rule for key, rule in bw.rules_of(net).items() if key not in net.utilities}
        informed = 0
        for state in "ab":
            probability = compute_expected_utility(
                bw.build(rules | {"u": bw.utility(name, {"a": 0, "b": 0, state: 1})}), evidence
            )
            informed += probability and probability * compute_max_expected_utility(net, evidence | {name: state})
        assert gain == pytest.approx(informed - compute_max_expected_utility(net, evidence), abs=1e-9)


def test_perfect_information_on_oil_is_worth_32_5():
    oil = bw.example("oil_wildcatter")
    assert dict(bw.value_of_information(oil)) == pytest.approx({"oil": 0.3 * 50 + 0.2 * 200 - 22.5})
    assert bw.value_of_information(oil, "oil", {"test": "no"})["seismic"] == 0
    with pytest.raises(bw.InvalidEvidence, match="'seismic' cannot be observed yet"):
        bw.value_of_information(oil, candidates="seismic")


def test_continuous_variables_are_integrated_over():
    net = bw.build(
        {
            "kind": bw.prior({"a": 0.3, "b": 0.7}),
            "size": bw.conditional_normal("kind", {"a": bw.normal(0, 0.1), "b": bw.normal(1, 2)}),
            "tag": bw.conditional_normal("kind", {"a": bw.normal(0, 0), "b": bw.normal(0, 1)}),
            "x": bw.normal(1e6, 4),
            "y": bw.normal(-5, 4, {"x": 0.5}),
            "twice": bw.normal(0, 0, {"x": 2}),
        }
    )

    def compute_weighted_entropy(size):
        fractions = [0.3 * stats.norm.pdf(size, 0, 0.1), 0.7 * stats.norm.pdf(size, 1, 2)]
        return sum(fractions) * compute_entropy(fractions)

    by_size = compute_entropy([0.3, 0.7]) - integrate.quad(compute_weighted_entropy, -1, 1, points=[-0.3, 0.3])[0]
    expected = {"tag": compute_entropy([0.3, 0.7]), "size": by_size, "x": 0, "y": 0, "twice": 0}
    assert dict(bw.value_of_information(net, "kind")) == pytest.approx(expected, abs=1e-3)
    assert bw.value_of_information(net, "size", candidates="kind")["kind"] == pytest.approx(by_size, abs=2e-3)
    about_x = bw.value_of_information(net, "x", candidates=["y", "twice"])
    assert dict(about_x) == pytest.approx({"twice": math.inf, "y": math.log2(20 / 16) / 2}, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((), "name the target"), (({"smoke": "yes"},), "evidence="), (("lung", {"lung": "yes"}), "in the evidence")],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(bw.InvalidEvidence, match=message):
        bw.value_of_information(bw.example("asia"), *arguments)


def test_distant_mixture_components_are_each_integrated_accurately():
    sizes = bw.conditional_normal("kind", {index: bw.normal(100 * index, 1) for index in range(8)})
    net = bw.build({"kind": bw.prior(dict.fromkeys(range(8), 1 / 8)), "x": sizes, "y": bw.normal(0, 1, {"x": 1})})
    assert dict(bw.value_of_information(net, "x")) == pytest.approx({"y": 3.5, "kind": 3}, abs=2e-3)


def test_gaussian_network_is_exact_and_interval_evidence_leaves_information():
    rules = {"x": bw.normal(0, 1), "y": bw.normal(0, 1, {"x": 1}), "twice": bw.normal(0, 0, {"x": 2})}
    net = bw.build(rules | {"separation": bw.normal(0, 1), "fixed": bw.normal(1, 0)})
    expected = {"twice": math.inf, "y": 0.5, "separation": 0, "fixed": 0}
    assert dict(bw.value_of_information(net, "x")) == pytest.approx(expected, abs=1e-12)
    # Given that y is positive, x is skew normal.
    remaining = (stats.skewnorm(1).entropy() - stats.norm(0, 0.5**0.5).entropy()) / math.log(2)
    assert bw.value_of_information(net, "x", {"y": bw.Between(0)}, candidates="y")["y"] == pytest.approx(
        remaining, abs=2e-3
    )


@pytest.mark.parametrize("reading", [3, 2, 1.5])
def test_nearly_certain_target_has_zero_mutual_information(reading):
    separation = bw.conditional_normal("t", {"a": bw.normal(0, 1), "b": bw.normal(40, 1)})
    rules = {
        "t": bw.prior({"a": 0.5, "b": 0.5}),
        "copy": bw.any_of({"t": "a"}, ["a", "b"]),
        "x": separation,
        "y": separation,
    }
    assert bw.value_of_information(bw.build(rules), "t", {"x": reading}) == {"copy": 0, "y": 0}


def test_decision_as_candidate_and_list_as_target_raise():
    with pytest.raises(bw.InvalidEvidence, match="is a decision, so it cannot be observed"):
        bw.value_of_information(bw.example("oil_wildcatter"), candidates="drill")
    with pytest.raises(bw.InvalidEvidence, match="no variable"):
        bw.value_of_information(bw.example("asia"), ["lung", "tub"])

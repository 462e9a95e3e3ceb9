import json

import numpy as np
import pytest
from networks import YES_NO, build_ab_and_c
from oracle import compute_marginal, enumerate_joint, generate_evidence, generate_network

import bayeswatch as bw
from bayeswatch.model.node import Node


def with_cell(net, name, cell, value):
    """Set one CPT cell. The other cells of its row keep their proportions, or are equal if they were all zero."""
    table = net.table(name).copy()
    remainder = table[cell[:-1]].copy()
    remainder[cell[-1]] = 0
    if not remainder.any():
        remainder = 1.0 * (np.arange(len(remainder)) != cell[-1])
    table[cell[:-1]] = remainder / remainder.sum() * (1 - value)
    table[cell] = value
    return net.with_nodes([Node.from_table(net.node(name).variable, net.parents(name), table)])


def with_parameter(net, parameter, value):
    name = parameter.variable
    named = zip((*net.parents(name), name), (*parameter.given.values(), parameter.state), strict=True)
    return with_cell(net, name, tuple(net.states(item).index(state) for item, state in named), value)


def generate_problem(seed):
    net = generate_network(seed, size=5, max_states=3, max_parents=2)
    evidence = generate_evidence(net, seed, fraction=0.4)
    for target in reversed(net.graph.order):
        observed = isinstance(evidence.get(target), str)
        if len(net.states(target)) > 1 and not observed and enumerate_joint(net, evidence).any():
            return net, target, evidence
    return generate_problem(seed + 1000)


def enumerate_posterior(net, target, evidence):
    return compute_marginal(net, enumerate_joint(net, evidence), target)[0]


@pytest.mark.parametrize("seed", range(12))
def test_derivatives_equal_finite_differences_zeros_included(seed, strategy):
    net, target, evidence = generate_problem(seed)
    result, step = bw.sensitivity(net, target, evidence), 1e-7
    before = enumerate_posterior(net, target, evidence)
    assert result.posterior == pytest.approx(before)
    for name in net.variables:
        for cell, value in np.ndenumerate(net.table(name) if len(net.states(name)) > 1 else []):
            move = step if value < 0.5 else -step
            after = enumerate_posterior(with_cell(net, name, cell, value + move), target, evidence)
            if value + move != 0:
                assert result.derivatives(name)[cell] == pytest.approx((after - before) / move, rel=2e-3, abs=1e-6)
    sizes = [abs(parameter.derivative) for parameter in result]
    assert sizes == sorted(sizes, reverse=True)
    assert all(size > 1e-12 for size in sizes)


@pytest.mark.parametrize("seed", range(12))
def test_extremes_and_reach_are_exact(seed):
    net, target, evidence = generate_problem(seed)
    result, desired = bw.sensitivity(net, target, evidence), 0.37
    changes = result.reach(desired)
    for change in changes:
        assert enumerate_posterior(
            with_parameter(net, change.parameter, change.value), target, evidence
        ) == pytest.approx(desired)
    reachable = set()
    for parameter in result:
        ends = [enumerate_posterior(with_parameter(net, parameter, end), target, evidence) for end in (0, 1)]
        assert [parameter.at_zero, parameter.at_one] == pytest.approx(ends, abs=1e-9)
        if min(ends) <= desired <= max(ends):
            reachable.add(parameter.name)
    assert {change.parameter.name for change in changes} == reachable


def test_asymptote_is_not_reached():
    net = bw.build({"a": bw.prior({"yes": 0.5, "no": 0.5}), "b": bw.table(YES_NO, "a", [[0.5, 0.5], [0.5, 0.5]])})
    changes = bw.sensitivity(net, "a", {"b": "yes"}).reach(1)
    assert {item.parameter.name: item.value for item in changes} == {"P(a=yes)": 1, "P(b=yes | a=no)": 0}


def test_change_below_float_resolution_is_omitted():
    net = bw.build({"a": bw.prior({"yes": 1, "no": 0}), "b": bw.table(YES_NO, "a", [[1e-30, 1], [0.5, 0.5]])})
    assert not bw.sensitivity(net, "a", {"b": "yes"}).reach(0.5)


def test_extreme_with_nearly_impossible_evidence_is_correct_or_none():
    reading = bw.table(YES_NO, "a", [[1e-30, 1], [0.3, 0.7]])
    for probability in np.linspace(0.05, 0.95, 19):
        net = bw.build({"a": bw.prior({"yes": probability, "no": 1 - probability}), "b": reading})
        ends = {item.name: item.at_one for item in bw.sensitivity(net, "a", {"b": "yes"})}
        assert ends["P(a=yes)"] in (None, pytest.approx(1))


def test_a_worked_example():
    result = bw.sensitivity(build_ab_and_c(), "B", state=0)
    assert {item.name: item.derivative for item in result} == pytest.approx(
        {"P(A=0)": 0.7, "P(B=0 | A=1)": 0.7, "P(B=0 | A=0)": 0.3}
    )
    assert [change.parameter.name for change in result.reach(0.5)] == ["P(A=0)", "P(B=0 | A=1)"]
    assert result.reach(0.5)[0].value == pytest.approx(3 / 7)
    assert "No single change brings P(B=0) from 0.41 to 0.98" in str(result.reach(0.98))
    assert bw.sensitivity(build_ab_and_c(), "B", state=1)[-1].derivative == pytest.approx(-0.3)
    assert list(result.to_frame()) == ["parameter", "value", "derivative", "at 0", "at 1"]
    assert json.loads(json.dumps(result.to_dict(1)))["parameters"][0]["kind"] == "table"


@pytest.mark.parametrize("causes", [3, 40])
def test_noisy_cpd_has_cause_and_leak_parameters(causes):
    def network(first=0.3, leak=0.01):
        probabilities = {f"c{index}": 0.3 + index / 100 if index else first for index in range(causes)}
        priors = {name: bw.prior({"yes": 0.05, "no": 0.95}) for name in probabilities}
        return bw.build({**priors, "y": bw.noisy_or(probabilities, YES_NO, leak)})

    def compute_posterior(net):
        return bw.query(net, "c0", {"y": "yes"})["c0"]["yes"]

    actual = {item.name: item.derivative for item in bw.sensitivity(network(), "c0", {"y": "yes"})}
    for name, moved in (
        ("P(y=yes | c0=yes as the only cause)", network(first=0.3 + 1e-7)),
        ("P(y=yes | no named cause)", network(leak=0.01 + 1e-7)),
    ):
        assert actual[name] == pytest.approx((compute_posterior(moved) - compute_posterior(network())) / 1e-7, rel=1e-4)


def test_factorised_logic_cpd_has_no_parameters():
    priors = {f"c{index}": bw.prior({"yes": 0.01, "no": 0.99}) for index in range(40)}
    result = bw.sensitivity(bw.build({**priors, "y": bw.any_of(dict.fromkeys(priors, "yes"), YES_NO)}), "y")
    assert [item.derivative for item in result] == pytest.approx([0.99**39] * 40)
    with pytest.raises(bw.InvalidEvidence, match="has no tabular CPD"):
        result.derivatives("y")


def test_hundreds_of_rare_findings_do_not_underflow():
    children = {f"x{index}": bw.table(YES_NO, ["class"], [[0.01, 0.99]] * 2) for index in range(400)}
    net = bw.build({"class": bw.prior({"a": 0.3, "b": 0.7}), **children})
    result = bw.sensitivity(net, "class", dict.fromkeys(children, "yes"))
    assert result.derivatives("x7")[:, 0] == pytest.approx([21, -21])


def test_a_cell_near_one_keeps_its_precision():
    rows = [[0.1, 0.9], [0.5, 0.5], [0.8, 0.2]]
    net = bw.build({"a": bw.table(range(3), [], [1 - 4e-15, 1e-15, 3e-15]), "y": bw.table(YES_NO, ["a"], rows)})
    assert bw.sensitivity(net, "y").derivatives("a")[0] == pytest.approx(0.1 - (0.5 + 3 * 0.8) / 4)


def test_invalid_arguments_raise():
    net = bw.example("asia")
    with pytest.raises(bw.InvalidEvidence, match="is observed or has only one state"):
        bw.sensitivity(net, "lung", {"lung": "yes"})
    with pytest.raises(bw.InvalidEvidence, match="did you mean 'yes'"):
        bw.sensitivity(net, "lung", state="yess")
    with pytest.raises(bw.ImpossibleEvidence):
        bw.sensitivity(net, "smoke", {"either": "yes", "lung": "no", "tub": "no"})
    with pytest.raises(bw.InvalidEvidence, match="from 0 to 1"):
        bw.sensitivity(net, "lung").reach(40)

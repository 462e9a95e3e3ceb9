from dataclasses import replace

import numpy as np
import pytest
from mixed_oracle import generate_mixed_evidence, generate_mixed_network

import bayeswatch as bw
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.node import Node

STEP = 1e-7


def perturb_parameter(net, parameter):
    """Return the network with the parameter increased by `STEP`, and the other cells of a CPT row rescaled."""
    node = net.node(parameter.variable)
    cell = tuple(net.states(parent).index(state) for parent, state in parameter.given.items())
    if parameter.kind == "table":
        table, is_selected = net.table(parameter.variable).copy(), np.array(node.variable.states) == parameter.state
        remainder = table[cell] * ~is_selected if parameter.value < 1 else 1.0 * ~is_selected
        table[cell] += STEP * (is_selected - remainder / remainder.sum())
        return net.with_nodes([Node.from_table(node.variable, node.parents, table)])
    arrays = dict(zip(("intercept", "slope", "sd"), (array.copy() for array in node.gaussian.arrays), strict=True))
    if parameter.kind == "slope":
        cell += (node.parents.index(parameter.state) - len(cell),)
    arrays[parameter.kind][cell] += STEP
    return net.with_nodes([replace(node, distribution=LinearGaussian(*arrays.values()))])


def test_the_derivatives_of_a_mean_equal_finite_differences():
    kinds = []
    for seed in range(12):
        net = generate_mixed_network(seed)
        evidence = generate_mixed_evidence(net, seed, fraction=0.6, soft=seed % 2)
        target = next((name for name in net.continuous if name not in evidence), None)
        try:
            result = bw.sensitivity(net, target, evidence) if target else []
        except bw.ImpossibleEvidence:
            continue
        for parameter in result[::3]:
            if parameter.kind != "table" or parameter.value < 1 - STEP:
                after = bw.query(perturb_parameter(net, parameter), target, evidence)[target].mean
                assert (after - result.posterior) / STEP == pytest.approx(parameter.derivative, rel=1e-2, abs=1e-6)
                kinds.append(parameter.kind)
    assert all(kinds.count(kind) > 10 for kind in ("table", "intercept", "slope", "sd"))


def test_current_posterior_is_reached_with_distance_zero():
    net = bw.example("waste")
    result = bw.sensitivity(net, "Mout", {"C": -0.9})
    changes = result.reach(result.posterior)
    assert {change.parameter.kind for change in changes} >= {"table", "intercept"}
    assert [change.value for change in changes] == pytest.approx([item.parameter.value for item in changes], abs=1e-6)

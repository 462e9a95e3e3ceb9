import math

import numpy as np
import pytest
from networks import YES_NO
from oracle import compute_marginal, enumerate_joint, generate_network

import bayeswatch as bw
from bayeswatch.analysis import arc_influence
from bayeswatch.rules import base


def enumerate_influences(net):
    total, actual = enumerate_joint(net), {}
    for parent, child in net.graph.arcs:
        table, axis, squares = net.table(child), net.parents(child).index(parent), 0
        for row, probability in np.ndenumerate(compute_marginal(net, total, *net.parents(child))):
            for state, resampled in enumerate(compute_marginal(net, total, parent)):
                squares += (
                    probability * resampled * ((table[row] - table[(*row[:axis], state, *row[axis + 1 :])]) ** 2).sum()
                )
        variance = 1 - (compute_marginal(net, total, child) ** 2).sum()
        actual[parent, child] = math.sqrt(squares / 2 / variance) if variance > 1e-12 else 0
    return actual


@pytest.mark.parametrize("seed", range(20))
def test_influence_equals_enumeration(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(arc_influence, "_FAMILY_COST", 0)
    net = generate_network(seed, size=7)
    result = bw.arc_influence(net)
    assert dict(result) == pytest.approx(enumerate_influences(net), abs=1e-7)
    assert list(result.values()) == sorted(result.values(), reverse=True)


PARENTS = ["a", "b", "c", "d"]


@pytest.mark.parametrize(
    "factorised",
    [
        bw.noisy_max(
            {item: {"yes": [0.1 * index, 0.2, 0.8 - 0.1 * index]} for index, item in enumerate(PARENTS)}, range(3)
        ),
        bw.all_of(dict.fromkeys(PARENTS, "yes"), YES_NO),
        bw.avg(PARENTS, range(3)),
        bw.avg(PARENTS, range(4), spread=True),
    ],
)
def test_factorised_cpds_with_dependent_parents(factorised, monkeypatch):
    monkeypatch.setattr(base, "_MAX_DENSE_CELLS", 0)
    parents = {
        "a": bw.prior({"yes": 0.3, "no": 0.7}),
        "b": bw.table(["yes", "maybe", "no"], ["a"], [[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]]),
        "c": bw.prior({"yes": 0.6, "no": 0.4}),
        "d": bw.table(YES_NO, ["a"], [[0.2, 0.8], [0.9, 0.1]]),
    }
    net = bw.build({**parents, "y": factorised})
    assert len(net.node("y").distribution.factors) > 1
    assert dict(bw.arc_influence(net)) == pytest.approx(enumerate_influences(net))


def test_forty_causes():
    probabilities = {f"c{index}": 0.3 + index / 100 for index in range(40)}
    priors = {name: bw.prior({"yes": 0.02, "no": 0.98}) for name in probabilities}
    result = bw.arc_influence(bw.build({**priors, "y": bw.noisy_or(probabilities, YES_NO)}))
    unaffected = math.prod(1 - 0.02 * probability for probability in probabilities.values())
    others = math.prod(0.98 + 0.02 * (1 - probability) ** 2 for probability in list(probabilities.values())[1:])
    assert result["c0", "y"] == pytest.approx(0.3 * math.sqrt(0.02 * 0.98 * others / (unaffected * (1 - unaffected))))


def test_copied_parent_has_influence_one_and_an_irrelevant_parent_zero():
    copies_a = np.repeat(np.eye(3)[:, None], 2, axis=1)
    net = bw.build(
        {
            "a": bw.prior({0: 0.1, 1: 0.2, 2: 0.7}),
            "b": bw.prior({0: 0.5, 1: 0.5}),
            "y": bw.table(range(3), ["a", "b"], copies_a),
        }
    )
    assert bw.arc_influence(net).to_dict()["arcs"] == [
        {"parent": "a", "child": "y", "influence": pytest.approx(1)},
        {"parent": "b", "child": "y", "influence": 0},
    ]

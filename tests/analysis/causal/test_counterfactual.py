import math
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from networks import YES_NO
from oracle import enumerate_joint, generate_evidence, generate_network, get_probabilities

import bayeswatch as bw
from bayeswatch.rules import base


def enumerate_noise(net, evidence, do):
    """Split each variable's unit interval at every CDF breakpoint, and run both worlds on each combination of parts."""
    order = net.graph.order
    sums = {name: np.cumsum(net.table(name), axis=-1) for name in order}
    breakpoints = [np.unique([0, 1, *sums[name].round(13).ravel()]) for name in order]
    segments = np.array(list(product(*([((a + b) / 2, b - a) for a, b in pairwise(item)] for item in breakpoints))))
    probabilities, worlds = segments[..., 1].prod(axis=1), ({}, {})
    for world, settings in zip(worlds, ({}, do), strict=True):
        for name, noise in zip(order, segments[..., 0].T, strict=True):
            world[name] = (sums[name][tuple(world[item] for item in net.parents(name))] < noise[:, None]).sum(axis=1)
            if name in settings:
                world[name][:] = net.states(name).index(settings[name])
    for name, conditional in evidence.items():
        conditional = (
            conditional
            if isinstance(conditional, dict)
            else dict.fromkeys([conditional] if isinstance(conditional, str) else conditional, 1)
        )
        probabilities = (
            probabilities * np.array([conditional.get(state, 0) for state in net.states(name)])[worlds[0][name]]
        )
    return {
        name: np.bincount(worlds[1][name], probabilities, len(net.states(name))) / probabilities.sum() for name in order
    }


def assert_equals_enumeration(net, evidence, do):
    result = bw.counterfactual(net, None, evidence, do)
    estimate = bw.counterfactual(net, None, evidence, do, method="sampling", samples=10_000, seed=0)
    for name, expected in enumerate_noise(net, evidence, do).items():
        assert get_probabilities(estimate[name]) == pytest.approx(expected, abs=0.025)
        assert get_probabilities(result[name]) == pytest.approx(expected, abs=1e-9)
        assert get_probabilities(bw.counterfactual(net, name, evidence, do)[name]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_counterfactual_equals_enumeration_over_explicit_noise(seed):
    net = generate_network(seed, size=5, max_states=3, max_parents=2)
    evidence, rng = generate_evidence(net, seed, fraction=0.6), np.random.default_rng(seed)
    do = {name: str(rng.choice(net.states(name))) for name in net.graph.order[: 1 + seed % 3 : 2]}
    if enumerate_joint(net, evidence).any():
        assert_equals_enumeration(net, evidence, do)
    else:
        with pytest.raises(bw.ImpossibleEvidence):
            bw.counterfactual(net, None, evidence, do)


THREE = ["bad", "fair", "good"]
PARENTS = ["a", "b", "c", "d"]
FACTORED = {
    "noisy_or": bw.noisy_or({"a": 0.7, "b": 0.5, "c": 0.2, "d": 0.4}, YES_NO, 0.1),
    "noisy_max": bw.noisy_max(
        {p: {"yes": [0.1 * (1 + index), 0.2, 0.7 - 0.1 * index]} for index, p in enumerate(PARENTS)}, THREE
    ),
    "any_of": bw.any_of(dict.fromkeys(PARENTS, "yes"), YES_NO),
    "avg": bw.avg(PARENTS, THREE),
    "spread": bw.avg(PARENTS, THREE, spread=True),
}


@pytest.mark.parametrize("kind", FACTORED)
@pytest.mark.parametrize("evidence", [{"x": "yes"}, {"a": "no", "b": "yes"}])
@pytest.mark.parametrize("max_carried", [1, 128])
def test_factorised_cpd_has_one_noise_variable(kind, evidence, max_carried, monkeypatch):
    monkeypatch.setattr("bayeswatch.analysis.causal.twin_network._MAX_CARRIED_DISTRIBUTIONS", max_carried)
    monkeypatch.setattr(base, "_MAX_DENSE_CELLS", 0)
    net = bw.build(
        {
            **{name: bw.prior({"yes": 0.4, "no": 0.6}) for name in ("x", "a", "c")},
            "b": bw.table(YES_NO, ["x"], [[0.8, 0.2], [0.3, 0.7]]),
            "d": bw.table(YES_NO, ["x"], [[0.2, 0.8], [0.9, 0.1]]),
            "y": FACTORED[kind],
        }
    )
    assert len(net.node("y").distribution.factors) > 1
    for state in net.states("y")[:2]:
        if enumerate_joint(net, {**evidence, "y": state}).any():
            assert_equals_enumeration(net, {**evidence, "y": state}, {"x": "no"})
            assert_equals_enumeration(net, {**evidence, "y": state}, {"a": "yes", "d": "no"})


def test_forty_causes_give_the_probability_of_necessity():
    probabilities = {f"c{index}": 0.3 + index / 100 for index in range(40)}
    priors = {name: bw.prior({"yes": 0.02, "no": 0.98}) for name in probabilities}
    net = bw.build({**priors, "y": bw.noisy_or(probabilities, YES_NO, 0.01)})
    unaffected = 0.99 * math.prod(1 - 0.02 * probability for probability in list(probabilities.values())[1:])
    result = bw.counterfactual(net, "y", {"c0": "yes", "y": "yes"}, {"c0": "no"})
    assert result["y"]["no"] == pytest.approx(0.3 * unaffected / (1 - 0.7 * unaffected))


def test_factorised_cpd_with_too_many_distinct_rows_raises_too_complex(monkeypatch):
    monkeypatch.setattr(bw.limits, "MAX_TABLE_CELLS", 2**16)
    effects = {f"c{index}": {"yes": {"bad": 0.1 + index / 97, "fair": 0.2}} for index in range(40)}
    net = bw.build({**{name: bw.prior({"yes": 0.1, "no": 0.9}) for name in effects}, "y": bw.noisy_max(effects, THREE)})
    with pytest.raises(bw.TooComplex, match=r"'y'.*observe more of its parents"):
        bw.counterfactual(net, "y", {"y": "bad"}, {"c0": "no"})
    estimate = bw.counterfactual(net, "y", {"y": "bad"}, {"c0": "yes"}, method="sampling", samples=1000, seed=0)
    assert estimate["y"]["bad"] == 1
    assert "Approximate: 1,000 draws" in str(estimate)
    observed = {**dict.fromkeys(effects, "no"), "c0": "yes", "c1": "yes", "y": "bad"}
    assert 0 < bw.counterfactual(net, "y", observed, {"c0": "no"})["y"]["bad"] < 1


@pytest.mark.parametrize("rare", [0, 1])
def test_a_very_rare_state_keeps_its_precision(rare):
    rows = np.array([[4e-20, 1], [1e-20, 1]])[:, :: 1 - 2 * rare]
    net = bw.build({"x": bw.prior({"yes": 0.5, "no": 0.5}), "y": bw.table([0, 1], ["x"], rows)})
    arguments = net, "y", {"x": "yes", "y": rare}, {"x": "no"}
    assert bw.counterfactual(*arguments)["y"][rare] == pytest.approx(0.25)
    assert bw.counterfactual(*arguments, method="sampling", seed=0)["y"][str(rare)] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("example", "evidence", "do"),
    [
        ("waste", {"Mout": 3.0, "L": bw.Between(1)}, {"B": "unstable", "W": "household"}),
        ("waste", {"L": 1.2}, {"E": -2.0}),
        ("oil_wildcatter", {"test": "no", "drill": "no"}, {"test": "yes", "drill": "yes"}),
    ],
)
def test_sampling_matches_exact_for_continuous_variables_and_decisions(example, evidence, do):
    arguments = bw.example(example), None, evidence, do
    estimate = bw.counterfactual(*arguments, method="sampling", samples=20_000, seed=0)
    for name, exact in bw.counterfactual(*arguments).items():
        if isinstance(exact, dict):
            assert estimate[name] == pytest.approx(exact, abs=0.02)
        else:
            actual = estimate[name].mean, estimate[name].sd
            assert actual == pytest.approx((exact.mean, exact.sd), abs=0.05 * exact.sd + 1e-6)


def test_monitor_verdict_is_factual_evidence():
    rules = {"x": bw.prior({"yes": 0.5, "no": 0.5}), "y": bw.table(YES_NO, ["x"], [[0.8, 0.2], [0.2, 0.8]])}
    net = bw.build(rules, {"y": bw.Monitor([bw.detectors.Threshold(high=100)])})
    result = bw.counterfactual(net, "y", {"x": "yes", "y": "no"}, {"x": "no"}, series={"y": [60, 130]})
    assert result["y"]["yes"] == pytest.approx(0.25)


def test_result_reports_its_assumption_and_factual_posteriors():
    net = bw.example("asia")
    result = bw.counterfactual(net, "lung", {"smoke": "yes", "lung": "yes"}, {"smoke": "no"})
    assert (result["lung"]["yes"], result.factual["lung"]["yes"]) == pytest.approx((0.1, 1))
    assert "one uniform noise" in result.assumption
    assert result.assumption in str(result)
    assert result.to_dict()["assumption"] == result.assumption
    with pytest.raises(bw.InvalidEvidence, match="needs do"):
        bw.counterfactual(net, "lung", {"smoke": "yes"}, {})


@pytest.mark.parametrize("method", ["exact", "sampling"])
def test_frame_row_is_accepted_as_evidence_and_result_is_a_mapping(method):
    case = pd.Series({"smoke": "yes", "lung": "yes"})
    result = bw.counterfactual(bw.example("asia"), "lung", case, {"smoke": "no"}, method=method, seed=0)
    assert (result["lung"].most_probable, result["lung"]["yes"]) == ("no", pytest.approx(0.1, abs=0.01))

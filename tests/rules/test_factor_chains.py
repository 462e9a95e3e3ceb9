import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from networks import YES_NO
from oracle import get_probabilities

import bayeswatch as bw
from bayeswatch.rules import average


def build_with_parents(cardinalities, rule, first_probability=None):
    def build_prior(cardinality):
        return (
            dict.fromkeys(range(cardinality), 1 / cardinality)
            if first_probability is None
            else {0: first_probability, 1: 1 - first_probability}
        )

    return bw.build(
        {
            **{f"p{index}": bw.prior(build_prior(cardinality)) for index, cardinality in enumerate(cardinalities)},
            "y": rule,
        }
    )


def list_parent_names(cardinalities):
    return [f"p{index}" for index in range(len(cardinalities))]


@pytest.fixture(params=["tabular", "factorised"])
def cpd_representation(request, monkeypatch):
    if request.param == "factorised":
        monkeypatch.setattr("bayeswatch.rules.base._MAX_DENSE_CELLS", 0)


def assert_cpt_equals(cardinalities, rule, compute_row):
    net = build_with_parents(cardinalities, rule)
    expected = np.array([compute_row(states) for states in product(*map(range, cardinalities))], float)
    assert net.table("y").reshape(expected.shape) == pytest.approx(expected, abs=1e-12)
    assert get_probabilities(bw.query(net, "y")["y"]) == pytest.approx(expected.mean(axis=0), abs=1e-12)


@pytest.mark.usefixtures("cpd_representation")
def test_logic_rules_follow_their_definitions():
    cardinalities, state_sets = (3, 2, 4), ({0, 2}, {1}, {1, 2})
    conditions = dict(zip(list_parent_names(cardinalities), state_sets, strict=True))

    def evaluate_conditions(states):
        return [state in state_set for state, state_set in zip(states, state_sets, strict=True)]

    assert_cpt_equals(
        cardinalities,
        bw.any_of(conditions, YES_NO),
        lambda states: [any(evaluate_conditions(states)), not any(evaluate_conditions(states))],
    )
    assert_cpt_equals(
        cardinalities,
        bw.all_of(conditions, YES_NO),
        lambda states: [all(evaluate_conditions(states)), not all(evaluate_conditions(states))],
    )
    assert_cpt_equals(
        cardinalities,
        bw.if_then_else(conditions, ["a", "b", "c", "d"]),
        lambda states: np.eye(4)[[*evaluate_conditions(states), True].index(True)],
    )


def compute_bin_weights(cardinalities, states, bin_count):
    total = [Fraction(0)] * bin_count
    for cardinality, state in zip(cardinalities, states, strict=True):
        low, high = Fraction(state, cardinality), Fraction(state + 1, cardinality)
        overlapped = [
            index
            for index in range(bin_count)
            if min(high, Fraction(index + 1, bin_count)) > max(low, Fraction(index, bin_count))
        ]
        for index in overlapped:
            total[index] += Fraction(1, len(overlapped))
    return total


@pytest.mark.usefixtures("cpd_representation")
@pytest.mark.parametrize("counter_cells", [2**23, 0])
@pytest.mark.parametrize("seed", range(12))
def test_avg_follows_its_definition(seed, counter_cells, monkeypatch):
    monkeypatch.setattr(average, "_MAX_JOINT_COUNTER_CELLS", counter_cells)
    generator = np.random.default_rng(seed)
    cardinalities, bin_count = (
        generator.integers(1, 6, generator.integers(1, 5)).tolist(),
        int(generator.integers(1, 7)),
    )

    def compute_median_row(states):
        return np.eye(bin_count)[
            np.argmax(
                np.cumsum(compute_bin_weights(cardinalities, states, bin_count)) >= Fraction(len(cardinalities), 2)
            )
        ]

    assert_cpt_equals(cardinalities, bw.avg(list_parent_names(cardinalities), range(bin_count)), compute_median_row)
    assert_cpt_equals(
        cardinalities,
        bw.avg(list_parent_names(cardinalities), range(bin_count), spread=True),
        lambda states: np.array(compute_bin_weights(cardinalities, states, bin_count)) / len(cardinalities),
    )


def test_avg_of_two_opposite_parents():
    assert build_with_parents((2, 2), bw.avg(["p0", "p1"], range(5))).table("y")[0, 1].tolist() == [0, 0, 1, 0, 0]
    mixture = build_with_parents((2, 2), bw.avg(["p0", "p1"], range(5), spread=True)).table("y")[0, 1]
    assert mixture == pytest.approx([1 / 6, 1 / 6, 1 / 3, 1 / 6, 1 / 6])


@pytest.mark.usefixtures("cpd_representation")
def test_noisy_rules_follow_their_definitions():
    def compute_absent_probability(states):
        return 0.95 * (0.4, 1)[states[0]] * (1, 0.7, 0.2)[states[1]]

    assert_cpt_equals(
        (2, 3),
        bw.noisy_or({"p0": 0.6, "p1": {1: 0.3, 2: 0.8}}, YES_NO, 0.05),
        lambda states: [1 - compute_absent_probability(states), compute_absent_probability(states)],
    )

    effects, leak = [[[0.2, 0.3, 0.5], [0, 0, 1]], [[0, 0, 1], [0.1, 0.6, 0.3]]], [0.01, 0.04, 0.95]

    def compute_noisy_max_row(states):
        row = np.zeros(3)
        for first, second, other in np.ndindex(3, 3, 3):
            row[min(first, second, other)] += effects[0][states[0]][first] * effects[1][states[1]][second] * leak[other]
        return row

    causes = {"p0": {0: [0.2, 0.3, 0.5]}, "p1": {1: {"bad": 0.1, "mild": 0.6}}}
    assert_cpt_equals((2, 2), bw.noisy_max(causes, ["bad", "mild", "none"], leak), compute_noisy_max_row)


def test_function_tabulates_its_results():
    assert_cpt_equals(
        (2, 3), bw.function(range(4), ["p0", "p1"], lambda a, b: int(a) + int(b)), lambda states: np.eye(4)[sum(states)]
    )
    assert_cpt_equals(
        (2,),
        bw.function(YES_NO, "p0", lambda a: {"yes": 0.2, "no": 0.8} if a == "0" else "no"),
        lambda states: [[0.2, 0.8], [0, 1]][states[0]],
    )


def test_factorised_rules_support_forty_parents():
    cardinalities, first_probability = [2] * 40, 0.02
    conditions = dict.fromkeys(list_parent_names(cardinalities), 0)
    expected = {
        bw.any_of(conditions, YES_NO): 1 - 0.98**40,
        bw.all_of(dict.fromkeys(conditions, 1), YES_NO): 0.98**40,
        bw.if_then_else(conditions, range(41)): first_probability,
        bw.noisy_or(dict.fromkeys(conditions, 0.5), YES_NO, 0.1): 1 - 0.9 * 0.99**40,
        bw.avg(conditions, YES_NO, spread=True): first_probability,
        bw.avg(conditions, YES_NO): sum(
            math.comb(40, k) * first_probability**k * 0.98 ** (40 - k) for k in range(20, 41)
        ),
    }
    for rule, probability in expected.items():
        assert get_probabilities(bw.query(build_with_parents(cardinalities, rule, first_probability), "y")["y"])[
            0
        ] == pytest.approx(probability, rel=1e-9)

    net = build_with_parents(cardinalities, bw.any_of(conditions, YES_NO), first_probability)
    assert bw.query(net, "p7", {"y": "yes"})["p7"][0] == pytest.approx(first_probability / (1 - 0.98**40))
    assert list(bw.most_probable(net, {"y": "yes"}).states.values()).count("0") == 1
    assert bw.explain(net, "y", {"p3": 0}).causes("y")[0].benefit == pytest.approx(0.98**39)
    assert (bw.sample(net, 50, {"y": "no"}, seed=0).drop(columns="y") == "1").all(axis=None)
    with pytest.raises(bw.TooComplex, match="table of 'y'"):
        net.table("y")


def test_an_avg_of_forty_parents_with_five_states():
    net = build_with_parents([5] * 40, bw.avg(list_parent_names([5] * 40), range(5)))
    cumulative = [
        sum(math.comb(40, k) * p**k * (1 - p) ** (40 - k) for k in range(20, 41)) for p in (0, 0.2, 0.4, 0.6, 0.8, 1)
    ]
    assert get_probabilities(bw.query(net, "y")["y"]) == pytest.approx(np.diff(cumulative))


@pytest.mark.parametrize(
    "rule",
    [
        bw.noisy_or({"p0": {0: 1 + 2e-16}}, YES_NO, leak=-4e-17),
        bw.noisy_max({"p0": {0: [1, -4e-17]}}, YES_NO),
        bw.diagnostic_test({"p0": 0}, 1 + 2e-16, 1, YES_NO),
    ],
)
def test_rounding_error_in_a_probability_is_clipped(rule):
    assert build_with_parents((2,), rule).table("y").tolist() == [[1, 0], [0, 1]]

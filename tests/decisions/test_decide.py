import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import pytest
from decision_oracle import (
    compute_expected_utility,
    compute_max_expected_utility,
    generate_influence_diagram,
    generate_large_influence_diagram,
    list_information_sets,
    solve_decision_tree,
)
from scipy import integrate, stats

import bayeswatch as bw


def test_the_wildcatter_tests_and_drills_unless_the_pattern_is_diffuse():
    result = bw.decide(bw.example("oil_wildcatter"))
    assert result.expected_utility == pytest.approx(22.5)
    assert (result.next, result.best) == ("test", "yes")
    assert result.options == pytest.approx({"yes": 22.5, "no": 20})
    assert dict(result.policy["drill"]) == {
        ("yes", "closed"): "yes",
        ("yes", "open"): "yes",
        ("yes", "diffuse"): "no",
        ("no", "untested"): "yes",
    }
    assert result.policy["drill"][{"seismic": "diffuse", "test": "yes", "oil": "dry"}] == "no"
    assert result.policy["test"][()] == "yes"
    assert "Expected utility: 22.5. For test now, yes is worth 22.5 and no is worth 20." in str(result)
    assert bw.query(result.network, "drill")["drill"]["no"] == pytest.approx(0.41)
    with pytest.raises(KeyError, match="test=no, seismic=open cannot happen"):
        result.policy["drill"]["no", "open"]


def test_decided_decisions_are_excluded_from_the_policy():
    oil = bw.example("oil_wildcatter")
    result = bw.decide(oil, {"test": "yes", "seismic": "closed"})
    assert result.options == pytest.approx({"yes": 77.5, "no": -10})
    assert list(result.policy) == ["drill"]
    completed = bw.decide(oil, {"test": "yes", "seismic": "closed", "drill": "yes"})
    assert (completed.expected_utility, completed.next, completed.best, completed.policy) == (
        pytest.approx(77.5),
        None,
        None,
        {},
    )


def test_sow_is_tested_only_if_the_result_can_change_the_decision():
    result = bw.decide(bw.example("sow_decision"))
    assert dict(result.policy["test"]) == {("yes",): "no", ("no",): "yes"}
    # No heat: 0.075 of all sows are empty and 0.833 pregnant. A negative test then has the odds 0.0525 : 0.04165.
    tested = 50 * (0.0525 + 0.04165) - 300 * 0.0225 + 300 * 0.79135 - 3 * 0.908
    assert result.expected_utility == pytest.approx(tested + 50 * 0.092)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_equal_a_search_over_all_policies(seed):
    net, evidence = generate_influence_diagram(seed)
    result = bw.decide(net, evidence)
    assert result.expected_utility == pytest.approx(compute_max_expected_utility(net, evidence), abs=1e-9)
    assert compute_expected_utility(result.network, evidence) == pytest.approx(result.expected_utility, abs=1e-9)
    for option, value in result.options.items():
        assert value == pytest.approx(compute_max_expected_utility(net, evidence | {result.next: option}), abs=1e-9)
    assert all(set(policy.sees) <= set(list_information_sets(net)[name]) for name, policy in result.policy.items())


@pytest.mark.parametrize("seed", range(60))
def test_larger_graphs_equal_their_decision_trees(seed):
    net, evidence = generate_large_influence_diagram(seed)
    result = bw.decide(net, evidence)
    assert result.expected_utility == pytest.approx(solve_decision_tree(net, evidence), abs=1e-9)
    followed = bw.query(result.network, net.utilities, evidence)
    assert sum(followed[name].mean for name in followed) == pytest.approx(result.expected_utility, abs=1e-9)
    for option, value in result.options.items():
        assert value == pytest.approx(solve_decision_tree(net, evidence | {result.next: option}), abs=1e-9)


def test_interval_evidence_does_not_block_requisite_information():
    """The total depends on the bonus and the base. An interval on the base leaves the clue informative."""
    net = bw.build(
        {
            "clue": bw.prior({"a": 0.5, "b": 0.5}),
            "bonus": bw.prior({"a": 0.5, "b": 0.5}),
            "base": bw.conditional_normal("clue", {"a": bw.normal(0, 1), "b": bw.normal(3, 1)}),
            "total": bw.conditional_normal(
                "bonus", {"a": bw.normal(3, 1, {"base": 1}), "b": bw.normal(0, 1, {"base": 1})}
            ),
            "guess": bw.decision(["a", "b"], sees="clue"),
            "right": bw.utility(["bonus", "guess"], np.eye(2)),
        }
    )

    def compute_weight(mean, bonus):
        return integrate.quad(lambda base: stats.norm.pdf([base - mean, 3 - base - bonus]).prod(), -1, 4)[0]

    weights = np.array([[compute_weight(mean, bonus) for bonus in (3, 0)] for mean in (0, 3)])
    result = bw.decide(net, {"base": bw.Between(-1, 4), "total": 3.0})
    assert dict(result.policy["guess"]) == {("a",): "a", ("b",): "b"}
    assert result.expected_utility == pytest.approx(weights.max(axis=1).sum() / weights.sum())


def build_machine_diagram(steps):
    """Build a machine that wears out, is fully observed, and can be repaired."""
    rules = {"state0": bw.prior({"worn": 0.2, "sound": 0.8})}
    for index in range(steps):
        state, repair = f"state{index}", f"mend{index}"
        rules[repair] = bw.decision(["yes", "no"], sees=state)
        rules[f"gain{index}"] = bw.utility([state, repair], REWARDS)
        rules[f"state{index + 1}"] = bw.table(["worn", "sound"], [state, repair], MOVES)
    return bw.build(rules)


REWARDS, MOVES = np.array([[-6, 1], [2, 9]]), np.array([[[0.1, 0.9], [1, 0]], [[0, 1], [0.3, 0.7]]])


def test_sixty_decisions_depend_only_on_requisite_observations():
    value = np.zeros(2)
    for _ in range(60):
        value = (REWARDS + MOVES @ value).max(axis=1)
    result = bw.decide(build_machine_diagram(60))
    assert result.expected_utility == pytest.approx(value @ [0.2, 0.8])
    assert result.policy["mend40"].sees == ("state40",)


def test_large_avoidable_loss_does_not_mask_a_small_gain():
    rules = {"choice": bw.decision(["ruin", "less", "more"]), "worth": bw.utility("choice", [-1e18, 1e-3, 1.001e-3])}
    assert bw.decide(bw.build(rules)).options == pytest.approx({"ruin": -1e18, "less": 1e-3, "more": 1.001e-3})
    assert bw.decide(bw.build(rules)).expected_utility == pytest.approx(1.001e-3, rel=1e-9)
    assert bw.decide(bw.build(rules)).best == "more"


def test_measurements_inform_a_decision():
    net = bw.build(
        {
            "ill": bw.prior({"yes": 0.1, "no": 0.9}),
            "fever": bw.conditional_normal("ill", {"yes": bw.normal(39, 0.5), "no": bw.normal(37, 0.5)}),
            "treat": bw.decision(["yes", "no"]),
            "health": bw.utility(["ill", "treat"], [[80, 0], [90, 100]]),
        }
    )
    odds = math.exp((1.2**2 - 0.8**2) / (2 * 0.25)) / 9
    ill = odds / (1 + odds)
    assert bw.decide(net, {"fever": 38.2}).options == pytest.approx({"yes": 90 - 10 * ill, "no": 100 - 100 * ill})
    above = {"fever": bw.Between(38)}
    assert bw.decide(net, above).options["no"] == pytest.approx(100 * bw.query(net, "ill", above)["ill"]["no"])
    assert bw.decide(net).options == pytest.approx({"yes": 89, "no": 90})


def test_threads_share_a_network():
    net = build_machine_diagram(5)
    cases = [{"state0": state, "mend0": repair} for state, repair in product(["worn", "sound"], ["yes", "no"])] * 20
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(lambda case: bw.decide(net, case).expected_utility, cases))
    assert concurrent == [bw.decide(net, case).expected_utility for case in cases]


@pytest.mark.parametrize(
    ("evidence", "error", "message"),
    [
        ({"seismic": "open"}, bw.InvalidEvidence, "'seismic' cannot be observed yet: it depends on 'test'"),
        ({"test": {"yes": 0.5, "no": 0.5}}, bw.InvalidEvidence, "takes a single option"),
        ({"profit": 50}, bw.InvalidEvidence, "is a utility"),
        ({"test": "maybe"}, bw.InvalidEvidence, "no state 'maybe'"),
        ({"test": "no", "seismic": "open"}, bw.ImpossibleEvidence, "seismic=open cannot happen once test=no"),
    ],
)
def test_invalid_or_impossible_evidence_raises(evidence, error, message):
    with pytest.raises(error, match=message):
        bw.decide(bw.example("oil_wildcatter"), evidence)


def test_oversized_policy_and_missing_utilities_raise():
    clues = {f"clue{index}": bw.table(["a", "b"], "truth", [[0.6, 0.4], [0.4, 0.6]]) for index in range(40)}
    rules = {"truth": bw.prior({"a": 0.5, "b": 0.5}), **clues, "guess": bw.decision(["a", "b"], sees=clues)}
    with pytest.raises(bw.InvalidNetwork, match="no utility"):
        bw.decide(bw.build(rules))
    net = bw.build(rules | {"right": bw.utility(["truth", "guess"], np.eye(2))})
    with pytest.raises(bw.TooComplex, match="the policy for 'guess'"):
        bw.decide(net)
    assert bw.decide(net, dict.fromkeys(clues, "b")).best == "b"


def test_large_constant_utility_does_not_mask_a_difference():
    rules = {"choice": bw.decision(["a", "b"]), "own": bw.utility("choice", [0, 1e-3]), "fixed": bw.utility([], 1e12)}
    assert bw.decide(bw.build(rules)).best == "b"


def test_labelled_utilities_are_matched_by_label():
    rules = {"rain": bw.prior({"yes": 0.3, "no": 0.7}), "coat": bw.decision(["take", "leave"])}
    nested = {"no": {"leave": 4, "take": 3}, "yes": {"leave": 2, "take": 1}}
    frame = pd.DataFrame(nested).T
    for values in (nested, frame, frame.stack()):
        net = bw.build(rules | {"comfort": bw.utility(["rain", "coat"], values)})
        assert net.node("comfort").distribution.values.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(bw.InvalidNetwork, match="'take' is given twice"):
        bw.utility("coat", pd.Series([1, 2, 3], ["take", "leave", "take"]))


def test_a_long_policy_shows_its_first_rows_and_counts_the_rest():
    clues = {f"clue{index}": bw.table(["a", "b"], "truth", [[0.6, 0.4], [0.4, 0.6]]) for index in range(7)}
    rules = {"truth": bw.prior({"a": 0.5, "b": 0.5}), **clues, "guess": bw.decision(["a", "b"], sees=clues)}
    result = bw.decide(bw.build(rules | {"right": bw.utility(["truth", "guess"], np.eye(2))}))
    for preview in (result, result.policy["guess"]):
        assert repr(preview).splitlines()[61] == "… and 68 more rows"
        assert len(preview.to_frame()) == 128

"""The default baseline of a causal effect, including in version 1 files."""

import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.formats import storage


def parse_version_1(cause_states, target_states, has_counts):
    """Build a network in which P(target="yes") is 0.1 in the cause's first state, and 0.4 in its other states."""
    rows = {
        state: [risk if target_state == "yes" else 1 - risk for target_state in target_states]
        for state, risk in zip(cause_states, [0.1, 0.4, 0.4], strict=False)
    }
    prior = dict.fromkeys(cause_states, 1 / len(cause_states))
    cause_counts, target_counts = (", counts: 90", f", counts: {dict.fromkeys(rows, 30)}") if has_counts else ("", "")
    text = (
        f"bayeswatch: 1\nvariables:\n  cause: {{prior: {prior}{cause_counts}}}\n"
        f"  target: {{states: {target_states}, parents: [cause], table: {rows}{target_counts}}}\n"
    )
    return storage.parse(text.encode(), "yaml")


@pytest.mark.parametrize(
    ("untreated", "treated"), [("non-smoker", "smoker"), ("no_drug", "drug"), ("unvaccinated", "vaccinated")]
)
def test_a_negated_state_is_the_baseline(untreated, treated):
    data = pd.DataFrame({"cause": [untreated] * 20 + [treated] * 20, "target": ["no"] * 25 + ["yes"] * 15})
    effect = bw.causal_effect(bw.fit(bw.Graph.parse("[cause][target|cause]"), data), "cause", "target")
    assert effect.baseline == untreated
    assert effect.difference() > 0.5


def test_a_version_1_file_with_negatives_first_keeps_its_sign():
    net = parse_version_1(["no", "yes"], ["no", "yes"], has_counts=False)
    assert bw.causal_effect(net, "cause", "target").difference() == pytest.approx(0.3)


def test_learned_version_1_file_needs_no_baseline():
    effect = bw.causal_effect(parse_version_1(["a", "b", "c"], ["no", "yes"], has_counts=True), "cause", "target")
    assert (effect.baseline, effect.difference()) == ("c", pytest.approx(-0.3))


def test_an_authored_version_1_file_keeps_its_direction_after_a_fit():
    net = parse_version_1(["elderly", "middle_aged", "young"], ["yes", "no"], has_counts=True)
    assert bw.explain(net, "target", {"cause": "elderly"}).moves["cause"] == ("elderly", "middle_aged")
    assert "cause" not in bw.explain(net, "target", {"cause": "young"}).moves

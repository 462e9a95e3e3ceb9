"""The state for which a monitor's verdict is evidence, and how the verdict interacts with a finding."""

import numpy as np
import pytest

import bayeswatch as bw


def build_monitored(states, **options):
    monitor = bw.Monitor([bw.detectors.Threshold(high=120)], **options)
    return bw.build({"pulse": bw.prior(dict.fromkeys(states, 1 / len(states)))}, {"pulse": monitor})


def get_possible_states(net, reading, evidence=None):
    posterior = bw.query(net, "pulse", evidence, series={"pulse": [70, reading]})["pulse"]
    return [state for state, probability in posterior.items() if probability]


@pytest.mark.parametrize(
    ("states", "anomalous", "normal"),
    [
        (["anomalous", "normal"], "anomalous", "normal"),
        (["normal", "anomalous"], "anomalous", "normal"),
        (["Normal", "High"], "High", "Normal"),
        (["ok", "alarm"], "alarm", "ok"),
        (["usual", "raised", "racing"], "racing", "usual"),
        (["no_pulse_anomaly", "pulse_anomaly"], "pulse_anomaly", "no_pulse_anomaly"),
        (["normal_pace_anomaly", "no_normal_pace_anomaly"], "normal_pace_anomaly", "no_normal_pace_anomaly"),
        (["above_normal", "fine"], "above_normal", "fine"),
        (["yes", "no"], "yes", "no"),
        (["high", "mild", "none"], "high", "none"),
    ],
)
def test_verdict_uses_state_names_and_then_state_order(states, anomalous, normal):
    net = build_monitored(states)
    assert (get_possible_states(net, 190), get_possible_states(net, 70)) == ([anomalous], [normal])


@pytest.mark.parametrize(
    ("states", "anomalous", "normal"),
    [(["no", "yes"], "yes", ["no"]), (["0", "1"], "1", ["0"]), (["low", "normal", "high"], "high", ["normal"])],
)
def test_ambiguous_states_need_anomalous_state(states, anomalous, normal):
    with pytest.raises(bw.InvalidNetwork, match=r"states of 'pulse'.*anomalous_state"):
        build_monitored(states)
    net = build_monitored(states, anomalous_state=anomalous)
    assert (get_possible_states(net, 190), get_possible_states(net, 70)) == ([anomalous], normal)


def test_without_a_normal_state_a_normal_verdict_only_rules_out_the_anomalous_one():
    net = build_monitored(["slow", "steady", "fast"], anomalous_state="fast")
    assert get_possible_states(net, 70) == ["slow", "steady"]
    assert get_possible_states(net, 70, {"pulse": "slow"}) == ["slow"]


def test_unknown_anomalous_state_raises():
    with pytest.raises(bw.InvalidNetwork, match="did you mean 'fast'"):
        build_monitored(["slow", "fast"], anomalous_state="fats")


@pytest.mark.parametrize(
    ("finding", "expected"),
    [("high", ["high"]), ({"high", "mild"}, ["high", "mild"]), ({"mild": 3, "none": 1}, ["mild", "none"])],
)
def test_a_normal_verdict_never_overrules_an_abnormal_finding(finding, expected):
    net = build_monitored(["high", "mild", "none"])
    assert get_possible_states(net, 70, {"pulse": finding}) == expected
    verdict = bw.query(net, "pulse", {"pulse": finding}, series={"pulse": [70]}).anomalies["pulse"]
    assert verdict.anomalous is False
    assert verdict.conflicting_finding in verdict.sentence


@pytest.mark.parametrize(
    ("reading", "finding", "expected"),
    [(190, "none", "high"), (190, {"mild": 0.2}, "high"), (70, {"mild": 0.1, "none": 0.5}, "none")],
)
def test_any_other_finding_is_replaced_by_the_verdict(reading, finding, expected):
    answer = bw.query(
        build_monitored(["high", "mild", "none"]), "pulse", {"pulse": finding}, series={"pulse": [reading]}
    )
    assert answer["pulse"][expected] == 1
    assert answer.log_evidence == pytest.approx(np.log(1 / 3))

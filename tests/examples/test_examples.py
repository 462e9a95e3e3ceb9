import pytest

import bayeswatch as bw
from bayeswatch.rules.base import Rule


@pytest.mark.parametrize(
    ("name", "evidence", "variable", "state", "expected"),
    [
        ("pregnancy_test", {"test": "negative"}, "pregnant", "yes", 0.2881),
        ("pregnancy_test", {"test": "positive"}, "pregnant", "yes", 0.9472),
        ("tester_skill", {"test": "negative"}, "pregnant", "no", 0.7627),
        ("tester_skill", {"test": "negative"}, "method", "bad", 0.5085),
        ("tester_skill", {"test": "negative", "method": "good"}, "pregnant", "no", 0.8793),
        ("heat_detection", {"herd_rate": 0.7, "heat_seen": "no"}, "pregnant", "yes", 0.8597),
        ("heat_detection", {"herd_rate": 0.7, "heat_seen": "no", "test": "negative"}, "pregnant", "no", 0.5503),
        ("asia", {}, "dysp", "yes", 0.43597),
    ],
)
def test_posteriors_match_the_worked_examples(name, evidence, variable, state, expected):
    assert bw.query(bw.example(name), variable, evidence)[variable][state] == pytest.approx(expected, abs=5e-5)


def test_a_false_alarm_of_the_smart_watch():
    net = bw.example("smart_watch")
    assert bw.joint(net, net.variables)["no", "no", "yes", "yes", "yes"] == pytest.approx(0.0073250, abs=5e-8)


def test_covid_uses_every_kind_of_rule_and_meets_its_statistics():
    net = bw.example("covid")
    actual = {type(node.rule).__name__ for node in net.nodes.values() if isinstance(node.rule, Rule)}
    expected = ("AnyOf", "AllOf", "IfThenElse", "Average", "Dependency", "DiagnosticTest", "NoisyOr", "NoisyMax")
    assert actual == {f"{name}Rule" for name in expected}
    assert {check.status for check in bw.audit(net)} <= {"holds", "differs"}
    assert "illustrative" in net.description


def test_an_unknown_example_names_the_nearest():
    with pytest.raises(bw.InvalidNetwork, match="did you mean 'asia'"):
        bw.example("asai")

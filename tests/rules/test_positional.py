"""Rules that interpret the first state, applied to states whose names suggest the opposite order."""

import re
from functools import partial

import pandas as pd
import pytest
from networks import YES_NO

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise

NO_YES = ["no", "yes"]
PARENTS = {"smoker": bw.prior({"yes": 0.2, "no": 0.8}), "drinker": bw.prior({"no": 0.6, "yes": 0.4})}
STATISTICS = [({"smoker": "yes"}, {"relative_risk": 3})]
AMBIGUOUS_RULES = {
    "diagnostic_test": partial(bw.diagnostic_test, {"smoker": "yes"}, 0.8, 0.9, ["negative", "positive"]),
    "diagnostic_test, normal": partial(bw.diagnostic_test, {"smoker": "yes"}, 0.8, 0.9, ["normal", "abnormal"]),
    "noisy_max": partial(bw.noisy_max, {"smoker": {"yes": [0.2, 0.3, 0.5]}}, ["none", "mild", "severe"]),
}


def round_trip(net, format):
    return parse(serialise(net, format), format)


def parse_stroke(version, entry):
    header = f"bayeswatch: {version}\nvariables:\n  smoker: {{prior: {{yes: 0.2, no: 0.8}}}}\n"
    statistics = "dependency: [{when: {smoker: yes}, relative_risk: 0.9}]"
    return parse(f"{header}  stroke: {{{statistics}, {entry}}}".encode(), "yaml")


@pytest.mark.parametrize(
    "states",
    [
        NO_YES,
        [False, True],
        [0, 1],
        ["Absent", "Present"],
        ["normal", "high"],
        ["no_cvd", "cvd"],
        ["cvd_no", "cvd_yes"],
    ],
)
def test_a_dependency_with_its_negative_state_first_needs_an_outcome(states):
    prevalence = dict(zip(states, [0.9, 0.1], strict=True))
    with pytest.raises(bw.InvalidNetwork, match=f"'stroke'.*outcome='{states[1]}'"):
        bw.build(PARENTS | {"stroke": bw.dependency(STATISTICS, prevalence)})
    net = bw.build(PARENTS | {"stroke": bw.dependency(STATISTICS, prevalence, outcome=states[1])})
    reference_risk = 0.1 / (0.2 * 3 + 0.8)
    assert net.states("stroke") == tuple(map(str, states))
    assert net.table("stroke")[:, 1] == pytest.approx([3 * reference_risk, reference_risk])
    assert [check.achieved for check in bw.audit(net)] == pytest.approx([0.1, 3])
    assert bw.describe(net, "stroke").startswith(f"stroke is {states[1]} in 10% of all cases")
    for format in ("yaml", "json"):
        assert (copy := round_trip(net, format)) == net
        assert copy.node("stroke").variable.outcome == str(states[1])


def test_the_outcome_must_be_a_state_and_agree_with_the_variable():
    with pytest.raises(bw.InvalidNetwork, match=r"outcome of 'y'.*no state 'yess'"):
        bw.build(PARENTS | {"y": bw.dependency(STATISTICS, {"no": 0.9, "yes": 0.1}, outcome="yess")})
    with pytest.raises(bw.InvalidNetwork, match="pass outcome='ill' or outcome='well'"):
        bw.build(PARENTS | {"y": bw.dependency(STATISTICS, {"well": 0.9, "ill": 0.1})}, outcomes={"y": "ill"})


def test_a_saved_solution_is_not_reused_when_the_outcome_changes():
    saved = serialise(parse_stroke(2, "prevalence: {no: 0.9, yes: 0.1}, outcome: no"), "yaml")
    net = parse(re.sub(b"outcome: .*", b"outcome: yes", saved), "yaml")
    assert net.table("stroke")[0, 1] / net.table("stroke")[1, 1] == pytest.approx(0.9)


@pytest.mark.parametrize("prevalence", ["{no: 0.9, yes: 0.1}", "{normal: 0.9, high: 0.1}"])
def test_the_first_state_is_the_outcome_only_in_a_version_1_file(prevalence):
    with pytest.raises(bw.InvalidNetwork, match="outcome: "):
        parse_stroke(2, f"prevalence: {prevalence}")
    net = parse_stroke(1, f"prevalence: {prevalence}")
    assert net.table("stroke")[0, 0] / net.table("stroke")[1, 0] == pytest.approx(0.9)
    assert round_trip(net, "yaml") == round_trip(net, "json") == bw.build(bw.rules_of(net)) == net


def test_a_dynamic_network_takes_outcome_and_adjusted():
    statistics = [({"smoker": "yes"}, {"relative_risk": 3, "adjusted": True})]
    net = bw.dynamic(PARENTS, {"stroke": bw.dependency(statistics, {"no": 0.9, "yes": 0.1}, outcome="yes")})
    for copy in (net, round_trip(net, "yaml")):
        assert [check.achieved for check in bw.audit(copy)] == pytest.approx([0.1, 3])


@pytest.mark.parametrize("create_rule", AMBIGUOUS_RULES.values(), ids=AMBIGUOUS_RULES)
def test_an_ambiguous_order_needs_by_position_except_in_a_version_1_file(create_rule):
    with pytest.raises(bw.InvalidNetwork, match=r"the rule of 'y'.*by_position"):
        bw.build(PARENTS | {"y": create_rule()})
    net = bw.build(PARENTS | {"y": create_rule(by_position=True)})
    lines = serialise(net, "yaml").splitlines(keepends=True)
    unconfirmed = b"".join(line for line in lines if b"by_position" not in line)
    with pytest.raises(bw.InvalidNetwork, match="by_position"):
        parse(unconfirmed, "yaml")
    legacy = parse(unconfirmed.replace(b"bayeswatch: 2", b"bayeswatch: 1"), "yaml")
    assert round_trip(net, "json") == round_trip(legacy, "yaml") == bw.build(bw.rules_of(legacy)) == legacy == net


@pytest.mark.parametrize(
    ("rule", "first_state_probability"),
    [
        (bw.noisy_or({"drinker": {"yes": 0.5}}, YES_NO), 0.2),
        (bw.all_of({"smoker": "no", "drinker": "no"}, ["normal", "raised"]), 0.48),
        (bw.avg(["drinker"], NO_YES), 0.6),
        (bw.any_of({"smoker": "yes"}, NO_YES), 0.2),
        (bw.noisy_or({"drinker": 0.5}, [0, 1]), 0.3),
    ],
)
def test_a_plausible_state_order_needs_no_confirmation(rule, first_state_probability):
    net = bw.build(PARENTS | {"y": rule})
    assert bw.query(net, "y")["y"][rule.states[0]] == pytest.approx(first_state_probability)


def test_an_unnecessary_by_position_is_not_saved():
    net = bw.build(PARENTS | {"y": bw.noisy_or({"smoker": 0.5}, YES_NO, by_position=True)})
    assert b"by_position" not in serialise(net, "yaml")


@pytest.mark.parametrize(
    "create_rule", [partial(bw.avg, ["level"], ["bad", "fair", "good"]), partial(bw.noisy_or, {"level": 0.3}, YES_NO)]
)
def test_states_sorted_from_data_have_no_first_state(create_rule):
    rules = bw.rules_of(bw.fit(bw.Graph(["level"]), pd.DataFrame({"level": ["low", "medium", "high"] * 3})))
    with pytest.raises(bw.InvalidNetwork, match=r"'level'.*by_position"):
        bw.build(rules | {"y": create_rule()})
    net = bw.build(rules | {"y": create_rule(by_position=True)})
    lines = serialise(net, "yaml").replace(b"bayeswatch: 2", b"bayeswatch: 1").splitlines(keepends=True)
    legacy = parse(b"".join(line for line in lines if b"by_position" not in line and b"ordered" not in line), "yaml")
    assert round_trip(legacy, "yaml") == bw.build(bw.rules_of(legacy)) == net


def test_describe_names_the_state_that_a_monitor_reports():
    monitor = bw.Monitor([bw.detectors.Threshold(high=120)])
    net = bw.build({"pulse": bw.prior({"normal": 0.9, "anomalous": 0.1})}, {"pulse": monitor})
    assert "Its monitor calls it anomalous" in bw.describe(net)


@pytest.mark.parametrize("states", [("healthy", "sick"), ("none", "stroke"), ("negative", "infected")])
def test_a_prevalence_that_starts_with_an_absence_needs_an_outcome(states):
    def build_risk(outcome):
        prevalence = dict(zip(states, (0.9, 0.1), strict=True))
        risk = bw.dependency([({"smoker": "yes"}, {"odds_ratio": 3})], prevalence, outcome=outcome)
        return bw.build({"smoker": bw.prior({"yes": 0.3, "no": 0.7}), "risk": risk})

    with pytest.raises(bw.InvalidNetwork, match="outcome="):
        build_risk(None)
    assert bw.query(build_risk(states[1]), "risk", {"smoker": "yes"})["risk"][states[1]] > 0.1

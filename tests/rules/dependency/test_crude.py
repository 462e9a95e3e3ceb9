import json
import re

import numpy as np
import pytest
from networks import YES_NO, parse_corpus_rules

import bayeswatch as bw
from bayeswatch.rules.dependency import solver


def query_risk(net, name, parent, states):
    return next(iter(bw.query(net, name, {parent: set(states)})[name].values()))


def compute_odds(probability):
    return probability / (1 - probability)


def assert_statistics_hold(net, name, statistics, prevalence):
    """Check each statistic by ordinary queries, which are independent of the solver."""
    assert next(iter(bw.query(net, name)[name].values())) == pytest.approx(prevalence, rel=1e-7)
    for group, values in statistics:
        ((parent, states),) = group.items()
        listed_states = {state for other, _ in statistics for state in other.get(parent, ())}
        exposed, reference = (
            query_risk(net, name, parent, states),
            query_risk(net, name, parent, set(net.states(parent)) - listed_states),
        )
        if "relative_risk" in values:
            assert exposed / reference == pytest.approx(values["relative_risk"], rel=1e-7)
        else:
            expected = values.get("odds_ratio") or compute_odds(values["sensitivity"]) * compute_odds(
                values["specificity"]
            )
            assert compute_odds(exposed) / compute_odds(reference) == pytest.approx(expected, rel=1e-7)


CORRELATED_PARENTS = {
    "age": bw.prior({"old": 0.2, "mid": 0.3, "young": 0.5}),
    "weight": bw.table(["high", "normal"], "age", [[0.5, 0.5], [0.4, 0.6], [0.2, 0.8]]),
    "sign": bw.table(YES_NO, "weight", [[0.3, 0.7], [0.2, 0.8]]),
}


def build_risk_network(statistics, prevalence, **options):
    return bw.build(
        {"ill": bw.dependency(statistics, {"yes": prevalence, "no": 1 - prevalence}, **options), **CORRELATED_PARENTS}
    )


@pytest.mark.parametrize("prevalence", [1e-7, 0.01, 0.2])
def test_every_kind_of_statistic_holds_in_the_whole_network_without_interaction(prevalence):
    statistics = [
        ({"age": ["old"]}, {"relative_risk": 3}),
        ({"weight": ["high"]}, {"odds_ratio": 2.5}),
        ({"age": ["mid"]}, {"odds_ratio": 0.8}),
        ({"sign": ["yes"]}, {"sensitivity": 0.5, "specificity": 0.8}),
    ]
    net = build_risk_network(statistics, prevalence)
    assert_statistics_hold(net, "ill", statistics, prevalence)
    logits = np.log(net.table("ill")[..., 0] / net.table("ill")[..., 1])
    additive = logits[:, :1, :1] + logits[:1, :, :1] + logits[:1, :1, :] - 2 * logits[0, 0, 0]
    assert logits == pytest.approx(additive)
    statuses = {check.statistic: check.status for check in bw.audit(net)}
    assert {statistic for statistic, status in statuses.items() if status != "holds"} == {"sensitivity", "specificity"}


def test_statistics_from_a_random_cpt_are_always_met():
    for seed in range(25):
        generator = np.random.default_rng(seed)
        rows = generator.beta(0.4, 0.4, (3, 2, 2))
        source = bw.build(
            CORRELATED_PARENTS | {"ill": bw.table(YES_NO, list(CORRELATED_PARENTS), np.stack([rows, 1 - rows], -1))}
        )
        groups = [("age", ["old"], ["young"]), ("age", ["mid"], ["young"]), ("weight", ["high"], ["normal"])]
        statistics = [
            (
                {parent: states},
                {
                    "relative_risk": query_risk(source, "ill", parent, states)
                    / query_risk(source, "ill", parent, reference_states),
                    "adjusted": False,
                },
            )
            for parent, states, reference_states in groups
        ]
        prevalence = bw.query(source, "ill")["ill"]["yes"]
        assert_statistics_hold(build_risk_network(statistics, prevalence), "ill", statistics, prevalence)


IDENTICAL_PARENTS = {"a": bw.prior({"yes": 0.3, "no": 0.7}), "b": bw.any_of({"a": "yes"}, YES_NO)}


def build_with_identical_parents(first, second, **options):
    """Build a dependency on two parents that are always equal, so that their ratios must be equal too."""
    rule = bw.dependency([({"a": "yes"}, first), ({"b": "yes"}, second)], {"yes": 0.1, "no": 0.9}, **options)
    return bw.build(IDENTICAL_PARENTS | {"ill": rule})


def test_the_statistic_with_the_wider_interval_is_changed():
    net = build_with_identical_parents(
        {"relative_risk": 2, "ci": 95, "plus_minus": 0.2}, {"relative_risk": 3, "ci": 95, "plus_minus": 1.5}
    )
    assert [(round(check.achieved, 6), check.status) for check in bw.audit(net)] == [
        (0.1, "holds"),
        (2, "holds"),
        (2, "within interval"),
    ]


def test_both_statistics_change_if_one_interval_is_insufficient():
    net = build_with_identical_parents(
        {"odds_ratio": 2, "plus_minus": 0.5}, {"sensitivity": 0.7, "specificity": 0.7, "plus_minus": 0.1}
    )
    assert query_risk(net, "ill", "a", ["yes"]) == pytest.approx(query_risk(net, "ill", "b", ["yes"]))
    assert compute_odds(query_risk(net, "ill", "a", ["yes"])) / compute_odds(
        query_risk(net, "ill", "a", ["no"])
    ) == pytest.approx(2.25, rel=1e-5)
    assert not bw.audit(net).conflicts


def test_a_conflict_reports_feasible_values():
    statistics = [({"age": ["old", "mid"]}, {"relative_risk": 40})]
    with pytest.raises(bw.InvalidNetwork, match=r"'ill'.*age is old or mid, the relative risk is 40") as error:
        build_risk_network(statistics, 0.6)
    nearest = float(re.search(r"nearest that works is ([\d.]*\d)", str(error.value))[1])
    assert nearest == pytest.approx(5, rel=1e-3)
    statistics = [({"age": ["old", "mid"]}, {"relative_risk": nearest})]
    assert_statistics_hold(build_risk_network(statistics, 0.6), "ill", statistics, 0.6)


def test_closest_preserves_the_prevalence_and_positive_probabilities():
    net = build_risk_network(
        [({"age": ["old"]}, {"relative_risk": 30}), ({"weight": ["high"]}, {"relative_risk": 0.01})],
        0.3,
        on_conflict="closest",
    )
    assert bw.query(net, "ill")["ill"]["yes"] == pytest.approx(0.3, rel=1e-8)
    assert net.table("ill").min() >= 1e-4
    assert bw.audit(net).conflicts


@pytest.mark.parametrize(
    ("statistics", "message"),
    [
        (
            [({"age": ["old", "mid"]}, {"relative_risk": 2}), ({"age": "old"}, {"relative_risk": 3})],
            "more than one.*'old'",
        ),
        ([({"sign": YES_NO}, {"relative_risk": 2})], "every state of 'sign'"),
        ([({"age": "olde"}, {"relative_risk": 2})], "did you mean 'old'"),
        ([({"agee": "old"}, {"relative_risk": 2})], "did you mean 'age'"),
        ([({"age": "old"}, {"relative_rsk": 2})], "did you mean 'relative_risk'"),
        ([({"age": "old"}, {"relative_risk": -2})], "must be above 0"),
        ([({"age": "old"}, {"relative_risk": "2"})], "must be a number"),
        ([({"age": "old"}, {"sensitivity": 0.9})], "with a specificity"),
        ([({"age": "old"}, {"sensitivity": 90, "specificity": 0.5})], "sensitivity is 90"),
        ([({"age": "old"}, {"relative_risk": 2, "ci": 95})], "no plus_minus"),
        ([({"age": "old", "sign": "yes"}, {"relative_risk": 2})], "about one parent"),
    ],
)
def test_an_invalid_statistic_is_reported(statistics, message):
    with pytest.raises(bw.InvalidNetwork, match=message):
        build_risk_network(statistics, 0.1)


def test_a_non_binary_outcome_and_an_empty_group_are_errors():
    statistics = [({"a": "yes"}, {"relative_risk": 2})]
    with pytest.raises(bw.InvalidNetwork, match="needs 2 states, got 3"):
        bw.build(IDENTICAL_PARENTS | {"ill": bw.dependency(statistics, {"x": 0.1, "y": 0.2, "z": 0.7})})
    with pytest.raises(bw.InvalidNetwork, match="that group has probability 0"):
        bw.build({"a": bw.prior({"yes": 0, "no": 1}), "ill": bw.dependency(statistics, {"x": 0.1, "y": 0.9})})


def test_only_dependencies_downstream_of_an_edit_are_solved_again(monkeypatch):
    statistics = [({"weight": ["high"]}, {"relative_risk": 2}), ({"age": ["old"]}, {"relative_risk": 2})]
    rules, solved, solve = bw.rules_of(build_risk_network(statistics, 0.1)), [], solver.solve_dependency
    monkeypatch.setattr(solver, "solve_dependency", lambda *arguments: solved.append(1) or solve(*arguments))
    bw.build(rules | {"sign": bw.prior({"yes": 0.5, "no": 0.5})})
    assert not solved
    assert_statistics_hold(
        bw.build(rules | {"age": bw.prior({"old": 0.6, "mid": 0.2, "young": 0.2})}), "ill", statistics, 0.1
    )


def read_corpus_rules(corpus, name):
    return json.loads((corpus / f"health/{name}.rules.json").read_text())


def test_covid_rules_reproduce_the_reference_network(corpus):
    rules = read_corpus_rules(corpus, "covid")
    net, expected = bw.build(parse_corpus_rules(rules)), bw.load(corpus / "health/covid.pb.gz")
    for rule in rules["rules"]:
        name = rule["name"]
        if rule["kind"] == "dependency":
            assert_statistics_hold(net, name, rule["inputs"], next(iter(rule["outputs"].values())))
            continue
        expected_parents = expected.parents(name)
        order = [expected_parents.index(parent) for parent in net.parents(name)]
        dropped = [axis for axis in range(len(expected_parents)) if axis not in order]
        table = expected.table(name).transpose([*dropped, *order, len(expected_parents)])
        assert np.abs(table - net.table(name)).max() < 1e-6, name


def test_longevity_builds_and_its_audit_lists_the_conflicts(corpus):
    rules = read_corpus_rules(corpus, "longevity")
    net = bw.build(parse_corpus_rules(rules, "closest"))
    audit = bw.audit(net)
    assert all(check.status == "holds" for check in audit if check.statistic == "prevalence")
    with pytest.raises(bw.InvalidNetwork) as error:
        bw.build(parse_corpus_rules(rules))
    assert {message.split("'")[1] for message in error.value.faults} == {check.variable for check in audit.conflicts}
    changed = {check.variable for check in audit if check.status in ("conflict", "within interval")}
    assert 0 < len(changed) <= 10
    for rule in rules["rules"]:
        if rule["kind"] == "dependency" and rule["name"] not in changed:
            assert_statistics_hold(
                net, rule["name"], rule["inputs"], next(iter(rule["outputs"].values())) / sum(rule["outputs"].values())
            )


def test_uncorrected_longevity_reports_every_error(corpus):
    rules = read_corpus_rules(corpus, "longevity-as-written")
    with pytest.raises(bw.InvalidNetwork) as error:
        bw.build(parse_corpus_rules(rules, "closest"))
    unnormalised = [name for name, prior in rules["priors"].items() if abs(sum(prior.values()) - 1) > 0.0011]
    assert len(unnormalised) >= 28
    assert all(f"the prior of {name!r} sums to" in str(error.value) for name in unnormalised)
    assert "has no state" in str(error.value)

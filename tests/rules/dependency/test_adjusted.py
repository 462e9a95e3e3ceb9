"""Crude and adjusted ratios. Expected values come from enumerating the population and from regression fits."""

import json
import re
from itertools import product

import numpy as np
import pytest
from networks import YES_NO
from scipy.optimize import minimize
from scipy.special import expit, logit
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.cli import app
from bayeswatch.formats.storage import parse, serialise
from bayeswatch.rules.dependency import solver

PARENTS = {
    "age": bw.prior({"old": 0.3, "young": 0.7}),
    "hypertension": bw.table(YES_NO, "age", [[0.65, 0.35], [0.15, 0.85]]),
}
PARENT_MASS = np.array([[0.3 * 0.65, 0.3 * 0.35], [0.7 * 0.15, 0.7 * 0.85]])
REVERSED_FILE = """bayeswatch: {version}
variables:
  age: {{prior: {{old: 0.3, young: 0.7}}}}
  hypertension: {{states: [yes, no], parents: age, table: {{old: [0.65, 0.35], young: [0.15, 0.85]}}}}
  cvd:
    prevalence: {{yes: 0.09, no: 0.91}}
    dependency:
      - {{when: {{age: old}}, odds_ratio: 7{extra}}}
      - {{when: {{hypertension: yes}}, odds_ratio: 2{extra}}}
"""
LINKS = {"odds_ratio": logit, "relative_risk": np.log}


def build_cvd(age, hypertension, prevalence=0.09, **options):
    statistics = [({"age": "old"}, age), ({"hypertension": "yes"}, hypertension)]
    return bw.build(PARENTS | {"cvd": bw.dependency(statistics, {"yes": prevalence, "no": 1 - prevalence}, **options)})


def format_file(version, extra=""):
    return REVERSED_FILE.format(version=version, extra=extra)


def compute_crude_ratio(mass, risks, axis, group, measure):
    """Return the marginal ratio of `group` to the reference, which is the last state of each parent."""
    group_risks = [np.average(risks.take(index, axis), weights=mass.take(index, axis)) for index in (group, -1)]
    return np.exp(LINKS[measure](group_risks[0]) - LINKS[measure](group_risks[1]))


def compute_stratum_ratios(risks, axis, group, measure):
    return np.exp(LINKS[measure](risks.take(group, axis)) - LINKS[measure](risks.take(-1, axis)))


def compute_adjusted_ratio(mass, risks, axis, group, measure):
    return np.exp(np.average(np.log(compute_stratum_ratios(risks, axis, group, measure)), weights=mass.sum(axis)))


def build_random_parents(generator):
    """Return the rules of three correlated parents, and their joint distribution."""
    a, b, c = (generator.dirichlet(np.full(size, 4), shape) for size, shape in ((3, ()), (2, (3,)), (2, (3, 2))))
    rules = {
        "a": bw.table(["s0", "s1", "s2"], [], a),
        "b": bw.table(["s0", "s1"], "a", b),
        "c": bw.table(["s0", "s1"], ["a", "b"], c),
    }
    return rules, np.einsum("a,ab,abc->abc", a, b, c)


GROUPS = [(0, 0), (0, 1), (1, 0), (2, 0)]
"""The parent index and state index of each statistic on the random parents."""


def build_random_network(parents, entries, prevalence, **options):
    statistics = [({"abc"[axis]: f"s{group}"}, entry) for (axis, group), entry in zip(GROUPS, entries, strict=True)]
    return bw.build(parents | {"y": bw.dependency(statistics, {"yes": prevalence, "no": 1 - prevalence}, **options)})


@pytest.mark.parametrize("measure", LINKS)
def test_a_reversed_factor_is_an_error(measure):
    with pytest.raises(bw.InvalidNetwork) as error:
        build_cvd({measure: 7}, {measure: 2})
    (message,) = error.value.faults
    risks = build_cvd({measure: 7}, {measure: 2, "adjusted": False}).table("cvd")[..., 0]
    expected = compute_adjusted_ratio(PARENT_MASS, risks, 1, 0, measure)
    assert re.search(
        rf"'cvd'.*'hypertension' is reversed.* of 2 .* of {expected:.4g}.*age fixed.*adjusted: true.*adjusted: false",
        message,
    )


def test_a_protective_factor_and_a_diagnostic_odds_ratio_can_be_reversed():
    with pytest.raises(bw.InvalidNetwork, match=r"'hypertension' is reversed.*raises the risk"):
        build_cvd({"odds_ratio": 1 / 7}, {"odds_ratio": 0.5})
    accuracy = {"sensitivity": 0.5, "specificity": 0.6}
    with pytest.raises(bw.InvalidNetwork, match=r"diagnostic odds ratio of 1\.5.*adjusted: false"):
        build_cvd({"odds_ratio": 7}, accuracy)
    assert len(bw.audit(build_cvd({"odds_ratio": 7}, accuracy | {"adjusted": False})).reversals) == 1


def test_a_ratio_of_one_and_a_determined_parent_have_no_direction_to_reverse():
    assert not bw.audit(build_cvd({"odds_ratio": 7}, {"odds_ratio": 1})).reversals
    parents = {
        "age": bw.prior({"old": 0.2, "mid": 0.3, "young": 0.5}),
        "adult": bw.any_of({"age": ["old", "mid"]}, YES_NO),
    }
    ratios = [({"age": "old"}, 9), ({"age": "mid"}, 1.5), ({"adult": "yes"}, 4.5)]
    rule = bw.dependency([(group, {"relative_risk": ratio}) for group, ratio in ratios], {"yes": 0.05, "no": 0.95})
    assert {check.status for check in bw.audit(bw.build(parents | {"y": rule}))} == {"holds"}


@pytest.mark.parametrize(
    ("extra", "options", "status"),
    [({"adjusted": False}, {}, "reversed"), ({}, {"on_conflict": "closest"}, "conflict")],
)
def test_audit_shows_both_ratios_of_an_accepted_reversal(extra, options, status):
    net = build_cvd({"odds_ratio": 7}, {"odds_ratio": 2} | extra, **options)
    assert net.table("cvd")[0, :, 0] == pytest.approx([0.191, 0.255], abs=5e-4)
    audit = bw.audit(net)
    assert [check.status for check in audit] == ["holds", "holds", status]
    expected = compute_stratum_ratios(net.table("cvd")[..., 0], 1, 0, "odds_ratio")[0]
    assert (audit[2].crude, audit[2].adjusted) == pytest.approx((2, expected))
    assert (audit.reversals, bool(audit.conflicts)) == ([audit[2]], status == "conflict")


@pytest.mark.parametrize("measure", LINKS)
@pytest.mark.parametrize("prevalence", [1e-7, 0.09])
def test_an_adjusted_ratio_holds_in_every_stratum(measure, prevalence):
    net = build_cvd({measure: 7, "adjusted": True}, {measure: 2, "adjusted": True}, prevalence)
    risks = net.table("cvd")[..., 0]
    assert compute_stratum_ratios(risks, 0, 0, measure) == pytest.approx([7, 7], rel=1e-9)
    assert compute_stratum_ratios(risks, 1, 0, measure) == pytest.approx([2, 2], rel=1e-9)
    assert np.vdot(PARENT_MASS, risks) == pytest.approx(prevalence, rel=1e-9)
    check = bw.audit(net)[2]
    assert (check.status, check.crude) == (
        "holds",
        pytest.approx(compute_crude_ratio(PARENT_MASS, risks, 1, 0, measure)),
    )


@pytest.mark.parametrize(("measure", "seed"), list(product(LINKS, range(3))))
def test_a_regression_on_the_population_recovers_adjusted_ratios(measure, seed):
    generator = np.random.default_rng(seed)
    parents, mass = build_random_parents(generator)
    ratios = generator.uniform(0.5, 2, len(GROUPS))
    net = build_random_network(parents, [{measure: ratio, "adjusted": True} for ratio in ratios], 0.1)
    risks, indices = net.table("y")[..., 0].ravel(), np.indices(mass.shape).reshape(3, -1)
    design = np.array([np.ones(mass.size), *(indices[axis] == group for axis, group in GROUPS)]).T

    def compute_loss(coefficients):
        """The negative log likelihood of a logistic or a Poisson regression, and its gradient."""
        linear = design @ coefficients
        cumulant, mean = (np.logaddexp(0, linear), expit(linear)) if measure == "odds_ratio" else [np.exp(linear)] * 2
        return mass.ravel() @ (cumulant - risks * linear), mass.ravel() * (mean - risks) @ design

    fitted = minimize(compute_loss, np.zeros(design.shape[1]), jac=True, tol=1e-12).x
    assert np.exp(fitted[1:]) == pytest.approx(ratios, rel=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_any_mixture_of_kinds_and_measures_holds(seed):
    generator = np.random.default_rng(seed)
    parents, mass = build_random_parents(generator)
    measures, kinds = (
        generator.choice(list(LINKS), len(GROUPS)).tolist(),
        (generator.random(len(GROUPS)) < 0.6).tolist(),
    )
    ratios, prevalence = generator.uniform(0.5, 2, len(GROUPS)), generator.uniform(0.001, 0.1)
    stated = list(zip(measures, kinds, ratios, strict=True))
    net = build_random_network(parents, [{key: ratio, "adjusted": kind} for key, kind, ratio in stated], prevalence)
    risks = net.table("y")[..., 0]
    assert np.vdot(mass, risks) == pytest.approx(prevalence, rel=1e-9)
    for (axis, group), (measure, is_adjusted, ratio), check in zip(GROUPS, stated, bw.audit(net)[1:], strict=True):
        crude = compute_crude_ratio(mass, risks, axis, group, measure)
        adjusted = compute_adjusted_ratio(mass, risks, axis, group, measure)
        assert (adjusted if is_adjusted else crude) == pytest.approx(ratio, rel=1e-7)
        assert (check.crude, check.adjusted) == pytest.approx((crude, adjusted))
        assert check.status == ("reversed" if np.log(ratio) * np.log(adjusted) < 0 else "holds")
        if is_adjusted and measure == "relative_risk":
            assert compute_stratum_ratios(risks, axis, group, measure) == pytest.approx(ratio, rel=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_closest_keeps_the_prevalence_under_extreme_ratios(seed):
    generator = np.random.default_rng(seed)
    parents, mass = build_random_parents(generator)
    entries = [
        {str(generator.choice(list(LINKS))): np.exp(generator.normal(0, 2)), "adjusted": generator.random() < 0.6}
        for _ in GROUPS
    ]
    net = build_random_network(parents, entries, 0.4, on_conflict="closest")
    assert np.vdot(mass, net.table("y")[..., 0]) == pytest.approx(0.4, rel=1e-7)
    assert net.table("y").min() > 0


def test_adjusted_relative_risks_that_imply_a_risk_above_one_conflict():
    def build_with_ratios(ratios, **extra):
        return build_cvd(*({"relative_risk": ratio, "adjusted": True} | extra for ratio in ratios), 0.4)

    with pytest.raises(bw.InvalidNetwork, match=r"adjusted relative risk is 7.*risk above 1") as error:
        build_with_ratios([7, 5])
    nearest = list(map(float, re.findall(r"nearest that works is ([\d.]*\d)", str(error.value))))
    net = build_with_ratios(nearest)
    assert {check.status for check in bw.audit(net)} == {"holds"}
    assert 0.999 < net.table("cvd")[0, 0, 0] < 0.9999
    audit = bw.audit(build_with_ratios([7, 5], interval=(1.5, 9)))
    assert [check.status for check in audit] == ["holds", "within interval", "within interval"]


def test_an_impossible_combination_does_not_bound_adjusted_relative_risks():
    parents = {"a": bw.prior({"yes": 0.2, "no": 0.8}), "b": bw.table(YES_NO, "a", [[0, 1], [0.25, 0.75]])}
    statistics = [({parent: "yes"}, {"relative_risk": 5, "adjusted": True}) for parent in parents]
    net = bw.build(parents | {"y": bw.dependency(statistics, {"yes": 0.26, "no": 0.74})})
    assert net.table("y")[..., 0] == pytest.approx(np.array([[0.9999, 0.5], [0.5, 0.1]]))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"odds_ratio": 2, "adjusted": "age"}, "adjusted must be True or False, got 'age'"),
        ({"sensitivity": 0.8, "specificity": 0.8, "adjusted": True}, "adjusted cannot be true"),
        ({"adjusted": True}, "it needs a relative_risk"),
    ],
)
def test_an_invalid_use_of_adjusted_is_reported(entry, message):
    with pytest.raises(bw.InvalidNetwork, match=message):
        build_cvd({"odds_ratio": 2}, entry)


def test_describe_names_the_kind_of_each_ratio():
    text = bw.describe(build_cvd({"relative_risk": 7}, {"odds_ratio": 2, "adjusted": True}), "cvd")
    assert text.splitlines()[1:] == [
        "- Where age is old, the crude relative risk is 7.",
        "- Where hypertension is yes, the adjusted odds ratio is 2.",
    ]


@pytest.mark.parametrize(
    ("key", "suggested"),
    [
        *((key, ["relative_risk"]) for key in ("risk_ratio", "Risk Ratio", "RR", "relative_rsik", "relativerisk")),
        *((key, ["odds_ratio"]) for key in ("OR", "odd_ratio", "oddsRatio", "odds-ration")),
        *((key, []) for key in ("rate_ratio", "hazard_ratio", "relative_rate", "relative_odds", "log_odds_ratio")),
        *((key, []) for key in ("likelihood_ratio", "relative_risk_reduction", "risk_difference", "ratio", "HR")),
        ("adjusted_odds_ratio", []),
    ],
)
def test_an_unknown_key_never_suggests_another_measure(key, suggested):
    with pytest.raises(bw.InvalidNetwork) as python_error:
        build_cvd({key: 7}, {"odds_ratio": 2})
    with pytest.raises(bw.FormatError, match="line 8") as file_error:
        parse(format_file(2).replace("odds_ratio: 7", f"{key}: 7").encode(), "yaml")
    for error in python_error, file_error:
        hint = str(error.value).partition(key)[2]
        assert hint
        assert [measure for measure in LINKS if measure in hint] == suggested


@pytest.mark.parametrize("adjusted", [True, False])
@pytest.mark.parametrize("format", ["yaml", "json"])
def test_adjusted_round_trips_through_a_file(adjusted, format):
    net = parse(format_file(2, f", adjusted: {adjusted}").encode(), "yaml")
    assert net == build_cvd({"odds_ratio": 7, "adjusted": adjusted}, {"odds_ratio": 2, "adjusted": adjusted})
    assert list(bw.audit(parse(serialise(net, format), format))) == list(bw.audit(net))


def test_a_saved_solution_is_not_reused_when_adjusted_changes():
    saved = serialise(parse(format_file(2, ", adjusted: false").encode(), "yaml"), "json").decode()
    net = parse(saved.replace("false", "true").encode(), "json")
    assert compute_stratum_ratios(net.table("cvd")[..., 0], 1, 0, "odds_ratio") == pytest.approx([2, 2])


def test_a_reversed_factor_opens_only_in_a_version_1_file():
    with pytest.raises(bw.InvalidNetwork, match="'hypertension' is reversed"):
        parse(format_file(2).encode(), "yaml")
    net = parse(format_file(1).encode(), "yaml")
    assert net == build_cvd({"odds_ratio": 7}, {"odds_ratio": 2, "adjusted": False})
    for copy in (parse(serialise(net, "yaml"), "yaml"), parse(serialise(net, "json"), "json"), net):
        assert bw.build(bw.rules_of(copy)) == net
        assert [check.group for check in bw.audit(copy).conflicts] == ["hypertension is yes"]
    edited = bw.build(bw.rules_of(net) | {"age": bw.prior({"old": 0.35, "young": 0.65})})
    assert bw.audit(edited).reversals


def test_check_reports_a_reversed_factor(tmp_path):
    (path := tmp_path / "cvd.yaml").write_text(format_file(1))
    output = CliRunner().invoke(app, ["check", str(path)]).stdout
    assert re.search(r"hypertension is yes +2 +2 +conflict +2 +0\.687", output)
    assert re.search(r"Reversed in cvd: where hypertension is yes.*\n.*adjusted: true", output)
    (reversal,) = json.loads(CliRunner().invoke(app, ["check", str(path), "--json"]).stdout)["reversals"]
    assert (reversal["crude"], reversal["adjusted"]) == pytest.approx((2, 0.69), abs=0.01)


def test_the_solutions_in_a_version_1_file_are_reused(monkeypatch, request):
    monkeypatch.setattr(solver, "solve_dependency", lambda *_: pytest.fail("a saved dependency was solved again"))
    net = bw.load(request.path.parents[2] / "formats/version_1.json")
    assert any(check.statistic == "prevalence" for check in bw.audit(net))

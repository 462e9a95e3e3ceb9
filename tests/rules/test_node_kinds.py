from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.model.distributions.influence_diagram import DecisionChoice
from bayeswatch.rules.custom import DistributionRule


def build_every_kind():
    return bw.build(
        {
            "sex": bw.prior({"f": 0.5, "m": 0.5}),
            "age": bw.normal(40, 12),
            "pulse": bw.conditional_normal("sex", {"m": bw.normal(70, 0), "f": bw.normal(78, 9, {"age": -0.1})}),
            "ill": bw.dependency([({"sex": "m"}, {"relative_risk": 2})], {"yes": 0.1, "no": 0.9}),
            "treat": bw.decision(["yes", "no"], sees="ill"),
            "cost": bw.utility("treat", {"no": 0, "yes": -20}),
            "health": bw.utility(["ill", "treat"], [[50, 0], [95, 100]]),
        },
        quantities={"score": {"ill": {"yes": 10}, "pulse": 0.5}},
        labels={"age": bw.Label("Age", "In years", (10.0, 20.5))},
    )


def test_rules_become_nodes_of_their_kind():
    net = build_every_kind()
    assert (net.continuous, net.decisions, net.utilities) == (("age", "pulse"), ("treat",), ("cost", "health"))
    pulse = net.node("pulse")
    assert pulse.parents == ("sex", "age")
    assert [array.tolist() for array in pulse.gaussian.arrays] == [[78, 70], [[-0.1], [0]], [9, 0]]
    assert net.node("cost").distribution.values.tolist() == [-20, 0]


@pytest.mark.parametrize("format", ["yaml", "json"])
def test_every_kind_round_trips_through_a_file(format):
    net = build_every_kind()
    loaded = parse(serialise(net, format), format)
    assert loaded == net
    assert loaded.labels == net.labels


def test_every_kind_is_described():
    text = bw.describe(build_every_kind())
    for sentence in (
        "age is normally distributed with mean 40 and standard deviation 12.",
        "- Where sex is f, it is normally distributed with mean 78 − 0.1 × age and standard deviation 9.\n",
        "- Where sex is m, it is exactly 70.",
        "treat is a choice of yes or no, made knowing ill.",
        "cost is a utility that depends on treat:\n- Where treat is yes, it is -20.\n- Where treat is no, it is 0.",
        "The quantity score is 10 × P(ill=yes) + 0.5 × the mean of pulse.",
    ):
        assert sentence in text


@pytest.mark.parametrize("rank", [5, 3])
@pytest.mark.parametrize("seed", range(5))
def test_multivariate_normal_reproduces_its_moments(seed, rank):
    generator = np.random.default_rng(seed)
    root, means = generator.normal(size=(5, rank)) * 10.0 ** generator.integers(-4, 5, (5, 1)), generator.normal(size=5)
    rules = bw.multivariate_normal(dict(zip("abcde", means, strict=True)), root @ root.T)
    total_effects = np.linalg.inv(np.eye(5) - [[rule.slopes.get(name, 0) for name in rules] for rule in rules.values()])
    assert total_effects @ [rule.mean for rule in rules.values()] == pytest.approx(means, abs=1e-5)
    noise = total_effects * [rule.sd for rule in rules.values()]
    assert noise @ noise.T == pytest.approx(root @ root.T, rel=1e-6)


def test_multivariate_normal_is_read_from_yaml():
    text = b"""bayeswatch: 1
variables:
  body:
    multivariate_normal: {height: 170, weight: 70}
    covariance: [[100, 60], [60, 100]]
  dose: {normal: {mean: 0, sd: 0, slopes: {weight: 2}}}
"""
    rules = bw.multivariate_normal({"height": 170, "weight": 70}, [[100, 60], [60, 100]])
    assert parse(text, "yaml") == bw.build({**rules, "dose": bw.normal(0, 0, {"weight": 2})})


@pytest.mark.parametrize("covariance", [[[1, 2], [2, 1]], [[0, 1], [1, 1]], [[1, 0.5], [0.4, 1]], [[1]], "wide"])
def test_an_invalid_covariance_is_rejected(covariance):
    with pytest.raises(bw.InvalidNetwork, match="covariance"):
        bw.multivariate_normal({"a": 0, "b": 0}, covariance)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (bw.any_of({"x": "high"}, ["yes", "no"]), "cannot depend on the continuous 'x'.*bin 'x'"),
        (bw.utility("x", [1]), "cannot depend on the continuous 'x'"),
        (bw.normal(0, 1, {"d": 1}), "'d' is discrete, so it cannot have a slope"),
        (bw.normal(0, 1, {"y": 1}), "'y'"),
        (bw.normal(0, -1), "sd below 0"),
        (bw.normal(float("nan"), 1), "not finite"),
        (bw.conditional_normal("x", {}), "'x' is continuous"),
        (bw.conditional_normal("d", {"a": bw.normal(0, 1)}), r"for \(d=b\) is missing"),
        (bw.utility("d", {"a": 1}), r"for \(d=b\) is missing"),
        (bw.utility("d", [1, 2, 3]), "shape"),
        (bw.decision(["go"], sees="u"), "a utility can have no children"),
        (bw.decision([]), "0 states"),
    ],
)
def test_an_invalid_rule_gives_one_error(rule, message):
    others = {"x": bw.normal(0, 1), "d": bw.prior({"a": 0.5, "b": 0.5}), "u": bw.utility("d", [0, 1])}
    with pytest.raises(bw.InvalidNetwork, match=message) as raised:
        bw.build({**others, "invalid": rule})
    assert len(raised.value.faults) == 1


@pytest.mark.parametrize("terms", [{"e": {"a": 1}}, {"d": {"c": 1}}, {"d": 1}, {"d": {"a": "much"}}, {}])
def test_an_invalid_quantity_is_reported(terms):
    with pytest.raises(bw.InvalidNetwork, match="the quantity 'score'"):
        bw.build({"d": bw.prior({"a": 0.5, "b": 0.5})}, quantities={"score": terms})


def test_a_covariance_frame_is_aligned_by_its_labels():
    covariance = pd.DataFrame([[4, 1], [1, 9]], index=["b", "a"], columns=["b", "a"])
    expected = bw.build(bw.multivariate_normal({"a": 1, "b": 2}, [[9, 1], [1, 4]]))
    for frame in (covariance, covariance.iloc[::-1], covariance.reset_index(drop=True), pd.DataFrame([[9, 1], [1, 4]])):
        assert bw.build(bw.multivariate_normal(pd.Series({"a": 1, "b": 2}), frame)) == expected
    with pytest.raises(bw.InvalidNetwork, match="labelled 'b', 'a'"):
        bw.multivariate_normal({"a": 0, "c": 0}, covariance)


@pytest.mark.parametrize("sd", [1e101, 1e-170])
def test_a_standard_deviation_that_overflows_or_underflows_is_rejected(sd):
    with pytest.raises(bw.InvalidNetwork, match="rescale"):
        bw.build({"x": bw.normal(0, sd)})


@dataclass(frozen=True, eq=False)
class Bernoulli(DiscreteCPD):
    """A family that no module of `bayeswatch.rules` knows."""

    family = "bernoulli"
    probabilities: np.ndarray

    @property
    def factors(self):
        return (Factor.from_table(np.stack([self.probabilities, 1 - self.probabilities], axis=-1)),)


def test_a_family_without_a_rule_is_built_described_and_audited():
    smoker = DistributionRule(("yes", "no"), (), Bernoulli(np.array(0.2)))
    ill = bw.dependency([({"smoker": "yes"}, {"relative_risk": 3})], {"yes": 0.14, "no": 0.86})
    net = bw.build(bw.rules_of(bw.build({"smoker": smoker, "ill": ill})))
    assert type(net.node("smoker").distribution) is Bernoulli
    assert net.table("ill")[:, 0] == pytest.approx([0.3, 0.1])
    assert bw.describe(net, "smoker") == "smoker is yes in 20% and no in 80% of cases."
    assert [check.status for check in bw.audit(net)] == ["holds", "holds"]


def test_a_family_without_a_rule_can_be_a_transition():
    transition = DistributionRule(("wet", "dry"), ("rain[t-1]",), Bernoulli(np.array([0.7, 0.2])))
    dbn = bw.dynamic(*bw.rules_of(bw.dynamic({"rain": bw.prior({"wet": 1, "dry": 0})}, {"rain": transition})))
    assert type(dbn.template.node("rain").distribution) is Bernoulli
    assert bw.query(bw.unroll(dbn, 3), "rain[2]")["rain[2]"]["wet"] == pytest.approx(0.7 * 0.7 + 0.3 * 0.2)
    assert "Where rain[t-1] is dry, it is wet in 20% and dry in 80% of cases." in bw.describe(dbn)
    with pytest.raises(bw.InvalidNetwork, match="a dynamic network cannot have"):
        bw.dynamic({}, {"treat": DistributionRule(("yes", "no"), (), DecisionChoice())})

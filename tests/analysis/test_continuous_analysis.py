import math

import numpy as np
import pandas as pd
import pytest
from networks import YES_NO
from scipy import stats

import bayeswatch as bw

CONTINUOUS = {"p": 0.3, "q": 0.0, "a": 1.0, "b": 0.8, "s": 0.5, "c": -0.4, "t": 0.7, "u": 2.0}


def build_linear_network():
    return bw.build(
        {
            "z": bw.normal(1, 2),
            "x": bw.normal(0, 1, {"z": 0.5}),
            "m": bw.normal(3, 0.5, {"x": 2}),
            "y": bw.normal(-1, 1.5, {"x": 0.7, "m": -1, "z": 1}),
        }
    )


def build_mixed_network(**changed):
    n = CONTINUOUS | changed
    return bw.build(
        {
            "d": bw.prior({"yes": n["p"], "no": 1 - n["p"]}),
            "g": bw.table(YES_NO, ["d"], [[0.6, 0.4], [n["q"], 1 - n["q"]]]),
            "x": bw.conditional_normal(["d"], {"yes": bw.normal(n["u"], 1), "no": bw.normal(0, n["t"])}),
            "y": bw.conditional_normal(
                ["g"], {"yes": bw.normal(n["a"], n["s"], {"x": n["b"]}), "no": bw.normal(0, 2, {"x": n["c"]})}
            ),
            "w": bw.normal(0, 1, {"y": 1}),
        }
    )


def test_a_linear_counterfactual_keeps_the_residuals():
    net, case = build_linear_network(), {"z": 0.3, "x": 1.0, "m": 4.0, "y": 2.0}
    result = bw.counterfactual(net, ["m", "y", "z"], case, {"x": 3})
    assert [result[name].mean for name in result] == pytest.approx([8, 2 + 2 * (0.7 - 2), 0.3])
    assert result["y"].sd == pytest.approx(0, abs=1e-7)
    assert "keeps its residual" in str(result)
    # With x unobserved, the change is 3 − x, so only the variance of x remains.
    x, uncertain = bw.query(net, "x", {"y": 2})["x"], bw.counterfactual(net, "y", {"y": 2}, {"x": 3})["y"]
    assert (uncertain.mean, uncertain.sd) == pytest.approx((2 - 1.3 * (3 - x.mean), 1.3 * x.sd))


def test_mixed_counterfactual_equals_weighted_samples_of_explicit_noise():
    rng, count = np.random.default_rng(0), 400_000
    d, (u, e, f) = rng.random(count) < 0.3, (rng.random(count), *rng.standard_normal((2, count)))

    def y(d):
        x = np.where(d, 2 + e, 0.7 * e)
        return np.where(d & (u < 0.6), 1 + 0.8 * x + 0.5 * f, -0.4 * x + 2 * f)

    weights = stats.norm.pdf(1.5 - y(d))
    for state in YES_NO:
        actual = bw.counterfactual(build_mixed_network(), ["y", "w"], {"w": 1.5}, {"d": state})["y"]
        samples = y(np.full(count, state == "yes"))
        mean = np.average(samples, weights=weights)
        sd = math.sqrt(np.average((samples - mean) ** 2, weights=weights))
        assert (actual.mean, actual.sd) == pytest.approx((mean, sd), abs=0.01)


def test_effects_on_a_mean_are_sums_over_paths():
    assert bw.causal_effect(build_linear_network(), "x", "y").difference() == pytest.approx(0.7 - 2)
    assert bw.causal_effect(build_linear_network(), "x", "y", direct=True).difference() == pytest.approx(0.7)
    assert bw.causal_effect(
        build_linear_network(), "x", "y", values=[5], baseline=1, hold={"m": 0}
    ).difference() == pytest.approx(2.8)
    assert bw.causal_effect(build_mixed_network(), "d", "y").difference() == pytest.approx(0.6 * 2.6 - 0.4 * 0.8)


NAMES = {
    "p": "P(d=yes)",
    "q": "P(g=yes | d=no)",
    "a": "intercept of y if g=yes",
    "b": "slope of y on x if g=yes",
    "s": "sd of y if g=yes",
    "c": "slope of y on x if g=no",
    "t": "sd of x if d=no",
    "u": "intercept of x if d=yes",
}


@pytest.mark.parametrize(
    ("target", "evidence"),
    [
        ("d", {"w": 1.5}),
        ("d", {"w": bw.Between(1, 3)}),
        ("d", {"g": "no"}),
        ("g", {"x": 1, "y": 2}),
        ("x", {"w": 1.5, "g": {"yes": 2, "no": 1}}),
        ("y", {"w": 1.5}),
        ("w", {}),
    ],
)
def test_sensitivities_equal_finite_differences(target, evidence):
    def compute_statistic(**changed):
        posterior = bw.query(build_mixed_network(**changed), target, evidence)[target]
        return posterior["yes"] if target in "dg" else posterior.mean

    result = bw.sensitivity(build_mixed_network(), target, evidence)
    actual = {item.name: item.derivative for item in result}
    for key, name in NAMES.items():
        slope = (compute_statistic(**{key: CONTINUOUS[key] + 1e-6}) - compute_statistic()) / 1e-6
        assert actual.get(name, 0) == pytest.approx(slope, rel=1e-4, abs=1e-6), name
    change = next(item for item in result.reach(compute_statistic(p=0.5)) if item.parameter.name == "P(d=yes)")
    assert change.value == pytest.approx(0.5)


@pytest.mark.parametrize(("target", "key"), [("d", "u"), ("x", "b"), ("y", "s"), ("d", "t")])
def test_a_continuous_parameter_is_tuned_to_reach_a_value(target, key):
    value, evidence = 1.1 * CONTINUOUS[key], {"w": 1.5}
    desired = bw.sensitivity(build_mixed_network(**{key: value}), target, evidence).posterior
    changes = bw.sensitivity(build_mixed_network(), target, evidence).reach(desired)
    assert {item.parameter.name: item.value for item in changes}[NAMES[key]] == pytest.approx(value)
    assert [abs(item.distance) for item in changes] == sorted(abs(item.distance) for item in changes)


def test_decisions_stay_fixed_and_utilities_are_continuous():
    net, decided = bw.example("oil_wildcatter"), {"test": "yes", "seismic": "closed"}
    assert bw.counterfactual(net, "profit", {**decided, "drill": "no"}, {"drill": "yes"})[
        "profit"
    ].mean == pytest.approx(87.5)
    assert bw.counterfactual(net, "profit", {**decided, "drill": "yes"}, {"oil": "dry"})[
        "profit"
    ].mean == pytest.approx(-70)
    assert bw.causal_effect(net, "drill", "profit", decided).difference() == pytest.approx(87.5)
    assert bw.sensitivity(net, "profit", {"drill": "yes"}).derivatives("oil")[0] == pytest.approx(-70 - 110)
    assert bw.arc_influence(bw.decide(net).network)["seismic", "drill"] == pytest.approx(1)
    with pytest.raises(bw.InvalidEvidence, match=r"decide\(net\)\.network"):
        bw.arc_influence(net)


def test_a_utility_that_depends_on_an_open_decision_is_no_target():
    net = bw.example("oil_wildcatter")
    with pytest.raises(bw.InvalidEvidence, match="decision 'drill', which is not set"):
        bw.sensitivity(net, "profit")
    with pytest.raises(bw.InvalidEvidence, match="decision 'drill', which is not set"):
        bw.value_of_information(net, "profit", candidates=[])


@pytest.mark.parametrize(("name", "target", "hidden"), [("asia", "lung", "either"), ("waste", "W", "D")])
def test_a_row_of_a_frame_serves_as_evidence(name, target, hidden):
    net = bw.example(name)
    row = bw.sample(net, 1, seed=1).iloc[0].astype(object)
    row[[target, hidden]] = None
    evidence = row.dropna().to_dict()
    for analyse in (bw.explain, bw.sensitivity, bw.value_of_information, bw.distinguishing_states):
        assert analyse(net, target, row).to_dict() == analyse(net, target, evidence).to_dict()
    assert bw.conflict(net, row).to_dict() == bw.conflict(net, evidence).to_dict()
    row[list(net.graph.descendants(target))] = None
    effects = [
        bw.causal_effect(net, target, hidden, conditional).to_dict() for conditional in (row, row.dropna().to_dict())
    ]
    assert effects[0] == effects[1]


def test_sensitivity_reports_its_unsupported_cases():
    net = bw.build({"x": bw.normal(1, 1), "y": bw.normal(0, 0, {"x": 3})})
    result = bw.sensitivity(net, "y")
    assert [(item.name, item.derivative) for item in result] == [("intercept of x", pytest.approx(3))]
    assert result.left_out == ("y",)
    with pytest.raises(bw.InvalidEvidence, match="no Between"):
        bw.sensitivity(build_linear_network(), "x", {"y": bw.Between(0, 1)})


def test_conflict_uses_densities():
    net = bw.build({"x": bw.normal(0, 1), "y": bw.normal(0, 0.5, {"x": 1})})
    expected = stats.norm.logpdf(-1, 0, math.sqrt(1.25)) - stats.norm.logpdf(-1, 1, 0.5)
    assert bw.conflict(net, {"x": 1, "y": -1}).measure == pytest.approx(expected)


def test_gaussian_tail_probabilities_are_chi_squared():
    net = build_linear_network()
    data = bw.sample(net, 2000, seed=0)
    covariance, means = bw.joint(net, net.variables).covariance, bw.joint(net, net.variables).mean
    data.loc[1000:, "x"] = np.nan
    result = bw.outliers(net, data)
    for rows, retained in ((slice(1000), [0, 1, 2, 3]), (slice(1000, None), [0, 2, 3])):
        missing_mask = (data.to_numpy()[rows] - means)[:, retained]
        distances = (missing_mask @ np.linalg.inv(covariance[np.ix_(retained, retained)]) * missing_mask).sum(axis=1)
        assert result.tail_probability[rows] == pytest.approx(stats.chi2.sf(distances, len(retained)), abs=0.012)


def test_calibration_and_attribution_for_mixed_rows_with_missing_values():
    net = build_mixed_network()
    data = bw.sample(net, 10_000, seed=1)
    incomplete = data.mask(np.random.default_rng(0).random(data.shape) < 0.25)
    assert len(bw.outliers(net, incomplete)) == pytest.approx(100, rel=0.3)
    corrupted = data.head(100).assign(x=data["x"].head(100) + 8)
    result = bw.outliers(net, corrupted)
    assert [item.blame[0].variable for item in result] == ["x"] * 100
    assert np.mean([item.blame[0].value - item.blame[0].expected for item in result]) == pytest.approx(8, abs=0.3)


def test_influence_is_the_standardised_path_coefficient():
    net = build_linear_network()
    sds = {name: posterior.sd for name, posterior in bw.query(net).items()}
    slopes = {("z", "x"): 0.5, ("x", "m"): 2, ("x", "y"): 0.7, ("m", "y"): 1, ("z", "y"): 1}
    assert dict(bw.arc_influence(net)) == pytest.approx(
        {(a, b): weight * sds[a] / sds[b] for (a, b), weight in slopes.items()}
    )


def test_influence_on_a_conditional_gaussian_child_equals_resampling():
    net = build_mixed_network()
    data, resampled = bw.sample(net, 200_000, seed=0), bw.sample(net, 200_000, seed=1)
    noise = np.random.default_rng(0).standard_normal(len(data))

    def y(g, x):
        return np.where(g == "yes", 1 + 0.8 * x + 0.5 * noise, -0.4 * x + 2 * noise)

    result, before = bw.arc_influence(net), y(data["g"], data["x"])
    for parent, after in (("g", y(resampled["g"], data["x"])), ("x", y(data["g"], resampled["x"]))):
        assert result[parent, "y"] == pytest.approx(
            math.sqrt(np.mean((after - before) ** 2) / 2 / before.var()), rel=0.02
        )


def test_continuous_variable_is_split_at_the_best_threshold():
    deltas = {"yes": bw.normal(3, 1), "no": bw.normal(1, 1)}
    net = bw.build({"d": bw.prior({"yes": 0.3, "no": 0.7}), "x": bw.conditional_normal(["d"], deltas)})
    (actual,) = bw.distinguishing_states(net, "d")
    assert (actual.state, actual.difference) == ("above 2", pytest.approx(2 * stats.norm.cdf(1) - 1))
    with pytest.raises(bw.InvalidEvidence, match="discrete target"):
        bw.distinguishing_states(net, "x")


def build_gaussian_chain(count):
    return bw.build({f"x{index}": bw.normal(1, 0.6, {f"x{index - 1}": 0.8} if index else {}) for index in range(count)})


def test_families_in_one_joint_query_get_separate_derivatives():
    net, variances = build_gaussian_chain(150), 1 - 0.64 ** np.arange(1, 151)
    influences = bw.arc_influence(net)
    actual = [influences[f"x{index - 1}", f"x{index}"] for index in range(1, 150)]
    assert actual == pytest.approx(0.8 * np.sqrt(variances[:-1] / variances[1:]))
    slopes = {item.variable: item.derivative for item in bw.sensitivity(net, "x70") if item.kind == "intercept"}
    assert [slopes[f"x{index}"] for index in range(50, 71)] == pytest.approx(0.8 ** np.arange(20, -1, -1))


@pytest.mark.parametrize("corrupted", [12.0, -999.0, 1e9])
@pytest.mark.parametrize("empty", [[], ["D"], ["B", "F"]])
def test_corrupted_value_is_attributed_alone_with_its_posterior_mean(corrupted, empty):
    net = bw.example("waste")
    row = {name: value for name, value in bw.most_probable(net).states.items() if name not in empty}
    (actual,) = bw.outliers(net, pd.DataFrame([row | {"C": corrupted}]), samples=1000)
    del row["C"]
    mean = bw.query(net, "C", row)["C"].mean
    gain = bw.query(net, "W", row | {"C": mean}).log_evidence - actual.log_likelihood
    assert actual.blame == (("C", corrupted, pytest.approx(mean, abs=1e-6), pytest.approx(gain)),)

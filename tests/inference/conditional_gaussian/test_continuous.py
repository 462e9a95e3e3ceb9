import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, truncnorm

import bayeswatch as bw
from bayeswatch.inference.gaussian_mixture import ContinuousPosterior

WASTE_EVIDENCE = {"W": "industrial", "C": -0.9, "L": 1.1}
COIN = bw.prior({"a": 0.3, "b": 0.7})


def build_conditional_rule(parent, **rows):
    return bw.conditional_normal(parent, {state: bw.normal(*row) for state, row in rows.items()})


def get_moments(posterior):
    return posterior.mean, posterior.sd


def test_waste_matches_published_values():
    answer = bw.query(bw.example("waste"), evidence=WASTE_EVIDENCE)
    assert (answer["B"]["stable"], answer["F"]["intact"]) == pytest.approx((0.012253, 0.999526), abs=5e-7)
    assert get_moments(answer["D"]) == pytest.approx((3.6077, 0.3259), abs=5e-5)
    assert get_moments(answer["Mout"]) == pytest.approx((4.1077, 0.3438), abs=5e-5)
    assert get_moments(answer["C"]) == (-0.9, 0)


def test_variances_add_and_intervention_does_not_affect_parents():
    net = bw.build({"x": bw.normal(1, 4), "y": bw.normal(-5, 4, {"x": 0.5})})
    assert bw.query(net)["y"].variance == pytest.approx(20)
    assert bw.joint(net, ["y", "x"]).covariance == pytest.approx(np.array([[20, 8], [8, 16]]))
    assert get_moments(bw.query(net, do={"y": 9})["x"]) == (1, 4)
    assert bw.query(net, do={"x": 2}).log_evidence == 0
    assert bw.sample(net, 3, do={"y": 9})["y"].tolist() == [9, 9, 9]


def test_results_print_and_convert():
    answer = bw.query(bw.example("waste"), ["B", "D"], {"L": bw.Between(1.5)})
    assert list(answer.to_frame().columns) == ["variable", "state", "probability", "mean", "sd"]
    assert str(answer["D"]).split()[:3] == ["mean", "sd", "2.5%"]
    assert json.loads(json.dumps(answer.to_dict()))["D"]["quantiles"]["0.5"] == answer["D"].quantile(0.5)
    serialised = json.loads(json.dumps(answer["D"].to_dict(components=True), allow_nan=False))
    assert ContinuousPosterior.from_dict(serialised) == answer["D"] == pickle.loads(pickle.dumps(answer["D"]))
    assert sum(weight * mean for weight, mean, _ in answer["D"].components) == pytest.approx(answer["D"].mean)
    with pytest.raises(bw.InvalidEvidence, match="has no state 'high'"):
        answer["D"]["high"]
    with pytest.raises(bw.InvalidEvidence, match="from 0 to 1, got 95"):
        answer["D"].quantile(95)


def test_a_joint_splits_by_its_discrete_variables():
    net = bw.example("waste")
    both = bw.joint(net, ["D", "B", "Mout"], WASTE_EVIDENCE)
    stable = bw.joint(net, ["D", "Mout"], WASTE_EVIDENCE | {"B": "stable"})
    assert both.given({"B": "stable"}).covariance == pytest.approx(stable.covariance)
    assert (both["B"]["stable"], both["D"].sd) == pytest.approx((0.012253, 0.3259), abs=5e-5)
    assert both.to_frame().shape == (4, 6)
    assert stable.correlation[0, 1] == pytest.approx(stable["D"].sd / stable["Mout"].sd)


@pytest.mark.parametrize("value", ["high", math.inf, True, {1.0: 0.5}, [1.0], np.array([1.0]), "1_0", 10**400, 1j])
def test_a_continuous_variable_takes_a_finite_number(value):
    with pytest.raises(bw.InvalidEvidence, match="'D' is continuous"):
        bw.query(bw.example("waste"), "B", {"D": value})


def test_intervention_must_agree_with_evidence():
    net = bw.example("waste")
    assert bw.query(net, "L", {"D": 2, "E": None, "C": math.nan}, do={"D": 2.0})["L"].mean == 2
    with pytest.raises(bw.InvalidEvidence, match="do sets D=3, but the evidence says D=2"):
        bw.query(net, "L", {"D": 2}, do={"D": 3})
    with pytest.raises(bw.InvalidEvidence, match="discrete targets and evidence only"):
        bw.query(net, "B", {"D": 2}, method="loopy")


# Variables without noise


def build_sum_network():
    return bw.build({"x": bw.normal(0, 1), "y": bw.normal(0, 2), "z": bw.normal(0, 0, {"x": 1, "y": 1}), "c": COIN})


def test_implied_evidence_changes_nothing():
    implied = bw.query(build_sum_network(), None, {"x": 0.1, "y": 0.2, "z": 0.3})
    assert implied.log_evidence == pytest.approx(norm.logpdf(0.1) + norm.logpdf(0.2, 0, 2))
    answer = bw.query(build_sum_network(), None, {"z": 5})
    assert (*get_moments(answer["x"]), answer.log_evidence) == pytest.approx((1, 0.8**0.5, norm.logpdf(5, 0, 5**0.5)))
    assert get_moments(bw.query(build_sum_network(), "y", {"x": 1, "z": 5})["y"]) == (4, 0)
    samples = bw.sample(build_sum_network(), 100, {"z": 5}, seed=0)
    assert (samples["x"] + samples["y"]).to_numpy() == pytest.approx(5, abs=1e-13)


@pytest.mark.parametrize("method", ["exact", "sampling"])
@pytest.mark.parametrize("z", [0.300001, bw.Between(1, 2)])
def test_evidence_that_violates_a_deterministic_equation_is_impossible(method, z):
    with pytest.raises(bw.ImpossibleEvidence, match=r"x=0\.1, y=0\.2 and z") as raised:
        bw.query(build_sum_network(), "c", {"c": "a", "x": 0.1, "y": 0.2, "z": z}, method=method, samples=10)
    assert raised.value.conflict == ("x", "y", "z")


@pytest.mark.parametrize("method", ["exact", "sampling"])
def test_point_mass_dominates_any_density(method):
    net = bw.build(
        {
            "c": COIN,
            "x": build_conditional_rule("c", a=(0, 0), b=(0, 1e-6)),
            "y": build_conditional_rule("c", a=(0, 1), b=(1e6, 1)),
        }
    )
    assert bw.query(net, "c", {"x": 0, "y": 1e6}, method=method, samples=500)["c"]["a"] == 1
    assert bw.query(net, "c", {"x": 1e-9}, method=method, samples=500)["c"]["b"] == 1
    assert bw.query(net, "c", {"x": 0}).log_evidence == pytest.approx(math.log(0.3))
    prior = bw.query(net, "x")["x"]
    assert (prior.cdf(0), prior.cdf(-1e-300), prior.quantile(0.4)) == pytest.approx((0.65, 0.35, 0))


def test_exclusive_point_masses_are_weighted_by_their_densities():
    nodes = {"c": COIN, "d": bw.table(["a", "b"], ["c"], [[0, 1], [1, 0]])}
    net = bw.build(
        nodes
        | {"x": build_conditional_rule("c", a=(0, 0), b=(0, 1)), "y": build_conditional_rule("d", a=(0, 0), b=(0, 2))}
    )
    answer, weights = bw.query(net, "c", {"x": 0, "y": 0}), (0.3 * norm.pdf(0, 0, 2), 0.7 * norm.pdf(0))
    assert (answer["c"]["a"], answer.log_evidence) == pytest.approx((weights[0] / sum(weights), math.log(sum(weights))))


# Extreme values


@pytest.mark.parametrize("distance", [50, 1500, 1e9, 1e15])
def test_impossible_state_with_higher_likelihood_loses_no_precision(distance, strategy):
    rows = {"a": (distance, 1), "b": (0, 1), "c": (0, 1)}
    nodes = {
        "k": bw.table(list(rows), ["c"], [[0, 0.2, 0.8], [0, 0.6, 0.4]]),
        "x": build_conditional_rule("k", **rows),
        "c": COIN,
    }
    net, evidence = bw.build(nodes), {"x": distance}
    answer = bw.query(net, None, evidence)
    assert [*answer["k"].values(), answer["c"]["a"]] == pytest.approx([0, 0.48, 0.52, 0.3], abs=1e-12)
    assert answer.log_evidence == pytest.approx(norm.logpdf(distance))
    assert bw.most_probable(net, evidence).probability == pytest.approx(0.42)
    rows = bw.predict(net, pd.DataFrame({"x": [distance, 0] * 4}), "k")
    assert rows["k=b"].to_numpy() == pytest.approx(0.48, abs=1e-12)
    assert (bw.sample(net, 4000, evidence, seed=0)["k"] == "b").mean() == pytest.approx(0.48, abs=0.04)


@pytest.mark.parametrize("distant", [1, 1e9])
def test_outlier_common_to_all_states_changes_nothing(distant):
    slopes = {"x": 1}
    net = bw.build(
        {"c": COIN, "x": bw.normal(0, 1e-6), "y": build_conditional_rule("c", a=(0, 1, slopes), b=(1, 1, slopes))}
    )
    expected = 0.3 / (0.3 + 0.7 * math.exp(-0.5))
    assert bw.query(net, "c", {"x": distant, "y": distant})["c"]["a"] == pytest.approx(expected, rel=1e-12)
    rows = pd.DataFrame({"x": [distant, None], "y": [distant, 0]})
    assert bw.predict(net, rows, "c")["c=a"].to_numpy() == pytest.approx(expected, rel=1e-11)


def test_small_term_of_a_large_sum_keeps_its_precision():
    nodes = {"small": bw.normal(3e-6, 1e-6), "large": bw.normal(0, 1e9)}
    net = bw.build(nodes | {"sum": bw.normal(0, 1e-6, {"small": 1, "large": 1})})
    assert get_moments(bw.query(net, "small", {"sum": 1.234e9})["small"]) == pytest.approx(
        (3e-6, 1e-6), rel=1e-9, abs=0
    )
    net = bw.build({"a": bw.normal(0, 1e9), "b": bw.normal(0, 1e-6, {"a": 1}), "d": bw.normal(0, 0, {"a": -1, "b": 1})})
    assert bw.query(net)["d"].sd == pytest.approx(1e-6, rel=1e-9, abs=0)


def test_an_offset_changes_nothing_else():
    def run_query(offset):
        nodes = {
            "c": COIN,
            "x": build_conditional_rule("c", a=(offset, 1), b=(offset + 2, 0.5)),
            "y": bw.normal(0, 1, {"x": 1}),
        }
        actual = bw.query(bw.build(nodes), None, {"y": offset + 1})
        return actual["c"]["a"], actual["x"].mean - offset, actual["x"].sd, actual["x"].cdf(offset), actual.log_evidence

    assert run_query(1e9) == pytest.approx(run_query(0), abs=1e-6)


# Intervals


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (0, math.inf), (-math.inf, -30), (40, 40.5), (-math.inf, math.inf)])
def test_interval_truncates_a_normal(low, high):
    net, expected_values = bw.build({"x": bw.normal(0, 1), "y": bw.normal(1, 0, {"x": -2})}), truncnorm(low, high)
    x, y = bw.query(net, None, evidence := {"x": bw.Between(low, high)}).values()
    assert (*get_moments(x), *get_moments(y)) == pytest.approx(
        (m := expected_values.mean(), expected_values.std(), 1 - 2 * m, 2 * expected_values.std())
    )
    assert x.quantile([0, 0.1, 0.9, 1]) == pytest.approx(expected_values.ppf([0, 0.1, 0.9, 1]))
    assert (x.cdf(m), x.pdf(m), y.sf(1 - 2 * m)) == pytest.approx(
        (expected_values.cdf(m), expected_values.pdf(m), expected_values.cdf(m))
    )
    samples = bw.sample(net, 4000, evidence, seed=0)
    assert samples["x"].between(low, high).all()
    assert (samples["y"] < y.quantile(0.3)).mean() == pytest.approx(0.3, abs=0.03)


def test_narrow_interval_approximates_a_point_observation():
    net = bw.example("waste")
    narrow, point = (bw.query(net, None, {"L": value}) for value in (bw.Between(1, 1 + 2**-40), 1))
    assert (*get_moments(narrow["D"]), narrow["B"]["stable"]) == pytest.approx(
        (*get_moments(point["D"]), point["B"]["stable"])
    )
    assert narrow.log_evidence == pytest.approx(point.log_evidence - 40 * math.log(2))
    assert narrow["L"].sd == pytest.approx(2**-40 / 12**0.5, rel=1e-6, abs=0)


def test_two_intervals_are_sampled_on_request():
    net, evidence = build_sum_network(), {"x": bw.Between(0), "y": bw.Between(high=0)}
    with pytest.raises(bw.TooComplex, match=r"x and y have one each.*method='sampling'"):
        bw.query(net, "z", evidence)
    answer = bw.query(net, ["z", "x"], evidence, method="sampling", seed=0)
    assert answer["z"].mean == pytest.approx(-((2 / math.pi) ** 0.5), abs=4 * answer.standard_errors["z"]["mean"])
    assert (answer["x"].quantile(0.5), answer.log_evidence) == pytest.approx((norm.ppf(0.75), math.log(0.25)), abs=0.03)
    assert "standard error" in str(answer)


# Cost


def test_a_class_with_400_children():
    net = bw.build(
        {"c": COIN} | {f"x{index}": build_conditional_rule("c", a=(0, 0.01), b=(1e-6, 0.01)) for index in range(400)}
    )
    evidence = {f"x{index}": 0.5 for index in range(400)}
    odds = 0.3 / 0.7 * math.exp(400 * (norm.logpdf(0.5, 0, 0.01) - norm.logpdf(0.5, 1e-6, 0.01)))
    assert bw.query(net, "c", evidence)["c"]["a"] == pytest.approx(odds / (1 + odds))


def build_switching_network(count, parent):
    nodes = {"hub": bw.normal(0, 1)}
    for index in range(count):
        slopes = {parent(index): 1} if parent(index) else None
        nodes |= {
            f"c{index}": COIN,
            f"x{index}": build_conditional_rule(f"c{index}", a=(0, 1, slopes), b=(1, 1, slopes)),
        }
    return bw.build(nodes)


def test_cost_depends_only_on_relevant_discrete_variables():
    star, evidence = build_switching_network(40, lambda _: "hub"), {f"x{index}": 0.5 for index in range(40)}
    assert bw.query(star)["x39"].variance == pytest.approx(2.21)
    assert bw.plan(star).components == bw.plan(star, None, evidence | {"hub": 0}).components == 2
    assert bw.query(build_switching_network(40, lambda _: None), None, evidence)["c7"]["a"] == pytest.approx(0.3)
    assert not bw.plan(star, "hub", evidence).feasible
    with pytest.raises(bw.TooComplex, match=r"10\^12\.0 or more joint states of 'c0'.*sampling"):
        bw.query(star, "hub", evidence)
    assert bw.query(star, "hub", evidence, method="sampling", samples=2000, seed=0)["hub"].sd < 0.3


def test_large_mixture_is_solved_in_chunks():
    answer = bw.query(build_switching_network(16, lambda index: f"x{index - 1}" if index else None), "x15", {"x0": 0})
    assert (answer["x15"].mean, answer["x15"].variance) == pytest.approx((15 * 0.7, 15 * 1.21))
    assert len(answer["x15"].components) == 16


def test_rows_with_different_missingness_patterns_stay_cheap():
    net = build_switching_network(30, lambda index: f"x{index - 1}" if index else None)
    data = bw.sample(net, 30, seed=0).filter(like="x").mask(np.eye(30, dtype=bool))
    log_values = [bw.query(net, "c0", row.to_dict()).log_evidence for _, row in data.iterrows()]
    assert bw.log_likelihood(net, data) == pytest.approx(log_values)


def test_a_long_chain():
    links = {f"x{index}": bw.normal(0, 0.6, {f"x{index - 1}": 0.8}) for index in range(1, 10_000)}
    answer = bw.query(bw.build({"x0": bw.normal(0, 1)} | links), None, {"x9999": 2})
    assert get_moments(answer["x9997"]) == pytest.approx((2 * 0.64, (1 - 0.64**2) ** 0.5))
    assert (*get_moments(answer["x0"]), answer.log_evidence) == pytest.approx((0, 1, norm.logpdf(2)))


# Tables of cases


def test_predict_reads_continuous_values_from_a_file(tmp_path):
    net, path = bw.example("waste"), tmp_path / "cases.csv"
    path.write_text("W;C;L\nindustrial;-0,9;1,1\nhousehold;NA;\n")
    assert bw.predict(net, path, "D").iloc[0].to_dict() == pytest.approx({"D.mean": 3.6077, "D.sd": 0.3259}, abs=5e-5)
    assert bw.impute(net, path)["C"].tolist() == pytest.approx([-0.9, -1.85])
    for cell, problem in (("high", "'high' is not a number"), ("inf", "inf is not a finite number")):
        path.write_text(f"C,L\n1,1\n2,{cell}\n")
        with pytest.raises(bw.InvalidData, match=f"line 3, column 'L': {problem}"):
            bw.predict(net, path, "D")
        assert bw.predict(net, path, "D", unknown="missing")["D.mean"][1] == bw.query(net, "D", {"C": 2})["D"].mean


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_an_impossible_row_is_named_or_left_empty(library):
    data = pytest.importorskip(library).DataFrame({"x": [1, 1, None], "y": [1, 1, 2], "z": [2, 3, 3]})
    with pytest.raises(bw.ImpossibleEvidence, match=r"row 1.*x=1, y=1 and z=3"):
        bw.predict(build_sum_network(), data, "c")
    assert np.isnan(bw.predict(build_sum_network(), data, "c", impossible="empty")["c=a"].to_numpy()).tolist() == [
        0,
        1,
        0,
    ]
    assert list(bw.impute(build_sum_network(), data, impossible="empty")["x"]) == [1, 1, 1]
    assert bw.log_likelihood(build_sum_network(), data)[1] == -math.inf
    assert (
        len(bw.predict(build_sum_network(), data[:0], "x"))
        == len(bw.impute(build_sum_network(), data[:0]))
        == len(bw.sample(build_sum_network(), 0))
    )


@pytest.mark.parametrize("kind", ["float64", "object", "category"])
def test_impute_fills_a_gaussian_column_of_any_type(kind):
    net = bw.build({"x": bw.normal(0, 1), "y": bw.normal(1, 1, {"x": 1})})
    data = pd.DataFrame({"x": pd.Series([2.0, None, None], dtype=kind), "y": [None, 3, None]})
    assert bw.impute(net, data).to_numpy() == pytest.approx(np.array([[2, 3], [1, 3], [0, 1]]))


@pytest.mark.parametrize(
    "run_query",
    [
        lambda net: bw.query(net, "x199"),
        lambda net: bw.query(net, "x199", {"x0": bw.Between(0, 1)}),
        lambda net: bw.query(net, "x199", method="sampling", samples=100),
        lambda net: bw.query(net, "x99", method="sampling", samples=100),
        lambda net: bw.joint(net, ["x0", "x199"]),
        lambda net: bw.most_probable(net, {"x0": 1.0}),
        lambda net: bw.sample(net, 10),
        lambda net: bw.sample(net, 10, {"x1": 1.0}),
        lambda net: bw.predict(net, pd.DataFrame({"x0": [1.0, None]}), "x199"),
        lambda net: bw.impute(net, pd.DataFrame({"x0": [1.0], "x199": [math.nan]})),
    ],
)
def test_overflowing_chain_raises_too_complex(run_query):
    net = bw.build({f"x{index}": bw.normal(0, 1, {f"x{index - 1}": 100} if index else None) for index in range(200)})
    assert bw.query(net, "x2")["x2"].variance == pytest.approx(1e8 + 1e4 + 1)
    with pytest.raises(bw.TooComplex, match=r"'x\d+' is beyond the range of floating point"):
        run_query(net)

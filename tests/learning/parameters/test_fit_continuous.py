"""Fitting and updating continuous variables on complete data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.formats.storage import parse, serialise
from bayeswatch.learning.parameters import prior_builders

GRAPH = bw.Graph.parse("[g][h][x|g][z][y|z:g:x:h]")
REGRESSION = bw.Graph.parse("[x][y|x]")


def sample_cases(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    g, h = rng.integers(3, size=row_count), rng.integers(2, size=row_count)
    x, z = rng.normal(g, 1 + g), rng.normal(5, 2, row_count)
    y = rng.normal(3 * h + (g - 1) * x + 0.5 * z, 0.5 + h)
    return pd.DataFrame({"y": y, "g": pd.Categorical.from_codes(g, list("abc")), "x": x, "z": z, "h": h == 1})


def assert_same_parameters(first, second, rtol=1e-8):
    for name in first.variables:
        for actual_array, expected_array in zip(
            first.node(name).distribution.arrays, second.node(name).distribution.arrays, strict=True
        ):
            np.testing.assert_allclose(actual_array, expected_array, rtol=rtol, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("prior", [0, 1])
def test_each_configuration_gets_least_squares_with_the_unbiased_variance(prior):
    data = sample_cases()
    node = bw.fit(GRAPH, data, prior=prior).node("y")
    assert set(node.parents[:2]) == {"g", "h"}
    for index, (_, rows) in zip(np.ndindex(node.gaussian.sds.shape), data.groupby(list(node.parents[:2])), strict=True):
        design = np.column_stack([np.ones(len(rows)), rows[list(node.parents[2:])]])
        coefficients, rss, *_ = np.linalg.lstsq(design, rows.y)
        assert [node.gaussian.intercepts[index], *node.gaussian.slopes[index]] == pytest.approx(coefficients)
        assert node.gaussian.sds[index] ** 2 == pytest.approx(rss[0] / (len(rows) - 3))


def test_standard_deviations_are_not_confused_with_variances():
    true_net = bw.build({"x": bw.normal(1, 4), "y": bw.normal(-5, 4, {"x": 0.5})})
    assert bw.query(bw.fit(REGRESSION, bw.sample(true_net, 50_000, seed=0)))["y"].sd ** 2 == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_fit_is_invariant_to_scale_and_offset(scale, offset):
    data = sample_cases()
    expected = bw.fit(GRAPH, data).node("y").gaussian
    rescaled = bw.fit(GRAPH, data.assign(y=data.y * scale + offset, x=data.x / scale - offset)).node("y")
    units = [scale**2 if parent == "x" else scale for parent in rescaled.parents[2:]]
    np.testing.assert_allclose(rescaled.gaussian.sds, expected.sds * scale, rtol=1e-6)
    np.testing.assert_allclose(rescaled.gaussian.slopes, expected.slopes * units, rtol=1e-4)


def test_weights_equal_repeated_rows():
    data, repeats = sample_cases(), np.random.default_rng(1).integers(4, size=200)
    assert_same_parameters(bw.fit(GRAPH, data, weights=repeats), bw.fit(GRAPH, data.loc[data.index.repeat(repeats)]))


def test_weights_that_sum_to_one_give_the_weighted_variance():
    data, weights = sample_cases(), np.random.default_rng(1).dirichlet(np.ones(200))
    net = bw.fit(REGRESSION, data, weights=weights)
    assert net.node("x").gaussian.sds ** 2 == pytest.approx(np.cov(data.x, aweights=weights, ddof=0))


@pytest.mark.parametrize("format", ["yaml", "json"])
@pytest.mark.parametrize(("first", "rows"), [(3, 200), (14, 200), (100, 200), (6, 16)])
def test_two_batches_equal_one_also_through_a_file(first, rows, format):
    data = sample_cases(rows).astype({"h": pd.CategoricalDtype([False, True])})
    saved = parse(serialise(net := bw.fit(GRAPH, data[:first]), format), format)
    assert saved == net
    assert_same_parameters(bw.update(saved, data[first:]), bw.fit(GRAPH, data))


def test_single_cases_equal_a_batch():
    data = sample_cases(60)
    net = bw.fit(GRAPH, data[:50])
    for case in data[50:].to_dict("records"):
        net = bw.update(net, case)
    assert_same_parameters(net, bw.fit(GRAPH, data))
    with pytest.raises(bw.InvalidData, match="'x' is continuous"):
        bw.update(net, {"x": "high"})


def test_forgetting_scales_the_weights_of_earlier_cases():
    data = sample_cases()
    updated = bw.update(bw.fit(GRAPH, data[:100], prior=0), data[100:], forget=0.25)
    assert_same_parameters(updated, bw.fit(GRAPH, data, prior=0, weights=np.repeat([0.25, 1], 100)))


def test_a_forgotten_configuration_keeps_its_sd():
    net = bw.fit(bw.Graph.parse("[g][x|g]"), sample_cases())
    before = net.node("x").gaussian.sds[2]
    for _ in range(30):
        net = bw.update(net, pd.DataFrame({"g": "a", "x": [0.5, 1.5]}), forget=0.2)
    assert net.node("x").gaussian.sds[2] == pytest.approx(before)
    assert bw.update(net, {"g": "c", "x": 2.0}).node("x").gaussian.sds[2] == pytest.approx(before)


def test_expert_weight_equals_pseudo_observations_from_the_network():
    expert = bw.build({"x": bw.normal(10, 2), "y": bw.normal(1, 3, {"x": 0.5})})
    # Four cases whose parent has the expert's mean and variance, and whose least squares is the expert's regression.
    x = 10 + 2 * np.array([1, 1, -1, -1])
    pseudo_cases = pd.DataFrame({"x": x * 1.0, "y": 1 + 0.5 * x + 3 * np.array([1, -1, 1, -1]) / 2**0.5})
    data = sample_cases(20)[["x", "y"]]
    fitted = bw.fit(expert, data, expert_weight=4, fixed="x")
    assert fitted.node("x").gaussian.sds == 2
    assert_same_parameters(fitted, bw.fit(REGRESSION, pd.concat([pseudo_cases, data])).with_nodes([expert.node("x")]))
    assert_same_parameters(bw.fit(expert, data, expert_weight=0), bw.fit(REGRESSION, data))
    assert_same_parameters(bw.fit(expert, data, expert_weight=1e12), expert, 1e-6)
    assert_same_parameters(
        bw.update(bw.fit(expert, data[:1], expert_weight=4), data[1:]), bw.fit(expert, data, expert_weight=4)
    )
    with pytest.raises(bw.InvalidEvidence, match="expert_weight"):
        bw.fit(expert, data)


def test_an_expert_may_be_too_complex_for_exact_inference():
    rules = {f"s{index}": bw.prior({"a": 0.5, "b": 0.5}) for index in range(1, 40)} | {"x0": bw.normal(0, 1)}
    for index in range(1, 40):
        rows = {state: bw.normal(mean, 1, {f"x{index - 1}": 0.5}) for state, mean in (("a", -1), ("b", 1))}
        rules[f"x{index}"] = bw.conditional_normal(f"s{index}", rows)
    net = bw.fit(expert := bw.build(rules), bw.sample(expert, 50, seed=0), expert_weight=1e6)
    moments = net.node("x39").gaussian.moments
    assert moments.scatter[:, 0, 0] / moments.weights == pytest.approx([2 / (1 - 0.5**2)] * 2, rel=0.05)


@pytest.mark.parametrize("probability", [2e-5, 5e-5, 1e-4, 2e-4])
def test_expert_weight_holds_in_a_rarely_sampled_configuration(probability, monkeypatch):
    monkeypatch.setattr(prior_builders, "_find_small_mixtures", lambda _: set())
    normals = {"usual": bw.normal(0, 1, {"x": 1, "w": 1}), "rare": bw.normal(0, 1, {"x": 2, "w": 3})}
    roots = {"k": bw.prior({"usual": 1 - probability, "rare": probability}), "x": bw.normal(0, 1), "w": bw.normal(0, 1)}
    expert = bw.build(roots | {"y": bw.conditional_normal("k", normals)})
    data = pd.DataFrame({"k": "rare", "x": [0.5, -1, 2], "w": [1, 0.3, -0.7], "y": [0.1, 0, 0.2]})
    assert bw.fit(expert, data, expert_weight=1000).node("y").gaussian.slopes[1] == pytest.approx([2, 3], abs=0.01)


def test_an_update_continues_from_an_edited_parameter():
    rules = bw.rules_of(bw.fit(REGRESSION, data := sample_cases(2000)))
    edited = bw.build(rules | {"y": replace(rules["y"], mean=100.0)})
    assert bw.update(edited, data[:1]).node("y").gaussian.intercepts == pytest.approx(100, abs=0.1)
    assert "y is normally distributed with mean 100" in bw.describe(edited)


def test_impossible_moments_are_rejected():
    text = serialise(bw.fit(REGRESSION, sample_cases()), "yaml")
    with pytest.raises(bw.InvalidNetwork, match="counts of 'x'"):
        parse(text.replace(b"cases: 200", b"cases: -200"), "yaml")
    with pytest.raises(bw.FormatError, match="scatter by pair"):
        parse(text.replace(b"scatter", b"spread"), "yaml")


def test_configurations_with_few_or_no_rows_use_pooled_estimates():
    data = sample_cases().assign(g=pd.Categorical(["b", "b"] + ["a"] * 198, list("abc")))
    gaussian = bw.fit(bw.Graph.parse("[g][z][y|g:z]"), data, prior=1).node("y").gaussian
    assert gaussian.sds == pytest.approx([gaussian.sds[0]] * 3, rel=0.02)
    assert gaussian.slopes.ravel() == pytest.approx([gaussian.slopes[0, 0]] * 3, rel=0.1)
    assert gaussian.intercepts[1] + gaussian.slopes[1, 0] * data.z[:2].mean() == pytest.approx(data.y[:2].mean())
    with pytest.raises(bw.InvalidData, match="'x' has one"):
        bw.fit(REGRESSION, sample_cases(1))


@pytest.mark.parametrize("digits", [8, 20])
def test_constant_and_collinear_columns_give_finite_likelihoods(digits):
    data = sample_cases().assign(c=0.1, twice=lambda rows: (2.1 * rows.x + 0.3).round(digits))
    net = bw.fit(bw.Graph.parse("[c][x][twice|x][y|x:twice:c]"), data)
    assert net.node("c").gaussian.sds == pytest.approx(0.1 / 201)
    assert 0 < net.node("twice").gaussian.sds < 1e-6
    assert net.node("twice").gaussian.slopes == pytest.approx([2.1])
    assert np.isfinite(bw.log_likelihood(net, data)).all()
    np.testing.assert_allclose(*(bw.predict(fitted, data, "y")["y.mean"] for fitted in (net, bw.fit(REGRESSION, data))))


def test_an_exact_formula_is_kept_and_a_row_that_violates_it_is_named():
    net = bw.build({"x": bw.normal(0, 1), "y": bw.normal(0, 0, {"x": 2})})
    data = pd.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 4.0, 6.0]})
    assert bw.fit(net, data, expert_weight=1).node("y").gaussian.moments is None
    with pytest.raises(bw.ImpossibleEvidence, match="row 2 "):
        bw.fit(net, data.assign(y=[2.0, 4.0, 7.0]), expert_weight=1)


def test_a_discrete_child_of_a_continuous_parent_is_rejected_with_a_hint():
    with pytest.raises(bw.InvalidNetwork, match="bins= for 'x'"):
        bw.fit(bw.Graph.parse("[x][g|x]"), sample_cases())


@pytest.mark.parametrize("treat", [["yes", "yes", "no", "no"], ["yes", None, "no", "no"]])
def test_decisions_utilities_labels_and_quantities_survive(treat):
    net = bw.build(
        {
            "treat": bw.decision(["yes", "no"]),
            "pulse": bw.conditional_normal("treat", {"yes": bw.normal(60, 5), "no": bw.normal(80, 5)}),
            "cost": bw.utility("treat", {"no": 0, "yes": -20}),
        },
        quantities={"score": {"pulse": 0.5}},
        labels={"pulse": bw.Label("Pulse")},
    )
    fitted = bw.fit(net, pd.DataFrame({"treat": treat, "pulse": [54.0, 56.0, 84.0, 86.0]}), expert_weight=2)
    assert (fitted.decisions, fitted.utilities) == (("treat",), ("cost",))
    assert (fitted.labels, fitted.quantities) == (net.labels, net.quantities)
    assert fitted.node("pulse").gaussian.intercepts == pytest.approx([57.5, 82.5], abs=0.01)
    assert bw.update(fitted, {"treat": "no", "pulse": 90, "cost": 0}).decisions == ("treat",)


@pytest.mark.parametrize("in_directory", [False, True])
def test_values_too_small_to_square_are_rejected(in_directory, tmp_path):
    frame = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=50) * 1e-170, "same": 1e-170, "y": np.arange(50.5, 100)}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    data = tmp_path if in_directory else frame
    for call in (lambda: bw.fit(bw.Graph.parse("[x][y|x]"), data), lambda: bw.learn_structure(data)):
        with pytest.raises(bw.InvalidData, match=r"numbers in 'x' are .* too small"):
            call()
    assert bw.fit(bw.Graph.parse("[same]"), data, prior=1).node("same").gaussian.sds == 0


def test_families_that_share_a_pass_each_get_their_own_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 20)).cumsum(axis=1)).add_prefix("x").assign(g=["a", "b", "c"] * 100)
    frame.loc[:99, "x19"] = np.nan
    arcs = [(f"x{index - 1}", f"x{index}") for index in range(1, 20)] + [
        ("g", f"x{index}") for index in range(0, 20, 3)
    ]
    net = bw.fit(bw.Graph(frame.columns, arcs), frame)
    for index in range(1, 20):
        rows = (frame if index % 3 else frame[frame["g"] == "a"]).dropna(subset=f"x{index}")
        slope, _ = np.polyfit(rows[f"x{index - 1}"], rows[f"x{index}"], 1)
        assert net.node(f"x{index}").gaussian.slopes.flat[0] == pytest.approx(slope)


def test_an_expert_network_may_have_exponentially_many_components():
    rules = {"x0": bw.normal(0, 1)}
    for index in range(1, 21):
        normals = {(state,): bw.normal(mean, 1, {f"x{index - 1}": 0.5}) for state, mean in (("a", -1), ("b", 1))}
        rules |= {
            f"s{index}": bw.prior({"a": 0.5, "b": 0.5}),
            f"x{index}": bw.conditional_normal([f"s{index}"], normals),
        }
    net = bw.update(bw.build(rules), {"x0": 0.0}, expert_weight=10)
    last = net.node("x20").gaussian
    np.testing.assert_allclose(last.slopes, 0.5)
    # The parent's variance v is v / 4 + 2.
    np.testing.assert_allclose(last.moments.scatter[:, 0, 0], 10 * 8 / 3, rtol=0.05)

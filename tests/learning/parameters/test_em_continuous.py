"""EM with continuous variables: missing values, mixtures and factor models."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw
from bayeswatch.learning.parameters.em import e_step

MIXTURE = bw.Graph.parse("[kind][x|kind][y|kind:x]")
UNIVARIATE_MIXTURE = bw.Graph.parse("[kind][x|kind]")


def build_clinic():
    return bw.build(
        {
            "sex": bw.prior({"f": 0.4, "m": 0.6}),
            "smoker": bw.table(["yes", "no"], "sex", [[0.2, 0.8], [0.5, 0.5]]),
            "age": bw.normal(50, 10),
            "weight": bw.conditional_normal("sex", {"f": bw.normal(50, 6, {"age": 0.3}), "m": bw.normal(80, 9)}),
            "pulse": bw.conditional_normal(
                "smoker", {"yes": bw.normal(50, 3, {"weight": 0.5}), "no": bw.normal(45, 5, {"weight": 0.3})}
            ),
        }
    )


def sample_with_missing(row_count, fraction=0.25, seed=0):
    cases = bw.sample(build_clinic(), row_count, seed=seed)
    return cases.mask(np.random.default_rng(seed).random(cases.shape) < fraction)


def sample_clusters(seed=0):
    rng = np.random.default_rng(seed)
    parts = [((0, 0), [[1, 0.6], [0.6, 1]], 300), ((3, 1), [[0.5, -0.3], [-0.3, 1]], 200), ((0, 4), np.eye(2), 100)]
    return pd.DataFrame(np.vstack([rng.multivariate_normal(*part) for part in parts]), columns=["x", "y"])


@pytest.mark.parametrize("prior", [0, 1])
def test_a_mixture_reaches_scikit_learns_likelihood(prior):
    mixture, data = pytest.importorskip("sklearn.mixture"), sample_clusters()
    peer = mixture.GaussianMixture(3, tol=1e-9, reg_covar=0, max_iter=2000, random_state=0).fit(data)
    net = bw.fit(MIXTURE, data, latent={"kind": 3}, prior=prior, seed=0)
    assert bw.log_likelihood(net, data).sum() == pytest.approx(peer.score(data) * len(data), abs=1e-3)
    assert np.diff(net.convergence.objectives).min() > -1e-8


def test_a_factor_model_reaches_scikit_learns_likelihood():
    decomposition, rng = pytest.importorskip("sklearn.decomposition"), np.random.default_rng(0)
    values = rng.normal(size=(500, 2)) @ [[2, 2, 1, 0, 1, -1], [0, 1, -1, 2, 1, 2]] + rng.normal(size=(500, 6))
    data, graph = (
        pd.DataFrame(values, columns=list("abcdeg")),
        "[f1][f2]" + "".join(f"[{name}|f1:f2]" for name in "abcdeg"),
    )
    net = bw.fit(bw.Graph.parse(graph), data, latent={"f1": "continuous", "f2": 0}, prior=0, seed=0, restarts=1)
    peer = decomposition.FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(data)
    assert bw.log_likelihood(net, data).sum() == pytest.approx(peer.score(data) * len(data), abs=1e-3)
    assert [array.item() for array in net.node("f1").gaussian.arrays[::2]] == pytest.approx([0, 1], abs=1e-9)
    assert np.diff(net.convergence.objectives).min() > -1e-8


def test_a_class_behind_a_factor_is_recovered():
    rules = {
        "kind": bw.prior({0: 0.3, 1: 0.7}),
        "f": bw.conditional_normal("kind", {0: bw.normal(-3, 1), 1: bw.normal(2, 1)}),
        **{name: bw.normal(index, 1, {"f": index}) for index, name in enumerate("abc", 1)},
    }
    data = bw.sample(true_net := bw.build(rules), 1000, seed=0)
    net = bw.fit(true_net.graph, data, latent={"kind": 2, "f": "continuous"}, seed=0, restarts=1)
    assert sorted(net.table("kind")) == pytest.approx([0.3, 0.7], abs=0.04)
    assert bw.query(net, "f")["f"].sd == pytest.approx(1, rel=1e-3)


def test_em_matches_the_closed_form_for_an_incomplete_parent():
    data = sample_clusters()
    data.loc[data.y > 2, "x"] = np.nan
    complete = data.dropna()
    slope, intercept = np.polyfit(complete.y, complete.x, 1)
    variance = np.var(complete.x - slope * complete.y) + slope**2 * np.var(data.y)
    actual = bw.fit(bw.Graph.parse("[x][y|x]"), data, prior=0, tolerance=1e-13).node("x").gaussian
    assert [actual.intercepts, actual.sds**2] == pytest.approx([intercept + slope * data.y.mean(), variance], rel=1e-5)


@pytest.mark.parametrize("options", [{"prior": 0}, {"prior": 5}, {"expert_weight": 3}, {"latent": {"sex": 2}}])
@pytest.mark.parametrize("seed", range(3))
def test_em_never_lowers_its_objective(seed, options):
    data, model = (
        sample_with_missing(150, 0.4, seed),
        build_clinic() if "expert_weight" in options else build_clinic().graph,
    )
    net = bw.fit(model, data, max_iterations=30, tolerance=0, restarts=0, seed=seed, **options)
    assert np.diff(net.convergence.objectives).min() > -1e-8
    observed = data.drop(columns=list(options.get("latent", ())))
    assert net.convergence.log_likelihood == pytest.approx(bw.log_likelihood(net, observed).sum(), abs=0.1)


def test_a_network_is_recovered_and_updated_with_missing_values():
    data, true_net = sample_with_missing(6000), build_clinic()
    once, twice = bw.fit(true_net.graph, data), bw.update(bw.fit(true_net.graph, data[:3000]), data[3000:])
    for net, name in ((net, name) for net in (once, twice) for name in true_net.continuous):
        np.testing.assert_allclose(net.node(name).gaussian.sds, true_net.node(name).gaussian.sds, rtol=0.06)
        np.testing.assert_allclose(net.node(name).gaussian.slopes, true_net.node(name).gaussian.slopes, atol=0.06)
    assert bw.update(once, {"pulse": 80}).node("age").gaussian.sds == pytest.approx(10, rel=0.06)


def test_weights_equal_repeated_rows():
    data, repeats = sample_with_missing(200), np.random.default_rng(1).integers(4, size=200)
    weighted = bw.fit(build_clinic().graph, data, weights=repeats, tolerance=1e-12).node("pulse").gaussian
    repeated = (
        bw.fit(build_clinic().graph, data.loc[data.index.repeat(repeats)], tolerance=1e-12).node("pulse").gaussian
    )
    np.testing.assert_allclose(weighted.sds, repeated.sds, rtol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_em_is_invariant_to_scale_and_offset(scale, offset):
    data, options = sample_clusters(), {"latent": {"kind": 3}, "seed": 0, "restarts": 1}
    expected, rescaled = bw.fit(MIXTURE, data, **options), bw.fit(MIXTURE, data * scale + offset, **options)
    for name in "xy":
        np.testing.assert_allclose(
            rescaled.node(name).gaussian.sds, expected.node(name).gaussian.sds * scale, rtol=2e-3
        )


@pytest.mark.parametrize(("extra", "min_sd"), [([9.0], 0.1), ([5.0] * 3, 0.01), ([0.5] * 30, 1e-3)])
def test_no_variance_collapses_on_an_outlier_or_on_ties(extra, min_sd):
    data = pd.DataFrame({"x": [*np.random.default_rng(0).normal(size=100), *extra]})
    assert bw.fit(UNIVARIATE_MIXTURE, data, latent={"kind": 2}, seed=0).node("x").gaussian.sds.min() > min_sd


def test_the_prior_does_not_widen_well_separated_clusters():
    rng = np.random.default_rng(0)
    parts = rng.normal(0, 0.01, 500), rng.normal(1000, 10, 500)
    net = bw.fit(UNIVARIATE_MIXTURE, pd.DataFrame({"x": np.concatenate(parts)}), latent={"kind": 2}, seed=0)
    assert sorted(net.node("x").gaussian.sds) == pytest.approx([part.std() for part in parts], rel=0.02)


def test_constant_and_collinear_columns_with_missing_values():
    data = sample_clusters().assign(
        c=7.5, twice=lambda rows: 2 * rows.x + 1, kind=pd.Categorical(["a"] * 600, ["a", "b"])
    )
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.1)
    net = bw.fit(bw.Graph.parse("[kind][c][x|c][twice|x][y|x:twice:kind]"), data)
    assert net.node("twice").gaussian.slopes == pytest.approx([2])
    assert max(net.node("twice").gaussian.sds, net.node("c").gaussian.sds) < 1e-4
    assert np.isfinite(bw.log_likelihood(net, data)).all()


def test_a_start_may_list_its_parents_in_another_order():
    data, arcs = sample_with_missing(300), [(parent, "pulse") for parent in ("sex", "smoker", "age", "weight")]
    net = bw.fit(bw.Graph(data.columns, arcs), data, prior=1)
    again = bw.fit(bw.Graph(data.columns[::-1], arcs[::-1]), data, prior=1, start=net, max_iterations=1, tolerance=0)
    assert again.parents("pulse") != net.parents("pulse")
    assert again.convergence.log_likelihood == pytest.approx(net.convergence.log_likelihood, abs=1e-2)


def test_compressed_rows_give_the_same_fit(monkeypatch):
    data, options = (
        sample_with_missing(3000, 0.3),
        {"max_iterations": 2, "tolerance": 0, "weights": np.arange(3000) % 3 / 2},
    )
    monkeypatch.setattr(e_step, "_MIN_COMPRESSED_RUN", 1)
    cases = bw.Dataset.read(data)
    assert len(e_step.split_into_chunks(build_clinic(), (), False, cases)[0].row_indices) < 2000
    compressed = bw.fit(build_clinic().graph, data, **options)
    monkeypatch.setattr(e_step, "_MIN_COMPRESSED_RUN", 10_000)
    expected = bw.fit(build_clinic().graph, data, **options)
    assert compressed.convergence.objectives == pytest.approx(expected.convergence.objectives, rel=1e-12)
    for name in expected.variables:
        for actual_array, expected_array in zip(
            compressed.node(name).distribution.arrays, expected.node(name).distribution.arrays, strict=True
        ):
            np.testing.assert_allclose(actual_array, expected_array, rtol=1e-9)


def test_a_process_pool_gives_identical_results(monkeypatch):
    monkeypatch.setattr(e_step, "_CHUNK_ROWS", 100)
    data, options = sample_with_missing(300), {"max_iterations": 3, "tolerance": 0}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert bw.fit(build_clinic().graph, data, executor=pool, **options) == bw.fit(
            build_clinic().graph, data, **options
        )


def test_one_missing_value_hardly_changes_the_sds_of_small_separated_groups():
    rng, graph = np.random.default_rng(0), bw.Graph.parse("[g][x|g][y|x]")
    data = pd.DataFrame({"g": list("aaaaabbbbcd"), "x": rng.normal([0] * 5 + [100] * 4 + [500, 900], 0.1)})
    data["y"] = rng.normal(2 * data.x, 0.1)
    complete = bw.fit(graph, data)
    data.loc[0, "x"] = np.nan
    for name in "xy":
        ratios = bw.fit(graph, data).node(name).gaussian.sds / complete.node(name).gaussian.sds
        assert ratios.min() > 0.15
        assert ratios.max() < 1.5

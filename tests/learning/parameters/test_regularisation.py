"""The default estimates: hierarchical back-off for CPTs, and shrinkage for conditional Gaussians."""

import json

import numpy as np
import pandas as pd
import pytest

import bayeswatch as bw

PARENTS = [f"p{index}" for index in range(8)]
WIDE = bw.Graph([*PARENTS, "y"], [(parent, "y") for parent in PARENTS])
GAIN = bw.Graph.parse("[group][sign|group][gain|group]")


def sample_wide(row_count, seed=0):
    """Eight ternary parents, of which only p5 sets the risk: 0.05, 0.15 or 0.4."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(3, size=(row_count, 8)), columns=PARENTS)
    frame["y"] = np.where(rng.random(row_count) < np.array([0.05, 0.15, 0.4])[frame.p5], "yes", "no")
    return frame.astype("category")


def sample_gains(row_count, seed=0):
    """The gain is constant in group a, and the sign shows the group in 99% of the rows."""
    rng = np.random.default_rng(seed)
    is_b = rng.random(row_count) < 0.5
    group, sign = np.where(is_b, "b", "a"), np.where(is_b ^ (rng.random(row_count) < 0.01), "b", "a")
    return pd.DataFrame({"group": group, "sign": sign, "gain": is_b * rng.normal(1, 2, row_count)})


def sample_regressions(row_count, sample_noise, seed=0):
    """Group c is rare, and the noise of group b is 1.4 times that of the others."""
    rng = np.random.default_rng(seed)
    group, x = rng.choice(list("abc"), row_count, p=[0.6, 0.39, 0.01]), rng.normal(size=row_count)
    y = x + (group == "b") + np.where(group == "b", 1.4, 1) * sample_noise(rng, row_count)
    return pd.DataFrame({"group": pd.Categorical(group, list("abc")), "x": x, "y": y})


def mask_cells(frame, fraction=0.05):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < fraction)


def assert_same_parameters(actual, expected):
    for name in expected.variables:
        for actual_array, expected_array in zip(
            actual.node(name).distribution.arrays, expected.node(name).distribution.arrays, strict=True
        ):
            np.testing.assert_allclose(actual_array, expected_array, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    "estimate",
    [
        lambda frame: bw.fit(WIDE, frame),
        lambda frame: bw.fit(WIDE, mask_cells(frame)),
        lambda frame: bw.learn(frame, "hc", require=WIDE.arcs),
        lambda frame: bw.update(bw.fit(WIDE, frame[:5]), frame[5:]),
        lambda frame: bw.fit(bw.fit(WIDE, frame[:5], prior=1), frame, expert_weight=0),
    ],
    ids=["fit", "em", "learn", "update", "refit"],
)
def test_sparse_rows_back_off_to_the_informative_parent(estimate):
    net = estimate(sample_wide(1500))
    risks = [bw.query(net, "y", {"p5": state})["y"]["yes"] for state in range(3)]
    assert risks == pytest.approx([0.05, 0.15, 0.4], abs=0.05)


def test_sparse_rows_of_a_transition_cpt_back_off():
    arcs = [*WIDE.arcs, ("y[t-1]", "y")]
    dbn = bw.fit(bw.Graph([*WIDE.nodes, "y[t-1]"], arcs), sample_wide(1500))
    assert dbn.template.table("y")[..., 1].mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("prior", [0.5, 1, 10])
def test_an_explicit_prior_is_bdeu(prior):
    frame = sample_wide(60)
    counts = pd.crosstab(frame.p5, frame.y).to_numpy() + prior / 6
    net = bw.fit(bw.Graph.parse("[p5][y|p5]"), frame, prior=prior)
    np.testing.assert_allclose(net.table("y"), counts / counts.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("function", [np.bitwise_xor, np.bitwise_and, lambda first, _: first])
def test_a_deterministic_relation_stays_nearly_so(function):
    first, second = np.random.default_rng(0).integers(2, size=(2, 4000))
    frame = pd.DataFrame({"a": first, "b": second, "y": function(first, second)})
    lowest = bw.fit(bw.Graph.parse("[a][b][y|a:b]"), frame).table("y").min(axis=-1)
    assert ((lowest > 0) & (lowest < 1e-3)).all()


@pytest.mark.parametrize("seed", range(4))
def test_back_off_ignores_parent_order_and_treats_weights_as_cases(seed):
    frame = sample_wide(300, seed)
    weights = np.random.default_rng(seed).integers(1, 4, len(frame))
    reversed_graph = bw.Graph(WIDE.nodes, WIDE.arcs[::-1])
    actual = bw.fit(reversed_graph, frame, weights=weights).table("y").transpose([*range(7, -1, -1), 8])
    np.testing.assert_allclose(actual, bw.fit(WIDE, frame.loc[frame.index.repeat(weights)]).table("y"))


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize(
    ("graph", "frame"),
    [
        (WIDE.subgraph([*PARENTS[3:6], "y"]), sample_wide(400)),
        (GAIN, sample_gains(400)),
        (bw.Graph.parse("[group][x][y|group:x]"), sample_regressions(400, lambda rng, n: rng.normal(size=n))),
    ],
    ids=["discrete", "constant", "sparse"],
)
def test_two_batches_equal_one_also_through_a_file(graph, frame, suffix, tmp_path):
    frame = frame[list(graph.nodes)]
    bw.save(bw.fit(graph, frame[:30]), tmp_path / f"net.{suffix}")
    assert_same_parameters(bw.update(bw.load(tmp_path / f"net.{suffix}"), frame[30:]), bw.fit(graph, frame))


def test_an_edited_probability_overrules_the_cell_counts(tmp_path):
    net, path = bw.fit(bw.Graph.parse("[p5][y|p5]"), sample_wide(90)[["p5", "y"]]), tmp_path / "net.json"
    bw.save(net, path)
    document = json.loads(path.read_text())
    document["variables"]["y"]["table"][0] = [0.25, 0.75]
    path.write_text(json.dumps(document))
    count = net.node("y").counts[0]
    updated = bw.update(bw.load(path), {"p5": 0, "y": "yes"})
    assert updated.table("y")[0, 1] == pytest.approx((0.75 * count + 1) / (count + 1))


@pytest.mark.parametrize(
    "estimate",
    [
        lambda frame: bw.fit(GAIN, frame),
        lambda frame: bw.fit(GAIN, mask_cells(frame)),
        lambda frame: bw.learn(frame),
        lambda frame: bw.update(bw.fit(GAIN, frame[:6]), frame[6:]),
    ],
    ids=["fit", "em", "learn", "update"],
)
def test_a_constant_configuration_does_not_overrule_other_evidence(estimate):
    net = estimate(sample_gains(400))
    assert bw.query(net, "group", {"sign": "b", "gain": 0})["group"]["b"] > 0.5
    assert bw.query(net, "group", {"sign": "a", "gain": 0.3})["group"]["a"] > 0.5
    assert bw.query(net, "group", {"gain": 0})["group"]["a"] > 0.75


def test_a_constant_configuration_in_a_sequence_has_a_variance():
    graph = bw.Graph([*GAIN.nodes, "group[t-1]"], [*GAIN.arcs, ("group[t-1]", "group")])
    sds = bw.fit(graph, sample_gains(400)).template.node("gain").gaussian.sds
    assert 0.1 * sds[1] < sds[0] < 0.5 * sds[1]


def test_a_function_of_discrete_parents_stays_narrow_and_rules_out_no_value():
    frame = sample_gains(4000).assign(gain=lambda rows: np.where(rows.group == "a", 1.5, 2.5), constant=0.5)
    net = bw.fit(
        bw.Graph.parse("[group][gain|group][constant]"),
        frame[["group", "gain", "constant"]],
        continuous=["gain", "constant"],
    )
    assert (net.node("gain").gaussian.sds < 0.01).all()
    assert np.isfinite(bw.log_likelihood(net, pd.DataFrame({"group": ["a"], "gain": 1.7, "constant": 3.0}))).all()


def test_small_configurations_shrink_unless_they_are_outlying():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(40), [500] + [3] * 39)
    frame = pd.DataFrame({"group": pd.Categorical(group), "y": rng.normal(size=len(group)) + 50 * (group == 39)})
    graph = bw.Graph.parse("[group][y|group]")
    gaussian = (
        bw.fit(graph, frame[group < 39].assign(group=lambda rows: rows.group.cat.remove_unused_categories()))
        .node("y")
        .gaussian
    )
    assert np.square(gaussian.intercepts).mean() < 0.5 * np.square(frame.groupby("group").y.mean()[:39]).mean()
    assert gaussian.sds.min() > 0.7
    assert bw.fit(graph, frame).node("y").gaussian.intercepts[39] == pytest.approx(50, abs=2)


@pytest.mark.parametrize("seed", range(4))
def test_large_normal_configurations_keep_least_squares(seed):
    frame = sample_regressions(1000, lambda rng, n: rng.normal(size=n), seed)
    gaussian = bw.fit(bw.Graph.parse("[group][x][y|group:x]"), frame).node("y").gaussian
    for index, state in enumerate("ab"):
        rows = frame[frame.group == state]
        (slope, intercept), (rss,), *_ = np.polyfit(rows.x, rows.y, 1, full=True)
        actual = gaussian.slopes[index, 0], gaussian.intercepts[index], gaussian.sds[index] ** 2
        assert actual == pytest.approx((slope, intercept, rss / (len(rows) - 2)))


def test_an_outlier_of_a_heavy_tailed_variable_is_not_certain_evidence():
    rng = np.random.default_rng(0)
    is_b = rng.random(6000) < 0.3
    gain = (rng.random(6000) < np.where(is_b, 0.3, 0.002)) * rng.exponential(1000, 6000)
    frame = pd.DataFrame({"group": np.where(is_b, "b", "a"), "gain": gain})
    net = bw.fit(bw.Graph.parse("[group][gain|group]"), frame)
    assert bw.predict(net, frame[~is_b], "group")["group=a"].min() > 1e-9


def test_updates_keep_the_adjustment_for_skewed_residuals_without_compounding_it():
    graph = bw.Graph.parse("[group][x][y|group:x]")
    frame = sample_regressions(3000, lambda rng, n: rng.beta(1, 4, n))
    net = bw.fit(graph, frame[:1000])
    for start in range(1000, 3000, 500):
        net = bw.update(net, frame[start : start + 500])
    assert_same_parameters(net, bw.fit(graph, frame))
    assert 1 < net.node("y").gaussian.sds[1] / net.node("y").gaussian.sds[0] < 1.2


def test_partitions_give_the_same_estimates(tmp_path, monkeypatch):
    frame = sample_regressions(3000, lambda rng, n: rng.standard_t(2, n)).assign(z=sample_wide(3000).y)
    for index in range(3):
        frame[1000 * index : 1000 * (index + 1)].to_parquet(tmp_path / f"{index}.parquet", index=False)
    graph = bw.Graph.parse("[group][z|group][x][y|group:z:x]")
    expected = bw.fit(graph, frame)
    monkeypatch.setattr(bw.limits, "PARTITION_CELLS", 4000)
    assert_same_parameters(bw.fit(graph, tmp_path), expected)


def test_em_reports_the_log_likelihood_of_the_returned_network():
    frame = mask_cells(sample_gains(300), 0.2)
    net = bw.fit(GAIN, frame)
    assert net.convergence.log_likelihood == pytest.approx(bw.log_likelihood(net, frame).sum())


def test_a_small_configuration_that_is_truly_narrow_stays_narrow():
    group = np.repeat(["narrow", "wide"], [25, 500])
    noise = np.random.default_rng(0).normal(size=(2, 525))
    y = np.where(group == "narrow", 3 - noise[0] + 0.01 * noise[1], noise[0] + 10 * noise[1])
    frame = pd.DataFrame({"group": group, "x": noise[0], "y": y})
    gaussian = bw.fit(bw.Graph.parse("[group][x][y|group:x]"), frame).node("y").gaussian
    assert gaussian.sds[0] < 0.03
    assert (gaussian.intercepts[0], gaussian.slopes[0, 0]) == pytest.approx((3, -1), abs=0.02)


def test_a_small_configuration_keeps_a_slope_that_clearly_differs():
    group = np.repeat(["common", "rare"], [10_000, 15])
    x, noise = np.random.default_rng(0).normal(size=(2, len(group)))
    frame = pd.DataFrame({"group": group, "x": x, "y": np.where(group == "rare", -5, 1) * x + noise})
    slopes = bw.fit(bw.Graph.parse("[group][x][y|group:x]"), frame).node("y").gaussian.slopes
    assert slopes.ravel() == pytest.approx([1, -5], abs=0.6)


def test_a_lone_outlier_does_not_set_the_mean_of_its_configuration():
    gain = (np.arange(3001) % 150 == 0) * 1000.0 + np.random.default_rng(0).random(3001)
    frame = pd.DataFrame({"group": ["common"] * 3000 + ["rare"], "gain": gain})
    net = bw.fit(bw.Graph.parse("[group][gain|group]"), frame)
    assert bw.query(net, "group", {"gain": 0})["group"]["rare"] > 1e-4


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_no_value_is_impossible_whatever_the_training_rows(seed):
    rng = np.random.default_rng(seed)
    row_count, scale = rng.choice([6, 15, 80, 600]), 10.0 ** rng.integers(-20, 20)
    group, x = rng.choice(4, row_count, p=[0.7, 0.2, 0.1, 0]), rng.normal(size=row_count).round(seed % 2)
    noise = [0, rng.normal(size=row_count), rng.standard_t(1, row_count), rng.random(row_count) < 0.05][seed % 4]
    y = scale * (rng.integers(2) * group + rng.integers(2) * x + noise * (group != rng.integers(2)))
    frame = pd.DataFrame({"group": pd.Categorical(group, range(4)), "x": x, "y": y})
    options = {"continuous": ["x", "y"], "weights": rng.choice([0.5, 1, 3], row_count)}
    training = pd.concat([frame[:4], mask_cells(frame[4:], rng.choice([0, 0.2]))])
    net = bw.fit(bw.Graph.parse("[group][x|group][y|group:x]"), training, **options)
    test_frame = frame.assign(group=rng.integers(4, size=row_count), y=y + scale)
    for fitted in (net, bw.update(net, frame), bw.update(net, frame[:1], forget=0.5)):
        assert np.isfinite(bw.log_likelihood(fitted, test_frame)).all()

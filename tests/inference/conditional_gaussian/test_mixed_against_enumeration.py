from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from mixed_oracle import Enumeration, generate_mixed_evidence, generate_mixed_network
from scipy.stats import norm

import bayeswatch as bw
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian import case_grouping
from bayeswatch.inference.conditional_gaussian.batch_query import compute_expected_statistics, sample_rows
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian

CLOSE = {"rel": 1e-8, "abs": 1e-8}


def list_discrete_variables(net):
    return [name for name in net.variables if net.states(name)]


def check_query(net, evidence, do=(), targets=None, exact=False):
    oracle = Enumeration(net, evidence, do, exact)
    if not oracle.possible:
        with pytest.raises(bw.ImpossibleEvidence):
            bw.query(net, targets, evidence, do=dict(do))
        return None
    answer = bw.query(net, targets, evidence, do=dict(do))
    assert answer.log_evidence == pytest.approx(oracle.log_evidence, **CLOSE)
    for name, posterior in answer.items():
        if net.states(name):
            assert list(posterior.values()) == pytest.approx(oracle.compute_probabilities(name), **CLOSE)
        else:
            mean, variance = oracle.compute_moments(name)
            assert (posterior.mean, posterior.variance) == pytest.approx((mean.item(), variance.item()), **CLOSE)
    return oracle


@pytest.mark.parametrize("seed", range(15))
def test_posteriors(seed, strategy):
    net = generate_mixed_network(seed)
    check_query(net, generate_mixed_evidence(net, seed))
    check_query(net, generate_mixed_evidence(net, seed + 100), targets=net.variables[:2])


@pytest.mark.parametrize("seed", range(10))
def test_purely_gaussian_networks(seed):
    net = generate_mixed_network(seed, 0, 25)
    check_query(net, generate_mixed_evidence(net, seed))
    check_query(net, {"x20": 1.0}, {"x3": 2.0})


@pytest.mark.parametrize("seed", range(15))
def test_interventions(seed):
    net = generate_mixed_network(seed)
    do = {"x2": 1.5, "v1": net.states("v1")[-1]}
    check_query(net, {k: v for k, v in generate_mixed_evidence(net, seed).items() if k not in do}, do)


@pytest.mark.parametrize("seed", range(40))
def test_variables_without_noise(seed):
    net, rng = generate_mixed_network(seed, 2, 6, deterministic_fraction=0.6), np.random.default_rng(seed)
    case = bw.sample(net, 1, seed=seed).iloc[0]
    check_query(net, {name: float(rng.integers(-1, 2)) for name in net.continuous[:3]}, exact=True)
    check_query(net, {name: round(case[name]) for name in net.continuous[1:]}, exact=True)
    assert np.isfinite(bw.log_likelihood(net, bw.sample(net, 50, seed=seed))).all()


@pytest.mark.parametrize("seed", range(30))
def test_standard_deviations_from_1e_minus_6_to_1e9(seed):
    rng, net = np.random.default_rng(seed), generate_mixed_network(seed, 0, 8)
    scaled = [
        replace(
            node,
            distribution=LinearGaussian(np.zeros(()), node.gaussian.slopes.round(), 10.0 ** rng.integers(-6, 10, ())),
        )
        for node in net.nodes.values()
    ]
    net = net.with_nodes(scaled)
    evidence = bw.sample(net, 1, seed=seed).iloc[0][list(net.variables[:3])].to_dict()
    oracle, answer = Enumeration(net, evidence, exact=True), bw.query(net, None, evidence)
    means, covariance = oracle.compute_moments(*net.variables)
    sds = np.sqrt(covariance.diagonal())
    assert [item.sd for item in answer.values()] == pytest.approx(sds, rel=1e-8)
    errors = np.abs([item.mean for item in answer.values()] - means)
    assert (errors <= 1e-8 * sds + 1e-14 * max(map(abs, evidence.values()))).all()
    assert (np.abs(bw.joint(net, net.variables, evidence).covariance - covariance) <= 1e-8 * np.outer(sds, sds)).all()


@pytest.mark.parametrize("seed", range(15))
def test_joints_distribution_functions_and_map_states(seed):
    net = generate_mixed_network(seed)
    evidence = generate_mixed_evidence(net, seed)
    if not (oracle := Enumeration(net, evidence)).possible:
        return
    actual = bw.joint(net, ["x4", "v2", "x1", "v0", "x5"], evidence)
    mean, covariance = oracle.compute_moments("x4", "x1", "x5")
    assert actual.mean == pytest.approx(mean, **CLOSE)
    assert actual.covariance == pytest.approx(covariance, **CLOSE)
    assert actual.table == pytest.approx(table := oracle.compute_probabilities("v2", "v0"), **CLOSE)
    assert bw.joint(net, ["v2", "v0"], evidence).table == pytest.approx(table, **CLOSE)

    name = next(name for name in reversed(net.continuous) if name not in evidence)
    index, posterior = oracle.names.index(name), bw.query(net, name, evidence)[name]
    parts, levels = norm(oracle.means[:, index], np.sqrt(oracle.covariances[:, index, index])), [1e-6, 0.3, 0.5, 0.999]
    assert posterior.cdf(0.4) == pytest.approx(oracle.weights @ parts.cdf(0.4), **CLOSE)
    assert posterior.pdf(0.4) == pytest.approx(oracle.weights @ parts.pdf(0.4), **CLOSE)
    assert [oracle.weights @ parts.cdf(x) for x in posterior.quantile(levels)] == pytest.approx(levels, rel=1e-8)

    best = bw.most_probable(net, evidence)
    assert best.probability == pytest.approx(oracle.weights.max(), **CLOSE)
    assert best.states[name] == pytest.approx(oracle.means[oracle.weights.argmax(), index], **CLOSE)
    assert bw.most_probable(net, evidence, ["v2", "v0"]).probability == pytest.approx(table.max(), **CLOSE)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("low", "high"), [(-0.5, 2.0), (1.0, np.inf)])
def test_an_interval_is_the_integral_of_its_points(seed, low, high):
    net = generate_mixed_network(seed, 2, 5)
    evidence = {"x4": 0.5}
    oracle, index = Enumeration(net, evidence), lambda name: oracle.names.index(name)
    nodes, widths = np.polynomial.legendre.leggauss(40)
    edges = np.linspace(low, min(high, 60), 120)
    points = (edges[:-1, None] + (nodes + 1) / 2 * (step := edges[1] - edges[0])).ravel()
    mean, variance = oracle.means[:, index("x2"), None], oracle.covariances[:, index("x2"), index("x2"), None]
    mass = oracle.weights[:, None] * norm.pdf(points, mean, variance**0.5) * np.tile(widths * step / 2, len(edges) - 1)
    answer = bw.query(net, None, evidence | {"x2": bw.Between(low, high)})
    assert answer.log_evidence == pytest.approx(oracle.log_evidence + np.log(mass.sum()), **CLOSE)
    mass /= mass.sum()
    oracle.weights, centres = mass.sum(axis=1), {}
    assert list(answer["v1"].values()) == pytest.approx(oracle.compute_probabilities("v1"), **CLOSE)
    for name in ("x0", "x1", "x2", "x3"):
        slope = oracle.covariances[:, index(name), index("x2"), None] / variance
        centres[name] = centre = oracle.means[:, index(name), None] + slope * (points - mean)
        remainder, posterior = oracle.covariances[:, index(name), index(name), None] - slope**2 * variance, answer[name]
        assert posterior.mean == pytest.approx((mass * centre).sum(), **CLOSE)
        assert posterior.variance == pytest.approx((mass * ((centre - posterior.mean) ** 2 + remainder)).sum(), **CLOSE)
        if name != "x2":
            assert (mass * norm.cdf(posterior.quantile(0.8), centre, remainder**0.5)).sum() == pytest.approx(
                0.8, **CLOSE
            )
            assert (mass * norm.pdf(0.3, centre, remainder**0.5)).sum() == pytest.approx(posterior.pdf(0.3), **CLOSE)
    combined = bw.joint(net, ["x3", "x2"], evidence | {"x2": bw.Between(low, high)})
    covariance = (mass * (centres["x3"] - answer["x3"].mean) * (points - answer["x2"].mean)).sum()
    assert combined.covariance[0].tolist() == pytest.approx([answer["x3"].variance, covariance], **CLOSE)


def generate_incomplete_rows(net, seed, rows=12):
    data = bw.sample(net, rows, seed=seed)
    data = data.mask(np.random.default_rng(seed).random(data.shape) < 0.4)
    data["x1"] = np.nan
    return data, [row.dropna().to_dict() for _, row in data.iterrows()]


@pytest.fixture(params=["shared", "split"])
def grouping_mode(request, monkeypatch):
    if request.param == "split":
        monkeypatch.setattr(case_grouping, "_MIN_SPLIT_CELLS", 0)
        monkeypatch.setattr(case_grouping, "_MIN_SPLIT_STATES", 2)


@pytest.mark.parametrize("seed", range(6))
def test_tables_of_cases(seed, grouping_mode):
    net = generate_mixed_network(seed, 3)
    data, rows = generate_incomplete_rows(net, seed)
    predicted, log_likelihoods, imputed = (
        bw.predict(net, data, ["x3", "v1"]),
        bw.log_likelihood(net, data),
        bw.impute(net, data),
    )
    for index, row in enumerate(rows):
        oracle = Enumeration(net, {name: value for name, value in row.items() if name not in ("x3", "v1")})
        mean, variance = oracle.compute_moments("x3")
        expected = [mean.item(), variance.item() ** 0.5, *oracle.compute_probabilities("v1")]
        assert predicted.iloc[index].tolist() == pytest.approx(expected, **CLOSE)
        oracle = Enumeration(net, row)
        assert log_likelihoods[index] == pytest.approx(oracle.log_evidence, **CLOSE)
        best = oracle.weights.argmax()
        assert all(
            imputed[name][index] == net.states(name)[oracle.states[best][name]] for name in list_discrete_variables(net)
        )
        assert imputed.loc[index, oracle.names].tolist() == pytest.approx(oracle.means[best], **CLOSE)


def encode_rows(net, data):
    codes = [data[name].cat.codes if net.states(name) else np.full(len(data), -1) for name in net.variables]
    continuous_values = [np.full(len(data), np.nan) if net.states(name) else data[name] for name in net.variables]
    return np.array(codes, np.int32), np.array(continuous_values, np.float64)


@pytest.mark.parametrize("seed", range(6))
def test_expected_statistics(seed, grouping_mode):
    net, rng = generate_mixed_network(seed, 3), np.random.default_rng(seed)
    data, rows = generate_incomplete_rows(net, seed)
    weights, oracles = rng.random((len(net.variables), len(rows))), [Enumeration(net, row) for row in rows]
    log_likelihoods, statistics = compute_expected_statistics(
        CompiledNetwork(net), *encode_rows(net, data), weights, range(len(net.variables))
    )
    assert log_likelihoods == pytest.approx([oracle.log_evidence for oracle in oracles], **CLOSE)
    for name, statistic, selected in zip(net.variables, statistics, weights, strict=True):
        family = [*net.parents(name), name]
        if net.states(name):
            assert statistic == pytest.approx(
                np.tensordot(selected, [t.compute_probabilities(*family) for t in oracles], 1), **CLOSE
            )
            continue
        index = [oracles[0].names.index(item) for item in family if not net.states(item)]
        products = np.zeros((*net.node(name).gaussian.sds.shape, len(index) + 1, len(index) + 1))
        for weight, t in zip(selected, oracles, strict=True):
            for component_weight, states, mean, covariance in zip(
                t.weights, t.states, t.means, t.covariances, strict=True
            ):
                second = np.outer([1, *mean[index]], [1, *mean[index]]) + np.pad(
                    covariance[np.ix_(index, index)], (1, 0)
                )
                products[tuple(states[item] for item in family if item in states)] += weight * component_weight * second
        means = np.column_stack([np.ones(len(statistic.weights)), statistic.means])
        actual = np.einsum("g,gi,gj->gij", statistic.weights, means, means) + np.pad(
            statistic.scatter, [(0, 0), (1, 0), (1, 0)]
        )
        assert actual.ravel() == pytest.approx(products.ravel(), **CLOSE)


def check_samples(net, samples, oracle):
    names, count = list(net.continuous), len(samples)
    mean, covariance = oracle.compute_moments(*names)
    sds = np.sqrt(np.abs(covariance.diagonal())) + 1e-6
    assert (np.abs(samples[names].mean() - mean) < 5 * sds / count**0.5).all()
    assert (np.abs(samples[names].cov().to_numpy() - covariance) < 15 * np.outer(sds, sds) / count**0.5).all()
    for name in list_discrete_variables(net):
        levels = np.bincount(samples[name], minlength=len(net.states(name))) / count
        assert levels == pytest.approx(oracle.compute_probabilities(name), abs=2.5 / count**0.5)


@pytest.mark.parametrize("seed", range(8))
def test_samples_follow_the_posterior(seed):
    net = generate_mixed_network(seed, 3)
    for evidence in ({}, generate_mixed_evidence(net, seed)):
        if (oracle := Enumeration(net, evidence)).possible:
            samples = bw.sample(net, 20_000, evidence, seed=seed)
            check_samples(
                net, samples.assign(**{name: samples[name].cat.codes for name in list_discrete_variables(net)}), oracle
            )
            estimate = bw.query(net, None, evidence, method="sampling", samples=20_000, seed=seed)
            for name in net.continuous:
                error = 5 * estimate.standard_errors[name]["mean"] + 1e-9
                assert estimate[name].mean == pytest.approx(oracle.compute_moments(name)[0].item(), abs=error)
    data, rows = generate_incomplete_rows(net, seed, 3)
    codes, continuous_values = sample_rows(
        CompiledNetwork(net), *encode_rows(net, data), 5000, np.random.default_rng(seed)
    )
    for index, row in enumerate(rows):
        columns = {
            name: (codes if net.states(name) else continuous_values)[:, selected, index]
            for selected, name in enumerate(net.variables)
        }
        check_samples(net, pd.DataFrame(columns), Enumeration(net, row))


@pytest.mark.parametrize(("discrete_count", "deterministic_fraction"), [(0, 0), (0, 0.4), (2, 0), (2, 0.4)])
@pytest.mark.parametrize("seed", range(3))
def test_vectorised_rows_equal_single_queries(seed, discrete_count, deterministic_fraction):
    net, rng = generate_mixed_network(seed, discrete_count, 6, deterministic_fraction), np.random.default_rng(seed)
    data = bw.sample(net, 700, seed=seed)
    data = data.mask((rng.random((4, data.shape[1])) < 0.4)[rng.choice(4, 700, p=[0.7, 0.2, 0.09, 0.01])])
    predicted, log_likelihoods, imputed = (
        bw.predict(net, data, "x3"),
        bw.log_likelihood(net, data),
        bw.impute(net, data),
    )
    for index in range(0, 700, 37):
        row = data.iloc[index].dropna().to_dict()
        single = bw.query(net, "x3", {name: value for name, value in row.items() if name != "x3"})["x3"]
        assert predicted.iloc[index].tolist() == pytest.approx([single.mean, single.sd], **CLOSE)
        assert log_likelihoods[index] == pytest.approx(bw.query(net, "x3", row).log_evidence, **CLOSE)
        chosen = bw.query(
            net, net.continuous, row | {name: imputed[name][index] for name in list_discrete_variables(net)}
        )
        assert [imputed[name][index] for name in chosen] == pytest.approx(
            [item.mean for item in chosen.values()], **CLOSE
        )

    network, (codes, continuous_values), weights = (
        CompiledNetwork(net),
        encode_rows(net, data[:200]),
        rng.random(200).round(1),
    )
    families = network.continuous
    combined = compute_expected_statistics(network, codes, continuous_values, weights, families)[1]
    separate = [
        compute_expected_statistics(
            network, codes[:, [index]], continuous_values[:, [index]], weights[[index]], families
        )[1]
        for index in range(200)
    ]
    for actual, (first, *remainder) in zip(combined, zip(*separate, strict=True), strict=True):
        total = sum(remainder, first)
        for part in ("weights", "means", "scatter"):
            assert getattr(actual, part) == pytest.approx(getattr(total, part), **CLOSE)


def test_batch_moments_keep_their_precision():
    net, rng = bw.build({"x": bw.normal(1e9, 1), "y": bw.normal(0, 1, {"x": 0})}), np.random.default_rng(0)
    continuous_values, weights = np.array([1e9 + rng.normal(size=500), np.full(500, 0.1)]), rng.random(500)
    continuous_values[0, 0], weights[0] = 1e30, 0
    (actual,) = compute_expected_statistics(
        CompiledNetwork(net), np.full((2, 500), -1, np.int32), continuous_values, weights, [1]
    )[1]
    variance = np.cov(continuous_values[0, 1:] - 1e9, aweights=weights[1:], bias=True)
    assert actual.scatter[0, 0, 0] / actual.weights[0] == pytest.approx(variance, rel=1e-7)
    assert (actual.means[0, 1], actual.scatter[0, 1, 1]) == (0.1, 0)

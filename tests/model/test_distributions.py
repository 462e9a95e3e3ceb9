"""The conformance suite: every family of distribution passes it, and so does one that is registered from outside."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from binomial_family import Binomial
from scipy import integrate, stats

import bayeswatch as bw
from bayeswatch.model.distributions import FAMILIES
from bayeswatch.model.distributions.base import CPD, Factor, NodeKind
from bayeswatch.model.distributions.categorical import FactorisedCPD, TabularCPD
from bayeswatch.model.distributions.influence_diagram import DecisionChoice, UtilityTable
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.rules.custom import DistributionRule

RNG = np.random.default_rng(0)
STATES, DISCRETE_PARENTS = ("0", "1", "2"), ("a", "b")
ROOTS = {"a": bw.prior({"yes": 0.4, "no": 0.6}), "b": bw.prior({"high": 0.3, "mid": 0.3, "low": 0.4})}
CHAIN = Factor((0,), RNG.dirichlet([1] * 4, 2)), Factor((2, 1), RNG.dirichlet([1] * 3, (4, 3)))
GAUSSIAN = LinearGaussian(np.array([1.0, -2.0]), np.array([[0.5], [2.0]]), np.array([1.5, 0.5]))
EXAMPLES = {
    TabularCPD: DistributionRule(STATES, DISCRETE_PARENTS, TabularCPD(RNG.dirichlet([2] * 3, (2, 3)))),
    FactorisedCPD: DistributionRule(STATES, DISCRETE_PARENTS, FactorisedCPD(CHAIN)),
    LinearGaussian: DistributionRule((), ("a", "x"), GAUSSIAN),
    DecisionChoice: DistributionRule(STATES, DISCRETE_PARENTS, DecisionChoice()),
    UtilityTable: DistributionRule((), DISCRETE_PARENTS, UtilityTable(RNG.normal(size=(2, 3)))),
    Binomial: DistributionRule(STATES, DISCRETE_PARENTS, Binomial(RNG.uniform(0.2, 0.8, (2, 3)), np.array(2.0))),
}


def parametrise_families(predicate=lambda distribution: True):
    rules = [rule for rule in EXAMPLES.values() if predicate(rule.distribution)]
    return pytest.mark.parametrize("rule", rules, ids=lambda rule: rule.distribution.family)


all_families = parametrise_families()
cpd_families = parametrise_families(lambda distribution: isinstance(distribution, CPD))
estimable_families = parametrise_families(lambda distribution: getattr(distribution, "is_estimable", False))


@pytest.fixture(autouse=True)
def register_binomial():
    FAMILIES.append(Binomial)
    yield
    FAMILIES.remove(Binomial)


def build_network(rule):
    """Return a network in which `rule` gives the variable y."""
    roots = ROOTS | {"x": bw.normal(1, 2)}
    return bw.build({parent: roots[parent] for parent in rule.parents} | {"y": rule})


def encode_columns(net, frame, names):
    return [frame[name].cat.codes.to_numpy() if net.states(name) else frame[name].to_numpy() for name in names]


def perturb_parameters(rule):
    """Return the rule with the configurations of its first parent swapped, as a starting point for fitting."""
    fields = {name: np.array(value) for name, value in rule.distribution.to_fields().items() if value is not None}
    swapped = {name: array[::-1] for name, array in fields.items() if array.ndim}
    return replace(rule, distribution=replace(rule.distribution, **swapped))


def assert_parameters_close(net, expected_net, tolerance):
    actual, expected = net.node("y").distribution, expected_net.node("y").distribution
    assert type(actual) is type(expected)
    for actual_array, expected_array in zip(actual.arrays, expected.arrays, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=tolerance)


def test_every_registered_family_has_an_example_and_a_unique_name():
    assert set(FAMILIES) == set(EXAMPLES)
    assert len({family.family for family in FAMILIES}) == len(FAMILIES)


@all_families
def test_a_network_holds_the_family_and_round_trips_through_pickle_and_rules(rule):
    net = build_network(rule)
    assert type(net.node("y").distribution) is type(rule.distribution)
    assert net.node("y").kind == rule.distribution.kind
    assert pickle.loads(pickle.dumps(net)) == net
    assert bw.describe(bw.build(bw.rules_of(net))) == bw.describe(net)


@parametrise_families(lambda distribution: distribution.arrays and not isinstance(distribution, FactorisedCPD))
def test_validation_copies_the_parameters_and_rejects_invalid_ones(rule):
    assert not any(array.flags.writeable for array in build_network(rule).node("y").distribution.arrays)
    name, values = next(iter(rule.distribution.to_fields().items()))
    for invalid in np.full_like(values, np.nan), np.array(values)[:1]:
        with pytest.raises(bw.InvalidNetwork, match="'y'"):
            build_network(replace(rule, distribution=replace(rule.distribution, **{name: invalid})))


@all_families
def test_the_description_names_the_variable_and_its_parents(rule):
    description = bw.describe(build_network(rule), "y")
    assert description.startswith("y ")
    assert " and ".join(rule.parents) in description


@pytest.mark.parametrize("extension", ["yaml", "json", "xdsl", "net"])
@all_families
def test_a_saved_network_loads_with_the_same_distribution(rule, extension, tmp_path):
    net, path = build_network(rule), tmp_path / f"network.{extension}"
    if extension == "xdsl" and net.continuous:
        with pytest.raises(bw.FormatError, match="continuous"):
            bw.save(net, path)
        return
    bw.save(net, path)
    loaded = bw.load(path)
    assert (loaded.node("y").kind, loaded.parents("y")) == (rule.distribution.kind, rule.parents)
    if rule.distribution.kind == NodeKind.DISCRETE:
        np.testing.assert_allclose(loaded.table("y"), net.table("y"), rtol=1e-12)
    if rule.distribution.kind != NodeKind.DISCRETE or (
        extension in ("yaml", "json") and len(rule.distribution.factors) == 1
    ):
        assert_parameters_close(loaded, net, 1e-12)


@cpd_families
def test_the_density_is_normalised(rule):
    net = build_network(rule)
    for parent_values in zip(*encode_columns(net, bw.sample(net, 5, seed=0), rule.parents), strict=True):

        def compute_density(value, parent_values=parent_values):
            columns = [np.array([parent_value]) for parent_value in parent_values]
            return np.exp(rule.distribution.compute_log_density(columns, np.array([value]))).item()

        if rule.states:
            assert sum(map(compute_density, range(len(rule.states)))) == pytest.approx(1)
        else:
            assert integrate.quad(compute_density, -40, 40, points=range(-20, 20), limit=200)[0] == pytest.approx(1)


@cpd_families
def test_the_engine_computes_the_density_of_the_family(rule):
    net = build_network(rule)
    frame = bw.sample(net, 200, seed=0)
    *parent_values, values = encode_columns(net, frame, [*rule.parents, "y"])
    actual = np.asarray(bw.log_likelihood(net, frame)) - np.asarray(bw.log_likelihood(net, frame.drop(columns="y")))
    np.testing.assert_allclose(actual, rule.distribution.compute_log_density(parent_values, values), atol=1e-9)


@cpd_families
def test_the_engine_and_the_family_sample_the_same_distribution(rule):
    net = build_network(rule)
    *parent_values, values = encode_columns(net, bw.sample(net, 20_000, seed=0), [*rule.parents, "y"])
    family_values = rule.distribution.sample(parent_values, len(values), np.random.default_rng(1))
    for state in range(2):
        is_selected = parent_values[0] == state
        assert stats.ks_2samp(values[is_selected], family_values[is_selected]).pvalue > 0.001


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@estimable_families
def test_fitting_recovers_the_parameters(rule, missing_fraction):
    net = build_network(rule)
    frame = bw.sample(net, 30_000, seed=0)
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < missing_fraction)
    assert_parameters_close(bw.fit(build_network(perturb_parameters(rule)), frame, expert_weight=1), net, 0.05)


@estimable_families
def test_row_weights_are_equivalent_to_repeated_rows(rule):
    net = build_network(rule)
    frame = bw.sample(net, 300, seed=0)
    weighted = bw.fit(net, frame, expert_weight=5, weights=[2] * 100 + [1] * 200)
    assert_parameters_close(weighted, bw.fit(net, pd.concat([frame, frame[:100]]), expert_weight=5), 1e-9)


def test_a_family_from_outside_gives_the_results_of_its_table():
    net = build_network(EXAMPLES[Binomial])
    expected_net = build_network(bw.table(STATES, DISCRETE_PARENTS, net.table("y")))
    for run_query in (
        lambda net: bw.query(net, "a", {"y": 2}),
        lambda net: bw.most_probable(net, {"y": 0}),
        lambda net: bw.explain(net, "y", {"a": "yes"}),
        lambda net: bw.sensitivity(net, "a", {"y": 2}),
        lambda net: bw.counterfactual(net, "y", {"y": 2, "a": "yes"}, {"a": "no"}),
        lambda net: bw.arc_influence(net),
    ):
        assert str(run_query(net)) == str(run_query(expected_net))


def test_a_family_from_outside_is_served():
    net = build_network(EXAMPLES[Binomial])
    with bw.Server(warm=False) as server, bw.Client(server.address) as client:
        actual = client.query(client.store(net), "a", {"y": 2})
    assert dict(actual["a"]) == pytest.approx(dict(bw.query(net, "a", {"y": 2})["a"]))

"""Parameter learning for a family of CPD that the library does not know."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, stats

import bayeswatch as bw
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.model.node import Node
from bayeswatch.model.variable import Variable

TRIALS = 3
SUCCESSES = np.arange(TRIALS + 1)


@dataclass(frozen=True, eq=False)
class Binomial(DiscreteCPD):
    family, is_estimable = "binomial", True
    probabilities: np.ndarray

    @property
    def factors(self):
        return (Factor.from_table(stats.binom.pmf(SUCCESSES, TRIALS, self.probabilities[..., None])),)

    def fit(self, name, prior, observed):
        counts = prior + observed
        trials = TRIALS * counts.sum(axis=-1)
        return type(self)(np.divide(counts @ SUCCESSES, trials, out=self.probabilities.copy(), where=trials > 0))


class FactorisedBinomial(Binomial):
    @property
    def factors(self):
        return *super().factors, Factor((1,), np.eye(TRIALS + 1))


class FixedBinomial(Binomial):
    is_estimable = False


def build_network(probabilities, family=Binomial, group_probability=0.7):
    group = Node.from_table(Variable("group", ("a", "b")), (), np.array([1 - group_probability, group_probability]))
    hits = Node(Variable("hits", ("0", "1", "2", "3")), ("group",), family(np.array(probabilities)))
    return bw.Network([group, hits])


CASES = bw.sample(build_network([0.2, 0.8]), 2000, seed=0)


def get_probabilities(net):
    return net.node("hits").distribution.probabilities


def test_complete_cases_are_fitted_by_the_family():
    means = CASES.hits.astype(int).groupby(CASES.group).agg(["sum", "count"])
    fitted = bw.fit(build_network([0.5, 0.5]), CASES, expert_weight=0, prior=0)
    assert get_probabilities(fitted) == pytest.approx(means["sum"] / means["count"] / TRIALS)
    assert get_probabilities(bw.fit(fitted, CASES, expert_weight=0)) == pytest.approx([0.2, 0.8], abs=0.02)


def test_update_weights_the_familys_own_parameters():
    updated = bw.update(build_network([0.5, 0.5]), {"group": "a", "hits": 3}, expert_weight=9)
    assert get_probabilities(updated) == pytest.approx([0.55, 0.5])


@pytest.mark.parametrize("family", [Binomial, FactorisedBinomial])
def test_em_maximises_the_likelihood_within_the_family(family):
    cases = CASES.assign(group=CASES.group.mask(CASES.index >= 50))
    fitted = bw.fit(build_network([0.4, 0.6], family), cases, expert_weight=0, prior=0, tolerance=1e-12)

    def compute_loss(values):
        return -bw.log_likelihood(build_network(values[:2], Binomial, values[2]), cases).sum()

    expected = optimize.minimize(compute_loss, [0.3, 0.7, 0.5], bounds=[(0.01, 0.99)] * 3)
    assert type(fitted.node("hits").distribution) is family
    assert get_probabilities(fitted) == pytest.approx(expected.x[:2], abs=1e-3)
    assert fitted.convergence.log_likelihood == pytest.approx(-expected.fun, abs=1e-3)
    assert np.diff(fitted.convergence.objectives).min() > -1e-8


def test_a_family_that_is_not_estimable_stays_fixed():
    fitted = bw.fit(build_network([0.5, 0.5], FixedBinomial), CASES, expert_weight=1)
    assert get_probabilities(fitted).tolist() == [0.5, 0.5]

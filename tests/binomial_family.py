"""A family of distribution that the package does not have, written as CONTRIBUTING.md describes."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.discrete import DiscreteCPD


@dataclass(frozen=True, eq=False)
class Binomial(DiscreteCPD):
    """The number of successes in `trial_count` trials, with a success probability per parent configuration."""

    family = "binomial"
    is_estimable = True
    probabilities: np.ndarray
    trial_count: np.ndarray

    @property
    def factors(self):
        successes = np.arange(self.trial_count + 1)
        return (Factor.from_table(binom.pmf(successes, self.trial_count, self.probabilities[..., None])),)

    def fit(self, name, prior, observed):
        counts = prior + observed
        trials = self.trial_count * counts.sum(axis=-1)
        successes = counts @ np.arange(self.trial_count + 1)
        return Binomial(np.divide(successes, trials, out=self.probabilities.copy(), where=trials > 0), self.trial_count)

"""The built-in scores. Each selects its scorer from the column types of the data."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field

import numpy as np
lazy from scipy.special import chdtrc

from bayeswatch.errors import InvalidData, InvalidEvidence, format_names, suggest_name
from bayeswatch.inference.argument_checks import validate_positive
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.scores.base import FunctionScore, Score, ScoreFunction, Scorer, SufficientStatisticScore
from bayeswatch.learning.scores.discrete import DiscreteScorer, HeldOutDiscreteScorer
from bayeswatch.learning.scores.gaussian import BGeScorer, GaussianScorer, HeldOutGaussianScorer

DEFAULT_SEARCH_SCORE = "ebic"
_BGE_HINT = "use the score 'bge', "
_TOLERATED_FALSE_ARCS_PER_COLUMN = 0.05
"""Up to this rate, a penalty would remove about as many true arcs as false ones."""
_CANDIDATE_PENALTIES = np.arange(0, 32, 0.125)


@dataclass(frozen=True)
class Penalised(SufficientStatisticScore):
    """The maximum log-likelihood minus a penalty for each free parameter. It takes columns of any type.

    Args:
        penalty: The penalty per parameter: 0 for the log-likelihood itself, 1 for AIC, or None for BIC, whose penalty
            is log(sample size) / 2.

    Attributes:
        penalty: The penalty per parameter, or None for that of BIC.

    Raises:
        InvalidEvidence: `penalty` is negative, infinite or not a number.
    """

    penalty: float | None = None

    def __post_init__(self) -> None:
        if self.penalty:
            validate_positive(self.penalty, "penalty")

    def compute_penalties(self, data: BaseDataset) -> tuple[float, float]:
        """Compute the penalties that apply to a dataset.

        Args:
            data: The rows to be scored.

        Returns:
            The penalty per parameter and the penalty per arc.
        """
        # Weights that sum to less than one case must not turn the penalty into a reward.
        return math.log(max(data.total_weight, 1)) / 2 if self.penalty is None else self.penalty, 0.0

    def on(self, data: BaseDataset) -> Scorer:
        penalties = self.compute_penalties(data)
        discrete = DiscreteScorer(data, penalties) if data.variables else None
        return discrete if discrete and not data.continuous else GaussianScorer(data, discrete, *penalties)


@dataclass(frozen=True)
class ExtendedBIC(Penalised):
    """BIC minus a penalty per arc, which is 0 unless there are so many columns that BIC would admit false arcs."""

    def compute_penalties(self, data: BaseDataset) -> tuple[float, float]:
        bic_penalty, _ = Penalised().compute_penalties(data)
        arc_penalty = compute_arc_penalty(data, bic_penalty)
        if self.penalty is None or not bic_penalty:
            return bic_penalty, arc_penalty
        return self.penalty, arc_penalty * self.penalty / bic_penalty


@dataclass(frozen=True)
class BDeu(SufficientStatisticScore):
    """The Bayesian Dirichlet equivalent uniform score: the log marginal likelihood of discrete columns.

    Args:
        prior: The equivalent sample size, which is divided evenly among the cells of each CPT as pseudocounts.

    Attributes:
        prior: The equivalent sample size.

    Raises:
        InvalidEvidence: `prior` is not a finite number > 0.
    """

    prior: float = 1

    def __post_init__(self) -> None:
        validate_positive(self.prior, "prior")

    def on(self, data: BaseDataset) -> Scorer:
        return DiscreteScorer(data.require_discrete("the score 'bdeu'", _BGE_HINT), table_prior=self.prior)


@dataclass(frozen=True)
class BGe(BDeu):
    """The Bayesian Gaussian equivalent score: the log marginal likelihood under a normal-Wishart prior.

    Discrete variables are scored by BDeu. The prior assumes standard deviations of about 1, so unlike the other scores,
    this one depends on the units of the columns: standardise them first.

    Args:
        prior: The equivalent sample size of the prior on the means, and of BDeu.

    Attributes:
        prior: The equivalent sample size.

    Raises:
        InvalidEvidence: `prior` is not a finite number > 0.
    """

    def on(self, data: BaseDataset) -> Scorer:
        if not data.continuous:
            return super().on(data)
        return BGeScorer(data, DiscreteScorer(data, table_prior=self.prior) if data.variables else None, self.prior)


@dataclass(frozen=True)
class K2(SufficientStatisticScore):
    """The K2 score: the log marginal likelihood of discrete columns, with a Dirichlet pseudocount of 1 per CPT cell."""

    def on(self, data: BaseDataset) -> Scorer:
        return DiscreteScorer(data.require_discrete("the score 'k2'", _BGE_HINT), cell_prior=1)


@dataclass(frozen=True)
class HeldOut(SufficientStatisticScore):
    """The log-likelihood of a validation set under the CPTs and regressions that are fitted to the training rows.

    Args:
        data: The validation rows, as a frame, a path or a `Dataset`. They must have no missing values.
        prior: The equivalent sample size of the Dirichlet prior on each CPT.

    Attributes:
        data: The validation rows.
        prior: The equivalent sample size.

    Raises:
        InvalidEvidence: `prior` is not a finite number > 0.
    """

    data: object = field(repr=False)
    prior: float = 1

    def __post_init__(self) -> None:
        validate_positive(self.prior, "prior")

    def on(self, data: BaseDataset) -> Scorer:
        held_out = Dataset.read(self.data, variables=data.all_variables)
        if held_out.incomplete_names:
            raise InvalidData(f"the held-out cases have missing values in {format_names(held_out.incomplete_names)}")
        discrete = HeldOutDiscreteScorer(data, held_out, self.prior) if data.variables else None
        return discrete if discrete and not data.continuous else HeldOutGaussianScorer(data, discrete, held_out)


_PENALISED_SCORES = {"loglik": Penalised(0), "aic": Penalised(1), "bic": Penalised(), "ebic": ExtendedBIC()}
_SCORES_BY_NAME = frozendict(_PENALISED_SCORES, bdeu=BDeu(), bde=BDeu(), bge=BGe(), k2=K2())


def resolve_score(score: str | Score | ScoreFunction) -> Score:
    """Return the `Score` for a name, a function or a `Score`. Raise InvalidEvidence for anything else."""
    if isinstance(score, Score):
        return score
    if isinstance(score, type):
        raise InvalidEvidence(f"score must be an instance, got a class; pass {score.__name__}(…)")
    if callable(score):
        return FunctionScore(score)
    if str(score).lower() not in _SCORES_BY_NAME:
        raise InvalidEvidence(f"there is no score {score!r}; {suggest_name(score, _SCORES_BY_NAME)}")
    return _SCORES_BY_NAME[score.lower()]


def compute_arc_penalty(data: BaseDataset, parameter_penalty: float) -> float:
    """Return the smallest arc penalty under which independent columns like those of `data` gain one arc on average.

    The result is 0 if they gain few arcs without a penalty. Twice the log-likelihood gain of a false arc has a χ²
    distribution, with one degree of freedom per added parameter.
    """

    sizes, size_counts = np.unique(data.cardinalities[data.cardinalities > 1], return_counts=True)
    continuous_count = len(data.continuous)
    discrete_pairs = (np.outer(size_counts, size_counts) - np.diag(size_counts)) / 2
    continuous_pairs = continuous_count * (continuous_count - 1) / 2
    # The three kinds of pair: discrete with discrete, discrete with continuous, and continuous with continuous.
    df = np.concatenate([np.outer(sizes - 1, sizes - 1).ravel(), 2 * (sizes - 1), [1]])
    pair_counts = np.concatenate([discrete_pairs.ravel(), size_counts * continuous_count, [continuous_pairs]])

    def count_false_arcs(penalty: float) -> float:
        return float(pair_counts @ chdtrc(df, 2 * (df * parameter_penalty + penalty)))

    if count_false_arcs(0) <= _TOLERATED_FALSE_ARCS_PER_COLUMN * len(data.names):
        return 0.0
    index = bisect_left(_CANDIDATE_PENALTIES, True, key=lambda penalty: count_false_arcs(penalty) <= 1)
    return float(_CANDIDATE_PENALTIES[min(index, len(_CANDIDATE_PENALTIES) - 1)])

"""Sampling continuous variables given the discrete ones: exactly, and for likelihood weighting."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.execution import sample_posterior_states
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, INTERVENED, SOFT_EVIDENCE, TRACEBACK, FlagArray
from bayeswatch.engine.forward_sampling import sample_forward
from bayeswatch.engine.gaussian.sampling import sample_hidden
from bayeswatch.engine.planner import QueryKind
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.conditional_gaussian.block_layout import get_layout
from bayeswatch.inference.conditional_gaussian.case_grouping import order_by_signature
from bayeswatch.inference.conditional_gaussian.query import GaussianQuery, compute_block_flags, get_target_layout
from bayeswatch.inference.conditional_gaussian.truncated_normal import TruncatedNormal, is_in_interval
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.gaussian_mixture import ContinuousPosterior, compute_weighted_mean
from bayeswatch.inference.overflow import check_finite

_MAX_STORED_CELLS = 2**23
_QUANTILE_POINT_COUNT = 2000


class GaussianSampler:
    """Samples the ancestors of the evidence in `flags` jointly, and the other `targets` by forward sampling."""

    def __init__(self, network: CompiledNetwork, flags: FlagArray, targets: Iterable[int]) -> None:
        equations = network.equations
        evidence_flags = flags & (HARD_EVIDENCE | SOFT_EVIDENCE | INTERVENED)
        self.flags = np.where(network.is_continuous, evidence_flags, np.uint8(HARD_EVIDENCE))
        self._layout = layout = get_layout(network, self.flags)
        layout.check_limits()
        partition = layout.partition
        solved = set[int]().union(*(group.members for group in partition.evidence_groups))
        hidden = (index for index in targets if index in equations.ranks and index not in partition.observed)
        ancestors = partition.find_ancestors(hidden)
        self._forward = np.array(sorted(ancestors - solved, key=equations.ranks.__getitem__), np.int64)
        self._sampled = np.array(sorted(solved | ancestors, key=equations.ranks.__getitem__), np.int64)
        self._names = network.get_names(self._sampled)
        self._evidence_parents = sorted({parent for index in solved for parent in equations.discrete_parents[index]})
        self.parents = sorted({parent for index in solved | ancestors for parent in equations.discrete_parents[index]})
        """The discrete variables whose states `sample_missing` reads."""

    def sample_missing(
        self, codes: CodeArray, values: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, CodeArray]:
        """Replace NaN in `values` by samples. Return each case's log-likelihood and point-mass count."""
        cpds, blocks, case_count = self._layout.cpds, self._layout.packed_evidence_blocks, codes.shape[1]
        log_likelihoods, point_counts = np.zeros(case_count), np.zeros(case_count, np.int32)
        if len(blocks.equations):
            order = order_by_signature(codes[self._evidence_parents])
            sorted_codes, sorted_values = codes.take(order, axis=1), values.take(order, axis=1)
            normals = rng.standard_normal((case_count, len(blocks.columns)))
            sample_hidden(cpds, blocks, sorted_codes, sorted_values, normals, log_likelihoods, point_counts)
            inverse = np.argsort(order)
            values[blocks.columns] = sorted_values[blocks.columns].take(inverse, axis=1)
            log_likelihoods, point_counts = log_likelihoods[inverse], point_counts[inverse]
        normals = rng.standard_normal((len(self._forward), case_count))
        sample_forward(cpds, self._forward, normals, codes, values)
        if not np.isfinite(values).all(axis=1).take(self._sampled).all():
            check_finite(self._names, values[self._sampled], log_likelihoods > -np.inf)
        return log_likelihoods, point_counts


class PosteriorSampler:
    """Samples discrete states and then continuous values, for a solved `query` without targets."""

    def __init__(self, query: GaussianQuery) -> None:
        self._encoded = encoded = query.encoded
        self._query, network = query, encoded.network
        self._gaussian_sampler = GaussianSampler(network, compute_block_flags(encoded), network.continuous)
        self.flags = encoded.compute_flags()
        """`sample_states` samples the flagged variables and their ancestors."""
        self.flags[list(network.continuous)] = 0
        self.flags[[parent for scope in query.layout.scope_sizes for parent in scope]] |= TRACEBACK

    def sample_states(self, count: int, rng: np.random.Generator) -> CodeArray:
        encoded, factors = self._encoded, self._query.factors
        if not self.flags.any():
            return np.broadcast_to(encoded.codes, (len(encoded.codes), count))
        ((plan, _, codes),) = factors.plan_groups(self.flags, QueryKind.ASSIGNMENTS)
        states = sample_posterior_states(plan, codes, encoded.likelihoods, count, rng, factors.log_tables)
        return states[: len(self.flags)]

    def sample_values(self, codes: CodeArray, rng: np.random.Generator) -> FloatArray:
        """Sample the continuous variables given `codes`, which has every discrete state."""
        encoded, count = self._encoded, codes.shape[1]
        values = np.repeat(encoded.continuous_values, count, axis=1)
        for index, interval in encoded.intervals.items():
            layout = get_target_layout(encoded, self._gaussian_sampler.flags, index)
            outputs = layout.solve_targets(codes, values, np.ones((1, count)))[:, 0]
            values[index] = TruncatedNormal.from_interval(interval, outputs).sample_values(interval, rng)
        self._gaussian_sampler.sample_missing(codes, values, rng)
        return values


class WeightedEstimator:
    """Weighted samples of the continuous `targets`: running moments of all, and a subset for quantiles.

    Given the discrete samples, the weights and values are exact.
    """

    def __init__(self, encoded: EncodedEvidence, targets: list[int], rng: np.random.Generator) -> None:
        self._encoded, self._targets, self._rng = encoded, targets, rng
        self.sampler = GaussianSampler(encoded.network, compute_block_flags(encoded), targets)
        self._max_point_count, self._capacity = 0, max(_QUANTILE_POINT_COUNT, _MAX_STORED_CELLS // max(1, len(targets)))
        self._latest = self._origin = np.zeros((len(targets), 1))
        # Moments 0 to 2 about `_origin`, summed with the weights and with the squared weights.
        self._sums = np.zeros((2, 3, len(targets)))
        self._values: list[FloatArray] = []
        self._weights: list[FloatArray] = []

    def sample_continuous(self, states: CodeArray, log_weights: FloatArray) -> bool:
        """Sample continuous values for `states`, and add the log-likelihoods to `log_weights`.

        Return whether these samples satisfy more point masses than all earlier ones, which then have zero weight.
        """
        values = np.repeat(self._encoded.continuous_values, len(log_weights), axis=1)
        log_densities, point_counts = self.sampler.sample_missing(states, values, self._rng)
        log_weights += log_densities
        for index, interval in self._encoded.intervals.items():
            log_weights[~is_in_interval(interval, values[index])] = -np.inf
        previous_max = self._max_point_count
        self._max_point_count = int(point_counts.max(where=log_weights > -np.inf, initial=previous_max))
        log_weights[point_counts < self._max_point_count] = -np.inf
        self._latest = values[self._targets]
        return self._max_point_count > previous_max

    @np.errstate(over="ignore", invalid="ignore")  # `compute_posteriors` raises an error on overflow.
    def accumulate_samples(self, weights: FloatArray, decay: float) -> None:
        """Add the latest samples, after multiplying the earlier weights by `decay`."""
        if not decay:
            self._origin, self._values, self._weights = compute_weighted_mean(weights, self._latest.T)[:, None], [], []
        deltas, weight_powers = self._latest - self._origin, np.array([weights, weights**2])
        self._sums *= np.array([decay, decay**2])[:, None, None]
        self._sums[:, 0] += weight_powers.sum(axis=1, keepdims=True)
        self._sums[:, 1] += weight_powers @ deltas.T
        self._sums[:, 2] += weight_powers @ (deltas**2).T
        if decay != 1:
            self._weights = [stored * decay for stored in self._weights]
        self._values.append(self._latest[:, weights > 0])
        self._weights.append(weights[weights > 0])
        if sum(map(len, self._weights)) > 2 * self._capacity:
            weights = np.concatenate(self._weights)
            retained = _resample_systematic(weights, self._capacity, self._rng.random())
            self._values = [np.hstack(self._values)[:, retained]]
            self._weights = [np.full(self._capacity, weights.sum() / self._capacity)]

    @np.errstate(over="ignore", invalid="ignore")
    def compute_posteriors(self) -> tuple[dict[str, ContinuousPosterior], dict[str, dict[str, float]]]:
        """Return the posteriors, and the standard errors of their means."""
        (total, first, second), (squares, squares_first, squares_second) = self._sums
        shifts = first / total
        sds = np.sqrt(np.maximum(second / total - shifts**2, 0))
        errors = np.sqrt(np.maximum(squares_second - 2 * shifts * squares_first + shifts**2 * squares, 0)) / total
        values, weights = np.hstack(self._values), np.concatenate(self._weights)
        names = self._encoded.network.get_names(self._targets)
        check_finite(names, sds[:, None])
        slots, means = zip(names, range(len(names)), strict=True), (self._origin[:, 0] + shifts).tolist()
        get_components = partial(_build_point_mixture, weights, values)
        posteriors = ContinuousPosterior.from_moments(slots, means, sds.tolist(), get_components)
        return posteriors, {name: {"mean": error} for name, error in zip(names, errors.tolist(), strict=True)}


def _resample_systematic(weights: FloatArray, count: int, offset: float) -> IntArray:
    """Return the indices of the samples at `count` evenly spaced fractions of the cumulative weight."""
    cumulative = weights.cumsum()
    return np.asarray(cumulative[:-1].searchsorted((np.arange(count) + offset) / count * cumulative[-1]), np.int64)


def _build_point_mixture(weights: FloatArray, values: FloatArray, target: int) -> FloatArray:
    """Return equally weighted point masses at evenly spaced quantiles of `values[target]`."""
    order = values[target].argsort()
    points = values[target, order[_resample_systematic(weights[order], _QUANTILE_POINT_COUNT, 0.5)]]
    return np.column_stack([np.full(len(points), 1 / len(points)), points])

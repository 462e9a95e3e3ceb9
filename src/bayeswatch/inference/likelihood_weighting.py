"""Approximate posteriors by likelihood weighting."""

import math
from collections.abc import Mapping

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.factor_tables import MARGINAL
from bayeswatch.engine.forward_sampling import NO_VALUES, get_sample_block_size, sample_forward
from bayeswatch.engine.pruning import mark_ancestors
from bayeswatch.engine.weighting import accumulate_weights, compute_log_weights
from bayeswatch.errors import Argument, TooComplex
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.evidence_conflicts import build_impossible_error, is_provably_impossible
from bayeswatch.inference.posteriors import PackedPosteriors, SampledAnswer
from bayeswatch.progress import report_progress
lazy from bayeswatch.inference.conditional_gaussian.sampling import WeightedEstimator


def run_likelihood_weighting(
    encoded: EncodedEvidence, targets: Mapping[str, slice], samples: int, seed: int | None
) -> SampledAnswer:
    """Estimate the posteriors of `targets` and their standard errors from weighted samples."""
    samples = validate_integer(samples, "samples")
    network, rng = encoded.network, create_rng(seed)
    tables, indices = network.tables, np.array(network.get_indices(targets), np.int64)
    flags = encoded.compute_flags()
    flags[indices] |= MARGINAL
    estimator = None
    if encoded.has_continuous(indices.tolist()):
        estimator = WeightedEstimator(encoded, indices[network.is_continuous[indices]].tolist(), rng)
        flags[estimator.sampler.parents] |= MARGINAL
    is_sampled = mark_ancestors(tables.layout, tables.scopes, flags) & (encoded.codes[:, 0] < 0)
    sampled = network.order[is_sampled[network.order]]
    observed = np.array(encoded.get_observed_indices(), np.int64)
    with np.errstate(divide="ignore"):
        log_cpds, log_likelihoods = tables.cpds._replace(values=np.log(tables.values)), np.log(encoded.likelihoods)

    # Per state, the sums of the weights and of their squares, relative to the largest weight so far.
    sums, max_log_weight = np.zeros((network.state_count, 2)), -math.inf
    block_size = get_sample_block_size(len(tables))
    with report_progress("Sampling", samples) as advance:
        for start in range(0, samples, block_size):
            count = min(block_size, samples - start)
            states = np.repeat(encoded.codes, count, axis=1)
            sample_forward(tables.cdfs, sampled, rng.random((len(sampled), count)), states, NO_VALUES)
            log_weights = compute_log_weights(log_cpds, observed, encoded.codes, log_likelihoods, states)
            if estimator and estimator.sample_continuous(states, log_weights):
                max_log_weight = -math.inf
            previous_max, max_log_weight = max_log_weight, max(max_log_weight, log_weights.max())
            if max_log_weight > -math.inf:
                sums *= np.exp((previous_max - max_log_weight) * np.array([1, 2]))
                weights = np.exp(log_weights - max_log_weight)
                accumulate_weights(tables.state_offsets, indices, states, weights, sums)
                if estimator:
                    estimator.accumulate_samples(weights, math.exp(previous_max - max_log_weight))
            advance(count)
    if max_log_weight == -math.inf:
        if is_provably_impossible(encoded):
            raise build_impossible_error(encoded)
        hint = t"raise samples" if estimator else t"raise samples, or try {Argument('method', 'loopy')}"
        raise TooComplex(t"none of {samples:,} samples agrees with the evidence, which is rare or impossible; {hint}")

    total, total_of_squares = sums[next(iter(targets.values()))].sum(axis=0)
    estimates: FloatArray = sums[:, 0] / total
    squared_errors = sums[:, 1] * (1 - estimates) ** 2 + (total_of_squares - sums[:, 1]) * estimates**2
    posteriors, errors = estimator.compute_posteriors() if estimator else ({}, {})
    standard_errors = PackedPosteriors(network.states, targets, np.sqrt(np.maximum(squared_errors, 0)) / total, errors)
    return SampledAnswer(
        PackedPosteriors(network.states, targets, estimates, posteriors),
        encoded.anomalies,
        float(max_log_weight + math.log(total / samples) + encoded.log_scale),
        {},
        samples=samples,
        effective_sample_size=float(total**2 / total_of_squares),
        standard_errors={name: dict(state_errors) for name, state_errors in standard_errors.items()},
    )

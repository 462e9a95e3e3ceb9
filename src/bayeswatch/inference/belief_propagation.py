"""Approximate posteriors by loopy belief propagation."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.factor_tables import INTERVENED, MARGINAL, SOFT_CODE
from bayeswatch.engine.loopy_bp import LOG_SUM, ZERO_COUNT, update_messages
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.pruning import mark_ancestors
from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.evidence_conflicts import build_impossible_error, is_provably_impossible
from bayeswatch.inference.exact import compute_log_evidence
from bayeswatch.inference.posteriors import LoopyAnswer, PackedPosteriors
from bayeswatch.progress import check_cancelled

_TOLERANCE = 1e-9
# Damping slows convergence, so it starts only if the messages are still changing after these iterations.
_UNDAMPED_ITERATIONS = 20


def propagate_beliefs(encoded: EncodedEvidence, targets: Mapping[str, slice], max_iterations: int) -> LoopyAnswer:
    """Run forward and backward sweeps until the messages converge or `max_iterations` is reached."""
    max_iterations = validate_integer(max_iterations, "max_iterations")
    if is_provably_impossible(encoded):
        raise build_impossible_error(encoded)
    network, tables = encoded.network, encoded.network.tables
    flags = encoded.compute_flags()
    flags[network.get_indices(targets)] |= MARGINAL
    is_relevant = mark_ancestors(tables.layout, tables.scopes, flags) & (flags & INTERVENED == 0)
    order = network.order[is_relevant[network.order]]
    message_offsets = compute_offsets(tables.cardinalities[tables.scopes])
    messages, beliefs = np.ones(message_offsets[-1]), _initialise_beliefs(encoded)

    update = partial(update_messages, tables.layout, tables.scopes, tables.values)
    iterations, change = 0, math.inf
    while change > _TOLERANCE and iterations < max_iterations:
        check_cancelled()
        damping = 0.5 * (iterations >= _UNDAMPED_ITERATIONS)
        changes = [update(sweep, message_offsets, messages, beliefs, damping) for sweep in (order, order[::-1].copy())]
        iterations, change = iterations + 1, float(np.max(changes))
    log_beliefs = np.where(beliefs[:, ZERO_COUNT] > 0, -np.inf, beliefs[:, LOG_SUM])
    log_totals = np.logaddexp.reduceat(log_beliefs, tables.state_offsets[:-1])
    if math.isnan(change) or log_totals.min() == -math.inf:
        raise build_impossible_error(encoded)
    probabilities = np.exp(log_beliefs - np.repeat(log_totals, tables.cardinalities))
    posteriors = PackedPosteriors(network.states, targets, probabilities)
    log_evidence, converged = partial(compute_log_evidence, encoded), change <= _TOLERANCE
    return LoopyAnswer(posteriors, encoded.anomalies, log_evidence, {}, converged=converged, iterations=iterations)


def _initialise_beliefs(encoded: EncodedEvidence) -> FloatArray:
    tables = encoded.network.tables
    codes = np.repeat(encoded.codes[:, 0], tables.cardinalities)
    states = np.arange(len(codes)) - np.repeat(tables.state_offsets[:-1], tables.cardinalities)
    weights = ((codes < 0) | (codes == states)).astype(np.float64)
    soft = np.flatnonzero(codes == SOFT_CODE)
    weights[soft] = encoded.likelihoods[soft]
    return np.column_stack([np.log(np.where(weights > 0, weights, 1)), weights == 0])

"""The outcomes of moves in a network with continuous variables or decisions.

Replaced findings are evaluated as one batch, and interventions by one backward pass. Any move that those leave
undetermined gets a separate query. `after` has a row per target state or mean, and a column per move.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from bayeswatch.analysis.explanation.perturbations import UNDIRECTED, MoveOptions, find_hidden_movable, list_state_moves
from bayeswatch.analysis.explanation.result import MoveArrays, MoveOutcomes
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.execution import LOG_UNDERFLOW_THRESHOLD, execute_plan
from bayeswatch.engine.factor_tables import GRADIENT, SOFT_CODE, SOFT_EVIDENCE
from bayeswatch.engine.gaussian.posterior_moments import MEAN
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.planner import QueryKind
from bayeswatch.errors import TooComplex
from bayeswatch.inference.conditional_gaussian.case_grouping import compute_chunk_size
from bayeswatch.inference.conditional_gaussian.likelihood_factors import LikelihoodFactors
from bayeswatch.inference.conditional_gaussian.query import GaussianQuery
from bayeswatch.inference.decision_checks import find_undetermined, validate_targets
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.exact import solve_or_raise
from bayeswatch.inference.likelihood_weighting import run_likelihood_weighting
from bayeswatch.inference.posteriors import PackedPosteriors
from bayeswatch.inference.query import compute_exact_posteriors
from bayeswatch.progress import check_cancelled, report_progress

# A difference below this fraction of a probability or standard deviation is rounding error.
_RELATIVE_TOLERANCE = 1e-11
_STEP_SAMPLE_COUNT = 20_000


def compute_gaussian_outcomes(encoded: EncodedEvidence, targets: list[int], directions: MoveOptions) -> MoveOutcomes:
    network = encoded.network
    validate_targets(encoded, targets)
    directions.signs[[*find_undetermined(encoded), *encoded.intervals]] = 0
    moves, baseline = _list_all_moves(encoded, directions), compute_exact_posteriors(encoded, targets)
    before = np.array(_flatten_answer(baseline))
    variables, _, destinations, is_observed = moves
    after = before[:, None].repeat(len(variables), axis=1)

    # Only moves of the targets, the evidence and their ancestors have an effect.
    relevant = [network.names[index] for index in (*targets, *encoded.get_observed_indices())]
    relevant += network.graph.ancestors(*relevant)
    columns = np.flatnonzero(np.isin(moves.variables, network.get_indices(relevant)))
    after[:, columns] = np.nan
    if not encoded.intervals:
        query = GaussianQuery(encoded, targets, is_dedicated=True)
        if len(subset := columns[is_observed[columns]]):
            after[:, subset] = _evaluate_replacements(query, targets, variables[subset], destinations[subset])
        if len(subset := columns[~is_observed[columns]]) and not query.factors.is_pruned:
            states = destinations[subset].astype(np.int64)
            with suppress(TooComplex):
                after[:, subset] = _evaluate_interventions(query, targets, baseline, variables[subset], states)
    remaining = np.flatnonzero(np.isnan(after).any(axis=0)).tolist()
    with report_progress("Explaining", len(remaining)) as advance:
        for column in remaining:
            moved = encoded.with_value(int(variables[column]), destinations[column], is_observed[column])
            after[:, column] = _evaluate_by_query(moved, targets)
            advance(1)

    tolerances = np.concatenate([_compute_tolerances(baseline[name]) for name in baseline])
    is_negligible = np.abs(after - before[:, None]) <= tolerances[:, None]
    continuous = {name: baseline[name] for name in baseline if not network.states[name]}
    return MoveOutcomes(moves, before, np.where(is_negligible, before[:, None], after), continuous)


def _list_all_moves(encoded: EncodedEvidence, directions: MoveOptions) -> MoveArrays:
    """List the discrete moves, and a step of one prior standard deviation per observed continuous variable."""
    network, hidden = encoded.network, find_hidden_movable(encoded, directions)
    marginals = solve_or_raise(GaussianQuery(encoded, hidden)) if hidden else np.zeros(0)
    discrete, signs = list_state_moves(encoded, directions, marginals), directions.signs
    numeric = [index for index in network.continuous if signs[index] and encoded.codes[index, 0] >= 0]
    steps = [
        (index, (origin := encoded.continuous_values[index, 0]), origin + sign * sd, 1.0)
        for index, sd in zip(numeric, _compute_prior_sds(encoded, numeric), strict=True)
        for sign in ((1, -1) if signs[index] == UNDIRECTED else (signs[index],))
    ]
    rows = np.hstack([discrete, np.reshape([step for step in steps if step[1] != step[2]], (-1, 4)).T])
    variables, origins, destinations, observed = rows[:, rows[0].argsort(kind="stable")]
    return MoveArrays(variables.astype(np.int64), origins, destinations, observed > 0)


def _compute_prior_sds(encoded: EncodedEvidence, variables: list[int]) -> list[float]:
    """Return the prior standard deviations. Step sizes need not be exact, so a large mixture is sampled."""
    prior, slices = encoded.with_observed_only([]), encoded.network.get_state_slices(variables)
    try:
        answer = compute_exact_posteriors(prior, variables)
    except TooComplex:
        answer = run_likelihood_weighting(prior, slices, _STEP_SAMPLE_COUNT, seed=0)
    return [answer[name].sd for name in answer]


def _evaluate_by_query(encoded: EncodedEvidence, targets: list[int]) -> list[float] | float:
    query = GaussianQuery(encoded, targets)
    if (result := query.solve_discrete(QueryKind.POSTERIORS))[LOG_EVIDENCE] == -math.inf:
        return math.nan
    slices, continuous = encoded.network.get_state_slices(targets), query.compute_posteriors(targets)
    return _flatten_answer(PackedPosteriors(encoded.network.states, slices, result, continuous))


def _evaluate_replacements(
    query: GaussianQuery, targets: list[int], variables: IntArray, destinations: FloatArray | IntArray
) -> FloatArray:
    """Evaluate each replaced finding as one case of a batch. The column of an impossible move is NaN."""
    encoded, layout, network = query.encoded, query.layout, query.encoded.network
    layout.check_limits()
    batch_size, batches = compute_chunk_size(layout, network.state_count), []
    for start in range(0, len(variables), batch_size):
        check_cancelled()
        batch, new_values = variables[start : start + batch_size], destinations[start : start + batch_size]
        codes, values = encoded.codes.repeat(len(batch), axis=1), encoded.continuous_values.repeat(len(batch), axis=1)
        for rows, mask in (values, network.is_continuous[batch]), (codes, ~network.is_continuous[batch]):
            rows[batch[mask], np.flatnonzero(mask)] = new_values[mask]
        factors = LikelihoodFactors(layout, codes, values, None, query.evidence_flags, encoded.likelihoods)
        offsets, row_count, slots = network.tables.state_offsets, network.state_count, layout.target_slots
        result, weights = factors.compute_marginals(query.target_flags, offsets, row_count, QueryKind.POSTERIORS)
        means = layout.combine_moments(weights, layout.solve_targets(codes, values, weights))[0]
        statistics = [means[slots[i][2]] if i in slots else result[offsets[i] : offsets[i + 1]] for i in targets]
        batches.append(np.where(result[LOG_EVIDENCE] > -np.inf, np.vstack(statistics), np.nan))
    return np.hstack(batches)


def _evaluate_interventions(
    query: GaussianQuery, targets: list[int], baseline: Mapping[str, Any], variables: IntArray, states: IntArray
) -> FloatArray:
    """Evaluate every intervention from the gradient of P(evidence). A column is NaN if that underflows.

    The first case is the evidence alone, and each state of a discrete target is one more. A continuous target takes two
    cases, which weight its components by their distances above and below the baseline mean.
    """
    encoded, layout, network, factors = query.encoded, query.layout, query.encoded.network, query.factors
    flags = query.pad_evidence_flags()
    flags[variables] |= GRADIENT
    case_offsets = 1 + compute_offsets([len(network.variables[target].states) or 2 for target in targets])
    codes = factors.codes.repeat(case_offsets[-1], axis=1)
    log_tables = factors.log_tables.repeat(case_offsets[-1], axis=1)
    outputs = query.solve_blocks(np.isfinite(factors.log_tables).astype(np.float64))
    multipliers = np.ones(case_offsets[-1])
    case_slices = dict(zip(targets, map(slice, case_offsets, case_offsets[1:], strict=False), strict=True))
    for target, cases in case_slices.items():
        name, code = network.names[target], encoded.codes[target, 0]
        if target in layout.target_slots:
            block_index, slot, _ = layout.target_slots[target]
            means = query.get_block_outputs(outputs, block_index)[:, slot, MEAN]
            deltas = np.outer(means - baseline[name].mean, [1, -1]).clip(0)
            multipliers[cases] = np.array([1, -1]) * (max_delta := deltas.max() or 1.0)
            with np.errstate(divide="ignore"):
                log_tables[layout.get_cells(block_index), cases] += np.log(deltas / max_delta)
        elif code >= 0:
            multipliers[cases] = np.arange(network.tables.cardinalities[target]) == code
        else:
            flags[target] |= SOFT_EVIDENCE
            codes[target, cases] = np.arange(network.tables.cardinalities[target])
            multipliers[cases] = encoded.likelihoods[network.state_slices[name]] if code == SOFT_CODE else 1.0
    plan = layout.extended_network.planner.get_plan(flags, QueryKind.INTERVENTIONS, len(multipliers))
    offsets = layout.extended_network.tables.state_offsets
    result = execute_plan(plan, codes, encoded.likelihoods, offsets, network.state_count, log_tables)
    log_joints = result[offsets[variables] + states].T
    is_reliable = log_joints[0] > LOG_UNDERFLOW_THRESHOLD
    ratios = multipliers[:, None] * np.exp(log_joints - np.where(is_reliable, log_joints[0], np.nan))
    after = []
    for target, cases in case_slices.items():
        if target in layout.target_slots:
            after.append(baseline[network.names[target]].mean + ratios[cases].sum(axis=0))
        else:
            is_target = variables == target
            ratios[cases, is_target] = np.arange(cases.stop - cases.start)[:, None] == states[is_target]
            after.append(ratios[cases] / ratios[cases].sum(axis=0))
    return np.where(is_reliable, np.vstack(after), np.nan)


def _flatten_answer(answer: Mapping[str, Any]) -> list[float]:
    """Concatenate each target's probabilities, or its mean."""
    parts = (posterior.values() if isinstance(posterior, dict) else [posterior.mean] for posterior in answer.values())
    return [value for part in parts for value in part]


def _compute_tolerances(posterior: Any) -> FloatArray:
    if isinstance(posterior, dict):
        return np.array([_RELATIVE_TOLERANCE * probability for probability in posterior.values()])
    return np.array([_RELATIVE_TOLERANCE * posterior.sd + 4 * math.ulp(posterior.mean)])

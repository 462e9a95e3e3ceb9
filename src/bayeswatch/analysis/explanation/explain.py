"""The entry points for explanations, and the fallback explanation by new findings on hidden variables."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from bayeswatch.analysis.explanation.discrete import compute_discrete_outcomes
from bayeswatch.analysis.explanation.perturbations import UNDIRECTED, MoveOptions, query_after_move
from bayeswatch.analysis.explanation.result import Explanation, MoveArrays, MoveOutcomes
from bayeswatch.analysis.targets import resolve_outcome
from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import UNOBSERVED
from bayeswatch.errors import InvalidEvidence
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.decision_checks import find_undetermined
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence
from bayeswatch.inference.exact import compute_marginals
from bayeswatch.inference.query import compute_exact_posteriors
from bayeswatch.model.network import Network
lazy from bayeswatch.analysis.explanation.conditional_gaussian import compute_gaussian_outcomes

type Names = str | Iterable[str]
type Targets = Names | Mapping[str, object]
_RELATIVE_TOLERANCE = 1e-11


def explain(
    net: Network,
    targets: Targets,
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    reverse_explain_list: Names = (),
    reverse_evidence: Names = (),
    include_list: Names = (),
    to_end: bool = False,
) -> Explanation:
    """Compute the exact effect on each target of moving each other variable one state towards its last state.

    An observed variable's finding is replaced. An unobserved variable with parents is set by intervention, starting
    from its most probable state. A variable whose states have no direction tries each of its other states. An observed
    continuous variable moves up by its prior standard deviation. A continuous target is explained by its mean, and a
    higher mean counts as better.

    Args:
        net: The network.
        targets: The names of the targets, or a mapping from each target to its outcome, the state to explain.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        reverse_explain_list: The targets whose effects change sign, and whose causes are the harmful moves.
        reverse_evidence: The variables that move towards their first state, or down if they are continuous.
        include_list: The only variables that may move. By default, all may.
        to_end: Move each variable to its end state instead of the adjacent state.

    Returns:
        The effects and ranked causes for each target.

    Raises:
        InvalidEvidence: If an argument is invalid, or a target has no unambiguous outcome.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, as_of=as_of)
    return explain_encoded(encoded, targets, reverse_explain_list, reverse_evidence, include_list, to_end)


def explain_why_bad(
    net: Network,
    targets: Targets,
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    include_list: Names = (),
    to_end: bool = False,
) -> Explanation:
    """Find the findings and hidden states that contribute most to each target's risk: `explain`, not reversed.

    Args:
        net: The network.
        targets: The names of the targets, or a mapping from each target to its outcome, the state to explain.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        include_list: The only variables that may move. By default, all may.
        to_end: Move each variable to its end state instead of the adjacent state.

    Returns:
        An explanation whose causes are the moves that lower the risk most.

    Raises:
        InvalidEvidence: If an argument is invalid, or a target has no unambiguous outcome.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    return explain_encoded(encode_evidence(net, evidence, series, as_of=as_of), targets, (), (), include_list, to_end)


def explain_why_good(
    net: Network,
    targets: Targets,
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    include_list: Names = (),
    to_end: bool = False,
) -> Explanation:
    """Find the findings and hidden states that keep each target's risk low: `explain` with everything reversed.

    Args:
        net: The network.
        targets: The names of the targets, or a mapping from each target to its outcome, the state to explain.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        include_list: The only variables that may move. By default, all may.
        to_end: Move each variable to its end state instead of the adjacent state.

    Returns:
        An explanation whose causes are the moves that raise the risk most.

    Raises:
        InvalidEvidence: If an argument is invalid, or a target has no unambiguous outcome.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, as_of=as_of)
    return explain_encoded(encoded, targets, None, None, include_list, to_end)


def explain_encoded(
    encoded: EncodedEvidence,
    targets: Targets,
    flipped: Names | None,
    reverse: Names | None,
    include: Names | None,
    to_end: bool,
    undirected: BoolArray | None = None,
    *,
    with_roots: bool = False,
) -> Explanation:
    """Run `explain` on encoded evidence. None means all targets in `flipped`, and all variables in `reverse`.

    `undirected` marks the variables that try each of their other states, by default those without a direction.
    `with_roots` includes root variables in the fallback's new findings.
    """
    network = encoded.network
    outcome_indices = _resolve_outcomes(encoded, targets)
    signs = np.full(len(network.names), -1 if reverse is None else 1)
    if reversed_indices := network.get_indices(() if reverse is None else reverse):
        signs[reversed_indices] = -1
    signs[network.is_undirected if undirected is None else undirected] = UNDIRECTED
    if included := network.get_indices(() if include is None else include):
        signs *= np.bincount(included, minlength=len(signs))
    flipped_names = outcome_indices if flipped is None else network.get_names(network.get_indices(flipped))
    indices = network.get_indices(outcome_indices)
    is_discrete = not (network.decisions or encoded.has_continuous(indices))
    compute_outcomes = compute_discrete_outcomes if is_discrete else compute_gaussian_outcomes
    outcomes = compute_outcomes(encoded, indices, MoveOptions(signs, to_end))
    build = partial(Explanation, network.states, outcome_indices, frozenset(flipped_names))

    def compute_fallback() -> Explanation | None:
        new_findings = _compute_finding_outcomes(encoded, indices, signs, with_roots)
        return new_findings and build(new_findings, encoded.anomalies)

    run_query = partial(query_after_move, encoded.source, encoded.get_findings()) if outcomes.continuous else None
    return build(outcomes, encoded.anomalies, compute_fallback, run_query)


def _resolve_outcomes(encoded: EncodedEvidence, targets: Targets) -> dict[str, int]:
    """Map each target's name to the index of its outcome, or to 0 if it is continuous."""
    network = encoded.network
    if isinstance(targets, Mapping):
        states = {network.get_index(name): state for name, state in targets.items()}
    else:
        states = dict.fromkeys(network.get_indices(targets))
    if not states:
        raise InvalidEvidence("an explanation needs at least one target")
    outcomes, get_default = {}, network.get_derived(_create_outcome_cache)
    for index, state in states.items():
        outcome = get_default(index) if state is None else resolve_outcome(network.variables[index], state)
        outcomes[network.names[index]] = outcome
    return outcomes


def _create_outcome_cache(network: CompiledNetwork) -> Callable[[int], int]:
    """Return a cached function from a variable's index to the index of its default outcome."""
    variables = network.variables
    return cache(lambda index: resolve_outcome(variables[index], None, is_in_targets=True))


def _compute_finding_outcomes(
    encoded: EncodedEvidence, targets: list[int], signs: IntArray, with_roots: bool
) -> MoveOutcomes | None:
    """Observe each hidden ancestor of the targets and evidence in its end state, or each state if undirected.

    This is the fallback for a target that has no cause. A variable whose most probable state is already its best does
    not move, although confirming that state may lower a risk substantially.

    Each move's origin equals its destination. `with_roots` includes the variables without parents.
    """
    network, excluded = encoded.network, find_undetermined(encoded)
    observed, find_ancestors = network.get_names(encoded.get_observed_indices()), network.graph.ancestors
    ancestors = {target: network.get_indices(find_ancestors(network.names[target], *observed)) for target in targets}
    findings = [
        (index, state)
        for index in sorted(set().union(*ancestors.values()))
        if signs[index] and encoded.codes[index, 0] == UNOBSERVED and index not in excluded
        if with_roots or network.graph.parents(network.names[index])
        for state in _list_end_states(len(network.variables[index].states), signs[index])
    ]
    if not findings:
        return None
    variables, states = np.array(findings, np.int64).T
    moves = MoveArrays(variables, states, states, np.ones(len(findings), np.bool_))
    answer, probabilities = compute_exact_posteriors(encoded, targets), _compute_probabilities(encoded, moves)
    before, after, is_ancestor = [], [], []
    for target, posterior in zip(targets, answer.values(), strict=True):
        is_ancestor += [np.isin(variables, ancestors[target])] * (len(network.variables[target].states) or 1)
        if not isinstance(posterior, dict):
            before.append(posterior.mean)
            after.append(_compute_means(encoded, target, moves, probabilities))
            continue
        for state, probability in enumerate(posterior.values()):
            before.append(probability)
            # By Bayes' rule, one pass per state of the target serves every finding.
            conditioned = encoded.with_value(target, state)
            likelihoods = _compute_probabilities(conditioned, moves) if probability else 0.0
            after.append(probability * likelihoods / np.where(probabilities > 0, probabilities, np.nan))
    baseline = np.array(before)[:, None]
    has_effect = np.array(is_ancestor) & ~np.isclose(after, baseline, rtol=_RELATIVE_TOLERANCE, atol=0)
    statistics = np.where(has_effect | (probabilities == 0), after, baseline)
    return MoveOutcomes(moves, baseline.ravel(), statistics, {})


def _list_end_states(state_count: int, sign: int) -> range:
    states = range(state_count)
    return states if sign == UNDIRECTED else states[-1:] if sign > 0 else states[:1]


def _compute_probabilities(encoded: EncodedEvidence, moves: MoveArrays) -> FloatArray:
    """Return the posterior probability of each move's destination."""
    marginals = compute_marginals(encoded, np.unique(moves.variables).tolist())
    return marginals[encoded.network.tables.state_offsets[moves.variables] + moves.destinations.astype(np.int64)]


def _compute_means(encoded: EncodedEvidence, target: int, moves: MoveArrays, probabilities: FloatArray) -> FloatArray:
    means, name = np.full(len(probabilities), np.nan), encoded.network.names[target]
    for column in np.flatnonzero(probabilities > 0):
        moved = encoded.with_value(moves.variables[column], moves.destinations[column])
        means[column] = compute_exact_posteriors(moved, [target])[name].mean
    return means

"""Exact marginals and the probability of the evidence, for one case."""

import math

from bayeswatch.array_types import CodeArray, FloatArray
from bayeswatch.engine.execution import execute_plan
from bayeswatch.engine.factor_tables import MARGINAL, FlagArray
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.planner import Plan, QueryKind
from bayeswatch.engine.runtime.scheduler import NO_CASE_TABLES
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.decision_checks import validate_targets
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.evidence_conflicts import build_impossible_error
lazy from bayeswatch.inference.conditional_gaussian.query import GaussianQuery


def plan_posteriors(
    encoded: EncodedEvidence, targets: list[int] | None, query_kind: QueryKind = QueryKind.POSTERIORS
) -> Plan:
    """Return the plan for the marginals of `targets`, or of every variable if it is None."""
    network = encoded.network
    if (full_plan := network.full_network_plan) and not encoded.intervened:
        return full_plan if targets is None else network.get_generic_plan(targets, full_plan)
    flags = encoded.compute_flags()
    flags[slice(len(network.names)) if targets is None else targets] |= MARGINAL
    return network.planner.get_plan(flags, query_kind)


def compute_marginals(
    encoded: EncodedEvidence, targets: list[int] | None, query_kind: QueryKind = QueryKind.POSTERIORS
) -> FloatArray:
    """Return an array with an element per state of the network, which holds the marginals of `targets`."""
    network = encoded.network
    if network.decisions:
        validate_targets(encoded, list(range(len(network.names))) if targets is None else targets)
    if network.continuous and encoded.has_continuous(targets):
        return solve_or_raise(GaussianQuery(encoded, targets), query_kind)
    plan, offsets = plan_posteriors(encoded, targets, query_kind), network.tables.state_offsets
    result = execute_plan(plan, encoded.codes, encoded.likelihoods, offsets, network.state_count).ravel()
    if result.item(LOG_EVIDENCE) == -math.inf:
        raise build_impossible_error(encoded)
    return result


def compute_log_evidence(encoded: EncodedEvidence) -> float:
    """Return the natural logarithm of the probability or density of the evidence."""
    if not encoded.get_observed_indices():
        return 0.0
    return float(compute_marginals(encoded, [], QueryKind.WITH_EVIDENCE)[LOG_EVIDENCE]) + encoded.log_scale


def solve_or_raise(query: GaussianQuery, query_kind: QueryKind = QueryKind.POSTERIORS) -> FloatArray:
    """Return `query.solve_discrete(query_kind)`, or raise `ImpossibleEvidence`."""
    result = query.solve_discrete(query_kind)
    if result.item(LOG_EVIDENCE) == -math.inf:
        raise build_impossible_error(query.encoded)
    return result


def reduce_to_discrete(encoded: EncodedEvidence) -> tuple[CompiledNetwork, FlagArray, CodeArray, FloatArray]:
    """Return the network, flags, codes and log tables of a discrete query with the continuous evidence as factors."""
    if not encoded.has_continuous([]):
        return encoded.network, encoded.compute_flags(), encoded.codes, NO_CASE_TABLES
    query = GaussianQuery(encoded, [], is_dedicated=True)
    return query.layout.extended_network, query.pad_evidence_flags(), query.factors.codes, query.factors.log_tables

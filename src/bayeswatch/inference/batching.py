"""Choosing plans for MAP queries, and for a batch of cases with arbitrary missing values."""

from collections.abc import Iterator

import numpy as np

from bayeswatch.array_types import BoolArray, CodeArray, IntArray
from bayeswatch.engine.factor_tables import HARD_EVIDENCE, MAXIMISED, SOFT_EVIDENCE, UNOBSERVED, FlagArray
from bayeswatch.engine.planner import Plan, QueryKind
from bayeswatch.engine.pruning import mark_ancestors
from bayeswatch.inference.compiled_network import CompiledNetwork

# The cost of planning and running a single row, in multiplications of a vectorised plan.
_ROW_COST = 150_000
_ROW_COST_PER_VARIABLE = 2_500
_CONDITIONED_COST_PER_VARIABLE = 100
_RUNS_PER_PATTERN = 8
# Multiples of the golden ratio, so that the sample cannot alias with a period in the rows.
_SAMPLE_FRACTIONS = np.arange(256) * (5**0.5 - 1) / 2 % 1


def plan_query(
    network: CompiledNetwork, flags: FlagArray, query_kind: QueryKind, run_count: int = 1, max_work: float | None = None
) -> Plan:
    """Return the plan for `flags`, which this modifies for a query of the kind `ASSIGNMENTS`.

    Such a query also maximises each auxiliary variable that is a function of maximised or observed ones. Its sum has
    one term, so the result is the same. Sums precede maxima, so summing it out would build the full CPT.
    """
    if query_kind == QueryKind.ASSIGNMENTS and (auxiliaries := network.get_derived(_find_deterministic_auxiliaries)):
        needed = mark_ancestors(network.tables.layout, network.tables.scopes, flags)
        for index in auxiliaries:
            if needed[index] and (flags[network.tables.scope_lists[index][:-1]] & (MAXIMISED | HARD_EVIDENCE)).all():
                flags[index] |= MAXIMISED
    return network.planner.get_plan(flags, query_kind, run_count, max_work)


def _find_deterministic_auxiliaries(network: CompiledNetwork) -> list[int]:
    """Return the auxiliary variables with deterministic tables, in topological order."""
    auxiliaries = range(len(network.names), len(network.order))
    return [index for index in auxiliaries if (network.tables.tables[index].max(axis=-1) == 1).all()]


def plan_row_groups(
    network: CompiledNetwork, codes: CodeArray, flags: FlagArray, query_kind: QueryKind
) -> Iterator[tuple[Plan, IntArray | slice, CodeArray]]:
    """Yield plans for `flags`, each with the indices and codes of the rows that it serves.

    If it is cheap enough, one plan serves all rows, and a variable with missing values keeps its axis. Otherwise each
    missingness pattern gets a plan in which its observed variables are sliced out.
    """
    row_count = codes.shape[1]
    if not row_count:
        return
    if len(codes) < len(flags):
        codes = np.vstack([codes, np.full((len(flags) - len(codes), row_count), UNOBSERVED, np.int32)])

    is_complete, has_values = codes.min(axis=1) >= 0, codes.max(axis=1) >= 0
    column_flags = np.where(is_complete, HARD_EVIDENCE, has_values * SOFT_EVIDENCE).astype(np.uint8)
    is_incomplete = column_flags == SOFT_EVIDENCE
    if not is_incomplete.any():
        yield plan_query(network, flags | column_flags, query_kind, row_count), slice(None), codes
        return
    planning_cost, pattern_rate = _ROW_COST + _ROW_COST_PER_VARIABLE * len(flags), _estimate_pattern_rate(codes)
    separate_cost = _CONDITIONED_COST_PER_VARIABLE * len(flags) + planning_cost * pattern_rate
    # A common plan only saves planning each pattern, so the search effort scales with their number.
    run_count = min(row_count, round(_RUNS_PER_PATTERN * pattern_rate * row_count))
    common_plan = plan_query(network, flags | column_flags, query_kind, run_count, planning_cost)
    if common_plan.programs and common_plan.work <= separate_cost:
        yield common_plan, slice(None), codes
        return
    for group in group_by_missing_pattern(codes[is_incomplete] >= 0):
        group_codes = np.take(codes, group, axis=1)
        yield plan_query(network, flags | (group_codes[:, 0] >= 0), query_kind, len(group)), group, group_codes


def group_by_missing_pattern(observed_mask: BoolArray) -> list[IntArray]:
    """Group case indices by missingness pattern. `observed_mask` is shaped (variables, cases)."""
    packed = np.ascontiguousarray(np.packbits(observed_mask, axis=0).T)
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(keys[order[1:]] != keys[order[:-1]]) + 1)


def _estimate_pattern_rate(codes: CodeArray) -> float:
    """Estimate the fraction of rows whose missingness pattern differs from the previous row's."""
    pair_count = codes.shape[1] - 1
    is_small = pair_count < len(_SAMPLE_FRACTIONS)
    rows = np.arange(pair_count) if is_small else (_SAMPLE_FRACTIONS * pair_count).astype(np.int64)
    change_count = np.count_nonzero(((codes[:, rows] ^ codes[:, rows + 1]) < 0).any(axis=0))
    return float((change_count / max(1, len(rows)) * pair_count + 1) / (pair_count + 1))

"""Detecting impossible evidence, and finding a minimal set of conflicting findings."""

import math
from itertools import combinations

from bayeswatch.engine.execution import execute_plan
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.planner import QueryKind
from bayeswatch.errors import ImpossibleEvidence
from bayeswatch.formatting import join_words
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.progress import check_cancelled
lazy from bayeswatch.inference.conditional_gaussian.query import has_zero_probability

_MAX_WORK_PER_TRIAL = 2e7
_MAX_SUBSETS = 300


def is_provably_impossible(encoded: EncodedEvidence) -> bool:
    """Return whether the evidence has probability zero. False if that is too expensive to determine."""
    network = encoded.network
    if encoded.has_continuous([]):
        return has_zero_probability(encoded, _MAX_WORK_PER_TRIAL)
    plan = network.planner.get_plan(encoded.compute_flags(), QueryKind.POSTERIORS, max_work=_MAX_WORK_PER_TRIAL)
    if not plan.programs:
        return False
    result = execute_plan(plan, encoded.codes, encoded.likelihoods, network.tables.state_offsets, 0)
    return bool(result[LOG_EVIDENCE, 0] == -math.inf)


def build_impossible_error(encoded: EncodedEvidence, location: str = "the evidence") -> ImpossibleEvidence:
    """Build the error for evidence with probability zero, which names a minimal conflicting subset."""

    def is_conflicting(observed: list[int]) -> bool:
        check_cancelled()
        return is_provably_impossible(encoded.with_observed_only(observed))

    def minimise_conflict(background: list[int], candidates: list[int], background_grew: bool) -> list[int]:
        # Junker's QuickXplain, which finds k conflicting findings among n in about 2k log(n/k) trials.
        if background_grew and is_conflicting(background):
            return []
        if len(candidates) == 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        from_second = minimise_conflict(background + first, second, True)
        return minimise_conflict(background + from_second, first, bool(from_second)) + from_second

    observed = encoded.get_observed_indices()
    conflict = minimise_conflict([], observed, False)
    # That set is minimal by inclusion, but a smaller one may exist.
    for size in range(1, len(conflict)):
        if math.comb(len(observed), size) > _MAX_SUBSETS:
            break
        if smaller := next(filter(is_conflicting, map(list, combinations(observed, size))), None):
            conflict = smaller
            break
    findings = join_words([encoded.format_finding(index) for index in conflict])
    interventions = join_words([encoded.format_finding(index) for index in encoded.intervened])
    problem = f"{findings} cannot {'hold together' if conflict[1:] else 'happen'}"
    problem += f" once {interventions} is set" if interventions else ""
    names = encoded.network.get_names(conflict)
    return ImpossibleEvidence(f"{location} is impossible in this network: {problem}", names)

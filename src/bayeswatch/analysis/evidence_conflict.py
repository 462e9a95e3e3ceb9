"""The conflict measure of a set of findings, and each finding's conflict with the others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from bayeswatch.analysis.case_batch import CaseBatch
from bayeswatch.analysis.results import RankedResult, to_jsonable
from bayeswatch.array_types import BoolArray
from bayeswatch.errors import InvalidEvidence
from bayeswatch.formatting import format_number
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence
from bayeswatch.inference.exact import compute_log_evidence
from bayeswatch.inference.plain_data import AS_OBJECT
from bayeswatch.model.network import Network
from bayeswatch.progress import report_progress

_TOLERANCE = 1e-12
_MIN_BATCHED_FINDINGS = 12
_BATCH_SIZE = 64


class FindingConflict(NamedTuple):
    """One finding, with its probability or density alone and given the other findings.

    Attributes:
        variable: The name of the variable.
        finding: The finding as text, such as "smoke=yes".
        log_alone: log P(finding).
        log_given_rest: log P(finding given the other findings).
    """

    variable: str
    finding: str
    log_alone: float
    log_given_rest: float

    @property
    def conflict(self) -> float:
        """`log_alone` minus `log_given_rest`: positive if the other findings make this one less probable."""
        return _subtract_with_tolerance(self.log_alone, self.log_given_rest)


@dataclass(frozen=True, eq=False, repr=False)
class Conflict(RankedResult[FindingConflict]):
    """The findings, in descending order of conflict with the other findings.

    Attributes:
        entries: One entry per finding.
        measure: log(Π P(finding) / P(all findings)). It is positive if the findings are less probable together than
            they would be if they were independent.
    """

    entries: list[Annotated[FindingConflict, AS_OBJECT]]
    measure: float

    _columns = ("finding", "alone", "given the rest", "conflict")

    def to_dict(self, most: int | None = None) -> dict[str, Any]:
        """Convert the result to JSON-compatible data.

        Args:
            most: The maximum number of entries. By default, all are included.

        Returns:
            `measure`, and the entries under `findings`.
        """
        findings = [to_jsonable({**finding._asdict(), "conflict": finding.conflict}) for finding in self[:most]]
        return {"measure": self.measure, "findings": findings}

    def _format_row(self, entry: FindingConflict) -> Sequence[object]:
        return entry.finding, math.exp(entry.log_alone), math.exp(entry.log_given_rest), entry.conflict

    def _get_note(self) -> str:
        verdict = "rarer together than if they were unrelated" if self.measure > 0 else "not in conflict as a whole"
        return f"Conflict {format_number(self.measure)}: the findings are {verdict}."


def conflict(
    net: Network, evidence: Evidence | None = None, *, series: Mapping[str, Any] | None = None, as_of: object = None
) -> Conflict:
    """Measure how far the findings contradict each other, overall and for each finding.

    The findings of a real case tend to be positively correlated, so a positive `measure` suggests an incorrect finding,
    a rare case, or a case that the network does not model. Continuous findings contribute their densities.

    Args:
        net: The network.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.

    Returns:
        The overall measure, and the findings in descending order of conflict.

    Raises:
        InvalidEvidence: If there is no finding, or one is invalid.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, as_of=as_of)
    observed = encoded.get_observed_indices()
    if not observed:
        raise InvalidEvidence("conflict needs at least one finding, but the evidence is empty")
    network, log_joint = encoded.network, compute_log_evidence(encoded.with_observed_only(observed))
    findings: list[FindingConflict] = []
    with report_progress("Comparing findings", len(observed)) as advance:
        for start in range(0, len(observed), _BATCH_SIZE):
            batch = observed[start : start + _BATCH_SIZE]
            is_selected = np.arange(len(network.names))[:, None] == batch
            log_marginals = _compute_subset_log_evidence(encoded, is_selected)
            log_conditionals = [log_joint - other for other in _compute_subset_log_evidence(encoded, ~is_selected)]
            labels = network.get_names(batch), map(encoded.format_finding, batch)
            findings += map(FindingConflict, *labels, log_marginals, log_conditionals, strict=True)
            advance(len(batch))
    measure = _subtract_with_tolerance(math.fsum(finding.log_alone for finding in findings), log_joint)
    return Conflict(sorted(findings, key=lambda finding: -finding.conflict), measure)


def _compute_subset_log_evidence(encoded: EncodedEvidence, masks: BoolArray) -> list[float]:
    """Return the log probability of the findings that each column of `masks` selects, as a batch if possible."""
    observed = np.array(encoded.get_observed_indices())
    if len(observed) < _MIN_BATCHED_FINDINGS or not CaseBatch.can_represent(encoded):
        return [compute_log_evidence(encoded.with_observed_only(observed[mask].tolist())) for mask in masks[observed].T]
    batch = CaseBatch.from_evidence(encoded, masks.shape[1]).with_mask(masks)
    return list(map(float, batch.compute_log_likelihoods(encoded.network)))


def _subtract_with_tolerance(first: float, second: float) -> float:
    """Return `first - second`, or exactly zero for rounding error, which must not count as conflict."""
    return 0.0 if math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE) else first - second

"""Maximum a posteriori (MAP) queries."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswatch.engine.execution import find_map_states
from bayeswatch.engine.factor_tables import MAXIMISED, TRACEBACK
from bayeswatch.engine.planner import QueryKind
from bayeswatch.formatting import format_number
from bayeswatch.inference.batching import plan_query
from bayeswatch.inference.decision_checks import validate_targets
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence
from bayeswatch.inference.exact import compute_log_evidence, solve_or_raise
from bayeswatch.inference.plain_data import PlainResult
from bayeswatch.model.network import Network
lazy from bayeswatch.inference.conditional_gaussian.query import GaussianQuery


@dataclass(frozen=True, repr=False)
class MostProbable(PlainResult):
    """A MAP assignment and its posterior probability.

    Attributes:
        states: The state of each discrete variable, and the mean of each continuous variable given those states.
        log_probability: The natural logarithm of `probability`.
    """

    states: dict[str, Any]
    log_probability: float

    _columns = ("variable", "state")

    @property
    def probability(self) -> float:
        """The posterior probability of the discrete states."""
        return math.exp(self.log_probability)

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return list(self.states.items())

    def _get_note(self) -> str:
        return f"Probability given the evidence: {format_number(self.probability)}"


def most_probable(
    net: Network,
    evidence: Evidence | None = None,
    over: str | Iterable[str] | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    do: Evidence | None = None,
) -> MostProbable:
    """Find the most probable joint state: the MPE of all variables, or the marginal MAP of those in `over`.

    Continuous variables are integrated out, and then given their posterior means under the chosen states.

    Args:
        net: The network.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        over: The variables to maximise over, by default all. The others are summed out.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        do: Interventions by variable name. Each is a state, a number, or a mapping from state to probability for a
            stochastic intervention.

    Returns:
        The assignment and its posterior probability.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, do, as_of=as_of)
    network = encoded.network
    requested = validate_targets(encoded, None if over is None else network.get_indices(over))
    indices = list(range(len(network.names))) if requested is None else requested
    if encoded.has_continuous(indices):
        return _find_gaussian_map(encoded, indices)
    flags = encoded.compute_flags()
    flags[indices] |= MAXIMISED | TRACEBACK
    plan = plan_query(network, flags, QueryKind.ASSIGNMENTS)
    log_total = compute_log_evidence(encoded) - encoded.log_scale
    codes, log_maxima = find_map_states(plan, encoded.codes, encoded.likelihoods)
    states = {network.names[index]: network.variables[index].states[codes[index, 0]] for index in indices}
    return MostProbable(states, min(0.0, float(log_maxima[0]) - log_total))


def _find_gaussian_map(encoded: EncodedEvidence, indices: list[int]) -> MostProbable:
    """Find the MAP states of the discrete variables, and the means of the continuous ones given those states."""
    network, best, log_probability = encoded.network, copy(encoded), 0.0
    if discrete := [index for index in indices if not network.is_continuous[index]]:
        solve_or_raise(query := GaussianQuery(encoded, [], is_dedicated=True))
        codes, log_maxima = query.factors.find_map_states(network.create_flags(discrete, MAXIMISED | TRACEBACK))
        best.codes = encoded.codes.copy()
        best.codes[discrete] = codes[discrete]
        log_probability = min(0.0, float(log_maxima[0] - query.factors.compute_log_totals(np.arange(1))[0]))
    solve_or_raise(query := GaussianQuery(best, [index for index in indices if network.is_continuous[index]]))
    means = {name: posterior.mean for name, posterior in query.compute_posteriors(indices).items()}
    states = {network.names[index]: best.get_value(index) for index in indices}
    return MostProbable(states | means, log_probability)

"""The joint posterior of several variables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product, repeat
from typing import Any

import numpy as np

from bayeswatch.engine.execution import compute_family_posterior
from bayeswatch.engine.planner import Planner
from bayeswatch.errors import InvalidEvidence
from bayeswatch.inference.decision_checks import validate_targets
from bayeswatch.inference.evidence import Evidence, encode_evidence, get_state_code
from bayeswatch.inference.evidence_conflicts import build_impossible_error
from bayeswatch.inference.plain_data import FloatTensor, PlainResult, VariableField
from bayeswatch.inference.posteriors import ResultKeyError
from bayeswatch.model.network import Network
from bayeswatch.model.validation import check_table_size
lazy from bayeswatch.inference.mixed_joint import MixedJoint, compute_discrete_joint, compute_mixed_joint


@dataclass(frozen=True, eq=False, repr=False)
class Joint(PlainResult, Mapping[tuple[str, ...], float]):
    """The joint posterior of discrete variables. `joint["yes", "no"]` is the probability of that joint state.

    Attributes:
        scope: The variables, with their states.
        table: The probabilities, with one axis per variable.
    """

    scope: tuple[VariableField, ...]
    table: FloatTensor

    @property
    def variables(self) -> tuple[str, ...]:
        """The variable names, in axis order."""
        return tuple(variable.name for variable in self.scope)

    def __getitem__(self, states: Any) -> float:
        states = states if isinstance(states, tuple) else (states,)
        if len(states) != len(self.variables):
            raise ResultKeyError(f"give one state for each of {', '.join(self.variables)}, got {states!r}")
        return float(self.table[tuple(map(get_state_code, self.scope, states, repeat(ResultKeyError)))])

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return product(*(variable.states for variable in self.scope))

    def __len__(self) -> int:
        return self.table.size

    def _get_header(self) -> Sequence[str]:
        return (*self.variables, "probability")

    def _get_rows(self) -> Iterable[Sequence[object]]:
        return ((*states, p) for states, p in zip(self, map(float, self.table.flat), strict=True))

    def _count_rows(self) -> int:
        return len(self)


def joint(
    net: Network,
    variables: str | Iterable[str],
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    do: Evidence | None = None,
) -> Joint | MixedJoint:
    """Compute the joint posterior P(variables | evidence, do).

    Args:
        net: The network.
        variables: The names of the variables, in axis order.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        do: Interventions by variable name. Each is a state, a number, or a mapping from state to probability for a
            stochastic intervention.

    Returns:
        A `Joint`, or a `MixedJoint` if any of the variables is continuous.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, do, as_of=as_of)
    network, indices = encoded.network, encoded.network.get_indices(variables)
    validate_targets(encoded, indices)
    if not indices:
        raise InvalidEvidence("a joint distribution needs at least one variable")
    scope = tuple(network.variables[index] for index in indices)
    shape = [len(variable.states) for variable in scope if variable.states]
    check_table_size("the joint distribution", shape, "request fewer variables")
    if encoded.has_continuous(indices):
        if len(shape) < len(indices):
            return compute_mixed_joint(encoded, indices)
        return Joint(scope, compute_discrete_joint(encoded, indices))
    planner = Planner(network.tables.with_dummy_child(indices))
    flags = np.append(encoded.compute_flags(), np.uint8(0))
    codes = np.vstack([encoded.codes, np.zeros((1, 1), np.int32)])
    table = compute_family_posterior(planner, len(network.tables), flags, codes, encoded.likelihoods)
    if not table.any():
        raise build_impossible_error(encoded)
    return Joint(scope, table[..., 0])

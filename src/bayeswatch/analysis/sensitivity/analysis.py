"""The sensitivity of a posterior to each parameter of the network.

A posterior is a ratio of two functions that are linear in any one CPT cell. Two slopes per cell therefore give its
derivative, the full range over which it can move the posterior, and the change that attains a desired value.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Annotated, Any, NamedTuple

import numpy as np

from bayeswatch.analysis.results import RankedResult, to_jsonable
from bayeswatch.analysis.sensitivity.parameters import CPDParameter, CPTCells, CPTLayout, TargetStatistic
from bayeswatch.analysis.targets import get_statistic, resolve_target_state
from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.errors import InvalidEvidence, suggest_name
from bayeswatch.formatting import format_number, join_words
from bayeswatch.inference.evidence import Evidence, encode_evidence
from bayeswatch.inference.plain_data import AS_NULL, AS_OBJECT, FloatVector, IntVector
from bayeswatch.inference.query import compute_exact_posteriors
from bayeswatch.model.network import Network
from bayeswatch.model.variable import to_variable_name
lazy from bayeswatch.analysis.sensitivity.gaussian_parameters import differentiate_continuous, find_roots

_RELATIVE_TOLERANCE = 1e-11
_MAX_ROOT_SEARCHES = 20


class ParameterChange(NamedTuple):
    """A new value for one parameter."""

    parameter: CPDParameter
    """The parameter, with its current value."""
    value: float
    """The new value."""
    distance: float
    """The change in log odds (a probability), in logarithm (an sd), or else in standard deviations."""


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(RankedResult[CPDParameter]):
    """The parameters with a non-zero derivative of `posterior`, largest magnitude first.

    Attributes:
        target: The name of the target.
        state: The target state, or None for a continuous target.
        posterior: P(target=state | evidence), or the posterior mean of a continuous target.
        left_out: The utilities and the continuous variables with a standard deviation of 0, which are not
            differentiated.
        variables: The name of every variable of the network.
        tables: The layout of each CPT in the three arrays of cells.
        cell_values: The value of each CPT cell.
        cell_derivatives: The derivative of `posterior` with respect to each cell.
        cell_curvatures: A step s in a cell changes `posterior` by s × derivative / (1 + s × curvature).
        continuous: The parameters of continuous variables, in rank order.
        ranking: The parameters in rank order, as indices into the cells followed by `continuous`.
        find_roots: For `reach`: maps a posterior to the value and distance, or None, at which each of the leading
            `continuous` parameters attains it.
    """

    target: str
    state: str | None
    posterior: float
    left_out: tuple[str, ...]
    variables: tuple[str, ...]
    tables: list[Annotated[CPTLayout, AS_OBJECT]]
    cell_values: FloatVector
    cell_derivatives: FloatVector
    cell_curvatures: FloatVector
    continuous: list[Annotated[CPDParameter, AS_OBJECT]]
    ranking: IntVector
    find_roots: Annotated[Callable[[float], Sequence[tuple[float, float] | None]] | None, AS_NULL] = None

    _columns = ("parameter", "value", "derivative", "at 0", "at 1")

    def __len__(self) -> int:
        return len(self.ranking)

    def derivatives(self, variable: str) -> FloatArray:
        """Return the derivative for each cell of a variable's CPT.

        Args:
            variable: The name of a variable with a tabular CPD.

        Returns:
            An array in the shape of the CPT.

        Raises:
            InvalidEvidence: If `variable` does not exist or has no tabular CPD.
        """
        if (name := to_variable_name(variable)) not in self.variables:
            raise InvalidEvidence(f"there is no variable {name!r}; {suggest_name(name, self.variables)}")
        if (table := self._tables_by_variable.get(name)) is None:
            raise InvalidEvidence(f"{variable!r} has no tabular CPD; its parameters are among the entries")
        return self.cell_derivatives[table.offset : table.offset + math.prod(table.shape)].reshape(table.shape)

    def reach(self, wanted: float) -> ParameterChanges:
        """Find the single-parameter changes that bring the posterior to a value.

        Every CPT cell is solved in closed form, and the 20 highest-ranked continuous parameters by root finding.

        Args:
            wanted: The desired probability, or mean of a continuous target.

        Returns:
            The changes, smallest distance first.

        Raises:
            InvalidEvidence: If `wanted` is out of range, or if there are continuous parameters but no `find_roots`.
        """
        if not (isinstance(wanted, Real) and (0 <= wanted <= 1 if self.state else math.isfinite(wanted))):
            allowed = "a number from 0 to 1" if self.state else "a number"
            raise InvalidEvidence(f"the posterior to reach must be {allowed}, got {wanted!r}")
        cells = self.ranking[self.ranking < len(self.cell_values)]
        delta, old, curvatures = wanted - self.posterior, self.cell_values[cells], self.cell_curvatures[cells]
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = delta / (self.cell_derivatives[cells] - delta * curvatures)
            new = (old + steps).clip(0, 1)
            # The step is infinite if `wanted` is the asymptote, which no value attains.
            is_in_range = np.isfinite(steps) & (np.abs(old + steps - new) <= _RELATIVE_TOLERANCE * np.abs(steps))
            is_absorbed = (new == old) & (abs(delta) > _RELATIVE_TOLERANCE * abs(wanted))
            is_valid = is_in_range & ~is_absorbed & (1 + steps * curvatures > _RELATIVE_TOLERANCE)
            log_odds = np.where(new == old, 0, np.log(new * (1 - old)) - np.log(old * (1 - new)))
        cell_solutions = np.column_stack([cells, new, log_odds, steps])[is_valid]
        solutions = np.vstack([cell_solutions, *self._iter_roots(float(wanted))])
        indices, values, distances, _ = solutions[np.lexsort((np.abs(solutions[:, 3]), np.abs(solutions[:, 2])))].T
        return ParameterChanges(self, float(wanted), indices.astype(np.int64), values, distances)

    def to_dict(self, most: int | None = None) -> dict[str, Any]:
        """Convert the result to JSON-compatible data.

        Args:
            most: The maximum number of entries. By default, all are included.

        Returns:
            `target`, `state`, `posterior`, `left_out`, and the entries under `parameters`.
        """
        entries = [to_jsonable({"name": entry.name, **entry._asdict()}) for entry in self[:most]]
        summary = {name: getattr(self, name) for name in ("target", "state", "posterior", "left_out")}
        return {**summary, "parameters": entries}

    @cached_property
    def _tables_by_variable(self) -> dict[str, CPTLayout]:
        return {table.variable: table for table in self.tables if table.kind == "table"}

    @property
    def _statistic(self) -> TargetStatistic:
        return TargetStatistic(self.target, self.state, self.posterior)

    def _iter_roots(self, desired: float) -> Iterator[tuple[int, float, float, float]]:
        """Yield the index, value, distance and step of each continuous parameter that attains `desired`."""
        if not self.continuous:
            return
        if self.find_roots is None:
            raise InvalidEvidence("reach needs the network for continuous parameters, and this result has none")
        for index, root in enumerate(self.find_roots(desired)):
            if root:
                yield len(self.cell_values) + index, *root, root[0] - self.continuous[index].value

    def _get_entry(self, rank: int) -> CPDParameter:
        return self._get_parameter(self.ranking.item(rank))

    def _get_parameter(self, index: int) -> CPDParameter:
        if index >= len(self.cell_values):
            return self.continuous[index - len(self.cell_values)]
        value, derivative = self.cell_values.item(index), self.cell_derivatives.item(index)
        curvature = self.cell_curvatures.item(index)

        def evaluate_step(step: float) -> float | None:
            if 1 + step * curvature <= _RELATIVE_TOLERANCE:  # P(evidence) would be 0, to within rounding.
                return None
            posterior = self.posterior + step * derivative / (1 + step * curvature)
            is_zero = abs(posterior) <= _RELATIVE_TOLERANCE * abs(self.posterior)
            return 0.0 if is_zero else min(max(posterior, 0.0), 1.0) if self.state else posterior

        table = self.tables[bisect_right(self.tables, index, key=lambda table: table.offset) - 1]
        *codes, state = np.unravel_index(index - table.offset, table.shape)
        parents = {name: states[code] for (name, states), code in zip(table.parents.items(), codes, strict=True)}
        extremes = evaluate_step(-value), evaluate_step(1 - value)
        return CPDParameter(table.variable, table.kind, table.states[state], parents, value, derivative, *extremes)

    def _format_row(self, entry: CPDParameter) -> Sequence[object]:
        return entry.name, entry.value, entry.derivative, entry.at_zero, entry.at_one

    def _get_note(self) -> str:
        note = f"Now {self._statistic} is {format_number(self.posterior)}."
        if not self:
            note += " No parameter moves it."
        if self.left_out:
            note += f" Left out: the numbers that have no noise, in {join_words(self.left_out)}."
        return note


@dataclass(frozen=True, eq=False, repr=False)
class ParameterChanges(RankedResult[ParameterChange]):
    """Single-parameter changes, each of which brings the posterior to `wanted`, smallest distance first.

    Attributes:
        sensitivity: The analysis from which the changes were derived.
        wanted: The desired posterior.
        indices: The parameter of each change, numbered as in `sensitivity.ranking`.
        values: The new value of each parameter.
        distances: The distance of each change.
    """

    sensitivity: Sensitivity
    wanted: float
    indices: IntVector
    values: FloatVector
    distances: FloatVector

    _columns = ("parameter", "from", "to", "distance")

    def __len__(self) -> int:
        return len(self.indices)

    def to_dict(self, most: int | None = None) -> dict[str, Any]:
        """Convert the result to JSON-compatible data.

        Args:
            most: The maximum number of entries. By default, all are included.

        Returns:
            `posterior`, `wanted`, and the entries under `changes`.
        """
        changes = [to_jsonable({"name": change.parameter.name, **change._asdict()}) for change in self[:most]]
        return {"posterior": self.sensitivity.posterior, "wanted": self.wanted, "changes": changes}

    def _get_entry(self, rank: int) -> ParameterChange:
        parameter = self.sensitivity._get_parameter(self.indices.item(rank))
        return ParameterChange(parameter, self.values.item(rank), self.distances.item(rank))

    def _format_row(self, entry: ParameterChange) -> Sequence[object]:
        return entry.parameter.name, entry.parameter.value, entry.value, entry.distance

    def _get_note(self) -> str:
        statistic = self.sensitivity._statistic
        change = f"{statistic} from {format_number(statistic.posterior)} to {format_number(self.wanted)}"
        return f"{'Each of these alone' if self else 'No single change'} brings {change}."


def sensitivity(
    net: Network,
    target: str,
    evidence: Evidence | None = None,
    *,
    state: object = None,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
) -> Sensitivity:
    """Compute the exact derivative of a posterior probability or mean with respect to every parameter.

    When a CPT cell changes, the other cells of its row keep their proportions (proportional covariation).

    Args:
        net: The network.
        target: The name of an unobserved variable. For a continuous target, the mean is differentiated.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        state: The target state whose probability is differentiated, by default the target's outcome.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.

    Returns:
        The parameters, ranked by the magnitude of their derivatives.

    Raises:
        InvalidEvidence: If an argument is invalid, the target is observed, or a continuous target is combined with
            interval evidence on a continuous variable.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, as_of=as_of)
    target_state = resolve_target_state(encoded, target := to_variable_name(target), state)
    posterior = compute_exact_posteriors(encoded, [encoded.network.indices[target]])[target]
    statistic = TargetStatistic(target, target_state, get_statistic(posterior, target_state))
    cells = net.get_derived(CPTCells)
    encoded = encoded if cells.net is net else encode_evidence(cells.net, encoded.get_findings())
    if target_state is not None and not encoded.has_continuous([]):
        gradients = cells.compute_gradients(encoded, target, target_state)
        continuous, left_out = list[tuple[CPDParameter, float]](), list[str]()
    else:
        gradients, continuous, left_out = differentiate_continuous(statistic, cells, encoded)

    # Apply proportional covariation, and rank the cells together with the continuous parameters.
    positive, negative, evidence_gradient = gradients
    gains, losses = positive + cells.average_other_cells(negative), negative + cells.average_other_cells(positive)
    derivatives = np.where(np.abs(gains - losses) > _RELATIVE_TOLERANCE * (gains + losses), gains - losses, 0.0)
    continuous = sorted((entry for entry in continuous if entry[1]), key=lambda entry: -entry[1])
    sizes = np.append(np.abs(derivatives) * cells.is_listed, [size for _, size in continuous])
    listed = np.flatnonzero(sizes)
    searched = [(parameter, size / abs(parameter.derivative)) for parameter, size in continuous[:_MAX_ROOT_SEARCHES]]
    return Sensitivity(
        *statistic,
        left_out=tuple(left_out),
        variables=cells.variables,
        tables=cells.layouts,
        cell_values=cells.tables.values,
        cell_derivatives=derivatives,
        cell_curvatures=evidence_gradient - cells.average_other_cells(evidence_gradient),
        continuous=[parameter for parameter, _ in continuous],
        ranking=listed[np.argsort(-sizes[listed], kind="stable")],
        find_roots=partial(find_roots, cells.net, encoded.get_findings(), statistic, searched) if searched else None,
    )

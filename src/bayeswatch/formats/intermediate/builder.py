"""Validating a `NetworkSpec` and building its network. Every error gives the line of its declaration."""

import math
from collections.abc import Sequence
from itertools import compress, islice, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import FormatError, InvalidNetwork, format_names
from bayeswatch.formats.capabilities import AnyNetwork
from bayeswatch.formats.intermediate.identifiers import apply_metadata
from bayeswatch.formats.intermediate.spec import (
    STATEFUL_KINDS,
    AxisOrder,
    DistributionSpec,
    NameTuple,
    NetworkSpec,
    VariableSpec,
)
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.distributions.categorical import TabularCPD
from bayeswatch.model.distributions.influence_diagram import DecisionChoice, UtilityTable
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network, check_network_size
from bayeswatch.model.node import Node
from bayeswatch.model.validation import MAX_REPORTED_ROWS, ValidationErrors, check_table_size, find_duplicates
from bayeswatch.model.variable import Variable
from bayeswatch.progress import check_cancelled
lazy from bayeswatch.formats.intermediate.dynamic import build_from_temporal_spec, build_template_spec
lazy from bayeswatch.formats.intermediate.noisy_max import build_noisy_max_node

_CELLS_PER_STATE = 16
"""The approximate memory of a state's name, in table cells. A file may give a state count and list no states."""
_INVALID_PARENT_REASONS = {NodeKind.UTILITY: "is a utility", NodeKind.CONTINUOUS: "is continuous"}
_LocatedErrors = list[tuple[int, str]]


def build_network(spec: NetworkSpec, errors: ValidationErrors) -> AnyNetwork:
    """Return the network of `spec`, or raise an `InvalidNetwork` with its errors and those already in `errors`."""
    if not spec.variables:
        raise FormatError("it declares no variable")
    apply_metadata(spec)
    if not any(variable.is_temporal for variable in spec.variables):
        return _NetworkBuilder(spec, errors).build_network()
    template = _NetworkBuilder(build_template_spec(spec), errors).build_network()
    return build_from_temporal_spec(spec, template, errors)


def _build_moments(weights: FloatArray, means: FloatArray, sds: FloatArray) -> Moments:
    """Return the sufficient statistics of groups with these sample counts, means and standard deviations."""
    with np.errstate(all="ignore"):
        return Moments(weights, (means * (weights > 0))[:, None], (sds**2 * np.maximum(weights - 1, 0))[:, None, None])


class _NetworkBuilder:
    def __init__(self, spec: NetworkSpec, errors: ValidationErrors) -> None:
        self._spec = spec
        self._errors = errors
        self._variables: dict[str, Variable] = {}
        self._declarations: dict[str, VariableSpec] = {}
        self._cpds: dict[str, DistributionSpec] = {}
        self._cell_count = 0

    def build_network(self) -> Network:
        for declaration in self._spec.variables:
            self._add_variable(declaration)
        for cpd in self._spec.distributions:
            if self._cpds.setdefault(cpd.name, cpd) is not cpd:
                self._add_error(cpd.location, f"{cpd.name!r} has more than one table")
            elif cpd.name not in self._variables:
                self._add_error(cpd.location, f"there is a table for {self._describe_unknown(cpd.name)}")
        nodes = list(map(self._build_node, self._variables.values()))
        # Several tools write the name as the title of a node that has none.
        labels = {
            name: label._replace(title="") if label.title == name else label
            for name, declaration in self._declarations.items()
            if (label := declaration.label) != Label()
        }
        try:
            return Network(nodes, description=self._spec.description, labels=labels, errors=self._errors)
        except InvalidNetwork as error:
            raise InvalidNetwork(*self._spec.add_line_numbers(error.faults)) from None

    def _add_variable(self, declaration: VariableSpec) -> None:
        name, states, location = declaration.name, declaration.states, declaration.location
        if self._declarations.setdefault(name, declaration) is not declaration:
            self._add_error(location, f"more than one variable is named {name!r}")
            return
        self._cell_count += _CELLS_PER_STATE * len(states)
        check_network_size(len(self._declarations), self._cell_count)
        unique_states = tuple(dict.fromkeys(states))
        self._variables[name] = Variable(name, unique_states, declaration.edges, outcome=declaration.outcome)
        if len(unique_states) < len(states):
            self._add_duplicate_error(location, f"{name!r} repeats the state {format_names(find_duplicates(states))}")
        if not states and declaration.kind in STATEFUL_KINDS:
            self._add_error(location, f"{name!r} has no states")

    def _build_node(self, variable: Variable) -> Node:
        """Return the node, without a distribution after an error, so that `Network` does not report it again."""
        check_cancelled()
        declaration, cpd = self._declarations[variable.name], self._cpds.get(variable.name)
        if cpd is None:
            self._add_error(declaration.location, f"{variable.name!r} has no table")
            return Node(variable, ())
        names, kind = tuple(parent for parent in cpd.parents if parent in self._variables), declaration.kind
        parents = [self._variables[parent] for parent in names]
        if not self._validate_parents(cpd, kind) or (kind in STATEFUL_KINDS and not variable.states):
            return Node(variable, names)
        if kind == NodeKind.DECISION:
            return Node(variable, names, DecisionChoice())
        if kind == NodeKind.CONTINUOUS:
            return self._build_gaussian(cpd, variable, parents) or Node(variable, names)
        if kind == NodeKind.UTILITY:
            values = self._build_utilities(cpd, parents)
            return Node(variable, names) if values is None else Node(variable, names, UtilityTable(values))
        if cpd.strengths is not None:
            return self._build_noisy_max(cpd, variable, parents) or Node(variable, names)
        if (table := self._build_cpt(cpd, [*parents, variable])) is None:
            return Node(variable, names)
        return Node(variable, names, TabularCPD(table, self._build_counts(cpd, parents)))

    def _validate_parents(self, cpd: DistributionSpec, kind: NodeKind) -> bool:
        error_count = len(self._errors.messages)
        for parent in cpd.parents:
            if (declaration := self._declarations.get(parent)) is None:
                self._add_error(cpd.location, f"{cpd.name!r} has the parent {self._describe_unknown(parent)}")
            elif not (declaration.states or kind == declaration.kind == NodeKind.CONTINUOUS):
                reason = _INVALID_PARENT_REASONS.get(declaration.kind, "has no states")
                self._add_error(cpd.location, f"{cpd.name!r} cannot depend on {parent!r}, which {reason}")
        return len(self._errors.messages) == error_count

    def _build_cpt(self, cpd: DistributionSpec, family: Sequence[Variable]) -> FloatArray | None:
        state_count = len(self._declarations[cpd.name].states)
        if cpd.result_codes is not None:
            codes = self._reshape_values(cpd, np.array(cpd.result_codes), family[:-1], "results")
            if codes is None:
                return None
            self._reserve_cells(cpd, [*codes.shape, state_count])
            table = (codes[..., None] == np.arange(state_count)).astype(np.float64)
        elif cpd.values is not None:
            return self._reshape_values(cpd, cpd.values, family, "numbers")
        elif self._validate_rows(cpd, parents := family[:-1], state_count):
            self._reserve_cells(cpd, shape := [*(len(parent.states) for parent in parents), state_count])
            table = np.empty(shape) if cpd.default_row is None else np.full(shape, cpd.default_row, np.float64)
            for labels, row, _ in cpd.rows:
                table[tuple(parent.codes[label] for parent, label in zip(parents, labels, strict=True))] = row
        else:
            return None
        return self._drop_duplicate_states(table, -1, family[-1])

    def _validate_rows(self, cpd: DistributionSpec, parents: Sequence[Variable], state_count: int) -> bool:
        row_errors, duplicate_errors = _find_row_errors(cpd, parents, state_count, self._errors.includes_hints)
        for error in duplicate_errors:
            self._add_duplicate_error(*error)
        for error in row_errors:
            self._add_error(*error)
        return not row_errors

    def _build_utilities(self, cpd: DistributionSpec, parents: Sequence[Variable]) -> FloatArray | None:
        if cpd.values is not None:
            return self._reshape_values(cpd, cpd.values, parents, "numbers")
        self._reserve_cells(cpd, shape := [len(parent.states) for parent in parents])
        return np.full(shape, cpd.default_row[0] if cpd.default_row else np.nan)

    def _build_counts(self, cpd: DistributionSpec, parents: Sequence[Variable]) -> FloatArray | None:
        if cpd.counts is None:
            return None
        if cpd.counts.size == 1:
            return np.full([len(parent.states) for parent in parents], cpd.counts.item())
        return self._reshape_values(cpd, cpd.counts, parents, "sample counts")

    def _build_gaussian(self, cpd: DistributionSpec, variable: Variable, parents: list[Variable]) -> Node | None:
        assert cpd.gaussian_rows is not None
        discrete = [parent for parent in parents if parent.states]
        rows = self._reshape_values(cpd, np.arange(len(cpd.gaussian_rows)), discrete, "distributions")
        is_continuous = np.array([not parent.states for parent in parents], np.bool_)
        for parent in compress(parents, cpd.gaussian_rows[:, 2:].any(axis=0) & ~is_continuous):
            self._add_error(cpd.location, f"the mean of {cpd.name!r} has a slope on the discrete {parent.name!r}")
        if rows is None:
            return None
        parameters = cpd.gaussian_rows[rows]
        names = tuple(parent.name for parent in sorted(parents, key=lambda parent: not parent.states))
        intercepts, sds, moments = parameters[..., 0], parameters[..., 1], None
        # Updating slopes needs the covariance of the continuous parents, which no file has.
        if not is_continuous.any() and (counts := self._build_counts(cpd, discrete)) is not None:
            moments = _build_moments(counts.ravel(), intercepts.ravel(), sds.ravel())
        return Node(variable, names, LinearGaussian(intercepts, parameters[..., 2:][..., is_continuous], sds, moments))

    def _build_noisy_max(self, cpd: DistributionSpec, variable: Variable, parents: list[Variable]) -> Node | None:
        node = build_noisy_max_node(cpd, variable, parents, errors := ValidationErrors())
        for message in errors.messages:
            self._add_error(cpd.location, message)
        self._cell_count += sum(array.size for array in node.distribution.arrays)
        check_network_size(len(self._variables), self._cell_count)
        return None if errors.messages else node

    def _reshape_values(
        self, cpd: DistributionSpec, values: NDArray[Any], axes: Sequence[Variable], noun: str
    ) -> NDArray[Any] | None:
        """Return `values` with one axis per variable in `axes`, or add an error that counts them as `noun`."""
        shape = [len(self._declarations[variable.name].states) for variable in axes]
        if values.size != (cell_count := math.prod(shape)):
            actual, expected = f"{values.size:,} {noun}", f"{cell_count:,}" if cell_count < 1e15 else "far more"
            self._add_error(cpd.location, f"the table of {cpd.name!r} has {actual}, but needs {expected}")
            return None
        self._reserve_cells(cpd, shape)
        match cpd.axis_order:
            case AxisOrder.STANDARD:
                table = values.reshape(shape)
            case AxisOrder.CHILD_SLOWEST:
                table = np.moveaxis(values.reshape(shape[-1], *shape[:-1]), 0, -1)
            case AxisOrder.PARENTS_REVERSED:
                table = np.moveaxis(values.reshape(*shape[-2::-1], shape[-1]).T, 0, -1)
            case AxisOrder.ALL_REVERSED:
                table = values.reshape(shape[::-1]).T
        for axis, variable in enumerate(axes):
            table = self._drop_duplicate_states(table, axis, variable)
        return table

    def _reserve_cells(self, cpd: DistributionSpec, shape: Sequence[int]) -> None:
        """Count a table of `shape` against the limits, before it is allocated."""
        check_table_size(f"the table of {cpd.name!r}", shape)
        self._cell_count += math.prod(shape)
        check_network_size(len(self._variables), self._cell_count)

    def _drop_duplicate_states(self, table: FloatArray, axis: int, variable: Variable) -> FloatArray:
        """Keep the last occurrence of each duplicate state of `variable` along `axis`."""
        if table.shape[axis] == len(variable.states):
            return table
        last_indices = {state: index for index, state in enumerate(self._declarations[variable.name].states)}
        return table.take(list(last_indices.values()), axis)

    def _describe_unknown(self, name: str) -> str:
        return self._errors.describe_unknown_variable(name, self._variables)

    def _add_error(self, location: int, message: str) -> None:
        self._errors.add(self._spec.format_message(location, message))

    def _add_duplicate_error(self, location: int, message: str) -> None:
        self._errors.add_repairable(self._spec.format_message(location, message), "kept the last")


def _find_row_errors(
    cpd: DistributionSpec, parents: Sequence[Variable], state_count: int, include_hints: bool
) -> tuple[_LocatedErrors, _LocatedErrors]:
    """Return the errors of the rows of `cpd` and, separately, its duplicate rows, without allocating the CPT."""
    table_name = f"the table of {cpd.name!r}"
    errors, duplicates, visited = _LocatedErrors(), _LocatedErrors(), set[NameTuple]()
    for labels, row, location in cpd.rows:
        if len(errors) >= MAX_REPORTED_ROWS:
            break
        subject = f"in {table_name}, the row {_format_labels(labels)}"
        if len(labels) != len(parents):
            errors.append((location, f"{subject} must name a state for each of its {len(parents)} parents"))
        elif unknown := [pair for pair in zip(parents, labels, strict=True) if pair[1] not in pair[0].codes]:
            parent, label = unknown[0]
            errors.append((location, f"{subject} is unknown: {parent.describe_unknown_state(label, include_hints)}"))
        elif len(row) != state_count:
            errors.append((location, f"{subject} has {len(row)} numbers, but needs {state_count}"))
        elif labels in visited:
            duplicates.append((location, f"{subject} is given more than once"))
        visited.add(labels)
    if cpd.default_row is not None and (length := len(cpd.default_row)) != state_count:
        errors.append((cpd.location, f"in {table_name}, the default has {length} numbers, not {state_count}"))
    if cpd.default_row is None and not errors:
        absent = (labels for labels in product(*(parent.states for parent in parents)) if labels not in visited)
        if missing := list(map(_format_labels, islice(absent, MAX_REPORTED_ROWS + 1))):
            missing_text = ", ".join(missing[:MAX_REPORTED_ROWS]) + " and more" * (len(missing) > MAX_REPORTED_ROWS)
            subject = f"the row{'s' * (len(missing) > 1)} {missing_text}" if parents else "its numbers"
            errors.append((cpd.location, f"{table_name} is missing {subject}"))
    return errors, duplicates


def _format_labels(labels: NameTuple) -> str:
    return f"({', '.join(labels)})"

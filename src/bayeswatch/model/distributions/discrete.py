"""What all discrete CPDs derive from their factors: the CPT, the density, samples and a description."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import FloatArray
from bayeswatch.formatting import format_percent, join_words
from bayeswatch.model.distributions.base import CPD, Columns, Factor, NodeKind
from bayeswatch.model.distributions.descriptions import describe_rows
from bayeswatch.model.validation import ValidationErrors, validate_cpt
from bayeswatch.model.variable import Variable

_MAX_DESCRIBED_STATES = 6
"""In the sentence for one row of a CPT."""
_CASE_AXIS = -1


class DiscreteCPD(CPD[FloatArray]):
    """The base of discrete families. Their sufficient statistics are weighted counts, shaped as the CPT."""

    kind = NodeKind.DISCRETE

    @property
    @abstractmethod
    def factors(self) -> tuple[Factor, ...]: ...

    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        validate_cpt(variable, parents, self.to_table(len(parents)), errors)
        return self.from_fields(self.to_fields())

    def describe(self, variable: Variable, parents: Sequence[Variable]) -> str:
        name, states, table = variable.name, variable.states, self.to_table(len(parents))
        if not parents:
            return f"{name} is {_describe_row(states, table.tolist(), len(states))}."
        rows = (_describe_row(states, row.tolist(), _MAX_DESCRIBED_STATES) for row in table.reshape(-1, len(states)))
        return describe_rows(f"{name} depends on {join_words([parent.name for parent in parents])}:", parents, rows)

    def to_table(self, parent_count: int) -> FloatArray:
        """Return the CPT, shaped `(*parent states, states)`. The caller checks that its size is within the limits."""
        return _contract_factors(self.factors, parent_count)

    def compute_probabilities(self, parent_values: Columns, case_count: int) -> FloatArray:
        """Return each case's row of the CPT, shaped `(cases, states)`, without building the CPT."""
        parent_count, case_factors = len(parent_values), []
        for inputs, table in self.factors:
            axes = [axis for axis, source in enumerate(inputs) if source < parent_count]
            rows = np.moveaxis(table, axes, range(len(axes)))[tuple(parent_values[inputs[axis]] for axis in axes)]
            auxiliary = [source for source in inputs if source >= parent_count]
            case_factors.append(Factor((_CASE_AXIS, *auxiliary) if axes else tuple(auxiliary), rows))
        probabilities = _contract_factors(case_factors, parent_count)
        return np.broadcast_to(probabilities, (case_count, probabilities.shape[-1]))

    def compute_log_density(self, parent_values: Columns, values: NDArray[Any]) -> FloatArray:
        probabilities = self.compute_probabilities(parent_values, len(values))[np.arange(len(values)), values]
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(probabilities))

    def sample(self, parent_values: Columns, case_count: int, generator: np.random.Generator) -> NDArray[np.int64]:
        return sample_states(self.compute_probabilities(parent_values, case_count), generator)


def sample_states(probabilities: FloatArray, generator: np.random.Generator) -> NDArray[np.int64]:
    """Return a state code for each row of `probabilities`, by inverting its cumulative distribution."""
    remainders, codes = generator.random(len(probabilities)), np.zeros(len(probabilities), np.int64)
    for column in probabilities.T[:-1]:
        remainders -= column
        codes += remainders >= 0
    return codes


def _contract_factors(factors: Sequence[Factor], parent_count: int) -> FloatArray:
    """Multiply the factors in order, and sum each auxiliary variable out after its last use."""
    if len(factors) == 1:
        return factors[0].table
    last_uses = {source: index for index, factor in enumerate(factors) for source in factor.inputs}
    product, product_axes = np.ones(()), list[int]()
    for index, (inputs, table) in enumerate(factors):
        factor_axes = [*inputs, parent_count + index]
        all_axes = sorted({*product_axes, *factor_axes})
        output_axes = [axis for axis in all_axes if axis < parent_count or last_uses.get(axis) != index]
        labels = [[all_axes.index(axis) for axis in axes] for axes in (product_axes, factor_axes, output_axes)]
        operands: list[Any] = [product, labels[0], table, labels[1], labels[2]]
        product, product_axes = np.einsum(*operands, optimize=product.size > 10_000), output_axes
    return product


def _describe_row(states: tuple[str, ...], row: list[float], max_states: int) -> str:
    """List the possible states with their probabilities. Above `max_states`, the least probable are merged."""
    possible = [code for code, probability in enumerate(row) if probability]
    if len(possible) == 1:
        return f"always {states[possible[0]]}"
    merged = set(sorted(possible, key=row.__getitem__)[: 1 - max_states] if len(possible) > max_states else ())
    clauses = [f"{states[code]} in {format_percent(row[code])}" for code in possible if code not in merged]
    if merged:
        clauses.append(f"another state in {format_percent(sum(row[code] for code in merged))}")
    return f"{join_words(clauses)} of cases"

"""The joint posterior of variables under continuous evidence, or of continuous variables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.gaussian.mixtures import LOADING, TILT, WEIGHT, compute_truncated_moments
from bayeswatch.engine.gaussian.posterior_moments import FIRST_COVARIANCE
from bayeswatch.errors import ImpossibleEvidence, InvalidEvidence
from bayeswatch.formatting import format_number
from bayeswatch.inference.conditional_gaussian.query import GaussianQuery
from bayeswatch.inference.evidence import EncodedEvidence, get_state_code
from bayeswatch.inference.exact import solve_or_raise
from bayeswatch.inference.gaussian_mixture import ContinuousPosterior, compute_component_moments, compute_weighted_mean
from bayeswatch.inference.plain_data import FloatTensor, IntVector, PlainResult, VariableField
from bayeswatch.inference.posteriors import Posterior, ResultKeyError, build_key_error
from bayeswatch.model.validation import check_table_size
from bayeswatch.model.variable import Variable


@dataclass(frozen=True, eq=False, repr=False)
class MixedJoint(PlainResult):
    """The joint posterior of continuous and discrete variables, as a mixture of multivariate normals.

    Attributes:
        scope: The variables, with their states.
        component_tables: For each continuous variable, the component table of its marginal posterior.
        covariances: The covariance matrix of each component.
        states: For each discrete variable that indexes the mixture, its state index in each component.
    """

    scope: tuple[VariableField, ...]
    component_tables: FloatTensor
    covariances: FloatTensor
    states: dict[str, IntVector]

    @cached_property
    def _variables(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.scope}

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of all variables."""
        return tuple(self._variables)

    @cached_property
    def continuous(self) -> tuple[str, ...]:
        """The names of the continuous variables, in the order of `mean` and `covariance`."""
        return tuple(variable.name for variable in self.scope if not variable.states)

    @cached_property
    def discrete(self) -> tuple[str, ...]:
        """The names of the discrete variables, in the axis order of `table`."""
        return tuple(variable.name for variable in self.scope if variable.states)

    @cached_property
    def weights(self) -> FloatArray:
        """The probability of each component."""
        weights: FloatArray = self.component_tables[0, :, WEIGHT]
        return weights / float(weights.sum())

    @cached_property
    def means(self) -> FloatArray:
        """The mean vector of each component."""
        return np.column_stack([compute_component_moments(table)[1] for table in self.component_tables])

    @cached_property
    def mean(self) -> FloatArray:
        """The mean vector of the mixture."""
        return compute_weighted_mean(self.weights, self.means)

    @cached_property
    def covariance(self) -> FloatArray:
        """The covariance matrix of the mixture."""
        deltas = self.means - self.mean
        return np.tensordot(self.weights, self.covariances, 1) + (deltas.T * self.weights) @ deltas

    @property
    def sd(self) -> FloatArray:
        """The standard deviation of each continuous variable."""
        return np.sqrt(self.covariance.diagonal())

    @property
    def correlation(self) -> FloatArray:
        """The correlation matrix. It has NaN for a variable with zero variance."""
        sds = np.where(self.sd > 0, self.sd, np.nan)
        return np.clip(self.covariance / sds / sds[:, None], -1, 1)

    @cached_property
    def table(self) -> FloatArray:
        """The joint posterior of the `discrete` variables, with one axis per variable."""
        shape = [len(self._variables[name].states) for name in self.discrete]
        cells = np.ravel_multi_index([self.states[name] for name in self.discrete], shape) if shape else 0
        sums = np.bincount(np.broadcast_to(cells, self.weights.shape), self.weights, math.prod(shape))
        return np.asarray(sums, np.float64).reshape(shape)

    def __getitem__(self, name: str) -> Any:
        """Return the marginal posterior of one variable."""
        if name not in self.variables:
            raise build_key_error(name, self.variables)
        if states := self._variables[name].states:
            probabilities = np.bincount(self.states[name], self.weights, len(states))
            return Posterior(zip(states, probabilities.tolist(), strict=True))
        table = self.component_tables[self.continuous.index(name)].copy()
        table[:, WEIGHT] = self.weights
        return ContinuousPosterior(table)

    def given(self, states: Mapping[str, object]) -> MixedJoint:
        """Condition on states of some of the `discrete` variables.

        Args:
            states: The states by variable name.

        Returns:
            The conditional joint posterior.

        Raises:
            InvalidEvidence: If a name is not in `discrete`, or a state does not exist.
            ImpossibleEvidence: If `states` has probability zero.
        """
        if not isinstance(states, Mapping):
            raise InvalidEvidence(f"given takes a mapping from discrete variables to states, got {states!r}")
        is_selected = np.ones(len(self.weights), np.bool_)
        for name, state in states.items():
            if name not in self.discrete:
                raise ResultKeyError(f"{name!r} is not among the discrete variables of this joint distribution")
            is_selected &= self.states[name] == get_state_code(self._variables[name], state, ResultKeyError)
        if not is_selected.any():
            raise ImpossibleEvidence(f"{dict(states)} has probability zero under the evidence", list(states))
        selected_states = {name: codes[is_selected] for name, codes in self.states.items()}
        tables, covariances = self.component_tables[:, is_selected], self.covariances[is_selected]
        return MixedJoint(self.scope, tables, covariances, selected_states)

    def to_dict(self) -> dict[str, Any]:
        """Return `continuous`, `mean`, `covariance`, `discrete` with their states, and `table`, for JSON."""
        moments = {"mean": self.mean.tolist(), "covariance": self.covariance.tolist()}
        discrete = {name: list(self._variables[name].states) for name in self.discrete}
        return {"continuous": list(self.continuous), **moments, "discrete": discrete, "table": self.table.tolist()}

    def _get_header(self) -> Sequence[str]:
        discrete = (*self.discrete, "probability") if self.discrete else ()
        return (*discrete, "variable", "mean", *(f"cov {name}" for name in self.continuous))

    def _get_rows(self) -> Sequence[Sequence[object]]:
        rows: list[Sequence[object]] = []
        for codes in np.argwhere(self.table > 0).tolist():
            states = {name: self._variables[name].states[code] for name, code in zip(self.discrete, codes, strict=True)}
            labels = (*states.values(), float(self.table[tuple(codes)])) if states else ()
            conditional = self.given(states)
            moments = zip(self.continuous, conditional.mean.tolist(), conditional.covariance.tolist(), strict=True)
            rows += [(*labels, name, mean, *covariances) for name, mean, covariances in moments]
        return rows

    def _get_note(self) -> str:
        return f"A mixture of {format_number(len(self.weights))} components." if len(self.weights) > 1 else ""


def compute_discrete_joint(encoded: EncodedEvidence, indices: list[int]) -> FloatArray:
    """Return the joint posterior table of discrete variables under continuous evidence."""
    solve_or_raise(query := GaussianQuery(encoded, indices, is_joint=True))
    table = query.get_weights(0).reshape(encoded.network.tables.cardinalities[sorted(indices)])
    return table.transpose(np.argsort(np.argsort(indices)))


def compute_mixed_joint(encoded: EncodedEvidence, indices: list[int]) -> MixedJoint:
    """Return the joint posterior of variables of which at least one is continuous."""
    network, query = encoded.network, GaussianQuery(encoded, indices, is_joint=True)
    continuous = [index for index in indices if network.is_continuous[index]]
    query.layout.check_limits()
    (block,) = query.layout.target_blocks
    shape = (block.state_count, len(continuous), len(continuous))
    check_table_size("the joint distribution", shape, "request fewer variables")
    solve_or_raise(query)
    slots = [query.layout.target_slots[index][1] for index in continuous]
    query.compute_posteriors(continuous)
    components = np.array(list(map(query.compute_components, continuous)))
    nonzero = np.flatnonzero(components[0, :, WEIGHT])
    components = components[:, nonzero]
    outputs = query.get_block_outputs(query.solve_conditioned(np.array(continuous)), 0)
    covariances = outputs[nonzero][:, slots, FIRST_COVARIANCE:]
    # Each covariance is computed twice. The copy from the variable with less variance is more precise.
    variances = covariances.diagonal(axis1=1, axis2=2)
    ranks = variances.argsort(axis=1).argsort(axis=1)
    covariances = np.where(ranks[:, None, :] < ranks[:, :, None], covariances, covariances.transpose(0, 2, 1))
    if components[:, :, LOADING].any():
        coefficients = components[:, :, LOADING].T
        unit_variances = compute_truncated_moments(components[0, :, TILT:].copy())[:, 2]
        covariances += unit_variances[:, None, None] * coefficients[:, :, None] * coefficients[:, None, :]
    codes = np.unravel_index(nonzero, network.tables.cardinalities[list(block.scope)].tolist()) if block.scope else ()
    states = {network.names[index]: state_codes for index, state_codes in zip(block.scope, codes, strict=True)}
    return MixedJoint(tuple(network.variables[index] for index in indices), components, covariances, states)

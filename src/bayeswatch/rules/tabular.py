"""Rules that give a full CPT: as numbers, from a test's sensitivity and specificity, or from a function."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidNetwork
from bayeswatch.formatting import format_percent
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.categorical import TabularCPD
from bayeswatch.model.node import Node
from bayeswatch.model.state_order import is_normal_first
from bayeswatch.model.variable import fold_text
from bayeswatch.rules import arguments
from bayeswatch.rules.arguments import Conditions, read_distribution, read_float, read_parents, read_states
from bayeswatch.rules.base import DiscreteRule, Rule, RuleContext
from bayeswatch.rules.positional import PositionalRule, describe_reversed_states


@dataclass(frozen=True, eq=False)
class TableRule(DiscreteRule):
    rows: FloatArray | dict[Any, Any]
    counts: FloatArray | None = None
    cell_counts: FloatArray | None = None

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        if not isinstance(self.rows, dict):
            return context.wrap_table(self.rows)
        cpt = context.allocate_table()
        for codes, key, row in context.iter_labelled_rows(self.rows, context.parents):
            cpt[codes] = read_row(context, row, f"the row {key!r}")
        return context.wrap_table(cpt)

    def attach_to_node(self, node: Node) -> Node:
        if self.counts is None:
            return node
        return replace(node, distribution=TabularCPD(node.distribution.factors[0].table, self.counts, self.cell_counts))


def read_row(context: RuleContext, raw_row: Any, subject: str) -> FloatArray:
    """Return a CPT row from a list in state order, or from a mapping whose omitted states have probability 0.

    An invalid row adds an error about `subject` to `context`, and gives a uniform row.
    """
    state_count = len(context.variable.states)
    raw_row = raw_row.to_dict() if hasattr(raw_row, "iloc") else raw_row
    try:
        if isinstance(raw_row, Mapping):
            row = np.zeros(state_count)
            for state, probability in zip(*read_distribution(raw_row, subject), strict=True):
                if (code := context.encode_state(context.variable, state)) is None:
                    return np.full(state_count, 1 / state_count)
                row[code] = probability
            return row
        row = np.array(raw_row, dtype=np.float64)
        if row.shape == (state_count,):
            return row
    except TypeError, ValueError:
        pass
    context.add_error(f"{subject} must hold {state_count} probabilities, one per state, got {raw_row!r}")
    return np.full(state_count, 1 / state_count)


def prior(probabilities: Mapping[Any, float]) -> Rule:
    """Define a discrete variable without parents.

    Args:
        probabilities: `{state: probability}`, in the order of the states.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `probabilities` does not map states to numbers.
    """
    states, values = read_distribution(probabilities, "a prior")
    return TableRule(states, (), np.array(values, dtype=np.float64))


def table(states: Iterable[Any], parents: str | Iterable[str], rows: Any, counts: Any = None) -> Rule:
    """Define a discrete variable by its conditional probability table (CPT).

    Args:
        states: The variable's states.
        parents: The names of its parents, in the order of the CPT's axes.
        rows: An array shaped `(*parent states, states)`, or `{(parent states…): probabilities}`. A pandas frame is
            aligned by its labels, with the parents' states in the index and a column per state.
        counts: The equivalent sample size of each row, shaped `(*parent states,)`, from which `update` continues.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `rows` or `counts` is ragged or not numeric, or `states` or `parents` is not an ordered list.
    """
    try:
        row_counts = None if counts is None else np.array(counts, dtype=np.float64)
        if hasattr(rows, "iloc"):
            rows = rows.to_dict("index") if rows.ndim == 2 else {(): rows}
        values = dict(rows) if isinstance(rows, Mapping) else np.array(rows, dtype=np.float64)
    except TypeError, ValueError:
        requirement = "numbers in lists of equal length, or map parent states to probabilities"
        raise InvalidNetwork(f"the rows of a table must be {requirement}") from None
    return TableRule(read_states(states), read_parents(parents), values, row_counts)


@dataclass(frozen=True, eq=False)
class DiagnosticTestRule(PositionalRule):
    condition: Conditions
    sensitivity: float
    specificity: float

    def find_order_errors(self, context: RuleContext) -> Iterator[str]:
        if len(self.states) == 2 and (is_normal_first(self.states) or fold_text(self.states[0]) in {"negative", "neg"}):
            yield describe_reversed_states(self.states, "the positive result of the test")

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        checks = [
            context.validate_state_count(2, "a test is positive or negative"),
            context.validate_probability(self.sensitivity, "the sensitivity"),
            context.validate_probability(self.specificity, "the specificity"),
        ]
        if len(context.parents) != 1:
            context.add_error(f"a test is for a condition on one variable, got {len(context.parents)}")
            return ()
        has_condition = context.build_state_mask(context.parents[0], self.condition[self.parents[0]])[:, None]
        sensitivity, specificity = self.sensitivity, self.specificity
        rows = np.where(has_condition, [sensitivity, 1 - sensitivity], [1 - specificity, specificity])
        return context.wrap_table(rows.clip(0, 1)) if all(checks) else ()

    def format_description(self, context: RuleContext) -> str:
        condition = arguments.describe_condition(self.parents[0], self.condition[self.parents[0]])
        sensitivity, specificity = format_percent(self.sensitivity), format_percent(self.specificity)
        return (
            f"{context.name} is {self.states[0]} in {sensitivity} of cases where {condition} (its sensitivity), "
            f"and {self.states[1]} in {specificity} of the others (its specificity)."
        )


def diagnostic_test(
    condition: Mapping[str, Any],
    sensitivity: float,
    specificity: float,
    states: Iterable[Any],
    *,
    by_position: bool = False,
) -> Rule:
    """Define the binary result of a test by its sensitivity and specificity.

    Args:
        condition: `{variable: states}`, for the one variable that is tested and the states that count as present.
        sensitivity: P(positive result | condition present).
        specificity: P(negative result | condition absent).
        states: The positive result, then the negative one.
        by_position: Confirm the order of `states` if the first is named negative or normal, which is otherwise an
            error in `build`.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `condition` is not a mapping, `states` is not an ordered list, or an accuracy is not a number.
    """
    conditions = arguments.read_conditions(condition)
    accuracies = read_float(sensitivity, "sensitivity"), read_float(specificity, "specificity")
    return DiagnosticTestRule(read_states(states), tuple(conditions), conditions, *accuracies, by_position=by_position)


@dataclass(frozen=True, eq=False)
class FunctionRule(DiscreteRule):
    compute: Callable[..., Any]

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        cpt, initial_error_count = context.allocate_table(), len(context.errors.messages)
        rows = cpt.reshape(-1, cpt.shape[-1])
        for row, states in zip(rows, product(*(parent.states for parent in context.parents)), strict=True):
            try:
                outcome = self.compute(*states)
            except Exception as error:
                context.add_error(f"its function failed for {states!r}: {error!r}")
            else:
                row[:] = read_row(context, outcome if isinstance(outcome, Mapping) else {str(outcome): 1}, "its result")
            if len(context.errors.messages) > initial_error_count:
                return ()
        return context.wrap_table(cpt)

    def attach_to_node(self, node: Node) -> Node:
        return node


def function(states: Iterable[Any], parents: str | Iterable[str], compute: Callable[..., Any]) -> Rule:
    """Define a discrete variable by a Python function of its parents' states.

    `build` calls the function once per configuration of the parents. The network stores the CPT, not the function.

    Args:
        states: The variable's states.
        parents: The names of its parents.
        compute: Takes each parent's state, in order, and returns a state or `{state: probability}`.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `compute` is not callable, or `states` or `parents` is not an ordered list.
    """
    if not callable(compute):
        raise InvalidNetwork(f"compute, which follows states and parents, must be a function, got {compute!r}")
    return FunctionRule(read_states(states), read_parents(parents), compute)

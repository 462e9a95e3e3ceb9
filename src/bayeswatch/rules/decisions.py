"""The rules for the decision and utility nodes of an influence diagram."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidNetwork
from bayeswatch.model.distributions.influence_diagram import DecisionChoice, UtilityTable
from bayeswatch.model.node import Node
from bayeswatch.model.validation import check_table_size, find_duplicates
from bayeswatch.rules.arguments import read_float, read_parents, read_states
from bayeswatch.rules.base import Rule, RuleContext


@dataclass(frozen=True, eq=False)
class DecisionRule(Rule):
    def build_node(self, context: RuleContext) -> Node:
        return Node(context.variable, self.parents, DecisionChoice())


@dataclass(frozen=True, eq=False)
class UtilityRule(Rule):
    values: FloatArray | dict[Any, float]

    def build_node(self, context: RuleContext) -> Node:
        if not isinstance(self.values, dict):
            return Node(context.variable, self.parents, UtilityTable(self.values))
        shape = context.shape[:-1]
        check_table_size(f"the utilities of {context.name!r}", shape)
        utilities = np.full(shape, np.nan)
        for codes, _, value in context.iter_labelled_rows(self.values, context.parents) if all(shape) else ():
            utilities[codes] = value
        return Node(context.variable, self.parents, UtilityTable(utilities))


def decision(states: Iterable[Any], sees: str | Iterable[str] = ()) -> Rule:
    """Define a decision node of an influence diagram.

    Args:
        states: The options.
        sees: The variables that are observed before the decision (its information arcs). Everything that earlier
            decisions observed is also available (no forgetting).

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `states` or `sees` is not an ordered list.
    """
    return DecisionRule(read_states(states), read_parents(sees))


def utility(parents: str | Iterable[str], values: Any) -> Rule:
    """Define a utility node of an influence diagram.

    Args:
        parents: The discrete variables and decisions on which the utility depends.
        values: An array shaped `(*parent states,)`, or `{(parent states…): value}`. Mappings may be nested, one level
            per parent. A pandas series or frame is aligned by its labels, row labels first.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `values` is ragged or not numeric, or repeats a configuration of the parents.
    """
    if hasattr(values, "items"):
        pairs = list(_flatten_labelled_values(values.T if hasattr(values, "columns") else values))
        by_states = {key: read_float(value, f"the utility of {key!r}") for key, value in pairs}
        if len(by_states) < len(pairs):
            raise InvalidNetwork(f"the utility of {find_duplicates([key for key, _ in pairs])[0]!r} is given twice")
        return UtilityRule((), read_parents(parents), by_states)
    parent_names = read_parents(parents)
    try:
        return UtilityRule((), parent_names, np.array(values, dtype=np.float64))
    except TypeError, ValueError:
        message = "the values of a utility must be numbers in lists of equal length, or map parent states to numbers"
        raise InvalidNetwork(message) from None


def _flatten_labelled_values(values: Any, outer_states: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
    for key, value in values.items():
        states = (*outer_states, *key) if isinstance(key, tuple) else (*outer_states, key)
        if hasattr(value, "items") and len(states) < limits.MAX_TABLE_AXES:
            yield from _flatten_labelled_values(value, states)
        else:
            yield states if outer_states else key, value

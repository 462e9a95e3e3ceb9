"""Deterministic rules over conditions on the parents: OR, AND and a decision list."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from bayeswatch.array_types import BoolArray
from bayeswatch.model.distributions.base import Factor
from bayeswatch.rules.arguments import Conditions, describe_condition, read_conditions, read_states
from bayeswatch.rules.base import DiscreteRule, Rule, RuleContext
from bayeswatch.rules.factor_chains import build_first_match_chain, link_parent_steps


@dataclass(frozen=True, eq=False)
class LogicRule(DiscreteRule):
    conditions: Conditions
    rule_name: ClassVar[str]

    @classmethod
    def from_arguments(cls, conditions: Mapping[str, Any], states: Iterable[Any]) -> Self:
        parsed = read_conditions(conditions)
        return cls(read_states(states), tuple(parsed), parsed)

    def _build_masks(self, context: RuleContext) -> list[BoolArray]:
        if not context.parents:
            context.add_error(f"{self.rule_name} needs at least one condition")
        return list(map(context.build_state_mask, context.parents, self.conditions.values(), strict=True))


class _BinaryLogicRule(LogicRule):
    conjunction: ClassVar[str]
    is_negated: ClassVar[bool]
    """Whether the conditions and the result are negated, which turns OR into AND by De Morgan's law."""

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        masks = [mask ^ self.is_negated for mask in self._build_masks(context)]
        if not (context.validate_state_count(2, f"{self.rule_name} either holds or does not") and masks):
            return ()
        *steps, last = build_first_match_chain(masks, [0] * len(masks), 2)
        return link_parent_steps([*steps, last[..., ::-1] if self.is_negated else last])

    def format_description(self, context: RuleContext) -> str:
        conditions = f", {self.conjunction} ".join(describe_condition(*item) for item in self.conditions.items())
        return f"{context.name} is {self.states[0]} if {conditions}; otherwise it is {self.states[1]}."


class AnyOfRule(_BinaryLogicRule):
    rule_name, conjunction, is_negated = "any_of", "or if", False


class AllOfRule(_BinaryLogicRule):
    rule_name, conjunction, is_negated = "all_of", "and", True


class IfThenElseRule(LogicRule):
    rule_name = "if_then_else"

    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        masks, reason = self._build_masks(context), "if_then_else has a state per condition and one for else"
        if not (context.validate_state_count(len(masks) + 1, reason) and masks):
            return ()
        return link_parent_steps(build_first_match_chain(masks, range(len(masks)), len(masks) + 1))

    def format_description(self, context: RuleContext) -> str:
        cases = zip(self.states, self.conditions.items(), strict=False)
        branches = "; else ".join(f"{state} if {describe_condition(*condition)}" for state, condition in cases)
        return f"{context.name} is {branches}; otherwise it is {self.states[-1]}."


def any_of(conditions: Mapping[str, Any], states: Iterable[Any]) -> Rule:
    """Define a binary variable as the logical OR of conditions on its parents.

    Args:
        conditions: For each parent, the state or states in which its condition holds.
        states: The two states. The first is taken if any condition holds.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `conditions` is not a mapping, or `states` is not an ordered list.
    """
    return AnyOfRule.from_arguments(conditions, states)


def all_of(conditions: Mapping[str, Any], states: Iterable[Any]) -> Rule:
    """Define a binary variable as the logical AND of conditions on its parents.

    Args:
        conditions: For each parent, the state or states in which its condition holds.
        states: The two states. The first is taken if every condition holds.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `conditions` is not a mapping, or `states` is not an ordered list.
    """
    return AllOfRule.from_arguments(conditions, states)


def if_then_else(conditions: Mapping[str, Any], states: Iterable[Any]) -> Rule:
    """Define a variable by the first of several conditions on its parents that holds.

    Args:
        conditions: For each parent, in order of priority, the state or states in which its condition holds.
        states: One state per condition, and a last one that is taken if no condition holds.

    Returns:
        A rule for `build`.

    Raises:
        InvalidNetwork: `conditions` is not a mapping, or `states` is not an ordered list.
    """
    return IfThenElseRule.from_arguments(conditions, states)

"""The base of rules that interpret states by their index, which checks that the state names agree."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from bayeswatch.errors import format_names
from bayeswatch.model.node import Node
from bayeswatch.rules.base import DiscreteRule, RuleContext


@dataclass(frozen=True, eq=False)
class PositionalRule(DiscreteRule):
    by_position: bool = field(default=False, kw_only=True)
    """Whether the author has confirmed the state order, whatever the state names suggest."""

    @abstractmethod
    def find_order_errors(self, context: RuleContext) -> Iterator[str]:
        """Yield a message, with a hint, for each variable whose state order is ambiguous."""

    def build_node(self, context: RuleContext) -> Node:
        errors = list(self.find_order_errors(context)) if all(context.shape) else []
        if not self.by_position:
            for error in errors:
                context.add_error(f"{error}, or set by_position to true if that order is intended")
        elif not errors:
            # An unnecessary confirmation is dropped, so that it cannot suppress an error after a later edit.
            return replace(self, by_position=False).build_node(context)
        return super().build_node(context)


def describe_reversed_states(states: Sequence[str], meaning: str) -> str:
    """Return the error for a first state that has `meaning` in the rule, although its name suggests the opposite."""
    return f"its first state, {states[0]!r}, is {meaning}; list the states as {format_names(states[::-1])}"

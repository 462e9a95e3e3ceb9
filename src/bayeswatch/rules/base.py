"""The base classes of rules, and the context in which a rule builds its node."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.categorical import TabularCPD
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import ENTRY_TOLERANCE, ValidationErrors, check_table_size
from bayeswatch.model.variable import Variable

# Within both limits, a chain of factors is contracted into one CPT, which is faster to query.
_MAX_DENSE_CELLS = 4096
_MAX_DENSE_PARENTS = 16


@dataclass(frozen=True)
class RuleContext:
    """The variable that a rule defines, its parents, and the collector of validation errors."""

    variable: Variable
    parents: tuple[Variable, ...]
    errors: ValidationErrors = field(default_factory=ValidationErrors)

    @classmethod
    def from_network(cls, net: Network, name: str) -> Self:
        return cls(net.node(name).variable, tuple(net.node(parent).variable for parent in net.parents(name)))

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the CPT: `(*parent states, states)`."""
        return tuple(len(variable.states) for variable in (*self.parents, self.variable))

    def add_error(self, message: str) -> None:
        self.errors.add(f"the rule of {self.name!r}: {message}")

    def encode_state(self, variable: Variable, state: object) -> int | None:
        """Return the code of `state`, or record an error and return None."""
        code = variable.find_code(state)
        if code is None:
            self.add_error(variable.describe_unknown_state(state, self.errors.includes_hints))
        return code

    def build_state_mask(self, parent: Variable, states: Sequence[str]) -> BoolArray:
        """Return a mask over the states of `parent` that is true for `states`."""
        if not states:
            self.add_error(f"it lists no state of {parent.name!r}")
        mask = np.zeros(len(parent.states), np.bool_)
        mask[[code for state in states if (code := self.encode_state(parent, state)) is not None]] = True
        return mask

    def iter_labelled_rows(self, rows: Mapping[Any, Any], parents: Sequence[Variable]) -> Iterator[tuple[Any, ...]]:
        """Yield the codes, key and value of each item of `{(parent states…): value}`. An invalid key is an error."""
        visited = set()
        for key, row in rows.items():
            states = key if isinstance(key, tuple) else (key,)
            if len(states) != len(parents):
                self.add_error(f"the row {key!r} must name one state for each of its {len(parents)} parents")
                continue
            codes = tuple(map(self.encode_state, parents, states, strict=True))
            if codes in visited:
                self.add_error(f"the row {key!r} is given twice")
            if None not in codes:
                visited.add(codes)
                yield codes, key, row

    def validate_state_count(self, count: int, reason: str) -> bool:
        if len(self.variable.states) != count:
            self.add_error(f"{reason}, so it needs {count} states, got {len(self.variable.states)}")
        return len(self.variable.states) == count

    def validate_probability(self, value: float, subject: str) -> bool:
        """Return whether `value` is in [0, 1] up to rounding error, which the caller clips. Otherwise add an error."""
        if not (is_valid := -ENTRY_TOLERANCE <= value <= 1 + ENTRY_TOLERANCE):
            self.add_error(f"{subject} is {value:g}, but must be from 0 to 1")
        return is_valid

    def allocate_table(self) -> FloatArray:
        """Return a CPT filled with NaN, which marks its rows as missing."""
        check_table_size(f"the table of {self.name!r}", self.shape)
        return np.full(self.shape, np.nan)

    def wrap_table(self, table: FloatArray) -> tuple[Factor, ...]:
        return (Factor(tuple(range(len(self.parents))), table),)


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """The definition of one variable's distribution, which `build` turns into a node.

    Rules come from functions such as `prior`, `table`, `normal` and `dependency`, and from `rules_of`.

    Attributes:
        states: The variable's states. Empty for a continuous variable or a utility.
        parents: The names of its parents.
        source: For a rule from `rules_of`, the annotations of its network and the name of its variable there.
    """

    states: tuple[str, ...]
    parents: tuple[str, ...]
    source: Any = field(default=None, kw_only=True, repr=False)

    @abstractmethod
    def build_node(self, context: RuleContext) -> Node:
        """Build the variable's node. `build` calls this once per rule.

        Args:
            context: The variable, its parents, and the collector to which validation errors are added.

        Returns:
            The node, which may lack its distribution if an error was added.
        """

    def format_description(self, context: RuleContext) -> str | None:
        """Describe the rule in English, for `describe`.

        Args:
            context: The variable and its parents.

        Returns:
            The sentences, or None to use the description that the node's distribution gives of itself.
        """
        return None


@dataclass(frozen=True, eq=False)
class DiscreteRule(Rule):
    """A rule for a discrete variable with discrete parents."""

    @abstractmethod
    def build_factors(self, context: RuleContext) -> tuple[Factor, ...]:
        """Return the CPD as a chain of factors, which may be empty if an error was added to `context`."""

    def build_node(self, context: RuleContext) -> Node:
        if not self.states:
            context.errors.add(f"{context.name!r} has 0 states; it needs at least 1")
        if not all(context.shape):  # The network's own validation reports a parent without states.
            return Node(context.variable, self.parents)
        factors = self.build_factors(context)
        node = self.attach_to_node(Node.from_factors(context.variable, self.parents, factors))
        is_small = len(self.parents) <= _MAX_DENSE_PARENTS and math.prod(context.shape) <= _MAX_DENSE_CELLS
        if len(factors) > 1 and is_small:
            return replace(node, distribution=TabularCPD(node.to_table(context.shape)))
        return node

    def attach_to_node(self, node: Node) -> Node:
        """Return `node` with whatever `rules_of` needs to recover this rule."""
        return replace(node, rule=self)

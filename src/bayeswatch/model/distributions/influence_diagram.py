"""The two kinds of node that make a network an influence diagram."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayeswatch.array_types import FloatArray, copy_read_only
from bayeswatch.formatting import format_number, join_words
from bayeswatch.model.distributions.base import Distribution, NodeKind
from bayeswatch.model.distributions.descriptions import describe_rows
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.validation import ValidationErrors, format_row_label
from bayeswatch.model.variable import Variable


class DecisionChoice(Distribution):
    """A choice among the variable's states. Its parents are its information arcs."""

    family, kind = "decision", NodeKind.DECISION

    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        return self

    def describe(self, variable: Variable, parents: Sequence[Variable]) -> str:
        information = f", made knowing {join_words([parent.name for parent in parents])}" if parents else ""
        return f"{variable.name} is a choice of {join_words(variable.states, 'or')}{information}."


@dataclass(frozen=True, eq=False)
class UtilityTable(Distribution):
    """A utility for each configuration of the parents."""

    family, kind = "utility", NodeKind.UTILITY
    values: FloatArray
    """Shaped `(*parent states,)`."""

    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        values, name = copy_read_only(self.values), variable.name
        if values.shape != (shape := tuple(len(parent.states) for parent in parents)):
            errors.add(f"the utilities of {name!r} have shape {values.shape}, but its parents need {shape}")
        elif len(invalid_rows := np.flatnonzero(~np.isfinite(values))):
            location = f" for {format_row_label(parents, int(invalid_rows[0]))}" if parents else ""
            errors.add(f"the utility {name!r}{location} is missing or not a finite number")
        return type(self)(values)

    def describe(self, variable: Variable, parents: Sequence[Variable]) -> str:
        values = map(format_number, self.values.flat)
        if not parents:
            return f"{variable.name} is a utility of {next(values)}."
        names = join_words([parent.name for parent in parents])
        return describe_rows(f"{variable.name} is a utility that depends on {names}:", parents, values)

    def to_gaussian(self) -> LinearGaussian:
        """Return the utility as a continuous variable with zero variance, which is how the engine takes it."""
        return LinearGaussian(self.values, np.zeros((*self.values.shape, 0)), np.zeros(self.values.shape))

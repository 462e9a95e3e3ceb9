"""A variable with its parents and its distribution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bayeswatch.array_types import FloatArray
from bayeswatch.model.distributions.base import Distribution, Factor, MissingDistribution, NodeKind
from bayeswatch.model.distributions.categorical import FactorisedCPD, TabularCPD
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.validation import check_table_size
from bayeswatch.model.variable import Variable

_MISSING = MissingDistribution()


@dataclass(frozen=True, eq=False)
class Node:
    """One node of a network, as `Network.node` returns it."""

    variable: Variable
    parents: tuple[str, ...]
    """In the order of the distribution's axes."""
    distribution: Distribution = _MISSING
    """A reader or rule leaves it out after recording an error."""
    rule: object = None
    """The rule from which the distribution was built, if the distribution alone cannot give that rule back."""

    @classmethod
    def from_table(cls, variable: Variable, parents: Sequence[str], table: FloatArray, rule: object = None) -> Self:
        """Return a node with a CPT, shaped `(*parent states, states)`."""
        return cls(variable, tuple(parents), TabularCPD(table), rule)

    @classmethod
    def from_factors(cls, variable: Variable, parents: Sequence[str], factors: Sequence[Factor]) -> Self:
        """Return a node with a chain of factors, a CPT if there is one factor, or no distribution if there are none."""
        if len(factors) == 1:
            return cls.from_table(variable, parents, factors[0].table)
        return cls(variable, tuple(parents), FactorisedCPD(tuple(factors)) if factors else _MISSING)

    @property
    def kind(self) -> NodeKind:
        """One of "discrete", "continuous", "decision" and "utility"."""
        return self.distribution.kind

    @property
    def gaussian(self) -> LinearGaussian | None:
        """The distribution of a continuous variable, with its `moments` if it was fitted."""
        return self.distribution if isinstance(self.distribution, LinearGaussian) else None

    @property
    def counts(self) -> FloatArray | None:
        """For a fitted CPT, each row's total count including pseudocounts, shaped `(*parent states,)`."""
        return self.distribution.counts if isinstance(self.distribution, TabularCPD) else None

    @property
    def cell_counts(self) -> FloatArray | None:
        """For a CPT fitted by hierarchical back-off, the observed count of each cell."""
        return self.distribution.cell_counts if isinstance(self.distribution, TabularCPD) else None

    def to_table(self, shape: Sequence[int]) -> FloatArray:
        """Return the CPT of a discrete node, whose `shape` is `(*parent states, states)`, or raise `TooComplex`."""
        assert isinstance(self.distribution, DiscreteCPD)
        if len(self.distribution.factors) > 1:
            check_table_size(f"the table of {self.variable.name!r}", shape)
        return self.distribution.to_table(len(self.parents))

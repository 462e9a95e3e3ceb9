"""Discrete CPDs that are given as tables: one CPT, or a chain of factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayeswatch.array_types import FloatArray, copy_read_only
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.model.validation import ValidationErrors, validate_cpt
from bayeswatch.model.variable import Variable

MIN_ROW_COUNT = 1e-200
"""Below this total, which forgetting can reach, the ratios of a row's counts are lost to underflow."""


@dataclass(frozen=True, eq=False)
class TabularCPD(DiscreteCPD):
    """A conditional probability table (CPT)."""

    family = "table"
    table: FloatArray
    """Shaped `(*parent states, states)`."""
    counts: FloatArray | None = None
    """For a fitted table, each row's total count including pseudocounts, shaped `(*parent states,)`."""
    cell_counts: FloatArray | None = None
    """The observed count of each cell, without pseudocounts, if the table was estimated by hierarchical back-off."""

    @property
    def arrays(self) -> tuple[FloatArray, ...]:
        return (self.table,)

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (Factor.from_table(self.table),)

    @property
    def is_estimable(self) -> bool:
        return True

    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        table = validate_cpt(variable, parents, self.table, errors)
        counts = None if self.counts is None else copy_read_only(self.counts)
        if counts is not None and (counts.shape != table.shape[:-1] or not (np.isfinite(counts) & (counts >= 0)).all()):
            errors.add(f"the counts of {variable.name!r} must be one number >= 0 per row of its table")
        return type(self)(table, counts, self.cell_counts)

    def fit(self, name: str, prior: FloatArray, observed: FloatArray) -> Self:
        """Return the posterior mean under a Dirichlet distribution with the pseudocounts `prior`."""
        counts = prior + observed
        totals = counts.sum(axis=-1, keepdims=True)
        table = np.divide(counts, totals, out=self.table.copy(), where=totals > MIN_ROW_COUNT)
        return type(self)(table, totals[..., 0])


@dataclass(frozen=True, eq=False)
class FactorisedCPD(DiscreteCPD):
    """A chain of small factors over auxiliary variables (parent divorcing), for a CPT that would be too large."""

    family = "factorised"
    chain: tuple[Factor, ...]

    @property
    def arrays(self) -> tuple[FloatArray, ...]:
        return tuple(factor.table for factor in self.chain)

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self.chain

    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        """Return the CPD unchanged, since the rule that built the chain has validated its own parameters."""
        return self

"""The interface that every family of distribution implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum, auto
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import FloatArray, copy_read_only
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.model.variable import Variable

type Columns = Sequence[NDArray[Any]]
"""One array per parent, with an element per case: state codes for a discrete parent, values for a continuous one."""


class NodeKind(StrEnum):
    DISCRETE = auto()
    CONTINUOUS = auto()
    DECISION = auto()
    UTILITY = auto()


class Factor(NamedTuple):
    """A conditional table, shaped `(*input states, output states)`.

    `inputs` index the node's parents, followed by the outputs of its earlier factors.
    """

    inputs: tuple[int, ...]
    table: FloatArray

    @classmethod
    def from_table(cls, table: FloatArray) -> Self:
        """Return the factor of a CPT whose axes are all the parents, in order, and then the variable."""
        return cls(tuple(range(table.ndim - 1)), table)


@dataclass(frozen=True, eq=False)
class Distribution(ABC):
    """The parameters of one node. A family is a frozen dataclass, by default with one float array per field."""

    family: ClassVar[str]
    """The family's name, which is its key in a network file."""
    kind: ClassVar[NodeKind]

    @property
    def arrays(self) -> tuple[FloatArray, ...]:
        """The parameters that define the distribution. Networks are compared and sized by these."""
        return tuple(getattr(self, field.name) for field in fields(self))

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The engine's form of a discrete CPD, and empty for any other kind.

        The last factor outputs the variable, and earlier ones output auxiliary variables. A single factor is the CPT.
        """
        return ()

    @abstractmethod
    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        """Return an immutable copy, after adding to `errors` whatever does not fit `variable` and `parents`."""

    @abstractmethod
    def describe(self, variable: Variable, parents: Sequence[Variable]) -> str:
        """Return the distribution as English sentences."""

    def to_fields(self) -> dict[str, Any]:
        """Return the parameters as nested lists by field name. This is the file schema of a family without a rule."""
        return {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)}

    @classmethod
    def from_fields(cls, values: Mapping[str, Any]) -> Self:
        """Invert `to_fields`. Raises `TypeError` or `ValueError` for a missing, unknown or non-numeric field."""
        return cls(**{name: copy_read_only(value) for name, value in values.items()})


class CPD[Statistics](Distribution):
    """The conditional probability distribution of a chance variable.

    `Statistics` is the type of its sufficient statistics, which add up over disjoint sets of cases.
    """

    @abstractmethod
    def compute_log_density(self, parent_values: Columns, values: NDArray[Any]) -> FloatArray:
        """Return log P(value | parents) for each case: a log probability if discrete, a log density if continuous."""

    @abstractmethod
    def sample(self, parent_values: Columns, case_count: int, generator: np.random.Generator) -> NDArray[Any]:
        """Return a state code or a value for each case, drawn from P(variable | parents)."""

    @property
    def is_estimable(self) -> bool:
        """Whether learning replaces the parameters, by `fit`. Otherwise they are fixed."""
        return False

    def fit(self, name: str, prior: Statistics, observed: Statistics) -> Self:
        """Return the estimate from the statistics of the `prior` pseudo-observations and of the `observed` cases.

        Parameters about which neither says anything keep their values. `name` is the variable's, for error messages.
        """
        return self


class MissingDistribution(Distribution):
    """The placeholder for a distribution whose error is already recorded, so that validation can list the others."""

    kind = NodeKind.DISCRETE

    def validate(self, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors) -> Self:
        if not errors.messages:
            errors.add(f"{variable.name!r} has no table")
        return self

    def describe(self, variable: Variable, parents: Sequence[Variable]) -> str:
        return f"{variable.name} has no distribution."

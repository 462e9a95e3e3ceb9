"""The unvalidated content of another tool's file. A location is any integer that `NetworkSpec.get_line` accepts."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import FormatError, Message
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.base import NodeKind

type NameTuple = tuple[str, ...]

STATEFUL_KINDS = NodeKind.DISCRETE, NodeKind.DECISION
"""The kinds of node that have states."""
_VARIABLE_IN_MESSAGE = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|(?<=cycle: ).+?(?= → )""")


class AxisOrder(Enum):
    """The order of the axes of a flat table, from the slowest to the fastest."""

    STANDARD = auto()
    """The parents, then the child."""
    CHILD_SLOWEST = auto()
    """The child, then the parents."""
    PARENTS_REVERSED = auto()
    """The parents from last to first, then the child."""
    ALL_REVERSED = auto()
    """The child, then the parents from last to first."""


@dataclass
class VariableSpec:
    """The declaration of a variable."""

    name: str
    states: NameTuple
    location: int
    kind: NodeKind = NodeKind.DISCRETE
    edges: tuple[float, ...] | None = None
    label: Label = field(default_factory=Label)
    is_temporal: bool = False
    """Whether it has a value in each time slice of a dynamic network."""
    outcome: str | None = None
    """The declared outcome state, which only the metadata of bayeswatch records."""

    def build_default_distribution(self, parents: Sequence[str] = ()) -> DistributionSpec:
        """Return what tools assume for a node without parameters: uniform, zero utility, or standard normal."""
        if self.kind == NodeKind.CONTINUOUS:
            return DistributionSpec(self.name, (), self.location, gaussian_rows=np.array([[0.0, 1.0]]))
        row = [0.0] if self.kind == NodeKind.UTILITY else [1 / len(self.states) for _ in self.states]
        return DistributionSpec(self.name, parents, self.location, default_row=row)


@dataclass
class DistributionSpec:
    """A variable's parents, and its CPD or utilities in one of the forms that files use. A decision has neither."""

    name: str
    parents: Sequence[str]
    location: int
    values: FloatArray | None = None
    """The full table, in `axis_order`."""
    axis_order: AxisOrder = AxisOrder.STANDARD
    rows: list[tuple[NameTuple, Sequence[float], int]] = field(default_factory=list)
    """The parent states, the probabilities and the location of each labelled row."""
    default_row: Sequence[float] | None = None
    """The row for the parent configurations that `rows` omits."""
    result_codes: Sequence[int] | None = None
    """For a deterministic node, the index of the state that has probability 1 in each row."""
    gaussian_rows: FloatArray | None = None
    """A row per configuration of the discrete parents: intercept, standard deviation, and a slope for every parent."""
    strengths: Sequence[int] | None = None
    """For a noisy-MAX, each parent's states in the order in which `values` has their effects. The leak follows them."""
    counts: FloatArray | None = None
    """The sample count of each row, or one count for all rows."""
    lags: Sequence[int] = ()
    """In a dynamic network, the lag of each parent."""
    step: int | None = None
    """In a dynamic network, the initial time slice from which this applies, or None for the transition CPD."""


@dataclass
class NetworkSpec:
    """The declarations of one file, in its order."""

    get_line: Callable[[int], int]
    variables: list[VariableSpec] = field(default_factory=list)
    distributions: list[DistributionSpec] = field(default_factory=list)
    description: str = ""
    metadata: tuple[str, int] | None = None
    """The JSON text of `IdentifierEscaper.metadata`, and its location."""

    def format_message(self, location: int, message: str) -> str:
        return Message(t"line {self.get_line(location)}: {message}")

    def build_error(self, location: int, message: str) -> FormatError:
        return FormatError(self.format_message(location, message))

    def add_line_numbers(self, messages: Iterable[str]) -> Iterator[str]:
        """Prefix each of the model's `messages`, which have no line, with that of the first variable that it names."""
        locations = {variable.name: variable.location for variable in self.variables}
        locations |= {cpd.name: cpd.location for cpd in reversed(self.distributions)}
        locations |= {repr(name): location for name, location in locations.items()}
        for message in messages:
            match = None if message.startswith("line ") else _VARIABLE_IN_MESSAGE.search(message)
            yield self.format_message(locations[match[0]], message) if match and match[0] in locations else message

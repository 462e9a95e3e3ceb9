"""Prior knowledge about a graph, validated and converted to column indices."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.errors import InvalidEvidence, InvalidNetwork, Parameter, format_names
from bayeswatch.learning.datasets.dataset import BaseDataset, to_name_list
from bayeswatch.learning.scores.base import Parents
from bayeswatch.model.graph import Arc, Graph
from bayeswatch.model.validation import ValidationErrors, find_duplicates
from bayeswatch.model.variable import to_variable_name

type Tiers = Sequence[str | Iterable[str]]


class ArcConstraints:
    """Required and forbidden arcs, tiers and `max_parents`. No discrete column may have a continuous parent.

    An arc may not lead to an earlier tier. A variable in no tier is unconstrained.
    """

    def __init__(
        self, data: BaseDataset, require: Iterable[Arc], forbid: Iterable[Arc], tiers: Tiers | None, max_parents: int
    ) -> None:
        self.names, self._discrete_count = data.names, len(data.variables)
        self.column_count, self._has_several_states = len(self.names), data.cardinalities > 1
        self.max_parents, self._tiers = max_parents, _assign_tiers(data, tiers)
        self._forbidden_parents, self._forbidden_children = (defaultdict[int, set[int]](set) for _ in range(2))
        for parent, child in to_index_arcs(data, forbid):
            self._forbidden_parents[child].add(parent)
            self._forbidden_children[parent].add(child)
        self.required_arcs = sorted(set(to_index_arcs(data, require)))
        self.required_parents: list[Parents] = [()] * self.column_count
        if self.required_arcs:
            self.required_parents = self.validate_arcs(self.required_arcs, "required")
        self._check_tiers_against_types()

    def find_violation(self, parent: int, child: int) -> str | None:
        """Return the reason why the arc `parent` → `child` is not allowed, or None if it is allowed."""
        if parent in self._forbidden_parents[child]:
            return "it is forbidden"
        if self._tiers[parent] > self._tiers[child]:
            return f"{self.names[parent]!r} is in a later tier than {self.names[child]!r}"
        if parent >= self._discrete_count > child:
            return f"a discrete variable cannot have a continuous parent; bin {self.names[parent]!r}"
        return None

    def get_parent_mask(self, child: int) -> BoolArray:
        """Return the mask of columns that may be parents of `child`. A column with a single state may not."""
        possible: BoolArray = ~(self._tiers > self._tiers[child])
        possible[[child, *self._forbidden_parents[child]]] = False
        possible[self._discrete_count :] &= child >= self._discrete_count
        possible[: self._discrete_count] &= self._has_several_states
        return possible

    def get_neighbour_mask(self, column: int) -> BoolArray:
        """Return the mask of columns that may be parents or children of `column`."""
        children: BoolArray = ~(self._tiers < self._tiers[column])
        children[[column, *self._forbidden_children[column]]] = False
        children[: self._discrete_count] &= column < self._discrete_count
        return children | self.get_parent_mask(column)

    def get_required_neighbours(self, column: int) -> set[int]:
        return {*self.required_parents[column], *(child for parent, child in self.required_arcs if parent == column)}

    def validate_arcs(self, arcs: Iterable[tuple[int, int]], origin: str) -> list[Parents]:
        """Return each column's parents under `arcs`, or raise InvalidNetwork for a violation or a cycle.

        `origin`, such as "required", describes the arcs in the error messages.
        """
        errors, names, parents = ValidationErrors(), self.names, [list[int]() for _ in self.names]
        for parent, child in sorted(set(arcs)):
            parents[child].append(parent)
            if violation := self.find_violation(parent, child):
                errors.add(f"the arc {names[parent]} → {names[child]} is {origin}, but {violation}")
        for child, child_parents in enumerate(parents):
            if len(child_parents) > self.max_parents:
                subject = f"the parents {format_names(names[parent] for parent in child_parents)} of {names[child]!r}"
                errors.add(t"{subject} are {origin}, but {Parameter('max_parents')} is {self.max_parents}")
        try:
            self.build_graph(parents)
        except InvalidNetwork as error:
            errors.messages += [f"among those that are {origin}, {message}" for message in error.faults]
        errors.raise_if_any()
        return [tuple(child_parents) for child_parents in parents]

    def build_graph(self, parents: Sequence[Sequence[int]], nodes: Sequence[str] | None = None) -> Graph:
        """Return the graph with these `parents`, in which the arcs that may not be reversed are fixed."""
        names, required = self.names, set(self.required_arcs)
        arcs = {(parent, child): (names[parent], names[child]) for child, row in enumerate(parents) for parent in row}
        fixed = [named for arc, named in arcs.items() if arc in required or self.find_violation(arc[1], arc[0])]
        return Graph(nodes or names, arcs.values(), fixed=fixed)

    def _check_tiers_against_types(self) -> None:
        """Reject a continuous column in a tier before a discrete one, since no search could find such an arc."""
        discrete_tiers, continuous_tiers = np.split(self._tiers, [self._discrete_count])
        if len(early := np.flatnonzero(continuous_tiers < np.nanmax(discrete_tiers, initial=-1))):
            names = format_names(self.names[self._discrete_count + index] for index in early)
            discrete = f"the discrete {self.names[np.nanargmax(discrete_tiers)]!r}, which can have no continuous parent"
            raise InvalidNetwork(f"the continuous {names} cannot be in a tier before {discrete}; bin {names}")


def validate_arc_list(arcs: object, parameter_name: str) -> tuple[Arc, ...]:
    """Return `arcs`, which may be an iterator or None, as a tuple of (parent, child) names."""
    if arcs is None:
        return ()
    pairs = []
    for arc in arcs if isinstance(arcs, Iterable) and not isinstance(arcs, str) else [arcs]:
        if not isinstance(arc, tuple | list | np.ndarray) or len(arc) != 2:
            raise InvalidEvidence(f"{parameter_name} must be a list of (parent, child) pairs, got the item {arc!r}")
        pairs.append((to_variable_name(arc[0]), to_variable_name(arc[1])))
    return tuple(pairs)


def to_index_arcs(data: BaseDataset, arcs: Iterable[Arc]) -> list[tuple[int, int]]:
    return [(data.get_column_index(parent), data.get_column_index(child)) for parent, child in arcs]


def _assign_tiers(data: BaseDataset, tiers: Tiers | None) -> FloatArray:
    """Return the tier index of each column. It is NaN, which compares as unordered, for a column in no tier."""
    if tiers is not None and (isinstance(tiers, str) or not isinstance(tiers, Sequence)):
        raise InvalidEvidence(f"tiers must be a list of lists of names, earliest first, got {tiers!r}")
    groups = [dict.fromkeys(map(to_variable_name, to_name_list(tier))) for tier in tiers or ()]
    if duplicates := find_duplicates(name for group in groups for name in group):
        raise InvalidNetwork(f"{format_names(duplicates)} cannot be in more than one tier")
    tier = np.full(len(data.names), np.nan)
    for tier_index, group in enumerate(groups):
        tier[[data.get_column_index(name) for name in group]] = tier_index
    return tier

"""Partitioning linear Gaussian equations into independent groups, each with its scope of discrete variables.

`HARD_EVIDENCE` marks a variable that every case observes, and `SOFT_EVIDENCE` one that some cases may observe.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bayeswatch.engine.factor_tables import FAMILY, HARD_EVIDENCE, INTERVENED, MARGINAL, SOFT_EVIDENCE, FlagArray
from bayeswatch.engine.gaussian.equations import GaussianEquations
from bayeswatch.model.traversal import find_reachable

# A wider scope exceeds the limits anyway, and tracking it along a chain would take quadratic time.
_MAX_TRACKED_SCOPE = 64

Scope = frozenset[int]
_NO_SCOPE = Scope()


class EquationGroup(NamedTuple):
    scope: tuple[int, ...]
    members: set[int]
    """The variables whose equations belong to the group."""
    targets: list[int]


class EquationPartition:
    """`evidence_groups` partition the equations that the evidence depends on. `target_groups` may overlap.

    Observed variables separate the graph, and connected components with the same scope share a group. With `is_joint`,
    one group has all continuous targets, and its scope includes the discrete targets.
    """

    def __init__(self, equations: GaussianEquations, flags: FlagArray, is_joint: bool) -> None:
        def find_flagged(flag: int) -> list[int]:
            return np.flatnonzero(flags & flag).tolist()

        self.equations, self.observed = equations, set(find_flagged(HARD_EVIDENCE))
        evidence = set(find_flagged(HARD_EVIDENCE | SOFT_EVIDENCE)).difference(find_flagged(INTERVENED))
        evidence_ancestors = self.find_ancestors(index for index in evidence if index in equations.ranks)
        self._component_of = self._find_components(evidence_ancestors)
        components = {id(component): component for component in self._component_of.values()}
        component_scopes = {key: Scope().union(*map(self.get_local_scope, value)) for key, value in components.items()}
        self.evidence_groups = [
            EquationGroup(scope, set().union(*map(components.__getitem__, keys)), [])
            for scope, keys in _group_by_scope(component_scopes)
        ]

        targets = [index for index in find_flagged(MARGINAL | FAMILY) if index in equations.ranks]
        # An observed target needs its equation only if its family is requested.
        solved = {index for index in targets if index not in self.observed or flags[index] & FAMILY}
        scopes = {index: component_scopes[id(component)] for index, component in self._component_of.items()}
        for index in sorted(self.find_ancestors(solved) - evidence_ancestors, key=equations.ranks.__getitem__):
            inherited = [scopes[parent] for parent in self.get_hidden_parents(index)]
            widest = max(inherited, key=len, default=Scope())
            is_too_wide = len(widest) > _MAX_TRACKED_SCOPE
            scopes[index] = widest if is_too_wide else self.get_local_scope(index).union(*inherited)
        target_scopes = {index: scopes[index] if index in solved else Scope() for index in targets}
        if is_joint:
            discrete_targets = Scope(index for index in find_flagged(MARGINAL) if index not in equations.ranks)
            groups = [(tuple(sorted(discrete_targets.union(*target_scopes.values()))), targets)]
        else:
            groups = _group_by_scope(target_scopes)
        self.target_groups = [
            EquationGroup(scope, self._find_required(solved.intersection(keys)), keys) for scope, keys in groups
        ]

    def get_hidden_parents(self, variable: int) -> Sequence[int]:
        parents, observed = self.equations.continuous_parents[variable], self.observed
        return parents if observed.isdisjoint(parents) else [parent for parent in parents if parent not in observed]

    def get_local_scope(self, variable: int) -> Scope:
        if not (parents := self.equations.discrete_parents[variable]):
            return _NO_SCOPE
        cardinalities = self.equations.cardinalities
        return Scope(parent for parent in parents if parent not in self.observed and cardinalities[parent] > 1)

    def find_ancestors(self, variables: Iterable[int]) -> set[int]:
        """Return `variables` and their ancestors along paths of hidden continuous variables."""
        return set(find_reachable(variables, self.get_hidden_parents))

    def _find_components(self, members: set[int]) -> dict[int, list[int]]:
        """Map each equation to its connected component under shared hidden variables (union by size)."""
        component_of = {index: [index] for index in sorted(members)}
        for index in component_of:
            for parent in self.get_hidden_parents(index):
                small, large = component_of[index], component_of[parent]
                if small is not large:
                    small, large = (small, large) if len(small) <= len(large) else (large, small)
                    large += small
                    for member in small:
                        component_of[member] = large
        return component_of

    def _find_required(self, targets: set[int]) -> set[int]:
        members = self.find_ancestors(targets)
        components = {id(component): component for index in members if (component := self._component_of.get(index))}
        return members.union(*components.values())


def _group_by_scope(scopes: dict[int, Scope]) -> list[tuple[tuple[int, ...], list[int]]]:
    keys: dict[Scope, list[int]] = {}
    for key, scope in scopes.items():
        keys.setdefault(scope, []).append(key)
    return sorted((tuple(sorted(scope)), members) for scope, members in keys.items())

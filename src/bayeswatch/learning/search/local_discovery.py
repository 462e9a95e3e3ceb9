"""Local structure discovery around one variable at a time: HITON-PC, MMPC and the Markov blanket."""

from bisect import insort
from collections.abc import Callable
from itertools import combinations

import numpy as np

from bayeswatch.learning.constraints import ArcConstraints
from bayeswatch.learning.search.pc import find_colliders
from bayeswatch.learning.search.separating_sets import SeparatingSetFinder
from bayeswatch.progress import report_progress

_MIN_WIDE_COLUMNS = 500
"""From this many columns on, a pass over the data is expensive, and `find_neighbours` skips some symmetry checks."""


class Neighbourhoods(dict[int, set[int]]):
    """The parents and children of each variable, computed on first access.

    HITON-PC admits candidates in order of their marginal association. With `max_min`, as in MMPC, the order is by their
    minimum association so far.
    """

    def __init__(self, finder: SeparatingSetFinder, constraints: ArcConstraints, max_min: bool = False) -> None:
        self._finder, self._constraints, self._max_min = finder, constraints, max_min
        self._candidate_cache: dict[int, list[int]] = {}

    def __missing__(self, x: int) -> set[int]:
        # The symmetry check removes descendants, which a one-sided search can mistake for neighbours.
        self[x] = {y for y in self._get_candidates(x) if x in self._get_candidates(y)}
        return self[x]

    def find_neighbours(self, x: int) -> set[int]:
        """Return the neighbours of `x`. In wide data, only possible indirect descendants get the symmetry check.

        Such a descendant depends on the child through which it descends, and that child is also a candidate.
        """
        if self._constraints.column_count < _MIN_WIDE_COLUMNS:
            return self[x]
        candidates, finder = self._get_candidates(x), self._finder

        def is_related(y: int) -> bool:
            others = [other for other in candidates if other != y]
            return bool(others and finder.measure_association(y, others)[0].min() <= finder.alpha / len(others))

        return {y for y in candidates if not is_related(y) or x in self._get_candidates(y)}

    def find_skeleton(self) -> list[set[int]]:
        adjacent = []
        with report_progress("Finding neighbours", self._constraints.column_count) as advance:
            for x in range(self._constraints.column_count):
                adjacent.append(self[x])
                advance(1)
        return adjacent

    def find_markov_blanket(self, x: int) -> set[int]:
        neighbours = self.find_neighbours(x)
        outer = {middle: self.find_neighbours(middle) - neighbours - {x} for middle in sorted(neighbours)}
        pairs = [(middle, y) for middle, ends in outer.items() for y in sorted(ends)]
        return neighbours.union(y for *_, y in find_colliders(x, pairs, self, self._finder, self._constraints))

    def _get_candidates(self, x: int) -> list[int]:
        if x not in self._candidate_cache:
            with report_progress(f"Testing around {self._constraints.names[x]}", None) as advance:
                self._candidate_cache[x] = self._grow_candidates(x, advance)
        return self._candidate_cache[x]

    def _grow_candidates(self, x: int, advance: Callable[[float], None]) -> list[int]:
        """Admit the variables that depend on `x` one at a time, and drop any that a subset of the members separates."""
        finder, required = self._finder, self._constraints.get_required_neighbours(x)
        others = np.flatnonzero(self._constraints.get_neighbour_mask(x))
        names, is_stepwise = self._constraints.names, False
        if not len(others):
            return []
        p, strength = finder.measure_association(x, others)
        # Ties are broken by name, so that the column order has no effect.
        ranked = sorted(np.flatnonzero(p <= finder.alpha), key=lambda i: (p[i], -strength[i], names[others[i]]))
        # The maximum p-value so far of each member or pending variable.
        max_p = dict(zip(others[ranked].tolist(), p[ranked].tolist(), strict=True))
        members, pending = list[int](), [*sorted(required), *(y for y in max_p if y not in required)]
        while pending:
            newest = pending.pop(0)
            if is_stepwise and newest not in required and finder.separate_stepwise(x, newest, members):
                continue
            # Every subset without `newest` has already been tested against all variables.
            for size in finder.get_set_sizes(len(members) + 1, min_size=1):
                if finder.needs_stepwise_search(len(members), size - 1):
                    is_stepwise = True
                    break
                removable = [y for y in (*members, *pending) if y not in required]
                sets = (tuple(sorted((*subset, newest))) for subset in combinations(members, size - 1))
                dependent = finder.filter_dependent(x, removable, sets)
                max_p.update({y: max(max_p[y], p) for y, p in dependent.items()})
                members = [y for y in members if y in dependent or y in required]
                pending = [y for y in pending if y in dependent or y in required]
            insort(members, newest, key=names.__getitem__)
            if self._max_min:
                pending.sort(key=lambda y: -1 if y in required else max_p[y])
            advance(1)
        for y in sorted({*members} - required, key=lambda y: (-max_p[y], names[y])) if is_stepwise else ():
            if finder.separate_stepwise(x, y, members):
                members.remove(y)
        return members

"""Cached local scores, and the score change of each single-parent move that the constraints allow."""

from itertools import starmap

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidData, format_names
from bayeswatch.learning.constraints import ArcConstraints
from bayeswatch.learning.scores.base import Parents, Scorer

_CACHE_BYTES = 2**27


class FamilyScores:
    """A scorer under constraints. `skeleton`, unless None, holds the only candidate parents of each column."""

    def __init__(self, scorer: Scorer, constraints: ArcConstraints, skeleton: list[set[int]] | None = None) -> None:
        self.column_count, self.required_parents = constraints.column_count, constraints.required_parents
        self._scorer, self._constraints = scorer, constraints
        self._candidates, self._initial_gains = [], np.full(self.column_count, -np.inf)
        for child in range(self.column_count):
            is_candidate = constraints.get_parent_mask(child)
            if skeleton is not None:
                is_candidate &= np.isin(np.arange(self.column_count), list(skeleton[child]))
            is_candidate[list(self.required_parents[child])] = False
            is_candidate[child] = True
            self._candidates.append(np.flatnonzero(is_candidate))
        self._cache: dict[tuple[int, Parents], tuple[float, FloatArray]] = {}
        # A custom score may be 0 for every family without parents, in which case only the gains show its scale.
        scores, gains = zip(*starmap(self.get_gains, enumerate(self.required_parents)), strict=True)
        self.tolerance: float = 1e-10 * (max(map(abs, scores)) or max(0, *map(np.max, gains)) or 1)
        """The difference between gains that counts as rounding error."""

    def get_gains(self, child: int, parents: Parents) -> tuple[float, FloatArray]:
        """Return the family's score, and the gain from toggling each column as a parent (-inf if not allowed)."""
        if (cached := self._cache.get((child, parents))) is not None:
            return cached
        others = self._candidates[child]
        if len(parents) >= self._constraints.max_parents:
            others = others[np.isin(others, (*parents, child))]
        gains = self._initial_gains.copy()
        gains[others] = self._scorer.toggled(child, parents, others)
        score, gains[child] = gains.item(child), -np.inf
        if score == -np.inf:
            name, *names = (self._constraints.names[column] for column in (child, *parents))
            raise InvalidData(f"the score rules out {name!r} with its initial parents [{format_names(names)}]")
        gains -= score
        if len(self._cache) * (8 * self.column_count + 300) > _CACHE_BYTES:
            self._cache.clear()
        self._cache[child, parents] = score, gains
        return score, gains

    def get_score(self, child: int, parents: Parents) -> float:
        return self.get_gains(child, parents)[0]

    def score_graph(self, graph: list[Parents]) -> float:
        return sum(self.get_score(child, parents) for child, parents in enumerate(graph))

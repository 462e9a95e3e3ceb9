"""Greedy parent selection among a set of columns: each step adds or removes the parent with the highest gain.

The steps are memoised in a grow-shrink tree of families, which kernels traverse. A kernel that reaches an unexpanded
link returns `~link`; the caller passes the link to `GrowShrinkTree.expand_link`, and calls the kernel again.
"""

from bisect import bisect

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.jit import kernel
from bayeswatch.learning.scores.base import Parents, toggle_parent
from bayeswatch.learning.search.bitset import set_bit
from bayeswatch.learning.search.family_scores import FamilyScores
from bayeswatch.learning.statistics.array_types import Array

type TreeArrays = tuple[Array, Array, Array]
"""The `scores` of the families, their three `bounds` in `links`, and `links`: (column, family after toggling it).

A family's links before its middle bound are its parents. The others are its steps: the best removal that raises the
score, or else all additions that do, best first. Family number `child` has only the required parents, and family number
`column_count` is the infeasible one, with score -inf.
"""


class GrowShrinkTree:
    """The `arrays` of the tree, and in `members` the child and the parents of each of its families."""

    def __init__(self, families: FamilyScores) -> None:
        self._families, self._link_ends = families, [0]
        self.column_count, self.tolerance = families.column_count, families.tolerance
        self.arrays: TreeArrays = np.empty(1024), np.empty((1024, 3), np.int64), np.empty((8192, 2), np.int32)
        self.members: list[tuple[int, Parents]] = []
        self._family_indices: dict[tuple[int, Parents], int] = {}
        for child, parents in enumerate(families.required_parents):
            self._add_family(child, parents, *families.get_gains(child, parents))
        self._add_family(-1, (), -np.inf, np.zeros(families.column_count))

    def expand_link(self, link: int) -> None:
        """Score the family to which `link` leads, and add it to the tree."""
        child, parents = self.members[bisect(self._link_ends, link) - 1]
        parents = toggle_parent(parents, self.arrays[2].item(link, 0))
        if (child, parents) not in self._family_indices:
            self._add_family(child, parents, *self._families.get_gains(child, parents))
        self.arrays[2][link, 1] = self._family_indices[child, parents]

    def select_parents_without(self, child: int, excluded: list[int]) -> tuple[float, Parents]:
        """Return the score and the parents that `child` selects among all columns except `excluded`."""
        positions, unused = np.zeros(self.column_count, np.int64), np.empty(self.column_count // 64 + 1, np.uint64)
        positions[excluded] = 1
        while (family := select_family(self.arrays, child, positions, 1, -1, unused)) < 0:
            self.expand_link(~family)
        return self.arrays[0][family], self.members[family][1]

    def _add_family(self, child: int, parents: Parents, score: float, gains: FloatArray) -> None:
        (scores, bounds, links), family, start = self.arrays, len(self.members), self._link_ends[-1]
        if family == len(scores):
            self.arrays = np.resize(scores, 2 * family), np.resize(bounds, (2 * family, 3)), links
        if start + len(gains) > len(links):
            self.arrays = *self.arrays[:2], np.resize(links, (2 * (start + len(gains)), 2))
        end = _write_family(self.arrays, family, start, np.array(parents, np.int64), score, gains, self.tolerance)
        self._link_ends.append(end)
        self._family_indices[child, parents] = family
        self.members.append((child, parents))


@kernel
def _write_family(
    tree: TreeArrays, family: int, start: int, parents: Array, score: float, gains: Array, min_gain: float
) -> int:
    """Write a family to `tree`, with its links from index `start`, and return the end of its links."""
    scores, bounds, links = tree
    middle = end = start + len(parents)
    for index in range(len(parents)):
        links[start + index, 0] = parents[index]
        if gains[parents[index]] > (min_gain if end == middle else gains[links[middle, 0]]):
            links[middle, 0], end = parents[index], middle + 1
    if end == middle:
        for other in range(len(gains)):
            if gains[other] > min_gain:
                slot, end = end, end + 1
                while slot > middle and gains[links[slot - 1, 0]] < gains[other]:
                    links[slot, 0] = links[slot - 1, 0]
                    slot -= 1
                links[slot, 0] = other
    for link in range(middle, end):
        links[link, 1] = -1
    scores[family], bounds[family, 0], bounds[family, 1], bounds[family, 2] = score, start, middle, end
    return end


@kernel
def select_family(tree: TreeArrays, child: int, positions: Array, cutoff: int, flipped: int, decisive: Array) -> int:
    """Return the family that `child` selects among the columns whose position is below `cutoff`.

    Column `flipped` counts as being on the opposite side of `cutoff`. The bitset `decisive` receives the columns that
    could change the selection by changing sides.
    """
    scores, bounds, links = tree
    for word in range(len(decisive)):
        decisive[word] = 0
    for required in links[bounds[child, 0] : bounds[child, 1], 0]:
        set_bit(decisive, required)
        if (positions[required] < cutoff) == (required == flipped):
            return len(positions)
    family = child
    while True:
        next_family = family
        for link in range(bounds[family, 1], bounds[family, 2]):
            other = links[link, 0]
            set_bit(decisive, other)
            if (positions[other] < cutoff) != (other == flipped):
                next_family = links[link, 1]
                if next_family < 0:
                    return ~link
                break
        # Among nearly collinear columns, rounding error can show a gain for both adding and removing a parent.
        if scores[next_family] <= scores[family]:
            return family
        family = next_family

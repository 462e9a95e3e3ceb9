"""Local search over variable orders, which moves each variable to the position with the highest graph score."""

from collections.abc import Sequence
from copy import copy
from enum import IntEnum

import numpy as np

from bayeswatch.jit import inner_kernel, kernel
from bayeswatch.learning.scores.base import Parents
from bayeswatch.learning.search.bitset import has_bit
from bayeswatch.learning.search.order.parent_selection import GrowShrinkTree, TreeArrays, select_family
from bayeswatch.learning.statistics.array_types import Array

_MAX_LOSSES = 2
"""A variable moves no further in one direction after this many transpositions that lower the score."""


class _Row(IntEnum):
    """The rows of the state table. A stale column must select its parents again, and a pending one must be moved."""

    POSITION, FAMILY, IS_STALE, IS_PENDING = range(4)


type _OrderState = tuple[Array, Array, Array]
"""The order; the state table, by column; and each column's decisive bitset, then two bitsets of scratch space."""


class VariableOrder:
    """A locally optimal order: each variable has selected its parents, and none can raise the score by moving.

    Columns that `order` omits precede all others, and have only their required parents.
    """

    def __init__(self, tree: GrowShrinkTree, order: Sequence[int], rng: np.random.Generator) -> None:
        self._tree, self._rng, column_count = tree, rng, tree.column_count
        self._table = np.zeros((4, column_count), np.int64)
        self._decisive = np.empty((column_count + 2, column_count // 64 + 1), np.uint64)
        self._table[_Row.POSITION], self._table[_Row.IS_PENDING] = -1, True
        self._table[_Row.FAMILY] = range(column_count)
        self._optimise_order(order)

    @property
    def score(self) -> float:
        return float(self._tree.arrays[0][self._table[_Row.FAMILY]].sum())

    @property
    def graph(self) -> list[Parents]:
        return [self._tree.members[family][1] for family in self._table[_Row.FAMILY].tolist()]

    def restart_from(self, order: Sequence[int]) -> VariableOrder:
        """Return the local optimum from another `order`. Only the variables around changed arcs are moved."""
        clone = copy(self)
        clone._table, clone._decisive = self._table.copy(), np.empty_like(self._decisive)
        clone._optimise_order(order)
        return clone

    def _optimise_order(self, order: Sequence[int]) -> None:
        table, tree, columns, queue = self._table, self._tree, np.array(order), np.empty(0, np.int64)
        table[_Row.POSITION, columns], table[_Row.IS_STALE] = np.arange(len(columns)), True
        state, is_member = (columns, table, self._decisive), table[_Row.POSITION] >= 0
        while True:
            while (status := _move_queued_columns(tree.arrays, state, queue, tree.tolerance)) < 0:
                tree.expand_link(~status)
            if not len(queue := self._rng.permutation((table[_Row.IS_PENDING] & is_member).nonzero()[0])):
                return


@kernel
def _move_queued_columns(tree: TreeArrays, state: _OrderState, queue: Array, tolerance: float) -> int:
    """Move each column of `queue` to its best position, and set its entry to -1. Return 0, or `~link` to expand."""
    for index in range(len(queue)):
        column = queue[index]
        if column >= 0:
            status = _reselect_stale_families(tree, state)
            if status < 0:
                return status
            position = _find_best_position(tree, state, column, tolerance)
            if position < 0:
                return position
            state[1][_Row.IS_PENDING, column], queue[index] = False, -1
            _move_column(state, column, position)
    return _reselect_stale_families(tree, state)


@inner_kernel
def _reselect_stale_families(tree: TreeArrays, state: _OrderState) -> int:
    """Select parents for the stale columns. A changed family marks its child and old and new parents as pending."""
    (_, bounds, links), (order, table, decisive) = tree, state
    positions = table[_Row.POSITION]
    for column in order:
        if table[_Row.IS_STALE, column]:
            selected = select_family(tree, column, positions, positions[column], -1, decisive[column])
            if selected < 0:
                return selected
            if selected != table[_Row.FAMILY, column]:
                table[_Row.IS_PENDING, column] = True
                for family in (table[_Row.FAMILY, column], selected):
                    for link in range(bounds[family, 0], bounds[family, 1]):
                        table[_Row.IS_PENDING, links[link, 0]] = True
            table[_Row.FAMILY, column], table[_Row.IS_STALE, column] = selected, False
    return 0


@inner_kernel
def _find_best_position(tree: TreeArrays, state: _OrderState, column: int, tolerance: float) -> int:
    """Return the position at which `column` gives the highest score, or `~link` if a link must be expanded first."""
    scores, (order, table, decisive) = tree[0], state
    positions, current = table[_Row.POSITION], table[_Row.POSITION, column]
    best, best_gain = current, tolerance
    for step, end in ((-1, -1), (1, len(order))):
        family, column_decisive, gain, losses = table[_Row.FAMILY, column], decisive[column], 0.0, 0
        for position in range(current + step, end, step):
            other, change = order[position], 0.0
            if has_bit(decisive[other], column):
                other_family = select_family(tree, other, positions, position, column, decisive[-1])
                if other_family < 0:
                    return other_family
                change = scores[other_family] - scores[table[_Row.FAMILY, other]]
            if has_bit(column_decisive, other):
                change, column_decisive = change - scores[family], decisive[-2]
                family = select_family(tree, column, positions, position + (step > 0), -1, column_decisive)
                if family < 0:
                    return family
                change += scores[family]
            gain += change
            losses += change < -tolerance
            if gain > best_gain:
                best, best_gain = position, gain + tolerance
            elif losses >= _MAX_LOSSES or gain == -np.inf:
                break
    return best  # type: ignore[no-any-return]


@inner_kernel
def _move_column(state: _OrderState, column: int, position: int) -> None:
    order, table, decisive = state
    step = 1 if position > table[_Row.POSITION, column] else -1
    for current in range(table[_Row.POSITION, column], position, step):
        adjacent = current + step
        other = order[adjacent]
        order[current], table[_Row.POSITION, other] = other, current
        order[adjacent], table[_Row.POSITION, column] = column, adjacent
        table[_Row.IS_STALE, other], table[_Row.IS_STALE, column] = has_bit(decisive[other], column), True

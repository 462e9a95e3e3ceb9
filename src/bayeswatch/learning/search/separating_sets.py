"""The search for a conditioning set that makes two variables independent."""

from collections.abc import Iterable, Sequence
from itertools import combinations, islice
from math import comb

import numpy as np
from numpy.typing import ArrayLike

from bayeswatch.array_types import FloatArray
from bayeswatch.learning.independence.base import Tester

type ConditioningSet = tuple[int, ...]

_FIRST_BATCH_SIZE, _MAX_BATCH_SIZE = 32, 1024
_MAX_EXHAUSTIVE_SETS = 256


class SeparatingSetFinder:
    """Runs tests in batches, and records one separating set for each pair that has one."""

    def __init__(self, tester: Tester, alpha: float, max_set_size: int) -> None:
        self._tester, self.alpha, self._max_set_size = tester, alpha, max_set_size
        self._sets: dict[tuple[int, int], ConditioningSet] = {}

    def measure_association(self, x: int, others: ArrayLike, members: ConditioningSet = ()) -> tuple[FloatArray, ...]:
        """Return the p-values and |statistics| of `x` against each of `others`, conditional on `members`."""
        sets = np.array([sorted(members)], np.int64)
        p, statistic, *_ = self._tester.outcomes(x, np.asarray(others, np.int64), sets)
        return p[0], np.nan_to_num(abs(statistic[0]))

    def filter_dependent(self, x: int, others: Iterable[int], sets: Iterable[ConditioningSet]) -> dict[int, float]:
        """Return the `others` that none of the equally sized `sets` separates from `x`, with their maximum p-values."""
        remaining, pending, batch_size = np.fromiter(others, np.int64), iter(sets), _FIRST_BATCH_SIZE
        max_p = np.zeros(len(remaining))
        while len(remaining) and (batch := list(islice(pending, batch_size))):
            p, rows = self._tester.weakest(x, remaining, np.array(batch, np.int64))
            max_p = np.maximum(max_p, p)
            is_separated = max_p > self.alpha
            for other, row in zip(remaining[is_separated].tolist(), rows[is_separated].tolist(), strict=True):
                if batch[row]:
                    self._sets.setdefault((min(x, other), max(x, other)), batch[row])
            remaining, max_p = remaining[~is_separated], max_p[~is_separated]
            batch_size = min(2 * batch_size, _MAX_BATCH_SIZE)
        return dict(zip(remaining.tolist(), max_p.tolist(), strict=True))

    def needs_stepwise_search(self, pool_size: int, set_size: int) -> bool:
        """Return whether sets of `set_size` and larger are left to `separate_stepwise`.

        Some tests keep their power under large conditioning sets, so nothing else would bound the exponential search.
        """
        return self._tester.is_gradual and set_size > 2 and comb(pool_size, set_size) > _MAX_EXHAUSTIVE_SETS

    def separate_stepwise(self, x: int, y: int, pool: Iterable[int]) -> bool:
        """Return whether forward selection from `pool` finds a set that separates `x` and `y`.

        Each step adds the member that weakens their dependence most.
        """
        chosen, remaining, previous = list[int](), [member for member in pool if member != y], (0.0, -np.inf)
        while remaining and len(chosen) < self._max_set_size:
            outcomes = self._tester.outcomes(x, np.array([y]), np.array([[*chosen, member] for member in remaining]))
            p = (outcomes.p * outcomes.is_informative).ravel().tolist()
            magnitudes = np.where(outcomes.is_informative, abs(outcomes.statistic), np.inf)
            weakness = list(zip(p, (-magnitudes).ravel().tolist(), strict=True))
            if (best := max(weakness)) <= previous:
                break
            chosen.append(remaining.pop(weakness.index(previous := best)))
            if best[0] > self.alpha:
                self._sets.setdefault((min(x, y), max(x, y)), tuple(sorted(chosen)))
                return True
        return False

    def get_separating_set(self, x: int, y: int) -> ConditioningSet:
        """Return the recorded separating set of `x` and `y`. The empty set, by far the most frequent, is not stored."""
        return self._sets.get((min(x, y), max(x, y)), ())

    def find_separating_set(self, x: int, y: int, pools: Sequence[Iterable[int]]) -> ConditioningSet | None:
        """Return a separating set within one of `pools`, or None. It is for pairs that constraints left untested."""
        members = [sorted(pool) for pool in pools]
        for size in self.get_set_sizes(max(map(len, members))):
            if self.needs_stepwise_search(max(map(len, members)), size):
                is_separated = any(self.separate_stepwise(x, y, pool) for pool in members)
                return self.get_separating_set(x, y) if is_separated else None
            if any(not self.filter_dependent(x, [y], combinations(pool, size)) for pool in members):
                return self.get_separating_set(x, y)
        return None

    def get_set_sizes(self, max_size: int, min_size: int = 0) -> range:
        """Return the sizes of the conditioning sets to try."""
        return range(min_size, min(max_size, self._max_set_size) + 1)

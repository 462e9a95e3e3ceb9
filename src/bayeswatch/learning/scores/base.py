"""The interface between structure searches and scores."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import InvalidData
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset

type Parents = tuple[int, ...]
"""Column indices, in ascending order."""


class Scorer(ABC):
    """A decomposable score that is bound to one dataset.

    The score of a graph is the sum over its families, and higher is better. A subclass implements `family`, and may
    override `toggled`. Columns are identified by their indices in `Dataset.names`.
    """

    @abstractmethod
    def family(self, child: int, parents: Parents) -> float:
        """Return the local score of one variable given its parents.

        Args:
            child: The column index of the variable.
            parents: The column indices of its parents, in ascending order.

        Returns:
            The score, or -inf to rule the family out.

        Raises:
            InvalidNetwork: In a built-in scorer, `child` is discrete and has a continuous parent.
            TooComplex: In a built-in scorer, the family's table is above `limits.MAX_TABLE_CELLS`.
        """

    def toggled(self, child: int, parents: Parents, others: IntArray) -> FloatArray:
        """Return the scores of all families that differ from one family by a single parent.

        Searches call only this method, so a score that can share work between these families overrides it.

        Args:
            child: The column index of the variable.
            parents: The column indices of its current parents, in ascending order.
            others: Column indices in ascending order. Each is added to `parents`, or removed if it is already there.
                `child` itself stands for the unchanged family.

        Returns:
            One score for each of `others`, or -inf to rule that family out.

        Raises:
            TooComplex: In a built-in scorer, the table of the unchanged family is above `limits.MAX_TABLE_CELLS`.
        """
        return np.array([self.family(child, toggle_parent(parents, other, child)) for other in others.tolist()])


class Score(ABC):
    """The base class of scores. A subclass holds the score's parameters, and implements `on`."""

    @abstractmethod
    def on(self, data: Dataset) -> Scorer:
        """Bind the score to a dataset.

        Args:
            data: The rows, which have no missing values.

        Returns:
            The scorer of families on `data`.

        Raises:
            InvalidData: The score does not apply to the column types of `data`.
        """

    def create_scorer(self, data: BaseDataset) -> Scorer:
        """Bind the score to rows that may be partitioned. By default, it collects them in memory and calls `on`.

        Args:
            data: An in-memory or partitioned dataset.

        Returns:
            The scorer of families on `data`.

        Raises:
            InvalidData: The score does not apply to the column types of `data`.
            TooComplex: The collected partitions would exceed `limits.MEMORY_BUDGET`.
        """
        return self.on(data.collect_rows())


class SufficientStatisticScore(Score):
    """A score that needs only sufficient statistics, so partitions need not be collected in memory."""

    @abstractmethod
    def on(self, data: BaseDataset) -> Scorer: ...

    def create_scorer(self, data: BaseDataset) -> Scorer:
        return self.on(data)


def toggle_parent(parents: Parents, other: int, child: int = -1) -> Parents:
    """Return `parents` with `other` added, or removed if it is present. If `other` is `child`, nothing changes."""
    index = bisect_left(parents, other)
    if other in parents:
        return parents[:index] + parents[index + 1 :]
    return parents if other == child else (*parents[:index], other, *parents[index:])


type ScoreFunction = Callable[[Dataset, str, tuple[str, ...]], float]


@dataclass(frozen=True)
class FunctionScore(Score):
    """Adapts a user's `function(data, child, parents)`, which takes column names."""

    function: ScoreFunction

    def on(self, data: Dataset) -> Scorer:
        return _FunctionScorer(self.function, data)


class _FunctionScorer(Scorer):
    def __init__(self, function: ScoreFunction, data: Dataset) -> None:
        self._function, self._data = function, data
        self._cache: dict[tuple[int, Parents], float] = {}

    def family(self, child: int, parents: Parents) -> float:
        if (child, parents) not in self._cache:
            name, *parent_names = (self._data.names[column] for column in (child, *parents))
            value = float(self._function(self._data, name, tuple(parent_names)))
            if not value < np.inf:
                raise InvalidData(f"the score returned {value} for {name!r} with the parents {parent_names}")
            self._cache[child, parents] = value
        return self._cache[child, parents]

"""The interface between structure searches and conditional independence tests."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.errors import InvalidData
from bayeswatch.learning.datasets.dataset import Dataset


class Outcomes(NamedTuple):
    """The results of a batch of conditional independence tests. Every field is shaped (sets, others).

    Attributes:
        p: The p-values.
        statistic: The test statistics, or NaN. Searches use their magnitude to rank p-values that tie at 0.
        df: The degrees of freedom, or NaN.
        cases: The total weight of the rows that each test used, or NaN.
        is_informative: False where the test cannot show independence. If the conditioning set contains or determines
            one of the two variables, for example, they always appear independent.
    """

    p: FloatArray
    statistic: FloatArray
    df: FloatArray
    cases: FloatArray
    is_informative: BoolArray

    def find_max_p(self, sets: IntArray) -> tuple[FloatArray, IntArray]:
        """Find the conditioning set under which each variable is the least dependent, among informative tests.

        Args:
            sets: The conditioning sets that were tested, one per row.

        Returns:
            For each variable, the maximum p-value and the index of the row of `sets` that attains it.
        """
        # Given its own copy, a variable is independent of everything, and would lose all its edges.
        p = self.p * self.is_informative if sets.size else self.p
        return p.max(axis=0), p.argmax(axis=0)


class Tester(ABC):
    """A conditional independence test that is bound to one dataset.

    A subclass implements `outcomes`, and may override `weakest`. Columns are identified by their indices in
    `Dataset.names`.

    Attributes:
        is_gradual: Whether the p-value tends to rise with each true member that is added to a conditioning set. If so,
            a search builds large separating sets by forward selection instead of trying every subset.
    """

    is_gradual = False

    @abstractmethod
    def outcomes(self, x: int, others: IntArray, sets: IntArray) -> Outcomes:
        """Test one variable against several others, under several conditioning sets.

        Args:
            x: The column index of the variable.
            others: The column indices of the other variables.
            sets: The conditioning sets, all of one size: one row of column indices per set.

        Returns:
            The results, shaped (sets, others).

        Raises:
            TooComplex: In a built-in tester, a contingency table is above `limits.MAX_TABLE_CELLS`.
        """

    def weakest(self, x: int, others: IntArray, sets: IntArray) -> tuple[FloatArray, IntArray]:
        """Find the weakest association of one variable with each of several others, over several conditioning sets.

        Override it if this is cheaper than computing all the `outcomes`.

        Args:
            x: The column index of the variable.
            others: The column indices of the other variables.
            sets: The conditioning sets, all of one size: one row of column indices per set.

        Returns:
            For each of `others`, the maximum p-value of an informative test, and the index of its row in `sets`.

        Raises:
            TooComplex: In a built-in tester, a contingency table is above `limits.MAX_TABLE_CELLS`.
        """
        return self.outcomes(x, others, sets).find_max_p(sets)


class Test(ABC):
    """The base class of conditional independence tests. A subclass holds the test's parameters, and implements `on`."""

    @abstractmethod
    def on(self, data: Dataset) -> Tester:
        """Bind the test to a dataset.

        Args:
            data: The rows, which may have missing values.

        Returns:
            The tester of the columns of `data`.

        Raises:
            InvalidData: The test does not apply to the column types of `data`.
        """


type TestFunction = Callable[[Dataset, str, str, tuple[str, ...]], float]


class FunctionTester(Tester):
    """Adapts a user's `function(data, x, y, given)`, which takes column names and returns a p-value."""

    def __init__(self, function: TestFunction, data: Dataset) -> None:
        self._function, self._data = function, data

    def outcomes(self, x: int, others: IntArray, sets: IntArray) -> Outcomes:
        names, p = self._data.names, np.zeros((len(sets), len(others)))
        is_informative = np.asarray((sets[:, :, None] != others).all(axis=1))
        for row, index in np.ndindex(p.shape):
            if is_informative[row, index]:
                arguments = names[x], names[others[index]], tuple(names[column] for column in sets[row])
                p[row, index] = self._function(self._data, *arguments)
                if not 0 <= p[row, index] <= 1:
                    raise InvalidData(f"the test must return a p-value in [0, 1], got {p[row, index]} for {arguments}")
        undefined = np.full(p.shape, np.nan)
        return Outcomes(p, undefined, undefined, undefined, is_informative)

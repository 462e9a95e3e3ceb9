"""The built-in conditional independence tests. Each selects its tester from the column types of the data."""

from collections.abc import Callable
from functools import partial

from bayeswatch.errors import Argument, InvalidData, InvalidEvidence, format_names, suggest_name
from bayeswatch.learning.datasets.dataset import BaseDataset
from bayeswatch.learning.independence.base import FunctionTester, Test, Tester, TestFunction
from bayeswatch.learning.independence.discrete import DiscreteStatistic, DiscreteTester
from bayeswatch.learning.independence.gaussian import ConditionalGaussianTester, CorrelationTest, CorrelationTester


def resolve_test(test: str | Test | TestFunction | None) -> Callable[[BaseDataset], Tester]:
    """Return a function that binds `test` to a dataset. Only a custom test needs partitions collected in memory."""
    if test is None:
        return lambda data: _TESTER_FACTORIES["mi-adf" if data.variables else "cor"](data)
    if isinstance(test, Test):
        return lambda data: test.on(data.collect_rows())
    if isinstance(test, type):
        raise InvalidEvidence(f"test must be an instance, got a class; pass {test.__name__}(…)")
    if callable(test):
        return lambda data: FunctionTester(test, data.collect_rows())
    if (name := str(test).lower()) not in _TESTER_FACTORIES:
        raise InvalidEvidence(f"there is no test {test!r}; {suggest_name(test, _TESTER_FACTORIES)}")
    return _TESTER_FACTORIES[name]


def _create_mi_tester(kind: DiscreteStatistic, data: BaseDataset) -> Tester:
    if not data.continuous:
        return DiscreteTester(data, kind)
    return ConditionalGaussianTester(data, kind) if data.variables else CorrelationTester(data, CorrelationTest.MI)


def _create_chi_squared_tester(data: BaseDataset) -> Tester:
    return DiscreteTester(data.require_discrete("the test 'x2'", "use the test 'mi', "), DiscreteStatistic.PEARSON)


def _create_correlation_tester(kind: CorrelationTest, data: BaseDataset) -> Tester:
    if data.variables:
        raise InvalidData(
            t"the test '{kind}' needs continuous columns, but {format_names(data.names[: len(data.variables)])} "
            t"are discrete; use the test 'mi', or name numeric columns in {Argument('continuous')}"
        )
    return CorrelationTester(data, kind)


_TESTER_FACTORIES: dict[str, Callable[[BaseDataset], Tester]] = {
    "mi": partial(_create_mi_tester, DiscreteStatistic.G_SQUARED),
    "mi-adf": partial(_create_mi_tester, DiscreteStatistic.ADJUSTED_G_SQUARED),
    **dict.fromkeys(("x2", "chi-squared"), _create_chi_squared_tester),
    "cor": partial(_create_correlation_tester, CorrelationTest.STUDENT_T),
    "zf": partial(_create_correlation_tester, CorrelationTest.FISHER_Z),
}

"""The public functions of structure learning: searches, scores, conditional independence tests and local discovery."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack

import numpy as np

from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.errors import Call, InvalidData, InvalidEvidence, format_names, suggest_name
from bayeswatch.formatting import TabularResult
from bayeswatch.learning.constraints import Tiers, validate_arc_list
from bayeswatch.learning.datasets.dataset import Dataset, DatasetOptions, to_name_list
from bayeswatch.learning.datasets.discretisation import Bins, load_binned_dataset, read_binned_dataset
from bayeswatch.learning.datasets.loading import open_source
from bayeswatch.learning.independence.base import Test, TestFunction
from bayeswatch.learning.independence.registry import resolve_test
from bayeswatch.learning.scores.base import Score, ScoreFunction
from bayeswatch.learning.scores.registry import resolve_score
from bayeswatch.learning.search.runner import StructureSearch
from bayeswatch.learning.structural_em import search_graph
from bayeswatch.model.graph import Arc, Graph
from bayeswatch.model.network import Network
from bayeswatch.model.validation import find_duplicates
from bayeswatch.model.variable import to_variable_name
lazy from bayeswatch.learning.dynamic_structure import DynamicLearner

READ_OPTION_NAMES = (*DatasetOptions.__annotations__, "bins")


def learn_structure(
    data: object,
    algorithm: str = "auto",
    *,
    score: str | Score | ScoreFunction | None = None,
    test: str | Test | TestFunction | None = None,
    alpha: float = 0.05,
    require: Iterable[Arc] = (),
    forbid: Iterable[Arc] = (),
    tiers: Tiers | None = None,
    max_parents: int | None = None,
    max_given: int | None = None,
    target: str | None = None,
    start: Graph | None = None,
    lags: int | None = None,
    sequence: str | None = None,
    bins: Bins | None = None,
    seed: int | np.random.Generator | None = None,
    executor: OptionalExecutor = None,
    **reading: Unpack[DatasetOptions],
) -> Graph:
    """Learn a directed acyclic graph over the columns of `data`.

    The same data and options give the same graph, even without a `seed`. If values are missing, a score-based search
    runs inside structural EM. A discrete variable never gets a continuous parent.

    Args:
        data: A frame, the path of a file, a `Dataset`, or a directory, which is read in partitions.
        algorithm: Score-based: "order" (which "auto" means), "tabu", "hc", "chow-liu" or "tan". Constraint-based: "pc"
            or "hiton". Hybrid: "mmhc". "naive" builds naive Bayes.
        score: "loglik", "aic", "bic", "ebic", "bdeu" (or "bde"), "bge", "k2", a `scores.Score`, or a function
            `(data, child, parents)` that returns the score of one family. The default is "ebic", or "loglik" for trees.
        test: "mi", "mi-adf", "x2" (or "chi-squared"), "cor", "zf", an `independence.Test`, or a function
            `(data, x, y, given)` that returns a p-value. The default is "mi-adf" if any column is discrete, else "cor".
        alpha: The significance level of each test.
        require: The (parent, child) arcs that the graph must have.
        forbid: The (parent, child) arcs that the graph must not have.
        tiers: Groups of variables, earliest first. No arc leads to an earlier tier.
        max_parents: The maximum number of parents of a variable, including required ones.
        max_given: The maximum size of a conditioning set.
        target: The class variable, which "naive" and "tan" need.
        start: The graph from which "order", "tabu", "hc" or "mmhc" starts.
        lags: Learns a dynamic Bayesian network, whose rows are consecutive time steps. Arcs may come from up to this
            many steps back, as from "rain[t-1]".
        sequence: The column that identifies the sequence of each row. It implies `lags=1` by default.
        bins: Discretises continuous columns first, as in `discretise`.
        seed: The seed or generator for "order" and structural EM. None means 0.
        executor: The executor that processes the partitions, or None for this process.
        **reading: How `data` is read: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`, `encoding`,
            `separator`, `header` and `decimal`, as in `Dataset.read`.

    Returns:
        The graph, with its nodes in column order. Data cannot identify the direction of every arc, so read causal
        claims from `equivalence_class()`.

    Raises:
        InvalidEvidence: An option is invalid, or does not apply to `algorithm`.
        InvalidNetwork: The constraints contradict each other or `start`.
        InvalidData: A named column is absent, a column holds row identifiers, or the column types do not suit the score
            or the test.
        TooComplex: There are more than `limits.MAX_SEARCH_VARIABLES` columns, or a table is too large.
    """
    arcs = validate_arc_list(require, "require"), validate_arc_list(forbid, "forbid")
    search = StructureSearch(algorithm, score, test, alpha, *arcs, tiers, max_parents, max_given, target, start, seed)
    if lags is not None or sequence is not None:
        if executor is not None:
            raise InvalidEvidence("dynamic Bayesian networks are learnt on one machine; leave out executor")
        return DynamicLearner(data, 1 if lags is None else lags, sequence, bins=bins, **reading).learn_graph(search)
    return search_graph(search, load_binned_dataset(open_source(data, executor), bins=bins, **reading), executor)


def split_search_options(options: Mapping[str, Any]) -> tuple[StructureSearch, dict[str, Any]]:
    """Validate the forwarded options of `learn_structure`, and return the search and the options for reading data."""
    valid_names = [*(field.name for field in fields(StructureSearch)), *READ_OPTION_NAMES]
    for option in sorted(options.keys() - valid_names):
        raise InvalidEvidence(f"there is no option {option!r}; {suggest_name(option, valid_names)}")
    search = StructureSearch(**{option: value for option, value in options.items() if option not in READ_OPTION_NAMES})
    return search, {option: value for option, value in options.items() if option in READ_OPTION_NAMES}


def score(
    graph: Graph | Network,
    data: object,
    score: str | Score | ScoreFunction = "bic",
    *,
    bins: Bins | None = None,
    **reading: Unpack[DatasetOptions],
) -> float:
    """Compute the score of a graph on complete data. It is a natural logarithm, and higher is better.

    Args:
        graph: A graph, or a network, whose states and bins are then used.
        data: A frame, the path of a file, or a `Dataset`. Columns that are not in the graph are not read.
        score: "loglik", "aic", "bic", "ebic", "bdeu" (or "bde"), "bge", "k2", a `scores.Score`, or a function
            `(data, child, parents)` that returns the score of one family.
        bins: Discretises continuous columns first, as in `discretise`. It does not apply to a network.
        **reading: How `data` is read: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`, `encoding`,
            `separator`, `header` and `decimal`, as in `Dataset.read`.

    Returns:
        The sum of the scores of the graph's families.

    Raises:
        InvalidEvidence: `graph`, `score` or `bins` is invalid.
        InvalidData: A column is absent or has missing values, or the column types do not suit `score`.
        InvalidNetwork: A discrete variable has a continuous parent.
        TooComplex: The table of a family is above `limits.MAX_TABLE_CELLS`.
    """
    resolved_score = resolve_score(score)
    if isinstance(graph, Network):
        if bins is not None:
            raise InvalidEvidence("a network has its states and bins already; to make new bins, score its .graph")
        dataset = Dataset.read(data, variables=[node.variable for node in graph.nodes.values()], **reading)
        graph = graph.graph
    elif isinstance(graph, Graph):
        dataset = read_binned_dataset(data, graph.nodes, bins=bins, **reading)
    else:
        raise InvalidEvidence(f"graph must be a Graph or a Network, got {type(graph).__name__}")
    if dataset.incomplete_names:
        raise InvalidData(
            t"a score needs complete rows, but values are missing in {format_names(dataset.incomplete_names)}; fill "
            t"them with {Call('impute()')}, or compare fitted networks by log_likelihood(), which marginalises them"
        )
    scorer, get_index = resolved_score.on(dataset), dataset.get_column_index
    families = ((get_index(node), tuple(sorted(map(get_index, graph.parents(node))))) for node in graph.nodes)
    return sum(scorer.family(*family) for family in families)


@dataclass(frozen=True, repr=False)
class IndependenceResult(TabularResult):
    """The result of a conditional independence test.

    Attributes:
        p: The p-value: the probability of a statistic at least this extreme if the variables are independent.
        statistic: The test statistic.
        df: The degrees of freedom, or NaN for a test that has none.
        cases: The total weight of the rows that the test used.
    """

    p: float
    statistic: float
    df: float
    cases: float
    _columns = ("statistic", "df", "p", "cases")

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return [(self.statistic, self.df, self.p, self.cases)]


def independence_test(
    data: object,
    x: str,
    y: str,
    given: str | Iterable[str] = (),
    *,
    test: str | Test | TestFunction | None = None,
    bins: Bins | None = None,
    **reading: Unpack[DatasetOptions],
) -> IndependenceResult:
    """Test whether two variables are conditionally independent, on the rows in which all named columns are observed.

    Args:
        data: A frame, the path of a file or directory, or a `Dataset`.
        x: The name of the first variable.
        y: The name of the second variable.
        given: The conditioning set: one name or several.
        test: "mi", "mi-adf", "x2" (or "chi-squared"), "cor", "zf", an `independence.Test`, or a function
            `(data, x, y, given)` that returns a p-value. The default is "mi-adf" if any column is discrete, else "cor".
        bins: Discretises continuous columns first, as in `discretise`.
        **reading: How `data` is read: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`, `encoding`,
            `separator`, `header` and `decimal`, as in `Dataset.read`.

    Returns:
        The p-value, the statistic, the degrees of freedom and the sample size.

    Raises:
        InvalidEvidence: `test` is invalid, or a name is repeated.
        InvalidData: A column is absent, no row is complete, or the column types do not suit `test`.
        TooComplex: The contingency table is above `limits.MAX_TABLE_CELLS`.
    """
    create_tester, names = resolve_test(test), [*map(to_variable_name, (x, y, *to_name_list(given)))]
    if duplicates := find_duplicates(names):
        raise InvalidEvidence(f"{format_names(duplicates)} can appear only once among x, y and given")
    dataset = read_binned_dataset(data, names, bins=bins, **reading)
    columns = np.array([dataset.get_column_index(name) for name in names], np.int64)
    outcomes = create_tester(dataset).outcomes(int(columns[0]), columns[1:2], columns[None, 2:])
    if not outcomes.cases.all():
        raise InvalidData(f"no row has a value in all of {format_names(names)}")
    return IndependenceResult(*(float(array[0, 0]) for array in outcomes[:4]))


def neighbours(
    data: object,
    v: str,
    *,
    test: str | Test | TestFunction | None = None,
    alpha: float = 0.05,
    max_given: int | None = None,
    bins: Bins | None = None,
    **reading: Unpack[DatasetOptions],
) -> tuple[str, ...]:
    """Find the parents and children of one variable by HITON-PC, without learning the rest of the graph.

    Args:
        data: A frame, the path of a file or directory, or a `Dataset`.
        v: The name of the variable.
        test: "mi", "mi-adf", "x2" (or "chi-squared"), "cor", "zf", an `independence.Test`, or a function
            `(data, x, y, given)` that returns a p-value. The default is "mi-adf" if any column is discrete, else "cor".
        alpha: The significance level of each test. Lower it as the number of columns grows.
        max_given: The maximum size of a conditioning set, or None for no limit.
        bins: Discretises continuous columns first, as in `discretise`.
        **reading: How `data` is read: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`, `encoding`,
            `separator`, `header` and `decimal`, as in `Dataset.read`.

    Returns:
        The names, in column order.

    Raises:
        InvalidEvidence: An option is invalid.
        InvalidData: `v` is not a column, a column holds row identifiers, or the column types do not suit `test`.
        TooComplex: A contingency table is above `limits.MAX_TABLE_CELLS`.
    """
    search = StructureSearch("hiton", test=test, alpha=alpha, max_given=max_given)
    return search.find_local_structure(read_binned_dataset(data, bins=bins, **reading), v, include_spouses=False)


def markov_blanket(
    data: object,
    v: str,
    *,
    test: str | Test | TestFunction | None = None,
    alpha: float = 0.05,
    max_given: int | None = None,
    bins: Bins | None = None,
    **reading: Unpack[DatasetOptions],
) -> tuple[str, ...]:
    """Find the Markov blanket of one variable: its parents, its children and their other parents.

    These are all that is needed to predict it. The rest of the graph is not learnt.

    Args:
        data: A frame, the path of a file or directory, or a `Dataset`.
        v: The name of the variable.
        test: "mi", "mi-adf", "x2" (or "chi-squared"), "cor", "zf", an `independence.Test`, or a function
            `(data, x, y, given)` that returns a p-value. The default is "mi-adf" if any column is discrete, else "cor".
        alpha: The significance level of each test. Lower it as the number of columns grows.
        max_given: The maximum size of a conditioning set, or None for no limit.
        bins: Discretises continuous columns first, as in `discretise`.
        **reading: How `data` is read: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`, `encoding`,
            `separator`, `header` and `decimal`, as in `Dataset.read`.

    Returns:
        The names, in column order.

    Raises:
        InvalidEvidence: An option is invalid.
        InvalidData: `v` is not a column, a column holds row identifiers, or the column types do not suit `test`.
        TooComplex: A contingency table is above `limits.MAX_TABLE_CELLS`.
    """
    search = StructureSearch("hiton", test=test, alpha=alpha, max_given=max_given)
    return search.find_local_structure(read_binned_dataset(data, bins=bins, **reading), v, include_spouses=True)

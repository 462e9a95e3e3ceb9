"""The options of a structure search, validated once and then applied to any number of datasets."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bayeswatch import limits
from bayeswatch.errors import Argument, InvalidData, InvalidEvidence, TooComplex, format_names, suggest_name
from bayeswatch.inference.argument_checks import create_rng, validate_integer, validate_positive
from bayeswatch.learning.constraints import ArcConstraints, Tiers, to_index_arcs, validate_arc_list
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.datasets.partitioned import PartitionedDataset
from bayeswatch.learning.independence.base import Test, TestFunction
from bayeswatch.learning.independence.registry import resolve_test
from bayeswatch.learning.scores.base import Parents, Score, ScoreFunction
from bayeswatch.learning.scores.registry import DEFAULT_SEARCH_SCORE, resolve_score
from bayeswatch.learning.search.family_scores import FamilyScores
from bayeswatch.learning.search.hill_climbing import run_hill_climbing, run_tabu_search
from bayeswatch.learning.search.local_discovery import Neighbourhoods
from bayeswatch.learning.search.order.restarts import run_order_search
from bayeswatch.learning.search.pc import find_pc_skeleton, orient_skeleton
from bayeswatch.learning.search.separating_sets import SeparatingSetFinder
from bayeswatch.learning.search.trees import build_naive_bayes, find_best_tree
from bayeswatch.learning.statistics.discrete.contingency import create_counter
from bayeswatch.learning.statistics.joint_summary import get_distinct_rows, get_full_summary
from bayeswatch.model.graph import Arc, Graph
from bayeswatch.model.variable import to_variable_name

_MAX_NON_IDENTIFIER_STATES = 20
"""A column with at most this many states is never treated as a row identifier."""
_SUBSAMPLE_DIVISOR, _MIN_SUBSAMPLE_ROWS = 10, 15_000
_SCORE_OPTIONS, _TEST_OPTIONS = ("score", "max_parents", "start"), ("test", "max_given")
_ALGORITHM_OPTIONS = {
    **dict.fromkeys(("auto", "hc", "tabu", "order"), _SCORE_OPTIONS),
    **dict.fromkeys(("pc", "hiton"), _TEST_OPTIONS),
    "mmhc": _SCORE_OPTIONS + _TEST_OPTIONS,
    "chow-liu": ("score", "max_parents"),
    "naive": ("target", "max_parents"),
    "tan": ("target", "score", "max_parents"),
}


@dataclass(frozen=True)
class StructureSearch:
    """The arguments of `learn_structure`, without the data."""

    algorithm: str = "auto"
    score: str | Score | ScoreFunction | None = None
    test: str | Test | TestFunction | None = None
    alpha: float = 0.05
    require: tuple[Arc, ...] = ()
    forbid: tuple[Arc, ...] = ()
    tiers: Tiers | None = None
    max_parents: int | None = None
    max_given: int | None = None
    target: str | None = None
    start: Graph | None = None
    seed: int | Generator | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.algorithm, str) or self.algorithm not in _ALGORITHM_OPTIONS:
            hint = suggest_name(self.algorithm, _ALGORITHM_OPTIONS)
            raise InvalidEvidence(f"there is no algorithm {self.algorithm!r}; {hint}")
        for option in (*_SCORE_OPTIONS, *_TEST_OPTIONS, "target"):
            if getattr(self, option) is not None and not self.accepts_option(option):
                names = ", ".join(name for name, options in _ALGORITHM_OPTIONS.items() if option in options)
                raise InvalidEvidence(t"{self.algorithm!r} has no use for {Argument(option)}, which is for {names}")
        if self.accepts_option("target") and self.target is None:
            raise InvalidEvidence(t"{self.algorithm!r} needs {Argument('target')}, the variable to classify")
        if not isinstance(self.start, Graph | None):
            raise InvalidEvidence(f"start must be a Graph, such as a network's .graph, got {type(self.start).__name__}")
        for option in ("require", "forbid"):
            object.__setattr__(self, option, validate_arc_list(getattr(self, option), option))
        object.__setattr__(self, "target", to_variable_name(self.target))
        # Report an invalid score or test before a large file is read.
        resolve_score(self.score or DEFAULT_SEARCH_SCORE)
        resolve_test(self.test)
        validate_positive(self.alpha, "alpha", below=1)

    def accepts_option(self, option: str) -> bool:
        """Return whether the algorithm uses `option`. Algorithms that use "score" need complete rows."""
        return option in _ALGORITHM_OPTIONS[self.algorithm]

    def find_graph(self, data: BaseDataset) -> Graph:
        """Run the search on `data`, and return the graph with its nodes in column order."""
        if len(data.names) > limits.MAX_SEARCH_VARIABLES:
            problem = f"a search takes at most {limits.MAX_SEARCH_VARIABLES:,} columns, got {len(data.names):,}"
            raise TooComplex(f"{problem}; choose some with neighbours() or markov_blanket()")
        _check_no_identifiers(data)
        # Columns are sorted by name, so that their input order breaks no tie.
        nodes, data = data.names, data.select(sorted(data.names))
        if isinstance(data, PartitionedDataset) and not data.continuous:
            data = get_distinct_rows(data) or data
        constraints = self._build_constraints(data)
        return constraints.build_graph(self._find_parents(data, constraints), nodes)

    def find_local_structure(self, data: BaseDataset, variable: str, include_spouses: bool) -> tuple[str, ...]:
        """Return the neighbours of `variable`, or with `include_spouses` its Markov blanket, in column order."""
        _check_no_identifiers(data)
        x = data.get_column_index(variable)
        local = Neighbourhoods(self._build_finder(data), self._build_constraints(data))
        columns = local.find_markov_blanket(x) if include_spouses else local.find_neighbours(x)
        return tuple(data.names[column] for column in sorted(columns))

    def _find_parents(self, data: BaseDataset, constraints: ArcConstraints) -> list[Parents]:
        if self.algorithm in ("pc", "hiton"):
            finder = self._build_finder(data)
            if self.algorithm == "pc":
                return orient_skeleton(find_pc_skeleton(finder, constraints), finder, constraints)
            return orient_skeleton(Neighbourhoods(finder, constraints).find_skeleton(), finder, constraints)
        if self.accepts_option("start"):
            return self._search_by_score(data, constraints)
        target = None if self.target is None else data.get_column_index(self.target)
        if self.algorithm == "naive" and target is not None:
            return build_naive_bayes(constraints, target)
        scorer = resolve_score(self.score or "loglik").create_scorer(data)
        return find_best_tree(FamilyScores(scorer, constraints), constraints, target)

    def _search_by_score(self, data: BaseDataset, constraints: ArcConstraints) -> list[Parents]:
        start, skeleton = constraints.required_parents, None
        if self.start is not None:
            arcs = to_index_arcs(data, self.start.arcs + self.require)
            start = constraints.validate_arcs(arcs, "in the start graph")
        if self.algorithm == "mmhc":
            skeleton = Neighbourhoods(self._build_finder(data), constraints, max_min=True).find_skeleton()
            for child, parents in enumerate(start):
                skeleton[child].update(parents)
        scorer = resolve_score(self.score or DEFAULT_SEARCH_SCORE).create_scorer(data)
        families = FamilyScores(scorer, constraints, skeleton)
        if self.algorithm in ("auto", "order"):
            rng = create_rng(0 if self.seed is None else self.seed)
            subsample_graph = self._search_subsample(data, constraints, rng)
            return run_order_search(families, start, rng, len(data.variables), subsample_graph)
        return (run_tabu_search if self.algorithm == "tabu" else run_hill_climbing)(families, start)

    def _search_subsample(self, data: BaseDataset, constraints: ArcConstraints, rng: Generator) -> list[Parents] | None:
        """Return the graph for a random subsample if the rows are many and would be reread often, or else None."""
        if not data.variables or len(data) < _SUBSAMPLE_DIVISOR * _MIN_SUBSAMPLE_ROWS:
            return None
        if isinstance(data, PartitionedDataset):
            if get_full_summary(data):
                return None
            return self._find_parents(data.persist_partitions().sample_rows(), constraints)
        rows = np.sort(rng.choice(len(data), len(data) // _SUBSAMPLE_DIVISOR, replace=False))
        assert isinstance(data, Dataset)
        return self._find_parents(data.collect_rows(rows), constraints) if data.row_weights[rows].any() else None

    def _build_constraints(self, data: BaseDataset) -> ArcConstraints:
        limit = len(data.names) if self.max_parents is None else validate_integer(self.max_parents, "max_parents", 0)
        return ArcConstraints(data, self.require, self.forbid, self.tiers, limit)

    def _build_finder(self, data: BaseDataset) -> SeparatingSetFinder:
        max_set_size = len(data.names) if self.max_given is None else validate_integer(self.max_given, "max_given", 0)
        return SeparatingSetFinder(resolve_test(self.test)(data), self.alpha, max_set_size)


def _check_no_identifiers(data: BaseDataset) -> None:
    """Reject a column of row identifiers, such as patient numbers, which would appear to explain all other columns."""
    max_states = max(_MAX_NON_IDENTIFIER_STATES, max(len(data), data.total_weight) / 2)
    candidates = [data.names[index] for index in np.flatnonzero(data.cardinalities > max_states)]
    counts = {name: np.count_nonzero(create_counter(data.select([name])).count_family([0])) for name in candidates}
    if identifiers := [name for name, count in counts.items() if count > max_states]:
        problem = (
            f"most rows have a value of their own in {format_names(identifiers)}, so nothing can be learnt from it"
        )
        raise InvalidData(t"{problem}; leave it out with {Argument('ignore', identifiers)}")

"""Structure learning for dynamic Bayesian networks, by running the static searches on windows of time steps."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayeswatch import limits
from bayeswatch.caching import cached_property
from bayeswatch.errors import InvalidData, InvalidEvidence, TooComplex, format_names
from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.learning.datasets.dataset import Dataset, to_name_list
from bayeswatch.learning.datasets.discretisation import read_binned_dataset
from bayeswatch.learning.dynamic.parameters import fit_dynamic_graph, validate_static_names
from bayeswatch.learning.dynamic.sequence_dataset import SequenceDataset
from bayeswatch.learning.parameters.em.optimizer import EMOptions
from bayeswatch.learning.parameters.prior_builders import validate_prior
from bayeswatch.learning.search.runner import StructureSearch
from bayeswatch.learning.structural_em import search_graph
from bayeswatch.model.dynamic_network import DynamicNetwork, format_lagged_name, get_base_name, split_lag
from bayeswatch.model.graph import Arc, Graph

_MAX_COLUMNS = 2_000


class DynamicLearner:
    """Sequences that are read once for a search and a fit. A column that only indexes the steps is omitted."""

    def __init__(
        self, data: object, lags: int, sequence: str | None, static: Collection[str] | None = None, **read_options: Any
    ) -> None:
        self._lags = lags = validate_integer(lags, "lags")
        self._sequences = sequences = SequenceDataset(data, sequence, read_binned_dataset, read_options)
        self._names = [name for name in sequences.variables if not sequences.is_index_column(name)]
        if names := [name for name in self._names if get_base_name(name) != name]:
            raise InvalidData(f"the columns {format_names(names)} have a time in their names; give a row per step")
        if static is None:
            static = [*filter(sequences.is_static_column, self._names)]
        self._static = validate_static_names(static, self._names)
        sequences.broadcast_static(self._static)
        dynamic_names = [name for name in self._names if name not in self._static]
        if not dynamic_names or sequences.steps.max() < lags:
            raise InvalidData(f"lags={lags:,} needs a column that changes, in a sequence of more than {lags:,} steps")
        if (count := len(dynamic_names) * (lags + 1)) > _MAX_COLUMNS or lags > limits.MAX_LAGS:
            raise TooComplex(f"{count:,} variables with their lags are over {_MAX_COLUMNS:,}; use fewer of either")
        self._lagged_names = [format_lagged_name(name, lag) for lag in range(1, lags + 1) for name in dynamic_names]

    @cached_property
    def windows(self) -> Dataset:
        """The variables and their lags, with a row for each step that has all its lagged steps."""
        rows = np.flatnonzero(self._sequences.steps >= self._lags)
        return self._sequences.build_window(self._names + self._lagged_names, rows)

    def learn_graph(self, search: StructureSearch) -> Graph:
        if search.accepts_option("target"):
            raise InvalidEvidence(f"{search.algorithm!r} is a classifier, and takes no lags")
        exogenous = {*self._lagged_names, *self._static}
        forbidden = tuple(self._generate_forbidden_arcs())
        is_static = set(self._static).issuperset
        transition_search = _restrict_search(search, lambda arc: not is_static(arc), self.windows.names)
        window_graph = search_graph(replace(transition_search, forbid=search.forbid + forbidden), self.windows)
        arcs = [(parent, child) for parent, child in window_graph.arcs if child not in exogenous]
        if len(self._static) > 1:
            # For the static variables, each sequence is one case whatever its length.
            first_steps = self._sequences.build_window(self._static, np.flatnonzero(self._sequences.steps == 0))
            tiers = [[name for name in to_name_list(tier) if name in self._static] for tier in search.tiers or ()]
            forbid = tuple(filter(is_static, search.forbid))
            static_search = replace(_restrict_search(search, is_static, self._static), forbid=forbid, tiers=tiers)
            arcs += search_graph(static_search, first_steps).arcs
        parents = {parent for parent, _ in arcs}
        # At least one lagged node is kept, to mark the graph as dynamic.
        lagged_names = [name for name in self._lagged_names if name in parents] or self._lagged_names[:1]
        fixed = [(parent, child) for parent, child in arcs if parent in exogenous and child not in exogenous]
        return Graph(self._names + lagged_names, arcs, fixed=dict.fromkeys([*fixed, *search.require]))

    def _generate_forbidden_arcs(self) -> Iterator[Arc]:
        """Yield the arcs that lead into a static variable or backwards in time.

        A lagged variable may have parents only if values are missing, because they then improve its imputation.
        """
        lags = {name: np.inf if name in self._static else split_lag(name)[1] for name in self.windows.names}
        has_missing = not all(self._sequences.get_observed_mask(name).all() for name in self._names)
        for child in (*self._lagged_names, *self._static):
            min_lag = lags[child] if has_missing and child not in self._static else None
            parents = (parent for parent in lags if not min_lag or lags[parent] < min_lag)
            yield from ((parent, child) for parent in parents if parent != child)

    def fit_network(self, graph: Graph, prior: float | None, **em_arguments: Any) -> DynamicNetwork:
        options = EMOptions(**em_arguments)
        return fit_dynamic_graph(graph, self._sequences, options, validate_prior(prior), self._static)


def _restrict_search(search: StructureSearch, is_valid: Callable[[Arc], bool], names: Sequence[str]) -> StructureSearch:
    """Return `search` for the columns `names`, with only the required and initial arcs that satisfy `is_valid`."""
    start = search.start and Graph(names, filter(is_valid, search.start.arcs))
    return replace(search, require=tuple(filter(is_valid, search.require)), start=start)

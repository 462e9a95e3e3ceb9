"""Structural EM: score-based search with missing values, which alternates multiple imputation and search."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.errors import TooComplex
from bayeswatch.inference.argument_checks import create_rng
from bayeswatch.inference.compiled_network import compile_network
from bayeswatch.inference.conditional_gaussian.batch_query import sample_rows
from bayeswatch.inference.predict import log_likelihood
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, get_observed_cells
from bayeswatch.learning.datasets.partitioned import PartitionedDataset
from bayeswatch.learning.fit import fit
from bayeswatch.learning.parameters.em.e_step import to_network_layout
from bayeswatch.learning.scores.base import toggle_parent
from bayeswatch.learning.scores.registry import DEFAULT_SEARCH_SCORE, Penalised, resolve_score
from bayeswatch.learning.search.runner import StructureSearch
from bayeswatch.model.graph import Arc, EquivalenceClass, Graph
from bayeswatch.model.network import Network
from bayeswatch.progress import report_progress

_MAX_ROUNDS = 20
_TOLERANCE_PER_CASE, _TOTAL_TOLERANCE = 1e-5, 10.0
"""EM stops at the smaller of these gains, because a larger remaining gain could outweigh a false arc's penalty."""
_MIN_TRIAL_FRACTION, _MIN_TRIAL_FRACTION_LARGE = 0.25, 0.5
"""The smallest fraction of the penalty in the trial round. On large data, a round to remove false arcs is expensive."""
_AIC_PENALTY = 1.0
"""Below this penalty per parameter, most arcs would be added by chance."""
_TARGET_ROWS, _MIN_IMPUTATIONS, _MAX_IMPUTATIONS = 50_000, 2, 32
"""The number of imputations per row is chosen so that the imputed data has about `_TARGET_ROWS` rows."""
_MAX_SPLIT_WORK = 10**8
"""The bound on imputed rows × discrete columns × continuous columns², the cost of splitting the covariances by every
discrete column. A wide mixed table gets fewer imputations to stay below it."""
_BATCH_ROWS = 2**14
_MAX_IN_MEMORY_PARTITIONS = 2
"""Imputed data of up to this many partitions' worth of cells is kept in memory."""


def search_graph(search: StructureSearch, data: BaseDataset, executor: OptionalExecutor = None) -> Graph:
    """Run `search`, by structural EM if it is score-based and `data` has missing values."""
    return search_and_fit(search, data, executor)[0]


def search_and_fit(
    search: StructureSearch, data: BaseDataset, executor: OptionalExecutor
) -> tuple[Graph, Network | None]:
    """Return the graph of `search_graph`, and the last network that imputed the data if structural EM ran."""
    if not (search.accepts_option("score") and data.incomplete_names):
        return search.find_graph(data), None
    with report_progress("Learning with missing values", None) as advance:
        # Sorting the columns makes the imputations independent of their order in the data.
        run = _StructuralEM(search, data.select(sorted(data.names)), executor, advance)
        graph = run.find_graph()
    return Graph(data.names, graph.arcs, fixed=graph.fixed), run.net


def get_declared_parents(search: StructureSearch) -> set[str | None]:
    """Return the variables that have children in `target`, `require` or `start`. Only these can be latent."""
    return {search.target, *(parent for parent, _ in search.require + (search.start.arcs if search.start else ()))}


class _StructuralEM:
    """One run of structural EM. `net` is the network from which the data was last imputed."""

    def __init__(
        self, search: StructureSearch, data: BaseDataset, executor: OptionalExecutor, advance: Callable[[float], None]
    ) -> None:
        # A column with one value, which a resample may leave, has no variance and is not informative about arcs.
        columns = data.column_statistics
        has_one_value = (columns.minima == columns.maxima) & (columns.moments.weights < 2)
        if names := set(data.continuous).intersection(columns.get_names(has_one_value)):
            data = data.transform_rows(partial(_mask_columns, names))
        self._search, self._data, self._executor, self._advance = search, data, executor, advance
        self._seed = int(create_rng(0 if search.seed is None else search.seed).integers(2**63))
        max_rows = min(_TARGET_ROWS, _MAX_SPLIT_WORK / max(len(data.variables) * len(data.continuous) ** 2, 1))
        imputation_count = np.clip(max_rows / max(len(data), data.total_weight), _MIN_IMPUTATIONS, _MAX_IMPUTATIONS)
        self._is_costly = data.is_large or max_rows < _TARGET_ROWS / 2
        """Whether order search is limited to one round."""
        self._imputation_count = 1 if data.is_large else 2 ** int(math.log2(imputation_count))
        self._score, self._penalty, self._arc_penalty = resolve_score(search.score or DEFAULT_SEARCH_SCORE), 0.0, 0.0
        if isinstance(self._score, Penalised) and search.accepts_option("start"):
            self._penalty, self._arc_penalty = self._score.compute_penalties(data)
        self._cardinalities = {variable.name: len(variable.states) for variable in data.all_variables}
        self._unobserved = data.column_statistics.unobserved_names
        self.net: Network | None = None
        self._cache: tuple[set[Arc], int, BaseDataset] | None = None

    def find_graph(self) -> Graph:
        data, search, penalty, visited = self._data, self._search, self._penalty, set[EquivalenceClass]()
        if data.is_large:
            sample_run = _StructuralEM(search, data.sample_rows(), None, self._advance)
            model = graph = sample_run.find_graph()
            self.net = sample_run.net
        else:
            model = graph = self._run_search(self._impute_data(Graph(data.names), 1), search.start, penalty, True)
            if latent := [name for name in self._unobserved if name in get_declared_parents(search)]:
                model = _build_latent_graph(latent, graph, data.continuous)
        graph = self._run_search(self._impute_data(model), graph, self._compute_trial_penalty(), not self._is_costly)
        while len(visited) < _MAX_ROUNDS and (cpdag := graph.equivalence_class()) not in visited:
            visited.add(cpdag)
            graph = self._run_search(self._impute_data(graph), graph, penalty, len(visited) == 1 or not self._is_costly)
        return self._prune_weak_arcs(graph) if penalty else graph

    def _compute_trial_penalty(self) -> float:
        """Return a reduced penalty for one round, because values imputed without an arc dilute the evidence for it.

        The evidence is proportional to the square of the fraction of rows in which the family is complete, estimated
        here from the three columns with the most missing values. A still lower penalty would only admit false arcs,
        which make inference slow.
        """
        observed_fractions = np.sort(self._data.column_statistics.moments.weights)[:3] / self._data.total_weight
        min_fraction = _MIN_TRIAL_FRACTION_LARGE if self._data.is_large else _MIN_TRIAL_FRACTION
        fraction = max(float(observed_fractions.prod()) ** 2, min_fraction)
        return max(fraction * self._penalty, min(self._penalty, _AIC_PENALTY))

    def _fit_graph(self, graph: Graph, start: Network | None) -> Network:
        self._advance(1)
        data, tolerance = self._data, min(_TOLERANCE_PER_CASE, _TOTAL_TOLERANCE / self._data.total_weight)
        return fit(graph, data, prior=1, seed=self._seed, start=start, tolerance=tolerance, executor=self._executor)

    def _impute_data(self, model: Graph, imputation_count: int | None = None) -> BaseDataset:
        """Fit `model`, and return the data with its missing values sampled from that network."""
        key = set(model.arcs), imputation_count or self._imputation_count
        if self._cache is None or self._cache[:2] != key:
            # Latent classes are initialised again for each graph, unless the data is large. Without latent variables,
            # the complete cases of the full data are a better start than a network that was fitted to the sample.
            warm_start = self._data.is_large if self._unobserved else self._cache is not None
            self._cache = None  # Frees the previous imputation before the next is made.
            self.net = self._fit_graph(model, self.net if warm_start else None)
            # Every round uses the same random numbers, so that sampling noise does not prevent convergence.
            self._cache = *key, impute_dataset(self.net, self._data, key[1], self._seed)
        return self._cache[2]

    def _run_search(self, imputed: BaseDataset, start: Graph | None, penalty: float, may_use_order: bool) -> Graph:
        """Search the `imputed` data, with the score's own penalty if `penalty` is 0.

        Unless `may_use_order`, tabu search replaces order search, which scores far more families.
        """
        search = self._search
        if not may_use_order and search.algorithm in ("auto", "order"):
            search = replace(search, algorithm="tabu")
        if penalty and isinstance(self._score, Penalised):
            search = replace(search, score=replace(self._score, penalty=penalty))
        return (replace(search, start=start) if search.accepts_option("start") else search).find_graph(imputed)

    def _prune_weak_arcs(self, graph: Graph) -> Graph:
        """Test weak arcs on the observed-data likelihood, because values imputed with an arc appear to confirm it."""
        for arc in self._find_weak_arcs(graph):
            # The Markov blanket of the family is most informative about its missing values. Latents need theirs too.
            family = {arc[1], *graph.parents(arc[1]), *self._unobserved}
            subgraph = graph.subgraph(family.union(*map(graph.markov_blanket, family)))
            full = self._fit_graph(subgraph, self.net)
            reduced = self._fit_graph(_remove_arc(subgraph, arc), full)
            if self._get_log_likelihood(full) - self._get_log_likelihood(reduced) < self._compute_penalty(graph, *arc):
                graph = _remove_arc(graph, arc)
        return graph

    def _get_log_likelihood(self, net: Network) -> float:
        if net.convergence:
            return net.convergence.log_likelihood
        return self._data.partitions.map_reduce(partial(_compute_log_likelihood, net))

    def _find_weak_arcs(self, graph: Graph) -> list[Arc]:
        """Return the arcs whose gain on their family's complete cases is below their penalty, weakest first."""
        data, scorer, get_index = self._data, Penalised(0).on(self._impute_data(graph)), self._data.get_column_index
        families = [[*sorted(map(get_index, graph.parents(name))), get_index(name)] for name in data.names]
        complete_fractions = data.partitions.map_reduce(partial(_sum_complete_weights, families)) / data.total_weight

        def compute_net_gain(parent: str, child: str) -> float:
            column = get_index(child)
            parents = tuple(families[column][:-1])
            gain = scorer.family(column, parents) - scorer.family(column, toggle_parent(parents, get_index(parent)))
            return float(gain * complete_fractions[column]) - self._compute_penalty(graph, parent, child)

        net_gains = sorted((compute_net_gain(*arc), arc) for arc in set(graph.arcs) - set(self._search.require))
        return [arc for net_gain, arc in net_gains if net_gain < 0]

    def _compute_penalty(self, graph: Graph, parent: str, child: str) -> float:
        """Return the penalty for an arc of `graph` and for the parameters that it adds."""
        state_count, parents = self._cardinalities[child], graph.parents(child)

        def count_parameters(parents: Collection[str]) -> int:
            sizes = [self._cardinalities[name] for name in parents]
            return math.prod(filter(None, sizes)) * (state_count - 1 if state_count else sizes.count(0) + 2)

        return self._arc_penalty + self._penalty * (count_parameters(parents) - count_parameters({*parents} - {parent}))


def _remove_arc(graph: Graph, removed: Arc) -> Graph:
    arcs, fixed = ([arc for arc in arc_list if arc != removed] for arc_list in (graph.arcs, graph.fixed))
    return Graph(graph.nodes, arcs, fixed=fixed)


def _mask_columns(names: Collection[str], partition: Dataset) -> Dataset:
    values = np.where(np.isin(partition.continuous, list(names))[:, None], np.nan, partition.numbers)
    return partition.with_arrays(partition.codes, values, partition.weights)


def _sum_complete_weights(families: list[list[int]], partition: Dataset) -> FloatArray:
    return np.array([partition.row_weights[partition.get_observed_mask(family)].sum() for family in families])


def _compute_log_likelihood(net: Network, partition: Dataset) -> float:
    used = partition if partition.weights is None else partition.collect_rows(np.flatnonzero(partition.weights))
    log_likelihoods = log_likelihood(net, used.select(net.variables).to_frame())
    return used.total_weight * float(np.average(log_likelihoods, weights=used.weights))


def _build_latent_graph(latent: list[str], graph: Graph, continuous: Collection[str]) -> Graph:
    """Make the `latent` variables parents of all that they could explain, or arcs among those would replace them."""
    graph = Graph(graph.nodes, (arc for arc in graph.arcs if not set(arc).isdisjoint(latent)))
    connected = {*latent, *graph.ancestors(*latent), *graph.descendants(*latent)}
    arcs = product(latent, (node for node in graph.nodes if node not in connected))
    return Graph(graph.nodes, [*graph.arcs, *(arc for arc in arcs if arc[0] not in continuous or arc[1] in continuous)])


def impute_dataset(net: Network, data: BaseDataset, imputation_count: int, seed: int) -> BaseDataset:
    """Apply `impute_rows`. Large data is imputed lazily, one partition at a time, whenever a statistic needs it."""
    impute = partial(_impute_partition, net, imputation_count, seed)
    if isinstance(data, Dataset):
        cell_count = max(len(data), data.total_weight) * len(data.names) * imputation_count
        if cell_count <= _MAX_IN_MEMORY_PARTITIONS * limits.PARTITION_CELLS:
            return impute(data, 0)
        data = PartitionedDataset.from_dataset(data)
    partitions = data.partitions.with_transform(impute, range(len(data.partitions)))
    statistics = replace(data.column_statistics, has_missing=np.zeros(len(data.names), np.bool_))
    return PartitionedDataset(data.variables, data.continuous, partitions, (data.partition_lengths, statistics))


def _impute_partition(net: Network, imputation_count: int, seed: int, partition: Dataset, index: int) -> Dataset:
    return impute_rows(net, partition, imputation_count, create_rng(seed + index))


def impute_rows(net: Network, data: Dataset, imputation_count: int, rng: np.random.Generator) -> Dataset:
    """Replace each incomplete case by `imputation_count` posterior samples, which divide its weight among them.

    `net` must have the variables of `data` in the same order, and give every row a positive probability.
    """
    network, row_weights, is_complete = compile_network(net), data.row_weights, get_observed_cells(data).all(axis=0)
    # A row that represents many cases is sampled once per case, or its weight would multiply one sample's error.
    copies = np.ceil(row_weights) * ~is_complete
    if (copies.sum() - (~is_complete).sum()) * len(data.names) * imputation_count > limits.MAX_COMPLETED_CELLS:
        problem = f"by their weights, the rows with missing values represent {copies.sum():,.0f} cases"
        hint = "scale the weights to the number of cases that were observed"
        raise TooComplex(f"{problem}, too many to impute (limits.MAX_COMPLETED_CELLS); {hint}")
    rows, discrete_count = np.repeat(np.arange(len(data)), copies.astype(np.int64)), len(data.variables)
    codes, values, weights = [data.codes[:, is_complete]], [data.numbers[:, is_complete]], [row_weights[is_complete]]
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = rows[start : start + _BATCH_ROWS]
        evidence = to_network_layout(network, data.codes.take(batch, axis=1), data.numbers.take(batch, axis=1))
        sampled_codes, sampled_values = sample_rows(network, *evidence, imputation_count, rng)
        codes += list(sampled_codes[:, :discrete_count].astype(data.codes.dtype))
        values += list(sampled_values[:, discrete_count:].copy())
        weights += [row_weights[batch] / copies[batch] / imputation_count] * imputation_count
    return data.with_arrays(np.hstack(codes), np.hstack(values), np.concatenate(weights))

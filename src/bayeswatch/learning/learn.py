"""`learn`: structure learning followed by parameter learning."""

from typing import Any, overload

from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.errors import Argument, Call, InvalidEvidence, format_names
from bayeswatch.learning.datasets.dataset import BaseDataset, to_name_list
from bayeswatch.learning.datasets.discretisation import load_binned_dataset
from bayeswatch.learning.datasets.loading import open_source
from bayeswatch.learning.fit import fit
from bayeswatch.learning.parameters.data_alignment import Latent, parse_latent_variables, read_for_graph
from bayeswatch.learning.parameters.em.optimizer import EMOptions
from bayeswatch.learning.parameters.prior_builders import validate_prior
from bayeswatch.learning.search.runner import StructureSearch
from bayeswatch.learning.structural_em import get_declared_parents, search_and_fit
from bayeswatch.learning.structure import split_search_options
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network
from bayeswatch.model.variable import to_variable_name
lazy from bayeswatch.learning.dynamic_structure import DynamicLearner

_EM_OPTION_NAMES = ("restarts", "max_iterations", "tolerance")
_DYNAMIC_OPTION_NAMES = ("static", "every", "time_format")


@overload
def learn(
    data: object, algorithm: str = "auto", *, lags: None = None, sequence: None = None, **options: Any
) -> Network: ...
@overload
def learn(data: object, algorithm: str = "auto", *, sequence: str, **options: Any) -> DynamicNetwork: ...
@overload
def learn(data: object, algorithm: str = "auto", *, lags: int, **options: Any) -> DynamicNetwork: ...
def learn(
    data: object,
    algorithm: str = "auto",
    *,
    prior: float | None = None,
    latent: Latent = None,
    lags: int | None = None,
    sequence: str | None = None,
    executor: OptionalExecutor = None,
    **options: Any,
) -> Network | DynamicNetwork:
    """Learn a graph and fit its CPDs, reading the data once.

    Args:
        data: A frame, the path of a file or directory, or a `Dataset`. Missing values are allowed.
        algorithm: The structure learning algorithm, as in `learn_structure`.
        prior: The equivalent sample size, as in `fit`. By default hierarchical regularisation.
        latent: The variables that are never observed, as `{variable: number of states or "continuous"}`. Each needs
            children in `require`, `start` or `target`.
        lags: The number of earlier time steps that can be parents in a dynamic network. By default 1 with `sequence`.
        sequence: The column that identifies each row's sequence, when rows are time steps.
        executor: A `concurrent.futures` executor or a Dask client, for a static network.
        **options: The options of `learn_structure`, such as `score`, `test`, `max_parents`, `require`, `forbid`,
            `tiers`, `start`, `target`, `bins`, `weights` and `seed` (by default 0); `restarts`, `max_iterations` and
            `tolerance` for EM, as in `fit`; and for a dynamic network `static`, `every` and `time_format`.

    Returns:
        A `Network`, or with `lags` or `sequence` a `DynamicNetwork`.

    Raises:
        InvalidEvidence: An option is unknown or invalid, or a latent variable has no children.
        InvalidData: The data cannot be read or does not match the options.
        TooComplex: The search, a CPT or inference for a row with missing values exceeds `limits`.
    """
    if names := format_names(sorted(options.keys() & {"expert_weight", "fixed"})):
        raise InvalidEvidence(t"a new graph has no expert's tables for {names}; give the network to {Call('fit()')}")
    em_arguments = {option: options.pop(option) for option in _EM_OPTION_NAMES if option in options}
    dynamic_options: dict[str, Any] = {}
    if lags is not None or sequence is not None:
        lags = 1 if lags is None else lags
        dynamic_options = {name: options.pop(name) for name in _DYNAMIC_OPTION_NAMES if name in options}
        dynamic_options["sequence"] = sequence
    # Validate these before the search, which may take long.
    validate_prior(prior)
    EMOptions(**em_arguments)
    search, read_options = split_search_options(options | {"algorithm": algorithm})
    learner = NetworkLearner(data, executor, lags, latent, **dynamic_options, **read_options)
    return learner.fit_network(learner.learn_graph(search), prior, search.seed, **em_arguments)


class NetworkLearner:
    """Data that is read once for a search and then a fit. With `lags`, `dataset` holds windows of time steps."""

    def __init__(
        self, data: object, executor: OptionalExecutor, lags: int | None, latent: Latent = None, **read_options: Any
    ) -> None:
        self._executor, self._latent = executor, latent
        self._dynamic_learner = None
        self._start: Network | None = None
        if lags is None:
            self.dataset: BaseDataset = load_binned_dataset(open_source(data, executor), **read_options)
            return
        if executor is not None:
            raise InvalidEvidence("dynamic networks are learnt on one machine; leave out executor")
        if latent:
            raise InvalidEvidence(t"a dynamic search takes no latent variables; give their graph to {Call('fit()')}")
        self._dynamic_learner = DynamicLearner(data, lags, read_options.pop("sequence", None), **read_options)
        self.dataset = self._dynamic_learner.windows

    def learn_graph(self, search: StructureSearch) -> Graph:
        if self._dynamic_learner is not None:
            return self._dynamic_learner.learn_graph(search)
        graph, net = search_and_fit(search, self._add_latent_columns(search), self._executor)
        # On large data each pass is expensive, so the fit starts from structural EM's last network.
        self._start = net if self.dataset.is_large else None
        return graph

    def fit_network(self, graph: Graph, prior: float | None, seed: Any, **options: Any) -> Network | DynamicNetwork:
        """Fit `graph` with the EM `options` of `fit`. The default `seed` is 0."""
        options |= {"prior": prior, "seed": 0 if seed is None else seed}
        if self._dynamic_learner is not None:
            return self._dynamic_learner.fit_network(graph, **options)
        return fit(graph, self.dataset, latent=self._latent, start=self._start, executor=self._executor, **options)

    def _add_latent_columns(self, search: StructureSearch) -> BaseDataset:
        """Return the dataset with a column of missing values for each latent variable."""
        if not self._latent:
            return self.dataset
        latent = parse_latent_variables(self._latent, [*map(to_variable_name, to_name_list(self._latent))])
        if childless := format_names(name for name in latent if name not in get_declared_parents(search)):
            hint = t"name children in {Argument('require')}"
            raise InvalidEvidence(t"nothing in the data shows the latent {childless}; {hint}")
        return read_for_graph(Graph(dict.fromkeys([*self.dataset.names, *latent])), self.dataset, latent, None)

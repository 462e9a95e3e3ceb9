"""Parameter learning for a dynamic Bayesian network: its template, its static variables and its prior."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayeswatch.errors import InvalidData, InvalidEvidence, InvalidNetwork, suggest_name
from bayeswatch.learning.datasets.dataset import to_name_list
from bayeswatch.learning.datasets.discretisation import Bins
from bayeswatch.learning.dynamic.estimation import estimate_template
from bayeswatch.learning.dynamic.sequence_dataset import SequenceDataset
from bayeswatch.learning.parameters import data_alignment
from bayeswatch.learning.parameters.data_alignment import Latent, parse_latent_variables
from bayeswatch.learning.parameters.em.optimizer import EMOptions
from bayeswatch.learning.parameters.prior_builders import PriorOptions, build_network_prior, build_uniform_prior
from bayeswatch.learning.parameters.priors import with_cpds
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.dynamic_network import DynamicNetwork, format_step_name, get_max_lag, split_lag, split_step
from bayeswatch.model.graph import Graph
from bayeswatch.model.variable import to_variable_name
from bayeswatch.temporal.online_filter import Filter

type _Model = Graph | DynamicNetwork


def read_sequences(
    model: _Model, data: object, sequence: str | None, reading: Any, latent: Latent = None, bins: Bins | None = None
) -> SequenceDataset:
    """Read a column for each variable of one time slice of `model`. The other arguments are those of `fit`."""
    names = _get_slice_names(model) if isinstance(model, Graph) else model.variables
    variables = parse_latent_variables(latent, names)
    if isinstance(model, Graph):
        read = partial(data_alignment.read_for_graph, Graph(names), latent=variables, bins=bins)
    else:
        read = partial(data_alignment.read_for_network, model.first_step, latent=variables)
    return SequenceDataset(data, sequence, read, reading, names)


def fit_dynamic_graph(
    graph: Graph, data: SequenceDataset, options: EMOptions, sample_size: float | None, static: Collection[str] | None
) -> DynamicNetwork:
    """Fit `graph`. A variable with lagged parents also gets an initial CPD, on its parents within the slice."""
    names = _get_slice_names(graph)
    lagged_names = sorted(name for name in graph.nodes if split_lag(name)[1] and graph.children(name))
    for name in graph.nodes:
        base_name, lag = split_lag(name)
        if split_step(base_name)[1] is not None or base_name not in names:
            raise InvalidNetwork(f"the graph has {name!r}, which is neither a variable nor an earlier step of one")
        if lag and graph.parents(name):
            raise InvalidNetwork(f"{name!r} is an earlier step, so it takes no parents; give them to {base_name!r}")
    if (lag := get_max_lag(lagged_names)) > data.steps.max():
        raise InvalidData(f"the graph looks {lag:,} steps back, but no sequence has more steps than that")
    static = _select_static_variables(graph, {split_lag(name)[0] for name in lagged_names}, data, static)
    data.broadcast_static(static)
    names.sort(key=lambda name: name not in static)
    parents = {name: graph.parents(name) for name in names}
    for name in (name for name in names if get_max_lag(graph.parents(name))):
        parents[format_step_name(name, 0)] = tuple(parent for parent in graph.parents(name) if not split_lag(parent)[1])
    template = Graph([*parents, *lagged_names], ((parent, name) for name in parents for parent in parents[name]))
    prior = build_uniform_prior(template, [*map(data.get_variable, template.nodes)], sample_size)
    prior = replace(prior, statistics={name: prior.statistics[name] for name in parents})
    return estimate_template(DynamicNetwork(prior.net, static), prior, data, options)


def fit_dynamic_network(
    dbn: DynamicNetwork, data: SequenceDataset, options: EMOptions, prior_options: PriorOptions
) -> DynamicNetwork:
    """Fit `dbn` as its own prior. In the options, "rain" includes its initial CPDs, and "rain[0]" is that one alone."""
    template, weights = dbn.template, prior_options.expert_weight
    data.broadcast_static(dbn.static)

    def expand_name(name: str) -> list[str]:
        name = template.node(name).variable.name  # Raises for an unknown name, and converts a number to a string.
        return [name, *dbn.get_initial_names(name)]

    lagged_names = [name for name in template.variables if split_lag(name)[1]]
    fixed = [name for key in to_name_list(prior_options.fixed) for name in expand_name(key)]
    if isinstance(weights, Mapping):
        weights = {name: weights[key] for key in sorted(weights, key=str) for name in expand_name(key)}
    # The pseudo-observations of a lagged continuous parent must be distributed as its values are.
    marginals = {}
    for name in (name for name in lagged_names if not template.states(name)):
        values = data.columns[base_name := split_lag(name)[0]][data.get_observed_mask(base_name)]
        mean, sd = (values.mean(), values.std()) if len(values) > 1 else Filter(dbn, base_name).update()[base_name]
        marginals[name] = LinearGaussian(np.array(mean), np.zeros(0), np.array(sd or 1.0))
    prior_options = prior_options._replace(expert_weight=weights, fixed=fixed + lagged_names)
    return estimate_template(dbn, build_network_prior(with_cpds(template, marginals), prior_options), data, options)


def validate_static_names(static: Collection[str], names: Collection[str]) -> list[str]:
    requested = [*map(to_variable_name, to_name_list(static))]
    for name in requested:
        if name not in names:
            raise InvalidEvidence(f"static names {name!r}, which is not a variable; {suggest_name(name, names)}")
    return requested


def _get_slice_names(graph: Graph) -> list[str]:
    return [name for name in graph.nodes if not split_lag(name)[1]]


def _select_static_variables(
    graph: Graph, interface: set[str], data: SequenceDataset, static: Collection[str] | None
) -> set[str]:
    """Return the validated `static` variables, or by default those that can be static and are so in `data`."""
    names, selected = _get_slice_names(graph), set[str]()
    requested = None if static is None else validate_static_names(static, names)
    for name in (name for name in graph.order if name in names):
        is_eligible = name not in interface and selected.issuperset(graph.parents(name))
        if requested is not None and name in requested and not is_eligible:
            raise InvalidNetwork(f"{name!r} cannot be static: it has earlier steps, or a parent that changes")
        if is_eligible and (data.is_static_column(name) if requested is None else name in requested):
            selected.add(name)
    return selected

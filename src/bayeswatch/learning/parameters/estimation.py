"""Parameter estimation: in closed form for fully observed families, and by EM for the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bayeswatch.errors import ImpossibleEvidence
from bayeswatch.inference.compiled_network import compile_network
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.evidence_conflicts import build_impossible_error
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, get_observed_cells
from bayeswatch.learning.parameters.em.e_step import (
    EStep,
    add_statistics,
    find_informative_cells,
    partition_into_chunks,
    to_network_layout,
)
from bayeswatch.learning.parameters.em.initialization import sample_initial_statistics
from bayeswatch.learning.parameters.em.optimizer import EMOptimizer, EMOptions, ImpossibleRowError
from bayeswatch.learning.parameters.heavy_tails import adjust_for_tails
from bayeswatch.learning.parameters.priors import ParameterPrior, Statistics, with_cpds
from bayeswatch.learning.parameters.sufficient_statistics import compute_family_statistics, get_family_columns
from bayeswatch.model.distributions.base import Distribution
from bayeswatch.model.distributions.categorical import TabularCPD
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node

type _Summary = tuple[Statistics, set[str]]
"""The statistics of each family's complete cases, and the families about which incomplete cases are informative."""


def estimate_parameters(
    prior: ParameterPrior, data: BaseDataset, options: EMOptions, locate_row: Callable[[int], str]
) -> Network:
    """Return the fitted network. `data` has one column per variable, in order. `locate_row` names a row in errors."""
    data.validate_magnitudes()
    summarise = partial(_summarise_partition, prior.net, prior.fitted_names)
    observed, incomplete = data.partitions.map_reduce(summarise, merge=_merge_summaries)
    try:
        if incomplete:
            return _estimate_by_em(prior, observed, [name for name in observed if name in incomplete], data, options)
        fitted = adjust_for_tails(prior.shrinkage, data, prior.fit_network(observed))
        if any(_has_zero_probability(node) for name, node in prior.net.nodes.items() if name not in observed):
            chunks = partition_into_chunks(data, prior.net, (), True, options.executor)
            if (row := EStep(fitted, ())(chunks, {}).impossible_row) is not None:
                raise ImpossibleRowError(row)
    except ImpossibleRowError as error:
        case = data.collect_rows(np.array(error.args))
        raise _build_impossible_error(prior, case, locate_row(*error.args)) from None
    return fitted


def _summarise_partition(net: Network, names: Sequence[str], data: Dataset) -> _Summary:
    incomplete = set[str]()
    if data.incomplete_names:
        is_observed = get_observed_cells(data) & (data.row_weights > 0)
        is_informative = find_informative_cells(net, data, is_observed)
        for name in names:
            columns = get_family_columns(data, net, name)
            if (is_informative[columns[-1]] > is_observed[columns].all(axis=0)).any():
                incomplete.add(name)
    return compute_family_statistics(data, net, names), incomplete


def _merge_summaries(first: _Summary, second: _Summary) -> _Summary:
    return add_statistics(first[0], second[0]), first[1] | second[1]


def _estimate_by_em(
    prior: ParameterPrior, observed: Statistics, families: list[str], data: BaseDataset, options: EMOptions
) -> Network:
    net, latent = prior.fit_network(observed, families), set(data.column_statistics.unobserved_names)
    unconstrained = set(families).intersection(prior.uninformative)
    has_point_mass = any(_has_zero_probability(net.node(name)) for name in set(net.continuous) - set(families))
    e_step, get_sample = EStep(net, families), cache(data.sample_rows)

    def initialise(rng: np.random.Generator) -> Statistics:
        return sample_initial_statistics(net, get_sample(), latent, families, rng) if latent and net.continuous else {}

    has_latent, sample_e_step = bool(unconstrained & latent), None
    if data.is_large and (options.needs_random_start(has_latent) or options.restarts):
        sample = get_sample()
        sample = sample.weighted(np.full(len(sample), data.total_weight / sample.total_weight))
        sample_e_step = partial(e_step, partition_into_chunks(sample, prior.net, families, has_point_mass, None))
    get_children = net.graph.children
    unscaled = [name for name in net.continuous if name in latent and unconstrained >= {name, *get_children(name)}]
    optimizer = EMOptimizer(prior, observed, families, data, options, has_latent, initialise, unscaled)
    full_e_step = partial(e_step, partition_into_chunks(data, prior.net, families, has_point_mass, options.executor))
    return optimizer.fit_network(full_e_step, partial(adjust_for_tails, prior.shrinkage, data), sample_e_step)


def _has_zero_probability(node: Node) -> bool:
    """Return whether some case is impossible under the node's CPD."""
    if node.gaussian:
        return not node.gaussian.sds.all()
    return not all(factor.table.all() for factor in node.distribution.factors)


def _build_impossible_error(prior: ParameterPrior, case: Dataset, location: str) -> ImpossibleEvidence:
    # With full support for every estimated CPD, the conflict that is reported lies among the fixed ones.
    cpds: dict[str, Distribution] = {}
    for name, statistic in prior.statistics.items():
        if gaussian := prior.net.node(name).gaussian:
            cpds[name] = replace(gaussian, sds=gaussian.sds + 1)
        else:
            cpds[name] = TabularCPD(np.full(statistic.shape, 1 / statistic.shape[-1]))
    network = compile_network(with_cpds(prior.net, cpds))
    codes, values = to_network_layout(network, case.codes, case.numbers)
    return build_impossible_error(EncodedEvidence.from_batch_row(network, codes, values, 0), location)

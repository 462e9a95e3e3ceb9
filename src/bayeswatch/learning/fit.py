"""`fit` and `update`: parameter learning for a known graph."""

from collections.abc import Collection
from functools import partial
from typing import Unpack, cast

import numpy as np

from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.errors import Call, InvalidEvidence, InvalidNetwork, Parameter
from bayeswatch.inference.argument_checks import validate_positive
from bayeswatch.learning.datasets.dataset import DatasetOptions, to_name_list
from bayeswatch.learning.datasets.discretisation import Bins
from bayeswatch.learning.datasets.loading import open_source
from bayeswatch.learning.dynamic import is_dynamic_graph
from bayeswatch.learning.parameters import data_alignment, prior_builders
from bayeswatch.learning.parameters.data_alignment import Latent, locate_row, parse_latent_variables
from bayeswatch.learning.parameters.em.optimizer import MAX_ITERATIONS, TOLERANCE, EMOptions
from bayeswatch.learning.parameters.estimation import estimate_parameters
from bayeswatch.learning.parameters.prior_builders import ExpertWeight, PriorOptions, validate_prior
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network
lazy from bayeswatch.learning.dynamic.parameters import fit_dynamic_graph, fit_dynamic_network, read_sequences


def fit[Fitted: Network | DynamicNetwork = Network](
    graph_or_net: Graph | Fitted,
    data: object,
    *,
    prior: float | None = None,
    expert_weight: ExpertWeight = None,
    fixed: Collection[str] = (),
    latent: Latent = None,
    bins: Bins | None = None,
    sequence: str | None = None,
    static: Collection[str] | None = None,
    seed: int | np.random.Generator | None = None,
    restarts: int | None = None,
    start: Network | DynamicNetwork | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = TOLERANCE,
    executor: OptionalExecutor = None,
    **reading: Unpack[DatasetOptions],
) -> Fitted:
    """Estimate the CPDs of a known graph from data.

    A discrete variable gets the posterior mean of its CPT under a Dirichlet prior, and a continuous one a linear
    regression per configuration of its discrete parents. Missing values and latent variables are handled by
    expectation maximisation (EM), which assumes that values are missing at random.

    Args:
        graph_or_net: A graph, whose states come from the data, or a network, which is its own prior. A network's
            logic, averages, noisy rules, exact formulas, decisions and utilities are not changed.
        data: A frame, the path of a file or directory, or a `Dataset`. A directory is read in partitions.
        prior: The equivalent sample size of a BDeu prior, which is spread evenly over each CPT; 0 gives maximum
            likelihood. In EM it also keeps variances from collapsing. By default sparse CPT rows, and sparse or
            constant Gaussian configurations, shrink towards a coarser estimate.
        expert_weight: For a network, the number of cases that each row of its CPDs is worth: one number, or one per
            variable. With 0 a CPD is learnt afresh. By default the network's saved counts are used.
        fixed: For a network, the variables whose CPDs are not changed.
        latent: The variables that are never observed, as `{variable: number of states or "continuous"}`.
        bins: For a graph, how to discretise continuous columns, as in `discretise`.
        sequence: For a dynamic model, whose rows are time steps, the column that identifies each row's sequence.
        static: For a dynamic graph, the variables that are constant within a sequence. By default they are detected.
        seed: The seed or generator for EM's random initial values.
        restarts: The number of further EM runs from random values. By default 8 with latent variables and no `start`,
            and otherwise 0.
        start: A network from which EM starts, for each variable that has the same parents in it.
        max_iterations: The maximum number of passes over the data in one EM run. Reaching it gives a warning.
        tolerance: EM stops when an iteration increases the objective by less than this per case. With 0 it runs
            `max_iterations` and gives no warning.
        executor: A `concurrent.futures` executor or a Dask client, whose workers then also store the partitions of a
            directory. It does not affect the result.
        **reading: The options of `Dataset.read`: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`,
            `decimal`, `separator`, `header` and `encoding`. A dynamic model also takes `every` and `time_format`.

    Returns:
        A new network, whose `convergence` reports on EM if that ran. It is a `DynamicNetwork` if `graph_or_net` is one,
        or is a graph with parents such as "rain[t-1]". Type checkers expect a `Network` from every graph.

    Raises:
        InvalidNetwork: `graph_or_net` or `start` is unsuitable, or a discrete variable has a continuous parent.
        InvalidEvidence: An option is invalid, or a network has neither counts nor an `expert_weight`.
        InvalidData: The data cannot be read or does not match the variables.
        ImpossibleEvidence: A row has probability zero under the CPDs that are not changed.
        TooComplex: A CPT, or inference for a row with missing values, exceeds `limits`.
    """
    model: Graph | Network | DynamicNetwork = graph_or_net
    prior_options, source = PriorOptions(validate_prior(prior), expert_weight, fixed), open_source(data, executor)
    start = start.template if isinstance(start, DynamicNetwork) else start
    options = EMOptions(max_iterations, tolerance, restarts, start, seed, executor)
    if isinstance(model, Network | DynamicNetwork):
        _validate_network_options(model, latent, bins)
        options.restarts = options.get_restart_count(True) if latent else options.restarts
    elif not isinstance(model, Graph):
        raise InvalidNetwork(f"fit takes a Graph or a Network, and then the data, got {type(model).__name__}")
    elif expert_weight is not None or to_name_list(fixed):
        raise InvalidEvidence(t"a graph has no parameters; {Parameter('expert_weight')} and fixed need a network")

    if isinstance(model, DynamicNetwork) or (isinstance(model, Graph) and is_dynamic_graph(model, data)):
        if executor is not None:
            raise InvalidEvidence("sequences are fitted in this process, and take no executor; leave it out")
        if isinstance(model, DynamicNetwork) and static is not None:
            raise InvalidEvidence("a network has its static variables already; to change them, fit its .graph")
        sequences = read_sequences(model, data, sequence, reading, latent, bins)
        if isinstance(model, Graph):
            return cast(Fitted, fit_dynamic_graph(model, sequences, options, prior_options.sample_size, static))
        return cast(Fitted, fit_dynamic_network(model, sequences, options, prior_options))
    if sequence is not None or static is not None:
        raise InvalidEvidence("sequence and static need a dynamic network, or a graph with parents such as 'rain[t-1]'")
    if isinstance(model, Graph):
        variables = parse_latent_variables(latent, model.nodes)
        dataset = data_alignment.read_for_graph(model, source, variables, bins, **reading)
        parameter_prior = prior_builders.build_uniform_prior(model, dataset.all_variables, prior_options.sample_size)
    else:
        parameter_prior = prior_builders.build_network_prior(model, prior_options)
        dataset = data_alignment.read_for_network(model, source, latent or (), **reading)
    fitted = estimate_parameters(parameter_prior, dataset, options, partial(locate_row, data, dataset.names, reading))
    return cast(Fitted, fitted if isinstance(model, Graph) else prior_builders.restore_decision_nodes(model, fitted))


def update[Model: Network | DynamicNetwork](
    net: Model,
    data: object,
    *,
    expert_weight: ExpertWeight = None,
    forget: float = 1.0,
    fixed: Collection[str] = (),
    sequence: str | None = None,
    **reading: Unpack[DatasetOptions],
) -> Model:
    """Add cases to the sufficient statistics that a network has saved, and estimate its CPDs again.

    Args:
        net: A network, usually from `fit` or an earlier `update`.
        data: One case as `{variable: value}`, or a frame, the path of a file or directory, or a `Dataset`.
        expert_weight: The number of cases that each row of a CPD is worth: one number, or one per variable. It is
            required for a CPD without saved counts.
        forget: The factor, above 0 and at most 1, by which all earlier counts are multiplied, once per call.
        fixed: The variables whose CPDs are not changed.
        sequence: For a dynamic network, the column that identifies each row's sequence.
        **reading: The options of `Dataset.read`: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`,
            `decimal`, `separator`, `header` and `encoding`. A dynamic network also takes `every` and `time_format`.

    Returns:
        A new network of the same type.

    Raises:
        InvalidNetwork: `net` is not a network.
        InvalidEvidence: An option is invalid, or a CPD has neither counts nor an `expert_weight`.
        InvalidData: The data cannot be read or does not match the variables.
        ImpossibleEvidence: A row has probability zero under the CPDs that are not changed.
        TooComplex: Inference for a row with missing values exceeds `limits`.
    """
    if not isinstance(net, Network | DynamicNetwork):
        sources = t"{Call('fit()')}, build() or load()"
        raise InvalidNetwork(t"update takes a Network, from {sources}, got {type(net).__name__}")
    if validate_positive(forget, "forget") > 1:
        raise InvalidEvidence(f"forget, the fraction of earlier counts to keep, must be at most 1, got {forget!r}")
    options = PriorOptions(None, expert_weight, fixed, float(forget))
    if isinstance(net, DynamicNetwork):
        return cast(Model, fit_dynamic_network(net, read_sequences(net, data, sequence, reading), EMOptions(), options))
    if sequence is not None:
        raise InvalidEvidence("sequence needs a dynamic network")
    prior = prior_builders.build_network_prior(net, options)
    dataset = data_alignment.read_for_network(net, open_source(data, None), **reading)
    fitted = estimate_parameters(prior, dataset, EMOptions(), partial(locate_row, data, dataset.names, reading))
    return cast(Model, prior_builders.restore_decision_nodes(net, fitted))


def _validate_network_options(net: Network | DynamicNetwork, latent: Latent, bins: Bins | None) -> None:
    if bins is not None:
        raise InvalidEvidence("a network has its states and bins already; to make new bins, fit its .graph")
    for name, variable in parse_latent_variables(latent, net.variables).items():
        if len(variable.states) != (state_count := len(net.states(name))):
            description = f"has {state_count} states" if state_count else "is continuous"
            raise InvalidEvidence(f"{name!r} {description}; to change that, fit the .graph")

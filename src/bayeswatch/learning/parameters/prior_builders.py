"""Priors from a graph (uniform or hierarchical) and from a network (its parameters, as pseudo-observations)."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import Argument, InvalidEvidence, InvalidNetwork, Message, Parameter, TooComplex, format_names
from bayeswatch.inference.argument_checks import validate_positive
from bayeswatch.inference.sample import sample
from bayeswatch.learning.datasets.dataset import Dataset, to_name_list
from bayeswatch.learning.parameters.em.e_step import compute_prior_statistics
from bayeswatch.learning.parameters.implied_moments import EDIT_TOLERANCE, compute_implied_moments
from bayeswatch.learning.parameters.priors import ParameterPrior, fit_with_backoff
from bayeswatch.learning.parameters.shrinkage import Shrinkage, restore_shrinkage
from bayeswatch.learning.parameters.sufficient_statistics import compute_family_statistics
from bayeswatch.model.distributions.base import CPD, NodeKind
from bayeswatch.model.distributions.categorical import MIN_ROW_COUNT, TabularCPD
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.graph import Graph
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network, check_network_size
from bayeswatch.model.node import Node
from bayeswatch.model.validation import check_table_size
from bayeswatch.model.variable import Variable
from bayeswatch.rules.dependency.rule import DependencyRule
from bayeswatch.rules.tabular import DiagnosticTestRule

type ExpertWeight = float | Mapping[str, float] | None

_MAX_EXACT_COMPONENTS, _SAMPLE_COUNT, _MIN_SAMPLES_PER_MEMBER = 4096, 20_000, 5
_DEFAULT_SAMPLE_SIZE = 1.0
"""With `prior=None`: the total pseudocount of a root's CPT, and the precision of EM's prior on a variance."""
_EXPERT_WEIGHT = Parameter("expert_weight")


class PriorOptions(NamedTuple):
    """The arguments of `fit` and `update` that determine the prior."""

    sample_size: float | None = None
    """The equivalent sample size of the BDeu prior, or None for hierarchical regularisation."""
    expert_weight: ExpertWeight = None
    fixed: Collection[str] = ()
    forget: float = 1.0


def validate_prior(prior: float | None) -> float | None:
    """Return the `prior` argument as an equivalent sample size, or None for hierarchical regularisation."""
    return None if prior is None else validate_positive(prior, "prior", allow_zero=True)


def build_uniform_prior(graph: Graph, variables: Sequence[Variable], sample_size: float | None) -> ParameterPrior:
    """Return an uninformative prior for every variable of `graph`. `sample_size` is as in `PriorOptions`."""
    by_name = {variable.name: variable for variable in variables}
    families = {name: [by_name[member] for member in (*graph.parents(name), name)] for name in graph.nodes}
    shapes = {name: _validate_family_shape(family) for name, family in families.items()}
    check_network_size(len(shapes), sum(map(math.prod, shapes.values())))
    nodes = []
    for name, shape in shapes.items():
        variable, parents = by_name[name], sorted(graph.parents(name), key=lambda parent: not by_name[parent].states)
        if variable.states:
            nodes.append(Node.from_table(variable, parents, np.full(shape, 1 / shape[-1])))
        else:
            *states, member_count, _ = shape
            standard = LinearGaussian(np.zeros(states), np.zeros((*states, member_count - 1)), np.ones(states))
            nodes.append(Node(variable, tuple(parents), standard))
    return _complete_prior(ParameterPrior(Network(nodes), {}, graph.nodes, _DEFAULT_SAMPLE_SIZE), sample_size)


def build_network_prior(net: Network, options: PriorOptions) -> ParameterPrior:
    """Return the prior that is centred on the parameters of `net`. A variable of weight 0 gets an uninformative one."""
    fixed, forget = {net.node(name).variable.name for name in to_name_list(options.fixed)}, options.forget
    names = [name for name, node in net.nodes.items() if name not in fixed and _is_estimated(node)]
    weights = _validate_expert_weights(net, options.expert_weight, names)
    if unweighted := [name for name in names if name not in weights and not _has_counts(net.node(name))]:
        raise InvalidEvidence(
            t"the network has no counts for the CPDs of {format_names(unweighted)}; give {_EXPERT_WEIGHT}, the number "
            t"of cases that each of their rows is worth (0 to learn them afresh), or list them as fixed"
        )
    chance_net = to_chance_network(net)
    statistics: dict[str, Any] = {name: np.zeros_like(chance_net.table(name)) for name in net.decisions}
    weighted_gaussians = [name for name in names if weights.get(name) and not net.states(name)]
    unit_moments = _compute_unit_moments(chance_net, weighted_gaussians)
    uninformative, backoff, shrinkage = {name for name in names if weights.get(name) == 0}, set[str](), {}
    for name in (name for name in names if name not in uninformative):
        node = net.node(name)
        if node.gaussian and name in weights:
            parents = unit_moments[name].scale_weights(forget * weights[name])
            statistics[name] = compute_implied_moments(node.gaussian, parents)
        elif node.gaussian:
            statistics[name], shrinkage[name] = restore_shrinkage(name, node.gaussian, forget)
        elif name not in weights and forget == 1 and _has_valid_cell_counts(node):
            statistics[name] = node.cell_counts
            backoff.add(name)
        else:
            statistics[name] = forget * np.asarray(weights.get(name, node.counts))[..., None] * net.table(name)
    prior = ParameterPrior(chance_net, statistics, uninformative, _DEFAULT_SAMPLE_SIZE, backoff, shrinkage)
    return _complete_prior(prior, options.sample_size)


def _complete_prior(prior: ParameterPrior, sample_size: float | None) -> ParameterPrior:
    """Add the statistics and the regularisation of the variables in `prior.uninformative`."""
    statistics, backoff, shrinkage = dict(prior.statistics), set(prior.backoff), dict(prior.shrinkage)
    pseudocount = _DEFAULT_SAMPLE_SIZE if sample_size is None else sample_size
    for name in filter(set(prior.uninformative).__contains__, prior.net.variables):
        if gaussian := prior.net.node(name).gaussian:
            statistics[name] = Moments.create_empty(gaussian.sds.size, gaussian.slopes.shape[-1] + 1)
            if sample_size is None:
                shrinkage[name] = Shrinkage(np.ones(gaussian.sds.size, np.bool_))
            continue
        table = prior.net.table(name)
        # A root has no coarser estimate to back off to.
        if sample_size is None and table.ndim > 1:
            backoff.add(name)
        statistics[name] = np.full(table.shape, 0.0 if name in backoff else pseudocount / table.size)
    return ParameterPrior(prior.net, statistics, set(prior.uninformative), pseudocount, backoff, shrinkage)


def _has_valid_cell_counts(node: Node) -> bool:
    """Return whether the node's cell counts reproduce its CPT and its row counts, which an edit prevents."""
    saved, counts = node.distribution, node.cell_counts
    if not isinstance(saved, TabularCPD) or counts is None or counts.shape != saved.table.shape:
        return False
    if not 0 <= counts.min() <= counts.max() < np.inf:
        return False
    refitted: Any = fit_with_backoff(node.variable.name, saved, counts)
    pairs: list[tuple[FloatArray, Any]] = [(refitted.table, saved.table), (refitted.counts, saved.counts)]
    return all((abs(expected - actual) <= EDIT_TOLERANCE * expected).all() for expected, actual in pairs)


def _validate_expert_weights(net: Network, expert_weight: ExpertWeight, names: Sequence[str]) -> dict[str, float]:
    if expert_weight is None:
        return {}
    if not isinstance(expert_weight, Mapping):
        return dict.fromkeys(names, validate_positive(expert_weight, "expert_weight", allow_zero=True))
    weights = {}
    for key, weight in expert_weight.items():
        name = net.node(key).variable.name
        weights[name] = validate_positive(weight, Message(t"the {_EXPERT_WEIGHT} of {key!r}"), allow_zero=True)
    return weights


def _is_estimated(node: Node) -> bool:
    """Return whether fitting replaces the CPD. Logic, averages and noisy rules are definitions, even as one CPT."""
    is_estimate = node.kind == NodeKind.CONTINUOUS or isinstance(node.rule, DependencyRule | DiagnosticTestRule | None)
    return is_estimate and isinstance(node.distribution, CPD) and node.distribution.is_estimable


def _has_counts(node: Node) -> bool:
    return (node.gaussian.moments if node.gaussian else node.counts) is not None


def _validate_family_shape(family: Sequence[Variable]) -> list[int]:
    """Return the shape of the family's CPT, or of its scatter matrices if the child, which is last, is continuous."""
    child, shape = family[-1], [len(member.states) for member in family if member.states]
    if (continuous := [member.name for member in family if not member.states]) and child.states:
        raise InvalidNetwork(
            t"the discrete {child.name!r} cannot depend on the continuous {format_names(continuous)}; give "
            t"{Argument('bins')} for {continuous[0]!r} or name it in {Argument('discrete')}, or name {child.name!r} in "
            t"{Argument('continuous')} if it is a number"
        )
    shape += [len(continuous)] * 2 if continuous else []
    check_table_size(f"the table of {child.name!r}", shape)
    return shape


def _compute_unit_moments(net: Network, names: Sequence[str]) -> dict[str, Moments]:
    """Return moments of weight 1 per configuration, with the continuous parents distributed as `net` implies there."""
    result: dict[str, Moments] = {}
    if exact := sorted(_find_small_mixtures(net).intersection(names)):
        with suppress(TooComplex):
            result = compute_prior_statistics(net, exact)
    if sampled := {name for name in names if name not in result}:
        samples = Dataset.read(sample(net, _SAMPLE_COUNT, seed=0), continuous=net.continuous)
        result |= compute_family_statistics(samples, net, sorted(sampled))
    for name, moments in result.items():
        # A configuration that is impossible, or has too few samples for a covariance, gets the pooled moments.
        min_weight = _MIN_SAMPLES_PER_MEMBER * moments.means.shape[1] if name in sampled else MIN_ROW_COUNT
        groups = np.where(moments.weights > min_weight, np.arange(len(moments.weights)), -1)
        moments = Moments.concatenate_groups([moments, moments.pool_groups()]).select_groups(groups)
        result[name] = Moments(np.ones(len(groups)), moments.means, moments.scatter / moments.weights[:, None, None])
    return result


def _find_small_mixtures(net: Network) -> set[str]:
    """Return the continuous variables whose marginal has few mixture components, so that exact moments are cheap."""
    switches: dict[str, set[str]] = {}  # The discrete ancestors that select each variable's component.
    for name in net.graph.order:
        parents = net.parents(name)
        if not net.states(name) and all(parent in switches or net.states(parent) for parent in parents):
            ancestors = set[str]().union(*(switches.get(parent, {parent}) for parent in parents))
            component_count = math.prod(len(net.states(ancestor)) for ancestor in ancestors)
            if switches.keys().isdisjoint(parents) or component_count <= _MAX_EXACT_COMPONENTS:
                switches[name] = ancestors
    return set(switches)


def to_chance_network(net: Network) -> Network:
    """Return `net` without utilities and with a CPT per decision, from which EM imputes missing decisions."""
    if not (net.decisions or net.utilities):
        return net
    nodes = {name: node for name, node in net.nodes.items() if node.kind != NodeKind.UTILITY}
    for name in net.decisions:
        shape = [len(net.states(member)) for member in (*net.parents(name), name)]
        check_table_size(f"the table of the choices of {name!r}", shape, "let it see fewer variables")
        nodes[name] = Node.from_table(nodes[name].variable, net.parents(name), np.full(shape, 1 / shape[-1]))
    return Network(nodes.values())


def restore_decision_nodes(net: Network, fitted: Network) -> Network:
    """Return `net` with the chance variables of `fitted`."""
    if not (net.decisions or net.utilities):
        return fitted
    chance_nodes = (node for name, node in fitted.nodes.items() if name not in net.decisions)
    return net.with_nodes(chance_nodes, fitted.convergence)

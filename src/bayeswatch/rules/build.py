"""Building a network from rules, and recovering the rules of a network."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, overload

from bayeswatch.errors import InvalidNetwork
from bayeswatch.model.annotations import Label, Quantity
from bayeswatch.model.distributions.categorical import FactorisedCPD, TabularCPD
from bayeswatch.model.distributions.influence_diagram import DecisionChoice, UtilityTable
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.dynamic_network import DynamicNetwork, split_step
from bayeswatch.model.monitor import Monitor
from bayeswatch.model.network import Network, check_network_size, validate_network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.model.variable import Variable
from bayeswatch.progress import check_cancelled
from bayeswatch.rules.annotations import NetworkAnnotations, inherit_annotations, strip_sources
from bayeswatch.rules.arguments import read_float, read_mapping
from bayeswatch.rules.base import Rule, RuleContext
from bayeswatch.rules.custom import DistributionRule
from bayeswatch.rules.decisions import DecisionRule, UtilityRule
from bayeswatch.rules.dependency.rule import DependencyRule
from bayeswatch.rules.dependency.solver import solve_dependencies
from bayeswatch.rules.gaussian import build_gaussian_rule
from bayeswatch.rules.tabular import TableRule


def build(
    nodes: Mapping[str, Rule],
    monitors: Mapping[str, Monitor] | None = None,
    *,
    bins: Mapping[str, Iterable[float]] | None = None,
    quantities: Mapping[str, Quantity] | None = None,
    labels: Mapping[str, Label] | None = None,
    description: str = "",
    outcomes: Mapping[str, object] | None = None,
) -> Network:
    """Build and validate a network from one rule per variable.

    Rules from `rules_of` supply the annotations of their network. An entry of an argument overrides the inherited one,
    `None` removes it, and an empty mapping inherits nothing.

    Args:
        nodes: The rule of each variable, in any order.
        monitors: The `Monitor` of each variable whose evidence may be a time series.
        bins: The bin edges of each variable whose states are ranges of a number: one more edge than states, ascending
            or descending as the states are.
        quantities: Weighted sums of posteriors for answers to report, by name. Each is `{variable: {state: weight}}`,
            or `{variable: weight}` for the mean of a continuous variable.
        labels: The `Label` of each variable, with its title, description and position.
        description: The description of the network.
        outcomes: For each variable, the state that an analysis of it refers to, if that is not the first.

    Returns:
        The immutable network, with the CPT of every `dependency` solved.

    Raises:
        InvalidNetwork: A rule or annotation is invalid. `faults` lists all the errors that were found.
        TooComplex: A CPT or the network exceeds a size limit.
    """
    read_mapping(nodes, "nodes must be a mapping from each variable to its rule")
    arguments = {"monitors": monitors, "bins": bins, "quantities": quantities, "labels": labels, "outcomes": outcomes}
    annotations = inherit_annotations([nodes], arguments | {"description": description})
    return build_network(ValidationErrors(), strip_sources(nodes), **annotations)


def build_network(
    errors: ValidationErrors,
    nodes: Mapping[str, Rule],
    monitors: Mapping[str, Monitor] | None = None,
    *,
    bins: Mapping[str, Iterable[float]] | None = None,
    outcomes: Mapping[str, object] | None = None,
    unordered: Container[str] = (),
    **annotations: Any,
) -> Network:
    """Build a network as `build` does, adding to `errors`, which may hold the caller's errors or request repairs.

    `unordered` names the variables whose state order was not declared by an author. `annotations` are `quantities`,
    `labels` and `description`.
    """
    outcomes = read_mapping(outcomes or {}, "outcomes must map variables to a state each")
    read_mapping(monitors or {}, "monitors must map variables to their monitors")
    read_mapping(annotations.get("quantities") or {}, "quantities must map names to weights on states")
    read_mapping(annotations.get("labels") or {}, "labels must map variables to a Label each")
    bins = read_mapping(bins or {}, "bins must be a mapping")
    edges = {name: _read_edges(name, raw_edges) for name, raw_edges in bins.items()}
    for subject, names in ("bins are", edges), ("an outcome is", outcomes):
        for name in (name for name in names if name not in nodes):
            errors.add(f"{subject} given for {errors.describe_unknown_variable(name, map(str, nodes))}")
    for name, rule in nodes.items():
        validate_rule(name, rule)
    variables = {}
    for name, rule in nodes.items():
        variables[name] = Variable(name, rule.states, edges.get(name), name not in unordered)
        # The rule's own outcome overrides one that is inherited from the rule that it replaces.
        outcome = outcomes.get(name) if (declared := getattr(rule, "outcome", None)) is None else declared
        if outcome is not None:
            variables[name] = _with_outcome(variables[name], outcome, errors)
    built_nodes, cell_count = [], 0
    for name, rule in nodes.items():
        check_cancelled()
        built_nodes.append(_build_node(rule, variables[name], variables, errors))
        cell_count += sum(array.size for array in built_nodes[-1].distribution.arrays)
        check_network_size(len(nodes), cell_count)
    net = Network(built_nodes, monitors, errors=errors, **annotations)
    if not any(isinstance(rule, DependencyRule) for rule in nodes.values()):
        return net
    solved_nodes = {**net.nodes, **solve_dependencies(net, errors)}
    return Network(solved_nodes.values(), monitors, errors=errors, **annotations)


@overload
def rules_of(net: Network) -> dict[str, Rule]: ...
@overload
def rules_of(net: DynamicNetwork) -> tuple[list[dict[str, Rule]], dict[str, Rule]]: ...
def rules_of(net: Network | DynamicNetwork) -> dict[str, Rule] | tuple[list[dict[str, Rule]], dict[str, Rule]]:
    """Return the rule of each variable, so that the network can be edited and built again.

    The rules carry the network's labels, bins, monitors, quantities, description and state order. Building them solves
    only the `dependency` rules downstream of an edit.

    Args:
        net: The network.

    Returns:
        The mapping that `build` takes or, for a dynamic network, the `initial` and `step` arguments of `dynamic`.

    Raises:
        InvalidNetwork: `net` is not a network.
    """
    template = net.template if isinstance(net, DynamicNetwork) else validate_network(net)
    annotations = NetworkAnnotations.from_network(template)
    rules = {name: replace(get_rule(template, name), source=(annotations, name)) for name in template.variables}
    if not isinstance(net, DynamicNetwork):
        return rules
    initial_slices = [{name: rules[name] for name in net.static}]
    for source in net.template.variables:
        name, step = split_step(source)
        if step is not None:
            initial_slices += [{} for _ in range(len(initial_slices), step + 1)]
            initial_slices[step][name] = rules[source]
    return initial_slices, {name: rules[name] for name in net.changing}


def get_rule(net: Network, name: str) -> Rule:
    """Return the rule that built the variable `name`, or else one that builds its distribution."""
    node = net.node(name)
    if isinstance(node.rule, Rule):
        return node.rule
    # Exact types, since a subclass is another family, whose parameters the rule of its base would lose.
    states, distribution = node.variable.states, node.distribution
    if type(distribution) in (TabularCPD, FactorisedCPD):
        return TableRule(states, node.parents, net.table(name), node.counts, node.cell_counts)
    if type(distribution) is LinearGaussian:
        return build_gaussian_rule(distribution, RuleContext.from_network(net, name))
    if type(distribution) is UtilityTable:
        return UtilityRule(states, node.parents, distribution.values)
    if type(distribution) is DecisionChoice:
        return DecisionRule(states, node.parents)
    return DistributionRule(states, node.parents, distribution)


def validate_rule(name: object, rule: object) -> None:
    if not isinstance(name, str) or not isinstance(rule, Rule):
        raise InvalidNetwork(f"each variable needs a name and a rule such as prior(…), got {name!r}: {rule!r}")


def _read_edges(name: str, raw_edges: Iterable[float]) -> tuple[float, ...]:
    if not isinstance(raw_edges, Iterable):
        raise InvalidNetwork(f"the bins of {name!r} must be a list of edges, got {raw_edges!r}")
    return tuple(read_float(edge, f"a bin edge of {name!r}") for edge in raw_edges)


def _with_outcome(variable: Variable, outcome: object, errors: ValidationErrors) -> Variable:
    if (code := variable.find_code(outcome)) is None:
        errors.add(f"the outcome of {variable.name!r} must be a state, but {variable.describe_unknown_state(outcome)}")
        return variable
    return replace(variable, outcome=variable.states[code])


def _build_node(rule: Rule, variable: Variable, variables: Mapping[str, Variable], errors: ValidationErrors) -> Node:
    if not all(parent in variables for parent in rule.parents):
        return Node(variable, rule.parents)
    return rule.build_node(RuleContext(variable, tuple(map(variables.__getitem__, rule.parents)), errors))

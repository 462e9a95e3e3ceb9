"""Building a dynamic Bayesian network from rules."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bayeswatch import limits
from bayeswatch.errors import InvalidNetwork, suggest_name
from bayeswatch.formatting import join_words
from bayeswatch.model import dynamic_network
from bayeswatch.model.annotations import Label, Quantity
from bayeswatch.model.distributions.base import CPD
from bayeswatch.model.dynamic_network import DynamicNetwork, get_base_name, get_max_lag, split_lag, split_step
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import check_network_size
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.rules.annotations import inherit_annotations, strip_sources
from bayeswatch.rules.arguments import read_mapping
from bayeswatch.rules.base import Rule
from bayeswatch.rules.build import build, build_network, validate_rule
from bayeswatch.rules.custom import DistributionRule
from bayeswatch.rules.decisions import DecisionRule, UtilityRule
from bayeswatch.rules.dependency.rule import DependencyRule
from bayeswatch.rules.gaussian import normal
from bayeswatch.rules.tabular import TableRule

type Rules = Mapping[str, Rule]


def dynamic(
    initial: Rules | Sequence[Rules],
    step: Rules,
    *,
    bins: Mapping[str, Iterable[float]] | None = None,
    quantities: Mapping[str, Quantity] | None = None,
    labels: Mapping[str, Label] | None = None,
    description: str = "",
    outcomes: Mapping[str, object] | None = None,
) -> DynamicNetwork:
    """Build and validate a dynamic Bayesian network from rules.

    Args:
        initial: The rules of the first time step, where they differ from `step`, or a list of such mappings for steps
            0, 1, …. They apply until all the lagged parents exist. A variable that is only in `initial` is static.
        step: The transition rule of each variable that changes over time. A parent may be lagged, as in `"rain[t-1]"`.
        bins: The bin edges of each variable whose states are ranges of a number, as in `build`.
        quantities: Weighted sums of posteriors for answers to report, as in `build`.
        labels: The `Label` of each variable.
        description: The description of the network.
        outcomes: For each variable, the state that an analysis of it refers to, if that is not the first.

    Returns:
        The immutable dynamic network.

    Raises:
        InvalidNetwork: A rule, lag or annotation is invalid, or a rule is a decision or a utility.
        TooComplex: A CPT or the network exceeds a size limit.
    """
    initial_slices, step = _read_initial_slices(initial), _read_rules(step, "step")
    arguments = {"bins": bins, "quantities": quantities, "labels": labels, "outcomes": outcomes}
    annotations = inherit_annotations([*initial_slices, step], arguments | {"description": description})
    initial, step = list(map(strip_sources, initial_slices)), strip_sources(step)
    return build_dynamic_network(ValidationErrors(), initial, step, **annotations)


def build_dynamic_network(
    errors: ValidationErrors,
    initial: Rules | Sequence[Rules],
    step: Rules,
    *,
    bins: Mapping[str, Iterable[float]] | None = None,
    outcomes: Mapping[str, object] | None = None,
    unordered: Container[str] = (),
    **annotations: Any,
) -> DynamicNetwork:
    """Build a network as `dynamic` does, adding to `errors`. The keyword arguments are those of `build_network`."""
    initial_slices, step = _read_initial_slices(initial), _read_rules(step, "step")
    static = {name: rule for name, rule in initial_slices[0].items() if name not in step}
    for error in _find_slice_errors(initial_slices, step, static):
        errors.add(error)
    rules = _build_template_rules(initial_slices, step, static)
    bins = read_mapping(bins or {}, "bins must be a mapping")
    edges = {name: tuple(value) if isinstance(value, Iterable) else value for name, value in bins.items()}
    dependencies = {name: rule for name, rule in rules.items() if isinstance(rule, DependencyRule)}
    outcomes = dict(read_mapping(outcomes or {}, "outcomes must map variables to a state each"))
    outcomes |= {get_base_name(name): rule.outcome for name, rule in dependencies.items() if rule.outcome}
    base_names = {name: get_base_name(name) for name in rules}
    template = build_network(
        errors,
        rules | {name: _build_placeholder_rule(rule) for name, rule in dependencies.items()},
        bins=edges | {name: edges[base] for name, base in base_names.items() if base in edges},
        outcomes=outcomes | {name: outcomes[base] for name, base in base_names.items() if base in outcomes},
        unordered={name for name, base in base_names.items() if base in unordered},
        **annotations,
    )
    for name in (*template.labels, *(name for quantity in template.quantities.values() for name in quantity)):
        if name not in static and name not in step:
            raise InvalidNetwork(f"labels and quantities must name variables without a time index, got {name!r}")
    dbn = DynamicNetwork(template, static)
    _validate_acyclic(dbn, rules)
    if not dependencies:
        return dbn
    # The statistics describe a population, whose distribution is defined only at the first step.
    first_slice = build({name: rules[dbn.get_template_name(name, 0)] for name in dbn.variables}, bins=edges)
    solved = {name: first_slice.node(get_base_name(name)) for name in dependencies}
    nodes = (dynamic_network.rename_node(node, name, node.parents) for name, node in solved.items())
    return DynamicNetwork(template.with_nodes(nodes), static)


def _read_initial_slices(initial: Rules | Sequence[Rules]) -> list[dict[str, Rule]]:
    slices = initial if isinstance(initial, list | tuple) and initial else [initial or {}]
    return [_read_rules(rules, "initial") for rules in slices]


def _read_rules(raw_rules: object, parameter_name: str) -> dict[str, Rule]:
    rules = dict(read_mapping(raw_rules, f"{parameter_name} must map each variable to its rule"))
    for name, rule in rules.items():
        validate_rule(name, rule)
        if (base := get_base_name(name).removesuffix("[t]")) != name:
            raise InvalidNetwork(f"in {parameter_name}, write {base!r} for {name!r}: only a parent has a time index")
        is_other_kind = isinstance(rule, DistributionRule) and not isinstance(rule.distribution, CPD)
        if is_other_kind or isinstance(rule, DecisionRule | UtilityRule):
            raise InvalidNetwork(f"{name!r} is a decision or a utility, which a dynamic network cannot have")
    return rules


def _build_template_rules(initial_slices: Sequence[Rules], step: Rules, static: Rules) -> dict[str, Rule]:
    """Return the rules by their names in `DynamicNetwork.template`, with a placeholder for each lagged parent."""
    rules = {**static, **step}
    for index, initial in enumerate(initial_slices):
        rules |= {dynamic_network.format_step_name(name, index): initial[name] for name in step if name in initial}
    lagged = sorted({parent for rule in rules.values() for parent in rule.parents if get_max_lag([parent])})
    for parent in lagged:
        if (name := split_lag(parent)[0]) in step:
            rules[parent] = _build_placeholder_rule(step[name])
    return rules


def _validate_acyclic(dbn: DynamicNetwork, rules: Rules) -> None:
    """Raise for a cycle through both initial and transition rules, which the template's graph does not contain."""
    check_network_size(len(dbn.regime_start_steps) * len(dbn.variables), 0)
    for start_step in dbn.regime_start_steps:
        parents = {name: rules[dbn.get_template_name(name, start_step)].parents for name in dbn.variables}
        Graph(parents, ((parent, name) for name in parents for parent in parents[name] if parent in parents))


def _find_slice_errors(initial_slices: Sequence[Rules], step: Rules, static: Rules) -> Iterator[str]:
    if not step:
        yield "step has no variables, so nothing changes; use build for a static network"
    for name, rule in static.items():
        if changing := [repr(parent) for parent in rule.parents if split_lag(parent)[0] in step]:
            yield f"{name!r} is static, as it is not in step, but depends on {join_words(changing)}; put it in step"
    for name, rule in step.items():
        if get_max_lag(rule.parents) and name not in initial_slices[0]:
            yield f"{name!r} depends on an earlier step, so it needs a rule in initial for the first one"
        if isinstance(rule, DependencyRule) and name in initial_slices[0]:
            yield _describe_late_dependency(name)
    for step_index, slice_rules in enumerate(initial_slices):
        for name, rule in slice_rules.items():
            if name not in step:
                if step_index:
                    yield f"{name!r} has a rule for step {step_index}, but none in step; {suggest_name(name, step)}"
            elif rule.states != step[name].states:
                actual, expected = list(rule.states) or "none", list(step[name].states) or "none"
                yield f"the states of {name!r} are {actual} in initial, but {expected} in step; make them the same"
            elif get_max_lag(rule.parents) > step_index:
                yield f"the rule of {name!r} for step {step_index} has a parent from before the first step"
            elif step_index and isinstance(rule, DependencyRule):
                yield _describe_late_dependency(name)
    for name, rule in (item for rules in (*initial_slices, step) for item in rules.items()):
        for parent in rule.parents:
            base_name, lag = split_lag(parent)
            if split_step(parent)[1] is not None:
                yield f"{name!r} has the parent {parent!r}; name an earlier step as in 'rain[t-1]'"
            elif lag and base_name in static:
                yield f"{name!r} has the parent {parent!r}, which is static; put it in step, or drop the lag"
            elif lag > limits.MAX_LAGS:
                yield f"{name!r} has the parent {parent!r}, but the longest lag is {limits.MAX_LAGS:,}"


def _describe_late_dependency(name: str) -> str:
    reason = f"the statistics of {name!r} are solved on the population of the first step"
    return f"{reason}, but this rule does not hold there; give it a table"


def _build_placeholder_rule(rule: Rule) -> Rule:
    """Return a parentless rule with the states of `rule`."""
    return TableRule(rule.states, (), np.full(len(rule.states), 1 / len(rule.states))) if rule.states else normal(0, 1)

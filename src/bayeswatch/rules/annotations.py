"""The annotations that an edited network inherits from the network that its rules came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from bayeswatch.model.annotations import Label, Quantity
from bayeswatch.model.monitor import Monitor
from bayeswatch.model.network import Network
from bayeswatch.model.variable import Variable
from bayeswatch.rules.arguments import read_mapping
from bayeswatch.rules.base import Rule


@dataclass(frozen=True, eq=False)
class NetworkAnnotations:
    """A network without its rules. Each rule from `rules_of` refers to it, so it survives a copy of the mapping."""

    variables: Mapping[str, Variable]
    labels: Mapping[str, Label]
    monitors: Mapping[str, Monitor]
    quantities: Mapping[str, Quantity]
    description: str

    @classmethod
    def from_network(cls, net: Network) -> Self:
        variables = {name: node.variable for name, node in net.nodes.items()}
        return cls(variables, dict(net.labels), dict(net.monitors), dict(net.quantities), net.description)


def strip_sources(rules: Mapping[str, Any]) -> dict[str, Any]:
    """Return `rules` without their references to `NetworkAnnotations`."""
    return {name: replace(rule, source=None) if _has_source(rule) else rule for name, rule in rules.items()}


def inherit_annotations(rule_sets: Sequence[Mapping[str, Any]], arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword `arguments` of `build`, completed from the networks that the rules came from.

    An entry of an argument overrides the inherited one, `None` removes it, and an empty mapping inherits nothing.
    """
    all_rules = (rule for rules in rule_sets for rule in rules.values())
    sources = list(dict.fromkeys(rule.source[0] for rule in all_rules if _has_source(rule)))
    if not sources:
        return arguments
    inherited: dict[str, dict[str, Any]] = {key: {} for key in ("labels", "monitors", "bins", "outcomes", "quantities")}
    rules, unordered = {name: rule for rules in rule_sets for name, rule in rules.items()}, set()
    for name, rule in rules.items():
        origins_by_name = ((source, name) for source in sources if name in source.variables)
        origin = rule.source if _has_source(rule) else next(origins_by_name, None)
        if origin is None or not isinstance(rule, Rule):
            continue
        annotations, source_name = origin
        variable = annotations.variables[source_name]
        inherited["labels"][name] = annotations.labels.get(source_name)
        inherited["monitors"][name] = annotations.monitors.get(source_name)
        if rule.states == variable.states:  # Bin edges and the state order depend on the states' indices.
            inherited["bins"][name], inherited["outcomes"][name] = variable.edges, variable.outcome
            if not variable.is_ordered:
                unordered.add(name)
    quantities = (item for source in sources for item in source.quantities.items())
    inherited["quantities"] = {name: terms for name, terms in quantities if terms.keys() <= rules.keys()}
    merged = {key: _merge_entries(key, inherited[key], arguments[key]) for key in inherited if key in arguments}
    return merged | {"description": arguments["description"] or sources[0].description, "unordered": unordered}


def _has_source(rule: object) -> bool:
    return isinstance(rule, Rule) and rule.source is not None


def _merge_entries(parameter_name: str, inherited: dict[str, Any], argument: object) -> dict[str, Any]:
    if argument is not None:
        overrides = read_mapping(argument, f"{parameter_name} must be a mapping")
        inherited = {**inherited, **overrides} if overrides else {}
    return {name: value for name, value in inherited.items() if value is not None}

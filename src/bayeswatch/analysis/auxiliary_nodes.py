"""Auxiliary variables that analyses add to a network, such as the parts of a noisy-MAX CPD."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.model.variable import Variable
from bayeswatch.rules.base import Rule, RuleContext
from bayeswatch.rules.factor_chains import build_noisy_max_chain, link_parent_steps
from bayeswatch.rules.noisy import NoisyMaxRule


def format_auxiliary_name(name: str, suffix: object) -> str:
    """Return the name of an auxiliary variable of `name`, which cannot collide with a user's name."""
    return f"{name}\0{suffix}"


def get_original_name(name: str) -> str:
    """Return the name of the variable to which an auxiliary variable belongs."""
    return name.partition("\0")[0]


def is_tabular(node: Node) -> bool:
    """Return whether the node's CPD is discrete and has a single factor, its CPT."""
    return len(node.distribution.factors) == 1


def get_cpt(node: Node) -> FloatArray:
    """Return the CPT of a node that `is_tabular`."""
    return node.distribution.factors[0].table


def build_auxiliary_node(name: str, parents: Sequence[str], table: FloatArray) -> Node:
    """Return a node with the CPT `table`, whose states are "0", "1" and so on."""
    return Node.from_table(Variable(name, tuple(map(str, range(table.shape[-1])))), parents, table)


def build_noisy_part(net: Network, name: str, suffix: str, causes: Collection[str], with_leak: bool) -> Node:
    """Return a node for the effect of a subset of a noisy-MAX CPD's `causes`, with or without the leak."""
    node = net.node(name)
    rule = node.rule
    assert isinstance(rule, NoisyMaxRule)
    retained = {cause: rule.causes[cause] for cause in causes} or {node.parents[0]: {}}
    partial_rule = replace(rule, parents=tuple(retained), causes=retained, leak=rule.leak if with_leak else None)
    variable = Variable(format_auxiliary_name(name, suffix), node.variable.states)
    part = build_node(net, partial_rule, variable)
    return part if causes else Node.from_table(variable, (), get_cpt(part)[0])


def build_node(net: Network, rule: Rule, variable: Variable) -> Node:
    parents = tuple(net.node(parent).variable for parent in rule.parents)
    return rule.build_node(RuleContext(variable, parents, ValidationErrors()))


def build_max_node(variable: Variable, parts: list[Node]) -> Node:
    """Return a node that takes the most severe state among `parts`."""
    states = np.eye(len(variable.states))
    factors = link_parent_steps(build_noisy_max_chain([states] * len(parts), states[-1]))
    return Node.from_factors(variable, tuple(part.variable.name for part in parts), factors)

"""Conversion between GeNIe's noisy-MAX and `NoisyMaxRule`. Both take the earliest state that any cause produces."""

from collections.abc import Sequence

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.formats.intermediate.spec import DistributionSpec
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import ValidationErrors, clip_rounding_error
from bayeswatch.model.variable import Variable
from bayeswatch.rules.base import RuleContext
from bayeswatch.rules.noisy import NoisyMaxRule, noisy_max


def build_noisy_max_node(
    cpd: DistributionSpec, variable: Variable, parents: Sequence[Variable], errors: ValidationErrors
) -> Node:
    strengths, values = cpd.strengths, cpd.values
    assert strengths is not None
    assert values is not None
    context = RuleContext(variable, tuple(parents), errors)
    strength_count, state_count = sum(len(parent.states) for parent in parents), len(variable.states)
    if (len(strengths), values.size) != (strength_count, value_count := (strength_count + 1) * state_count):
        actual = f"{len(strengths):,} strengths and {values.size:,} parameters"
        context.add_error(f"it has {actual}, but needs {strength_count:,} and {value_count:,}")
        return Node(variable, ())
    *effects, leak = clip_rounding_error(values).reshape(-1, state_count).tolist()
    if not parents:
        return Node.from_table(variable, (), values)
    causes, start = {}, 0
    for parent in parents:
        span = slice(start, start := start + len(parent.states))
        if sorted(codes := strengths[span]) != list(range(len(parent.states))) or parent.name in causes:
            context.add_error(f"its strengths must list each state of {parent.name!r} once, counting from 0")
            return Node(variable, ())
        causes[parent.name] = {parent.states[code]: row for code, row in zip(codes, effects[span], strict=True)}
    return noisy_max(causes, variable.states, leak, by_position=True).build_node(context)


def get_noisy_max_parameters(net: Network, name: str) -> tuple[list[int], FloatArray] | None:
    """Return the strengths and parameters of a noisy rule, if each parent has the no-effect state that GeNIe needs."""
    node = net.node(name)
    if not isinstance(node.rule, NoisyMaxRule):
        return None
    effects, leak = node.rule.compute_effects(RuleContext.from_network(net, name))
    if not all((effect[:, -1] == 1).any() for effect in effects):
        return None
    orders = [np.argsort(effect[:, -1] == 1, kind="stable") for effect in effects]
    rows = [effect[order] for effect, order in zip(effects, orders, strict=True)]
    return np.concatenate(orders).tolist(), np.vstack([*rows, leak])

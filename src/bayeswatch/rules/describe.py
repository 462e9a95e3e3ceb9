"""Describing a network in English."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import pairwise, starmap

from bayeswatch.formatting import format_number, join_words
from bayeswatch.model.annotations import Quantity
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network, validate_network
from bayeswatch.model.state_order import find_monitor_states
from bayeswatch.rules.base import RuleContext
from bayeswatch.rules.build import get_rule


def describe(net: Network | DynamicNetwork, variable: str | None = None) -> str:
    """Describe a network's distributions, bins, monitors and quantities in English.

    A table is described by its first 16 rows, without impossible states.

    Args:
        net: The network.
        variable: The only variable to describe.

    Returns:
        One paragraph per variable. Without `variable`, the network's description and its quantities are included.

    Raises:
        InvalidNetwork: `net` is not a network.
        InvalidEvidence: `variable` is not in the network.
    """
    if isinstance(net, DynamicNetwork):
        names = net.variables if variable is None else [net.get_template_name(variable)]
        paragraphs = [_describe_dynamic_variable(net, name) for name in names]
    else:
        names = validate_network(net).variables
        paragraphs = [_describe_variable(net, name) for name in (names if variable is None else [variable])]
    if variable is None:
        paragraphs = [net.description.strip(), *paragraphs, *starmap(_describe_quantity, net.quantities.items())]
    return "\n\n".join(filter(None, paragraphs))


def _describe_dynamic_variable(dbn: DynamicNetwork, name: str) -> str:
    transition_text = _describe_variable(dbn.template, name)
    if name in dbn.static:
        return f"{transition_text}\nIt stays the same at every step."
    sources = dict.fromkeys(dbn.get_template_name(name, step) for step in dbn.regime_start_steps)
    initial_texts = [_describe_variable(dbn.template, source) for source in sources if source != name]
    return "\n".join([*initial_texts, f"At every {'other ' * bool(initial_texts)}step, {transition_text}"])


def _describe_variable(net: Network, name: str) -> str:
    context = RuleContext.from_network(net, name)
    states, edges = context.variable.states, context.variable.edges
    rule_text = get_rule(net, name).format_description(context)
    lines = [rule_text or net.node(name).distribution.describe(context.variable, context.parents)]
    if edges is not None:
        ranges = map(partial(_describe_range, max_edge=max(edges)), pairwise(edges))
        bins = [f"{state} {bin_range}" for state, bin_range in zip(states, ranges, strict=True)]
        lines.append(f"Given as a number, it is {join_words(bins)}.")
    if (monitor := net.monitors.get(name)) is not None:
        monitor_states = find_monitor_states(context.variable, monitor.anomalous_state)
        assert monitor_states is not None  # A network validates its monitors.
        lines.append(f"Its monitor calls it {monitor.describe(states[monitor_states.anomalous])}.")
    return "\n".join(lines)


def _describe_quantity(name: str, quantity: Quantity) -> str:
    terms = []
    for variable, weights in quantity.items():
        if isinstance(weights, Mapping):
            terms += [f"{format_number(weight)} × P({variable}={state})" for state, weight in weights.items()]
        else:
            terms.append(f"{format_number(weights)} × the mean of {variable}")
    return f"The quantity {name} is {' + '.join(terms)}."


def _describe_range(edges: tuple[float, ...], max_edge: float) -> str:
    """Describe a half-open bin. Only the highest bin, which ends at `max_edge`, includes its upper edge."""
    low, high = sorted(edges)
    start, end = format_number(low, 7), format_number(high, 7)
    if high == math.inf:
        return "at any value" if low == -math.inf else f"from {start} up"
    if low == -math.inf:
        return f"up to {end}" if high == max_edge else f"below {end}"
    return f"from {start} to {end}" if high == max_edge else f"from {start} to below {end}"

"""Unrolling a dynamic network into a static one."""

from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.model.dynamic_network import (
    DynamicNetwork,
    format_step_name,
    rename_node,
    split_lag,
    validate_dynamic_network,
)
from bayeswatch.model.network import Network, check_network_size


def unroll(dbn: DynamicNetwork, steps: int) -> Network:
    """Return the static network that is equivalent to the first time slices of a dynamic network.

    Args:
        dbn: The dynamic network.
        steps: The number of time slices.

    Returns:
        A network with the variables `"rain[0]"`, `"rain[1]"` and so on. Static variables keep their names.

    Raises:
        InvalidNetwork: `dbn` is not a dynamic network.
        InvalidEvidence: `steps` is not an integer >= 1.
        TooComplex: The network would have more variables or cells than `bayeswatch.limits` allows.
    """
    static, steps = set(validate_dynamic_network(dbn).static), validate_integer(steps, "steps")
    cells = sum(array.size for name in dbn.changing for array in dbn.node(name).distribution.arrays)
    check_network_size(len(static) + steps * len(dbn.changing), (steps - dbn.regime_start_steps[-1]) * cells)

    def unroll_name(name: str, step: int) -> str:
        return name if name in static else format_step_name(name, step)

    nodes, stage = [dbn.node(name) for name in dbn.static], []
    for step in range(steps):
        if step in dbn.regime_start_steps:
            stage = [(name, node := dbn.node(name, step), list(map(split_lag, node.parents))) for name in dbn.changing]
        for name, node, lagged_parents in stage:
            parents = [unroll_name(parent, step - lag) for parent, lag in lagged_parents]
            nodes.append(rename_node(node, format_step_name(name, step), parents))
    templates = {name: label._replace(position=None) for name, label in dbn.labels.items()}
    labels = {unroll_name(name, step): label for name, label in templates.items() for step in range(steps)}
    quantities = {
        format_step_name(name, step): {unroll_name(variable, step): weights for variable, weights in terms.items()}
        for name, terms in dbn.quantities.items()
        for step in range(steps)
    }
    return Network(nodes, description=dbn.description, labels=labels, quantities=quantities)

"""Handling of findings that come after a decision for which the user has chosen no option."""

import numpy as np

from bayeswatch.decisions.decide import decide
from bayeswatch.decisions.decision_order import find_future_variables, order_decisions
from bayeswatch.inference.query import query
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node


def infer_past_decisions(net: Network, evidence: dict[str, str]) -> dict[str, str]:
    """Return an option for each decision that precedes a finding in `evidence` and is not itself in `evidence`.

    It is the option with the highest expected utility at the time of the decision, among those consistent with
    `evidence`.
    """
    choices: dict[str, str] = {}
    for decision in net.get_derived(order_decisions):
        observed = evidence | choices
        future_variables = find_future_variables(net, observed)
        if future_variables.keys().isdisjoint(observed):
            break
        if decision not in observed:
            probabilities = query(net.get_derived(_with_uniform_decisions), decision, observed)[decision]
            past_evidence = {name: state for name, state in observed.items() if name not in future_variables}
            utilities = decide(net, past_evidence).options
            choices[decision] = max(filter(probabilities.__getitem__, utilities), key=utilities.__getitem__)
    return choices


def _with_uniform_decisions(net: Network) -> Network:
    variables = [net.node(name).variable for name in net.decisions]
    return net.with_nodes(
        Node.from_table(variable, (), np.full(len(variable.states), 1 / len(variable.states))) for variable in variables
    )

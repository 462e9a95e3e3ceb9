"""Checks that a query on an influence diagram involves no variable that depends on an open decision."""

from collections.abc import Collection, Iterable

import numpy as np

from bayeswatch.errors import Call, InvalidEvidence
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.model.traversal import find_reachable
lazy from bayeswatch.data.case_reader import EncodedBatch


def find_undetermined(encoded: EncodedEvidence) -> dict[int, int]:
    """Map the index of each variable that depends on an open decision to the index of one such decision."""
    network, intervened = encoded.network, encoded.intervened
    unset = [decision for decision in reversed(network.decisions) if decision not in intervened]
    return {index: decision for decision in unset for index in _find_affected(network, decision, intervened)}


def validate_targets(encoded: EncodedEvidence, targets: list[int] | None) -> list[int] | None:
    """Return `targets`, after checking that no target or finding depends on an open decision.

    None stands for all variables. It is replaced by a list of the determined variables if some are undetermined.
    """
    if not encoded.network.decisions or not (undetermined := find_undetermined(encoded)):
        return targets
    if targets is None:
        determined = [index for index in range(len(encoded.network.names)) if index not in undetermined]
        targets = determined or list(undetermined)
    for index in (*targets, *encoded.get_observed_indices()):
        if index in undetermined:
            raise _build_unset_decision_error(encoded.network, index, undetermined[index], "")
    return targets


def validate_row_decisions(network: CompiledNetwork, batch: EncodedBatch, targets: Iterable[int]) -> None:
    """Raise an error for a row that lacks a decision on which a target or an observed value depends."""
    for decision in network.decisions:
        affected, unset = _find_affected(network, decision, ()), np.flatnonzero(batch.codes[decision] < 0)
        needed = batch.codes[affected][:, unset] >= 0
        if network.continuous:
            needed |= ~np.isnan(batch.continuous_values[affected][:, unset])
        needed[np.isin(affected, list(targets))] = True
        for row, index in np.argwhere(needed.T)[:1]:
            prefix = f"{batch.describe_location(unset[row])}: "
            raise _build_unset_decision_error(network, affected[index], decision, prefix)


def _find_affected(network: CompiledNetwork, decision: int, intervened: Collection[int]) -> list[int]:
    """Return `decision` and its descendants, without following information arcs or arcs into `intervened`."""
    blocked = {*intervened, *network.decisions}

    def get_children(index: int) -> list[int]:
        children = network.get_indices(network.graph.children(network.names[index]))
        return [child for child in children if child not in blocked]

    return find_reachable([decision], get_children)


def _build_unset_decision_error(network: CompiledNetwork, variable: int, decision: int, prefix: str) -> InvalidEvidence:
    name, decision_name = network.names[variable], network.names[decision]
    relation = "is a decision that" if variable == decision else f"depends on the decision {decision_name!r}, which"
    return InvalidEvidence(
        t"{prefix}{name!r} {relation} is not set; set it, as in {decision_name}={network.states[decision_name][0]}, "
        t"or ask {Call('bw.decide(net).network')}, which has the best policy as tables"
    )

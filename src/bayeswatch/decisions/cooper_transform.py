"""Cooper's transformation of an influence diagram to a Bayesian network, whose posteriors give expected utilities.

Each decision becomes a uniform chance node. Each utility becomes a chance node whose states "gain" and "loss" have
probabilities proportional to its positive and negative parts. The posterior of a decision's family, given one of those
states, then yields that part's expectation for every history and option. An array named `parts` has the gains and the
losses on its first axis.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.decisions.decision_order import format_continuation_name
from bayeswatch.engine.execution import execute_plan
from bayeswatch.engine.factor_tables import FAMILY, SOFT_EVIDENCE
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.planner import QueryKind
from bayeswatch.inference.compiled_network import CompiledNetwork
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.evidence_conflicts import build_impossible_error
from bayeswatch.inference.exact import reduce_to_discrete
from bayeswatch.jit import kernel
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import check_table_size
from bayeswatch.model.variable import Variable

_BATCH_CELLS = 2**22
_OUTCOMES = ("gain", "loss", "nothing")


class UtilityScale(NamedTuple):
    """The factor from probabilities to utilities, and which of gain (0) and loss (1) can occur."""

    scale: float
    outcomes: list[int]


class ChanceNetwork(NamedTuple):
    network: CompiledNetwork
    scales: dict[str, UtilityScale]


def build_chance_network(net: Network, information_sets: tuple[tuple[str, tuple[str, ...]], ...]) -> ChanceNetwork:
    """Transform `net`. `information_sets` has each open decision, in order, with its information parents.

    Each open decision but the first gets a node for its continuation value.
    """
    nodes, scales, parents_by_decision = [], {}, dict(information_sets)
    for name in net.decisions:
        parents = parents_by_decision.get(name, ())
        shape = [len(net.states(member)) for member in (*parents, name)]
        check_table_size(f"the policy for {name!r}", shape, "let it and earlier decisions see fewer variables")
        nodes.append(Node.from_table(net.node(name).variable, parents, np.full(shape, 1 / shape[-1])))
        if name in parents_by_decision and name != information_sets[0][0]:
            continuation = Variable(format_continuation_name(name), _OUTCOMES)
            nodes.append(Node.from_table(continuation, parents, np.full((*shape[:-1], 3), 1 / 3)))
    for name in net.utilities:
        (values,) = net.node(name).distribution.arrays
        table = np.empty((*values.shape, 3))
        scales[name] = _fill_utility_table(table.reshape(-1), np.maximum([values, -values], 0).reshape(2, -1))
        nodes.append(Node.from_table(Variable(name, _OUTCOMES), net.parents(name), table))
    return ChanceNetwork(CompiledNetwork(net.with_nodes(nodes)), scales)


class UtilityEvaluator:
    """Expected utilities under one case's evidence. `pending_scales` has the utilities not yet evaluated."""

    def __init__(self, chance_network: ChanceNetwork, encoded: EncodedEvidence) -> None:
        network, count = chance_network.network, len(encoded.network.names)
        self.pending_scales, self._indices, self._encoded = dict(chance_network.scales), network.indices, encoded
        transformed = EncodedEvidence(network)
        transformed.codes[:count] = encoded.codes[:count]
        transformed.likelihoods, transformed.intervals = encoded.likelihoods, encoded.intervals
        if network.continuous:
            transformed.continuous_values[:count] = encoded.continuous_values
        network, self._flags, self._codes, self._log_tables = reduce_to_discrete(transformed)
        self._planner, self._tables = network.planner, network.tables

    def set_continuation_value(self, decision: str, parts: FloatArray) -> None:
        """Add a utility whose `parts` are the decision's optimal expected gain and loss per history."""
        if self._tables is self._planner.tables:
            # Plans are shared between threads, so continuation values go into a copy of the table values.
            self._tables = copy(self._tables)
            self._tables.values = self._tables.values.copy()
        name = format_continuation_name(decision)
        start = self._tables.table_offsets[self._indices[name]]
        self.pending_scales[name] = _fill_utility_table(self._tables.values[start:], parts)

    def compute_expectations(self, utilities: Sequence[str], decision: str | None) -> tuple[FloatArray, FloatArray]:
        """Return each family cell's probability, and its product with the expected gain and loss of `utilities`.

        The family is that of `decision`. If that is None, there is a single cell.
        """
        flags, cell_count = self._flags.copy(), 0
        if decision is not None:
            flags[self._indices[decision]] |= FAMILY
            cell_count = self._tables.tables[self._indices[decision]].size
        # The first case has only the evidence. Each other case also observes one utility's gain or loss.
        scenarios = [(0, 0, 0.0)]
        for name in utilities:
            scale, outcomes = self.pending_scales.pop(name)
            flags[self._indices[name]] = SOFT_EVIDENCE
            scenarios += [(self._indices[name], outcome, scale) for outcome in outcomes]
        plan = self._planner.get_plan(flags, QueryKind.WITH_EVIDENCE, 2 * len(utilities) + 1)
        plan = plan if plan.tables is self._tables else replace(plan, tables=self._tables)
        parts, offsets = np.zeros((2, cell_count or 1)), np.zeros(len(flags), np.int64)
        batch_size = max(1, _BATCH_CELLS // (cell_count + len(flags)))
        for start in range(0, len(scenarios), batch_size):
            batch = scenarios[start : start + batch_size]
            codes, scales = self._codes.repeat(len(batch), axis=1), np.zeros((2, len(batch)))
            for column, (index, outcome, scale) in enumerate(batch):
                if scale:
                    codes[index, column], scales[outcome, column] = outcome, scale
            log_tables = self._log_tables.repeat(len(batch), axis=1)
            result = execute_plan(plan, codes, self._encoded.likelihoods, offsets, cell_count, log_tables)
            if not start:
                probabilities, log_evidence = result[:cell_count, 0].copy(), result[LOG_EVIDENCE, 0]
                if log_evidence == -np.inf:
                    raise build_impossible_error(self._encoded)
            _accumulate_utilities(result, scales, log_evidence, parts)
        return probabilities, parts


def _fill_utility_table(table: FloatArray, parts: FloatArray) -> UtilityScale:
    """Write one CPT row per column of `parts`, with probabilities proportional to that gain and loss."""
    scale, has_gain, has_loss = _write_probabilities(table, parts)
    return UtilityScale(scale, [0] * has_gain + [1] * has_loss)


@kernel
def _write_probabilities(table: FloatArray, parts: FloatArray) -> tuple[float, bool, bool]:
    scale, has_gain, has_loss = 0.0, False, False
    for row in range(parts.shape[1]):
        gain, loss = parts[0, row], parts[1, row]
        scale, has_gain, has_loss = max(scale, gain + loss), has_gain or gain > 0, has_loss or loss > 0
    scale = scale or 1.0
    for row in range(parts.shape[1]):
        gain, loss = parts[0, row], parts[1, row]
        table[3 * row], table[3 * row + 1] = gain / scale, loss / scale
        table[3 * row + 2] = (scale - (gain + loss)) / scale
    return scale, has_gain, has_loss


@kernel
def _accumulate_utilities(result: FloatArray, scales: FloatArray, log_evidence: float, parts: FloatArray) -> None:
    """Add each case's posterior to `parts`, weighted by its scale and its probability given the evidence."""
    for column in range(result.shape[1]):
        probability = math.exp(result[LOG_EVIDENCE, column] - log_evidence)
        for part in range(2):
            weight = scales[part, column] * probability if scales[part, column] else 0.0
            for cell in range(parts.shape[1] if weight else 0):
                parts[part, cell] += weight * (result[cell, column] if len(result) > 2 else 1.0)

"""The parameters that a sensitivity analysis differentiates, and the derivatives of a posterior for CPT cells."""

from typing import NamedTuple

import numpy as np

from bayeswatch.analysis.auxiliary_nodes import build_max_node, build_noisy_part, is_tabular
from bayeswatch.analysis.targets import get_likelihoods
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.execution import execute_plan
from bayeswatch.engine.factor_tables import FAMILY, GRADIENT, INTERVENED, SOFT_CODE, SOFT_EVIDENCE
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.planner import QueryKind
from bayeswatch.engine.pruning import mark_ancestors
from bayeswatch.inference.compiled_network import compile_network
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.exact import reduce_to_discrete
from bayeswatch.model.network import Network
from bayeswatch.rules.noisy import NoisyMaxRule

_MAX_LOG_RATIO = 600


class TargetStatistic(NamedTuple):
    """The differentiated quantity: the probability of `state`, or the target's mean if `state` is None."""

    target: str
    state: str | None
    posterior: float

    def __str__(self) -> str:
        return f"the mean of {self.target}" if self.state is None else f"P({self.target}={self.state})"


class CPDParameter(NamedTuple):
    """One parameter of the network, with the sensitivity of the posterior to it."""

    variable: str
    """The name of the variable whose CPD has the parameter."""
    kind: str
    """One of "table"; "cause" or "leak" of a noisy CPD; "intercept", "slope" or "sd" of a Gaussian CPD."""
    state: str | None
    """The state of a probability, the parent of a slope, or None."""
    given: dict[str, str]
    """The states of the discrete parents to which the parameter applies."""
    value: float
    """The current value."""
    derivative: float
    """The derivative of the posterior with respect to the parameter."""
    at_zero: float | None = None
    """The posterior if this probability were 0. None if the evidence would be impossible, or for a Gaussian CPD."""
    at_one: float | None = None
    """The posterior if this probability were 1, or None as for `at_zero`."""

    @property
    def name(self) -> str:
        """The parameter as text, such as "P(lung=yes | smoke=no)"."""
        condition = ", ".join(f"{parent}={state}" for parent, state in self.given.items())
        if self.kind in ("table", "cause", "leak"):
            noisy_conditions = {"cause": f"{condition} as the only cause", "leak": "no named cause"}
            condition = noisy_conditions.get(self.kind, condition)
            return f"P({self.variable}={self.state} | {condition})" if condition else f"P({self.variable}={self.state})"
        name = f"slope of {self.variable} on {self.state}" if self.state else f"{self.kind} of {self.variable}"
        return f"{name} if {condition}" if condition else name


class CPTLayout(NamedTuple):
    """The location of one CPT in the flat array of parameters, and the labels of its cells."""

    variable: str
    kind: str
    """"table", or "cause" or "leak" for a part of a noisy CPD."""
    states: tuple[str, ...]
    parents: dict[str, tuple[str, ...]]
    offset: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (*map(len, self.parents.values()), len(self.states))


class CPTGradients(NamedTuple):
    """Partial derivatives for each cell, with the other cells of its row fixed. Each is divided by P(e).

    With evidence e and the indicator f of the target state, the posterior is E[f, e] / P(e).
    """

    positive: FloatArray
    negative: FloatArray
    """The derivative of E[f - posterior, e] is `positive - negative`. Their sum bounds its rounding error."""
    evidence: FloatArray
    """The derivative of P(e)."""


class CPTCells:
    """The cells of all CPTs, after each noisy-MAX CPD is expanded into a CPT per cause and one for the leak."""

    def __init__(self, net: Network) -> None:
        self.variables, nodes = net.variables, []
        parts: dict[str, tuple[str, str]] = {}  # The variable and parameter kind of each auxiliary CPT.
        for name, node in net.nodes.items():
            if isinstance(node.rule, NoisyMaxRule):
                causes = [build_noisy_part(net, name, f"from {cause}", [cause], False) for cause in node.parents]
                leak = build_noisy_part(net, name, "leak", [], True)
                parts |= {cause.variable.name: (name, "cause") for cause in causes}
                parts[leak.variable.name] = name, "leak"
                nodes += [leak, *causes, build_max_node(node.variable, [leak, *causes])]
        self.net = net.with_nodes(nodes) if nodes else net
        network = compile_network(self.net)
        self.tables = tables = network.tables
        names = [name for name, node in self.net.nodes.items() if is_tabular(node)]
        self.tabular_indices: IntArray = np.array(network.get_indices(names), np.int64)
        """The variables whose CPT cells are parameters. The factors of a factorised CPD are not."""
        self.layouts = list[CPTLayout]()
        for name, offset in zip(names, tables.table_offsets[self.tabular_indices].tolist(), strict=True):
            parents = {parent: network.states[parent] for parent in self.net.parents(name)}
            self.layouts.append(CPTLayout(*parts.get(name, (name, "table")), network.states[name], parents, offset))
        rows = np.diff(tables.table_offsets) // tables.cardinalities
        self._widths = tables.cardinalities.repeat(rows)
        self._row_offsets = np.cumsum(self._widths) - self._widths
        self.is_listed = np.ones(len(tables.values), np.bool_)
        """False for the cell of a one-state row, and for the second of two, which mirrors the first."""
        self.is_listed[self._row_offsets[self._widths == 2] + 1] = False
        self.is_listed[self._row_offsets[self._widths == 1]] = False
        self._is_dominant = tables.values > 0.75
        self._complements = self._sum_other_cells(tables.values)
        # If a cell is 1, the other cells of its row covary equally.
        self._is_certain = self._complements == 0
        self._complements[self._is_certain] = np.maximum(self._widths - 1, 1).repeat(self._widths)[self._is_certain]

    def compute_gradients(self, encoded: EncodedEvidence, target: str, state: str) -> CPTGradients:
        """Run one backward pass over two cases: `target` is in `state`, and it is not."""
        network, flags, codes, log_tables = reduce_to_discrete(encoded)
        tables, index, code = self.tables, network.indices[target], network.states[target].index(state)
        flags[index] |= SOFT_EVIDENCE
        needed = mark_ancestors(network.tables.layout, network.tables.scopes, flags) & (flags & INTERVENED == 0)
        table_indices = self.tabular_indices[needed[self.tabular_indices]]
        flags[table_indices] |= FAMILY | GRADIENT

        codes, log_tables = codes.repeat(2, axis=1), log_tables.repeat(2, axis=1)
        codes[index] = code, SOFT_CODE
        likelihoods = encoded.likelihoods.copy() if len(encoded.likelihoods) else np.ones(network.state_count)
        complement = get_likelihoods(encoded, target)
        weight, complement[code] = complement[code], 0
        likelihoods[network.state_slices[target]] = complement
        plan, offsets = network.planner.get_plan(flags, QueryKind.INTERVENTIONS, 2), tables.table_offsets
        log_gradients = execute_plan(plan, codes, likelihoods, offsets, len(tables.values), log_tables).T.copy()
        with np.errstate(divide="ignore"):
            log_gradients[0] += np.log(weight)
        log_evidence = np.logaddexp.reduce(log_gradients[:, LOG_EVIDENCE])
        ratios = np.exp(np.minimum(log_gradients - log_evidence, _MAX_LOG_RATIO))
        # The engine differentiates the product of a CPT and its variable's likelihoods.
        for table_index in table_indices[flags[table_indices] & SOFT_EVIDENCE != 0].tolist():
            weights = likelihoods[network.state_slices[network.names[table_index]]]
            start, end = offsets[table_index : table_index + 2]
            inside, outside = (ratio[start:end].reshape(-1, len(weights)) for ratio in ratios)
            inside *= np.arange(len(weights)) == code if table_index == index else weights
            outside *= weights
        inside, outside = ratios[:, : len(tables.values)]
        probability, other_probability = ratios[:, LOG_EVIDENCE]
        return CPTGradients(other_probability * inside, probability * outside, inside + outside)

    def average_other_cells(self, gradient: FloatArray) -> FloatArray:
        """Return, for each cell, the mean `gradient` of its row's other cells, weighted by their covariation."""
        sums = self._sum_other_cells(gradient * self.tables.values)
        if self._is_certain.any():
            sums += self._is_certain * self._sum_rows(gradient * ~self._is_certain)
        return sums / self._complements

    def _sum_rows(self, cells: FloatArray) -> FloatArray:
        return np.add.reduceat(cells, self._row_offsets).repeat(self._widths)

    def _sum_other_cells(self, cells: FloatArray) -> FloatArray:
        """Return each row's sum without the cell itself. A cell near 1 is kept separate to avoid cancellation."""
        dominant = cells * self._is_dominant
        return (self._sum_rows(cells - dominant) - (cells - dominant)) + (self._sum_rows(dominant) - dominant)

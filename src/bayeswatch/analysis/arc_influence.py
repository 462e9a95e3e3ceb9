"""The strength of each arc, computed from the network's parameters.

One parent is resampled from its marginal while the other parents stay fixed. The influence is the square root of the
mean squared shift of the child's distribution, divided by twice the child's variance. A discrete child counts as a
one-hot vector. A squared distance needs only two copies of a factorised CPD, whereas a divergence would need its full
CPT.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from bayeswatch.analysis.auxiliary_nodes import build_auxiliary_node, format_auxiliary_name, get_cpt, is_tabular
from bayeswatch.analysis.case_batch import CaseBatch
from bayeswatch.analysis.results import MappingResult, sort_descending
from bayeswatch.array_types import FloatArray
from bayeswatch.engine.execution import compute_family_posterior, execute_plan
from bayeswatch.engine.factor_tables import FAMILY, GRADIENT, HARD_EVIDENCE
from bayeswatch.engine.planner import QueryKind
from bayeswatch.errors import Call, InvalidEvidence
from bayeswatch.inference.compiled_network import CompiledNetwork, compile_network, to_gaussian
from bayeswatch.inference.conditional_gaussian.batch_query import compute_expected_statistics
from bayeswatch.inference.evidence import NO_LIKELIHOODS, EncodedEvidence
from bayeswatch.inference.gaussian_mixture import compute_weighted_mean
from bayeswatch.inference.plain_data import AS_PAIRS
from bayeswatch.inference.query import query
from bayeswatch.model.graph import Arc
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import check_table_size
from bayeswatch.model.variable import Variable
from bayeswatch.progress import report_progress

# The cost of a plan for a single family, in multiplications of a plan for all families.
_FAMILY_COST = 1e6
# Each family in a batch couples its discrete parents, so a large batch could exceed the limits.
_GAUSSIAN_BATCH_SIZE = 16
_RELATIVE_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False, repr=False)
class ArcInfluence(MappingResult[Arc, float]):
    """The influence of each arc, strongest first.

    `result[parent, child]` is 0 if the child's CPD does not depend on the parent, and 1 if the child copies it.

    Attributes:
        entries: The influences by (parent, child).
    """

    entries: Annotated[dict[Arc, float], AS_PAIRS]

    _columns = ("parent", "child", "influence")

    def to_dict(self) -> dict[str, Any]:
        """Return the parent, child and influence of each arc under the key `arcs`, for JSON."""
        return {"arcs": [dict(zip(self._columns, row, strict=True)) for row in self._get_rows()]}

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return [(*arc, influence) for arc, influence in self.items()]


def arc_influence(net: Network) -> ArcInfluence:
    """Measure how far each child's distribution shifts when one parent is resampled and the others stay fixed.

    The unit is the child's standard deviation. In a linear Gaussian network, the influence is the absolute standardised
    path coefficient. For an arc's support in resampled data, see `arc_strengths`.

    Args:
        net: A network without decisions.

    Returns:
        The influence of each arc.

    Raises:
        InvalidEvidence: If the network has a decision.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    network = compile_network(net)
    if net.decisions:
        hint = t"query {Call('decide(net).network')}"
        raise InvalidEvidence(t"arc influence depends on the policy for {net.decisions[0]!r}; {hint}")
    nodes = {name: net.node(name) for name in net.graph.order}
    families = _iter_family_marginals(network, network.get_indices(name for name in nodes if is_tabular(nodes[name])))
    moments = _iter_family_moments(network, [name for name in nodes if net.parents(name) and not net.states(name)])
    priors, influences = dict[str, FloatArray](), {}
    with report_progress("Measuring arcs", len(nodes)) as advance:
        for name, node in nodes.items():
            if is_tabular(node):
                family = next(families)
                priors[name] = family.reshape(-1, family.shape[-1]).sum(axis=0)
                shifts = _compute_cpt_shifts(node, family, priors)
            elif node.variable.states:
                priors[name] = np.array([*query(net, name)[name].values()])
                shifts = _compute_factorised_shifts(net, node, priors)
            else:
                variance, shifts = _compute_gaussian_shifts(node, next(moments), priors) if node.parents else (0.0, [])
            if name in priors:
                variance = 2 * float(priors[name][1:] @ np.cumsum(priors[name])[:-1])
            for parent, shift in zip(node.parents, shifts, strict=True):
                is_significant = shift > _RELATIVE_TOLERANCE * variance > 0
                influences[parent, name] = math.sqrt(shift / 2 / variance) if is_significant else 0.0
            advance(1)
    return ArcInfluence(sort_descending({arc: influences[arc] for arc in net.graph.arcs}))


def _iter_family_marginals(network: CompiledNetwork, indices: list[int]) -> Iterator[FloatArray]:
    """Yield P(parents, variable) for each of `indices`, from one plan unless separate plans are cheaper."""
    tables, codes = network.tables, network.unobserved_codes
    plan = network.planner.get_plan(network.create_flags(indices, FAMILY), max_work=_FAMILY_COST * len(indices))
    if not plan.programs:
        for index in indices:
            yield compute_family_posterior(network.planner, index, network.create_flags(), codes, NO_LIKELIHOODS)
        return
    cells = execute_plan(plan, codes, NO_LIKELIHOODS, tables.table_offsets, len(tables.values))[:, 0]
    for index in indices:
        yield cells[tables.table_offsets[index] : tables.table_offsets[index + 1]].reshape(tables.tables[index].shape)


def _iter_family_moments(network: CompiledNetwork, names: list[str]) -> Iterator[Any]:
    """Yield the `Moments` of each variable and its continuous parents, grouped by its discrete parents."""
    batch, indices = CaseBatch.from_evidence(EncodedEvidence(network), 1), network.get_indices(names)
    batch_size = len(network.names) if network.all_continuous else _GAUSSIAN_BATCH_SIZE
    for start in range(0, len(indices), batch_size):
        yield from compute_expected_statistics(network, *batch, np.ones(1), indices[start : start + batch_size])[1]


def _compute_cpt_shifts(node: Node, family: FloatArray, priors: Mapping[str, FloatArray]) -> list[float]:
    """Return the mean squared shift for each parent of a CPT."""
    table, weights, squared_shifts = get_cpt(node), family.sum(axis=-1), []
    for axis, parent in enumerate(node.parents):
        shape = (math.prod(table.shape[:axis]), table.shape[axis], -1)
        rows = table.reshape(shape) - table.reshape(shape)[:, :1]
        squares = (rows - (priors[parent] @ rows)[:, None]) ** 2
        squares += (priors[parent] @ squares)[:, None]
        squared_shifts.append(float((weights.ravel() @ squares.reshape(weights.size, -1)).sum()))
    return squared_shifts


def _compute_factorised_shifts(net: Network, node: Node, priors: Mapping[str, FloatArray]) -> list[float]:
    """Return the mean squared shift for each parent of a factorised CPD, from two copies of its factors.

    A switch per parent resamples it for neither copy, for one, or for both. The probabilities that the copies disagree
    give the squared shift, and one backward pass yields them for every switch.
    """
    name, ancestors = node.variable.name, net.graph.ancestors(node.variable.name)
    nodes = [member for other, member in net.nodes.items() if other in ancestors]
    for parent in node.parents:
        count = len(priors[parent])
        check_table_size(f"the table that resamples {parent!r}", (3, count, count, count), "give it fewer states")
        switch, resampled = format_auxiliary_name(parent, "switch"), format_auxiliary_name(parent, "resampled")
        nodes.append(build_auxiliary_node(switch, (), np.array([1.0, 0, 0])))
        nodes.append(build_auxiliary_node(resampled, (), priors[parent]))
        old, new = np.broadcast_arrays(np.eye(count)[:, None], np.eye(count))
        for copy, table in enumerate([np.stack([old, old, new]), np.stack([old, new, new])]):
            nodes.append(build_auxiliary_node(format_auxiliary_name(parent, copy), (switch, parent, resampled), table))
    copies, agreement = [format_auxiliary_name(name, copy) for copy in range(2)], np.eye(len(node.variable.states))
    for copy, copy_name in enumerate(copies):
        parents = tuple(format_auxiliary_name(parent, copy) for parent in node.parents)
        nodes.append(Node(Variable(copy_name, node.variable.states), parents, node.distribution))
    nodes.append(build_auxiliary_node(name, copies, np.dstack([1 - agreement, agreement])))

    network = CompiledNetwork(Network(nodes))
    switches = [network.indices[format_auxiliary_name(parent, "switch")] for parent in node.parents]
    flags = network.create_flags(switches, GRADIENT)
    # Deterministic copies never disagree, and without the second case the engine would retry in log space.
    codes = np.repeat(network.unobserved_codes, 2, axis=1)
    flags[network.indices[name]], codes[network.indices[name]] = HARD_EVIDENCE, (0, 1)
    plan, offsets = network.planner.get_plan(flags, QueryKind.INTERVENTIONS, 2), network.tables.state_offsets
    log_joints = execute_plan(plan, codes, NO_LIKELIHOODS, offsets, network.state_count)
    neither, one, both = np.exp(log_joints[offsets[switches] + np.arange(3)[:, None], 0])
    return list(2 * one - neither - both)


def _compute_gaussian_shifts(node: Node, moments: Moments, priors: dict[str, FloatArray]) -> tuple[float, list[float]]:
    """Return the child's variance, and per parent the squared shift of its mean plus that of its sd."""
    gaussian, (possible,) = to_gaussian(node), moments.weights.nonzero()
    weights, means = moments.weights[possible], moments.means[possible]
    covariances = moments.scatter[possible] / weights[:, None, None]
    states = np.unravel_index(possible, gaussian.sds.shape) if gaussian.sds.ndim else ()
    intercepts, slopes, sds = (array[states] for array in gaussian.arrays)
    squared_shifts = [0.0] * len(states)
    for axis, parent in enumerate(node.parents[: len(states)]):
        for state, probability in enumerate(priors[parent]):
            moved: Any = (*states[:axis], state, *states[axis + 1 :])
            slope_deltas = gaussian.slopes[moved] - slopes
            shifts = gaussian.intercepts[moved] - intercepts + (slope_deltas * means[:, :-1]).sum(axis=-1)
            shift_variances = np.einsum("...i,...ij,...j->...", slope_deltas, covariances[:, :-1, :-1], slope_deltas)
            sd_shifts = gaussian.sds[moved] - sds
            squared_shifts[axis] += probability * (weights @ (shifts**2 + shift_variances + sd_shifts**2))
    squares = covariances.diagonal(axis1=1, axis2=2) + (means - compute_weighted_mean(weights, means)) ** 2
    variances = weights @ squares
    return float(variances[-1]), [*squared_shifts, *(weights @ (slopes**2 * (squares + variances)[:, :-1]))]

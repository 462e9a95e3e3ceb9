"""The parameters of Gaussian CPDs: a posterior's derivatives, and the values at which it attains a desired value.

A derivative is the posterior covariance of the target with the score function of a family's density. It has a closed
form in each component of the joint posterior of the family and the target.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

from bayeswatch.analysis.auxiliary_nodes import build_auxiliary_node, format_auxiliary_name
from bayeswatch.analysis.case_batch import CaseBatch
from bayeswatch.analysis.causal.causal_paths import build_mutilated_graph
from bayeswatch.analysis.sensitivity.parameters import CPDParameter, CPTCells, CPTGradients, TargetStatistic
from bayeswatch.analysis.targets import get_statistic
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.gaussian.posterior_moments import MEAN
from bayeswatch.errors import ImpossibleEvidence, InvalidEvidence, TooComplex
from bayeswatch.inference.compiled_network import CompiledNetwork, to_gaussian
from bayeswatch.inference.conditional_gaussian.batch_query import compute_expected_statistics
from bayeswatch.inference.conditional_gaussian.query import GaussianQuery
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence
from bayeswatch.inference.mixed_joint import MixedJoint, compute_mixed_joint
from bayeswatch.inference.query import compute_exact_posteriors
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.progress import check_cancelled, report_progress

_RELATIVE_TOLERANCE = 1e-10
_FAMILIES_PER_JOINT = 64
# The relative margin between the means and the bounds, which keeps rounding error from becoming a gradient.
_MARGIN = 1e-3
# Distances are in standard deviations of the variable, or for an sd parameter in its logarithm.
_FIRST_STEP = 0.25
_MAX_DISTANCE = {"intercept": 1e6, "slope": 1e6, "sd": 16}


class Indicator(NamedTuple):
    """A random variable that equals `high` if `variable` is in `state`, and `low` otherwise."""

    encoded: EncodedEvidence
    variable: str
    state: str
    low: float = 0.0
    high: float = 1.0


class _FamilyMixture(NamedTuple):
    """The joint posterior of a family and the target. The target is the last continuous axis."""

    weights: FloatArray
    rows: IntArray
    """Each component's index among the joint states of the family's discrete parents."""
    means: FloatArray
    covariances: FloatArray


def differentiate_continuous(
    statistic: TargetStatistic, cells: CPTCells, encoded: EncodedEvidence
) -> tuple[CPTGradients, list[tuple[CPDParameter, float]], list[str]]:
    """Return the CPT gradients, the continuous parameters with their sizes for ranking, and `Sensitivity.left_out`."""
    net, (target, state, _) = cells.net, statistic
    if state is None and encoded.intervals:
        raise InvalidEvidence("the sensitivity of a mean takes no Between on a continuous variable; give it a number")
    if state is None:
        indicator, block = _build_mean_indicator(encoded, target)
    else:
        indicator, block = Indicator(encoded, target, state), set()
    gradients = CPTGradients(*np.zeros((3, len(cells.tables.values))))
    if indicator:
        positive, negative, evidence = cells.compute_gradients(*indicator[:3])
        span = indicator.high - indicator.low
        gradients = CPTGradients(span * positive, span * negative, evidence)
    query_names = [target, *(net.variables[index] for index in encoded.get_observed_indices())]
    relevant = {*query_names, *build_mutilated_graph(net).ancestors(*query_names)}
    cpds = {name: net.node(name).distribution for name in net.variables if name in relevant and not net.states(name)}
    sds = {name: cpd.sds for name, cpd in cpds.items() if isinstance(cpd, LinearGaussian)}
    left_out = [name for name in cpds if name not in sds or not sds[name].all()]

    # The indicator replaces the target outside its block. Without one, only the block has an effect.
    names = [name for name in sds if indicator or name in block]
    outside, mixtures = [name for name in names if name not in block], {}
    if indicator and outside and CaseBatch.can_represent(indicator.encoded):
        mixtures = _compute_mixtures_by_em(indicator, outside)
    joints = _iter_joint_mixtures(encoded, [net.node(name) for name in names if name not in mixtures], statistic)
    parameters: list[tuple[CPDParameter, float]] = []
    with report_progress("Differentiating", len(names)) as advance:
        for name in names:
            mixture = mixtures.get(name) or next(joints)
            parameters += _iter_derivatives(net, net.node(name), mixture, statistic.posterior)
            advance(1)
    return gradients, parameters, left_out


def _compute_mixtures_by_em(indicator: Indicator, names: list[str]) -> dict[str, _FamilyMixture]:
    """Compute each family's first two moments given the indicator, all in one E-step per indicator value."""
    network = indicator.encoded.network
    states = network.states[indicator.variable]
    rows = CaseBatch.from_evidence(indicator.encoded, len(states))
    rows.codes[network.indices[indicator.variable]] = np.arange(len(states))
    log_likelihoods, is_high = rows.compute_log_likelihoods(network), np.array(states) == indicator.state
    probabilities, indices = np.exp(log_likelihoods - np.logaddexp.reduce(log_likelihoods)), network.get_indices(names)
    weights = probabilities * ~is_high, probabilities * is_high
    low, high = (compute_expected_statistics(network, *rows, side, indices)[1] for side in weights)
    pairs: Iterator[Any] = zip(low, high, strict=True)
    values = np.array([indicator.low, indicator.high])
    return {name: _build_indicator_mixture(Moments.concatenate_groups(next(pairs)), values) for name in names}


def _build_indicator_mixture(moments: Moments, values: FloatArray) -> _FamilyMixture:
    """Build a mixture from `moments` whose two halves of groups have the indicator's two `values`."""
    (possible,) = moments.weights.nonzero()
    weights, (sides, rows) = moments.weights[possible], np.divmod(possible, len(moments.weights) // 2)
    means = np.column_stack([moments.means[possible], values[sides]])
    covariances = np.zeros((*means.shape, means.shape[1]))
    covariances[:, :-1, :-1] = moments.scatter[possible] / weights[:, None, None]
    return _FamilyMixture(weights, rows, means, covariances)


def _iter_joint_mixtures(
    encoded: EncodedEvidence, nodes: list[Node], statistic: TargetStatistic
) -> Iterator[_FamilyMixture]:
    """Yield each family's mixture from a joint query. In a purely Gaussian network, many share a query."""
    batch_size = _FAMILIES_PER_JOINT if encoded.network.all_continuous else 1
    for start in range(0, len(nodes), batch_size):
        families = [(*node.parents, node.variable.name) for node in nodes[start : start + batch_size]]
        names = [*(name for family in families for name in family), statistic.target]
        joint = compute_mixed_joint(encoded, encoded.network.get_indices(names))
        yield from (_extract_family_mixture(encoded, joint, family, statistic) for family in families)


def _extract_family_mixture(
    encoded: EncodedEvidence, joint: MixedJoint, family: tuple[str, ...], statistic: TargetStatistic
) -> _FamilyMixture:
    states, means, covariances = encoded.network.states, joint.means, joint.covariances
    axes, rows = [], np.zeros(len(joint.weights), np.int64)
    for name in family:
        if states[name]:
            rows = rows * len(states[name]) + joint.states[name]
        else:
            axes.append(joint.continuous.index(name))
    if statistic.state is None:
        axes.append(joint.continuous.index(statistic.target))
    else:
        # A discrete target gets an axis too, on which each component is a point mass.
        is_in_state = joint.states[statistic.target] == states[statistic.target].index(statistic.state)
        means, covariances = np.column_stack([means, is_in_state]), np.pad(covariances, ((0, 0), (0, 1), (0, 1)))
        axes.append(-1)
    return _FamilyMixture(joint.weights, rows, means[:, axes], covariances[:, axes][:, :, axes])


def _iter_derivatives(
    net: Network, node: Node, mixture: _FamilyMixture, posterior: float
) -> Iterator[tuple[CPDParameter, float]]:
    (weights, rows, means, covariances), gaussian = mixture, to_gaussian(node)
    count, target_deltas = gaussian.sds.ndim, means[:, -1] - posterior
    for row in np.unique(rows).tolist():
        codes, in_row = np.unravel_index(row, gaussian.sds.shape), rows == row
        intercept, slopes, sd = (array[codes] for array in gaussian.arrays)
        if sd == 0:
            continue
        # z is the standardised residual, and `with_z` its covariance with each axis. The target is the last.
        direction = np.array([*-slopes, 1, 0]) / sd
        z, with_z = means[in_row] @ direction - intercept / sd, covariances[in_row] @ direction
        x, x_with_target, target_with_z = means[in_row, :-2], covariances[in_row, :-2, -1], with_z[:, -1]
        w, e = weights[in_row], target_deltas[in_row]
        by_intercept = w @ (e * z + target_with_z)
        by_slopes = (w * e) @ (z[:, None] * x + with_z[:, :-2]) + (w * z) @ x_with_target + (w * target_with_z) @ x
        by_sd = w @ (e * (z**2 + with_z @ direction - 1) + 2 * z * target_with_z)
        variances = covariances[in_row].diagonal(axis1=1, axis2=2).clip(0)
        parent_rms = np.sqrt(w @ (x**2 + variances[:, :-2]) / w.sum())
        tolerance = _RELATIVE_TOLERANCE * w @ (np.abs(e) + np.sqrt(variances[:, -1]) + 1e-3 * np.abs(means[in_row, -1]))
        parent_states = {parent: net.states(parent)[code] for parent, code in zip(node.parents, codes, strict=False)}
        for kind, parent, value, scaled_derivative, unit in (
            ("intercept", None, intercept, by_intercept, 1.0),
            *zip(["slope"] * len(slopes), node.parents[count:], slopes, by_slopes, parent_rms, strict=True),
            ("sd", None, sd, by_sd, 1.0),
        ):
            if abs(scaled_derivative) > tolerance * unit:
                derivative, size = float(scaled_derivative / sd), abs(scaled_derivative) / unit
                yield CPDParameter(node.variable.name, kind, parent, parent_states, float(value), derivative), size


def _build_mean_indicator(encoded: EncodedEvidence, target: str) -> tuple[Indicator | None, set[str]]:
    """Return the indicator, or None if S (see below) is empty, and the variable names of the target's block.

    The indicator is a binary proxy for the mean of `target`, so that one backward pass gives the mean's derivatives.
    Given some discrete variables S, the target is normal with a mean m(S) that depends only on the equations of its
    block. Add a child of S whose first state has the probability (m(S) - low) / (high - low). The target's mean is
    then low + (high - low) × the posterior of that state, for any value of the other parameters.
    """
    network, index = encoded.network, encoded.network.indices[target]
    query = GaussianQuery(encoded, [index], is_dedicated=True)
    block_index, slot, _ = query.layout.target_slots[index]
    scope, members, _ = query.layout.partition.target_groups[block_index]
    names = set(network.get_names(members))
    if not scope:
        return None, names
    # States of S that a zero in a CPT excludes are solved too, because that zero has a derivative.
    is_solved = np.isfinite(query.factors.log_tables)
    means = query.get_block_outputs(query.solve_blocks(is_solved.astype(np.float64)), block_index)[:, slot, MEAN]
    finite_means = means[is_solved[query.layout.get_cells(block_index), 0] & np.isfinite(means)]
    min_mean, max_mean = float(finite_means.min()), float(finite_means.max())
    margin = _MARGIN * max(-min_mean, max_mean) or 1.0
    low, high = min_mean - margin, max_mean + margin
    means = np.nan_to_num(means).clip(min_mean, max_mean).reshape(network.tables.cardinalities[list(scope)])
    table = np.stack([means - low, high - means], axis=-1) / (high - low)
    child = build_auxiliary_node(format_auxiliary_name(target, "high"), network.get_names(scope), table)
    extended = encode_evidence(encoded.source.with_nodes([child]), encoded.get_findings())
    return Indicator(extended, child.variable.name, child.variable.states[0], low, high), names


def find_roots(
    net: Network,
    findings: Evidence,
    statistic: TargetStatistic,
    searches: list[tuple[CPDParameter, float]],
    desired: float,
) -> list[tuple[float, float] | None]:
    """Call `_find_root` for each pair of a parameter and its unit of distance in `searches`."""
    encoded, (target, state, _) = encode_evidence(net, findings), statistic
    # A private compiled network is modified in place, so that all evaluations share one plan.
    encoded.network = network = CompiledNetwork(net)

    def compute_residual(parameter: CPDParameter, value: float) -> float:
        check_cancelled()
        gaussian = to_gaussian(node := net.node(parameter.variable))
        intercepts, slopes, sds = (array.copy() for array in gaussian.arrays)
        cell = [network.states[parent].index(parent_state) for parent, parent_state in parameter.given.items()]
        if parameter.state is not None:
            cell.append(node.parents.index(parameter.state) - len(cell))
        {"intercept": intercepts, "slope": slopes, "sd": sds}[parameter.kind][tuple(cell)] = value
        network.equations.replace_cpd(network.indices[parameter.variable], LinearGaussian(intercepts, slopes, sds))
        try:
            return get_statistic(compute_exact_posteriors(encoded, [network.indices[target]])[target], state) - desired
        finally:
            network.equations.replace_cpd(network.indices[parameter.variable], gaussian)

    return [_find_root(partial(compute_residual, parameter), parameter, unit) for parameter, unit in searches]


def _find_root(residual: Callable[[float], float], parameter: CPDParameter, unit: float) -> tuple[float, float] | None:
    """Return a root of `residual` and its distance in `unit`s, or None. Doubling steps bracket it for `brentq`."""

    def compute_value(distance: float) -> float:
        return parameter.value * math.exp(distance) if parameter.kind == "sd" else parameter.value + distance * unit

    start = residual(parameter.value)
    inner, outer = 0.0, math.copysign(_FIRST_STEP, -start * parameter.derivative)
    with suppress(ImpossibleEvidence, TooComplex):  # A large step can underflow the evidence or overflow a mean.
        while abs(outer) <= _MAX_DISTANCE[parameter.kind]:
            if residual(compute_value(outer)) * math.copysign(1, start) <= 0 or not start:
                distance = brentq(lambda distance: residual(compute_value(distance)), inner, outer, xtol=1e-13)
                return compute_value(distance), distance
            inner, outer = outer, 2 * outer
    return None

"""Twin networks: a factual and a counterfactual copy of a network, which share each variable's noise."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch import limits
from bayeswatch.analysis import auxiliary_nodes
from bayeswatch.analysis.auxiliary_nodes import format_auxiliary_name, get_cpt, get_original_name, is_tabular
from bayeswatch.analysis.causal.causal_paths import find_path_variables
from bayeswatch.analysis.causal.noise_coupling import compute_transitions
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import Argument, Message
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.validation import check_table_size
from bayeswatch.model.variable import Variable
from bayeswatch.rules.average import AverageRule
from bayeswatch.rules.factor_chains import link_parent_steps
from bayeswatch.rules.noisy import NoisyMaxRule

_MAX_FLAT_CELLS = 2**22
# Probabilities that agree to this many bits differ only by the order of their operations.
_MANTISSA_BITS = 44
_MAX_CARRIED_DISTRIBUTIONS = 128
_SAMPLING_HINT = Message(t"observe more of its parents, or estimate the answer with {Argument('method', 'sampling')}")


def format_twin_name(name: str) -> str:
    """Return the name of a variable's counterfactual copy."""
    return format_auxiliary_name(name, "twin")


def build_twin_network(
    net: Network, targets: list[str], observed: list[str], codes: Mapping[str, int], setting: Mapping[str, float]
) -> tuple[list[Node], set[str]]:
    """Return the twin network's nodes that `targets` need, and the names of the variables that it copies.

    `codes` has the state codes of the `observed` variables with hard evidence. `setting` has the state code or value of
    each intervened variable.
    """
    changed = find_path_variables(net, setting, targets)
    # The evidence is independent of any other variable's noise, so its copy gets independent noise.
    evidence_ancestors = {*observed, *net.graph.ancestors(*observed)}
    common_parents = {parent for name in changed - setting.keys() for parent in net.parents(name)} - changed
    factual = evidence_ancestors | common_parents | net.graph.ancestors(*common_parents)
    builder = _TwinBuilder(net, codes, setting, changed)
    for name in net.graph.order:
        node = net.node(name)
        if name in changed and name in evidence_ancestors and name not in setting:
            builder.add_with_shared_noise(node)
            continue
        if name in factual:
            builder.nodes[name] = node
        if name in changed and name in setting:
            builder.add_node(_build_constant_node(node.variable, setting[name]))
        elif name in changed:
            builder.add_node(builder.copy_node(node))
    return list(builder.nodes.values()), changed


class _TwinBuilder:
    """A twin network under construction. `fixed_codes` has the known state codes in both worlds."""

    def __init__(self, net: Network, codes: Mapping[str, int], setting: Mapping[str, float], changed: set[str]) -> None:
        self.net, self.changed = net, set(changed)
        self.nodes: dict[str, Node] = {}
        twin_codes = {format_twin_name(name): int(code) for name, code in setting.items() if net.states(name)}
        self.fixed_codes = {**codes, **twin_codes}

    def add_node(self, node: Node) -> None:
        self.nodes[node.variable.name] = node

    def get_twin_parents(self, node: Node) -> tuple[str, ...]:
        """Return the parents of the node's counterfactual copy."""
        return tuple(format_twin_name(parent) if parent in self.changed else parent for parent in node.parents)

    def copy_node(self, node: Node) -> Node:
        """Return a counterfactual copy of the node with independent noise."""
        return Node(_build_twin_variable(node.variable), self.get_twin_parents(node), node.distribution)

    def add_with_shared_noise(self, node: Node) -> None:
        if isinstance(node.distribution, LinearGaussian):
            self.add_node(node)
            self.add_node(self._couple_by_residual(node, node.distribution))
        elif not is_tabular(node) and isinstance(node.rule, NoisyMaxRule) and len(node.variable.states) == 2:
            # P(no cause is active) is a product, whose unchanged factor is common to both worlds.
            name, changed_parents = node.variable.name, [parent for parent in node.parents if parent in self.changed]
            other_parents = [parent for parent in node.parents if parent not in changed_parents]
            unchanged_part = auxiliary_nodes.build_noisy_part(self.net, name, "unchanged", other_parents, True)
            changed_part = auxiliary_nodes.build_noisy_part(self.net, name, "changed", changed_parents, False)
            self.add_node(unchanged_part)
            self._add_factors(changed_part)
            self._add_factors(auxiliary_nodes.build_max_node(node.variable, [unchanged_part, changed_part]))
        else:
            # Only the factors from the first changed parent onwards are duplicated.
            self._add_factors(_with_parents_last(self.net, node, self.changed))

    def _add_factors(self, node: Node) -> None:
        """Add a node per factor, and a counterfactual copy of each that has a changed input."""
        possible_states = {
            parent: sorted({self.fixed_codes[parent], self.fixed_codes[other]})
            for parent, other in zip(node.parents, self.get_twin_parents(node), strict=True)
            if parent in self.fixed_codes and other in self.fixed_codes
        }
        count, axes = len(node.variable.states), {*node.parents, *self.get_twin_parents(node)} - self.fixed_codes.keys()
        cells = count * math.prod(len(self.nodes[parent].variable.states) for parent in node.parents)
        twin_cells = count**2 * math.prod(len(self.nodes[axis].variable.states) for axis in axes)
        may_flatten = cells <= _MAX_FLAT_CELLS and twin_cells <= limits.MAX_TABLE_CELLS
        for step in _expand_factors(_with_noise_last(node, possible_states, may_flatten)):
            self.add_node(step)
            if not self.changed.isdisjoint(step.parents):
                self.changed.add(step.variable.name)
                build_twin = self.copy_node if _is_deterministic(get_cpt(step)) else self._couple_by_quantile
                self.add_node(build_twin(step))

    def _couple_by_quantile(self, node: Node) -> Node:
        """Return a counterfactual copy that depends on the parents in both worlds and on the factual state."""
        name, table = node.variable.name, get_cpt(node)
        count = table.shape[-1]
        states = np.array([self.fixed_codes[name]]) if name in self.fixed_codes else np.arange(count)
        parents = self._get_free_axes(name, [*node.parents, *self.get_twin_parents(node)], len(states) * count)
        rows = np.arange(table.size // count).reshape(*table.shape[:-1], 1)
        old, new = (self._align_axes(rows, names, parents) for names in (node.parents, self.get_twin_parents(node)))
        cells = [array.astype(np.int32, order="C") for array in np.broadcast_arrays(old, new, states)]
        transitions = compute_transitions(table.reshape(-1, count).copy(), *map(np.ravel, cells))
        transitions = transitions.reshape(*cells[0].shape, count)
        if name in self.fixed_codes:
            return Node.from_table(_build_twin_variable(node.variable), parents, transitions[..., 0, :])
        return Node.from_table(_build_twin_variable(node.variable), [*parents, name], transitions)

    def _couple_by_residual(self, node: Node, gaussian: LinearGaussian) -> Node:
        """Return a counterfactual copy that has the same standardised residual as the factual variable."""
        name, count, old, new = node.variable.name, gaussian.sds.ndim, node.parents, self.get_twin_parents(node)
        continuous = list(dict.fromkeys([*old[count:], *new[count:], name]))
        axes = self._get_free_axes(name, [*old[:count], *new[:count]], len(continuous))
        (intercept, slopes, sd), (new_intercept, new_slopes, new_sd) = (
            [self._align_axes(array, parents[:count], axes) for array in gaussian.arrays] for parents in (old, new)
        )
        sd_ratio = np.asarray(new_sd / np.where(sd > 0, sd, np.inf))
        twin_slopes = np.zeros((*sd_ratio.shape, len(continuous)))
        twin_slopes[..., [continuous.index(parent) for parent in new[count:]]] = new_slopes
        twin_slopes[..., [continuous.index(parent) for parent in old[count:]]] -= sd_ratio[..., None] * slopes
        twin_slopes[..., -1] = sd_ratio
        coupled = LinearGaussian(new_intercept - sd_ratio * intercept, twin_slopes, np.where(sd > 0, 0.0, new_sd))
        return Node(_build_twin_variable(node.variable), (*axes, *continuous), coupled)

    def _get_free_axes(self, name: str, discrete: list[str], cells: int) -> list[str]:
        """Return the distinct unfixed variables in `discrete`, checking the size of a table with `cells` per row."""
        axes = [axis for axis in dict.fromkeys(discrete) if axis not in self.fixed_codes]
        shape = [*(len(self.nodes[axis].variable.states) for axis in axes), cells]
        check_table_size(f"the table of {get_original_name(name)!r} in both worlds", shape, _SAMPLING_HINT)
        return axes

    def _align_axes(self, array: NDArray[Any], names: Sequence[str], axes: list[str]) -> NDArray[Any]:
        """Slice the leading axes `names` of `array` at the fixed states, and arrange it to broadcast over `axes`."""
        array = np.asarray(array[tuple(self.fixed_codes.get(name, slice(None)) for name in names)])
        destinations = [axes.index(name) for name in names if name not in self.fixed_codes]
        array = np.moveaxis(array, np.argsort(destinations).tolist(), range(len(destinations)))
        return np.expand_dims(array, tuple(axis for axis in range(len(axes)) if axis not in destinations))


def _build_twin_variable(variable: Variable) -> Variable:
    return Variable(format_twin_name(variable.name), variable.states)


def _build_constant_node(variable: Variable, value: float) -> Node:
    if not variable.states:
        return Node(_build_twin_variable(variable), (), LinearGaussian(np.array(value), np.zeros(0), np.zeros(())))
    return Node.from_table(_build_twin_variable(variable), (), 1.0 * (np.arange(len(variable.states)) == value))


def _is_deterministic(table: FloatArray) -> bool:
    return bool(np.count_nonzero(table) * table.shape[-1] == table.size)


def _with_parents_last(net: Network, node: Node, last: Collection[str]) -> Node:
    """Rebuild an order-independent factorised CPD so that the parents in `last` enter last."""
    rule, order = node.rule, tuple(sorted(node.parents, key=last.__contains__))
    if is_tabular(node) or not isinstance(rule, AverageRule | NoisyMaxRule):
        return node
    if isinstance(rule, NoisyMaxRule):
        rule = replace(rule, causes={parent: rule.causes[parent] for parent in order})
    return auxiliary_nodes.build_node(net, replace(rule, parents=order), node.variable)


def _expand_factors(node: Node) -> list[Node]:
    """Return a tabular node for each factor of the node's CPD. The last is the variable itself."""
    factors = node.distribution.factors
    names = [format_auxiliary_name(node.variable.name, step) for step in range(1, len(factors))]
    sources = [*node.parents, *names]
    *tables, last = [([sources[source] for source in inputs], table) for inputs, table in factors]
    auxiliaries = [auxiliary_nodes.build_auxiliary_node(name, *tables[step]) for step, name in enumerate(names)]
    return [*auxiliaries, Node.from_table(node.variable, *last)]


def _with_noise_last(node: Node, possible_states: Mapping[str, list[int]], may_flatten: bool) -> Node:
    """Return an equivalent node in which every factor but the last is deterministic.

    Each new auxiliary variable indexes the distinct distributions of the old one, so a factor's size is quadratic in
    their number. If there are many and `may_flatten` is set, a single CPT is returned. `possible_states` restricts the
    states of some parents.
    """
    factors = node.distribution.factors
    if all(_is_deterministic(factor.table) for factor in factors[:-1]):
        return node
    carried, steps = np.ones((1, 1)), []
    for parent, (_, table) in zip(node.parents, factors, strict=True):
        table = table.reshape(-1, *table.shape[-2:])
        states = possible_states.get(parent, list(range(table.shape[1])))
        reached = np.tensordot(carried, table[:, states], 1).reshape(-1, table.shape[-1])
        mantissas, exponents = np.frexp(reached)
        rounded = np.ldexp(np.round(np.ldexp(mantissas, _MANTISSA_BITS)), exponents - _MANTISSA_BITS)
        _, first, inverse = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
        if may_flatten and len(first) > _MAX_CARRIED_DISTRIBUTIONS:
            cardinalities = [factor.table.shape[-2] for factor in factors]
            return Node.from_table(node.variable, node.parents, node.to_table([*cardinalities, table.shape[-1]]))
        shape = (len(carried), table.shape[1], len(first))
        check_table_size(f"the shared noise table of {get_original_name(node.variable.name)!r}", shape, _SAMPLING_HINT)
        next_codes = np.zeros(shape[:2], np.int64)
        next_codes[:, states] = inverse.reshape(len(carried), -1)
        steps.append((next_codes[..., None] == np.arange(len(first))).astype(np.float64))
        carried = reached[first]
    last = Factor((len(node.parents) + len(steps) - 1,), carried)
    return Node.from_factors(node.variable, node.parents, (*link_parent_steps(steps), last))

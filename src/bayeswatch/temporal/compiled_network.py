"""A dynamic network in integer form: its CPDs, those that are active at each stage, and its independent components.

A *stage* is a run of steps that have the same CPDs. The first stage is step 0 alone, and the last has no end.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.parameters import PackedCPDs, compute_offsets, get_gaussian_shape, pack_cpds, pack_gaussians
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.dynamic_network import DynamicNetwork, split_lag
from bayeswatch.model.graph import Graph


class LaggedVariable(NamedTuple):
    """A variable `lag` steps before the current one. Each is one *slot* of a step's computation."""

    variable: int
    lag: int

    @property
    def in_previous_step(self) -> LaggedVariable:
        """The same value, as the previous step refers to it. A static variable has lag 0 at both steps."""
        return LaggedVariable(self.variable, max(self.lag - 1, 0))


class TemplateCPD(NamedTuple):
    name: str
    """The node's name in the template. It is empty for an auxiliary variable of a factorised CPD."""
    variable: int
    discrete_parents: tuple[LaggedVariable, ...]
    continuous_parents: tuple[LaggedVariable, ...]
    shape: tuple[int, ...]
    offset: int

    @property
    def parents(self) -> tuple[LaggedVariable, ...]:
        return self.discrete_parents + self.continuous_parents

    @property
    def cells(self) -> slice:
        """The range of its table in `CompiledDBN.values`."""
        return slice(self.offset, self.offset + math.prod(self.shape))


class Component(NamedTuple):
    """Variables that are independent of all others, given the variables that are `observed` at every step."""

    members: tuple[int, ...]
    observed: frozenset[int]
    unobserved: frozenset[int]
    """The variables that are observed at no step."""
    targets: tuple[int, ...]


class CompiledDBN:
    """The network's variables keep their positions. The auxiliary variables of factorised CPDs follow them."""

    def __init__(self, dbn: DynamicNetwork) -> None:
        self.dbn, self.variables = dbn, [dbn.node(name).variable for name in dbn.variables]
        self.positions = {name: position for position, name in enumerate(dbn.variables)}
        self.static = frozenset(self.positions[name] for name in dbn.static)
        self.cardinalities = [len(variable.states) for variable in self.variables]
        """Zero for a continuous variable."""
        self._tables, self._cell_count, self._cpds_by_name = list[FloatArray](), 0, dict[str, list[TemplateCPD]]()
        start_steps = dbn.regime_start_steps
        self.stages = [self._compile_stage(step) for step in start_steps]
        """The active CPDs, in topological order. Only the first stage has those of static variables."""
        self.values: FloatArray = np.concatenate(self._tables, axis=None)
        """All tables, in the encoding of `engine.parameters`."""
        self.state_offsets = compute_offsets([cardinality or 1 for cardinality in self.cardinalities])
        self._stage_by_step = np.searchsorted(start_steps, np.arange(start_steps[-1] + 1), side="right") - 1
        self._cpds_by_variable: list[list[TemplateCPD]] = [[] for _ in self.cardinalities]
        for cpd in chain.from_iterable(self._cpds_by_name.values()):
            self._cpds_by_variable[cpd.variable].append(cpd)

    def get_cpd(self, name: str) -> TemplateCPD:
        """Return the CPD of the template's node `name`, or the last factor of a factorised one."""
        return self._cpds_by_name[name][-1]

    def get_stage_indices(self, steps: IntArray) -> IntArray:
        """Return the stage of each of `steps`, as a new array."""
        if len(self._stage_by_step) == len(self.stages):
            return np.minimum(steps, len(self.stages) - 1)
        return self._stage_by_step.take(steps, mode="clip")

    def get_component_stages(self, component: Component) -> list[list[TemplateCPD]]:
        """Return `stages`, restricted to the members of `component`."""
        members = set(component.members)
        return [[cpd for cpd in stage if cpd.variable in members] for stage in self.stages]

    def get_component_cpds(self, component: Component) -> list[TemplateCPD]:
        """Return the members' CPDs of all stages."""
        return [cpd for variable in component.members for cpd in self._cpds_by_variable[variable]]

    def get_parents(self, component: Component) -> set[LaggedVariable]:
        """Return the members' parents in all stages."""
        return {slot for cpd in self.get_component_cpds(component) for slot in cpd.parents}

    def get_interface(self, component: Component, extra_variables: Iterable[int] = ()) -> list[LaggedVariable]:
        """Return the hidden values that a step receives from the previous one, with `extra_variables` at lag 1."""
        max_lags: dict[int, int] = {}
        for variable, lag in [*self.get_parents(component), *((extra, 1) for extra in extra_variables)]:
            max_lags[variable] = max(lag, max_lags.get(variable, 0))
        hidden = (variable for variable in component.members if variable not in component.observed)
        lags = {v: [0] if v in self.static else range(1, max_lags.get(v, 0) + 1) for v in hidden}
        return [LaggedVariable(variable, lag) for variable in lags for lag in lags[variable]]

    def get_leaves(self, component: Component) -> set[int]:
        """Return the members that have no children, and are neither targets nor static."""
        parents = {slot.variable for slot in self.get_parents(component)}
        return set(component.members).difference(parents, component.targets, self.static)

    def find_components(
        self, observed: frozenset[int], unobserved: frozenset[int], targets: Collection[int]
    ) -> list[Component]:
        """Partition the ancestors of the `targets` and the evidence. All fully observed families form one component."""
        parents = [{slot.variable for cpd in cpds for slot in cpd.parents} for cpds in self._cpds_by_variable]
        queue = list({*targets, *(set(range(len(self.variables))) - unobserved)})
        groups = {variable: [variable] for variable in queue}
        for variable in queue:
            for parent in parents[variable] - observed:
                if parent not in groups:
                    queue.append(parent)
                small, large = sorted((groups[variable], groups.setdefault(parent, [parent])), key=len)
                if small is not large:
                    large += small
                    groups.update(dict.fromkeys(small, large))
        fully_observed = [groups.pop(variable)[0] for variable in observed if parents[variable] <= observed]
        distinct = {id(group): group for group in (*groups.values(), fully_observed) if group}.values()
        is_hidden_target = (set(targets) - observed).__contains__
        partition = sorted(tuple(sorted(group)) for group in distinct)
        return [Component(group, observed, unobserved, tuple(filter(is_hidden_target, group))) for group in partition]

    def pack_stages(self, stages: Sequence[Sequence[TemplateCPD]]) -> tuple[IntArray, PackedCPDs]:
        """Return the index at which each of `stages` starts, and all their CPDs, which refer to `values`."""
        cpds = list(chain.from_iterable(stages))
        scopes = [(*cpd.discrete_parents, (cpd.variable, 0), *cpd.continuous_parents) for cpd in cpds]
        variables = [[variable for variable, _ in scope] for scope in scopes]
        packed = pack_cpds(variables, [cpd.shape for cpd in cpds], np.array(self.cardinalities), self.values)
        packed.lags[:] = [lag for scope in scopes for _, lag in scope]
        packed.layout["value_start"] = [cpd.offset for cpd in cpds]
        packed.layout["value_end"] = [cpd.cells.stop for cpd in cpds]
        packed.layout["state_offset"] = self.state_offsets[packed.layout["variable"]]
        return compute_offsets(list(map(len, stages))), packed

    def _compile_stage(self, step: int) -> list[TemplateCPD]:
        dbn, compiled = self.dbn, self._cpds_by_name
        sources = {name: dbn.get_template_name(name, step) for name in (dbn.changing if step else dbn.variables)}
        arcs = ((p, name) for name, source in sources.items() for p in dbn.template.parents(source) if p in sources)
        order = Graph(sources, arcs).order
        for name in order:
            if sources[name] not in compiled:
                compiled[sources[name]] = self._compile_node(self.positions[name], sources[name])
        return [cpd for name in order for cpd in compiled[sources[name]]]

    def _compile_node(self, variable: int, name: str) -> list[TemplateCPD]:
        """Return the CPDs of the auxiliary variables of the template's node `name`, and then that of `variable`."""
        node, cpds = self.dbn.template.node(name), []
        slots = [LaggedVariable(self.positions[parent], lag) for parent, lag in map(split_lag, node.parents)]
        if isinstance(node.distribution, LinearGaussian):
            return [self._add_cpd(name, variable, slots, pack_cpd(node.distribution))]
        *auxiliary_factors, last = node.distribution.factors
        for inputs, table in auxiliary_factors:
            cpds.append(self._add_cpd("", len(self.cardinalities), [slots[index] for index in inputs], table))
            slots.append(LaggedVariable(len(self.cardinalities), 0))
            self.cardinalities.append(table.shape[-1])
        return [*cpds, self._add_cpd(name, variable, [slots[index] for index in last.inputs], last.table)]

    def _add_cpd(self, name: str, variable: int, parents: list[LaggedVariable], table: FloatArray) -> TemplateCPD:
        discrete, continuous = tuple(parents[: table.ndim - 1]), tuple(parents[table.ndim - 1 :])
        self._tables.append(table)
        self._cell_count += table.size
        return TemplateCPD(name, variable, discrete, continuous, table.shape, self._cell_count - table.size)


def pack_cpd(cpd: FloatArray | LinearGaussian) -> FloatArray:
    """Return a CPT or a linear Gaussian CPD as the table that `CompiledDBN.values` holds."""
    return pack_gaussians([cpd]).reshape(get_gaussian_shape(cpd)) if isinstance(cpd, LinearGaussian) else cpd

"""A network as the engine's arrays, with its plan cache."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from bayeswatch.array_types import BoolArray, CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.factor_tables import MARGINAL, SOFT_EVIDENCE, UNOBSERVED, FactorTables, FlagArray
from bayeswatch.engine.plan_cache import PlanCache
from bayeswatch.engine.planner import Plan, Planner, QueryKind
from bayeswatch.errors import InvalidEvidence, suggest_name
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.influence_diagram import UtilityTable
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.network import Network, validate_network
from bayeswatch.model.node import Node
from bayeswatch.model.state_order import MonitorStates, find_monitor_states, has_direction
from bayeswatch.model.variable import to_variable_name
lazy from bayeswatch.engine.gaussian.equations import GaussianEquations

_MAX_FULL_PLAN_VARIABLES = 400
_MIN_QUERIES_FOR_TARGET_PLAN = 10
_MAX_TARGET_PLANS = 32
_SINGLE_STATE_TABLE = np.ones(1)
# The concrete types come first, because a check against an abstract class is slow.
_ITERABLE_TYPES = (tuple, list, dict, Iterable)


class CompiledNetwork:
    """A network's CPDs as arrays. The auxiliary variables of factorised CPDs are indexed after its variables.

    In `tables`, a continuous variable or utility has one state and a decision is uniform. None of these has parents.
    """

    def __init__(self, net: Network, cache_bytes: int | None = None) -> None:
        self.names = net.variables
        self.variables = tuple(node.variable for node in net.nodes.values())
        self.indices = {name: index for index, name in enumerate(self.names)}
        scopes: list[list[int]] = [[] for _ in self.names]
        tables: list[FloatArray] = [_SINGLE_STATE_TABLE] * len(self.names)
        order: list[int] = []
        for name in net.graph.order:
            node, index = net.node(name), self.indices[name]
            sources = [self.indices[parent] for parent in node.parents]
            *auxiliaries, (inputs, tables[index]) = node.distribution.factors or [_build_placeholder_factor(node)]
            for auxiliary in auxiliaries:
                sources.append(len(scopes))
                scopes.append([*(sources[source] for source in auxiliary.inputs), sources[-1]])
                tables.append(auxiliary.table)
            scopes[index] = [*(sources[source] for source in inputs), index]
            order += (*sources[len(node.parents) :], index)
        self.order: IntArray = np.array(order, np.int64)
        """A topological order that includes the auxiliary variables."""
        self.tables = FactorTables(scopes, tables)
        self.planner = Planner(self.tables, PlanCache(cache_bytes))
        self.unobserved_codes: CodeArray = np.full((len(scopes), 1), UNOBSERVED, np.int32)
        offsets = self.tables.state_offsets.tolist()
        self.state_count: int = offsets[len(self.names)]
        self.state_slices = {name: slice(offsets[index], offsets[index + 1]) for index, name in enumerate(self.names)}
        self.states = {variable.name: variable.states for variable in self.variables}
        self.code_lookup = {variable.name: (index, variable.codes) for index, variable in enumerate(self.variables)}
        self._target_plans: dict[tuple[int, ...], int | Plan] = {}
        self._derived: dict[object, Any] = {}
        self.graph, self.quantities, self._nodes = net.graph, net.quantities, net.nodes
        self.monitor_states: dict[str, MonitorStates] = {}
        for name, monitor in net.monitors.items():
            if states := find_monitor_states(net.node(name).variable, monitor.anomalous_state):
                self.monitor_states[name] = states
        self.continuous = tuple(sorted(map(self.indices.__getitem__, net.continuous + net.utilities)))
        """The indices of the continuous variables and utilities."""
        self.decisions = tuple(map(self.indices.__getitem__, net.decisions))
        self.all_continuous = len(self.continuous) == len(self.names)
        self.is_continuous = np.zeros(len(self.names), np.bool_)
        self.is_continuous[list(self.continuous)] = True
        # CPython does not specialise attribute reads from a key-sharing `__dict__` once a cached property accesses it.
        self.__dict__ = dict(vars(self))

    @cached_property
    def is_undirected(self) -> BoolArray:
        """Per variable, whether its states or values lack a worst-to-best direction."""
        return np.array([not has_direction(variable) for variable in self.variables])

    @cached_property
    def is_unordered(self) -> BoolArray:
        """Per variable, whether its state order was not given by an author."""
        return np.array([not variable.is_ordered for variable in self.variables])

    @cached_property
    def missing_values(self) -> FloatArray:
        return np.full((len(self.names), 1), np.nan)

    @cached_property
    def equations(self) -> GaussianEquations:
        """The linear Gaussian equations of the continuous variables and utilities."""
        nodes = {self.indices[name]: self._nodes[name] for name in self.graph.order if not self.states[name]}
        families = {i: ([self.indices[name] for name in node.parents], to_gaussian(node)) for i, node in nodes.items()}
        return GaussianEquations(self.tables.cardinalities[: len(self.names)], families)

    def get_derived[Value](self, derive: Callable[[CompiledNetwork], Value]) -> Value:
        """Return `derive(self)`, computed once per compiled network."""
        if derive not in self._derived:
            self._derived.setdefault(derive, derive(self))
        return cast(Value, self._derived[derive])

    def create_flags(self, indices: Any = (), flag: int = 0) -> FlagArray:
        """Return a flag array with `flag` for the variables at `indices`, and zero for all others."""
        flags = np.zeros(len(self.tables), np.uint8)
        if flag:
            flags[indices] = flag
        return flags

    def with_case_tables(self, scopes: Sequence[tuple[int, ...]]) -> CompiledNetwork:
        """Return a view with an extra factor over each of `scopes`, whose values each case supplies."""
        extended = object.__new__(CompiledNetwork)
        extended.__dict__ = dict(vars(self))
        extended.tables = self.tables.with_case_tables(scopes)
        extended.planner = Planner(extended.tables, self.planner.cache, tuple(scopes))
        return extended

    def get_index(self, name: object) -> int:
        if not isinstance(name := to_variable_name(name), str) or name not in self.indices:
            raise InvalidEvidence(f"there is no variable {name!r}; {suggest_name(name, self.names)}")
        return self.indices[name]

    def get_indices(self, names: str | Iterable[str]) -> list[int]:
        """Return the distinct indices of one name or several, in order."""
        if isinstance(names, str) and names in self.indices:
            return [self.indices[names]]
        if isinstance(names, str) or not isinstance(names, _ITERABLE_TYPES):
            return [self.get_index(names)]
        if not (names := tuple(names)):
            return []
        try:
            indices = list(map(self.indices.__getitem__, names))
        except KeyError, TypeError:
            indices = list(map(self.get_index, names))
        return indices if len(set(indices)) == len(indices) else list(dict.fromkeys(indices))

    def get_state_slices(self, targets: list[int] | None) -> Mapping[str, slice]:
        """Map the name of each of `targets` (None for all) to its slice of the engine's array of marginals."""
        slices, names = self.state_slices, self.names
        return slices if targets is None else {(name := names[index]): slices[name] for index in targets}

    def get_names(self, indices: Iterable[int]) -> list[str]:
        return list(map(self.names.__getitem__, indices))

    def build_generic_flags(self, output_flags: int = 0) -> FlagArray:
        """Return flags under which no variable is sliced, so that one plan serves any evidence."""
        return self.create_flags(slice(len(self.names)), SOFT_EVIDENCE | output_flags)

    def get_generic_plan(self, targets: list[int], full_plan: Plan) -> Plan:
        """Return `full_plan`, or a plan for `targets` alone once they have been queried often enough."""
        key = tuple(targets)
        query_count = self._target_plans.get(key, 0)
        if not isinstance(query_count, int):
            return query_count
        if query_count >= _MIN_QUERIES_FOR_TARGET_PLAN:
            flags = self.build_generic_flags()
            flags[targets] |= MARGINAL
            self._target_plans[key] = self.planner.get_plan(flags, QueryKind.WITH_EVIDENCE)
        elif query_count or len(self._target_plans) < _MAX_TARGET_PLANS:
            self._target_plans[key] = query_count + 1
        return full_plan

    @cached_property
    def full_network_plan(self) -> Plan | None:
        """One plan for all marginals under any evidence, or None if planning each query is faster."""
        if len(self.tables) > _MAX_FULL_PLAN_VARIABLES:
            return None
        flags = self.build_generic_flags(MARGINAL)
        plan = self.planner.get_plan(flags, QueryKind.WITH_EVIDENCE, run_count=64, max_work=30_000 + 300 * len(flags))
        return plan if plan.programs else None


def _build_placeholder_factor(node: Node) -> Factor:
    option_count = len(node.variable.states)
    return Factor((), np.full(option_count, 1 / option_count) if option_count else _SINGLE_STATE_TABLE)


def to_gaussian(node: Node) -> LinearGaussian:
    """Return the CPD of a continuous variable, or a utility as a CPD with zero variance."""
    distribution = node.distribution
    return distribution.to_gaussian() if isinstance(distribution, UtilityTable) else cast(LinearGaussian, distribution)


def compile_network(net: Network) -> CompiledNetwork:
    """Return the cached compiled form of `net`."""
    return validate_network(net).get_derived(CompiledNetwork)

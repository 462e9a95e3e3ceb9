"""Solving a query component by component, each with the algorithm that suits it."""

import math
from collections.abc import Collection
from functools import lru_cache, partial

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.parameters import SD
from bayeswatch.errors import TooComplex
from bayeswatch.model.dynamic_network import DynamicNetwork, validate_dynamic_network
from bayeswatch.progress import report_progress
from bayeswatch.temporal.compiled_network import CompiledDBN, Component
from bayeswatch.temporal.forward_backward.driver import ForwardBackward
from bayeswatch.temporal.query import SequenceQuery
from bayeswatch.temporal.switching_kalman.arrays import Hypotheses
from bayeswatch.temporal.switching_kalman.driver import SMALL_HYPOTHESIS_COUNT, solve_switching_kalman
from bayeswatch.temporal.switching_kalman.model_arrays import KalmanModel

type FilterStates = dict[Component, FloatArray | Hypotheses]
"""What each component passes from the last step of one query to the first step of the next."""

_SMALL_MESSAGE = 64
_HYPOTHESIS_COST = 30
"""The time for one hypothesis and variable, relative to that for one cell of a message."""
_CACHE_SIZE = 64


class SequenceSolver:
    """A compiled dynamic network, with LRU caches of the plans for its components."""

    def __init__(self, dbn: DynamicNetwork) -> None:
        self.compiled = compiled = CompiledDBN(dbn)
        cache = lru_cache(_CACHE_SIZE + len(compiled.variables))
        self.find_components = lru_cache(_CACHE_SIZE)(compiled.find_components)
        self.get_forward_backward = cache(partial(ForwardBackward, compiled))
        self._get_kalman_model = cache(partial(KalmanModel, compiled))
        self._get_message_size = cache(partial(_compute_message_size, compiled))
        self._get_sd_offsets = cache(partial(_find_sd_offsets, compiled))

    def solve_query(
        self, query: SequenceQuery, targets: Collection[int] = (), description: str = "Tracking"
    ) -> SequenceQuery:
        """Fill in the results of a `query` about complete sequences, and return it."""
        row_count, counts = len(query), list(map(np.count_nonzero, query.observed_mask))
        observed = frozenset(variable for variable, count in enumerate(counts) if count == row_count)
        unobserved = frozenset(variable for variable, count in enumerate(counts) if not count)
        self._allocate_outputs(query, targets, observed)
        components = self.find_components(observed, unobserved, tuple(targets)) if row_count else []
        with report_progress(description, row_count * len(components)) as query.advance:
            for component in components:
                if self._supports_forward_backward(component, query) and not self._has_few_hypotheses(component, query):
                    self.get_forward_backward(component, query.maximises).solve_query(query)
                else:
                    solve_switching_kalman(self._get_kalman_model(component), query)
        return query

    def resume_filter(self, query: SequenceQuery, filter_states: FilterStates, continues: bool) -> FilterStates:
        """Filter every variable through further steps of one sequence, from the `filter_states` of the last call.

        No variable is assumed to be always or never observed. The result is only valid if the sequence `continues`.
        """
        targets = tuple(range(len(self.compiled.variables)))
        self._allocate_outputs(query, targets, frozenset())
        next_states: FilterStates = {}
        for component in self.find_components(frozenset(), frozenset(), targets):
            state = filter_states.get(component)
            if isinstance(state, np.ndarray) or (state is None and self._prefers_forward_backward(component, query)):
                state = self.get_forward_backward(component, False).solve_query(query, state)
            else:
                state = solve_switching_kalman(self._get_kalman_model(component), query, state, continues)
            next_states[component] = state
        return next_states

    def _allocate_outputs(self, query: SequenceQuery, targets: Collection[int], observed: frozenset[int]) -> None:
        """Allocate the targets' arrays. Those of the `observed` targets repeat the observations."""
        codes, values, *_ = query.observations
        for target in targets:
            if query.maximises:
                query.paths[target] = codes[target].copy()
                continue
            cardinality = self.compiled.cardinalities[target]
            # Steps are written in order, so the values of one step are contiguous.
            query.posteriors[target] = posterior = np.zeros((len(query), cardinality or 2)).T
            if target in observed and cardinality:
                posterior[codes[target], np.arange(len(query))] = 1
            elif target in observed:
                posterior[0] = values[target]

    def _supports_forward_backward(self, component: Component, query: SequenceQuery) -> bool:
        """Return whether the forward-backward algorithm applies, and costs no more than any requested sampling."""
        sample_count = query.sampling.sample_count
        max_size = max(_SMALL_MESSAGE, _HYPOTHESIS_COST * sample_count) if sample_count else limits.MAX_CARRIED_STATES
        # With a standard deviation of zero, an observation has no density.
        has_densities = query.values[self._get_sd_offsets(component)].all()
        if self._get_message_size(component, query.maximises) > max_size or not has_densities:
            return False
        try:
            max_work = max_size * len(component.members)
            return not sample_count or self.get_forward_backward(component, query.maximises).work <= max_work
        except TooComplex:
            return False

    def _prefers_forward_backward(self, component: Component, query: SequenceQuery) -> bool:
        """Choose a `Filter`'s algorithm for all steps. Hypotheses win if no evidence, even soft, can create many."""
        if not self._supports_forward_backward(component, query):
            return False
        joint_state_count = math.prod(self.compiled.cardinalities[member] or 1 for member in component.members)
        max_count = min(SMALL_HYPOTHESIS_COUNT, query.sampling.sample_count or limits.MAX_HISTORIES)
        return self._get_message_size(component, False) * joint_state_count > max_count

    def _has_few_hypotheses(self, component: Component, query: SequenceQuery) -> bool:
        """Return whether so few values are missing that far fewer joint states are possible than a message has."""
        if (size := self._get_message_size(component, query.maximises)) <= _SMALL_MESSAGE:
            return False
        bits = self._get_kalman_model(component).count_hidden_bits(query)
        return bool(bits.max() < math.log2(limits.MAX_HISTORIES) and _HYPOTHESIS_COST * np.exp2(bits).mean() < size)


def _compute_message_size(compiled: CompiledDBN, component: Component, maximises: bool) -> float:
    """Return the interface's number of joint states: infinite if a hidden continuous variable is a parent or static."""
    parents = {slot.variable for slot in compiled.get_parents(component)}
    hidden = parents.union(compiled.static.intersection(component.members)) - component.observed
    if not all(compiled.cardinalities[variable] for variable in hidden):
        return math.inf
    interface = compiled.get_interface(component, component.targets if maximises else ())
    return math.prod(compiled.cardinalities[slot.variable] for slot in interface)


def _find_sd_offsets(compiled: CompiledDBN, component: Component) -> IntArray:
    """Return the offsets in `compiled.values` of the component's standard deviations."""
    cpds = (cpd for cpd in compiled.get_component_cpds(component) if not compiled.cardinalities[cpd.variable])
    return np.array([row + SD for cpd in cpds for row in range(cpd.offset, cpd.cells.stop, cpd.shape[-1])], np.int64)


def get_solver(dbn: DynamicNetwork) -> SequenceSolver:
    """Return the solver for `dbn`. It is cached on the template, which networks with other static variables share."""
    solvers = validate_dynamic_network(dbn).template.get_derived(_create_solver_cache)
    if dbn.static not in solvers:
        solvers[dbn.static] = SequenceSolver(dbn)
    return solvers[dbn.static]


def _create_solver_cache(_: object) -> dict[tuple[str, ...], SequenceSolver]:
    return {}

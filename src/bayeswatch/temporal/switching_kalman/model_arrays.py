"""A component in the form that the kernels take, and what they must compute at each step of a query."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.errors import TooComplex
from bayeswatch.jit import kernel
from bayeswatch.temporal.compiled_network import CompiledDBN, Component, LaggedVariable, TemplateCPD
from bayeswatch.temporal.query import SequenceQuery
from bayeswatch.temporal.switching_kalman.arrays import (
    FROM_DATA,
    NONE,
    STATES,
    ByteArray,
    KalmanArrays,
    KalmanInputs,
    KalmanSlot,
    Requirement,
)
from bayeswatch.temporal.switching_kalman.smoother import count_moment_cells

_MAX_CONTINUOUS_SLOTS = 2_500
_SINGLE_STEP_MASKS = np.array([True]), np.array([False])


class StatisticsLayout(NamedTuple):
    """The ranges of the expected sufficient statistics of `cpds` in one array."""

    cpds: tuple[TemplateCPD, ...]
    bounds: IntArray
    offsets: IntArray
    """For each CPD of `KalmanArrays.cpds`, or `NONE`."""


class KalmanModel:
    """The `slots` of one step of a component: its members, their parents, and the values that it only passes on."""

    def __init__(self, compiled: CompiledDBN, component: Component) -> None:
        self.compiled, self.component, self._interface = compiled, component, compiled.get_interface(component)
        cardinalities, current = compiled.cardinalities, (LaggedVariable(member, 0) for member in component.members)
        self.slots = sorted({*self._interface, *compiled.get_parents(component), *current})
        self.arrays, self.cpds = self._pack_arrays(), compiled.get_component_cpds(component)
        self.max_cardinality = max(cardinalities[member] for member in component.members)
        self.get_statistics_layout = cache(self._build_statistics_layout)
        self._get_minimum_requirements = cache(self._find_minimum_requirements)
        output_sizes = [cardinalities[target] or count_moment_cells(1) for target in component.targets]
        self.output_bounds: list[int] = compute_offsets(output_sizes).tolist()
        self.output_offsets = np.full(len(cardinalities), NONE)
        self.output_offsets[list(component.targets)] = self.output_bounds[:-1]
        if (count := self.arrays.continuous_count) > _MAX_CONTINUOUS_SLOTS:
            cost = f"a step links {count:,} continuous values, lagged ones included"
            raise TooComplex(f"{cost}, and the limit is {_MAX_CONTINUOUS_SLOTS:,}; use fewer variables or shorter lags")

    def build_inputs(self, query: SequenceQuery, resumes: bool, continues: bool) -> KalmanInputs:
        """Return the kernels' inputs. A query `resumes` an earlier sequence, and a one-row query `continues` later."""
        codes, values, steps, likelihoods = query.observations
        requirements = self._find_requirements(query, stages := self.compiled.get_stage_indices(steps), continues)
        ends, forecasts = _SINGLE_STEP_MASKS if continues else self._find_ends_and_forecasts(query)
        rank = len(self.arrays.state_slots) if resumes or continues else self._compute_rank(query)
        return KalmanInputs(codes, values, likelihoods, stages, requirements, ends, forecasts, query.maximises, rank)

    def count_hidden_bits(self, query: SequenceQuery) -> FloatArray:
        """Return, for each step, log2 of an upper bound on the hypotheses that its missing discrete values create."""
        compiled, is_static, (codes, _, steps, _) = self.compiled, self.arrays.is_static, query.observations
        requirements, bits = self._find_requirements(query, compiled.get_stage_indices(steps)), np.zeros(len(steps))
        for variable, lag in self.slots:
            if variable not in self.component.observed and lag < len(bits):
                is_missing = variable >= len(codes) or codes[variable] < 0
                is_hidden = (requirements[variable] == Requirement.VALUE.value) & is_missing | is_static[variable]
                bits[lag:] += is_hidden[: len(bits) - lag] * math.log2(compiled.cardinalities[variable] or 1)
        return bits

    def _pack_arrays(self) -> KalmanArrays:
        compiled, cardinalities, slots = self.compiled, self.compiled.cardinalities, self.slots
        discrete = [slot for slot in slots if cardinalities[slot.variable]]
        continuous = [slot for slot in slots if not cardinalities[slot.variable]]
        positions = {slot: i for i, slot in (*enumerate(discrete, STATES), *enumerate(continuous))}
        sources = {slot: positions[slot.in_previous_step] for slot in self._interface}
        # A time-varying member of the current step is observed only after it has been predicted.
        changing, observed = set(self.component.members) - compiled.static, self.component.observed
        sources |= {s: FROM_DATA for s in slots if s.variable in observed and (s.lag or s.variable not in changing)}
        rows = [(*slot, cardinalities[slot.variable], positions[slot], sources.get(slot, NONE)) for slot in slots]
        first, *later = compiled.get_component_stages(self.component)
        static = [TemplateCPD("", variable, (), (), (0,), NONE) for variable, lag in self._interface if not lag]
        stage_bounds, cpds = compiled.pack_stages([first, *(static + stage for stage in later)])
        entries = map(LaggedVariable, cpds.scopes.tolist(), cpds.lags.tolist(), strict=True)
        entry_positions, indices = [positions[slot] for slot in entries], {slot: i for i, slot in enumerate(slots)}
        state_slots = np.array([indices[s] for s in self._interface if not cardinalities[s.variable]], np.int64)
        link_sources = np.array([sources[slot] for slot in self._interface if cardinalities[slot.variable]], np.int64)
        is_static = np.isin(np.arange(len(cardinalities)), list(compiled.static))
        arrays = np.array(entry_positions, np.int64), np.array(rows, KalmanSlot), state_slots, link_sources, is_static
        return KalmanArrays(stage_bounds, cpds, *arrays, len(continuous), sum(not slot.lag for slot in continuous))

    def _build_statistics_layout(self, cpds: tuple[TemplateCPD, ...]) -> StatisticsLayout:
        cardinalities = self.compiled.cardinalities
        widths = (cardinalities[cpd.variable] or count_moment_cells(len(cpd.continuous_parents) + 1) for cpd in cpds)
        bounds = compute_offsets([math.prod(cpd.shape[:-1]) * width for cpd, width in zip(cpds, widths, strict=True)])
        by_value_start = {cpd.offset: start for cpd, start in zip(cpds, bounds, strict=False)}
        offsets = [by_value_start.get(start, NONE) for start in self.arrays.cpds.layout["value_start"].tolist()]
        return StatisticsLayout(cpds, bounds, np.array(offsets, np.int64))

    def _find_requirements(self, query: SequenceQuery, stages: IntArray, continues: bool = False) -> ByteArray:
        minimum, steps = self._get_minimum_requirements(query.maximises, continues), query.observations.steps
        return _propagate_requirements(self.arrays, stages, steps, query.observed_mask, minimum)

    def _find_minimum_requirements(self, maximises: bool, continues: bool) -> ByteArray:
        """Return what every step requires of each variable, whatever its observations."""
        compiled, component = self.compiled, self.component
        requirements = np.zeros(len(compiled.cardinalities), np.uint8)
        requirements[list(component.targets)] = Requirement.DISTRIBUTION
        interface = [slot.variable for slot in self._interface] if continues else []
        requirements[[*compiled.static.intersection(component.targets), *interface]] = Requirement.VALUE
        if maximises:
            requirements[list(set(component.members) - compiled.get_leaves(component))] = Requirement.VALUE
        return requirements

    def _find_ends_and_forecasts(self, query: SequenceQuery) -> tuple[BoolArray, BoolArray]:
        """Return `KalmanInputs.is_end` and `KalmanInputs.is_forecast`."""
        steps, mask = query.observations.steps, query.observed_mask
        is_last, rows = np.append(steps[1:] == 0, True), np.arange(len(steps))
        if query.maximises:
            return is_last, np.zeros_like(is_last)
        observable = set(self.component.members) - self.component.unobserved - self.compiled.static
        has_evidence = mask[[variable for variable in observable if variable < len(mask)]].any(axis=0) | (steps == 0)
        next_stop = np.minimum.accumulate(np.where(has_evidence | is_last, rows, len(rows))[::-1])[::-1]
        is_forecast = ~has_evidence[next_stop]
        return is_last | np.append(is_forecast[1:], True) | query.only_filters, is_forecast

    def _compute_rank(self, query: SequenceQuery) -> int:
        """Return the most unobserved continuous values that any step passes on. Observed ones need no covariance."""
        cardinalities = self.compiled.cardinalities
        max_lags = {variable: max(1, lag) for variable, lag in self._interface if not cardinalities[variable]}
        missing_counts = np.zeros(len(query), np.int64)
        for variable, lag in max_lags.items():
            cumulative = np.cumsum(~query.observed_mask[variable])
            missing_counts += cumulative
            missing_counts[lag:] -= cumulative[:-lag]
        return int(missing_counts.max(initial=0))


@kernel
def _propagate_requirements(
    model: KalmanArrays, stages: IntArray, steps: IntArray, observed: BoolArray, minimum: ByteArray
) -> ByteArray:
    """Return a `Requirement` per variable and row: at least its `minimum`, and the value of an `observed` variable.

    The values of the ancestors of a required variable are required too.
    """
    cpds, bounds, requirements = model.cpds, model.stage_bounds, np.zeros((len(minimum), len(steps)), np.uint8)
    for row in range(len(steps) - 1, -1, -1):
        for index in range(bounds[stages[row] + 1] - 1, bounds[stages[row]] - 1, -1):
            cpd, variable = cpds.layout[index], cpds.layout[index].variable
            requirements[variable, row] = max(requirements[variable, row], minimum[variable])
            if variable < len(observed) and observed[variable, row]:
                requirements[variable, row] = Requirement.VALUE
            for entry in range(cpd.scope_start, cpd.scope_end + cpd.slope_count if requirements[variable, row] else 0):
                if entry != cpd.scope_end - 1:
                    lag = steps[row] if model.is_static[cpds.scopes[entry]] else cpds.lags[entry]
                    requirements[cpds.scopes[entry], max(0, row - lag)] = Requirement.VALUE
    return requirements

"""The time slice of one stage as a static network for the engine, and the queries on it."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.execution import execute_plan
from bayeswatch.engine.factor_tables import FAMILY, HARD_EVIDENCE, MARGINAL, FactorTables, FlagArray
from bayeswatch.engine.instructions import LOG_EVIDENCE, Opcode
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.planner import Plan, Planner, QueryKind
from bayeswatch.engine.records import RecordArray
from bayeswatch.engine.runtime.scheduler import NO_CASE_TABLES
from bayeswatch.errors import TooComplex
from bayeswatch.inference.evidence import NO_LIKELIHOODS
from bayeswatch.temporal.compiled_network import LaggedVariable, TemplateCPD
from bayeswatch.temporal.forward_backward.interface import SliceInterface
from bayeswatch.temporal.forward_backward.joint_states import encode_joint_states, enumerate_joint_states
from bayeswatch.temporal.forward_backward.program_kernels import SliceMode, SliceProgram
from bayeswatch.temporal.query import SAMPLING_ARGUMENT

MIN_SAFE_LOG = -640.0
"""The log of the smallest product that is safe from underflow."""
_EXPECTED_RUN_COUNT = 4096


class SliceOutputs(NamedTuple):
    """What a program outputs after its message, in this order. All are variables of the `CompiledDBN`."""

    marginals: tuple[int, ...] = ()
    families: tuple[int, ...] = ()
    totals: tuple[int, ...] = ()
    """Families whose posteriors are only needed as sums over the steps."""


class SliceNetwork:
    """The tables of one stage's `cpds` and of the dummy children, over the variables of `interface`."""

    def __init__(self, interface: SliceInterface, cpds: Sequence[TemplateCPD]) -> None:
        self.interface, self.cpds, get_index = interface, set(cpds), interface.get_index
        self.discrete_cpds = [cpd for cpd in cpds if cpd not in interface.emissions]
        self.emissions = [interface.emissions[cpd] for cpd in cpds if cpd in interface.emissions]
        parents: dict[int, Sequence[LaggedVariable]] = {interface.incoming_child: interface.incoming}
        parents[interface.outgoing_child] = interface.outgoing
        parents |= {get_index(emission.cpd.variable): emission.hidden_parents for emission in self.emissions}
        self._dummy_children, cardinalities = list(parents), interface.cardinalities
        parents |= {get_index(cpd.variable): cpd.discrete_parents for cpd in self.discrete_cpds}
        scopes = [[*map(interface.indices.__getitem__, parents.get(i, ())), i] for i in range(len(cardinalities))]
        self._tables = FactorTables(scopes, [np.ones([cardinalities[index] for index in scope]) for scope in scopes])
        self._planner, self._programs = Planner(self._tables), dict[tuple[SliceMode, SliceOutputs], SliceProgram]()
        self._message_slots = list(dict.fromkeys([*interface.outgoing, *interface.incoming]))
        self._message_scope = [interface.indices[slot] for slot in self._message_slots]

    def get_table_shape(self, variable: int) -> tuple[int, ...]:
        """Return the shape of the engine's table for `variable`."""
        return self._tables.tables[self.interface.get_index(variable)].shape

    def build_values(self, parameters: FloatArray) -> tuple[FloatArray, float]:
        """Return the engine's tables, and the log of a lower bound on every positive product of their entries."""
        values, log_floor = self._tables.values.copy(), 0.0
        for cpd in self.discrete_cpds:
            table, index = parameters[cpd.cells].reshape(-1, cpd.shape[-1]), self.interface.get_index(cpd.variable)
            first, end = self._tables.table_offsets[index : index + 2]
            values[first:end].reshape(len(table), -1)[:, : table.shape[1]] = table
            log_floor += math.log(table.min(initial=1, where=table > 0))
        return values, log_floor

    def get_program(self, mode: SliceMode, outputs: SliceOutputs) -> SliceProgram:
        """Return the cached program for one step."""
        if (mode, outputs) not in self._programs:
            self._programs[mode, outputs] = self._build_program(mode, outputs)
        return self._programs[mode, outputs]

    def compute_matrices(self, values: FloatArray, codes: CodeArray) -> tuple[FloatArray, FloatArray]:
        """For each column of `codes`, return P(outgoing, discrete evidence | incoming), normalised, and its log sum."""
        size, cells, offsets = self.interface.size, len(self._matrix_cells), np.zeros(len(codes) + 1, np.int64)
        values = np.append(values, np.ones(cells))
        result = _execute_with_values(self._matrix_plan, values, codes, offsets, cells, NO_CASE_TABLES)
        matrices = np.zeros((codes.shape[1], size**2))
        matrices[:, self._matrix_cells] = result[:cells].T
        matrices[result[LOG_EVIDENCE] == -np.inf] = 0
        return matrices.reshape(-1, size, size), result[LOG_EVIDENCE]

    def compute_family_posteriors(
        self, values: FloatArray, codes: CodeArray, weights: FloatArray, cpds: Sequence[TemplateCPD]
    ) -> FloatArray:
        """Return the concatenated family marginals of `cpds` per column of `codes`, given `weights` on its matrix."""
        indices = [self.interface.get_index(cpd.variable) for cpd in cpds]
        flags = np.append(self.interface.flags, np.uint8(HARD_EVIDENCE))
        bounds = compute_offsets([self._tables.tables[index].size for index in indices])
        offsets, cell_weights = np.zeros(len(flags), np.int64), weights.reshape(len(weights), -1).T[self._matrix_cells]
        flags[indices] |= FAMILY
        offsets[indices] = bounds[:-1]
        with np.errstate(divide="ignore"):
            log_weights = np.log(cell_weights / cell_weights.max(axis=0), order="C")
        plan = _get_plan(self._weighted_planner, flags)
        return _execute_with_values(plan, values, codes, offsets, int(bounds[-1]), log_weights)[:-2]

    @cached_property
    def _matrix_plan(self) -> Plan:
        """The plan for the family marginal of one more dummy child, over both messages."""
        flags = np.append(self.interface.flags, np.uint8(HARD_EVIDENCE | FAMILY))
        plan = _get_plan(Planner(self._tables.with_dummy_child(self._message_scope)), flags)
        if not self.interface.maximises:
            return plan
        programs = [replace(program, steps=_to_max_product(program.steps), large_steps=[]) for program in plan.programs]
        return replace(plan, programs=programs)

    @cached_property
    def _weighted_planner(self) -> Planner:
        return Planner(self._tables.with_case_tables([self._message_scope]))

    @cached_property
    def _matrix_cells(self) -> IntArray:
        """The matrix entry for each joint state of both messages, which may share variables."""
        interface, shape = self.interface, [self.interface.cardinalities[index] for index in self._message_scope]
        states = dict(zip(self._message_slots, enumerate_joint_states(shape), strict=True))
        axes = [states[slot] for slot in interface.outgoing + interface.incoming]
        return encode_joint_states(axes, interface.shape * 2, math.prod(shape))

    def _build_program(self, mode: SliceMode, outputs: SliceOutputs) -> SliceProgram:
        interface, tables, children = self.interface, self._tables, self._dummy_children
        marginals, families, totals = (list(map(interface.get_index, variables)) for variables in outputs)
        message = interface.incoming_child if mode.is_backward else interface.outgoing_child
        flags, offsets = interface.flags.copy(), np.zeros(len(interface.flags), np.int64)
        flags[children] = HARD_EVIDENCE
        flags[[message, *families, *totals]] |= FAMILY
        flags[marginals] |= MARGINAL
        row_sizes = [interface.cardinalities[i] for i in marginals] + [tables.tables[i].size for i in families]
        summed_sizes = [tables.tables[index].size for index in totals]
        sizes = [interface.size, *row_sizes, *summed_sizes]
        offsets[[message, *marginals, *families, *totals]] = compute_offsets(sizes)[:-1]
        plan = _get_plan(self._planner, flags)
        if not plan.programs or plan.programs[0].cutset:
            cost = f"{plan.work:.1e} multiplications at every step, or more memory than limits.MEMORY_BUDGET"
            raise TooComplex(t"an exact answer needs {cost}; observe more variables, or use {SAMPLING_ARGUMENT}")
        (program,) = plan.programs
        steps = _to_max_product(program.steps) if mode.maximises else program.steps.copy()
        if mode.log_space:
            # Past the end of its values, the engine reads the tables that a case supplies, which are in log space.
            steps["a"][(steps["opcode"] == Opcode.LOAD) & np.isin(steps["variable"], children)] += len(tables.values)
            if not mode.is_backward:
                steps["opcode"][(steps["opcode"] == Opcode.STORE) & (steps["variable"] == message)] = Opcode.STORE_LOG
        cells = np.concatenate([np.arange(*tables.table_offsets[child : child + 2]) for child in children])
        code = steps, program.axes, offsets, program.arena_size, program.work
        initial = interface.log_initial if mode.log_space else interface.initial
        input_cells = int(cells[0]), int(cells[interface.size]), cells[2 * interface.size :].copy()
        return SliceProgram(*code, mode, initial, *input_cells, sum(row_sizes), sum(summed_sizes))


def _get_plan(planner: Planner, flags: FlagArray) -> Plan:
    return planner.get_plan(flags, QueryKind.WITH_EVIDENCE, _EXPECTED_RUN_COUNT)


def _to_max_product(steps: RecordArray) -> RecordArray:
    """Return `steps` with maxima in place of sums, so that they compute max-marginals."""
    steps = steps.copy()
    steps["opcode"][steps["opcode"] == Opcode.SUM] = Opcode.MAX
    return steps


def _execute_with_values(
    plan: Plan, values: FloatArray, codes: CodeArray, offsets: IntArray, row_count: int, log_tables: FloatArray
) -> FloatArray:
    """Execute a plan that has one more dummy child than `codes`, with `values` in place of its tables."""
    tables = copy(plan.tables)
    tables.values = values
    codes = np.vstack([codes, np.zeros_like(codes[:1])])
    return execute_plan(replace(plan, tables=tables), codes, NO_LIKELIHOODS, offsets, row_count, log_tables)

"""The kernel that runs a program's steps on one case per lane, with the steps that load and store the arena."""

import math

import numpy as np
from numpy import uint64 as u64

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import SOFT_CODE, UNOBSERVED
from bayeswatch.engine.instructions import A_STRIDE, LENGTH, LOG_EVIDENCE, MIN_ROOT_LOG, ONE_CELL, Instruction, Opcode
from bayeswatch.engine.numerics import log_add_exp
from bayeswatch.engine.records import RecordArray
from bayeswatch.engine.runtime.contraction_kernels import contract_step
from bayeswatch.engine.runtime.vm_state import MAX_LANES, OFFSETS, OUTER_AXES, VMState, advance_offsets, get_axis
from bayeswatch.jit import inner_kernel, kernel


@inner_kernel
def _compute_lane_offsets(vm: VMState, step: Instruction, codes: CodeArray, base: int) -> None:
    """Write to `scratch` where each lane's slice of the table at `base` starts, given its case's hard evidence."""
    for lane in range(vm.lanes):
        offset = base
        for row in range(step.first_fixed, step.end_axis):
            offset += vm.axes[u64(row), A_STRIDE] * codes[u64(vm.axes[u64(row), LENGTH]), u64(vm.case + lane)]
        vm.scratch[u64(OFFSETS + lane), 0] = offset


@inner_kernel
def _load_table(vm: VMState, step: Instruction, values: FloatArray, codes: CodeArray) -> None:
    """Copy a CPT into the arena, sliced to each case's hard evidence."""
    arena, scratch, lanes, start = vm.arena, vm.scratch, vm.lanes, step.a
    has_fixed_axes = step.first_fixed < step.end_axis
    by_lane = has_fixed_axes or lanes == 1
    if by_lane:
        _compute_lane_offsets(vm, step, codes, start)
    first, end = step.first_axis + 1, step.first_fixed
    run, _, stride, _ = get_axis(vm, step, 0)
    has_next, out, a, b = True, step.out, 0, 0
    while has_next:
        if lanes == 1:
            source = a + scratch[OFFSETS, 0]
            for j in range(run):
                arena[u64(out + j)] = values[u64(source + j * stride)]
        elif has_fixed_axes:
            for j in range(run):
                for lane in range(lanes):
                    arena[u64((out + j) * lanes + lane)] = values[u64(a + j * stride + scratch[u64(OFFSETS + lane), 0])]
        else:
            for j in range(run):
                value = values[u64(start + a + j * stride)]
                value = np.log(value) if vm.log_space else value
                for lane in range(lanes):
                    arena[u64((out + j) * lanes + lane)] = value
        has_next, out, a, b = advance_offsets(vm.axes, first, end, vm.scratch, out, a, b)
    if vm.log_space and by_lane:
        for cell in range(step.out * lanes, (step.out + step.out_cells) * lanes):
            arena[u64(cell)] = np.log(arena[u64(cell)])


@inner_kernel
def _apply_evidence(vm: VMState, step: Instruction, codes: CodeArray, likelihoods: FloatArray) -> None:
    """Multiply a loaded CPT by the evidence on its variable, if that variable has an axis."""
    arena, case, lanes, variable, stride = vm.arena, vm.case, vm.lanes, u64(step.variable), step.variable_stride
    min_code = max_code = UNOBSERVED
    for lane in range(lanes if stride else 0):
        code = codes[variable, u64(case + lane)]
        min_code, max_code = min(min_code, code), max(max_code, code)
    if min_code == max_code:
        return
    zero, state, remaining = -np.inf if vm.log_space else 0.0, 0, stride
    for cell in range(step.out, step.out + step.out_cells):
        if min_code == SOFT_CODE:
            likelihood = np.log(likelihoods[step.b + state]) if vm.log_space else likelihoods[step.b + state]
            for lane in range(lanes):
                index = u64(cell * lanes + lane)
                if codes[variable, u64(case + lane)] == SOFT_CODE:
                    arena[index] = arena[index] + likelihood if vm.log_space else arena[index] * likelihood
        for lane in range(lanes):
            index, code = u64(cell * lanes + lane), codes[variable, u64(case + lane)]
            arena[index] = arena[index] if (code < 0) | (code == state) else zero
        remaining -= 1
        if not remaining:
            state, remaining = state + 1 if state + 1 < step.cardinality else 0, stride


@inner_kernel
def _load_case_table(vm: VMState, step: Instruction, start: int, case_log_tables: FloatArray, codes: CodeArray) -> None:
    """Load a table that each case supplies, from the rows of `case_log_tables` that begin at `start`."""
    _compute_lane_offsets(vm, step, codes, start)
    first, end = step.first_axis, step.first_fixed
    has_next, out, a, b = True, step.out, 0, 0
    while has_next:
        for lane in range(vm.lanes):
            value = case_log_tables[u64(a + vm.scratch[u64(OFFSETS + lane), 0]), u64(vm.case + lane)]
            vm.arena[u64(out * vm.lanes + lane)] = value if vm.log_space else math.exp(value)
        has_next, out, a, b = advance_offsets(vm.axes, first, end, vm.scratch, out, a, b)


@inner_kernel
def _store_output(vm: VMState, step: Instruction, codes: CodeArray, offsets: IntArray, result: FloatArray) -> None:
    """Copy a tensor to `result` at its variable's offset, either normalised or as logs. An all-zero one is skipped."""
    arena, lanes, log_space, stores_log = vm.arena, vm.lanes, vm.log_space, step.opcode == Opcode.STORE_LOG
    _compute_lane_offsets(vm, step, codes, offsets[u64(step.variable)])
    first, end = step.first_axis + 1, step.first_fixed
    run, _, stride, _ = get_axis(vm, step, 0)
    for lane in range(lanes):
        total = zero = -np.inf if log_space else 0.0
        for cell in range(step.out, step.out + step.out_cells):
            value = arena[u64(cell * lanes + lane)]
            total = log_add_exp(total, value) if log_space else total + value
        has_next, out, a, b = total > zero, step.out, vm.scratch[u64(OFFSETS + lane), 0], 0
        while has_next:
            for j in range(run):
                value = arena[u64((out + j) * lanes + lane)]
                if stores_log:
                    value = value if log_space else np.log(value)
                else:
                    value = math.exp(value - total) if log_space else value / total
                result[u64(a + j * stride), u64(vm.case + lane)] = value
            has_next, out, a, b = advance_offsets(vm.axes, first, end, vm.scratch, out, a, b)


@kernel
def run_steps(
    steps: RecordArray,
    axes: IntArray,
    values: FloatArray,
    codes: CodeArray,
    likelihoods: FloatArray,
    output_offsets: IntArray,
    case_log_tables: FloatArray,
    arena: FloatArray,
    result: FloatArray,
    first_case: int,
    end_case: int,
    max_lanes: int,
    log_space: bool,
) -> float:
    """Run the steps for a range of the columns of `codes`, into the same columns of `result`.

    Return the lowest log total of any connected component, from which the caller detects underflow. The row
    `MIN_ROOT_LOG` of `result` has the same per case.
    """
    # Allocated here, the width of `scratch` is a compile-time constant, which saves a fifth of the time.
    scratch, min_root_log = np.empty((OFFSETS + MAX_LANES, 4), np.int64), 0.0
    for counter in range(OUTER_AXES):
        scratch[counter, 0] = 0
    for case in range(first_case, end_case, max_lanes):
        lanes = min(max_lanes, end_case - case)
        vm = VMState(axes, arena, scratch, case, lanes, log_space)
        for lane in range(lanes):
            arena[u64(ONE_CELL * lanes + lane)] = 0.0 if log_space else 1.0
        for index in range(len(steps)):
            step = steps[u64(index)]
            if step.opcode == Opcode.SUM or step.opcode == Opcode.MAX:
                contract_step(vm, step)
            elif step.opcode == Opcode.LOAD and step.a >= len(values):
                _load_case_table(vm, step, step.a - len(values), case_log_tables, codes)
            elif step.opcode == Opcode.LOAD:
                _load_table(vm, step, values, codes)
                _apply_evidence(vm, step, codes, likelihoods)
            elif step.opcode == Opcode.ROOT:
                for lane in range(lanes):
                    log_total = arena[step.a * lanes + lane] if log_space else np.log(arena[step.a * lanes + lane])
                    result[LOG_EVIDENCE, case + lane] += log_total
                    result[MIN_ROOT_LOG, case + lane] = min(result[MIN_ROOT_LOG, case + lane], log_total)
                    min_root_log = min(min_root_log, log_total)
            else:
                _store_output(vm, step, codes, output_offsets, result)
    return min_root_log

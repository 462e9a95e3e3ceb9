"""The `SUM` and `MAX` steps, with a specialised loop for each shape of step."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy import uint64 as u64

from bayeswatch.array_types import IntArray
from bayeswatch.engine.instructions import A_STRIDE, B_STRIDE, LENGTH, OUT_STRIDE, Instruction, Opcode
from bayeswatch.engine.numerics import log_add_exp
from bayeswatch.engine.runtime.vm_state import MAX_LANES, OFFSETS, OUTER_AXES, VMState, advance_offsets, get_axis
from bayeswatch.jit import inner_kernel, intrinsic, vector_kernel

_LONG_RUN = 16
_SMALL_STEP_WORK = 96
_NO_FIXED_OPERAND = 0
_MAX_BLOCK_CELLS = MAX_LANES  # The number of offsets that `scratch` holds.
_VECTOR_TYPE = ir.VectorType(ir.DoubleType(), 4)


@intrinsic
def _multiply_add_four(_: Any, arena: Any, out: Any, a: Any, b: Any) -> Any:
    """Compute `arena[out:out+4] += arena[a:a+4] * arena[b:b+4]`. LLVM's vectorised loops only gain from 16 values."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointers = [builder.bitcast(builder.gep(data, [index]), _VECTOR_TYPE.as_pointer()) for index in arguments[1:]]
        total, left, right = (builder.load(pointer, typ=_VECTOR_TYPE, align=8) for pointer in pointers)
        builder.store(builder.fadd(total, builder.fmul(left, right)), pointers[0], align=8)

    return types.void(arena, types.int64, types.int64, types.int64), generate_code


@inner_kernel
def _sum_small(vm: VMState, step: Instruction) -> None:
    """Use one flat loop for the two innermost axes: nested loops this short would be dominated by their overhead."""
    first, end = step.first_axis + 2, step.first_fixed
    inner, out_inner, a_inner, b_inner = get_axis(vm, step, 0)
    outer, out_outer, a_outer, b_outer = get_axis(vm, step, 1)
    arena, has_next, out, a, b = vm.arena, True, step.out, step.a, step.b
    while has_next:
        out_index, a_index, b_index, remaining = out, a, b, inner
        for _ in range(inner * outer):
            arena[u64(out_index)] += arena[u64(a_index)] * arena[u64(b_index)]
            remaining -= 1
            wraps = remaining == 0
            out_index += out_outer - (inner - 1) * out_inner if wraps else out_inner
            a_index += a_outer - (inner - 1) * a_inner if wraps else a_inner
            b_index += b_outer - (inner - 1) * b_inner if wraps else b_inner
            remaining = inner if wraps else remaining
        has_next, out, a, b = advance_offsets(vm.axes, first, end, vm.scratch, out, a, b)


@inner_kernel
def _sum_lanes(vm: VMState, step: Instruction) -> None:
    first, end = step.first_axis + 1, step.first_fixed
    run, out_stride, a_stride, b_stride = get_axis(vm, step, 0)
    arena, lanes, has_next, out, a, b = vm.arena, vm.lanes, True, step.out, step.a, step.b
    while has_next:
        for j in range(run):
            out_index, lane = (out + j * out_stride) * lanes, 0
            a_index, b_index = (a + j * a_stride) * lanes, (b + j * b_stride) * lanes
            while lane + 4 <= lanes:
                _multiply_add_four(arena, out_index + lane, a_index + lane, b_index + lane)
                lane += 4
            for k in range(lanes & 3):
                arena[u64(out_index + lane + k)] += arena[u64(a_index + lane + k)] * arena[u64(b_index + lane + k)]
        has_next, out, a, b = advance_offsets(vm.axes, first, end, vm.scratch, out, a, b)


@vector_kernel
def _sum_runs(vm: VMState, step: Instruction) -> None:
    """Handle a step whose innermost axis is long. That axis is contiguous in every table that has it."""
    first, end = step.first_axis + 1, step.first_fixed
    run, out_stride, a_stride, b_stride = get_axis(vm, step, 0)
    arena, has_next, out, a, b = vm.arena, True, step.out, step.a, step.b
    while has_next:
        left, right = (a, b) if a_stride else (b, a)
        scale = arena[u64(right)]
        if a_stride and b_stride and out_stride:
            for j in range(run):
                arena[u64(out + j)] += arena[u64(left + j)] * arena[u64(right + j)]
        elif a_stride and b_stride:
            total = 0.0
            for j in range(run):
                total += arena[u64(left + j)] * arena[u64(right + j)]
            arena[u64(out)] += total
        elif scale == 0:
            pass
        elif not out_stride:
            total = 0.0
            for j in range(run):
                total += arena[u64(left + j)]
            arena[u64(out)] += total * scale
        elif a_stride or b_stride:
            for j in range(run):
                arena[u64(out + j)] += arena[u64(left + j)] * scale
        else:
            scale *= arena[u64(left)]
            for j in range(run):
                arena[u64(out + j)] += scale
        has_next, out, a, b = advance_offsets(vm.axes, first, end, vm.scratch, out, a, b)


@inner_kernel
def _tabulate_offsets(axes: IntArray, first: int, end: int, scratch: IntArray, fixed_operand: int) -> tuple[int, int]:
    """Write to `scratch` the offsets in a block of axes that `fixed_operand` lacks, and the remaining outer axes.

    Return the number of cells in the block, and the row of `scratch` at which the outer axes end.
    """
    block_size, outer_end = 1, OUTER_AXES
    for column in range(4):
        scratch[OFFSETS, column] = 0
    for axis in range(first, end):
        length, inner_length = axes[axis, LENGTH], 1
        if fixed_operand == _NO_FIXED_OPERAND or axes[axis, fixed_operand] == 0:
            inner_length = min(length, _MAX_BLOCK_CELLS // block_size)
            while length % inner_length:
                inner_length -= 1
        for row in range(OFFSETS + block_size, OFFSETS + block_size * inner_length):
            for column in range(1, 4):
                scratch[u64(row), column] = scratch[u64(row - block_size), column] + axes[u64(axis), column]
        block_size *= inner_length
        if inner_length < length:
            scratch[outer_end, LENGTH] = length // inner_length
            for column in range(1, 4):
                scratch[outer_end, column] = axes[axis, column] * inner_length
            outer_end += 1
    return block_size, outer_end


@vector_kernel
def _sum_blocks(vm: VMState, step: Instruction) -> None:
    """Handle short axes with a table of offsets. An operand that is constant within a block lets zeros be skipped."""
    arena, axes, scratch = vm.arena, vm.axes, vm.scratch
    out_repeats = a_repeats = b_repeats = 1
    for axis in range(step.first_axis, step.first_fixed):
        out_repeats *= 1 if axes[axis, OUT_STRIDE] else axes[axis, LENGTH]
        a_repeats *= 1 if axes[axis, A_STRIDE] else axes[axis, LENGTH]
        b_repeats *= 1 if axes[axis, B_STRIDE] else axes[axis, LENGTH]
    fixed_operand = A_STRIDE if a_repeats > b_repeats else B_STRIDE
    if max(a_repeats, b_repeats) < min(out_repeats, _LONG_RUN):
        fixed_operand = OUT_STRIDE
    if max(out_repeats, a_repeats, b_repeats) < 6:
        fixed_operand = _NO_FIXED_OPERAND
    block_size, outer_end = _tabulate_offsets(axes, step.first_axis, step.first_fixed, scratch, fixed_operand)
    has_next, out, a, b = True, step.out, step.a, step.b
    while has_next:
        scale = arena[u64(a if fixed_operand == A_STRIDE else b)]
        if fixed_operand == _NO_FIXED_OPERAND:
            for row in range(OFFSETS, OFFSETS + block_size):
                product = arena[u64(a + scratch[u64(row), A_STRIDE])] * arena[u64(b + scratch[u64(row), B_STRIDE])]
                arena[u64(out + scratch[u64(row), OUT_STRIDE])] += product
        elif fixed_operand == OUT_STRIDE:
            total = 0.0
            for row in range(OFFSETS, OFFSETS + block_size):
                total += arena[u64(a + scratch[u64(row), A_STRIDE])] * arena[u64(b + scratch[u64(row), B_STRIDE])]
            arena[u64(out)] += total
        elif scale != 0:
            source, column = (b, u64(B_STRIDE)) if fixed_operand == A_STRIDE else (a, u64(A_STRIDE))
            for row in range(OFFSETS, OFFSETS + block_size):
                product = arena[u64(source + scratch[u64(row), column])] * scale
                arena[u64(out + scratch[u64(row), OUT_STRIDE])] += product
        has_next, out, a, b = advance_offsets(scratch, OUTER_AXES, outer_end, scratch, out, a, b)


@inner_kernel
def _reduce_max_or_log_sum(vm: VMState, step: Instruction, maximise: bool, lanes: int) -> None:
    first, end = step.first_axis + 1, step.first_fixed
    run, out_stride, a_stride, b_stride = get_axis(vm, step, 0)
    arena, has_next, out, a, b = vm.arena, True, step.out, step.a, step.b
    while has_next:
        for j in range(run):
            out_index = (out + j * out_stride) * lanes
            a_index, b_index = (a + j * a_stride) * lanes, (b + j * b_stride) * lanes
            for lane in range(lanes):
                cell, left, right = u64(out_index + lane), arena[u64(a_index + lane)], arena[u64(b_index + lane)]
                if maximise:
                    arena[cell] = max(arena[cell], left + right if vm.log_space else left * right)
                else:
                    arena[cell] = log_add_exp(arena[cell], left + right)
        has_next, out, a, b = advance_offsets(vm.axes, first, end, vm.scratch, out, a, b)


@inner_kernel
def contract_step(vm: VMState, step: Instruction) -> None:
    """Run a `SUM` or `MAX` step."""
    lanes, zero = vm.lanes, -np.inf if vm.log_space else 0.0
    for cell in range(step.out * lanes, (step.out + step.out_cells) * lanes):
        vm.arena[u64(cell)] = zero
    # A sum of one term equals its maximum, which is much faster in log space.
    maximise = step.opcode == Opcode.MAX or (vm.log_space and step.work == step.out_cells)
    if maximise and lanes == 1:  # With the constant 1, the loop over lanes compiles away.
        _reduce_max_or_log_sum(vm, step, True, 1)
    elif maximise:
        _reduce_max_or_log_sum(vm, step, True, lanes)
    elif vm.log_space:
        _reduce_max_or_log_sum(vm, step, False, lanes)
    elif lanes > 1:
        _sum_lanes(vm, step)
    elif get_axis(vm, step, 0)[0] >= _LONG_RUN:
        _sum_runs(vm, step)
    elif step.work <= _SMALL_STEP_WORK:
        _sum_small(vm, step)
    else:
        _sum_blocks(vm, step)

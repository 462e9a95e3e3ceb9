"""Appending steps to a program, with their strides and their offsets in the arena.

A tensor is a node's value, a node's gradient, the constant one, or an output before it is stored in the result.
"""

from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import CodeArray, IntArray
from bayeswatch.engine.instructions import A_STRIDE, B_STRIDE, LENGTH, ONE_CELL, OUT_STRIDE, Instruction, Opcode
from bayeswatch.engine.planning.contraction_tree import TreeNode
from bayeswatch.engine.planning.elimination import NONE
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.jit import inner_kernel, kernel

# Indices into `ProgramBuilder.counters`. The heads of the free lists, one per size class, start at _FREE_LISTS.
STEP_COUNT, AXIS_COUNT, ARENA_SIZE, _OUTPUT_COUNT, _FREE_LISTS = range(5)
_SIZE_CLASSES = 112


@record_dtype
class _Tensor:
    """A table in the arena, over the variables `members[start:stop]`."""

    start: int
    stop: int
    cells: int
    offset: int
    next_free: int
    """One more than the index of the next tensor in its free list, or 0 at the end."""


class ProgramBuilder(NamedTuple):
    layout: RecordArray
    scopes: IntArray
    members: CodeArray
    steps: RecordArray
    axes: IntArray
    counters: IntArray
    tensors: RecordArray
    """The nodes' values, then their gradients, `one` and the outputs."""
    one: int
    table_strides: IntArray
    """Scratch, per variable."""


@kernel
def create_builder(layout: RecordArray, scopes: IntArray, nodes: RecordArray, members: CodeArray) -> ProgramBuilder:
    """Return a builder with enough capacity for any program over these `nodes`."""
    one, variable_count, max_width, member_count = 2 * len(nodes), len(layout), 1, 0
    tensors = np.zeros(one + 1 + variable_count, _Tensor)
    tensors[one].cells = 1
    for index in range(len(nodes)):
        node = nodes[index]
        max_width, member_count = max(max_width, node.stop - node.start), node.stop
        for tensor in (index, len(nodes) + index):
            tensors[tensor].start, tensors[tensor].stop, tensors[tensor].cells = node.retained, node.stop, node.cells
    steps = np.empty(4 * len(nodes) + 2 * variable_count, Instruction)
    axes = np.empty((3 * member_count + 2 * len(scopes) + (max_width + 1) * variable_count, 4), np.int64)
    counters, table_strides = np.zeros(_FREE_LISTS + _SIZE_CLASSES, np.int64), np.zeros(variable_count, np.int64)
    counters[ARENA_SIZE] = ONE_CELL + 1
    return ProgramBuilder(layout, scopes, members, steps, axes, counters, tensors, one, table_strides)


@inner_kernel
def create_output(builder: ProgramBuilder, first: int, end: int) -> int:
    """Return a new tensor over `members[first:end]`. Each output needs its own, because the free lists link tensors."""
    builder.counters[_OUTPUT_COUNT] += 1
    output: int = builder.one + builder.counters[_OUTPUT_COUNT]
    tensor = builder.tensors[output]
    tensor.start, tensor.stop, tensor.cells = first, end, 1
    for index in range(first, end):
        tensor.cells *= builder.layout[builder.members[index]].cardinality
    return output


@inner_kernel
def _get_size_class(cells: int) -> tuple[int, int]:
    """Return the counter that heads the free list for this many `cells`, and the capacity of each block in it."""
    size_class, capacity = 0, 2
    while capacity < cells:
        size_class += 1
        capacity += (capacity + 1) >> 1
    return _FREE_LISTS + size_class, capacity


@inner_kernel
def allocate_tensor(builder: ProgramBuilder, index: int) -> None:
    """Give a tensor a block of the arena, from a free list if possible."""
    counters, tensor = builder.counters, builder.tensors[index]
    free_list, capacity = _get_size_class(tensor.cells)
    if counters[free_list]:
        released = builder.tensors[counters[free_list] - 1]
        tensor.offset, counters[free_list] = released.offset, released.next_free
    else:
        tensor.offset = counters[ARENA_SIZE]
        counters[ARENA_SIZE] += capacity


@inner_kernel
def release_tensor(builder: ProgramBuilder, index: int) -> None:
    """Return a tensor's block to its free list."""
    tensor = builder.tensors[index]
    if tensor.offset != ONE_CELL:
        free_list = _get_size_class(tensor.cells)[0]
        tensor.next_free, builder.counters[free_list] = builder.counters[free_list], index + 1


@inner_kernel
def add_step(builder: ProgramBuilder, opcode: Opcode, out: int, a: int, b: int) -> int:
    """Append a step that has no axes yet, and return its index."""
    index: int = builder.counters[STEP_COUNT]
    step, tensors = builder.steps[index], builder.tensors
    builder.counters[STEP_COUNT] += 1
    step.opcode, step.out_cells, step.work = opcode, tensors[out].cells, 1
    step.out, step.a, step.b = tensors[out].offset, tensors[a].offset, tensors[b].offset
    step.first_axis = step.first_fixed = step.end_axis = builder.counters[AXIS_COUNT]
    return index


@inner_kernel
def _append_axis(builder: ProgramBuilder, step: Instruction, length: int, out: int, a: int, b: int) -> None:
    axes, row = builder.axes, builder.counters[AXIS_COUNT]
    axes[row, LENGTH], axes[row, OUT_STRIDE], axes[row, A_STRIDE], axes[row, B_STRIDE] = length, out, a, b
    step.end_axis = builder.counters[AXIS_COUNT] = row + 1


@inner_kernel
def _add_free_axis(builder: ProgramBuilder, step: Instruction, length: int, out: int, a: int, b: int) -> None:
    """Give `step` another axis with these strides, or lengthen its outermost axis if the new one continues it."""
    axes, row = builder.axes, step.end_axis - 1
    step.work *= length
    if row >= step.first_axis:
        run = axes[row, LENGTH]
        if (out == run * axes[row, OUT_STRIDE]) & (a == run * axes[row, A_STRIDE]) & (b == run * axes[row, B_STRIDE]):
            axes[row, LENGTH] *= length
            return
    _append_axis(builder, step, length, out, a, b)
    step.first_fixed = step.end_axis


@inner_kernel
def _scan_axis(builder: ProgramBuilder, tensor: int, variable: int, cursor: int, stride: int) -> tuple[int, int, int]:
    """Scan a tensor's variables from the innermost. Return the stride of `variable`, and the next cursor and stride."""
    present = (cursor >= builder.tensors[tensor].start) & (builder.members[max(cursor, 0)] == variable)
    return stride * present, cursor - present, stride * builder.layout[variable].cardinality if present else stride


@inner_kernel
def add_product(builder: ProgramBuilder, opcode: Opcode, first: int, end: int, out: int, a: int, b: int) -> None:
    """Append a `SUM` or `MAX` step that loops over `members[first:end]`."""
    allocate_tensor(builder, out)
    step, tensors = builder.steps[add_step(builder, opcode, out, a, b)], builder.tensors
    out_cursor, a_cursor, b_cursor = tensors[out].stop - 1, tensors[a].stop - 1, tensors[b].stop - 1
    out_next = a_next = b_next = 1
    for index in range(end - 1, first - 1, -1):
        variable = builder.members[index]
        out_stride, out_cursor, out_next = _scan_axis(builder, out, variable, out_cursor, out_next)
        a_stride, a_cursor, a_next = _scan_axis(builder, a, variable, a_cursor, a_next)
        b_stride, b_cursor, b_next = _scan_axis(builder, b, variable, b_cursor, b_next)
        _add_free_axis(builder, step, builder.layout[variable].cardinality, out_stride, a_stride, b_stride)


@inner_kernel
def add_transfer(builder: ProgramBuilder, opcode: Opcode, tensor: int, owner: int, is_family: bool) -> None:
    """Append a load or store. The array outside the arena is laid out as the CPT of `owner`, or else as its states."""
    layout, scopes, table_strides = builder.layout, builder.scopes, builder.table_strides
    step, cpd = builder.steps[add_step(builder, opcode, tensor, tensor, tensor)], layout[owner]
    step.a, step.b = cpd.value_start, cpd.state_offset
    step.variable, step.cardinality, step.variable_stride = owner, cpd.cardinality, 0
    first, stride = cpd.scope_start if is_family else cpd.scope_end - 1, 1
    for entry in range(cpd.scope_end - 1, first - 1, -1):
        table_strides[scopes[entry]] = stride
        stride *= layout[scopes[entry]].cardinality
    stride = 1
    for index in range(builder.tensors[tensor].stop - 1, builder.tensors[tensor].start - 1, -1):
        variable = builder.members[index]
        if variable == owner:
            step.variable_stride = stride
        _add_free_axis(builder, step, layout[variable].cardinality, stride, table_strides[variable], 0)
        table_strides[variable] = 0
        stride *= layout[variable].cardinality
    # The variables that the tensor lacks have hard evidence, and become fixed axes.
    for entry in range(first, cpd.scope_end):
        if table_strides[scopes[entry]] and layout[scopes[entry]].cardinality > 1:
            _append_axis(builder, step, scopes[entry], 0, table_strides[scopes[entry]], 0)


@inner_kernel
def add_traceback(builder: ProgramBuilder, node: TreeNode, node_index: int) -> None:
    """Append a step that chooses the states of the variables that `node` eliminates, given those that it retains."""
    a, b = node.left, builder.one if node.right == NONE else node.right
    step = builder.steps[add_step(builder, Opcode.TRACE, node_index, a, b)]
    for is_fixed in range(2):
        a_cursor, b_cursor = builder.tensors[a].stop - 1, builder.tensors[b].stop - 1
        a_next = b_next = 1
        step.first_fixed = step.end_axis
        for index in range(node.stop - 1, node.start - 1, -1):
            variable = builder.members[index]
            a_stride, a_cursor, a_next = _scan_axis(builder, a, variable, a_cursor, a_next)
            b_stride, b_cursor, b_next = _scan_axis(builder, b, variable, b_cursor, b_next)
            if is_fixed == (index >= node.retained):
                length = variable if is_fixed else builder.layout[variable].cardinality
                _append_axis(builder, step, length, variable, a_stride, b_stride)

"""Generating a program from a contraction tree: the forward steps, and the backward steps that the outputs need.

In every table, the axes run from the variable that is eliminated first to the one that is eliminated last. Adjacent
axes then merge into long contiguous runs, and no step needs a transposition.
"""

from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import CodeArray, IntArray
from bayeswatch.engine.factor_tables import FAMILY, GRADIENT, HARD_EVIDENCE, MARGINAL, FlagArray
from bayeswatch.engine.instructions import Opcode
from bayeswatch.engine.planning.contraction_tree import TreeNode
from bayeswatch.engine.planning.elimination import NONE
from bayeswatch.engine.planning.program_builder import (
    ARENA_SIZE,
    AXIS_COUNT,
    STEP_COUNT,
    ProgramBuilder,
    add_product,
    add_step,
    add_traceback,
    add_transfer,
    allocate_tensor,
    create_builder,
    create_output,
    release_tensor,
)
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.jit import inner_kernel, kernel


@record_dtype
class _NodeNeeds:
    gradient: int
    value: int
    first_marginal: int
    """The first of the linked list of variables whose marginals come from the node."""


@record_dtype
class _MarginalSource:
    eliminating_node: int
    node: int
    """The smallest node that has the variable and whose gradient is needed anyway."""
    next_marginal: int


class _BackwardPlan(NamedTuple):
    needs: RecordArray
    """Per tree node."""
    sources: RecordArray
    """Per variable."""


@inner_kernel
def _require_gradient(nodes: RecordArray, needs: RecordArray, node: int) -> None:
    while node != NONE and not needs[node].gradient:
        needs[node].gradient, node = 1, nodes[node].parent


@inner_kernel
def _has_variable(node: TreeNode, members: CodeArray, variable: int) -> bool:
    for index in range(node.retained, node.stop):  # noqa: SIM110
        if members[index] == variable:
            return True
    return False


@inner_kernel
def _add_source(nodes: RecordArray, members: CodeArray, backward: _BackwardPlan, variable: int) -> int:
    """Choose the source of a marginal that no needed gradient has: the eliminating node, or its smaller operand."""
    source: int = backward.sources[variable].eliminating_node
    left, right = nodes[source].left, nodes[source].right
    backward.needs[left].value = 1
    if right != NONE:
        avoids_left = nodes[right].cells < nodes[left].cells or not _has_variable(nodes[left], members, variable)
        source = right if avoids_left and _has_variable(nodes[right], members, variable) else left
        _require_gradient(nodes, backward.needs, source)
    return source


@inner_kernel
def _choose_sources(nodes: RecordArray, members: CodeArray, backward: _BackwardPlan, flags: FlagArray) -> None:
    """A marginal is a tensor times its gradient, so take the smallest tensor whose gradient is needed anyway."""
    needs, sources = backward
    for node in range(len(nodes)):
        if needs[node].gradient:
            for index in range(nodes[node].retained, nodes[node].stop):
                source = sources[members[index]]
                if source.node == NONE or nodes[node].cells < nodes[source.node].cells:
                    source.node = node
    for variable in range(len(flags)):
        source = sources[variable]
        if flags[variable] & MARGINAL and source.eliminating_node != NONE:
            need = needs[_add_source(nodes, members, backward, variable) if source.node == NONE else source.node]
            need.value, source.next_marginal, need.first_marginal = 1, need.first_marginal, variable


@kernel
def _plan_backward_pass(nodes: RecordArray, members: CodeArray, flags: FlagArray) -> _BackwardPlan:
    """Return which gradients and values the outputs in `flags` need, and the tensor that gives each marginal."""
    needs, sources = np.zeros(len(nodes), _NodeNeeds), np.zeros(len(flags), _MarginalSource)
    for variable in range(len(flags)):
        sources[variable].eliminating_node = sources[variable].node = NONE
    for node in range(len(nodes)):
        needs[node].first_marginal = NONE
        for index in range(nodes[node].start, nodes[node].retained):
            sources[members[index]].eliminating_node = node
    for node in range(len(nodes)):
        owner = nodes[node].owner
        if owner != NONE and flags[owner] & (FAMILY | GRADIENT):
            _require_gradient(nodes, needs, node)
            needs[node].value = 1
        elif owner != NONE and flags[owner] & MARGINAL:
            _require_gradient(nodes, needs, sources[owner].eliminating_node)
    backward = _BackwardPlan(needs, sources)
    _choose_sources(nodes, members, backward, flags)
    for node in range(len(nodes)):
        left, right = nodes[node].left, nodes[node].right
        if nodes[node].owner == NONE and right != NONE:
            needs[left].value |= needs[right].gradient
            needs[right].value |= needs[left].gradient
    return backward


@inner_kernel
def _sort_axes(nodes: RecordArray, members: CodeArray, ranks: IntArray) -> None:
    """Sort each node's retained variables into elimination order, by insertion. `ranks` is scratch."""
    rank = 0
    for node in nodes:
        for index in range(node.start, node.retained):
            ranks[members[index]] = rank = rank + 1
    for node in nodes:
        for index in range(node.retained + 1, node.stop):
            variable = members[index]
            while index > node.retained and ranks[members[index - 1]] > ranks[variable]:
                members[index] = members[index - 1]
                index -= 1
            members[index] = variable


@inner_kernel
def _emit_load(builder: ProgramBuilder, nodes: RecordArray, node: int) -> None:
    """Load the CPT of `node`, if it is a leaf."""
    if node != NONE and nodes[node].owner != NONE:
        allocate_tensor(builder, node)
        add_transfer(builder, Opcode.LOAD, node, nodes[node].owner, True)


@inner_kernel
def _emit_forward_pass(builder: ProgramBuilder, nodes: RecordArray, needs: RecordArray, keeps_values: bool) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        if node.owner == NONE:
            for child in (node.left, node.right):
                _emit_load(builder, nodes, child)
            opcode = Opcode.MAX if node.maximises else Opcode.SUM
            right = builder.one if node.right == NONE else node.right
            add_product(builder, opcode, node.start, node.stop, index, node.left, right)
            for child in (node.left, node.right):
                if child != NONE and not needs[child].value and not keeps_values:
                    release_tensor(builder, child)
        if node.parent == NONE:
            _emit_load(builder, nodes, index)
            add_step(builder, Opcode.ROOT, builder.one, index, builder.one)
            if not needs[index].value:
                release_tensor(builder, index)


@inner_kernel
def _create_variable_output(builder: ProgramBuilder, first: int, end: int, variable: int) -> int:
    """Return a new tensor over `variable`, which has one cell if `variable` is not in `members[first:end]`."""
    while first < end and builder.members[first] != variable:
        first += 1
    return create_output(builder, first, min(first + 1, end))


@inner_kernel
def _emit_marginals(builder: ProgramBuilder, nodes: RecordArray, backward: _BackwardPlan, index: int) -> None:
    node, variable = nodes[index], backward.needs[index].first_marginal
    while variable != NONE:
        source = backward.sources[variable]
        first, value = (node.start, node.left) if source.eliminating_node == index else (node.retained, index)
        output = _create_variable_output(builder, first, node.stop, variable)
        add_product(builder, Opcode.SUM, first, node.stop, output, len(nodes) + index, value)
        add_transfer(builder, Opcode.STORE, output, variable, False)
        release_tensor(builder, output)
        variable = source.next_marginal


@inner_kernel
def _emit_leaf_output(builder: ProgramBuilder, nodes: RecordArray, leaf: int, flags: int) -> None:
    """Emit the output that `FAMILY` or `GRADIENT` requests."""
    first, end, owner, is_family = nodes[leaf].start, nodes[leaf].stop, nodes[leaf].owner, flags & FAMILY != 0
    output = create_output(builder, first, end) if is_family else _create_variable_output(builder, first, end, owner)
    # An intervention replaces the variable's CPT by a table of ones for the chosen state.
    value, opcode = (builder.one, Opcode.STORE_LOG) if flags & GRADIENT else (leaf, Opcode.STORE)
    add_product(builder, Opcode.SUM, first, end, output, len(nodes) + leaf, value)
    add_transfer(builder, opcode, output, owner, is_family)
    release_tensor(builder, output)


@inner_kernel
def _emit_backward_pass(
    builder: ProgramBuilder, nodes: RecordArray, backward: _BackwardPlan, flags: FlagArray, stack: IntArray
) -> None:
    """Traverse depth first, so that few gradients are live at once. A node's gradient is tensor `len(nodes) + node`."""
    needs, gradients, depth = backward.needs, len(nodes), 0
    for index in range(len(nodes)):
        if nodes[index].parent == NONE and needs[index].gradient:
            stack[depth], depth = index, depth + 1
    while depth:
        index, depth = stack[depth - 1], depth - 1
        node, gradient = nodes[index], gradients + index
        _emit_marginals(builder, nodes, backward, index)
        if node.owner == NONE:
            for child, sibling in ((node.left, node.right), (node.right, node.left)):
                if child != NONE and needs[child].gradient:
                    factor = builder.one if sibling == NONE else sibling
                    add_product(builder, Opcode.SUM, node.start, node.stop, gradients + child, gradient, factor)
                    stack[depth], depth = child, depth + 1
            for child in (node.left, node.right):
                if child != NONE and needs[child].value and not needs[child].gradient:
                    release_tensor(builder, child)
        elif flags[node.owner] & (FAMILY | GRADIENT):
            _emit_leaf_output(builder, nodes, index, flags[node.owner])
        release_tensor(builder, gradient)
        if needs[index].value:
            release_tensor(builder, index)


@inner_kernel
def _emit_traceback(builder: ProgramBuilder, nodes: RecordArray) -> None:
    """Emit a step, from the roots down, for each node that maximises, or for every node if none does."""
    maximises = 0
    for node in nodes:
        maximises |= node.maximises
    for index in range(len(nodes) - 1, -1, -1):
        if nodes[index].start < nodes[index].retained and nodes[index].maximises == maximises:
            add_traceback(builder, nodes[index], index)


@kernel
def emit_program(
    layout: RecordArray, scopes: IntArray, flags: FlagArray, nodes: RecordArray, members: CodeArray, traceback: bool
) -> tuple[RecordArray, IntArray, int, int, float]:
    """Return the steps, their axes, the number of steps before the traceback, the arena's size and the work."""
    _sort_axes(nodes, members, np.zeros(len(flags), np.int64))
    builder, backward = create_builder(layout, scopes, nodes, members), _plan_backward_pass(nodes, members, flags)
    _emit_forward_pass(builder, nodes, backward.needs, traceback)
    _emit_backward_pass(builder, nodes, backward, flags, np.empty(len(nodes), np.int64))
    for variable in range(len(flags)):
        if flags[variable] & MARGINAL and (flags[variable] & HARD_EVIDENCE or layout[variable].cardinality == 1):
            add_transfer(builder, Opcode.STORE, builder.one, variable, False)
    counters, step_count, work = builder.counters, builder.counters[STEP_COUNT], 0.0
    if traceback:
        _emit_traceback(builder, nodes)
    steps = builder.steps[: counters[STEP_COUNT]].copy()
    for step in steps:
        work += step.work
    return steps, builder.axes[: counters[AXIS_COUNT]].copy(), step_count, counters[ARENA_SIZE], work

"""Steps that are large enough to run outside the interpreter: matrix products in BLAS, and others across threads."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.instructions import A_STRIDE, B_STRIDE, LENGTH, OUT_STRIDE, Opcode
from bayeswatch.engine.records import RecordArray
from bayeswatch.engine.thread_pool import run_parallel

LARGE_STEP_WORK = 2**17
_PARALLEL_STEP_WORK = 2**19
_MAX_CHUNK_WORK = 2**24

# In multiplications by the interpreter: copying one cell into matrix layout, and one BLAS call.
_COPY_COST = 3
_CALL_COST = 400

_OPERANDS = frozendict({OUT_STRIDE: "out", A_STRIDE: "a", B_STRIDE: "b"})
"""For each column of strides, the field of a step that has the operand's offset."""

type Axes = list[list[int]]


class MatrixShape(NamedTuple):
    """A step's axes by their role in a batched matrix product, outermost first."""

    batch: Axes
    rows: Axes
    columns: Axes
    summed: Axes


class LargeStep(NamedTuple):
    step_index: int
    matrix_shape: MatrixShape | None
    """None if the step is split across threads instead."""
    copied_cells: int


def find_large_steps(steps: RecordArray, axes: IntArray) -> list[LargeStep]:
    """Return the products that BLAS or several threads would compute faster than the interpreter."""
    large_steps = []
    for index in np.flatnonzero(steps["work"] >= LARGE_STEP_WORK).tolist():
        opcode, work, first, end = steps[index][["opcode", "work", "first_axis", "first_fixed"]].item()
        if opcode not in (Opcode.SUM, Opcode.MAX):
            continue
        groups: dict[tuple[bool, ...], Axes] = {}
        for axis in axes[first:end][::-1].tolist():
            groups.setdefault((axis[OUT_STRIDE] > 0, axis[A_STRIDE] > 0, axis[B_STRIDE] > 0), []).append(axis)
        kinds = [(True, True, True), (True, True, False), (True, False, True), (False, True, True)]
        shape = MatrixShape(*(groups.pop(kind, []) for kind in kinds))
        batch, rows, columns, summed = map(_count_cells, shape)
        copied_cells = batch * (rows * summed + summed * columns + rows * columns)
        if opcode == Opcode.SUM and not groups and _COPY_COST * copied_cells + _CALL_COST * batch < 0.8 * work:
            large_steps.append(LargeStep(index, shape, copied_cells))
        elif work >= _PARALLEL_STEP_WORK:
            large_steps.append(LargeStep(index, None, 0))
    return large_steps


def multiply_matrices(step: np.void, shape: MatrixShape, arena: FloatArray) -> None:
    """Run a `SUM` step as a batched matrix product."""

    def view_operand(column: int, first: Axes, second: Axes) -> FloatArray:
        axes = shape.batch + first + second
        lengths, strides = [axis[LENGTH] for axis in axes], [8 * axis[column] for axis in axes]
        return np.ndarray(lengths, np.float64, arena, 8 * int(step[_OPERANDS[column]]), strides)

    def to_matrices(column: int, first: Axes, second: Axes) -> FloatArray:
        # BLAS transposes at no cost, so copy in whichever order is nearer to the table's layout.
        is_transposed = bool(first and second and first[-1][column] < second[-1][column])
        outer, inner = (second, first) if is_transposed else (first, second)
        table = np.ascontiguousarray(view_operand(column, outer, inner))
        table = table.reshape(-1, _count_cells(outer), _count_cells(inner))
        return table.mT if is_transposed else table

    _, rows, columns, summed = shape
    left, right = to_matrices(A_STRIDE, rows, summed), to_matrices(B_STRIDE, summed, columns)
    if rows and columns and rows[-1][OUT_STRIDE] < columns[-1][OUT_STRIDE]:
        left, right, rows, columns = right.mT, left.mT, columns, rows
    out = view_operand(OUT_STRIDE, rows, columns)
    if out.flags.c_contiguous:
        np.matmul(left, right, out=out.reshape(-1, _count_cells(rows), _count_cells(columns)))
    else:
        out[...] = np.matmul(left, right).reshape(out.shape)


def run_in_chunks(step: RecordArray, axes: IntArray, run: Callable[[RecordArray, IntArray], object]) -> None:
    """Run the only element of `step` in parallel chunks, each of which writes a separate range of the output."""
    step, axes = step.copy(), axes[step[0]["first_axis"] : step[0]["first_fixed"]]
    step["first_axis"], step["first_fixed"], step["end_axis"] = 0, len(axes), len(axes)
    run_parallel(lambda chunk: run(*chunk), _split_step(step, axes, min(step[0]["work"] // 2, _MAX_CHUNK_WORK)))


def _split_step(step: RecordArray, axes: IntArray, max_work: int) -> Iterator[tuple[RecordArray, IntArray]]:
    """Halve the outermost axis of the output recursively."""
    strides = np.where(axes[:, LENGTH] > 1, axes[:, OUT_STRIDE], 0)
    outermost = int(np.argmax(strides))
    # Shortening the innermost axis would cost more than it gains.
    if step[0]["work"] <= max_work or not strides[outermost] or (outermost == 0 and axes[0, LENGTH] < 64):
        yield step, axes
        return
    length = int(axes[outermost, LENGTH])
    for start, count in ((0, length // 2), (length // 2, length - length // 2)):
        chunk, chunk_axes = step.copy(), axes.copy()
        chunk_axes[outermost, LENGTH] = count
        for column, operand in _OPERANDS.items():
            chunk[operand] += start * axes[outermost, column]
        for size in ("out_cells", "work"):
            chunk[size] = step[size] // length * count
        yield from _split_step(chunk, chunk_axes, max_work)


def _count_cells(axes: Axes) -> int:
    return math.prod(axis[LENGTH] for axis in axes)

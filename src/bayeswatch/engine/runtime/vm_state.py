"""The interpreter's state, and iteration over the axes of a step.

With several lanes, each cell of the arena is a run of one value per case, so every innermost loop vectorises. Indices
are cast to `u64`, which removes Numba's check for negative indices.
"""

from typing import NamedTuple

from numpy import uint64 as u64

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.instructions import A_STRIDE, B_STRIDE, LENGTH, OUT_STRIDE, Instruction
from bayeswatch.jit import inner_kernel

MAX_LANES = 256
# `scratch` has four columns. Its rows are the counters of `advance_offsets`; from OUTER_AXES on, the axes outside a
# block; and from OFFSETS on, an offset per lane or per cell of a block.
OUTER_AXES, OFFSETS = 64, 128


class VMState(NamedTuple):
    axes: IntArray
    arena: FloatArray
    scratch: IntArray
    case: int
    """The case in the first lane."""
    lanes: int
    log_space: bool


@inner_kernel
def get_axis(vm: VMState, step: Instruction, depth: int) -> tuple[int, int, int, int]:
    """Return the length and strides of a free axis, counted from the innermost. A missing axis has one cell."""
    if step.first_axis + depth >= step.first_fixed:
        return 1, 0, 0, 0
    axes, row = vm.axes, u64(step.first_axis + depth)
    return axes[row, LENGTH], axes[row, OUT_STRIDE], axes[row, A_STRIDE], axes[row, B_STRIDE]


@inner_kernel
def advance_offsets(
    axes: IntArray, first: int, end: int, scratch: IntArray, out: int, a: int, b: int
) -> tuple[bool, int, int, int]:
    """Advance three offsets to the next cell of `axes[first:end]`.

    After the last cell, the first result is False and the counters in `scratch` are zero again.
    """
    for axis in range(first, end):
        row, counter = u64(axis), u64(axis - first)
        count = scratch[counter, 0]
        if count + 1 < axes[row, LENGTH]:
            scratch[counter, 0] = count + 1
            return True, out + axes[row, OUT_STRIDE], a + axes[row, A_STRIDE], b + axes[row, B_STRIDE]
        scratch[counter, 0] = 0
        out -= count * axes[row, OUT_STRIDE]
        a -= count * axes[row, A_STRIDE]
        b -= count * axes[row, B_STRIDE]
    return False, out, a, b

"""The format of a program: an array of steps, each with a range of rows in an array of axes.

Every table that a step reads or writes is a strided view of one arena.
"""

from enum import IntEnum, auto

from bayeswatch.engine.records import record_dtype

ONE_CELL = 0
"""The arena cell that holds one. It replaces a missing operand and seeds the backward pass."""

# The columns of an axis. A fixed axis has its variable in LENGTH, and the axis of a TRACE has it in OUT_STRIDE.
LENGTH, OUT_STRIDE, A_STRIDE, B_STRIDE = range(4)

# The last two rows of a result: log P(evidence), and the log probability of its least probable connected component.
LOG_EVIDENCE = -1
MIN_ROOT_LOG = -2


class Opcode(IntEnum):
    LOAD = auto()
    """`arena[out]` is the table at `values[a:]`, sliced to the case and multiplied by the evidence on `variable`."""
    SUM = auto()
    """`arena[out]` is the sum of `arena[a] * arena[b]`."""
    MAX = auto()
    """`arena[out]` is the maximum of `arena[a] * arena[b]`."""
    ROOT = auto()
    """P(evidence) is multiplied by `arena[a]`."""
    STORE = auto()
    """The output for `variable` is `arena[out]`, normalised."""
    STORE_LOG = auto()
    """The output for `variable` is the log of `arena[out]`."""
    TRACE = auto()
    """Choose the free axes' states by `arena[a] * arena[b]`. These steps come last, and `trace_states` runs them."""


@record_dtype
class Instruction:
    """One step of a program.

    It loops over the free axes `axes[first_axis:first_fixed]`, innermost first. The fixed axes
    `axes[first_fixed:end_axis]` are variables with known states: each moves an offset by its stride times the state.
    """

    opcode: int
    out: int
    a: int
    b: int
    out_cells: int
    work: int
    """The number of multiplications."""
    first_axis: int
    first_fixed: int
    end_axis: int
    variable: int
    """For a load or store, the variable whose table it is. `b` is then its offset among all states."""
    variable_stride: int
    """The stride of `variable` in the arena, or 0 if it has no axis."""
    cardinality: int

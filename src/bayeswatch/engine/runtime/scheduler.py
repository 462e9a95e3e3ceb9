"""Running one program over many cases: its arena, its lanes and its threads."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.records import RecordArray
from bayeswatch.engine.runtime.blas_dispatch import LargeStep, multiply_matrices, run_in_chunks
from bayeswatch.engine.runtime.interpreter import run_steps
from bayeswatch.engine.runtime.vm_state import MAX_LANES
from bayeswatch.engine.thread_pool import run_parallel
from bayeswatch.progress import check_cancelled

MIN_LANES = 4
NO_CASE_TABLES: FloatArray = np.zeros((0, 0))

_MAX_CACHED_ARENA_CELLS = 2**23
_CACHE_LINE_CELLS = 8
_CACHE_CELLS = 2**18
_MAX_CELLS_WITH_LANES = 2**16
_TASK_WORK = 2e7
"""About 10 ms. Ctrl-C is noticed between tasks."""
_MIN_PARALLEL_WORK = 1e6

_local = threading.local()

type ArenaCallback = Callable[[FloatArray, int, int, bool], None]
"""Called with the arena, its first case, the number of lanes and whether it is in log space."""


@dataclass(slots=True)
class Program:
    """Steps that run once for each of the `pass_count` joint states of the `cutset`."""

    steps: RecordArray
    axes: IntArray
    traceback_steps: RecordArray
    arena_size: int
    work: float
    large_steps: list[LargeStep]
    cutset: list[int] = field(default_factory=list)
    pass_count: int = 1

    @property
    def memory_bytes(self) -> int:
        return 8 * (self.arena_size + max((step.copied_cells for step in self.large_steps), default=0))


class RunInputs(NamedTuple):
    """The input arrays of `run_steps`."""

    values: FloatArray
    codes: CodeArray
    """A row per variable and a column per case."""
    likelihoods: FloatArray
    """By state offset, the likelihoods of the variables whose code is `SOFT_CODE`."""
    output_offsets: IntArray
    """Per variable, the row of the result at which its output starts."""
    case_log_tables: FloatArray = NO_CASE_TABLES
    """A column per case, with the logs of the tables of `FactorTables.with_case_tables`. None is above zero."""

    def select_cases(self, cases: IntArray) -> RunInputs:
        """Return the inputs of these `cases`, as copies."""
        log_tables = self.case_log_tables.take(cases, axis=1) if len(self.case_log_tables) else NO_CASE_TABLES
        return self._replace(codes=self.codes.take(cases, axis=1), case_log_tables=log_tables)


def get_arena(cell_count: int) -> FloatArray:
    """Return an arena of at least `cell_count` cells.

    Each thread caches its arena, unless it is very large, because new pages cost more than the arithmetic on them.
    """
    arena: FloatArray | None = getattr(_local, "arena", None)
    if arena is None or len(arena) < cell_count:
        arena = np.empty(_CACHE_LINE_CELLS + max(cell_count, min(2 * cell_count, _MAX_CACHED_ARENA_CELLS)))
        # Vector loads are a quarter faster when the lanes start on a cache line.
        arena = arena[-arena.ctypes.data // arena.itemsize % _CACHE_LINE_CELLS :]
        if cell_count <= _MAX_CACHED_ARENA_CELLS:
            _local.arena = arena
    return arena


def release_arena() -> None:
    """Free the cached arena of a thread that will seldom run a large plan again."""
    _local.arena = None


def run_program(
    program: Program, inputs: RunInputs, result: FloatArray, log_space: bool, callback: ArenaCallback | None = None
) -> None:
    """Run `program` on every case, into `result`. `callback` is called after each batch of lanes."""
    case_count, size = inputs.codes.shape[1], program.arena_size
    max_arenas = max(1, limits.MEMORY_BUDGET // program.memory_bytes)
    lanes = min(case_count, max_arenas // limits.THREADS, max(16, min(MAX_LANES, _CACHE_CELLS // size) // 16 * 16))
    if lanes < MIN_LANES or size > _MAX_CELLS_WITH_LANES or program.large_steps:
        lanes = 1
    thread_count = min(max_arenas, limits.THREADS) if program.work * case_count >= _MIN_PARALLEL_WORK else 1
    batch_count = min(int(_TASK_WORK / (program.work * lanes + 1)), case_count // (lanes * thread_count))
    cases_per_task = lanes if callback or program.large_steps else lanes * max(1, batch_count)

    def run_task(first: int) -> None:
        end, arena, next_step = min(first + cases_per_task, case_count), get_arena(size * lanes), 0

        def run_range(steps: RecordArray, axes: IntArray) -> None:
            run_steps(steps, axes, *inputs, arena, result, first, end, lanes, log_space)

        for index, matrix_shape, _ in program.large_steps:
            check_cancelled()
            run_range(program.steps[next_step:index], program.axes)
            if matrix_shape is None or log_space:
                run_in_chunks(program.steps[index : index + 1], program.axes, run_range)
            else:
                multiply_matrices(program.steps[index], matrix_shape, arena)
            next_step = index + 1
        run_range(program.steps[next_step:], program.axes)
        if callback:
            callback(arena, first, end - first, log_space)

    run_parallel(run_task, range(0, case_count, cases_per_task), thread_count)

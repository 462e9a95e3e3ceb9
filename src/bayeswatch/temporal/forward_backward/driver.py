"""Running a query forward and backward through its time blocks, with either matrices or programs."""

import math

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.caching import cached_property
from bayeswatch.errors import TooComplex
from bayeswatch.temporal.compiled_network import CompiledDBN, Component
from bayeswatch.temporal.forward_backward.interface import SliceInterface
from bayeswatch.temporal.forward_backward.matrix_pass import MatrixPass, ViterbiPass
from bayeswatch.temporal.forward_backward.program_kernels import SliceMode
from bayeswatch.temporal.forward_backward.program_pass import ProgramPass
from bayeswatch.temporal.forward_backward.slice_network import SliceNetwork, SliceOutputs
from bayeswatch.temporal.forward_backward.time_block import StageParameters, TimeBlock
from bayeswatch.temporal.forward_backward.transitions import EvidencePatterns, TransitionModel
from bayeswatch.temporal.query import SAMPLING_ARGUMENT, SequenceQuery

_BLOCK_CELLS = 40_000
"""Not a power of two, or the rows of the densities would compete for the same sets of the CPU cache."""
_BLOCK_WORK = 3e7
_MAX_CACHED_CELLS = 2**24
_BLOCK_MATRIX_CELLS = 2**20
_SMALL_MATRIX_CELLS = 2**9
"""Up to this size, computing a matrix for each step in a batch costs less than running each step's program."""


class ForwardBackward:
    """The plans for one component."""

    def __init__(self, compiled: CompiledDBN, component: Component, maximises: bool) -> None:
        self._interface = interface = SliceInterface(compiled, component, maximises)
        self._networks = [SliceNetwork(interface, cpds) for cpds in compiled.get_component_stages(component)]
        self._patterns = EvidencePatterns(interface)
        self._names = [cpd.name for cpd in compiled.get_component_cpds(component)]
        self.work = max(network.get_program(SliceMode(), SliceOutputs()).work for network in self._networks)
        """The number of multiplications with which a program filters one step."""

    def solve_query(self, query: SequenceQuery, message: FloatArray | None = None) -> FloatArray:
        """Add this component's results to `query`, and return its last message, in log space.

        `message` is the log message before the first row, if the query starts inside a sequence.
        """
        interface, row_count, pending = self._interface, len(query), []
        is_default = query.values is interface.compiled.values
        transitions = self._default_transitions if is_default else self._build_transitions(query.values)
        has_outputs = interface.component.targets or any(name in query.fitted_names for name in self._names)
        runs_backward = not query.only_filters and bool(has_outputs)
        # One step does not amortise the matrices, and may have soft evidence. Filtering by them gives only messages.
        uses_matrices = row_count > 1 and self.supports_matrices
        uses_matrices = uses_matrices and (not query.only_filters or interface.determines_targets)

        def filter_block(span: slice, incoming: FloatArray) -> ProgramPass | ViterbiPass:
            block = TimeBlock(transitions.stages, query, span)
            if uses_matrices:
                matrices, indices = transitions.get_matrices(block)
                if matrices:
                    return (ViterbiPass if query.maximises else MatrixPass)(block, incoming, matrices, indices)
            return ProgramPass(block, incoming)

        length, caches_passes = self._choose_block_length(row_count, uses_matrices, runs_backward)
        message = np.zeros(interface.size) if message is None else message
        for first in range(0, row_count, length):
            block_pass = filter_block(span := slice(first, min(first + length, row_count)), message)
            query.log_likelihoods[span] += block_pass.log_likelihoods
            if runs_backward:
                pending.append((span, message, block_pass if caches_passes else None))
            message = block_pass.last_message
            query.advance((span.stop - span.start) / (1 + runs_backward))
        later_message, is_possible = None, runs_backward and query.impossible_row is None
        while pending and is_possible:
            span, incoming, cached_pass = pending.pop()
            earlier_message = (cached_pass or filter_block(span, incoming)).run_backward(later_message)
            later_message = earlier_message if query.observations.steps[span.start] else None
            query.advance((span.stop - span.start) / 2)
        return message

    @cached_property
    def supports_matrices(self) -> bool:
        """Whether the densities depend only on the outgoing message, and matrices cost no more than programs."""
        interface, cells = self._interface, self._interface.size**2
        if not interface.has_parents_in_message(interface.emissions.values()):
            return False
        return cells <= _SMALL_MATRIX_CELLS or (self._patterns.is_enumerable and cells <= 2 * self.work)

    @cached_property
    def _default_transitions(self) -> TransitionModel:
        return self._build_transitions(self._interface.compiled.values)

    def _build_transitions(self, values: FloatArray) -> TransitionModel:
        stages = [StageParameters(network, *network.build_values(values)) for network in self._networks]
        return TransitionModel(stages, self._patterns)

    def _choose_block_length(self, row_count: int, uses_matrices: bool, runs_backward: bool) -> tuple[int, bool]:
        """Return the rows per block, and whether all filtered blocks fit in memory. If not, each is filtered twice."""
        size, cells = self._interface.size, len(self._interface.cardinalities)
        length = min(_BLOCK_CELLS // size, 32 * _BLOCK_CELLS // cells, int(_BLOCK_WORK / self.work))
        if uses_matrices and not self._patterns.is_enumerable:
            length, cells = min(length, _BLOCK_MATRIX_CELLS // size**2), cells + 2 * size**2
        if not runs_backward or row_count * (4 * size + cells) <= _MAX_CACHED_CELLS:
            return max(1, length), True
        length = max(1, length, math.isqrt(row_count) // 2)
        if (memory_bytes := 8 * size * (3 * length + row_count // length)) > limits.MEMORY_BUDGET:
            cost = f"the backward pass over {row_count:,} steps of {size:,} joint states needs {memory_bytes:,} bytes"
            hint = t"filter without smoothing, or use {SAMPLING_ARGUMENT}"
            raise TooComplex(t"{cost}, which is above limits.MEMORY_BUDGET; {hint}")
        return length, False

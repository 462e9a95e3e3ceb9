"""The matrices that propagate a message through a step, given the step's discrete evidence."""

import math
from dataclasses import dataclass

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.temporal.forward_backward.interface import SliceInterface
from bayeswatch.temporal.forward_backward.joint_states import enumerate_joint_states
from bayeswatch.temporal.forward_backward.matrix_kernels import MIN_SAFE_ENTRY
from bayeswatch.temporal.forward_backward.slice_network import MIN_SAFE_LOG
from bayeswatch.temporal.forward_backward.time_block import StageParameters, TimeBlock

_MAX_PRECOMPUTED_CELLS = 2**22
_MAX_PATTERNS = 2**11


@dataclass
class TransitionMatrices:
    cells: FloatArray
    """Shaped `(matrices, next states, states)`. Each matrix sums to one."""
    log_scales: FloatArray
    """The log of the factor by which each matrix was divided."""
    groups: list[tuple[int, CodeArray]]
    """In the order of the matrices: a stage's index, and the engine's codes for each of its matrices."""

    @cached_property
    def log_cells(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.cells)


class EvidencePatterns:
    """The possible discrete evidence of a step. If it `is_enumerable`, the matrices of all patterns are precomputed."""

    def __init__(self, interface: SliceInterface) -> None:
        self._interface, compiled, observed = interface, interface.compiled, interface.component.observed
        variables = [slot.variable for slot in interface.evidence_variables]
        self._can_be_missing = [variable not in observed for variable in variables]
        self._shape = [compiled.cardinalities[variable] + (variable not in observed) for variable in variables]
        count = math.prod(self._shape)
        cells = len(compiled.stages) * count * interface.size**2
        self.is_enumerable = count <= _MAX_PATTERNS and cells <= _MAX_PRECOMPUTED_CELLS

    @cached_property
    def codes(self) -> CodeArray:
        """The engine's codes, with a column per pattern."""
        codes = enumerate_joint_states(self._shape) - np.array(self._can_be_missing, np.int32)[:, None]
        return self._interface.to_engine_codes(codes, codes.shape[1])

    def find_indices(self, block: TimeBlock) -> IntArray:
        """Return the index of each row's combination of stage and pattern."""
        indices, observed_codes = self._interface.compiled.get_stage_indices(block.steps), block.get_observed_codes()
        for codes, count, can_be_missing in zip(observed_codes, self._shape, self._can_be_missing, strict=True):
            indices *= count
            indices += codes + 1 if can_be_missing else codes
        return indices


class TransitionModel:
    """The stages of a component under one set of parameters."""

    def __init__(self, stages: list[StageParameters], patterns: EvidencePatterns) -> None:
        self.stages, self._patterns = stages, patterns

    def get_matrices(self, block: TimeBlock) -> tuple[TransitionMatrices | None, IntArray]:
        """Return the matrices, or None if an entry is small enough to underflow, and the index of each row's matrix."""
        if self._patterns.is_enumerable:
            return self._precomputed, self._patterns.find_indices(block)
        indices = np.empty(len(block), np.int64)
        indices[np.concatenate([rows for _, rows in block.stage_rows])] = np.arange(len(block))
        groups = [(stage, block.codes.take(rows, axis=1)) for stage, rows in block.stage_rows]
        return self._compute_matrices(groups), indices

    @cached_property
    def _precomputed(self) -> TransitionMatrices | None:
        return self._compute_matrices([(stage, self._patterns.codes) for stage in range(len(self.stages))])

    def _compute_matrices(self, groups: list[tuple[int, CodeArray]]) -> TransitionMatrices | None:
        results = []
        for stage, codes in groups:
            network, values, log_floor = self.stages[stage]
            results.append(network.compute_matrices(values, codes))
            cells = results[-1][0]
            is_safe = log_floor >= math.log(MIN_SAFE_ENTRY * cells[0].size)
            # If `log_floor` is low enough, even a zero may be the result of underflow.
            if not is_safe and cells.min(initial=1, where=(cells > 0) | (log_floor < MIN_SAFE_LOG)) < MIN_SAFE_ENTRY:
                return None
        cells, log_scales = (np.concatenate(parts) if parts[1:] else parts[0] for parts in zip(*results, strict=True))
        return TransitionMatrices(cells, log_scales, groups)

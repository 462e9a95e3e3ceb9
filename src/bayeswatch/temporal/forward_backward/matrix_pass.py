"""Filtering, smoothing and Viterbi decoding of a block, with one matrix product per step."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.runtime.scheduler import get_arena
from bayeswatch.temporal.compiled_network import LaggedVariable
from bayeswatch.temporal.forward_backward import matrix_kernels as kernels
from bayeswatch.temporal.forward_backward.emissions import LeafCPD, subtract_column_maxima
from bayeswatch.temporal.forward_backward.matrix_kernels import MIN_SAFE_MESSAGE, FilterArrays, MarkovChain
from bayeswatch.temporal.forward_backward.program_pass import ProgramPass, find_min_finite
from bayeswatch.temporal.forward_backward.time_block import TimeBlock
from bayeswatch.temporal.forward_backward.transitions import TransitionMatrices

_NO_DENSITIES, _NO_GRADIENTS = np.zeros((0, 0)), np.zeros((0, 0, 0))
_MIN_SAFE_LOG = math.log(MIN_SAFE_MESSAGE)


class MatrixPass(ProgramPass):
    """Row r uses the matrix `indices[r]`. The backward pass runs programs for whatever the messages do not give."""

    def __init__(self, block: TimeBlock, message: FloatArray, matrices: TransitionMatrices, indices: IntArray) -> None:
        self._matrices, self._indices = matrices, indices
        # Filtering alone retains nothing and runs no program, so it can use the engine's arena and avoid new pages.
        cells = (2 * len(block) + 1) * block.interface.size
        buffer = (get_arena(cells)[:cells] if block.query.only_filters else np.empty(cells)).reshape(-1, len(message))
        self._predicted = buffer[: len(block)]
        super().__init__(block, message, buffer[len(block) :])

    def _filter_block(self, min_log: float) -> bool:
        block, interface, log_scales = self.block, self.block.interface, self._matrices.log_scales.take(self._indices)
        densities = _compute_log_densities(block, log_scales)
        initial = interface.log_initial if self._log_space else interface.initial
        chain = MarkovChain(self._matrices.cells, self._indices, block.steps, initial, densities)
        self._chain = chain._replace(densities=_NO_DENSITIES)  # The backward pass needs no densities.
        self._arrays = arrays = FilterArrays(self._predicted, self._filtered, self.log_likelihoods)
        if self._log_space:
            kernels.filter_log_space(chain, arrays)
            self.last_message = self._filtered[-1].copy()
        else:
            last_log_densities = densities[:, -1].copy() if len(densities) else 0
            np.exp(densities, out=densities)
            if not kernels.filter_linear_space(chain, arrays, int(min_log < _MIN_SAFE_LOG)):
                return False
            np.log(self.log_likelihoods, out=self.log_likelihoods)
            # Computed from the logs of its factors, because entries of the linear-space message may have underflowed.
            self.last_message = np.log(arrays.predicted[-1]) + last_log_densities - self.log_likelihoods[-1]
            # Programs smooth from the linear-space message, and the next block may give weight to such an entry.
            if not interface.determines_targets and find_min_finite(self.last_message) < _MIN_SAFE_LOG:
                return False
        self.log_likelihoods += log_scales
        if block.query.only_filters and interface.component.targets:
            self._write_posteriors(np.exp(self._filtered[1:]) if self._log_space else self._filtered[1:])
        return True

    def _smooth_block(self, smoothed: FloatArray) -> None:
        is_fitting = bool(self.block.query.fitted_names)
        if not self.block.interface.determines_targets or (is_fitting and self._log_space):
            super()._smooth_block(smoothed)
            return
        if self._log_space:
            kernels.smooth_log_space(self._chain, self._arrays, smoothed)
        else:
            gradients = np.zeros_like(self._matrices.cells) if is_fitting else _NO_GRADIENTS
            kernels.smooth_linear_space(self._chain, self._arrays, smoothed, gradients)
            if is_fitting:
                self._write_counts(gradients)
        self._write_posteriors(smoothed[1:])

    def _write_posteriors(self, messages: FloatArray) -> None:
        """Write the targets' posteriors and the emissions' moments, from each row's outgoing message."""
        block, interface = self.block, self.block.interface
        for target in interface.interface_targets:
            marginals = block.query.posteriors[target][:, block.span]
            marginals[:] = _marginalise_messages(messages, interface.states[LaggedVariable(target, 0)], len(marginals))
        for leaf, rows in _find_active_rows(block, filter(block.is_requested, interface.leaves)):
            selected = messages if rows is None else messages.take(rows, axis=0)
            weights = _marginalise_messages(selected, interface.leaf_rows[leaf], leaf.size)
            block.write_leaf(leaf, rows, np.ascontiguousarray(weights))

    def _write_counts(self, gradients: FloatArray) -> None:
        """Add expected counts. Steps that share a matrix are one case of the engine, weighted by its gradient."""
        block, use_counts, first = self.block, np.bincount(self._indices, minlength=len(gradients)), 0
        for stage, codes in self._matrices.groups:
            (network, values, _), used = block.stages[stage], np.flatnonzero(use_counts[first : first + codes.shape[1]])
            if len(used) and (cpds := [cpd for cpd in network.discrete_cpds if cpd.name in block.query.fitted_names]):
                used_codes, weights = codes.take(used, axis=1), gradients[first + used]
                posteriors = network.compute_family_posteriors(values, used_codes, weights, cpds)
                block.write_counts(network, cpds, posteriors @ use_counts[first + used])
            first += codes.shape[1]


class ViterbiPass:
    """The counterpart of `MatrixPass` that maximises. Its `log_likelihoods` only show which rows are impossible."""

    def __init__(self, block: TimeBlock, message: FloatArray, matrices: TransitionMatrices, indices: IntArray) -> None:
        self.block, self.log_likelihoods, initial = block, np.zeros(len(block)), block.interface.log_initial
        self._chain = MarkovChain(matrices.log_cells, indices, block.steps, initial, _compute_log_densities(block))
        self._messages = np.empty((len(block) + 2, len(initial)))
        self._messages[0] = message
        kernels.run_viterbi(self._chain, self._messages, self.log_likelihoods)
        self.last_message: FloatArray = self._messages[-2].copy()

    def run_backward(self, later_message: FloatArray | None) -> FloatArray:
        """Write the block's path, and return a one-hot message for the cell at which it enters the block."""
        last_cell = int((self.last_message if later_message is None else later_message).argmax())
        cells = kernels.trace_viterbi_path(self._chain, self._messages, last_cell)
        self.block.write_path(cells[1:])
        earlier_message = np.zeros(len(self.last_message))
        earlier_message[cells[0]] = 1
        return earlier_message


def _find_active_rows[T: LeafCPD](block: TimeBlock, leaves: Iterable[T]) -> Iterator[tuple[T, IntArray | None]]:
    """Yield each leaf with the rows of each stage in which it is active, or with None if it is always active."""
    for leaf in leaves:
        is_active = [leaf.cpd in stage.network.cpds for stage in block.stages]
        if all(is_active):
            yield leaf, None
        else:
            yield from ((leaf, rows) for stage, rows in block.stage_rows if is_active[stage])


def _compute_log_densities(block: TimeBlock, log_scales: FloatArray | None = None) -> FloatArray:
    """Return the log density per message cell and row, minus each row's maximum, which is added to `log_scales`."""
    interface, total = block.interface, _NO_DENSITIES
    for emission, rows in _find_active_rows(block, interface.emissions.values()):
        term = block.compute_log_densities(emission, rows)
        term = term if emission.hidden_parents == interface.outgoing else term[interface.leaf_rows[emission]]
        if rows is None:
            total = np.add(term, total, out=term) if len(total) else term
        else:
            total = total if len(total) else np.zeros((interface.size, len(block)))
            total[:, rows] += term
    if len(total):
        maxima = subtract_column_maxima(total)
        if log_scales is not None:
            log_scales += maxima
    return total


def _marginalise_messages(messages: FloatArray, groups: IntArray | CodeArray, group_count: int) -> FloatArray:
    """Return the probability of each group of cells in each message, shaped `(groups, messages)`."""
    if group_count == len(groups) and (groups[1:] > groups[:-1]).all():
        return messages.T
    return np.asarray((np.arange(group_count)[:, None] == groups) @ messages.T)

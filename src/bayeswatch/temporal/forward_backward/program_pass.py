"""Filtering and smoothing a block by running a program of the engine at each step."""

import numpy as np

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.engine.runtime.scheduler import get_arena
from bayeswatch.temporal.forward_backward.emissions import subtract_column_maxima
from bayeswatch.temporal.forward_backward.program_kernels import BlockMessages, SliceMode, StepRows, run_rows
from bayeswatch.temporal.forward_backward.slice_network import MIN_SAFE_LOG, SliceOutputs
from bayeswatch.temporal.forward_backward.time_block import StageParameters, TimeBlock, split_rows
from bayeswatch.temporal.query import QueryMode


class ProgramPass:
    """The constructor filters `block` from the log `message` before it, and sets `log_likelihoods` and `last_message`.

    It works in linear space, unless underflow could affect the result. `buffer` receives the filtered messages.
    """

    last_message: FloatArray
    """In log space."""

    def __init__(self, block: TimeBlock, message: FloatArray, buffer: FloatArray | None = None) -> None:
        self.block, self.log_likelihoods = block, np.empty(len(block))
        self._filtered = np.empty((len(block) + 1, block.interface.size)) if buffer is None else buffer
        min_log = find_min_finite(message) if block.steps[0] else 0.0
        self._log_space, self._filtered[0] = False, np.exp(message)
        with np.errstate(divide="ignore"):
            if block.query.maximises or not self._filter_block(min_log):
                self._log_space, self._filtered[0] = True, message
                self._filter_block(min_log)

    def run_backward(self, later_message: FloatArray | None) -> FloatArray:
        """Smooth the block, and return the smoothed message before it.

        `later_message` is the smoothed message of its last step, or None if the sequence ends there.
        """
        smoothed = np.exp(self._filtered) if self._log_space else self._filtered.copy()
        if later_message is not None:
            smoothed[-1] = later_message
        self._smooth_block(smoothed)
        return np.array(smoothed[0])

    def _filter_block(self, min_log: float) -> bool:
        """Return False on a possible underflow. `min_log` is the log of the first message's smallest positive entry."""
        stage_results = (self._run_stage(stage, rows, False, self._filtered) for stage, rows in self.block.stage_rows)
        if (not self._log_space and min_log < MIN_SAFE_LOG) or not all(stage_results):
            return False
        self.last_message = self._filtered[-1].copy() if self._log_space else np.log(self._filtered[-1])
        return True

    def _smooth_block(self, smoothed: FloatArray) -> None:
        for stage, rows in reversed(self.block.stage_rows):
            self._run_stage(stage, rows, True, smoothed)
        if self.block.query.maximises:
            self.block.write_path(smoothed[1:].argmax(axis=1))

    def _run_stage(self, stage_index: int, rows: IntArray, is_backward: bool, smoothed: FloatArray) -> bool:
        """Run the `rows` of one stage. Results are written in the backward pass, or forward when only filtering."""
        block, query, stage = self.block, self.block.query, self.block.stages[stage_index]
        network, cardinalities = stage.network, block.interface.compiled.cardinalities
        has_outputs = query.mode is (QueryMode.SMOOTH if is_backward else QueryMode.FILTER)
        marginals = tuple(v for v in block.interface.component.targets if has_outputs and cardinalities[v])
        emissions = [emission for emission in network.emissions if has_outputs and block.is_requested(emission)]
        fitted = [cpd for cpd in network.discrete_cpds if has_outputs and cpd.name in query.fitted_names]
        families, totals = tuple(leaf.cpd.variable for leaf in emissions), tuple(cpd.variable for cpd in fitted)
        mode = SliceMode(is_backward, self._log_space, query.maximises, is_first_step=stage_index == 0)
        program = network.get_program(mode, SliceOutputs(marginals, families, totals))
        inputs, log_scales = self._build_inputs(stage, rows)
        row_outputs, counts = np.empty((len(rows), program.row_output_size)), np.zeros(program.summed_output_size)
        messages, arena = BlockMessages(self._filtered, smoothed, self.log_likelihoods), get_arena(program.arena_size)
        if not run_rows(program, stage.values.copy(), arena, inputs, messages, row_outputs, counts):
            return False
        if not is_backward:
            self.log_likelihoods[rows] += log_scales
        results = split_rows(row_outputs.T, [cardinalities[v] for v in marginals] + [leaf.size for leaf in emissions])
        for target in marginals:
            query.posteriors[target].T[block.span][rows] = next(results).T
        for emission, weights in zip(emissions, results, strict=True):
            block.write_leaf(emission, rows, np.ascontiguousarray(weights))
        block.write_counts(network, fitted, counts)
        return True

    def _build_inputs(self, stage: StageParameters, rows: IntArray) -> tuple[StepRows, FloatArray]:
        """Return the inputs of `rows`, and the log of the factor by which each row's densities were divided."""
        block, emissions, sizes = self.block, stage.network.emissions, [leaf.size for leaf in stage.network.emissions]
        likelihoods = block.interface.to_engine_likelihoods(block.query.observations.likelihoods)
        log_floors = np.full(len(rows), -np.inf if len(likelihoods) else stage.log_floor)
        log_densities, log_scales = np.empty((sum(sizes), len(rows))), np.zeros(len(rows))
        for emission, view in zip(emissions, split_rows(log_densities, sizes), strict=True):
            view[:] = block.compute_log_densities(emission, rows)
            log_scales += subtract_column_maxima(view)
            log_floors += view.min(axis=0)
        densities = log_densities if self._log_space else np.exp(log_densities)
        return StepRows(rows, block.codes, likelihoods, densities, np.exp(log_floors)), log_scales


def find_min_finite(log_message: FloatArray) -> float:
    """Return the log of the smallest positive entry of a message."""
    return float(log_message.min(initial=0, where=log_message > -np.inf))

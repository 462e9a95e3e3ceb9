"""Running the switching Kalman filter and smoother over a query, one segment of steps at a time."""

import math

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import TooComplex
from bayeswatch.model.moments import Moments
from bayeswatch.progress import check_cancelled
from bayeswatch.temporal.query import SAMPLING_ARGUMENT, QueryMode, SequenceQuery
from bayeswatch.temporal.switching_kalman.arrays import FILTER_STATE, STATES, Hypotheses, RecordSegment
from bayeswatch.temporal.switching_kalman.filter import FilterContext, filter_segment
from bayeswatch.temporal.switching_kalman.model_arrays import KalmanModel
from bayeswatch.temporal.switching_kalman.smoother import SmootherOutputs, count_moment_cells, smooth_segment

SMALL_HYPOTHESIS_COUNT = 256
"""This many hypotheses take less time than setting up a step of the forward-backward algorithm."""
_SEGMENT_CELLS = 2**20
_SEGMENT_STEPS = 2**15
_MIN_BRANCH_FACTOR = 8
_LAG_PER_SQRT_SAMPLES = 1.5


def solve_switching_kalman(
    model: KalmanModel, query: SequenceQuery, last: Hypotheses | None = None, continues: bool = False
) -> Hypotheses:
    """Add one component's results to `query`, and return the records of its last step.

    `last` has the previous step's records, if the query starts inside a sequence. Another query can resume from the
    result if `continues` is set.
    """
    mixture = _KalmanMixture(model, query, last is not None, continues)
    last, row, memory_bytes, pending = last or mixture.allocate_records(0), 0, 0, list[RecordSegment]()
    while row < len(query):
        segment = mixture.filter_steps(row, last)
        (_, records, ends), step_count = segment, len(segment.ends) - 1
        row, last = row + step_count, _slice_records(records, ends[-2], ends[-1])
        if model.component.targets or mixture.fitted.cpds:
            pending.append(segment)
            memory_bytes += records.links.nbytes + records.values.nbytes
        if mixture.inputs.is_end[row - 1]:
            mixture.smooth_segments(pending, len(pending))
            pending, memory_bytes = [], 0
        elif mixture.is_resampled and query.mode is QueryMode.SMOOTH:
            # Fixed-lag smoothing: far enough back, all surviving hypotheses have the same ancestor.
            ready_count = sum(_get_rows(queued).stop + mixture.lag <= row for queued in pending)
            if ready_count and _get_rows(pending[ready_count - 1]).stop - pending[0].first_row >= mixture.lag // 2:
                mixture.smooth_segments(pending, ready_count)
                pending = pending[ready_count:]
        elif memory_bytes > limits.MEMORY_BUDGET:
            cost = f"the backward pass over these steps needs more than {limits.MEMORY_BUDGET:,} bytes"
            hint = "filter without smoothing, split the sequence, or use fewer samples"
            raise TooComplex(f"{cost} (limits.MEMORY_BUDGET); {hint}")
        query.advance(step_count)
    mixture.write_totals()
    return Hypotheses(last.links.copy(), last.values.copy())


def _get_rows(segment: RecordSegment) -> slice:
    return slice(segment.first_row, segment.first_row + len(segment.ends) - 1)


def _slice_records(records: Hypotheses, first: int, end: int) -> Hypotheses:
    return Hypotheses(records.links[first:end], records.values[first:end])


class _KalmanMixture:
    """The hypotheses of one component and query."""

    def __init__(self, model: KalmanModel, query: SequenceQuery, resumes: bool, continues: bool) -> None:
        arrays, sample_count = model.arrays, query.sampling.sample_count
        if query.values is not arrays.cpds.values:
            arrays = arrays._replace(cpds=arrays.cpds._replace(values=query.values))
        self._model, self._arrays, self._query = model, arrays, query
        self.inputs, self._log_likelihoods = model.build_inputs(query, resumes, continues), np.empty(len(query))
        self.is_resampled, self.lag = False, math.ceil(_LAG_PER_SQRT_SAMPLES * math.sqrt(sample_count))
        link_count = STATES + len(arrays.slots) - arrays.continuous_count
        self._widths = link_count, FILTER_STATE + len(arrays.state_slots) * (1 + self.inputs.rank)
        self._capacity = min(_SEGMENT_CELLS // sum(self._widths), 4 * len(query) + SMALL_HYPOTHESIS_COUNT) + 16
        branch_factor = max(_MIN_BRANCH_FACTOR, model.max_cardinality)
        self._max_records = (sample_count + 1) * branch_factor if sample_count else limits.MAX_HISTORIES
        self.fitted = model.get_statistics_layout(tuple(cpd for cpd in model.cpds if cpd.name in query.fitted_names))
        self._statistics = np.zeros(self.fitted.bounds[-1])

    def allocate_records(self, count: int) -> Hypotheses:
        if (size := 8 * count * sum(self._widths)) > limits.MEMORY_BUDGET:
            raise TooComplex(f"the hypotheses of one step need {size:,} bytes, which is above limits.MEMORY_BUDGET")
        return Hypotheses(np.empty((count, self._widths[0]), np.int32), np.empty((count, self._widths[1])))

    def filter_steps(self, row: int, last: Hypotheses) -> RecordSegment:
        """Filter at least one step, from `row` on."""
        query, count, (sample_count, rng) = self._query, len(last.links), self._query.sampling
        short_length = self.lag // 4 + 1
        length = min(len(query) - row, short_length if self.is_resampled else _SEGMENT_STEPS)
        while True:
            self._capacity = max(self._capacity, 4 * count)
            records, ends = self.allocate_records(self._capacity), np.full(length + 1, count)
            records.links[:count], records.values[:count] = last
            context = FilterContext(self._arrays, self.inputs, records, self._max_records, sample_count)
            seed = int(rng.integers(2**32)) if rng else 0
            step_count, exceeds_limit, is_resampled = filter_segment(context, row, ends, self._log_likelihoods, seed)
            if exceeds_limit:
                raise self._build_limit_error(row + step_count)
            if is_resampled and query.mode is QueryMode.SMOOTH:
                step_count = min(step_count, short_length)
            if step_count:
                self.is_resampled |= is_resampled
                return RecordSegment(row, _slice_records(records, 0, ends[step_count]), ends[: step_count + 1])
            self._capacity *= 4

    def smooth_segments(self, segments: list[RecordSegment], output_count: int) -> None:
        """Smooth from the end of the last segment, and write the posteriors of the first `output_count` segments."""
        model, boundary_sums = self._model, np.empty((0, count_moment_cells(self.inputs.rank)))
        for index, segment in reversed(list(enumerate(segments))):
            check_cancelled()
            later_sums = np.zeros((segment.ends[-1], boundary_sums.shape[1]))
            later_sums[len(later_sums) - len(boundary_sums) :] = boundary_sums
            outputs = np.zeros((len(segment.ends) - 1, model.output_bounds[-1]))
            totals = SmootherOutputs(model.output_offsets, outputs, self.fitted.offsets, self._statistics, later_sums)
            smooth_segment(self._arrays, self.inputs, segment, index == len(segments) - 1, totals)
            boundary_sums = later_sums[: segment.ends[0]]
            if index < output_count:
                self._write_posteriors(outputs.T, _get_rows(segment))

    def write_totals(self) -> None:
        """Add the log-likelihoods and the sufficient statistics to the query."""
        query, (cpds, bounds, _) = self._query, self.fitted
        query.log_likelihoods += self._log_likelihoods
        query.is_approximate |= self.is_resampled
        for index, cpd in enumerate(cpds):
            statistics = self._statistics[bounds[index] : bounds[index + 1]]
            if self._model.compiled.cardinalities[cpd.variable]:
                query.add_counts(cpd, statistics.reshape(cpd.shape))
            else:
                count = len(cpd.continuous_parents) + 1
                sums = statistics.reshape(-1, count_moment_cells(count))
                scatter = sums[:, 1 + count :].reshape(-1, count, count)
                query.add_moments(cpd, Moments(sums[:, 0], sums[:, 1 : 1 + count], scatter))

    def _write_posteriors(self, outputs: FloatArray, rows: slice) -> None:
        query, model = self._query, self._model
        for target, start in zip(model.component.targets, model.output_bounds, strict=False):
            cardinality = model.compiled.cardinalities[target]
            if query.maximises:
                query.paths[target][rows] = outputs[start : start + cardinality].argmax(axis=0)
            elif cardinality:
                query.posteriors[target][:, rows] = outputs[start : start + cardinality]
            else:
                query.posteriors[target][0, rows] = outputs[start + 1]
                query.posteriors[target][1, rows] = np.sqrt(outputs[start + 2])

    def _build_limit_error(self, row: int) -> TooComplex:
        query, step = self._query, self._query.observations.steps[row]
        hint = "observe more of them, or use shorter sequences" if query.fitted_names else t"use {SAMPLING_ARGUMENT}"
        cost = f"more than {self._max_records:,} hypotheses about the unobserved discrete variables"
        return TooComplex(t"at step {step:,} an exact answer needs {cost} (limits.MAX_HISTORIES); {hint}")
